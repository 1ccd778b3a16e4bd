"""The compiled loops over jagged arrays, against numpy."""

import numpy as np
import pytest

from reco import kinematics
from reco.arrays import compute_offsets, get_event_indices
from reco.jagged import argsort_lists, find_overlaps


@pytest.mark.parametrize("seed", range(5))
def test_argsort_lists_matches_lexsort(seed):
    rng = np.random.default_rng(seed)
    offsets = compute_offsets(rng.integers(0, 9, 200))
    values = rng.choice([-np.inf, -1.0, 0.0, 0.5, 2.0, np.inf, np.nan], offsets[-1]).astype(np.float32)
    np.testing.assert_array_equal(argsort_lists(values, offsets), np.lexsort((-values, get_event_indices(offsets))))


def test_find_overlaps_matches_all_pairs():
    rng = np.random.default_rng(0)
    event_index = get_event_indices(compute_offsets(rng.integers(0, 7, 100)))
    other_offsets = compute_offsets(rng.integers(0, 3, 100))
    eta, phi = rng.uniform(-np.pi, np.pi, (2, len(event_index)))
    others = rng.uniform(-np.pi, np.pi, (2, other_offsets[-1]))
    is_close = kinematics.compute_delta_r(eta[:, None], phi[:, None], *others) <= 1.5
    expected = (is_close & (event_index[:, None] == get_event_indices(other_offsets))).any(axis=1)
    assert 0 < expected.sum() < len(expected)
    np.testing.assert_array_equal(find_overlaps(eta, phi, event_index, others, other_offsets, 1.5), expected)
