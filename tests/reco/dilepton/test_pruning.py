"""The reconstruction with pruned pairings, against the one with all pairings."""

from dataclasses import replace

import numpy as np
import pytest

from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.pruning import PrunedPairings, prune_pairings
from reco.dilepton.reconstruction import reconstruct_events


@pytest.fixture(scope="module")
def ranking(objects: DileptonMeasurement):
    return reconstruct_events(objects, rank_pairings=True).ranking


def shift_events(objects, size):
    """Scale each b jet, and displace the MET, by Gaussian numbers of the relative width `size`."""
    rng = np.random.default_rng(1)
    jets = objects.jets * rng.normal(1, size, objects.jets.shape[1])
    return replace(objects, jets=jets, met=objects.met + rng.normal(0, 200 * size, objects.met.shape))


@pytest.mark.parametrize(("size", "max_kept_fraction"), [(0.002, 0.4), (0.01, 0.5), (0.05, 0.8)])
def test_pruned_reconstruction_matches_exact(objects, ranking, size, max_kept_fraction):
    shifted = shift_events(objects, size)
    pruned = prune_pairings(shifted, ranking, np.arange(len(objects)))
    actual = reconstruct_events(shifted, pruned=pruned)
    expected = reconstruct_events(shifted)
    assert pruned.is_kept[np.isfinite(ranking.log_probability)].mean() < max_kept_fraction
    np.testing.assert_array_equal(actual.jets, expected.jets)
    np.testing.assert_array_equal(actual.roots, expected.roots)
    np.testing.assert_array_equal(actual.events.top, expected.events.top)
    assert np.nanmean(np.abs(actual.score - expected.score)) < size


def test_event_without_nominal_keeps_all_pairings(objects, ranking):
    assert prune_pairings(objects, ranking, np.full(len(objects), -1)).is_kept.all()


def test_event_with_other_jets_keeps_all_possible_pairings(objects, ranking):
    pruned = prune_pairings(objects, ranking, np.roll(np.arange(len(objects)), 1))
    assert pruned.is_kept[np.isfinite(ranking.log_probability)].mean() > 0.9


def test_event_with_no_possible_kept_pairing_is_solved_with_all(objects, ranking):
    is_impossible = np.isneginf(ranking.log_probability)
    assert is_impossible.any()
    actual = reconstruct_events(objects, pruned=PrunedPairings(is_impossible, np.ones(len(objects))))
    np.testing.assert_array_equal(actual.jets, reconstruct_events(objects).jets)
