"""Write a Combine datacard and its shapes. The CP model consists of rate parameters, so it needs no physics model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from reco.arrays import Floats
from reco.theory import couplings
from stats import export
from stats.export import ExportedModel, ExportedShape
from stats.fit_results import FitResult
from stats.model import Model
from stats.signal_bases import SignalFactor
from tthcp.storage import root_file

SHAPES_FILE = "shapes.root"
# In a `rateParam` formula, @0 is kappa and @1 is alpha.
_COS_ALPHA = f"cos(@1*{math.pi / 180!r})"
_SIN_ALPHA = f"sin(@1*{math.pi / 180!r})"
_SEPARATOR = "-" * 60
_HEADER = """\
# The CP angle of the top-Higgs coupling. alpha is in degrees.
# Where collision data is absent or blind, data_obs is the Standard Model's expectation. Drop -t -1 to fit data_obs.
#   text2workspace.py datacard.txt -o workspace.root
#   combine -M MultiDimFit workspace.root --algo grid --points 61 -t -1 --redefineSignalPOIs alpha \\
#     --setParameters r=1,kappa=1,alpha=0 --freezeParameters r,kappa
# To profile kappa, freeze r alone."""


def prepare(model: Model) -> ExportedModel:
    """Convert a model for `datacard` and `shapes_file`.

    Args:
        model: The statistical model.

    Returns:
        Non-negative templates whose MC statistical uncertainties `autoMCStats` can add in quadrature.
    """
    return export.prepare(model, independent_errors=True)


def _format_linear_combination(weights: Iterable[float], terms: Iterable[str]) -> str:
    summands = (f"{weight:+.15g}*{term}" for weight, term in zip(weights, terms, strict=False) if weight)
    return f"({''.join(summands).removeprefix('+')})"


def _format_formula(factor: SignalFactor) -> str:
    """Return `factor.compute_value` as a formula of (kappa, alpha)."""
    even = f"@0*{_COS_ALPHA}"
    odd = f"@0*{_SIN_ALPHA}"
    vector = _COS_ALPHA if factor.decay else "1"
    products = (even, even), (odd, odd), (even, odd), (vector, vector), (even, vector), (odd, vector)
    terms = [*map("*".join, products), "1"]
    production = _format_linear_combination(factor.weights, terms)
    if factor.decay is None:
        return production
    partial_width = _format_linear_combination(couplings.compute_width_coefficients(factor.decay), terms)
    total_width = _format_linear_combination(couplings.compute_total_width_coefficients(), terms)
    return f"({production}*{partial_width}/{total_width})"


def _fold_rates_into_variations(model: Model, channel: str, shape: ExportedShape) -> ExportedShape:
    """Fold the rate effect of each shape nuisance parameter into its variations: a datacard gives it one line."""
    variations = dict(shape.variations)
    for nuisance in model.shape_nuisances:
        if rate_factors := model.get_rate_factors(nuisance, channel, shape.process):
            variations[nuisance] = variations.get(nuisance, shape.values) * np.array(rate_factors)[:, None]
    return replace(shape, variations=variations)


def _list_columns(exported: ExportedModel) -> list[tuple[str, ExportedShape]]:
    """Return the channel and the template of each column of the datacard."""
    return [
        (name, _fold_rates_into_variations(exported.model, channel.name, shape))
        for name, channel in exported.channels.items()
        for shape in channel.shapes
    ]


def _build_histogram(values: Floats, variances: Floats) -> root_file.RegularHistogram:
    return root_file.RegularHistogram(values, variances, 0.0, len(values))


def shapes_file(exported: ExportedModel, data: Floats) -> bytes:
    """Build the ROOT file of the datacard's histograms.

    Args:
        exported: The result of `prepare`.
        data: The observed counts, with shape (bin,).

    Returns:
        The file's content. The datacard refers to it as `shapes.root`.
    """
    histograms = {}
    for name, channel in exported.channels.items():
        histograms[f"{name}/data_obs"] = _build_histogram(data[channel.bins], data[channel.bins])
    for name, shape in _list_columns(exported):
        path = f"{name}/{shape.name}"
        histograms[path] = _build_histogram(shape.values, shape.variances)
        for nuisance, pair in shape.variations.items():
            for side, values in zip(("Up", "Down"), pair, strict=True):
                histograms[f"{path}_{exported.nuisances[nuisance]}{side}"] = _build_histogram(values, shape.variances)
    return root_file.encode_histograms(histograms)


def _format_log_normal(factors: tuple[float, float] | None) -> str:
    if factors is None:
        return "-"
    up, down = factors
    return f"{up:.10g}" if math.isclose(up * down, 1) else f"{down:.10g}/{up:.10g}"


def _list_nuisance_rows(exported: ExportedModel, columns: Sequence[tuple[str, ExportedShape]]) -> list[list[str]]:
    """Return the row of each constrained nuisance parameter that affects one of `columns`."""
    model = exported.model
    shape_nuisances = set(model.shape_nuisances)
    rows = []
    for nuisance in model.constrained_nuisances:
        if nuisance in shape_nuisances:
            kind = "shape"
            effects = ["1" if nuisance in shape.variations else "-" for _, shape in columns]
        else:
            kind = "lnN"
            effects = [
                _format_log_normal(model.get_rate_factors(nuisance, exported.channels[channel].name, shape.process))
                for channel, shape in columns
            ]
        if set(effects) != {"-"}:
            rows.append([exported.nuisances[nuisance], kind, *effects])
    return rows


def _format_table(
    exported: ExportedModel, columns: Sequence[tuple[str, ExportedShape]], process_indices: dict[str, int]
) -> list[str]:
    """Return the aligned lines of the processes, the rates and the constrained nuisance parameters."""
    shapes = [shape for _, shape in columns]
    header_rows = [
        ["bin", "", *(channel for channel, _ in columns)],
        ["process", "", *(shape.name for shape in shapes)],
        ["process", "", *(str(process_indices[shape.name]) for shape in shapes)],
        ["rate", "", *(f"{shape.values.sum():.10g}" for shape in shapes)],
    ]
    rows = header_rows + _list_nuisance_rows(exported, columns)
    widths = np.max([[len(cell) for cell in row] for row in rows], axis=0)
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    lines.insert(len(header_rows), _SEPARATOR)
    return lines


def _format_free_factors(exported: ExportedModel, shapes: Sequence[ExportedShape]) -> list[str]:
    lines = (
        f"{exported.nuisances[name]} rateParam * {shape.name} 1 [0,100]"
        for name, processes in exported.model.free.items()
        for shape in shapes
        if shape.process in processes
    )
    return list(dict.fromkeys(lines))


def _format_comment(text: str) -> list[str]:
    """Return `text` as comment lines. Non-ASCII characters are escaped, so that any locale can read them."""
    return [f"# {line}".encode("ascii", "backslashreplace").decode() for line in text.splitlines()]


def format_comments(result: FitResult) -> list[str]:
    """Return the intervals and the diagnostics of `result`, as comments for `datacard`."""
    comments = []
    for kind, data_results in result.results_by_kind.items():
        for label, scan in (("kappa = 1", data_results.kappa_fixed), ("kappa profiled", data_results.kappa_profiled)):
            for level, ranges in scan.ranges.items():
                union = " U ".join(f"[{low:.1f}, {high:.1f}]" for low, high in ranges)
                comments.append(f"tthcp's {kind} {level}% CL interval on alpha, {label}: {union} deg")
    return comments + [diagnostic.format_line() for diagnostic in result.diagnostics]


def datacard(exported: ExportedModel, data: Floats, *, comments: Iterable[str] = ()) -> str:
    """Build a shape datacard, whose parameters `kappa` and `alpha` set the signal templates' factors.

    Args:
        exported: The result of `prepare`.
        data: The observed counts, with shape (bin,).
        comments: Text for comment lines below the header.

    Returns:
        The datacard, in ASCII.
    """
    model = exported.model
    channels = exported.channels
    columns = _list_columns(exported)
    shapes = [shape for _, shape in columns]
    signal_factors = {shape.name: shape.factor for shape in shapes if shape.factor}
    process_names = dict.fromkeys([*signal_factors, *(shape.name for shape in shapes)])
    # Combine takes a process with an index of 0 or less for a signal.
    process_indices = {name: index for index, name in enumerate(process_names, start=1 - len(signal_factors))}
    # Threshold 0 makes every bin's uncertainty Gaussian, and −1 removes it. The signal is included in it.
    # Histogram mode 2 morphs each template without normalising it first, as tthcp does.
    mc_statistics = f"autoMCStats {0 if model.simulation_statistics else -1} 1 2"
    lines = [
        *_format_comment(model.caveat),
        _HEADER,
        *(line for comment in comments for line in _format_comment(comment)),
        f"imax {len(channels)}",
        f"jmax {len(process_names) - 1}",
        "kmax *",
        _SEPARATOR,
        f"shapes * * {SHAPES_FILE} $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        _SEPARATOR,
        "bin " + " ".join(channels),
        "observation " + " ".join(f"{data[channel.bins].sum():.12g}" for channel in channels.values()),
        _SEPARATOR,
        *_format_table(exported, columns, process_indices),
        "kappa extArg 1 [0,10]",
        f"alpha extArg 0 [{-model.largest_angle:g},{model.largest_angle:g}]",
        *(
            f"{factor.name} rateParam * {name} {_format_formula(factor)} kappa,alpha"
            for name, factor in signal_factors.items()
        ),
        *_format_free_factors(exported, shapes),
        *(f"{name} {mc_statistics}" for name in channels),
    ]
    return "\n".join(lines) + "\n"
