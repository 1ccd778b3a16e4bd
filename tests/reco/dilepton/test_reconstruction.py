"""Tests of the full dilepton reconstruction."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from benchmarks import plain
from reco import Calibration, kinematics, reconstruct_dilepton
from reco.dilepton import calibration
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.reconstruction import reconstruct_events
from reco.identity import fold_of
from tests.reco import generator
from tests.reco.generator import flip_components

EVERY_METHOD = pytest.mark.parametrize("method", ["posterior", "likelihood"])


def generate_inputs(**options):
    """Return the positional arguments of `reconstruct_dilepton` for 300 exact events."""
    momenta, met = generator.generate_dilepton_events(5, 300, **options)
    b_jets = np.stack([momenta[name] for name in ("b", "bbar", "higgs_b1", "higgs_b2")], axis=1)
    return momenta["lep_plus"], momenta["lep_minus"], b_jets, met


def to_awkward_lists(jets):
    return ak.zip({name: ak.from_regular(jets[..., index]) for index, name in enumerate(("E", "px", "py", "pz"))})


def test_posterior_matches_numpy_reference(objects: DileptonMeasurement):
    subset = objects.take(np.arange(800))
    result = reconstruct_events(subset)
    expected_events, expected_jets = plain.reconstruct_events(subset)
    np.testing.assert_array_equal(result.solved, np.isfinite(expected_events.nu[0]))
    assert (result.jets[:2] == expected_jets).all(axis=0)[result.solved].mean() > 0.995
    is_close = np.isclose(result.events.top, expected_events.top, rtol=1e-4, atol=1e-2).all(axis=0)
    assert is_close[result.solved].mean() > 0.99


@EVERY_METHOD
def test_nearly_all_events_are_solved_on_shell(objects: DileptonMeasurement, method):
    result = reconstruct_events(objects, method)
    events = result.events.take(result.solved)
    assert result.solved.mean() > 0.975
    for momentum, expected_mass in (
        (events.top, 172.5),
        (events.antitop, 172.5),
        (events.top - events.b, 80.4),
        (events.antitop - events.bbar, 80.4),
    ):
        np.testing.assert_allclose(kinematics.get_mass(momentum), expected_mass, atol=1e-4)
    assert kinematics.get_mass(events.nu).max() < 0.05


@EVERY_METHOD
def test_threaded_shuffled_subset_gives_identical_results(objects: DileptonMeasurement, method):
    rows = np.random.default_rng(0).permutation(len(objects))[:700]
    expected = reconstruct_events(objects, method)
    actual = reconstruct_events(objects.take(rows), method, threads=3)
    np.testing.assert_array_equal(actual.score, expected.score[rows])
    np.testing.assert_array_equal(actual.events.top, expected.events.top[:, rows])


def test_posterior_commutes_with_cp(objects: DileptonMeasurement):
    cp_image = replace(
        objects,
        lep_plus=flip_components(objects.lep_minus),
        lep_minus=flip_components(objects.lep_plus),
        jets=flip_components(objects.jets),
        other_jets=flip_components(objects.other_jets),
        met=-objects.met,
    )
    expected = reconstruct_events(objects).events.top
    actual = flip_components(reconstruct_events(cp_image).events.antitop)
    assert np.isclose(expected, actual, rtol=1e-4, atol=1e-2, equal_nan=True).all(axis=0).mean() > 0.998


def test_replacing_a_fold_changes_only_its_events(objects: DileptonMeasurement):
    folds = calibration.load_bundled_calibration().folds
    original = reconstruct_events(objects)
    modified = reconstruct_events(objects, calibration=Calibration((folds[1], *folds[1:])))
    has_changed = original.solved & (original.score != modified.score)
    assert set(fold_of(objects.event, len(folds))[has_changed]) == {0}


def test_reconstruct_dilepton_takes_per_event_masses():
    m_top = np.linspace(165, 180, 300)
    result = reconstruct_dilepton(*generate_inputs(m_top=m_top), m_top=m_top)
    assert (result.jets[:2].T == [0, 1]).all(axis=1).mean() > 0.4  # one in twelve by chance
    np.testing.assert_allclose(kinematics.get_mass(result.events.top)[result.solved], m_top[result.solved])


def test_awkward_inputs_match_numpy_inputs():
    m_top = np.linspace(165, 180, 300)
    lep_plus, lep_minus, b_jets, met = generate_inputs(m_top=m_top)
    expected = reconstruct_dilepton(lep_plus, lep_minus, b_jets, met, m_top=m_top)
    actual = reconstruct_dilepton(
        generator.to_vectors(lep_plus), ak.Array(lep_minus), to_awkward_lists(b_jets), met, m_top=m_top
    )
    np.testing.assert_array_equal(actual.events.top, expected.events.top)


def test_events_with_three_jets_are_unsolved():
    lep_plus, lep_minus, b_jets, met = generate_inputs()
    assert not reconstruct_dilepton(lep_plus, lep_minus, to_awkward_lists(b_jets)[:, :3], met).solved.any()


def test_empty_input_gives_empty_result():
    lep_plus, lep_minus, b_jets, met = generate_inputs()
    assert len(reconstruct_dilepton(lep_plus[:0], lep_minus[:0], to_awkward_lists(b_jets)[:0], met[:0]).solved) == 0


@EVERY_METHOD
@pytest.mark.parametrize("factor", [np.nan, np.inf, 1e30, 0.0])
def test_only_degenerate_events_become_unsolved(method, factor):
    inputs = generate_inputs()
    original = reconstruct_dilepton(*inputs, method=method)
    for event, momenta in enumerate(inputs[:3]):
        momenta[event] *= factor
    modified = reconstruct_dilepton(*inputs, method=method)
    assert not modified.solved[:3].any()
    assert (modified.jets[:, :3] == -1).all()
    np.testing.assert_array_equal(modified.events.top[:, 3:], original.events.top[:, 3:])
