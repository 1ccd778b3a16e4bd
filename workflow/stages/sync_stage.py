"""`tthcp sync`: ROOT files in; a CSV file with one row for each event out."""

import logging
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from configs.documents import suggest_name
from configs.errors import UserError
from processors.base import ChannelProcessor
from processors.duplicates import IDENTITY_COLUMNS
from tthcp.progress import track_progress
from workflow.inputs import file_checks, plan
from workflow.inputs.plan import Chunk
from workflow.run import Run
from workflow.stages import process_stage
from workflow.sync.chunk_task import SyncRows, SyncTask
from workflow.sync.event_lists import EventList, parse_event_list

logger = logging.getLogger(__name__)

_MAX_NAMED_EVENTS = 5


def _check_shift(shift: str, processor: ChannelProcessor, chunks: Sequence[Chunk]) -> None:
    samples = {chunk.dataset: chunk.sample for chunk in chunks}.values()
    shifts = dict.fromkeys(name for sample in samples for name in processor.get_corrections(sample).shifts)
    if shift not in shifts:
        hint = suggest_name(shift, shifts) if shifts else "they have none"
        raise UserError(
            f"--shift: no dataset has the shift '{shift}'; {hint} (Each weight variation is a column without --shift.)"
        )


def _merge_names(names: list[str], new_names: Sequence[str]) -> None:
    """Insert each of `new_names` that `names` lacks, after the name that precedes it."""
    known_names = set(names)
    for index, name in enumerate(new_names):
        if name not in known_names:
            names.insert(names.index(new_names[index - 1]) + 1 if index else 0, name)


def _get_object_index(name: str) -> int:
    match = re.match(r"[a-z]+(\d+)_", name)
    return int(match[1]) if match else -1


def _order_columns(groups: Mapping[str, list[str]]) -> list[str]:
    """Return the names of all groups. Those of a collection, such as `Jet`, are ordered by the object's index."""
    ordered = (sorted(names, key=_get_object_index) if group[0].isupper() else names for group, names in groups.items())
    return list(dict.fromkeys(name for names in ordered for name in names))


def _write_csv(path: Path, names: Sequence[str], tables: Iterable[pa.Table]) -> None:
    """Write `tables` under one header. A table that lacks a column has empty cells there."""
    with path.open("wb") as file:
        file.write(",".join(names).encode() + b"\n")
        for table in tables:
            present_names = set(table.column_names)
            columns = [table[name] if name in present_names else pa.nulls(len(table), pa.int8()) for name in names]
            pyarrow.csv.write_csv(pa.table(columns, names), file, pyarrow.csv.WriteOptions(include_header=False))


def _log_missing_events(event_list: EventList, is_found: np.ndarray, *, has_blind_data: bool) -> None:
    if is_found.all():
        return
    missing_ids = event_list.event_ids[~is_found]
    names = ", ".join(":".join(map(str, event_id)) for event_id in missing_ids[:_MAX_NAMED_EVENTS].tolist())
    reason = "are in no input file, or are hidden by the blinding" if has_blind_data else "are in no input file"
    ellipsis = ", …" if len(missing_ids) > _MAX_NAMED_EVENTS else ""
    logger.warning(f"{len(missing_ids):,} of the {len(is_found):,} chosen event(s) {reason}: {names}{ellipsis}")


class _RowSpool:
    """Collects each chunk's rows in `directory`, since the header is known only after the last chunk."""

    def __init__(self, directory: Path, event_list: EventList | None) -> None:
        self._directory = directory
        self._event_list = event_list
        self._paths: list[Path] = []
        self._groups: dict[str, list[str]] = {"dataset": ["dataset"], "identity": list(IDENTITY_COLUMNS)}
        self.row_count = 0
        self.is_found = np.zeros(0 if event_list is None else len(event_list.event_ids), bool)

    def append_rows(self, rows: SyncRows) -> None:
        """Store the rows of the next chunk."""
        self._paths.append(self._directory / f"{len(self._paths)}.parquet")
        pq.write_table(rows.table, self._paths[-1], use_dictionary=False, write_statistics=False)
        for group, names in rows.groups.items():
            _merge_names(self._groups.setdefault(group, []), names)
        self.row_count += len(rows.table)
        if self._event_list is not None:
            self.is_found |= self._event_list.find_listed(
                {name: rows.table[name].to_numpy() for name in IDENTITY_COLUMNS}
            )

    def write_csv(self) -> Path:
        """Write all rows as one CSV file in the directory, and return its path."""
        path = self._directory / "events.csv"
        tables = (pq.ParquetFile(part).read(use_threads=False) for part in self._paths)
        _write_csv(path, _order_columns(self._groups), tables)
        return path


def write_sync_file(run: Run, event_words: Sequence[str], shift: str | None) -> bool:
    """Write the CSV file of the run's events, and return whether every input file could be read.

    Args:
        run: The run.
        event_words: The values of `--events`. If there are none, every event is written.
        shift: The value of `--shift`.
    """
    event_list = parse_event_list(event_words) if event_words else None
    with run.input_cache.save_on_exit():
        metadata = process_stage.preprocess_files(run)
        file_checks.require_input(run.datasets, run.settings, run.input_cache)
        plans = plan.build_plans(run.datasets, metadata, run.settings, run.input_cache)
        processor, chunks = process_stage.prepare_chunks(run, plans)
    if shift is not None:
        _check_shift(shift, processor, chunks)
    has_blind_data = any(processor.is_blind(dataset.sample) for dataset in plans)
    directory = run.outputs.transaction.directory
    path = f"{run.channel.name}/sync/{'events' if shift is None else f'events_{shift}'}.csv"
    with tempfile.TemporaryDirectory(prefix="tthcp-sync-") as spool_directory:
        spool = _RowSpool(Path(spool_directory), event_list)
        with track_progress("events", sum(dataset.entry_count for dataset in plans)) as add_count:
            task = SyncTask(processor, event_list, shift)
            for rows in run.executor.map_items(task, chunks, lambda chunk: add_count(chunk.stop - chunk.start)):
                if rows is not None:
                    spool.append_rows(rows)
        if event_list is not None:
            _log_missing_events(event_list, spool.is_found, has_blind_data=has_blind_data)
            if not spool.row_count:
                raise UserError("--events: none of these events can be shown. Check the order run:lumi:event.")
        with spool.write_csv().open("rb") as file:
            directory.write(path, file)
    for error in (error for dataset in plans for error in dataset.skipped_files):
        logger.warning(f"{error.location} is left out: {error.reason}")
    if has_blind_data:
        logger.info("  note: blind data has rows only for events in a visible region, or that fail before the leptons")
    logger.info(f"sync: {spool.row_count:,} event(s) in {directory.get_path(path)}")
    return not any(dataset.skipped_files for dataset in plans)
