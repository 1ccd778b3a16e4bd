import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from stats import minimiser, toys
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model
from stats.row_factors import KAPPA, NUISANCES
from tests.stats.models import build_exact_template


def draw_toy_likelihood(model: Model, seed, *, alpha=0.0, toy_count=1) -> Likelihood:
    return Likelihood(
        model, toys.ToyHypothesis.from_couplings(model, 1.0, alpha).draw_toys(toy_count, np.random.default_rng(seed))
    )


@pytest.mark.parametrize("kappa", [1.0, None])
def test_profile_matches_brute_force_fit(rate_model: Model, kappa):
    likelihood = draw_toy_likelihood(rate_model, seed=1)
    counts = likelihood.data.counts[0]
    counts[2] = 0

    def compute_deviance(parameters):
        pulls = parameters[1:5]
        bin_pulls = parameters[5:]
        pulls_by_name = dict(zip(rate_model.rates, pulls, strict=True))
        yields = np.zeros(6)
        variances = np.zeros(6)
        for process, template in rate_model.templates.items():
            factor = np.prod([rates.get(process, 1) ** pulls_by_name[name] for name, rates in rate_model.rates.items()])
            process_yields, process_variances = template.compute_yields_and_variances(kappa or parameters[0], 50.0)
            yields += factor * process_yields
            variances += factor**2 * process_variances
        means = yields + bin_pulls * variances**0.5
        log_ratios = stats.poisson.logpmf(counts, means) - stats.poisson.logpmf(counts, counts)
        constraints = ((pulls - likelihood.data.auxiliary[0]) ** 2).sum()
        bin_constraints = ((bin_pulls - likelihood.data.bin_auxiliary[0]) ** 2).sum()
        return -2 * log_ratios.sum() + constraints + bin_constraints

    expected = optimize.minimize(compute_deviance, np.r_[1, np.zeros(10)], method="BFGS", jac="3-point").fun
    assert Fitter(likelihood, kappa).fit_at_angles(50.0).deviance[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@given(kappa=st.floats(0.3, 3), alpha=st.floats(-179, 179), with_th=st.booleans())
def test_best_fit_recovers_asimov_couplings(rate_model: Model, full_model: Model, kappa, alpha, with_th):
    model = full_model.scaled(10) if with_th else rate_model
    true_alpha = alpha if with_th else alpha / 2
    best_fit = Fitter(Likelihood(model, model.compute_total_yields(kappa, true_alpha)), None).find_best_fit()
    assert best_fit.kappa == pytest.approx(kappa, abs=5e-3)
    assert best_fit.alpha == pytest.approx(true_alpha, abs=0.5)
    assert best_fit.deviance < 1e-5


@pytest.mark.parametrize("kappa", [1.0, None])
@pytest.mark.parametrize("seed", range(3))
def test_best_fit_matches_multistart_minuit(full_model: Model, kappa, seed):
    likelihood = draw_toy_likelihood(full_model, seed, alpha=50.0 * seed)
    rng = np.random.default_rng(seed)
    is_fixed = np.zeros(len(likelihood.nominal), bool)
    is_fixed[KAPPA] = kappa is not None
    starts = [
        np.r_[kappa or rng.uniform(0.2, 3), angle, likelihood.nominal[NUISANCES]] for angle in range(-170, 180, 45)
    ]
    expected = min(minimiser.run_minuit(likelihood, start, is_fixed).deviance[0] for start in starts)
    assert Fitter(likelihood, kappa).find_best_fit().deviance == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("odd_shift", [0.0, 0.5, -0.5])
def test_one_sided_shape_reaches_lower_of_two_minima(odd_shift):
    shift = [[10 + odd_shift, 8 * odd_shift], [10 - odd_shift, -8 * odd_shift]]
    likelihood = Likelihood(Model({"b": build_exact_template([100, 100], one_sided=shift)}), [125, 103])
    parameters = np.c_[np.ones(8001), np.zeros(8001), np.linspace(-4, 4, 8001)]
    expected = likelihood.compute_deviance(parameters, np.zeros(8001, int)).deviance.min()
    for initial_pull in (-2.0, 0.0, 2.0):
        fit = Fitter(likelihood).fit_from_starts(np.array([[1.0, 0.0, initial_pull]]), np.zeros(1, int))
        assert fit.deviance[0] == pytest.approx(expected, abs=1e-5)


def test_free_factor_is_count_ratio_bounded_at_zero():
    model = Model({"a": build_exact_template([10, 0]), "b": build_exact_template([5, 20])}, free={"free": ["a"]})
    fits = Fitter(Likelihood(model, [[30, 20], [2, 20], [0, 0]])).fit_at_angles(0.0, np.arange(3))
    np.testing.assert_allclose(fits.parameters[:, 2], [2.5, 0, 0], atol=1e-3)


def test_fits_converge_for_sparse_toys(full_model: Model):
    likelihood = draw_toy_likelihood(full_model.scaled(0.002), seed=0, toy_count=20)
    global_deviances = Fitter(likelihood, None).find_global_minima().deviance
    assert (global_deviances <= Fitter(likelihood).fit_at_angles(20.0, np.arange(20)).deviance + 1e-6).all()
