"""The statistics of arXiv:2405.16499: its significance (eq. 26), and its summed likelihood (eq. 27).

Eq. 27 sums the log-likelihoods of several observables of the same events, with no uncertainties. It is provided for
comparison: `coverage` measures how often its intervals contain the true angle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from reco.arrays import Floats
from stats.errors import FitError
from stats.model import Model
from stats.templates import Template

CAVEAT = (
    "EQ. 27 OF ARXIV:2405.16499: each event counts once for each observable, and there are no uncertainties. "
    "The intervals are too narrow."
)


def compute_significance(signal: float | Floats, background: float | Floats, error: float | Floats = 0.0) -> Floats:
    """Compute the Asimov significance of a counting experiment (eq. 26 of arXiv:2405.16499).

    Args:
        signal: The signal yield.
        background: The background yield.
        error: The absolute uncertainty of the background yield.

    Returns:
        The significance, with the broadcast shape of the arguments.

    Raises:
        FitError: A signal yield is negative, or a background yield is not positive.
    """
    s, b, variance = np.broadcast_arrays(
        *(np.asarray(values, np.float64) for values in (signal, background, np.square(error)))
    )
    if not ((s >= 0) & (b > 0)).all():
        raise FitError("the signal must not be negative, and the background must be positive")
    # In the paper's form, both logarithms lose all precision as the uncertainty vanishes.
    x = variance * s / (b * (b + variance))
    log_ratio = np.divide(np.log1p(x), x, out=np.ones_like(x), where=x > 0)
    half_q = (s + b) * (np.log1p(s / b) - np.log1p(x)) - s * b / (b + variance) * log_ratio
    return np.sqrt(2 * np.maximum(half_q, 0.0))


def apply_summed_prescription(marginal_model: Model) -> Model:
    """Return a model of marginal distributions as eq. 27 treats it: without uncertainties, and with `CAVEAT`."""
    return replace(marginal_model.remove_nuisances(), caveat=CAVEAT)


def _build_projection(joint: Mapping[str, Template], shape: Sequence[int]) -> tuple[Floats, dict[str, int]]:
    """Return the matrix from the cells to every axis's bins that expect events, and each axis's number of those."""
    cell_indices = np.indices(shape).reshape(len(shape), -1)
    cell_yields = sum(template.compute_yields_and_variances()[0] for template in joint.values())
    blocks = []
    for indices, length in zip(cell_indices, shape, strict=True):
        block = indices[:, None] == np.arange(length)
        blocks.append(block[:, cell_yields @ block > 0])
    bin_counts = {f"axis_{index}": block.shape[1] for index, block in enumerate(blocks)}
    return np.hstack(blocks).astype(np.float64), bin_counts


def build_summed_model(joint: Mapping[str, Template], shape: Sequence[int], background: float = 1.0) -> Model:
    """Build the model of eq. 27 of arXiv:2405.16499.

    Args:
        joint: Each process's template in the cells of all observables.
        shape: The number of cells along each observable.
        background: A factor on the backgrounds' yields.

    Returns:
        A model with a channel for each observable's marginal distribution.
    """
    projection, bin_counts = _build_projection(joint, shape)
    marginals = {}
    for process, template in joint.items():
        marginal = Template(template.values @ projection, template.covariance @ projection, template.terms)
        marginals[process] = marginal.scale_yields(1.0 if template.terms else background, 1.0)
    return apply_summed_prescription(Model(marginals, channels=bin_counts))


def coverage(
    joint: Mapping[str, Template],
    shape: Sequence[int],
    alpha: float,
    toys: int = 2000,
    rates: Mapping[str, Mapping[str, float]] | None = None,
    seed: int = 0,
) -> dict[int, float]:
    """Measure the coverage of the intervals of eq. 27 of arXiv:2405.16499 with toys at κ = 1.

    Events are drawn in the joint cells, so the observables are correlated as they are in data.

    Args:
        joint: Each process's template in the cells of all observables.
        shape: The number of cells along each observable.
        alpha: The true angle, in degrees.
        toys: The number of toys.
        rates: Log-normal uncertainties, as in `Model.rates`, from which each toy's true rates are drawn. Eq. 27
            ignores them.
        seed: The random seed.

    Returns:
        By confidence level, the fraction of toys whose interval contains `alpha`.
    """
    from stats import critical_values
    from stats.likelihood import Likelihood
    from stats.toys import compute_test_statistic

    rng = np.random.default_rng(seed)
    log_rates = {process: np.zeros(toys) for process in joint}
    for factors in (rates or {}).values():
        pulls = rng.standard_normal(toys)
        for process, factor in factors.items():
            log_rates[process] += pulls * np.log(factor)
    means = sum(
        np.outer(np.exp(log_rates[process]), template.compute_yields_and_variances(1.0, alpha)[0])
        for process, template in joint.items()
    )
    projection, _ = _build_projection(joint, shape)
    counts = rng.poisson(np.maximum(means, 0.0)) @ projection
    q, _ = compute_test_statistic(Likelihood(build_summed_model(joint, shape), counts), alpha, 1.0)
    return {
        level: float(np.mean(q <= threshold))
        for level, threshold in zip(critical_values.CONFIDENCE_LEVELS, critical_values.WILKS_THRESHOLDS, strict=True)
    }
