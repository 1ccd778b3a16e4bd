import numpy as np
import pytest
from scipy import optimize, stats

from stats import intervals
from stats.likelihood import Likelihood
from stats.model import Model
from tests.stats.models import build_counting_model


@pytest.mark.parametrize("luminosity", [1.0, 1e4])
def test_counting_interval_matches_closed_form(luminosity):
    model = build_counting_model(200.0, 80.0, 1000.0)
    n = 1200.0 * luminosity
    threshold = stats.chi2.ppf(0.95, 1)
    mean = optimize.brentq(lambda nu: 2 * (nu - n + n * np.log(n / nu)) - threshold, 0.8 * n, n)
    limit = np.degrees(np.arcsin(np.sqrt((n - mean) / (120 * luminosity))))
    assert intervals.expected(model, luminosity=luminosity).interval(95) == pytest.approx((-limit, limit), rel=1e-3)
    assert intervals.compute_expected_q(model, [limit], luminosity=luminosity) == pytest.approx(threshold)


def test_interval_is_full_range_without_sensitivity():
    assert intervals.expected(build_counting_model(200.0, 80.0, 1000.0), None).interval(95) == (-90, 90)


def test_scan_finds_narrow_ranges_of_both_signs():
    model = build_counting_model(200.0, 80.0, 1000.0).scaled(1e6)
    ranges = intervals.scan(Likelihood(model, model.compute_total_yields(1.0, 40.4))).find_allowed_ranges(95)
    np.testing.assert_allclose(np.mean(ranges, axis=1), [-40.4, 40.4], atol=0.01)
    assert np.diff(ranges).max() < 0.1


def test_scan_covers_full_circle_with_th(full_model: Model):
    scan = intervals.scan(Likelihood(full_model.scaled(30, 30), full_model.scaled(30).compute_total_yields(1.0, 150.0)))
    assert (scan.alpha[0], scan.alpha[-1]) == (-180, 180)
    assert scan.best.alpha == pytest.approx(150, abs=0.1)
    assert np.interp(-30, scan.alpha, scan.q) > 0.3  # with tt̄H alone, it would be 0
