"""Unfold the signal, the signal with its backgrounds, and collision data to parton-level histograms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from configs.errors import UserError
from configs.networks import UnfoldingSettings
from configs.settings import Settings
from inference import model_checks
from inference.features import Batch, FeatureDict
from inference.learners.base import SIGNAL
from inference.model import Model
from inference.results import ModelUnfolding, UnfoldedObservable
from inference.training.training_dataset import TrainingDataset, compute_weights_at_angle, read_batch
from inference.unfolding import iteration, parton_histograms
from inference.unfolding.iteration import BinnedDraws, find_bin_indices
from reco.arrays import Floats
from reco.observables import parton_level_observables
from reco.observables.definition import Parity
from reco.partons import Partons
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import has_interference

_SHAPE_BIN_COUNT = 40
_MIN_SHAPE_FRACTION = 1e-6


@dataclass(frozen=True)
class HistogramUnfolder:
    """Computes one flow's entry of `unfolding.json`.

    Attributes:
        dataset: The simulated events, and the settings.
        model: The flow.
        rate_model: The learned observables, which give each event's probability of being signal: a model, or the name
            of one whose scores are stored. Without them, only the signal is unfolded.
    """

    dataset: TrainingDataset
    model: Model
    rate_model: Model | str | None

    @property
    def _options(self) -> UnfoldingSettings:
        return self.dataset.settings.unfolding

    @cached_property
    def _edges(self) -> FeatureDict:
        names = dict.fromkeys([*self.model.learner.options.observables, *parton_histograms.PRIOR_OBSERVABLES])
        return parton_histograms.compute_uniform_edges(names, self._options.bins)

    @cached_property
    def _column_names(self) -> list[str]:
        inputs = self.dataset.channel.inputs
        names = [*self.model.learner.columns, *inputs.left_to_fit, *inputs.parton_columns]
        if isinstance(self.rate_model, Model):
            names += self.rate_model.learner.columns
        elif self.rate_model is not None:
            names.append(f"{self.rate_model}_even")
        return names

    @cached_property
    def _class_samples(self) -> list[Batch]:
        """A subsample of the signal and, with a `rate_model`, of each background."""
        labels = [SIGNAL] if self.rate_model is None else range(len(self.dataset.classes))
        return [self.dataset.read_subsample(label, self._column_names, self._options.events) for label in labels]

    def _compute_log_rate_ratio(self, batch: Batch) -> Floats:
        """Return ln(σ_even/σ_B) of each event."""
        if isinstance(self.rate_model, Model):
            return self.rate_model.score(batch)[f"{self.rate_model.name}_even"]
        column_name = f"{self.rate_model}_even"
        if column_name not in batch.columns:
            raise UserError(f"the stored scores have no column '{column_name}'. Run `tthcp infer`, or pass the model.")
        return batch.columns[column_name]

    def _compute_signal_probability(self, batch: Batch) -> Floats:
        """Combine the learned rates with the shape of each observable that they omit, such as m(γγ)."""
        logit = self._compute_log_rate_ratio(batch)
        channel = self.dataset.channel
        for name in channel.inputs.left_to_fit:
            edges = np.linspace(channel.observables[name].low, channel.observables[name].high, _SHAPE_BIN_COUNT + 1)
            signal, *backgrounds = (
                np.bincount(
                    find_bin_indices(sample.columns[name], edges), compute_weights_at_angle(sample, 0), _SHAPE_BIN_COUNT
                )
                for sample in self._class_samples
            )
            background = np.sum(backgrounds, axis=0)
            signal_shape = np.maximum(signal / signal.sum(), _MIN_SHAPE_FRACTION)
            background_shape = np.maximum(background / background.sum(), _MIN_SHAPE_FRACTION)
            logit = logit + np.log(signal_shape / background_shape)[find_bin_indices(batch.columns[name], edges)]
        return expit(logit)

    def _draw_events(self, batch: Batch, weights: Floats) -> BinnedDraws:
        observables = parton_histograms.draw_observables(self.model, batch, list(self._edges), self._options.draws)
        signal_probability = None if self.rate_model is None else self._compute_signal_probability(batch)
        return parton_histograms.bin_draws(observables, self._edges, weights, signal_probability)

    def _draw_collision_data(self) -> BinnedDraws | None:
        """Return the draws of all collision data, or None if there is none or it is blind."""
        if not self.dataset.settings.unblind:
            return None
        store = self.dataset.store
        parts = []
        for summary in store.datasets:
            if summary.kind != "data":
                continue
            for chunk in store.list_chunks(summary):
                batch = read_batch(chunk, self._column_names, with_assignments=True, with_scores=True)
                if len(batch):
                    parts.append(self._draw_events(batch, np.ones(len(batch))))
        return BinnedDraws.from_parts(parts) if parts else None

    def _fill_parton_histograms(self, partons: Partons, weights: Floats) -> Floats:
        """Histogram one point for each event, scaled to the yield of all events, including those that are NaN."""
        observables = parton_level_observables.compute_parton_observables(partons, self._edges)
        histograms = parton_histograms.histogram_draws(observables, self._edges, weights)
        return histograms * weights.sum() / histograms.sum(axis=1, keepdims=True)

    def _fill_closure_histograms(self, signal_draws: BinnedDraws, test_weights: Floats) -> dict[str, Floats]:
        """Return the signal as unfolded, as reconstructed and as generated, and the Bayesian band."""
        signal = self._class_samples[SIGNAL]
        weights = signal_draws.weights
        reconstructed = self.dataset.channel.inputs.build_partons(signal.columns)
        histograms = {
            "unfolded": signal_draws.fill_histograms(signal_draws.compute_draw_weights()),
            "classical": self._fill_parton_histograms(reconstructed, weights),
        }
        weight_samples = parton_histograms.draw_with_weight_samples(
            self.model, signal, list(self._edges), self._options.weight_samples
        )
        if weight_samples:
            variations = [parton_histograms.histogram_draws(sample, self._edges, weights) for sample in weight_samples]
            histograms["band"] = np.std(variations, axis=0, ddof=1)
        if np.isfinite(signal.truth.momenta).any():
            histograms["truth"] = self._fill_parton_histograms(signal.truth, weights)
            histograms["test_truth"] = self._fill_parton_histograms(signal.truth, test_weights)
        return histograms

    def _fill_iterated_histograms(self, signal_draws: BinnedDraws, test_weights: Floats) -> dict[str, Floats]:
        """Return the test signal, that signal with backgrounds, and the data, each before and after the iteration."""
        test_draws = replace(signal_draws, weights=test_weights)
        targets = {"test": replace(test_draws, signal_probability=np.ones(len(test_weights)))}
        if self.rate_model is not None:
            background_draws = [
                self._draw_events(sample, compute_weights_at_angle(sample, 0)) for sample in self._class_samples[1:]
            ]
            targets["test_with_background"] = BinnedDraws.from_parts([test_draws, *background_draws])
            if (data_draws := self._draw_collision_data()) is not None:
                targets["data"] = data_draws
        histograms = {}
        for key, target in targets.items():
            history = iteration.unfold_iteratively(target, signal_draws, self._options.iterations)
            histograms[key] = history[0]
            histograms[f"{key}_iterated"] = history[-1]
        return histograms

    def _group_by_observable(self, histograms: dict[str, Floats]) -> dict[str, UnfoldedObservable]:
        # Without the interference, only a CP-even observable's distribution is known between 0° and 90°.
        is_test_exact = not self._options.angle % 90 or has_interference(self.dataset.get_datasets(SIGNAL))
        observables = {}
        for index, (name, edges) in enumerate(self._edges.items()):
            has_test = is_test_exact or parton_level_observables.OBSERVABLES[name].parity == Parity.EVEN
            keys = [key for key in histograms if has_test or not key.startswith("test")]
            observables[name] = UnfoldedObservable(
                edges=edges.tolist(), histograms={key: histograms[key][index].tolist() for key in keys}
            )
        return observables

    @np.errstate(divide="ignore", invalid="ignore")  # non-finite histograms are refused below
    def unfold_histograms(self) -> ModelUnfolding:
        """Return every histogram of every observable, in expected events.

        Raises:
            UserError: The flow has no physical draw, or the weights of a histogram's events sum to 0.
        """
        name = self.model.name
        training_angle = self.model.learner.options.training_angle
        signal = self._class_samples[SIGNAL]
        signal_draws = self._draw_events(signal, compute_weights_at_angle(signal, training_angle))
        if not signal_draws.compute_draw_weights().sum() > 0:
            raise UserError(
                f"can't unfold with '{name}': no signal event of positive weight has a physical draw, out of "
                f"{len(signal)}. Train it on more events or for more epochs, raise unfolding.draws, or set "
                f"networks.{name}.coordinates=rest_frames, in which every draw is physical."
            )
        test_weights = compute_weights_at_angle(signal, self._options.angle)
        histograms = self._fill_closure_histograms(signal_draws, test_weights)
        histograms |= self._fill_iterated_histograms(signal_draws, test_weights)
        for key, values in histograms.items():
            if not np.isfinite(values).all():
                raise UserError(
                    f"can't unfold with '{name}': the histogram '{key}' is undefined, since the weights of its events "
                    "sum to 0. Add events, or raise unfolding.events."
                )
        return ModelUnfolding(
            training_angle_deg=training_angle,
            test_angle_deg=self._options.angle,
            iterations=self._options.iterations,
            unphysical_fraction=float(np.mean(~signal_draws.is_physical)),
            observables=self._group_by_observable(histograms),
        )


def unfold_events(
    model: Model, store: EventStore, settings: Settings, *, rate_model: Model | None = None
) -> ModelUnfolding:
    """Unfold the events of `store` to parton-level histograms with a normalizing flow. No file is written.

    The signal is unfolded at the flow's training angle and at `unfolding.angle`, with and without iterating the prior.

    Args:
        model: A model of a kind that can unfold, such as `flow`.
        store: The processed events, with their jet assignments.
        settings: The settings of the store's channel. `unfolding` sets the bins, draws and iterations, and
            `training.allow_mismatch` permits events of another selection or reconstruction than the training's.
        rate_model: A model of kind `optimal`, which gives each event's probability of being signal. With it, the signal
            is also unfolded together with the backgrounds (arXiv:2308.00027, eq. 28), and so is collision data if
            `settings.unblind` is set.

    Returns:
        The histograms of each observable in expected events, as `unfolding.json` has them for this model.

    Raises:
        UserError: A model is of the wrong kind or was trained on other inputs, the store lacks a normalised signal or a
            background that `rate_model` needs, or a histogram is undefined.
    """
    model_checks.check_store_channel(store, settings)
    kind = model.learner.options.network_kind
    if not kind.can_unfold:
        raise UserError(f"model '{model.name}' is of kind {kind.name}, which can't unfold. Pass a flow.")
    dataset = TrainingDataset.from_store(store, settings)
    if not dataset.totals.events[SIGNAL]:
        raise UserError(f"can't unfold with '{model.name}': {store.directory.location} has no normalised tt̄H signal.")
    models = [model]
    if rate_model is not None:
        if not rate_model.learner.options.network_kind.estimates_rates:
            raise UserError(f"rate_model '{rate_model.name}' estimates no rates. Pass a model of kind optimal.")
        if len(dataset.classes) < 2:
            raise UserError(f"rate_model needs a normalised background, and {store.directory.location} has none.")
        models.append(rate_model)
    for checked_model in models:
        with model_checks.report_mismatch(checked_model.name):
            checked_model.check_store(store, allow_mismatch=settings.training.allow_mismatch)
    with model_checks.report_mismatch(model.name):
        return HistogramUnfolder(dataset, model, rate_model).unfold_histograms()
