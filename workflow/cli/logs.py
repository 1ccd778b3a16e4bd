"""Send tthcp's log messages to the terminal while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tthcp import PACKAGES


class _TerminalHandler(logging.Handler):
    """Prints progress to stderr, and all else to stdout. A closed pipe raises, so that it ends the command."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        stream = sys.stderr if record.name == "tthcp.progress" else sys.stdout
        message = record.getMessage()
        indentation = message[: len(message) - len(message.lstrip(" "))]
        print(indentation + prefix + message.lstrip(" "), file=stream, flush=True)


@contextmanager
def log_to_terminal(level: int) -> Iterator[None]:
    """Print the messages of tthcp's packages from `level` up. Other libraries' loggers are left as they are."""
    handler = _TerminalHandler()
    loggers = [logging.getLogger(package) for package in PACKAGES]
    previous_states = [(logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.setLevel(level)
        logger.propagate = False
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger, (previous_level, propagate) in zip(loggers, previous_states, strict=True):
            logger.removeHandler(handler)
            logger.setLevel(previous_level)
            logger.propagate = propagate
