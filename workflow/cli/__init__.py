"""The command line: its entry point, signals and exit statuses. It imports nothing heavy until there is work to do."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from configs.errors import UserError
from workflow.cli.arguments import Arguments, parse_arguments
from workflow.cli.logs import log_to_terminal

USER_ERROR = 1
INTERNAL_ERROR = 70  # EX_SOFTWARE of sysexits.h
INTERRUPTED = 128 + signal.SIGINT
BROKEN_PIPE = 128 + signal.SIGPIPE


def _raise_interrupt(_signal: int, _frame: object) -> None:
    raise KeyboardInterrupt


def _print_traceback(error: BaseException) -> None:
    """Print the traceback of `error` and of all its causes, those that `raise ... from None` hides included."""
    import traceback

    cause: BaseException | None = error
    while cause is not None:
        cause.__suppress_context__ = False
        cause = cause.__context__
    traceback.print_exception(error)


def _run_command(arguments: Arguments) -> int:
    # The libraries hold a million long-lived objects, which the default thresholds would rescan every few moments.
    gc.set_threshold(50_000, 20, 100)
    from tthcp.executors import set_malloc_thresholds
    from workflow.cli import launch

    set_malloc_thresholds()

    # A logout or a batch system's warning must remove the workers, as Ctrl-C does. `nohup` still takes effect.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _raise_interrupt)
    try:
        with log_to_terminal(arguments.log_level):
            return launch.launch_command(arguments)
    except SystemExit:
        # Importing dask-jobqueue turns Ctrl-C into an exit with status 0, which would pass for success.
        raise KeyboardInterrupt from None


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # α and ° must not end a run in an ASCII terminal
    is_debugging = False
    try:
        arguments = parse_arguments(argv)
        is_debugging = arguments.debug
        return _run_command(arguments)
    except BrokenPipeError:
        # The reader of stdout has exited, as `head` does. Without this, Python would report it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except KeyboardInterrupt:
        print("tthcp: interrupted. The same command resumes from the finished work.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if is_debugging:
            _print_traceback(error)
        if isinstance(error, UserError):
            print(f"tthcp: error: {error}", file=sys.stderr)
            return USER_ERROR
        from configs.plugins import tracebacks

        # A plugin's processor or learner is called like tthcp's own, so only the traceback shows whose error it is.
        if tracebacks.list_plugin_frames(error):
            print(f"tthcp: error: in a plugin: {tracebacks.describe_exception(error)}", file=sys.stderr)
            return USER_ERROR
        advice = "Please report it" if is_debugging else "Add --debug for the traceback, and please report it"
        print(f"tthcp: internal error: {type(error).__name__}: {error}. {advice}.", file=sys.stderr)
        return INTERNAL_ERROR
