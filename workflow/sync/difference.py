"""Compare two CSV files of events, cell by cell."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from configs.errors import UserError
from reco.arrays import Integers
from tthcp.storage.directory import OutputDirectory
from workflow import console
from workflow.sync import csv_files
from workflow.sync.csv_files import IDENTITY_COLUMNS, EventTable

logger = logging.getLogger(__name__)

DEFAULT_RTOL = 1e-5
DIFFERENCES_FILE = "sync_differences.csv"
FILES_DIFFER = 1  # the exit status, as of `diff`
_MAX_NAMED_ITEMS = 5
_MAX_LOGGED_COLUMNS = 40
_EMPTY_CELL = "(empty)"

# An event's identity columns, and the number of earlier rows that have the same.
type _RowKey = tuple[tuple[Any, ...], int]


@dataclass(frozen=True)
class ColumnDifference:
    """The common events whose cells in one column differ, by their index among all common events."""

    name: str
    indices: Integers
    max_difference: float | None


@dataclass(frozen=True)
class TableDifference:
    """The difference between two tables. Each pair has the first table's value, and then the second's.

    Attributes:
        common_events: The label of each event that both have, such as `1:17:4021`.
        common_rows: The rows of those events.
        exclusive_events: The labels of the events that only one table has.
        exclusive_columns: The names of the columns that only one table has.
        compared_count: The number of compared columns.
    """

    common_events: Sequence[str]
    common_rows: tuple[Integers, Integers]
    exclusive_events: tuple[list[str], list[str]]
    exclusive_columns: tuple[list[str], list[str]]
    compared_count: int
    columns: Sequence[ColumnDifference]

    @property
    def is_empty(self) -> bool:
        """Whether the tables have the same events, and agree in every common column."""
        return not (self.columns or any(self.exclusive_events))


def _list_key_columns(first: EventTable, second: EventTable) -> list[str]:
    """Return the columns that identify an event. `dataset` is one only if the files share a dataset's name."""
    names = [name for name in IDENTITY_COLUMNS if name in first.columns and name in second.columns]
    if "dataset" in first.columns and "dataset" in second.columns:
        is_shared = pc.is_in(first.columns["dataset"], pc.unique(second.columns["dataset"]))
        if pc.any(is_shared).as_py():
            return ["dataset", *names]
    return names


def _index_rows(table: EventTable, key_columns: Sequence[str]) -> dict[_RowKey, int]:
    columns = [
        table.columns[name].to_pylist() if name == "dataset" else table.parse_identity(name).tolist()
        for name in key_columns
    ]
    counts: Counter[tuple[Any, ...]] = Counter()
    rows = {}
    for row, identity in enumerate(zip(*columns, strict=True)):
        rows[identity, counts[identity]] = row
        counts[identity] += 1
    if repeated_count := len(rows) - len(counts):
        logger.warning(f"{table.path}: {repeated_count:,} row(s) repeat an event's numbers, and are matched in order")
    return rows


def _format_key(key: _RowKey) -> str:
    return ":".join(map(str, key[0]))


def _compare_column(
    name: str, tables: Sequence[EventTable], rows: Sequence[Integers], *, rtol: float, atol: float
) -> ColumnDifference:
    pairs = list(zip(tables, rows, strict=True))
    try:
        first, second = (table.parse_numbers(name)[table_rows] for table, table_rows in pairs)
    except UserError:
        if all(
            table.is_numeric(name) and table.columns[name].null_count < len(table.columns[name]) for table in tables
        ):
            raise
        first, second = (
            np.asarray(pc.fill_null(pc.utf8_lower(table.columns[name]), ""))[table_rows] for table, table_rows in pairs
        )
        return ColumnDifference(name, np.flatnonzero(first != second), None)
    is_close = np.isclose(first, second, rtol, atol, equal_nan=True) | np.isclose(second, first, rtol, atol)
    indices = np.flatnonzero(~is_close)
    differences = np.abs(first[indices] - second[indices])
    differences = differences[~np.isnan(differences)]
    return ColumnDifference(name, indices, float(differences.max()) if len(differences) else None)


def compare_tables(first: EventTable, second: EventTable, *, rtol: float, atol: float) -> TableDifference:
    """Match the events of two tables, and compare their common columns.

    Two numbers agree if they differ by at most `atol` plus `rtol` times the larger magnitude.
    """
    key_columns = _list_key_columns(first, second)
    first_index = _index_rows(first, key_columns)
    second_index = _index_rows(second, key_columns)
    common_keys = [key for key in first_index if key in second_index]
    rows = (
        np.array([first_index[key] for key in common_keys], np.int64),
        np.array([second_index[key] for key in common_keys], np.int64),
    )
    names = [name for name in first.columns if name in second.columns and name not in ("dataset", *IDENTITY_COLUMNS)]
    columns = (_compare_column(name, (first, second), rows, rtol=rtol, atol=atol) for name in names)
    return TableDifference(
        common_events=list(map(_format_key, common_keys)),
        common_rows=rows,
        exclusive_events=(
            [_format_key(key) for key in first_index if key not in second_index],
            [_format_key(key) for key in second_index if key not in first_index],
        ),
        exclusive_columns=(
            [spelling for name, spelling in first.names.items() if name not in second.columns],
            [spelling for name, spelling in second.names.items() if name not in first.columns],
        ),
        compared_count=len(names),
        columns=[column for column in columns if len(column.indices)],
    )


def _format_items(items: Sequence[str]) -> str:
    return ", ".join(items[:_MAX_NAMED_ITEMS]) + (", …" if len(items) > _MAX_NAMED_ITEMS else "")


def _iter_cells(
    difference: TableDifference, tables: Sequence[EventTable], column: ColumnDifference, indices: Integers
) -> Iterator[tuple[str, str, str]]:
    """Yield the label and both cells of the common events at `indices`."""
    first, second = (
        pc.fill_null(table.columns[column.name].take(rows[indices]), _EMPTY_CELL).to_pylist()
        for table, rows in zip(tables, difference.common_rows, strict=True)
    )
    yield from zip((difference.common_events[index] for index in indices), first, second, strict=True)


def _log_difference(difference: TableDifference, tables: Sequence[EventTable]) -> None:
    logger.info(f"{len(difference.common_events):,} common event(s), {difference.compared_count:,} common column(s)")
    for table, events, names in zip(tables, difference.exclusive_events, difference.exclusive_columns, strict=True):
        if events:
            logger.info(f"{len(events):,} event(s) only in {table.path}: {_format_items(events)}")
        if names:
            logger.info(f"{len(names):,} column(s) only in {table.path}, not compared: {_format_items(names)}")
    rows = [["column", "events", "max difference", "first event", "first file", "second file"]]
    for column in difference.columns[:_MAX_LOGGED_COLUMNS]:
        max_difference = "-" if column.max_difference is None else f"{column.max_difference:.3g}"
        cells = next(_iter_cells(difference, tables, column, column.indices[:1]))
        rows.append([tables[0].names[column.name], f"{len(column.indices):,}", max_difference, *cells])
    if difference.columns:
        event_count = len(np.unique(np.concatenate([column.indices for column in difference.columns])))
        logger.info(f"{event_count:,} common event(s) differ, in {len(difference.columns):,} column(s):")
        console.log_table(rows)
    if len(difference.columns) > _MAX_LOGGED_COLUMNS:
        logger.info(f"  … With --output, {DIFFERENCES_FILE} has every difference.")
    if difference.is_empty:
        logger.info("The files agree." if difference.compared_count else "The files list the same events.")


def _escape_formula(cell: str) -> str:
    """Return `cell` in a form that a spreadsheet does not evaluate."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell
    return cell


def _encode_differences(difference: TableDifference, tables: Sequence[EventTable]) -> bytes:
    rows = [("event", "column", "first", "second")]
    rows += [(event, "event", "present", "absent") for event in difference.exclusive_events[0]]
    rows += [(event, "event", "absent", "present") for event in difference.exclusive_events[1]]
    for column in difference.columns:
        name = tables[0].names[column.name]
        cells = _iter_cells(difference, tables, column, column.indices)
        rows += [(event, name, first, second) for event, first, second in cells]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return stream.getvalue().encode()


def compare_files(paths: Sequence[str], *, rtol: float | None, atol: float | None, output: str | None) -> int:
    """Log the difference between the two CSV files at `paths`, and return the exit status.

    Args:
        paths: The files.
        rtol: The relative tolerance, or None for `DEFAULT_RTOL`.
        atol: The absolute tolerance, or None for 0.
        output: A directory to which every difference is written, or None.
    """
    first, second = (csv_files.parse_table(Path(path), csv_files.read_text(Path(path))) for path in paths)
    difference = compare_tables(first, second, rtol=DEFAULT_RTOL if rtol is None else rtol, atol=atol or 0.0)
    _log_difference(difference, (first, second))
    if output is not None:
        directory = OutputDirectory(output)
        directory.write(DIFFERENCES_FILE, _encode_differences(difference, (first, second)))
        logger.info(f"differences: {directory.get_path(DIFFERENCES_FILE)}")
    return 0 if difference.is_empty else FILES_DIFFER
