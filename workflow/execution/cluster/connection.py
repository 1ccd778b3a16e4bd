"""A connection to a Dask cluster, and the timeout for its workers. This module does not import Dask."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from configs.errors import UserError

RESUME_ADVICE = "Run the same command to resume from the finished chunks."
SCHEDULER_LOST_MESSAGE = f"the connection to the Dask scheduler was lost. {RESUME_ADVICE}"
_POLL_INTERVAL_SECONDS = 2


@dataclass(frozen=True)
class ClusterConnection:
    """An open connection to a Dask scheduler.

    Attributes:
        client: The `distributed.Client`.
        check_health: Called about once a second while tasks are pending. It raises UserError if they cannot complete.
    """

    client: Any
    check_health: Callable[[], None]


class WorkerTimeout:
    """Limits the time for which a scheduler may have no worker. `get_advice` completes the error message."""

    def __init__(self, client: Any, timeout_minutes: float, get_advice: Callable[[], str]) -> None:
        self._client = client
        self._timeout_minutes = timeout_minutes
        self._get_advice = get_advice
        self._last_poll_time = time.monotonic()
        self._last_worker_time = self._last_poll_time

    def check_expiry(self) -> None:
        """Raise UserError if the scheduler is unreachable, or has had no worker for longer than the timeout."""
        now = time.monotonic()
        if now - self._last_poll_time < _POLL_INTERVAL_SECONDS:
            return
        self._last_poll_time = now
        try:
            if self._client.nthreads():
                self._last_worker_time = now
        except OSError:
            raise UserError(SCHEDULER_LOST_MESSAGE) from None
        if now - self._last_worker_time > 60 * self._timeout_minutes:
            raise UserError(f"there has been no worker for {self._timeout_minutes:g} minutes. {self._get_advice()}")
