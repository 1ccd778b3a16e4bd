"""Build coffea NanoEvents for a chunk of the command, over virtual arrays that read each branch on first use.

`NanoEventsFactory.from_root` would rebuild the schema for each chunk, and bypass the command's replicas and retries.
"""

import threading
import warnings
from collections.abc import Mapping
from typing import Any

import awkward as ak
import uproot
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.mapping import UprootSourceMapping
from coffea.nanoevents.util import tuple_to_key

from configs.transfers import TransferSettings
from workflow.inputs import lazy_tree, reading
from workflow.inputs.plan import Chunk

# Building a NanoAOD schema takes up to a second, so each thread keeps its last one for files with the same branches.
_last_schema = threading.local()
# `DelphesSchema` raises KeyError for these collections if they have no `Mass`, as in older versions of Delphes.
_DELPHES_TRACK_COLLECTIONS = ("Track", "EFlowTrack")


class _TolerantNanoAODSchema(NanoAODSchema):
    """Accepts a file without run or luminosity block numbers, as the command does."""

    error_missing_event_ids = False


class _ChunkSourceMapping(UprootSourceMapping):
    """Provides the buffers of one chunk: from `loaded_arrays` if it has the branch, and otherwise from the file."""

    def __init__(self, chunk: Chunk, loaded_arrays: Any, transfers: TransferSettings, access_log: set[str]) -> None:
        super().__init__(None, chunk.start, chunk.stop, cache={}, virtual=True)
        self._facts = chunk.file_metadata
        self._transfers = transfers
        self._accessed_branches = access_log
        self._arrays = {name: loaded_arrays[name] for name in loaded_arrays.fields}
        # Columns are identified by name alone, so there is no source object to look up.
        self.preload_column_source(chunk.file_metadata.uuid, chunk.file_metadata.tree_path, None)

    def get_column_handle(self, columnsource: None, name: str, allow_missing: bool) -> str:
        """Return the branch's name without its parent: Delphes's `Jet/Jet.PT` is `Jet.PT`."""
        return name.rpartition("/")[2]

    def extract_column(
        self, columnhandle: str, start: int, stop: int, allow_missing: bool, use_ak_forth: bool = True
    ) -> Any:
        """Return the entries `start` to `stop` of the branch `columnhandle`."""
        self._accessed_branches.add(columnhandle)
        if columnhandle not in self._arrays:
            self._arrays[columnhandle] = reading.read_with_retries(
                self._facts.file,
                self._facts.uuid,
                self._transfers,
                lambda root_file: reading.read_arrays(root_file[self._facts.tree_path], {columnhandle}, start, stop),
            )[columnhandle]
        column = self._arrays[columnhandle]
        if isinstance(column.layout, ak.contents.ListOffsetArray):
            # The schema shares offsets between the branches of a collection, so they must start at 0.
            return ak.Array(column.layout.to_ListOffsetArray64(True))
        return column


def _build_delphes_schema(base_form: dict[str, Any]) -> BaseSchema:
    """Return `DelphesSchema` for the collections that it supports, or `BaseSchema` if the tree is not Delphes's own."""
    forms = dict(zip(base_form["fields"], base_form["contents"], strict=True))
    if "Event_size" not in forms:
        return BaseSchema(base_form)
    unsupported = {name for name in _DELPHES_TRACK_COLLECTIONS if f"{name}/{name}.Mass" not in forms}
    forms = {key: form for key, form in forms.items() if key.partition("/")[0] not in unsupported}
    return DelphesSchema(base_form | {"fields": list(forms), "contents": list(forms.values())})


def _build_schema(chunk: Chunk, transfers: TransferSettings) -> BaseSchema:
    """Return the schema of the chunk's tree, which describes all its branches."""
    facts = chunk.file_metadata
    # coffea warns of each cross-reference that a skim lacks, and of each branch that it cannot represent.
    with warnings.catch_warnings(action="ignore"):
        base_form = reading.read_with_retries(
            facts.file,
            facts.uuid,
            transfers,
            lambda root_file: UprootSourceMapping._extract_base_form(root_file[facts.tree_path]),
        )
        if facts.branch_mapping.format == "Delphes":
            return _build_delphes_schema(base_form)
        return _TolerantNanoAODSchema(base_form)


def _describe_branches(tree: Any) -> list[tuple[Any, ...]] | None:
    """Return all that a TTree's schema depends on, or None if it has a branch that is not plain."""
    if not isinstance(tree, uproot.TTree):
        return None
    description: list[tuple[Any, ...]] = [(tree.title,)]
    for name in lazy_tree.list_branch_names(tree):
        if (layout := lazy_tree.read_layout(tree, name)) is None:
            return None
        description.append((name, layout.title, layout.dtype, layout.counter))
    return description


def _get_schema(chunk: Chunk, transfers: TransferSettings) -> BaseSchema:
    facts = chunk.file_metadata
    key = (facts.uuid, facts.change_token, facts.content_digest, facts.tree_path)
    if getattr(_last_schema, "key", None) != key:
        description = reading.read_with_retries(
            facts.file, facts.uuid, transfers, lambda root_file: _describe_branches(root_file[facts.tree_path])
        )
        if description is None or description != getattr(_last_schema, "description", None):
            _last_schema.schema = _build_schema(chunk, transfers)
        _last_schema.description = description
        _last_schema.key = key
    return _last_schema.schema


def build_nano_events(
    chunk: Chunk,
    loaded_arrays: Any,
    metadata: Mapping[str, Any],
    transfers: TransferSettings,
    *,
    access_log: set[str] | None = None,
) -> Any:
    """Return the events of `chunk` as NanoEvents.

    Args:
        chunk: The file and its range of entries.
        loaded_arrays: The branches that were already read, which are not read again.
        metadata: The value of `events.metadata`.
        transfers: The settings for reading remote files.
        access_log: A set to which the name of each accessed branch is added.

    Returns:
        NanoEvents in virtual mode. Accessing a branch raises `BadFile` if it cannot be read.
    """
    factory = NanoEventsFactory(
        _get_schema(chunk, transfers),
        _ChunkSourceMapping(chunk, loaded_arrays, transfers, set() if access_log is None else access_log),
        tuple_to_key((chunk.file_metadata.uuid, chunk.file_metadata.tree_path, f"{chunk.start}-{chunk.stop}")),
        mode="virtual",
    )
    events = factory.events()
    return ak.with_parameter(events, "metadata", (events.metadata or {}) | dict(metadata))
