"""Scoring with a model, and saving and loading it."""

from dataclasses import replace

import numpy as np
import pytest

import tthcp as api
import workflow
from inference import Batch, Mismatch, Model, input_settings
from inference.model_metadata import FORMAT_VERSION
from reco import identity
from tests import support
from tests.inference.gaussian_problem import MLP_OPTIONS, generate_classes, train_model


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Model:
    return train_model(tmp_path_factory.mktemp("model"), MLP_OPTIONS, generate_classes(300))


@pytest.fixture
def signal():
    return generate_classes(100)[0]


def test_score_uses_networks_not_trained_on_event(tmp_path):
    """Only the signal of fold 0 has y = 3, so only a network that was trained on that fold can exploit it."""
    signal, background = generate_classes(1000)
    is_in_fold = identity.fold_of(signal.columns["event"], 2) == 0
    markers = {"weight_odd": np.where(is_in_fold, 2.0, 0.0), "y": np.where(is_in_fold, 3.0, signal.columns["y"])}
    model = train_model(tmp_path, MLP_OPTIONS, [replace(signal, columns=signal.columns | markers), background])
    event_numbers = np.flatnonzero(is_in_fold)
    ones = np.ones(len(event_numbers))
    marked_batch = Batch({"event": event_numbers, "x": 0.5 * ones, "y": 3.0 * ones})
    assert model.score(marked_batch, trained_on=True)["net"].min() > 0.95
    assert model.score(marked_batch)["net"].max() < 0.75


def test_loaded_model_gives_same_scores(model: Model, signal):
    np.testing.assert_array_equal(Model.from_bytes(model.to_bytes()).score(signal)["net"], model.score(signal)["net"])


def test_score_refuses_missing_input(model, signal):
    with pytest.raises(Mismatch, match="needs the column y"):
        model.score(Batch({name: values for name, values in signal.columns.items() if name != "y"}))
    with pytest.raises(Mismatch, match="input y, which these events lack"):
        model.score(Batch(signal.columns | {"y": np.full(100, np.nan)}))


def test_damaged_file_is_refused(model: Model):
    content = model.to_bytes()
    for damaged_content in (b"", content[:-9], b"\x80\x04cos\nsystem\n", content.replace(b"[32]", b"[33]")):
        with pytest.raises(Mismatch, match="not a whole tthcp model"):
            Model.from_bytes(damaged_content)


def test_newer_format_is_refused(model: Model):
    with pytest.raises(Mismatch, match="newer"):
        Model.from_bytes(model.to_bytes().replace(b'version\\": %d' % FORMAT_VERSION, b'version\\": 9'))


def test_unregistered_kind_is_refused(model: Model):
    with pytest.raises(Mismatch, match="'svm', is not registered"):
        Model.from_bytes(model.to_bytes().replace(b'\\"mlp\\"', b'\\"svm\\"'))


@pytest.mark.parametrize(
    ("channel", "dataset", "name"),
    [("dilepton", "ttbb", "mlp"), ("dilepton", "ttbb", "optimal"), ("diphoton", "ttaa", "unfolded")],
)
def test_scores_keep_stored_schema_under_any_index(archive, channel, dataset, name):
    output = archive / "output"
    stored_scores = support.read_table(output, dataset, "scores/events", channel=channel)
    schema = [(column, values.dtype) for column, values in stored_scores.items() if column.startswith(name)]
    model = workflow.model(output, name, channel)
    for index in (slice(0), slice(None, None, -2), [-1, 0, -1]):
        scores = model.score(workflow.events(output, dataset, channel)[index])
        assert [(column, values.dtype) for column, values in scores.items()] == schema
        for column, values in scores.items():
            np.testing.assert_allclose(values, stored_scores[column][index], rtol=2e-3, atol=2e-3)


def test_score_refuses_batch_of_another_selection(archive):
    output = archive / "output"
    model = workflow.model(output, "mlp")
    summary = api.open_event_store(output).summary
    summary.settings["selection"]["met"] = 50
    batch = replace(workflow.events(output, "ttbb"), input_settings=input_settings.describe_dataset(summary, "ttbb"))
    with pytest.raises(Mismatch, match=r"met was 30\.0 and is 50"):
        model.score(batch[::2])
    np.testing.assert_allclose(model.score(batch, allow_mismatch=True)["mlp"], batch.columns["mlp"], atol=2e-3)
