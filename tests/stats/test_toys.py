import numpy as np
import pytest
from scipy import stats

from stats import intervals, toys
from stats.likelihood import Likelihood
from tests.stats.models import build_counting_model


def map_in_reverse(function, items):
    return [function(item) for item in items[::-1]][::-1]


@pytest.mark.slow
def test_thresholds_at_boundary_follow_feldman_cousins():
    """With a Gaussian measurement of sin²α, the 95% interval at the boundary ends at 1.96σ, and q(0) is a half χ²."""
    likelihood = Likelihood(build_counting_model(2000.0, 800.0, 40_000.0))
    scan = intervals.scan(likelihood)
    calibrated_scan = toys.calibrated(likelihood, scan, 1.0, 2000, map_=map_in_reverse)
    boundary_thresholds = calibrated_scan.thresholds[np.abs(calibrated_scan.alpha).argmin()]
    np.testing.assert_allclose(boundary_thresholds, stats.norm.ppf([0.6827, 0.95]) ** 2, atol=0.35)
    assert calibrated_scan.interval(95) == pytest.approx(scan.interval(95), abs=1.0)
