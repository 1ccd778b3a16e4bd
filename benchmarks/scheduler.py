"""The driver's and the scheduler's overhead for each chunk, with real tasks and results that contain no work."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

from configs.errors import BadFileError
from configs.settings import Settings
from processors.channels import DILEPTON
from processors.histograms import Histograms
from processors.output import ProcessorOutput
from tthcp.storage.chunk_metadata import Cutflow
from workflow.execution.cluster.executor import DaskExecutor
from workflow.execution.cluster.factory import LocalProcessCluster
from workflow.execution.stored_chunks import ChunkResult, merge_results
from workflow.inputs import datasets, plan, preprocess


def build_dummy_result(axes, item):
    """Return a result of the size that a real chunk gives, which counts one event."""
    chunk, _ = item
    histograms = Histograms(axes, ("weight",) * 4, np.ones((len(axes), 40, 4, 2)))
    return ChunkResult({chunk.dataset: ProcessorOutput(Cutflow({"read": (1, 1.0, 1.0)}), histograms)})


def measure_overhead(chunk_count):
    """Print the driver's CPU time and memory for each of `chunk_count` chunks, on two local Dask workers."""
    signal = datasets.read_list(DILEPTON.example)[0]
    file_metadata = preprocess.read_file_metadata(DILEPTON.name, Settings(), (signal.files[0], signal.metadata))
    assert not isinstance(file_metadata, BadFileError), file_metadata
    dataset_plan = plan.build_plans(
        [signal], {signal.name: [replace(file_metadata, entry_count=chunk_count)]}, Settings()
    )[0]
    items = [(chunk, None) for chunk in dataset_plan.split_into_chunks(1, "", ["events"])]
    axes = {name: (entry.label, entry.low, entry.high) for name, entry in DILEPTON.observables.items()}
    task = partial(build_dummy_result, axes)
    executor = DaskExecutor(LocalProcessCluster(2).connect, has_remote_workers=False)
    try:
        executor.map_reduce(task, items[:20], merge_results, lambda _: None)
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        initial_bytes = psutil.Process().memory_info().rss
        total: ChunkResult = executor.map_reduce(task, items, merge_results, lambda _: None)
        wall_seconds = time.perf_counter() - wall_start
        cpu_seconds = time.process_time() - cpu_start
        added_bytes = psutil.Process().memory_info().rss - initial_bytes
    finally:
        executor.close()
    if total.outputs[signal.name].cutflow.steps["read"][0] != chunk_count:
        raise RuntimeError("a chunk was lost or counted twice")
    print(
        f"{chunk_count:>6,} chunks: {1e3 * cpu_seconds / chunk_count:.2f} ms of the driver's CPU and "
        f"{added_bytes / chunk_count / 1e3:.0f} kB of its memory each; "
        f"{1e3 * wall_seconds / chunk_count:.2f} ms of wall time"
    )
