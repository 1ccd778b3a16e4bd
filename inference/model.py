"""A trained model: the networks of every fold, with all that is needed to apply them, in one safetensors file."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import Tensor, nn

from inference import compatibility, input_settings
from inference.compatibility import InputSettings
from inference.era_encoding import EraEncoding
from inference.features import Batch, FeatureDict, StandardScaler
from inference.learners.base import ClassTotals, Learner, PosteriorLearner, create_learner
from inference.model_metadata import FORMAT_VERSION, METADATA_KEY, InvalidModel, Mismatch, parse_metadata
from inference.training.loop import enforce_determinism, select_tensors
from inference.training.tensor_batches import TensorBatch
from reco import identity
from tthcp.storage.event_store import EventStore

_CPU_BATCH_SIZE = 768  # so that a batch's inputs stay in the processor's cache
_GPU_BATCH_SIZE = 32 * _CPU_BATCH_SIZE
_HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header

# From one fold's ensemble, some events of that fold, and their input tensors, to arrays with one row for each event.
type FoldFunction = Callable[[Sequence[Any], Batch, TensorBatch], FeatureDict]


@dataclass(frozen=True)
class Model:
    """The networks from the k-fold training of one entry of `networks`, with their inputs' names and scaling.

    Attributes:
        name: The name of the entry, with which the output columns start.
        channel: The channel that it was trained in.
        learner: Computes the inputs and outputs. `learner.options` are the entry's settings.
        folds: `folds[k]` is the ensemble of networks that were not trained on the events of fold k.
        provenance: The datasets, settings, library versions and losses of the training.
    """

    name: str
    channel: str
    learner: Learner
    folds: Sequence[Sequence[nn.Module]]
    provenance: Mapping[str, Any]

    @classmethod
    def from_weights(
        cls,
        name: str,
        channel: str,
        learner: Learner,
        weights: Sequence[Sequence[Mapping[str, Tensor]]],
        provenance: Mapping[str, Any],
    ) -> Model:
        """Build the networks from a state dict for each fold and member, or raise Mismatch if one is invalid."""
        with torch.random.fork_rng(devices=[]):
            folds = [[learner.build_network().eval() for _ in state_dicts] for state_dicts in weights]
        for members, state_dicts in zip(folds, weights, strict=True):
            for network, state_dict in zip(members, state_dicts, strict=True):
                try:
                    network.load_state_dict(state_dict)
                except RuntimeError as error:
                    raise InvalidModel(error) from error
        return cls(name=name, channel=channel, learner=learner, folds=folds, provenance=provenance)

    @property
    def device(self) -> torch.device:
        """The device that the networks are on."""
        return next(self.folds[0][0].parameters()).device

    def to(self, device: torch.device) -> Model:
        """Move every network to `device` in place, and return this model."""
        for members in self.folds:
            for network in members:
                network.to(device)
        return self

    def replace_options(self, changes: Mapping[str, Any]) -> Model:
        """Return this model with other values of options that only scoring reads, such as `score_angle`."""
        return replace(self, learner=replace(self.learner, options=self.learner.options.model_copy(update=changes)))

    def add_store_eras(self, store: EventStore) -> Model:
        """Return this model with the working points of the eras of `store`, if it was trained on several eras."""
        if self.learner.eras is None:
            return self
        eras = self.learner.eras.add_eras(input_settings.describe_summary(store.summary)["eras"])
        return replace(self, learner=replace(self.learner, eras=eras))

    def require_posterior_learner(self) -> PosteriorLearner:
        """Return `learner`, or raise Mismatch if this kind of network can't draw parton-level events."""
        if not isinstance(self.learner, PosteriorLearner):
            raise Mismatch(f"a network of kind {self.learner.options.kind} can't draw parton-level events")
        return self.learner

    def apply_by_fold(self, function: FoldFunction, batch: Batch, *, trained_on: bool = False) -> FeatureDict:
        """Call `function` on the events of each fold with that fold's networks, and merge its arrays in event order.

        `trained_on` is as in `score`.
        """
        if missing_names := [name for name in ("event", *self.learner.columns) if name not in batch.columns]:
            raise Mismatch(f"it needs the column {missing_names[0]}")
        event_folds = identity.fold_of(batch.columns["event"], len(self.folds))
        if trained_on:
            event_folds = (event_folds + 1) % len(self.folds)
        device = self.device
        batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else _GPU_BATCH_SIZE
        outputs: FeatureDict = {}
        with enforce_determinism(device), torch.inference_mode():
            for fold, members in enumerate(self.folds):
                fold_rows = np.flatnonzero(event_folds == fold)
                for start in range(0, len(fold_rows), batch_size):
                    rows = fold_rows[start : start + batch_size]
                    chunk = batch[rows]
                    for name, values in function(members, chunk, self.learner.build_inputs(chunk).to(device)).items():
                        if name not in outputs:
                            outputs[name] = np.empty((len(batch), *values.shape[1:]), values.dtype)
                        outputs[name][rows] = values
        return outputs

    def check_input_settings(self, current: InputSettings | None) -> None:
        """Raise Mismatch if `current` records other settings than those that produced the training events."""
        trained = self.provenance.get("analysis")
        if trained is None or current is None:
            return
        if current["channel"] != self.channel:
            raise Mismatch(f"model '{self.name}' is of the {self.channel} channel, and these events are not")
        if differences := compatibility.list_differences(self.channel, self.learner.options, trained, current):
            raise Mismatch(
                f"model '{self.name}' was trained on other inputs: {'; '.join(differences)}. "
                "Pass allow_mismatch=True to score these events regardless"
            )

    def check_store(self, store: EventStore, *, allow_mismatch: bool) -> None:
        """Raise Mismatch if `store` is of another channel or, unless `allow_mismatch`, has other input settings."""
        if store.summary.channel != self.channel:
            raise Mismatch(f"it is of the {self.channel} channel, and these events are of {store.summary.channel}")
        if not allow_mismatch:
            self.check_input_settings(input_settings.describe_summary(store.summary))

    def score(self, batch: Batch, trained_on: bool = False, *, allow_mismatch: bool = False) -> FeatureDict:
        """Apply to each event the networks that were not trained on its fold.

        Args:
            batch: The N events to score.
            trained_on: Use the next fold's networks, which were trained on these events, to check for overtraining.
            allow_mismatch: Score events of another selection or reconstruction than the training's.

        Returns:
            An array of shape (N,) for each output column. Names, order and dtypes are the same for an empty batch.

        Raises:
            Mismatch: `batch` lacks an input, or was produced under other settings.
        """
        if not allow_mismatch:
            self.check_input_settings(batch.input_settings)
        outputs = self.apply_by_fold(self.learner.compute_outputs, batch, trained_on=trained_on)
        return {
            self.name + suffix: np.asarray(outputs[suffix] if len(batch) else (), dtype)
            for suffix, dtype in self.learner.output_types.items()
        }

    def to_bytes(self) -> bytes:
        """Return the content of the model's safetensors file."""
        learner = self.learner
        metadata = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "channel": self.channel,
            "folds": len(self.folds),
            "options": learner.options.model_dump(mode="json"),
            "inputs": asdict(learner.inputs),
            "totals": asdict(learner.totals),
            "seed": learner.seed,
            "provenance": self.provenance,
            "scalings": {group: asdict(scaler) for group, scaler in learner.scalers.items()},
            "eras": None if learner.eras is None else asdict(learner.eras),
        }
        tensors = {
            f"{fold}.{member}.{name}": value.cpu().contiguous()
            for fold, members in enumerate(self.folds)
            for member, network in enumerate(members)
            for name, value in network.state_dict().items()
        }
        return safetensors.save(tensors, {METADATA_KEY: json.dumps(metadata)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Model:
        """Load a model on the CPU. No code in the file is run.

        Args:
            content: The content of a model's safetensors file.

        Returns:
            The model.

        Raises:
            Mismatch: `content` is damaged, is from a newer version, or holds a kind of network that is not registered.
        """
        try:
            tensors = safetensors.load(content)
        except SafetensorError as error:
            raise InvalidModel(error) from error
        header_length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
        header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + header_length])
        metadata = parse_metadata(header.get("__metadata__"))
        try:
            totals = TypeAdapter(ClassTotals).validate_python(metadata.totals)
            scalers = TypeAdapter(dict[str, StandardScaler]).validate_python(metadata.scalings)
            eras = None if metadata.eras is None else TypeAdapter(EraEncoding).validate_python(metadata.eras)
        except ValidationError as error:
            raise InvalidModel(error) from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InvalidModel("it has non-finite weights")
        learner = create_learner(
            metadata.options, metadata.inputs, totals, seed=metadata.seed, scalers=scalers, eras=eras
        )
        weights = [
            [select_tensors(tensors, f"{fold}.{member}.") for member in range(metadata.options.members)]
            for fold in range(metadata.folds)
        ]
        return cls.from_weights(metadata.name, metadata.channel, learner, weights, metadata.provenance)
