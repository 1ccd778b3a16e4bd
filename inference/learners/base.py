"""The interface through which a kind of network is trained, stored, evaluated and applied."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from configs.networks import NetworkOptions
from inference.era_encoding import EraEncoding
from inference.features import Batch, FeatureDict, StandardScaler, count_features_per_top
from inference.network_kinds import resolve_class
from inference.training.tensor_batches import TensorBatch
from reco.arrays import Floats
from reco.inputs import Inputs
from reco.partons import LOG_PRIOR_COLUMN, Partons

SIGNAL = 0  # the class label of the signal; those of the backgrounds follow


@dataclass(frozen=True)
class ClassTotals:
    """Sums over the training dataset. Model files store the fields under these names.

    Attributes:
        names: The name of each class, by label.
        signal: The sums of the signal's even, odd and interference weights.
        sums: Each class's sum of Standard Model weights.
        squares: Each class's sum of their squares.
        events: Each class's number of events.
    """

    names: tuple[str, ...]
    signal: tuple[float, ...]
    sums: tuple[float, ...]
    squares: tuple[float, ...]
    events: tuple[int, ...]

    @property
    def effective_event_counts(self) -> Floats:
        """Each class's (Σw)² / Σw²."""
        return np.square(self.sums) / self.squares


def stack_signal_weights(columns: Mapping[str, Floats]) -> Floats:
    """Return the even, odd and interference weights with shape (N, 3).

    An unknown interference becomes 0, which makes the signal an equal mixture of α and −α.
    """
    return np.nan_to_num(np.stack([columns[f"weight_{term}"] for term in ("even", "odd", "int")], axis=1))


def build_assignment_inputs(batch: Batch, scaled_features: Mapping[str, Tensor]) -> TensorBatch:
    """Return tensors with one row for each jet assignment: `scaled_features`, and its log probability as `prior`."""
    assignments = batch.require_assignments()
    prior = torch.tensor(assignments.columns[LOG_PRIOR_COLUMN])[:, None]
    return TensorBatch(
        event_numbers=batch.columns["event"],
        event_tensors={},
        assignment_tensors={**scaled_features, "prior": prior},
        offsets=assignments.offsets,
    )


@dataclass(frozen=True)
class Learner[Options: NetworkOptions = Any, Module: nn.Module = Any](ABC):
    """Defines the inputs, architecture, loss and outputs of one kind of network. It holds no trained weights.

    A subclass implements the abstract methods, and is named in a `NetworkKind`. k-fold training, checkpoints, early
    stopping, model files and scoring are the same for every kind.

    Attributes:
        options: The network's entry in the setting `networks`.
        inputs: The channel's columns that networks may read.
        totals: The sums of weights of the training dataset, by class.
        seed: The setting `training.seed`.
        scalers: The standardisation of each group of features, from `fit_scalers`.
        eras: If it is trained on several eras, the encoding that is applied to each batch before `compute_features`.
        clips_gradients: Whether the norm of each step's gradient is limited.
        weight_names: The labelled inputs in which each event's term of the loss is linear. Naming them lets training
            pad batches with events of weight 0 and, on a GPU, run all folds as one model in a CUDA graph. The loss must
            then support `torch.vmap`, read only the batch's tensors, `event_index` and `first_rows`, copy nothing
            between devices, change no buffer, and add no gradients in an undefined order.
    """

    options: Options
    inputs: Inputs
    totals: ClassTotals
    seed: int = 0
    scalers: Mapping[str, StandardScaler] = field(default_factory=dict)
    eras: EraEncoding | None = None

    clips_gradients: ClassVar[bool] = False
    weight_names: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The columns of the event table that scoring reads."""

    @property
    def output_types(self) -> dict[str, type]:
        """The schema of `compute_outputs`: each column's suffix and dtype, in the stored order."""
        return {"": np.float64}

    @property
    def era_columns(self) -> tuple[str, ...]:
        """The one-hot columns of the era, which `compute_features` may read. A training on one era has none."""
        return () if self.eras is None else self.eras.indicator_names

    def encode_eras(self, batch: Batch) -> Batch:
        """Return `batch` as `compute_features` takes it: with `era_columns`, and with comparable b-tag scores."""
        return batch if self.eras is None else self.eras.encode_batch(batch, self.inputs)

    @abstractmethod
    def compute_features(self, batch: Batch) -> dict[str, FeatureDict]:
        """Return the unscaled features by group and name. All features of a group have the same length."""

    def select_training_events(self, batch: Batch) -> Batch:
        """Return the events of `batch` that the network can learn from."""
        return batch

    def fit_scalers(self, samples: Sequence[Batch]) -> Self:
        """Return this learner with `scalers` estimated from one sample of each class."""
        sample_features = [self.compute_features(self.encode_eras(sample)) for sample in samples]
        scalers = {}
        for group, features in sample_features[0].items():
            scalers[group] = StandardScaler.from_samples(
                [groups[group] for groups in sample_features],
                is_centred=group != "odd",
                tied_count=count_features_per_top(list(features)) if self.inputs.like_tops else 0,
            )
        return replace(self, scalers=scalers)

    def compute_scaled_features(self, batch: Batch) -> dict[str, Tensor]:
        """Return a standardised tensor of shape (rows, features) for each group."""
        features = self.compute_features(self.encode_eras(batch))
        return {group: scaler.scale_features(features[group]) for group, scaler in self.scalers.items()}

    def build_inputs(self, batch: Batch) -> TensorBatch:
        """Return the tensors that scoring needs. By default, each group of features has one row for each event."""
        return TensorBatch(batch.columns["event"], self.compute_scaled_features(batch))

    @abstractmethod
    def build_labelled_inputs(self, batch: Batch, label: int) -> TensorBatch:
        """Return the tensors that the loss needs, for events of the class `label`.

        Event weights must average 1 over the training events, and keep their signs.
        """

    @abstractmethod
    def build_network(self) -> Module:
        """Return a new network with random weights."""

    def initialise_network(self, network: Module, sample: TensorBatch) -> None:  # noqa: B027 (optional hook)
        """Apply any data-dependent initialisation to a new network, from a `sample` of its training events."""

    @abstractmethod
    def compute_loss(self, network: Module, tensors: TensorBatch) -> Tensor:
        """Return the weighted mean loss of one batch."""

    def compute_penalty(self, network: Module) -> Tensor | float:
        """Return the regularisation term that is added to the loss summed over all training events."""
        return 0.0

    @property
    def calibration_event_count(self) -> int:
        """The number of signal events that `calibrate_network` needs, or 0 if it is not to be called."""
        return 0

    def calibrate_network(self, network: Module, batch: Batch) -> None:  # noqa: B027 (optional hook)
        """Adjust a trained network in place, on signal events of its training folds."""

    @abstractmethod
    def compute_outputs(self, members: Sequence[Module], batch: Batch, tensors: TensorBatch) -> FeatureDict:
        """Return the output columns of the ensemble `members`, by their suffix to the model's name."""

    def compute_signal_score(self, outputs: FeatureDict, angle: float) -> Floats:
        """Return a score in [0, 1] that rises with the likelihood ratio of the signal to all backgrounds.

        Args:
            outputs: The output columns, by suffix.
            angle: The signal's CP angle in degrees. A kind whose outputs are for one angle ignores it.
        """
        return outputs[""]

    def compute_oddness_score(self, outputs: FeatureDict) -> Floats | None:
        """Return a score in [0, 1] for the CP-odd against the CP-even signal, if the outputs give one."""
        return None


class PosteriorLearner[Options: NetworkOptions = Any, Module: nn.Module = Any](Learner[Options, Module]):
    """A learner of the posterior density of the parton-level event, given the reconstructed one."""

    # The gradient of a log likelihood has heavy tails, unlike that of a cross entropy.
    clips_gradients: ClassVar[bool] = True

    @abstractmethod
    def compute_log_likelihood(self, network: Module, batch: Batch, tensors: TensorBatch) -> Floats:
        """Return the log density of each event's truth, with respect to the Lorentz-invariant phase space."""

    @abstractmethod
    def draw_partons(self, network: Module, batch: Batch, tensors: TensorBatch, draw_count: int) -> Partons:
        """Return `draw_count` consecutive draws for each event, seeded by its number. An unphysical draw is NaN."""

    @property
    def is_bayesian(self) -> bool:
        """Whether the network's weights are random variables, which `set_weight_sample` samples."""
        return False

    def set_weight_sample(self, network: Module, seed: int | None) -> None:
        """Fix the Bayesian weights at the sample that `seed` gives, or at their means for None."""


def create_learner(
    options: NetworkOptions,
    inputs: Inputs,
    totals: ClassTotals,
    *,
    seed: int = 0,
    scalers: Mapping[str, StandardScaler] | None = None,
    eras: EraEncoding | None = None,
) -> Learner:
    """Return the learner that is registered for `options.kind`."""
    learner_class: type[Learner] = resolve_class(options.network_kind.learner_class)
    return learner_class(options=options, inputs=inputs, totals=totals, seed=seed, scalers=scalers or {}, eras=eras)
