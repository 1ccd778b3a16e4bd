"""Give uproot's RNTuple its metadata at a fraction of the cost, which for NanoAOD exceeds that of reading the events.

uproot's classes still parse every record. The files of a dataset share one header, which is parsed once, and a
column's list of pages is parsed only if the column is read.
"""

import struct
from collections.abc import Sequence
from typing import Any, override

import uproot
import xxhash
from uproot.models import RNTuple

# This module relies on uproot's internals, which were checked in this release. Another one parses all metadata itself.
_CHECKED_UPROOT_VERSION = ("5", "7")
# A list frame starts with its size in bytes, which is negative, and its number of items.
_LIST_FRAME_HEADER = struct.Struct("<qI")
_CHECKSUM_SIZE = 8
_MAX_CACHED_HEADERS = 4

# The parsed headers, by their stored bytes.
_headers: dict[bytes, Any] = {}


class _ColumnPageLists(Sequence[Any]):
    """The page lists of one cluster's columns, whose frames are `frame_offsets` bytes after `cursor`."""

    def __init__(self, chunk: Any, cursor: Any, frame_offsets: list[int]) -> None:
        self._chunk = chunk
        self._cursor = cursor
        self._frame_offsets = frame_offsets
        self._page_lists: dict[int, Any] = {}

    @override
    def __len__(self) -> int:
        return len(self._frame_offsets)

    @override
    def __getitem__(self, column: Any) -> Any:
        if column not in self._page_lists:
            cursor = self._cursor.copy()
            cursor.skip(self._frame_offsets[column])
            self._page_lists[column] = RNTuple.ColumnPageListFrameReader().read(self._chunk, cursor, {})
        return self._page_lists[column]


class _ClusterFrameReader:
    """Stands in for uproot's reader of one cluster's frame, and only locates the frames of its columns."""

    def read(self, chunk: Any, cursor: Any, context: dict[str, Any]) -> _ColumnPageLists:
        """Return the page lists of the frame at `cursor`, and advance `cursor` past it."""
        start = cursor.copy()
        size, column_count = cursor.copy().fields(chunk, _LIST_FRAME_HEADER, context)
        frame = cursor.bytes(chunk, -size, context).tobytes()
        frame_offsets = []
        offset = _LIST_FRAME_HEADER.size
        for _ in range(column_count):
            frame_offsets.append(offset)
            offset -= _LIST_FRAME_HEADER.unpack_from(frame, offset)[0]
        return _ColumnPageLists(chunk, start, frame_offsets)


def _load_header(rntuple: Any) -> None:
    start = rntuple.member("fSeekHeader")
    stored_header = rntuple.file.source.chunk(start, start + rntuple.member("fNBytesHeader")).raw_data.tobytes()
    if (header := _headers.get(stored_header)) is not None:
        rntuple._header = header
        return
    if len(_headers) >= _MAX_CACHED_HEADERS:
        _headers.clear()
    _headers[stored_header] = rntuple.header


def _read_page_list(rntuple: Any, link: Any) -> Any:
    """Return the envelope with the clusters of one cluster group, or raise ValueError if it is damaged."""
    chunk, cursor = rntuple.read_locator(link.locator, link.env_uncomp_size)
    content = chunk.raw_data
    if xxhash.xxh3_64_intdigest(content[:-_CHECKSUM_SIZE]) != int.from_bytes(content[-_CHECKSUM_SIZE:], "little"):
        raise ValueError(f"the page list at byte {link.locator.offset:,} doesn't match its checksum")
    reader = RNTuple.PageLink()
    reader.nested_page_locations = RNTuple.ListFrameReader(_ClusterFrameReader())
    return reader.read(chunk, cursor, {})


def load_metadata(rntuple: Any) -> None:
    """Fill the caches of uproot's `rntuple` with its header and its page lists."""
    if tuple(uproot.__version__.split(".")[:2]) != _CHECKED_UPROOT_VERSION:
        return
    _load_header(rntuple)
    rntuple._page_list_envelopes = [
        _read_page_list(rntuple, group.page_list_link) for group in rntuple.footer.cluster_group_records
    ]
