"""Take the optimiser's steps on one shard of events, and sum its validation losses."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inference.devices import uses_bfloat16
from inference.learners.base import Learner
from inference.training.optimiser import ScheduledOptimiser
from inference.training.padding import PaddedBatch, PaddedSource, TensorsByName, build_index_table
from inference.training.tensor_batches import TensorBatch
from reco.arrays import Floats, Integers

_CPU_VALIDATION_BATCH_SIZE = 1024
_GPU_VALIDATION_BATCH_SIZE = 8192


class _Objective(nn.Module):
    """A learner's loss and penalty as one module, so that `functional_call` can replace the network's parameters."""

    def __init__(self, learner: Learner, network: nn.Module) -> None:
        super().__init__()
        self.learner = learner
        self.network = network

    def forward(self, batch: TensorBatch) -> tuple[Tensor, Tensor]:
        loss = self.learner.compute_loss(self.network, batch)
        return loss, loss.new_zeros(()) + self.learner.compute_penalty(self.network)


class Trainer:
    """Trains one network of any kind, on batches of varying shape.

    Args:
        learner: Defines the loss.
        networks: The initialised networks, on their device.
        event_counts: The number of training events of each network.
    """

    def __init__(self, learner: Learner, networks: Sequence[nn.Module], event_counts: Sequence[int]) -> None:
        self.learner = learner
        self.networks = networks
        self.optimiser = ScheduledOptimiser(networks, learner.options, clips_gradients=learner.clips_gradients)
        self._objective = _Objective(learner, networks[0])
        self._device = next(networks[0].parameters()).device
        self._batch_size = min(learner.options.batch, max(1, max(event_counts) // learner.options.min_batches))
        self._event_counts = torch.tensor(event_counts, device=self._device)
        self._loss_sums = torch.zeros(len(networks), device=self._device)

    def _enter_autocast(self) -> AbstractContextManager[Any]:
        is_enabled = self._objective.training and uses_bfloat16(self.learner.options.precision, self._device)
        return torch.autocast(self._device.type, torch.bfloat16, enabled=is_enabled, cache_enabled=False)

    def _apply_losses(self, losses: Tensor, penalties: Tensor, batch_sizes: Tensor | int) -> None:
        """Add each network's mean loss on a batch to its sum and, in training mode, update the networks."""
        self._loss_sums += losses.detach() * batch_sizes
        if self._objective.training:
            total_loss = (losses + penalties / self._event_counts).sum()
            self.optimiser.apply_gradient(self.optimiser.compute_gradient(total_loss))

    def _process_batch(self, shard: TensorBatch, indices: Integers) -> None:
        with self._enter_autocast():
            loss, penalty = self._objective(shard.take_events(indices))
        self._apply_losses(loss, penalty, len(indices))

    def _list_steps(self, shard: TensorBatch, orders: Sequence[Integers], batch_size: int) -> list[Callable[[], None]]:
        """Return a function for each batch, which processes it."""
        batches = (indices[indices >= 0] for indices in build_index_table(orders, batch_size)[:, 0])
        return [partial(self._process_batch, shard, indices) for indices in batches]

    def _read_loss_sums(self) -> Floats:
        loss_sums = np.array(self._loss_sums.tolist())
        self._loss_sums.zero_()
        return loss_sums

    def train_on_shard(self, shard: TensorBatch, orders: Sequence[Integers], progress: tuple[float, float]) -> Floats:
        """Take one step for each batch, and return each network's loss, summed over its events.

        Args:
            shard: Labelled events, on the networks' device.
            orders: For each network, the indices in `shard` of its training events, in the order of their use.
            progress: The fraction of the whole training that is complete before and after this call.
        """
        self._objective.train()
        steps = self._list_steps(shard, orders, self._batch_size)
        start, stop = progress
        for index, take_step in enumerate(steps):
            self.optimiser.advance_schedule(start + (stop - start) * (index + 0.5) / len(steps))
            take_step()
        return self._read_loss_sums()

    @torch.no_grad()
    def sum_losses(self, shard: TensorBatch, orders: Sequence[Integers]) -> Floats:
        """Return each network's loss in evaluation mode, summed over the events of `shard` at its `orders`."""
        self._objective.eval()
        batch_size = _CPU_VALIDATION_BATCH_SIZE if self._device.type == "cpu" else _GPU_VALIDATION_BATCH_SIZE
        for add_losses in self._list_steps(shard, orders, batch_size):
            add_losses()
        return self._read_loss_sums()


class PaddedTrainer(Trainer):
    """Trains networks of a learner that has `weight_names` on padded batches. Several run as one, through `vmap`."""

    def __init__(self, learner: Learner, networks: Sequence[nn.Module], event_counts: Sequence[int]) -> None:
        super().__init__(learner, networks, event_counts)
        self._source: PaddedSource | None = None
        self._stacked_state = {f"network.{name}": values for name, values in self.optimiser.parameters.items()}
        # Buffers outside the state dict, such as indices, are the same in every network. None changes in training.
        states = [network.state_dict() for network in networks]
        for name in states[0].keys() - self.optimiser.parameters.keys():
            self._stacked_state[f"network.{name}"] = torch.stack([state[name] for state in states])

    def _open_source(self, shard: TensorBatch) -> PaddedSource:
        if self._source is None or self._source.shard is not shard:
            self._source = PaddedSource(shard, self.learner.weight_names)
        return self._source

    def _call_objective(self, state: TensorsByName, tensors: tuple[TensorsByName, TensorsByName]) -> Any:
        return torch.func.functional_call(self._objective, dict(state), PaddedBatch.from_tensors(*tensors))

    def _compute_losses(self, source: PaddedSource, indices: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
        """Return each network's mean loss on its batch, and its penalty."""
        tensors = source.gather_batches(indices, row_count)
        with self._enter_autocast():
            if len(self.networks) > 1:
                # The networks share their random numbers, such as dropout masks, and apply them to different events.
                return torch.vmap(self._call_objective, randomness="same")(self._stacked_state, tensors)
            groups = [{name: values[0] for name, values in group.items()} for group in tensors]
            return self._objective(PaddedBatch.from_tensors(*groups))

    def _process_padded_batch(self, source: PaddedSource, indices: Tensor, row_count: int) -> None:
        self._apply_losses(*self._compute_losses(source, indices, row_count), (indices >= 0).sum(dim=1))

    def _list_steps(self, shard: TensorBatch, orders: Sequence[Integers], batch_size: int) -> list[Callable[[], None]]:
        source = self._open_source(shard)
        table = build_index_table(orders, batch_size)
        steps = zip(shard.to_tensor(table), source.count_rows(table).tolist(), strict=True)
        return [partial(self._process_padded_batch, source, indices, row_count) for indices, row_count in steps]


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector, since destroying an earlier CUDA graph invalidates a capture in progress."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphTrainer(PaddedTrainer):
    """A `PaddedTrainer` that replays each step as one CUDA graph, since its kernels are too small to hide a launch."""

    def __init__(self, learner: Learner, networks: Sequence[nn.Module], event_counts: Sequence[int]) -> None:
        super().__init__(learner, networks, event_counts)
        self._stream = torch.cuda.Stream(self._device)
        # By training mode, padded batch size and row count: a graph, and the indices that it reads.
        self._graphs: dict[tuple[bool, int, int], tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def _capture_step(self, source: PaddedSource, indices: Tensor, row_count: int) -> torch.cuda.CUDAGraph:
        """Record a step that reads `indices`. Neither the networks nor the random state change."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        with torch.random.fork_rng(devices=[self._device]), torch.cuda.stream(self._stream):
            # The libraries initialise themselves on first use, which can't be captured.
            losses, _ = self._compute_losses(source, indices, row_count)
            if losses.requires_grad:
                self.optimiser.compute_gradient(losses.sum())
            del losses, _
            with _pause_garbage_collection(), torch.cuda.graph(graph, stream=self._stream):
                self._process_padded_batch(source, indices, row_count)
        torch.cuda.synchronize(self._device)
        return graph

    def _list_steps(self, shard: TensorBatch, orders: Sequence[Integers], batch_size: int) -> list[Callable[[], None]]:
        if self._source is not None and self._source.shard is not shard:
            self._graphs.clear()  # they read the previous shard's memory
        source = self._open_source(shard)
        table = build_index_table(orders, batch_size)
        if not len(table):
            return []
        device_table = shard.to_tensor(table)
        row_count = source.estimate_max_rows(table)
        key = (self._objective.training, table.shape[2], row_count)
        if key not in self._graphs:
            indices = device_table[0].clone()
            self._graphs[key] = (self._capture_step(source, indices, row_count), indices)
        graph, graph_indices = self._graphs[key]

        def replay_step(indices: Tensor) -> None:
            graph_indices.copy_(indices)
            graph.replay()

        return [partial(replay_step, indices) for indices in device_table]


def create_trainer(learner: Learner, networks: Sequence[nn.Module], event_counts: Sequence[int]) -> Trainer:
    """Return the fastest trainer that `learner` and the device of `networks` allow."""
    if not learner.weight_names:
        return Trainer(learner, networks, event_counts)
    trainer_class = GraphTrainer if next(networks[0].parameters()).is_cuda else PaddedTrainer
    return trainer_class(learner, networks, event_counts)
