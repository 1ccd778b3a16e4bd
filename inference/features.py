"""Batches of events, the named input features that networks compute from them, and their standardisation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inference.compatibility import InputSettings
from inference.model_metadata import Mismatch
from reco import invariants
from reco.arrays import Floats, get_event_indices, normalize_index
from reco.inputs import Inputs
from reco.partons import LOG_PRIOR_COLUMN, MOMENTUM_COLUMNS, TRUTH_PREFIX, Assignments, Partons

MAX_STANDARD_SCORE = 5.0  # scaled features are clamped to this many standard deviations
_MIN_ROWS_TO_DETECT_MISSING = 20
FeatureDict = dict[str, Floats]


@dataclass(frozen=True)
class Batch:
    """Rows of an event table, with their jet assignments if a network needs them.

    Attributes:
        columns: An array of shape (N,) for each column. `event`, the event number, is required.
        assignments: The jet assignments of each event.
        input_settings: The settings that produced the events, if known. A model compares them with its training's.
    """

    columns: Mapping[str, Floats]
    assignments: Assignments | None = None
    input_settings: InputSettings | None = None

    def __len__(self) -> int:
        return len(self.columns["event"])

    def __getitem__(self, index: Any) -> Batch:
        """Return the events that any numpy `index` selects. An integer gives a batch of one event."""
        rows = normalize_index(index, len(self))
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, assignments=None if self.assignments is None else self.assignments[rows])

    @property
    def truth(self) -> Partons:
        """The generated partons, with NaN where they are unknown."""
        unknown = np.full(len(self), np.nan)
        return Partons.from_columns({name: self.columns.get(TRUTH_PREFIX + name, unknown) for name in MOMENTUM_COLUMNS})

    def require_assignments(self) -> Assignments:
        """Return `assignments`, or raise Mismatch if the batch has none."""
        if self.assignments is None:
            raise Mismatch("it needs each event's assignments")
        return self.assignments


@dataclass(frozen=True)
class StandardScaler:
    """Maps each feature x to (x − centre) × factor, clamped to ±5. NaN, such as a missing tag score, becomes 0.

    A feature that was constant in training has the factor 0. Model files store the fields under these names.
    """

    names: tuple[str, ...]
    centre: tuple[float, ...]
    factor: tuple[float, ...]

    @classmethod
    def from_samples(
        cls, samples: Sequence[FeatureDict], *, is_centred: bool = True, tied_count: int = 0
    ) -> StandardScaler:
        """Estimate the mean and variance of each feature from its finite values in all `samples`.

        Args:
            samples: The features of each class.
            is_centred: Whether to subtract the mean. CP-odd features are not shifted, so that they stay odd.
            tied_count: The first `tied_count` features share their moments with the next `tied_count`, so that both
                top quarks are scaled alike.
        """
        names = tuple(samples[0])
        centre = np.zeros(len(names))
        variance = np.zeros(len(names))
        for index, name in enumerate(names):
            values = np.concatenate([sample[name] for sample in samples], dtype=np.float64)
            values = values[np.isfinite(values)]
            if not len(values):
                continue
            if is_centred:
                centre[index] = values.mean()
            variance[index] = np.square(values - centre[index]).mean()
        for moment in (centre, variance):
            moment[: 2 * tied_count] = np.tile(0.5 * (moment[:tied_count] + moment[tied_count : 2 * tied_count]), 2)
        factor = np.divide(1.0, np.sqrt(variance), out=np.zeros(len(names)), where=variance > 1e-10)
        return cls(names, tuple(centre.astype(np.float32).tolist()), tuple(factor.astype(np.float32).tolist()))

    def stack_features(self, features: Mapping[str, Floats]) -> Floats:
        """Return the unscaled features with shape (features, rows), or raise Mismatch if one is absent."""
        if missing_names := [name for name in self.names if name not in features]:
            raise Mismatch(f"it needs the input {missing_names[0]}")
        return np.array([features[name] for name in self.names], np.float32)

    def scale_features(self, features: Mapping[str, Floats]) -> Tensor:
        """Return the scaled features with shape (rows, features).

        Raises:
            Mismatch: A feature that varied in training is absent, or is NaN in every row.
        """
        values = self.stack_features(features)
        factor = np.array(self.factor, np.float32)[:, None]
        # The first rows exclude most features, so that few are scanned in full.
        is_missing = np.isnan(values[:, :_MIN_ROWS_TO_DETECT_MISSING]).all(axis=1) & (factor[:, 0] != 0)
        is_missing[is_missing] = np.isnan(values[is_missing]).all(axis=1)
        if values.shape[1] >= _MIN_ROWS_TO_DETECT_MISSING and is_missing.any():
            raise Mismatch(f"it was trained with the input {self.names[is_missing.argmax()]}, which these events lack")
        values -= np.array(self.centre, np.float32)[:, None]
        with np.errstate(invalid="ignore"):
            values *= factor
        return torch.from_numpy(values).nan_to_num_().clamp_(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).T.contiguous()


def _add_working_point_steps(
    features: FeatureDict, tag_scores: Collection[str], working_points: Sequence[float] | None
) -> FeatureDict:
    """Insert after each feature in `tag_scores` the sign of its difference from each of `working_points`."""
    extended_features = {}
    for name, values in features.items():
        extended_features[name] = values
        if name in tag_scores and working_points:
            for working_point in working_points:
                extended_features[f"{name}>{working_point!r}"] = np.sign(values - np.float32(working_point))
    return extended_features


def compute_column_features(
    columns: Mapping[str, Floats],
    names: Sequence[str],
    *,
    tag_scores: Collection[str] = (),
    working_points: Sequence[float] | None = None,
) -> FeatureDict:
    """Return arsinh of the columns `names`, which leaves cosines nearly unchanged and makes momenta logarithmic."""
    features = {name: columns[name].astype(np.float32) for name in names}
    features = _add_working_point_steps(features, tag_scores, working_points)
    return {name: np.arcsinh(values) for name, values in features.items()}


def compute_assignment_features(
    batch: Batch, inputs: Inputs, working_points: Sequence[float] | None, era_columns: Sequence[str] = ()
) -> dict[str, FeatureDict]:
    """Return the CP-even and the CP-odd features, with one row for each jet assignment.

    The group "even" has top 1's features, top 2's, then the shared ones. The group "odd" has top 1's, then top 2's.
    """
    assignments = batch.require_assignments()
    kinematic_features = invariants.compute_invariants(assignments.partons)
    extra_features = {name: values for name, values in assignments.columns.items() if name not in MOMENTUM_COLUMNS}
    extra_features = _add_working_point_steps(extra_features, inputs.assignment_tag_scores, working_points)

    even: FeatureDict = {}
    for top_number, top_features in enumerate(kinematic_features.sides, 1):
        for name, values in top_features.items():
            even[f"top_{top_number}.{name}"] = values
        for name in list(extra_features):
            if name.startswith(f"b_{top_number}_"):
                even[f"top_{top_number}.{name}"] = extra_features.pop(name)
    even |= kinematic_features.shared
    even |= extra_features
    even["probability"] = np.exp(extra_features[LOG_PRIOR_COLUMN])
    event_features = compute_column_features(
        batch.columns, (*inputs.whole_event, *era_columns), tag_scores=inputs.tag_scores, working_points=working_points
    )
    event_index = get_event_indices(assignments.offsets)
    for name, values in event_features.items():
        even[f"event.{name}"] = values[event_index]

    odd: FeatureDict = {}
    for top_number, top_features in enumerate(kinematic_features.odd, 1):
        for name, values in top_features.items():
            odd[f"top_{top_number}.{name}"] = values
    return {"even": even, "odd": odd}


def count_features_per_top(names: Sequence[str]) -> int:
    """Return how many of the features `names` describe each top quark."""
    return sum(name.startswith("top_1.") for name in names)
