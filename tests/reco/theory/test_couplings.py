import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.theory import couplings

KAPPAS = st.floats(0, 3)
ANGLES = st.floats(-180, 180)
# Arbitrary amplitudes for the three couplings, and the terms that they give.
SCALAR = 1.3 + 0.2j
PSEUDOSCALAR = 0.4 - 0.7j
VECTOR = -0.9 + 0.5j
TERMS = np.array(
    [
        abs(SCALAR) ** 2,
        abs(PSEUDOSCALAR) ** 2,
        2 * (SCALAR * PSEUDOSCALAR.conjugate()).real,
        abs(VECTOR) ** 2,
        2 * (SCALAR * VECTOR.conjugate()).real,
        2 * (PSEUDOSCALAR * VECTOR.conjugate()).real,
    ]
)


def compute_reference_rate(kappa, alpha, kappa_v=0.0):
    top_amplitude = kappa * (np.cos(np.radians(alpha)) * SCALAR + np.sin(np.radians(alpha)) * PSEUDOSCALAR)
    return abs(top_amplitude + kappa_v * VECTOR) ** 2


def compute_loop_amplitudes(mass):
    """Return the one-loop amplitudes of a scalar-coupled fermion, a pseudoscalar-coupled fermion and a vector boson."""
    tau = (125 / (2 * mass)) ** 2
    f = np.arcsin(tau**0.5) ** 2
    scalar = 2 * (tau + (tau - 1) * f) / tau**2
    pseudoscalar = 2 * f / tau
    vector = -(2 * tau**2 + 3 * tau + 3 * (2 * tau - 1) * f) / tau**2
    return scalar, pseudoscalar, vector


@given(KAPPAS, ANGLES, st.floats(-2, 2))
def test_coefficients_reproduce_squared_amplitude(kappa, alpha, kappa_v):
    expected = compute_reference_rate(kappa, alpha, kappa_v)
    assert couplings.compute_coefficients(kappa, alpha, kappa_v) @ TERMS == pytest.approx(expected, abs=1e-12)


@given(KAPPAS, ANGLES, st.sampled_from([None, "bb", "gammagamma"]))
def test_factor_derivatives_match_finite_differences(kappa, alpha, decay):
    def compute_values(kappa, alpha):
        return couplings.compute_term_factors(kappa, alpha, decay)[0]

    kappa_derivative = (compute_values(kappa + 1e-5, alpha) - compute_values(kappa - 1e-5, alpha)) / 2e-5
    alpha_derivative = (compute_values(kappa, alpha + 1e-4) - compute_values(kappa, alpha - 1e-4)) / 2e-4
    derivatives = couplings.compute_term_factors(kappa, alpha, decay)[1:]
    np.testing.assert_allclose(derivatives, [kappa_derivative, alpha_derivative], atol=1e-7)


@given(KAPPAS, ANGLES)
def test_factors_without_decay_equal_coefficients(kappa, alpha):
    np.testing.assert_allclose(
        couplings.compute_term_factors(kappa, alpha)[0], couplings.compute_coefficients(kappa, alpha), atol=1e-14
    )


@given(st.floats(0.1, 3), ANGLES)
def test_branching_ratios_match_loop_functions(kappa, alpha):
    scalar_loop, pseudoscalar_loop, _ = compute_loop_amplitudes(172.5)
    _, _, w_loop = compute_loop_amplitudes(80.4)
    cos = np.cos(np.radians(alpha))
    sin = np.sin(np.radians(alpha))
    diphoton_even = cos * (w_loop + kappa * 4 / 3 * scalar_loop)
    diphoton_odd = kappa * sin * 4 / 3 * pseudoscalar_loop
    widths = {
        **dict.fromkeys(couplings.BRANCHING_RATIOS, 1.0),
        **dict.fromkeys(("WW", "ZZ", "Zgamma"), cos**2),
        "gg": kappa**2 * (cos**2 + (sin * pseudoscalar_loop / scalar_loop) ** 2),
        "gammagamma": (diphoton_even**2 + diphoton_odd**2) / (w_loop + 4 / 3 * scalar_loop) ** 2,
    }
    total_width = np.average(list(widths.values()), weights=list(couplings.BRANCHING_RATIOS.values()))
    for decay in ("bb", "gammagamma"):
        expected = couplings.compute_coefficients(kappa, alpha, cos) * widths[decay] / total_width
        np.testing.assert_allclose(
            couplings.compute_term_factors(kappa, alpha, decay)[0], expected, rtol=2e-3, atol=1e-12
        )


@given(st.floats(-30, 30), st.floats(-30, 30), st.floats(500, 3000))
def test_smeft_map_matches_published_equation(f_even, f_odd, scale):
    factor = 246**3 / (2**0.5 * 172.5 * scale**2)
    kappa, alpha = couplings.from_smeft(f_even, f_odd, scale)
    phase = np.radians(alpha)
    assert kappa**2 == pytest.approx((-1 + factor * f_even) ** 2 + (factor * f_odd) ** 2)
    assert np.sin(phase) * (f_even - 1 / factor) == pytest.approx(np.cos(phase) * f_odd, abs=1e-9)
    assert couplings.to_smeft(kappa, alpha, scale) == pytest.approx((f_even, f_odd), abs=1e-9)


def test_zero_wilson_coefficients_give_standard_model():
    assert couplings.from_smeft(0.0, 0.0) == (1, 0)


@given(KAPPAS, ANGLES)
def test_positive_basis_reproduces_any_coupling(kappa, alpha):
    basis_rates = [compute_reference_rate(1, angle) for angle in couplings.POSITIVE_ANGLES]
    expected = compute_reference_rate(kappa, alpha)
    assert couplings.compute_positive_basis_factors(kappa, alpha) @ basis_rates == pytest.approx(expected, abs=1e-12)


@given(st.lists(st.sampled_from([-60, -45, 0, 15, 30, 45, 90]), min_size=3, unique=True))
def test_three_angles_determine_terms(angles):
    rates = [compute_reference_rate(1, angle) for angle in angles]
    np.testing.assert_allclose(couplings.compute_morphing_matrix(angles) @ rates, TERMS[:3], atol=1e-10)


def test_undetermined_terms_are_nan():
    np.testing.assert_array_equal(couplings.compute_morphing_matrix([0, -90]), [[1, 0], [0, 1], [np.nan, np.nan]])
    assert np.isnan(couplings.compute_morphing_matrix([0, 45, 180])).any(axis=1).tolist() == [False, True, True]
