"""The `process` stage: ROOT files in; histograms, event tables and a summary out."""

import logging
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from configs.errors import UserError
from processors.channels import CHANNELS, create_processor
from tthcp.progress import track_progress
from tthcp.storage.event_store import CHECKPOINTS, EventStore
from tthcp.storage.json_format import encode_json
from tthcp.storage.table_names import StoredTableIndex
from workflow.inputs import file_checks, plan
from workflow.inputs.chunk_sizes import choose_chunk_size
from workflow.inputs.file_checks import MetadataByDataset
from workflow.inputs.plan import Chunk, DatasetPlan
from workflow.run import Run
from workflow.stages import cache_keys, correction_records, table_keys

if TYPE_CHECKING:
    from processors.base import ChannelProcessor
    from workflow.execution.stored_chunks import ChunkResult, WorkItem

logger = logging.getLogger(__name__)

# A run of fewer events finds a fault in its last dataset within seconds anyway.
_MIN_EVENTS_FOR_TRIAL = 500_000


def preprocess_files(run: Run) -> MetadataByDataset:
    """Return the metadata of each file, or its error if the run may skip it. Only new and changed files are opened."""
    return file_checks.collect_metadata(
        run.datasets, run.channel.name, run.settings, cache=run.input_cache, executor=run.executor
    )


def list_chunks(run: Run, plans: Sequence[DatasetPlan]) -> list[Chunk]:
    """Split the datasets into chunks, each with the names of its tables."""
    if run.chunksize and sum(dataset.entry_count for dataset in plans) > plan.MAX_CHUNKS * run.chunksize:
        raise UserError(f"--chunksize {run.chunksize} gives more than {plan.MAX_CHUNKS:,} chunks. Raise it.")
    chunks = []
    for dataset in plans:
        table_kinds = CHANNELS[run.channel.name].list_table_kinds(run.settings, dataset.sample)
        candidate_key = table_keys.compute_candidate_key(run.settings, dataset)
        derivation_key = table_keys.compute_derivation_key(run.settings, dataset.sample, table_kinds)
        chunk_size = run.chunksize or choose_chunk_size(run.settings, dataset, candidate_key, run.input_cache)
        chunks += dataset.split_into_chunks(chunk_size, candidate_key, table_kinds, derivation_key)
    return chunks


def prepare_chunks(run: Run, plans: Sequence[DatasetPlan]) -> tuple[ChannelProcessor, list[Chunk]]:
    """Load the corrections, and measure what they need of each dataset unless the input cache has it."""
    from workflow.inputs.btag_efficiency import add_b_tag_measurements

    processor = create_processor(run.settings)
    processor.load_corrections(*(dataset.sample for dataset in plans))
    chunks = list_chunks(run, plans)
    correction_records.cache_resolved_names(processor, chunks, run.input_cache)
    return processor, add_b_tag_measurements(processor, plans, chunks, cache=run.input_cache, executor=run.executor)


def try_first_events(processor: ChannelProcessor, chunks: Sequence[Chunk]) -> None:
    """Process the first events of each dataset, which finds faults that only events can show."""
    from workflow.execution.chunks import run_preflight_check

    first_chunks = {chunk.dataset: chunk for chunk in reversed(chunks) if chunk.stop > chunk.start}
    for chunk in first_chunks.values():
        run_preflight_check(processor, chunk)


def list_work_items(run: Run, chunks: Sequence[Chunk], unusable_checkpoints: Collection[str] = ()) -> list[WorkItem]:
    """Return each chunk with the paths of the stored tables that it can be completed from, if there are any."""
    index = StoredTableIndex(run.outputs.find_checkpoints(), unusable_checkpoints)
    return [(chunk, index.find_tables(chunk.table_names[CHECKPOINTS])) for chunk in chunks]


def _needs_input_files(items: Sequence[WorkItem]) -> bool:
    return any(stored_paths is None for _, stored_paths in items)


def _log_work(items: Sequence[WorkItem]) -> None:
    stored_count = sum(paths is not None for _, paths in items)
    finished_count = sum(paths[CHECKPOINTS].endswith(chunk.table_names[CHECKPOINTS]) for chunk, paths in items if paths)
    derived_text = f", {stored_count - finished_count} from stored tables" if stored_count > finished_count else ""
    logger.info(f"process: {len(items)} chunk(s), {finished_count} done before{derived_text}")


def _prepare_items(
    run: Run, plans: Sequence[DatasetPlan], items: list[WorkItem]
) -> tuple[ChannelProcessor | None, list[WorkItem]]:
    """Return the processor, or None if no input file is read, and `items` with what it has measured."""
    if not _needs_input_files(items):
        return None, items
    processor, chunks = prepare_chunks(run, plans)
    run.input_cache.save()
    items = [(chunk, stored_paths) for chunk, (_, stored_paths) in zip(chunks, items, strict=True)]
    if run.executor.has_remote_workers or sum(dataset.entry_count for dataset in plans) > _MIN_EVENTS_FOR_TRIAL:
        try_first_events(processor, [chunk for chunk, stored_paths in items if stored_paths is None])
    return processor, items


def _process_chunks(
    run: Run, plans: Sequence[DatasetPlan], items: Sequence[WorkItem], processor: ChannelProcessor | None
) -> ChunkResult:
    from workflow.execution.stored_chunks import StagingArea, StoredChunkTask, merge_results

    event_count = sum(dataset.entry_count for dataset in plans)
    _log_work(items)
    staging_area = StagingArea(run.outputs.directory, run.outputs.chunk_directory, run.outputs.create_token())
    stored_chunk_task = StoredChunkTask(run.settings, staging_area)
    with track_progress("events", event_count) as add_count:

        def count_events(item: WorkItem) -> None:
            chunk, _ = item
            add_count(chunk.stop - chunk.start)

        if processor is None:
            return run.executor.map_reduce(stored_chunk_task, items, merge_results, count_events)
        from workflow.execution.chunks import ChunkTask

        task = ChunkTask(processor, stored_chunk_task)
        if run.lazy:
            from workflow.execution import lazy

            return lazy.reduce_as_graph(run.executor, task, items, count_events)
        return run.executor.map_reduce(task, items, merge_results, count_events)


def _publish_results(
    run: Run,
    plans: Sequence[DatasetPlan],
    chunks: Sequence[Chunk],
    result: ChunkResult,
    file_records: correction_records.RecordsByDataset,
    key: str,
) -> None:
    from workflow.stages import process_summary

    channel = run.channel.name
    summary = process_summary.build_summary(run.settings, plans, chunks, result.outputs, key)
    summary = correction_records.add_file_records(summary, file_records)
    files = {
        f"{channel}/histograms.root": process_summary.encode_histograms(plans, result.outputs),
        f"{channel}/summary.json": encode_json(summary.to_document()),
    }
    directories = {dataset.dataset.name: dataset.directory_name for dataset in plans}
    table_paths = [
        f"{channel}/{kind}/{directories[chunk.dataset]}/{name}"
        for chunk in chunks
        for kind, name in chunk.table_names.items()
    ]
    previous = run.outputs.read_summary()
    has_same_training_events = previous is not None and previous.training_fingerprint == summary.training_fingerprint
    kept_stages = ["train"] if has_same_training_events or run.settings.training.keep else []
    run.outputs.publish_stage("process", key, files, table_paths, kept_stages=kept_stages)


def _update_results(run: Run) -> None:
    metadata = preprocess_files(run)
    unusable_checkpoints: set[str] = set()
    while True:
        plans = plan.build_plans(run.datasets, metadata, run.settings, run.input_cache)
        chunks = list_chunks(run, plans)
        listed_files = [(dataset.notes, [file.location for file in dataset.dataset.files]) for dataset in plans]
        key = cache_keys.compute_key("process", run.settings, [chunk.table_names for chunk in chunks], listed_files)
        if run.outputs.is_current("process", key):
            logger.info("process: up to date")
            return
        items = list_work_items(run, chunks, unusable_checkpoints)
        if _needs_input_files(items):
            file_checks.require_input(run.datasets, run.settings, run.input_cache)
            if not run.input_cache.verifies_files:
                # New tables must never join those of an earlier version of a file.
                run.input_cache.verifies_files = True
                metadata = preprocess_files(run)
                continue
        processor, items = _prepare_items(run, plans, items)
        # A correction file may change while the chunks are processed.
        file_records = correction_records.collect_file_records(run.settings, chunks, run.input_cache)
        result = _process_chunks(run, plans, items, processor)
        if result.unusable_checkpoints:
            logger.info(
                f"process: {len(result.unusable_checkpoints)} chunk(s) must be read again, since their tables are "
                "damaged, lack a column that is not in systematics.columns, or lack blind collision data"
            )
            unusable_checkpoints |= result.unusable_checkpoints
            continue
        if not result.failures:
            _publish_results(run, plans, chunks, result, file_records, key)
            return
        # A file that fails half-way is dropped whole. That changes its dataset's normalisation, so plan again.
        metadata = file_checks.mark_failed_files(metadata, result.failures, run.input_cache)


def process_datasets(run: Run) -> EventStore:
    """Process the chunks that have no checkpoint, publish the results, and return the stored events."""
    with run.input_cache.save_on_exit():
        _update_results(run)
        run.input_cache.commit_failures()
    return run.outputs.open_event_store()
