"""Write the results as a HEPData submission: `submission.yaml`, and a file for each table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import yaml

from stats import contours
from stats.diagnostic_records import Diagnostic
from stats.fit_results import (
    AsymmetryResults,
    CouplingResults,
    DataResults,
    FitResult,
    ImpactResults,
    RangesByLevel,
    ReachResults,
    ScanMode,
    ScanSet,
    YieldResults,
)

type _Columns = Mapping[str, Sequence[Any]]
type _Rows = Mapping[Any, Mapping[str, Any]]  # by each row's label, its values by column

_MODE_LABELS: dict[ScanMode, str] = {
    "kappa_fixed": "kappa = 1",
    "kappa_profiled": "kappa profiled",
    "shapes_only": "shapes only",
}
_UNITS = {"deg": "DEGREE", "fb": "FB**-1"}  # by the suffix of a column's name


def _transpose_rows(rows: _Rows) -> _Columns:
    """Return the columns of `rows`, with None where a row has no value."""
    names = dict.fromkeys(name for row in rows.values() for name in row)
    return {name: [row.get(name) for row in rows.values()] for name in names}


@dataclass(frozen=True)
class _HepDataTable:
    """One table. `errors` holds the symmetric uncertainties of dependent variables, by their names."""

    name: str
    description: str
    independent: _Columns
    dependent: _Columns
    errors: _Columns = field(default_factory=dict)

    @classmethod
    def from_rows(cls, name: str, description: str, label_name: str, rows: _Rows) -> _HepDataTable:
        """Return a table whose independent variable, `label_name`, holds the keys of `rows`."""
        return cls(name, description, {label_name: list(rows)}, _transpose_rows(rows))

    @property
    def file_name(self) -> str:
        words = "".join(character if character.isalnum() else " " for character in self.name).split()
        return "_".join(words) + ".yaml"

    def _encode_variable(self, name: str, values: Sequence[Any]) -> dict[str, Any]:
        stem, _, suffix = name.rpartition("_")
        header = {"name": stem, "units": _UNITS[suffix]} if suffix in _UNITS else {"name": name}
        entries: list[dict[str, Any]] = [{"value": "-" if value is None else value} for value in values]
        for entry, error in zip(entries, self.errors.get(name, ()), strict=False):
            if error and entry["value"] != "-":
                entry["errors"] = [{"symerror": error}]
        return {"header": header, "values": entries}

    def to_document(self) -> dict[str, Any]:
        """Return the content of the table's file."""
        return {
            "independent_variables": [self._encode_variable(name, values) for name, values in self.independent.items()],
            "dependent_variables": [self._encode_variable(name, values) for name, values in self.dependent.items()],
        }


def _tabulate_ranges(
    name: str,
    description: str,
    label_name: str,
    ranges_by_label: Mapping[Any, RangesByLevel],
    *,
    unit_suffix: str = "_deg",
    best_values: Mapping[Any, float] | None = None,
) -> _HepDataTable:
    """Return a table with a row for each allowed range. If any interval is split, a column numbers its ranges."""
    rows: dict[tuple[Any, int], dict[str, float]] = {}
    for label, ranges_by_level in ranges_by_label.items():
        for level, ranges in ranges_by_level.items():
            for number, (low, high) in enumerate(ranges, start=1):
                row = rows.setdefault(
                    (label, number), {f"best{unit_suffix}": best_values[label]} if best_values else {}
                )
                row[f"{level}% CL, low{unit_suffix}"] = low
                row[f"{level}% CL, high{unit_suffix}"] = high
    independent = {label_name: [label for label, _ in rows]}
    if len(rows) > len(ranges_by_label):
        independent["range"] = [number for _, number in rows]
        description = f"Each allowed set is the union of its numbered ranges. {description}"
    return _HepDataTable(name, description, independent, _transpose_rows(rows))


def _tabulate_scans(kind: str, scan_set: ScanSet) -> Iterator[_HepDataTable]:
    """Yield the intervals, the tests of α = 90°, and each scan."""
    scans = {_MODE_LABELS[mode]: scan for mode, scan in scan_set.scans.items()}
    conditions = " ".join(f"Held fixed in '{label}': {scan.fixed_parameters}." for label, scan in scans.items())
    yield _tabulate_ranges(
        f"{kind} intervals",
        f"The allowed CP angles. {conditions}",
        "fit",
        {label: scan.ranges for label, scan in scans.items()},
        best_values={label: scan.best_deg for label, scan in scans.items()},
    )
    rows: dict[str, dict[str, Any]] = {}
    for label, scan in scans.items():
        if test := scan.pure_cp_odd:
            rows[label] = {"q": test.q, "p_value": test.p_value, "significance": test.significance}
            if test.is_bound:
                rows[label]["remark"] = "no toy is as extreme: these are bounds"
    description = f"The test of an angle of 90 degrees, two-sided. {conditions}"
    yield _HepDataTable.from_rows(f"{kind} exclusion of pure CP-odd", description, "fit", rows)
    for label, scan in scans.items():
        thresholds = {f"threshold, {level}% CL": values for level, values in scan.thresholds.items()}
        yield _HepDataTable(
            name=f"{kind} scan, {label}",
            description=f"q is -2 ln of the profile likelihood ratio. Held fixed: {scan.fixed_parameters}.",
            independent={"alpha_deg": scan.alpha_deg},
            dependent={"q": scan.q, **thresholds},
        )


def _tabulate_couplings(kind: str, couplings: CouplingResults) -> Iterator[_HepDataTable]:
    """Yield the couplings' intervals, and each contour."""
    remarks = f"SMEFT coefficients are over the scale squared, in 1/TeV^2. Held fixed: {couplings.fixed_parameters}."
    yield _tabulate_ranges(
        f"{kind} couplings",
        f"Each with the other coupling profiled. {remarks}",
        "parameter",
        couplings.ranges,
        unit_suffix="",
        best_values=couplings.best,
    )
    for level, lines in couplings.contours.items():
        if not lines:
            continue
        kappa = np.concatenate([line.kappa for line in lines])
        alpha = np.concatenate([line.alpha_deg for line in lines])
        yield _HepDataTable(
            name=f"{kind} contour, {level}% CL",
            description=f"For two parameters. {remarks}",
            independent={"piece": [index for index, line in enumerate(lines) for _ in line.kappa]},
            dependent={
                name: np.round(values, 5).tolist()
                for name, values in contours.compute_parametrisations(kappa, alpha).items()
            },
        )


def _tabulate_tests(kind: str, data_results: DataResults) -> Iterator[_HepDataTable]:
    """Yield the significance of tt̄H, and the goodness of fit if there is one."""
    discovery = data_results.discovery
    values = discovery.model_dump(exclude={"fixed_parameters", "is_bound"})
    description = f"One-sided. Held fixed: {discovery.fixed_parameters}."
    yield _HepDataTable.from_rows(f"{kind} significance", description, "signal", {"ttH": values})
    if test := data_results.goodness_of_fit:
        values = test.model_dump(exclude={"fixed_parameters"})
        description = f"Held fixed: {test.fixed_parameters}."
        yield _HepDataTable.from_rows(f"{kind} goodness of fit", description, "test", {"saturated model": values})


def _tabulate_impacts(kind: str, impacts: ImpactResults) -> _HepDataTable:
    rows = {
        name: {
            "value": impact.value,
            "error": impact.error,
            "shift of |alpha|, up_deg": impact.alpha_shift_deg[0],
            "shift of |alpha|, down_deg": impact.alpha_shift_deg[1],
            "limit if known_deg": impact.limit_if_known_deg,
        }
        for name, impact in impacts.nuisances.items()
    }
    description = f"Held fixed: {impacts.fixed_parameters}."
    return _HepDataTable.from_rows(f"{kind} pulls and impacts", description, "nuisance", rows)


def _tabulate_asymmetries(kind: str, asymmetries: AsymmetryResults) -> _HepDataTable:
    results = dict(asymmetries.observables)
    if asymmetries.all_bins:
        results["all bins, weighted"] = asymmetries.all_bins
    rows = {name: result.model_dump(exclude={"valid"}) for name, result in results.items()}
    description = f"CP-odd asymmetries. Held fixed: {asymmetries.fixed_parameters}."
    return _HepDataTable.from_rows(f"{kind} asymmetries", description, "observable", rows)


def _tabulate_yields(kind: str, yields: YieldResults, channel_bins: Mapping[str, int]) -> Iterator[_HepDataTable]:
    """Yield the pre-fit and the post-fit yields."""
    bins: _Columns = {
        "channel": [channel for channel, bin_count in channel_bins.items() for _ in range(bin_count)],
        "bin": [index for bin_count in channel_bins.values() for index in range(bin_count)],
    }
    for name, description, bin_yields in (
        (f"{kind} yields before the fit", "For the Standard Model.", yields.prefit),
        (f"{kind} yields after the fit", f"Held fixed: {yields.fixed_parameters}.", yields.postfit),
    ):
        columns = {f"{process} events": values for process, values in bin_yields.processes.items()}
        columns["total"] = np.sum(list(bin_yields.processes.values()), axis=0).tolist()
        columns["data"] = yields.data
        yield _HepDataTable(name, description, bins, columns, errors={"total": bin_yields.error})


def _tabulate_reach(reach: ReachResults) -> Iterator[_HepDataTable]:
    description = f"Expected. Held fixed: {reach.fixed_parameters}."
    ranges_by_mode: dict[ScanMode, dict[float, RangesByLevel]] = {
        "kappa_fixed": {point.luminosity_fb: point.kappa_fixed.ranges for point in reach.points},
        "kappa_profiled": {point.luminosity_fb: point.kappa_profiled.ranges for point in reach.points},
    }
    for mode, ranges in ranges_by_mode.items():
        yield _tabulate_ranges(f"reach, {_MODE_LABELS[mode]}", description, "luminosity_fb", ranges)


def _tabulate_diagnostics(diagnostics: Sequence[Diagnostic]) -> _HepDataTable:
    rows = {
        number: {
            "severity": diagnostic.severity,
            "message": diagnostic.format_text(),
            "size": diagnostic.size,
            "total": diagnostic.total,
        }
        for number, diagnostic in enumerate(diagnostics, start=1)
    }
    return _HepDataTable.from_rows("diagnostics", "A warning can change the result, and a note can't.", "number", rows)


def _iter_tables(result: FitResult) -> Iterator[_HepDataTable]:
    for kind, data_results in reversed(result.results_by_kind.items()):  # observed results first
        yield from _tabulate_scans(kind, data_results)
        if data_results.toys:
            yield from _tabulate_scans(f"{kind} (toys)", data_results.toys)
        yield from _tabulate_couplings(kind, data_results.couplings)
        yield from _tabulate_tests(kind, data_results)
        if data_results.impacts.nuisances:
            yield _tabulate_impacts(kind, data_results.impacts)
        if data_results.asymmetries.observables or data_results.asymmetries.all_bins:
            yield _tabulate_asymmetries(kind, data_results.asymmetries)
        yield from _tabulate_yields(kind, data_results.yields, result.channel_bins)
    yield from _tabulate_reach(result.reach)
    if result.diagnostics:
        yield _tabulate_diagnostics(result.diagnostics)


def _build_keywords(result: FitResult) -> list[dict[str, Any]]:
    """Return the keywords of each table. HEPData takes `cmenergies` in GeV."""
    keywords: list[dict[str, Any]] = [{"name": "reactions", "values": ["P P --> TOP TOPBAR HIGGS X"]}]
    if result.energies_tev:
        keywords.append({"name": "cmenergies", "values": [round(1000 * energy, 3) for energy in result.energies_tev]})
    return keywords


def build_submission(result: FitResult) -> dict[str, bytes]:
    """Return the files of a HEPData submission of `result`, by name."""
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    sentences = [
        f"The CP angle of the top-Higgs coupling, with {result.luminosity_fb:g}/fb.",
        "Expected results are for the Standard Model's Asimov data.",
        *(f"Warning: {warning}." for warning in result.notes),
    ]
    documents: list[dict[str, Any]] = [{"comment": " ".join(sentences)}]
    files = {}
    for table in _iter_tables(result):
        files[table.file_name] = yaml.dump(
            table.to_document(), Dumper=dumper, encoding="utf-8", default_flow_style=None
        )
        documents.append(
            {
                "name": table.name,
                "description": f"{result.caveat} {table.description}".strip(),
                "data_file": table.file_name,
                "keywords": _build_keywords(result),
            }
        )
    files["submission.yaml"] = yaml.dump_all(documents, Dumper=dumper, encoding="utf-8")
    return files
