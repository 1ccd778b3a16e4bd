from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from stats import hypotheses
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model
from tests.stats.models import build_counting_model, build_curved_model


def test_discovery_significance_matches_closed_form():
    result, strength = hypotheses.run_discovery_test(Likelihood(build_counting_model(30.0, 10.0, 100.0), [145]))
    assert result.significance == pytest.approx(np.sqrt(2 * (145 * np.log(1.45) - 45)), rel=1e-4)
    assert strength == pytest.approx(1.5, rel=1e-4)
    assert result.p_value == pytest.approx(stats.norm.sf(result.significance))


def test_discovery_p_value_is_half_for_deficit():
    result, _ = hypotheses.run_discovery_test(Likelihood(build_counting_model(30.0, 10.0, 100.0), [90]))
    assert result.p_value == pytest.approx(0.5)


def test_cp_odd_significance_matches_closed_form():
    likelihood = Likelihood(build_counting_model(600.0, 200.0, 1000.0))
    result = hypotheses.run_cp_odd_test(likelihood, Fitter(likelihood).find_best_fit(), 1.0)
    assert result.significance == pytest.approx(np.sqrt(2 * (1600 * np.log(1600 / 1200) - 400)))


def test_cp_odd_p_value_is_bound_if_no_toy_is_as_extreme():
    likelihood = Likelihood(build_counting_model(600.0, 200.0, 1000.0))
    result = hypotheses.run_cp_odd_test(likelihood, Fitter(likelihood).find_best_fit(), 1.0, toy_count=200)
    assert result.p_value == 1 / 201
    assert result.is_bound


def test_goodness_of_fit_follows_chi_square_for_large_counts():
    model: Model = replace(build_curved_model(100), rates={})
    likelihood = Likelihood(model, model.compute_total_yields(1.0, 40.0) + np.array([500, -500, -300, 300]))
    best_fit = Fitter(likelihood, None).find_best_fit()
    p_value = hypotheses.compute_goodness_of_fit(likelihood, best_fit, toy_count=1000)
    assert p_value == pytest.approx(stats.chi2.sf(best_fit.deviance, 2), abs=0.04)
