"""The task that a worker runs for each chunk: read it, call the processor, and write its tables."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import awkward as ak

from configs.errors import BadFileError
from configs.settings import Settings
from configs.transfers import TransferSettings
from processors.base import ChannelProcessor
from processors.derivation import ChunkTables
from processors.events.objects import EventView
from processors.output import ProcessorOutput
from workflow.execution import retained_events
from workflow.execution.stored_chunks import ChunkResult, StoredChunkTask, WorkItem
from workflow.inputs import reading
from workflow.inputs.plan import Chunk

_PREFLIGHT_EVENT_COUNT = 1000


def read_chunk(chunk: Chunk, transfers: TransferSettings, branches: frozenset[str] | None = None) -> Any:
    """Read `branches` of `chunk` as a record array. The default is the branches that the analysis needs.

    Raises:
        BadFile: No replica of the file can be read.
    """
    names = chunk.file_metadata.branch_mapping.branches if branches is None else branches

    def read_entries(root_file: reading.OpenFile) -> Any:
        arrays = reading.read_arrays(root_file[chunk.file_metadata.tree_path], names, chunk.start, chunk.stop)
        if len(arrays) != chunk.stop - chunk.start:
            raise ValueError(f"its entries {chunk.start} to {chunk.stop} gave {len(arrays)} events")
        return arrays

    return reading.read_with_retries(chunk.file_metadata.file, chunk.file_metadata.uuid, transfers, read_entries)


def try_read_chunk(settings: Settings, chunk: Chunk, branches: frozenset[str] | None = None) -> Any:
    """Call `read_chunk`. With `skip_bad_files`, return an error as `attrs["failure"]` of an empty array."""
    try:
        return read_chunk(chunk, settings.transfers, branches)
    except BadFileError as error:
        if not settings.skip_bad_files:
            raise
        return ak.Array([], attrs={"failure": error})


def build_event_view(chunk: Chunk, arrays: Any, transfers: TransferSettings) -> EventView:
    """Return a view of `arrays`, which were read from `chunk`. Further branches are read with `transfers`."""
    metadata = {
        "dataset": chunk.dataset,
        "filename": chunk.file_metadata.file.location,
        "treename": chunk.file_metadata.tree_path,
        "entrystart": chunk.start,
        "entrystop": chunk.stop,
        "fileuuid": chunk.file_metadata.uuid,
    }

    def load_nano_events() -> Any:
        from workflow.execution.nano_events import build_nano_events

        return build_nano_events(chunk, arrays, metadata, transfers)

    mapping = chunk.file_metadata.branch_mapping
    loaded_branches = frozenset(arrays.fields)

    @cache
    def read_other_branches() -> Any:
        return read_chunk(chunk, transfers, mapping.branches - loaded_branches)

    def load_branch(name: str) -> Any:
        return (arrays if name in loaded_branches else read_other_branches())[name]

    return EventView(load_branch, len(arrays), mapping, metadata, load_nano_events=load_nano_events)


def _run_processor(
    processor: ChannelProcessor, chunk: Chunk, arrays: Any, retained: retained_events.RetainedEvents | None = None
) -> tuple[ProcessorOutput, ChunkTables] | BadFileError:
    """Process `arrays`, the result of `try_read_chunk`. With `skip_bad_files`, return a read error."""
    if "failure" in arrays.attrs:
        return arrays.attrs["failure"]
    events = build_event_view(chunk, arrays, processor.settings.transfers)
    if retained is not None:
        events = retained_events.RetainedEventView(events, chunk.start, retained)
    try:
        return processor.process_chunk(events, chunk.sample)
    except BadFileError as error:
        # NanoEvents read further branches while the chunk is being processed.
        if not processor.settings.skip_bad_files:
            raise
        return error


@dataclass(frozen=True)
class ChunkTask:
    """The function that executors call on each chunk. It reads the ROOT file unless the chunk's stored tables suffice.

    Attributes:
        processor: The channel's processor, with its corrections loaded.
        stored_chunk_task: The task for chunks with stored tables.
    """

    processor: ChannelProcessor
    stored_chunk_task: StoredChunkTask

    def __call__(self, item: WorkItem) -> ChunkResult:
        chunk, stored_paths = item
        if stored_paths is not None and not (result := self.stored_chunk_task(item)).unusable_checkpoints:
            return result
        branches = chunk.file_metadata.branch_mapping.branches
        if retained := retained_events.find_events(chunk):
            branches -= retained_events.list_omitted_branches(chunk.file_metadata.branch_mapping, retained)
        return self.process_arrays(chunk, try_read_chunk(self.processor.settings, chunk, branches), retained)

    def process_arrays(
        self, chunk: Chunk, arrays: Any, retained: retained_events.RetainedEvents | None = None
    ) -> ChunkResult:
        """Process `arrays`, the result of `try_read_chunk`, with the jets of `retained`, and write the chunk's tables.

        Raises:
            OutputError: This worker cannot reach the output directory.
        """
        staging_area = self.stored_chunk_task.staging_area
        staging_area.check_access()
        with staging_area.stream_tables():
            result = _run_processor(self.processor, chunk, arrays, retained)
            if isinstance(result, BadFileError):
                return ChunkResult(failures={(chunk.dataset, chunk.file_metadata.file.location): result})
            output, chunk_tables = result
            staging_area.write_tables(chunk, chunk_tables)
        return ChunkResult({chunk.dataset: output})


def run_preflight_check(processor: ChannelProcessor, chunk: Chunk) -> None:
    """Process the first events of `chunk`, which finds errors before jobs are queued and compiles their kernels."""
    first_events = replace(chunk, stop=min(chunk.stop, chunk.start + _PREFLIGHT_EVENT_COUNT))
    _run_processor(processor, first_events, try_read_chunk(processor.settings, first_events))
