"""Tests of the parton-level and diphoton observables of arXiv:2308.00027."""

import numpy as np

from reco.observables import diphoton_observables, parton_level_observables
from reco.observables.definition import Parity
from reco.partons import Partons
from tests.reco import generator
from tests.reco.generator import flip_components, to_vectors

# The rows of `Partons.momenta` that each symbol in an observable's name sums.
PARTICLE_ROWS = {"l": [1], "nu": [2], "bl": [0], "wl": [1, 2], "d": [4], "u": [5], "bh": [3], "wh": [4, 5]}


def test_parton_observables_match_vector():
    events = generator.generate_partons(4, 200)
    top_1 = to_vectors(events.get_top(0).T)
    top_2 = to_vectors(events.get_top(1).T)
    tt = top_1 + top_2
    top_in_tt = top_1.boostCM_of_p4(tt)
    # The closed form of Collins and Soper, which for unequal masses gives the momentum along their axis.
    light_cone_product = (top_1.E + top_1.pz) * (top_2.E - top_2.pz) - (top_1.E - top_1.pz) * (top_2.E + top_2.pz)
    expected = {
        "theta_cs": np.arccos(light_cone_product / (2 * tt.Mt) / top_in_tt.p),
        "delta_eta_tt": abs(top_1.eta - top_2.eta),
        "m_tt": tt.mass,
        "delta_phi_tt": abs(top_1.deltaphi(top_2)),
        "b4": top_1.costheta * top_2.costheta,
    }
    axis = top_in_tt.to_3D()
    for a, b in parton_level_observables.DECAY_PRODUCT_PAIRS:
        pair = [events.momenta[PARTICLE_ROWS[symbol]].sum(axis=0) for symbol in (a, b)]
        matrices = np.transpose([events.get_top(1), events.get_top(0), *pair], (2, 0, 1))
        expected[f"o_{a}_{b}"] = np.linalg.det(matrices) / 172.5**4  # eq. 17
        p_a, p_b = (to_vectors(momentum.T).boostCM_of_p4(tt).to_3D() for momentum in pair)
        sign = np.sign(axis.dot(p_a.cross(p_b)))
        expected[f"sin_delta_phi_{a}_{b}"] = np.sin(sign * axis.cross(p_a).deltaangle(axis.cross(p_b)))  # eq. 19
    actual = parton_level_observables.compute_parton_observables(events)
    for name, expected_values in expected.items():
        np.testing.assert_allclose(actual[name], expected_values, atol=1e-6, err_msg=name)


def test_diphoton_observables_have_declared_parity():
    events = generator.generate_partons(5, 100)
    photons = generator.simulate_semileptonic_objects(events, 0).photons
    original = diphoton_observables.compute_diphoton_observables(events, photons)
    mirrored = diphoton_observables.compute_diphoton_observables(
        Partons(flip_components(events.momenta)), flip_components(photons)
    )
    for name, observable in diphoton_observables.OBSERVABLES.items():
        sign = {Parity.EVEN: 1, Parity.ODD: -1}.get(observable.parity)
        if sign:
            np.testing.assert_allclose(mirrored[name], sign * original[name], atol=1e-7, err_msg=name)
