"""Event tables as Parquet. Each also carries its chunk's cutflow, so that it is a whole checkpoint."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tthcp.storage.chunk_metadata import RECORD_DTYPE, ChunkRecords, Cutflow
from tthcp.storage.labels import decode_labels
from tthcp.storage.table_blocks import CHECKSUM_KEY, RECORD_KEYS, TableReader, TableWriter
from tthcp.storage.table_blocks import DamagedTableError as DamagedTableError


@dataclass(frozen=True)
class Checkpoint:
    """A stored table, with its chunk's cutflow and, if they were stored, its records for the duplicate check."""

    columns: dict[str, Any]
    cutflow: Cutflow
    has_checksum: bool
    records: ChunkRecords | None


def encode_cutflow(cutflow: Cutflow) -> dict[str, Any]:
    """Return the entries of a table's header that hold `cutflow`."""
    return {"cutflow": cutflow.steps, "tally": cutflow.diagnostic_counts}


def decode_cutflow(header: Mapping[str, Any]) -> Cutflow:
    """Invert `encode_cutflow`, or raise DamagedTableError."""
    if not header.keys() >= {"cutflow", "tally"}:
        raise DamagedTableError("the table's metadata lacks the cutflow")
    return Cutflow({step: tuple(sums) for step, sums in header["cutflow"].items()}, header["tally"])


def encode_table(
    table: Mapping[str, Any], cutflow: Cutflow | None = None, *, records: ChunkRecords | None = None
) -> Any:
    """Serialise `table` as Parquet, with `cutflow` and `records` in the file's metadata.

    Returns:
        An Arrow buffer or, inside `table_blocks.redirect_tables`, a file.
    """
    footer = {}
    if records is not None:
        encoded = (base64.b64encode(array.tobytes()) for array in (records.sampled, records.selected))
        footer = dict(zip(RECORD_KEYS, encoded, strict=True))
    sink = pa.BufferOutputStream(pa.system_memory_pool())  # Arrow's own pool would hold on to it
    writer = TableWriter(encode_cutflow(cutflow) if cutflow else None, footer=footer, sink=sink)
    writer.append_block(table)
    file = writer.close_table()
    return sink.getvalue() if file is sink else file


def verify_checksum(stored: IO[bytes] | bytes) -> bool | None:
    """Return whether `stored` is an unmodified table of tthcp's, or None if it is readable but predates checksums."""
    try:
        reader = TableReader(stored, verifies_pages=True)
        for _ in reader.iter_verified_blocks():
            pass
    except DamagedTableError:
        return False
    return True if CHECKSUM_KEY in reader.metadata else None


def decode_checkpoint(stored: bytes) -> Checkpoint:
    """Verify and decode a table that `encode_table` wrote with a cutflow.

    Raises:
        DamagedTableError: The bytes are not such a table, or a checksum doesn't match.
    """
    reader = TableReader(stored, verifies_pages=True)
    cutflow = decode_cutflow(reader.header)
    columns, *_ = reader.iter_verified_blocks()
    metadata = reader.metadata
    records = None
    if CHECKSUM_KEY in metadata and RECORD_KEYS[0] in metadata:
        records = ChunkRecords(*(np.frombuffer(base64.b64decode(metadata[key]), RECORD_DTYPE) for key in RECORD_KEYS))
    return Checkpoint(columns, cutflow, CHECKSUM_KEY in metadata, records)


def decode_table(stored: bytes) -> tuple[dict[str, Any], Cutflow]:
    """Return the columns and the cutflow of `decode_checkpoint(stored)`, with `Labels` as arrays of text."""
    checkpoint = decode_checkpoint(stored)
    return decode_labels(checkpoint.columns), checkpoint.cutflow
