"""Tests of the diphoton channel's selection, truth, photon corrections and blinding."""

import json

import awkward as ak
import numpy as np
import pytest
from coffea import processor
from coffea.nanoevents import BaseSchema

from processors.diphoton import DiphotonProcessor
from reco import kinematics, partons, phase_space
from reco.partons import Partons
from tests import support
from tools import example_corrections, nanoaod
from workflow import fileset

pytestmark = pytest.mark.slow

PROCESS_DIPHOTON = ("process", "--channel", "diphoton")


@pytest.fixture(scope="module")
def signal_branches():
    return nanoaod.take_events(nanoaod.read_branches([support.EXAMPLE / "tth_aa.root"])[0], slice(1200))


def write_signal_dataset(directory, branches, **metadata):
    """Write `branches` as a signal sample, and return the path of its dataset list."""
    path = nanoaod.write_file(directory / "signal.root", branches, {"genEventSumw": 3.0})
    return support.write_single_dataset(directory, [path], **support.SIGNAL | metadata)


def read_run_table(run, dataset="sample", *, kind="events", sort_by=()):
    assert run.status == 0, run.stderr
    return support.read_table(run.output, dataset, kind, sort_by, channel="diphoton")


def select_rows(table, rows):
    return {name: values[rows] for name, values in table.items()}


def select_shift(table, shift):
    return select_rows(table, table["shift"] == shift)


def match_events(first, second):
    """Return the rows of the events that both tables have, in the same order."""
    _, first_rows, second_rows = np.intersect1d(first["event"], second["event"], return_indices=True)
    return select_rows(first, first_rows), select_rows(second, second_rows)


def compute_mass_ratios(reference, table):
    """Return m(γγ) in `table` over that in `reference`, for the events that both have."""
    reference, table = match_events(reference, table)
    return table["m_higgs"] / reference["m_higgs"]


def drop_branches(branches, *prefixes):
    return {name: values for name, values in branches.items() if not name.startswith(prefixes)}


def test_full_samples_match_reference_figures(shared_directory, run_tthcp):
    run = run_tthcp(*PROCESS_DIPHOTON, "--datasets", shared_directory / "samples/diphoton.json")
    summaries = run.read_json("summary.json", "diphoton")["datasets"]
    assert {name: summary["selected"] for name, summary in summaries.items()} == {"tth_aa": 49744, "ttaa": 11815}
    assert [summary["yield"] for summary in summaries.values()] == pytest.approx([120.868, 161.238], abs=1e-3)


def test_delphes_file_is_processed(shared_directory, run_tthcp):
    run = run_tthcp(*PROCESS_DIPHOTON, shared_directory / "samples/delphes/diphoton.root")
    assert len(read_run_table(run, "input")["theta_cs"]) == 39


@pytest.mark.parametrize("name", ["nano_tt_v15", "nano_dy", "nano_dy_empty"])
def test_cms_nanoaod_is_processed(shared_directory, run_tthcp, name):
    assert run_tthcp(*PROCESS_DIPHOTON, shared_directory / f"public/nanoaod/{name}.root").status == 0


def test_file_without_photons_is_rejected(shared_directory, run_tthcp):
    run_tthcp(*PROCESS_DIPHOTON, shared_directory / "public/nanoaod/nano_tt_v12.root").assert_user_error("Photon_pt")


def test_truth_matches_generator_record(signal_branches, run_tthcp, tmp_path):
    table = read_run_table(run_tthcp(*PROCESS_DIPHOTON, "--datasets", write_signal_dataset(tmp_path, signal_branches)))
    truth = Partons.from_columns(table, partons.TRUTH_PREFIX)
    assert phase_space.is_physical_event(truth).all()
    events = ak.Array(signal_branches)
    events = events[np.isin(events.event, table["event"])]
    for side, sign in enumerate((1, -1)):
        charge = sign * table["lepton_charge"].astype(int)
        expected_top_pt = ak.firsts(events.GenPart_pt[events.GenPart_pdgId == 6 * charge]).to_numpy()
        expected_w_mass = ak.firsts(events.GenPart_mass[events.GenPart_pdgId == 24 * charge]).to_numpy()
        # Rarely, the selected lepton is not from the W boson.
        assert np.isclose(kinematics.get_pt(truth.get_top(side)), expected_top_pt, rtol=1e-5).mean() > 0.99
        assert np.isclose(kinematics.get_mass(truth.get_w(side)), expected_w_mass, rtol=1e-4).mean() > 0.99
    assert np.median(np.abs(table["eta_lepton"] - table["truth_eta_lepton"])) < 0.05
    assert np.corrcoef(table["theta_cs"], table["truth_theta_cs"])[0, 1] > 0.6


def test_results_are_independent_of_executor(signal_branches, run_tthcp, tmp_path):
    path = write_signal_dataset(tmp_path, signal_branches, year="example")
    serial = run_tthcp(*PROCESS_DIPHOTON, "--datasets", path, output="serial")
    parallel = run_tthcp(*PROCESS_DIPHOTON, "--datasets", path, "--chunksize", 97, "--workers", 2)
    np.testing.assert_equal(read_run_table(serial), read_run_table(parallel))
    np.testing.assert_equal(
        read_run_table(serial, kind="shifted_events", sort_by=("shift", "event")),
        read_run_table(parallel, kind="shifted_events", sort_by=("shift", "event")),
    )
    # `row` is an index within the chunk.
    np.testing.assert_equal(
        read_run_table(serial, kind="assignments") | {"row": 0},
        read_run_table(parallel, kind="assignments") | {"row": 0},
    )
    runner = processor.Runner(processor.IterativeExecutor(status=False), schema=BaseSchema, metadata_cache={})
    output = runner(fileset(path, channel="diphoton"), DiphotonProcessor())["sample"]
    expected_yield = read_run_table(serial)["weight"].sum()
    assert output.histograms["m_higgs"]["weight", :].sum().value == pytest.approx(expected_yield)


def test_systematic_variations_have_expected_size(signal_branches, run_tthcp, tmp_path):
    run = run_tthcp(*PROCESS_DIPHOTON, "--datasets", write_signal_dataset(tmp_path, signal_branches, year="example"))
    nominal = read_run_table(run)
    shifted = read_run_table(run, kind="shifted_events")

    before, after = match_events(nominal, select_shift(shifted, "photon_scale_exampleUp"))
    np.testing.assert_allclose(after["m_higgs"] / before["m_higgs"], 1.002, rtol=1e-6)
    met_x_shift = after["met"] * np.cos(after["phi_met"]) - before["met"] * np.cos(before["phi_met"])
    expected_met_x_shift = -0.002 * before["pt_higgs"] * np.cos(before["phi_higgs"])
    assert np.isclose(met_x_shift, expected_met_x_shift, atol=1e-4).mean() > 0.95

    before, after = match_events(nominal, select_shift(shifted, "jes_exampleDown"))
    np.testing.assert_array_equal(after["m_higgs"], before["m_higgs"])

    scale_factors = [np.where(nominal[f"pt_photon_{rank}"] < 50, 1.02, 1.015) for rank in (1, 2)]
    np.testing.assert_allclose(nominal["factor_photon_id_exampleUp"], np.prod(scale_factors, axis=0), rtol=1e-6)


def write_energy_corrections(directory):
    """Write a photon energy scale of 1.01 and a smearing of 2%, and return the options that apply them."""
    corrections = [
        example_corrections.build_correction(
            "Scale",
            "systematic gain run eta r9 et",
            example_corrections.build_category({"total_correction": 1.01, "total_uncertainty": 0.003}),
        ),
        example_corrections.build_correction(
            "Smearing", "systematic eta r9", example_corrections.build_category({"rho": 0.02, "err_rho": 0.01})
        ),
    ]
    (directory / "energy.json").write_text(json.dumps({"schema_version": 2, "corrections": corrections}))
    return (
        "--set",
        "eras.samples.photon_energy={file: energy.json, scale: Scale, smearing: Smearing}",
        f"corrections.folder={directory}",
    )


def test_photon_energy_corrections_depend_on_sample_type(signal_branches, run_tthcp, tmp_path):
    options = write_energy_corrections(tmp_path)
    branches = signal_branches | {
        "Photon_r9": signal_branches["Photon_pt"] * 0 + 0.9,
        "Photon_seedGain": signal_branches["Photon_cutBased"] * 0 + 12,
    }
    mc_list = write_signal_dataset(tmp_path, branches)
    uncorrected = read_run_table(run_tthcp(*PROCESS_DIPHOTON, "--datasets", mc_list, output="uncorrected"))

    mc_run = run_tthcp(*PROCESS_DIPHOTON, "--datasets", mc_list, *options)
    nominal_smearing = compute_mass_ratios(uncorrected, read_run_table(mc_run)).std()
    assert nominal_smearing == pytest.approx(0.02 / 2**0.5, rel=0.12)
    varied = select_shift(read_run_table(mc_run, kind="shifted_events"), "photon_smearing_samplesUp")
    assert compute_mass_ratios(uncorrected, varied).std() / nominal_smearing == pytest.approx(1.5, rel=0.03)

    data_file = nanoaod.write_file(tmp_path / "data.root", drop_branches(branches, "gen", "Gen", "LHE"))
    data_list = support.write_dataset_list(tmp_path, {"sample": {"files": [data_file], "metadata": {"isMC": False}}})
    data_run = run_tthcp(*PROCESS_DIPHOTON, "--datasets", data_list, *options, "unblind=true", output="data")
    np.testing.assert_allclose(compute_mass_ratios(uncorrected, read_run_table(data_run)), 1.01, rtol=1e-6)


def test_blinding_removes_only_signal_window(run_tthcp, tmp_path):
    branches, _ = nanoaod.read_branches([support.EXAMPLE / "ttaa.root"])
    data_file = nanoaod.write_file(tmp_path / "data.root", drop_branches(branches, "gen", "Gen"))
    arguments = (*PROCESS_DIPHOTON, data_file, "--set", "diphoton.regions.three_tags={b_jets: [3, 9]}")
    blinded = run_tthcp(*arguments, "unblind=false", output="blinded")
    unblinded = run_tthcp(*arguments, "unblind=true", output="unblinded")
    masses = read_run_table(unblinded, "input")["m_higgs"]
    np.testing.assert_array_equal(read_run_table(blinded, "input")["m_higgs"], masses[np.abs(masses - 125) > 10])
    assert (read_run_table(blinded, "input", kind="region_events")["n_b_jets"] >= 3).sum() > 20


def test_inverted_cut_leaves_signal_window_blind(run_tthcp, tmp_path):
    branches, _ = nanoaod.read_branches([support.EXAMPLE / "ttaa.root"])
    data_file = nanoaod.write_file(tmp_path / "data.root", drop_branches(branches, "gen", "Gen"))
    regions = "{plus: {cuts: {a: lepton_charge > 0}}, soft: {invert: [hard]}}"
    assignments = ("diphoton.cuts.hard=met > 50", f"diphoton.regions={regions}")
    blinded = run_tthcp(*PROCESS_DIPHOTON, data_file, "--set", *assignments, output="blinded")
    events = read_run_table(run_tthcp(*PROCESS_DIPHOTON, data_file, "--set", "unblind=true"), "input")
    is_hard = events["met"] > 50
    is_visible = is_hard & (np.abs(events["m_higgs"] - 125) > 10)
    assert 0 < is_visible.sum() < is_hard.sum()
    np.testing.assert_array_equal(read_run_table(blinded, "input")["event"], events["event"][is_visible])
    np.testing.assert_array_equal(
        read_run_table(blinded, "input", kind="region_events")["event"], events["event"][~is_hard]
    )
    yields = blinded.read_json("summary.json", "diphoton")["datasets"]["input"]["region_yields"]
    assert yields["plus"] == (is_visible & (events["lepton_charge"] > 0)).sum()
