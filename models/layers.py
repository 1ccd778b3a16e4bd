"""Layers and tensor operations that several networks share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_BYTE_VALUE_COUNT = 256
_INITIAL_LOG_VARIANCE = -9.0


def sample_dropout_mask(shape: Sequence[int], rate: float, *, like: Tensor) -> Tensor:
    """Return a dropout mask with mean 1, with the dtype and device of `like`.

    `rate` is rounded to a multiple of 1/256, so that one 64-bit random number gives eight entries, for speed.
    """
    entry_count = math.prod(shape)
    threshold = min(round(rate * _BYTE_VALUE_COUNT), _BYTE_VALUE_COUNT - 1)
    words = torch.empty((entry_count + 7) // 8, dtype=torch.int64, device=like.device).random_(-(2**63), None)
    random_bytes = words.view(torch.uint8)[:entry_count].view(*shape).to(like.dtype)
    mask = random_bytes.sub_(threshold - 1).clamp_(0, 1)
    return mask.mul_(_BYTE_VALUE_COUNT / (_BYTE_VALUE_COUNT - threshold))


def sum_by_event(values: Tensor, event_index: Tensor, event_count: int) -> Tensor:
    """Return the (event_count, columns) sums of the rows of `values` that have the same `event_index`."""
    sums = values.new_zeros(event_count, values.shape[1])
    if torch.onnx.is_in_onnx_export():
        return sums.scatter_add(0, event_index[:, None].expand_as(values), values)
    if not values.is_cpu:
        return sums.index_put((event_index,), values, accumulate=True)  # unlike `index_add`, in a fixed order
    return sums.index_add_(0, event_index, values)


def repeat_by_event(values: Tensor, event_index: Tensor) -> Tensor:
    """Return the row of `values` for each entry of `event_index`. The gradient is summed in a fixed order."""
    return values.index_select(0, event_index) if values.is_cpu else values[event_index]


class MLP(nn.Module):
    """Fully connected layers, each followed by a ReLU and by dropout."""

    def __init__(self, input_width: int, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        all_widths = (input_width, *widths)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(all_widths))
        self.dropout = dropout
        self.output_width = all_widths[-1]

    def forward(self, x: Tensor) -> Tensor:
        """Map (N, input_width) to (N, output_width)."""
        for layer in self.layers:
            x = layer(x).relu_()
            if self.training and self.dropout:
                x = x * sample_dropout_mask(x.shape, self.dropout, like=x)
        return x


class ColumnLinear(nn.Module):
    """A linear layer whose input has one column for each event, optionally with Bayesian weights.

    With a `prior_log_variance`, each weight is an independent Gaussian, and is sampled in each training step. In
    evaluation mode the weights are at their means, or at the sample that `sample_weights` fixed.
    """

    noise: Tensor | None

    def __init__(
        self, input_width: int, output_width: int, *, prior_log_variance: float | None = None, zero_init: bool = False
    ) -> None:
        super().__init__()
        bound = 0.0 if zero_init else input_width**-0.5
        self.weight = nn.Parameter(torch.empty(output_width, input_width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(output_width, 1))
        self.prior_log_variance = prior_log_variance
        self.noise = None
        if self.is_bayesian:
            self.log_variance = nn.Parameter(torch.full((output_width, input_width), _INITIAL_LOG_VARIANCE))

    @property
    def is_bayesian(self) -> bool:
        return self.prior_log_variance is not None

    def sample_weights(self, generator: torch.Generator | None) -> None:
        """Fix one sample of the weights for evaluation. If `generator` is None, restore their means."""
        if generator is None or not self.is_bayesian:
            self.noise = None
        else:
            self.noise = torch.randn(self.weight.shape, generator=generator).to(self.weight)

    def compute_kl_divergence(self) -> Tensor:
        """Return the Kullback-Leibler divergence of the weights' distribution from their prior."""
        if self.prior_log_variance is None:
            return self.weight.new_zeros(())
        log_ratio = self.log_variance - self.prior_log_variance
        prior_precision = math.exp(-self.prior_log_variance)
        return 0.5 * (log_ratio.exp() + self.weight.square() * prior_precision - 1.0 - log_ratio).sum()

    def forward(self, x: Tensor) -> Tensor:
        """Map (input_width, N) to (output_width, N)."""
        noise = torch.randn_like(self.weight) if self.training and self.is_bayesian else self.noise
        weight = self.weight if noise is None else self.weight + noise * (0.5 * self.log_variance).exp()
        return torch.addmm(self.bias, weight, x)


class AssignmentLayer(nn.Module):
    """The first layer on an assignment's features, which are top 1's, then top 2's, then the shared ones.

    If `tops_exchangeable`, the same weights apply to each top, and the output has two views, one from each top.
    Otherwise it has one view.
    """

    def __init__(
        self, top_feature_count: int, shared_feature_count: int, width: int, *, tops_exchangeable: bool
    ) -> None:
        super().__init__()
        self.view_count = 2 if tops_exchangeable else 1
        self.features_per_view = 2 * top_feature_count // self.view_count
        self.of_top = nn.Linear(self.features_per_view, width, bias=False)
        self.of_shared = nn.Linear(shared_feature_count, width)

    def forward(self, x: Tensor) -> Tensor:
        """Map (assignments, features) to (assignments, view_count, width)."""
        shared_start = self.view_count * self.features_per_view
        top_terms = self.of_top(x[:, :shared_start].unflatten(1, (self.view_count, self.features_per_view)))
        return nn.functional.silu(top_terms + self.of_shared(x[:, shared_start:])[:, None])
