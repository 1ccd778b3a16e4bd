"""Tests of each observable against an independent implementation with `vector`, on generator truth."""

from collections import Counter

import awkward as ak
import numpy as np
import pytest
import vector

from benchmarks import plain
from reco import FEATURES, OBSERVABLES, DileptonEvents, dilepton_observables
from reco.observables.definition import Parity
from tests.reco import generator

ANTIPARTICLES = {"lep_plus": "lep_minus", "nu": "nubar", "b": "bbar", "top": "antitop"}
ANTIPARTICLES |= {antiparticle: particle for particle, antiparticle in ANTIPARTICLES.items()}


def compute_cosine(a, b):
    return a.to_Vector3D().unit().dot(b.to_Vector3D().unit())


def compute_cross_product(a, b):
    return a.to_Vector3D().cross(b.to_Vector3D())


def build_particles(momenta):
    """Return `momenta` as vectors, with the Higgs boson's b quarks in descending order of pT."""
    particles = {name: generator.to_vectors(components.T) for name, components in momenta.items()}
    is_swapped = particles["higgs_b2"].pt > particles["higgs_b1"].pt
    particles["higgs_b1"] = generator.to_vectors(np.where(is_swapped, momenta["higgs_b2"], momenta["higgs_b1"]).T)
    particles["higgs_b2"] = generator.to_vectors(np.where(is_swapped, momenta["higgs_b1"], momenta["higgs_b2"]).T)
    return particles


def compute_tt_frame_reference(particles):
    tt = particles["top"] + particles["antitop"]
    top, antitop, lep_plus, lep_minus = (
        particles[name].boostCM_of_p4(tt) for name in ("top", "antitop", "lep_plus", "lep_minus")
    )
    lep_plus_rest = lep_plus.boostCM_of_p4(top)
    lep_minus_rest = lep_minus.boostCM_of_p4(antitop)
    k = top.to_Vector3D().unit()
    beam = vector.array({"x": np.zeros(len(k)), "y": np.zeros(len(k)), "z": np.ones(len(k))})
    cos_theta = k.dot(beam)
    normalisation = np.sign(cos_theta) / np.sqrt(1 - cos_theta**2)
    axes = {"k": k, "r": (beam - k * cos_theta) * normalisation, "n": beam.cross(k) * normalisation}

    values = {}
    for name, axis in axes.items():
        values[f"cos_theta_plus_{name}"] = compute_cosine(lep_plus_rest, axis)
        values[f"cos_theta_minus_{name}"] = compute_cosine(lep_minus_rest, -axis)
    for a in axes:
        for b in axes:
            values[f"c_{a}{b}"] = values[f"cos_theta_plus_{a}"] * values[f"cos_theta_minus_{b}"]
    # After the top is rotated onto the z axis, the angle between the leptons is a difference of azimuths.
    rotated_plus, rotated_minus = (lepton.rotateZ(-k.phi).rotateY(-k.theta) for lepton in (lep_plus, lep_minus))
    return values | {
        "c_nk_minus_kn": values["c_nk"] - values["c_kn"],
        "c_nr_minus_rn": values["c_nr"] - values["c_rn"],
        "cos_phi_ll": compute_cosine(lep_plus, lep_minus),
        "cos_phi_ll_top": compute_cosine(lep_plus_rest, lep_minus_rest),
        "cos_theta_star": np.cos(k.theta),
        "abs_cos_theta_star": abs(cos_theta),
        "delta_phi_ll_tt": rotated_minus.deltaphi(rotated_plus),
    }


def compute_lab_frame_reference(particles):
    lep_plus, lep_minus, b, bbar, higgs = (particles[name] for name in ("lep_plus", "lep_minus", "b", "bbar", "higgs"))
    cos_theta_lh = compute_cosine(compute_cross_product(lep_plus, higgs), compute_cross_product(lep_minus, higgs))
    sign = np.sign((b - bbar).to_Vector3D().dot(compute_cross_product(lep_minus, lep_plus)))
    values = {
        "cos_theta_lh": cos_theta_lh,
        "cos_theta_lh_signed": sign * cos_theta_lh,
        "delta_phi_ll": abs(lep_plus.deltaphi(lep_minus)),
    }
    references = {"h": higgs, "L": lep_minus + lep_plus, "D": lep_minus - lep_plus, "S": b + bbar}
    for name, p_1, p_2 in (("ll", lep_minus, lep_plus), ("bb", b, bbar)):
        for a in references:
            for c in references:
                normal_cosine = compute_cosine(compute_cross_product(p_1, p_2), references[a])
                values[f"omega_{name}_{a}{c}"] = normal_cosine * compute_cosine(p_1 - p_2, references[c])
    for name, lepton, b_quark in (("top", lep_plus, b), ("antitop", lep_minus, bbar)):
        top = particles[name]
        values[f"u_{name}"] = lepton.E / (lepton + b_quark).E
        values[f"z_{name}"] = b_quark.E / top.E
        values[f"x_{name}"] = 2 * lepton.E / top.mass
        values[f"x_rest_{name}"] = 2 * lepton.dot(top) / top.mass2
    return values


def compute_kinematic_reference(particles):
    tt = particles["top"] + particles["antitop"]
    systems = particles | {
        "tt": tt,
        "tth": tt + particles["higgs"],
        "ll": particles["lep_plus"] + particles["lep_minus"],
    }
    for jet in ("higgs_b1", "higgs_b2"):
        for top in ("top", "antitop"):
            systems[f"{jet}_{top}"] = particles[jet] + particles[top]
    ht_b = sum(particles[name].pt for name in ("b", "bbar", "higgs_b1", "higgs_b2"))
    neutrinos = particles["nu"] + particles["nubar"]
    values = {
        "ht_b": ht_b,
        "m_eff": ht_b + particles["lep_plus"].pt + particles["lep_minus"].pt,
        "met": neutrinos.pt,
        "phi_met": neutrinos.phi,
    }
    for name, system in systems.items():
        values[f"pt_{name}"] = system.pt
        values[f"eta_{name}"] = system.eta
        values[f"phi_{name}"] = system.phi
        values[f"e_{name}"] = system.E
        values[f"m_{name}"] = system.mass
    return values


@pytest.fixture(scope="module")
def true_momenta(example_branches):
    particles = plain.find_true_particles(ak.Array(example_branches["tth_bb"][0]))
    return {name: plain.to_components(particle) for name, particle in particles.items()}


@pytest.fixture(scope="module")
def actual_values(true_momenta):
    return dilepton_observables(DileptonEvents.from_decay_products(**true_momenta))


@pytest.fixture(scope="module")
def cp_conjugate_values(true_momenta):
    parity_signs = np.array([[1], [-1], [-1], [-1]])
    momenta = {ANTIPARTICLES.get(name, name): momentum * parity_signs for name, momentum in true_momenta.items()}
    return dilepton_observables(DileptonEvents.from_decay_products(**momenta))


@pytest.fixture(scope="module")
def expected_values(true_momenta):
    particles = build_particles(true_momenta)
    return (
        compute_tt_frame_reference(particles)
        | compute_lab_frame_reference(particles)
        | compute_kinematic_reference(particles)
    )


def test_feature_counts_match_paper():
    assert len(FEATURES) == 103
    assert Counter(OBSERVABLES[name].group for name in FEATURES) == {"cp": 39, "low-level": 32, "high-level": 32}


@pytest.mark.parametrize("name", OBSERVABLES)
def test_values_match_reference(actual_values, expected_values, name):
    np.testing.assert_allclose(actual_values[name], expected_values[name], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", OBSERVABLES)
def test_declared_parity_matches_cp_transformation(actual_values, cp_conjugate_values, name):
    if np.allclose(cp_conjugate_values[name], actual_values[name], atol=1e-6):
        expected = Parity.EVEN
    elif np.allclose(cp_conjugate_values[name], -actual_values[name], atol=1e-6):
        expected = Parity.ODD
    else:
        expected = Parity.NONE
    assert OBSERVABLES[name].parity == expected


@pytest.mark.parametrize("name", OBSERVABLES)
def test_histogram_range_contains_most_events(actual_values, name):
    values = actual_values[name]
    assert ((values >= OBSERVABLES[name].low) & (values <= OBSERVABLES[name].high)).mean() > 0.85


def test_interference_shifts_only_odd_observables(example_branches, actual_values):
    branches = example_branches["tth_bb"][0]
    lhe_weights = ak.to_numpy(branches["LHEReweightingWeight"])
    interference = ak.to_numpy(branches["genWeight"]).astype(float) * (lhe_weights[:, 1] - lhe_weights[:, 2])

    def compute_asymmetry_significance(name):
        signed_weights = interference * np.sign(actual_values[name] - np.median(actual_values[name]))
        return abs(signed_weights.sum()) / np.sqrt(signed_weights @ signed_weights)

    even_names = [name for name, observable in OBSERVABLES.items() if observable.parity == Parity.EVEN]
    assert max(map(compute_asymmetry_significance, even_names)) < 3.5
    assert compute_asymmetry_significance("delta_phi_ll_tt") > 5
