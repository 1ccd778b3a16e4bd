"""Tests of the analytic solver for both neutrinos."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import plain
from reco import solve_dilepton
from tests.reco import generator

MOMENTUM_NAMES = ("lep_plus", "lep_minus", "b", "bbar")
INPUT_NAMES = (*MOMENTUM_NAMES, "met")


def generate_inputs(*, seed=1, count=500, **options):
    """Return the keyword arguments of `solve_dilepton` for exact events, and all true momenta."""
    truth, met = generator.generate_dilepton_events(seed, count, **options)
    return {name: truth[name] for name in MOMENTUM_NAMES} | {"met": met}, truth


def has_true_root(roots, truth):
    """Return whether each event has a root within 1e-6 of both true neutrinos, relative to their energies."""
    errors = [
        np.abs(candidates - truth[name][:, None]).max(-1) / truth[name][:, :1]
        for candidates, name in zip(roots, ("nu", "nubar"), strict=True)
    ]
    return (np.maximum(*errors) < 1e-6).any(axis=1)


def assert_roots_satisfy_constraints(roots, inputs, *, tolerance):
    """Assert that every root meets the mass shells and the MET, relative to the size of their terms."""
    lep_plus, lep_minus, b, bbar, met = (inputs[name][:, None] for name in INPUT_NAMES)
    nu, nubar = roots
    mass_shells = (
        (nu, 0),
        (nubar, 0),
        (nu + lep_plus, 80.4),
        (nubar + lep_minus, 80.4),
        (nu + lep_plus + b, 172.5),
        (nubar + lep_minus + bbar, 172.5),
    )
    residuals = [
        np.abs(plain.compute_minkowski_product(p, p) - mass**2) / (172.5**2 + 1e-6 * p[..., 0] ** 2)
        for p, mass in mass_shells
    ]
    residuals.append(np.abs((nu + nubar)[..., 1:3] - met).max(-1) / (nu + nubar)[..., 0])
    is_root = np.isfinite(nu[..., 0])
    assert (np.isfinite(np.concatenate(roots, axis=-1)) == is_root[..., None]).all()
    assert (nu[is_root][:, 0] > 0).all()
    assert np.max(residuals, axis=0)[is_root].max(initial=0) < tolerance


def build_momenta(spatial_parts, mass):
    return np.column_stack([np.hypot(mass, np.linalg.norm(spatial_parts, axis=1)), spatial_parts])


def to_polar_records(inputs):
    """Convert the solver's inputs to awkward records in (pt, eta, phi, mass)."""
    records = {}
    for name in MOMENTUM_NAMES:
        p = generator.to_vectors(inputs[name])
        records[name] = ak.zip({"pt": p.pt, "eta": p.eta, "phi": p.phi, "mass": p.mass})
    met_x, met_y = inputs["met"].T
    return records | {"met": ak.zip({"pt": np.hypot(met_x, met_y), "phi": np.arctan2(met_y, met_x)})}


@pytest.mark.parametrize("options", [{"pt": 20}, {"pt": 150}, {"pt": 900}, {"m_lepton": 1.777}])
def test_solver_finds_true_neutrinos_without_spurious_roots(options):
    inputs, truth = generate_inputs(count=30_000, **options)
    roots = solve_dilepton(**inputs)
    assert roots[0].shape == roots[1].shape == (30_000, 4, 4)
    assert has_true_root(roots, truth).mean() >= 0.9999
    assert_roots_satisfy_constraints(roots, inputs, tolerance=1e-6)


def test_roots_match_companion_matrix_eigenvalues():
    inputs, _ = generate_inputs(count=20_000)
    inputs["met"] = inputs["met"] + np.random.default_rng(0).normal(0, 25, inputs["met"].shape)
    actual_pz = np.sort(solve_dilepton(**inputs)[0][..., 3], axis=1)
    expected_pz = np.sort(plain.solve_neutrinos(*inputs.values())[0][..., 3], axis=1)
    assert set(np.isfinite(actual_pz).sum(axis=1)) == {0, 2, 4}
    assert np.isclose(actual_pz, expected_pz, rtol=1e-4, atol=1e-3, equal_nan=True).all(axis=1).mean() > 0.9995


def test_mirror_symmetric_events_are_solved():
    inputs, _ = generate_inputs(seed=2, count=2000)
    parity = np.array([1, -1, -1, -1])
    inputs |= {"lep_minus": inputs["lep_plus"] * parity, "bbar": inputs["b"] * parity, "met": np.full((2000, 2), 10.0)}
    roots = solve_dilepton(**inputs)
    assert np.isfinite(roots[0]).any(axis=(1, 2)).mean() > 0.5
    assert_roots_satisfy_constraints(roots, inputs, tolerance=1e-6)


def test_solver_takes_per_event_masses():
    rng = np.random.default_rng(3)
    masses = {"m_top": rng.uniform(150, 400, 333), "m_w": rng.uniform(60, 100, 333)}
    inputs, truth = generate_inputs(count=333, **masses)
    assert has_true_root(solve_dilepton(**inputs, **masses), truth).all()


@given(start=st.integers(0, 99), length=st.integers(0, 99))
def test_roots_are_independent_of_neighbouring_events(start, length):
    inputs, _ = generate_inputs(count=200)
    rows = slice(start, start + length)
    actual = solve_dilepton(**{name: values[rows] for name, values in inputs.items()})
    np.testing.assert_array_equal(actual, np.array(solve_dilepton(**inputs))[:, rows])


def test_roots_are_independent_of_thread_count():
    inputs, _ = generate_inputs(count=25_001)
    np.testing.assert_array_equal(solve_dilepton(**inputs, threads=3), solve_dilepton(**inputs))


@pytest.mark.parametrize("name", INPUT_NAMES)
@pytest.mark.parametrize("factor", [np.nan, np.inf, -np.inf, 1e200, 1e30, 1e12])
def test_non_finite_or_huge_input_has_no_root(name, factor):
    inputs, _ = generate_inputs()
    inputs[name] = inputs[name] * factor
    assert np.isnan(solve_dilepton(**inputs)).all()


@pytest.mark.parametrize("name", MOMENTUM_NAMES)
@pytest.mark.parametrize("factor", [0.0, -1.0])
def test_non_positive_energy_has_no_root(name, factor):
    inputs, _ = generate_inputs()
    inputs[name] = inputs[name] * factor
    assert np.isnan(solve_dilepton(**inputs)).all()


@pytest.mark.parametrize("direction", [1.0, -1.0])
@pytest.mark.parametrize("mass", [0.0, 4.8, 30.0])
def test_collinear_input_has_no_root(direction, mass):
    inputs, _ = generate_inputs(count=5000)
    inputs["b"] = build_momenta(0.7 * direction * inputs["lep_plus"][:, 1:], mass)
    assert np.isnan(solve_dilepton(**inputs)).all()


@given(seed=st.integers(0, 2**32), log_angle=st.floats(-12, 0), log_scale=st.floats(-6, 8))
def test_nearly_degenerate_input_has_no_spurious_root(seed, log_angle, log_scale):
    inputs, _ = generate_inputs(seed=seed, count=1000)
    collinear_part = inputs["lep_plus"][:500, 1:] * np.random.default_rng(seed).normal(size=(500, 1))
    inputs["b"][:500] = build_momenta(collinear_part + 10**log_angle * inputs["b"][:500, 1:], 4.8)
    inputs[INPUT_NAMES[seed % 5]][500:] *= 10**log_scale
    assert_roots_satisfy_constraints(solve_dilepton(**inputs), inputs, tolerance=1e-4)


def test_all_input_types_give_equal_roots():
    inputs, _ = generate_inputs(count=50)
    expected = np.array(solve_dilepton(**inputs))
    for converted_inputs in (
        inputs | {name: generator.to_vectors(inputs[name]) for name in MOMENTUM_NAMES},
        to_polar_records(inputs),
        {name: ak.Array(values) for name, values in inputs.items()},
        {name: values.tolist() for name, values in inputs.items()},
    ):
        actual = np.array(solve_dilepton(**converted_inputs))
        np.testing.assert_allclose(np.sort(actual, axis=2), np.sort(expected, axis=2), rtol=1e-5, atol=1e-4)


def test_missing_awkward_value_has_no_root():
    inputs, _ = generate_inputs(count=50)
    records = to_polar_records(inputs)
    records["lep_plus"] = ak.mask(records["lep_plus"], np.arange(50) != 7)
    nu, _ = solve_dilepton(**records)
    assert np.flatnonzero(np.isnan(nu).all(axis=(1, 2))).tolist() == [7]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"b": np.ones((500, 3))}, r"b must have shape \(N, 4\)"), ({"met": np.ones((499, 2))}, "same events")],
)
def test_wrong_shape_raises_value_error(overrides, message):
    inputs, _ = generate_inputs()
    with pytest.raises(ValueError, match=message):
        solve_dilepton(**(inputs | overrides))
