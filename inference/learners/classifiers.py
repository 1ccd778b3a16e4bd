"""Classify signal against background at a given CP angle, with the MLP or the graph network of arXiv:2405.16499."""

import math
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from configs.networks import ClassifierOptions
from inference.features import Batch, FeatureDict, compute_column_features
from inference.learners.base import SIGNAL, Learner, stack_signal_weights
from inference.training.tensor_batches import TensorBatch
from models.conditional import ConditionalMLP
from reco import kinematics
from reco.arrays import Floats

_NODE_TYPES = ("lepton", "b", "neutrino", "top")
_NODE_QUANTITIES = ("pt", "e", "eta", "phi")
NODE_FEATURE_COUNT = len(_NODE_TYPES) + len(_NODE_QUANTITIES)
# Without a bound on the logit, an event of negative weight makes the loss unbounded below.
_MAX_LOGIT = 15.0


def compute_cross_entropy(logits: Tensor, signal_weight: Tensor, background_weight: Tensor) -> Tensor:
    """Return the mean binary cross entropy of events that count as signal and as background with these weights."""
    logits = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT)
    return ((signal_weight + background_weight) * nn.functional.softplus(logits) - signal_weight * logits).mean()


def compute_adjacency(eta: Floats, phi: Floats) -> Floats:
    """Return the normalised adjacency matrices D^(−1/2) A D^(−1/2), with shape (N, nodes, nodes).

    A is ΔR between two nodes, and 1 on the diagonal. `eta` and `phi` have the shape (nodes, N).
    """
    self_loops = np.eye(len(eta), dtype=eta.dtype)[..., None]
    edge_weights = kinematics.compute_delta_r(eta[:, None], phi[:, None], eta, phi) + self_loops
    inverse_root_degree = 1 / np.sqrt(edge_weights.sum(axis=0))
    return np.ascontiguousarray((edge_weights * inverse_root_degree[:, None] * inverse_root_degree).transpose(2, 0, 1))


@cache
def _build_angle_table(degrees: tuple[float, ...], signal_sums: tuple[float, ...], device: torch.device) -> Tensor:
    """Return a row for each training angle: its value in radians, and three factors that normalise the signal there."""
    angles = np.radians(degrees or np.arange(-89.5, 90))
    factors = np.stack([np.cos(angles) ** 2, np.sin(angles) ** 2, np.sin(angles) * np.cos(angles)], axis=1)
    factors /= (factors @ signal_sums)[:, None] / signal_sums[0]
    return torch.tensor(np.c_[angles, factors], dtype=torch.float32, device=device)


class MLPLearner(Learner[ClassifierOptions, nn.Module]):
    """A multilayer perceptron on event-level features, conditioned on the CP angle."""

    graph_inputs: ClassVar[tuple[str, ...]] = ()  # the tensors that the network takes before `features`
    weight_names: ClassVar[tuple[str, ...]] = ("weights",)

    def _append_tag_columns(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names + self.inputs.tags if self.options.b_tags else names

    @property
    def columns(self) -> tuple[str, ...]:
        return self._append_tag_columns(self.inputs.features)

    def _compute_event_features(self, batch: Batch, names: Sequence[str]) -> FeatureDict:
        return compute_column_features(
            batch.columns,
            (*names, *self.era_columns),
            tag_scores=self.inputs.tag_scores,
            working_points=self.options.working_points,
        )

    def compute_features(self, batch: Batch) -> dict[str, FeatureDict]:
        return {"features": self._compute_event_features(batch, self.columns)}

    def build_labelled_inputs(self, batch: Batch, label: int) -> TensorBatch:
        """Add `weights`, of shape (N, 4): the signal's three terms, then the background's weight.

        The Standard Model signal and the sum of the backgrounds each get half of the total weight.
        """
        weights = np.zeros((len(batch), 4))
        if label == SIGNAL:
            weights[:, :3] = stack_signal_weights(batch.columns) / self.totals.signal[0]
        else:
            weights[:, 3] = batch.columns["weight"] / sum(self.totals.sums[1:])
        weights = 0.5 * sum(self.totals.events) * weights
        return self.build_inputs(batch).add_event_tensors(weights=torch.from_numpy(weights.astype(np.float32)))

    def build_network(self) -> nn.Module:
        options = self.options
        feature_count = len(self.scalers["features"].names)
        return ConditionalMLP(feature_count, options.widths, options.joined_widths, options.dropout)

    def compute_logits(self, network: nn.Module, tensors: TensorBatch, angle: Tensor) -> Tensor:
        """Return one network's logit for each event, at that event's `angle` in radians."""
        return network(*(tensors[name] for name in self.graph_inputs), tensors["features"], angle)

    def compute_loss(self, network: nn.Module, tensors: TensorBatch) -> Tensor:
        # Both classes draw their angles from one distribution, so that the angle does not reveal the label.
        angle_table = _build_angle_table(tuple(self.options.angles), self.totals.signal, tensors.device)
        angle_rows = angle_table[torch.randint(len(angle_table), (len(tensors),), device=tensors.device)]
        weights = tensors["weights"]
        signal_weight = (weights[:, :3] * angle_rows[:, 1:]).sum(dim=1)
        return compute_cross_entropy(
            self.compute_logits(network, tensors, angle_rows[:, 0]), signal_weight, weights[:, 3]
        )

    def compute_scores(self, members: Sequence[nn.Module], tensors: TensorBatch, angle: float) -> Floats:
        """Return the sigmoid of the ensemble's mean logit at `angle`, in degrees."""
        condition = torch.full((len(tensors),), math.radians(angle), device=tensors.device)
        mean_logits = torch.stack([self.compute_logits(member, tensors, condition) for member in members]).mean(dim=0)
        return mean_logits.cpu().double().sigmoid().numpy()

    def compute_outputs(self, members: Sequence[nn.Module], batch: Batch, tensors: TensorBatch) -> FeatureDict:
        return {"": self.compute_scores(members, tensors, self.options.score_angle)}


class GCNLearner(MLPLearner):
    """A graph convolutional network on the event's particles, joined with its high-level features."""

    graph_inputs: ClassVar[tuple[str, ...]] = ("nodes", "adjacency")

    @property
    def columns(self) -> tuple[str, ...]:
        node_columns = [f"{quantity}_{name}" for name, _ in self.inputs.nodes for quantity in _NODE_QUANTITIES]
        return tuple(dict.fromkeys([*self._append_tag_columns(self.inputs.high_level), *node_columns]))

    def get_node_values(self, batch: Batch, quantity: str) -> Floats:
        """Return one `quantity`, such as `eta`, of every node, with shape (nodes, N)."""
        return np.array([batch.columns[f"{quantity}_{name}"] for name, _ in self.inputs.nodes], np.float32)

    def compute_features(self, batch: Batch) -> dict[str, FeatureDict]:
        node_features = {quantity: self.get_node_values(batch, quantity).ravel() for quantity in _NODE_QUANTITIES}
        node_features |= compute_column_features(node_features, ("pt", "e"))
        event_features = self._compute_event_features(batch, self._append_tag_columns(self.inputs.high_level))
        return {"features": event_features, "nodes": node_features}

    def build_inputs(self, batch: Batch) -> TensorBatch:
        tensors = self.compute_scaled_features(batch)
        nodes = self.inputs.nodes
        one_hot_types = torch.tensor([[float(node_type == name) for name in _NODE_TYPES] for _, node_type in nodes])
        momenta = tensors["nodes"].view(len(nodes), len(batch), len(_NODE_QUANTITIES)).transpose(0, 1)
        tensors["nodes"] = torch.cat([one_hot_types.expand(len(batch), -1, -1), momenta], dim=2)
        tensors["adjacency"] = torch.from_numpy(
            compute_adjacency(self.get_node_values(batch, "eta"), self.get_node_values(batch, "phi"))
        )
        return TensorBatch(batch.columns["event"], tensors)

    def build_network(self) -> nn.Module:
        from models.graph import ConditionalGCN  # torch-geometric takes seconds to import

        options = self.options
        feature_count = len(self.scalers["features"].names)
        return ConditionalGCN(
            NODE_FEATURE_COUNT,
            options.graph_widths,
            feature_count,
            options.widths,
            options.joined_widths,
            options.dropout,
        )
