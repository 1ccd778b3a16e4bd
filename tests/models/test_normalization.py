import pytest
import torch

from models.normalization import ConditionalNormalization
from tests.models.bijections import PERIODIC, assert_bijection, perturb_parameters, sample_points


@pytest.mark.parametrize("embedding_width", [0, 64])
def test_normalization_is_bijection_with_correct_jacobian(embedding_width):
    normalization = perturb_parameters(ConditionalNormalization(torch.tensor(PERIODIC)[:, None], embedding_width), 0.05)
    x = sample_points(PERIODIC, 200)
    embedding = torch.randn(embedding_width, 200, dtype=torch.float64)
    estimate = x + 0.3 * torch.randn_like(x)
    normalization.fit_statistics(x, estimate)
    assert_bijection(
        lambda points, indices: normalization(points, estimate[:, indices], embedding[:, indices]),
        lambda y: normalization.inverse(y, estimate, embedding),
        x,
    )
