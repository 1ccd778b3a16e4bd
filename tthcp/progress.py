"""Report the progress of a long loop."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def track_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds its argument to the work done. A terminal shows a bar, and a log gets a few lines."""
    if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
            task = bar.add_task(title, total=total)
            yield lambda count: bar.advance(task, count)
        return
    done_count = 0
    last_log_time = time.monotonic()

    def add_count(count: int) -> None:
        nonlocal done_count, last_log_time
        done_count += count
        if done_count == total or time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info(f"{title}: {done_count:,} of {total:,}")

    yield add_count
