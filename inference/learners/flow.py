"""Draw parton-level events from their posterior with a conditional normalizing flow (arXiv:2308.00027).

By default the posterior is a mixture over the event's candidates. A candidate is a jet assignment together with a
variant, which says which jet of a hadronic W is the down-type quark; its index is the assignment's row times the number
of variants, plus the variant. A classifier gives each candidate's probability of being the nearest to the truth, and
the flow gives the truth's residual from that candidate. Both work in the event's `CanonicalFrame`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from configs.networks import FlowOptions
from inference.features import (
    Batch,
    FeatureDict,
    StandardScaler,
    compute_assignment_features,
    compute_column_features,
    count_features_per_top,
)
from inference.learners.base import PosteriorLearner, build_assignment_inputs, stack_signal_weights
from inference.learners.canonical_frame import CanonicalFrame
from inference.training.tensor_batches import TensorBatch
from inference.unfolding import posterior_reweighting
from models.flow import SplineFlow
from models.unfolder import EMBEDDING_WIDTH, AssignmentClassifier, Unfolder
from reco import identity, phase_space
from reco.arrays import Floats, Integers, get_event_indices
from reco.dilepton.pairings import find_best_rows
from reco.observables import parton_level_observables
from reco.partons import LOG_PRIOR_COLUMN, MOMENTUM_COLUMNS, PARTICLES, Partons
from reco.phase_space import DIMENSIONS
from reco.theory import couplings

_DRAW_STREAM = 211
_DRAW_BATCH_SIZE = 4096
_CALIBRATION_EVENTS = 50_000
_CALIBRATION_DRAWS = 6  # for each event
_MAX_REJECTION_ATTEMPTS = 4  # the last draw is always accepted, which happens to about 1 in 100
# An event's draws form a Kronecker sequence with these increments and a random start. They cover the latent space
# evenly, and each is still uniformly distributed.
_SEQUENCE_INCREMENTS = (
    np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83]) % 1
)
_REWEIGHTING_BUFFER = "tilt"  # the state-dict key of the coefficients of `posterior_reweighting`

# From each draw's event index, and uniform numbers of shape (DIMENSIONS + 1, draws), to the drawn momenta.
type Sampler = Callable[[Integers, Floats], Floats]


class FlowLearner(PosteriorLearner[FlowOptions, Unfolder]):
    """A spline flow on phase-space coordinates, conditioned on the candidates or on the list of objects."""

    weight_names: ClassVar[tuple[str, ...]] = ("weight",)

    @property
    def _uses_candidates(self) -> bool:
        return self.options.condition == "assignments"

    @property
    def _coordinate_map(self) -> phase_space.PhaseSpaceMap:
        return phase_space.MAPS[self.options.coordinates]

    @property
    def _variant_count(self) -> int:
        return 1 if self.inputs.like_tops else 2

    @property
    def columns(self) -> tuple[str, ...]:
        if self._uses_candidates:
            lepton_columns = [f"{quantity}_{name}" for name in self.inputs.leptons for quantity in ("pt", "phi")]
            return (*self.inputs.whole_event, "phi_higgs", "eta_higgs", *lepton_columns)
        return self.inputs.measured if self.options.condition == "objects" else ()

    @property
    def output_types(self) -> dict[str, type]:
        suffixes = [f"_parton_{name}" for name in MOMENTUM_COLUMNS]
        suffixes += [f"{infix}_{name}" for name in self.options.observables for infix in ("", "_median")]
        return {"_lost_draws": np.int32, **dict.fromkeys(suffixes, np.float64)}

    def _compute_frames(self, batch: Batch) -> CanonicalFrame:
        if self._uses_candidates:
            return CanonicalFrame.from_batch(batch, self.inputs.leptons)
        return CanonicalFrame.create_identity(len(batch))

    def _compute_event_weights(self, batch: Batch) -> Floats:
        """Return the signal's weights at the training angle."""
        return stack_signal_weights(batch.columns) @ couplings.compute_rate_matrix([self.options.angle])[0]

    def _compute_targets(self, batch: Batch) -> Floats:
        """Return the coordinates of the truth, with shape (DIMENSIONS, N)."""
        return self._coordinate_map.forward(self._compute_frames(batch).from_laboratory(batch.truth))

    def _get_candidate_partons(self, batch: Batch, candidates: Integers) -> Partons:
        rows, variants = np.divmod(candidates, self._variant_count)
        assignments = batch.require_assignments()
        columns = {name: assignments.columns[name][rows].astype(np.float64) for name in MOMENTUM_COLUMNS}
        return Partons.from_columns(columns).swap_w_jets(variants)

    def _describe_candidates(self, batch: Batch, candidates: Integers) -> tuple[Tensor, FeatureDict]:
        """Return the coordinates of `candidates`, with shape (candidates, DIMENSIONS), and their unscaled features."""
        event_index = get_event_indices(batch.require_assignments().offsets)[candidates // self._variant_count]
        frames = self._compute_frames(batch)[event_index]
        partons = frames.from_laboratory(self._get_candidate_partons(batch, candidates))
        coordinate_map = self._coordinate_map
        coordinates = coordinate_map.forward(partons)
        features = {"variant": candidates % self._variant_count}
        for name, values, is_periodic in zip(coordinate_map.names, coordinates, coordinate_map.periodic, strict=True):
            if is_periodic:
                features[f"cos_{name}"] = np.cos(values)
                features[f"sin_{name}"] = np.sin(values)
            else:
                features[name] = values
        for name, values in partons.to_columns().items():
            if not name.endswith("_e"):
                features[name] = np.arcsinh(values / 50)
        # Only the interference distinguishes an event from its mirror image. Model files store this feature's name.
        features["hand"] = frames.parity_sign * round(math.sin(2 * math.radians(self.options.angle)), 9)
        return torch.from_numpy(np.nan_to_num(coordinates.T, posinf=0, neginf=0).astype(np.float32)), features

    def compute_features(self, batch: Batch) -> dict[str, FeatureDict]:
        if self._uses_candidates:
            return {
                "even": compute_assignment_features(batch, self.inputs, self.options.working_points, self.era_columns)[
                    "even"
                ]
            }
        azimuth_names = [name for name in self.columns if "phi" in name]
        other_names = [name for name in self.columns if "phi" not in name]
        if self.options.condition == "objects":
            other_names += self.era_columns
        features = compute_column_features(batch.columns, other_names)
        features["constant"] = np.zeros(len(batch))
        for name in azimuth_names:
            features[f"cos_{name}"] = np.cos(batch.columns[name])
            features[f"sin_{name}"] = np.sin(batch.columns[name])
        return {"objects": features}

    def select_training_events(self, batch: Batch) -> Batch:
        return batch[
            np.flatnonzero(phase_space.is_physical_event(batch.truth) & (self._compute_event_weights(batch) != 0))
        ]

    def fit_scalers(self, samples: Sequence[Batch]) -> FlowLearner:
        learner = super().fit_scalers(samples)
        if not self._uses_candidates:
            return learner
        candidate_features = []
        for sample in samples:
            candidate_count = sample.require_assignments().offsets[-1] * self._variant_count
            _, features = self._describe_candidates(sample, np.arange(0, candidate_count, 5))
            candidate_features.append(features)
        # Model files store the candidates' scaler under the key "guess".
        return replace(learner, scalers={**learner.scalers, "guess": StandardScaler.from_samples(candidate_features)})

    def build_inputs(self, batch: Batch) -> TensorBatch:
        scaled_features = {
            group: self.scalers[group].scale_features(features)
            for group, features in self.compute_features(self.encode_eras(batch)).items()
        }
        if self._uses_candidates:
            return build_assignment_inputs(batch, scaled_features)
        return TensorBatch(batch.columns["event"], scaled_features)

    def build_labelled_inputs(self, batch: Batch, label: int) -> TensorBatch:
        """Add each event's `weight`, its `target` coordinates, and its nearest candidate's `reference` coordinates.

        Events with an incomplete truth record, or of another decay, are dropped.
        """
        batch = batch[np.flatnonzero(np.isfinite(self._compute_targets(batch)).all(axis=0))]
        weight_sum = couplings.compute_rate_matrix([self.options.angle])[0] @ self.totals.signal
        weights = self._compute_event_weights(batch) * self.totals.events[0] / weight_sum
        labels = {
            "weight": torch.from_numpy(weights.astype(np.float32)),
            "target": torch.from_numpy(self._compute_targets(batch).T.astype(np.float32)),
            "reference": torch.zeros((len(batch), DIMENSIONS), dtype=torch.float32),
        }
        if self._uses_candidates:
            offsets = batch.require_assignments().offsets * self._variant_count
            truth = batch.truth.take(get_event_indices(offsets))
            distance = self._get_candidate_partons(batch, np.arange(offsets[-1])).compute_distance(truth)
            nearest_candidates = find_best_rows(-distance, offsets)
            coordinates, features = self._describe_candidates(batch, nearest_candidates)
            labels["reference"] = coordinates
            labels["candidate_features"] = self.scalers["guess"].scale_features(features)
            labels["nearest"] = torch.from_numpy(nearest_candidates - offsets[:-1])
        return self.build_inputs(batch).add_event_tensors(**labels)

    def build_network(self) -> Unfolder:
        options = self.options
        embedding_prior = options.prior_log_variance if options.bayesian != "none" else None
        layer_prior = options.prior_log_variance if options.bayesian == "all" else None
        feature_count = sum(len(scaler.names) for scaler in self.scalers.values())
        classifier = None
        condition_size = feature_count
        if self._uses_candidates:
            names = self.scalers["even"].names
            per_top_count = count_features_per_top(names)
            shared_count = len(names) - 2 * per_top_count
            classifier = AssignmentClassifier(per_top_count, shared_count, self.inputs.like_tops, self._variant_count)
            condition_size = EMBEDDING_WIDTH
        flow = SplineFlow(
            self._coordinate_map.periodic,
            condition_size,
            options.blocks,
            options.widths,
            options.bins,
            layer_prior,
            is_affine=options.affine,
            is_gated=options.gated,
        )
        priors = (embedding_prior, layer_prior)
        return Unfolder(flow, classifier, feature_count, priors, posterior_reweighting.BASIS_SIZE + 1)

    def initialise_network(self, network: Unfolder, sample: TensorBatch) -> None:
        network.centring.fit_statistics(sample["target"].T, sample["reference"].T)

    @staticmethod
    def _classify_candidates(network: Unfolder, tensors: TensorBatch) -> tuple[Tensor, Tensor]:
        """Return each candidate's log probability, and each event's pooled hidden features."""
        assert network.chooser is not None
        log_probability, pooled = network.chooser(tensors["even"], tensors["prior"], tensors.event_index, len(tensors))
        return log_probability.flatten(), pooled

    def _embed_candidates(
        self, network: Unfolder, tensors: TensorBatch, pooled: Tensor, candidates: Tensor, candidate_features: Tensor
    ) -> Tensor:
        """Return the flow's condition for each of `candidates`, with shape (EMBEDDING, candidates)."""
        rows = candidates // self._variant_count
        assignment_features = tensors["even"].index_select(0, rows)
        event_features = pooled.index_select(0, tensors.event_index[rows])
        return network.embed_condition(torch.cat([assignment_features, candidate_features, event_features], dim=1).T)

    def _compute_conditions(
        self, network: Unfolder, batch: Batch, tensors: TensorBatch, pooled: Tensor, candidates: Integers
    ) -> tuple[Tensor, Tensor]:
        """Return the reference coordinates and the embeddings of `candidates`, which are on the last axis."""
        coordinates, features = self._describe_candidates(batch, candidates)
        scaled_features = self.scalers["guess"].scale_features(features).to(tensors.device)
        embedding = self._embed_candidates(network, tensors, pooled, tensors.to_tensor(candidates), scaled_features)
        return coordinates.T.to(tensors.device), embedding

    def compute_loss(self, network: Unfolder, tensors: TensorBatch) -> Tensor:
        nearest_log_probability: Tensor | float = 0.0
        if self._uses_candidates:
            candidates = tensors["nearest"] + tensors.first_rows * self._variant_count
            log_probability, pooled = self._classify_candidates(network, tensors)
            embedding = self._embed_candidates(network, tensors, pooled, candidates, tensors["candidate_features"])
            nearest_log_probability = log_probability.index_select(0, candidates)
        else:
            embedding = tensors["objects"].T
        target = tensors["target"].T.contiguous()
        log_density = network.compute_log_density(target, tensors["reference"].T.contiguous(), embedding)
        return -(tensors["weight"] * (log_density + nearest_log_probability)).mean()

    def compute_penalty(self, network: Unfolder) -> Tensor | float:
        return network.compute_kl_divergence()

    def compute_log_likelihood(self, network: Unfolder, batch: Batch, tensors: TensorBatch) -> Floats:
        """Return the log density of each event's truth, without the factor of `posterior_reweighting`.

        It is with respect to the invariant phase space, so flows on different coordinates can be compared.
        """
        targets = self._compute_targets(batch)
        x = tensors.to_tensor(targets.astype(np.float32))
        if self._uses_candidates:
            offsets = tensors.offsets * self._variant_count
            event_index = get_event_indices(offsets)
            log_probability, pooled = self._classify_candidates(network, tensors)
            candidates = np.arange(len(event_index))
            reference, embedding = self._compute_conditions(network, batch, tensors, pooled, candidates)
            log_joint = log_probability + network.compute_log_density(x[:, event_index], reference, embedding)
            log_density = np.logaddexp.reduceat(log_joint.cpu().double().numpy(), offsets[:-1])
        else:
            log_density = network.compute_log_density(x, 0 * x, tensors["objects"].T).cpu().numpy()
        return log_density - self._coordinate_map.log_jacobian(targets)

    def _build_sampler(self, network: Unfolder, batch: Batch, tensors: TensorBatch) -> Sampler:
        """Return the function that draws from the posteriors of `batch`. Its last uniform row picks the candidate."""
        frames = self._compute_frames(batch)
        if self._uses_candidates:
            log_probability, pooled = self._classify_candidates(network, tensors)
            offsets = tensors.offsets * self._variant_count
            cumulative = np.cumsum(log_probability.cpu().double().exp().numpy())
            lower_bounds = np.r_[0, cumulative][offsets[:-1]]
            widths = cumulative[offsets[1:] - 1] - lower_bounds

        def sample_momenta(event_index: Integers, uniform: Floats) -> Floats:
            if self._uses_candidates:
                candidates = np.searchsorted(cumulative, lower_bounds[event_index] + uniform[-1] * widths[event_index])
                candidates = candidates.clip(offsets[event_index], offsets[event_index + 1] - 1)
                unique_candidates, condition_index = np.unique(candidates, return_inverse=True)
                reference, embedding = self._compute_conditions(network, batch, tensors, pooled, unique_candidates)
            else:
                condition_index = event_index
                embedding = tensors["objects"].T
                reference = embedding.new_zeros(DIMENSIONS, len(batch))
            latent_chunks = tensors.to_tensor(uniform[:-1].astype(np.float32)).split(_DRAW_BATCH_SIZE, dim=1)
            index_chunks = tensors.to_tensor(condition_index).split(_DRAW_BATCH_SIZE)
            momenta = []
            for latent, indices in zip(latent_chunks, index_chunks, strict=True):
                x = network.sample(latent, reference[:, indices], embedding[:, indices])
                momenta.append(self._coordinate_map.inverse(x.cpu().double().numpy()).momenta)
            partons = frames[event_index].to_laboratory(Partons(np.concatenate(momenta, axis=2)))
            return np.where(phase_space.is_physical_event(partons), partons.momenta, np.nan)

        return sample_momenta

    def draw_partons(self, network: Unfolder, batch: Batch, tensors: TensorBatch, draw_count: int) -> Partons:
        """Draw from the flow, and apply the factor of `posterior_reweighting` by rejection sampling."""
        sample_momenta = self._build_sampler(network, batch, tensors)
        coefficients = network.get_buffer(_REWEIGHTING_BUFFER).cpu().double().numpy()
        momenta = np.empty((len(PARTICLES), 4, len(batch) * draw_count))
        pending = np.arange(len(batch) * draw_count)
        dimension_index = np.arange(len(_SEQUENCE_INCREMENTS))[:, None]
        for attempt in range(_MAX_REJECTION_ATTEMPTS):
            event_index, draw_index = np.divmod(pending, draw_count)
            starts = identity.draw_uniform(batch.columns["event"], _DRAW_STREAM + attempt, self.seed, dimension_index)
            uniform = (starts[:, event_index] + _SEQUENCE_INCREMENTS[:, None] * draw_index) % 1
            proposals = sample_momenta(event_index, uniform[1:])
            momenta[:, :, pending] = proposals
            if not coefficients.any():
                break
            pending = pending[uniform[0] > posterior_reweighting.compute_acceptance(coefficients, Partons(proposals))]
            if not len(pending):
                break
        return Partons(momenta)

    @property
    def is_bayesian(self) -> bool:
        return self.options.has_gaussian_weights

    def set_weight_sample(self, network: Unfolder, seed: int | None) -> None:
        network.sample_weights(seed)

    @property
    def calibration_event_count(self) -> int:
        return _CALIBRATION_EVENTS if self.options.calibrate else 0

    def calibrate_network(self, network: Unfolder, batch: Batch) -> None:
        """Fit the coefficients of `posterior_reweighting`, and store them in the network."""
        batch = batch[np.flatnonzero(phase_space.is_physical_event(batch.truth))]
        if not len(batch):
            return
        buffer = network.get_buffer(_REWEIGHTING_BUFFER)
        chunk_size = _DRAW_BATCH_SIZE // _CALIBRATION_DRAWS
        chunk_bases = []
        for start in range(0, len(batch), chunk_size):
            chunk = batch[start : start + chunk_size]
            draws = self.draw_partons(network, chunk, self.build_inputs(chunk).to(buffer.device), _CALIBRATION_DRAWS)
            chunk_bases.append(posterior_reweighting.evaluate_basis(draws))
        coefficients = posterior_reweighting.fit_coefficients(
            posterior_reweighting.evaluate_basis(batch.truth),
            np.concatenate(chunk_bases, axis=1).reshape(posterior_reweighting.BASIS_SIZE, len(batch), -1),
            self._compute_event_weights(batch),
        )
        buffer.copy_(torch.from_numpy(coefficients))

    def compute_outputs(self, members: Sequence[Unfolder], batch: Batch, tensors: TensorBatch) -> FeatureDict:
        """Return the first physical draw with its observables, their medians, and the number of unphysical draws."""
        draw_count = self.options.draws
        event_index = np.arange(len(batch))
        draws = self.draw_partons(members[0], batch, tensors, draw_count)
        is_physical = np.isfinite(draws.momenta[0, 0]).reshape(len(batch), draw_count)
        physical_counts = is_physical.sum(axis=1)
        # An event without a physical draw takes its most probable assignment, so that no output is NaN.
        failed_events = np.flatnonzero(physical_counts == 0)
        if len(failed_events):
            assignments = batch.require_assignments()
            rows = find_best_rows(assignments.columns[LOG_PRIOR_COLUMN].astype(np.float64), assignments.offsets)[
                failed_events
            ]
            fallback = self._get_candidate_partons(batch, rows * self._variant_count)
            draws.momenta[:, :, failed_events * draw_count] = fallback.momenta
        first_draws = event_index * draw_count + is_physical.argmax(axis=1)
        finite_counts = np.maximum(physical_counts, 1)
        outputs = {"_lost_draws": (draw_count - physical_counts).astype(np.int32)}
        outputs |= draws.take(first_draws).to_columns("_parton_")
        for name, values in parton_level_observables.compute_parton_observables(
            draws, self.options.observables
        ).items():
            sorted_values = np.sort(values.reshape(len(batch), draw_count), axis=1)  # NaN sorts last
            lower_median = sorted_values[event_index, (finite_counts - 1) // 2]
            upper_median = sorted_values[event_index, finite_counts // 2]
            outputs[f"_{name}"] = values[first_draws]
            outputs[f"_median_{name}"] = 0.5 * (lower_median + upper_median)
        return outputs
