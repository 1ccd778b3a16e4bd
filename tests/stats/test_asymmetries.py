import numpy as np
import pytest

from stats import asymmetries
from tests.stats.models import build_curved_model, build_exact_template


def test_weighted_asymmetry_has_unit_gaussian_significance():
    model = build_curved_model()
    rng = np.random.default_rng(0)

    def draw_significances(means):
        """Return the observed and the expected significance of 400 toys."""
        results = [
            asymmetries.measure_asymmetry(model.templates, np.array(model.mirror), rng.poisson(means), weighted=True)
            for _ in range(400)
        ]
        return np.transpose([(result.value / result.error, result.expected / result.error) for result in results])

    # If CP is conserved, a mismodelled background doesn't matter.
    null_significances, _ = draw_significances(model.compute_total_yields() * [3, 3, 0.5, 0.5])
    assert (null_significances.mean(), null_significances.std()) == pytest.approx((0, 1), abs=0.15)
    observed, expected = draw_significances(model.compute_total_yields(1.0, 45.0)).mean(axis=1)
    assert observed == pytest.approx(expected, abs=0.15)
    assert expected == pytest.approx(0.77, abs=0.02)


def test_asymmetry_is_invalid_for_asymmetric_simulation():
    templates = {
        "signal": build_exact_template([[9, 0, 9], [5, 0, 5], [-2, 0, 2]], ("even", "odd", "int")),
        "background": build_exact_template([500, 0, 600]),
    }
    result = asymmetries.measure_asymmetry(templates, asymmetries.SIGN_MIRROR_BINS, np.array([500, 0, 600]))
    assert not result.valid
    assert result.value is None
    assert result.of_signal == pytest.approx(2 / 14)
