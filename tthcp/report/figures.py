"""Generic plots, described by their data: curves and histograms, contour plots, bar charts and corner plots.

Each has a method `draw`, which `plots.render_plot` takes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from reco.arrays import Floats
from tthcp.report.plots import add_ratio_panel

type LineStyle = Literal["-", "--", ":", "-."]

_COLOURS = ("#000000", "#bd1f01", "#3f90da", "#2a9d55", "#832db6", "#e76300", "#717581", "#a96b59")
_BAR_COLOUR_INDICES = (2, 1, 3, 5, 4)
_MAX_POINTS_WITH_MARKERS = 14


@dataclass(frozen=True)
class Series:
    """One curve or histogram.

    Attributes:
        label: The legend entry. An empty one is omitted.
        x: The x values, or the bin edges if there is one more of them than of `y`.
        y: The y values.
        colour_index: An index into the palette. The default is the series' own index.
        style: The line style.
        band: The lower and the upper edge of an uncertainty band.
        reference: The denominator in the ratio panel. Without it, the series is not drawn there.
    """

    label: str
    x: Any
    y: Any
    _: KW_ONLY
    colour_index: int | None = None
    style: LineStyle = "-"
    band: Any = None
    reference: Any = None

    def draw(self, axes: Any, colour: str, denominator: Any = 1.0) -> None:
        y = np.asarray(self.y) / denominator
        band = None if self.band is None else np.asarray(self.band) / denominator
        line_options = {"color": colour, "linestyle": self.style, "linewidth": 2, "label": self.label or None}
        if len(self.x) > len(y):
            axes.stairs(y, self.x, baseline=None, **line_options)
            if band is not None:
                axes.stairs(band[1], self.x, baseline=band[0], fill=True, color=colour, alpha=0.25, linewidth=0)
        else:
            axes.plot(self.x, y, marker="o" if len(y) <= _MAX_POINTS_WITH_MARKERS else "", **line_options)
            if band is not None:
                axes.fill_between(self.x, *band, color=colour, alpha=0.2, linewidth=0)


@dataclass(frozen=True)
class CurvePlot:
    """Curves and histograms on common axes.

    Attributes:
        title: The legend's title.
        ratio_label: The y label of the ratio panel. Without it, there is no such panel.
        levels: The heights of horizontal lines, by their labels.
    """

    series: Sequence[Series]
    xlabel: str
    ylabel: str
    _: KW_ONLY
    title: str = ""
    ratio_label: str = ""
    yscale: Literal["linear", "log"] = "linear"
    ylim: tuple[float, float] | None = None
    levels: Mapping[str, float] | None = None

    def draw(self, axes: Any) -> None:
        bottom_axes = add_ratio_panel(axes, self.ratio_label) if self.ratio_label else axes
        for index, series in enumerate(self.series):
            colour_index = index if series.colour_index is None else series.colour_index
            colour = _COLOURS[colour_index % len(_COLOURS)]
            series.draw(axes, colour)
            if self.ratio_label and series.reference is not None:
                series.draw(bottom_axes, colour, np.where(np.greater(series.reference, 0), series.reference, np.nan))
        axes.set(xscale="linear", yscale=self.yscale, ylabel=self.ylabel)
        automatic_ylim = self._add_legend_margin(*axes.get_ylim())
        axes.set_ylim(self.ylim or automatic_ylim)
        xlim = min(min(series.x) for series in self.series), max(max(series.x) for series in self.series)
        bottom_axes.set(xlabel=self.xlabel, xlim=xlim)
        if self.ratio_label:
            half_range = np.clip(np.abs(np.subtract(bottom_axes.get_ylim(), 1)).max(), 0.06, 0.45)
            bottom_axes.set_ylim(1 - half_range, 1 + half_range)
        for label, level in (self.levels or {}).items():
            axes.axhline(level, color="grey", linewidth=1, linestyle=":")
            transform = axes.get_yaxis_transform()
            axes.text(0.5, level, label, transform=transform, ha="center", va="bottom", size=13, color="grey")
        axes.legend(
            ncols=2,
            loc="upper center",
            title=self.title or None,
            title_fontsize=14,
            fontsize=14,
            frameon=True,
            framealpha=0.8,
            edgecolor="none",
        )

    def _add_legend_margin(self, low: float, high: float) -> tuple[float, float]:
        """Return y limits with room for the legend. A linear axis starts at 0 if `low` is near it."""
        row_count = np.ceil(sum(bool(series.label) for series in self.series) / 2) + bool(self.title)
        margin = 0.1 * row_count + 0.08
        if self.yscale == "log":
            return low, high * (high / low) ** margin
        if -0.06 * high < low < 0 or 0 < low < 0.6 * high:
            low = 0
        return low, high + margin * (high - low)


@dataclass(frozen=True)
class ContourPlot:
    """A filled contour plot of `z`, of shape (len(y), len(x)), with a labelled line at each of `levels`."""

    x: Floats
    y: Floats
    z: Floats
    _: KW_ONLY
    xlabel: str
    ylabel: str
    zlabel: str
    levels: Sequence[float] = ()

    def draw(self, axes: Any) -> None:
        axes.set_position((0.15, 0.13, 0.68, 0.8))
        filled_contours = axes.contourf(self.x, self.y, self.z, 24, cmap="viridis")
        if levels := [level for level in self.levels if np.min(self.z) < level < np.max(self.z)]:
            lines = axes.contour(self.x, self.y, self.z, levels, colors="white", linewidths=1.5)
            axes.clabel(lines, fmt="%g", fontsize=14)
        colorbar_axes = axes.figure.add_axes((0.845, 0.13, 0.025, 0.8))
        colorbar = axes.figure.colorbar(filled_contours, cax=colorbar_axes, format="%.3g")
        colorbar.set_label(self.zlabel, size=16)
        colorbar.ax.tick_params(labelsize=13)
        axes.set(xlabel=self.xlabel, ylabel=self.ylabel)


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars, with the first of `names` at the top.

    Attributes:
        series: A value for each of `names`, by legend label.
        ranges: The lower and the upper ends of an error bar for each of `names`.
    """

    names: Sequence[str]
    series: Mapping[str, Any]
    xlabel: str
    _: KW_ONLY
    ranges: Any = None
    log_scale: bool = False

    def draw(self, axes: Any) -> None:
        axes.set_position((0.3, 0.13, 0.66, 0.8))
        rows = np.arange(len(self.names))
        bar_height = 0.8 / len(self.series)
        has_legend = len(self.series) > 1
        for index, (label, values) in enumerate(self.series.items()):
            positions = rows + (index + 0.5) * bar_height - 0.4
            colour = _COLOURS[_BAR_COLOUR_INDICES[index % len(_BAR_COLOUR_INDICES)]]
            axes.barh(positions, values, bar_height, color=colour, label=label, log=self.log_scale)
        if self.ranges is not None:
            axes.hlines(rows, *self.ranges, color="black", linewidth=1.5)
        axes.set_yticks(rows, self.names, size=min(16, 360 / len(rows)))
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labelsize=15)
        legend_margin = 0.14 * len(rows) if has_legend else 0
        axes.set(ylim=(len(rows) - 0.4, -0.6 - legend_margin))
        axes.set_xlabel(self.xlabel, size=17)
        if not self.log_scale:
            axes.ticklabel_format(axis="x", style="plain")
            axes.locator_params(axis="x", nbins=5)
        if has_legend:
            axes.legend(loc="upper center", ncols=len(self.series), fontsize=13, columnspacing=1, handlelength=1)


def _draw_density_regions(axes: Any, counts: Floats, edges: Floats) -> None:
    """Fill the highest-density regions that contain 68% and 95% of the two-dimensional histogram `counts`."""
    centres = 0.5 * (edges[1:] + edges[:-1])
    descending_counts = np.sort(counts.ravel())[::-1]
    cumulative_counts = np.maximum.accumulate(descending_counts.cumsum())
    levels = descending_counts[np.searchsorted(cumulative_counts, np.array([0.95, 0.68]) * counts.sum())]
    levels = levels + np.array([-1e-12, 0])  # contour levels must be strictly increasing
    axes.contourf(centres, centres, counts, levels, colors=["#a9cdee", "#3f90da"], extend="max")


@dataclass(frozen=True)
class CornerPlot:
    """The joint distribution of each pair of scores in [0, 1]. Each row uses the weights of its own score."""

    scores: Mapping[str, Floats]
    weights: Mapping[str, Floats]
    title: str

    def draw(self, axes: Any) -> None:
        axes.set_position((0.09, 0.08, 0.89, 0.85))
        axes.set_axis_off()
        axes.text(1, 0.98, self.title, transform=axes.transAxes, ha="right", va="top", size=16)
        names = list(self.scores)
        edges = np.linspace(0, 1, 21)
        panel_size = 1 / len(names)
        for row, row_name in enumerate(names):
            scores = self.scores[row_name]
            weights = self.weights[row_name]
            is_last_row = row == len(names) - 1
            for column, column_name in enumerate(names[: row + 1]):
                bounds = column * panel_size, 1 - (row + 1) * panel_size, panel_size, panel_size
                panel = axes.inset_axes(bounds, xlim=(0, 1))
                if row == column:
                    panel.stairs(np.histogram(scores, edges, weights=weights)[0], edges, color="black")
                else:
                    counts = np.histogram2d(scores, self.scores[column_name], (edges, edges), weights=weights)[0]
                    _draw_density_regions(panel, counts, edges)
                panel.set(xticks=[0.5], yticks=[] if row == column else [0.5])
                panel.tick_params(length=3, labelsize=10, labelleft=column == 0, labelbottom=is_last_row)
                panel.set_ylabel(row_name if column == 0 else "", size=14, loc="center")
                panel.set_xlabel(column_name if is_last_row else "", size=14, loc="center")


type Plot = CurvePlot | ContourPlot | BarChart | CornerPlot
