"""The preload script of each batch job's worker. It is transferred with the job, so it imports nothing from tthcp."""

import os
import threading
import time
from typing import Any

_CLOSE_TIMEOUT_SECONDS = 5


def dask_setup(worker: Any) -> None:
    """Exit shortly after `worker` starts to close. If it hung, its job would occupy a slot until the wall time."""

    def exit_after_close() -> None:
        while worker.status.name not in ("closing", "closed", "failed"):
            time.sleep(1)
        time.sleep(_CLOSE_TIMEOUT_SECONDS)
        os._exit(0)

    threading.Thread(target=exit_after_close, daemon=True).start()
