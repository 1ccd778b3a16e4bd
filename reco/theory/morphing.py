"""Morphing from the rates at points (κ, α, κ_V) to the six terms of a rate, as for tHq or tWH. α is in degrees."""

from collections.abc import Sequence

import numpy as np

from reco.arrays import Floats
from reco.theory import couplings

CouplingPoint = tuple[float, float, float]
# Users give angles with few digits, so points within this tolerance of degeneracy are treated as degenerate.
_DEGENERACY_TOLERANCE = 1e-6


def compute_rate_matrix(points: Sequence[CouplingPoint]) -> Floats:
    """Return the (points, 6) matrix that maps the terms to the rates at `points`."""
    return np.array([couplings.compute_coefficients(*point) for point in points])


def compute_least_squares_matrix(points: Sequence[CouplingPoint]) -> Floats:
    """Return the (6, points) matrix that maps rates to a least-squares solution for the terms, unique or not."""
    design = compute_rate_matrix(points)
    # Stored factors have a fixed relative precision, so the rows are normalised: large couplings must not dominate.
    row_norms = np.maximum(np.linalg.norm(design, axis=1), _DEGENERACY_TOLERANCE)
    return np.linalg.pinv(design / row_norms[:, None], rcond=_DEGENERACY_TOLERANCE) / row_norms


def compute_morphing_matrix(points: Sequence[CouplingPoint]) -> Floats:
    """Return `compute_least_squares_matrix(points)`, with NaN in the row of each term that `points` don't determine."""
    matrix = compute_least_squares_matrix(points)
    is_determined = (
        np.abs(matrix @ compute_rate_matrix(points) - np.eye(len(matrix))).max(axis=1) < _DEGENERACY_TOLERANCE
    )
    return np.where(is_determined[:, None], matrix, np.nan)
