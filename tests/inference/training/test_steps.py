"""Padded, batched and graph-captured steps, against plain steps of one network on the CPU."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from inference.learners.base import SIGNAL
from inference.training.cross_validation import prepare_learner
from inference.training.steps import Trainer, create_trainer
from inference.training.training_dataset import TrainingDataset
from tests.inference.gaussian_problem import DEVICES

pytestmark = pytest.mark.slow
# Without random numbers, so that the trainers' steps are comparable.
OPTION_CHANGES = {
    "mlp": {"dropout": 0, "angles": (30,)},
    "gcn": {"dropout": 0, "angles": (30,)},
    "optimal": {"dropout": 0},
    "unfolded": {"bayesian": "none"},
}


class HostOperandRecorder(TorchDispatchMode):
    """Records the operators that copy a CPU tensor to the device, or that take one which is not a scalar."""

    def __init__(self):
        super().__init__()
        self.operator_names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        host_operands = [value for value in args if isinstance(value, torch.Tensor) and value.is_cpu]
        is_transfer = host_operands and "copy" in str(operator) and not result.is_cpu
        if is_transfer or any(value.ndim for value in host_operands):
            self.operator_names.add(str(operator))
        return result


@pytest.fixture(autouse=True)
def single_thread():
    """Training uses one thread. With more, these small operations wait for each other on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def run_two_passes(trainer, shard, orders):
    """Return each network's summed losses in two training passes and in an evaluation."""
    losses = [trainer.train_on_shard(shard, orders, progress) for progress in ((0.1, 0.3), (0.3, 0.5))]
    return np.array([*losses, trainer.sum_losses(shard, orders)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network_count", [1, 3])
@pytest.mark.parametrize("name", OPTION_CHANGES)
def test_losses_match_plain_trainer(small_store, quick_settings, name, network_count, device):
    dataset = TrainingDataset.from_store(small_store, quick_settings)
    changes = OPTION_CHANGES[name] | {"batch": 40, "learning_rate": 1e-3}
    learner = prepare_learner(dataset, quick_settings.networks[name].model_copy(update=changes))
    shard = learner.build_labelled_inputs(dataset.read_first_events(learner, SIGNAL, 200), SIGNAL)
    generator = np.random.default_rng(0)
    orders = [generator.permutation(len(shard))[:count] for count in (119, 85, 101)[:network_count]]
    torch.manual_seed(0)
    networks = [learner.build_network() for _ in orders]
    for network, order in zip(networks, orders, strict=True):
        learner.initialise_network(network, shard.take_events(order))

    expected = [
        run_two_passes(Trainer(learner, [deepcopy(network)], [len(order)]), shard, [order])
        for network, order in zip(networks, orders, strict=True)
    ]
    trainer = create_trainer(learner, [network.to(device) for network in networks], [len(order) for order in orders])
    actual = run_two_passes(trainer, shard.to(device), orders)
    np.testing.assert_allclose(actual, np.hstack(expected), rtol=2e-4)
    assert not np.allclose(actual[0], actual[2], rtol=2e-3)


@pytest.mark.parametrize("name", OPTION_CHANGES)
def test_batched_step_reads_nothing_from_device(small_store, quick_settings, name, monkeypatch):
    """A CUDA graph can't capture a step that reads a value or uses a CPU tensor. The meta device has no values."""
    dataset = TrainingDataset.from_store(small_store, quick_settings)
    learner = prepare_learner(dataset, quick_settings.networks[name])
    shard = learner.build_labelled_inputs(dataset.read_first_events(learner, SIGNAL, 30), SIGNAL).to("meta")
    # Autocast refuses the meta device.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    trainer = create_trainer(learner, [learner.build_network().to("meta") for _ in range(2)], [10, 10])
    take_step = trainer._list_steps(shard, [np.arange(10), np.arange(10, 20)], 16)[0]
    take_step()
    with HostOperandRecorder() as recorder:
        take_step()
    assert not recorder.operator_names
    with recorder:
        shard.to_tensor(np.zeros(1))
    assert recorder.operator_names
