"""The graph network of arXiv:2405.16499 in standard torch-geometric: a `Data` for each event, sparse convolutions."""

import torch

from models.graph import ConditionalGCN  # this also silences the warnings of torch-geometric's import

# isort: split
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, global_max_pool


def build_graphs(nodes, eta, phi, **event_attributes):
    """Return a fully connected graph for each event, whose edge weights are ΔR.

    `eta` and `phi` have shape (events, nodes). Each of `event_attributes` has a row for each event.
    """
    edges = (~torch.eye(nodes.shape[1], dtype=torch.bool)).nonzero().T
    delta_phi = torch.remainder(phi[:, edges[0]] - phi[:, edges[1]] + torch.pi, 2 * torch.pi) - torch.pi
    delta_r = torch.hypot(eta[:, edges[0]] - eta[:, edges[1]], delta_phi)
    return [
        Data(
            x=nodes[index],
            edge_index=edges,
            edge_weight=delta_r[index],
            **{name: values[index : index + 1] for name, values in event_attributes.items()},
        )
        for index in range(len(nodes))
    ]


class SparseGCN(torch.nn.Module):
    """A sparse copy of the convolutions of `dense`, which shares its fully connected head."""

    def __init__(self, dense: ConditionalGCN):
        super().__init__()
        self.convolutions = torch.nn.ModuleList(
            GCNConv(layer.in_channels, layer.out_channels) for layer in dense.convolutions
        )
        self.convolutions.load_state_dict(dense.convolutions.state_dict())
        self.head = dense.joined

    def forward(self, batch, condition):
        node_features = batch.x
        for layer in self.convolutions:
            node_features = layer(node_features, batch.edge_index, batch.edge_weight).relu()
        return self.head(torch.cat([global_max_pool(node_features, batch.batch), batch.features], dim=1), condition)
