"""Format results as rows of text, for the terminal and the page. The first row of each table is its header."""

from collections.abc import Mapping

from inference.results import TrainingResult
from stats.fit_results import AngleIntervals, FitResult, HypothesisTest, ScanResult
from stats.ranges import format_ranges
from tthcp.storage.summary import DatasetSummary

type Rows = list[list[str]]

_MAX_LISTED_NUISANCES = 3


def format_allowed_ranges(fit: FitResult, scan: ScanResult, level: int = 95) -> str:
    """Return the ranges of α that `scan`, a part of `fit`, allows at the confidence level `level`."""
    ranges = scan.ranges[level]
    if ranges == [(-fit.largest_angle_deg, fit.largest_angle_deg)]:
        return "nothing excluded"
    return format_ranges(ranges)


def _format_scan_row(label: str, fit: FitResult, scan: ScanResult) -> list[str]:
    return [label, format_allowed_ranges(fit, scan, 68), format_allowed_ranges(fit, scan, 95)]


def build_interval_table(fit: FitResult) -> Rows:
    """Return the expected and the observed intervals on α, with κ fixed and profiled."""
    rows = [["interval on α", "68% CL", "95% CL"]]
    for kind, results in fit.results_by_kind.items():
        for mode, scan in results.scans.items():
            if mode == "shapes_only":
                continue
            label = f"{kind}, κ = 1" if mode == "kappa_fixed" else f"{kind}, κ profiled"
            rows.append(_format_scan_row(label, fit, scan))
            if results.toys is not None:
                rows.append(_format_scan_row(f"{label}, from toys", fit, results.toys.scans[mode]))
    return rows


def build_channel_table(fit: FitResult) -> Rows:
    """Return the intervals of each channel of a combination, fitted alone."""
    rows = [["each channel, κ = 1", "68% CL", "95% CL"]]
    for name, scans in (fit.channels or {}).items():
        rows.append(_format_scan_row(f"{name}, expected", fit, scans.expected.kappa_fixed))
        if scans.observed is not None:
            rows.append(_format_scan_row(f"{name}, observed", fit, scans.observed.kappa_fixed))
    return rows


def _format_limit(result: AngleIntervals) -> str:
    """Return the upper end of the 95% interval, or all of its ranges if they are disjoint."""
    ranges = result.ranges[95]
    return format_ranges(ranges) if len(ranges) > 1 else f"{result.intervals[95][1]:.1f}°"


def build_breakdown_table(fit: FitResult) -> Rows:
    """Return the expected limit without each of its largest uncertainties."""
    limits = {name: impact.limit_if_known_deg for name, impact in fit.expected.impacts.nuisances.items()}
    rows = [["expected 95% limit on |α|, κ = 1", ""], ["as it is", _format_limit(fit.expected.kappa_fixed)]]
    for name in sorted(limits, key=limits.__getitem__)[:_MAX_LISTED_NUISANCES]:
        rows.append([f"if {name} were known", f"{limits[name]:.1f}°"])
    rows.append(["with unlimited simulation", _format_limit(fit.breakdown.without_simulation_statistics)])
    rows.append(["with the data's statistics alone", _format_limit(fit.breakdown.statistics_only)])
    return rows


def _format_exclusion(test: HypothesisTest | None) -> str:
    return "" if test is None else f"{test.significance:.1f} σ"


def build_significance_table(fit: FitResult) -> Rows:
    """Return the significance of the signal, and that of the exclusion of α = 90°."""
    all_results = fit.results_by_kind.values()
    return [
        ["significance", *fit.results_by_kind],
        ["tt̄H against none", *(f"{results.discovery.significance:.1f} σ" for results in all_results)],
        [
            "pure CP-odd excluded, κ = 1",
            *(_format_exclusion(results.kappa_fixed.pure_cp_odd) for results in all_results),
        ],
        [
            "pure CP-odd excluded, κ profiled",
            *(_format_exclusion(results.kappa_profiled.pure_cp_odd) for results in all_results),
        ],
    ]


def _format_metric(value: float | None, digit_count: int) -> str:
    return "-" if value is None else f"{value:.{digit_count}f}"


def build_network_table(training: TrainingResult | None) -> Rows:
    """Return each model's metric on held-out events and on training events."""
    rows = [["network", "measure", "held-out events", "training events"]]
    if training is None:
        return rows
    for name, evaluation in training.models.items():
        if evaluation.auc is not None:
            held_out = f"{evaluation.auc:.4f} ± {_format_metric(evaluation.auc_error, 4)}"
            rows.append([name, "AUC", held_out, _format_metric(evaluation.auc_on_training_events, 4)])
        elif evaluation.log_likelihood is not None:
            on_training_events = _format_metric(evaluation.log_likelihood_on_training_events, 2)
            rows.append([name, "ln likelihood", f"{evaluation.log_likelihood:.2f}", on_training_events])
    return rows


def build_cutflow_table(datasets: Mapping[str, DatasetSummary]) -> Rows:
    """Return each dataset's weighted and unweighted event count after each step."""
    cutflows = [{step.step: step for step in dataset.cutflow} for dataset in datasets.values()]
    # Not every dataset has every step, so insert each new step after its predecessor.
    step_names: list[str] = []
    for cutflow in cutflows:
        for previous_name, name in zip([None, *cutflow], cutflow, strict=False):
            if name not in step_names:
                step_names.insert(0 if previous_name is None else step_names.index(previous_name) + 1, name)
    rows = [["weighted (events)", *datasets]]
    for name in step_names:
        steps = [cutflow.get(name) for cutflow in cutflows]
        rows.append([name, *("" if step is None else f"{step.weight_sum:,.1f} ({step.events:,})" for step in steps)])
    return rows


def build_correction_table(datasets: Mapping[str, DatasetSummary]) -> Rows:
    """Return each correction file that was applied, with the tags that any dataset read from it."""
    tags_by_file: dict[tuple[str, ...], set[str]] = {}
    for dataset in datasets.values():
        for name, record in dataset.correction_files.items():
            tags_by_file.setdefault((dataset.era, name, record.version or "", record.digest), set()).update(record.tags)
    rows = [[*file, ", ".join(sorted(tags))] for file, tags in tags_by_file.items()]
    return [["era", "correction file", "version", "digest", "tags"], *rows]


def build_input_table(datasets: Mapping[str, DatasetSummary]) -> Rows:
    """Return each dataset's metadata and size."""
    rows = [["dataset", "process", "kind", "era", "σ [pb]", "files", "events", "first file"]]
    for name, dataset in datasets.items():
        cross_section = f"{dataset.xsec_pb:.5g}" if dataset.xsec_pb else ""
        metadata = [dataset.process, dataset.kind, dataset.era, cross_section]
        rows.append([name, *metadata, f"{len(dataset.files):,}", f"{dataset.read:,}", dataset.files[0].file])
    return rows
