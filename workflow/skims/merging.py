"""The task that merges the parts of some input files into one ROOT file with NanoAOD's layout."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import uproot

from configs.errors import UserError
from configs.transfers import TransferSettings
from processors.events.branches import FlatArray, flatten_branch
from processors.events.subsets import to_awkward
from processors.samples.file_metadata import FileMetadata
from processors.skims.record import RECORD_BRANCH, RECORD_TREE, SkimRecord
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.root_file import PersistentBuffer, set_branch_titles
from workflow.inputs import reading, runs_tree
from workflow.skims import parts

_COMPRESSION = uproot.ZSTD(5)
_EVENTS_PER_BASKET = 25_000


@dataclass(frozen=True)
class MergeItem:
    """One skim file to write.

    Attributes:
        path: Its path in the output directory.
        part_paths: The paths of its parts there, in order.
        input_files: The files whose Runs trees it takes.
        record: Its record, in which `dropped_branches` still lists every branch of the input files.
        branch_types: The type of each branch of its events.
        titles: The title of each of those branches.
    """

    path: str
    part_paths: Sequence[str]
    input_files: Sequence[FileMetadata]
    record: SkimRecord
    branch_types: Mapping[str, str]
    titles: Mapping[str, str]


def _get_counter_name(branch: str) -> str:
    """Return the branch that holds the lengths of the lists in `branch`: `nJet` for `Jet_pt` and for `Jet.PT`."""
    return "n" + re.split(r"[_.]", branch)[0]


class _TreeWriter:
    """Writes a TTree whose lists share a counter branch for each collection. `types` are in awkward's notation."""

    def __init__(self, file: Any, name: str, types: Mapping[str, str], titles: Mapping[str, str]) -> None:
        counters = {_get_counter_name(branch) for branch, entry_type in types.items() if entry_type.startswith("var")}
        self._types = {branch: entry_type for branch, entry_type in types.items() if branch not in counters}
        self.branch_names = counters | types.keys()
        parsed_types = {branch: parts.parse_type(entry_type) for branch, entry_type in self._types.items()}
        self._tree = file.mktree(name, parsed_types, name, counter_name=_get_counter_name)
        set_branch_titles(file, self._tree, titles)

    def append_entries(self, branches: Mapping[str, FlatArray]) -> None:
        """Write one basket of each branch."""
        offsets_by_counter: dict[str, tuple[str, Any]] = {}
        for name in self._types:
            if (offsets := branches[name].offsets) is not None:
                first_name, first_offsets = offsets_by_counter.setdefault(_get_counter_name(name), (name, offsets))
                if not np.array_equal(offsets, first_offsets):
                    raise UserError(
                        f"branches {first_name} and {name} differ in length, so they can't be one collection of a "
                        "skim. Change skim.keep so that it matches only one."
                    )
        self._tree.extend({name: to_awkward(branches[name]) for name in self._types})


def _read_runs(file: FileMetadata, root_file: reading.OpenFile) -> dict[str, FlatArray]:
    """Return the numeric branches of the Runs tree of `file`, or none if it has no entries."""
    path = runs_tree.find_runs_tree(root_file, file.tree_path)
    if path is None or not reading.count_entries(tree := root_file[path]):
        return {}
    arrays = reading.read_arrays(tree, reading.list_branches(tree), 0, reading.count_entries(tree))
    return {name: flatten_branch(arrays[name]) for name in arrays.fields if parts.is_numeric(arrays[name])}


def _write_runs(file: Any, runs_by_file: Sequence[Mapping[str, FlatArray]]) -> None:
    """Write the entries of all Runs trees. Where a tree lacks a branch of another, it has 0 or an empty list."""
    templates = {name: branch for runs in runs_by_file for name, branch in runs.items()}
    columns: dict[str, list[Any]] = {name: [] for name in templates}
    for runs in filter(None, runs_by_file):
        entry_count = len(to_awkward(next(iter(runs.values()))))
        for name, (values, offsets) in templates.items():
            padding = FlatArray(np.zeros(entry_count, values.dtype), None)
            if offsets is not None:
                padding = FlatArray(values[:0], np.zeros(entry_count + 1, np.int64))
            columns[name].append(to_awkward(runs.get(name, padding)))
    if not columns:
        return
    # Each list has its own counter here, also in NanoAOD v6, whose names end in an underscore.
    merged = {name: ak.concatenate(arrays) for name, arrays in columns.items()}
    counters = {f"n{name}" for name, values in merged.items() if values.ndim > 1}
    merged = {name: values for name, values in merged.items() if name not in counters}
    file.mktree("Runs", {name: values.type.content for name, values in merged.items()}, "Runs").extend(merged)


def _iter_baskets(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the rows of `tables` in slices of `_EVENTS_PER_BASKET`, followed by the remainder."""
    pending = None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= _EVENTS_PER_BASKET:
            yield pending.slice(0, _EVENTS_PER_BASKET)
            pending = pending.slice(_EVENTS_PER_BASKET)
    if pending is not None and len(pending):
        yield pending


def _read_part(directory: OutputDirectory, path: str) -> pa.Table:
    try:
        return parts.decode_part(directory.read(path))[0]
    except parts.DamagedPartError as error:
        raise UserError(f"{directory.get_path(path)} is damaged ({error}). Run the same command again.") from None


def write_skim_file(directory: OutputDirectory, transfers: TransferSettings, item: MergeItem) -> int:
    """Write the file that `item` describes, and return its size in bytes."""
    buffer = PersistentBuffer()
    with uproot.recreate(buffer, compression=_COMPRESSION) as file:
        writer = _TreeWriter(file, "Events", item.branch_types, item.titles)
        for basket in _iter_baskets(_read_part(directory, path) for path in item.part_paths):
            writer.append_entries(parts.extract_branches(basket))
        _write_runs(
            file,
            [
                reading.read_with_retries(source.file, source.uuid, transfers, partial(_read_runs, source))
                for source in item.input_files
            ],
        )
        dropped_branches = tuple(name for name in item.record.dropped_branches if name not in writer.branch_names)
        record = np.frombuffer(replace(item.record, dropped_branches=dropped_branches).encode(), np.uint8)
        _TreeWriter(file, RECORD_TREE, {RECORD_BRANCH: "var * uint8"}, {}).append_entries(
            {RECORD_BRANCH: FlatArray(record, np.array([0, len(record)]))}
        )
    content = buffer.getbuffer()
    directory.write(item.path, content)
    return len(content)
