"""Read some fields of a dataset's first events, before any chunk is processed."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from configs.errors import BadFileError
from configs.transfers import TransferSettings
from processors.events.objects import EventView
from processors.samples.file_metadata import FileMetadata
from workflow.inputs import reading


def _read_fields(file: FileMetadata, prefixes: tuple[str, ...], event_count: int, root_file: reading.OpenFile) -> Any:
    branches = {
        branch
        for field, source in file.branch_mapping.sources.items()
        if field.startswith(prefixes)
        for branch in source.branches
    }
    return reading.read_arrays(root_file[file.tree_path], branches, 0, event_count)


def iter_first_events(
    files: Sequence[FileMetadata],
    prefixes: tuple[str, ...],
    transfers: TransferSettings,
    *,
    event_count: int,
    max_file_count: int,
) -> Iterator[EventView | None]:
    """Yield the first `event_count` events of `files`, one file at a time, and None for an unreadable file.

    Only the fields that start with one of `prefixes` are read, from at most `max_file_count` files.
    """
    remaining_count = event_count
    for file in [file for file in files if file.entry_count][:max_file_count]:
        read_fields = partial(_read_fields, file, prefixes, remaining_count)
        try:
            arrays = reading.read_with_retries(file.file, file.uuid, transfers, read_fields)
        except BadFileError:
            yield None  # Processing gets the same read error, and handles it.
            continue
        yield EventView(arrays.__getitem__, len(arrays), file.branch_mapping, {"filename": file.file.location})
        remaining_count -= len(arrays)
        if remaining_count <= 0:
            return
