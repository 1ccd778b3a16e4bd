"""The network that scores an assignment of b jets. `reco.dilepton.assignment` evaluates its weights in numba."""

import torch
from torch import Tensor, nn


class AssignmentNetwork(nn.Module):
    """A network whose score is invariant under the exchange of the two tops."""

    def __init__(self, feature_count: int, widths: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(feature_count, widths[0])
        self.second = nn.Linear(widths[0], widths[1])
        self.last = nn.Linear(widths[1], 1, bias=False)
        self.dropout = dropout

    def forward(self, top_features: Tensor) -> Tensor:
        """Map each top's features, of shape (…, assignments, 2, feature_count), to (…, assignments) scores."""
        hidden = self.first(top_features).relu().sum(dim=-2)
        if self.training:
            # All assignments of an event share one mask. Otherwise the noise would exceed their differences.
            mask = torch.rand_like(hidden[..., :1, :]) > self.dropout
            hidden = hidden * mask / (1.0 - self.dropout)
        return self.last(self.second(hidden).relu()).squeeze(-1)
