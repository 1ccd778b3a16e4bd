"""Read the generator totals in a NanoAOD file's Runs tree."""

import hashlib
import math
import posixpath
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from processors.samples.file_metadata import RunsEntry, RunsTotals
from workflow.inputs import reading

_BRANCHES = ("genEventCount", "genEventSumw", "genEventSumw2", "LHEScaleSumw")


class _InvalidEntryError(ValueError):
    """An entry of the Runs tree is unusable. The message continues a sentence whose subject is the file."""


def _parse_total(row: Mapping[str, Any], name: str, entry_index: int) -> float | None:
    """Return the value of the branch `name` under either of its spellings, or None if the tree has neither."""
    values = [row[branch] for branch in (name, f"{name}_") if branch in row]
    if not values:
        return None
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        raise _InvalidEntryError(f"has a non-finite or missing Runs/{name} in entry {entry_index}: {values}")
    non_zero_values = set(values) - {0}
    if len(non_zero_values) > 1:
        raise _InvalidEntryError(f"has different values in Runs/{name} and Runs/{name}_ in entry {entry_index}")
    return sum(non_zero_values)


def _hash_scale_sums(scale_sums: Any) -> str | None:
    """Return a hash of an entry's LHEScaleSumw, or None if its values are all equal and so identify nothing."""
    values = np.atleast_1d(np.array(scale_sums or [], np.float64))
    return hashlib.sha256(values.tobytes()).hexdigest()[:16] if len(values) > 1 and len(np.unique(values)) > 1 else None


def _parse_entry(row: Mapping[str, Any], entry_index: int) -> RunsEntry:
    entry = RunsEntry(
        event_count=_parse_total(row, "genEventCount", entry_index),
        weight_sum=_parse_total(row, "genEventSumw", entry_index),
        squared_weight_sum=_parse_total(row, "genEventSumw2", entry_index),
        scale_digest=_hash_scale_sums(row.get("LHEScaleSumw") or row.get("LHEScaleSumw_")),
    )
    if entry.event_count and entry.weight_sum == 0 and entry.squared_weight_sum == 0:
        raise _InvalidEntryError(f"counts {entry.event_count:,} events without weights in entry {entry_index} of Runs")
    return entry


def find_runs_tree(root_file: reading.OpenFile, events_path: str) -> str | None:
    """Return the path of the Runs tree in the directory of the tree `events_path`, or else at the top level."""
    candidates = (posixpath.join(posixpath.dirname(events_path), "Runs"), "Runs")
    return next((candidate for candidate in candidates if candidate in root_file.tree_paths), None)


def read_totals(root_file: reading.OpenFile, events_path: str) -> RunsTotals:
    """Read the Runs tree that belongs to the tree `events_path`.

    NanoAOD v6 appends an underscore to the branch names. A file merged from several versions has both names,
    and each is zero in the entries of the other version.
    """
    path = find_runs_tree(root_file, events_path)
    if path is None:
        return RunsTotals()
    tree = root_file[path]
    branches = reading.list_branches(tree) & {name + suffix for name in _BRANCHES for suffix in ("", "_")}
    columns = {branch: reading.read_entries(tree, branch) for branch in branches}
    rows = (dict(zip(columns, values, strict=True)) for values in zip_longest(*columns.values()))
    try:
        return RunsTotals(tuple(_parse_entry(row, index) for index, row in enumerate(rows)))
    except _InvalidEntryError as error:
        return RunsTotals(error=str(error))
