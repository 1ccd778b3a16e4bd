"""Get the metadata of every input file: from the cache if the file is unchanged, and otherwise from the workers."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import batched

from configs.errors import BadFileError, UserError
from configs.metadata import DatasetMetadata
from configs.settings import Settings
from configs.transfers import TransferSettings
from processors.samples.dataset import Dataset, InputFile
from processors.samples.file_metadata import FileMetadata
from tthcp.executors import Executor
from tthcp.progress import track_progress
from tthcp.storage.directory import is_remote
from workflow.inputs import preprocess, reading
from workflow.inputs.file_record import FileRecord, LocalStatus, MissingQueryResultError, read_local_status
from workflow.inputs.input_cache import InputCache

logger = logging.getLogger(__name__)

# Up to this many files are opened on the driver, so that a fault in one is found before any worker starts.
MAX_FILES_ON_DRIVER = 32
_MAX_FILES_PER_TASK = 32
# Tasks are made smaller until there are this many, so that a large cluster has work for each worker.
_TARGET_TASK_COUNT = 256
# The number of remote files whose identity is requested at a time.
_IDENTITY_THREAD_COUNT = 16

type MetadataByDataset = dict[str, list[FileMetadata | BadFileError]]
# A file, and the first dataset that lists it with its metadata.
type _ListedFile = tuple[InputFile, Dataset]


def _is_missing(file: InputFile, transfers: TransferSettings) -> bool:
    """Return whether `file` has only local locations, none of which exists."""
    return not any(
        is_remote(location) or os.path.exists(location) for location in reading.list_locations(file, transfers)
    )


def _is_input_removed(datasets: Sequence[Dataset], settings: Settings, cache: InputCache) -> bool:
    """Return whether every file is missing, and an earlier run has checked each."""
    return all(
        _is_missing(file, settings.transfers) and (cache.get_record(file) or cache.get_failure(file))
        for dataset in datasets
        for file in dataset.files
    )


def check_files_exist(datasets: Sequence[Dataset], settings: Settings, cache: InputCache) -> None:
    """Raise BadFileError if a local file is missing, and can be neither skipped nor replaced by its record."""
    if settings.skip_bad_files or _is_input_removed(datasets, settings, cache):
        return
    for dataset in datasets:
        for file in dataset.files:
            if _is_missing(file, settings.transfers) and (cache.verifies_files or cache.get_record(file) is None):
                raise BadFileError(file.location, "there is no such file")


def require_input(datasets: Sequence[Dataset], settings: Settings, cache: InputCache) -> None:
    """Raise UserError if all input is missing. Call this when the stored tables don't suffice."""
    if _is_input_removed(datasets, settings, cache):
        raise UserError(
            f"this run must read the input files again, but there is no such file as {datasets[0].files[0].location}. "
            "Restore the files, or keep the settings with which the stored tables were made."
        )


def _is_modified(file: InputFile, stored_status: LocalStatus | None) -> bool:
    """Return whether a local file exists, with another size or modification time than `stored_status`."""
    status = read_local_status(file.location)
    if status is None or stored_status is None:
        return status is not None
    return (status.size, status.modification_time) != (stored_status.size, stored_status.modification_time)


def _verify_identity(
    transfers: TransferSettings, server_failed: threading.Event, item: tuple[InputFile, FileRecord]
) -> FileRecord | None:
    """Return the record with the file's present status, or None unless the file is reachable and unchanged.

    Once `server_failed` is set, no file is opened: each of thousands could otherwise wait for the timeout.
    """
    file, record = item
    if server_failed.is_set():
        return None
    status = read_local_status(file.location)
    try:
        identity = reading.read_with_retries(file, None, transfers, preprocess.read_identity)
    except BadFileError:
        if any(map(is_remote, reading.list_locations(file, transfers))):
            server_failed.set()
        return None
    finally:
        reading.close_file()
    return replace(record, status=status) if identity == record.identity else None


def _find_outdated_files(files: Sequence[InputFile], settings: Settings, cache: InputCache) -> set[InputFile]:
    """Return those of `files` that have a record, but may not match it. No tree is read."""
    items = [(file, record) for file in files if (record := cache.get_record(file))]
    if not cache.verifies_files:
        return {file for file, record in items if _is_modified(file, record.status)}
    items = [
        (file, record)
        for file, record in items
        if not record.status or record.status != read_local_status(file.location)
    ]
    # A failed request is retried when the file is read in full.
    transfers = settings.transfers.model_copy(update={"retries": 0})
    verify_identity = partial(_verify_identity, transfers, threading.Event())
    outdated_files = set()
    pool = ThreadPoolExecutor(_IDENTITY_THREAD_COUNT)
    try:
        for (file, _), record in zip(items, pool.map(verify_identity, items), strict=True):
            if record is None:
                outdated_files.add(file)
            else:
                cache.set_record(file, record)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return outdated_files


def _add_process(dataset: Dataset) -> DatasetMetadata:
    """Return the dataset's metadata with its process, which decides whether a scale factor's branches are needed."""
    return dataset.metadata.model_copy(update={"process": dataset.process})


class _FileChecker:
    """Collects the metadata of the files of `datasets`. `results` is by dataset name and file."""

    def __init__(self, channel_name: str, settings: Settings, cache: InputCache) -> None:
        self._settings = settings
        self._cache = cache
        self._builder = preprocess.MetadataBuilder(channel_name, settings)
        self._read_records = partial(preprocess.read_records, self._builder, settings.transfers)
        self.results: dict[tuple[str, InputFile], FileMetadata | BadFileError] = {}

    def resolve_from_cache(self, item: _ListedFile) -> bool:
        """Build a file's metadata from its record, and return whether the record has all that is needed."""
        file, dataset = item
        if (record := self._cache.get_record(file)) is None:
            return False
        try:
            self.results[dataset.name, file], _ = self._builder.build_metadata(file, _add_process(dataset), record)
        except MissingQueryResultError:
            return False
        return True

    def resolve_failure(self, item: _ListedFile) -> bool:
        """Skip a file again if the latest run did and it is not known to have changed. Return whether it is skipped."""
        file, dataset = item
        failure = self._cache.get_failure(file)
        if failure is None or not self._settings.skip_bad_files or _is_modified(file, failure.status):
            return False
        self.results[dataset.name, file] = BadFileError(file.location, failure.reason)
        return True

    def _handle_read_error(self, item: _ListedFile, error: BadFileError) -> None:
        file, dataset = item
        if not self._cache.verifies_files and self.resolve_from_cache(item):
            logger.warning(f"{file.location} has changed, and can't be read ({error.reason}). Its tables are kept.")
            return
        if not self._settings.skip_bad_files:
            raise error
        self._cache.set_failure(file, error.reason)
        self.results[dataset.name, file] = error

    def read_files(self, items: Sequence[_ListedFile], executor: Executor) -> None:
        """Open the files on the workers of `executor`, and store their records and their metadata."""
        batch_size = min(max(len(items) // _TARGET_TASK_COUNT, 1), _MAX_FILES_PER_TASK)
        batches = list(batched(items, batch_size, strict=False))
        tasks = [
            [(file, _add_process(dataset), self._cache.get_record(file)) for file, dataset in batch]
            for batch in batches
        ]
        is_long = len(items) > MAX_FILES_ON_DRIVER
        with track_progress("files checked", len(items)) if is_long else nullcontext(lambda _: None) as add_count:
            task_results = executor.map_items(self._read_records, tasks, lambda task: add_count(len(task)))
            for records, batch in zip(task_results, batches, strict=True):
                for item, record in zip(batch, records, strict=True):
                    if isinstance(record, BadFileError):
                        self._handle_read_error(item, record)
                        continue
                    self._cache.set_record(item[0], record)
                    self._cache.set_failure(item[0], None)
                    if not self.resolve_from_cache(item):
                        raise UserError(f"{item[0].location} changed while it was being checked. Run again.")


def collect_metadata(
    datasets: Sequence[Dataset], channel_name: str, settings: Settings, *, cache: InputCache, executor: Executor
) -> MetadataByDataset:
    """Return the metadata of each file, or its error if `settings.skip_bad_files` is set.

    A file is opened only if `cache` has no valid record of it. Each dataset's first such file is opened on the driver.

    Raises:
        BadFileError: If a file is unreadable, and may not be skipped.
        UserError: If a required branch is missing or unusable.
    """
    checker = _FileChecker(channel_name, settings, cache)
    files = list(dict.fromkeys(file for dataset in datasets for file in dataset.files))
    is_removed = cache.verifies_files and _is_input_removed(datasets, settings, cache)
    if is_removed:
        logger.warning(f"all input files are missing, such as {files[0].location}. Only stored tables can be used.")
    is_verified = cache.verifies_files and not is_removed
    outdated_files = set() if is_removed else _find_outdated_files(files, settings, cache)
    first_items: list[_ListedFile] = []
    other_items: list[_ListedFile] = []
    # The datasets into which a tt̄ sample is split share their files, which are opened once.
    repeated_items: list[_ListedFile] = []
    unread_files = set()
    for dataset in datasets:
        pending_items: list[_ListedFile] = []
        for file in dataset.files:
            item = (file, dataset)
            if is_verified:
                cache.set_failure(file, None)
            if checker.resolve_failure(item) or (file not in outdated_files and checker.resolve_from_cache(item)):
                continue
            (repeated_items if file in unread_files else pending_items).append(item)
            unread_files.add(file)
        first_items += pending_items[:1]
        other_items += pending_items[1:]
    if len(other_items) <= MAX_FILES_ON_DRIVER:
        first_items += other_items
        other_items = []
    for items, item_executor in ((first_items, Executor()), (other_items, executor)):
        if items:
            checker.read_files(items, item_executor)
    repeated_items = [
        item for item in repeated_items if not (checker.resolve_failure(item) or checker.resolve_from_cache(item))
    ]
    if repeated_items:
        checker.read_files(repeated_items, executor if len(repeated_items) > MAX_FILES_ON_DRIVER else Executor())
    return {dataset.name: [checker.results[dataset.name, file] for file in dataset.files] for dataset in datasets}


def mark_failed_files(
    metadata: MetadataByDataset, failures: Mapping[tuple[str, str], BadFileError], cache: InputCache
) -> MetadataByDataset:
    """Return `metadata` with each file of `failures`, which are by dataset and location, replaced by its error."""
    marked: MetadataByDataset = {name: list(files) for name, files in metadata.items()}
    for name, files in marked.items():
        for index, file in enumerate(files):
            if isinstance(file, FileMetadata) and (error := failures.get((name, file.file.location))):
                cache.set_failure(file.file, error.reason)
                files[index] = error
    return marked
