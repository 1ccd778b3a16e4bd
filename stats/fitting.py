"""Profile the likelihood at given angles, and find its global minimum. No result depends on a starting point."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from reco.arrays import Booleans, Floats, Integers
from stats import minimiser
from stats.likelihood import MAX_KAPPA, Likelihood
from stats.minimiser import FitBatch
from stats.quasi_newton import QuasiNewtonMinimiser
from stats.row_factors import ALPHA, FIRST_NUISANCE, KAPPA, NUISANCES

# In degrees. A yield is a trigonometric polynomial of low order in α, so this step brackets even a narrow minimum.
_SEARCH_STEP = 15.0
_SYMMETRY_OFFSET = 0.005  # in degrees, from the multiples of 90°, at which symmetry can make the slope vanish
_KAPPA_STARTS = (0.3, 1.0, 2.5)
# A second minimum exists only if a shift's even part gains more than its constraint costs. That needs an even
# gradient below about −2 divided by the even weight's curvature at 0.
_MAX_BIMODAL_GRADIENT = -0.4


@dataclass(frozen=True)
class BestFit:
    """The global minimum of one experiment.

    Attributes:
        parameters: The parameter vector.
        nuisances: The nuisance parameters' values, by name.
        deviance: −2 ln of the likelihood divided by that of the saturated model.
    """

    parameters: Floats
    nuisances: dict[str, float]
    deviance: float

    @property
    def kappa(self) -> float:
        """The best-fit κ."""
        return float(self.parameters[KAPPA])

    @property
    def alpha(self) -> float:
        """The best-fit α, in degrees."""
        return float(self.parameters[ALPHA])


def _interpolate_fits(fits: FitBatch, alpha: Floats) -> Floats:
    """Return the parameters of `fits`, interpolated to `alpha`. Beyond their angles, the nearest fit's are returned."""
    fits = fits[np.unique(np.round(fits.alpha), return_index=True)[1]]
    return CubicSpline(fits.alpha, fits.parameters)(np.clip(alpha, fits.alpha[0], fits.alpha[-1]))


class Fitter:
    """Conditional and global fits of a likelihood.

    Args:
        likelihood: The model and its experiments.
        kappa: The fixed value of κ, or None to profile it.
        fixed_parameters: Nuisance parameters to fix, by name: at one value, or at one for each experiment. NaN leaves
            the parameter free in that experiment.
        tolerance: The largest estimated distance of a fit's deviance from its minimum.
        max_deviance: A fit may stop early once its minimum is clearly above this deviance.

    Raises:
        ValueError: `kappa` is out of bounds, or a name in `fixed_parameters` is unknown.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        kappa: float | None = 1.0,
        *,
        fixed_parameters: Mapping[str, float | Floats] | None = None,
        tolerance: float = minimiser.TOLERANCE,
        max_deviance: float = np.inf,
    ) -> None:
        if kappa is not None and not 0 <= kappa <= MAX_KAPPA:
            raise ValueError(f"κ must lie between 0 and {MAX_KAPPA:g}, but it is {kappa:g}")
        self.likelihood = likelihood
        self.kappa = kappa
        self._tolerance = tolerance
        experiment_count = len(likelihood.data)
        self._starts = np.tile(likelihood.nominal, (experiment_count, 1))
        self._starts[:, likelihood.constrained_slice] = likelihood.data.auxiliary
        self._starts[:, KAPPA] = 1.0 if kappa is None else kappa
        self._is_fixed: Booleans = np.zeros(self._starts.shape, bool)
        self._is_fixed[:, KAPPA] = kappa is not None
        self._is_fixed[:, ALPHA] = True
        for name, values in (fixed_parameters or {}).items():
            index = FIRST_NUISANCE + likelihood.nuisances.index(name)
            has_value = ~np.isnan(np.broadcast_to(values, experiment_count))
            self._starts[:, index] = np.where(has_value, values, self._starts[:, index])
            self._is_fixed[:, index] = has_value
        self._asymmetric_shapes = likelihood.asymmetric_shapes
        self._quasi_newton = None
        if likelihood.is_large:
            self._quasi_newton = QuasiNewtonMinimiser(likelihood, self._is_fixed.all(axis=0), tolerance, max_deviance)

    def _run_minimiser(self, starts: Floats, experiments: Integers) -> FitBatch:
        is_fixed = self._is_fixed[experiments]
        if self._quasi_newton:
            return self._quasi_newton.run_fits(starts, is_fixed, experiments)
        return minimiser.run_newton(self.likelihood, starts, is_fixed, experiments, self._tolerance)

    def fit_from_starts(self, starts: Floats, experiments: Integers) -> FitBatch:
        """Fit at the angles of `starts`. A shape nuisance parameter that may have two minima is tried on both sides."""
        fits = self._run_minimiser(starts, experiments)
        rows = np.arange(len(starts))  # the fits that changed in the last pass
        for _ in self._asymmetric_shapes:
            indices = self._asymmetric_shapes + self.likelihood.shape_slice.start
            may_be_bimodal = fits.even_gradient[rows][:, self._asymmetric_shapes] < _MAX_BIMODAL_GRADIENT
            may_be_bimodal &= ~self._is_fixed[experiments[rows]][:, indices]
            row_positions, shape_positions = np.nonzero(may_be_bimodal)
            if not len(row_positions):
                break
            source_rows = rows[row_positions]
            flipped = (np.arange(len(source_rows)), indices[shape_positions])
            flipped_starts = fits.parameters[source_rows]
            pulls = flipped_starts[flipped]
            flipped_starts[flipped] = -np.copysign(np.maximum(np.abs(pulls), 0.5), pulls)
            alternatives = self._run_minimiser(flipped_starts, experiments[source_rows])
            best_rows = alternatives.find_best_rows(source_rows)
            is_better = alternatives.deviance[best_rows] < fits.deviance[source_rows[best_rows]] - 10 * self._tolerance
            best_rows = best_rows[is_better]
            rows = source_rows[best_rows]
            fits[rows] = alternatives[best_rows]
        return fits

    def fit_at_angles(
        self,
        alpha: float | Floats,
        experiments: int | Integers = 0,
        *,
        kappa: Floats | None = None,
        guide: FitBatch | None = None,
    ) -> FitBatch:
        """Return the conditional fit at each angle.

        Args:
            alpha: The angles, in degrees.
            experiments: The index of each angle's experiment. It is broadcast against `alpha`.
            kappa: For a fitter with κ fixed, its value at each angle.
            guide: Fits at other angles. A large model's fits start from their interpolation, which saves steps.
        """
        alpha, experiments = map(np.ravel, np.broadcast_arrays(alpha, experiments))
        starts = self._starts[experiments]
        starts[:, ALPHA] = alpha
        if guide is not None and self.likelihood.is_large:
            starts = np.where(self._is_fixed[experiments], starts, _interpolate_fits(guide, alpha))
        if kappa is not None:
            starts[:, KAPPA] = np.ravel(kappa)
        if self.kappa is not None or self.likelihood.model.is_homogeneous:
            return self.fit_from_starts(starts, experiments)
        # With interference between the top and W couplings, two values of κ can give the same rate.
        source_rows = np.repeat(np.arange(len(starts)), len(_KAPPA_STARTS))
        starts = starts[source_rows]
        starts[:, KAPPA] = np.tile(_KAPPA_STARTS, len(alpha))
        fits = self.fit_from_starts(starts, experiments[source_rows])
        return fits[fits.find_best_rows(source_rows)]

    def fit_between(self, low: FitBatch, high: FitBatch, alpha: Floats, experiments: Integers) -> FitBatch:
        """Return the fits at `alpha`, started from the linear interpolation of the fits `low` and `high`."""
        fraction = (alpha - low.alpha) / (high.alpha - low.alpha)
        starts = low.parameters + fraction[:, None] * (high.parameters - low.parameters)
        starts[:, ALPHA] = alpha
        return self.fit_from_starts(starts, experiments)

    def list_search_angles(self) -> Floats:
        """Return the ascending angles between which minima are bracketed."""
        model = self.likelihood.model
        quadrant_starts = np.arange(0 if model.is_even else -model.largest_angle, model.largest_angle, 90)
        offsets = np.linspace(_SYMMETRY_OFFSET, 90 - _SYMMETRY_OFFSET, round(90 / _SEARCH_STEP) + 1)
        return (quadrant_starts[:, None] + offsets).ravel()

    def find_local_minima(
        self, experiments: Integers, angles: Floats | None = None, *, guide: FitBatch | None = None
    ) -> tuple[FitBatch, Integers]:
        """Return fits that include every local minimum in α of each of `experiments`, and each fit's experiment.

        `angles` limits the search to adjacent ones of `list_search_angles`. `guide` is as in `fit_at_angles`.
        """
        if angles is None:
            angles = self.list_search_angles()
        fit_experiments = np.repeat(experiments, len(angles))
        fits = self.fit_at_angles(np.tile(angles, len(experiments)), fit_experiments, guide=guide)
        slopes = fits.alpha_slope.reshape(len(experiments), -1)
        experiment_positions, angle_indices = np.nonzero((slopes[:, :-1] < 0) & (slopes[:, 1:] > 0))
        lower_rows = experiment_positions * len(angles) + angle_indices
        if not len(lower_rows):
            return fits, fit_experiments
        minima = fits[lower_rows]

        def compute_slope(alpha: Floats, bracket_indices: Floats) -> Floats:
            """Return the slope within each bracket, and record the best fit so far in `minima`."""
            brackets = bracket_indices.astype(np.intp)
            rows = lower_rows[brackets]
            trial = self.fit_between(fits[rows], fits[rows + 1], alpha, fit_experiments[rows])
            is_better = trial.deviance < minima.deviance[brackets]
            minima[brackets[is_better]] = trial[is_better]
            return trial.alpha_slope

        find_root(
            compute_slope,
            (angles[angle_indices], angles[angle_indices + 1]),
            args=(np.arange(len(lower_rows)),),
            tolerances={"xatol": 30 * self._tolerance**0.5},
        )
        return FitBatch.from_batches([fits, minima]), np.append(fit_experiments, fit_experiments[lower_rows])

    def find_global_minima(self, angles: Floats | None = None, *, guide: FitBatch | None = None) -> FitBatch:
        """Return the global minimum of every experiment. The arguments are those of `find_local_minima`."""
        fits, experiments = self.find_local_minima(np.arange(len(self.likelihood.data)), angles, guide=guide)
        return fits[fits.find_best_rows(experiments)]

    def _normalise_angle(self, alpha: float) -> float:
        """Return `alpha` within the model's range, and exactly on a multiple of 90° if the search ended beside it."""
        model = self.likelihood.model
        nearest_multiple = 90 * round(alpha / 90)
        if abs(alpha - nearest_multiple) < 1.5 * _SYMMETRY_OFFSET:
            alpha = nearest_multiple
        alpha = model.largest_angle - (model.largest_angle - alpha) % (2 * model.largest_angle)
        return abs(alpha) if model.is_even else alpha

    def find_best_fit(self, candidates: FitBatch | None = None) -> BestFit:
        """Return the first experiment's global minimum, refined by Minuit from the best of `candidates`.

        By default the candidates are the local minima.
        """
        if candidates is None:
            candidates = self.find_local_minima(np.zeros(1, np.intp))[0]
        margin = 100 * self._tolerance
        # Of degenerate minima, the one nearest the Standard Model is chosen, and then the one with positive α.
        degenerate_rows = np.flatnonzero(candidates.deviance < candidates.deviance.min() + margin)
        angles = candidates.alpha[degenerate_rows]
        preference = np.lexsort((-angles, np.round(np.abs(angles), 1)))
        fit = candidates[degenerate_rows[preference[:1]]]
        is_fixed = self._is_fixed[0].copy()
        is_fixed[ALPHA] = False
        if fit.deviance > margin:  # no deviance is negative
            refined_fit = minimiser.run_minuit(self.likelihood, fit.parameters[0], is_fixed)
            if refined_fit.deviance < fit.deviance - margin:
                fit = refined_fit
        parameters = fit.parameters[0]
        parameters[ALPHA] = self._normalise_angle(parameters[ALPHA])
        nuisances = dict(zip(self.likelihood.nuisances, parameters[NUISANCES].tolist(), strict=True))
        return BestFit(parameters, nuisances, float(fit.deviance[0]))
