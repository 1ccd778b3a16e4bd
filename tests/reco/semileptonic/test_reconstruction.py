"""Tests of the classical reconstruction of semileptonic events."""

from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.partons import LOG_PRIOR_COLUMN
from reco.semileptonic.reconstruction import (
    NeutrinoMethod,
    SemileptonicMeasurement,
    SemileptonicResult,
    reconstruct_events,
    solve_neutrino,
)
from tests.reco import generator
from tests.reco.generator import to_vectors

EVENT_COUNT = 40


@pytest.fixture(scope="module")
def objects():
    return generator.simulate_semileptonic_objects(generator.generate_partons(0, EVENT_COUNT), 0)


@pytest.fixture(scope="module")
def result(objects):
    return reconstruct_events(objects)


def generate_w_decay(seed):
    """Return the lepton, the neutrino and the W mass of one event."""
    _, lepton, nu, *_ = generator.generate_partons(seed, 1).momenta
    return lepton.copy(), nu, float(to_vectors((lepton + nu).T).mass[0])


def compute_squared_mass_deviation(tops):
    return sum((np.sqrt(top[0] ** 2 - top[1:] @ top[1:]) - 172.5) ** 2 for top in tops)


@given(seed=st.integers(0, 2**32))
def test_roots_include_true_neutrino(seed):
    lepton, nu, m_w = generate_w_decay(seed)
    roots, _ = solve_neutrino(lepton, nu[1:3].copy(), m_w)
    assert np.abs(roots - nu).max(axis=1).min() < 1e-3 * nu[0]


@given(seed=st.integers(0, 2**32))
def test_roots_put_w_on_shell_for_mismeasured_met(seed):
    lepton, nu, m_w = generate_w_decay(seed)
    roots, scale = solve_neutrino(lepton, 1.7 * nu[1:3], m_w)
    np.testing.assert_allclose([to_vectors((root + lepton).T).mass for root in roots], m_w, rtol=1e-6)
    np.testing.assert_allclose(roots[0, 1:3], scale * 1.7 * nu[1:3])


def test_method_follows_met_scale(result: SemileptonicResult):
    assert set(result.method) == {1, 2, 3}
    np.testing.assert_array_equal(result.met_scale < 0.9, result.method == NeutrinoMethod.MET_SCALED_FURTHER)


def test_chosen_tops_match_brute_force_search(objects: SemileptonicMeasurement, result: SemileptonicResult):
    roots, _ = solve_neutrino(objects.lepton, objects.met, 80.4)
    for event in range(EVENT_COUNT):
        jets = objects.jets[:, objects.offsets[event] : objects.offsets[event + 1]].T
        candidates = [
            (objects.lepton[:, event] + nu + leptonic_b, hadronic_b + jet_1 + jet_2)
            for nu in roots[..., event]
            for leptonic_b, hadronic_b in permutations(objects.b_jets[..., event])
            for jet_1, jet_2 in combinations(jets, 2)
        ]
        expected = min(candidates, key=compute_squared_mass_deviation)
        np.testing.assert_allclose([result.partons.get_top(side)[:, event] for side in (0, 1)], expected)


def test_down_jet_is_softer_in_top_frame(result: SemileptonicResult):
    top = to_vectors(result.partons.get_top(1).T)
    _, down, up = result.partons.get_decay_products(1)
    assert (to_vectors(down.T).boostCM_of_p4(top).E <= to_vectors(up.T).boostCM_of_p4(top).E).all()


def test_listed_priors_sum_to_nearly_one(result: SemileptonicResult):
    totals = np.add.reduceat(np.exp(result.assignments.columns[LOG_PRIOR_COLUMN]), result.assignments.offsets[:-1])
    assert ((totals > 0.85) & (totals < 1.0001)).all()
