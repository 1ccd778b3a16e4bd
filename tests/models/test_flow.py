import math

import pytest
import torch

from models.flow import SplineFlow
from models.layers import ColumnLinear
from tests.models.bijections import PERIODIC, assert_bijection, perturb_parameters, sample_points


@pytest.mark.parametrize("prior_log_variance", [None, 1.0])
@pytest.mark.parametrize("periodic", [PERIODIC, (False,) * 3, (True,) * 2])
@pytest.mark.parametrize("is_affine", [False, True])
def test_flow_is_bijection_with_correct_jacobian(periodic, prior_log_variance, is_affine):
    flow = SplineFlow(
        periodic,
        condition_width=3,
        block_count=3,
        widths=(16, 16),
        bin_count=5,
        prior_log_variance=prior_log_variance,
        is_affine=is_affine,
        is_gated=is_affine,
    )
    perturb_parameters(flow, 0.12)
    for module in flow.modules():
        if isinstance(module, ColumnLinear):
            module.sample_weights(torch.Generator().manual_seed(1))
    x = sample_points(periodic, 200)
    condition = torch.randn(3, 200, dtype=torch.float64)
    assert_bijection(
        lambda points, indices: flow(points, condition[:, indices]), lambda latent: flow.inverse(latent, condition), x
    )


def evaluate_density(angles, real_values, is_affine):
    """Return the density of a fixed random flow on the grid of `angles` × `real_values`."""
    flow = SplineFlow((True, False), condition_width=1, block_count=4, widths=(16,), bin_count=6, is_affine=is_affine)
    perturb_parameters(flow, 0.12)
    grid = torch.cartesian_prod(angles, real_values).T
    with torch.no_grad():
        return flow.compute_log_density(grid, torch.ones_like(grid[:1])).exp().view(len(angles), -1)


@pytest.mark.slow
@pytest.mark.parametrize("is_affine", [False, True])
def test_density_integrates_to_one(is_affine):
    torch.manual_seed(0)
    step_count = 400
    angle_step = 2 * math.pi / step_count
    angles = (torch.arange(step_count, dtype=torch.float64) + 0.5) * angle_step - math.pi
    density = evaluate_density(angles, torch.linspace(-8, 8, step_count + 1, dtype=torch.float64), is_affine)
    assert float(density.sum()) * angle_step * (16 / step_count) == pytest.approx(1, abs=1e-3)
    marginal = density.sum(dim=1)
    assert marginal.max() > 1.3 * marginal.min()


@pytest.mark.parametrize("is_affine", [False, True])
def test_density_is_continuous_at_periodic_boundary(is_affine):
    torch.manual_seed(0)
    angles = torch.tensor([-math.pi + 1e-9, math.pi - 1e-9], dtype=torch.float64)
    lower, upper = evaluate_density(angles, torch.linspace(-8, 8, 401, dtype=torch.float64), is_affine)
    torch.testing.assert_close(lower, upper, rtol=1e-5, atol=1e-12)
