"""Give a network that is trained on several eras inputs that mean the same in each, and tell it the era."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from inference.features import Batch
from inference.model_metadata import Mismatch
from processors.tag_scale import TagScale
from reco.arrays import Floats, Integers, get_event_indices
from reco.inputs import Inputs
from tthcp.storage.event_store import ERA_COLUMN

type EraRecords = Mapping[str, Mapping[str, Any]]  # the entry `eras` of a record from `inference.input_settings`


@dataclass(frozen=True)
class EraEncoding:
    """How a model treats the events of each era. Model files store the fields under these names.

    Attributes:
        scales: By era, the map of its b-tag scores to the common scale.
        converts_scores: Whether those maps are applied. They are not if all eras have the same working points.
        indicated_eras: The eras that have a one-hot input, in the order of `indicator_names`.
    """

    scales: dict[str, TagScale]
    converts_scores: bool
    indicated_eras: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.scales.keys() >= set(self.indicated_eras):
            raise ValueError("each of indicated_eras must have an entry in scales")

    @classmethod
    def from_records(cls, eras: EraRecords, indicated_eras: tuple[str, ...]) -> Self | None:
        """Return the encoding of `eras`, or None if it would change no input."""
        scales = {name: TagScale.from_tagger(record) for name, record in eras.items()}
        converts_scores = len(set(scales.values())) > 1
        return cls(scales, converts_scores, indicated_eras) if converts_scores or indicated_eras else None

    @property
    def indicator_names(self) -> tuple[str, ...]:
        """The names of the one-hot columns that `encode_batch` adds."""
        return tuple(f"is_era_{index}" for index in range(len(self.indicated_eras)))

    def list_common_points(self) -> tuple[float, ...]:
        """Return the union of the eras' working points, on the common scale."""
        return tuple(sorted({point for scale in self.scales.values() for point in scale.common_points}))

    def add_eras(self, eras: EraRecords) -> Self:
        """Return this encoding with the scales of `eras`, which replace those of the same name."""
        return replace(self, scales=self.scales | {name: TagScale.from_tagger(record) for name, record in eras.items()})

    def _compute_indicators(self, era_name: str) -> Floats:
        """Return an era's one-hot values. A new era gets the mean of the eras with its working points, or of all."""
        for is_match in (
            [name == era_name for name in self.indicated_eras],
            [self.scales[name] == self.scales[era_name] for name in self.indicated_eras],
        ):
            if any(is_match):
                return np.array(is_match) / sum(is_match)
        return np.ones(len(self.indicated_eras)) / max(len(self.indicated_eras), 1)

    def _convert_columns(
        self, columns: Mapping[str, Floats], names: tuple[str, ...], era_names: list[str], era_indices: Integers
    ) -> dict[str, Floats]:
        """Return `columns` with those in `names` on the common scale. `era_indices` has each row's era."""
        converted_columns = dict(columns)
        for name in columns.keys() & set(names):
            scores = columns[name].astype(np.float32)
            for index, era_name in enumerate(era_names):
                is_in_era = era_indices == index
                scores[is_in_era] = self.scales[era_name].convert_scores(scores[is_in_era])
            converted_columns[name] = scores
        return converted_columns

    def encode_batch(self, batch: Batch, inputs: Inputs) -> Batch:
        """Return `batch` with its b-tag scores on the common scale, and with the columns `indicator_names`.

        Raises:
            Mismatch: The events' era is not given, or its working points are unknown.
        """
        batch_eras = batch.input_settings["eras"] if batch.input_settings else {}
        encoding = self.add_eras(batch_eras)
        if ERA_COLUMN in batch.columns:
            unique_names, era_indices = np.unique(np.asarray(batch.columns[ERA_COLUMN], str), return_inverse=True)
            era_names = unique_names.tolist()
        elif len(batch_eras) == 1:
            era_names = list(batch_eras)
            era_indices = np.zeros(len(batch), np.int64)
        else:
            raise Mismatch(f"it was trained on several eras, and needs each event's era in the column {ERA_COLUMN}")
        if unknown_names := [name for name in era_names if name not in encoding.scales]:
            raise Mismatch(f"it knows the eras {', '.join(encoding.scales)}, and not '{unknown_names[0]}'")

        columns = dict(batch.columns)
        assignments = batch.assignments
        if self.converts_scores:
            columns = encoding._convert_columns(columns, inputs.tag_scores, era_names, era_indices)
        if self.converts_scores and assignments is not None:
            row_era_indices = era_indices[get_event_indices(assignments.offsets)]
            assignment_columns = encoding._convert_columns(
                assignments.columns, inputs.assignment_tag_scores, era_names, row_era_indices
            )
            assignments = replace(assignments, columns=assignment_columns)
        indicators = np.array([encoding._compute_indicators(name) for name in era_names], np.float32)
        indicators = indicators.reshape(len(era_names), len(self.indicated_eras))
        columns |= dict(zip(self.indicator_names, indicators[era_indices].T, strict=True))
        return replace(batch, columns=columns, assignments=assignments)
