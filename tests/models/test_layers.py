import math

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from models.layers import ColumnLinear, sample_dropout_mask


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.9])
def test_dropout_mask_has_requested_rate_with_unit_mean(rate):
    torch.manual_seed(0)
    mask = sample_dropout_mask((1001, 301), rate, like=torch.ones(1))
    assert float((mask == 0).float().mean()) == pytest.approx(rate, abs=0.005)
    assert float(mask.mean()) == pytest.approx(1, abs=0.02)


def test_kl_divergence_matches_torch_distributions():
    layer = ColumnLinear(4, 3, prior_log_variance=1.0)
    posterior = Normal(layer.weight, (layer.log_variance / 2).exp())
    prior = Normal(0, math.exp(0.5))
    torch.testing.assert_close(layer.compute_kl_divergence(), kl_divergence(posterior, prior).sum())
