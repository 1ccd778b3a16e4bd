import math

import torch
import zuko
from torch.nn.functional import pad, softplus

from models.splines import RationalQuadraticSpline, count_parameters
from tests.models.bijections import sample_points


def test_real_spline_matches_zuko():
    torch.manual_seed(0)
    parameters = torch.randn(count_parameters(6), 1, 300, dtype=torch.float64)
    x = sample_points((False,), 300)
    widths, heights = (parameters[:12, 0].unflatten(0, (2, 6)).softmax(dim=1) * (1 - 6e-3) + 1e-3).mT
    derivatives = (1e-3 + softplus(parameters[13:18, 0] + math.log(math.expm1(1 - 1e-3)))).T
    reference = zuko.transforms.MonotonicRQSTransform(widths.log(), heights.log(), derivatives.log(), slope=1e-300)
    # zuko compresses its parameters to bound the slopes, so set its knots directly.
    reference.horizontal = 5 * (2 * pad(widths.cumsum(1), (1, 0)) - 1)
    reference.vertical = 5 * (2 * pad(heights.cumsum(1), (1, 0)) - 1)
    reference.derivatives = pad(derivatives, (1, 1), value=1.0)

    y, log_determinant = RationalQuadraticSpline(parameters, torch.tensor([[False]])).forward(x)

    torch.testing.assert_close((y[0], log_determinant), reference.call_and_ladj(x[0]))
