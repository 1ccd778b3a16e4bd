"""The shortcuts for large models give the results of Newton's method, which small models use."""

from dataclasses import replace

import numpy as np
import pytest

from stats import contours, impacts, intervals
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.row_factors import KAPPA
from tests.stats.models import build_dense_model

MODEL = replace(build_dense_model(56, 30, 4), free={"norm": ["background0"]})


class NewtonLikelihood(Likelihood):
    is_large = False


def draw_counts(kappa, alpha, seed):
    return np.random.default_rng(seed).poisson(MODEL.compute_total_yields(kappa, alpha))


@pytest.mark.parametrize("kappa", [1.0, None])
@pytest.mark.parametrize(("true_kappa", "true_alpha"), [(1.0, 0.0), (1.5, 60.0), (0.3, -30.0), (0.0, 0.0)])
def test_conditional_fits_match_newton(kappa, true_kappa, true_alpha):
    counts = draw_counts(true_kappa, true_alpha, seed=3)
    assert Likelihood(MODEL, counts).is_large
    fits, expected = (
        Fitter(kind(MODEL, counts), kappa).fit_at_angles(np.arange(-90.0, 91, 30))
        for kind in (Likelihood, NewtonLikelihood)
    )
    assert fits.deviance == pytest.approx(expected.deviance, abs=1e-6)
    assert fits.parameters[:, KAPPA] == pytest.approx(expected.parameters[:, KAPPA], abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("counts", [None, draw_counts(1.0, 35.0, seed=5)], ids=["asimov", "poisson"])
def test_intervals_impacts_and_contours_match_newton(counts):
    results = []
    for likelihood in (Likelihood(MODEL, counts), NewtonLikelihood(MODEL, counts)):
        scan = intervals.scan(likelihood)
        surface = contours.compute_surface(likelihood, intervals.scan(likelihood, None))
        results.append((scan, impacts.compute_impacts(likelihood, scan, 10), surface.find_ranges(68)))
    (scan, estimates, ranges), (expected_scan, refits, expected_ranges) = results
    for level in (68, 95):
        assert scan.interval(level) == pytest.approx(expected_scan.interval(level), abs=0.02)
    assert np.array(ranges["kappa"]) == pytest.approx(np.array(expected_ranges["kappa"]), abs=2e-3)
    assert sum(impact.refitted for impact in estimates.values()) == 10
    assert all(impact.refitted for impact in refits.values())
    for name, impact in estimates.items():
        expected = refits[name]
        tolerance = {"abs": 0.11} if impact.refitted else {"abs": 0.5, "rel": 0.25}
        assert impact.alpha_shift_deg == pytest.approx(expected.alpha_shift_deg, **tolerance), name
        assert impact.limit_if_known_deg == pytest.approx(expected.limit_if_known_deg, abs=0.05), name


def test_scaled_likelihood_matches_scaled_model():
    angles = np.array([20.0, 70.0])
    fits = Fitter(Likelihood(MODEL).scale_luminosity(0.1)).fit_at_angles(angles)
    assert fits.deviance == pytest.approx(Fitter(Likelihood(MODEL.scaled(0.1))).fit_at_angles(angles).deviance)
