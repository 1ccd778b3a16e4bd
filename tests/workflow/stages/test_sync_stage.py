import awkward as ak
import correctionlib
import numpy as np
import pyarrow.csv
import pytest

from processors.corrections.lookup import normalise_input_name
from tests import support
from tests.processors import event_files
from tests.processors.collision_analysis import CollisionAnalysis
from tests.workflow.skims.skimmed_analysis import write_inputs

pytestmark = pytest.mark.slow

CONFIG = """
dilepton:
  models: []
  observables: {half_met: {formula: met / 2, range: [0, 100]}}
  cuts: {half_met: [20, 1000], low_pileup: Pileup_nTrueInt < 55}
  factors:
    slope: {nominal: 1 + met / 1000, up: 1 + met / 500, down: 1}
    jet_area: {objects: jets, nominal: 2 * area}
  regions: {three_b: {b_jets: [3, 3]}}
"""
PLUGIN = """
import tthcp


@tthcp.event_cut
def forward_vertex(events):
    return events.Beam.z > -2


@tthcp.weight
def vertex_weight(events):
    return 1 + events.Beam.z / 10
"""


def read_sync_file(result, name="events.csv", channel="dilepton"):
    assert result.status == 0, result.stderr
    table = pyarrow.csv.read_csv(result.output / channel / "sync" / name)
    return {name: table[name].to_numpy() for name in table.column_names}


@pytest.fixture
def options(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    (tmp_path / "vertices.py").write_text(PLUGIN)
    return (
        "--datasets",
        write_inputs(tmp_path),
        "--config",
        tmp_path / "config.yaml",
        "--plugin",
        tmp_path / "vertices.py",
    )


def test_rows_agree_with_the_cutflow_and_the_tables(run_tthcp, options):
    processed = run_tthcp("process", *options)
    rows = read_sync_file(run_tthcp("sync", *options, "--chunksize", 150))
    steps = processed.datasets["sample"]["cutflow"]
    assert len(rows["event"]) == steps[0]["events"]
    assert "forward_vertex" in [step["step"] for step in steps]
    for step in steps[1:]:
        name = step["step"].removeprefix("cut ").removeprefix("on ").replace(" ", "_")
        assert np.nansum(rows[f"cut_{name}"]) == step["events"]
    for region, kind in (("signal", "events"), ("three_b", "region_events")):
        table = support.read_table(processed.output, "sample", kind)
        assert len(table["event"]) > 3
        for name in (
            "event",
            "weight",
            "weight_odd",
            "m_higgs",
            "half_met",
            "Pileup_nTrueInt",
            "factor_slopeUp",
            "factor_btag_hfUp",
        ):
            np.testing.assert_allclose(rows[name][rows["region"] == region], table[name], rtol=1e-6)
    factor_names = {name for name in rows if name.startswith("sf_")}
    assert factor_names == {
        "sf_electron_id",
        "sf_muon_id",
        "sf_b_tagging",
        "sf_slope",
        "sf_jet_area",
        "sf_vertex_weight",
    }
    product = np.nanprod([rows[name] for name in ("generator_weight", "normalisation", *factor_names)], axis=0)
    np.testing.assert_allclose(product, rows["weight"], rtol=1e-6)


def test_shifted_rows_agree_with_the_shifted_tables_and_the_file(run_tthcp, options):
    table = support.read_table(run_tthcp("process", *options).output, "sample", "shifted_events")
    rows = read_sync_file(run_tthcp("sync", *options, "--shift", "jes_exampleUp"), "events_jes_exampleUp.csv")
    for name in ("event", "weight", "m_higgs"):
        np.testing.assert_allclose(
            rows[name][rows["region"] != ""], table[name][table["shift"] == "jes_exampleUp"], 1e-6
        )
    branches = event_files.read_signal()
    stored_pt = ak.to_numpy(branches["Jet_pt"][:, 3])
    np.testing.assert_allclose(rows["jet3_pt_stored"], stored_pt, rtol=1e-6)
    is_corrected = rows["cut_no_tau"] == 1
    table = correctionlib.CorrectionSet.from_file(str(support.EXAMPLE / "corrections.json"))["jet_energy_uncertainty"]
    inputs = {"eta": ak.to_numpy(branches["Jet_eta"][:, 3]), "pt": stored_pt}
    uncertainty = table.evaluate(*(inputs[normalise_input_name(entry.name)].astype(float) for entry in table.inputs))
    np.testing.assert_allclose(rows["jet3_pt"][is_corrected], (stored_pt * (1 + uncertainty))[is_corrected], rtol=1e-12)
    flags = [values for name, values in rows.items() if name.startswith("jet") and name.endswith("_selected")]
    np.testing.assert_equal(np.nansum(flags, axis=0)[is_corrected], rows["n_jets_selected"][is_corrected])
    lepton_count = rows["n_electrons_selected"] + rows["n_muons_selected"]
    np.testing.assert_equal(rows["cut_two_leptons"], lepton_count == 2)


def test_chosen_events_equal_their_rows_among_all(run_tthcp, tmp_path):
    options = ("sync", "--channel", "diphoton", "--datasets", write_inputs(tmp_path, "diphoton"))
    rows = read_sync_file(run_tthcp(*options, output="all"), channel="diphoton")
    indices = [*np.flatnonzero(rows["region"] == "signal")[[0, -1]], np.flatnonzero(rows["region"] == "")[0]]
    words = [f"{rows['run'][i]}:{rows['luminosityBlock'][i]}:{rows['event'][i]}" for i in indices]
    result = run_tthcp(*options, "--events", *words, "9:9:9")
    assert "1 of the 4 chosen event(s) are in no input file: 9:9:9" in result.stdout
    chosen = read_sync_file(result, channel="diphoton")
    for name in ("event", "weight", "photon0_pt", "photon1_selected", "met_pt", "m_higgs", "failed_cut"):
        np.testing.assert_equal(chosen[name], rows[name][sorted(indices)])
    run_tthcp(*options, "--events", "9:9:9").assert_user_error("none of these events")
    run_tthcp(*options, "--shift", "jes_exampleup").assert_user_error("did you mean 'jes_exampleUp'")


def test_blind_events_are_hidden_among_those_that_fail(example_branches, run_tthcp, tmp_path):
    analysis = CollisionAnalysis(example_branches, run_tthcp, tmp_path)
    analysis.datasets = {"Muon": analysis.datasets["Muon"]}
    blind = read_sync_file(analysis.run_command("sync"))
    unblinded = read_sync_file(analysis.run_command("sync", "--set", "unblind=true"))
    assert {"signal", "soft"} < set(unblinded["region"])
    is_visible = (unblinded["region"] == "three_b") | (unblinded["cut_MET_filters"] != 1)
    np.testing.assert_equal(blind["event"], unblinded["event"][is_visible])
