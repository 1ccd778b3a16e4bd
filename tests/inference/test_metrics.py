"""The weighted AUC and its standard error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from inference import metrics


@given(seed=st.integers(0, 2**32), decimals=st.integers(1, 3))
def test_weighted_auc_with_ties_matches_scikit_learn(seed, decimals):
    rng = np.random.default_rng(seed)
    scores = rng.beta([[3], [2]], 2, (2, 200)).round(decimals)
    weights = rng.exponential(size=(2, 200))
    expected = roc_auc_score(np.repeat([1, 0], 200), scores.ravel(), sample_weight=weights.ravel())
    assert metrics.compute_weighted_auc(scores[0], weights[0], scores[1], weights[1])[0] == pytest.approx(expected)


def test_auc_error_matches_spread_with_negative_weights():
    rng = np.random.default_rng(0)
    results = []
    for _ in range(400):
        signal_scores = ndtr(rng.normal(1, 1, 500))
        signal_weights = rng.choice([1.0, -1.0], 500, p=[0.85, 0.15])
        results.append(
            metrics.compute_weighted_auc(signal_scores, signal_weights, rng.random(800), rng.exponential(size=800))
        )
    aucs, errors = np.transpose(results)
    assert aucs.mean() == pytest.approx(ndtr(0.5**0.5), abs=0.004)
    assert errors.mean() == pytest.approx(aucs.std(), rel=0.1)
