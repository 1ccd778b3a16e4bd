"""The `infer` stage, which writes the networks' outputs for every event table. Known scores are copied."""

import logging
from collections.abc import Iterator

from inference.model_files import get_model_path
from inference.results import TrainingResult
from processors.channels import CHANNELS
from processors.shifted_columns import select_shifted_columns
from reco.observables import learned_observables
from tthcp.storage import digests
from tthcp.storage.event_store import NOMINAL, REGIONS, SHIFTED, EventStore
from workflow.outputs import records
from workflow.run import Run
from workflow.stages.train_stage import get_training_cluster

logger = logging.getLogger(__name__)


def _generate_score_tables(
    run: Run, store: EventStore, training: TrainingResult, shifted_models: list[str]
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of every score table. torch is imported only if an event has no known score."""
    from inference.score_tables import ScoresMissingError, ScoreTableBuilder

    settings = run.settings
    model_digests = [
        records.compute_content_digest(store.directory.read(get_model_path(run.channel.name, name)))
        for name in training.models
    ]
    code_digest = digests.compute_code_digest("inference.scoring")
    score_key = digests.compute_digest(training.network_key, model_digests, code_digest)
    shifted_names = [
        column
        for name in shifted_models
        for column in learned_observables.describe_outputs(name, settings.networks[name])
    ]
    score_keys = {NOMINAL: score_key, REGIONS: score_key}
    if shifted_names:
        score_keys[SHIFTED] = digests.compute_digest(score_key, shifted_names)
    simulated_directories = frozenset(dataset.directory for dataset in store.datasets if dataset.kind != "data")
    builder = ScoreTableBuilder(run.outputs.transaction.directory, score_keys, simulated_directories)
    unscored_chunks = []
    for dataset in store.datasets:
        dataset_chunks = store.list_chunks_by_kind(dataset)
        for index, chunks in enumerate(dataset_chunks):
            try:
                yield from builder.encode_tables(chunks, shifted_names, scorer=None)
            except ScoresMissingError:
                # The dataset's other chunks almost certainly lack scores too, and workers copy the known ones.
                unscored_chunks += dataset_chunks[index:]
                break
    if not unscored_chunks:
        logger.info("infer: every score is known from the earlier tables")
        return
    from inference.scoring import encode_score_tables

    yield from encode_score_tables(
        store,
        settings,
        unscored_chunks,
        builder,
        model_names=list(training.models),
        shifted_names=shifted_names,
        cluster=get_training_cluster(run),
    )


def run_inference(run: Run, store: EventStore, training: TrainingResult) -> None:
    """Bring the score tables up to date with the models of `training`."""
    shifted_models = []
    if any(dataset.shifts for dataset in store.datasets):
        shifted_columns = select_shifted_columns(CHANNELS[run.channel.name], run.settings)
        shifted_models = [name for name in training.models if name in shifted_columns.models]
    fingerprint = digests.compute_digest(
        training.fingerprint, store.summary.fingerprint, shifted_models, digests.compute_code_digest(__name__)
    )
    if run.outputs.is_current("infer", fingerprint):
        logger.info("infer: up to date")
        return
    run.outputs.publish_stage("infer", fingerprint, _generate_score_tables(run, store, training, shifted_models))
