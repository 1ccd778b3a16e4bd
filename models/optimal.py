"""A network that estimates each process's density at an event, and the CP-odd interference.

A density is a sum over the event's assignments, so the network scores each assignment separately and sums them. The
hidden layers take only CP-even features, and the interference is linear in CP-odd ones, so both have exact parity.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from models.layers import AssignmentLayer, sample_dropout_mask, sum_by_event

# Without a bound on each assignment's logit, an event of negative weight would make the loss unbounded below.
_MAX_LOGIT = 12.0


class OptimalNetwork(nn.Module):
    """A multi-class network whose classes are the CP-even signal, the CP-odd signal, and then each background.

    Args:
        top_feature_count: The number of CP-even features of each top.
        shared_feature_count: The number of CP-even features that belong to neither top.
        odd_feature_count: The number of CP-odd features.
        tops_exchangeable: Whether both tops decay alike, and so share their weights.
        class_count: The number of classes.
        widths: The widths of the hidden layers.
        dropout: The dropout rate of the first layer.
    """

    def __init__(
        self,
        top_feature_count: int,
        shared_feature_count: int,
        odd_feature_count: int,
        tops_exchangeable: bool,
        class_count: int,
        widths: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        self.first = AssignmentLayer(
            top_feature_count, shared_feature_count, widths[0], tops_exchangeable=tops_exchangeable
        )
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.last = nn.Linear(widths[-1], class_count)
        # Each class's coefficient of the log prior.
        self.trust = nn.Parameter(torch.full((class_count,), 0.5))
        self.odd_factors = nn.Linear(widths[0], odd_feature_count // self.first.view_count)
        nn.init.zeros_(self.odd_factors.weight)
        nn.init.zeros_(self.odd_factors.bias)
        self.dropout = dropout

    def forward(
        self, even_features: Tensor, odd_features: Tensor, log_prior: Tensor, event_index: Tensor, event_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Score each assignment, and sum over the assignments of each event.

        Args:
            even_features: The CP-even features, of shape (assignments, features).
            odd_features: The CP-odd features, of shape (assignments, odd_feature_count).
            log_prior: The logarithm of each assignment's prior probability, of shape (assignments, 1).
            event_index: The index of each assignment's event, of shape (assignments,).
            event_count: The number of events.

        Returns:
            The (event_count, class_count) logits; the (event_count,) values of artanh(σ_int / (σ_even + σ_odd));
            and the (assignments, class_count) logits.
        """
        views = self.first(even_features)
        hidden = views.sum(dim=1)
        if self.training and self.dropout:
            # All assignments of an event share one mask. Otherwise the noise would exceed their differences.
            mask = sample_dropout_mask((event_count, hidden.shape[1]), self.dropout, like=hidden)
            hidden = hidden * mask.index_select(0, event_index)
        for layer in self.layers:
            hidden = nn.functional.silu(layer(hidden))
        assignment_logits = _MAX_LOGIT * torch.tanh(self.last(hidden).float() / _MAX_LOGIT) + self.trust * log_prior
        densities = assignment_logits.exp()
        signal_density = (densities[:, :1] + densities[:, 1:2]).detach()
        asymmetry = (self.odd_factors(views).flatten(1) * odd_features).sum(dim=1, keepdim=True)
        interference = 0.1 * signal_density * asymmetry
        sums = sum_by_event(torch.cat([densities, interference], dim=1), event_index, event_count)
        event_logits = sums[:, :-1].log()
        event_asymmetry = sums[:, -1] / (sums[:, 0] + sums[:, 1]).detach()
        return event_logits, event_asymmetry, assignment_logits
