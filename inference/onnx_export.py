"""Export one fold of a classifier or of the learned observables, with its input scaling, as an ONNX graph."""

import json
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inference.features import MAX_STANDARD_SCORE, Batch, StandardScaler
from inference.learners.base import Learner
from inference.learners.classifiers import NODE_FEATURE_COUNT, MLPLearner
from inference.learners.optimal import OptimalLearner
from inference.model import Model
from inference.network_kinds import resolve_class
from reco.arrays import Floats, get_event_indices
from reco.partons import LOG_PRIOR_COLUMN

_EXAMPLE_ROW_COUNT = 5


def _apply_scaler(scaler: StandardScaler, features: Tensor) -> Tensor:
    """Do what `StandardScaler.scale_features` does, in operators that ONNX has."""
    features = (features - features.new_tensor(scaler.centre)) * features.new_tensor(scaler.factor)
    return torch.where(features.isnan(), 0.0, features).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


class OnnxGraph[LearnerType: Learner](nn.Module, ABC):
    """One fold's ensemble as an exportable module. `forward` returns the columns of `learner.output_types`."""

    def __init__(self, learner: LearnerType, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.learner = learner
        self.members = nn.ModuleList(members)

    @property
    def feature_names(self) -> dict[str, Sequence[str]]:
        """The names of the columns of each input matrix, which the graph's metadata stores."""
        return {group: scaler.names for group, scaler in self.learner.scalers.items()}

    @abstractmethod
    def build_example_inputs(self) -> dict[str, Tensor]:
        """Return arguments of `forward`, by name and in order, for tracing. Their first axes become dynamic."""

    @abstractmethod
    def compute_inputs(self, batch: Batch) -> dict[str, Floats]:
        """Return the graph's inputs for `batch`, by name."""


class MLPGraph(OnnxGraph[MLPLearner]):
    """Takes the table's columns unchanged as `features`, and the `angle` in degrees."""

    @property
    def _column_names(self) -> list[str]:
        return [name for name in self.learner.scalers["features"].names if ">" not in name]

    @property
    def feature_names(self) -> dict[str, Sequence[str]]:
        return super().feature_names | {"features": self._column_names}

    def forward(self, features: Tensor, angle: Tensor, *graph_inputs: Tensor) -> Tensor:
        scaler = self.learner.scalers["features"]
        columns = dict(zip(self._column_names, features.unbind(dim=1), strict=True))
        feature_columns = []
        for name in scaler.names:
            # A feature such as "btag_4>0.7" is the sign of the score's difference from that working point.
            column_name, _, working_point = name.partition(">")
            values = columns[column_name]
            feature_columns.append((values - float(working_point)).sign() if working_point else values)
        scaled_features = _apply_scaler(scaler, torch.stack(feature_columns, 1).asinh())
        logits = [member(*graph_inputs, scaled_features, angle * (np.pi / 180)) for member in self.members]
        return torch.stack(logits).mean(dim=0).sigmoid()

    def build_example_inputs(self) -> dict[str, Tensor]:
        return {
            "features": torch.zeros(_EXAMPLE_ROW_COUNT, len(self._column_names)),
            "angle": torch.zeros(_EXAMPLE_ROW_COUNT),
        }

    def compute_inputs(self, batch: Batch) -> dict[str, Floats]:
        encoded_columns = self.learner.encode_eras(batch).columns
        columns = np.array([encoded_columns[name] for name in self._column_names], np.float32)
        return {
            "features": columns.T.copy(),
            "angle": np.full(len(batch), self.learner.options.score_angle, np.float32),
        }


class GCNGraph(MLPGraph):
    """Also takes the scaled `nodes` and the normalised `adjacency` matrices."""

    def build_example_inputs(self) -> dict[str, Tensor]:
        node_count = len(self.learner.inputs.nodes)
        return super().build_example_inputs() | {
            "nodes": torch.zeros(_EXAMPLE_ROW_COUNT, node_count, NODE_FEATURE_COUNT),
            "adjacency": torch.zeros(_EXAMPLE_ROW_COUNT, node_count, node_count),
        }

    def compute_inputs(self, batch: Batch) -> dict[str, Floats]:
        tensors = self.learner.build_inputs(batch)
        return super().compute_inputs(batch) | {name: tensors[name].numpy() for name in self.learner.graph_inputs}


class OptimalGraph(OnnxGraph[OptimalLearner]):
    """Takes `even`, `odd`, `prior` and `event` with a row for each assignment, and `events` with one for each event."""

    def forward(self, even: Tensor, odd: Tensor, prior: Tensor, event: Tensor, events: Tensor) -> tuple[Tensor, ...]:
        even = _apply_scaler(self.learner.scalers["even"], even)
        odd = _apply_scaler(self.learner.scalers["odd"], odd)
        member_outputs = [member(even, odd, prior, event, events.shape[0]) for member in self.members]
        return tuple(self.learner.compute_observables(member_outputs, to_float64=False).values())

    def build_example_inputs(self) -> dict[str, Tensor]:
        example = {group: torch.zeros(_EXAMPLE_ROW_COUNT, len(names)) for group, names in self.feature_names.items()}
        example["prior"] = torch.zeros(_EXAMPLE_ROW_COUNT, 1)
        example["event"] = torch.tensor([0, 0, 1, 2, 2])
        example["events"] = torch.zeros(3)
        return example

    def compute_inputs(self, batch: Batch) -> dict[str, Floats]:
        features = self.learner.compute_features(self.learner.encode_eras(batch))
        assignments = batch.require_assignments()
        arrays = {
            group: scaler.stack_features(features[group]).T.copy() for group, scaler in self.learner.scalers.items()
        }
        arrays["prior"] = assignments.columns[LOG_PRIOR_COLUMN][:, None]
        arrays["event"] = get_event_indices(assignments.offsets)
        arrays["events"] = np.zeros(len(batch), np.float32)
        return arrays


def _create_graph(model: Model, members: Sequence[nn.Module]) -> OnnxGraph[Any]:
    kind = model.learner.options.network_kind
    if kind.onnx_graph_class is None:
        raise ValueError(f"model '{model.name}' is of kind {kind.name}, which can't be exported to ONNX")
    graph: OnnxGraph[Any] = resolve_class(kind.onnx_graph_class)(model.learner, members)
    return graph


def inputs(model: Model, batch: Batch) -> dict[str, Floats]:
    """Compute what a model's ONNX graphs take for these events.

    Args:
        model: The model that was exported.
        batch: The events, with their assignments if the model needs them.

    Returns:
        An array for each input of the graph, by name, to pass to `onnxruntime.InferenceSession.run`.

    Raises:
        ValueError: The model's kind has no ONNX export.
    """
    return _create_graph(model, members=()).compute_inputs(batch)


def export_fold(model: Model, fold: int) -> bytes:
    """Return the serialised ONNX graph of the networks that score the events of `fold`."""
    graph = _create_graph(model, [deepcopy(member).cpu() for member in model.folds[fold]]).eval()
    example_inputs = graph.build_example_inputs()
    arguments = tuple(example_inputs.values())
    shapes: Any = torch.export.ShapesCollection()
    for tensor in arguments:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # these concern torch's internals
        program = torch.onnx.export(
            graph,
            arguments,
            input_names=list(example_inputs),
            output_names=[model.name + suffix for suffix in model.learner.output_types],
            dynamic_shapes=shapes.dynamic_shapes(graph, arguments),
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    metadata = {"inputs": graph.feature_names, "fold": fold, "folds": len(model.folds)}
    if model.learner.eras is not None:
        metadata["eras"] = asdict(model.learner.eras)
    proto.metadata_props.add(key="tthcp", value=json.dumps(metadata))
    return bytes(proto.SerializeToString())
