"""Open a TTree without deserialising all its branches, which takes uproot up to a second for NanoAOD.

The result is uproot's own `TTree`. Its list of branches holds only their names and positions in the tree's record, and
uproot deserialises each branch when it is first used.
"""

import bisect
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import uproot
from uproot.const import kByteCountMask, kClassMask, kIsReferenced, kMapOffset, kNewClassTag
from uproot.deserialization import read_object_any
from uproot.source.cursor import Cursor

from workflow.inputs import branch_layout, decompression

_BYTE_COUNT_MASK = int(kByteCountMask)
_CLASS_MASK = int(kClassMask)
_IS_REFERENCED = int(kIsReferenced)
_MAP_OFFSET = int(kMapOffset)
_NEW_CLASS_TAG = int(kNewClassTag)
# An object in an array starts with its byte count and the tag of its class.
_OBJECT_HEADER = struct.Struct(">II")
# The byte counts and versions of TBranch and TNamed, then TObject's version, ID and bits, then the name's length.
_BRANCH_HEADER = struct.Struct(">18xIB")
# TObjArray's byte count and version, TObject's version, ID and bits, the name's length, and the array's size.
_ARRAY_HEADER = struct.Struct(">12xIBi4x")
_LONG_STRING_MARKER = 255


class _UnsupportedLayoutError(Exception):
    """The tree has a branch that is no plain `TBranch`, as in Delphes files, or an unusual header."""


class _References(dict[int, Any]):
    """uproot's table of the classes and objects that a record refers to by position, each read on demand."""

    def __init__(self, branches: _LazyBranches) -> None:
        super().__init__()
        self._branches = branches

    def __contains__(self, tag: Any) -> bool:
        if not super().__contains__(tag):
            self._branches.resolve_reference(int(tag))
        return super().__contains__(tag)


class _LazyBranches(Sequence[Any]):
    """The top-level branches of `tree`, whose array starts at `cursor` in the tree's uncompressed `record`.

    Raises:
        _UnsupportedLayoutError: The branches cannot be indexed without deserialising them.
    """

    def __init__(self, tree: Any, record: bytes, cursor: Cursor) -> None:
        self._tree = tree
        self._record = record
        self._origin = cursor.origin
        self._references = _References(self)
        self._branches: dict[int, Any] = {}
        self._in_progress: set[int] = set()
        self._positions: list[int] = []
        self.indices_by_name: dict[str, int] = {}
        self._index_branches(cursor.index)

    def _index_branches(self, position: int) -> None:
        record = self._record
        bits, name_length, branch_count = _ARRAY_HEADER.unpack_from(record, position)
        if bits & _IS_REFERENCED or name_length:
            raise _UnsupportedLayoutError
        position += _ARRAY_HEADER.size
        branch_tag = None
        for index in range(branch_count):
            byte_count, tag = _OBJECT_HEADER.unpack_from(record, position)
            start = position + _OBJECT_HEADER.size
            if tag == _NEW_CLASS_TAG and record.startswith(b"TBranch\0", start):
                branch_tag = _CLASS_MASK | (position + 4 - self._origin + _MAP_OFFSET)
                start += len(b"TBranch\0")
            elif tag != branch_tag:
                raise _UnsupportedLayoutError
            bits, name_length = _BRANCH_HEADER.unpack_from(record, start)
            if bits & _IS_REFERENCED or name_length == _LONG_STRING_MARKER or not byte_count & _BYTE_COUNT_MASK:
                raise _UnsupportedLayoutError
            start += _BRANCH_HEADER.size
            name = record[start : start + name_length].decode(errors="surrogateescape")
            self.indices_by_name.setdefault(name, index)
            self._positions.append(position)
            position += 4 + (byte_count & ~_BYTE_COUNT_MASK)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[item] for item in range(len(self))[index]]
        index = range(len(self))[index]
        if index not in self._branches:
            tree = self._tree
            cursor = Cursor(self._positions[index], self._origin, self._references)
            context = {"breadcrumbs": (), "TKey": tree.parent}
            self._in_progress.add(index)
            try:
                self._branches[index] = read_object_any(tree.chunk, cursor, context, tree.file, tree.file, tree)
            finally:
                self._in_progress.remove(index)
        return self._branches[index]

    def _locate_tag(self, tag: int) -> int:
        return tag - _MAP_OFFSET + self._origin

    def _find_branch_name(self, position: int) -> str:
        start = self._find_start(bisect.bisect_right(self._positions, position) - 1) + _BRANCH_HEADER.size
        return self._record[start : start + self._record[start - 1]].decode(errors="surrogateescape")

    def _find_start(self, index: int) -> int:
        """Return the position of a branch after its class tag, which a new class's name follows."""
        position = self._positions[index]
        _, tag = _OBJECT_HEADER.unpack_from(self._record, position)
        return position + _OBJECT_HEADER.size + (len(b"TBranch\0") if tag == _NEW_CLASS_TAG else 0)

    def parse_layout(self, name: str) -> branch_layout.BranchLayout | None:
        """Return the layout of the branch `name` without deserialising it, or None if that is not possible."""
        start = self._find_start(self.indices_by_name[name])
        return branch_layout.parse_layout(self._record, start, self._locate_tag, self._find_branch_name)

    def resolve_reference(self, tag: int) -> None:
        """Read the class that is defined at `tag`, or the branch that contains the object at `tag`."""
        position = self._locate_tag(tag)
        if self._record.startswith(_NEW_CLASS_TAG.to_bytes(4), position):
            class_name = self._record[position + 4 : self._record.index(b"\0", position + 4)]
            self._references[tag] = self._tree.file.class_named(class_name.decode())
            return
        index = bisect.bisect_right(self._positions, position) - 1
        if index >= 0 and index not in self._in_progress:
            self[index]


class _BranchesByName(Mapping[str, Any]):
    def __init__(self, branches: _LazyBranches) -> None:
        self._branches = branches

    def __getitem__(self, name: str) -> Any:
        return self._branches[self._branches.indices_by_name[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._branches.indices_by_name)

    def __len__(self) -> int:
        return len(self._branches.indices_by_name)


class _ArraySkippingFile:
    """Stands in for `file` while uproot reads a tree's header, and skips the arrays of branches and leaves."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.array_cursors: list[Cursor] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def class_named(self, class_name: str, version: Any = None) -> Any:
        """Return uproot's model of a class, or for `TObjArray` this object, whose `read` skips the array."""
        return self if class_name == "TObjArray" else self._file.class_named(class_name, version)

    def read(self, chunk: Any, cursor: Cursor, context: dict[str, Any], *_: Any) -> list[Any]:
        """Record the position of the array at `cursor`, and move past it."""
        self.array_cursors.append(cursor.copy())
        if not cursor.skip_over(chunk, context):
            raise _UnsupportedLayoutError
        return []


def read_tree(key: Any) -> Any:
    """Return the TTree of uproot's `key`. Its branches are deserialised on first use, if they are all plain."""
    start = key.data_cursor.index
    payload = memoryview(key.file.source.chunk(start, start + key.data_compressed_bytes).raw_data)
    record = decompression.decompress_payload(key.file.source, payload, key.data_uncompressed_bytes)
    chunk = uproot.source.chunk.Chunk.wrap(key.file.source, record)
    cursor = Cursor(0, origin=-key.fKeylen)
    header_file = _ArraySkippingFile(key.file)
    context = {"breadcrumbs": (), "TKey": key}
    try:
        tree = key.file.class_named("TTree").read(chunk, cursor, context, header_file, key.file, key)
        branches = _LazyBranches(tree, record, header_file.array_cursors[0])
    except _UnsupportedLayoutError, uproot.DeserializationError:
        return key.get()
    tree.members["fBranches"] = branches
    tree._lookup = _BranchesByName(branches)
    return tree


def list_branch_names(tree: Any) -> list[str]:
    """Return the names of a TTree's branches at any depth, without deserialising those of `read_tree`."""
    if isinstance(tree.branches, _LazyBranches):
        return list(tree.branches.indices_by_name)
    return tree.keys(recursive=True, full_paths=False)


def _parse_layout(tree: Any, name: str) -> branch_layout.BranchLayout | None:
    return tree.branches.parse_layout(name) if isinstance(tree.branches, _LazyBranches) else None


def read_layout(tree: Any, name: str) -> branch_layout.BranchLayout | None:
    """Return the layout of a TTree's top-level branch `name`, or None if the branch is not plain."""
    return _parse_layout(tree, name) or branch_layout.describe_layout(tree[name])


def read_title(tree: Any, name: str) -> str:
    """Return the title of a TTree's branch `name`."""
    return (_parse_layout(tree, name) or tree[name]).title


def has_top_level_branch(tree: Any, name: str) -> bool:
    """Return whether a TTree has the top-level branch `name`, without deserialising those of `read_tree`."""
    if isinstance(tree.branches, _LazyBranches):
        return name in tree.branches.indices_by_name
    return name in tree._lookup
