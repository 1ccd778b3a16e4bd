"""The task that a worker runs for each chunk of `tthcp sync`."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from configs.names import to_directory_name
from processors import duplicates
from processors.base import ChannelProcessor
from processors.event_trace import EventTrace, SparseColumn, trace_events
from processors.events.objects import EventView
from processors.events.subsets import take_events
from processors.samples.sample import Sample
from reco.arrays import Integers
from workflow.execution.chunks import build_event_view, read_chunk
from workflow.inputs.plan import Chunk
from workflow.sync.event_lists import EventList


@dataclass(frozen=True)
class SyncRows:
    """The rows of one chunk, and the names of their columns by group."""

    table: pa.Table
    groups: dict[str, list[str]]


def _to_arrow(column: SparseColumn, rows: Integers) -> pa.Array:
    """Return the cells of the events `rows`, which ascend. A missing or NaN value is null, and a boolean is 0 or 1."""
    values = column.values.astype(np.int8) if column.values.dtype == bool else column.values
    is_shown = np.isin(column.rows, rows, assume_unique=True)
    indices = np.full(len(rows), -1)
    indices[np.searchsorted(rows, column.rows[is_shown])] = np.flatnonzero(is_shown)
    cells = pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
    return cells.take(pa.array(indices, mask=indices < 0))


def _build_rows(trace: EventTrace, dataset: str, shift: str | None) -> SyncRows:
    row_count = len(trace.rows)
    columns = {"dataset": pa.array([to_directory_name(dataset)] * row_count, pa.string())}
    if shift is not None:
        columns["shift"] = pa.array([shift] * row_count, pa.string())
    groups = {"dataset": list(columns)}
    for group, group_columns in trace.groups.items():
        groups[group] = []
        for name, column in group_columns.items():
            cells = _to_arrow(column, trace.rows)
            # Only a hidden event may have had an object of this index.
            if cells.null_count == row_count and group[0].isupper():
                continue
            unique_name = f"{group}_{name}" if name in columns else name
            columns[unique_name] = cells
            groups[group].append(unique_name)
    return SyncRows(pa.table(columns), groups)


def _apply_process_override(processor: ChannelProcessor, events: EventView, sample: Sample) -> EventView:
    """Return the events that an override of `process` passes on, which it may have filtered or modified."""
    if type(processor).process is ChannelProcessor.process:
        return events
    passed_events = []

    def record_events(view: EventView, *arguments: Any) -> Any:
        passed_events.append(view)
        return processor.build_tables(view, *arguments)

    recorder = copy.copy(processor)
    recorder.build_tables = record_events  # type: ignore[method-assign, assignment]
    recorder.process_chunk(events, sample)
    return passed_events[0]


@dataclass(frozen=True)
class SyncTask:
    """The function that executors call on each chunk. It returns None if the chunk has no event to show.

    Attributes:
        event_list: The chosen events, or None for all.
        shift: The shift to apply to the samples that have it.
    """

    processor: ChannelProcessor
    event_list: EventList | None
    shift: str | None

    def _find_chosen_rows(self, chunk: Chunk, event_list: EventList) -> Integers:
        """Return the indices of the chosen events, for which only the branches of their numbers are read."""
        transfers = self.processor.settings.transfers
        sources = chunk.file_metadata.branch_mapping.sources
        branches = frozenset(sources[name].branches[0] for name in duplicates.IDENTITY_COLUMNS if name in sources)
        events = build_event_view(chunk, read_chunk(chunk, transfers, branches), transfers)
        return np.flatnonzero(event_list.contains_events(duplicates.read_identity(events)))

    def __call__(self, chunk: Chunk) -> SyncRows | None:
        rows = None if self.event_list is None else self._find_chosen_rows(chunk, self.event_list)
        if chunk.start == chunk.stop or (rows is not None and not len(rows)):
            return None
        transfers = self.processor.settings.transfers
        events = build_event_view(chunk, read_chunk(chunk, transfers), transfers)
        if rows is not None:
            events = take_events(events, rows)
        events = _apply_process_override(self.processor, events, chunk.sample)
        shift = self.shift if self.shift in self.processor.get_corrections(chunk.sample).shifts else None
        trace = trace_events(self.processor, events, chunk.sample, shift)
        return _build_rows(trace, chunk.dataset, shift) if len(trace.rows) else None
