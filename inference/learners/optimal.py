"""Learn the optimal observables: the signal's even, odd and interference rates over the background's.

Each signal event counts as every coupling at once, with its own weights. That is the cross-entropy estimator on joint
likelihood ratios of arXiv:1808.00973, which has far less variance than a classifier between samples.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from configs.networks import OptimalOptions
from inference.features import Batch, FeatureDict, compute_assignment_features, count_features_per_top
from inference.learners.base import SIGNAL, Learner, build_assignment_inputs, stack_signal_weights
from inference.learners.classifiers import compute_cross_entropy
from inference.training.tensor_batches import TensorBatch
from models.optimal import OptimalNetwork
from reco.arrays import Floats, Integers, get_event_indices
from reco.dilepton.pairings import find_best_rows
from reco.theory import couplings


class OptimalLearner(Learner[OptimalOptions, OptimalNetwork]):
    """A multiclass network that sums over jet assignments. Its classes are even, odd, then each background."""

    weight_names: ClassVar[tuple[str, ...]] = ("weights", "sign_weights")

    @property
    def columns(self) -> tuple[str, ...]:
        return self.inputs.whole_event

    @property
    def output_types(self) -> dict[str, type]:
        return dict.fromkeys(("_even", "_odd", "_int", "_oddness", "_asymmetry"), np.float64)

    def compute_features(self, batch: Batch) -> dict[str, FeatureDict]:
        return compute_assignment_features(batch, self.inputs, self.options.working_points, self.era_columns)

    def build_inputs(self, batch: Batch) -> TensorBatch:
        return build_assignment_inputs(batch, self.compute_scaled_features(batch))

    @cached_property
    def _class_weights(self) -> Floats:
        """The factor on each class's event weights.

        A class's total weight is proportional to the square root of its effective event count, which limits the noise
        from small samples.
        """
        totals = self.totals
        labels = [SIGNAL, *range(len(totals.names))]
        importance = np.sqrt(totals.effective_event_counts[labels])
        weight_sums = np.array([*totals.signal[:2], *totals.sums[1:]])
        return importance / importance.sum() * sum(totals.events) / weight_sums

    def build_labelled_inputs(self, batch: Batch, label: int) -> TensorBatch:
        """Add each class's `weights`, the signal's `sign_weights` at +45° and −45°, and the `nearest` assignment."""
        weights = np.zeros((len(batch), len(self._class_weights)))
        sign_weights = np.zeros((len(batch), 2))
        if label == SIGNAL:
            even, odd, interference = stack_signal_weights(batch.columns).T
            weights[:, 0] = even
            weights[:, 1] = odd
            rates = np.stack([even + odd + interference, even + odd - interference], axis=1)
            sign_weights = 0.5 * self._class_weights[0] * rates
        else:
            weights[:, 1 + label] = batch.columns["weight"]
        return self.build_inputs(batch).add_event_tensors(
            weights=torch.from_numpy((weights * self._class_weights).astype(np.float32)),
            sign_weights=torch.from_numpy(sign_weights.astype(np.float32)),
            nearest=torch.from_numpy(self._find_nearest_assignments(batch)),
        )

    def _find_nearest_assignments(self, batch: Batch) -> Integers:
        """Return the index within each event of the assignment nearest to its truth, or −1 if it has no truth."""
        assignments = batch.require_assignments()
        has_truth = np.isfinite(batch.truth.momenta[0, 0])
        if not has_truth.any():
            return np.full(len(batch), -1)
        truth = batch.truth.take(get_event_indices(assignments.offsets))
        distance = assignments.partons.compute_distance(truth)
        if not self.inputs.like_tops:
            distance = np.minimum(distance, assignments.partons.swap_w_jets().compute_distance(truth))
        return np.where(has_truth, find_best_rows(-distance, assignments.offsets) - assignments.offsets[:-1], -1)

    def build_network(self) -> OptimalNetwork:
        even_names = self.scalers["even"].names
        per_top_count = count_features_per_top(even_names)
        shared_count = len(even_names) - 2 * per_top_count
        odd_count = len(self.scalers["odd"].names)
        class_count = len(self.totals.names) + 1
        return OptimalNetwork(
            per_top_count,
            shared_count,
            odd_count,
            self.inputs.like_tops,
            class_count,
            self.options.widths,
            self.options.dropout,
        )

    @staticmethod
    def _run_network(network: OptimalNetwork, tensors: TensorBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return each event's class logits and asymmetry logit, and each assignment's class logits."""
        return network(tensors["even"], tensors["odd"], tensors["prior"], tensors.event_index, len(tensors))

    def compute_loss(self, network: OptimalNetwork, tensors: TensorBatch) -> Tensor:
        logits, asymmetry, assignment_logits = self._run_network(network, tensors)
        weights = tensors["weights"]
        class_loss = -(weights * logits.log_softmax(dim=1)).sum(dim=1).mean()
        # The assignment nearest to the truth should carry the signal's density.
        nearest_rows = tensors["nearest"].clamp(min=0) + tensors.first_rows
        has_truth = (tensors["nearest"] >= 0)[:, None]
        log_fraction = (assignment_logits.index_select(0, nearest_rows) - logits)[:, :2] * has_truth
        assignment_loss = -self.options.truth_weight * (weights[:, :2] * log_fraction).sum(dim=1).mean()
        return (
            class_loss + assignment_loss + compute_cross_entropy(2 * asymmetry, *tensors["sign_weights"].unbind(dim=1))
        )

    def compute_observables(self, member_outputs: Sequence[Sequence[Tensor]], *, to_float64: bool) -> dict[str, Tensor]:
        """Return the output columns by suffix, from the mean of the ensemble members' logits.

        Args:
            member_outputs: What each member's forward pass returned.
            to_float64: Whether to continue from the mean logits in double precision, on the CPU.
        """
        logits = torch.stack([outputs[0] for outputs in member_outputs]).mean(dim=0)
        asymmetry = torch.stack([outputs[1] for outputs in member_outputs]).mean(dim=0)
        if to_float64:
            logits = logits.cpu().double()
            asymmetry = asymmetry.cpu().double()
        log_rates = logits - logits.new_tensor(np.log(self._class_weights))
        even = log_rates[:, 0]
        odd = log_rates[:, 1]
        background = log_rates[:, 2:].logsumexp(dim=1)
        relative_interference = asymmetry.tanh() * (1 + (odd - even).exp())
        return {
            "_even": even - background,
            "_odd": odd - background,
            "_int": relative_interference * (even - background).exp(),
            "_oddness": odd - even,
            "_asymmetry": relative_interference,
        }

    def compute_outputs(self, members: Sequence[OptimalNetwork], batch: Batch, tensors: TensorBatch) -> FeatureDict:
        member_outputs = [self._run_network(member, tensors) for member in members]
        observables = self.compute_observables(member_outputs, to_float64=True)
        return {suffix: values.numpy() for suffix, values in observables.items()}

    def compute_signal_score(self, outputs: FeatureDict, angle: float) -> Floats:
        factors = couplings.compute_rate_matrix([angle])[0]
        rates = [np.exp(outputs["_even"]), np.exp(outputs["_odd"]), outputs["_int"]]
        likelihood_ratio = factors @ rates * sum(self.totals.sums[1:]) / (factors @ self.totals.signal)
        likelihood_ratio = np.maximum(likelihood_ratio, 0)
        return likelihood_ratio / (1 + likelihood_ratio)

    def compute_oddness_score(self, outputs: FeatureDict) -> Floats:
        return expit(outputs["_oddness"])
