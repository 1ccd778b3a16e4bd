"""Read a TTree's branches of numbers, and of lists of numbers, straight from their baskets into flat arrays.

A branch's layout gives its type and its baskets' positions, and uproot fetches the bytes. A collection's branches
share the offsets that its counter gives. A branch that is not plain, or a basket that is not as expected, is left to
uproot's own reading, which raises if the file is damaged.
"""

import bisect
import struct
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from processors.events.branches import FlatArray
from reco.arrays import Floats, Integers
from workflow.inputs import decompression, lazy_tree, sources

# The key's fNbytes, fObjlen and fKeylen.
_KEY_HEADER = struct.Struct(">i2xi4xh")
# The end of a basket's key: fNevBuf, which is its number of entries, fLast, at which its values end, and a flag.
_BASKET_HEADER = struct.Struct(">iix")


class _UnexpectedBasketError(Exception):
    """A basket contradicts its branch's metadata or its counter."""


@dataclass
class _PlainBranch:
    """A branch with a number for each entry or, if it has a `counter`, a list of numbers.

    Attributes:
        dtype: The stored, big-endian type.
        entry_offsets: The first entry of each basket, followed by the number of entries.
        byte_ranges: The start and stop of each basket in the file.
        last_basket: The index and the values of the basket read last, in which the next chunk usually starts.
    """

    dtype: np.dtype[Any]
    counter: str | None
    entry_offsets: list[int]
    byte_ranges: list[tuple[int, int]]
    last_basket: tuple[int, Floats | None] = (-1, None)

    def find_baskets(self, start: int, stop: int) -> range:
        """Return the indices of the baskets that hold the entries from `start` to `stop`."""
        return range(bisect.bisect_right(self.entry_offsets, start) - 1, bisect.bisect_left(self.entry_offsets, stop))


@dataclass
class _ListOffsets:
    """The cumulative sum of a counter, from the entry `first_entry` on.

    Attributes:
        is_verified: Whether they were compared with the entry offsets that a branch stores.
    """

    first_entry: int
    values: Integers
    is_verified: bool = False

    def get_range(self, start: int, stop: int) -> Integers:
        """Return the offsets of the entries from `start` to `stop`, and the end of the last list."""
        return self.values[start - self.first_entry : stop - self.first_entry + 1]


def _describe_branch(tree: Any, name: str) -> _PlainBranch | None:
    """Return the description of the branch `name`, or None if it is not plain."""
    if (layout := lazy_tree.read_layout(tree, name)) is None:
        return None
    entry_offsets = layout.entry_offsets
    # Entries beyond the written baskets are embedded in the tree's record.
    if len(entry_offsets) <= len(layout.starts) or (entry_offsets[0], entry_offsets[-1]) != (0, tree.num_entries):
        return None
    if entry_offsets != sorted(entry_offsets) or min(layout.starts) <= 0 or min(layout.sizes) <= _KEY_HEADER.size:
        return None
    byte_ranges = [(start, start + size) for start, size in zip(layout.starts, layout.sizes, strict=True)]
    return _PlainBranch(layout.dtype, layout.counter, entry_offsets, byte_ranges)


def _encode_entry_offsets(offsets: Integers, item_size: int, key_size: int) -> bytes:
    """Return the end of a basket of lists: the array's length, each entry's position in the record, and a zero."""
    encoded = np.empty(len(offsets) + 1, ">i4")
    encoded[1:] = offsets * item_size + (key_size - offsets[0] * item_size)
    encoded[0] = len(offsets)
    encoded[-1] = 0
    return encoded.tobytes()


class _TreeReader:
    """Reads the plain branches of one tree."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self._source = tree.file.source
        self._branches: dict[str, _PlainBranch | None] = {}

    def _get_branch(self, name: str) -> _PlainBranch | None:
        if name not in self._branches:
            # A branch that is its own counter then has none that is plain.
            self._branches[name] = None
            branch = _describe_branch(self.tree, name)
            if branch is not None and branch.counter is not None:
                counter = self._get_branch(branch.counter)
                if counter is None or counter.counter is not None or counter.dtype.kind not in "iu":
                    branch = None
            self._branches[name] = branch
        return self._branches[name]

    def _decode_basket(
        self, branch: _PlainBranch, index: int, record: memoryview, offsets: _ListOffsets | None
    ) -> Floats:
        """Return the values of the basket `index`, whose bytes are `record`."""
        start, stop = branch.entry_offsets[index : index + 2]
        if len(record) <= _KEY_HEADER.size:
            raise _UnexpectedBasketError
        record_size, content_size, key_size = _KEY_HEADER.unpack_from(record)
        if record_size != len(record) or not _KEY_HEADER.size < key_size <= record_size:
            raise _UnexpectedBasketError
        entry_count, values_stop = _BASKET_HEADER.unpack_from(record, key_size - _BASKET_HEADER.size)
        basket_offsets = None if offsets is None else offsets.get_range(start, stop)
        value_count = entry_count if basket_offsets is None else int(basket_offsets[-1] - basket_offsets[0])
        values_size = value_count * branch.dtype.itemsize
        if entry_count != stop - start or values_stop - key_size != values_size or values_size > content_size:
            raise _UnexpectedBasketError
        payload = record[key_size:]
        suffix = b""
        if offsets and content_size > values_size and (not offsets.is_verified or decompression.is_lzma(payload)):
            suffix = _encode_entry_offsets(offsets.get_range(start, stop), branch.dtype.itemsize, key_size)
            if values_size + len(suffix) != content_size:
                raise _UnexpectedBasketError
        content = decompression.decompress_payload(self._source, payload, content_size, suffix)
        # The last four bytes have no meaning, and some writers leave them uninitialised.
        if len(content) != content_size or not content.startswith(suffix[:-4], values_size):
            raise _UnexpectedBasketError
        return np.frombuffer(content, branch.dtype, value_count)

    def _read_values(
        self,
        branch: _PlainBranch,
        start: int,
        stop: int,
        get_record: Callable[[sources.ByteRange], memoryview],
        offsets: _ListOffsets | None,
    ) -> Floats:
        """Return the flat values of the entries from `start` to `stop`. `get_record` gives a basket's bytes."""

        def find_value(entry: int) -> int:
            return entry if offsets is None else int(offsets.values[entry - offsets.first_entry])

        first_value = find_value(start)
        values = np.empty(find_value(stop) - first_value, branch.dtype.newbyteorder("="))
        cached_index, cached_values = branch.last_basket
        for index in branch.find_baskets(start, stop):
            if index == cached_index and cached_values is not None:
                basket_values = cached_values
            else:
                basket_values = self._decode_basket(branch, index, get_record(branch.byte_ranges[index]), offsets)
            position = find_value(branch.entry_offsets[index]) - first_value
            part = basket_values[max(-position, 0) : len(values) - position]
            position = max(position, 0)
            values[position : position + len(part)] = part
            branch.last_basket = (index, basket_values)
        return values

    def read_branches(self, names: Collection[str], start: int, stop: int) -> dict[str, FlatArray]:
        """Read the entries from `start` to `stop` of those of the branches `names` that are plain and as expected."""
        branches = {name: branch for name in names if (branch := self._get_branch(name)) is not None}
        # A counter is needed for the whole of every basket that is read.
        counter_ranges: dict[str, tuple[int, int]] = {}
        for branch in branches.values():
            if branch.counter is not None:
                baskets = branch.find_baskets(start, stop)
                first, last = counter_ranges.get(branch.counter, (start, stop))
                counter_ranges[branch.counter] = (
                    min(first, branch.entry_offsets[baskets.start]),
                    max(last, branch.entry_offsets[baskets.stop]),
                )
        counters = {name: branch for name in counter_ranges if (branch := self._get_branch(name)) is not None}
        byte_ranges = [
            branch.byte_ranges[index]
            for name, branch in (branches | counters).items()
            for index in branch.find_baskets(*counter_ranges.get(name, (start, stop)))
            if index != branch.last_basket[0] or name in counters
        ]
        get_record = sources.fetch_ranges(self._source, byte_ranges)

        arrays = {}
        for name, branch in branches.items():
            if branch.counter is None:
                with suppress(_UnexpectedBasketError):
                    arrays[name] = FlatArray(self._read_values(branch, start, stop, get_record, None), None)
        for counter_name, counter in counters.items():
            first, last = counter_ranges[counter_name]
            with suppress(_UnexpectedBasketError):
                counts = self._read_values(counter, first, last, get_record, None)
                if counts.min() < 0:
                    raise _UnexpectedBasketError
                offsets = _ListOffsets(first, np.zeros(len(counts) + 1, np.int64))
                np.cumsum(counts, dtype=np.int64, out=offsets.values[1:])
                chunk_offsets = offsets.get_range(start, stop) - offsets.values[start - first]
                for name, branch in branches.items():
                    if branch.counter == counter_name:
                        arrays[name] = FlatArray(
                            self._read_values(branch, start, stop, get_record, offsets), chunk_offsets
                        )
                        offsets.is_verified = True
        return arrays


class _ReaderCache(threading.local):
    """The reader of the tree that this thread read last."""

    reader: _TreeReader | None = None


_reader_cache = _ReaderCache()


def read_plain_branches(tree: Any, names: Collection[str], start: int, stop: int) -> dict[str, FlatArray]:
    """Read the entries from `start` to `stop` of a TTree's branches `names`, in one request.

    Args:
        tree: uproot's TTree.
        names: Branches that `tree` has.
        start: The first entry, which is less than `stop`.
        stop: The end of the range, which is at most the number of entries.

    Returns:
        The arrays by name, without the branches that uproot itself must read.
    """
    if _reader_cache.reader is None or _reader_cache.reader.tree is not tree:
        _reader_cache.reader = _TreeReader(tree)
    return _reader_cache.reader.read_branches(names, start, stop)
