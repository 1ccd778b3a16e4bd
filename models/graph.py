"""The graph network of arXiv:2405.16499, section 4.2: convolutions over the particles, followed by an MLP."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from models.conditional import ConditionalMLP

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*torch.jit.script", FutureWarning)  # torch-geometric calls it on import
    from torch_geometric.nn.dense import DenseGCNConv


class ConditionalGCN(nn.Module):
    """A graph convolutional network (arXiv:1609.02907) that separates signal from background at a given CP angle.

    Every graph is complete and has the same node count, so torch-geometric's dense layers apply.

    Args:
        node_feature_count: The number of features of each node.
        graph_widths: The widths of the graph convolutions.
        feature_count: The number of event-level features, which are concatenated with the pooled nodes.
        widths: The widths of the fully connected layers before the condition is concatenated.
        joined_widths: The widths of the layers after it.
        dropout: The dropout rate of the fully connected layers.
    """

    def __init__(
        self,
        node_feature_count: int,
        graph_widths: Sequence[int],
        feature_count: int,
        widths: Sequence[int],
        joined_widths: Sequence[int],
        dropout: float,
    ) -> None:
        super().__init__()
        layer_sizes = pairwise((node_feature_count, *graph_widths))
        self.convolutions = nn.ModuleList(DenseGCNConv(*sizes) for sizes in layer_sizes)
        self.joined = ConditionalMLP(graph_widths[-1] + feature_count, widths, joined_widths, dropout)

    def forward(self, nodes: Tensor, adjacency: Tensor, features: Tensor, condition: Tensor) -> Tensor:
        """Return the (N,) signal logits.

        Args:
            nodes: The node features, of shape (N, nodes, node_feature_count).
            adjacency: D^(−1/2) A D^(−1/2), of shape (N, nodes, nodes). A holds the non-negative edge weights, with
                self-loops of weight 1, and D their row sums. Exported ONNX graphs take the same form.
            features: The event-level features, of shape (N, feature_count).
            condition: The CP angle in radians, of shape (N,).
        """
        edge_weights = _recover_edge_weights(adjacency)
        x = nodes
        for index, convolution in enumerate(self.convolutions):
            if index > 0:
                x = x.relu_()
            x = _apply_convolution(convolution, x, edge_weights)
        # The last ReLU commutes with max pooling, and is cheaper after it.
        pooled = _MaxPool.apply(x).relu()
        return self.joined(torch.cat([pooled, features.to(pooled.dtype)], dim=1), condition)


def _apply_convolution(convolution: DenseGCNConv, x: Tensor, edge_weights: Tensor) -> Tensor:
    """Call `convolution` on a graph that already has its self-loops."""
    if not torch.is_autocast_enabled(x.device.type):
        return convolution(x, edge_weights, add_loop=False)
    # A float32 bias would promote the output to float32, which makes a training step about 40% slower.
    bias = convolution.bias.to(torch.get_autocast_dtype(x.device.type))
    return torch.func.functional_call(convolution, {"bias": bias}, (x, edge_weights), {"add_loop": False})


def _recover_edge_weights(adjacency: Tensor) -> Tensor:
    """Return A from D^(−1/2) A D^(−1/2), whose diagonal is 1/D. `DenseGCNConv` always normalises its input itself."""
    sqrt_degree = adjacency.diagonal(dim1=1, dim2=2).rsqrt()
    return adjacency * sqrt_degree[:, :, None] * sqrt_degree[:, None, :]


class _MaxPool(torch.autograd.Function):
    """Max pooling over the nodes, with the gradient of `amax`. Without boolean tensors, it costs a fifth on a CPU."""

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.amax(dim=-2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], x: Tensor) -> tuple[Tensor, int]:
        return _MaxPool.apply(x.movedim(in_dims[0], 0)), 0

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        x, maximum = ctx.saved_tensors
        is_maximum = torch.eq(x, maximum.unsqueeze(-2), out=torch.empty_like(x))
        return is_maximum.mul_(gradient.unsqueeze(-2) / is_maximum.sum(dim=-2, keepdim=True))
