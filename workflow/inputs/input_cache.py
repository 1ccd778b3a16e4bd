"""`inputs.json`: what earlier runs read from a channel's input files, so that a later run need not open them."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from configs.errors import OutputError, UserError
from processors.samples.dataset import InputFile
from tthcp.storage import digests
from tthcp.storage.directory import OutputDirectory, is_remote
from tthcp.storage.event_store import WORK
from tthcp.storage.json_format import encode_json, parse_json
from workflow.inputs import file_names
from workflow.inputs.file_record import FileRecord, LocalStatus, read_local_status

# The oldest measurements beyond this number are dropped.
_MAX_MEASUREMENTS = 5000
_CODE_MODULES = (
    "workflow.inputs.preprocess",
    "workflow.inputs.matrix_element_checks",
    "workflow.inputs.theory_measurement",
)


@dataclass(frozen=True)
class ReadFailure:
    """Why a file was skipped, and its local status at that time."""

    reason: str
    status: LocalStatus | None


@dataclass
class _Contents:
    """The cached values. A file's key is the result of `_get_key`.

    Attributes:
        code_digest: The digest of the code that read `records` and `measurements`.
        branch_lists: In the stored form, each distinct set of branch names, which most files share.
        branch_list_indices: In the stored form, the index in `branch_lists` of each of `records`.
        matches: The locations and the tree that each pattern expanded to.
    """

    code_digest: str = ""
    branch_lists: list[list[str]] = field(default_factory=list)
    branch_list_indices: list[int] = field(default_factory=list)
    records: dict[str, FileRecord] = field(default_factory=dict)
    failures: dict[str, ReadFailure] = field(default_factory=dict)
    measurements: dict[str, bool | int | dict[str, list[float]] | dict[str, list[str]] | None] = field(
        default_factory=dict
    )
    matches: dict[str, tuple[list[str], str | None]] = field(default_factory=dict)


@cache
def _get_adapter() -> TypeAdapter[_Contents]:
    return TypeAdapter(_Contents)


def _get_key(file: InputFile) -> str:
    return f"{file.location}:{file.tree or ''}"


def _decode_contents(document: Mapping[str, Any] | None) -> _Contents:
    """Return the contents of a stored document. A damaged one is empty, which only costs opening the files again."""
    try:
        contents = _get_adapter().validate_python(document)
        if contents.code_digest != digests.compute_code_digest(*_CODE_MODULES):
            return _Contents(matches=contents.matches)
        branch_sets = [frozenset(names) for names in contents.branch_lists]
        contents.records = {
            key: replace(record, branch_names=branch_sets[index])
            for (key, record), index in zip(contents.records.items(), contents.branch_list_indices, strict=True)
        }
    except ValueError, IndexError:
        return _Contents()
    return contents


def _encode_contents(contents: _Contents) -> bytes:
    indices: dict[frozenset[str], int] = {}
    record_indices = [indices.setdefault(record.branch_names, len(indices)) for record in contents.records.values()]
    stored = replace(
        contents,
        code_digest=digests.compute_code_digest(*_CODE_MODULES),
        branch_lists=[sorted(names) for names in indices],
        branch_list_indices=record_indices,
        records={key: replace(record, branch_names=frozenset()) for key, record in contents.records.items()},
        measurements=dict(list(contents.measurements.items())[-_MAX_MEASUREMENTS:]),
    )
    return encode_json(_get_adapter().dump_python(stored, mode="json"), indent=None)


class InputCache:
    """The stored answers about a channel's input files. It is read on first use.

    Args:
        directory: The output directory, or None for a cache that is neither read nor written.
        channel: The channel's name.
        verifies_files: Whether every file is compared with its record. If false, no server is contacted, and a file
            that is missing keeps its record.
    """

    def __init__(
        self, directory: OutputDirectory | None = None, channel: str = "", *, verifies_files: bool = True
    ) -> None:
        self.verifies_files = verifies_files
        self._directory = directory
        self._path = f"{WORK}/{channel}/inputs.json"
        self._is_modified = False
        self._branch_sets: dict[frozenset[str], frozenset[str]] = {}

    @cached_property
    def _contents(self) -> _Contents:
        if self._directory is None or not self._directory.exists(self._path):
            return _Contents()
        return _decode_contents(parse_json(self._directory.read(self._path), self._directory.get_path(self._path)))

    @cached_property
    def _failures(self) -> dict[str, ReadFailure]:
        """The failures of this run, which are stored only by `commit_failures`."""
        return dict(self._contents.failures)

    def _set_entry[Value](self, entries: dict[str, Value], key: str, value: Value) -> None:
        if key not in entries or entries[key] != value:
            entries[key] = value
            self._is_modified = True

    def save(self) -> None:
        """Write the cache if it has changed. The caller holds the output directory's lock."""
        if self._is_modified and self._directory is not None:
            self._directory.write(self._path, _encode_contents(self._contents))
        self._is_modified = False

    @contextmanager
    def save_on_exit(self) -> Iterator[None]:
        """Save after the block, so that even a failed or interrupted run keeps the checks that it finished."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, OutputError):
                with suppress(OutputError):
                    self.save()
            raise
        self.save()

    def get_record(self, file: InputFile) -> FileRecord | None:
        """Return the latest record of `file`, which the file may no longer match."""
        return self._contents.records.get(_get_key(file))

    def set_record(self, file: InputFile, record: FileRecord) -> None:
        """Store the record of `file`. Records with equal branch names share one set."""
        branch_names = self._branch_sets.setdefault(record.branch_names, record.branch_names)
        self._set_entry(self._contents.records, _get_key(file), replace(record, branch_names=branch_names))

    def get_failure(self, file: InputFile) -> ReadFailure | None:
        """Return why `file` was skipped, or None if the latest run read it."""
        return self._failures.get(_get_key(file))

    def set_failure(self, file: InputFile, reason: str | None) -> None:
        """Record why `file` is skipped or, if `reason` is None, that it is not."""
        if reason is None:
            self._failures.pop(_get_key(file), None)
        else:
            self._failures[_get_key(file)] = ReadFailure(reason, read_local_status(file.location))

    def commit_failures(self) -> None:
        """Include the recorded failures in the next `save`. Call this once the tables are complete without them."""
        if self._contents.failures != self._failures:
            self._contents.failures = dict(self._failures)
            self._is_modified = True

    def has_measurement(self, key: str) -> bool:
        """Return whether a measurement is stored under `key`."""
        return key in self._contents.measurements

    def get_measurement(self, key: str) -> Any:
        """Return the measurement on a dataset's events that is stored under `key`."""
        return self._contents.measurements[key]

    def set_measurement(self, key: str, value: Any) -> None:
        """Store a measurement. `key` must cover the identity of the files and all else that `value` depends on."""
        self._set_entry(self._contents.measurements, key, value)

    def expand_name(self, name: Any, directory: Path, origin: str) -> tuple[list[str], str | None]:
        """Call `file_names.expand_name`. A pattern keeps its stored matches if they are all that is missing.

        If files are verified, that holds only for a local pattern that matches nothing.
        """
        if not isinstance(name, str) or not glob.has_magic(name):
            return file_names.expand_name(name, directory, origin)
        key = name if is_remote(name) else str(directory / name)
        stored = self._contents.matches.get(key)
        if stored and is_remote(name) and not self.verifies_files:
            return stored
        try:
            matches = file_names.expand_name(name, directory, origin)
        except UserError:
            if stored is None or is_remote(name):
                raise
            return stored
        if stored and not self.verifies_files and set(matches[0]) <= set(stored[0]):
            return stored
        self._set_entry(self._contents.matches, key, matches)
        return matches
