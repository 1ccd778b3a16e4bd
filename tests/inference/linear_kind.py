"""A kind of network defined outside the package: logistic regression on chosen columns."""

import numpy as np
import torch
from torch import nn

from inference.learners.base import Learner
from tthcp import NetworkKind, NetworkOptions, register_network_kind


class LinearOptions(NetworkOptions):
    columns: tuple[str, ...] = ("ht_b", "met")


class LinearLearner(Learner):
    @property
    def columns(self):
        return self.options.columns

    def compute_features(self, batch):
        return {"features": {name: batch.columns[name] for name in self.columns}}

    def build_labelled_inputs(self, batch, label):
        is_signal = label == 0
        class_sum = self.totals.sums[0] if is_signal else sum(self.totals.sums[1:])
        weights = batch.columns["weight_even" if is_signal else "weight"] * sum(self.totals.events) / (2 * class_sum)
        return self.build_inputs(batch).add_event_tensors(
            target=torch.full((len(batch),), float(is_signal)), weight=torch.from_numpy(weights.astype(np.float32))
        )

    def build_network(self):
        return nn.Linear(len(self.columns), 1)

    def compute_loss(self, network, tensors):
        logits = network(tensors["features"])[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, tensors["target"], tensors["weight"])

    def compute_outputs(self, members, batch, tensors):
        logits = torch.stack([member(tensors["features"])[:, 0] for member in members]).mean(dim=0)
        return {"": logits.sigmoid().cpu().numpy()}


LINEAR_KIND = NetworkKind(name="linear", options_class=LinearOptions, learner_class=LinearLearner)
register_network_kind(LINEAR_KIND)
