"""Classify the errors of reading a file, so that only those that can be transient are retried."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

_RESOURCE_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_XROOTD_NOT_FOUND = re.compile(r"\[3011\]")  # kXR_NotFound, which fsspec-xrootd reports only as text
_HTTP_NOT_FOUND = (404, 410)
_HTTP_ACCESS_DENIED = (401, 403)
_TLS_CERTIFICATE_REQUIRED = "ALERT_CERTIFICATE_REQUIRED"


class FileReadError(OSError):
    """Opening, reading or decompressing a file failed. No other exception marks a file as bad."""


class PermanentReadError(FileReadError):
    """A location has no such file, or its server denies access. It is not retried."""


def _get_root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _convert_error(error: Exception) -> FileReadError:
    # fsspec reports any failure of an HTTP request for a file's size as a FileNotFoundError with that cause.
    cause = _get_root_cause(error)
    http_status = getattr(cause, "status", None)
    if isinstance(cause, FileNotFoundError) or http_status in _HTTP_NOT_FOUND or _XROOTD_NOT_FOUND.search(str(cause)):
        return PermanentReadError("there is no such file")
    if http_status in _HTTP_ACCESS_DENIED or _TLS_CERTIFICATE_REQUIRED in str(cause):
        from workflow.inputs.https import describe_proxy_remedy

        reason = f"HTTP {http_status}" if http_status else "it requires a client certificate"
        return PermanentReadError(f"the server denies access ({reason}); {describe_proxy_remedy()}")
    return FileReadError(str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise FileReadError for a failure in the block, which must contain only calls that access the file.

    uproot has no exception class for this: a damaged file fails differently in each decompressor and deserialiser.
    """
    try:
        yield
    except FileReadError, MemoryError, ImportError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _RESOURCE_ERRORS:
            raise
        raise _convert_error(error) from error
