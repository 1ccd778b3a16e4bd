import numpy as np
import pytest
from scipy import stats

from stats import contours, intervals
from stats.contours import LikelihoodSurface
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model


def test_surface_boundaries_lie_at_their_critical_values(rate_model: Model):
    likelihood = Likelihood(rate_model.scaled(5, 5))
    profiled_scan = intervals.scan(likelihood, None, wilks=True)
    surface = contours.compute_surface(likelihood, profiled_scan)
    kappa, alpha = np.hstack(surface.find_contour_lines(95))
    contour_deviances = Fitter(likelihood).fit_at_angles(alpha, kappa=kappa).deviance
    np.testing.assert_allclose(contour_deviances, stats.chi2.ppf(0.95, 2), rtol=0.05)
    ends = {name: (ranges[0][0], ranges[-1][1]) for name, ranges in surface.find_ranges(68).items()}
    assert [Fitter(likelihood, end).find_best_fit().deviance for end in ends["kappa"]] == pytest.approx(
        [1, 1], abs=0.04
    )
    assert ends["alpha_deg"] == pytest.approx(profiled_scan.interval(68), abs=0.3)


def test_coupling_ranges_are_split_with_allowed_region():
    """The region is two circles of radius 0.1 around (κ cos α, κ sin α) = (0.6, ±0.8)."""
    kappa = np.linspace(0.5, 1.5, 101)
    alpha = np.linspace(-90, 90, 181)
    couplings = np.outer(kappa, np.exp(1j * np.radians(np.abs(alpha))))
    q = np.abs(couplings - (0.6 + 0.8j)) ** 2 / 0.01
    ranges = LikelihoodSurface(kappa, alpha, q, thresholds=np.ones((len(alpha), 2))).find_ranges(68)
    np.testing.assert_allclose(ranges["kappa_sin_alpha"], [[-0.9, -0.7], [0.7, 0.9]], atol=0.005)
    np.testing.assert_allclose(ranges["kappa_cos_alpha"], [[0.5, 0.7]], atol=0.005)
