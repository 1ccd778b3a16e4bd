"""Describe an exception by the lines of the user's plugin that led to it."""

import re
import traceback

from configs.errors import UserError

# A plugin runs from a copy of its files, at their absolute paths under a temporary directory with this prefix.
SNAPSHOT_PREFIX = "tthcp-plugin-"
# The copy of the plugin's own file has this further suffix, so that a `models.py` hides no module of that name.
MAIN_SUFFIX = ".tthcp.py"
_SNAPSHOT_ROOT = rf"[^\"' ]*/{SNAPSHOT_PREFIX}\w+(?=/)"
_FRAME = re.compile(rf'File "[^"]*/{SNAPSHOT_PREFIX}\w+(/[^"]+)", (line \d+.*)\n(?:    (.*)\n)?')
_MAX_FRAMES = 5
_MAX_MESSAGE_LENGTH = 600
_DATA_FILE_ADVICE = (
    'A data file reaches the workers if its name is in the source, as in Path(__file__).parent / "weights.json"'
)


def restore_paths(text: str) -> str:
    """Return `text` with the original path in place of that of each copy of a plugin's file."""
    return re.sub(_SNAPSHOT_ROOT, "", text).replace(MAIN_SUFFIX, "")


def describe_exception(error: BaseException) -> str:
    """Return the type and the message of `error`, then the file, the line and the code of each frame in a plugin."""
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    summary = message if isinstance(error, UserError) else f"{type(error).__name__}: {message}"
    lines = [restore_paths(summary)[:_MAX_MESSAGE_LENGTH], *list_plugin_frames(error)]
    if isinstance(error, FileNotFoundError):
        lines.append(_DATA_FILE_ADVICE)
    return "\n  ".join(lines)


def list_plugin_frames(error: BaseException) -> list[str]:
    """Return the innermost frames of the traceback of `error` that are in a plugin's files."""
    # The frames of a worker process arrive only as text.
    frames = _FRAME.findall("".join(traceback.format_exception(error)))
    lines = [f"{restore_paths(path)}, {line}: {code.strip()}" for path, line, code in dict.fromkeys(frames)]
    return lines[-_MAX_FRAMES:]
