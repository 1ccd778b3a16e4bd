"""What has been read from one input file, in a form that depends on no setting and can be stored as JSON."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from processors.samples.file_metadata import RunsTotals
from tthcp.storage.directory import is_remote


class LocalStatus(NamedTuple):
    """The result of `stat` on a local file. `change_time` also moves when a writer restores `modification_time`."""

    size: int
    modification_time: int
    change_time: int
    inode: int


def read_local_status(location: str) -> LocalStatus | None:
    """Return the status of a local file, or None if `location` is a URL or can't be reached."""
    if is_remote(location):
        return None
    try:
        status = os.stat(location)
    except OSError:
        return None
    return LocalStatus(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@dataclass(frozen=True)
class FileIdentity:
    """What distinguishes one version of a file from another.

    Attributes:
        size: The size in bytes, from the file's header.
        content_digest: A hash of the first, middle and last bytes.
        modification_time: In nanoseconds, or None if the file was read from a server.
    """

    uuid: str
    size: int
    content_digest: str
    modification_time: int | None

    @property
    def change_token(self) -> str:
        """A string that changes whenever the file does."""
        return f"{self.size}/{self.modification_time or ''}/{self.content_digest}"


@dataclass(frozen=True)
class FileRecord:
    """The contents of one file that planning needs.

    Attributes:
        status: The status of the file's own location just before it was read, or None if that is not a local file.
        tree_path: The path of the event tree.
        query_results: The results of `TreeQueries.run_query`, by query name.
        stored_weight_sums: The sum of a weight branch over all entries, by branch, as the `repr` of a float, since
            JSON has no non-finite numbers.
        skim_records: The JSON of each record that `tthcp skim` wrote into the file.
    """

    identity: FileIdentity
    status: LocalStatus | None
    tree_path: str
    entry_count: int
    branch_names: frozenset[str]
    runs: RunsTotals
    query_results: Mapping[str, str] = field(default_factory=dict)
    stored_weight_sums: Mapping[str, str] = field(default_factory=dict)
    skim_records: tuple[str, ...] = ()


class MissingQueryResultError(LookupError):
    """A query on a file's events has no stored result, and the file is not open."""


class TreeQueries:
    """Runs queries on an event tree and stores their results in `results`. A stored result needs no `tree`."""

    def __init__(self, tree: Any | None, results: Mapping[str, str]) -> None:
        self._tree = tree
        self.results = dict(results)

    def run_query(self, name: str, query: Callable[[Any], object]) -> str:
        """Return `query(tree)` as a string. `name` must contain every argument that the result depends on.

        Raises:
            MissingQueryResultError: If there is neither a stored result nor a tree.
        """
        if name not in self.results:
            if self._tree is None:
                raise MissingQueryResultError(name)
            self.results[name] = str(query(self._tree))
        return self.results[name]
