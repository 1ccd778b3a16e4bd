"""The combination of the PDF members' sums."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from processors.corrections import pdf_members
from reco.theory import couplings


@given(seed=st.integers(0, 1000), term_count=st.sampled_from([2, 3, 6]))
def test_standard_model_change_is_quadrature_sum(seed, term_count):
    rng = np.random.default_rng(seed)
    member_sums = rng.normal(size=(term_count, 100, 4))
    names = [f"weight_{term}" for term in couplings.TERMS[:term_count]]
    changes = pdf_members.combine_members(member_sums, np.ones((term_count, 4)), names)
    coefficients = couplings.compute_coefficients(1.0, 0.0)[:term_count]
    expected = np.linalg.norm(np.tensordot(coefficients, member_sums, 1), axis=0)
    np.testing.assert_allclose(coefficients @ changes, expected)
    np.testing.assert_allclose(changes[1], np.linalg.norm(member_sums[1], axis=0))


def test_sample_at_another_angle_keeps_signs_of_its_terms():
    changes_of_members = np.random.default_rng(0).normal(size=(100, 1))
    term_weights = np.array([[1.0], [0.0], [1.0], [-1.0], [np.nan]])
    names = ["weight", "weight_even", "weight_odd", "weight_int", "weight_vector"]
    changes = pdf_members.combine_members(term_weights[:, None] * changes_of_members, term_weights, names)
    np.testing.assert_allclose(changes, term_weights * np.linalg.norm(changes_of_members))


def test_columns_keep_nanoaod_precision():
    deviations = np.random.default_rng(0).integers(-2000, 2000, (7, 100)) * 2.0**-15
    np.testing.assert_array_equal(
        pdf_members.decode_member_columns(pdf_members.encode_member_columns(deviations)), deviations
    )
