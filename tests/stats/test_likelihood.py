from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stats import toys
from stats.likelihood import Likelihood
from stats.model import Model


@given(
    kappa=st.floats(0.3, 2),
    alpha=st.floats(-180, 180),
    seed=st.integers(0, 1000),
    has_mc_statistics=st.booleans(),
    frozen_errors=st.booleans(),
    phase_in_decays=st.booleans(),
)
def test_gradient_matches_finite_differences(
    full_model: Model, kappa, alpha, seed, has_mc_statistics, frozen_errors, phase_in_decays
):
    model: Model = replace(
        full_model,
        simulation_statistics=has_mc_statistics,
        frozen_errors=frozen_errors,
        phase_in_decays=phase_in_decays,
        rate_rule=("pyhf", "combine")[seed % 2],
    )
    likelihood = Likelihood(
        model, toys.ToyHypothesis.from_couplings(model, 1.0, 0.0).draw_toys(1, np.random.default_rng(seed))
    )
    rng = np.random.default_rng(seed)
    parameters = np.r_[kappa, alpha, rng.normal(size=len(model.constrained_nuisances)), rng.uniform(0.5, 2)]
    steps = 1e-5 * np.eye(len(parameters))
    experiments = np.zeros(len(parameters), int)
    up = likelihood.compute_deviance(parameters + steps, experiments).deviance
    down = likelihood.compute_deviance(parameters - steps, experiments).deviance
    gradient = likelihood.compute_deviance(parameters[None], experiments[:1]).gradient[0]
    np.testing.assert_allclose(gradient, (up - down) / 2e-5, rtol=1e-5, atol=1e-4)


def test_slopes_match_finite_differences(full_model: Model):
    likelihood = Likelihood(full_model)
    parameters = likelihood.nominal + np.random.default_rng(0).uniform(0.2, 0.8, len(likelihood.nominal))
    steps = 1e-5 * np.eye(len(parameters))
    up, down = (likelihood.predict_yields(parameters + step).yields for step in (steps, -steps))
    slopes = likelihood.compute_slopes(likelihood.predict_yields(parameters[None]))[0]
    np.testing.assert_allclose(slopes, (up - down) / 2e-5, rtol=1e-5, atol=1e-5)


def test_non_finite_count_is_rejected(rate_model: Model):
    with pytest.raises(ValueError, match="6 counts"):
        Likelihood(rate_model, [1, 2, 3, 4, 5, np.inf])
