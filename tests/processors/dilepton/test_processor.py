"""Tests of the dilepton channel's selection, tables and histograms."""

import awkward as ak
import hist
import numpy as np
import pytest
import uproot
from coffea import processor
from coffea.nanoevents import BaseSchema, NanoAODSchema

import workflow
from benchmarks import plain
from processors.dilepton import DileptonProcessor
from reco import FEATURES, OBSERVABLES, DileptonEvents, dilepton_observables
from tests import support
from tools import nanoaod

FULL_SAMPLE_YIELDS = {"tth_bb": 1689.94, "ttbb": 9855.83, "ttjj": 99_392.4}
# The numbers of events that are read and selected.
FULL_SAMPLE_COUNTS = {"tth_bb": (48_636, 16_437), "ttbb": (49_346, 15_125), "ttjj": (37_633, 14_178)}
# An event that passes every cut with a wide margin.
PASSING_EVENT = {
    "Electron_pt": [50.0],
    "Electron_eta": [0.5],
    "Electron_phi": [0.0],
    "Electron_mass": [0.0],
    "Electron_charge": [1],
    "Electron_cutBased": [4],
    "Electron_pfRelIso03_all": [0.0],
    "Muon_pt": [40.0],
    "Muon_eta": [-0.5],
    "Muon_phi": [2.0],
    "Muon_mass": [0.1],
    "Muon_charge": [-1],
    "Muon_tightId": [True],
    "Muon_pfRelIso03_all": [0.0],
    "Tau_pt": [50.0],
    "Tau_eta": [2.0],
    "Tau_phi": [1.0],
    "Tau_idDeepTau2018v2p5VSjet": [4],
    "Jet_pt": [90.0, 80, 70, 60],
    "Jet_eta": [0.0, 1, -1, 0.5],
    "Jet_phi": [0.9, -1, 3, -2],
    "Jet_mass": [8.0] * 4,
    "Jet_jetId": [6] * 4,
    "Jet_btagDeepFlavB": [0.9] * 4,
    "MET_pt": 60.0,
    "MET_phi": 1.0,
    "event": 1,
    "genWeight": 1.0,
}


@pytest.mark.slow
def test_full_samples_match_reference_figures(shared_directory, run_tthcp):
    run = run_tthcp("process", "--datasets", shared_directory / "samples/dilepton.json")
    for name, expected_counts in FULL_SAMPLE_COUNTS.items():
        summary = run.datasets[name]
        assert (summary["read"], summary["selected"]) == expected_counts
        assert summary["yield"] == pytest.approx(FULL_SAMPLE_YIELDS[name], rel=3e-6)
    table = support.read_table(run.output, "tth_bb")
    yield_fractions = table["weight"] / run.datasets["tth_bb"]["yield"]
    assert yield_fractions.sum() > 0.98
    assert yield_fractions @ table["truth_right_assignment"] >= 0.5
    assert yield_fractions @ (np.abs(table["m_tt"] / table["truth_m_tt"] - 1) < 0.17) > 0.68
    assert yield_fractions @ (np.abs(table["cos_theta_star"] - table["truth_cos_theta_star"]) < 0.25) > 0.68


def test_example_is_under_10_mb():
    assert sum(path.stat().st_size for path in support.EXAMPLE.iterdir()) < 10_000_000


@pytest.mark.slow
def test_example_yields_match_full_samples(run_tthcp):
    summaries = run_tthcp("process").datasets
    for name, expected_yield in FULL_SAMPLE_YIELDS.items():
        assert abs(summaries[name]["yield"] - expected_yield) < 2.5 * summaries[name]["cutflow"][-2]["error"]


@pytest.mark.slow
def test_table_matches_plain_awkward_analysis(example_branches, run_tthcp):
    branches, run_totals = example_branches["tth_bb"]
    run = run_tthcp("process")
    events, visible, b_jets = plain.select_events(ak.Array(branches))
    table = support.read_table(run.output, "tth_bb")
    assert set(FEATURES) | {f"truth_{name}" for name in FEATURES} <= table.keys()
    assert run.datasets["tth_bb"]["selected"] == len(events)

    is_stored = np.isin(np.asarray(events.event), table["event"])
    weight = np.asarray(events.genWeight, float)[is_stored] * 0.011745 * 3e6 / run_totals["genEventSumw"]
    factors = ak.to_numpy(events.LHEReweightingWeight)[is_stored]
    np.testing.assert_allclose(table["weight"], weight, rtol=1e-13)
    np.testing.assert_array_equal(table["weight"], table["weight_even"])
    np.testing.assert_allclose(table["weight_odd"], weight * factors[:, 0], rtol=1e-12)
    weight_at_45_degrees = (table["weight_even"] + table["weight_odd"] + table["weight_int"]) / 2
    np.testing.assert_allclose(weight_at_45_degrees, weight * factors[:, 1], rtol=1e-9)

    np.testing.assert_allclose(table["ht_b"], visible.ht[is_stored])
    np.testing.assert_array_equal(table["btag_4"], ak.sort(b_jets.tag, ascending=False)[is_stored, 3])
    true_momenta = {
        name: plain.to_components(particles)[:, is_stored]
        for name, particles in plain.find_true_particles(events).items()
    }
    for name, expected in dilepton_observables(DileptonEvents.from_decay_products(**true_momenta)).items():
        np.testing.assert_allclose(table[f"truth_{name}"], expected, rtol=1e-6, atol=1e-6)
    assert table["truth_matchable"][table["truth_right_assignment"]].all()


def fold_flow_bins(values):
    """Add the underflow and the overflow of a histogram with 40 bins to its first and last bin."""
    return np.add.reduceat(values, [0, *range(2, 41)])


@pytest.mark.slow
def test_histograms_match_table_with_folded_flow_bins(small_datasets, run_tthcp):
    run = run_tthcp("process", "--datasets", small_datasets)
    table = support.read_table(run.output, "tth_bb")
    with uproot.open(run.output / "dilepton/histograms.root") as file:
        for name, observable in OBSERVABLES.items():
            for directory, weight_column in (("tth_bb", "weight"), ("tth_bb/int", "weight_int")):
                expected = hist.new.Reg(40, observable.low, observable.high).Weight()
                expected.fill(table[name], weight=table[weight_column])
                stored = file[f"{directory}/{name}"]
                assert stored.classname == "TH1D"
                np.testing.assert_allclose(stored.values(), fold_flow_bins(expected.values(flow=True)), atol=1e-9)
                np.testing.assert_allclose(stored.variances(), fold_flow_bins(expected.variances(flow=True)), atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Missing cross-reference")
@pytest.mark.parametrize("schema", [NanoAODSchema, BaseSchema])
def test_coffea_runner_matches_command(small_datasets, run_tthcp, tmp_path, schema):
    run = run_tthcp("process", "--datasets", small_datasets)
    executor = processor.IterativeExecutor(status=False)
    runner = processor.Runner(executor, schema=schema, chunksize=250, metadata_cache={})
    runner_directory = tmp_path / "runner"
    outputs = runner(
        workflow.fileset(small_datasets), processor_instance=DileptonProcessor(tables=runner_directory / "dilepton")
    )
    for name, summary in run.datasets.items():
        expected_step = (summary["selected"], summary["yield"])
        assert outputs[name].cutflow.steps["selected"][:2] == pytest.approx(expected_step, rel=1e-12)
        with uproot.open(run.output / "dilepton/histograms.root") as file:
            expected_values = file[f"{name}/m_tt"].values()
        np.testing.assert_allclose(outputs[name].histograms["m_tt"]["weight", :].values(), expected_values, rtol=1e-12)
        np.testing.assert_array_equal(
            np.sort(support.read_table(runner_directory, name)["m_tt"]),
            np.sort(support.read_table(run.output, name)["m_tt"]),
        )


def build_event(changes):
    """Return the branches of `PASSING_EVENT`. Each of `changes` replaces a scalar, or a collection's first value."""
    branches = {}
    for name, value in PASSING_EVENT.items():
        if name in changes:
            value = [changes[name], *value[1:]] if isinstance(value, list) else changes[name]
        array = ak.Array([value])
        branches[name] = ak.values_astype(array, np.float32) if "float" in str(array.type) else array
    return branches


@pytest.mark.parametrize(
    ("changes", "expected_failed_step"),
    [
        ({}, None),
        ({"Electron_pt": 25.0}, "two leptons"),
        ({"Electron_eta": -1.5}, "two leptons"),
        ({"Electron_eta": 1.44}, None),
        ({"Electron_cutBased": 3}, "two leptons"),
        ({"Muon_eta": 2.4}, "two leptons"),
        ({"Muon_pfRelIso03_all": 0.25}, "two leptons"),
        ({"Muon_tightId": False}, "two leptons"),
        ({"Muon_charge": 1}, "opposite charge"),
        ({"Tau_idDeepTau2018v2p5VSjet": 5}, "no tau"),
        ({"Tau_idDeepTau2018v2p5VSjet": 5, "Tau_eta": 0.5, "Tau_phi": 0.3}, None),
        ({"Jet_btagDeepFlavB": 0.5}, "b jets"),
        ({"Jet_jetId": 5}, "b jets"),
        ({"Jet_pt": 30.0}, "b jets"),
        ({"Jet_pt": np.nan}, "finite inputs"),
        ({"Muon_phi": -3.0, "Muon_eta": -1.0}, "b jets"),
        ({"MET_pt": 30.0}, "selected"),
        ({"MET_phi": np.nan}, "finite inputs"),
    ],
)
def test_cut_at_threshold(run_tthcp, tmp_path, changes, expected_failed_step):
    path = nanoaod.write_file(tmp_path / "event.root", build_event(changes))
    cutflow = run_tthcp("process", path).datasets["input"]["cutflow"]
    assert next((step["step"] for step in cutflow if not step["events"]), None) == expected_failed_step


@pytest.mark.slow
def test_delphes_file_has_truth_columns(shared_directory, run_tthcp, tmp_path):
    files = [shared_directory / "samples/delphes/dilepton.root"]
    run = run_tthcp(
        "process", "--datasets", support.write_single_dataset(tmp_path, files, sum_of_weights="events", cp={"angle": 0})
    )
    assert run.datasets["sample"]["selected"] == 71
    table = support.read_table(run.output, "sample")
    np.testing.assert_allclose(table["truth_m_higgs"], 125, atol=0.5)
    assert np.nanmedian(np.abs(table["pt_lep_plus"] / table["truth_pt_lep_plus"] - 1)) < 0.05
    assert table["truth_right_assignment"].mean() > 0.3
