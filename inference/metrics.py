"""Measure how well a score separates two weighted samples. Weights may be negative."""

from dataclasses import dataclass

import numpy as np

from reco.arrays import Floats

SCORE_BIN_COUNT = 4096
_ROC_POINT_COUNT = 101


@dataclass(frozen=True)
class ScoreHistogram:
    """The sums of weights, and of squared weights, in fine bins of a score in [0, 1]. Histograms can be added."""

    weight_sums: Floats
    squared_weight_sums: Floats

    @classmethod
    def from_scores(cls, scores: Floats, weights: Floats) -> ScoreHistogram:
        """Return the histogram of `scores`."""
        bin_indices = np.minimum((scores * SCORE_BIN_COUNT).astype(np.int64), SCORE_BIN_COUNT - 1)
        weight_sums = np.bincount(bin_indices, weights, SCORE_BIN_COUNT).astype(float)
        squared_weight_sums = np.bincount(bin_indices, weights**2, SCORE_BIN_COUNT).astype(float)
        return cls(weight_sums, squared_weight_sums)

    def __add__(self, other: ScoreHistogram) -> ScoreHistogram:
        return ScoreHistogram(
            self.weight_sums + other.weight_sums, self.squared_weight_sums + other.squared_weight_sums
        )

    @property
    def has_positive_sum(self) -> bool:
        """Whether efficiencies are defined. They are not if the weights cancel or are NaN."""
        return bool(self.weight_sums.sum() > 0)

    @property
    def weight_sums_above(self) -> Floats:
        """The sum of weights above each bin's lower edge."""
        return np.cumsum(self.weight_sums[::-1])[::-1]

    @property
    def efficiency(self) -> Floats:
        """The fraction of the total weight above each bin edge, including the last."""
        return np.append(self.weight_sums_above / self.weight_sums.sum(), 0.0)


EMPTY_HISTOGRAM = ScoreHistogram(np.zeros(SCORE_BIN_COUNT), np.zeros(SCORE_BIN_COUNT))


def compute_auc(signal: ScoreHistogram, background: ScoreHistogram) -> tuple[float, float]:
    """Return the area under the ROC curve, and DeLong's standard error of it for independent samples."""
    # Efficiencies at the bin centres count a tie as one half.
    signal_efficiency = 0.5 * (signal.efficiency[:-1] + signal.efficiency[1:])
    background_efficiency = 0.5 * (background.efficiency[:-1] + background.efficiency[1:])
    signal_sum = signal.weight_sums.sum()
    background_sum = background.weight_sums.sum()
    area = float(background.weight_sums @ signal_efficiency / background_sum)
    variance = (signal.squared_weight_sums @ (1 - background_efficiency - area) ** 2) / signal_sum**2
    variance += (background.squared_weight_sums @ (signal_efficiency - area) ** 2) / background_sum**2
    return area, float(np.sqrt(variance))


def compute_roc_curve(signal: ScoreHistogram, background: ScoreHistogram) -> Floats:
    """Return the signal and background efficiencies with shape (2, 101), in equal steps of the signal efficiency."""
    # Negative weights can make an efficiency rise with the threshold.
    signal_efficiency = np.minimum.accumulate(signal.efficiency)
    edge_indices = np.searchsorted(-signal_efficiency, -np.linspace(1, 0, _ROC_POINT_COUNT)).clip(max=SCORE_BIN_COUNT)
    return np.stack([signal_efficiency, background.efficiency])[:, edge_indices]


def compute_weighted_auc(
    signal_scores: Floats, signal_weights: Floats, background_scores: Floats, background_weights: Floats
) -> tuple[float, float]:
    """Return the AUC and its standard error, from unbinned scores in [0, 1]."""
    return compute_auc(
        ScoreHistogram.from_scores(signal_scores, signal_weights),
        ScoreHistogram.from_scores(background_scores, background_weights),
    )


def compute_weighted_quantile(values: Floats, weights: Floats, fraction: float | Floats) -> Floats:
    """Return the smallest of `values` at which the cumulative weight reaches `fraction` of its maximum."""
    order = np.argsort(values)
    cumulative_weights = np.maximum.accumulate(np.cumsum(weights[order]))
    ranks = np.searchsorted(cumulative_weights, np.multiply(fraction, cumulative_weights[-1]))
    return values[order][ranks.clip(max=len(order) - 1)]
