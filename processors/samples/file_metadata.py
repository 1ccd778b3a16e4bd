"""The records that preprocessing reads from each input file."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from configs.metadata import IdEncoding
from processors.events import formats
from processors.samples.dataset import InputFile

if TYPE_CHECKING:
    from processors.skims.record import SkimRecord


@dataclass(frozen=True)
class RunsEntry:
    """The totals of one production job. `scale_digest` identifies its LHEScaleSumw, if those sums vary."""

    event_count: float | None
    weight_sum: float | None
    squared_weight_sum: float | None
    scale_digest: str | None


@dataclass(frozen=True)
class RunsTotals:
    """The entries of a Runs tree, which count the generated events before any skim.

    If they are unusable, `error` says why, and `entries` is empty.
    """

    entries: tuple[RunsEntry, ...] = ()
    error: str | None = None

    @property
    def event_count(self) -> int | None:
        """The sum of genEventCount, or None if no entry has it."""
        counts = [entry.event_count for entry in self.entries if entry.event_count is not None]
        return int(sum(counts)) if counts else None

    @property
    def weight_sum(self) -> float | None:
        """The sum of genEventSumw, or None if no entry has it."""
        sums = [entry.weight_sum for entry in self.entries if entry.weight_sum is not None]
        return math.fsum(sums) if sums else None


@dataclass(frozen=True)
class FileMetadata:
    """The metadata of one input file, which is read before any event is processed.

    Attributes:
        tree_path: The path of the event tree.
        change_token: A string that changes whenever the file does.
        entry_count: The number of stored events.
        branch_mapping: The branches from which each field is read.
        stored_weight_sum: The sum of genWeight over the stored events, if the dataset is normalised to it.
        notes: The differences from the default selection that this file causes, for the user.
        content_digest: A hash that is equal for copies of a file, and differs between files that only share a `uuid`.
        skims: The records of the skims that the file holds: one if `tthcp skim` wrote it, and several after `hadd`.
    """

    file: InputFile
    tree_path: str
    uuid: str
    change_token: str
    entry_count: int
    is_mc: bool
    branch_mapping: formats.BranchMapping
    runs: RunsTotals
    stored_weight_sum: float | None
    has_pileup: bool
    notes: tuple[str, ...]
    content_digest: str
    tau_id_encoding: IdEncoding | None
    skims: tuple[SkimRecord, ...] = ()

    @property
    def generated_event_count(self) -> int | None:
        """The number of generated events, before any skim."""
        return self.runs.event_count
