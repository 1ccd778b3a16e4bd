"""The fit of the factor exp(λ · f) on a flow's posterior."""

import numpy as np
import pytest

from inference.unfolding.posterior_reweighting import BASIS_SIZE, fit_coefficients


@pytest.mark.slow
def test_fit_recovers_known_coefficients():
    rng = np.random.default_rng(0)
    expected = np.linspace(-0.15, 0.15, BASIS_SIZE)
    centres = rng.normal(size=(BASIS_SIZE, 8000))
    # exp(λ · f) shifts a unit Gaussian by λ.
    truth_basis = centres + rng.normal(expected[:, None], 1, centres.shape)
    draw_basis = centres[..., None] + rng.normal(size=(*centres.shape, 12))
    np.testing.assert_allclose(fit_coefficients(truth_basis, draw_basis, np.ones(8000))[:-1], expected, atol=0.045)
