"""Equations 26 and 27 of arXiv:2405.16499."""

from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stats import intervals, summed
from tests.stats.models import build_counting_model


@given(signal=st.floats(0.01, 1e4), background=st.floats(0.1, 1e6), exponent=st.floats(-12, 0))
def test_significance_matches_high_precision_formula(signal, background, exponent):
    error = background * 10**exponent
    with localcontext(prec=80):
        s = Decimal(signal)
        b = Decimal(background)
        variance = Decimal(error) ** 2
        first_term = (s + b) * ((s + b) * (b + variance) / (b * b + (s + b) * variance)).ln()
        second_term = b * b / variance * (1 + variance * s / (b * (b + variance))).ln()
        expected = float((2 * (first_term - second_term)).sqrt())
        expected_without_error = float((2 * ((s + b) * (1 + s / b).ln() - s)).sqrt())
    assert summed.compute_significance(signal, background, error) == pytest.approx(expected, rel=1e-5, abs=1e-7)
    assert summed.compute_significance(signal, background) == pytest.approx(expected_without_error, rel=1e-5)


def test_summed_likelihood_undercovers_for_duplicate_observable():
    """Two copies of one observable double q, so its 68% interval covers as one of 1/√2 standard deviations does."""
    joint_model = build_counting_model(2000.0, 800.0, 10_000.0)
    summed_model = summed.build_summed_model(joint_model.templates, (1, 1))
    assert intervals.compute_expected_q(summed_model, [30.0]) == pytest.approx(
        2 * intervals.compute_expected_q(joint_model, [30.0])
    )
    assert summed.coverage(joint_model.templates, (1, 1), 45.0) == pytest.approx({68: 0.5205, 95: 0.8342}, abs=0.035)


def test_summed_likelihood_undercovers_with_rate_uncertainty():
    templates = build_counting_model(2000.0, 800.0, 10_000.0).templates
    assert summed.coverage(templates, (1,), 45.0, toys=500, rates={"rate": {"background": 1.2}})[95] < 0.2
