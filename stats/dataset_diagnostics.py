"""Derive the datasets' diagnostics from their entries in `summary.json`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from processors.corrections.b_tagging import UNTAGGABLE
from processors.corrections.counts import OUT_OF_RANGE, ZERO_NOMINAL
from stats.diagnostic_records import Diagnostic, Severity
from tthcp.storage.summary import DatasetSummary

# By kind of count, the affected fraction from which it is a warning. Dropped events bias the yield directly, while
# the other objects only get an approximate factor.
_WARNING_FRACTIONS = {"non_finite": 0.001, "out_of_range": 0.01, "zero_nominal": 0.01, "default_factor": 0.01}
_MIN_EFFECTIVE_EVENTS = 10
_MAX_LISTED_FILES = 5
# The notes that describe a requested treatment. Any other note is a warning.
_INFORMATIONAL_NOTES = (
    "signal regions are blind",
    "weighted by the leading-order",
    "not normalised or corrected",
    "taus are identified by",
    "the tight jet ID is computed",
)
_COUNT_KINDS = {
    "non-finite": "non_finite",
    OUT_OF_RANGE: "out_of_range",
    ZERO_NOMINAL: "zero_nominal",
    "factor 1": "default_factor",
}


def _diagnose_count(key: str, count: int, dataset: DatasetSummary) -> Diagnostic:
    """Return the diagnostic of one entry of a dataset's `counts`."""
    kind = next((kind for phrase, kind in _COUNT_KINDS.items() if phrase in key), "count")
    total = dataset.count_totals.get(key, dataset.read if kind == "non_finite" else None)
    size = f"{count:,}"
    if total:
        size += f" of {total:,} {'objects' if kind == 'out_of_range' else 'events'} ({100 * count / total:.3g}%)"
    is_warning = False
    if kind in _WARNING_FRACTIONS and key != UNTAGGABLE:
        is_warning = count >= _WARNING_FRACTIONS[kind] * (total or dataset.read)
    return Diagnostic(kind, "warning" if is_warning else "note", f"{key}: {size}", size=count, total=total)


def _diagnose_skipped_files(dataset: DatasetSummary) -> Iterator[Diagnostic]:
    """Yield a warning if files were skipped, and a note for each of the first few."""
    skipped = dataset.skipped_files
    if not skipped:
        return
    total = len(skipped) + len(dataset.files)
    is_data = dataset.kind == "data"
    effect = "THE DATA ARE INCOMPLETE" if is_data else "the sample is incomplete, and is normalised to the rest"
    message = f"{len(skipped):,} of {total:,} file(s) skipped; {effect}"
    kind = "incomplete_data" if is_data else "skipped_files"
    yield Diagnostic(kind, "warning", message, size=len(skipped), total=total)
    for file in skipped[:_MAX_LISTED_FILES]:
        yield Diagnostic("skipped_file", "note", f"skipped: {file.file}: {file.reason}")
    if len(skipped) > _MAX_LISTED_FILES:
        yield Diagnostic("skipped_file", "note", "summary.json lists the other skipped files")


def diagnose_dataset(dataset: DatasetSummary) -> Iterator[Diagnostic]:
    """Yield the diagnostics of one dataset, with no `source`."""
    yield from _diagnose_skipped_files(dataset)
    for note in dataset.notes:
        if "file(s) skipped" not in note:
            yield Diagnostic("dataset", "note" if note.startswith(_INFORMATIONAL_NOTES) else "warning", note)
    for key, count in dataset.counts.items():
        if count:
            yield _diagnose_count(key, count, dataset)
    if dataset.normalised and (effective_events := dataset.effective_events["generated"]) < _MIN_EFFECTIVE_EVENTS:
        # The fit checks the sum of the backgrounds, since a small one may have few events.
        severity: Severity = "warning" if dataset.kind == "signal" else "note"
        message = f"only {effective_events:.1f} effective MC events are reconstructed in the signal region"
        yield Diagnostic("mc_statistics", severity, message, size=effective_events)


def diagnose_datasets(channel_name: str, datasets: Mapping[str, DatasetSummary]) -> list[Diagnostic]:
    """Return the diagnostics of all of a channel's datasets."""
    return [
        replace(diagnostic, source=f"{channel_name}, {name}")
        for name, dataset in datasets.items()
        for diagnostic in diagnose_dataset(dataset)
    ]
