"""A classification problem whose likelihood ratio is known, and helpers that train networks on it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from configs.networks import ClassifierOptions, TrainingSettings
from inference.features import Batch
from inference.learners.base import ClassTotals, Learner, create_learner
from inference.model import Model
from inference.training.loop import NetworkId, TrainingTask
from inference.training.tensor_batches import Shards
from reco.inputs import DILEPTON

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
INPUTS = replace(DILEPTON, features=("x", "y"), tags=(), whole_event=("x",))
MLP_OPTIONS = ClassifierOptions(
    kind="mlp", widths=(32,), epochs=6, dropout=0.1, batch=128, learning_rate=0.01, angles=(0,)
)


@dataclass
class MemoryStore:
    """A checkpoint store that simulates Ctrl-C after `remaining_writes` writes, unless that is negative."""

    files: dict = field(default_factory=dict)
    remaining_writes: int = -1

    def exists(self, name):
        return name in self.files

    def read(self, name):
        return self.files[name]

    def write(self, name, content):
        if self.remaining_writes == 0:
            raise KeyboardInterrupt
        self.files[name] = content
        self.remaining_writes -= 1


def build_batch(x, weight=1.0, **columns) -> Batch:
    """Return events with the feature `x`, and a feature `y` that is noise."""
    noise = np.random.default_rng(len(x)).normal(size=len(x))
    return Batch({"event": np.arange(len(x)), "x": x, "y": noise, "weight": weight * np.ones(len(x)), **columns})


def generate_classes(event_count=4000) -> list[Batch]:
    """Return a signal and a background whose likelihood ratio is exp(x − ½)."""
    rng = np.random.default_rng(0)
    ones = np.ones(event_count)
    signal = build_batch(rng.normal(1, 1, event_count), weight_even=ones, weight_odd=ones, weight_int=0 * ones)
    return [signal, build_batch(rng.normal(0, 1, event_count))]


def create_tasks(directory, options, classes, *, shard_count=1, store=None) -> list[TrainingTask]:
    """Return the training task of each of two folds."""
    class_weights = [batch.columns["weight"] for batch in classes]
    totals = ClassTotals(
        names=("signal", "background"),
        signal=tuple(classes[0].columns[f"weight_{term}"].sum() for term in ("even", "odd", "int")),
        sums=tuple(weights.sum() for weights in class_weights),
        squares=tuple(weights @ weights for weights in class_weights),
        events=tuple(len(weights) for weights in class_weights),
    )
    learner: Learner = create_learner(options, INPUTS, totals).fit_scalers(classes)
    labelled_inputs = [learner.build_labelled_inputs(batch, label) for label, batch in enumerate(classes)]
    shards = Shards.from_batches(directory, labelled_inputs, shard_count)
    return [
        TrainingTask(
            model_name="net",
            learner=learner,
            shards=shards,
            training=TrainingSettings(folds=2, device="cpu"),
            network_ids=[NetworkId(fold, 0)],
            device=torch.device("cpu"),
            checkpoint_store=store or MemoryStore(),
            checkpoint_path=str(fold),
        )
        for fold in (0, 1)
    ]


def train_model(directory, options, classes, *, shard_count=1) -> Model:
    """Return the model "net", trained in two folds."""
    tasks = create_tasks(directory / "shards", options, classes, shard_count=shard_count)
    for task in tasks:
        task.train_networks()
    return Model.from_weights(
        "net", "dilepton", tasks[0].learner, [[task.read_results()[0].weights] for task in tasks], {}
    )


def compute_logits(model, x):
    scores = model.score(build_batch(x))["net"]
    return np.log(scores / (1 - scores))
