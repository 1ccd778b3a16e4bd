"""Scan the profile likelihood in α, and find the confidence sets that it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicHermiteSpline
from scipy.optimize.elementwise import find_root

from reco.arrays import Booleans, Floats
from stats import critical_values
from stats.fitting import BestFit, Fitter
from stats.likelihood import Likelihood
from stats.minimiser import TOLERANCE, FitBatch
from stats.model import Model
from stats.ranges import Ranges
from stats.row_factors import ALPHA

_ANGLE_STEP = 3.0  # in degrees
_MAX_THRESHOLD = 12.0  # an angle with a larger q is excluded, whatever its exact critical value
_MAX_ROOT_Q_STEP = 0.5  # the largest change of √q between adjacent angles, where q is near a critical value
_MAX_REFINEMENTS = 12


@dataclass(frozen=True)
class LikelihoodScan:
    """The profile likelihood at ascending angles.

    Attributes:
        fits: The conditional fit at each angle.
        best: The global best fit, with `alpha`, `kappa`, `nuisances` and `deviance`.
        thresholds: The critical values of q, with shape (angle, level).
    """

    fits: FitBatch
    best: BestFit
    thresholds: Floats

    @property
    def alpha(self) -> Floats:
        """The angles, in degrees."""
        return self.fits.alpha

    @property
    def q(self) -> Floats:
        """The test statistic −2 Δln L at each angle."""
        return np.maximum(self.fits.deviance - self.best.deviance, 0.0)

    def find_allowed_ranges(self, level: int) -> Ranges:
        """Return the confidence set of α.

        Args:
            level: The confidence level in percent: 68 or 95.

        Returns:
            The disjoint ranges (low, high) that are not excluded, in degrees and in ascending order.
        """
        alpha = self.alpha
        thresholds = self.thresholds[:, critical_values.get_level_index(level)]
        is_allowed = self.q <= thresholds
        q_spline = CubicHermiteSpline(alpha, self.q, self.fits.alpha_slope)
        lower_rows = np.flatnonzero(is_allowed[1:] != is_allowed[:-1])
        crossings = find_root(
            lambda angle: q_spline(angle) - np.interp(angle, alpha, thresholds),
            (alpha[lower_rows], alpha[lower_rows + 1]),
        )
        ends = crossings.x.tolist()
        if is_allowed[0]:
            ends.insert(0, float(alpha[0]))
        if is_allowed[-1]:
            ends.append(float(alpha[-1]))
        return list(zip(ends[::2], ends[1::2], strict=True))

    def interval(self, level: int) -> tuple[float, float]:
        """Return the outer ends of the confidence set of α.

        Args:
            level: The confidence level in percent: 68 or 95.

        Returns:
            The lowest and the highest allowed angle in degrees. If nothing is excluded, this is the whole range.
        """
        ranges = self.find_allowed_ranges(level)
        return ranges[0][0], ranges[-1][1]

    def select_angles_below(self, max_q: float) -> Booleans:
        """Return a mask of the angles with q below `max_q`, and their neighbours."""
        return np.convolve(self.q < max_q, np.ones(3), "same") > 0

    def replace_thresholds(self, alpha: Floats, thresholds: Floats) -> LikelihoodScan:
        """Return the scan with critical values interpolated from `thresholds` (angle, level) at ascending `alpha`."""
        return replace(self, thresholds=np.transpose([np.interp(self.alpha, alpha, column) for column in thresholds.T]))

    def apply_wilks_thresholds(self) -> LikelihoodScan:
        """Return the scan with the critical values of a χ² distribution."""
        return self.replace_thresholds(np.zeros(1), critical_values.WILKS_THRESHOLDS[None])


def _merge_by_angle(*batches: FitBatch) -> FitBatch:
    """Return the fits of `batches` in ascending order of α. Of fits at the same angle, the first is used."""
    fits = FitBatch.from_batches(batches)
    return fits[np.unique(np.round(fits.alpha, 6), return_index=True)[1]]


def _refine_scan(fitter: Fitter, fits: FitBatch, min_deviance: float) -> FitBatch:
    """Bisect the steps in which q, near a critical value, changes too fast to be interpolated."""
    for _ in range(_MAX_REFINEMENTS):
        root_q = np.sqrt(np.clip(fits.deviance - min_deviance, 0.5, _MAX_THRESHOLD))
        lower_rows = np.flatnonzero(np.abs(np.diff(root_q)) > _MAX_ROOT_Q_STEP)
        if not len(lower_rows):
            break
        low = fits[lower_rows]
        high = fits[lower_rows + 1]
        midpoint_fits = fitter.fit_between(low, high, 0.5 * (low.alpha + high.alpha), np.zeros_like(lower_rows))
        fits = _merge_by_angle(fits, midpoint_fits)
    return fits


def _reflect_fits(fits: FitBatch) -> FitBatch:
    """Return the fits at −α of a model that is even in α."""
    parameters = fits.parameters.copy()
    parameters[:, ALPHA] *= -1
    return FitBatch(parameters, fits.deviance, -fits.alpha_slope, fits.even_gradient)


def scan(
    likelihood: Likelihood,
    kappa: float | None = 1.0,
    *,
    fixed_parameters: Mapping[str, float] | None = None,
    wilks: bool = False,
    tolerance: float = TOLERANCE,
) -> LikelihoodScan:
    """Scan the profile likelihood over the whole range of α.

    Args:
        likelihood: The model and its data.
        kappa: The fixed value of κ, or None to profile it.
        fixed_parameters: The values of nuisance parameters to fix, by name.
        wilks: Whether to use the critical values of a χ² distribution. By default they are those of
            `stats.critical_values`, which allow for the model's curvature.
        tolerance: The largest estimated distance of each fit's deviance from its minimum.

    Returns:
        The scan, with its best fit and its confidence sets.

    Raises:
        FitError: A fit did not converge.
    """
    fitter = Fitter(likelihood, kappa, fixed_parameters=fixed_parameters, tolerance=tolerance)
    model = likelihood.model
    lowest_angle = 0.0 if model.is_even else -model.largest_angle
    minima = fitter.find_local_minima(np.zeros(1, np.intp))[0]
    grid_fits = fitter.fit_at_angles(np.arange(lowest_angle, model.largest_angle + 1, _ANGLE_STEP), guide=minima)
    best_fit = fitter.find_best_fit(FitBatch.from_batches([grid_fits, minima]))
    # An allowed range may be so narrow that it lies between two angles of the grid.
    off_grid_minima = minima[np.abs(minima.alpha / _ANGLE_STEP % 1 - 0.5) < 0.49]
    fits = _merge_by_angle(grid_fits, off_grid_minima, fitter.fit_at_angles(best_fit.alpha, guide=grid_fits))
    fits = _refine_scan(fitter, fits, best_fit.deviance)
    if model.is_even:
        fits = _merge_by_angle(fits, _reflect_fits(fits))
    wilks_scan = LikelihoodScan(fits, best_fit, np.empty(0)).apply_wilks_thresholds()
    if wilks:
        return wilks_scan
    is_relevant = wilks_scan.select_angles_below(_MAX_THRESHOLD)
    thresholds = critical_values.compute_asymptotic_thresholds(
        likelihood, fits.parameters[is_relevant], is_kappa_profiled=kappa is None
    )
    return wilks_scan.replace_thresholds(fits.alpha[is_relevant], thresholds)


def expected(model: Model, kappa: float | None = 1.0, luminosity: float = 1.0) -> LikelihoodScan:
    """Scan the Standard Model's Asimov data.

    Args:
        model: The statistical model.
        kappa: The fixed value of κ, or None to profile it.
        luminosity: A factor on the model's luminosity. The relative MC statistical uncertainties are unchanged;
            `Model.scaled` can change them.

    Returns:
        The scan, with its best fit and its confidence sets.

    Raises:
        FitError: A fit did not converge.
    """
    return scan(Likelihood(model.scaled(luminosity)), kappa)


def compute_expected_q(
    model: Model, alpha: Sequence[float], kappa: float | None = 1.0, luminosity: float = 1.0
) -> Floats:
    """Return q at the angles `alpha` alone, for the data and the arguments of `expected`."""
    fitter = Fitter(Likelihood(model.scaled(luminosity)), kappa)
    # With κ at 1 or profiled, the Asimov data are fitted perfectly at α = 0.
    min_deviance = 0.0 if kappa in (1, None) else fitter.find_best_fit().deviance
    return fitter.fit_at_angles(np.array(alpha, np.float64)).deviance - min_deviance
