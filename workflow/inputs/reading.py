"""Open local and remote ROOT files, with replicas and retries, and read ranges of their entries.

uproot and awkward are imported on first use, since a run that finds its tables finished opens no file.
"""

import hashlib
import os
import queue
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np

from configs.errors import BadFileError, UserError
from configs.transfers import TransferSettings
from processors.events.branches import FlatArray
from processors.samples.dataset import InputFile
from tthcp.storage.directory import is_remote, retry_with_backoff
from workflow.inputs.read_errors import FileReadError, PermanentReadError, translate_read_errors

if TYPE_CHECKING:
    from workflow.inputs import rntuple_pages

_DEFAULT_TREES = ("Events", "Delphes")
_HASHED_BYTE_COUNT = 16_384
_INTEGER_BRANCH = re.compile(r"^(run|luminosityBlock|event)$|_id|Id|ID|[cC]harge|cutBased|[sS]tatus|Tag|Veto|Multipl")
_LOGICAL_FILE_NAME = re.compile(r"^(?:\w+://.*?)?(/store/.*)")


class _FileCache(threading.local):
    """The file that this thread used last. It stays open, so that further chunks reuse its tree's metadata."""

    file: OpenFile | None = None

    def get_file(self, location: str, uuid: str | None, size: int | None) -> OpenFile | None:
        """Return the open file if it has this location, UUID and size."""
        if self.file is not None and (self.file.location, self.file.uuid, self.file.size) == (location, uuid, size):
            return self.file
        return None


_file_cache = _FileCache()
# The hosts at which the latest read failed.
_failing_servers: set[str] = set()


class OpenFile:
    """An open ROOT file. Its methods raise FileReadError if it is damaged or unreachable."""

    def __init__(self, location: str, directory: Any) -> None:
        self.location = location
        self.uuid = str(directory.file.uuid)
        self.size: int = directory.file.fEND
        self._directory = directory
        self._trees: dict[str, Any] = {}

    def __getitem__(self, path: str) -> Any:
        """Return uproot's object at `path`. A TTree deserialises each of its branches on first use."""
        from workflow.inputs import lazy_tree, rntuple_metadata

        if path not in self._trees:
            with translate_read_errors():
                key = self._directory.key(path)
                tree = lazy_tree.read_tree(key) if key.fClassName == "TTree" else self._directory[path]
                if _is_rntuple(tree):
                    rntuple_metadata.load_metadata(tree)
                self._trees[path] = tree
        return self._trees[path]

    @cached_property
    def tree_paths(self) -> dict[str, str]:
        """The class name of each TTree and RNTuple, by its path."""
        with translate_read_errors():
            class_names = self._directory.classnames(cycle=False)
        return {path: name for path, name in class_names.items() if name in ("TTree", "ROOT::RNTuple")}

    def compute_content_digest(self) -> str:
        """Hash the first, middle and last bytes. They are equal in copies, and differ in files that share a UUID."""
        length = min(_HASHED_BYTE_COUNT, self.size)
        starts = sorted({0, (self.size - length) // 2, self.size - length})
        ranges = [(start, start + length) for start in starts]
        with translate_read_errors():
            samples = [bytes(chunk.raw_data) for chunk in self._directory.file.source.chunks(ranges, queue.Queue())]
        return hashlib.sha256(b"".join(samples)).hexdigest()[:16]

    def close(self) -> None:
        self._directory.close()
        if self.location.startswith(("root://", "roots://")):
            # fsspec-xrootd would keep the server's handle for up to a minute, and so thousands while files are checked.
            self._directory.file.source._fs.invalidate_cache()


def list_locations(file: InputFile, transfers: TransferSettings) -> list[str]:
    """Return every location of a file in order: its own, its replicas, and its logical name at each redirector."""
    candidates = [file.location, *file.replicas]
    if match := _LOGICAL_FILE_NAME.search(file.location):
        candidates += [f"{redirector.rstrip('/')}/{match[1]}" for redirector in transfers.redirectors]
    return list(dict.fromkeys(candidates))


def _build_source_options(location: str, transfers: TransferSettings) -> dict[str, Any]:
    """Return uproot's options for the protocol of `location`."""
    from workflow.inputs.sources import LocalFileSource

    if not is_remote(location):
        return {"handler": LocalFileSource}
    if location.startswith("http"):
        from workflow.inputs.https import build_http_options

        return build_http_options(transfers)
    # A shared connection pool would return the same invalid handle after a server's restart.
    return {"timeout": transfers.timeout, "skip_instance_cache": True}


def _check_local_file(path: str) -> None:
    """Raise FileReadError unless `path` is a file that starts with ROOT's magic number."""
    if not os.path.isfile(path):
        raise PermanentReadError("there is no such file")
    with translate_read_errors(), open(path, "rb") as stream:
        if stream.read(4) != b"root":
            raise FileReadError("it is not a ROOT file")


def _open_file(location: str, transfers: TransferSettings) -> OpenFile:
    import uproot

    if not is_remote(location):
        _check_local_file(location)
    options = _build_source_options(location, transfers)
    with translate_read_errors():
        uproot_file = uproot.ReadOnlyFile(location, array_cache=None, **options)
        size = uproot_file.source.num_bytes
        if size < uproot_file.fEND:
            uproot_file.close()
            raise FileReadError(f"it is truncated, at {size:,} of {uproot_file.fEND:,} bytes")
        directory = uproot_file.root_directory
    return OpenFile(location, directory)


def close_file() -> None:
    """Close the file that this thread keeps open, if there is one."""
    if _file_cache.file is not None:
        _file_cache.file.close()
    _file_cache.file = None


def _open_replica(location: str, uuid: str | None, size: int | None, transfers: TransferSettings) -> OpenFile:
    """Return the file at `location`, from the cache if possible. It must match `uuid` and `size`, if given."""
    root_file = _file_cache.get_file(location, uuid, size)
    if root_file is None:
        close_file()
        root_file = _open_file(location, transfers)
        _file_cache.file = root_file
    if uuid not in (None, root_file.uuid) or size not in (None, root_file.size):
        raise FileReadError("it is not the file that was there when the run began")
    return root_file


def _merge_errors(errors: Mapping[str, FileReadError]) -> FileReadError:
    """Return one error for the failures of a file's replicas, which `errors` holds by location."""
    if len(errors) == 1:
        return next(iter(errors.values()))
    merged_error = FileReadError("; ".join(f"{location}: {error}" for location, error in errors.items()))
    merged_error.__cause__ = ExceptionGroup("every replica failed", list(errors.values()))
    return merged_error


def read_with_retries[Result](
    file: InputFile, uuid: str | None, transfers: TransferSettings, callback: Callable[[OpenFile], Result]
) -> Result:
    """Call `callback` on the open file, trying each replica in turn. If any is remote, a failed round is retried.

    A replica that doesn't exist, or to which access is denied, is tried only once.

    Args:
        file: The file and its replicas.
        uuid: The UUID that the file must have. If it is None, any UUID is accepted and the file is always reopened.
        transfers: The redirectors, the timeout and the number of retries.
        callback: Reads from the file, which stays open for the next call. A FileReadError counts as a failure of the
            replica, and any other exception propagates.

    Returns:
        The result of `callback`.

    Raises:
        BadFile: If every attempt failed.
        UserError: If the read ran out of memory.
    """
    replica_locations = list_locations(file, transfers)

    def get_sort_key(location: str) -> tuple[bool, bool]:
        """Sort the open replica first, and the servers whose latest read failed last."""
        is_closed = _file_cache.get_file(location, uuid, file.size) is None
        return is_closed, urlsplit(location).netloc in _failing_servers

    errors: dict[str, FileReadError] = {}

    def list_retriable_locations() -> list[str]:
        return [location for location in replica_locations if not isinstance(errors.get(location), PermanentReadError)]

    def try_replicas() -> Result:
        for location in sorted(list_retriable_locations(), key=get_sort_key):
            server = urlsplit(location).netloc
            try:
                root_file = _open_replica(location, uuid, file.size, transfers)
                _failing_servers.discard(server)
                return callback(root_file)
            except MemoryError as error:
                raise UserError(f"out of memory while reading {location}. Lower --chunksize.") from error
            except FileReadError as error:
                close_file()
                errors[location] = error
                if not isinstance(error, PermanentReadError):
                    _failing_servers.add(server)
        failure = _merge_errors(errors)
        if any(map(is_remote, list_retriable_locations())):
            raise failure
        raise BadFileError(file.location, str(failure)) from failure

    retry_count = transfers.retries if any(map(is_remote, replica_locations)) else 0
    try:
        return retry_with_backoff(try_replicas, retry_count)
    except FileReadError as error:
        raise BadFileError(file.location, str(error)) from error


def strip_cycle(tree_path: str) -> str:
    """Return `tree_path` without a cycle number, such as the `;1` of `Events;1`."""
    return tree_path.partition(";")[0]


def find_event_tree(root_file: OpenFile, file: InputFile) -> str:
    """Return the path of the file's event tree, with its cycle number if the user gave one."""
    candidates = [re.sub("/+", "/", file.tree.strip()).strip("/")] if file.tree else _DEFAULT_TREES
    for path in candidates:
        if strip_cycle(path) in root_file.tree_paths:
            return path
    if not root_file.tree_paths:
        raise FileReadError("it holds no tree")
    raise UserError(
        f"{file.location} has no tree '{file.tree or _DEFAULT_TREES[0]}', only {', '.join(root_file.tree_paths)}. "
        "Name the event tree after a colon, as in FILE.root:TREE."
    )


def _is_rntuple(tree: Any) -> bool:
    import uproot

    return isinstance(tree, uproot.behaviors.RNTuple.RNTuple)


def _get_fields(rntuple: Any) -> Mapping[str, rntuple_pages.Field]:
    """Return an RNTuple's fields by their equivalent branch names."""
    from workflow.inputs import rntuple_pages

    with translate_read_errors():
        return rntuple_pages.get_reader(rntuple).fields


def list_branches(tree: Any) -> frozenset[str]:
    """Return the names of a TTree's branches, or the equivalent names of an RNTuple's fields."""
    from workflow.inputs import lazy_tree

    if _is_rntuple(tree):
        return frozenset(_get_fields(tree))
    with translate_read_errors():
        return frozenset(lazy_tree.list_branch_names(tree))


def count_entries(tree: Any) -> int:
    with translate_read_errors():
        return int(tree.num_entries)


def get_title(tree: Any, branch: str) -> str:
    """Return the title of a TTree's branch, or the description of an RNTuple's field."""
    from workflow.inputs import lazy_tree

    with translate_read_errors():
        if _is_rntuple(tree):
            return _get_fields(tree)[branch].description
        return lazy_tree.read_title(tree, branch)


def read_branch(tree: Any, branch: str) -> Any:
    """Read all entries of one branch."""
    return read_arrays(tree, {branch}, 0, count_entries(tree))[branch]


def read_entries(tree: Any, branch: str) -> list[Any]:
    """Read all entries of one branch as Python numbers or lists. For a short tree, `read_branch` is slower."""
    array = _read_plain_arrays(tree, [branch], 0, count_entries(tree)).get(branch)
    if array is None:
        return list(read_branch(tree, branch).to_list())
    values = list(array.values.tolist())
    return values if array.offsets is None else [values[start:stop] for start, stop in pairwise(array.offsets)]


def _read_plain_arrays(tree: Any, branches: Collection[str], start: int, stop: int) -> dict[str, FlatArray]:
    """Read those of `branches` that hold numbers or lists of numbers, from their baskets or pages."""
    from workflow.inputs import baskets, lazy_tree, rntuple_pages

    if start >= stop:
        return {}
    with translate_read_errors():
        if _is_rntuple(tree):
            return rntuple_pages.get_reader(tree).read_fields(branches, start, stop)
        names = [name for name in branches if lazy_tree.has_top_level_branch(tree, name)]
        return baskets.read_plain_branches(tree, names, start, stop)


def read_flat_values(tree: Any, branch: str, start: int, stop: int) -> np.ndarray:
    """Read the flattened values of the entries from `start` to `stop` of one branch."""
    import awkward as ak

    if plain_arrays := _read_plain_arrays(tree, [branch], start, min(stop, count_entries(tree))):
        return plain_arrays[branch].values
    return ak.to_numpy(ak.ravel(read_arrays(tree, {branch}, start, stop)[branch]))


def iter_flat_values(tree: Any, branch: str, step_size: int) -> Iterator[np.ndarray]:
    """Yield the flattened values of one branch, `step_size` entries at a time."""
    for start in range(0, count_entries(tree), step_size):
        yield read_flat_values(tree, branch, start, start + step_size)


def _build_empty_arrays(branches: Collection[str]) -> Any:
    """Return a record array without entries. An empty list type serves for scalar branches too."""
    import awkward as ak

    columns = {}
    for name in sorted(branches):
        content = np.empty(0, np.int32 if _INTEGER_BRANCH.search(name) else np.float32)
        columns[name] = ak.unflatten(content, np.empty(0, np.int64))
    return ak.zip(columns, depth_limit=1)


def _build_layout(array: FlatArray) -> Any:
    import awkward as ak

    values = ak.contents.NumpyArray(array.values)
    return values if array.offsets is None else ak.contents.ListOffsetArray(ak.index.Index64(array.offsets), values)


def _read_with_uproot(tree: Any, branches: Collection[str], start: int, stop: int) -> dict[str, Any]:
    """Return the awkward layout of each of `branches`, from uproot's `arrays`."""
    is_rntuple = _is_rntuple(tree)
    paths = {name: _get_fields(tree)[name].path if is_rntuple else name for name in branches}
    selected_paths = frozenset(paths.values())
    with translate_read_errors():
        record = tree.arrays(filter_name=lambda path: path in selected_paths, entry_start=start, entry_stop=stop)
    if record.fields and len(record) != stop - start:
        raise FileReadError(f"its entries {start} to {stop} gave {len(record)} events")
    if is_rntuple:
        return {name: record[tuple(path.split("."))].layout for name, path in paths.items()}
    return {name: record[name].layout for name in record.fields}


def read_arrays(tree: Any, branches: Collection[str], start: int, stop: int) -> Any:
    """Read the entries from `start` to `stop` of `branches`, in one request.

    Returns:
        An awkward record array with one field for each branch. An empty tree need not have the branches.

    Raises:
        FileReadError: If the read fails, or gives the wrong number of entries.
    """
    import awkward as ak

    entry_count = count_entries(tree)
    if entry_count == 0 and (_is_rntuple(tree) or not list_branches(tree).issuperset(branches)):
        return _build_empty_arrays(branches)
    stop = min(stop, entry_count)
    names = sorted(branches)
    plain_arrays = _read_plain_arrays(tree, names, start, stop)
    layouts = {name: _build_layout(plain_arrays[name]) for name in names if name in plain_arrays}
    if other_names := [name for name in names if name not in layouts]:
        layouts |= _read_with_uproot(tree, other_names, start, stop)
    return ak.Array(ak.contents.RecordArray(list(layouts.values()), list(layouts), stop - start))
