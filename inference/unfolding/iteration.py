"""Histogram unfolded events with background (arXiv:2308.00027, eq. 28), and iterate away the training sample's prior.

A flow's posterior is p(x | y) ∝ p(y | x) p(x), where p(x) is the training sample's. For another prior ν(x) p(x), the
same draws serve with the weights ν(x), so no flow is trained again. Each iteration takes the unfolded data as the new
prior, as in D'Agostini's method. ν is a product of one factor for the bin of each observable.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reco.arrays import Floats, Integers

_PRIOR_FITTING_SWEEPS = 2


def find_bin_indices(values: Floats, edges: Floats) -> Integers:
    """Return each value's bin. The outer bins include underflow and overflow, and NaN gets the number of bins."""
    return np.where(np.isnan(values), len(edges) - 1, np.searchsorted(edges[1:-1], values, "right")).astype(np.uint8)


@dataclass(frozen=True)
class BinnedDraws:
    """The posterior draws of a set of events, as bin indices.

    Attributes:
        bin_indices: From `find_bin_indices`, with shape (observables, events, draws).
        bin_count: The number of bins of every observable, which is also the index of an unphysical draw.
        weights: Each event's weight.
        signal_probability: Each event's probability of being signal.
    """

    bin_indices: Integers
    bin_count: int
    weights: Floats
    signal_probability: Floats

    @classmethod
    def from_parts(cls, parts: Sequence[BinnedDraws]) -> BinnedDraws:
        """Concatenate the events of `parts`."""
        return cls(
            bin_indices=np.concatenate([part.bin_indices for part in parts], axis=1),
            bin_count=parts[0].bin_count,
            weights=np.concatenate([part.weights for part in parts]),
            signal_probability=np.concatenate([part.signal_probability for part in parts]),
        )

    @property
    def is_physical(self) -> Floats:
        """Whether each draw is a physical event, with shape (events, draws)."""
        return self.bin_indices[0] < self.bin_count

    def compute_draw_weights(self) -> Floats:
        """Return each event's weight divided equally among its physical draws, with shape (events, draws)."""
        is_physical = self.is_physical
        return is_physical * (self.weights / np.maximum(is_physical.sum(axis=1), 1))[:, None]

    def compute_prior_factors(self, prior: Floats) -> Floats:
        """Return ν of each draw, or 0 if it is unphysical. `prior` has the shape (observables, bins)."""
        padded_prior = np.pad(prior, ((0, 0), (0, 1)))
        factors = [bin_factors[indices] for bin_factors, indices in zip(padded_prior, self.bin_indices, strict=True)]
        return np.prod(factors, axis=0)

    def fill_histogram(self, observable_index: int, draw_weights: Floats) -> Floats:
        """Return one observable's histogram. `draw_weights` has the shape (events, draws)."""
        return np.bincount(self.bin_indices[observable_index].ravel(), draw_weights.ravel(), self.bin_count + 1)[:-1]

    def fill_histograms(self, draw_weights: Floats) -> Floats:
        """Return every observable's histogram, with shape (observables, bins)."""
        return np.array([self.fill_histogram(index, draw_weights) for index in range(len(self.bin_indices))])


def _unfold_with_prior(data: BinnedDraws, simulation: BinnedDraws, prior: Floats) -> tuple[Floats, Floats]:
    """Return the histograms of the signal in `data`, and those of eq. 28, in which the background follows the prior."""
    simulation_weights = simulation.compute_draw_weights()
    prior_weights = simulation_weights * simulation.compute_prior_factors(prior)
    factors = data.compute_prior_factors(prior)
    factor_sums = factors.sum(axis=1)
    physical_counts = np.maximum(data.is_physical.sum(axis=1), 1)
    # The new prior also changes each event's likelihood under the signal hypothesis.
    signal_evidence = (
        data.signal_probability * factor_sums / physical_counts * simulation_weights.sum() / prior_weights.sum()
    )
    signal_probability = np.divide(
        signal_evidence,
        signal_evidence + 1 - data.signal_probability,
        out=np.zeros(len(factor_sums)),
        where=factor_sums > 0,
    )
    event_scales = data.weights * signal_probability / np.maximum(factor_sums, 1e-300)
    signal_histograms = data.fill_histograms(factors * event_scales[:, None])
    background_yield = data.weights @ (1 - signal_probability)
    background_histograms = background_yield * simulation.fill_histograms(prior_weights) / prior_weights.sum()
    return signal_histograms, signal_histograms + background_histograms


def _update_prior(prior: Floats, simulation: BinnedDraws, target_histograms: Floats) -> None:
    """Scale `prior` in place, by iterative proportional fitting, so that `simulation` takes the targets' shapes."""
    draw_weights = simulation.compute_draw_weights() * simulation.compute_prior_factors(prior)
    for _ in range(_PRIOR_FITTING_SWEEPS):
        for index, target in enumerate(target_histograms):
            current = simulation.fill_histogram(index, draw_weights)
            is_filled = (current > 0) & (target > 0)
            ratio = np.ones(simulation.bin_count)
            ratio[is_filled] = (target / target.sum())[is_filled] / (current / current.sum())[is_filled]
            prior[index] *= ratio
            draw_weights *= np.append(ratio, 0.0)[simulation.bin_indices[index]]


def unfold_iteratively(data: BinnedDraws, simulation: BinnedDraws, iterations: int) -> Floats:
    """Return eq. 28's histograms of `data` before and after each iteration, as (1 + iterations, observables, bins).

    `simulation` holds the draws of signal events, weighted to the angle that the flow was trained at.
    """
    prior = np.ones((len(data.bin_indices), data.bin_count))
    history = []
    for iteration in range(1 + iterations):
        signal_histograms, total_histograms = _unfold_with_prior(data, simulation, prior)
        history.append(total_histograms)
        if iteration < iterations:
            _update_prior(prior, simulation, signal_histograms)
    return np.array(history)
