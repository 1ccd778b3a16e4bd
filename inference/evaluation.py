"""Evaluate a trained model on held-out simulated events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from configs.settings import Settings
from inference import metrics, model_checks
from inference.features import Batch, FeatureDict
from inference.learners.base import SIGNAL, PosteriorLearner
from inference.metrics import ScoreHistogram
from inference.model import Model
from inference.results import ModelEvaluation
from inference.training.tensor_batches import TensorBatch
from inference.training.training_dataset import TrainingDataset, compute_weights_at_angle, get_standard_model_weights
from reco.arrays import Floats
from tthcp.storage.event_store import EventStore

_LIKELIHOOD_EVENTS = 4000


@dataclass(frozen=True)
class _ScoreHistograms:
    """The signal score of the signal and of each background process, and the oddness score of the signal's terms."""

    signal: ScoreHistogram
    backgrounds: dict[str, ScoreHistogram]
    cp_even: ScoreHistogram
    cp_odd: ScoreHistogram

    @property
    def total_background(self) -> ScoreHistogram:
        return sum(self.backgrounds.values(), metrics.EMPTY_HISTOGRAM)


def _get_outputs_by_suffix(model: Model, columns: FeatureDict) -> FeatureDict:
    return {suffix: columns[model.name + suffix] for suffix in model.learner.output_types}


def compute_signal_score(model: Model, columns: FeatureDict, angle: float = 0.0) -> Floats:
    """Return a score in [0, 1] that rises with the likelihood ratio of the signal to all backgrounds.

    Args:
        model: A model that was trained on backgrounds.
        columns: Its outputs, as `Model.score` returns them.
        angle: The signal's CP angle in degrees. A conditional classifier's outputs are at its `score_angle` instead.
    """
    return model.learner.compute_signal_score(_get_outputs_by_suffix(model, columns), angle)


def compute_log_likelihoods(model: Model, batch: Batch, *, trained_on: bool = False) -> Floats:
    """Return a flow's log density of each event's truth. `trained_on` is as in `Model.score`."""
    learner = model.require_posterior_learner()

    def compute_chunk(members: Sequence[nn.Module], chunk: Batch, tensors: TensorBatch) -> FeatureDict:
        return {"log_likelihood": learner.compute_log_likelihood(members[0], chunk, tensors)}

    return model.apply_by_fold(compute_chunk, batch, trained_on=trained_on)["log_likelihood"]


def _fill_score_histograms(model: Model, dataset: TrainingDataset, *, trained_on: bool) -> _ScoreHistograms:
    by_class = dict.fromkeys(dataset.classes, metrics.EMPTY_HISTOGRAM)
    cp_even = metrics.EMPTY_HISTOGRAM
    cp_odd = metrics.EMPTY_HISTOGRAM
    for label, name in enumerate(dataset.classes):
        for batch in dataset.iter_learner_batches(model.learner, label):
            columns = model.score(batch, trained_on=trained_on)
            by_class[name] += ScoreHistogram.from_scores(
                compute_signal_score(model, columns), get_standard_model_weights(batch, label)
            )
            if label != SIGNAL:
                continue
            oddness = model.learner.compute_oddness_score(_get_outputs_by_suffix(model, columns))
            if oddness is not None:
                cp_even += ScoreHistogram.from_scores(oddness, batch.columns["weight_even"])
                cp_odd += ScoreHistogram.from_scores(oddness, batch.columns["weight_odd"])
    signal = by_class.pop("signal")
    backgrounds = {name.removeprefix("background "): histogram for name, histogram in by_class.items()}
    return _ScoreHistograms(signal=signal, backgrounds=backgrounds, cp_even=cp_even, cp_odd=cp_odd)


def _compute_classifier_metrics(model: Model, dataset: TrainingDataset) -> dict[str, Any]:
    """Return the fields of `ModelEvaluation` that describe a classifier, or none if the weights cancel."""
    held_out = _fill_score_histograms(model, dataset, trained_on=False)
    if not (held_out.signal.has_positive_sum and held_out.total_background.has_positive_sum):
        return {}
    training = _fill_score_histograms(model, dataset, trained_on=True)
    auc, auc_error = metrics.compute_auc(held_out.signal, held_out.total_background)
    fields = {
        "auc": auc,
        "auc_error": auc_error,
        "auc_on_training_events": metrics.compute_auc(training.signal, training.total_background)[0],
        "auc_by_background": {
            process: metrics.compute_auc(held_out.signal, histogram)[0]
            for process, histogram in held_out.backgrounds.items()
            if histogram.has_positive_sum
        },
        "roc": metrics.compute_roc_curve(held_out.signal, held_out.total_background).tolist(),
    }
    if held_out.cp_odd.has_positive_sum:
        fields["auc_odd_against_even"] = metrics.compute_auc(held_out.cp_odd, held_out.cp_even)[0]
    return fields


def _compute_likelihood_metrics(model: Model, dataset: TrainingDataset) -> dict[str, Any]:
    """Return the fields of `ModelEvaluation` that describe a flow, or none without weighted events that have truth."""
    batch = dataset.read_first_events(model.learner, SIGNAL, _LIKELIHOOD_EVENTS)
    if not len(batch):
        return {}
    fields = {}
    for key, trained_on in (("log_likelihood", False), ("log_likelihood_on_training_events", True)):
        log_likelihoods = compute_log_likelihoods(model, batch, trained_on=trained_on)
        is_finite = np.isfinite(log_likelihoods)
        weights = compute_weights_at_angle(batch, model.learner.options.training_angle)[is_finite]
        if not weights.sum() > 0:
            return {}
        fields[key] = float(np.average(log_likelihoods[is_finite], weights=weights))
    return fields


def evaluate_on_dataset(model: Model, dataset: TrainingDataset) -> ModelEvaluation:
    """Return the model's entry of `training.json`. Unlike `evaluate_model`, this compares no settings."""
    options = model.learner.options
    signal_count, *background_counts = dataset.totals.events
    fields = {}
    with model_checks.report_mismatch(model.name):
        if signal_count and isinstance(model.learner, PosteriorLearner):
            fields = _compute_likelihood_metrics(model, dataset)
        elif signal_count and any(background_counts) and options.network_kind.trains_on_background:
            fields = _compute_classifier_metrics(model, dataset)
    return ModelEvaluation(
        kind=options.kind, best_epochs=model.provenance["best_epochs"], losses=model.provenance["losses"], **fields
    )


def evaluate_model(model: Model, store: EventStore, settings: Settings) -> ModelEvaluation:
    """Measure a model's performance on the simulated events of `store`. No file is written.

    Each event is scored by the networks that were not trained on its fold. A classifier gets the weighted AUC and ROC
    curve of the Standard Model signal against the backgrounds, and a normalizing flow its mean log likelihood.

    Args:
        model: A trained or loaded model.
        store: The processed events.
        settings: The settings of the store's channel. `training.allow_mismatch` permits events of another selection or
            reconstruction than the training's.

    Returns:
        The metrics and the training history, as `training.json` has them. A metric that the events leave undefined,
        such as an AUC without a background, is None.

    Raises:
        UserError: `settings` are of another channel, or the events are not like those that the model was trained on.
    """
    model_checks.check_store_channel(store, settings)
    with model_checks.report_mismatch(model.name):
        model.check_store(store, allow_mismatch=settings.training.allow_mismatch)
    return evaluate_on_dataset(model, TrainingDataset.from_store(store, settings).remove_luminosity())
