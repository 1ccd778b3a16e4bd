"""The signal's reconstruction residuals: reconstructed − true, which for a mass is divided by the true value."""

from collections.abc import Sequence

import numpy as np

from reco.arrays import Floats
from reco.observables.definition import Observable
from tthcp.report.figures import CurvePlot, Series
from tthcp.storage.event_store import EventStore

_MAX_RESIDUAL = 2
_BIN_COUNT = 2000
_PLOTTED_BIN_COUNT = 50
_EDGES = np.linspace(-_MAX_RESIDUAL, _MAX_RESIDUAL, _BIN_COUNT + 1)


def has_relative_residual(observable_name: str) -> bool:
    """Return whether the observable is a mass."""
    return observable_name.startswith("m_")


def fill_residuals(store: EventStore, names: Sequence[str]) -> dict[str, Floats]:
    """Return the fraction of the signal in each fine bin of the residual, for those of `names` that have truth."""
    histograms = {name: np.zeros(_BIN_COUNT) for name in names}
    column_names = ["weight", *names, *(f"truth_{name}" for name in names)]
    for dataset in store.datasets:
        if dataset.kind != "signal":
            continue
        for chunk in store.list_chunks(dataset):
            columns = chunk.read_event_columns(column_names)
            for name in names:
                if f"truth_{name}" not in columns:
                    continue
                truth = columns[f"truth_{name}"]
                residuals = (columns[name] - truth) / (truth if has_relative_residual(name) else 1)
                is_finite = np.isfinite(residuals)
                clipped = residuals[is_finite].clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
                histograms[name] += np.histogram(clipped, _EDGES, weights=columns["weight"][is_finite])[0]
    return {name: histogram / histogram.sum() for name, histogram in histograms.items() if histogram.sum() > 0}


def compute_resolution(fractions: Floats) -> float:
    """Return the 68% quantile of the absolute residual, from a histogram of `fill_residuals`."""
    centre = _BIN_COUNT // 2
    folded = fractions[centre:] + fractions[:centre][::-1]
    return float(np.interp(0.68, np.cumsum(folded), _EDGES[centre + 1 :]))


def build_residual_plot(observable: Observable, fractions: Floats) -> CurvePlot:
    """Return the plot of a histogram of `fill_residuals`. A relative residual is drawn between −1 and 1."""
    legend_label = f"68% within {compute_resolution(fractions):.3f}"
    edges = np.linspace(-1, 1, _PLOTTED_BIN_COUNT + 1)
    symbol = observable.label.removesuffix(" [GeV]")
    if has_relative_residual(observable.name):
        fractions = fractions[_BIN_COUNT // 4 : 3 * _BIN_COUNT // 4]
        xlabel = f"{symbol}: reconstructed / true − 1"
    else:
        edges = edges * _MAX_RESIDUAL
        xlabel = f"{symbol}: reconstructed − true"
    rebinned = fractions.reshape(_PLOTTED_BIN_COUNT, -1).sum(axis=1)
    return CurvePlot([Series(legend_label, edges, rebinned, colour_index=2)], xlabel, "share of signal")
