"""The confidence region in (κ, α), and the confidence sets that it gives for each parametrisation of the coupling."""

from collections.abc import Callable
from dataclasses import dataclass

import contourpy
import numpy as np
from scipy.interpolate import CubicSpline

from reco.arrays import Booleans, Floats
from reco.theory import couplings
from stats.critical_values import CONFIDENCE_LEVELS, get_level_index
from stats.errors import FitError
from stats.fitting import Fitter
from stats.intervals import LikelihoodScan
from stats.likelihood import MAX_KAPPA, Likelihood
from stats.minimiser import FitBatch
from stats.ranges import Ranges, merge_ranges
from stats.row_factors import ALPHA, KAPPA

_MAX_Q = 9.0  # the grid covers all points with a smaller q
_MAX_MINIMUM_MISMATCH = 0.05  # between the deviances of the grid's lowest point and of the best fit, which is on it
_KAPPA_COUNT = 41
_TOLERANCE = 1e-5
_LARGE_MODEL_TOLERANCE = 3e-3
_NODE_COUNT = 9  # along each axis of the grid from which a large model's fits start
_COARSE_KAPPAS = np.r_[0.0, np.geomspace(0.1, MAX_KAPPA, 40)]


def compute_parametrisations(kappa: float | Floats, alpha: float | Floats) -> dict[str, Floats]:
    """Return the coupling in every parametrisation, by name. The SMEFT coefficients are f/Λ² and f̃/Λ², in TeV⁻²."""
    names = "kappa", "alpha_deg", "kappa_cos_alpha", "kappa_sin_alpha", "smeft_f", "smeft_f_tilde"
    values = kappa, alpha, *couplings.to_cartesian(kappa, alpha), *couplings.to_smeft(kappa, alpha)
    return dict(zip(names, map(np.asarray, values), strict=True))


@dataclass(frozen=True)
class LikelihoodSurface:
    """The test statistic on a grid of κ and α, with the nuisance parameters profiled.

    Attributes:
        kappa: The grid's values of κ.
        alpha: Its angles, in degrees.
        q: −2 Δln L, with shape (κ, α).
        thresholds: The critical values of the scan in α with κ profiled, with shape (α, level).
    """

    kappa: Floats
    alpha: Floats
    q: Floats
    thresholds: Floats

    def _create_contour_generator(self, threshold: float | Floats) -> contourpy.ContourGenerator:
        """Return a generator whose level 1 is q = `threshold`. It interpolates √q, which is nearly linear."""
        return contourpy.contour_generator(self.alpha, self.kappa, np.sqrt(self.q / threshold), quad_as_tri=True)

    def find_contour_lines(self, level: int) -> list[Floats]:
        """Return the contour at Wilks' critical value for two parameters, as arrays with the rows κ and α."""
        generator = self._create_contour_generator(-2 * np.log1p(-CONFIDENCE_LEVELS[level]))
        return [np.asarray(line).T[::-1] for line in generator.lines(1.0)]

    def find_ranges(self, level: int) -> dict[str, Ranges]:
        """Return the allowed ranges of each parametrisation's couplings, with the other coupling profiled."""
        generator = self._create_contour_generator(self.thresholds[:, get_level_index(level)])
        ranges: dict[str, Ranges] = {}
        for polygon in generator.filled(-1.0, 1.0)[0]:
            alpha, kappa = np.asarray(polygon).T
            for name, values in compute_parametrisations(kappa, alpha).items():
                ranges.setdefault(name, []).append((float(values.min()), float(values.max())))
        return {name: merge_ranges(polygon_ranges) for name, polygon_ranges in ranges.items()}


def _find_covered_kappas(
    check_coverage: Callable[[Floats], Booleans], profiled_kappas: Floats, *, is_connected: bool
) -> tuple[int, int]:
    """Return the positions in `_COARSE_KAPPAS` of the lowest and the highest κ that the grid must cover.

    Args:
        check_coverage: Returns whether each κ has an angle with q below `_MAX_Q`.
        profiled_kappas: The best-fit κ at each relevant angle.
        is_connected: Whether q has one minimum in κ at each angle, so that the search can end at an excluded κ.
    """
    if not is_connected:
        profiled_kappas = np.r_[profiled_kappas, _COARSE_KAPPAS[check_coverage(_COARSE_KAPPAS)]]
    first, last = np.searchsorted(_COARSE_KAPPAS, [profiled_kappas.min(), profiled_kappas.max()]).tolist()
    if is_connected:
        while first > 0 and check_coverage(_COARSE_KAPPAS[[first - 1]]):
            first -= 1
        while last + 1 < len(_COARSE_KAPPAS) and check_coverage(_COARSE_KAPPAS[[last + 1]]):
            last += 1
    return first, last


def _fit_large_grid(fitter: Fitter, kappas: Floats, angles: Floats) -> FitBatch:
    """Return the fit at each of `kappas` and `angles`, started from a spline through the fits on a coarser grid."""
    kappa_nodes, alpha_nodes = (
        values[np.unique(np.linspace(0, len(values) - 1, _NODE_COUNT).round().astype(np.intp))]
        for values in (kappas, angles)
    )
    kappa_grid, alpha_grid = np.meshgrid(kappa_nodes, alpha_nodes, indexing="ij")
    node_fitter = Fitter(fitter.likelihood, tolerance=_LARGE_MODEL_TOLERANCE)
    starts = node_fitter.fit_at_angles(alpha_grid, kappa=kappa_grid).parameters.reshape(*kappa_grid.shape, -1)
    starts = CubicSpline(alpha_nodes, CubicSpline(kappa_nodes, starts)(kappas), axis=1)(angles)
    starts[..., KAPPA] = kappas[:, None]
    starts[..., ALPHA] = angles
    return fitter.fit_from_starts(starts.reshape(-1, starts.shape[2]), np.zeros(len(kappas) * len(angles), np.intp))


def compute_surface(likelihood: Likelihood, profiled_scan: LikelihoodScan) -> LikelihoodSurface:
    """Return q on a grid that covers the allowed region. `profiled_scan` is the scan in α with κ profiled."""
    best_fit = profiled_scan.best
    tolerance = _LARGE_MODEL_TOLERANCE if likelihood.is_large else _TOLERANCE
    fitter = Fitter(likelihood, tolerance=tolerance, max_deviance=best_fit.deviance + _MAX_Q)
    is_relevant = profiled_scan.select_angles_below(_MAX_Q)
    alpha = profiled_scan.alpha[is_relevant]

    def compute_q(kappas: Floats, angles: Floats) -> Floats:
        distinct_angles, columns = np.unique(
            np.abs(angles) if likelihood.model.is_even else angles, return_inverse=True
        )
        if likelihood.is_large and min(len(kappas), len(distinct_angles)) > _NODE_COUNT:
            fits = _fit_large_grid(fitter, kappas, distinct_angles)
        else:
            kappa_grid, alpha_grid = np.meshgrid(kappas, distinct_angles, indexing="ij")
            fits = fitter.fit_at_angles(alpha_grid, kappa=kappa_grid, guide=profiled_scan.fits)
        deviance = fits.deviance.reshape(len(kappas), -1)
        return deviance[:, columns] - best_fit.deviance

    def list_kappas(values: Floats, first: int, last: int) -> Floats:
        """Return evenly spaced values from `values[first]` to `values[last]`, and the best-fit κ."""
        low, high = values[np.clip([first, last], 0, len(values) - 1)]
        return np.union1d(np.linspace(low, high, _KAPPA_COUNT), [best_fit.kappa])

    first, last = _find_covered_kappas(
        lambda kappas: compute_q(kappas, alpha[:: max(len(alpha) // 8, 1)]).min(axis=1) < _MAX_Q,
        profiled_scan.fits.parameters[is_relevant, KAPPA],
        is_connected=likelihood.model.is_homogeneous,
    )
    kappa = list_kappas(_COARSE_KAPPAS, first - 2, last + 1)
    q = compute_q(kappa, alpha)
    if abs(q.min()) > _MAX_MINIMUM_MISMATCH:
        raise FitError("fits with κ fixed and free disagree on the minimum")
    # If the region spans less than half of the rows, the grid is recomputed over those rows alone.
    covered_rows = np.flatnonzero(q.min(axis=1) < _MAX_Q)
    if len(covered_rows) < _KAPPA_COUNT / 2:
        kappa = list_kappas(kappa, covered_rows[0] - 1, covered_rows[-1] + 1)
        q = compute_q(kappa, alpha)
    return LikelihoodSurface(kappa, alpha, np.maximum(q, 0.0), profiled_scan.thresholds[is_relevant])
