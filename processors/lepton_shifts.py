"""Add the shifts of the lepton momenta to the batches of all shifts.

Such a shift can change which leptons are selected, so the lepton cuts are repeated for the events that it affects.
The results replace those events' pairs in the batches of `processors.shifts`, which have the nominal leptons.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from processors import shifts
from processors.corrections.lepton_energy import LEPTON_KINDS, CorrectedLeptonView
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.selection import EventSelection
from processors.skims.object_counts import ObjectCounts
from reco.arrays import Booleans, Floats, Integers


@dataclass(frozen=True)
class _Pairs:
    """N (shift, event) pairs. The `rows` of `objects` are those of the chunk, and the other fields have shape (N,)."""

    objects: EventObjects
    shift_index: Integers
    is_moved: Booleans
    weights: Floats

    def take_pairs(self, indices: Integers) -> _Pairs:
        return _Pairs(
            self.objects.take_events(indices), self.shift_index[indices], self.is_moved[indices], self.weights[indices]
        )


def _stack_collections(collections: Sequence[ObjectCollection]) -> ObjectCollection:
    """Return a collection with the events of each of `collections` in turn."""
    starts = np.cumsum([0, *(collection.event_count for collection in collections)])
    event_indices = [collection.event_index + start for collection, start in zip(collections, starts, strict=False)]
    return ObjectCollection(
        lambda field: np.concatenate([collection[field] for collection in collections]),
        np.concatenate(event_indices),
        int(starts[-1]),
    )


def _merge_pairs(parts: Sequence[_Pairs]) -> _Pairs:
    """Return the pairs of all `parts`, ordered by event and by shift."""
    all_objects = [part.objects for part in parts]
    objects = replace(
        all_objects[0],
        rows=np.concatenate([objects.rows for objects in all_objects]),
        leptons=_stack_collections([objects.leptons for objects in all_objects]),
        jets=_stack_collections([objects.jets for objects in all_objects]),
        photons=_stack_collections([objects.photons for objects in all_objects]),
        met=np.concatenate([objects.met for objects in all_objects], axis=1),
        met_pt=np.concatenate([objects.met_pt for objects in all_objects]),
    )
    stacked = _Pairs(
        objects,
        shift_index=np.concatenate([part.shift_index for part in parts]),
        is_moved=np.concatenate([part.is_moved for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )
    return stacked.take_pairs(np.lexsort((stacked.shift_index, objects.rows)))


class _LeptonShiftedView(shifts.ShiftedEventView):
    """A `ShiftedEventView` whose stored electrons and muons have the pT of each pair's shift."""

    views_by_shift: Mapping[int, EventView]

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        collection = super().get_collection(kind, rows)
        if kind not in LEPTON_KINDS:
            return collection
        pair_rows = np.arange(len(self)) if rows is None else rows
        pt = collection["pt"].astype(np.float64)
        for index, view in self.views_by_shift.items():
            has_shift = self.shift_index[pair_rows] == index
            pt[has_shift[collection.event_index]] = view.get_collection(kind, self.chunk_rows[pair_rows[has_shift]])[
                "pt"
            ]
        return collection.with_fields(pt=pt)


def find_candidate_rows(events: EventView, rows: Integers, counts: ObjectCounts, b_tag_threshold: float) -> Integers:
    """Return those of `rows` whose stored objects are at least `counts`, whatever their momenta."""
    jets = events.get_collection("Jet", rows)
    is_candidate = jets.count_per_event() >= counts.jets
    is_candidate &= jets.filter(jets["btag"] > b_tag_threshold).count_per_event() >= counts.b_jets
    for kinds, min_count in ((LEPTON_KINDS, counts.leptons), (("Photon",), counts.photons)):
        if min_count:
            is_candidate &= sum(np.diff(events.get_lists(f"{kind}_pt")[1])[rows] for kind in kinds) >= min_count
    return rows[is_candidate]


def _find_affected_events(nominal: CorrectedLeptonView, shifted: CorrectedLeptonView) -> Booleans:
    """Return whether any stored lepton of each event differs between the views."""
    is_affected = np.zeros(len(nominal), bool)
    for kind, factors in shifted.factors.items():
        lepton_indices = np.flatnonzero(factors != nominal.factors[kind])
        is_affected[np.searchsorted(nominal.get_lists(f"{kind}_pt")[1], lepton_indices, side="right") - 1] = True
    return is_affected


class LeptonShifts:
    """The events of one chunk under each shift of the lepton momenta.

    Args:
        nominal_view: The chunk with the nominal leptons of the events that are shifted.
        views_by_shift: The chunk with their shifted leptons, by the shift's index in `SampleCorrections.shifts`.
        nominal: The nominal objects of the events that pass the lepton cuts.
        preselection: The selection before the lepton cuts.
        select_events: Applies the lepton cuts and weights to a selection, and returns the corrected objects.
    """

    def __init__(
        self,
        nominal_view: CorrectedLeptonView,
        views_by_shift: Mapping[int, CorrectedLeptonView],
        *,
        nominal: EventObjects,
        preselection: EventSelection,
        select_events: Callable[[EventView, EventSelection], EventObjects],
    ) -> None:
        self._views_by_shift = views_by_shift
        self._is_affected = {index: _find_affected_events(nominal_view, view) for index, view in views_by_shift.items()}
        nominal_pt_sums = np.full(len(nominal_view), np.nan)
        nominal_pt_sums[nominal.rows] = nominal.leptons.sum_per_event("pt")
        parts = []
        for index, view in views_by_shift.items():
            selection = preselection.copy()
            selection.apply_cut("affected", self._is_affected[index][selection.rows])
            objects = select_events(view, selection)
            # A shift may change only leptons that are not selected.
            is_moved = objects.leptons.sum_per_event("pt") != nominal_pt_sums[objects.rows]
            parts.append(_Pairs(objects, np.full(len(objects), index), is_moved, selection.weights[objects.rows]))
        self._pairs = _merge_pairs(parts)

    def _build_batch(
        self, template: shifts.ShiftedEventView, pairs: _Pairs
    ) -> tuple[shifts.ShiftedEventView, EventObjects, Floats]:
        view = _LeptonShiftedView(
            template.chunk,
            chunk_rows=pairs.objects.rows,
            shift_index=pairs.shift_index,
            is_moved=pairs.is_moved,
            nominal=template.nominal,
            stored_columns=template.stored_columns,
        )
        view.views_by_shift = self._views_by_shift
        return view, replace(pairs.objects, events=view, rows=np.arange(len(view))), pairs.weights

    def merge_batches(
        self, batches: Iterable[tuple[shifts.ShiftedEventView, EventObjects, Floats]]
    ) -> Iterator[tuple[shifts.ShiftedEventView, EventObjects, Floats]]:
        """Yield `batches`, of which there is at least one, with the pairs of the lepton shifts in their order.

        Each batch is a view, its corrected objects, and its weights after the lepton cuts.
        """
        rows = self._pairs.objects.rows
        start = 0
        for view, objects, weights in batches:
            is_replaced = np.zeros(len(view), bool)
            for index, is_affected in self._is_affected.items():
                is_replaced |= (view.shift_index == index) & is_affected[view.chunk_rows]
            pairs = _Pairs(replace(objects, rows=view.chunk_rows), view.shift_index, view.is_moved, weights)
            stop = max(start, int(np.searchsorted(rows, view.chunk_rows.max(initial=-1), side="right")))
            parts = [pairs.take_pairs(np.flatnonzero(~is_replaced)), self._pairs.take_pairs(np.arange(start, stop))]
            yield self._build_batch(view, _merge_pairs(parts))
            start = stop
        for first in range(start, len(rows), shifts.MAX_BATCH_SIZE):
            indices = np.arange(first, min(first + shifts.MAX_BATCH_SIZE, len(rows)))
            yield self._build_batch(view, self._pairs.take_pairs(indices))
