"""Read a table of events from a CSV file of tthcp, of another framework or of a spreadsheet."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from configs.errors import UserError
from reco.arrays import Floats, Integers

IDENTITY_COLUMNS = ("run", "luminosityblock", "event")
_ALIASES = {
    **dict.fromkeys(("run_number", "runnumber"), "run"),
    **dict.fromkeys(("lumi", "ls", "lumiblock", "lumi_block", "lumisection", "luminosity_block"), "luminosityblock"),
    **dict.fromkeys(("evt", "event_number", "eventnumber"), "event"),
}
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50
_MISSING_VALUES = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")
_BOOLEANS = {"true": "1", "false": "0"}
_DECIMAL_COMMA = r"^[-+]?[\d.]*\d,\d+(e[-+]?\d+)?$"
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$"


def normalise_name(name: str) -> str:
    """Return the spelling by which a column is matched: in lower case, with `_` for spaces, and not an alias."""
    name = re.sub(r"\s+", "_", name.strip().lstrip("#").strip()).casefold()
    return _ALIASES.get(name, name)


@dataclass(frozen=True)
class EventTable:
    """The cells of a CSV file as text, without surrounding spaces. A missing value is null.

    Attributes:
        columns: The cells of each column, by its normalised name.
        names: The name of each column as the file spells it.
        has_decimal_comma: Whether the file writes one half as 0,5.
    """

    path: Path
    columns: Mapping[str, pa.Array]
    names: Mapping[str, str]
    has_decimal_comma: bool

    def _normalise_numbers(self, name: str) -> pa.Array:
        """Return the cells of a column in lower case, and those that are numbers as Python writes them."""
        cells = pc.replace_substring(pc.utf8_lower(self.columns[name]), "−", "-")
        cells = pc.replace_substring_regex(cells, r"[ '](\d{3})\b", r"\1")  # digit groups, as in 316 000
        for word, digit in _BOOLEANS.items():
            cells = pc.if_else(pc.equal(cells, word), digit, cells)
        if self.has_decimal_comma:
            swapped = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
            cells = pc.replace_substring(swapped, "_", ",")
        ungrouped = pc.replace_substring(cells, ",", "")
        return pc.if_else(pc.match_substring_regex(cells, _GROUPED_NUMBER), ungrouped, cells)

    def _build_cell_error(self, name: str, is_valid: pa.Array, problem: str) -> UserError:
        row = pc.index(pc.fill_null(is_valid, True), False).as_py()
        cell = self.columns[name][row].as_py() or ""
        return UserError(f"{self.path}: '{cell:.40}' in column {self.names[name]} of data row {row + 1} {problem}")

    def is_numeric(self, name: str) -> bool:
        """Return whether the column `name` holds any number, or only missing values."""
        is_number = pc.match_substring_regex(self._normalise_numbers(name), _NUMBER)
        return pc.any(is_number).as_py() is not False

    def parse_numbers(self, name: str) -> Floats:
        """Return a column's values, with NaN for a missing one. Raise UserError for a cell that is no number."""
        if not self.has_decimal_comma:
            try:
                return np.asarray(pc.cast(self.columns[name], pa.float64()))
            except pa.ArrowInvalid:
                pass
        cells = self._normalise_numbers(name)
        is_number = pc.match_substring_regex(cells, _NUMBER)
        if pc.all(is_number).as_py() is False:
            raise self._build_cell_error(name, is_number, "is not a number. Correct it, or remove the column.")
        return np.asarray(pc.cast(cells, pa.float64()))

    def parse_identity(self, name: str) -> Integers:
        """Return a column of run, luminosity block or event numbers. Raise UserError unless each is exact."""
        cells = pc.replace_substring_regex(self._normalise_numbers(name), r"\.0*$", "")
        is_exact = pc.fill_null(pc.match_substring_regex(cells, r"^\d{1,19}$"), False)
        if pc.all(is_exact).as_py() is False:
            raise self._build_cell_error(
                name,
                is_exact,
                "is not a whole number with all of its digits. In a spreadsheet, import that column as text.",
            )
        return np.asarray(pc.cast(cells, pa.uint64()))


def read_text(path: Path) -> str:
    """Return the content of a text file, or raise UserError if it can't be read."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror}. Check the path.") from None
    # Names and numbers are ASCII, so a byte of another encoding can only be in a title or a comment.
    return unicodedata.normalize("NFKC", content.decode(json.detect_encoding(content), errors="replace"))


def find_header(text: str) -> tuple[int, str, list[str]] | None:
    """Return the offset after the first line that names a column `event`, its delimiter and its names."""
    stream = io.StringIO(text[: 2**22], newline="")
    offset = 0
    for _, line in zip(range(_MAX_HEADER_LINE), stream, strict=False):
        offset += len(line)
        for delimiter in _DELIMITERS:
            try:
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            if "event" in map(normalise_name, names):
                return offset, delimiter, names
    return None


def _parse_cells(path: Path, body: str, delimiter: str, column_count: int) -> list[pa.Array]:
    """Return the cells of each column of `body`, without the rows that are empty or comments."""
    body = re.sub(rf"(?m)^(#.*|[\s{re.escape(delimiter)}\"]*?)$", "", body.replace("\r\n", "\n").replace("\r", "\n"))
    if not body.strip():
        return [pa.array([], pa.string())] * column_count
    keys = [str(index) for index in range(column_count)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**26),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is not a table with one cell for each name of its header: {error!s:.160}") from None
    columns = []
    for column in table.columns:
        cells = pc.utf8_trim(column.combine_chunks(), ' \t"')
        columns.append(pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(_MISSING_VALUES)), None, cells))
    return columns


def parse_table(path: Path, text: str) -> EventTable:
    """Parse the `text` of the CSV file at `path`. Lines above its header are ignored.

    Raises:
        UserError: No header names the column `event`, a name is repeated, or a row has too few or too many cells.
    """
    header = find_header(text)
    if header is None:
        raise UserError(f"{path} has no header with a column 'event'. Give a CSV file with one row for each event.")
    offset, delimiter, names = header
    cells = _parse_cells(path, text[offset:], delimiter, len(names))
    # A column without a name is a data frame's index, or a spreadsheet's margin.
    named = [
        (normalise_name(name), name.strip(), column) for name, column in zip(names, cells, strict=True) if name.strip()
    ]
    for key, count in Counter(key for key, _, _ in named).items():
        if count > 1:
            raise UserError(f"{path} has {count} columns named '{key}'. Rename or remove all but one.")
    columns = {key: column for key, _, column in named}

    def has_ungrouped_comma(column: pa.Array) -> bool:
        """Return whether a number has a comma that is no thousands separator. None is, between semicolons."""
        matches = pc.filter(column, pc.match_substring_regex(column, _DECIMAL_COMMA, ignore_case=True))
        if delimiter == ";":
            return len(matches) > 0
        return pc.all(pc.match_substring_regex(matches, _GROUPED_NUMBER)).as_py() is False

    has_decimal_comma = any(map(has_ungrouped_comma, columns.values()))
    return EventTable(path, columns, {key: name for key, name, _ in named}, has_decimal_comma)
