"""The optimisers, against those of torch."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from configs.networks import TrainingHyperparameters
from inference.training import optimiser
from inference.training.optimiser import ScheduledOptimiser

LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.3


def build_network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(12, 20), nn.Tanh(), nn.Linear(20, 9), nn.Tanh(), nn.Linear(9, 1))


def create_options(name):
    return TrainingHyperparameters(
        optimiser=name, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY, schedule="constant"
    )


def create_torch_optimisers(name, network):
    weights = [layer.weight for layer in network[::2]]
    biases = [layer.bias for layer in network[::2]]
    rates = {"lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}
    optimisers = [torch.optim.Adam(biases, LEARNING_RATE)]
    if name != "muon":
        return [*optimisers, (torch.optim.Adam if name == "adam" else torch.optim.AdamW)(weights, **rates)]
    muon = torch.optim.Muon(
        weights[:2], momentum=0.9, ns_steps=optimiser._NEWTON_SCHULZ_STEPS, adjust_lr_fn="match_rms_adamw", **rates
    )
    return [*optimisers, muon, torch.optim.AdamW(weights[2:], **rates)]


# torch's Muon orthogonalises in bfloat16.
@pytest.mark.parametrize(("name", "tolerance"), [("adam", 1e-4), ("adamw", 1e-4), ("muon", 0.05)])
def test_updates_match_torch(name, tolerance):
    initial = build_network(0)
    network = deepcopy(initial)
    expected = deepcopy(initial)
    scheduled_optimiser = ScheduledOptimiser([network], create_options(name))
    torch_optimisers = create_torch_optimisers(name, expected)
    for x in torch.randn(8, 64, 12):
        scheduled_optimiser.minimise_loss((network(x)[:, 0] - x[:, 0].square()).square().mean(), 0.5)
        expected.zero_grad()
        (expected(x)[:, 0] - x[:, 0].square()).square().mean().backward()
        for torch_optimiser in torch_optimisers:
            torch_optimiser.step()
    for start, actual, reference in zip(initial.parameters(), network.parameters(), expected.parameters(), strict=True):
        assert (actual - reference).norm() < tolerance * (reference - start).norm()


def test_gradient_is_clipped_for_each_network():
    stacked = ScheduledOptimiser([build_network(0), build_network(1)], create_options("adamw"), clips_gradients=True)
    loss = (stacked.parameters["4.bias"][:, 0] * torch.tensor([3.0, 500.0])).sum()
    torch.testing.assert_close(stacked.compute_gradient(loss).norm(dim=1), torch.tensor([3.0, 10.0]))


def test_frozen_parameter_is_unchanged():
    network = build_network(0)
    expected = network[0].weight.requires_grad_(False).clone()
    ScheduledOptimiser([network], create_options("adamw")).minimise_loss(network(torch.ones(12)).sum(), 0.5)
    assert torch.equal(network[0].weight, expected)
