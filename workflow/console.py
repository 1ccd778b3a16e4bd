"""Log tables, cutflows and diagnostics as text."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from stats.dataset_diagnostics import diagnose_dataset
from stats.diagnostic_records import Diagnostic
from stats.fit_results import FitResult
from tthcp.storage.summary import ChannelSummary, DatasetSummary

logger = logging.getLogger(__name__)


def log_table(rows: Sequence[Sequence[str]]) -> None:
    """Log `rows` with the first column aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *values in rows:
        cells = [label.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True)]
        logger.info("  " + "   ".join(cells).rstrip())


def _log_diagnostic(diagnostic: Diagnostic) -> None:
    if diagnostic.is_warning:
        logger.warning(f"  {diagnostic.format_text()}")
    else:
        logger.info(f"  {diagnostic.format_line()}")


def log_fit_diagnostics(fit: FitResult) -> None:
    """Log every warning of a fit, and the notes that `log_cutflows` has not logged for a dataset."""
    for diagnostic in fit.diagnostics:
        if diagnostic.is_warning or not diagnostic.source:
            _log_diagnostic(diagnostic)


def _format_cutflow(name: str, dataset: DatasetSummary) -> list[list[str]]:
    rows = [[name, "events", "kept", "expected" if dataset.normalised else "weighted", "error"]]
    previous_count = 0
    for step in dataset.cutflow:
        efficiency = f"{step.events / previous_count:.1%}" if previous_count else ""
        rows.append([step.step, f"{step.events:,}", efficiency, f"{step.weight_sum:,.2f}", f"{step.error:,.2f}"])
        previous_count = step.events
    return rows


def log_cutflows(summary: ChannelSummary) -> None:
    """Log each dataset's cutflow and diagnostics."""
    for name, dataset in summary.datasets.items():
        logger.info("")
        log_table(_format_cutflow(name, dataset))
        for diagnostic in diagnose_dataset(dataset):
            # Without the cutflow above it, a warning must name its dataset.
            _log_diagnostic(diagnostic if logger.isEnabledFor(logging.INFO) else replace(diagnostic, source=name))
    logger.info("")
    if summary.region_rules and summary.region_rules.score_cut_columns:
        logger.info("These yields precede the cuts on networks' outputs, which the fit and the report apply.")
