"""Remove the MC statistical noise from a template's kinematic shifts.

A shift of the jets moves single MC events between bins. A fit takes that noise for a shape that the data exclude, and
so overconstrains the nuisance parameter.
"""

from typing import NamedTuple

import numpy as np

from reco.arrays import Floats, Integers
from stats.binning import BinGrid
from stats.templates import sum_by_bin

SUBSAMPLE_COUNT = 16  # independent subsamples of the MC events, whose spread measures the noise


class SmoothingBases(NamedTuple):
    """Two bases of relative changes, each with shape (function, bin).

    Attributes:
        linear: A constant, and a slope along each axis.
        marginal: The indicator of each slice of each axis. They span all functions of a single axis.
    """

    linear: Floats
    marginal: Floats


def build_bases(grid: BinGrid, bin_of_cell: Integers) -> SmoothingBases:
    """Return the bases of `grid`, averaged over the cells of each bin."""
    cell_indices = np.indices(grid.shape).reshape(len(grid.shape), -1)
    linear = np.vstack([np.ones(grid.size), cell_indices])
    marginal = np.concatenate(
        [indices == np.arange(length)[:, None] for indices, length in zip(cell_indices, grid.shape, strict=True)]
    )
    cell_counts = np.bincount(bin_of_cell)
    return SmoothingBases(
        linear=sum_by_bin(linear, bin_of_cell) / cell_counts,
        marginal=sum_by_bin(marginal.astype(np.float64), bin_of_cell) / cell_counts,
    )


def _smooth_row(subsample_shifts: Floats, nominal: Floats, variances: Floats, bases: SmoothingBases) -> Floats:
    """Return the smoothed sum of one row's shifts, which have shape (subsample, bin)."""
    shift = subsample_shifts.sum(axis=0)
    is_filled = variances > 0
    if not is_filled.any():
        return shift
    errors = np.sqrt(np.where(is_filled, variances, variances[is_filled].mean()))
    residual = subsample_shifts / errors
    projections = []
    for basis in bases:
        design = basis * nominal / errors
        projections.append(residual @ np.linalg.pinv(design, rcond=1e-9) @ design)
        residual = residual - projections[-1]
    linear_component, marginal_component = projections
    retained = linear_component.sum(axis=0)
    for component in (marginal_component, residual):
        total = component.sum(axis=0)
        noise_power = len(component) * component.var(axis=0, ddof=1).sum()
        total_power = total @ total
        shrinkage = 1 - noise_power / total_power if total_power > noise_power else 0.0
        retained = retained + total * shrinkage
    smooth_shift = retained * errors
    # Restore the change of the total rate.
    bin_weights = np.abs(nominal) if nominal.any() else errors
    return smooth_shift + (shift - smooth_shift).sum() * bin_weights / bin_weights.sum()


def smooth_shifts(subsample_shifts: Floats, values: Floats, variances: Floats, bases: SmoothingBases) -> Floats:
    """Return a template's smoothed up and down shifts, with shape (2, row, bin).

    The change of the rate and the linear component are always retained. The marginal component and the residual are
    each scaled by the fraction of their squared norm that is not noise. So a real effect remains, whatever its shape.

    Args:
        subsample_shifts: The shifts of independent subsamples, with shape (2, row, subsample, bin).
        values: The nominal yields, with shape (row, bin).
        variances: Their MC statistical variances.
        bases: The result of `build_bases`.
    """

    def smooth_rows(shifts: Floats) -> Floats:
        return np.array([_smooth_row(*row, bases) for row in zip(shifts, values, variances, strict=True)])

    # Up and down have correlated noise, and their sum usually holds little else.
    up, down = subsample_shifts
    odd = smooth_rows(0.5 * (up - down))
    even = smooth_rows(0.5 * (up + down))
    return np.array([even + odd, even - odd])
