"""Apply models to the stored tables of events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from configs.documents import suggest_name
from configs.errors import UserError
from configs.networks import NetworkOptions, TrainingSettings
from configs.settings import MAIN_REGION, Settings
from inference import input_settings, model_checks
from inference.devices import open_executor, select_device
from inference.features import Batch, FeatureDict
from inference.model import Model
from inference.model_files import get_model_path
from inference.score_tables import ChunkByKind, ScoreTableBuilder
from inference.training.training_dataset import read_batch
from reco.partons import Assignments
from tthcp.executors import Executor
from tthcp.progress import track_progress
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.event_store import ERA_COLUMN, IDENTITY_NAMES, NOMINAL, REGIONS, SHIFTED, EventStore, StoredChunk
from tthcp.storage.region_rules import REGION_BITS
from tthcp.storage.summary import DatasetSummary

# Scoring an event takes about as long as this many forward passes of a classifier, and each posterior draw one more.
_FORWARD_PASSES_PER_EVENT = 3


def _score_batch(models: Sequence[Model], batch: Batch, location: str) -> FeatureDict:
    """Return every model's outputs for `batch`, which is from the table at `location`."""
    columns: FeatureDict = {}
    for model in models:
        with model_checks.report_mismatch(model.name):
            columns |= model.score(batch)
    for name, values in columns.items():
        if not np.isfinite(values).all():
            raise UserError(f"{name} is not finite for an event of {location}. Train again.")
    return columns


def _score_chunk(models: Sequence[Model], chunk: StoredChunk) -> FeatureDict:
    """Return the event identifiers and every model's outputs for one chunk."""
    names = [*IDENTITY_NAMES, *(name for model in models for name in model.learner.columns)]
    batch = read_batch(chunk, names, with_assignments=True)
    identity = {name: batch.columns[name] for name in IDENTITY_NAMES}
    return identity | _score_batch(models, batch, chunk.directory.get_path(chunk.events))


def _create_empty_scores(models: Sequence[Model]) -> FeatureDict:
    columns = {name: np.zeros(0, np.uint64) for name in IDENTITY_NAMES}
    for model in models:
        columns |= model.score(Batch({name: np.zeros(0, np.uint64) for name in ("event", *model.learner.columns)}))
    return columns


def score_events(
    models: Model | Mapping[str, Model],
    store: EventStore,
    dataset: DatasetSummary | str,
    *,
    region: str = MAIN_REGION,
    allow_mismatch: bool = False,
) -> dict[str, np.ndarray]:
    """Apply models to the nominal events of one dataset, one chunk at a time. No file is written.

    Each event is scored by the networks that were not trained on its fold. The values equal those of `tthcp infer`.

    Args:
        models: One model, or several as `train_models` returns them.
        store: The processed events.
        dataset: A dataset's name, or one of `store.datasets`.
        region: `signal`, or the name of a control region.
        allow_mismatch: Score events of another selection or reconstruction than the training's.

    Returns:
        An array of shape (N,) for `run`, `luminosityBlock`, `event` and each output column, with the events in the
        order of `store.iter_batches`. Cuts on networks' outputs are not applied.

    Raises:
        UserError: The dataset or the region is unknown, the events are not like those that a model was trained on, or
            an output is not finite.
    """
    model_list = [models] if isinstance(models, Model) else list(models.values())
    summary = store.get_dataset(dataset) if isinstance(dataset, str) else dataset
    if region != MAIN_REGION and region not in summary.region_yields:
        raise UserError(f"there is no region '{region}'; {suggest_name(region, [MAIN_REGION, *summary.region_yields])}")
    for model in model_list:
        with model_checks.report_mismatch(model.name):
            model.check_store(store, allow_mismatch=True)
            if not allow_mismatch:
                model.check_input_settings(input_settings.describe_summary(store.summary, era_name=summary.era))
    model_list = [model.add_store_eras(store) for model in model_list]
    chunk_scores = []
    rules = store.summary.region_rules
    kinds = [NOMINAL] if region == MAIN_REGION else [NOMINAL, REGIONS] if rules else [REGIONS]
    for chunk in (chunk for kind in kinds for chunk in store.list_chunks(summary, kind)):
        columns = _score_chunk(model_list, chunk)
        if region != MAIN_REGION:
            labels = chunk.read_event_columns(["region", REGION_BITS])
            if rules:
                is_in_region = rules.compute_stored_masks(labels)[rules.names.index(region)]
            else:
                is_in_region = labels["region"] == region
            columns = {name: values[is_in_region] for name, values in columns.items()}
        chunk_scores.append(columns)
    if not chunk_scores:
        chunk_scores.append(_create_empty_scores(model_list))
    scores = {name: np.concatenate([columns[name] for columns in chunk_scores]) for name in chunk_scores[0]}
    if region == MAIN_REGION and len(scores["event"]) != summary.reconstructed:
        raise UserError(f"the event tables of '{summary.directory}' were changed. Delete them and run again.")
    return scores


@dataclass(frozen=True)
class _ScoreTableEncoder:
    """A picklable function from a chunk to its encoded score tables. Each process loads the models once.

    Attributes:
        directory: The output directory.
        model_paths: The model files in it.
        options_classes: The class of each model's options. Unpickling these registers users' kinds in a worker.
        training: The settings that choose the device.
        shifted_names: The score columns that are stored under shifts.
        builder: Finds the known scores. Its keys invalidate the models that a process has cached.
    """

    directory: OutputDirectory
    model_paths: tuple[str, ...]
    options_classes: tuple[type[NetworkOptions], ...]
    training: TrainingSettings
    shifted_names: tuple[str, ...]
    builder: ScoreTableBuilder

    def __call__(self, chunks: ChunkByKind) -> list[tuple[str, bytes]]:
        models = _load_models(self.directory, self.model_paths, self.training, self.builder.score_keys[NOMINAL])
        scorer = _ModelScorer(models, self.shifted_names, self.directory.get_path(chunks[NOMINAL].events))
        return self.builder.encode_tables(chunks, self.shifted_names, scorer)


@dataclass(frozen=True)
class _ModelScorer:
    """Applies `models`; under shifts, only those that give one of `shifted_names`. `location` is for error messages."""

    models: Sequence[Model]
    shifted_names: Sequence[str]
    location: str

    def _select_models(self, kind: str) -> Sequence[Model]:
        if kind != SHIFTED:
            return self.models
        return [
            model
            for model in self.models
            if any(model.name + suffix in self.shifted_names for suffix in model.learner.output_types)
        ]

    def list_input_columns(self, kind: str) -> list[str]:
        """Return the columns that scoring a table of `kind` reads."""
        return [ERA_COLUMN, *(name for model in self._select_models(kind) for name in model.learner.columns)]

    def compute_scores(self, kind: str, columns: FeatureDict, assignments: Assignments | None) -> FeatureDict:
        """Return the score columns of some events of a table of `kind`."""
        scores = _score_batch(self._select_models(kind), Batch(columns, assignments), self.location)
        return {name: scores[name] for name in self.shifted_names} if kind == SHIFTED else scores


@lru_cache(maxsize=1)
def _load_models(
    directory: OutputDirectory, paths: tuple[str, ...], training: TrainingSettings, cache_key: str
) -> list[Model]:
    device = select_device(training)
    return [Model.from_bytes(directory.read(path)).to(device) for path in paths]


def encode_score_tables(
    store: EventStore,
    settings: Settings,
    chunks: Sequence[ChunkByKind],
    builder: ScoreTableBuilder,
    *,
    model_names: Sequence[str],
    shifted_names: Sequence[str],
    cluster: Executor | None = None,
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of every score table of `chunks`, including control regions and shifts.

    Args:
        store: The processed events. Its directory holds the models' files.
        settings: The settings of the run.
        chunks: The chunks to score.
        builder: Finds the scores that are known already.
        model_names: The models to apply.
        shifted_names: The score columns that are stored under shifts.
        cluster: The workers that score the chunks. By default this machine does.
    """
    networks = [settings.networks[name] for name in model_names]
    encoder = _ScoreTableEncoder(
        directory=store.directory,
        model_paths=tuple(get_model_path(store.summary.channel, name) for name in model_names),
        options_classes=tuple(type(options) for options in networks),
        training=settings.training,
        shifted_names=tuple(shifted_names),
        builder=builder,
    )
    passes_per_event = _FORWARD_PASSES_PER_EVENT + sum(options.draws_per_event for options in networks)
    event_count = sum(dataset.reconstructed * (1 + len(dataset.shifts)) for dataset in store.datasets)
    # After a change of the cuts, most scores are copied.
    forward_passes = 0 if builder.has_previous_scores(chunks[0]) else passes_per_event * event_count
    with (
        open_executor(settings.training, cluster, task_count=len(chunks), forward_passes=forward_passes) as executor,
        track_progress("chunks scored", len(chunks)) as advance,
    ):
        for files in executor.map_items(encoder, chunks, lambda _: advance(1)):
            yield from files
