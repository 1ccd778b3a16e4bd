"""Divide the space of observables into cells, by fixed edges or by nested quantiles."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from configs.errors import UserError
from reco.arrays import Floats, Integers
from reco.observables.definition import Parity

type ColumnMapping = Mapping[str, Floats]

MAX_SAMPLE_ROWS = 500_000  # enough to locate a quantile within about 0.1% of the total weight
_SAMPLING_KEY = "random key"  # the sample consists of the rows with the lowest values in this column


@dataclass(frozen=True)
class BinAxis:
    """One axis of a grid.

    Attributes:
        observable: The column that is binned.
        edges: The inner edges: one row, or a row for each cell of the preceding axes.
        parity: The observable's behaviour under CP.
    """

    observable: str
    edges: Floats
    parity: Parity = Parity.NONE

    def find_indices(self, columns: ColumnMapping, parent_cells: Integers) -> Integers:
        """Return each event's index along this axis, given its cell in the preceding axes."""
        values = np.asarray(columns[self.observable], np.float64)
        if np.isnan(values).any():
            raise UserError(f"{self.observable} holds NaN, so it can't be binned. Choose another observable.")
        if self.parity == Parity.ODD:
            # A value on an edge belongs to the cell farther from 0, as its mirror image does.
            values = np.where(values < 0, np.nextafter(values, -np.inf), values)
        if len(self.edges) == 1:
            return np.searchsorted(self.edges[0], values, side="right")
        return sum((values >= edge[parent_cells] for edge in self.edges.T), np.zeros_like(parent_cells))


@dataclass(frozen=True)
class BinGrid:
    """The cells of several axes, numbered in row-major order. Each axis's outer cells include under- and overflow."""

    axes: tuple[BinAxis, ...] = ()

    @classmethod
    def from_edges(cls, edges_by_observable: Mapping[str, Sequence[float]]) -> BinGrid:
        """Return the grid with these edges. The first and last edge of each axis are ignored."""
        axes = [BinAxis(name, np.array([edges[1:-1]], np.float64)) for name, edges in edges_by_observable.items()]
        return cls(tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(axis.edges.shape[1] + 1 for axis in self.axes)

    @property
    def size(self) -> int:
        """The total number of cells."""
        return math.prod(self.shape)

    def find_cells(self, columns: ColumnMapping) -> Integers:
        """Return each event's cell."""
        event_count = len(next(iter(columns.values())))
        cells = np.zeros(event_count, np.intp)
        for axis, length in zip(self.axes, self.shape, strict=True):
            cells = cells * length + axis.find_indices(columns, cells)
        return cells

    def find_mirror_cells(self) -> Integers:
        """Return each cell's image when every CP-odd axis is reversed."""
        odd_axes = tuple(index for index, axis in enumerate(self.axes) if axis.parity == Parity.ODD)
        return np.flip(np.arange(self.size).reshape(self.shape), odd_axes).ravel()

    def add_fixed_axis(self, observable: str, edges: Sequence[float], parity: Parity) -> BinGrid:
        """Return the grid with a further axis that has these inner edges."""
        return BinGrid((*self.axes, BinAxis(observable, np.array([edges], np.float64), parity)))

    def add_quantile_axis(
        self, observable: str, fractions: Sequence[float], parity: Parity, sample: ColumnMapping
    ) -> BinGrid:
        """Return the grid with a further axis that divides each cell at these fractions of the sample's `weight`.

        Mirror cells get the same edges. A CP-odd axis is divided by magnitude, so its `fractions` must be symmetric.
        """
        values = np.asarray(sample[observable], np.float64)
        if np.isnan(values).any():
            raise UserError(f"{observable} holds NaN, so it has no quantiles. Choose another observable.")
        weights = sample["weight"]
        levels = np.array(fractions)
        signs = np.ones_like(levels)
        if parity == Parity.ODD:
            signed_levels = levels - levels[::-1]
            values = np.abs(values)
            signs = np.sign(signed_levels)
            levels = np.abs(signed_levels)
        # A pair of mirror cells is represented by the lower of their indices.
        pair_of_cell = np.minimum(np.arange(self.size), self.find_mirror_cells())
        pair_of_event = pair_of_cell[self.find_cells(sample)]
        # A cell that is empty in the sample keeps the quantiles of the whole sample.
        edges = np.tile(_compute_quantiles(values, weights, levels), (self.size, 1))
        order = np.argsort(pair_of_event, kind="stable")
        pairs, starts = np.unique(pair_of_event[order], return_index=True)
        for pair, rows in zip(pairs, np.split(order, starts[1:]), strict=False):
            edges[pair] = _compute_quantiles(values[rows], weights[rows], levels)
        return BinGrid((*self.axes, BinAxis(observable, signs * edges[pair_of_cell], parity)))


def _compute_quantiles(values: Floats, weights: Floats, fractions: Floats) -> Floats:
    """Return weighted quantiles that lie midway between distinct values, so that equal values share a cell."""
    distinct_values, value_indices = np.unique(np.clip(values, -1e300, 1e300), return_inverse=True)
    if len(distinct_values) < 2:
        return np.zeros_like(fractions)
    # Negative weights can make the cumulative sum decrease.
    cumulative = np.maximum.accumulate(np.cumsum(np.bincount(value_indices, weights)))
    lower_indices = np.searchsorted(0.5 * (cumulative[:-2] + cumulative[1:-1]), fractions * max(cumulative[-1], 0.0))
    return 0.5 * (distinct_values[lower_indices] + distinct_values[lower_indices + 1])


def _select_lowest_keys(batches: Sequence[ColumnMapping], max_rows: int) -> dict[str, Floats]:
    """Return the `max_rows` rows of `batches` with the lowest sampling keys, in their original order."""
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    rows = np.sort(np.argsort(columns[_SAMPLING_KEY])[:max_rows])
    return {name: column[rows] for name, column in columns.items()}


def draw_bounded_sample(batches: Iterable[ColumnMapping], max_rows: int = MAX_SAMPLE_ROWS) -> dict[str, Floats]:
    """Return all rows, or `max_rows` random ones. The choice is independent of the division into batches."""
    rng = np.random.default_rng(0)
    buffered_batches: list[ColumnMapping] = []
    buffered_row_count = 0
    for batch in batches:
        row_count = len(batch["weight"])
        buffered_batches.append({**batch, _SAMPLING_KEY: rng.random(row_count)})
        buffered_row_count += row_count
        if buffered_row_count > 2 * max_rows:
            buffered_batches = [_select_lowest_keys(buffered_batches, max_rows)]
            buffered_row_count = max_rows
    if not buffered_batches:
        return {}
    sample = _select_lowest_keys(buffered_batches, max_rows)
    del sample[_SAMPLING_KEY]
    return sample
