"""Stack the events of all shifts into batches, which the channel's hooks process as they do a chunk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import numpy as np

from processors.corrections.applied import SampleCorrections
from processors.event_tables import ReconstructionResult
from processors.events.branches import FlatArray
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.selection import EventSelection
from processors.shifted_columns import ShiftedColumns
from reco.arrays import Booleans, Floats, Integers, compute_offsets, take_lists
from reco.partons import Assignments

# The number of (shift, event) pairs in a batch, which bounds the memory.
MAX_BATCH_SIZE = 16_000


@dataclass(frozen=True)
class NominalResult:
    """A chunk's nominal reconstruction.

    Attributes:
        reconstruction: The result of `reconstruct_events`.
        indices: For each event of the chunk, its index among the reconstructed events, or −1.
    """

    reconstruction: ReconstructionResult
    indices: Integers

    @classmethod
    def from_reconstruction(cls, objects: EventObjects, reconstruction: ReconstructionResult) -> NominalResult:
        """Index the `reconstruction` of `objects` by the rows of their chunk."""
        indices = np.full(len(objects.events), -1)
        indices[objects.rows[reconstruction.event_indices]] = np.arange(len(reconstruction.event_indices))
        return cls(replace(reconstruction, columns=dict(reconstruction.columns)), indices)


class ShiftedEventView(EventView):
    """A view whose events are (shift, event) pairs. Each pair has the branches of its event.

    Attributes:
        chunk: The chunk that the events belong to.
        chunk_rows: The row in `chunk` of each pair's event.
        shift_index: The index of each pair's shift in `SampleCorrections.shifts`.
        is_moved: Whether each pair's shift changes any jet, any photon or the MET of its event.
        nominal: The nominal reconstruction of `chunk`.
        stored_columns: What is stored under shifts, if nothing else reads the result of `reconstruct_events`. The hook
            may then leave out the other columns.
    """

    def __init__(
        self,
        chunk: EventView,
        *,
        chunk_rows: Integers,
        shift_index: Integers,
        is_moved: Booleans,
        nominal: NominalResult,
        stored_columns: ShiftedColumns | None,
    ) -> None:
        super().__init__(
            chunk.read_branch,
            len(chunk_rows),
            chunk.branch_mapping,
            chunk.metadata,
            load_nano_events=lambda: chunk.nano_events[chunk_rows],
        )
        self.chunk = chunk
        self.chunk_rows = chunk_rows
        self.shift_index = shift_index
        self.is_moved = is_moved
        self.nominal = nominal
        self.stored_columns = stored_columns

    def _take_lists(self, values: Floats, offsets: Integers) -> tuple[Floats, Integers]:
        indices, pair_offsets = take_lists(offsets, self.chunk_rows)
        return values[indices], pair_offsets

    @override
    def read_branch(self, name: str) -> FlatArray:
        values, offsets = self.chunk.read_branch(name)
        if offsets is None:
            return FlatArray(values[self.chunk_rows], None)
        return FlatArray(*self._take_lists(values, offsets))

    @override
    def get_scalar(self, field: str) -> Floats:
        return self.chunk.get_scalar(field)[self.chunk_rows]

    @override
    def get_lists(self, field: str) -> tuple[Floats, Integers]:
        return self._take_lists(*self.chunk.get_lists(field))

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        return self.chunk.get_collection(kind, self.chunk_rows if rows is None else self.chunk_rows[rows])


def iter_shifted_objects(
    stored: EventObjects,
    corrections: SampleCorrections,
    nominal: NominalResult,
    *,
    find_candidates: Callable[[EventObjects], Booleans],
    stored_columns: ShiftedColumns | None,
) -> Iterator[tuple[ShiftedEventView, EventObjects]]:
    """Yield at least one batch of (shift, event) pairs with their corrected objects, ordered by event and by shift.

    Args:
        stored: The objects from `SampleCorrections.prepare_objects`.
        corrections: The sample's corrections, which have at least one shift.
        nominal: The chunk's nominal reconstruction.
        find_candidates: Returns the events that can pass the selection, given upper bounds on jet and photon pT.
        stored_columns: As for `ShiftedEventView`.
    """
    shift_count = len(corrections.shifts)
    # The first bound needs no lookup, and rejects most events of an unskimmed file.
    unbounded = replace(
        stored,
        jets=stored.jets.with_fields(pt=np.full(len(stored.jets), np.inf)),
        photons=stored.photons.with_fields(pt=np.full(len(stored.photons), np.inf)),
    )
    candidates = np.flatnonzero(find_candidates(unbounded))
    events_per_batch = max(MAX_BATCH_SIZE // shift_count, 1)
    for start in range(0, max(len(candidates), 1), events_per_batch):
        shifts = corrections.compute_shifts(stored.take_events(candidates[start : start + events_per_batch]))
        passing = np.flatnonzero(find_candidates(shifts.maximise_pt()))
        event_index = np.repeat(passing, shift_count)
        shift_index = np.tile(np.arange(shift_count), len(passing))
        objects = shifts.apply_shifts(shift_index, event_index)
        view = ShiftedEventView(
            stored.events,
            chunk_rows=objects.rows,
            shift_index=shift_index,
            is_moved=shifts.find_moved_events()[shift_index, event_index],
            nominal=nominal,
            stored_columns=stored_columns,
        )
        yield view, replace(objects, events=view, rows=np.arange(len(view)))


def list_required_observables(events: EventView, names: Iterable[str]) -> list[str]:
    """Return those of the observables `names` that `reconstruct_events` must compute for `events`."""
    stored_columns = events.stored_columns if isinstance(events, ShiftedEventView) else None
    return [name for name in names if stored_columns is None or stored_columns.has_column(name)]


def _merge_column(moved: Any, nominal: Any, *, nominal_index: Integers, order: Integers) -> Any:
    """Append the rows `nominal_index` of a `nominal` column to the `moved` column, and sort them by `order`.

    The appended events get no assignments, since the tables refer to the nominal ones.
    """
    if moved is None:
        return None
    if not isinstance(moved, Assignments):
        return np.concatenate([moved, nominal[nominal_index]])[order]
    counts = np.concatenate([np.diff(moved.offsets), np.zeros(len(nominal_index), np.int64)])
    moved_order = order[order < len(moved)]
    columns = moved.columns if (np.diff(moved_order) > 0).all() else moved[moved_order].columns
    return Assignments(compute_offsets(counts[order]), columns)


def reconstruct_moved_events(
    reconstruct_events: Callable[[EventObjects, EventSelection], ReconstructionResult],
    view: ShiftedEventView,
    objects: EventObjects,
    selection: EventSelection,
) -> ReconstructionResult:
    """Call `reconstruct_events` on the pairs that their shift moves, and copy the nominal result for the others.

    `objects` are the selected objects of `view`. `selection` is advanced to the step "selected", as the hook does it.
    """
    is_moved = view.is_moved[objects.rows]
    if is_moved.all():
        return reconstruct_events(objects, selection)
    moved_selection = selection.copy()
    moved_indices = moved_selection.apply_cut("moved", is_moved)
    moved = reconstruct_events(objects.take_events(moved_indices), moved_selection)

    nominal = view.nominal.reconstruction
    nominal_index = view.nominal.indices[view.chunk_rows[objects.rows]]
    copied_indices = np.flatnonzero(~is_moved & (nominal_index >= 0))
    event_indices = np.concatenate([moved_indices[moved.event_indices], copied_indices])
    order = np.argsort(event_indices, kind="stable")
    merge = partial(_merge_column, nominal_index=nominal_index[copied_indices], order=order)
    merged = ReconstructionResult(
        event_indices=event_indices[order],
        region_masks=merge(moved.region_masks.T, nominal.region_masks.T).T,
        is_solved=merge(moved.is_solved, nominal.is_solved),
        columns={name: merge(values, nominal.columns[name]) for name, values in moved.columns.items()},
        is_nominal=order >= len(moved.event_indices),
    )
    is_selected = np.zeros(len(objects), bool)
    is_selected[merged.event_indices] = merged.region_masks[0]
    selection.apply_cut("selected", is_selected)
    return merged
