"""The plots of training and unfolding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from inference.results import ModelUnfolding, TrainingResult, UnfoldedObservable
from reco.observables import parton_level_observables
from tthcp.report.figures import CurvePlot, Series
from tthcp.report.plots import escape_label

DATA_SUFFIX = "_data"  # of the names of the unfolding plots that show collision data
_MIN_SIGNAL_EFFICIENCY = 0.02


def build_roc_plot(curves: Mapping[str, Any], title: str) -> CurvePlot:
    """Return the ROC plot of `curves`, which hold the signal and the background efficiencies by legend label."""
    series = []
    for label, (signal, background) in curves.items():
        is_plotted = np.greater(background, 0) & np.greater(signal, _MIN_SIGNAL_EFFICIENCY)
        series.append(Series(label, np.compress(is_plotted, signal), 1 / np.compress(is_plotted, background)))
    return CurvePlot(series, "signal efficiency", "background rejection", title=title, yscale="log")


def build_training_plots(training: TrainingResult) -> dict[str, CurvePlot]:
    """Return the ROC curves, and the loss curves of each model that trained for over one epoch, by plot name."""
    plots = {}
    roc_curves = {
        f"{escape_label(name)}, AUC {evaluation.auc:.3f}": evaluation.roc
        for name, evaluation in training.models.items()
        if evaluation.roc is not None and evaluation.auc is not None
    }
    if roc_curves:
        plots["roc"] = build_roc_plot(roc_curves, "held-out events")
    for name, evaluation in training.models.items():
        histories = [history for fold in evaluation.losses for history in fold]
        epoch_count = min(map(len, histories))
        if epoch_count <= 1:
            continue
        epochs = np.arange(1, epoch_count + 1)
        all_losses = np.array([history[:epoch_count] for history in histories]).T  # (2, epochs, networks)
        series = [
            Series(label, epochs, losses.mean(axis=1), band=(losses.min(axis=1), losses.max(axis=1)))
            for label, losses in zip(("training", "validation"), all_losses, strict=True)
        ]
        title = f"{escape_label(name)}: mean and range of its networks"
        plots[f"loss_{name}"] = CurvePlot(series, "epoch", "loss", title=title)
    return plots


def _build_comparison_plot(
    observable: UnfoldedObservable, labels: Mapping[str, str], xlabel: str, title: str
) -> CurvePlot:
    """Plot the normalised histograms whose keys are in `labels`. The first key is the truth, the ratio's reference."""
    histograms = observable.histograms
    shapes = {key: np.divide(histograms[key], np.sum(histograms[key])) for key in labels if key in histograms}
    truth_key = next(iter(labels))
    series = []
    for key, shape in shapes.items():
        band = None
        if key == "unfolded" and "band" in histograms:
            error = np.divide(histograms["band"], np.sum(histograms[key]))
            band = shape - error, shape + error
        series.append(
            Series(
                labels[key],
                observable.edges,
                shape,
                style="--" if key == truth_key else "-",
                band=band,
                reference=shapes.get(truth_key),
            )
        )
    return CurvePlot(series, xlabel, "share of events", title=title, ratio_label="/ truth")


def build_unfolding_plots(model_name: str, unfolding: ModelUnfolding) -> dict[str, CurvePlot]:
    """Return the closure test, the test at another angle and the unfolded data of each observable, by plot name."""
    plots = {}
    iterated_label = f"{unfolding.iterations} iterations"
    for name in parton_level_observables.LEADING_OBSERVABLES:
        observable = unfolding.observables[name]
        xlabel = parton_level_observables.OBSERVABLES[name].label
        prefix = f"{model_name}_{name}"
        if "unfolded" in observable.histograms:
            labels = {"truth": "truth", "unfolded": "unfolded", "classical": "reconstructed"}
            title = f"signal at α = {unfolding.training_angle_deg:g}°"
            plots[prefix] = _build_comparison_plot(observable, labels, xlabel, title)
        if "test" in observable.histograms:
            labels = {
                "test_truth": "truth",
                "test": "unfolded",
                "test_iterated": iterated_label,
                "test_with_background_iterated": "the same, with background",
            }
            title = f"signal at α = {unfolding.test_angle_deg:g}°"
            plots[f"{prefix}_iterated"] = _build_comparison_plot(observable, labels, xlabel, title)
        if "data" in observable.histograms:
            labels = {"truth": "simulated truth", "data": "data", "data_iterated": iterated_label}
            plots[prefix + DATA_SUFFIX] = _build_comparison_plot(observable, labels, xlabel, "with background")
    return plots
