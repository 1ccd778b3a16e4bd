"""Iterating the prior, where x ~ N(0, 1) in training and N(0.5, 1) in the data, with a resolution of 1."""

import numpy as np
import pytest
from scipy.special import ndtr

from inference.unfolding import iteration

EDGES = np.linspace(-3, 3, 13)
EVENT_COUNT = 20_000


def draw_from_posterior(rng, measured, signal_probability):
    """Return draws from the exact posterior under the training prior, N(measured / 2, ½)."""
    draws = rng.normal(measured[:, None] / 2, 0.5**0.5, (len(measured), 24))
    return iteration.BinnedDraws(
        bin_indices=iteration.find_bin_indices(draws, EDGES)[None],
        bin_count=len(EDGES) - 1,
        weights=np.ones(len(measured)),
        signal_probability=np.full(len(measured), signal_probability),
    )


@pytest.mark.parametrize(("background_count", "iteration_count"), [(0, 6), (EVENT_COUNT, 12)])
def test_iteration_removes_prior_bias(background_count, iteration_count):
    rng = np.random.default_rng(0)
    simulation = draw_from_posterior(rng, rng.normal(0, 2**0.5, EVENT_COUNT), 1.0)
    # The background is distributed like the training sample.
    measured = np.r_[rng.normal(0.5, 2**0.5, EVENT_COUNT), rng.normal(0, 2**0.5, background_count)]
    data = draw_from_posterior(rng, measured, EVENT_COUNT / len(measured))
    histograms = iteration.unfold_iteratively(data, simulation, iteration_count)[:, 0]
    np.testing.assert_allclose(histograms.sum(axis=1), len(measured))
    expected_fractions = np.diff(ndtr(np.r_[-np.inf, EDGES[1:-1], np.inf] - 0.5))
    total_variation = np.abs(histograms / len(measured) - expected_fractions).sum(axis=1) / 2
    assert total_variation[0] > 0.09
    assert total_variation[-1] < 0.03
