"""Process the chunks as a dask-awkward task graph, whose column projection chooses the branches to read.

Each chunk is processed and merged by the same functions as without a graph, so the results are identical.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import awkward as ak
import dask
import dask_awkward
from dask_awkward.lib.io.columnar import ColumnProjectionMixin

from configs.errors import BadFileError
from configs.settings import Settings
from processors.dask_graph import map_projected_partitions
from tthcp.executors import Executor, ProgressCallback, merge_in_tree
from workflow.execution.chunks import ChunkTask, try_read_chunk
from workflow.execution.stored_chunks import ChunkResult, WorkItem, merge_results
from workflow.inputs import reading
from workflow.inputs.plan import Chunk


@dataclass
class _ChunkReader(ColumnProjectionMixin):
    """dask-awkward's input function, which reads `branches` of a chunk. Column projection narrows them."""

    settings: Settings
    branches: frozenset[str]

    attrs = None
    behavior = None
    use_optimization = True

    @property
    def form(self) -> Any:
        """A record with a field for each branch. Projection depends only on names, so the types are arbitrary."""
        names = sorted(self.branches)
        return ak.forms.RecordForm([ak.forms.NumpyForm("float32") for _ in names], names)

    def project_columns(self, columns: frozenset[str]) -> _ChunkReader:
        """Return a reader of the branches `columns`."""
        return replace(self, branches=frozenset(columns))

    def __call__(self, chunk: Chunk) -> Any:
        arrays = try_read_chunk(self.settings, chunk, self.branches)
        arrays.attrs["chunk"] = chunk
        return arrays


def _list_branches(settings: Settings, chunk: Chunk) -> frozenset[str]:
    """Return all branches of the chunk's file, or none if it is unreadable, which the chunk's task then reports."""
    facts = chunk.file_metadata
    try:
        return reading.read_with_retries(
            facts.file,
            facts.uuid,
            settings.transfers,
            lambda root_file: reading.list_branches(root_file[facts.tree_path]),
        )
    except BadFileError:
        return frozenset()


def _get_required_branches(chunk: Chunk) -> frozenset[str]:
    return chunk.file_metadata.branch_mapping.branches


def _process_partition(arrays: Any, task: ChunkTask) -> ChunkResult:
    return task.process_arrays(arrays.attrs["chunk"], arrays)


def _discard_result(_: Any) -> None:
    """Mark a chunk as finished for the progress display, without keeping its result in memory."""


def _build_chunk_results(task: ChunkTask, items: Sequence[WorkItem]) -> list[Any]:
    """Return the `Delayed` result of each of `items`. A chunk with a checkpoint loads that instead of a partition."""
    settings = task.processor.settings
    delayed_task = dask.delayed(task, traverse=False)
    pending_chunks = [chunk for chunk, checkpoint_paths in items if checkpoint_paths is None]
    pending_results = []
    for _, dataset_group in groupby(pending_chunks, lambda chunk: chunk.dataset):
        dataset_chunks = list(dataset_group)
        # As in `uproot.dask`, a dataset's first file gives its columns.
        available = _list_branches(settings, dataset_chunks[0])
        # Files can differ in the branches that the analysis needs, such as trigger paths.
        for branches, chunks in groupby(dataset_chunks, _get_required_branches):
            events = dask_awkward.from_map(_ChunkReader(settings, available | branches), list(chunks), label="read")
            pending_results += map_projected_partitions(_process_partition, events, delayed_task, paths=branches)
    remaining_results = iter(pending_results)
    return [
        next(remaining_results)
        if checkpoint_paths is None
        else delayed_task(dask.delayed((chunk, checkpoint_paths), traverse=False))
        for chunk, checkpoint_paths in items
    ]


def reduce_as_graph(
    executor: Executor, task: ChunkTask, items: Sequence[WorkItem], advance: ProgressCallback
) -> ChunkResult:
    """Run `task` on `items` as a graph, and merge the results. `advance` is called with each finished item."""
    results = _build_chunk_results(task, items)
    markers = [dask.delayed(_discard_result)(result) for result in results]
    return executor.compute_graph(
        merge_in_tree(results, dask.delayed(merge_results)), markers, lambda index: advance(items[index])
    )
