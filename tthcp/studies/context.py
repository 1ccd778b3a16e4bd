"""The input and the output of a study."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from configs.errors import UserError
from configs.networks import AnyNetwork
from configs.settings import Settings
from inference.features import Batch
from inference.learners.base import SIGNAL
from inference.model import Model
from inference.model_checks import MIN_TRAINING_EVENTS, find_training_obstacle
from inference.model_files import load_model
from inference.training import cross_validation, training_dataset
from inference.training.training_dataset import TrainingDataset
from processors.channels import Channel, resolve_channel
from tthcp.report.figures import Plot
from tthcp.report.plots import Caption, PlotFiles, render_plot
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import has_interference


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """The output of a study.

    Attributes:
        numbers: The content of `numbers.json`, which may include numpy arrays and non-finite values.
        plots: By file name, without the extension.
        table: The rows to print, of which the first is the header.
        plots_with_luminosity: The names of the plots whose caption states the run's luminosity.
    """

    numbers: Mapping[str, Any]
    plots: Mapping[str, Plot]
    table: Sequence[Sequence[str]] = ()
    plots_with_luminosity: Collection[str] = ()

    def to_document(self) -> dict[str, Any]:
        """Return the numbers and the table as plain JSON values, with None for each non-finite number."""
        text = json.dumps(self.numbers, default=lambda array: array.tolist())
        return {**json.loads(text, parse_constant=lambda _: None), "table": self.table}

    def render_plots(self, caption: Caption) -> dict[str, PlotFiles]:
        """Return the files of each plot, by its name."""
        caption_without_luminosity = replace(caption, luminosity_fb=0.0)
        return {
            name: render_plot(plot.draw, caption if name in self.plots_with_luminosity else caption_without_luminosity)
            for name, plot in self.plots.items()
        }


@dataclass(frozen=True)
class StudyContext:
    """The events and the models of one channel, each loaded or trained on first use.

    Attributes:
        store: The channel's event tables.
        settings: The run's settings.
        trained_names: The names of the models that the run has stored in the directory of `store`.
    """

    store: EventStore
    settings: Settings
    trained_names: Collection[str]
    _model_cache: dict[tuple[str, AnyNetwork, int | None], Model] = field(default_factory=dict)

    @cached_property
    def channel(self) -> Channel:
        return resolve_channel(self.settings)

    @cached_property
    def dataset(self) -> TrainingDataset:
        return TrainingDataset.from_store(self.store, self.settings)

    @cached_property
    def signal(self) -> Batch:
        """A sample of at most `studies.events` signal events."""
        if not self.dataset.totals.events[SIGNAL]:
            raise UserError("it needs a tt̄H signal. Use --datasets with a dataset that has 'cp' in its metadata.")
        if not all({"even", "odd"} <= set(summary.terms) for summary in self.dataset.classes["signal"]):
            raise UserError("it needs signal samples that fix the dependence on α. Add samples at 0° and 90°.")
        return self._sample_class(SIGNAL)

    @cached_property
    def signal_with_truth(self) -> Batch:
        """The events of `signal` whose generator record has all partons of the channel's decay."""
        indices = np.flatnonzero(np.isfinite(self.signal.truth.momenta).all(axis=(0, 1)))
        if len(indices) < MIN_TRAINING_EVENTS:
            raise UserError("it needs signal events with this channel's decay in their generator record. Add some.")
        return self.signal[indices]

    @cached_property
    def background(self) -> Batch:
        """A sample of each background class, concatenated."""
        class_count = len(self.dataset.classes)
        if class_count < 2:
            raise UserError("it needs a background. Use --datasets with a simulated dataset without 'cp'.")
        return training_dataset.concatenate_batches([self._sample_class(label) for label in range(1, class_count)])

    def require_interference(self) -> None:
        """Raise UserError unless the signal samples determine the interference term."""
        if not has_interference(self.dataset.classes["signal"]):
            raise UserError("it needs the interference term. Add a signal sample at a third angle.")

    def copy_options(self, name: str, **changes: Any) -> AnyNetwork:
        """Return the options of the network `name`, with `changes` applied."""
        return self.settings.networks[name].model_copy(update=changes)

    def get_models(self, *names: str) -> dict[str, Model]:
        """Return the models of these entries of the setting `networks`."""
        return self.get_variants({name: self.copy_options(name) for name in names})

    def get_variants(self, options: Mapping[str, AnyNetwork], *, fold_count: int | None = None) -> dict[str, Model]:
        """Return a model for each entry of `options`: the run's, if it has equal options, or a newly trained one.

        Models are cached for later studies. With `fold_count`, which replaces `training.folds`, none is the run's.
        """
        keys = {name: (name, network, fold_count) for name, network in options.items()}
        untrained = {}
        for name, network in options.items():
            if keys[name] in self._model_cache:
                continue
            if fold_count is None and name in self.trained_names and network == self.settings.networks[name]:
                self._model_cache[keys[name]] = load_model(self.store.directory, self.settings, name)
            else:
                untrained[name] = network
        if untrained:
            for name, model in self._train_models(untrained, fold_count or self.settings.training.folds).items():
                self._model_cache[keys[name]] = model
        return {name: self._model_cache[key] for name, key in keys.items()}

    def _train_models(self, options: Mapping[str, AnyNetwork], fold_count: int) -> dict[str, Model]:
        """Train `options` with checkpoints apart from the run's, which stay as they are."""
        training = self.settings.training.model_copy(update={"folds": fold_count, "load": None})
        settings = self.settings.model_copy(update={"training": training})
        for name, network in options.items():
            if reason := find_training_obstacle(self.store, settings, network):
                raise UserError(f"can't train {name}: {reason}.")
        return cross_validation.train_in_output_directory(
            replace(self.dataset, settings=settings), options, "studies", prune=False
        )

    def _sample_class(self, label: int) -> Batch:
        """Return a subsample of the class `label`, with every column that a study may read."""
        inputs = self.channel.inputs
        columns = [*self.channel.observables, *inputs.measured, *inputs.whole_event]
        columns += [f"truth_{name}" for name in (*self.channel.resolution_observables, "m_top")]
        return self.dataset.read_subsample(
            label, columns, self.settings.studies.events, with_assignments=self.settings.needs_assignments
        )
