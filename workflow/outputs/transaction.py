"""Replace the results in an output directory all at once, and never delete a file that tthcp did not write.

A stage writes its files under `.tthcp`. They move into place at once if that removes no earlier result. Otherwise later
stages read them where they are, and all move when the run has succeeded, so a failed run changes no result.
"""

import logging
import posixpath
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from configs.errors import UserError
from tthcp.storage.directory import FileEntry, OutputDirectory
from tthcp.storage.event_store import KINDS, WORK, get_retired_path
from workflow import stage_table
from workflow.outputs import records
from workflow.outputs.records import COMBINED, FileStamp, StageRecord
from workflow.stage_table import RUN

logger = logging.getLogger(__name__)

BACKUPS = "previous"
_WITHDRAWN = f"{WORK}/withdrawn"  # is never written to, so whatever is redirected there reads as absent
StageKey = tuple[str, str]  # channel and stage


def _get_order(key: StageKey) -> tuple[bool, int]:
    """Return the sort key by which each stage follows those that it is made from."""
    channel, stage = key
    order = [RUN, *stage_table.ANALYSIS_STAGES]
    return channel == COMBINED, order.index(stage) if stage in order else len(order)


def _get_pending_directory(key: StageKey) -> str:
    return "{}/{}/pending/{}".format(WORK, *key)


def get_chunk_directory(channel: str) -> str:
    """Return the directory in which workers leave their tables."""
    return f"{WORK}/{channel}/chunks"


def _get_swap_directory(channel: str) -> str:
    return f"{WORK}/{channel}/swap"


def _get_swap_origin(path: str, channel: str) -> str:
    """Return the path that a file in the swap directory has outside it."""
    return f"{channel}/{path.removeprefix(_get_swap_directory(channel)).split('/', 2)[2]}"


@dataclass(frozen=True)
class TransactionView(OutputDirectory):
    """The output directory as it will be after the commit. `redirects` gives a prefix for each root that changes."""

    redirects: dict[str, str] = field(default_factory=dict, compare=False)

    def get_path(self, name: str) -> str:
        return super().get_path(posixpath.join(self.redirects.get(records.get_root(name), ""), name))


@dataclass(frozen=True)
class _PendingStage:
    """A stage that awaits the commit. `tables` maps each table's final path to its present one."""

    record: StageRecord = field(default_factory=StageRecord)
    tables: Mapping[str, str] = field(default_factory=dict)


class Transaction:
    """The changes of one run to the output directory `directory`. Stages read through `view`.

    All that the run replaces in one of `archived_channels` is kept as a backup.
    """

    def __init__(self, directory: OutputDirectory) -> None:
        self.directory = directory
        self.view = TransactionView(directory.location, directory.transfers)
        self.archived_channels: set[str] = set()
        self._records: dict[str, dict[str, StageRecord]] = {}
        self._pending: dict[StageKey, _PendingStage] = {}
        self._is_open = False
        self._backup_directory: str | None = None
        self._backups: list[str] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        """Defer the replacement of earlier results to the successful end of the block. The caller holds the lock."""
        self._records.clear()
        self._is_open = True
        try:
            yield
            self._commit()
            for channel in self._records:
                self.directory.remove(f"{WORK}/{channel}/pending")
        finally:
            self._is_open = False
            self._pending.clear()
            self.view.redirects.clear()

    def _get_records(self, channel: str) -> dict[str, StageRecord]:
        if channel not in self._records:
            self._records[channel] = records.read_records(self.directory, channel)
        return self._records[channel]

    def _get_record(self, key: StageKey) -> StageRecord:
        return self._get_records(key[0]).get(key[1], StageRecord())

    def _set_record(self, key: StageKey, record: StageRecord | None) -> None:
        channel, stage = key
        path = f"{WORK}/{channel}/records/{stage}.json"
        if record is None:
            self.directory.remove(path)
            self._get_records(channel).pop(stage, None)
        else:
            self.directory.write(path, record.encode())
            self._get_records(channel)[stage] = record

    def get_committed_fingerprint(self, key: StageKey) -> str | None:
        """Return the cache key of a stage's committed files, if it has any."""
        return self._get_record(key).fingerprint

    def has_stage(self, key: StageKey) -> bool:
        return bool((self._pending[key].record if key in self._pending else self._get_record(key)).files)

    def list_tables(self, channel: str) -> dict[str, list[str]]:
        """Return the present paths of a channel's tables, in the order of their names, by `<kind>/<dataset>`."""
        key = (channel, "process")
        committed = {path: path for path in self._get_record(key).files if records.is_table(path)}
        present_paths = self._pending[key].tables if key in self._pending else committed
        tables: dict[str, list[str]] = {}
        for path in sorted(present_paths):
            tables.setdefault(posixpath.dirname(path).removeprefix(f"{channel}/"), []).append(present_paths[path])
        return tables

    def find_checkpoints(self, channel: str) -> dict[str, str]:
        """Return the path of each table that an earlier run finished, by its name, wherever that run stopped."""
        recorded = self._get_record((channel, "process")).files
        paths = [path for path in records.list_roots(self.directory, recorded) if path in recorded]
        swapped = self.directory.list_files(_get_swap_directory(channel))
        paths += [path for path in swapped if _get_swap_origin(path, channel) in recorded]
        paths += self.directory.list_files(get_chunk_directory(channel))
        return {posixpath.basename(path): path for path in paths if records.is_table(path)}

    def find_edited_files(self, channel: str, paths: Iterable[str]) -> list[str]:
        """Return those of `paths` that a committed stage wrote, and whose content is known to have changed."""
        stamps: dict[str, FileStamp | None] = {}
        for stage, record in self._get_records(channel).items():
            if (channel, stage) not in self._pending:
                stamps |= record.files
        recorded = [path for path in paths if path in stamps]
        entries = records.list_roots(self.directory, recorded)
        return [
            path
            for path in recorded
            if path in entries and records.verify_file(self.directory, path, stamps[path], entries[path]) is False
        ]

    @staticmethod
    def _verify_record(directory: OutputDirectory, record: StageRecord) -> StageRecord | None:
        """Return `record` with its files' present times, or None unless all are unchanged."""
        entries = records.list_roots(directory, record.files)
        stamps = {}
        for path, stamp in record.files.items():
            if not (stamp and path in entries and records.verify_file(directory, path, stamp, entries[path])):
                return None
            stamps[path] = stamp._replace(modified=entries[path].modified)
        return StageRecord(record.fingerprint, stamps)

    def is_current(self, key: StageKey, fingerprint: str) -> bool:
        """Return whether the stage has run with `fingerprint`, and its files are unchanged.

        The stage of a failed run counts too, and joins this transaction.
        """
        if key in self._pending:
            if self._pending[key].record.fingerprint == fingerprint:
                return True
        elif (record := self._get_record(key)).fingerprint == fingerprint:
            verified = self._verify_record(self.directory, record)
            if verified is not None:
                if verified != record:
                    self._set_record(key, verified)
                return True
            logger.debug(f"{key[1]}: a file was changed or deleted since it last ran")
        elif record.fingerprint:
            logger.debug(f"{key[1]}: its inputs, settings or code changed (key {record.fingerprint} to {fingerprint})")
        return self._resume_stage(key, fingerprint)

    def _resume_stage(self, key: StageKey, fingerprint: str) -> bool:
        prefix = _get_pending_directory(key)
        if not self.directory.exists(f"{prefix}/record.json"):
            return False
        record = records.read_record(self.directory, f"{prefix}/record.json", key[0])
        if record is None or record.fingerprint != fingerprint:
            return False
        if (
            self._verify_record(OutputDirectory(self.directory.get_path(prefix), self.directory.transfers), record)
            is None
        ):
            return False
        self._add_stage(key, _PendingStage(record))
        return True

    def write_stage(
        self,
        key: StageKey,
        fingerprint: str,
        files: Iterable[tuple[str, bytes]],
        table_paths: Iterable[str],
        *,
        kept_stages: Collection[str] = (),
    ) -> None:
        """Add a stage's `files` to the transaction. Its tables are checkpoints, which will move to `table_paths`.

        The stages that are made from it are withdrawn, except `kept_stages`.
        """
        prefix = _get_pending_directory(key)
        pending_directory = OutputDirectory(self.directory.get_path(prefix), self.directory.transfers)
        self.directory.remove(prefix)
        digests = {}
        for path, content in files:
            pending_directory.write(path, content)
            digests[path] = records.compute_content_digest(content)
        entries = records.list_roots(pending_directory, digests)
        stamps = {path: FileStamp(entries[path].size, entries[path].modified, digests[path]) for path in digests}
        stage = _PendingStage(StageRecord(fingerprint, stamps), self._locate_tables(key[0], list(table_paths)))
        if not stage.tables:
            pending_directory.write("record.json", stage.record.encode())
        # An archive holds every earlier result.
        self._add_stage(key, stage, kept_stages=() if self._is_archived(key[0]) else kept_stages)

    def invalidate_stage(self, key: StageKey) -> None:
        """Remove the files of a stage, and of those made from it."""
        self._add_stage(key, _PendingStage())

    def _locate_tables(self, channel: str, table_paths: list[str]) -> dict[str, str]:
        checkpoints = self.find_checkpoints(channel) if table_paths else {}
        for name in map(posixpath.basename, table_paths):
            if name not in checkpoints:
                raise UserError(
                    f"a worker's table {name} is not in {self.directory.get_path(get_chunk_directory(channel))}. "
                    "Choose an --output that this machine and the workers share."
                )
        return {path: checkpoints[posixpath.basename(path)] for path in table_paths}

    def _add_stage(self, key: StageKey, stage: _PendingStage, *, kept_stages: Collection[str] = ()) -> None:
        channel, name = key
        known = [(other, known_stage) for other in {channel, COMBINED} for known_stage in self._get_records(other)]
        for other in dict.fromkeys([*known, *self._pending]):
            is_withdrawn = stage_table.has_ancestor(other[1], name) and other[1] not in kept_stages
            if other[0] in (channel, COMBINED) and is_withdrawn:
                withdrawn = [*self._get_record(other).files, *self._pending.get(other, _PendingStage()).record.files]
                roots = {records.get_root(path) for path in withdrawn if not records.is_table(path)}
                self.view.redirects.update(dict.fromkeys(roots, _WITHDRAWN))
                self._pending[other] = _PendingStage()
        self._pending[key] = stage
        roots = set(map(records.get_root, stage.record.files))
        self.view.redirects.update(dict.fromkeys(roots, _get_pending_directory(key)))
        # The record of a run's inputs describes the results beside it, so it changes only together with them.
        replaced = [(other, "process" if pending == RUN else pending) for other, pending in self._pending]
        if not self._is_open or not any(self._get_record(other).files for other in replaced):
            self._commit()

    def _commit(self) -> None:
        """Remove the old files, last written first, and then move in the new ones. Old and new never mix."""
        keys = sorted(self._pending, key=_get_order)
        for key in reversed(keys):
            self._remove_files(key)
        for key in keys:
            if self._pending[key].record.files:
                self._install_files(key)
        self._pending.clear()
        self.view.redirects.clear()
        self._report_backups()

    def _is_archived(self, channel: str) -> bool:
        return bool(self.archived_channels) if channel == COMBINED else channel in self.archived_channels

    def _is_disposable(self, channel: str, path: str, stamp: FileStamp | None, entry: FileEntry) -> bool:
        return not self._is_archived(channel) and bool(records.verify_file(self.directory, path, stamp, entry))

    def _select_retired_scores(self, channel: str, paths: Iterable[str]) -> set[str]:
        """Return the withdrawn score tables to keep for reuse. Collision data may be blinded later, so none of its."""
        summary = records.read_summary(self.directory, channel)
        datasets = summary.datasets.values() if summary else ()
        simulated_directories = {dataset.directory for dataset in datasets if dataset.kind != "data"}
        return {path for path in paths if path.split("/")[-2] in simulated_directories}

    def _remove_files(self, key: StageKey) -> None:
        """Remove a stage's committed files, but for its tables. Edited files are kept as backups."""
        stamps = self._get_record(key).files
        new_stamps = self._pending[key].record.files
        paths = [path for path in reversed(list(stamps)) if not records.is_table(path)]
        entries = records.list_roots(self.directory, paths)
        retired_paths = self._select_retired_scores(key[0], paths) if key[1] == "infer" and not new_stamps else set()
        for path in filter(entries.__contains__, paths):
            if not self._is_disposable(key[0], path, stamps[path] or new_stamps.get(path), entries[path]):
                self.back_up(path)
            elif path in retired_paths:
                self.directory.move(path, get_retired_path(path))
            elif key[1] != RUN:  # the new one replaces it in one step, so the directory never lacks its record
                self.directory.remove(path)
        if key[1] not in (RUN, "process"):
            self._set_record(key, None)

    def _install_files(self, key: StageKey) -> None:
        stage = self._pending[key]
        prefix = _get_pending_directory(key)
        recorded = self._get_record(key).files
        occupied = records.list_roots(self.directory, stage.record.files)
        for path in stage.record.files:
            is_occupied = path in occupied or (path == records.get_root(path) and self.directory.exists(path))
            if is_occupied and not (key[1] == RUN and path in recorded):
                self.back_up(path)
        if stage.tables:
            self._swap_tables(key[0], stage)
        else:
            self._set_record(key, StageRecord(None, stage.record.files))
        for path in stage.record.files:
            self.directory.move(f"{prefix}/{path}", path)
        digests = dict.fromkeys(stage.tables) | {
            path: stamp and stamp.digest for path, stamp in stage.record.files.items()
        }
        entries = records.list_roots(self.directory, digests)
        stamps = {path: FileStamp(entries[path].size, entries[path].modified, digests[path]) for path in digests}
        self._set_record(key, StageRecord(stage.record.fingerprint, stamps))
        self.directory.remove(prefix)
        if key[1] == "infer":
            self.directory.remove(get_retired_path(f"{key[0]}/scores"))

    def _back_up_foreign_tables(
        self, channel: str, recorded: Mapping[str, FileStamp | None], stage: _PendingStage
    ) -> None:
        """Clear the datasets' directories of tables that were edited, or that `recorded` does not list."""
        table_directories = set(map(posixpath.dirname, [*recorded, *stage.tables]))
        reused = set(stage.tables.values())
        for path, entry in records.list_roots(self.directory, table_directories).items():
            if not records.is_table(path) or posixpath.dirname(path) not in table_directories:
                continue
            if path in reused:
                if self._is_archived(channel):
                    self.directory.write(self._get_backup_path(path), self.directory.read(path))
            elif path not in recorded or not self._is_disposable(channel, path, recorded[path], entry):
                self.back_up(path)

    def _swap_tables(self, channel: str, stage: _PendingStage) -> None:
        """Replace each kind's directory in one rename, so that no reader ever finds a part of a dataset's tables."""
        key = (channel, "process")
        recorded = {path: stamp for path, stamp in self._get_record(key).files.items() if records.is_table(path)}
        self._back_up_foreign_tables(channel, recorded, stage)
        recorded |= dict.fromkeys(stage.tables)
        self._set_record(key, StageRecord(None, {**recorded, **stage.record.files}))
        swap = _get_swap_directory(channel)
        old = f"{swap}/{uuid.uuid4().hex}"
        new = f"{swap}/{uuid.uuid4().hex}"
        for kind in KINDS:
            if self.directory.exists(f"{channel}/{kind}"):
                self.directory.move(f"{channel}/{kind}", f"{old}/{kind}")
        sources = self._locate_tables(channel, list(stage.tables))
        for path in self.directory.list_files(swap):
            if (origin := _get_swap_origin(path, channel)) not in recorded:  # a user's file
                sources[origin] = path
        for target, source in sources.items():
            self.directory.move(source, new + target.removeprefix(channel))
        for kind in KINDS:
            if self.directory.exists(f"{new}/{kind}"):
                self.directory.move(f"{new}/{kind}", f"{channel}/{kind}")
        self.directory.remove(swap)
        self.directory.remove(get_chunk_directory(channel))

    def _get_backup_path(self, path: str) -> str:
        if self._backup_directory is None:
            self._backup_directory = f"{BACKUPS}/{time.strftime('%Y-%m-%d_%H%M%S')}_{uuid.uuid4().hex[:4]}"
        return f"{self._backup_directory}/{path}"

    def back_up(self, path: str) -> None:
        """Move a file or directory to this run's backup directory."""
        self.directory.move(path, self._get_backup_path(path))
        self._backups.append(path)

    def _report_backups(self) -> None:
        if not self._backups or self._backup_directory is None:
            return
        location = self.directory.get_path(self._backup_directory)
        if self.archived_channels:
            logger.warning(f"the earlier results are kept in {location}")
        else:
            names = ", ".join(self._backups[:5]) + (", …" if len(self._backups) > 5 else "")
            logger.warning(
                f"{len(self._backups)} file(s) that this run would have replaced are kept in {location}: {names}"
            )
        self._backups.clear()

    def write_with_backup(self, path: str, content: bytes) -> None:
        """Write a file that belongs to no stage. One of that name with other content is kept as a backup."""
        if self.directory.exists(path) and self.directory.read(path) != content:
            self.back_up(path)
        self.directory.write(path, content)
        self._report_backups()
