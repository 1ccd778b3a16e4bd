"""`evaluate_model`, called without the command line."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import tthcp as api
from configs.errors import UserError
from inference import evaluate_model, score_events
from inference.results import TrainingResult


def read_weights(store, dataset):
    return np.concatenate([batch["weight"] for batch in store.iter_batches(dataset, ["weight"])])


@pytest.mark.slow
def test_auc_matches_scikit_learn(small_store, quick_settings, quick_models):
    datasets = ("tth_bb", "ttbb")
    scores = [score_events(quick_models["mlp"], small_store, dataset)["mlp"] for dataset in datasets]
    weights = np.concatenate([read_weights(small_store, dataset) for dataset in datasets])
    labels = np.repeat([1, 0], [len(values) for values in scores])
    expected = roc_auc_score(labels, np.concatenate(scores), sample_weight=weights)
    evaluation = evaluate_model(quick_models["mlp"], small_store, quick_settings)
    assert evaluation.auc == pytest.approx(expected, abs=5e-4)
    assert evaluation.log_likelihood is None


@pytest.mark.parametrize(("channel", "name"), [("dilepton", "optimal"), ("diphoton", "unfolded")])
@pytest.mark.slow
def test_evaluation_matches_training_json(example_output, channel, name):
    store = api.open_event_store(example_output, channel)
    expected = TrainingResult.load(store.directory, f"{channel}/training.json").models[name]
    assert evaluate_model(api.model(example_output, name, channel), store, api.Settings(channel=channel)) == expected


def test_model_of_another_channel_is_refused(archive):
    model = api.model(archive / "output", "optimal", "diphoton")
    with pytest.raises(UserError, match="diphoton channel"):
        evaluate_model(model, api.open_event_store(archive / "output"), api.Settings())
