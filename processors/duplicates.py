"""Detect events that occur twice in the input, in memory that is bounded for each dataset.

Each event has a 64-bit key. Within a chunk, all keys are compared. Between chunks, two subsets are: the events of the
nominal tables, and a sample of all events. A subset that exceeds its capacity keeps its smallest keys (a bottom-k
sketch), so both copies of an event are kept or dropped together. The sample doesn't depend on the selection, and
blind events are in no table, so neither subset reveals the count in a blind region.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from configs.errors import UserError
from processors.events.objects import EventView
from processors.samples.sample import Sample
from reco.arrays import Integers
from tthcp.storage.chunk_metadata import RECORD_DTYPE, ChunkRecords, Records

IDENTITY_COLUMNS = {"run": np.uint32, "luminosityBlock": np.uint32, "event": np.uint64}
MAX_SAMPLED_PER_CHUNK = 2**13
MAX_SAMPLED_PER_DATASET = 2**17
MAX_SELECTED_PER_DATASET = 2**20


@dataclass(frozen=True, eq=False)
class Sketch:
    """A bottom-k sketch of event records, by file. At least the `capacity` smallest keys are retained."""

    parts: tuple[tuple[str, Records], ...]
    capacity: int

    def __add__(self, other: Sketch) -> Sketch:
        parts = self.parts + other.parts
        # Pruning only at twice the capacity keeps the amortised cost of a merge proportional to the new records.
        if sum(len(records) for _, records in parts) > 2 * self.capacity:
            keys = np.concatenate([records["key"] for _, records in parts])
            max_key = np.partition(keys, self.capacity)[self.capacity]
            parts = tuple((source, records[records["key"] <= max_key]) for source, records in parts)
        return Sketch(tuple(part for part in parts if len(part[1])), self.capacity)


@dataclass(frozen=True, eq=False)
class EventIndex:
    """The input of the duplicate check for one dataset. Datasets with equal `group` must not share an event."""

    is_mc: bool
    group: tuple[Any, ...]
    sampled: Sketch
    selected: Sketch

    @classmethod
    def from_chunk(cls, records: ChunkRecords, sample: Sample, *, dataset: str, filename: str) -> EventIndex:
        """Index the records of one chunk of the file `filename`."""
        source = f"{filename} (dataset '{dataset}')"
        # Primary datasets overlap by design, and the trigger priority assigns each event to one of them.
        group: tuple[Any, ...] = (sample.stream,)
        if sample.is_mc:
            # Signal samples at different couplings are alternative hypotheses, which are never summed.
            couplings = sample.cp.generated_at if sample.cp else None
            group = (sample.process or dataset, sample.era, sample.flavour, couplings)
        return cls(
            is_mc=sample.is_mc,
            group=group,
            sampled=Sketch(((source, records.sampled),), MAX_SAMPLED_PER_DATASET),
            selected=Sketch(((source, records.selected),), MAX_SELECTED_PER_DATASET),
        )

    def __add__(self, other: EventIndex) -> EventIndex:
        return EventIndex(self.is_mc, self.group, self.sampled + other.sampled, self.selected + other.selected)


def read_identity(events: EventView) -> dict[str, Integers]:
    """Return the columns `IDENTITY_COLUMNS` of all events, with zeros for a branch that the file lacks."""
    return {
        name: events.get_scalar(name).astype(dtype, copy=False)
        if events.has_field(name)
        else np.zeros(len(events), dtype)
        for name, dtype in IDENTITY_COLUMNS.items()
    }


def _hash_columns(columns: Iterable[Integers]) -> Integers:
    """Hash each row of the unsigned integer `columns` to 64 bits, by multiplication and xorshift."""
    state: Any = np.uint64(0)
    for column in columns:
        state = state ^ column
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            state *= np.uint64(multiplier)
            state ^= state >> np.uint64(31)
    return state


def compute_keys(events: EventView, *, with_kinematics: bool) -> Integers:
    """Hash each event's identity and, if `with_kinematics`, its stored MET, jet count and leading jet pT."""
    identity = read_identity(events)
    columns = [identity["event"], identity["run"].astype(np.uint64) << np.uint64(32) | identity["luminosityBlock"]]
    if with_kinematics:
        jet_pt, offsets = events.get_lists("Jet_pt")
        jet_counts = np.diff(offsets)
        leading_pt = np.zeros(len(events), np.float32)
        leading_pt[jet_counts > 0] = jet_pt[offsets[:-1][jet_counts > 0]]
        for pair in ((events.get_scalar("MET_pt"), events.get_scalar("MET_phi")), (jet_counts, leading_pt)):
            columns.append(np.stack(pair, axis=1, dtype=np.float32).view(np.uint64)[:, 0])
    return _hash_columns(columns)


def _find_repeated_key(keys: Integers) -> Integers:
    """Return the indices at which the smallest repeated key occurs; empty if all keys differ."""
    sorted_keys = np.sort(keys)
    repeated = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    return np.flatnonzero(keys == repeated[0]) if len(repeated) else np.empty(0, np.int64)


def _build_error(
    record: Mapping[str, Any] | np.void, first_source: str, second_source: str, *, is_mc: bool
) -> UserError:
    event = ", ".join(f"{name} {record[name]}" for name in IDENTITY_COLUMNS)
    kind = "simulated event, with identical kinematics" if is_mc else "event in collision data"
    if first_source == second_source:
        return UserError(
            f"duplicate {kind}: {event} occurs twice in {first_source}. "
            "Regenerate the file without the repeated events."
        )
    return UserError(
        f"duplicate {kind}: {event} is in both {first_source} and {second_source}. Remove the file that repeats "
        "the other's events, such as the output of a resubmitted job, or a merged file beside its parts."
    )


def build_chunk_records(events: EventView, sample: Sample, selected_rows: Integers) -> ChunkRecords:
    """Return the records of a chunk whose nominal tables hold the events `selected_rows`.

    Raises:
        UserError: An event occurs twice in the chunk.
    """
    # Event numbers alone are not unique, and Delphes has no runs.
    has_unique_identity = events.branch_mapping.format != "Delphes" and all(map(events.has_field, IDENTITY_COLUMNS))
    keys = compute_keys(events, with_kinematics=sample.is_mc or not has_unique_identity)
    columns = {"key": keys, **read_identity(events)}

    def take_smallest_keys(rows: Integers, capacity: int) -> Records:
        if len(rows) > capacity:
            rows = np.sort(rows[np.argpartition(keys[rows], capacity)[:capacity]])
        records = np.empty(len(rows), RECORD_DTYPE)
        for name, values in columns.items():
            records[name] = values[rows]
        return records

    if len(repeated_rows := _find_repeated_key(keys)):
        filename = events.metadata["filename"]
        raise _build_error(take_smallest_keys(repeated_rows, 1)[0], filename, filename, is_mc=sample.is_mc)
    return ChunkRecords(
        sampled=take_smallest_keys(np.arange(len(events)), MAX_SAMPLED_PER_CHUNK),
        selected=take_smallest_keys(selected_rows, MAX_SELECTED_PER_DATASET),
    )


def _check_sketches(sketches: Sequence[Sketch], *, is_mc: bool) -> None:
    """Raise UserError if a key occurs twice in `sketches`."""
    parts = [part for sketch in sketches for part in sketch.parts]
    if not parts:
        return
    indices = _find_repeated_key(np.concatenate([records["key"] for _, records in parts]))
    if len(indices):
        starts = np.cumsum([0, *(len(records) for _, records in parts)])
        first, second = np.searchsorted(starts, indices[:2], side="right") - 1
        record = parts[first][1][indices[0] - starts[first]]
        raise _build_error(record, parts[first][0], parts[second][0], is_mc=is_mc)


def check_duplicates(indexes: Iterable[EventIndex | None]) -> None:
    """Compare the events within and between the datasets that `indexes` describe.

    Raises:
        UserError: An event occurs twice. The message names the event and both files.
    """
    comparisons: dict[tuple[bool, str, Any], list[Sketch]] = defaultdict(list)
    for index in filter(None, indexes):
        comparisons[index.is_mc, "sampled", index.group].append(index.sampled)
        # After the trigger priority, no two datasets of collision data may share a selected event.
        comparisons[index.is_mc, "selected", index.group if index.is_mc else None].append(index.selected)
    for (is_mc, _, _), sketches in comparisons.items():
        _check_sketches(sketches, is_mc=is_mc)
