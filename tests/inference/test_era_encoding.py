"""Networks on two eras that hold the same events, with scores that an increasing function relates."""

import json
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

import tthcp as api
import workflow
from inference import model_files, onnx_export
from inference.features import Batch
from inference.model import Model
from inference.model_metadata import Mismatch
from inference.training import cross_validation
from inference.training.training_dataset import TrainingDataset
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow

ASSIGNMENTS = (
    "eras.other.taggers.DeepJet={branch: Jet_btagDeepFlavB, threshold: 0.125, working_points: [0.125, 0.6, 0.95]}",
    "dilepton.models=[mlp, optimal]",
    "networks.mlp={epochs: 1, widths: [8], batch: 128}",
    "networks.optimal={epochs: 1, members: 1, widths: [8, 8], batch: 128}",
    "training={folds: 2, processes: 1, device: cpu}",
)


def load_settings(*assignments):
    return api.load_settings(assignments=[*ASSIGNMENTS, *assignments])


@pytest.fixture(scope="module")
def dataset_list(example_branches, tmp_path_factory):
    directory = tmp_path_factory.mktemp("eras")
    datasets = {}
    for name, metadata in (("tth_bb", support.SIGNAL), ("ttbb", support.BACKGROUND)):
        branches = nanoaod.take_events(example_branches[name][0], slice(500))
        scores = branches["Jet_btagDeepFlavB"]
        other_scores = np.interp(ak.flatten(scores).to_numpy(), [0, 0.5, 0.7, 0.8, 1], [0, 0.125, 0.6, 0.95, 1])
        for era, values in (("samples", scores), ("other", ak.unflatten(np.float32(other_scores), ak.num(scores)))):
            path = directory / f"{name}_{era}.root"
            nanoaod.write_file(path, branches | {"Jet_btagDeepFlavB": values}, {"genEventSumw": 50.0})
            datasets[path.stem] = {"files": [str(path)], "metadata": metadata | {"year": era}}
    return support.write_dataset_list(directory, datasets)


@pytest.fixture(scope="module")
def store(dataset_list):
    return api.process_datasets(dataset_list, dataset_list.parent / "output", load_settings())


@pytest.fixture(scope="module")
def models(store):
    """The learned observables, which are not told the era, and an MLP, which is. Both are read from their files."""
    trained_models = api.train_models(store, load_settings("networks.optimal.era_input=false"))
    return {name: Model.from_bytes(model.to_bytes()) for name, model in trained_models.items()}


def read_events(store, dataset):
    return workflow.events(store.directory.location, dataset)


def test_reconstruction_is_equal_in_both_eras(store):
    reference, other = (read_events(store, f"tth_bb_{era}") for era in ("samples", "other"))
    np.testing.assert_allclose(other.columns["assignment_score"], reference.columns["assignment_score"], atol=1e-4)
    # Tables keep the tagger's own scores.
    assert other.columns["btag_4"].min() < 0.3
    assert other.assignments.columns["b_1_tag"].min() < 0.3 < reference.assignments.columns["b_1_tag"].min()


def test_single_era_is_reconstructed_from_raw_scores(dataset_list, store, tmp_path):
    single_store = api.process_datasets(dataset_list, tmp_path, load_settings("only_datasets=[tth_bb_other]"))
    raw, common = (read_events(entry, "tth_bb_other").columns["assignment_score"] for entry in (single_store, store))
    assert np.abs(raw - common).max() > 0.01
    assert single_store.summary.input_settings["reconstruction"]["b_tag_scale"] == "raw"


def test_scores_are_equal_in_both_eras(store, models):
    reference, other = (api.score_events(models["optimal"], store, f"ttbb_{era}") for era in ("samples", "other"))
    assert reference["optimal_even"].std() > 0.01
    np.testing.assert_allclose(other["optimal_even"], reference["optimal_even"], atol=1e-3)


def test_inputs_differ_between_eras_only_in_indicators(store, models):
    learner = models["mlp"].learner
    reference, other = (
        learner.compute_scaled_features(read_events(store, f"ttbb_{era}"))["features"] for era in ("samples", "other")
    )
    is_different = ((reference - other).abs().amax(dim=0) > 1e-3).numpy()
    assert np.array(learner.scalers["features"].names)[is_different].tolist() == ["is_era_0", "is_era_1"]


def test_era_without_background_gets_no_indicator(store):
    datasets = {name: dataset for name, dataset in store.summary.datasets.items() if name != "ttbb_other"}
    partial_store = replace(store, summary=store.summary.model_copy(update={"datasets": datasets}))
    settings = load_settings()
    learner = cross_validation.prepare_learner(
        TrainingDataset.from_store(partial_store, settings), settings.networks["mlp"]
    )
    assert learner.era_columns == ()
    assert learner.eras.converts_scores


def test_batch_needs_known_era(store, models):
    columns = dict(read_events(store, "ttbb_other").columns)
    with pytest.raises(Mismatch, match="dataset_era"):
        models["mlp"].score(Batch(columns))
    with pytest.raises(Mismatch, match="not '2018'"):
        models["mlp"].score(Batch(columns | {"dataset_era": np.full(len(columns["event"]), "2018")}))
    (table,) = store.iter_batches("ttbb_other", [*models["mlp"].learner.columns, "dataset_era"])
    assert (models["mlp"].score(Batch(table))["mlp"] == api.score_events(models, store, "ttbb_other")["mlp"]).all()


def test_onnx_inputs_are_on_common_scale(store, models):
    reference, other = (
        onnx_export.inputs(models["mlp"], read_events(store, f"ttbb_{era}"))["features"] for era in ("samples", "other")
    )
    np.testing.assert_allclose(other[:, :-2], reference[:, :-2], atol=1e-3, rtol=1e-4)
    assert (other[0, -2:].tolist(), reference[0, -2:].tolist()) == ([1, 0], [0, 1])


def test_loaded_model_scores_one_of_its_eras_alike(dataset_list, store, models, run_tthcp, tmp_path):
    for name, model in models.items():
        path = tmp_path / "trained" / model_files.get_model_path("dilepton", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(model.to_bytes())
    entry = json.loads(dataset_list.read_text())["ttbb_other"]
    single_list = support.write_dataset_list(tmp_path, {"ttbb": entry})
    run = run_tthcp("infer", "--datasets", single_list, "--set", *ASSIGNMENTS, f"training.load={tmp_path / 'trained'}")
    assert run.status == 0, run.stderr
    expected = api.score_events(models, store, "ttbb_other")
    for name in ("mlp", "optimal_even"):
        np.testing.assert_allclose(workflow.events(run.output, "ttbb").columns[name], expected[name], atol=1e-5)
