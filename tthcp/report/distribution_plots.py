"""Plot a distribution: the Standard Model stack, the signal at 0° and 90°, and the data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from reco.arrays import Floats
from tthcp.report.distributions import Distribution
from tthcp.report.plots import (
    FILL_COLOURS,
    LINE_STYLES,
    Caption,
    PlotFiles,
    add_ratio_panel,
    escape_label,
    render_plot,
)

_STACKED_SIGNAL_COLOUR = "#f2b3a7"
_BAND_STYLE = {"fill": False, "hatch": "////", "linewidth": 0, "edgecolor": "#666666"}
_DATA_STYLE = {"fmt": "o", "color": "black", "markersize": 5}


def _draw_stack(axes: Any, distribution: Distribution) -> float:
    """Draw the processes as a stack, and return the total background yield."""
    baseline = np.zeros(len(distribution.edges) - 1)
    background_yield = 0.0
    for index, process in enumerate(distribution.sort_processes()):
        template = distribution.templates[process]
        yields = template.compute_yields_and_variances()[0]
        colour = _STACKED_SIGNAL_COLOUR if template.terms else FILL_COLOURS[index % len(FILL_COLOURS)]
        top = baseline + yields
        axes.stairs(top, distribution.edges, baseline=baseline, fill=True, color=colour, label=escape_label(process))
        baseline = top
        if not template.terms:
            background_yield += yields.sum()
    return background_yield


def _scale_signals(distribution: Distribution, background_yield: float) -> dict[str, Floats]:
    """Return each signal at 0° and 90° by its legend label, scaled up to be visible beside the background."""
    signals = {
        f"{escape_label(process)}, α = {angle}°": template.compute_yields_and_variances(1.0, angle)[0]
        for process, template in distribution.templates.items()
        if template.terms
        for angle in (0, 90)
    }
    max_yield = max((yields.sum() for yields in signals.values()), default=0)
    factor = 1.0
    if min(max_yield, background_yield) > 0:
        factor = max(1.0, float(f"{0.6 * background_yield / max_yield:.0e}"))
    suffix = "" if factor == 1 else rf" $\times\,${factor:g}"
    return {label + suffix: factor * yields for label, yields in signals.items()}


def _draw_distribution(distribution: Distribution, axes: Any) -> None:
    edges = distribution.edges
    data = distribution.data
    total, error = distribution.compute_total()
    has_ratio = data is not None and bool(distribution.templates)
    bottom_axes = add_ratio_panel(axes, "/ total") if has_ratio else axes
    background_yield = _draw_stack(axes, distribution)
    if distribution.templates:
        axes.stairs(total + error, edges, baseline=total - error, label="uncertainty", **_BAND_STYLE)
    signals = _scale_signals(distribution, background_yield)
    for index, (label, yields) in enumerate(signals.items()):
        colour, style = LINE_STYLES[(index + 1) % len(LINE_STYLES)]
        axes.stairs(yields, edges, color=colour, linestyle=style, linewidth=2.2, label=label)
    heights = [total + error, *signals.values()]
    if data is not None:
        centres = 0.5 * (edges[1:] + edges[:-1])
        axes.errorbar(centres, data, np.sqrt(data), label="data", **_DATA_STYLE)
        heights.append(np.nan_to_num(data + np.sqrt(data)))
        if has_ratio:
            denominator = np.where(total > 0, total, np.nan)
            bottom_axes.stairs(1 + error / denominator, edges, baseline=1 - error / denominator, **_BAND_STYLE)
            bottom_axes.errorbar(centres, data / denominator, np.sqrt(data) / denominator, **_DATA_STYLE)
            bottom_axes.set_ylim(0, 1.99)
    max_height = np.max(heights)
    axes.set(ylim=(min(0, total.min()), 1.55 * max_height if max_height > 0 else 1), ylabel="Events / bin")
    bottom_axes.set(xlim=edges[[0, -1]], xlabel=distribution.label)
    axes.legend(ncols=2, loc="upper center", title=escape_label(distribution.region) or None, title_fontsize=15)


def render_distribution(distribution: Distribution, caption: Caption) -> PlotFiles:
    """Return the plot of `distribution`. Its caption says "Simulation" unless it shows data."""
    caption = replace(caption, is_simulation=distribution.data is None)
    return render_plot(partial(_draw_distribution, distribution), caption)
