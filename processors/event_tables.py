"""Collect the reconstructed events of one chunk as candidates, from which its tables are derived."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from configs.settings import Settings
from processors import duplicates, regions, weights
from processors.additions import UserAdditions
from processors.candidates import Candidates, filter_rows
from processors.candidates import Table as Table
from processors.corrections import pdf_members, theory
from processors.corrections.applied import SampleCorrections
from processors.derivation import CandidateContent, ChunkTables, TableDeriver
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.shifted_columns import ShiftedColumns
from reco.arrays import Booleans, Integers, compute_offsets
from reco.partons import Assignments
from tthcp.storage.event_store import FACTOR

if TYPE_CHECKING:
    from processors.shifts import ShiftedEventView

# The column that holds a table's `Assignments`, until they become a table of their own.
ASSIGNMENTS_COLUMN = "assignments"


@dataclass(frozen=True)
class ReconstructionResult:
    """A channel's reconstruction of the events that pass the selection of at least one region.

    Attributes:
        event_indices: The indices of these events in their `EventObjects`.
        region_masks: The result of `regions.compute_region_masks` for these events. Row 0 is the signal region.
        is_solved: Whether the reconstruction of each event succeeded.
        columns: The observables and other columns of each event.
        is_nominal: Under shifts, whether each event's columns are a copy of its nominal ones. None means that none is.
        shared_state: Intermediate results of the nominal reconstruction, which the channel reuses under shifts.
    """

    event_indices: Integers
    region_masks: Booleans
    is_solved: Booleans
    columns: Table
    is_nominal: Booleans | None = None
    shared_state: Any = None


def _remove_assignments(assignments: Assignments, is_removed: Booleans) -> Assignments:
    """Return `assignments` with an empty list for each event for which `is_removed` is true."""
    counts = np.diff(assignments.offsets)
    columns = filter_rows(assignments.columns, np.repeat(~is_removed, counts))
    return Assignments(compute_offsets(np.where(is_removed, 0, counts)), columns)


class TableBuilder:
    """Collects the nominal and then the shifted events of one chunk into `ChunkTables`.

    The weights that it is given must be without the normalisation `sample.scale`, which it applies.

    Attributes:
        shifted_columns: What is kept of the shifted events.
    """

    def __init__(
        self,
        settings: Settings,
        sample: Sample,
        corrections: SampleCorrections,
        additions: UserAdditions,
        shifted_columns: ShiftedColumns,
    ) -> None:
        self.shifted_columns = shifted_columns
        self._settings = settings
        self._sample = sample
        self._corrections = corrections
        self._deriver = TableDeriver(settings, sample, additions, shifted_columns)
        self._selection_names = regions.list_selection_names(
            settings.analysis, is_blind=not sample.is_mc and not settings.unblind
        )
        # For each event of the chunk: its identity, its coupling terms if `_has_terms`, and its nominal candidate.
        self._identity: Table = {}
        self._terms: Table = {}
        self._has_terms: Booleans = np.zeros(0, bool)
        self._nominal_index: Integers = np.zeros(0, int)

    def _get_event_columns(self, chunk: EventView, rows: Integers, diagnostic_counts: Counter[str]) -> Table:
        """Return the columns that no shift changes. The coupling terms of an event are computed only once."""
        new_rows = np.unique(rows[~self._has_terms[rows]])
        if len(new_rows) or not self._terms:
            unit_weights = np.ones(len(new_rows))
            terms = weights.compute_coupling_weights(chunk, self._sample, new_rows, unit_weights, diagnostic_counts)
            for name, values in terms.items():
                if name not in self._terms:
                    self._terms[name] = np.empty(len(chunk))
                self._terms[name][new_rows] = values
            self._has_terms[new_rows] = True
        identity = {name: values[rows] for name, values in self._identity.items()}
        # The key `weight` fixes that column's position.
        return identity | {"weight": None} | {name: values[rows] for name, values in self._terms.items()}

    def add_nominal_events(
        self, objects: EventObjects, reconstruction: ReconstructionResult, selection: EventSelection
    ) -> None:
        """Add the chunk's nominal events. Call this once, before `add_shifted_events`."""
        chunk = objects.events
        rows = objects.rows[reconstruction.event_indices]
        self._identity = duplicates.read_identity(chunk)
        self._has_terms = np.zeros(len(chunk), bool)
        self._nominal_index = np.full(len(chunk), -1)
        self._nominal_index[rows] = np.arange(len(rows))
        columns = self._get_event_columns(chunk, rows, selection.diagnostic_counts) | reconstruction.columns
        columns["weight"] = selection.weights[rows]
        assignments = columns.pop(ASSIGNMENTS_COLUMN, None)
        if self._corrections.plan.has_variations:
            factors = self._corrections.compute_weight_variations(
                objects.take_events(reconstruction.event_indices), self._sample, selection.diagnostic_counts
            )
            columns |= {FACTOR + name: values.astype(np.float32) for name, values in factors.items()}
        if "theory" in self._corrections.plan:
            pdf_weights = theory.read_pdf_weights(chunk, rows, self._corrections.plan.era.pdf_101, Counter())
            columns |= pdf_members.encode_member_columns(pdf_weights.deviations)
        candidates = Candidates(
            columns=columns,
            assignments=assignments if self._settings.needs_assignments else None,
            selection_masks=dict(zip(self._selection_names, reconstruction.region_masks, strict=True)),
            is_solved=reconstruction.is_solved,
        )
        shifted_names = self.shifted_columns.names
        content = CandidateContent(
            shifts=tuple(self._corrections.shifts),
            shifted_columns=None if shifted_names is None else tuple(sorted(shifted_names)),
            has_assignments=self._settings.needs_assignments,
            has_shifted_assignments=self.shifted_columns.needs_assignments,
        )
        records = duplicates.build_chunk_records(chunk, self._sample, rows)
        self._deriver.add_nominal_candidates(candidates, content, selection.cutflow, records)

    def add_shifted_events(
        self, objects: EventObjects, reconstruction: ReconstructionResult, selection: EventSelection
    ) -> None:
        """Add a batch of (shift, event) pairs, whose `objects.events` is a `ShiftedEventView`.

        A pair for which `reconstruction.is_nominal` is true needs no assignments, since the nominal ones are used.
        """
        view = cast("ShiftedEventView", objects.events)
        pair_rows = objects.rows[reconstruction.event_indices]
        rows = view.chunk_rows[pair_rows]
        columns = self._get_event_columns(view.chunk, rows, Counter())
        columns["weight"] = selection.weights[pair_rows]
        columns |= {
            name: values
            for name, values in reconstruction.columns.items()
            if name != ASSIGNMENTS_COLUMN and self.shifted_columns.has_column(name)
        }
        nominal_index = np.full(len(rows), -1)
        if reconstruction.is_nominal is not None:
            nominal_index = np.where(reconstruction.is_nominal, self._nominal_index[rows], -1)
        assignments = None
        if self.shifted_columns.needs_assignments:
            assignments = _remove_assignments(reconstruction.columns[ASSIGNMENTS_COLUMN], nominal_index >= 0)
        candidates = Candidates(
            columns=columns,
            assignments=assignments,
            selection_masks=dict(zip(self._selection_names, reconstruction.region_masks, strict=True)),
            is_solved=reconstruction.is_solved,
            shift_index=view.shift_index[pair_rows],
            nominal_index=nominal_index,
        )
        self._deriver.add_shifted_candidates(candidates)

    def build_tables(self) -> ChunkTables:
        """Return the tables of all added events. It can be called only once."""
        return self._deriver.build_tables()
