"""The plots of a fit: likelihood scans, contours, yields, impacts, and the reach by luminosity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator

from reco.arrays import Floats
from stats.contours import compute_parametrisations
from stats.fit_results import BinYields, DataKind, DataResults, FitResult, ScanResult
from stats.templates import Template
from tthcp.report.plots import (
    ALPHA_LABEL,
    FILL_COLOURS,
    LINE_STYLES,
    SIGNAL_COLOUR,
    SMEFT_LABELS,
    Caption,
    PlotFiles,
    add_ratio_panel,
    escape_label,
    render_plot,
)

_KAPPA_FIXED_LABEL = r"$\kappa = 1$"
_KAPPA_PROFILED_LABEL = r"$\kappa$ profiled"
# By plot name, the axis label of each of its two coupling parameters.
_CONTOUR_PLANES = {
    "contour": {"alpha_deg": ALPHA_LABEL, "kappa": r"$\kappa$"},
    "contour_cartesian": {"kappa_cos_alpha": r"$\kappa\,\cos\alpha$", "kappa_sin_alpha": r"$\kappa\,\sin\alpha$"},
    "contour_smeft": {"smeft_f": SMEFT_LABELS[0], "smeft_f_tilde": SMEFT_LABELS[1]},
}
_TITLES = {"expected": "expected (SM)", "observed": "observed"}
_NAME_SUFFIXES = {"expected": "", "observed": "_observed"}
_MAX_PLOTTED_NUISANCES = 20
_MAX_Q_WITH_CRITICAL_VALUES = 12  # critical values are not computed above this q


@dataclass(frozen=True)
class _FitPlot:
    draw: Callable[[Any], None]
    shows_data: bool


def _draw_scans(axes: Any, scans: Mapping[str, ScanResult], title: str, toy_scan: ScanResult | None = None) -> None:
    """Draw the scans, which are keyed by legend label, with the critical values of the first."""
    for (label, scan), (colour, style) in zip(scans.items(), LINE_STYLES, strict=False):
        axes.plot(scan.alpha_deg, scan.q, color=colour, linestyle=style, linewidth=2.2, label=label)
    first_scan = next(iter(scans.values()))
    max_angle = first_scan.alpha_deg[-1]
    is_computed = np.less(first_scan.q, _MAX_Q_WITH_CRITICAL_VALUES)
    angles = np.where(is_computed, first_scan.alpha_deg, np.nan)
    for level, critical_values in first_scan.thresholds.items():
        axes.plot(angles, critical_values, color="grey", linewidth=1.5, linestyle=":")
        label_x = np.nanmax(angles)
        label_y = np.compress(is_computed, critical_values)[-1]
        alignment = "left" if label_x < 0.7 * max_angle else "right"
        axes.text(label_x, label_y, f"  {level}% CL  ", ha=alignment, va="bottom", size=14, color="grey")
    if toy_scan is not None:
        for index, critical_values in enumerate(toy_scan.thresholds.values()):
            toy_label = "thresholds from toys" if index == 0 else None
            axes.plot(angles, critical_values, color=FILL_COLOURS[0], linewidth=1.2, label=toy_label)
    max_q = float(np.clip(1.5 * max(first_scan.q), 7, 16))
    axes.set(xlim=(-max_angle, max_angle), ylim=(0, max_q), xticks=np.linspace(-max_angle, max_angle, 7))
    axes.set(xlabel=ALPHA_LABEL, ylabel=r"$-2\,\Delta\ln L$")
    axes.legend(loc="upper center", title=title, title_fontsize=15)


def _draw_scan_modes(results: DataResults, title: str, axes: Any) -> None:
    scans = {_KAPPA_FIXED_LABEL: results.kappa_fixed, _KAPPA_PROFILED_LABEL: results.kappa_profiled}
    if results.shapes_only.q != results.kappa_profiled.q:
        scans["shapes only"] = results.shapes_only
    _draw_scans(axes, scans, title, None if results.toys is None else results.toys.kappa_fixed)


def _draw_channel_scans(fit: FitResult, kind: DataKind, axes: Any) -> None:
    scans = {"combined": fit.results_by_kind[kind].kappa_fixed}
    for name, channel in (fit.channels or {}).items():
        scan_set = channel.expected if kind == "expected" else channel.observed
        if scan_set is not None:
            scans[escape_label(name)] = scan_set.kappa_fixed
    _draw_scans(axes, scans, f"{_TITLES[kind]}, {_KAPPA_FIXED_LABEL}")


def _draw_contours(fit: FitResult, axis_labels: Mapping[str, str], axes: Any) -> None:
    def to_coordinates(kappa: float | Sequence[float], alpha_deg: float | Sequence[float]) -> list[Floats]:
        values = compute_parametrisations(np.array(kappa), np.array(alpha_deg))
        return [values[name] for name in axis_labels]

    for kind, results in fit.results_by_kind.items():
        colour = SIGNAL_COLOUR if kind == "expected" else "black"
        for level, style in ((68, "-"), (95, "--")):
            for index, line in enumerate(results.couplings.contours[level]):
                label = f"{kind}, {level}% CL" if index == 0 else None
                x, y = to_coordinates(line.kappa, line.alpha_deg)
                axes.plot(x, y, color=colour, linestyle=style, linewidth=2.2, label=label)
    axes.plot(*to_coordinates(1.0, 0.0), "*", color=FILL_COLOURS[1], markersize=18, label="Standard Model")
    if fit.observed is not None:
        best = fit.observed.couplings.best
        x, y = to_coordinates(best["kappa"], best["alpha_deg"])
        axes.plot(x, y, "P", color="black", markersize=12, label="best fit")
    low, high = axes.get_ylim()
    xlabel, ylabel = axis_labels.values()
    axes.set(ylim=(low, high + 0.3 * (high - low)), xlabel=xlabel, ylabel=ylabel)
    axes.legend(ncols=2, loc="upper center")


def _draw_impacts(results: DataResults, axes: Any) -> None:
    """Draw each nuisance parameter's pull, its shift of α, and its effect on the limit, in three panels."""
    names = list(results.impacts.nuisances)[:_MAX_PLOTTED_NUISANCES]
    impacts = [results.impacts.nuisances[name] for name in names]
    rows = np.arange(len(names))
    limit = results.kappa_fixed.intervals[95][1]
    # The panels are insets of `axes`, to which the caption is attached.
    axes.set_position((0.25, 0.13, 0.71, 0.8))
    axes.set_axis_off()
    pull_axes = axes.inset_axes((0, 0, 0.38, 1))
    shift_axes = axes.inset_axes((0.41, 0, 0.28, 1), sharey=pull_axes)
    gain_axes = axes.inset_axes((0.72, 0, 0.28, 1), sharey=pull_axes)
    pull_axes.axvspan(-1, 1, color="#e8e8e8")
    for row, impact in zip(rows, impacts, strict=True):
        marker = "s" if impact.free else "o"
        pull_axes.errorbar(impact.value, row, xerr=impact.error, fmt=marker, color="black", capsize=3)
    for index, label in enumerate((r"$+1\sigma$", r"$-1\sigma$")):
        shifts = [impact.alpha_shift_deg[index] for impact in impacts]
        shift_axes.barh(rows + 0.3 * index - 0.15, shifts, 0.3, color=FILL_COLOURS[index], label=label)
    gain_axes.barh(rows, [limit - impact.limit_if_known_deg for impact in impacts], 0.6, color=FILL_COLOURS[2])
    max_pull = max(2.4, *(abs(impact.value) + impact.error + 0.2 for impact in impacts))
    pull_axes.set_yticks(rows, [escape_label(name if len(name) < 22 else name[:20] + "…") for name in names], size=13)
    pull_axes.set(xlim=(-max_pull, max_pull), ylim=(len(rows) - 0.4, -0.6 - 0.12 * len(rows)))
    for panel, xlabel in (
        (pull_axes, "value after the fit"),
        (shift_axes, "shift of $|\\alpha|$\n[degrees]"),
        (gain_axes, "95% limit's gain\nif known [degrees]"),
    ):
        panel.set_xlabel(xlabel, size=14, loc="center")
        panel.tick_params(axis="x", labelsize=13)
        panel.tick_params(axis="y", length=0, labelleft=panel is pull_axes)
    shift_axes.legend(loc="upper center", fontsize=12)


def _draw_yield_stack(axes: Any, fit: FitResult, yields: BinYields, edges: Any) -> Floats:
    """Draw the backgrounds by ascending yield with the summed signal on top, and return the total of each bin."""
    processes = yields.processes
    backgrounds = [name for name in processes if not fit.templates[name].terms]
    baseline = np.zeros(len(edges) - 1)
    for index, name in enumerate(sorted(backgrounds, key=lambda name: sum(processes[name]))):
        colour = FILL_COLOURS[index % len(FILL_COLOURS)]
        top = baseline + processes[name]
        axes.stairs(top, edges, baseline=baseline, fill=True, color=colour, label=escape_label(name))
        baseline = top
    signal = np.sum([processes[name] for name in processes if fit.templates[name].terms], axis=0)
    axes.stairs(baseline + signal, edges, baseline=baseline, fill=True, color=SIGNAL_COLOUR, label="signal")
    return baseline + signal


def _draw_yields(fit: FitResult, yields: BinYields, counts: Floats, axes: Any, *, title: str, is_prefit: bool) -> None:
    """Draw the yields in the bins of the likelihood. `counts` are the observed ones, with NaN where there are none."""
    edges = np.arange(len(counts) + 1)
    total = np.maximum(_draw_yield_stack(axes, fit, yields, edges), 1e-9)
    relative_error = np.array(yields.error) / total
    ratio_axes = add_ratio_panel(axes, "/ total")
    ratio_axes.stairs(
        1 + relative_error, edges, baseline=1 - relative_error, fill=True, color="#d0d0d0", label="uncertainty"
    )
    if is_prefit and not any(record.decay for record in fit.templates.values()):
        templates = [Template.from_record(record) for record in fit.templates.values()]
        for angle, (colour, style) in zip((90, 45), LINE_STYLES[1:], strict=False):
            ratio = (
                np.sum([template.compute_yields_and_variances(1.0, angle)[0] for template in templates], axis=0) / total
            )
            ratio_axes.stairs(ratio, edges, baseline=None, color=colour, linestyle=style, label=f"α = {angle}°")
    if np.isfinite(counts).any():
        data_style = {"fmt": "o", "color": "black", "markersize": 4, "linewidth": 1}
        centres = edges[:-1] + 0.5
        axes.errorbar(centres, counts, np.sqrt(counts), label="data", **data_style)
        ratio_axes.errorbar(centres, counts / total, np.sqrt(counts) / total, **data_style)
    for channel_boundary in np.cumsum(list(fit.channel_bins.values()))[:-1]:
        axes.axvline(channel_boundary, ymax=0.7, color="grey", linewidth=1)
        ratio_axes.axvline(channel_boundary, color="grey", linewidth=1)
    low = 0.3 * max(total.min(), 1e-3)
    high = np.nanmax([total, counts])
    axes.set(yscale="log", ylim=(low, high * (high / low) ** 0.55), ylabel="Events / bin")
    ratio_axes.set(xlim=edges[[0, -1]], xlabel="bin of the fit", ylim=np.clip(ratio_axes.get_ylim(), 0, 2.5))
    handles = [handle for panel in (axes, ratio_axes) for handle in panel.get_legend_handles_labels()[0]]
    axes.legend(handles=handles, ncols=3, loc="upper center", title=title, title_fontsize=14, fontsize=13)


def _draw_reach(fit: FitResult, axes: Any) -> None:
    points = fit.reach.points
    luminosities = [point.luminosity_fb for point in points]
    results_by_label = {
        _KAPPA_FIXED_LABEL: [point.kappa_fixed for point in points],
        _KAPPA_PROFILED_LABEL: [point.kappa_profiled for point in points],
    }
    for (label, results), (colour, _) in zip(results_by_label.items(), LINE_STYLES, strict=False):
        for level, style in ((95, "o-"), (68, "o:")):
            limits = [np.abs(result.intervals[level]).max() for result in results]
            axes.plot(luminosities, limits, style, color=colour, linewidth=2.2, label=f"{level}% CL, {label}")
    max_angle = 90 if max(line.get_ydata().max() for line in axes.lines) <= 90 else 180
    axes.axhline(max_angle, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel=r"luminosity [fb$^{-1}$]", ylabel=r"largest allowed $|\alpha|$ [degrees]")
    axes.set(ylim=(0, 1.3 * max_angle), yticks=np.linspace(0, max_angle, 7))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_locator=NullLocator())
    axes.legend(ncols=2, loc="upper center", title=_TITLES["expected"], title_fontsize=15)


def _list_yield_plots(fit: FitResult) -> dict[str, _FitPlot]:
    counts = np.concatenate(
        [fit.data.get(name, np.full(bin_count, np.nan)) for name, bin_count in fit.channel_bins.items()]
    )
    draw_prefit = partial(_draw_yields, fit, fit.expected.yields.prefit, counts, title="before the fit", is_prefit=True)
    is_observed = fit.observed is not None
    draw_postfit = partial(
        _draw_yields,
        fit,
        (fit.observed or fit.expected).yields.postfit,
        counts if is_observed else np.full_like(counts, np.nan),
        title=f"after the fit to {'data' if is_observed else 'Asimov data'}, {_KAPPA_FIXED_LABEL}",
        is_prefit=False,
    )
    return {
        "fit_bins": _FitPlot(draw_prefit, shows_data=bool(fit.data)),
        "fit_bins_after": _FitPlot(draw_postfit, shows_data=is_observed),
    }


def _list_plots(fit: FitResult) -> dict[str, _FitPlot]:
    """Return the plots by name, in the page's order."""
    plots = {}
    for kind, results in fit.results_by_kind.items():
        suffix = _NAME_SUFFIXES[kind]
        shows_data = kind == "observed"
        plots[f"scan{suffix}"] = _FitPlot(partial(_draw_scan_modes, results, _TITLES[kind]), shows_data)
        if fit.channels is not None:
            plots[f"scan_channels{suffix}"] = _FitPlot(partial(_draw_channel_scans, fit, kind), shows_data)
    for name, axis_labels in _CONTOUR_PLANES.items():
        plots[name] = _FitPlot(partial(_draw_contours, fit, axis_labels), shows_data=fit.observed is not None)
    plots |= _list_yield_plots(fit)
    if fit.nuisances:
        for kind, results in fit.results_by_kind.items():
            name = f"impacts{_NAME_SUFFIXES[kind]}"
            plots[name] = _FitPlot(partial(_draw_impacts, results), shows_data=kind == "observed")
    plots["reach"] = _FitPlot(partial(_draw_reach, fit), shows_data=False)
    return plots


def render_fit_plots(fit: FitResult, caption: Caption) -> dict[str, PlotFiles]:
    """Render all plots of a fit.

    Args:
        fit: The result for one channel, or for a combination.
        caption: The caption. It says "Simulation" on the plots that show no collision data.

    Returns:
        By plot name, the content of its PDF and PNG files by extension.
    """
    footnote = "Eq. 27 of arXiv:2405.16499: too narrow" if fit.caveat else ""
    return {
        name: render_plot(plot.draw, replace(caption, is_simulation=not plot.shows_data), footnote=footnote)
        for name, plot in _list_plots(fit).items()
    }
