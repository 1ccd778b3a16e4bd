"""Reconstructed events before the normalisation and the user's formulas, scale factors and cuts are applied.

The event tables hold most of their values, and a chunk's checkpoint holds the rest. Together they give the candidates
back exactly, so that tables for other settings can be derived without the ROOT file.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.arrays import Booleans, Integers, compute_offsets
from reco.partons import Assignments
from tthcp.storage.checkpoint_arrays import NOMINAL_INDEX, REGION_INDEX, Arrays

type Table = dict[str, Any]  # an array for each column, by name


def filter_rows(table: Mapping[str, Any], mask: Booleans) -> Table:
    """Return the rows of `table` for which `mask` is true."""
    indices = slice(None) if mask.all() else np.flatnonzero(mask)
    return {name: values[indices] for name, values in table.items()}


def filter_assignments(assignments: Assignments, mask: Booleans) -> Assignments:
    """Return the assignments of the events for which `mask` is true."""
    counts = np.diff(assignments.offsets)
    return Assignments(compute_offsets(counts[mask]), filter_rows(assignments.columns, np.repeat(mask, counts)))


def _interleave_tables(names: Collection[str], parts: Sequence[tuple[Booleans, Mapping[str, Any]]]) -> Table:
    """Invert `filter_rows` for the columns `names`. Each part is a mask and its rows, and the masks partition them."""
    filled_parts = [(np.flatnonzero(mask), table) for mask, table in parts if mask.any()]
    if len(filled_parts) == 1:
        return {name: filled_parts[0][1][name] for name in names}
    columns = {}
    for name in names:
        columns[name] = np.empty(len(parts[0][0]), parts[0][1][name].dtype)
        for rows, table in filled_parts:
            columns[name][rows] = table[name]
    return columns


def _select_group(arrays: Arrays, group: str) -> Arrays:
    return {name.removeprefix(f"{group}/"): values for name, values in arrays.items() if name.startswith(f"{group}/")}


def _split_columns(group: str, table: Mapping[str, Any], is_rejected: Booleans, published: Collection[str]) -> Arrays:
    """Return the rejected rows of the `published` columns of `table`, and all rows of its other columns."""
    rejected_rows = np.flatnonzero(is_rejected)
    return {f"{group}/{name}": values[rejected_rows] if name in published else values for name, values in table.items()}


def _merge_columns(
    remainder: Arrays, is_rejected: Booleans, parts: Sequence[tuple[Booleans, Mapping[str, Any]]]
) -> Table:
    """Invert `_split_columns`, given the published rows as `parts`."""
    split_names = [name for name, values in remainder.items() if len(values) < len(is_rejected)]
    return remainder | _interleave_tables(split_names, [(is_rejected, remainder), *parts])


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """The events of one chunk, or a batch of its shifted events, that pass the selection of at least one region.

    Attributes:
        columns: The identity, the unnormalised `weight`, each coupling term as a factor on it, the processor's
            columns and the weight variations.
        assignments: The jet assignments, if they are stored. An event that its shift did not move has none.
        selection_masks: Whether each event passes each selection, by its name in `regions.list_selection_names`.
        is_solved: Whether the reconstruction of each event succeeded.
        shift_index: For shifted events, the index of each one's shift.
        nominal_index: For shifted events, the index of the nominal candidate with the same columns, or -1.
    """

    columns: Table
    assignments: Assignments | None
    selection_masks: Mapping[str, Booleans]
    is_solved: Booleans
    shift_index: Integers | None = None
    nominal_index: Integers | None = None

    def __len__(self) -> int:
        return len(self.is_solved)

    def filter_events(self, mask: Booleans) -> Candidates:
        """Return the candidates for which `mask` is true."""
        return Candidates(
            columns=filter_rows(self.columns, mask),
            assignments=None if self.assignments is None else filter_assignments(self.assignments, mask),
            selection_masks=filter_rows(self.selection_masks, mask),
            is_solved=self.is_solved[mask],
            shift_index=None if self.shift_index is None else self.shift_index[mask],
            nominal_index=None if self.nominal_index is None else self.nominal_index[mask],
        )

    def to_checkpoint(self, region_index: Integers, published: Collection[str], *, has_assignments: bool) -> Arrays:
        """Return all that the event tables lack.

        Args:
            region_index: Each candidate's region, which is negative if it is in no event table.
            published: The columns that the event tables hold unchanged.
            has_assignments: Whether the assignment tables are written.
        """
        is_rejected = region_index < 0
        arrays = {REGION_INDEX: region_index.astype(np.int32), "is_solved": self.is_solved}
        arrays |= {f"selections/{name}": mask for name, mask in self.selection_masks.items()}
        if self.shift_index is not None and self.nominal_index is not None:
            arrays["shift_index"] = self.shift_index.astype(np.int16)
            arrays[NOMINAL_INDEX] = self.nominal_index.astype(np.int32)
        arrays |= _split_columns("columns", self.columns, is_rejected, published)
        if self.assignments is not None:
            counts = np.diff(self.assignments.offsets)
            columns = self.assignments.columns
            arrays["assignment_counts"] = counts.astype(np.int32)
            arrays |= _split_columns(
                "assignments", columns, np.repeat(is_rejected, counts), columns if has_assignments else ()
            )
        return arrays

    @classmethod
    def from_checkpoint(
        cls, arrays: Arrays, tables: Sequence[tuple[Booleans, Mapping[str, Any], Mapping[str, Any]]]
    ) -> Candidates:
        """Invert `to_checkpoint`.

        Args:
            arrays: The result of `to_checkpoint`.
            tables: For each event table: the mask of its rows among the candidates, its columns, and those of its
                assignment table.
        """
        is_rejected = arrays[REGION_INDEX] < 0
        assignments = None
        if (counts := arrays.get("assignment_counts")) is not None:
            parts = [(np.repeat(mask, counts), assignment_table) for mask, _, assignment_table in tables]
            columns = _merge_columns(_select_group(arrays, "assignments"), np.repeat(is_rejected, counts), parts)
            assignments = Assignments(compute_offsets(counts), columns)
        parts = [(mask, event_table) for mask, event_table, _ in tables]
        return cls(
            columns=_merge_columns(_select_group(arrays, "columns"), is_rejected, parts),
            assignments=assignments,
            selection_masks=_select_group(arrays, "selections"),
            is_solved=arrays["is_solved"],
            shift_index=arrays.get("shift_index"),
            nominal_index=arrays.get(NOMINAL_INDEX),
        )
