"""The `train` stage, which writes the models and `training.json`. torch is imported only if they are out of date."""

import logging
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path

from configs.errors import UserError
from configs.networks import NetworkOptions
from configs.settings import Settings
from inference import input_settings, model_checks, model_files, training_keys
from inference.network_kinds import compute_kind_digest
from inference.results import TrainingResult
from tthcp.executors import Executor
from tthcp.storage import digests
from tthcp.storage.event_store import EventStore
from tthcp.storage.json_format import encode_json
from workflow.run import Run
from workflow.stages import cache_keys

logger = logging.getLogger(__name__)


def get_training_cluster(run: Run) -> Executor | None:
    """Return the cluster that trains and scores, or None if this machine does."""
    return run.executor if run.settings.training.on_workers and run.executor.is_cluster else None


def check_loaded_models(settings: Settings, era_names: Collection[str]) -> None:
    """Raise UserError unless each model of `training.load` suits `settings` and datasets of the eras `era_names`."""
    for name, path in model_files.list_pretrained_paths(settings).items():
        model_checks.check_loaded_model(settings, name, path, era_names)


def check_settings(settings: Settings, output: str) -> None:
    """Raise UserError for network or training settings that are invalid whatever the datasets."""
    training = settings.training
    if training.load and training.load.resolve() == Path(output).resolve():
        raise UserError(
            "training.load is the output directory, whose models this run would replace. Choose another --output."
        )
    if training.allow_mismatch and not training.load:
        raise UserError("training.allow_mismatch has no effect without training.load. Set both, or neither.")
    if training.on_workers and training.device not in ("auto", "cpu"):
        raise UserError(
            f"training.on_workers uses the workers' CPUs, but training.device is {training.device}. Remove one of them."
        )
    model_checks.check_network_options(settings)
    check_loaded_models(settings, ())
    if training.onnx and not find_spec("onnxscript"):
        raise UserError("training.onnx needs onnxscript. Install tthcp with its 'onnx' extra.")


def _compute_network_key(settings: Settings, era_names: Collection[str]) -> str:
    """Return the cache key of the networks' settings, inputs and code, and of the content of loaded models."""
    pretrained_paths = model_files.list_pretrained_paths(settings)
    return cache_keys.compute_key(
        "train",
        settings,
        [digests.compute_file_digest(path) for path in pretrained_paths.values()],
        {name: model_checks.get_scoring_options(settings, name) for name in pretrained_paths},
        input_settings.describe_settings(settings, era_names)["eras"],
        training_keys.describe_input_formulas(settings),
        [compute_kind_digest(options.network_kind) for options in settings.models.values()],
    )


def _select_fingerprint(run: Run, store: EventStore, era_names: Collection[str]) -> str:
    """Return the stage's cache key or, if `training.keep` applies, that of the stored networks."""
    network_key = _compute_network_key(run.settings, era_names)
    fingerprint = f"{network_key}-{store.summary.training_fingerprint}"
    stored_fingerprint = run.outputs.get_committed_fingerprint("train") or ""
    if stored_fingerprint == fingerprint or not stored_fingerprint.startswith(f"{network_key}-"):
        return fingerprint
    if run.settings.training.keep and run.outputs.is_current("train", stored_fingerprint):
        logger.warning(
            "train: training.keep keeps networks that were trained with other cuts, weights or datasets. "
            "training.json describes that training."
        )
        return stored_fingerprint
    if not run.settings.training.load:
        logger.info("train: the training events or their weights changed; --set training.keep=true keeps the networks")
    return fingerprint


def _select_trainable_networks(store: EventStore, settings: Settings, *, required: bool) -> dict[str, NetworkOptions]:
    """Return the networks that these events can train. Each other one is logged or, if `required`, refused."""
    if required and not settings.models:
        raise UserError(f"there is nothing to train. List networks in {settings.channel}.models.")
    networks: dict[str, NetworkOptions] = {}
    names_by_reason: dict[str, list[str]] = {}
    for name, options in settings.models.items():
        if reason := model_checks.find_training_obstacle(store, settings, options):
            names_by_reason.setdefault(reason, []).append(name)
        else:
            networks[name] = options
    for reason, names in names_by_reason.items():
        listed_names = ", ".join(names)
        if required:
            raise UserError(f"can't train {listed_names}: {reason}. Add samples, or change {settings.channel}.models.")
        logger.info(f"train: {listed_names} left out, since {reason}")
    return networks


def _get_result_path(settings: Settings) -> str:
    return f"{settings.channel}/training.json"


def _generate_files(
    run: Run, store: EventStore, networks: Mapping[str, NetworkOptions], fingerprint: str
) -> Iterator[tuple[str, bytes]]:
    """Train or load the models, and yield the path and content of each of the stage's files."""
    from inference.evaluation import evaluate_on_dataset
    from inference.training import cross_validation
    from inference.training.training_dataset import TrainingDataset

    settings = run.settings
    dataset = TrainingDataset.from_store(store, settings).remove_luminosity()
    # Event numbers seed the draws of every dataset, including those that no network is trained on.
    if any(options.draws_per_event for options in networks.values()):
        model_checks.check_event_numbers(store, store.datasets)
    if settings.training.load:
        models = {
            name: model_files.decode_model(path.read_bytes(), settings, name).add_store_eras(store)
            for name, path in model_files.list_pretrained_paths(settings).items()
        }
    else:
        models = cross_validation.train_in_output_directory(dataset, networks, cluster=get_training_cluster(run))
    for model in models.values():
        yield from model_files.encode_model_files(model, with_onnx=settings.training.onnx)
    evaluations = {name: evaluate_on_dataset(model, dataset) for name, model in models.items()}
    result = TrainingResult(models=evaluations, fingerprint=fingerprint)
    yield _get_result_path(settings), encode_json(result.to_document())


def _read_result(run: Run) -> TrainingResult:
    return TrainingResult.load(run.outputs.directory, _get_result_path(run.settings))


def run_training(run: Run, store: EventStore, *, required: bool) -> TrainingResult | None:
    """Bring the channel's models and `training.json` up to date.

    Args:
        run: The channel's run.
        store: Its processed events.
        required: Whether a model that these events can't train is an error. Otherwise it is skipped.

    Returns:
        The content of `training.json`, or None if no model can be trained.
    """
    settings = run.settings
    era_names = {dataset.era for dataset in store.datasets}
    check_loaded_models(settings, era_names)
    fingerprint = _select_fingerprint(run, store, era_names)
    is_current = run.outputs.is_current("train", fingerprint)
    if is_current:
        result = _read_result(run)
        if result.models.keys() == settings.models.keys():
            logger.info("train: up to date")
            return result
    networks = _select_trainable_networks(store, settings, required=required)
    if not networks:
        if run.outputs.has_run("train"):
            run.outputs.invalidate_stage("train")
        return None
    if not is_current:
        run.outputs.publish_stage("train", fingerprint, _generate_files(run, store, networks, fingerprint))
    return _read_result(run)
