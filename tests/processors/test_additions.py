"""Tests of the observables, cuts and scale factors that a config file adds to a channel."""

import json

import numpy as np
import pytest

from tests import support
from tools import example_corrections

pytestmark = pytest.mark.slow

CONFIG = """
dilepton:
  observables:
    gap: {formula: abs(eta_top - eta_antitop), range: [0, 6], parity: even, label: "$5 gap"}
  cuts: {gap: [0.5, 99], met: [50, 9999]}
  factors:
    slope: {nominal: 2, up: 2 + gap / 5, down: 2 - gap / 50, processes: [ttbb]}
    table: {file: custom.json, correction: reweighting, inputs: {pt: pt_tt}, keys: [n, u, d], processes: [ttH]}
  fit: {axes: [{observable: gap, quantiles: [0.5]}]}
"""


def write_config(directory):
    """Write `CONFIG` and the correctionlib file that it names, and return the config's path."""
    factors_by_key = {"n": (1, 0.5), "u": (1, 0.6), "d": (1, 0.4)}
    nodes = {
        key: example_corrections.build_binning("pt", [0, 100, 300], factors) for key, factors in factors_by_key.items()
    }
    correction = example_corrections.build_correction(
        "reweighting", "systematic pt", example_corrections.build_category(nodes)
    )
    (directory / "custom.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    (directory / "config.yaml").write_text(CONFIG)
    return directory / "config.yaml"


def test_additions_reach_every_stage(small_datasets, run_tthcp, tmp_path):
    baseline = run_tthcp("process", "--datasets", small_datasets, output="baseline")
    run = run_tthcp("fit", "--datasets", small_datasets, "--config", write_config(tmp_path))
    for name in ("ttbb", "tth_bb"):
        before = support.read_table(baseline.output, name)
        after = support.read_table(run.output, name)
        gap = np.abs(before["eta_top"] - before["eta_antitop"])
        passes_cuts = (gap > 0.5) & (before["met"] > 50)
        factor = 2.0 if name == "ttbb" else np.where(after["pt_tt"] < 100, 1, 0.5)
        np.testing.assert_array_equal(after["gap"], gap[passes_cuts])
        np.testing.assert_allclose(after["weight"], before["weight"][passes_cuts] * factor)
        assert run.datasets[name]["cutflow"][-1]["yield"] == pytest.approx(after["weight"].sum())
        if name == "tth_bb":
            np.testing.assert_allclose(after["weight_odd"], before["weight_odd"][passes_cuts] * factor)
            np.testing.assert_allclose(after["factor_tableUp"], np.where(after["pt_tt"] < 100, 1, 1.2), rtol=1e-6)
            expected_truth = np.abs(after["truth_eta_top"] - after["truth_eta_antitop"])
            np.testing.assert_array_equal(after["truth_gap"], expected_truth)
    assert {"slope", "table"} < set(run.read_json("fit.json")["nuisances"])
    comparison = run_tthcp("compare", baseline.output, run.output).stdout
    assert "setting.cuts.met" in comparison
    assert f"({run.datasets['ttbb']['reconstructed']})" in comparison
    assert "selection.met" not in comparison


@pytest.mark.parametrize(
    ("setting", "expected_words"),
    [
        ("observables.a={formula: m_t, range: [0, 1]}", ["observables.a", "m_tt"]),
        ("observables.met={formula: m_tt, range: [0, 1]}", ["already use the name 'met'"]),
        ("observables.a={formula: sqrt(-m_tt), range: [0, 1]}", ["observables.a", "not finite"]),
        ("observables.odd={formula: m_tt, range: [0, 1]}", ["already use the name 'odd'"]),
        ("observables.process={formula: m_tt, range: [0, 1]}", ["already use the name 'process'"]),
        ("regions.met={b_jets: [3, 3]}", ["regions", "'met' is the name of an observable"]),
        ("cuts={mett: [0, 1]}", ["cuts", "met"]),
        ("factors.a={up: 2}", ["'up' and 'down'"]),
        ("factors.a={nominal: 2, processes: [ttb]}", ["factors.a", "ttbb"]),
        ("factors.lumi={up: 1.1, down: 0.9}", ["factors", "'lumi'"]),
        ("factors.a={file: absent.json, correction: x}", ["absent.json"]),
    ],
)
def test_invalid_addition_is_rejected(small_datasets, run_tthcp, setting, expected_words):
    run_tthcp("process", "--datasets", small_datasets, "--set", f"dilepton.{setting}").assert_user_error(
        *expected_words
    )


def test_factor_is_distinct_from_era_systematics(run_tthcp):
    options = ("--channel", "dilepton", "--set")
    flat_factor = "{up: 1.1, down: 0.9}"
    run = run_tthcp("fit", *options, f"dilepton.factors.jes_flavour={flat_factor}")
    background = run.read_json("model.json")["model"]["templates"]["ttbb"]
    expected_shifts = np.multiply.outer([0.1, -0.1], background["values"])
    np.testing.assert_allclose(background["shifts"]["jes_flavour"], expected_shifts, rtol=1e-5)
    for name in ("jes_example", "btag_hf"):
        run = run_tthcp("process", *options, f"dilepton.factors.{name}={flat_factor}")
        run.assert_user_error(f"already has a systematic '{name}'")


def test_compare_requires_two_output_directories(run_tthcp, tmp_path):
    run_tthcp("compare", tmp_path).assert_user_error("two output")
    run_tthcp("compare", tmp_path, tmp_path).assert_user_error("holds no results")
