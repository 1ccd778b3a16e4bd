"""What release 0989b64 stored opens whole, and gives the same scores and intervals."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import workflow
from reco.dilepton.calibration import Calibration
from stats import intervals, measurement
from tests import support
from tthcp.storage import tables
from workflow import cli

MODELS = {"dilepton": ("mlp", "gcn", "optimal"), "diphoton": ("optimal", "unfolded", "objects_flow")}
DATASETS = {"dilepton": ("tth_bb", "ttbb"), "diphoton": ("tth_aa", "ttaa")}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return support.extract_version_1(tmp_path_factory.mktemp("version_1"))


def read_json(path):
    return json.loads(path.read_text())


def assert_same_scan(stored_scan, actual_q):
    assert max(stored_scan["q"]) > 0.01
    np.testing.assert_allclose(actual_q, stored_scan["q"], rtol=1e-3, atol=1e-4)


def test_every_table_passes_its_checksums(archive):
    paths = [path for path in (archive / "output").rglob("*.parquet") if "scores" not in path.parts]
    assert {path.parts[-3] for path in paths} == {
        prefix + kind for prefix in ("", "region_", "shifted_") for kind in ("events", "assignments")
    }
    for path in paths:
        columns, cutflow = tables.decode_table(path.read_bytes())
        assert list(columns) == pq.read_schema(path).names
        assert cutflow.steps["read"][0] in (40, 60)


@pytest.mark.parametrize(("channel", "dataset"), [(key, name) for key in DATASETS for name in DATASETS[key]])
def test_events_have_every_stored_column(archive, channel, dataset):
    output = archive / "output"
    expected = support.read_table(output, dataset, channel=channel)
    expected |= support.read_table(output, dataset, "scores/events", channel=channel)
    batch = workflow.events(output, dataset, channel)
    np.testing.assert_equal(dict(batch.columns), expected)
    stored_assignments = support.read_table(output, dataset, "assignments", channel=channel)
    np.testing.assert_equal(batch.assignments.to_table(), stored_assignments)


@pytest.mark.parametrize(("channel", "name"), [(key, name) for key in MODELS for name in MODELS[key]])
def test_models_reproduce_stored_scores(archive, channel, name):
    model = workflow.model(archive / "output", name, channel)
    for dataset in DATASETS[channel]:
        batch = workflow.events(archive / "output", dataset, channel)
        scores = model.score(batch)
        assert scores.keys() == {column for column in batch.columns if column.startswith(name)}
        for column, values in scores.items():
            np.testing.assert_allclose(values, batch.columns[column], rtol=2e-3, atol=2e-3, err_msg=column)


@pytest.mark.parametrize("channel", ["dilepton", "diphoton", "combined"])
def test_stored_model_reproduces_stored_interval(archive, channel):
    directory = archive / "output" / channel
    model = measurement.decode(read_json(directory / "model.json")).model
    expected = read_json(directory / "fit.json")["expected"]
    assert intervals.expected(model).interval(95) == pytest.approx(expected["alpha_95_deg"], abs=0.01)
    assert_same_scan(expected["scan"], intervals.compute_expected_q(model, expected["scan"]["alpha_deg"]))


@pytest.mark.slow
def test_calibration_reproduces_stored_reconstruction(archive, run_tthcp):
    assert len(Calibration.load(archive / "calibration.npz").folds) == 2
    result = run_tthcp("process", "--datasets", archive / "dilepton.json", "--config", archive / "settings.yaml")
    assert result.status == 0, result.stderr
    for dataset in DATASETS["dilepton"]:
        actual = support.read_table(result.output, dataset)
        for column, expected in support.read_table(archive / "output", dataset).items():
            np.testing.assert_allclose(actual[column], expected, rtol=1e-4, atol=1e-4, err_msg=column)


@pytest.mark.slow
@pytest.mark.parametrize("channel", MODELS)
def test_loaded_models_reproduce_stored_interval(archive, channel, tmp_path):
    arguments = ["fit", "--channel", channel, "--datasets", archive / f"{channel}.json", "--output", tmp_path]
    arguments += ["--config", archive / "settings.yaml", "--set", f"training.load={archive / 'output'}"]
    assert cli.main(list(map(str, arguments))) == 0
    actual, expected = (read_json(output / channel / "fit.json") for output in (tmp_path, archive / "output"))
    assert actual["expected"]["alpha_95_deg"] == pytest.approx(expected["expected"]["alpha_95_deg"], abs=0.02)
    actual_scan, stored_scan = actual["expected"]["scan"], expected["expected"]["scan"]
    assert_same_scan(stored_scan, np.interp(stored_scan["alpha_deg"], actual_scan["alpha_deg"], actual_scan["q"]))


def test_compare_reads_json_results(archive, capsys):
    assert cli.main(["compare", str(archive / "output"), str(archive / "output")]) == 0
    stdout = capsys.readouterr().out
    for text in ("tth_aa, reconstructed", "gcn, AUC", "objects_flow, ln likelihood", "[−56.8°, 56.8°]"):
        assert text in stdout
