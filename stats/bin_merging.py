"""Merge a grid's cells into bins that have enough effective MC background events.

A row is the set of cells that differ only along the last axis.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reco.arrays import Booleans, Floats, Integers
from reco.observables.definition import Parity
from stats.binning import BinGrid


def _estimate_extra_event_variance(yields: Floats, variances: Floats) -> Floats:
    """Return the variance that one more MC event of a process would add to each cell. Arrays have the grid's shape.

    A process with few events of large weight is easily absent from a bin by chance, which its sum of squared weights
    can't show. Its weight in a cell is estimated as the lowest of its typical weights in the slices through that cell.
    """
    if not yields.any():
        return np.zeros(yields.shape)
    weight = np.full(yields.shape, np.inf)
    for axis in range(yields.ndim):
        other_axes = tuple(index for index in range(yields.ndim) if index != axis)
        slice_yields = np.abs(yields).sum(axis=other_axes)
        slice_variances = variances.sum(axis=other_axes)
        filled = np.flatnonzero(slice_yields)
        typical_weights = np.interp(
            np.arange(len(slice_yields)), filled, slice_variances[filled] / slice_yields[filled]
        )
        weight = np.minimum(weight, np.expand_dims(typical_weights, other_axes))
    return weight**2


def _iter_neighbour_tiers(row: int, shape: tuple[int, ...], is_odd: Sequence[bool]) -> Iterator[list[int]]:
    """Yield the rows adjacent to `row` in order of preference, one axis at a time from the last.

    Along each axis, the neighbours on the other side of a CP-odd axis's 0 come after the others.
    """
    indices = np.unravel_index(row, shape)
    for axis in reversed(range(len(shape))):
        stride = math.prod(shape[axis + 1 :])
        offset = indices[axis] - (shape[axis] - 1) / 2
        steps = [step for step in (-1, 1) if 0 <= indices[axis] + step < shape[axis]]
        crossing_steps = [step for step in steps if is_odd[axis] and offset * (offset + step) <= 0]
        yield [row + step * stride for step in steps if step not in crossing_steps]
        yield [row + step * stride for step in crossing_steps]


def _find_nearest_neighbours(members: Booleans, shape: tuple[int, ...], is_odd: Sequence[bool]) -> list[int]:
    """Return the rows outside the group `members` in the first tier of neighbours that has any."""
    tiers = zip(*(_iter_neighbour_tiers(row, shape, is_odd) for row in np.flatnonzero(members).tolist()), strict=True)
    candidates = ([row for rows in tier for row in rows if not members[row]] for tier in tiers)
    return next(filter(None, candidates))


def _split_into_runs(is_sufficient: Callable[[int, int], bool], low: int, high: int) -> list[int]:
    """Split the cells from `low` up to `high` into sufficient runs, from the high end. Return each run's start."""
    boundaries = [high]
    for start in range(high - 1, low - 1, -1):
        if is_sufficient(start, boundaries[-1]):
            boundaries.append(start)
    # The remaining cells join the last run, and further runs if negative weights make that one insufficient.
    while len(boundaries) > 1 and not is_sufficient(low, boundaries[-1]):
        boundaries.pop()
    return [low, *boundaries[1:]]


@dataclass(frozen=True)
class _BackgroundRows:
    """The total background in each row.

    Attributes:
        sums: The yields and their variances, with shape (2, row, cell).
        extra_variances: The variance of one more event of each process, with shape (row, cell).
        min_effective_events: The number of effective MC events that a bin needs.
    """

    sums: Floats
    extra_variances: Floats
    min_effective_events: float

    @property
    def row_length(self) -> int:
        return self.extra_variances.shape[1]

    def has_enough_events(self, rows: Booleans, low: int, high: int) -> bool:
        """Return whether the cells from `low` up to `high` of `rows` would make a valid bin."""
        total, variance = self.sums[:, rows, low:high].sum(axis=(1, 2))
        if total <= 0:  # this includes an empty range of cells
            return False
        variance += self.extra_variances[rows, low:high].min()
        return bool(total**2 >= self.min_effective_events * variance)

    def group_rows(self, shape: tuple[int, ...], is_odd: Sequence[bool], mirror_rows: Integers) -> Integers:
        """Merge insufficient rows with neighbours, and return the lowest row of each row's group."""
        groups = np.arange(len(mirror_rows))
        row_yields = self.sums[0].sum(axis=1)
        # Merge rows in ascending order of background yield, so that low-yield rows merge with each other first.
        order = np.argsort(row_yields, kind="stable").tolist()
        # A row with a negative yield can make a sufficient group insufficient, so repeat until nothing changes.
        while len(set(groups)) > 1:
            previous_groups = groups.copy()
            for row in order:
                members = groups == groups[row]
                if members.all() or self.has_enough_events(members, 0, self.row_length):
                    continue
                neighbour = min(
                    _find_nearest_neighbours(members, shape, is_odd),
                    key=lambda candidate: row_yields[groups == groups[candidate]].sum(),
                )
                for pair in ([row, neighbour], mirror_rows[[row, neighbour]]):
                    groups[np.isin(groups, groups[pair])] = groups[pair].min()
            if (groups == previous_groups).all():
                break
        return groups

    def find_bin_starts(self, rows: Booleans, mirror_rows: Booleans, *, is_odd: bool) -> list[int]:
        """Return the first cell of each bin in a group of rows. The bins are valid for the mirror group too."""
        length = self.row_length

        def is_sufficient(low: int, high: int) -> bool:
            spans = [(low, high)]
            if is_odd:
                spans.append((length - high, length - low))
            return all(self.has_enough_events(group, *span) for group in (rows, mirror_rows) for span in spans)

        if not is_odd:
            return _split_into_runs(is_sufficient, 0, length)
        # Both halves are split alike, from the outside in. The cells that remain around 0 form one bin or two.
        upper_starts = _split_into_runs(is_sufficient, (length + 1) // 2, length)
        for innermost in sorted(upper_starts):
            has_valid_centre = 2 * innermost == length or is_sufficient(length - innermost, innermost)
            if has_valid_centre and is_sufficient(innermost, length):
                starts = [start for start in upper_starts if start >= innermost]
                return [0, *starts, *(length - start for start in starts)]
        return [0]


def merge_cells(grid: BinGrid, backgrounds: Sequence[tuple[Floats, Floats]], min_effective_events: float) -> Integers:
    """Return each cell's bin, such that every bin has a positive background of enough effective MC events.

    Cells are merged within their row, from the high end. A row that is insufficient as a whole is first merged with a
    neighbour, cell by cell. Mirror cells are treated alike. The signal is not used, so the algorithm can't select bins
    in which the background fluctuated down.

    Args:
        grid: The cells.
        backgrounds: Each background process's yields and variances, with shape (cell,).
        min_effective_events: The least (Σw)² / Σw² of a bin.
    """
    row_length = grid.shape[-1]
    is_odd = [axis.parity == Parity.ODD for axis in grid.axes]
    sums_by_process: Floats = np.array(backgrounds).reshape(-1, 2, *grid.shape)
    extra_variances = np.sum([_estimate_extra_event_variance(*sums) for sums in sums_by_process], axis=0)
    background_rows = _BackgroundRows(
        sums=sums_by_process.sum(axis=0).reshape(2, -1, row_length),
        extra_variances=extra_variances.reshape(-1, row_length),
        min_effective_events=min_effective_events,
    )
    mirror_rows = grid.find_mirror_cells()[::row_length] // row_length
    groups = background_rows.group_rows(grid.shape[:-1], is_odd, mirror_rows)
    labels = np.empty((len(groups), row_length), np.intp)
    for row in np.unique(groups).tolist():
        members = groups == row
        mirror_members = groups == groups[mirror_rows[row]]
        starts = np.unique(background_rows.find_bin_starts(members, mirror_members, is_odd=is_odd[-1]))
        labels[members] = row * row_length + np.searchsorted(starts, np.arange(row_length), side="right") - 1
    return np.unique(labels.ravel(), return_inverse=True)[1]


def find_mirror_bins(grid: BinGrid, bin_of_cell: Integers) -> Integers:
    """Return each bin's image under CP."""
    first_cells = np.unique(bin_of_cell, return_index=True)[1]
    return bin_of_cell[grid.find_mirror_cells()[first_cells]]
