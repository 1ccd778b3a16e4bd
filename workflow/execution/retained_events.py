"""Keep the jets of the events that pass the lepton cuts in the b-tag measurement, so that they are decoded only once.

Jets are most of a file's bytes, and are used in few events. What is kept are stored values, which no setting changes.
A chunk that needs a branch in any other event reads it from the file, so results are the same with and without them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from processors.events.branches import FlatArray
from processors.events.formats import BranchMapping
from processors.events.objects import EventView, ObjectCollection
from processors.events.subsets import take_branch, to_awkward
from processors.input_columns import USER_FIELD
from reco.arrays import Integers, compute_offsets
from workflow.inputs.plan import Chunk

# The collections that are read only after the lepton cuts. Their pT is read in all events, and gives their offsets.
_COLLECTIONS = ("Jet", "GenJet", "CorrT1METJet")
_MAX_BYTES = 64 * 2**20
# Above this fraction of a range's events, copying them costs about as much as decoding them again.
_MAX_RETAINED_FRACTION = 0.5


@dataclass(frozen=True)
class RetainedEvents:
    """The ascending `entries` of a file between `start` and `stop`, with `branches` that are finite in that range."""

    start: int
    stop: int
    entries: Integers
    branches: Mapping[str, FlatArray]

    @property
    def byte_count(self) -> int:
        """The size of the branches' values."""
        return sum(branch.values.nbytes for branch in self.branches.values())


# By the UUID, the change token and the tree of each file. Only the process that made the measurement has any.
_retained_by_file: dict[tuple[Any, ...], list[RetainedEvents]] = {}


def _get_file_key(chunk: Chunk) -> tuple[Any, ...]:
    return chunk.file_metadata.uuid, chunk.file_metadata.change_token, chunk.file_metadata.tree_path


def _is_collection_field(field: str) -> bool:
    return field.partition("_")[0] in _COLLECTIONS and USER_FIELD not in field


def _list_collection_branches(mapping: BranchMapping) -> set[str]:
    return {
        name for field, source in mapping.sources.items() if _is_collection_field(field) for name in source.branches
    }


class _ForwardingEventView(EventView):
    """A view that reads each branch from `events`, on first use."""

    def __init__(self, events: EventView) -> None:
        super().__init__(
            lambda name: to_awkward(events.read_branch(name)),
            len(events),
            events.branch_mapping,
            events.metadata,
            load_nano_events=lambda: events.nano_events,
        )


class RecordingEventView(_ForwardingEventView):
    """A view of `events`, whose `is_used` marks the events of which jets were requested."""

    def __init__(self, events: EventView) -> None:
        super().__init__(events)
        self.is_used = np.zeros(len(events), bool)

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        if kind in _COLLECTIONS:
            self.is_used[slice(None) if rows is None else rows] = True
        return super().get_collection(kind, rows)


def clear_events() -> None:
    """Release all retained events."""
    _retained_by_file.clear()


def retain_events(chunk: Chunk, events: RecordingEventView) -> None:
    """Keep the jets that were used of `events`, which were read from `chunk`, unless they are too many."""
    rows = np.flatnonzero(events.is_used)
    byte_count = sum(part.byte_count for parts in list(_retained_by_file.values()) for part in parts)
    if len(rows) >= _MAX_RETAINED_FRACTION * len(events) or byte_count > _MAX_BYTES:
        return
    branches = {}
    for name in _list_collection_branches(events.branch_mapping):
        branch = events.read_branch(name)
        if branch.offsets is not None and events.is_branch_finite(name):
            branches[name] = take_branch(branch, rows)
    parts = _retained_by_file.setdefault(_get_file_key(chunk), [])
    # The datasets into which a sample is split share their files.
    if all(part.stop <= chunk.start or part.start >= chunk.stop for part in parts):
        parts.append(RetainedEvents(chunk.start, chunk.stop, chunk.start + rows, branches))


def _concatenate_branches(branches: Sequence[FlatArray]) -> FlatArray:
    counts = [np.diff(branch.offsets) for branch in branches if branch.offsets is not None]
    return FlatArray(np.concatenate([branch.values for branch in branches]), compute_offsets(np.concatenate(counts)))


def find_events(chunk: Chunk) -> RetainedEvents | None:
    """Return the retained events of a range that includes `chunk`, or None if there is none."""
    parts = [
        part
        for part in _retained_by_file.get(_get_file_key(chunk), ())
        if part.start < chunk.stop and part.stop > chunk.start
    ]
    covered_count = sum(min(part.stop, chunk.stop) - max(part.start, chunk.start) for part in parts)
    if not parts or covered_count < chunk.stop - chunk.start:
        return None
    parts.sort(key=lambda part: part.start)
    names = set.intersection(*(set(part.branches) for part in parts))
    return RetainedEvents(
        start=parts[0].start,
        stop=parts[-1].stop,
        entries=np.concatenate([part.entries for part in parts]),
        branches={name: _concatenate_branches([part.branches[name] for part in parts]) for name in names},
    )


def list_omitted_branches(mapping: BranchMapping, retained: RetainedEvents) -> frozenset[str]:
    """Return the branches of `mapping` that need not be read, since `retained` has every field that uses them."""
    omitted = set(retained.branches)
    for field, source in mapping.sources.items():
        if (
            not _is_collection_field(field)
            or field.endswith("_pt")
            or not retained.branches.keys() >= {*source.branches}
        ):
            omitted -= set(source.branches)
    return frozenset(omitted & mapping.branches)


class RetainedEventView(_ForwardingEventView):
    """A view of `events`, whose first entry is `start`, that takes its jets from `retained` where it can."""

    def __init__(self, events: EventView, start: int, retained: RetainedEvents) -> None:
        super().__init__(events)
        self._retained_rows = retained.entries - start
        self._retained_branches = frozenset(retained.branches)
        self._retained_view = EventView(
            lambda name: to_awkward(retained.branches[name]),
            len(retained.entries),
            events.branch_mapping,
            events.metadata,
        )

    def _is_retained(self, field: str) -> bool:
        return self.has_field(field) and self._retained_branches.issuperset(self.branch_mapping.sources[field].branches)

    @override
    def is_branch_finite(self, name: str) -> bool:
        return name in self._retained_branches or super().is_branch_finite(name)

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        stored = super().get_collection(kind, rows)
        if rows is None or not self._is_retained(f"{kind}_pt") or not np.isin(rows, self._retained_rows).all():
            return stored
        retained = self._retained_view.get_collection(kind, np.searchsorted(self._retained_rows, rows))
        return ObjectCollection(
            lambda field: (retained if self._is_retained(f"{kind}_{field}") else stored)[field],
            stored.event_index,
            stored.event_count,
        )
