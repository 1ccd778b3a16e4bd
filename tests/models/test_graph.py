import torch

from benchmarks import peers
from inference.learners.classifiers import compute_adjacency
from models.graph import ConditionalGCN


def build_network():
    torch.manual_seed(0)
    network = ConditionalGCN(
        node_feature_count=8, graph_widths=(16, 16, 16), feature_count=5, widths=(16,), joined_widths=(8,), dropout=0.25
    )
    for layer in network.convolutions:
        torch.nn.init.normal_(layer.bias, std=0.2)
    return network.eval()


def test_dense_gcn_matches_sparse_gcn():
    from torch_geometric.data import Batch

    dense = build_network()
    sparse = peers.SparseGCN(dense).eval()
    nodes = torch.randn(30, 11, 8)
    features = torch.randn(30, 5)
    angle = torch.rand(30)
    eta = torch.randn(30, 11)
    phi = (2 * torch.rand(30, 11) - 1) * torch.pi

    dense_logits = dense(nodes, torch.from_numpy(compute_adjacency(eta.numpy().T, phi.numpy().T)), features, angle)
    sparse_logits = sparse(Batch.from_data_list(peers.build_graphs(nodes, eta, phi, features=features)), angle)

    torch.testing.assert_close(dense_logits, sparse_logits)
    torch.testing.assert_close(
        torch.autograd.grad(dense_logits.sum(), dense.convolutions[0].lin.weight),
        torch.autograd.grad(sparse_logits.sum(), sparse.convolutions[0].lin.weight),
    )


def test_forward_calls_every_torch_geometric_layer():
    network = build_network()
    called_types = []
    for layer in network.convolutions:
        layer.register_forward_hook(lambda module, _inputs, _output: called_types.append(type(module).__name__))

    network(torch.randn(2, 11, 8), torch.full((2, 11, 11), 1 / 11), torch.randn(2, 5), torch.zeros(2))

    assert called_types == ["DenseGCNConv"] * 3


def test_bfloat16_gradients_approximate_float32():
    network = build_network()
    inputs = (torch.randn(64, 11, 8), torch.full((64, 11, 11), 1 / 11), torch.randn(64, 5), torch.zeros(64))
    bias = network.convolutions[-1].bias
    (expected,) = torch.autograd.grad(network(*inputs).sum(), bias)

    with torch.autocast("cpu", torch.bfloat16):
        logits = network(*inputs)
    (actual,) = torch.autograd.grad(logits.sum(), bias)

    assert (actual - expected).norm() < 0.1 * expected.norm()
