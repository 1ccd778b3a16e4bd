"""Append a tree of directories with serialised objects to an empty ROOT file, in one pass.

uproot updates the file's header, free list and key list after every object, which takes a millisecond each time.
The records are those of ROOT's description of its file format (`TFile`, `TDirectory` and `TKey`), with 32-bit offsets.
"""

import struct
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

from configs.errors import UserError

_MAX_FILE_BYTES = 2_000_000_000  # the range of 32-bit offsets, as ROOT defines it
_KEY = struct.Struct(">ihiIhhii")  # record size, version, object size, date, key size, cycle, offset, directory offset
_KEY_VERSION = 4
# The version, two dates, the sizes of the key list and of the name, and the offsets of itself, its parent and the list.
_DIRECTORY = struct.Struct(">hIIiiiii")
_DIRECTORY_UUID = struct.Struct(">h16s12x")  # the padding leaves room for 64-bit offsets
_HEADER_START = 8  # after the magic number and the version
_HEADER = struct.Struct(">iiiiii")  # fBEGIN, fEND, fSeekFree, fNbytesFree, nfree, fNbytesName
_FREE_SEGMENT = struct.Struct(">hii")  # version, first byte, last byte


def encode_string(text: str) -> bytes:
    """Return `text` as a `TString`."""
    content = text.encode()
    return (bytes([len(content)]) if len(content) < 255 else struct.pack(">Bi", 255, len(content))) + content


@dataclass
class _Directory:
    """A directory's name, the offsets of its key and of its `_DIRECTORY` record, and the keys of its entries."""

    name: str
    offset: int
    record_offset: int
    keys: list[bytes] = field(default_factory=list)


class _FileBuilder:
    def __init__(self, empty_file: bytes) -> None:
        self.content = bytearray(empty_file)
        begin, *_, name_size = _HEADER.unpack_from(empty_file, _HEADER_START)
        self._root = _Directory("", begin, begin + name_size)
        self._directories = {"": self._root}
        self._directory_version, self._date = _DIRECTORY.unpack_from(empty_file, self._root.record_offset)[:2]

    def _append_record(self, class_name: str, name: str, payload: bytes, directory: _Directory) -> bytes:
        """Append a key with its `payload`, and return the key."""
        strings = encode_string(class_name) + 2 * encode_string(name)  # the title is the name
        key_size = _KEY.size + len(strings)
        record_size = key_size + len(payload)
        offset = len(self.content)
        if offset + record_size > _MAX_FILE_BYTES:
            raise UserError("the histograms need a ROOT file of over 2 GB. Use fewer bins, regions or variations.")
        key = _KEY.pack(record_size, _KEY_VERSION, len(payload), self._date, key_size, 1, offset, directory.offset)
        self.content += key + strings + payload
        return key + strings

    def _get_directory(self, path: str) -> _Directory:
        """Return the directory at `path`, after creating it and its parents if necessary."""
        if path not in self._directories:
            parent_path, _, name = path.rpartition("/")
            parent = self._get_directory(parent_path)
            offset = len(self.content)
            payload = bytes(_DIRECTORY.size) + _DIRECTORY_UUID.pack(1, uuid.uuid4().bytes)
            key = self._append_record("TDirectory", name, payload, parent)
            parent.keys.append(key)
            fields = self._directory_version, self._date, self._date, 0, len(key), offset, parent.offset, 0
            _DIRECTORY.pack_into(self.content, offset + len(key), *fields)
            self._directories[path] = _Directory(name, offset, offset + len(key))
        return self._directories[path]

    def add_object(self, path: str, class_name: str, payload: bytes) -> None:
        directory_path, _, name = path.rpartition("/")
        directory = self._get_directory(directory_path)
        directory.keys.append(self._append_record(class_name, name, payload, directory))

    def write_key_lists(self) -> None:
        for directory in self._directories.values():
            offset = len(self.content)
            payload = struct.pack(">i", len(directory.keys)) + b"".join(directory.keys)
            self._append_record(
                "TFile" if directory is self._root else "TDirectory", directory.name, payload, directory
            )
            fields = list(_DIRECTORY.unpack_from(self.content, directory.record_offset))
            fields[3] = len(self.content) - offset
            fields[7] = offset
            _DIRECTORY.pack_into(self.content, directory.record_offset, *fields)

    def write_free_list(self) -> None:
        """End the file with its one free segment, which starts at its end."""
        offset = len(self.content)
        self._append_record("TFile", "", bytes(_FREE_SEGMENT.size), self._root)
        end = len(self.content)
        _FREE_SEGMENT.pack_into(self.content, end - _FREE_SEGMENT.size, 1, end, _MAX_FILE_BYTES)
        name_size = self._root.record_offset - self._root.offset
        _HEADER.pack_into(self.content, _HEADER_START, self._root.offset, end, offset, end - offset, 1, name_size)


def append_objects(empty_file: bytes, class_name: str, objects: Iterable[tuple[str, bytes]]) -> bytes:
    """Return the ROOT file `empty_file` with `objects` in it.

    Args:
        empty_file: A file with no entries, which has the streamer information of `class_name`.
        class_name: The class of all objects.
        objects: Each object's path and its uncompressed serialisation.

    Raises:
        UserError: The file would exceed 2 GB.
    """
    builder = _FileBuilder(empty_file)
    for path, payload in objects:
        builder.add_object(path, class_name, payload)
    builder.write_key_lists()
    builder.write_free_list()
    return bytes(builder.content)
