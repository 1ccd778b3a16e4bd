"""The studies' estimators, on problems whose answers are known."""

import numpy as np
import pytest

from tthcp.studies import toy, truth_level


def test_fisher_information_recovers_known_slope():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 40_000)
    weights = np.ones(len(x))
    noise = 3 * rng.normal(size=len(x))
    information, error = truth_level.estimate_fisher_information(x, weights, 0.5 * x + noise)
    assert information == pytest.approx(0.25 / 3, abs=3 * error)
    information, error = truth_level.estimate_fisher_information(x, weights, noise)
    assert abs(information) < 3 * error < 0.005


@pytest.mark.slow
def test_toy_reaches_bayes_optimal_auc_at_untrained_means(monkeypatch):
    assert toy.compute_bayes_auc() == pytest.approx(1 - toy.SIGNAL_WIDTH * (2 / np.pi) ** 0.5 / toy.MAX_ABS_X, abs=1e-6)
    monkeypatch.setattr(toy, "_STEP_COUNT", 500)
    network = toy.train_toy_network((100,), 0)
    for mean in (*toy.UNTRAINED_MEANS, 2):
        assert toy.measure_auc(network, mean, np.random.default_rng(0)) == pytest.approx(
            toy.compute_bayes_auc(), abs=0.01
        )
