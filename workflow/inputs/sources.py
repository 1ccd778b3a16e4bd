"""Fetch ranges of a ROOT file's bytes: on demand from a local file, and in one vector read from a remote one."""

import os
import queue
import weakref
from collections.abc import Callable, Collection
from typing import Any, Self

from uproot.source.chunk import Chunk, Source
from uproot.source.futures import TrivialFuture

type ByteRange = tuple[int, int]


class LocalFileSource(Source):
    """uproot's source for a local file, which reads with `pread`.

    A memory map takes a page fault for each basket, and its process is killed if the file is truncated meanwhile.
    """

    def __init__(self, file_path: str, **_options: Any) -> None:
        super().__init__()
        self._file_path = file_path
        self._descriptor = os.open(file_path, os.O_RDONLY)
        self._close_descriptor = weakref.finalize(self, os.close, self._descriptor)
        self._num_bytes = os.fstat(self._descriptor).st_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_descriptor()

    @property
    def closed(self) -> bool:
        """Whether the file is closed."""
        return not self._close_descriptor.alive

    def _read_available(self, start: int, stop: int) -> bytes:
        if self.closed:
            raise OSError(f"{self._file_path} is closed")
        # A damaged header can give any size, which must not be allocated.
        return os.pread(self._descriptor, max(min(stop, self._num_bytes) - start, 0), start)

    def read_range(self, byte_range: ByteRange) -> memoryview:
        """Return the bytes of `byte_range`, or raise OSError if the file ends before it does."""
        start, stop = byte_range
        content = self._read_available(start, stop)
        if len(content) != stop - start:
            raise OSError(f"it lacks the bytes from {start:,} to {stop:,}")
        return memoryview(content)

    def chunk(self, start: int, stop: int) -> Any:
        """Return uproot's `Chunk` of the bytes from `start` to `stop`."""
        return Chunk(self, start, stop, TrivialFuture(self._read_available(int(start), int(stop))))

    def chunks(self, ranges: Collection[ByteRange], notifications: queue.Queue[Any]) -> list[Any]:
        """Return the `Chunk` of each of `ranges`, and put each in `notifications`."""
        chunks = [self.chunk(start, stop) for start, stop in ranges]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks


def fetch_ranges(source: Any, byte_ranges: Collection[ByteRange]) -> Callable[[ByteRange], memoryview]:
    """Request `byte_ranges` from uproot's `source`, and return a function that gives the bytes of one of them."""
    if isinstance(source, LocalFileSource):
        return source.read_range
    sorted_ranges = sorted(set(byte_ranges))
    chunks = source.chunks(sorted_ranges, queue.Queue()) if sorted_ranges else []
    contents = {byte_range: memoryview(chunk.raw_data) for byte_range, chunk in zip(sorted_ranges, chunks, strict=True)}
    return contents.__getitem__
