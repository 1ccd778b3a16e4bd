"""The ranges of entries that the b-tag measurement reads. A skim gives the same steps as its input files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from processors.samples.file_metadata import FileMetadata

STEP_SIZE = 100_000
MAX_READ_EVENTS = 2_000_000


@dataclass(frozen=True)
class MeasurementStep:
    """The entries from `start` to `stop` of `file`.

    Attributes:
        input_count: The number of entries before any skim.
        is_complete: Whether the entries include those that fail the cuts on jets.
    """

    file: FileMetadata
    start: int
    stop: int
    input_count: int
    is_complete: bool = True


def _iter_file_steps(file: FileMetadata) -> Iterator[MeasurementStep]:
    if not file.skims:
        for start in range(0, max(file.entry_count, 1), STEP_SIZE):
            stop = min(start + STEP_SIZE, file.entry_count)
            yield MeasurementStep(file, start, stop, stop - start)
    start = 0
    for source in (source for record in file.skims for source in record.sources):
        source_stop = start + source.kept_count
        remaining_count = source.entry_count
        for kept_count in source.measured_counts:
            input_count = min(STEP_SIZE, remaining_count)
            yield MeasurementStep(file, start, start + kept_count, input_count)
            start += kept_count
            remaining_count -= input_count
        if remaining_count or not source.entry_count:
            yield MeasurementStep(file, start, source_stop, remaining_count, is_complete=not remaining_count)
        start = source_stop


def iter_steps(files: Iterable[FileMetadata]) -> Iterator[MeasurementStep]:
    """Yield the steps of a dataset's `files` in order, until they cover `MAX_READ_EVENTS` entries before any skim."""
    input_count = 0
    for file in files:
        for step in _iter_file_steps(file):
            yield step
            input_count += step.input_count
            if input_count >= MAX_READ_EVENTS:
                return
