"""Silence the loggers of Dask and its networking libraries, and no others.

Dask logs a traceback for each lost worker and closed connection. Failures that matter are raised as UserError.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

SILENT_LEVEL = logging.CRITICAL + 1
_LIBRARIES = ("dask", "distributed", "dask_jobqueue", "tornado", "asyncio")


def get_dask_loggers() -> list[logging.Logger]:
    """Return each library's logger and its existing descendants, some of which Dask gives an explicit level."""
    descendants = [name for name in list(logging.root.manager.loggerDict) if name.partition(".")[0] in _LIBRARIES]
    return [logging.getLogger(name) for name in dict.fromkeys([*_LIBRARIES, *descendants])]


@contextmanager
def silence_dask_loggers() -> Iterator[None]:
    """Silence Dask's loggers, and restore their levels on exit. `distributed` must already be imported."""
    previous_levels = {logger: logger.level for logger in get_dask_loggers()}
    for logger in previous_levels:
        logger.setLevel(SILENT_LEVEL)
    try:
        yield
    finally:
        for logger, level in previous_levels.items():
            logger.setLevel(level)
