"""The linear map from the shape nuisance parameters' weights to the shifts of the template rows.

A shape nuisance parameter θ shifts a row by θ times the odd part (up − down)/2 of its variation, plus a smoothed |θ|
times the even part (up + down)/2. These two coefficients are its weights.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reco.arrays import Floats, Integers
from stats.templates import Template

# A nuisance parameter that shifts more than this fraction of the rows is stored for all of them, padded with zeros.
_MIN_SHARED_FRACTION = 1 / 8


@dataclass(frozen=True)
class _ShiftBlock:
    """The shifts of adjacent rows by some of the weights.

    Attributes:
        rows: The rows.
        weights: The indices of the weights.
        shifts: The odd and the even parts, with shape (row, weight, bin).
    """

    rows: slice
    weights: Integers | slice
    shifts: Floats


def _stack_shifts(templates: Sequence[Template], names: Sequence[str]) -> Floats:
    """Return the odd parts of the shifts `names` and then their even parts, with shape (row, weight, bin)."""
    row_counts = [len(template.values) for template in templates]
    shifts = np.zeros((sum(row_counts), 2, len(names), templates[0].bin_count))
    for template, rows in zip(templates, np.split(shifts, np.cumsum(row_counts)[:-1]), strict=True):
        indices = [index for index, name in enumerate(names) if name in template.shifts]
        if indices:
            up, down = np.stack([template.shifts[names[index]] for index in indices], axis=2)
            rows[:, 0, indices] = 0.5 * (up - down)
            rows[:, 1, indices] = 0.5 * (up + down)
    return shifts.reshape(len(shifts), 2 * len(names), -1)


class ShapeMorphing:
    """The shifts of all template rows, stored once. Time and memory are linear in the number of stored variations.

    The weights are the odd ones of all `nuisances`, followed by the even ones.

    Args:
        templates: The processes' templates, whose rows are numbered in this order.
        nuisances: The names of the shape nuisance parameters.
    """

    def __init__(self, templates: Sequence[Template], nuisances: Sequence[str]) -> None:
        self._weight_count = 2 * len(nuisances)
        self._values = np.concatenate([template.values for template in templates])
        self._blocks: list[_ShiftBlock] = []
        indices = {name: index for index, name in enumerate(nuisances)}

        def add_block(first_row: int, block_templates: Sequence[Template], names: Sequence[str]) -> None:
            if not names:
                return
            shifts = _stack_shifts(block_templates, names)
            odd_indices = np.array([indices[name] for name in names])
            weights = slice(None) if list(names) == list(nuisances) else np.r_[odd_indices, odd_indices + len(indices)]
            self._blocks.append(_ShiftBlock(slice(first_row, first_row + len(shifts)), weights, shifts))

        row_counts = Counter(name for template in templates for _ in template.values for name in template.shifts)
        is_shared = {name: row_counts[name] > _MIN_SHARED_FRACTION * len(self._values) for name in nuisances}
        add_block(0, templates, [name for name in nuisances if is_shared[name]])
        first_row = 0
        for template in templates:
            add_block(first_row, [template], [name for name in template.shifts if not is_shared[name]])
            first_row += len(template.values)

    def morph_rows(self, weights: Floats) -> Floats:
        """Return the rows at `weights` (point, weight), with shape (point, row, bin).

        Without shape nuisance parameters, the first axis has length 1.
        """
        if not self._blocks:
            return self._values[None]
        rows = np.repeat(self._values[:, None], len(weights), axis=1)
        for block in self._blocks:
            rows[block.rows] += weights[:, block.weights] @ block.shifts
        return rows.swapaxes(0, 1)

    def compute_slopes(self, factors: Floats) -> Floats:
        """Return the derivatives of the rows' sum, weighted by `factors` (point, row), by each weight.

        The shape is (point, weight, bin).
        """
        slopes = np.zeros((len(factors), self._weight_count, self._values.shape[1]))
        for block in self._blocks:
            slopes[:, block.weights] += np.tensordot(factors[:, block.rows], block.shifts, axes=1)
        return slopes

    def compute_gradient(self, factors: Floats, yield_gradient: Floats) -> Floats:
        """Return `compute_slopes(factors)` contracted with `yield_gradient` (point, bin), without building it."""
        gradient = np.zeros((len(factors), self._weight_count))
        for block in self._blocks:
            row_gradients = yield_gradient @ block.shifts.reshape(-1, block.shifts.shape[2]).T
            row_gradients = row_gradients.reshape(len(factors), *block.shifts.shape[:2])
            gradient[:, block.weights] += (factors[:, None, block.rows] @ row_gradients)[:, 0]
        return gradient
