"""The nuisance parameters' pulls, and their impacts on the best-fit angle and on the 95% limit.

Refitting with each parameter fixed makes the cost quadratic in their number. So all impacts are first estimated in
the Gaussian approximation: fixing θ at c adds (c − θ̂(α))² / σ² to the profiled deviance, where θ̂(α) is the
scan's conditional estimate and σ its uncertainty at fixed α. The leading ones are then refitted.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.optimize.elementwise import find_root

from reco.arrays import Floats, Integers
from stats.critical_values import get_level_index
from stats.fit_results import NuisanceImpact
from stats.fitting import Fitter
from stats.intervals import LikelihoodScan
from stats.likelihood import Likelihood
from stats.postfit import compute_covariance
from stats.row_factors import FIRST_NUISANCE, NUISANCES

_ESTIMATE_ANGLE_STEP = 0.1  # in degrees


@dataclass(frozen=True)
class _LimitSearch:
    """Where the 95% limit with a parameter fixed is sought.

    Attributes:
        start: The angle of the lowest q in the highest allowed range, or in its positive part if it has one.
        limit: The upper end of that range.
        threshold: The critical value of q there.
    """

    start: float
    limit: float
    threshold: float

    @classmethod
    def from_scan(cls, scan: LikelihoodScan) -> _LimitSearch:
        range_start, limit = scan.find_allowed_ranges(95)[-1]
        if limit > 0:
            range_start = max(range_start, 0.0)
        rows = np.flatnonzero((scan.alpha >= range_start) & (scan.alpha <= limit))
        threshold = np.interp(limit, scan.alpha, scan.thresholds[:, get_level_index(95)])
        return cls(float(scan.alpha[rows[scan.q[rows].argmin()]]), limit, float(threshold))


class _GaussianApproximation:
    """Estimates impacts from a scan, and from the nuisance parameters' variances at fixed α."""

    def __init__(self, scan: LikelihoodScan, variances: Floats) -> None:
        self._scan = scan
        self._weights = np.divide(1.0, variances, out=np.zeros_like(variances), where=variances > 0)
        self._profiled_q = CubicHermiteSpline(scan.alpha, scan.q, scan.fits.alpha_slope)
        self._estimates = CubicSpline(scan.alpha, scan.fits.parameters[:, NUISANCES])

    def _compute_q(self, angles: Floats, values: Floats) -> Floats:
        """Return q with each parameter in turn fixed at its entry of `values`, with shape (angle, parameter)."""
        return self._profiled_q(angles)[:, None] + self._weights * (values - self._estimates(angles)) ** 2

    def estimate_best_angles(self, values: Floats) -> Floats:
        """Return the best-fit α with each parameter in turn fixed at its entry of `values`."""
        scan = self._scan
        angles = np.arange(scan.alpha[0], scan.alpha[-1] + _ESTIMATE_ANGLE_STEP / 2, _ESTIMATE_ANGLE_STEP)
        # Of equal minima, the first is taken.
        angles = np.r_[scan.best.alpha, angles]
        return angles[self._compute_q(angles, values).round(6).argmin(axis=0)]

    def estimate_limits(self, search: _LimitSearch) -> Floats:
        """Return the upper end of the 95% interval with each parameter in turn fixed at its best-fit value."""
        angles = np.linspace(search.start, search.limit, 200)
        q = self._compute_q(angles, self._scan.best.parameters[NUISANCES])
        return np.array([np.interp(search.threshold, column, angles) for column in np.maximum.accumulate(q).T])


def _create_fixing_fitter(likelihood: Likelihood, indices: Integers, values: Floats) -> Fitter:
    """Return a fitter with a copy of the data for each of the nuisance parameters `indices`, which may repeat.

    In each copy, that one parameter is fixed at its entry of `values`.
    """
    return Fitter(
        likelihood.replace_data(likelihood.data.take_experiments(np.zeros_like(indices))),
        kappa=1.0,
        fixed_parameters={likelihood.nuisances[index]: np.where(indices == index, values, np.nan) for index in indices},
        tolerance=1e-5 if likelihood.is_large else 1e-6,
    )


def _refit_best_angles(likelihood: Likelihood, scan: LikelihoodScan, indices: Integers, values: Floats) -> Floats:
    """Return the best-fit α with each of the nuisance parameters `indices` in turn fixed at its entry of `values`."""
    fitter = _create_fixing_fitter(likelihood, indices, values)
    experiments = np.arange(len(indices))
    starts = np.tile(scan.best.parameters, (len(indices), 1))
    starts[experiments, FIRST_NUISANCE + indices] = values
    # Fixing a parameter can only raise the deviance, so no minimum lies where the scan is above all of these fits.
    max_q = fitter.fit_from_starts(starts, experiments).deviance.max() - scan.best.deviance
    allowed_angles = scan.alpha[scan.select_angles_below(max(max_q, 0.0) + 0.01)]
    angles = fitter.list_search_angles()
    first, last = np.searchsorted(angles, allowed_angles[[0, -1]])
    return fitter.find_global_minima(angles[max(first - 1, 0) : last + 1], guide=scan.fits).alpha


def _refit_limits(likelihood: Likelihood, scan: LikelihoodScan, search: _LimitSearch, indices: Integers) -> Floats:
    """Return the 95% limit with each of the nuisance parameters `indices` in turn fixed at its best-fit value."""
    fitter = _create_fixing_fitter(likelihood, indices, scan.best.parameters[NUISANCES][indices])

    def compute_excess_q(alpha: Floats, experiments: Floats) -> Floats:
        fits = fitter.fit_at_angles(alpha, experiments.astype(np.intp), guide=scan.fits)
        return fits.deviance - scan.best.deviance - search.threshold

    bracket = search.start, search.limit
    roots = find_root(compute_excess_q, bracket, args=(np.arange(len(indices)),), tolerances={"xatol": 2e-3})
    return np.where(roots.success, roots.x, search.limit)


def _select_leading(limits: Floats, angle_shifts: Floats, count: int) -> Integers:
    """Return the indices of the `count` parameters that rank highest by either impact."""
    ranks = [np.argsort(np.argsort(key, kind="stable")) for key in (limits, -np.abs(angle_shifts).max(axis=0))]
    return np.argsort(np.minimum(*ranks), kind="stable")[:count]


def compute_impacts(likelihood: Likelihood, scan: LikelihoodScan, refit_count: int) -> dict[str, NuisanceImpact]:
    """Return each nuisance parameter's impact, the most limiting first.

    Args:
        likelihood: The model and its data.
        scan: Its scan at κ = 1.
        refit_count: The number of leading impacts to refit if `likelihood.is_large`. Otherwise all are refitted.
    """
    if not likelihood.nuisances:
        return {}
    values = scan.best.parameters[NUISANCES]
    errors = np.sqrt(np.diagonal(compute_covariance(likelihood, scan.best)))[1:]
    displaced_values = values + np.array([errors, -errors])
    search = _LimitSearch.from_scan(scan)
    variances = np.diagonal(compute_covariance(likelihood, scan.best, is_alpha_fixed=True))
    approximation = _GaussianApproximation(scan, variances)
    best_angles = np.array([approximation.estimate_best_angles(side) for side in displaced_values])
    limits = approximation.estimate_limits(search)
    if not likelihood.is_large:
        refit_count = len(values)
    refitted = _select_leading(limits, np.abs(best_angles) - abs(scan.best.alpha), refit_count)
    if len(refitted):
        angles = _refit_best_angles(likelihood, scan, np.tile(refitted, 2), displaced_values[:, refitted].ravel())
        best_angles[:, refitted] = angles.reshape(2, -1)
        limits[refitted] = _refit_limits(likelihood, scan, search, refitted)
    up_shifts, down_shifts = np.round(np.abs(best_angles) - abs(scan.best.alpha), 1)
    largest_shifts = np.maximum(np.abs(up_shifts), np.abs(down_shifts))
    impacts = {}
    for index in np.lexsort((-largest_shifts, np.round(limits, 2))):
        name = likelihood.nuisances[index]
        impacts[name] = NuisanceImpact(
            value=values[index],
            error=errors[index],
            alpha_shift_deg=(up_shifts[index], down_shifts[index]),
            limit_if_known_deg=limits[index],
            free=name in likelihood.model.free,
            refitted=index in refitted,
        )
    return impacts
