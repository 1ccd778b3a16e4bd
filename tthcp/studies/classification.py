"""The classifier studies of arXiv:2405.16499: AUC, interpolation, input importance and overtraining."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inference import metrics
from inference.evaluation import compute_signal_score
from inference.features import Batch, FeatureDict
from inference.learners.classifiers import MLPLearner
from inference.metrics import ScoreHistogram
from inference.model import Model
from inference.training.tensor_batches import TensorBatch
from inference.training.training_dataset import compute_weights_at_angle
from reco.arrays import Floats
from tthcp.report.figures import BarChart, CornerPlot, CurvePlot, Plot, Series
from tthcp.report.network_plots import build_roc_plot
from tthcp.report.plots import ALPHA_LABEL, escape_label
from tthcp.storage.event_store import ERA_COLUMN
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.histograms import fill_normalised

_ANGLES = (0, 15, 30, 45, 60, 75, 90)
_UNTRAINED_ANGLES = (15, 60, 75)
_TABULATED_ANGLES = (0, 45, 90)
_PLOTTED_CLASSIFIERS = ("p1_mlp", "p1_gcn", "mlp", "gcn", "optimal")
_SHUFFLE_COUNT = 5
_MAX_SHUFFLED_EVENTS = 12_000  # of the signal, and of the background
_MAX_PLOTTED_INPUTS = 40
_MAX_TABULATED_INPUTS = 8


def _compute_scores(model: Model, batch: Batch, angle: float) -> Floats:
    """Return each event's held-out score in [0, 1], for the signal hypothesis α = `angle` in degrees."""
    learner = model.learner
    if not isinstance(learner, MLPLearner):
        return compute_signal_score(model, model.score(batch), angle)

    def score_fold(members: Sequence[Any], _: Batch, tensors: TensorBatch) -> FeatureDict:
        return {"score": learner.compute_scores(members, tensors, angle)}

    return model.apply_by_fold(score_fold, batch)["score"]


def fill_score_histograms(
    context: StudyContext, model: Model, angle: float, *, b_tag_threshold: float | None = None
) -> tuple[ScoreHistogram, ScoreHistogram]:
    """Histogram the scores of the signal and of the background, for events with four jets above `b_tag_threshold`."""

    def fill_histogram(batch: Batch) -> ScoreHistogram:
        weights = compute_weights_at_angle(batch, angle)
        if b_tag_threshold is not None:
            weights = weights * (batch.columns["btag_4"] > b_tag_threshold)
        return ScoreHistogram.from_scores(_compute_scores(model, batch, angle), weights)

    return fill_histogram(context.signal), fill_histogram(context.background)


def _get_all_classifiers(context: StudyContext) -> dict[str, Model]:
    """Return the paper's presets and the default classifiers, each with and without the b-tag scores."""
    options = {name: context.copy_options(name) for name in ("p1_mlp_literal", "p1_mlp", "p1_gcn")}
    for kind in ("mlp", "gcn"):
        options[f"p1_{kind}_with_tags"] = context.copy_options(f"p1_{kind}", b_tags=True)
        options[f"{kind}_without_tags"] = context.copy_options(kind, b_tags=False)
        options[kind] = context.copy_options(kind)
    options["optimal"] = context.copy_options("optimal")
    return context.get_variants(options)


def compare_classifiers(context: StudyContext) -> StudyResult:
    """Compute each classifier's ROC curve and AUC at each angle."""
    histograms = {
        name: {angle: fill_score_histograms(context, model, angle) for angle in _ANGLES}
        for name, model in _get_all_classifiers(context).items()
    }
    aucs = {name: {angle: metrics.compute_auc(*histograms[name][angle]) for angle in _ANGLES} for name in histograms}
    plots: dict[str, Plot] = {}
    for angle in _TABULATED_ANGLES:
        curves = {
            f"{name}, AUC {aucs[name][angle][0]:.3f}": metrics.compute_roc_curve(*histograms[name][angle])
            for name in _PLOTTED_CLASSIFIERS
        }
        plots[f"roc_{angle}"] = build_roc_plot(curves, f"α = {angle}°")
    series = []
    for name in _PLOTTED_CLASSIFIERS:
        values, errors = np.array(list(aucs[name].values())).T
        series.append(Series(name, _ANGLES, values, band=(values - errors, values + errors)))
    min_auc = min(curve.y.min() for curve in series)
    plots["auc"] = CurvePlot(series, ALPHA_LABEL, "AUC", ylim=(min_auc - 0.03, 1.1))
    table = [["AUC", *(f"{angle}°" for angle in _TABULATED_ANGLES)]]
    for name in aucs:
        table.append([name, *("{:.4f} ± {:.4f}".format(*aucs[name][angle]) for angle in _TABULATED_ANGLES)])
    return StudyResult(numbers={"auc_and_error": aucs}, plots=plots, table=table)


def _build_score_plots(context: StudyContext, model: Model) -> dict[str, Plot]:
    """Return Fig. 8: the signal's scores at each angle, and their correlations."""
    edges = np.linspace(0, 1, 26)
    background_scores = _compute_scores(model, context.background, 0)
    background = fill_normalised(background_scores, context.background.columns["weight"], edges)
    series = [Series("background", edges, background.fractions)]
    scores = {}
    weights = {}
    for angle in _ANGLES:
        is_trained = angle not in _UNTRAINED_ANGLES
        label = f"{angle}°" if is_trained else f"{angle}°*"
        scores[label] = _compute_scores(model, context.signal, angle)
        weights[label] = compute_weights_at_angle(context.signal, angle)
        histogram = fill_normalised(scores[label], weights[label], edges)
        series.append(Series(label, edges, histogram.fractions, style="-" if is_trained else "--"))
    return {
        "fig8": CornerPlot(scores, weights, "MLP score at each α\n* not trained there\n68% and 95% of the signal"),
        "fig8_scores": CurvePlot(series, "MLP score", "share of events", title="* not trained there"),
    }


def check_interpolation(context: StudyContext) -> StudyResult:
    """Fig. 8: compare each conditional network, at angles that it was not trained at, with one trained only there."""
    conditional_models = context.get_models("mlp", "gcn")
    dedicated_models = context.get_variants(
        {
            f"{name}_at_{angle}": context.copy_options(name, angles=(angle,))
            for name in conditional_models
            for angle in _UNTRAINED_ANGLES
        }
    )
    aucs: dict[str, dict[int, dict[str, float]]] = {name: {} for name in conditional_models}
    table = [["AUC", "conditional", "trained there", "difference"]]
    for name, model in conditional_models.items():
        for angle in _UNTRAINED_ANGLES:
            conditional_auc, _ = metrics.compute_auc(*fill_score_histograms(context, model, angle))
            dedicated_model = dedicated_models[f"{name}_at_{angle}"]
            dedicated_auc, _ = metrics.compute_auc(*fill_score_histograms(context, dedicated_model, angle))
            aucs[name][angle] = {"conditional": conditional_auc, "trained_there": dedicated_auc}
            difference = conditional_auc - dedicated_auc
            table.append([f"{name}, {angle}°", f"{conditional_auc:.4f}", f"{dedicated_auc:.4f}", f"{difference:+.4f}"])
    plots = _build_score_plots(context, conditional_models["mlp"])
    return StudyResult(numbers={"auc": aucs}, plots=plots, table=table)


def measure_permutation_importance(context: StudyContext) -> StudyResult:
    """Fig. 6: measure the loss of the MLP's AUC when one input is shuffled among all events."""
    model = context.get_models("mlp")["mlp"]
    rng = np.random.default_rng(context.settings.training.seed)
    signal = context.signal[rng.permutation(len(context.signal))[:_MAX_SHUFFLED_EVENTS]]
    background = context.background[rng.permutation(len(context.background))[:_MAX_SHUFFLED_EVENTS]]
    columns = {
        name: np.concatenate([signal.columns[name], background.columns[name]])
        for name in ("event", ERA_COLUMN, *model.learner.columns)
    }
    signal_weights = compute_weights_at_angle(signal, 0)
    background_weights = compute_weights_at_angle(background, 0)

    def compute_auc(replaced_columns: FeatureDict) -> float:
        scores = _compute_scores(model, Batch(columns | replaced_columns), 0)
        return metrics.compute_weighted_auc(
            scores[: len(signal)], signal_weights, scores[len(signal) :], background_weights
        )[0]

    baseline_auc = compute_auc({})
    losses = {
        name: [baseline_auc - compute_auc({name: rng.permutation(columns[name])}) for _ in range(_SHUFFLE_COUNT)]
        for name in model.learner.columns
    }
    losses = dict(sorted(losses.items(), key=lambda item: -np.median(item[1])))
    names = list(losses)[:_MAX_PLOTTED_INPUTS]
    minima, medians, maxima = np.quantile([losses[name] for name in names], (0, 0.5, 1), axis=1)
    plot = BarChart(
        [escape_label(name) for name in names],
        {"": medians},
        f"AUC lost: median and range of {_SHUFFLE_COUNT} shuffles",
        ranges=(minima, maxima),
        log_scale=True,
    )
    table = [["input", "AUC lost"]]
    table += [[name, f"{loss:.4f}"] for name, loss in zip(names[:_MAX_TABULATED_INPUTS], medians, strict=False)]
    return StudyResult(numbers={"auc": baseline_auc, "auc_lost": losses}, plots={"fig6": plot}, table=table)


def check_overtraining(context: StudyContext) -> StudyResult:
    """Compare each score on training events and on held-out events. The analysis uses only the held-out scores."""
    numbers = {}
    plots = {}
    table = [["", "held-out AUC", "training AUC", "largest gap in efficiency"]]
    edges = np.linspace(0, 1, 21)
    for name, model in context.get_models("mlp", "gcn", "optimal").items():
        series = []
        held_out = {}
        training = {}
        for label, batch, colour_index in (("signal", context.signal, 1), ("background", context.background, 2)):
            weights = compute_weights_at_angle(batch, 0)
            scores = compute_signal_score(model, model.score(batch))
            held_out[label] = ScoreHistogram.from_scores(scores, weights)
            histogram = fill_normalised(scores, weights, edges)
            series.append(
                Series(f"{label}, held out", edges, histogram.fractions, colour_index=colour_index, band=histogram.band)
            )
            scores = compute_signal_score(model, model.score(batch, trained_on=True))
            training[label] = ScoreHistogram.from_scores(scores, weights)
            histogram = fill_normalised(scores, weights, edges)
            series.append(
                Series(f"{label}, training", edges, histogram.fractions, colour_index=colour_index, style="--")
            )
        numbers[name] = {
            "auc": metrics.compute_auc(held_out["signal"], held_out["background"])[0],
            "auc_on_training_events": metrics.compute_auc(training["signal"], training["background"])[0],
            "largest_gap_in_efficiency": max(
                np.abs(training[label].efficiency - held_out[label].efficiency).max() for label in held_out
            ),
        }
        plots[name] = CurvePlot(series, f"{name} score", "share of events", yscale="log")
        table.append([name, *(f"{value:.4f}" for value in numbers[name].values())])
    return StudyResult(numbers=numbers, plots=plots, table=table)
