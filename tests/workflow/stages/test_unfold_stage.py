"""The `unfold` stage, through the command line."""

import json

import numpy as np
import pytest

import workflow
from inference.learners.flow import FlowLearner
from reco.observables import parton_level_observables
from tests import support

pytestmark = pytest.mark.slow
QUICK = ("--config", support.QUICK)


@pytest.fixture(scope="module")
def theta_histograms(example_output):
    unfolding = json.loads((example_output / "diphoton/unfolding.json").read_text())
    return unfolding["models"]["unfolded"]["observables"]["theta_cs"]


def test_histograms_keep_yields(example_output, theta_histograms):
    summary = json.loads((example_output / "diphoton/summary.json").read_text())
    yields = [dataset["yield"] for dataset in summary["datasets"].values()]
    for key in ("truth", "unfolded", "classical"):
        assert sum(theta_histograms[key]) == pytest.approx(yields[0])
    assert sum(theta_histograms["test_with_background"]) == pytest.approx(sum(theta_histograms["test"]) + yields[1])


def test_bayesian_band_is_small_but_positive(theta_histograms):
    assert 0 < np.median(np.divide(theta_histograms["band"], theta_histograms["unfolded"])) < 0.2


@pytest.mark.parametrize("coordinates", ["eq6", "eq7"])
def test_unphysical_draws_give_finite_columns(small_datasets, run_tthcp, coordinates):
    assignments = [
        "dilepton.models=[p2_bayesian_flow]",
        "plots.observables=[]",
        f"networks.p2_bayesian_flow={{epochs: 1, blocks: 2, widths: [8], draws: 2, coordinates: {coordinates}}}",
    ]
    result = run_tthcp("unfold", "--datasets", small_datasets, *QUICK, "--set", *assignments)
    columns = workflow.events(result.output, "ttbb").columns
    assert all(
        np.isfinite(columns[f"p2_bayesian_flow_{name}"]).all() for name in parton_level_observables.LEADING_OBSERVABLES
    )
    assert (columns["p2_bayesian_flow_lost_draws"].mean() > 0.5) == (coordinates == "eq7")


def test_samples_without_interference_omit_cp_odd_results(two_angle_datasets, run_tthcp):
    arguments = ["--datasets", two_angle_datasets, *QUICK, "--set", "dilepton.models=[optimal, unfolded]"]
    run_tthcp("train", *arguments, "networks.unfolded.angle=45").assert_user_error("at 45°", "third angle")
    observables = run_tthcp("unfold", *arguments).read_json("unfolding.json")["models"]["unfolded"]["observables"]
    assert "test" in observables["b4"]
    assert "test" not in observables["o_l_d"]
    result = run_tthcp("report", *arguments)
    assert result.status == 0, result.stderr
    assert result.read_json("training.json")["unfolded"]["log_likelihood"] > -100
    assert result.read_json("training.json")["optimal"]["auc_odd_against_even"] > 0.6
    assert result.read_json("fit.json")["expected"]["asymmetries"]["observables"] == {}


def test_flow_without_physical_draws_is_refused(run_tthcp, tmp_path, monkeypatch):
    def build_unphysical_sampler(*_):
        return lambda event_index, _: np.full((7, 4, len(event_index)), np.nan)

    monkeypatch.setattr(FlowLearner, "_build_sampler", build_unphysical_sampler)
    archive = support.extract_version_1(tmp_path / "archive")
    arguments = [
        "--channel",
        "diphoton",
        "--datasets",
        archive / "diphoton.json",
        "--config",
        archive / "settings.yaml",
    ]
    assignments = [f"training.load={archive / 'output'}", "diphoton.models=[optimal, unfolded]"]
    run_tthcp("unfold", *QUICK, *arguments, "--set", *assignments).assert_user_error("'unfolded'", "physical draw")
