"""Pseudo-experiments (toys): the sampling distribution of q, and the critical values that follow from it.

A toy draws the counts, and the auxiliary measurements of all constrained nuisance parameters and of each bin's MC
statistical uncertainty. Each batch of toys has its own seed, so the results don't depend on the executor.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reco.arrays import Floats
from stats.critical_values import CONFIDENCE_LEVELS
from stats.fitting import Fitter
from stats.intervals import LikelihoodScan
from stats.likelihood import Likelihood, Observations
from stats.minimiser import FitBatch
from stats.model import Model
from stats.row_factors import ALPHA

# Like the built-in `map`: it returns the results in the order of the items.
type MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_BATCH_SIZE = 250
_FIT_TOLERANCE = 1e-4
_ANGLE_STEP = 7.5  # in degrees, between the tested angles
_MAX_THRESHOLD = 14.0  # an angle with a larger q is excluded, whatever its exact critical value


@dataclass(frozen=True)
class ToyHypothesis:
    """The hypothesis that toys are drawn from.

    Attributes:
        alpha: The true angle, in degrees.
        means: The Poisson mean of each bin.
        nuisances: The true values of the constrained nuisance parameters.
        bin_nuisances: The true value of each bin's Barlow-Beeston parameter t.
    """

    alpha: float
    means: Floats
    nuisances: Floats
    bin_nuisances: Floats

    @classmethod
    def from_fit(cls, likelihood: Likelihood, parameters: Floats) -> ToyHypothesis:
        """Return the hypothesis of `parameters`, which is a fit to the likelihood's first experiment."""
        prediction = likelihood.predict_yields(parameters[None])
        gamma, pull = likelihood.profile_bin_factors(prediction, np.zeros(1, np.intp))
        return cls(
            alpha=float(parameters[ALPHA]),
            means=(gamma * prediction.yields)[0],
            nuisances=parameters[likelihood.constrained_slice],
            bin_nuisances=pull[0] + likelihood.data.bin_auxiliary[0],
        )

    @classmethod
    def from_couplings(cls, model: Model, kappa: float, alpha: float) -> ToyHypothesis:
        """Return the hypothesis of these couplings, with nominal nuisance parameters."""
        return cls(
            alpha=alpha,
            means=np.maximum(model.compute_total_yields(kappa, alpha), 0.0),
            nuisances=np.zeros(len(model.constrained_nuisances)),
            bin_nuisances=np.zeros(model.bin_count),
        )

    def draw_toys(self, count: int, rng: np.random.Generator) -> Observations:
        """Return `count` pseudo-experiments."""
        counts = rng.poisson(self.means, (count, len(self.means))).astype(np.float64)
        auxiliary = self.nuisances + rng.standard_normal((count, len(self.nuisances)))
        bin_auxiliary = self.bin_nuisances + rng.standard_normal((count, len(self.bin_nuisances)))
        return Observations(counts, auxiliary, bin_auxiliary)


@dataclass(frozen=True)
class _ToyBatch:
    """One task for an executor."""

    hypothesis: ToyHypothesis
    toy_count: int
    seed: tuple[int, ...]


def compute_test_statistic(likelihood: Likelihood, alpha: float, kappa: float | None) -> tuple[Floats, FitBatch]:
    """Return q at `alpha` for each of the likelihood's experiments, and their conditional fits."""
    fitter = Fitter(likelihood, kappa, tolerance=_FIT_TOLERANCE)
    conditional_fits = fitter.fit_at_angles(alpha, np.arange(len(likelihood.data)))
    return np.maximum(conditional_fits.deviance - fitter.find_global_minima().deviance, 0.0), conditional_fits


def _run_batch(model: Model, kappa: float | None, batch: _ToyBatch) -> Floats:
    """Return each toy's q and best-fit deviance, with shape (2, toy)."""
    observations = batch.hypothesis.draw_toys(batch.toy_count, np.random.default_rng(batch.seed))
    q, fits = compute_test_statistic(Likelihood(model, observations), batch.hypothesis.alpha, kappa)
    return np.array([q, fits.deviance - q])


def run_toys(
    model: Model,
    hypotheses: Sequence[ToyHypothesis],
    kappa: float | None,
    count: int,
    seed: int,
    *,
    map_: MapFunction = map,
) -> Floats:
    """Fit `count` toys of each hypothesis. Return their q and best-fit deviance, with shape (2, hypothesis, toy)."""
    batches = [
        _ToyBatch(hypothesis, min(_BATCH_SIZE, count - first_toy), (seed, index, first_toy))
        for index, hypothesis in enumerate(hypotheses)
        for first_toy in range(0, count, _BATCH_SIZE)
    ]
    batch_results = list(map_(partial(_run_batch, model, kappa), batches))
    return np.concatenate(batch_results, axis=1).reshape(2, len(hypotheses), count)


def compute_thresholds(q: Floats) -> Floats:
    """Return the critical values, with shape (hypothesis, level), of toys' `q` with shape (hypothesis, toy)."""
    return np.quantile(q, list(CONFIDENCE_LEVELS.values()), axis=-1, method="higher").T


def _list_tested_angles(model: Model, scan: LikelihoodScan) -> Floats:
    """Return the angles of a coarse grid that may be allowed, and the ends of the scan's confidence sets."""
    grid = np.arange(0.0 if model.is_even else -model.largest_angle, model.largest_angle + 1, _ANGLE_STEP)
    relevant_angles = scan.alpha[scan.q < _MAX_THRESHOLD]
    grid = grid[np.abs(grid[:, None] - relevant_angles).min(axis=1) < _ANGLE_STEP]
    # The critical value is lower at a boundary of α. On the grid alone, a narrow interval would miss its rise.
    ends = [
        end for level in CONFIDENCE_LEVELS for allowed_range in scan.find_allowed_ranges(level) for end in allowed_range
    ]
    return np.unique(np.round(np.r_[grid, np.abs(ends) if model.is_even else ends], 1))


def calibrated(
    likelihood: Likelihood,
    scan: LikelihoodScan,
    kappa: float | None,
    count: int,
    seed: int = 0,
    map_: MapFunction = map,
) -> LikelihoodScan:
    """Replace a scan's critical values by those from toys: the Feldman-Cousins construction with profiling.

    At each tested angle, the toys are drawn from the conditional fit to the data.

    Args:
        likelihood: The model and its data.
        scan: The scan of `likelihood`.
        kappa: The fixed value of κ, or None if it is profiled, as in `scan`.
        count: The number of toys at each tested angle.
        seed: The random seed.
        map_: A function like `map` that runs the batches of toys, such as an executor's.

    Returns:
        The scan with new `thresholds`.

    Raises:
        FitError: A fit did not converge.
    """
    model = likelihood.model
    angles = _list_tested_angles(model, scan)
    fits = Fitter(likelihood, kappa).fit_at_angles(angles)
    hypotheses = [ToyHypothesis.from_fit(likelihood, parameters) for parameters in fits.parameters]
    q, _ = run_toys(model, hypotheses, kappa, count, seed, map_=map_)
    thresholds = compute_thresholds(q)
    if model.is_even:
        angles = np.r_[-angles[::-1], angles]
        thresholds = np.r_[thresholds[::-1], thresholds]
    return scan.replace_thresholds(angles, thresholds)


def estimate_p_value(sample: Floats, value: float) -> float:
    """Return the fraction of `sample` at or above `value`. The data count as one more toy, so it is never 0."""
    return float((np.sum(sample >= value) + 1) / (len(sample) + 1))
