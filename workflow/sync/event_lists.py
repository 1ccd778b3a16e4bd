"""Parse the events that `--events` chooses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from configs.errors import UserError
from reco.arrays import Booleans, Integers
from workflow.sync import csv_files

_ID_DTYPE = np.dtype([("run", "u8"), ("luminosityBlock", "u8"), ("event", "u8")])
_EVENT_ID = re.compile(r"(\d{1,10})[\s:,;*|]+(\d{1,10})[\s:,;*|]+(\d{1,19})", re.ASCII)
_SEPARATORS = " \t\xa0,;*|\"'"

type EventId = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class EventList:
    """The distinct run, luminosity block and event numbers of the chosen events, as a structured array."""

    event_ids: np.ndarray

    def contains_events(self, identity: dict[str, Integers]) -> Booleans:
        """Return whether each event is in the list. `identity` has the columns of `duplicates.read_identity`."""
        is_listed = np.isin(identity["event"], self.event_ids["event"])
        candidates = np.rec.fromarrays([values[is_listed] for values in identity.values()], dtype=_ID_DTYPE)
        is_listed[is_listed] = np.isin(candidates, self.event_ids)
        return is_listed

    def find_listed(self, identity: dict[str, Integers]) -> Booleans:
        """Return whether each event of the list is among those of `identity`."""
        return np.isin(self.event_ids, np.rec.fromarrays(list(identity.values()), dtype=_ID_DTYPE))


def _parse_event_ids(text: str, origin: str) -> list[EventId]:
    """Parse one line or word: three numbers with any separator, or several of the form run:lumi:event."""
    text = text.strip(_SEPARATORS)
    words = re.split(r"[\s,;\"']+", text) if text.count(":") > 2 else [text]
    matches = [_EVENT_ID.fullmatch(word) for word in words]
    if not all(matches):
        raise UserError(f"{origin}: '{text:.60}' is not of the form run:lumi:event, with all digits of each number.")
    return [(int(match[1]), int(match[2]), int(match[3])) for match in matches if match]


def _read_event_ids(path: Path) -> list[EventId]:
    """Read a file with one event on each line, or a CSV file with the three columns."""
    text = csv_files.read_text(path)
    if csv_files.find_header(text) is not None:
        table = csv_files.parse_table(path, text)
        if missing_names := [name for name in csv_files.IDENTITY_COLUMNS if name not in table.columns]:
            raise UserError(f"{path} has no column {missing_names[0]}. Give each event's run, lumi and event number.")
        return list(zip(*(table.parse_identity(name).tolist() for name in csv_files.IDENTITY_COLUMNS), strict=True))
    event_ids: list[EventId] = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        line = line.partition("#")[0]
        # A line without digits is a heading or a rule.
        if re.search(r"\d", line):
            event_ids += _parse_event_ids(line, f"{path}, line {line_number}")
    return event_ids


def parse_event_list(words: Sequence[str]) -> EventList:
    """Return the events of `words`, each of which is `run:lumi:event` or the path of a file that lists events.

    Raises:
        UserError: A word is neither, or a file lists no event.
    """
    event_ids: list[EventId] = []
    for word in words:
        if re.fullmatch(r"[\d:,\s]+", word) and not Path(word).is_file():
            event_ids += _parse_event_ids(word, "--events")
        elif file_ids := _read_event_ids(Path(word)):
            event_ids += file_ids
        else:
            raise UserError(f"{word} lists no event. Give one on each line, as run:lumi:event.")
    return EventList(np.unique(np.array(event_ids, _ID_DTYPE)))
