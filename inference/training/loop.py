"""Train networks on the events outside their fold: seeded, with early stopping, and resumable from checkpoints."""

import hashlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from safetensors import torch as safetensors
from torch import Tensor, nn

from configs.errors import UserError
from configs.networks import TrainingSettings
from inference.learners.base import Learner
from inference.training.steps import Trainer, create_trainer
from inference.training.tensor_batches import Shards, TensorBatch
from reco import identity
from reco.arrays import Floats, Integers

_VALIDATION_STREAM = 307
_CHECKPOINT_INTERVAL_SECONDS = 5.0
_PROGRESS_INTERVAL_SECONDS = 30.0
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_INITIALISATION_EVENTS = 10_000
# The last component of the random seed of each phase. Epoch n adds n to the third.
_INITIALISATION_SEED = 0
_VALIDATION_SEED = 1
_FIRST_EPOCH_SEED = 2
# All threads of a process, such as those of a Dask worker, share torch's random state.
_RANDOM_STATE_LOCK = threading.Lock()


class CheckpointStore(Protocol):
    """Storage for checkpoints, whose writes are atomic. An output directory is one."""

    def exists(self, name: str, /) -> bool: ...
    def read(self, name: str, /) -> bytes: ...
    def write(self, name: str, content: bytes, /) -> None: ...


@dataclass(frozen=True)
class TrainedNetwork:
    """The state dict of the best epoch, and the training and validation loss of every epoch."""

    weights: dict[str, Tensor]
    losses: list[tuple[float, float]]

    @property
    def best_epoch(self) -> int:
        """The index of the epoch with the lowest validation loss."""
        return int(np.argmin([validation_loss for _, validation_loss in self.losses]))


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread, so that results don't depend on the number of cores.

    Small networks gain nothing from more threads, and slow down greatly with them on a busy machine.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def enforce_determinism(device: torch.device) -> Iterator[None]:
    """Use one thread, and on a GPU deterministic algorithms, whose default reductions have no fixed order."""
    with use_single_thread(), ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
            torch.use_deterministic_algorithms(True)
        yield


def select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class NetworkId(NamedTuple):
    """Identifies one network of a model, by the fold that it holds out and its index in that fold's ensemble."""

    fold: int
    member: int


def _copy_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}


def _prefix_names(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: value.cpu() for name, value in tensors.items()}


@dataclass(frozen=True)
class _SplitShard:
    """The events of one shard and, for each network, the indices of its training and of its validation events."""

    events: TensorBatch
    training_indices: Sequence[Integers]
    validation_indices: Sequence[Integers]


type _ShardReader = Callable[[int], _SplitShard]


@dataclass(frozen=True)
class TrainingTask:
    """The training of one network, or of several networks of one model as a batch.

    Attributes:
        model_name: The name of the model, for messages.
        learner: Defines the network and its loss.
        shards: The labelled events of all folds.
        training: The settings that all networks share.
        network_ids: The networks to train. More than one needs a learner that has `weight_names`.
        device: The device to train on.
        checkpoint_store: Where the checkpoint is written. The last checkpoint is the result.
        checkpoint_path: The checkpoint's name in that store.
        reports_progress: Whether to print the validation loss at intervals. A worker process has no log handler.
    """

    model_name: str
    learner: Learner
    shards: Shards
    training: TrainingSettings
    network_ids: Sequence[NetworkId]
    device: torch.device
    checkpoint_store: CheckpointStore
    checkpoint_path: str
    reports_progress: bool = False

    def _split_events(self, event_numbers: Integers) -> tuple[list[Integers], list[Integers]]:
        """Return the indices of each network's training events, and of its validation events."""
        event_folds = identity.fold_of(event_numbers, self.training.folds)
        training_indices = []
        validation_indices = []
        for fold, member in self.network_ids:
            uniform = identity.draw_uniform(event_numbers, _VALIDATION_STREAM, self.training.seed, fold, member)
            is_validation = uniform < self.training.validation
            training_indices.append(np.flatnonzero((event_folds != fold) & ~is_validation))
            validation_indices.append(np.flatnonzero((event_folds != fold) & is_validation))
        return training_indices, validation_indices

    def _count_events(self) -> tuple[Integers, Integers]:
        """Return each network's numbers of training and of validation events, or raise UserError if one is 0."""
        counts = np.zeros((2, len(self.network_ids)), np.int64)
        for index in range(self.shards.count):
            subsets = self._split_events(self.shards.read_event_numbers(index))
            counts += [[len(indices) for indices in subset] for subset in subsets]
        for (fold, _), (training_count, validation_count) in zip(self.network_ids, counts.T, strict=True):
            if not (training_count and validation_count):
                raise UserError(
                    f"can't train '{self.model_name}': fold {fold + 1} has {training_count} training and "
                    f"{validation_count} validation events. Add events, or change training.validation."
                )
        return counts[0], counts[1]

    def _seed_generators(self, network_id: NetworkId, phase_seed: int) -> np.random.Generator:
        """Seed torch, and return a numpy generator. One seed for each epoch makes a resumed training exact."""
        generator = np.random.default_rng([self.training.seed, *network_id, phase_seed])
        torch_seed = int(generator.integers(2**63))
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(torch_seed)
        else:
            torch.manual_seed(torch_seed)
        return generator

    def _read_checkpoint(self) -> dict[str, Tensor]:
        """Return the checkpoint's tensors. A checkpoint that fails its checksum counts as missing."""
        content = (
            self.checkpoint_store.read(self.checkpoint_path)
            if self.checkpoint_store.exists(self.checkpoint_path)
            else b""
        )
        payload = content[_CHECKSUM_BYTES:]
        return safetensors.load(payload) if hashlib.sha256(payload).digest() == content[:_CHECKSUM_BYTES] else {}

    def _write_checkpoint(self, results: Sequence[TrainedNetwork], trainer: Trainer | None = None) -> None:
        """Store the results so far and, to mark the training as unfinished, the state of `trainer`."""
        tensors: dict[str, Tensor] = {}
        for index, result in enumerate(results):
            tensors |= _prefix_names(f"best.{index}.", result.weights)
            tensors[f"losses.{index}"] = torch.tensor(result.losses, dtype=torch.float64)
        if trainer is not None:
            tensors |= _prefix_names("optimiser.", trainer.optimiser.get_state())
            for index, network in enumerate(trainer.networks):
                tensors |= _prefix_names(f"current.{index}.", _copy_weights(network))
        payload = safetensors.save(tensors)
        self.checkpoint_store.write(self.checkpoint_path, hashlib.sha256(payload).digest() + payload)

    def _decode_results(self, checkpoint: Mapping[str, Tensor]) -> list[TrainedNetwork]:
        return [
            TrainedNetwork(
                weights=select_tensors(checkpoint, f"best.{index}."),
                losses=[tuple(losses) for losses in checkpoint[f"losses.{index}"].tolist()] if checkpoint else [],
            )
            for index in range(len(self.network_ids))
        ]

    def read_results(self) -> list[TrainedNetwork] | None:
        """Return the result of each of `network_ids` from the checkpoint, or None if the training has not finished."""
        checkpoint = self._read_checkpoint()
        if not checkpoint or select_tensors(checkpoint, "current."):
            return None
        return self._decode_results(checkpoint)

    @torch.no_grad()
    def _create_network(self, network_index: int, read_shard: _ShardReader) -> nn.Module:
        generator = self._seed_generators(self.network_ids[network_index], _INITIALISATION_SEED)
        network: nn.Module = self.learner.build_network().to(self.device)
        shards = (read_shard(index) for index in range(self.shards.count))
        shard = next(shard for shard in shards if len(shard.training_indices[network_index]))
        indices = generator.permutation(shard.training_indices[network_index])[:_INITIALISATION_EVENTS]
        self.learner.initialise_network(network, shard.events.take_events(indices))
        return network

    def _train_epoch(self, trainer: Trainer, read_shard: _ShardReader, epoch: int, event_count: int) -> Floats:
        """Return each network's loss, summed over its training events. `event_count` is that of all networks."""
        generators = [self._seed_generators(network_id, _FIRST_EPOCH_SEED + epoch) for network_id in self.network_ids]
        epoch_count = self.learner.options.epochs
        loss_sums = np.zeros(len(generators))
        stop = epoch / epoch_count
        for index in generators[0].permutation(self.shards.count):
            shard = read_shard(index)
            orders = [
                generator.permutation(indices)
                for generator, indices in zip(generators, shard.training_indices, strict=True)
            ]
            start = stop
            stop = start + sum(len(order) for order in orders) / event_count / epoch_count
            loss_sums += trainer.train_on_shard(shard.events, orders, (start, stop))
        return loss_sums

    def _sum_validation_losses(self, trainer: Trainer, read_shard: _ShardReader) -> Floats:
        self._seed_generators(self.network_ids[0], _VALIDATION_SEED)
        loss_sums = np.zeros(len(self.network_ids))
        for index in range(self.shards.count):
            shard = read_shard(index)
            loss_sums += trainer.sum_losses(shard.events, shard.validation_indices)
        return loss_sums

    def _has_stopped(self, result: TrainedNetwork) -> bool:
        """Return whether early stopping has ended a network's training. Its batch may continue for the others."""
        return bool(result.losses) and len(result.losses) - 1 - result.best_epoch >= self.learner.options.patience

    def _record_epoch(self, result: TrainedNetwork, network: nn.Module, losses: tuple[float, float]) -> TrainedNetwork:
        """Return `result` with one more epoch's training and validation loss, and the weights if it is the best."""
        if not np.isfinite(losses).all():
            raise UserError(
                f"can't train '{self.model_name}': its loss is not finite in epoch {len(result.losses) + 1}. "
                f"Add events, or lower networks.{self.model_name}.learning_rate."
            )
        extended = TrainedNetwork(result.weights, [*result.losses, losses])
        if extended.best_epoch == len(result.losses):
            return TrainedNetwork(_copy_weights(network), extended.losses)
        return extended

    def _print_progress(self, epoch: int, validation_loss: float) -> None:
        folds = f"fold {self.network_ids[0].fold + 1}" if len(self.network_ids) == 1 else "batched folds"
        position = f"{self.model_name}, {folds}: epoch {epoch + 1} of {self.learner.options.epochs}"
        print(f"{position}, validation loss {validation_loss:.4f}", file=sys.stderr, flush=True)

    def _run_epochs(self) -> None:
        training_counts, validation_counts = self._count_events()

        @lru_cache(maxsize=1)
        def read_shard(index: int) -> _SplitShard:
            events = self.shards.read_shard(index).to(self.device)
            return _SplitShard(events, *self._split_events(events.event_numbers))

        networks = [self._create_network(index, read_shard) for index in range(len(self.network_ids))]
        trainer = create_trainer(self.learner, networks, training_counts.tolist())
        checkpoint = self._read_checkpoint()
        results = self._decode_results(checkpoint)
        if checkpoint:
            trainer.optimiser.load_state(select_tensors(checkpoint, "optimiser."))
            for index, network in enumerate(networks):
                network.load_state_dict(select_tensors(checkpoint, f"current.{index}."))

        last_checkpoint_time = time.monotonic()
        last_progress_time = time.monotonic()
        for epoch in range(max(len(result.losses) for result in results), self.learner.options.epochs):
            training_losses = self._train_epoch(trainer, read_shard, epoch, training_counts.sum()) / training_counts
            validation_losses = self._sum_validation_losses(trainer, read_shard) / validation_counts
            for index, network in enumerate(networks):
                if not self._has_stopped(results[index]):
                    losses = (float(training_losses[index]), float(validation_losses[index]))
                    results[index] = self._record_epoch(results[index], network, losses)
            if all(self._has_stopped(result) for result in results):
                break
            if time.monotonic() - last_checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
                self._write_checkpoint(results, trainer)
                last_checkpoint_time = time.monotonic()
            if self.reports_progress and time.monotonic() - last_progress_time > _PROGRESS_INTERVAL_SECONDS:
                self._print_progress(epoch, validation_losses.mean())
                last_progress_time = time.monotonic()
        self._write_checkpoint(results)

    def train_networks(self) -> None:
        """Train from the checkpoint, if there is one, and store the results. torch's random state is left unchanged.

        Raises:
            UserError: A fold has no training or no validation events, or a loss is not finite.
        """
        with ExitStack() as stack:
            stack.enter_context(_RANDOM_STATE_LOCK)
            # A loss with `weight_names` is deterministic by itself, and torch's deterministic algorithms are slow.
            stack.enter_context(use_single_thread() if self.learner.weight_names else enforce_determinism(self.device))
            stack.enter_context(torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []))
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            if self.read_results() is None:
                self._run_epochs()
