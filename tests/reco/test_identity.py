"""Tests of the random numbers and folds that are derived from event numbers."""

import numpy as np

from reco.identity import draw_uniform, fold_of


def test_random_numbers_are_independent_uniforms():
    numbers = draw_uniform(np.arange(20_000)[:, None], np.arange(3), 1)
    np.testing.assert_allclose(np.sort(numbers.ravel()), np.linspace(0, 1, numbers.size), atol=0.01)
    np.testing.assert_allclose(np.corrcoef(numbers.T), np.eye(3), atol=0.03)


def test_fold_matches_splitmix64_reference():
    # SplitMix64's first output for the seed 0 is 0xE220A8397B1DCDAF.
    assert fold_of(np.array([0]), 2**32)[0] == 0x7B1DCDAF
