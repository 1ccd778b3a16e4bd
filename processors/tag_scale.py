"""Convert a b tagger's scores to a scale on which equivalent working points of all taggers coincide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from configs.settings import Settings
from reco.arrays import Floats


def _get_common_point(offset: int) -> float:
    """Return the common score of the working point that is `offset` points tighter than that of the b jets.

    0.5, 0.7 and 0.8 are the working points of the samples on which the bundled calibration is fitted.
    """
    return round({0: 0.5, 1: 0.7}.get(offset, 0.5 * 2.0**offset if offset < 0 else 1 - 0.8 / 2**offset), 7)


def _interpolate_scores(scores: Floats, knots: Sequence[float], values: Sequence[float]) -> Floats:
    """Map `knots` to `values`, linearly in between. An untaggable jet keeps its NaN or negative score."""
    # Scores are stored in single precision, so one that equals a working point equals its rounded value.
    rounded_knots = np.array([0, *knots, 1], np.float32)
    rounded_values = np.array([0, *values, 1], np.float32)
    is_valid = (scores >= 0) & (scores <= 1)
    mapped_scores = np.where(is_valid, np.interp(scores, rounded_knots, rounded_values), scores)
    return mapped_scores.astype(np.result_type(scores, np.float32))


@dataclass(frozen=True)
class TagScale:
    """An increasing, piecewise linear map of one tagger's scores. Model files store the fields under these names.

    Attributes:
        working_points: The tagger's working points, in ascending order.
        common_points: The score of each on the common scale.
    """

    working_points: tuple[float, ...]
    common_points: tuple[float, ...]

    def __post_init__(self) -> None:
        knots = (self.working_points, self.common_points)
        if len(knots[0]) != len(knots[1]) or not all((np.diff([0, *points, 1]) > 0).all() for points in knots):
            raise ValueError("working_points and common_points must have one length, and increase within (0, 1)")

    @classmethod
    def from_tagger(cls, tagger: Mapping[str, Any]) -> Self:
        """Return the scale for a result of `describe_tagger`.

        The b jets' threshold becomes 0.5. If it is not a working point, the middle working point does.
        """
        threshold = tagger["threshold"]
        points = sorted({point for point in tagger["working_points"] or [threshold] if 0 < point < 1})
        anchor_index = points.index(threshold) if threshold in points else len(points) // 2
        return cls(tuple(points), tuple(_get_common_point(index - anchor_index) for index in range(len(points))))

    @property
    def is_identity(self) -> bool:
        """Whether the tagger's scores are on the common scale already."""
        return self.working_points == self.common_points

    def convert_scores(self, scores: Floats) -> Floats:
        """Return the tagger's `scores` on the common scale."""
        return _interpolate_scores(scores, self.working_points, self.common_points)

    def restore_scores(self, scores: Floats) -> Floats:
        """Invert `convert_scores`."""
        return _interpolate_scores(scores, self.common_points, self.working_points)


def describe_tagger(settings: Settings, era_name: str, threshold: float) -> dict[str, Any]:
    """Return the branch and the working points of an era's tagger, with the b jets' `threshold`."""
    tagger = settings.eras[era_name].chosen_tagger
    branch = settings.branches.get("Jet_btag", tagger.branch)
    has_working_points = tagger.working_points is not None and branch == tagger.branch
    return {
        "tagger": branch,
        "threshold": threshold,
        "working_points": sorted(tagger.working_points or ()) if has_working_points else None,
    }
