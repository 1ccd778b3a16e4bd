"""The readers are compared with the Parquet tables, and with `histograms.root`, which is filled by other code."""

import shutil

import awkward as ak
import hist
import numpy as np
import pytest
import uproot

import tthcp
from tests import support
from workflow import cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("readers")
    datasets = support.write_short_example(directory, "dilepton")
    config = directory / "config.yaml"
    config.write_text(
        "dilepton: {models: [mlp], regions: {low_met: {met: [0, 30], b_jets: [4, 99]}}}\n"
        "systematics: {observables: [m_tt], columns: [mlp]}\nplots: {observables: [m_tt]}\n"
    )
    arguments = ["--datasets", datasets, "--config", support.QUICK, "--config", config, "--output", directory / "out"]
    assert cli.main(["infer", *map(str, arguments)]) == 0
    return directory / "out"


def test_events_match_stored_tables(output):
    events = tthcp.read_events(output)
    for dataset in ("tth_bb", "ttbb"):
        rows = events[events.dataset == dataset]
        assert rows.weight.tolist() == support.read_table(output, dataset)["weight"].tolist()
        assert rows.mlp.tolist() == support.read_table(output, dataset, "scores/events")["mlp"].tolist()
    assert ak.all(np.isnan(events.weight_odd) == (events.dataset == "ttbb"))


@pytest.mark.parametrize("region", ["signal", "low_met"])
def test_every_variation_matches_histogram_file(output, region):
    histogram = tthcp.read_histogram(output, "m_tt", process="ttbb", region=region)
    assert len(histogram.axes["variation"]) > 4
    directory = uproot.open(output / "dilepton/histograms.root")["ttbb" if region == "signal" else f"ttbb/{region}"]
    for variation in histogram.axes["variation"]:
        shift = None if variation == "nominal" else variation
        expected = directory[f"m_tt_{shift}" if shift else "m_tt"]
        assert histogram["ttbb", variation, :].values()[1:-1] == pytest.approx(expected.values()[1:-1])
        assert histogram["ttbb", variation, :].variances()[1:-1] == pytest.approx(expected.variances()[1:-1])
        frame = tthcp.read_events(output, "ttbb", region=region, shift=shift, columns="weight", library="pandas")
        assert frame.weight.sum() == pytest.approx(expected.values().sum())
        assert frame.weight.sum() > 0


def test_score_histogram_follows_the_coupling(output):
    bins = {"mlp": hist.axis.Regular(4, 0, 1), "m_tt": [0, 500, 1e5]}
    histogram = tthcp.read_histogram(output, ["mlp", "m_tt"], bins=bins, process="tth_bb", kappa=2, alpha=-45)
    table = support.read_table(output, "tth_bb")
    scores = support.read_table(output, "tth_bb", "scores/events")["mlp"]
    weights = 2 * (table["weight_even"] + table["weight_odd"] - table["weight_int"])
    expected = np.histogram2d(scores, table["m_tt"], [np.linspace(0, 1, 5), bins["m_tt"]], weights=weights)[0]
    assert histogram[0, "nominal", :, :].values() == pytest.approx(expected)


def test_model_file_works_alone(output, tmp_path):
    path = shutil.copy(output / "dilepton/models/mlp.safetensors", tmp_path / "copy.safetensors")
    batch = tthcp.events(output, "ttbb")
    assert tthcp.load_model(path).score(batch)["mlp"] == pytest.approx(batch.columns["mlp"], abs=1e-6)
    path.write_bytes(path.read_bytes()[:-9])
    for invalid_path in (path, tmp_path / "absent.safetensors", tmp_path):
        with pytest.raises(tthcp.UserError, match=invalid_path.name):
            tthcp.load_model(invalid_path)


@pytest.mark.parametrize(
    ("options", "suggestion"),
    [
        ({"process": "ttb"}, "ttbb"),
        ({"region": "low"}, "low_met"),
        ({"shift": "jes"}, "jes"),
        ({"columns": "mtt"}, "m_tt"),
    ],
)
def test_unknown_name_is_refused(output, options, suggestion):
    with pytest.raises(tthcp.UserError, match=suggestion):
        tthcp.read_events(output, **options)
