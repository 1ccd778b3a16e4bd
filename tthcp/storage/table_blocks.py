"""Write and read a Parquet table in blocks of rows, so that the memory does not grow with the table's size.

A block is one row group. A table that was not written in blocks is read as one block.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from configs.errors import OutputError
from tthcp.storage.labels import Labels

FORMAT_VERSION = 1
HEADER_KEY = b"tthcp"
CHECKSUM_KEY = b"tthcp.checksum"
RECORD_KEYS = (b"tthcp.sampled_events", b"tthcp.selected_events")
_LABEL_COLUMNS = ("region", "shift")
_MAX_BYTES_IN_MEMORY = 32 * 2**20  # a larger table is spooled to a temporary file
_MAX_ROW_GROUP_SIZE = 2**26  # Arrow's limit

# By name: a numpy array, `Labels`, or a list with a buffer for each row.
type Block = Mapping[str, Any]


# Inside `redirect_tables`: its argument, and the stack that closes the files.
_redirection: ContextVar[tuple[Callable[[], IO[bytes]], ExitStack] | None] = ContextVar("redirection", default=None)


class DamagedTableError(Exception):
    """A stored table differs from what was written."""


def _start_checksum(metadata: Mapping[bytes, bytes]) -> Any:
    """Return a hash object that holds tthcp's metadata. XXH3 is several times as fast as CRC-32."""
    return xxhash.xxh3_64(b"\n".join(metadata.get(key, b"") for key in (HEADER_KEY, *RECORD_KEYS)))


def _update_checksum(checksum: Any, block: Block, *, has_blocks: bool) -> None:
    """Add the names, types and values of the columns of `block` to `checksum`."""
    for name, values in block.items():
        if isinstance(values, list):
            checksum.update(f"\n{name} {[len(buffer) for buffer in values]}\n".encode())
            for buffer in values:
                checksum.update(buffer)
            continue
        if isinstance(values, Labels):
            # The order of `names` is not stored, so the codes can't be hashed.
            label_hashes = np.array([xxhash.xxh3_64_intdigest(label.encode()) for label in values.names], np.uint64)
            values = label_hashes[values.codes] if has_blocks else values.to_numpy()
        checksum.update(f"\n{name} {values.dtype.str} {len(values)}\n".encode())
        is_text = values.dtype == object
        checksum.update(
            "\0".join(map(str, values)).encode() if is_text else np.ascontiguousarray(values).view("u1").data
        )


# The conversions go through buffers, since `pa.array` and `to_numpy` import pandas, which takes 0.3 s.


def _join_buffers(arrow_type: pa.DataType, offset_type: type, buffers: Sequence[bytes]) -> pa.Array:
    offsets: Any = np.cumsum([0, *map(len, buffers)]).astype(offset_type)
    return pa.Array.from_buffers(arrow_type, len(buffers), [None, *map(pa.py_buffer, (offsets, b"".join(buffers)))])


def _encode_strings(strings: Iterable[str]) -> pa.Array:
    return _join_buffers(pa.string(), np.int32, [text.encode() for text in strings])


def _to_arrow(values: Any) -> pa.Array:
    if isinstance(values, Labels):
        return _encode_strings(values.names).take(_to_arrow(values.codes))
    if isinstance(values, list):
        return _join_buffers(pa.large_binary(), np.int64, values)
    if values.dtype == object:
        return _encode_strings(values)
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biuf" and values.dtype.isnative:
        buffer = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(buffer)])
    return pa.array(values)


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> Any:
    if pa.types.is_large_binary(array.type):
        return [value.as_buffer() for value in array]
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return Labels(_from_arrow(array.indices), tuple(array.dictionary.to_pylist()))
    if pa.types.is_string(array.type):
        return np.array(array.to_pylist(), object)
    if pa.types.is_boolean(array.type) and not array.null_count:
        return _from_arrow(array.cast(pa.uint8())).view(bool)
    if (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)) and not array.null_count:
        return np.from_dlpack(array)
    return array.to_numpy(zero_copy_only=False)


@contextmanager
def redirect_tables(create_file: Callable[[], IO[bytes]]) -> Iterator[None]:
    """Make each `TableWriter` in the block append to a file from `create_file`, and close those files on exit."""
    with ExitStack() as stack, _redirection.set((create_file, stack)):
        yield


class TableWriter:
    """Encodes a table with a checksum. All blocks must have the same columns.

    Args:
        header: JSON values for the table's metadata.
        footer: Large metadata, which is stored once. The header is also stored in the Arrow schema.
        sink: An Arrow stream for a table of one block. By default, blocks are appended to a temporary file.
            `redirect_tables` overrides both.
    """

    def __init__(
        self,
        header: Mapping[str, Any] | None = None,
        *,
        footer: Mapping[bytes, bytes] | None = None,
        sink: pa.NativeFile | None = None,
    ) -> None:
        self._has_blocks = sink is None
        flags = {"has_checksum": True, "has_blocks": True} if self._has_blocks else {"has_checksum": True}
        self._metadata = {
            HEADER_KEY: json.dumps({"format_version": FORMAT_VERSION, **flags, **(header or {})}).encode()
        }
        self._footer = dict(footer or {})
        self._checksum = _start_checksum(self._metadata | self._footer)
        self._writer: pq.ParquetWriter | None = None
        self._sink = self._choose_sink(sink)

    def _choose_sink(self, sink: pa.NativeFile | None) -> Any:
        if (redirection := _redirection.get()) is None:
            return _SpoolFile(_MAX_BYTES_IN_MEMORY) if sink is None else sink
        create_file, stack = redirection
        file = stack.enter_context(create_file())
        stack.callback(self._abort_table)
        return file

    def _abort_table(self) -> None:
        """Close an unfinished Parquet writer, whose finaliser would otherwise write to a closed file."""
        if self._writer is not None:
            with suppress(OutputError, OSError, pa.ArrowException):
                self._writer.close()
            self._writer.is_open = False

    def append_block(self, block: Block) -> None:
        """Write `block` as the next row group."""
        _update_checksum(self._checksum, block, has_blocks=self._has_blocks)
        table = pa.table({name: _to_arrow(values) for name, values in block.items()}, metadata=self._metadata)
        if self._writer is None:
            # Measured momenta neither repeat nor compress, and trying costs more than the reconstruction.
            self._writer = pq.ParquetWriter(
                self._sink,
                table.schema,
                compression="none",
                use_dictionary=list(_LABEL_COLUMNS),
                write_statistics=False,
                write_page_checksum=True,
                # A page ends only between batches, and a row that is a buffer can be large.
                write_batch_size=1 if any(isinstance(values, list) for values in block.values()) else None,
            )
        self._writer.write_table(table, row_group_size=_MAX_ROW_GROUP_SIZE)

    def close_table(self) -> Any:
        """Write the footer, and return the file. At least one block must have been appended."""
        if self._writer is None:
            raise ValueError("append_block was not called")
        self._writer.add_key_value_metadata(self._footer | {CHECKSUM_KEY: self._checksum.hexdigest().encode()})
        self._writer.close()
        return self._sink


class _SpoolFile(SpooledTemporaryFile):  # type: ignore[type-arg]
    """A temporary file that lives as long as the table that refers to it."""

    def write(self, content: Any) -> int:
        """Append `content`, or raise OutputError if the temporary directory is full."""
        try:
            return super().write(content)
        except OSError as error:
            raise OutputError(
                f"can't write a temporary file: {error}. Set TMPDIR to a larger disk, or lower --chunksize."
            ) from error

    def __del__(self) -> None:
        self.close()


@contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise DamagedTableError(str(error)) from error


class TableReader:
    """Reads a table from a binary file or a buffer. Every method raises DamagedTableError if it is unreadable.

    Attributes:
        metadata: The file's raw metadata.
        header: Its parsed `tthcp` entry, which is empty if it has none.
        column_names: The stored columns.
    """

    def __init__(self, source: IO[bytes] | bytes, *, verifies_pages: bool = False) -> None:
        file = source if hasattr(source, "read") else pa.BufferReader(source)
        with _report_damage():
            file_metadata = pq.read_metadata(file)
            self.column_names: list[str] = file_metadata.schema.names
            self._file = pq.ParquetFile(
                file,
                metadata=file_metadata,
                read_dictionary=[name for name in _LABEL_COLUMNS if name in self.column_names],
                page_checksum_verification=verifies_pages,
            )
            self.metadata: Mapping[bytes, bytes] = file_metadata.metadata or {}
            header = json.loads(self.metadata.get(HEADER_KEY, b"null"))
        self.header: dict[str, Any] = header if isinstance(header, dict) else {}

    def _read_row_groups(self, indices: Sequence[int], names: Sequence[str] | None) -> dict[str, Any]:
        stored_names = set(self.column_names)
        selected_names = None if names is None else [name for name in names if name in stored_names]
        with _report_damage():
            table = self._file.read_row_groups(indices, selected_names, use_threads=False)
            return dict(zip(table.column_names, map(_from_arrow, table.columns), strict=True))

    def read_rows(self, names: Sequence[str] | None = None) -> dict[str, Any]:
        """Return all rows of those of the columns `names` that the table has, or of all if `names` is None."""
        return self._read_row_groups(range(self._file.num_row_groups), names)

    def iter_blocks(self, names: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the result of `read_rows` in the blocks in which it was written."""
        if "has_blocks" not in self.header:
            yield self.read_rows(names)
            return
        for index in range(self._file.num_row_groups):
            yield self._read_row_groups([index], names)

    def iter_verified_blocks(self) -> Iterator[dict[str, Any]]:
        """Yield every block, and then compare the checksum. A table that predates checksums passes."""
        if "format_version" not in self.header:
            raise DamagedTableError("the table lacks tthcp's metadata")
        checksum = _start_checksum(self.metadata)
        for block in self.iter_blocks():
            _update_checksum(checksum, block, has_blocks="has_blocks" in self.header)
            yield block
        # A program that rewrites the file usually copies the schema's metadata, but not the footer's checksum.
        has_checksum = "has_checksum" in self.header or CHECKSUM_KEY in self.metadata
        if has_checksum and self.metadata.get(CHECKSUM_KEY) != checksum.hexdigest().encode():
            raise DamagedTableError("the table doesn't match its checksum")
