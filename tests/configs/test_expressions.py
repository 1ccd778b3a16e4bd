"""Tests of users' formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs import expressions


@given(a=st.floats(0.1, 50), b=st.floats(-50, 50))
@pytest.mark.parametrize(
    "formula", ["-a**2 + 3*b/a", "a > 1 and not b > 2 or b == 0", "hypot(a, b) % pi", "abs(b) * (a <= 7)"]
)
def test_formula_matches_python(formula, a, b):
    expected = eval(formula, {"a": a, "b": b, "hypot": np.hypot, "pi": np.pi})
    assert expressions.evaluate_formula(formula, {"a": a, "b": b}) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    "formula", ["a.real", "open('x')", "a[0]", "'a'", "lambda: 1", "a &", "-" * 501, "sqrt(a, a)", ""]
)
def test_unsupported_syntax_is_rejected(formula):
    with pytest.raises(ValueError, match=r"formula|can't be used|unknown function|argument"):
        expressions.check_formula(formula)


@given(a=st.integers(-3, 3), b=st.integers(-3, 3))
@pytest.mark.parametrize("formula", ["-1 < a <= b < 3", "a in (1, b)", "a not in (0, 2) and b != 1"])
def test_chained_comparison_matches_python(formula, a, b):
    assert expressions.evaluate_formula(formula, {"a": a, "b": b}) == eval(formula, {"a": a, "b": b})


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x > 1", np.nan),
        ("not x > 1", np.nan),
        ("where(x > 1, 2, 3)", np.nan),
        ("1 > 0 and x > 1", np.nan),
        ("x > 1 or 1 < 0", np.nan),
        ("isfinite(x) and x > 1", 0),
        ("x > 1 or not isfinite(x)", 1),
        ("where(isfinite(x), x, 3)", 3),
    ],
)
def test_condition_on_nan_is_nan_unless_guarded(formula, expected):
    np.testing.assert_equal(expressions.evaluate_formula(formula, {"x": np.nan}), expected)


def test_exponentially_large_formula_is_rejected():
    with pytest.raises(ValueError, match="nests too many"):
        expressions.check_formula("(0 < " * 40 + "a" + " < 1)" * 40)
