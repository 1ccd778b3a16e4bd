"""Locate a plain branch's baskets from its record in a TTree.

uproot builds some twenty objects for each branch, which is most of the cost of checking a file. A record that is not
exactly of the expected form is left to uproot.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import uproot
from uproot.const import kByteCountMask, kClassMask, kIsReferenced, kNewClassTag

_BYTE_COUNT_MASK = int(kByteCountMask)
_CLASS_MASK = int(kClassMask)
_IS_REFERENCED = int(kIsReferenced)
_NEW_CLASS_TAG = int(kNewClassTag)
_LONG_STRING_MARKER = 255

_WORD = struct.Struct(">I")
_OBJECT_HEADER = struct.Struct(">IH")  # the byte count and the class version
_OBJECT_BITS = struct.Struct(">12xI")  # a header, and TObject's version, ID and bits
_ARRAY_HEADER = struct.Struct(">12xIBi4x")  # the same, the length of TObjArray's name, and its size
_WRITTEN_BASKET_COUNT = struct.Struct(">12xi8x")  # from fCompress to fEntryNumber
_MAX_BASKET_COUNT = struct.Struct(">4xI36x")  # from fOffset to fZipBytes
_LEAF_FIELDS = struct.Struct(">ii5x?I")  # fLen, fLenType, fIsUnsigned and fLeafCount
# Version 13 adds fIOFeatures.
_BRANCH_VERSIONS = (12, 13)
_LEAF_VERSION = 2
_DTYPE_KINDS = {"TLeafO": "b", "TLeafF": "f", "TLeafD": "f"} | dict.fromkeys(
    ("TLeafB", "TLeafS", "TLeafI", "TLeafL"), "i"
)


class BranchLayout(NamedTuple):
    """A branch with a number for each entry or, if it has a `counter`, a list of numbers.

    Attributes:
        dtype: The stored, big-endian type.
        counter: The name of the branch with the lists' lengths.
        entry_offsets: The first entry of each written basket, followed by the end of the last.
        starts: The position of each written basket in the file.
        sizes: The size of each, in bytes.
    """

    title: str
    dtype: np.dtype[Any]
    counter: str | None
    entry_offsets: list[int]
    starts: list[int]
    sizes: list[int]


class _UnexpectedRecordError(Exception):
    """A branch's record is not that of a plain branch."""


def _require(condition: object) -> None:
    if not condition:
        raise _UnexpectedRecordError


class _RecordParser:
    """Reads the fields of `record` in order, from `position`."""

    def __init__(self, record: bytes, position: int) -> None:
        self.record = record
        self.position = position

    def read_fields(self, fields: struct.Struct) -> tuple[Any, ...]:
        values = fields.unpack_from(self.record, self.position)
        self.position += fields.size
        return values

    def find_object_end(self) -> int:
        """Return the position after the object that starts here."""
        (byte_count,) = _WORD.unpack_from(self.record, self.position)
        _require(byte_count & _BYTE_COUNT_MASK)
        return self.position + _WORD.size + (byte_count & ~_BYTE_COUNT_MASK)

    def skip_object(self) -> None:
        self.position = self.find_object_end()

    def read_string(self) -> str:
        length = self.record[self.position]
        self.position += 1
        if length == _LONG_STRING_MARKER:
            (length,) = self.read_fields(_WORD)
        self.position += length
        return self.record[self.position - length : self.position].decode(errors="surrogateescape")

    def read_title(self) -> str:
        """Read a TNamed, and return its title."""
        _require(not self.read_fields(_OBJECT_BITS)[0] & _IS_REFERENCED)
        self.read_string()
        return self.read_string()

    def enter_array(self, expected_size: int) -> int:
        """Move to the first item of a TObjArray, and return the position after the array."""
        end = self.find_object_end()
        bits, name_length, size = self.read_fields(_ARRAY_HEADER)
        _require(not bits & _IS_REFERENCED and name_length == 0 and size == expected_size)
        return end

    def read_integers(self, code: str, stored_count: int, used_count: int) -> list[int]:
        """Return the first `used_count` items of an array whose items have the struct format `code`."""
        _require(self.record[self.position] == 1 and 0 <= used_count <= stored_count)
        values = struct.unpack_from(f">{used_count}{code}", self.record, self.position + 1)
        self.position += 1 + stored_count * struct.calcsize(code)
        return list(values)


def _parse_leaf(parser: _RecordParser, locate_tag: Callable[[int], int]) -> tuple[np.dtype[Any], int | None]:
    """Return a leaf's type, and the position of its counter's leaf if it has one."""
    parser.find_object_end()
    parser.position += _WORD.size
    (tag,) = parser.read_fields(_WORD)
    _require(tag & _CLASS_MASK)
    name_start = parser.position if tag == _NEW_CLASS_TAG else locate_tag(tag & ~_CLASS_MASK) + _WORD.size
    name_end = parser.record.index(b"\0", name_start)
    kind = _DTYPE_KINDS[parser.record[name_start:name_end].decode()]
    if tag == _NEW_CLASS_TAG:
        parser.position = name_end + 1
    parser.position += _OBJECT_HEADER.size
    _require(parser.read_fields(_OBJECT_HEADER)[1] == _LEAF_VERSION)
    title = parser.read_title()
    length, item_size, is_unsigned, counter_tag = parser.read_fields(_LEAF_FIELDS)
    # With a byte count, the counter's leaf is stored in place. The title gives any further dimension.
    _require(length == 1 and not counter_tag & _BYTE_COUNT_MASK and title.count("[") == bool(counter_tag))
    dtype = np.dtype(f">{'u' if is_unsigned and kind == 'i' else kind}{item_size}")
    return dtype, locate_tag(counter_tag) if counter_tag else None


def parse_layout(
    record: bytes, position: int, locate_tag: Callable[[int], int], find_branch_name: Callable[[int], str]
) -> BranchLayout | None:
    """Return the layout of the TBranch at `position` of a tree's `record`, or None if uproot must read it.

    Args:
        record: The tree's uncompressed record.
        position: The start of the branch, after its class tag.
        locate_tag: Returns the position in `record` of the class or object that a tag refers to.
        find_branch_name: Returns the name of the branch that contains a position.
    """
    parser = _RecordParser(record, position)
    try:
        end = parser.find_object_end()
        _, version = parser.read_fields(_OBJECT_HEADER)
        _require(version in _BRANCH_VERSIONS)
        title = parser.read_title()
        parser.skip_object()  # TAttFill
        (basket_count,) = parser.read_fields(_WRITTEN_BASKET_COUNT)
        if version == _BRANCH_VERSIONS[-1]:
            parser.skip_object()
        (stored_count,) = parser.read_fields(_MAX_BASKET_COUNT)
        parser.position = parser.enter_array(expected_size=0)  # fBranches
        leaves_end = parser.enter_array(expected_size=1)
        dtype, counter_position = _parse_leaf(parser, locate_tag)
        parser.position = leaves_end
        parser.skip_object()  # fBaskets
        sizes = parser.read_integers("i", stored_count, basket_count)
        entry_offsets = parser.read_integers("q", stored_count, basket_count + 1)
        starts = parser.read_integers("q", stored_count, basket_count)
        # A file name would mean that the baskets are in another file.
        _require(parser.read_string() == "" and parser.position == end)
    except _UnexpectedRecordError, struct.error, LookupError, TypeError, ValueError:
        return None
    counter = None if counter_position is None else find_branch_name(counter_position)
    return BranchLayout(title, dtype, counter, entry_offsets, starts, sizes)


def describe_layout(branch: Any) -> BranchLayout | None:
    """Return the layout of uproot's `branch`, or None if it is not plain."""
    if branch.classname != "TBranch":
        return None
    interpretation = branch.interpretation
    counter = None
    if type(interpretation) is uproot.AsJagged and interpretation.header_bytes == 0:
        counter = branch.count_branch.name
        interpretation = interpretation.content
    if type(interpretation) is not uproot.AsDtype or interpretation.from_dtype.kind not in "biuf":
        return None
    basket_count = branch.member("fWriteBasket")
    return BranchLayout(
        title=branch.title,
        dtype=interpretation.from_dtype,
        counter=counter,
        entry_offsets=branch.member("fBasketEntry")[: basket_count + 1].tolist(),
        starts=branch.member("fBasketSeek")[:basket_count].tolist(),
        sizes=branch.member("fBasketBytes")[:basket_count].tolist(),
    )
