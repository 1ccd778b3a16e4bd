import pytest
import torch

from models.conditional import ConditionalMLP


@pytest.mark.parametrize(("joined_widths", "changes_ranking"), [((), False), ((32,), True)])
def test_condition_changes_ranking_only_with_joined_layers(joined_widths, changes_ranking):
    torch.manual_seed(0)
    network = ConditionalMLP(feature_count=4, widths=(32, 32), joined_widths=joined_widths, dropout=0.2).eval()
    features = 3 * torch.randn(100, 4)
    logit_difference = network(features, torch.ones(100)) - network(features, torch.zeros(100))
    assert bool(logit_difference.std() > 1e-4) == changes_ranking
