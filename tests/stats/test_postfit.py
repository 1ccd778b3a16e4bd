"""The count measures sin²α, with Gaussian uncertainties of 100 events (statistical) and 50 events (systematic)."""

import numpy as np
import pytest

from stats import impacts, intervals, postfit
from stats.likelihood import Likelihood
from stats.model import Model
from tests.stats.models import build_exact_template


@pytest.fixture
def likelihood() -> Likelihood:
    signal = build_exact_template([[4000], [0]], ("even", "odd"))
    background = build_exact_template([8000], shift=[[50], [-50]])
    return Likelihood(Model({"signal": signal, "background": background}), [10_000])


def compute_angle(signal_deficit):
    return np.degrees(np.arcsin(np.sqrt(0.5 + np.array(signal_deficit) / 4000)))


def test_impacts_match_gaussian_approximation(likelihood: Likelihood):
    impact = impacts.compute_impacts(likelihood, intervals.scan(likelihood), 1)["shift"]
    assert (impact.value, impact.error) == pytest.approx((0, 1), abs=1e-3)
    assert impact.alpha_shift_deg == pytest.approx(compute_angle([50, -50]) - 45, abs=0.06)
    assert impact.limit_if_known_deg == pytest.approx(compute_angle(196), abs=0.03)


def test_yields_match_gaussian_approximation(likelihood: Likelihood):
    postfit_yields = postfit.compute_postfit_yields(likelihood, intervals.scan(likelihood).best)
    assert postfit.compute_prefit_yields(likelihood).error == pytest.approx([50], rel=1e-3)
    assert postfit_yields.error == pytest.approx([100], rel=1e-3)
    assert postfit_yields.processes["signal"] == pytest.approx([2000], rel=1e-3)
