"""Summaries of weighted samples that several studies use."""

from typing import NamedTuple

import numpy as np

from inference import metrics
from reco.arrays import Floats


class NormalisedHistogram(NamedTuple):
    """The fraction of the total weight in each bin, and its MC statistical uncertainty."""

    fractions: Floats
    errors: Floats

    @property
    def band(self) -> tuple[Floats, Floats]:
        return self.fractions - self.errors, self.fractions + self.errors


def fill_normalised(values: Floats, weights: Floats, edges: Floats) -> NormalisedHistogram:
    """Histogram the finite `values`. The outer bins include the underflow and the overflow."""
    is_finite = np.isfinite(values)
    bin_indices = np.searchsorted(edges[1:-1], values[is_finite], "right")
    weights = weights[is_finite]
    total = weights.sum()
    sums = np.bincount(bin_indices, weights, len(edges) - 1)
    squared_sums = np.bincount(bin_indices, weights**2, len(edges) - 1)
    return NormalisedHistogram(sums / total, np.sqrt(squared_sums) / total)


def compute_68_percent_width(residuals: Floats, weights: Floats) -> float:
    """Return the weighted 68% quantile of the absolute values of the finite `residuals`."""
    is_finite = np.isfinite(residuals)
    return float(metrics.compute_weighted_quantile(np.abs(residuals[is_finite]), weights[is_finite], 0.68))
