"""The classifier of arXiv:2405.16499, section 4.1, which is conditioned on the CP angle."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.layers import MLP


class ConditionalHead(nn.Module):
    """The layers that concatenate the condition with an event's embedding, and output the signal logit.

    With empty `widths` this is the paper's form, in which the condition only adds a constant to the logit.
    """

    def __init__(self, embedding_width: int, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.condition = nn.Linear(1, embedding_width)
        self.joined = MLP(2 * embedding_width, widths, dropout)
        self.last = nn.Linear(self.joined.output_width, 1)

    def forward(self, embedding: Tensor, condition: Tensor) -> Tensor:
        """Map the (N, embedding_width) `embedding` and the (N,) `condition` to (N,) logits in float32."""
        concatenated = torch.cat([embedding, self.condition(condition[:, None])], dim=1)
        return self.last(self.joined(concatenated))[:, 0].float()


class ConditionalMLP(nn.Module):
    """A multilayer perceptron that separates signal from background at a given CP angle.

    Args:
        feature_count: The number of input features.
        widths: The widths of the layers before the condition is concatenated.
        joined_widths: The widths of the layers after it.
        dropout: The dropout rate of every hidden layer.
    """

    def __init__(self, feature_count: int, widths: Sequence[int], joined_widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.body = MLP(feature_count, widths, dropout)
        self.head = ConditionalHead(widths[-1], joined_widths, dropout)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        """Map (N, feature_count) `features` and the (N,) `condition`, the angle in radians, to (N,) logits."""
        return self.head(self.body(features), condition)
