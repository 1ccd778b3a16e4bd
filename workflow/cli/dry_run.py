"""`--dry-run`: the plan, the job file, and whatever would stop a real run. Nothing is written or submitted."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from configs.errors import UserError
from configs.transfers import TransferSettings
from processors.samples.dataset import Dataset
from tthcp.executors import Executor
from tthcp.storage.directory import is_remote
from workflow import console
from workflow.execution.cluster.batch import BatchCluster
from workflow.execution.cluster.factory import Cluster
from workflow.inputs import plan, reading
from workflow.run import Run
from workflow.stages import preflight, process_stage
from workflow.stages.pipeline import Request

logger = logging.getLogger(__name__)

# A longer list is sampled: opening thousands of remote files is work for the workers.
_MAX_OPENED_FILES = 200


def _iter_output_problems(run: Run) -> Iterator[str]:
    """Yield the reason why the output directory can't be reached or written to, if there is one."""
    location = run.outputs.directory.location
    if is_remote(location):
        try:
            run.outputs.directory.exists("")
        except UserError as error:
            yield str(error)
        return
    nearest_existing = next(path for path in (Path(location), *Path(location).parents) if path.exists())
    if not nearest_existing.is_dir() or not os.access(nearest_existing, os.W_OK):
        yield f"can't write to {nearest_existing}. Choose another --output."


def disable_retries(transfers: TransferSettings) -> TransferSettings:
    """Return `transfers` with no retries, so that an unreachable server is reported at once."""
    return transfers.model_copy(update={"retries": 0})


def _sample_dataset(dataset: Dataset) -> Dataset:
    """Return the dataset's first file, with a stand-in for the sum of weights of all its files."""
    metadata = dataset.metadata
    if metadata.xsec is not None:
        metadata = metadata.model_copy(update={"sum_of_weights": 1.0})
    return replace(dataset, files=dataset.files[:1], metadata=metadata)


def _check_inputs(run: Run, request: Request) -> tuple[list[list[str]], list[str]]:
    """Return a table of the datasets, and what is wrong with them."""
    rows = [[dataset.name, f"{len(dataset.files):,}", "?", "?", "?"] for dataset in run.datasets]
    is_sampled = sum(len(dataset.files) for dataset in run.datasets) > _MAX_OPENED_FILES
    try:
        preflight.check_run(run, request.list_stages(run), request.stage)
        request.needs_archive(run)  # raises if the output directory holds the results of other input
        if is_sampled:
            run = replace(run, datasets=list(map(_sample_dataset, run.datasets)))
        plans = plan.build_plans(run.datasets, process_stage.preprocess_files(run), run.settings, run.input_cache)
        chunks = process_stage.list_chunks(run, plans)
        items = process_stage.list_work_items(run, chunks)
        # As in a real run, stored tables need neither the corrections nor the plugins' code.
        if any(stored_paths is None for _, stored_paths in items):
            processor, chunks = process_stage.prepare_chunks(run, plans)
            items = process_stage.list_work_items(run, chunks)
            process_stage.try_first_events(processor, [chunk for chunk, stored_paths in items if stored_paths is None])
    except UserError as error:
        return rows, [str(error)]
    finally:
        reading.close_file()
    if is_sampled:
        return rows, []
    for dataset in plans:
        for note in dataset.notes:
            logger.info(f"  note: {dataset.dataset.name}: {note}")
    chunk_counts = Counter(chunk.dataset for chunk in chunks)
    finished_counts = Counter(chunk.dataset for chunk, stored_paths in items if stored_paths is not None)
    for row, dataset in zip(rows, plans, strict=True):
        name = dataset.dataset.name
        row[2:] = [f"{count:,}" for count in (dataset.entry_count, chunk_counts[name], finished_counts[name])]
    return rows, []


def report_plan(run: Run, request: Request, executor: str, cluster: Cluster | None) -> int:
    """Print the plan and the problems, and return 1 if a real run would stop."""
    settings = run.settings.model_copy(update={"transfers": disable_retries(run.settings.transfers)})
    run = replace(run, executor=Executor(), settings=settings)
    stages = request.list_stages(run)
    workers = cluster.describe_workers() if cluster else executor
    logger.info(f"plan: {run.channel.name} channel; stages {', '.join(stages)}")
    logger.info(f"  workers: {workers}\n  output: {run.outputs.directory.location}\n")
    if stages == ["simulate"]:
        from workflow.stages.simulate_stage import print_simulation_plan

        problems = print_simulation_plan(run)
    else:
        rows, problems = _check_inputs(run, request)
        console.log_table([["dataset", "files", "events", "chunks", "done"], *rows])
    if isinstance(cluster, BatchCluster):
        logger.info("\n" + cluster.format_job_files())
    else:
        logger.info("\nThere is no job file: nothing is submitted.\n")
    cluster_problems = cluster.find_problems() if cluster else []
    distinct_problems = dict.fromkeys([*cluster_problems, *_iter_output_problems(run), *problems])
    if not distinct_problems:
        logger.info("Nothing was found that would stop a real run.")
        return 0
    logger.warning("\n  - ".join(["A real run would stop:", *distinct_problems]))
    return 1
