"""The style, the caption and the file formats that all plots share."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import matplotlib
import mplhep
from matplotlib.figure import Figure

from configs.settings import Settings
from tthcp.storage.summary import ChannelSummary

type PlotFiles = dict[str, bytes]  # a plot's content, by file extension

FILL_COLOURS = ("#3f90da", "#ffa90e", "#94a4a2", "#b9ac70", "#92dadd", "#a96b59", "#717581")
SIGNAL_COLOUR = "#bd1f01"
LINE_STYLES = ((SIGNAL_COLOUR, "-"), ("#000000", "--"), ("#832db6", "-."), ("#e76300", ":"))
ALPHA_LABEL = r"$\alpha$ [degrees]"
SMEFT_LABELS = (r"$f_t/\Lambda^2$ [TeV$^{-2}$]", r"$\tilde f_t/\Lambda^2$ [TeV$^{-2}$]")
_STYLE: dict[Any, Any] = {
    "font.size": 20,
    "figure.figsize": (8.4, 7),
    "legend.fontsize": 15,
    "axes.formatter.limits": (-3, 6),
    # Minor ticks would double the rendering time.
    "xtick.minor.visible": False,
    "ytick.minor.visible": False,
}
_METADATA_BY_FORMAT = {"pdf": {"CreationDate": None}, "png": None}


@dataclass(frozen=True)
class Caption:
    """The line of text above a plot.

    Attributes:
        experiment: The bold label.
        is_simulation: Whether "Simulation" follows the label.
        luminosity_fb: The integrated luminosity. None prints "not normalised", and 0 prints nothing.
    """

    experiment: str
    is_simulation: bool
    luminosity_fb: float | None

    @classmethod
    def from_summary(cls, summary: ChannelSummary, settings: Settings) -> Self:
        """Return the caption for plots of a channel's simulation."""
        is_normalised = any(dataset.normalised for dataset in summary.datasets.values())
        luminosity_fb = summary.luminosity_fb if is_normalised else None
        return cls(settings.plots.label, is_simulation=True, luminosity_fb=luminosity_fb)


def escape_label(text: str) -> str:
    """Keep matplotlib from parsing `text` as mathtext, or omitting it from a legend for a leading underscore."""
    text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _draw_caption(axes: Any, caption: Caption) -> None:
    experiment = escape_label(caption.experiment)
    label = axes.text(0, 1.012, experiment, transform=axes.transAxes, va="baseline", weight="bold", size=24)
    if caption.is_simulation:
        axes.annotate(" Simulation", (1, 1.012), xycoords=(label, axes.transAxes), va="baseline", style="italic")
    if caption.luminosity_fb is None:
        luminosity_text = "not normalised"
    elif caption.luminosity_fb == 0:
        luminosity_text = ""
    else:
        luminosity_text = rf"{caption.luminosity_fb:g} fb$^{{-1}}$"
    axes.text(1, 1.012, luminosity_text, transform=axes.transAxes, ha="right", va="baseline", size=18)


def render_plot(draw: Callable[[Any], None], caption: Caption, *, footnote: str = "") -> PlotFiles:
    """Call `draw` with new axes in mplhep's CMS style, and return the figure as PDF and PNG."""
    files = {}
    with matplotlib.rc_context({**mplhep.style.CMS, **_STYLE}):
        figure = Figure()
        axes = figure.add_axes((0.17, 0.13, 0.79, 0.8))
        draw(axes)
        if footnote:
            figure.text(0.01, 0.008, footnote, color=SIGNAL_COLOUR, size=14)
        _draw_caption(axes, caption)
        for extension, metadata in _METADATA_BY_FORMAT.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, dpi=80, metadata=metadata)
            files[extension] = buffer.getvalue()
    return files


def list_plot_files(directory: str, plots: dict[str, PlotFiles]) -> list[tuple[str, bytes]]:
    """Return the path under `directory` and the content of each file of the named plots."""
    return [
        (f"{directory}/{name}.{extension}", content)
        for name, files in plots.items()
        for extension, content in files.items()
    ]


def add_ratio_panel(axes: Any, ylabel: str) -> Any:
    """Shrink `axes`, and return a new panel below them that shares their x axis."""
    axes.set_position((0.17, 0.37, 0.79, 0.56))
    axes.tick_params(labelbottom=False)
    ratio_axes = axes.figure.add_axes((0.17, 0.13, 0.79, 0.22), sharex=axes)
    ratio_axes.set_ylabel(ylabel, loc="center")
    return ratio_axes
