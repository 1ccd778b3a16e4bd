"""The simulated events that networks learn from, by class: the tt̄H signal first, then each background process."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from configs.errors import UserError
from configs.networks import NetworkOptions
from configs.settings import Settings
from inference import model_checks, training_keys
from inference.features import Batch
from inference.learners.base import SIGNAL, ClassTotals, Learner, stack_signal_weights
from processors.channels import Channel, resolve_channel
from reco import identity
from reco.arrays import Floats
from reco.partons import TRUTH_COLUMNS, Assignments
from reco.theory import couplings
from tthcp.storage.event_store import ERA_COLUMN, EventStore, StoredChunk
from tthcp.storage.summary import DatasetSummary

_WEIGHT_COLUMNS = ("weight", *(f"weight_{term}" for term in couplings.TTH_TERMS))
_SUBSAMPLE_STREAM = 401


def read_batch(
    chunk: StoredChunk, names: Sequence[str], *, with_assignments: bool = False, with_scores: bool = False
) -> Batch:
    """Return a chunk's era, and those of the columns `names` that its event table or, optionally, score table has."""
    names = (*names, ERA_COLUMN)
    columns = chunk.read_columns(names) if with_scores else chunk.read_event_columns(names)
    return Batch(columns, chunk.read_assignments(len(columns["event"])) if with_assignments else None)


def get_standard_model_weights(batch: Batch, label: int) -> Floats:
    """Return the weights at α = 0 of events of the class `label`."""
    return batch.columns["weight_even" if label == SIGNAL else "weight"]


def compute_weights_at_angle(batch: Batch, angle: float) -> Floats:
    """Return the event weights at κ = 1 and `angle`, in degrees. A background's don't depend on the angle."""
    if "weight_even" not in batch.columns:
        return batch.columns["weight"]
    return stack_signal_weights(batch.columns) @ couplings.compute_rate_matrix([angle])[0]


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Concatenate `batches`, keeping the columns that all of them have."""
    shared_names = [name for name in batches[0].columns if all(name in batch.columns for batch in batches)]
    columns = {name: np.concatenate([batch.columns[name] for batch in batches]) for name in shared_names}
    assignments = [batch.assignments for batch in batches if batch.assignments is not None]
    return Batch(columns, Assignments.concatenate(assignments) if assignments else None, batches[0].input_settings)


def _round_sums(sums: Floats) -> tuple[float, ...]:
    """Round to 10 digits, so that the order of summation, and so the chunk size, does not affect the training."""
    return tuple(float(f"{value:.9e}") for value in sums)


@dataclass(frozen=True)
class TrainingDataset:
    """The normalised MC datasets of an event store, grouped into classes. A class's label is its index in `classes`.

    Attributes:
        store: The processed events.
        settings: The settings of the analysis.
        classes: The datasets of the class "signal", then those of each class "background <process>".
        luminosities: By era, the luminosity to which the weights are scaled, or None to leave them as they are stored.
    """

    store: EventStore
    settings: Settings
    classes: dict[str, list[DatasetSummary]]
    luminosities: Mapping[str, float] | None = None

    @classmethod
    def from_store(cls, store: EventStore, settings: Settings) -> TrainingDataset:
        """Group the datasets of `store`. Other signals than tt̄H, and backgrounds whose weights cancel, are omitted."""
        backgrounds: dict[str, list[DatasetSummary]] = {}
        for dataset in store.datasets:
            if dataset.normalised and dataset.kind == "background":
                backgrounds.setdefault(f"background {dataset.process}", []).append(dataset)
        classes = {"signal": model_checks.list_training_signals(store)}
        for name, datasets in backgrounds.items():
            if sum(dataset.reconstructed_yield for dataset in datasets) > 0:
                classes[name] = datasets
        return cls(store, settings, classes)

    def remove_luminosity(self) -> TrainingDataset:
        """Return this dataset with weights that are the same at any luminosity, so that the networks are too."""
        stored = {dataset.era: dataset.luminosity_fb for datasets in self.classes.values() for dataset in datasets}
        return replace(self, luminosities=training_keys.get_training_luminosities(stored))

    def _scale_weights(self, batch: Batch, dataset: DatasetSummary) -> Batch:
        if self.luminosities is None:
            return batch
        scale = self.luminosities[dataset.era] / dataset.luminosity_fb
        # Single precision discards the rounding errors, which depend on the luminosity.
        weights = {
            name: (batch.columns[name] * scale).astype(np.float32).astype(np.float64)
            for name in _WEIGHT_COLUMNS
            if name in batch.columns
        }
        return replace(batch, columns={**batch.columns, **weights})

    @cached_property
    def channel(self) -> Channel:
        """The channel, with the user's observables and the networks' outputs."""
        return resolve_channel(self.settings)

    @property
    def era_names(self) -> set[str]:
        """The eras of all classes' datasets."""
        return {dataset.era for datasets in self.classes.values() for dataset in datasets}

    def list_complete_eras(self, options: NetworkOptions) -> set[str]:
        """Return the eras with events of the signal and, if a network with these options reads any, of a background."""
        signal_eras, *background_eras = (
            {dataset.era for dataset in self.get_datasets(label) if dataset.reconstructed}
            for label in self.list_labels(options)
        )
        return signal_eras & set().union(*background_eras) if background_eras else signal_eras

    @cached_property
    def totals(self) -> ClassTotals:
        """The sums of weights and the event counts of each class."""
        term_sums = np.zeros(3)
        weight_sums = np.zeros(len(self.classes))
        squared_weight_sums = np.zeros(len(self.classes))
        event_counts = [0] * len(self.classes)
        for label in range(len(self.classes)):
            for batch in self.iter_batches(label, ()):
                weights = get_standard_model_weights(batch, label)
                weight_sums[label] += weights.sum()
                squared_weight_sums[label] += weights @ weights
                event_counts[label] += len(weights)
                if label == SIGNAL:
                    term_sums += stack_signal_weights(batch.columns).sum(axis=0)
        return ClassTotals(
            names=tuple(self.classes),
            signal=_round_sums(term_sums),
            sums=_round_sums(weight_sums),
            squares=_round_sums(squared_weight_sums),
            events=tuple(event_counts),
        )

    def get_datasets(self, label: int) -> list[DatasetSummary]:
        """Return the datasets of the class `label`."""
        return list(self.classes.values())[label]

    def list_labels(self, options: NetworkOptions) -> list[int]:
        """Return the labels of the classes that a network with these options learns from."""
        return list(range(len(self.classes))) if options.network_kind.trains_on_background else [SIGNAL]

    def iter_batches(
        self, label: int, names: Sequence[str], *, with_assignments: bool = False, with_scores: bool = False
    ) -> Iterator[Batch]:
        """Yield the columns `names` and the weights of each non-empty chunk of the class `label`."""
        names = (*names, *_WEIGHT_COLUMNS)
        for dataset in self.get_datasets(label):
            for chunk in self.store.list_chunks(dataset):
                batch = read_batch(chunk, names, with_assignments=with_assignments, with_scores=with_scores)
                if len(batch):
                    yield self._scale_weights(batch, dataset)

    def iter_learner_batches(self, learner: Learner, label: int) -> Iterator[Batch]:
        """Yield the chunks of the class `label`, with all that `learner` needs for training."""
        kind = learner.options.network_kind
        names = list(learner.columns)
        # The truth also labels the assignment nearest to it.
        if label == SIGNAL and (kind.needs_truth or kind.needs_assignments):
            names += TRUTH_COLUMNS
        return self.iter_batches(label, names, with_assignments=kind.needs_assignments)

    def read_first_events(self, learner: Learner, label: int, event_count: int) -> Batch:
        """Return the first `event_count` events of a class that `learner` can learn from, whatever the chunk size.

        If `learner` distinguishes eras, each era contributes an equal share.
        """
        if learner.eras is None:
            return self._read_leading_events(learner, label, event_count)
        era_names = sorted({dataset.era for dataset in self.get_datasets(label) if dataset.reconstructed})
        share = max(event_count // len(era_names), 1)
        return concatenate_batches(
            [self._select_era(name)._read_leading_events(learner, label, share) for name in era_names]
        )

    def _select_era(self, era_name: str) -> TrainingDataset:
        classes = {
            name: [dataset for dataset in datasets if dataset.era == era_name]
            for name, datasets in self.classes.items()
        }
        return replace(self, classes=classes)

    def _read_leading_events(self, learner: Learner, label: int, event_count: int) -> Batch:
        batches = []
        remaining_count = event_count
        for batch in self.iter_learner_batches(learner, label):
            batches.append(learner.select_training_events(batch)[:remaining_count])
            remaining_count -= len(batches[-1])
            if not remaining_count:
                break
        return concatenate_batches(batches)

    def read_subsample(
        self, label: int, names: Sequence[str], event_count: int, *, with_assignments: bool = True
    ) -> Batch:
        """Return a random subsample of a class, with its scores and truth, reweighted to the whole class's yield.

        Args:
            label: The class.
            names: The columns to read.
            event_count: The expected size of the subsample. A smaller class is returned whole.
            with_assignments: Whether to read the jet assignments.

        Raises:
            UserError: The event numbers can't seed the choice, or the subsample's weights have no positive sum.
        """
        model_checks.check_event_numbers(self.store, self.get_datasets(label))
        fraction = min(1.0, event_count / self.totals.events[label])
        if label == SIGNAL:
            names = (*names, *TRUTH_COLUMNS)
        batches = []
        for batch in self.iter_batches(label, names, with_assignments=with_assignments, with_scores=True):
            is_sampled = identity.draw_uniform(batch.columns["event"], _SUBSAMPLE_STREAM) < fraction
            batches.append(batch[np.flatnonzero(is_sampled)])
        subsample = concatenate_batches(batches)
        weight_sum = get_standard_model_weights(subsample, label).sum()
        if not weight_sum > 0:
            raise UserError(
                f"the {len(subsample)} sampled events of {list(self.classes)[label]} have a sum of weights of "
                f"{weight_sum:g} at α = 0. Add events, or raise unfolding.events or studies.events."
            )
        scale = self.totals.sums[label] / weight_sum
        columns = {
            name: values * scale if name in _WEIGHT_COLUMNS else values for name, values in subsample.columns.items()
        }
        return Batch(columns, subsample.assignments)
