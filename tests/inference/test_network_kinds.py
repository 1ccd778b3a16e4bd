"""A kind of network that is registered from outside the package."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import tthcp as api
from configs.errors import UserError
from configs.networks import NETWORK_KINDS
from inference import Model, register_network_kind
from inference.network_kinds import compute_source_digest
from reco.identity import fold_of
from tests import support

ASSIGNMENTS = (
    "dilepton.models=[regression]",
    "networks.regression={kind: Linear, columns: [m_higgs, ht_b], epochs: 12, batch: 32, learning_rate: 0.03}",
    "training={folds: 2, processes: 1}",
    "systematics.enabled=false",
)


@pytest.fixture
def linear_kind():
    kind = importlib.import_module("tests.inference.linear_kind").LINEAR_KIND
    if kind.name not in NETWORK_KINDS:
        register_network_kind(kind)
    yield kind
    del NETWORK_KINDS[kind.name]


def test_settings_validate_options_of_registered_kind(linear_kind):
    settings = api.load_settings(assignments=ASSIGNMENTS)
    assert settings.model_dump(mode="json")["networks"]["regression"]["columns"] == ["m_higgs", "ht_b"]
    assert not settings.needs_assignments
    emptied_settings = api.load_settings(assignments=[*ASSIGNMENTS, "networks.regression.columns=null"])
    assert emptied_settings.networks["regression"].columns == ()
    with pytest.raises(UserError, match="did you mean 'columns'"):
        api.load_settings(assignments=[*ASSIGNMENTS, "networks.regression.column=[met]"])


def test_unregistered_kind_is_refused():
    with pytest.raises(UserError, match=r"one of mlp, gcn, optimal, flow$"):
        api.load_settings(assignments=ASSIGNMENTS)


@pytest.mark.parametrize(
    ("name", "expected"), [("mlp", "already registered"), ("Deep", "lower case"), ("deep", "does not accept 'deep'")]
)
def test_invalid_name_is_refused(name, expected):
    with pytest.raises(ValueError, match=expected):
        register_network_kind(replace(NETWORK_KINDS["mlp"], name=name))


def test_source_digest_follows_edit_without_import(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = tmp_path / "edited_learner.py"
    source.write_text("raise ImportError('first')")
    digest = compute_source_digest("edited_learner:Learner")
    assert compute_source_digest("edited_learner:Learner") == digest
    source.write_text("raise ImportError('second')")
    assert compute_source_digest("edited_learner:Learner") != digest


@pytest.mark.slow
def test_loaded_model_of_registered_kind_matches_scikit_learn(linear_kind, small_store, tmp_path):
    settings = api.load_settings(assignments=ASSIGNMENTS)
    model: Model = api.train_models(small_store, settings)["regression"]
    path = tmp_path / "regression.safetensors"
    path.write_bytes(model.to_bytes())
    loaded_model = Model.from_bytes(path.read_bytes())
    scores = api.score_events(loaded_model, small_store, "tth_bb")["regression"]
    np.testing.assert_array_equal(scores, api.score_events(model, small_store, "tth_bb")["regression"])

    classes = [api.events(small_store.directory.location, name).columns for name in ("ttbb", "tth_bb")]
    features = np.concatenate([np.c_[columns["m_higgs"], columns["ht_b"]] for columns in classes])
    labels = np.repeat([0, 1], [len(columns["event"]) for columns in classes])
    weights = np.concatenate([columns["weight"] / columns["weight"].sum() for columns in classes]) * len(labels)
    folds = fold_of(np.concatenate([columns["event"] for columns in classes]), 2)
    expected = np.empty(len(labels))
    for fold in (0, 1):
        is_held_out = folds == fold
        regression = LogisticRegression().fit(features[~is_held_out], labels[~is_held_out], weights[~is_held_out])
        expected[is_held_out] = regression.predict_proba(features[is_held_out])[:, 1]
    # Early stopping on a few dozen validation events ends the training before the optimum.
    assert np.corrcoef(scores, expected[labels == 1])[0, 1] > 0.8
    assert api.evaluate_model(loaded_model, small_store, settings).auc > 0.53


@pytest.mark.slow
def test_registered_kind_reaches_report_through_worker_processes(linear_kind, small_datasets, run_tthcp, monkeypatch):
    monkeypatch.setattr("inference.devices.MIN_PARALLEL_WORK", 0)
    fit_axes = "dilepton.fit.axes=[{observable: regression, quantiles: [0.5]}]"
    assignments = [*ASSIGNMENTS, "training.processes=2", "training.onnx=true", "statistics.luminosities=[]", fit_axes]
    result = run_tthcp(
        "report",
        "--datasets",
        small_datasets,
        "--config",
        support.QUICK,
        "--set",
        *assignments,
        "plots.observables=null",
    )
    assert result.status == 0, result.stderr
    assert result.read_json("training.json")["regression"]["kind"] == "linear"
    assert result.read_json("fit.json")["binning"]["dilepton"]["axes"][0]["observable"] == "regression"
    assert list((result.output / "dilepton/plots/distributions").glob("regression.*"))
    assert not list((result.output / "dilepton/models").glob("*.onnx"))
