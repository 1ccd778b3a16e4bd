"""The checkpoints of a skim: the kept events of one chunk as Parquet, with what its merged file must record."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from processors.events.branches import FlatArray
from tthcp.storage.chunk_metadata import RECORD_DTYPE, Cutflow, Records

_SUMMARY_KEY = b"tthcp.skim"


class DamagedPartError(Exception):
    """A stored part differs from what `encode_part` wrote."""


@dataclass(frozen=True)
class PartSummary:
    """What a chunk adds to the `SkimRecord` of its file.

    Attributes:
        measured_counts: The number of kept events in each step of the b-tag measurement, by the step's index.
        weight_sum: The sum of generator weights of all of the chunk's events.
        branch_types: The type of each kept branch. Only parts with equal types share a file.
        titles: The title of each kept branch.
        sampled_events: The chunk's records for the duplicate check, in base64.
    """

    kept_count: int
    measured_counts: Mapping[int, int]
    weight_sum: float
    dropped_events: tuple[int, float, float]
    dropped_cutflows: Mapping[str, Cutflow]
    branch_types: Mapping[str, str]
    titles: Mapping[str, str]
    sampled_events: str

    def decode_sampled_events(self) -> Records:
        """Return the records for the duplicate check."""
        return np.frombuffer(base64.b64decode(self.sampled_events), RECORD_DTYPE)


_SUMMARY_ADAPTER = TypeAdapter(PartSummary)


def is_numeric(branch: ak.Array) -> bool:
    """Return whether each entry of `branch` is a number or a list of numbers, which is what a skim can hold."""
    entry_type = branch.type.content
    if isinstance(entry_type, ak.types.ListType | ak.types.RegularType) and not entry_type.parameter("__array__"):
        entry_type = entry_type.content
    return isinstance(entry_type, ak.types.NumpyType)


def describe_type(branch: FlatArray) -> str:
    """Return the type of one entry of `branch`, in awkward's notation."""
    return branch.values.dtype.name if branch.offsets is None else f"var * {branch.values.dtype.name}"


def parse_type(description: str) -> ak.types.Type:
    """Invert `describe_type`. awkward's own parser takes 50 ms for each type."""
    number_type = ak.types.NumpyType(description.removeprefix("var * "))
    return ak.types.ListType(number_type) if description.startswith("var") else number_type


def _to_arrow(branch: FlatArray) -> pa.Array:
    values = pa.array(branch.values)
    return values if branch.offsets is None else pa.LargeListArray.from_arrays(branch.offsets, values)


def _from_arrow(column: pa.ChunkedArray) -> FlatArray:
    array = column.combine_chunks()
    if not pa.types.is_large_list(array.type):
        return FlatArray(array.to_numpy(zero_copy_only=False), None)
    offsets = array.offsets.to_numpy()
    return FlatArray(array.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])


def encode_part(branches: Mapping[str, FlatArray], summary: PartSummary) -> pa.Buffer:
    """Serialise the kept `branches` of a chunk and its `summary`."""
    table = pa.table({name: _to_arrow(branch) for name, branch in branches.items()})
    sink = pa.BufferOutputStream(pa.system_memory_pool())
    with pq.ParquetWriter(
        sink, table.schema, compression="lz4", use_dictionary=False, write_statistics=False, write_page_checksum=True
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_SUMMARY_KEY: _SUMMARY_ADAPTER.dump_json(summary)})
    return sink.getvalue()


def decode_part(stored: bytes) -> tuple[pa.Table, PartSummary]:
    """Verify a part, and return its events and its summary.

    Raises:
        DamagedPartError: The bytes are not a part, or a checksum doesn't match.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(stored), page_checksum_verification=True)
        summary = _SUMMARY_ADAPTER.validate_json((file.metadata.metadata or {})[_SUMMARY_KEY])
        return file.read(use_threads=False), summary
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DamagedPartError(str(error)) from error


def extract_branches(table: pa.Table) -> dict[str, FlatArray]:
    """Return the branches of the events that `decode_part` gave."""
    return {name: _from_arrow(table[name]) for name in table.column_names}
