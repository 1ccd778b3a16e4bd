"""The conditional classifiers."""

from dataclasses import replace

import numpy as np

from inference.learners.base import create_learner
from tests.inference.gaussian_problem import (
    INPUTS,
    MLP_OPTIONS,
    build_batch,
    compute_logits,
    generate_classes,
    train_model,
)


def test_only_declared_tag_scores_get_working_point_steps():
    inputs = replace(INPUTS, features=("percentage", "x"), tag_scores=("x",))
    learner = create_learner(MLP_OPTIONS.model_copy(update={"working_points": (0.5,)}), inputs, totals=None)
    features = learner.compute_features(build_batch(np.array([0.2, 0.9]), percentage=np.ones(2)))["features"]
    assert list(features) == ["percentage", "x", "x>0.5"]
    assert np.sign(features["x>0.5"]).tolist() == [-1, 1]


def test_negative_weights_cancel_positive_weights(tmp_path):
    signal, background = generate_classes()
    cancelling_x = np.random.default_rng(1).normal(1.5, 0.5, 1500)
    x = np.r_[background.columns["x"], cancelling_x, cancelling_x[::-1]]
    weights = np.repeat([1.0, 1.0, -1.0], [4000, 1500, 1500])
    model = train_model(tmp_path, MLP_OPTIONS, [signal, build_batch(x, weights)])
    grid = np.linspace(0, 1.5, 200)
    # Dropping the negative weights would give an error of 0.6, and taking their magnitudes one of 0.9.
    assert np.abs(compute_logits(model, grid) - (grid - 0.5)).mean() < 0.2
