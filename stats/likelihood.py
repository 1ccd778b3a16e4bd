"""The binned likelihood and its derivatives, vectorised over parameter points.

A bin's mean is γ ν. ν is a sum over rows, one for each term of each process. A row is a template, morphed by the shape
nuisance parameters, times a factor from the couplings and the rate nuisance parameters, times its channel's factor.
γ = 1 + δ t is the Barlow-Beeston factor: δ ν is the MC statistical uncertainty of the bin's total at the tested
parameters, and t is a nuisance parameter with a unit Gaussian constraint, which is profiled in closed form.

The parameter vector is (κ, α, constrained nuisance parameters, free factors). The deviance is −2 ln of the likelihood
divided by that of the saturated model.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reco.arrays import Floats, Integers
from stats.interpolation import EvenWeight, compute_even_weight
from stats.model import Model
from stats.morphing import ShapeMorphing
from stats.row_factors import FIRST_NUISANCE, KAPPA, ChannelFactors, FactorEvaluation, RowFactors, sum_by_index

MAX_KAPPA = 10.0
_MIN_FACTOR = 1e-7  # the lower bound of κ and of a free factor, whose derivatives vanish or are undefined at 0
_MIN_YIELD = 1e-9
_MAX_SMALL_PARAMETER_COUNT = 50


@dataclass(frozen=True)
class Observations:
    """The data of one or more experiments. The auxiliary measurements (global observables) are 0 except in toys.

    Attributes:
        counts: The event counts, with shape (experiment, bin).
        auxiliary: The measurement of each constrained nuisance parameter, with shape (experiment, parameter).
        bin_auxiliary: The measurement of each bin's t, with shape (experiment, bin).
    """

    counts: Floats
    auxiliary: Floats
    bin_auxiliary: Floats

    def __len__(self) -> int:
        return len(self.counts)

    def take_experiments(self, indices: Integers) -> Observations:
        """Return the experiments at `indices`, which may repeat."""
        return Observations(self.counts[indices], self.auxiliary[indices], self.bin_auxiliary[indices])


@dataclass(frozen=True)
class DevianceEvaluation:
    """The deviance and its derivatives. The first axis of each array runs over the points.

    Attributes:
        deviance: The deviance.
        gradient: Its derivatives by the parameters.
        curvature: A positive semidefinite approximation of its Hessian, which is exact where the fit is perfect.
        even_gradient: Its derivatives by the weights of the shape nuisance parameters' even parts.
    """

    deviance: Floats
    gradient: Floats
    curvature: Floats
    even_gradient: Floats


@dataclass(frozen=True)
class YieldPrediction:
    """The yields. The first axis of each array runs over the points, or has length 1.

    Attributes:
        factors: Each row's factor.
        even_weight: The weights of the shape nuisance parameters' even parts, with shape (point, parameter).
        channel_factors: The factor of each bin's channel, with shape (point, bin), or None if the model has none.
        templates: The morphed rows times `channel_factors`, with shape (point, row, bin).
        yields: ν, with shape (point, bin).
        relative_variance: δ², with shape (point, bin).
    """

    factors: FactorEvaluation
    even_weight: EvenWeight
    channel_factors: Floats | None
    templates: Floats
    yields: Floats
    relative_variance: Floats


def _build_observations(model: Model, counts: Floats) -> Observations:
    """Return `counts` with nominal auxiliary measurements."""
    counts = np.atleast_2d(np.asarray(counts, np.float64))
    if counts.shape[1:] != (model.bin_count,) or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError(f"data must be {model.bin_count} counts, all finite and none negative")
    return Observations(counts, np.zeros((len(counts), len(model.constrained_nuisances))), np.zeros_like(counts))


class Likelihood:
    """A model's binned likelihood for one or more experiments.

    Args:
        model: The statistical model.
        data: The counts, with shape (bin,) or (experiment, bin), or toys with their auxiliary measurements. The
            default is the Standard Model's Asimov data.

    Attributes:
        nuisances: The names of the parameters after κ and α.
        nominal: The Standard Model's parameter vector.
        lower_bounds: Each parameter's lower bound.
        upper_bounds: Each parameter's upper bound.
        shape_slice: The shape nuisance parameters within the parameter vector.
        constrained_slice: All constrained nuisance parameters within it.
        row_factors: The evaluator of the template rows' factors.

    Raises:
        ValueError: `data` has the wrong number of bins, or a count that is negative or not finite.
    """

    def __init__(self, model: Model, data: Floats | Observations | None = None) -> None:
        self.model = model
        if not isinstance(data, Observations):
            data = _build_observations(model, model.compute_total_yields() if data is None else data)
        self.data = data
        self.nuisances = model.nuisances
        self.shape_slice = slice(FIRST_NUISANCE, FIRST_NUISANCE + len(model.shape_nuisances))
        self.constrained_slice = slice(FIRST_NUISANCE, FIRST_NUISANCE + len(model.constrained_nuisances))
        self.nominal = np.r_[1.0, 0.0, np.zeros(len(model.constrained_nuisances)), np.ones(len(model.free))]
        self.lower_bounds = np.where(self.nominal == 1, _MIN_FACTOR, -np.inf)
        self.upper_bounds = np.r_[MAX_KAPPA, np.full(len(self.nominal) - 1, np.inf)]
        self.row_factors = RowFactors(model)
        self._channel_factors = ChannelFactors(model)
        self._morphing = ShapeMorphing(list(model.templates.values()), model.shape_nuisances)
        self._luminosity_factor = 1.0
        self._prepare_variances()

    def replace_data(self, data: Observations) -> Likelihood:
        """Return the likelihood of other `data`. It shares this one's arrays."""
        likelihood = copy.copy(self)
        likelihood.data = data
        return likelihood

    def scale_luminosity(self, factor: float) -> Likelihood:
        """Return the likelihood of `model.scaled(factor)` with scaled counts, without a copy of the templates.

        Its `model` attribute is not scaled.
        """
        likelihood = self.replace_data(replace(self.data, counts=factor * self.data.counts))
        likelihood._luminosity_factor *= factor
        return likelihood

    @property
    def is_large(self) -> bool:
        """Whether the model has so many parameters that fits should avoid work that is cubic in their number."""
        return len(self.nuisances) > _MAX_SMALL_PARAMETER_COUNT

    def _prepare_variances(self) -> None:
        """Store the MC covariance of each pair of rows of one process, and δ² if it is constant."""
        model = self.model
        process_of_row = self.row_factors.process_of_row
        self._first_rows, self._second_rows = np.nonzero(process_of_row[:, None] == process_of_row)
        self._pair_covariances = np.concatenate(
            [template.covariance.reshape(-1, model.bin_count) for template in model.templates.values()]
        )
        self._fixed_relative_variance = None if model.simulation_statistics else np.zeros((1, model.bin_count))
        if model.simulation_statistics and model.frozen_errors:
            self._fixed_relative_variance = self.predict_yields(self.nominal[None]).relative_variance

    def _compute_relative_variance(self, factors: Floats, yields: Floats) -> Floats:
        if self._fixed_relative_variance is not None:
            return self._fixed_relative_variance
        variance = (factors[:, self._first_rows] * factors[:, self._second_rows]) @ self._pair_covariances
        return np.maximum(variance, 0.0) / (yields * yields)

    def predict_yields(self, parameters: Floats) -> YieldPrediction:
        """Return the yields at `parameters`, which has shape (point, parameter)."""
        factors = self.row_factors.evaluate_factors(parameters, self._luminosity_factor)
        pulls = parameters[:, self.shape_slice]
        even_weight = compute_even_weight(pulls)
        templates = self._morphing.morph_rows(np.concatenate([pulls, even_weight.value], axis=1))
        yields = np.maximum((factors.values[:, None] @ templates)[:, 0], _MIN_YIELD)
        relative_variance = self._compute_relative_variance(factors.values, yields)
        channel_factors = self._channel_factors.evaluate_factors(parameters)
        if channel_factors is not None:
            templates = templates * channel_factors[:, None]
            yields = np.where(yields > _MIN_YIELD, np.maximum(yields * channel_factors, _MIN_YIELD), _MIN_YIELD)
        return YieldPrediction(
            factors=factors,
            even_weight=even_weight,
            channel_factors=channel_factors,
            templates=templates,
            yields=yields,
            relative_variance=relative_variance,
        )

    def compute_slopes(self, prediction: YieldPrediction) -> Floats:
        """Return the derivatives of the yields, with shape (point, parameter, bin)."""
        slopes = self.row_factors.compute_slopes(prediction.factors) @ prediction.templates
        if prediction.even_weight.slope.size:
            odd_yields, even_yields = np.split(self._morphing.compute_slopes(prediction.factors.values), 2, axis=1)
            shape_slopes = odd_yields + prediction.even_weight.slope[..., None] * even_yields
            if prediction.channel_factors is not None:
                shape_slopes *= prediction.channel_factors[:, None]
            slopes[:, self.shape_slice] += shape_slopes
        if prediction.channel_factors is not None:
            slopes[:, self._channel_factors.parameters] += self._channel_factors.log_rates * prediction.yields[:, None]
        return slopes

    def profile_bin_factors(self, prediction: YieldPrediction, experiments: Integers) -> tuple[Floats, Floats]:
        """Return each bin's best-fit γ, and its pull: t less the auxiliary measurement."""
        nu = prediction.yields
        if not self.model.simulation_statistics:
            return np.ones_like(nu), np.zeros_like(nu)
        n = self.data.counts[experiments]
        delta_squared = prediction.relative_variance
        delta = np.sqrt(delta_squared)
        centre = 1.0 + delta * self.data.bin_auxiliary[experiments]
        # The positive root of γ² + (ν δ² − centre) γ − n δ² = 0, in a form without cancellation.
        half_sum = 0.5 * (centre - nu * delta_squared)
        product = n * delta_squared
        root = np.sqrt(half_sum * half_sum + product) + 1e-300
        gamma = np.where(half_sum > 0, half_sum + root, product / (root + np.abs(half_sum)))
        # Both expressions are equal. The first is valid at γ = 0 too, and the second is stable as δ vanishes.
        pull = np.where(delta > 1e-5, (gamma - centre) / (delta + 1e-300), delta * (n / (gamma + 1e-200) - nu))
        return gamma, pull

    def compute_deviance(
        self, parameters: Floats, experiments: Integers, *, with_curvature: bool = True
    ) -> DevianceEvaluation:
        """Return the deviance and its derivatives.

        Args:
            parameters: The points, with shape (point, parameter).
            experiments: For each point, the index of the experiment that it is compared with.
            with_curvature: Whether to compute the curvature. Otherwise it is an empty array.
        """
        prediction = self.predict_yields(parameters)
        n = self.data.counts[experiments]
        nu = prediction.yields
        delta_squared = prediction.relative_variance
        gamma, bin_pull = self.profile_bin_factors(prediction, experiments)
        excess = gamma * nu - n
        pulls = parameters[:, self.constrained_slice] - self.data.auxiliary[experiments]
        relative_excess = np.maximum(excess / np.maximum(n, 1e-200), -1 + 1e-16)
        bin_deviances = 2 * (excess - n * np.log1p(relative_excess)) + bin_pull * bin_pull
        deviance = bin_deviances.sum(axis=1) + (pulls * pulls).sum(axis=1)

        # `variance_term` is minus the deviance's derivative by ln δ², where δ depends on the parameters.
        has_varying_variance = self._fixed_relative_variance is None
        variance_term: Floats | float = 0.0
        if has_varying_variance:
            variance_term = bin_pull * (bin_pull + self.data.bin_auxiliary[experiments]) * (delta_squared > 1e-24)
        yield_gradient = 2 * (excess + variance_term) / nu * (nu > _MIN_YIELD)
        factors = prediction.factors
        factor_gradient = (prediction.templates @ yield_gradient[..., None])[..., 0]
        channel_factors = 1.0 if prediction.channel_factors is None else prediction.channel_factors
        variance_gradient: Floats | float = 0.0
        if has_varying_variance:
            # The stored covariances lack the channels' factors, which cancel in δ.
            variances = delta_squared * nu * nu / channel_factors**2
            pair_terms = (variance_term / np.maximum(variances, 1e-200)) @ self._pair_covariances.T
            pair_terms *= factors.values[:, self._second_rows]
            variance_gradient = -2 * sum_by_index(pair_terms, self._first_rows, factor_gradient.shape[1])
        gradient = self.row_factors.compute_gradient(factors, factor_gradient + variance_gradient)
        if prediction.channel_factors is not None:
            log_yield_gradient = 2 * excess * (nu > _MIN_YIELD)
            gradient[:, self._channel_factors.parameters] += log_yield_gradient @ self._channel_factors.log_rates.T
        weight_gradient = self._morphing.compute_gradient(factors.values, yield_gradient * channel_factors)
        shape_count = weight_gradient.shape[1] // 2
        even_gradient = weight_gradient[:, shape_count:]
        gradient[:, self.shape_slice] += weight_gradient[:, :shape_count] + prediction.even_weight.slope * even_gradient
        gradient[:, self.constrained_slice] += 2 * pulls
        if not with_curvature:
            return DevianceEvaluation(deviance, gradient, np.empty(0), even_gradient)

        # A bin without events has no curvature. It is given a little, so that Newton steps stay finite.
        mean = np.maximum(gamma * nu, _MIN_YIELD)
        bin_weights = 2 / (mean * mean / np.maximum(n, 0.1 * mean) + delta_squared * nu * nu)
        weighted_slopes = self.compute_slopes(prediction)
        weighted_slopes *= np.sqrt(bin_weights * (nu > _MIN_YIELD))[:, None]
        curvature = weighted_slopes @ weighted_slopes.swapaxes(1, 2)
        diagonal = np.einsum("nii->ni", curvature)
        diagonal += self._compute_diagonal_curvature(parameters, prediction, factor_gradient, even_gradient)
        return DevianceEvaluation(deviance, gradient, curvature, even_gradient)

    def _compute_diagonal_curvature(
        self, parameters: Floats, prediction: YieldPrediction, factor_gradient: Floats, even_gradient: Floats
    ) -> Floats:
        """Return the Hessian's diagonal from the constraints, and from the yields' second derivatives if positive."""
        diagonal = (prediction.factors.values * factor_gradient) @ self.row_factors.log_rates.T**2
        kappa_terms = prediction.factors.coupling_slopes[:, KAPPA] * factor_gradient[:, self.row_factors.signal_rows]
        diagonal[:, KAPPA] = kappa_terms.sum(axis=1) / parameters[:, KAPPA]
        diagonal[:, self.shape_slice] += prediction.even_weight.curvature * even_gradient
        diagonal = np.maximum(diagonal, 0.0)
        diagonal[:, self.constrained_slice] += 2.0
        return diagonal

    def compute_information(self, prediction: YieldPrediction, slopes: Floats) -> Floats:
        """Return the Fisher information matrix at each point, for any quantities that end in the nuisance parameters.

        Args:
            prediction: The yields at each point.
            slopes: The yields' derivatives by the quantities, with shape (point, quantity, bin).
        """
        variances = prediction.yields * (1 + prediction.yields * prediction.relative_variance)
        weighted_slopes = slopes / np.sqrt(variances)[:, None]
        information = weighted_slopes @ weighted_slopes.swapaxes(1, 2)
        first_nuisance = slopes.shape[1] - len(self.nuisances)
        diagonal = np.einsum("nii->ni", information)
        diagonal[:, first_nuisance : first_nuisance + self.data.auxiliary.shape[1]] += 1.0
        return information

    @cached_property
    def asymmetric_shapes(self) -> Integers:
        """The indices of the shape nuisance parameters whose even part is large enough to give two minima."""
        prediction = self.predict_yields(self.nominal[None])
        odd_yields = self.compute_slopes(prediction)[0, self.shape_slice]
        even_yields = self._morphing.compute_slopes(prediction.factors.values)[0, len(odd_yields) :]
        odd_size = (odd_yields**2 / prediction.yields).sum(axis=1)
        even_size = (even_yields**2 / prediction.yields).sum(axis=1)
        return np.flatnonzero(even_size > 0.1 * odd_size)
