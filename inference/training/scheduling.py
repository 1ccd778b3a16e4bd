"""Distribute the training and the calibration of networks over processes, a cluster's workers and a GPU."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from safetensors import torch as safetensors
from torch import Tensor

from configs.errors import UserError
from configs.networks import NetworkOptions
from inference.devices import open_executor, select_device
from inference.learners.base import SIGNAL, Learner
from inference.model import Model
from inference.training.loop import TrainingTask, enforce_determinism
from inference.training.training_dataset import TrainingDataset
from reco import identity
from tthcp.executors import Executor
from tthcp.progress import track_progress
from tthcp.storage.directory import OutputDirectory

logger = logging.getLogger(__name__)

type WeightsByFold = list[list[dict[str, Tensor]]]

_PASSES_PER_CALIBRATION_EVENT = 6


class GpuError(UserError):
    """Training on a GPU failed, for instance because another process holds its memory."""


def count_passes(dataset: TrainingDataset, options: NetworkOptions) -> int:
    """Return about how often the training of one network passes an event through it."""
    return options.epochs * sum(dataset.totals.events[label] for label in dataset.list_labels(options))


def _count_networks(tasks: Sequence[TrainingTask]) -> int:
    return sum(len(task.network_ids) for task in tasks)


def list_pending_tasks(tasks: Sequence[TrainingTask]) -> list[TrainingTask]:
    """Return those of `tasks` whose checkpoint holds no result yet, the last model's first, and log their number."""
    pending_tasks = [task for task in reversed(tasks) if task.read_results() is None]
    finished_count = _count_networks(tasks) - _count_networks(pending_tasks)
    devices = " and the ".join(sorted({task.device.type for task in tasks}))
    logger.info(f"train: {_count_networks(tasks)} network(s) on the {devices}, {finished_count} done before")
    return pending_tasks


def share_shards(tasks: Sequence[TrainingTask], directory: OutputDirectory) -> list[TrainingTask]:
    """Copy each model's shards to `directory`, and return tasks that read them from there."""
    local_shards = {task.model_name: task.shards for task in tasks}
    shared_shards = {
        name: shards.copy_to(OutputDirectory(directory.get_path(name), directory.transfers))
        for name, shards in local_shards.items()
    }
    return [replace(task, shards=shared_shards[task.model_name]) for task in tasks]


def open_training_executor(
    dataset: TrainingDataset, tasks: Sequence[TrainingTask], learners: Sequence[Learner], cluster: Executor | None
) -> closing[Executor]:
    """Return a context manager that gives the executor of the CPU's `tasks`, and of the calibration of `learners`."""
    training = dataset.settings.training
    cpu_tasks = [task for task in tasks if task.device.type == "cpu"]
    forward_passes = sum(count_passes(dataset, task.learner.options) for task in cpu_tasks)
    calibration_events = sum(
        min(learner.calibration_event_count, dataset.totals.events[SIGNAL]) for learner in learners
    )
    forward_passes += training.folds * calibration_events * _PASSES_PER_CALIBRATION_EVENT
    task_count = max(len(cpu_tasks), training.folds if calibration_events else 0)
    return open_executor(training, cluster, task_count=task_count, forward_passes=forward_passes)


def _train_networks(_options: Sequence[NetworkOptions], task: TrainingTask) -> None:
    """Run `task`. Unpickling `_options` first executes the plugins that define its learner."""
    task.train_networks()


def _train_on_gpu(task: TrainingTask) -> None:
    try:
        task.train_networks()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:200]
        raise GpuError(
            f"can't train '{task.model_name}' on {task.device} ({cause}). Set training.device=cpu."
        ) from error


def run_tasks(tasks: Sequence[TrainingTask], executor: Executor) -> None:
    """Run the tasks of a GPU in this process, and the others on `executor`."""
    cpu_tasks = [task for task in tasks if task.device.type == "cpu"]
    options = list({task.model_name: task.learner.options for task in cpu_tasks}.values())
    with track_progress("networks", _count_networks(tasks)) as advance:
        for task in tasks:
            if task.device.type != "cpu":
                _train_on_gpu(task)
                advance(len(task.network_ids))
        list(executor.map_items(partial(_train_networks, options), cpu_tasks, lambda _: advance(1)))


def _encode_weights(weights: Mapping[str, Tensor]) -> bytes:
    """Return a state dict as bytes. torch would send tensors to another process through shared memory."""
    return safetensors.save({name: values.cpu().contiguous() for name, values in weights.items()})


def _calibrate_fold(dataset: TrainingDataset, learner: Learner, item: tuple[int, list[bytes]]) -> list[bytes]:
    """Return the weights of one fold's members, calibrated on signal events outside that fold."""
    fold, encoded_weights = item
    training = dataset.settings.training
    weights = [safetensors.load(content) for content in encoded_weights]
    model = Model.from_weights("", "", learner, [weights], {}).to(select_device(training))
    batch = dataset.read_first_events(learner, SIGNAL, learner.calibration_event_count)
    batch = batch[np.flatnonzero(identity.fold_of(batch.columns["event"], training.folds) != fold)]
    with enforce_determinism(model.device), torch.no_grad():
        for network in model.folds[0]:
            learner.calibrate_network(network, batch)
    return [_encode_weights(network.state_dict()) for network in model.folds[0]]


def calibrate_folds(
    dataset: TrainingDataset, learner: Learner, weights: WeightsByFold, executor: Executor
) -> WeightsByFold:
    """Return `weights` after `learner.calibrate_network`, with one task for each fold."""
    items = [(fold, [_encode_weights(member) for member in members]) for fold, members in enumerate(weights)]
    # `replace` drops the dataset's cached channel, which can't be pickled.
    results = executor.map_items(partial(_calibrate_fold, replace(dataset), learner), items, lambda _: None)
    return [[safetensors.load(content) for content in members] for members in results]
