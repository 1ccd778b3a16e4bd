"""Read an RNTuple's fields of numbers, and of lists of numbers, from only the pages that hold the requested entries.

uproot parses the metadata, fetches the bytes and decodes a page. Its own `arrays` reads whole clusters with a request
for each page and ignores their checksums, and its `keys` takes a second for NanoAOD.
"""

import bisect
import itertools
import re
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import uproot
import xxhash
from uproot.const import RNTupleFieldRole

from processors.events.branches import FlatArray
from reco.arrays import Floats, Integers
from workflow.inputs import decompression, sources

_CHECKSUM_SIZE = 8
_MAX_CACHED_HEADERS = 4
# The types of a list. A collection that is no C++ class has no type name.
_LIST_TYPE = re.compile(r"$|(std::vector|ROOT::(VecOps::)?RVec)<")
# The names of a list's item, a tuple's members and a base class.
_UNNAMED_FIELD = re.compile(r"_\d+$|:")
# A column's elements from a start to a stop, counted from the start of a cluster.
type _ElementRanges = Mapping[int, tuple[int, int]]


@dataclass(frozen=True)
class Field:
    """A top-level field, or a member of one.

    Attributes:
        path: Its path for uproot, such as `Jet.pt`.
        description: Its documentation.
        value_column: The column of its numbers, or None if only uproot can read it.
        offset_column: The column of the end of each entry's list, or None if an entry has one number.
    """

    path: str
    description: str
    value_column: int | None
    offset_column: int | None


class _FieldTree:
    """The fields of uproot's `rntuple` with their children and columns."""

    def __init__(self, rntuple: Any) -> None:
        self._rntuple = rntuple
        self._records = rntuple.field_records
        self._children = defaultdict(list)
        for field_id, record in enumerate(self._records):
            if record.parent_field_id != field_id:
                self._children[record.parent_field_id].append(field_id)
        self._columns = defaultdict(list)
        for column in rntuple.column_records:
            self._columns[column.field_id].append(column)

    def _find_column(self, field_id: int, *, is_index: bool) -> int | None:
        """Return the index of a field's column, if it has only one, which exists from the first entry on."""
        record = self._records[field_id]
        columns = self._columns[field_id if record.source_field_id is None else record.source_field_id]
        if len(columns) != 1 or columns[0].first_element_index or record.repetition:
            return None
        column = columns[0]
        if is_index:
            is_list = _LIST_TYPE.match(record.type_name) and "optional" not in record.type_alias
            return column.idx if is_list and column.type in uproot.const.rntuple_index_types else None
        has_other_type = column.type in (*uproot.const.rntuple_index_types, *uproot.const.rntuple_custom_float_types)
        return column.idx if record.struct_role == RNTupleFieldRole.LEAF and not has_other_type else None

    def list_fields(self, top_level_id: int) -> list[Field]:
        """Return a top-level field and, if it is a record or a list of records, its members."""
        top_level = self._records[top_level_id]
        item_id = top_level_id
        offset_column = None
        is_plain = True
        if top_level.struct_role == RNTupleFieldRole.COLLECTION and len(self._children[top_level_id]) == 1:
            item_id = self._children[top_level_id][0]
            offset_column = self._find_column(top_level_id, is_index=True)
            is_plain = offset_column is not None

        def describe_field(path: str, field_id: int, value_id: int) -> Field:
            value_column = self._find_column(value_id, is_index=False) if is_plain else None
            return Field(path, self._records[field_id].field_desc, value_column, offset_column)

        fields = [describe_field(top_level.field_name, top_level_id, item_id)]
        if self._records[item_id].struct_role == RNTupleFieldRole.RECORD:
            for member_id in self._children[item_id]:
                if not _UNNAMED_FIELD.match(name := self._records[member_id].field_name):
                    fields.append(describe_field(f"{top_level.field_name}.{name}", member_id, member_id))
        return fields


def _map_fields(rntuple: Any) -> dict[str, Field]:
    """Return each field by its branch name: the member `pt` of a nested collection `Jet` is `Jet_pt`."""
    field_tree = _FieldTree(rntuple)
    top_level = {}
    members: dict[str, Field] = {}
    for field_id, record in enumerate(rntuple.field_records):
        if record.parent_field_id == field_id:
            top_level[record.field_name], *member_fields = field_tree.list_fields(field_id)
            members |= {field.path: field for field in member_fields}
    separator = "." if "Event.Number" in members else "_"  # Delphes branch names keep the dot.
    return {path.replace(".", separator): field for path, field in members.items()} | top_level


# The fields of recent headers, by their checksums. The files of a dataset share their header.
_fields_by_header: dict[int, dict[str, Field]] = {}


def _get_fields(rntuple: Any) -> dict[str, Field]:
    """Return the result of `_map_fields`, which is cached unless the footer extends the header's fields."""
    extension = rntuple.footer.extension_links
    if extension.field_records or extension.column_records:
        return _map_fields(rntuple)
    if (fields := _fields_by_header.get(rntuple.header.checksum)) is None:
        fields = _map_fields(rntuple)
        if len(_fields_by_header) >= _MAX_CACHED_HEADERS:
            _fields_by_header.clear()
        _fields_by_header[rntuple.header.checksum] = fields
    return fields


def _get_byte_range(page: Any) -> sources.ByteRange:
    """Return the position of a page, and of the checksum that may follow it."""
    return page.locator.offset, page.locator.offset + page.locator.num_bytes + _CHECKSUM_SIZE * page.has_checksum


class RNTupleReader:
    """Reads the plain fields of uproot's `rntuple`.

    Attributes:
        fields: All fields, by their equivalent branch names.
    """

    def __init__(self, rntuple: Any) -> None:
        self.rntuple = rntuple
        self.fields = _get_fields(rntuple)
        # The cluster, the index and the elements of each column's last page, in which the next chunk usually starts.
        self._last_pages: dict[int, tuple[int, int, Floats]] = {}

    def _decode_page(self, column: int, page: Any, record: memoryview) -> Floats:
        """Return the elements of `page`, whose bytes and checksum are `record`."""
        rntuple = self.rntuple
        payload = record[: page.locator.num_bytes]
        if page.has_checksum and xxhash.xxh3_64_intdigest(payload) != int.from_bytes(record[len(payload) :], "little"):
            raise ValueError(f"the page at byte {page.locator.offset:,} doesn't match its checksum")
        metadata = rntuple.get_field_metadata(column)
        elements = np.empty(page.num_elements, metadata.dtype)
        size = (len(elements) + 7) // 8 if metadata.isbit else elements.nbytes
        content = np.frombuffer(decompression.decompress_payload(rntuple.file.source, payload, size), np.uint8)
        if metadata.split:
            # The page holds the first byte of all elements, then their second byte, and so on.
            planes = content.reshape(elements.itemsize, -1)
            words = elements.view(f"u{elements.itemsize}")
            words[:] = planes[0]
            for byte_index in range(1, elements.itemsize):
                # The high bytes of offsets and of most integers are all zero.
                if planes[byte_index].any():
                    elements.view(np.uint8)[byte_index :: elements.itemsize] = planes[byte_index]
        else:
            elements.view(np.uint8)[:size] = content
            rntuple.deserialize_page_decompressed_buffer(elements, metadata)
        rntuple.post_process(elements, metadata)
        return elements

    def _read_columns(self, cluster: int, ranges: _ElementRanges) -> dict[int, list[Floats]]:
        """Read a range of each of some columns of one cluster, in one request. Each comes in parts, by page."""
        page_lists = {column: self.rntuple.page_link_list[cluster][column].pages for column in ranges}
        page_starts = {
            column: [0, *itertools.accumulate(page.num_elements for page in pages)]
            for column, pages in page_lists.items()
        }
        page_indices = {}
        for column, (start, stop) in ranges.items():
            starts = page_starts[column]
            if not 0 <= start <= stop <= starts[-1]:
                raise ValueError(f"column {column} has {starts[-1]} elements, and lacks those from {start} to {stop}")
            page_indices[column] = range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop))
        byte_ranges = {
            (column, index): _get_byte_range(page_lists[column][index])
            for column, indices in page_indices.items()
            for index in indices
            if self._last_pages.get(column, ())[:2] != (cluster, index)
        }
        get_record = sources.fetch_ranges(self.rntuple.file.source, byte_ranges.values())
        columns = {}
        for column, (start, stop) in ranges.items():
            last_page = self._last_pages.get(column)
            parts = [np.empty(0, self.rntuple.get_field_metadata(column).dtype)]
            for index in page_indices[column]:
                if last_page is not None and (column, index) not in byte_ranges:
                    elements = last_page[2]
                else:
                    record = get_record(byte_ranges[column, index])
                    elements = self._decode_page(column, page_lists[column][index], record)
                self._last_pages[column] = (cluster, index, elements)
                page_start = page_starts[column][index]
                parts.append(elements[max(start - page_start, 0) : stop - page_start])
            columns[column] = parts
        return columns

    def _read_cluster(
        self, cluster: int, fields: Collection[Field], start: int, stop: int
    ) -> tuple[dict[int, list[Floats]], dict[int, Integers]]:
        """Return the values and the list lengths of a cluster's entries from `start` to `stop`, each by column."""
        offset_columns = {field.offset_column for field in fields if field.offset_column is not None}
        # A column of offsets holds the end of each list, and the cluster's first list starts at 0.
        list_ends = self._read_columns(cluster, dict.fromkeys(offset_columns, (max(start - 1, 0), stop)))
        offsets = {
            column: np.concatenate([np.zeros(int(start == 0), np.int64), *ends], dtype=np.int64, casting="unsafe")
            for column, ends in list_ends.items()
        }
        lengths = {column: np.diff(values) for column, values in offsets.items()}
        if any((values < 0).any() for values in lengths.values()):
            raise ValueError(f"cluster {cluster} has a list of negative length")
        ranges = {None: (start, stop)} | {column: (int(ends[0]), int(ends[-1])) for column, ends in offsets.items()}
        value_ranges = {
            field.value_column: ranges[field.offset_column] for field in fields if field.value_column is not None
        }
        return self._read_columns(cluster, value_ranges), lengths

    def read_fields(self, names: Collection[str], start: int, stop: int) -> dict[str, FlatArray]:
        """Read the entries from `start` to `stop` of those of the fields `names` that are plain.

        Each cluster takes one request for its offsets and one for its values. `start` must be less than `stop`.

        Raises:
            ValueError: A page is damaged.
        """
        fields = {name: self.fields[name] for name in names if self.fields[name].value_column is not None}
        value_parts: dict[int | None, list[Floats]] = defaultdict(list)
        length_parts: dict[int | None, list[Integers]] = defaultdict(list)
        for cluster, summary in enumerate(self.rntuple.cluster_summaries):
            first = max(start - summary.num_first_entry, 0)
            last = min(stop - summary.num_first_entry, summary.num_entries)
            if first < last:
                values, lengths = self._read_cluster(cluster, fields.values(), first, last)
                for column, parts in values.items():
                    value_parts[column] += parts
                for column, part in lengths.items():
                    length_parts[column].append(part)
        offsets = {column: np.cumsum(np.concatenate([[0], *parts])) for column, parts in length_parts.items()}
        return {
            name: FlatArray(np.concatenate(value_parts[field.value_column]), offsets.get(field.offset_column))
            for name, field in fields.items()
        }


class _ReaderCache(threading.local):
    """The readers that this thread created last: a file has one RNTuple of events, and one of runs."""

    def __init__(self) -> None:
        self.readers: deque[RNTupleReader] = deque(maxlen=2)


_reader_cache = _ReaderCache()


def get_reader(rntuple: Any) -> RNTupleReader:
    """Return the reader of uproot's `rntuple`, which keeps its fields and its last pages between calls."""
    for reader in _reader_cache.readers:
        if reader.rntuple is rntuple:
            return reader
    _reader_cache.readers.append(RNTupleReader(rntuple))
    return _reader_cache.readers[-1]
