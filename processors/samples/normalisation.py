"""Compute each simulated dataset's sum of generator weights, and check how the datasets of a process combine."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from configs.errors import UserError
from processors.samples.dataset import Dataset
from processors.samples.file_metadata import FileMetadata, RunsEntry
from reco.theory.couplings import to_canonical_angle

_REMEDY = 'Set sum_of_weights to the number from before any skim, or to "events" if there was none.'
_MAX_NAMED_FILES = 5


@dataclass(frozen=True)
class Normalisation:
    """A dataset's sum of generator weights before any skim, and notes on it for the user."""

    sum_of_weights: float
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _RepeatedEntry:
    """The files that share a Runs entry. Unless `is_copy` is set, the equal totals may be a coincidence."""

    files: list[FileMetadata]
    is_copy: bool


def _format_locations(files: Iterable[FileMetadata]) -> str:
    locations = list(dict.fromkeys(file.file.location for file in files))
    text = ", ".join(locations[:_MAX_NAMED_FILES])
    omitted_count = len(locations) - _MAX_NAMED_FILES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _count_stored_events(files: Iterable[FileMetadata]) -> int:
    return sum(file.entry_count for file in files)


def _count_generated_events(files: Iterable[FileMetadata]) -> int:
    return sum(file.runs.event_count or 0 for file in files)


def _has_varying_weights(entry: RunsEntry) -> bool:
    """Return whether the totals rule out weights of ±w, for which independent jobs can have equal totals."""
    if not (entry.event_count and entry.weight_sum and entry.squared_weight_sum):
        return False
    # With weights of ±w, the sum is w times an integer. The tolerance allows for squares in single precision.
    net_count = entry.weight_sum / math.sqrt(abs(entry.squared_weight_sum / entry.event_count))
    return not math.isclose(net_count, round(net_count), rel_tol=1e-6)


def _is_split_file(files: Sequence[FileMetadata]) -> bool:
    """Return whether several of `files` together store exactly the events that their distinct Runs entries count."""
    distinct_files = {id(file): file for file in files}.values()
    distinct_entries = {entry for file in distinct_files for entry in file.runs.entries}
    is_partition = _count_stored_events(distinct_files) == sum(entry.event_count or 0 for entry in distinct_entries)
    return is_partition and sum(file.entry_count > 0 for file in files) > 1


def _find_repeated_entries(files: Sequence[FileMetadata]) -> Iterator[_RepeatedEntry]:
    """Yield each Runs entry that occurs more than once, unless all of its files are unskimmed."""
    files_by_entry: dict[RunsEntry, list[FileMetadata]] = defaultdict(list)
    for file in files:
        for entry in file.runs.entries:
            if entry.event_count and entry.weight_sum:
                files_by_entry[entry].append(file)
    for entry, entry_files in files_by_entry.items():
        # A file that stores every event that it counts has correct totals.
        if len(entry_files) < 2 or all(file.runs.event_count == file.entry_count for file in entry_files):
            continue
        is_copy = _is_split_file(entry_files) or entry.scale_digest is not None or _has_varying_weights(entry)
        yield _RepeatedEntry(entry_files, is_copy)


def _check_runs(origin: str, files: Sequence[FileMetadata]) -> list[str]:
    """Raise UserError if the Runs trees of `files` can't be added up. Return notes for the user."""
    for file in files:
        if file.runs.error:
            raise UserError(f"{origin}: {file.file.location} {file.runs.error}. {_REMEDY}")
    incomplete = [
        file for file in files if file.runs.event_count is not None and file.runs.event_count < file.entry_count
    ]
    if incomplete:
        raise UserError(
            f"{origin}: Runs/genEventCount is less than the number of stored events in {_format_locations(incomplete)} "
            f"({incomplete[0].runs.event_count:,} and {incomplete[0].entry_count:,}), so Runs is incomplete. {_REMEDY}"
        )
    ambiguous_files = []
    for repeated in _find_repeated_entries(files):
        if repeated.is_copy:
            raise UserError(
                f"{origin}: an identical Runs entry occurs {len(repeated.files)} times in "
                f"{_format_locations(repeated.files)}, as when each job of a split file copies the whole Runs tree. "
                f"Its sum would be repeated. {_REMEDY}"
            )
        ambiguous_files += repeated.files
    if not ambiguous_files:
        return []
    return [
        f"identical Runs totals in {_format_locations(ambiguous_files)} are added up, as those of equal jobs with "
        "constant weights; if they are copies from splitting one file, set sum_of_weights to a number"
    ]


def check_shared_runs(datasets: Sequence[tuple[Dataset, Sequence[FileMetadata]]]) -> None:
    """Raise UserError if datasets of one process are parts of one sample, but differ in cross section.

    Each part is divided by the whole sample's sum of weights, so they add up only if each has the whole `xsec`.
    """
    groups = defaultdict(list)
    for dataset, files in datasets:
        metadata = dataset.metadata
        if metadata.xsec and metadata.sum_of_weights in (None, "runs"):
            groups[dataset.process, metadata.year, metadata.cp].append((metadata.scaled_xsec, files))
    for (process, _, _), parts in groups.items():
        xsec_by_file = {id(file): xsec for xsec, files in parts for file in files}
        for repeated in _find_repeated_entries([file for _, files in parts for file in files]):
            cross_sections = {xsec_by_file[id(file)] for file in repeated.files}
            if repeated.is_copy and len(cross_sections) > 1:
                raise UserError(
                    f"process '{process}': {_format_locations(repeated.files)} have an identical Runs entry, so they "
                    "are parts of one sample, but their datasets differ in xsec. Give each the whole sample's xsec."
                )


def _check_unskimmed(origin: str, files: Sequence[FileMetadata]) -> None:
    """Raise UserError unless the Runs trees count exactly the stored events."""
    stored_count = _count_stored_events(files)
    generated_count = _count_generated_events(files)
    if generated_count == stored_count and all(file.runs.weight_sum is not None for file in files if file.entry_count):
        return
    problem = "have no Runs sums"
    if generated_count:
        problem = f"hold {stored_count:,} of the {generated_count:,} events that Runs counts"
    raise UserError(
        f"{origin}: its files {problem}, so the sum of weights is ambiguous. Set sum_of_weights in its metadata "
        'to "runs" (a skim that kept the Runs tree whole), "events" (the cross section is for the stored events) '
        "or a number."
    )


def _sum_runs_trees(origin: str, files: Sequence[FileMetadata], *, require_unskimmed: bool) -> Normalisation:
    """Return the sum of Runs/genEventSumw over `files`."""
    notes = _check_runs(origin, files)
    if require_unskimmed:
        _check_unskimmed(origin, files)
    for file in files:
        location = file.file.location
        if file.runs.weight_sum is None and file.entry_count:
            raise UserError(f"{origin}: {location} has no Runs/genEventSumw. {_REMEDY}")
        if file.runs.weight_sum == 0 and file.entry_count and not file.runs.event_count:
            raise UserError(f"{origin}: {location} has events, but Runs/genEventSumw is 0. {_REMEDY}")
        if file.runs.weight_sum is None:
            notes.append(f"{location} is empty and has no Runs sums, so it adds no weight")
    return Normalisation(math.fsum(file.runs.weight_sum or 0.0 for file in files), tuple(notes))


def _sum_stored_weights(origin: str, files: Sequence[FileMetadata]) -> Normalisation:
    """Return the sum of genWeight over the stored events of `files`."""
    if invalid_files := [file for file in files if not math.isfinite(file.stored_weight_sum or 0.0)]:
        raise UserError(
            f"{origin}: branch genWeight has non-finite values in {_format_locations(invalid_files)}. "
            "Regenerate the file or remove it from the dataset."
        )
    stored_count = _count_stored_events(files)
    generated_count = _count_generated_events(files)
    notes = []
    if generated_count > stored_count:
        notes.append(
            f"normalised to its {stored_count:,} stored events, though Runs counts {generated_count:,} before a skim"
        )
    return Normalisation(math.fsum(file.stored_weight_sum or 0.0 for file in files), tuple(notes))


def compute_normalisation(dataset: Dataset, files: Sequence[FileMetadata], *, skipped_count: int) -> Normalisation:
    """Compute the sum of generator weights from the source that the metadata's `sum_of_weights` names.

    Args:
        dataset: A simulated dataset.
        files: Its readable files.
        skipped_count: The number of its files that could not be read.

    Raises:
        UserError: If the sum is ambiguous, not positive, or includes skipped files.
    """
    origin = f"dataset '{dataset.name}'"
    source = dataset.metadata.sum_of_weights
    if isinstance(source, float):
        if skipped_count:
            raise UserError(
                f"{origin}: its sum_of_weights is a number that includes {skipped_count} unreadable file(s). "
                'Replace them, or use "runs" or "events", so that they can be left out of it.'
            )
        result = Normalisation(source, notes=())
    elif source == "events":
        result = _sum_stored_weights(origin, files)
    else:
        result = _sum_runs_trees(origin, files, require_unskimmed=source is None)
    if result.sum_of_weights == 0 and _count_stored_events(files) == 0:
        return Normalisation(1.0, (*result.notes, "holds no events"))
    if not 0 < result.sum_of_weights < math.inf:
        raise UserError(
            f"{origin}: its sum of weights is {result.sum_of_weights}, but must be positive and finite. "
            "Set sum_of_weights to the correct number."
        )
    return result


def _check_signal_datasets(process: str, datasets: Sequence[Dataset]) -> None:
    """Raise UserError if the datasets of one signal process and era can't be combined."""
    names = ", ".join(dataset.name for dataset in datasets)
    signals = [dataset.metadata.cp for dataset in datasets if dataset.metadata.cp]
    if len(signals) < len(datasets):
        raise UserError(f"process '{process}' has datasets with and without 'cp' ({names}). Give each a 'cp'.")
    if len({bool(cp.points) for cp in signals}) > 1:
        raise UserError(
            f"process '{process}' has datasets with and without cp.points ({names}). Give each signal a "
            "'process' of its own."
        )
    is_reweighted = [cp.is_reweighted for cp in signals]
    generated_couplings = {cp.generated_at if cp.points else to_canonical_angle(cp.angle) for cp in signals}
    if any(is_reweighted) and (not all(is_reweighted) or len(generated_couplings) > 1):
        raise UserError(
            f"process '{process}' would be counted twice ({names}): a reweighted sample already covers every "
            "angle. Keep either the reweighted samples of one angle, or the samples at fixed angles."
        )


def collect_generated_angles(datasets: Sequence[Dataset]) -> dict[tuple[str, str | None], list[float]]:
    """Return the distinct angles at which each signal's samples were generated, by process and era.

    Datasets of one process at one angle add up. Those at different angles are alternative descriptions of the
    same process, and are combined by morphing.

    Raises:
        UserError: If the datasets of a signal process can't be combined.
    """
    groups: dict[tuple[str, str | None], list[Dataset]] = defaultdict(list)
    for dataset in datasets:
        groups[dataset.process, dataset.metadata.year].append(dataset)
    angles_by_signal = {}
    for (process, era), group in groups.items():
        angles = {to_canonical_angle(dataset.metadata.cp.angle) for dataset in group if dataset.metadata.cp}
        if angles:
            _check_signal_datasets(process, group)
            angles_by_signal[process, era] = sorted(angles)
    return angles_by_signal
