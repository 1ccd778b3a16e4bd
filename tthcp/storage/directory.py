"""An output directory, on disk or behind XRootD. A file appears whole or not at all."""

import io
import os
import posixpath
import shutil
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fsspec

from configs.errors import OutputError
from configs.transfers import TransferSettings

_MAX_BACKOFF_SECONDS = 60
_COPY_BUFFER_BYTES = 4 * 2**20
# By default XRootD checks its timeouts every 15 s, waits two minutes before it reconnects, and then treats the server
# as dead for half an hour.
os.environ.setdefault("XRD_TIMEOUTRESOLUTION", "1")
os.environ.setdefault("XRD_CONNECTIONWINDOW", "10")
os.environ.setdefault("XRD_STREAMERRORWINDOW", "5")
# At exit, XRootD calls isinstance on every live object, and one of torch's warns of its own deprecation.
warnings.filterwarnings("ignore", category=FutureWarning, module=r"XRootD\.client\.finalize")


def is_remote(location: str) -> bool:
    """Return whether `location` is a URL."""
    return "://" in location


def retry_with_backoff[Result](function: Callable[[], Result], retries: int) -> Result:
    """Call a function, and after each OSError call it again up to `retries` times, after 1, 2, 4, … seconds."""
    for retry_index in range(retries):
        with suppress(OSError):
            return function()
        time.sleep(min(2**retry_index, _MAX_BACKOFF_SECONDS))
    return function()


def _build_output_error(verb: str, path: str, error: OSError) -> OutputError:
    cause = str(error.strerror or error).strip().rstrip(".")
    return OutputError(
        f"can't {verb} {path}: {cause}. Check the free space and the "
        "permissions there, or choose another --output. Finished chunks are kept."
    )


def _get_temporary_path(path: str) -> str:
    parent, file_name = posixpath.split(path)
    return f"{parent}/.{file_name}.{uuid.uuid4().hex}.part"


class PendingFile(io.BufferedRandom):
    """A new local file, which `OutputDirectory.write` renames instead of copying it. Closing it first deletes it."""

    def write(self, content: Any) -> int:
        """Append `content`, or raise OutputError if the file system fails."""
        try:
            byte_count = super().write(content)
            self.flush()
        except OSError as error:
            raise _build_output_error("write", self.name, error) from error
        return byte_count

    def rename(self, path: str) -> None:
        """Close the file, at which a network file system reports its errors, and move it to `path`."""
        super().close()
        os.replace(self.name, path)

    def close(self) -> None:
        """Close the file, and delete it unless it was renamed."""
        with suppress(OSError):
            super().close()
        with suppress(OSError):
            os.remove(self.name)


@dataclass(frozen=True)
class FileEntry:
    """A file's size in bytes, and its modification time by the file server's clock."""

    size: int
    modified: float


@dataclass(frozen=True)
class OutputDirectory:
    """A local or remote directory. Names are relative to it, with forward slashes.

    Every method raises OutputError if the file system fails, after the retries of `transfers` for a remote one.
    """

    location: str
    transfers: TransferSettings = TransferSettings()

    def get_path(self, name: str) -> str:
        """Return the full path or URL of `name`."""
        return posixpath.join(self.location, name).rstrip("/")

    def _run_operation[Result](self, verb: str, name: str, operation: Callable[[Any, str], Result]) -> Result:
        """Call `operation` with an fsspec file system and the path of `name`. `verb` is for the error message."""

        def run_once() -> Result:
            if not is_remote(self.location):
                return operation(fsspec.filesystem("file"), os.path.abspath(self.get_path(name)))
            file_system, path = fsspec.url_to_fs(
                self.get_path(name), timeout=self.transfers.timeout, use_listings_cache=False, locate_all_sources=False
            )
            return operation(file_system, path)

        try:
            return retry_with_backoff(run_once, self.transfers.retries if is_remote(self.location) else 0)
        except OSError as error:
            raise _build_output_error(verb, self.get_path(name), error) from error

    def exists(self, name: str) -> bool:
        """Return whether there is a file or directory `name`."""
        return self._run_operation("reach", name, lambda file_system, path: bool(file_system.exists(path)))

    def read(self, name: str) -> bytes:
        """Return a file's content."""

        def read_file(file_system: Any, path: str) -> bytes:
            with file_system.open(path, "rb") as file:
                return bytes(file.read())

        return self._run_operation("read", name, read_file)

    def open(self, name: str) -> Any:
        """Open a file for reading bytes."""
        return self._run_operation("read", name, lambda file_system, path: file_system.open(path, "rb"))

    def create_pending_file(self, name: str) -> PendingFile:
        """Create a hidden file in the existing directory `name`, to pass to `write` later. It must be local."""
        return self._run_operation(
            "write", name, lambda _, path: PendingFile(io.FileIO(_get_temporary_path(f"{path}/table"), "x+"))
        )

    def write(self, name: str, content: Any) -> None:
        """Write `content`, a buffer or a seekable binary file, to a temporary file, and rename that to `name`."""

        def write_file(file_system: Any, path: str) -> None:
            file_system.makedirs(posixpath.dirname(path), exist_ok=True)
            if isinstance(content, PendingFile):
                content.rename(path)
                return
            temporary_path = _get_temporary_path(path)
            try:
                with file_system.open(temporary_path, "wb") as file:
                    if hasattr(content, "seek"):
                        content.seek(0)
                        shutil.copyfileobj(content, file, _COPY_BUFFER_BYTES)
                    else:
                        file.write(bytes(content) if is_remote(self.location) else content)
                _rename_file(file_system, temporary_path, path)
            except BaseException:
                with suppress(OSError):
                    file_system.rm_file(temporary_path)
                raise

        self._run_operation("write", name, write_file)

    def move(self, name: str, target: str) -> None:
        """Rename a file or directory, replacing any file at `target`."""

        def move_file(file_system: Any, path: str) -> None:
            target_path = path.removesuffix(name) + target
            # An earlier attempt may have succeeded although its reply was lost.
            if file_system.exists(path) or not file_system.exists(target_path):
                file_system.makedirs(posixpath.dirname(target_path), exist_ok=True)
                _rename_file(file_system, path, target_path)

        self._run_operation("move", name, move_file)

    def remove(self, name: str) -> None:
        """Remove a file, or a directory with its content, if it exists. Links are not followed."""

        def remove_tree(file_system: Any, path: str) -> None:
            for info in list(_walk_tree(file_system, path)):
                if _is_directory(info):
                    file_system.rmdir(info["name"])
                else:
                    file_system.rm_file(info["name"])

        self._run_operation("remove", name, remove_tree)

    def list_files(self, name: str) -> dict[str, FileEntry]:
        """Return the file `name`, or all files below the directory `name`, sorted by name. It need not exist."""

        def list_tree(file_system: Any, path: str) -> dict[str, FileEntry]:
            return {
                name + info["name"].removeprefix(path): FileEntry(info["size"], info["mtime"])
                for info in _walk_tree(file_system, path)
                if not _is_directory(info)
            }

        return dict(sorted(self._run_operation("list", name, list_tree).items()))

    def list_directories(self, name: str) -> list[str]:
        """Return the names of the directories directly below the directory `name`. It need not exist."""

        def list_children(file_system: Any, path: str) -> list[str]:
            entries = file_system.ls(path, detail=True) if file_system.exists(path) else []
            return sorted(info["name"].rstrip("/").rpartition("/")[2] for info in entries if _is_directory(info))

        return self._run_operation("reach", name, list_children)


def _rename_file(file_system: Any, source: str, target: str) -> None:
    if "file" in file_system.protocol:
        os.replace(source, target)
        return
    try:
        file_system.mv(source, target)
    except OSError:
        # Not every server renames onto an existing file.
        if not (file_system.exists(source) and file_system.isfile(target)):
            raise
        file_system.rm_file(target)
        file_system.mv(source, target)


def _is_directory(info: dict[str, Any]) -> bool:
    return info["type"] == "directory" and not info.get("islink")


def _walk_tree(file_system: Any, path: str) -> Iterator[dict[str, Any]]:
    """Yield fsspec's information on `path` and on all below it, children before their directory."""

    def walk_entry(info: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if _is_directory(info):
            for child in file_system.ls(info["name"], detail=True):
                yield from walk_entry(child)
        yield info

    if file_system.exists(path):
        yield from walk_entry(file_system.info(path))
