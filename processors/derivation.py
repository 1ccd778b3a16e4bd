"""Derive a chunk's tables from its candidates: normalise them, and apply the user's formulas, scale factors and cuts.

A first run and a rerun from checkpoints both call this code, so their tables are identical.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import xxhash
from pydantic import BaseModel

from configs.settings import Settings
from processors import regions
from processors.additions import UserAdditions
from processors.candidates import Candidates, Table, filter_assignments, filter_rows
from processors.corrections.pdf_members import MEMBER_PREFIX
from processors.samples.sample import Sample
from processors.shifted_columns import ShiftedColumns
from reco.arrays import Booleans, Floats, Integers
from reco.theory import couplings
from tthcp.storage import checkpoint_arrays, tables
from tthcp.storage.chunk_metadata import ChunkRecords, Cutflow
from tthcp.storage.event_store import ASSIGNMENTS, CHECKPOINTS, FACTOR, IDENTITY_NAMES, NOMINAL, REGIONS, SHIFTED
from tthcp.storage.labels import Labels
from tthcp.storage.region_rules import REGION_BITS
from tthcp.storage.table_blocks import TableWriter

WEIGHT_COLUMNS = ("weight", *(f"weight_{term}" for term in couplings.TERMS))


class CandidateContent(BaseModel, frozen=True):
    """What a chunk's candidates hold. Its checkpoint stores this in its header.

    Attributes:
        shifts: The names of the shifts.
        shifted_columns: The columns that are kept under shifts, or None for all.
        has_assignments: Whether the nominal candidates have their jet assignments.
        has_shifted_assignments: Whether the shifted candidates have them.
        is_complete: False if candidates were discarded, because they may be blind collision data.
    """

    shifts: tuple[str, ...]
    shifted_columns: tuple[str, ...] | None
    has_assignments: bool
    has_shifted_assignments: bool
    is_complete: bool = True

    def is_sufficient(self, settings: Settings, required: ShiftedColumns) -> bool:
        """Return whether the tables of `settings`, which need `required` under shifts, can be derived."""
        if not self.is_complete or (settings.needs_assignments and not self.has_assignments):
            return False
        if not self.shifts:
            return True
        if required.needs_assignments and not self.has_shifted_assignments:
            return False
        if self.shifted_columns is None or required.names is None:
            return self.shifted_columns is None
        return required.names <= set(self.shifted_columns)


@dataclass(frozen=True, kw_only=True)
class ChunkTables:
    """The tables of one chunk.

    Attributes:
        tables: The nominal tables, by kind.
        files: The encoded checkpoint and shifted tables, by kind. Each may be too large for the memory.
        shifts: The names of the shifts.
        cutflow: The signal region's nominal cutflow.
        records: The input of the check for duplicate events.
        training_digest: A hash of what the user's cuts, scale factors and formulas do to the events that networks are
            trained on. It does not depend on the normalisation.
    """

    tables: Mapping[str, Table]
    files: Mapping[str, IO[bytes]]
    shifts: tuple[str, ...]
    cutflow: Cutflow
    records: ChunkRecords
    training_digest: int

    @property
    def kinds(self) -> list[str]:
        """The kinds of all tables."""
        return [*self.tables, *self.files]

    def encode_table(self, kind: str) -> Any:
        """Return one table as a Parquet buffer or file. The nominal event table also stores `records`."""
        if kind in self.files:
            return self.files[kind]
        return tables.encode_table(self.tables[kind], self.cutflow, records=self.records if kind == NOMINAL else None)


def _scale_cutflow(cutflow: Cutflow, scale: float) -> dict[str, tuple[int, float, float]]:
    return {
        step: (event_count, weight_sum * scale, squared_sum * scale**2)
        for step, (event_count, weight_sum, squared_sum) in cutflow.steps.items()
    }


def _sum_weights(weights: Floats) -> tuple[int, float, float]:
    return len(weights), float(weights.sum()), float((weights * weights).sum())


def _filter_records(records: ChunkRecords, table: Table) -> ChunkRecords:
    """Return `records` with only those selected events that are in `table`."""
    identities = set(zip(*(table[name].tolist() for name in IDENTITY_NAMES), strict=True))
    is_kept = [identity in identities for identity in records.selected[list(IDENTITY_NAMES)].tolist()]
    return replace(records, selected=records.selected[np.array(is_kept, bool)])


class TableDeriver:
    """Turns the candidates of one chunk into `ChunkTables`. Each batch of shifted ones is encoded as it is added.

    Args:
        settings: The settings of one channel.
        sample: The chunk's dataset, whose `scale` normalises the weights.
        additions: The user's observables and scale factors.
        shifted_columns: What the tables hold under shifts.
    """

    def __init__(
        self, settings: Settings, sample: Sample, additions: UserAdditions, shifted_columns: ShiftedColumns
    ) -> None:
        settings = settings.apply_era_defaults(sample.era)
        self._settings = settings
        self._sample = sample
        self._additions = additions
        self._shifted_columns = shifted_columns
        self._is_blind = not sample.is_mc and not settings.unblind
        self._assigner = regions.RegionAssigner(settings, is_blind=self._is_blind)
        self._region_names = tuple(settings.analysis.list_region_names())
        self._writers: dict[str, TableWriter] = {}
        self._shifted_row_count = 0

    def _compute_columns(self, candidates: Candidates, diagnostic_counts: Counter[str]) -> tuple[Table, Floats]:
        """Return the normalised columns of all `candidates` with the user's, and the weights without normalisation."""
        columns: Table = self._additions.add_observables(candidates.columns, candidates.is_solved)
        stored_variations = {
            name: columns.pop(name) for name in list(columns) if name.startswith((FACTOR, MEMBER_PREFIX))
        }
        weights = columns["weight"]
        factors = self._additions.compute_factors(self._sample, columns, candidates.is_solved, diagnostic_counts)
        has_variations = candidates.shift_index is None and self._settings.systematics.enabled
        for name, (nominal, *variations) in factors.items():
            weights = weights * nominal
            for direction, varied in zip(("Up", "Down"), variations if has_variations else (), strict=False):
                relative = np.divide(varied, nominal, out=np.ones_like(varied), where=nominal != 0)
                columns[FACTOR + name + direction] = relative.astype(np.float32)
        columns["weight"] = weights * self._sample.scale
        columns |= {name: columns[name] * columns["weight"] for name in WEIGHT_COLUMNS[1:] if name in columns}
        return columns | stored_variations, weights

    def _compute_training_digest(self, columns: Table, unnormalised_weights: Floats, is_selected: Booleans) -> int:
        observables = self._settings.analysis.observables
        network_inputs = [columns[name] for name, observable in observables.items() if observable.network_input]
        digest = xxhash.xxh3_64(np.flatnonzero(is_selected).data)
        for values in (unnormalised_weights, *network_inputs):
            digest.update(values[is_selected].data)
        return digest.intdigest()

    def _assign_regions(self, candidates: Candidates, columns: Table) -> tuple[Integers, Mapping[str, Booleans]]:
        """Return each candidate's region index, and the signal region's candidates after each cutflow step.

        If the regions have rules, this adds `REGION_BITS` to `columns`.
        """
        assignment = self._assigner.assign_regions(candidates.selection_masks, columns, candidates.is_solved)
        if assignment.region_bits is not None:
            columns[REGION_BITS] = assignment.region_bits
        return assignment.region_index, assignment.step_masks

    def _append_checkpoint(
        self, candidates: Candidates, region_index: Integers, table: Table, *, has_assignments: bool
    ) -> None:
        published = table.keys() - set(WEIGHT_COLUMNS)
        arrays = candidates.to_checkpoint(region_index, published, has_assignments=has_assignments)
        self._writers[CHECKPOINTS].append_block(checkpoint_arrays.encode_arrays(arrays))

    def add_nominal_candidates(
        self, candidates: Candidates, content: CandidateContent, cutflow: Cutflow, records: ChunkRecords
    ) -> None:
        """Derive the nominal tables. Call this once, before any other method.

        Args:
            candidates: The chunk's nominal candidates.
            content: What these and the shifted candidates hold.
            cutflow: The unnormalised cutflow, up to the candidates of the signal region.
            records: The records of the chunk, whose selected events are `candidates`.
        """
        diagnostic_counts = Counter(cutflow.diagnostic_counts)
        columns, unnormalised_weights = self._compute_columns(candidates, diagnostic_counts)
        region_index, step_masks = self._assign_regions(candidates, columns)
        steps = _scale_cutflow(cutflow, self._sample.scale)
        steps |= {step: _sum_weights(columns["weight"][mask]) for step, mask in step_masks.items()}
        # No network is trained on collision data, and its digest could reveal the count of blind events.
        training_digest = 0
        if self._sample.is_mc:
            training_digest = self._compute_training_digest(columns, unnormalised_weights, region_index == 0)
        if self._is_blind and regions.has_blind_candidates(self._settings.analysis):
            # Other cuts could put any rejected event in a signal region, so none is stored or counted.
            is_kept = region_index != regions.NO_REGION
            candidates = candidates.filter_events(is_kept)
            columns = filter_rows(columns, is_kept)
            region_index = region_index[is_kept]
            records = _filter_records(records, columns)
            content = content.model_copy(update={"is_complete": False})

        self._nominal_region_index = region_index
        masks = {NOMINAL: region_index == 0}
        nominal_tables = {NOMINAL: filter_rows(columns, masks[NOMINAL])}
        if self._settings.analysis.regions:
            masks[REGIONS] = region_index > 0
            region_column = {"region": Labels(region_index, self._region_names)}
            nominal_tables[REGIONS] = filter_rows(columns | region_column, masks[REGIONS])
        has_assignments = self._settings.needs_assignments
        if has_assignments and candidates.assignments is not None:
            for kind, mask in masks.items():
                nominal_tables[ASSIGNMENTS[kind]] = filter_assignments(candidates.assignments, mask).to_table()

        kinds = list(nominal_tables)
        if content.shifts:
            kinds += [SHIFTED, ASSIGNMENTS[SHIFTED]] if self._shifted_columns.needs_assignments else [SHIFTED]
        header = {"content": content.model_dump(), "kinds": kinds, "training_digest": training_digest}
        self._writers[CHECKPOINTS] = TableWriter(tables.encode_cutflow(cutflow) | header)
        self._append_checkpoint(candidates, region_index, columns, has_assignments=has_assignments)
        self._nominal = ChunkTables(
            tables=nominal_tables,
            files={},
            shifts=content.shifts,
            cutflow=Cutflow(steps, +diagnostic_counts),
            records=records,
            training_digest=training_digest,
        )

    def _append_block(self, kind: str, block: Table) -> None:
        if kind not in self._writers:
            self._writers[kind] = TableWriter()
        self._writers[kind].append_block(block)

    def add_shifted_candidates(self, candidates: Candidates) -> None:
        """Derive and encode the next block of the shifted tables."""
        columns, _ = self._compute_columns(candidates, Counter())
        region_index, _ = self._assign_regions(candidates, columns)
        has_region = region_index != regions.NO_REGION
        nominal_index = np.asarray(candidates.nominal_index)
        is_copy = nominal_index >= 0
        if (region_index[is_copy] != self._nominal_region_index[nominal_index[is_copy]]).any():
            raise ValueError("an event that its shift does not move is in another region than the nominal event")
        # The candidates of a checkpoint can have further columns, which earlier settings needed.
        table = {
            name: values
            for name, values in columns.items()
            if name not in candidates.columns or self._shifted_columns.has_column(name)
        }
        table["region"] = Labels(region_index, self._region_names)
        table["shift"] = Labels(np.asarray(candidates.shift_index), self._nominal.shifts)
        self._append_block(SHIFTED, filter_rows(table, has_region))
        has_assignments = self._shifted_columns.needs_assignments
        if has_assignments and candidates.assignments is not None:
            assignment_table = filter_assignments(candidates.assignments, has_region).to_table()
            assignment_table["row"] += self._shifted_row_count
            self._append_block(ASSIGNMENTS[SHIFTED], assignment_table)
        self._shifted_row_count += int(has_region.sum())
        self._append_checkpoint(candidates, region_index, table, has_assignments=has_assignments)

    def build_tables(self) -> ChunkTables:
        """Return the tables of all added candidates. It can be called only once."""
        return replace(self._nominal, files={kind: writer.close_table() for kind, writer in self._writers.items()})
