"""Train models by k-fold cross-validation, on this machine's cores, its GPU or a cluster."""

import logging
import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from itertools import batched, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from configs.errors import UserError
from configs.networks import NetworkOptions
from configs.settings import Settings
from inference import input_settings, model_checks
from inference.devices import select_device, select_training_device
from inference.era_encoding import EraEncoding
from inference.learners.base import SIGNAL, Learner, create_learner
from inference.model import Model
from inference.model_metadata import Mismatch
from inference.network_kinds import compute_source_digest
from inference.training import scheduling
from inference.training.loop import NetworkId, TrainingTask
from inference.training.tensor_batches import Shards, TensorBatch
from inference.training.training_dataset import TrainingDataset
from tthcp import __version__
from tthcp.executors import Executor
from tthcp.storage import digests
from tthcp.storage.directory import OutputDirectory, is_remote
from tthcp.storage.event_store import WORK, EventStore

logger = logging.getLogger(__name__)

_SCALER_EVENTS = 10_000  # of each class
_SIZE_ESTIMATE_EVENTS = 1000
_LABELLING_BATCH_SIZE = 2000
_MAX_BATCHED_NETWORKS = 20


def _create_era_encoding(dataset: TrainingDataset, options: NetworkOptions) -> EraEncoding | None:
    """Return the encoding of the store's eras, or None if the network needs none."""
    training_eras = {
        entry.era
        for label in dataset.list_labels(options)
        for entry in dataset.get_datasets(label)
        if entry.reconstructed
    }
    # If an era had only signal or only background, its indicator would reveal the label.
    has_indicators = (
        options.era_input and len(training_eras) > 1 and training_eras == dataset.list_complete_eras(options)
    )
    record = input_settings.describe_settings(dataset.settings, [entry.era for entry in dataset.store.datasets])
    return EraEncoding.from_records(record["eras"], tuple(sorted(training_eras)) if has_indicators else ())


def prepare_learner(dataset: TrainingDataset, options: NetworkOptions) -> Learner:
    """Return the learner of a network, with its b-tag working points resolved and its scalers fitted to `dataset`."""
    eras = _create_era_encoding(dataset, options)
    if options.working_points is None:
        working_points = input_settings.get_working_points(dataset.settings, dataset.era_names)
        if eras is not None and eras.converts_scores:
            working_points = eras.list_common_points()
        options = options.model_copy(update={"working_points": working_points})
    seed = dataset.settings.training.seed
    learner = create_learner(options, dataset.channel.inputs, dataset.totals, seed=seed, eras=eras)
    return learner.fit_scalers(
        [dataset.read_first_events(learner, label, _SCALER_EVENTS) for label in dataset.list_labels(options)]
    )


def _iter_labelled_inputs(dataset: TrainingDataset, learner: Learner) -> Iterator[TensorBatch]:
    for label in dataset.list_labels(learner.options):
        for batch in dataset.iter_learner_batches(learner, label):
            for start in range(0, len(batch), _LABELLING_BATCH_SIZE):
                yield learner.build_labelled_inputs(batch[start : start + _LABELLING_BATCH_SIZE], label)


def write_shards(dataset: TrainingDataset, learner: Learner, directory: Path) -> Shards:
    """Write the labelled inputs of `learner` to `directory`, in shards that fit in `training.memory_mb`."""
    sample = dataset.read_first_events(learner, SIGNAL, _SIZE_ESTIMATE_EVENTS)
    sample_bytes = sum(values.nbytes for values in learner.build_labelled_inputs(sample, SIGNAL).to_arrays().values())
    event_count = sum(dataset.totals.events[label] for label in dataset.list_labels(learner.options))
    size_mb = sample_bytes / len(sample) * event_count / 1e6
    memory_mb = dataset.settings.training.memory_mb
    # Two shards are in memory while the next one is read.
    shard_count = 1 if size_mb <= memory_mb else math.ceil(2 * size_mb / memory_mb)
    try:
        return Shards.from_batches(directory, _iter_labelled_inputs(dataset, learner), shard_count)
    except OSError as error:
        raise UserError(
            f"can't write {size_mb:.0f} MB of training input to {directory}: {error}. Free some disk space."
        ) from error


def _compute_checkpoint_key(
    dataset: TrainingDataset, options: NetworkOptions, shards: Shards, device: torch.device
) -> str:
    """Return a digest of all that determines a network's trained weights, except its fold and member."""
    training = dataset.settings.training
    return digests.compute_digest(
        options.model_dump(mode="json", exclude={*options.scoring_options, *options.post_training_options}),
        training.folds,
        training.validation,
        training.seed,
        shards.digest,
        digests.compute_code_digest("inference.training.loop"),
        compute_source_digest(options.network_kind.learner_class),
        compute_source_digest(options.network_kind.options_class),
        device.type,
    )


def _create_tasks(
    dataset: TrainingDataset,
    name: str,
    options: NetworkOptions,
    *,
    checkpoints: OutputDirectory,
    prefix: str,
    shard_directory: Path,
    is_on_cluster: bool,
) -> list[TrainingTask]:
    """Write one model's shards, and return its tasks, in the order of folds and members."""
    try:
        learner = prepare_learner(dataset, options)
        shards = write_shards(dataset, learner, shard_directory / name)
    except Mismatch as error:
        raise UserError(
            f"can't train '{name}', since the datasets differ in their inputs: {error}. It would learn to tell "
            "their formats apart. Use files of one format."
        ) from error
    training = dataset.settings.training
    network_ids = [NetworkId(*indices) for indices in product(range(training.folds), range(options.members))]
    device = select_training_device(
        training,
        is_batched=bool(learner.weight_names) and not is_on_cluster,
        forward_passes=len(network_ids) * scheduling.count_passes(dataset, options),
    )
    key = _compute_checkpoint_key(dataset, learner.options, shards, device)
    # On a CPU, one network for each task lets all cores share the work, with results that don't depend on their number.
    networks_per_task = _MAX_BATCHED_NETWORKS if device.type == "cuda" and learner.weight_names else 1
    return [
        TrainingTask(
            model_name=name,
            learner=learner,
            shards=shards,
            training=training,
            network_ids=task_ids,
            device=device,
            checkpoint_store=checkpoints,
            checkpoint_path=posixpath.join(prefix, f"{key}-{task_ids[0].fold}-{task_ids[0].member}"),
            reports_progress=logger.isEnabledFor(logging.INFO),
        )
        for task_ids in batched(network_ids, networks_per_task, strict=False)
    ]


def _assemble_model(dataset: TrainingDataset, tasks: Sequence[TrainingTask], executor: Executor) -> Model:
    """Return the model whose networks the finished `tasks` have stored."""
    first_task = tasks[0]
    all_results = (result for task in tasks for result in task.read_results() or ())
    results = list(batched(all_results, first_task.learner.options.members, strict=True))
    provenance = {
        "tthcp": __version__,
        "torch": version("torch"),
        "examples": first_task.shards.digest[:16],
        "datasets": {name: [entry.directory for entry in entries] for name, entries in dataset.classes.items()},
        "analysis": input_settings.describe_settings(dataset.settings, dataset.era_names),
        "validation": first_task.training.validation,
        "best_epochs": [[result.best_epoch + 1 for result in members] for members in results],
        "losses": [[result.losses for result in members] for members in results],
    }
    weights = [[result.weights for result in members] for members in results]
    if first_task.learner.calibration_event_count:
        weights = scheduling.calibrate_folds(dataset, first_task.learner, weights, executor)
    model = Model.from_weights(first_task.model_name, dataset.channel.name, first_task.learner, weights, provenance)
    return model.to(select_device(first_task.training))


def _train_and_assemble(
    dataset: TrainingDataset,
    networks: Mapping[str, NetworkOptions],
    *,
    checkpoints: OutputDirectory,
    prefix: str = "",
    scratch_directory: str | Path | None = None,
    prune: bool = False,
    cluster: Executor | None = None,
    shared_directory: OutputDirectory | None = None,
) -> dict[str, Model]:
    """Train `networks`, with their checkpoints under `prefix`. With `prune`, remove every other file there.

    If the workers of `cluster` can't read `scratch_directory`, the shards are copied to `shared_directory`.
    """
    labels = sorted({label for options in networks.values() for label in dataset.list_labels(options)})
    for label in labels:
        model_checks.check_event_numbers(
            dataset.store, dataset.get_datasets(label), fold_count=dataset.settings.training.folds
        )
    with ExitStack() as stack:
        shard_directory = Path(stack.enter_context(TemporaryDirectory(dir=scratch_directory)))
        tasks_by_model = {
            name: _create_tasks(
                dataset,
                name,
                options,
                checkpoints=checkpoints,
                prefix=prefix,
                shard_directory=shard_directory,
                is_on_cluster=cluster is not None,
            )
            for name, options in networks.items()
        }
        all_tasks = [task for tasks in tasks_by_model.values() for task in tasks]
        pending_tasks = scheduling.list_pending_tasks(all_tasks)
        if shared_directory is not None:
            stack.callback(shared_directory.remove, "")
            pending_tasks = scheduling.share_shards(pending_tasks, shared_directory)
        learners = [tasks[0].learner for tasks in tasks_by_model.values()]
        executor = stack.enter_context(scheduling.open_training_executor(dataset, pending_tasks, learners, cluster))
        scheduling.run_tasks(pending_tasks, executor)
        if prune:
            for path in checkpoints.list_files(prefix).keys() - {task.checkpoint_path for task in all_tasks}:
                checkpoints.remove(path)
        return {name: _assemble_model(dataset, tasks, executor) for name, tasks in tasks_by_model.items()}


def _cross_validate(
    dataset: TrainingDataset, networks: Mapping[str, NetworkOptions], **options: Any
) -> dict[str, Model]:
    """Call `_train_and_assemble`. If the GPU that `training.device: auto` selected fails, train on the CPU."""
    settings = dataset.settings
    try:
        return _train_and_assemble(dataset, networks, **options)
    except scheduling.GpuError as error:
        if settings.training.device != "auto":
            raise
        logger.warning(f"{error} This run continues on the CPU.")
    training = settings.training.model_copy(update={"device": "cpu"})
    cpu_dataset = replace(dataset, settings=settings.model_copy(update={"training": training}))
    return _train_and_assemble(cpu_dataset, networks, **options)


def train_in_output_directory(
    dataset: TrainingDataset,
    networks: Mapping[str, NetworkOptions],
    checkpoint_directory: str = "training",
    prune: bool = True,
    *,
    cluster: Executor | None = None,
) -> dict[str, Model]:
    """Train `networks` for a run that holds the lock on the dataset's output directory, and keep checkpoints there.

    A network whose events, settings and code are unchanged is taken from its checkpoint.

    Args:
        dataset: The training events, and the settings.
        networks: The options of each model, by its name.
        checkpoint_directory: The name of the checkpoints' directory, within the channel's work directory.
        prune: Whether to remove all other checkpoints from that directory.
        cluster: The workers that train, through files in the output directory. By default this machine does.
    """
    directory = dataset.store.directory
    work_path = f"{WORK}/{dataset.channel.name}"
    shard_path = f"{work_path}/shards"
    scratch_directory = None
    shared_directory = None
    directory.remove(shard_path)  # which a killed run leaves
    if not is_remote(directory.location):
        # The output's disk has space for the shards, and a cluster's workers can read it.
        scratch_directory = Path(directory.get_path(shard_path))
        scratch_directory.mkdir(parents=True)
    elif cluster is not None:
        shared_directory = OutputDirectory(directory.get_path(shard_path), directory.transfers)
    return _cross_validate(
        dataset,
        networks,
        checkpoints=directory,
        prefix=f"{work_path}/{checkpoint_directory}",
        scratch_directory=scratch_directory,
        prune=prune,
        cluster=cluster,
        shared_directory=shared_directory,
    )


def train_models(
    store: EventStore,
    settings: Settings,
    *,
    checkpoint_directory: str | Path | None = None,
    scratch_directory: str | Path | None = None,
) -> dict[str, Model]:
    """Train the channel's models on the simulated events of `store`, by k-fold cross-validation.

    The weights equal those from `tthcp train` with the same settings. Nothing in the store's directory is written or
    removed, so it may be read-only. `training.load` is ignored. Long trainings on a CPU start worker processes, so
    call this under `if __name__ == "__main__":` in a script, or set `training.processes` to 1.

    Args:
        store: The processed events.
        settings: The settings that the events were processed with. The channel's `models` names the entries of
            `networks` to train, and `training` sets the folds, the seed and the device.
        checkpoint_directory: Where to keep checkpoints, from which a later call resumes or reuses each network whose
            events, settings and code are unchanged. No file is removed from it. By default none are kept.
        scratch_directory: An existing local directory for the training tensors, which are deleted afterwards. By
            default, the system's temporary directory.

    Returns:
        Each trained model, by name.

    Raises:
        UserError: `settings` differ from those of the stored events, the events can't train one of the networks, or a
            loss is not finite.
    """
    settings = settings.model_copy(update={"training": settings.training.model_copy(update={"load": None})})
    model_checks.check_store_channel(store, settings)
    tag_scale = input_settings.get_stored_tag_scale(input_settings.describe_summary(store.summary))
    settings = input_settings.replace_tag_scale(settings, tag_scale)
    model_checks.check_network_options(settings)
    for name, options in settings.models.items():
        model_checks.check_store_inputs(store, settings, options)
        if reason := model_checks.find_training_obstacle(store, settings, options):
            raise UserError(f"can't train {name}: {reason}. Add samples, or change {settings.channel}.models.")
    with ExitStack() as stack:
        if checkpoint_directory is None:
            checkpoint_directory = stack.enter_context(TemporaryDirectory(dir=scratch_directory))
        return _cross_validate(
            TrainingDataset.from_store(store, settings).remove_luminosity(),
            settings.models,
            checkpoints=OutputDirectory(str(checkpoint_directory), settings.transfers),
            scratch_directory=scratch_directory,
        )
