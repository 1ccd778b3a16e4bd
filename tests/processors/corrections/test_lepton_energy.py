"""The electrons' and muons' momentum corrections, against plain loops over correctionlib and against coffea."""

import math

import awkward as ak
import numpy as np
import pytest
from coffea.lookup_tools import rochester_lookup, txt_converters
from coffea.lookup_tools.doublecrystalball import doublecrystalball
from scipy import stats

from configs.errors import UserError
from processors.corrections.egamma_energy import draw_per_object
from tests import support
from tests.processors.corrections.cms_eras import load_correction_set
from tests.processors.corrections.lepton_events import (
    ERAS,
    LeptonEvents,
    load_settings,
    write_rochester_file,
    write_scale_smearing_file,
)
from tools import nanoaod

pytestmark = pytest.mark.slow

# By era, the suffix of the corrections' names, and one of its runs.
ELECTRON_TAGS = {
    "2022": ("2022preEE", 357_000),
    "2022EE": ("2022postEE", 360_393),
    "2023": ("2023preBPIX", 368_000),
    "2023BPix": ("2023postBPIX", 370_300),
}


def build_electron_events(shared_directory, year, branches, *, is_mc, run=1):
    settings = load_settings(("electron_energy",), f"corrections.folder={shared_directory}/public/pog")
    branches = branches | {"run": np.full(len(branches["event"]), run)}
    return LeptonEvents(settings, year, branches, is_mc=is_mc)


def load_electron_file(shared_directory, year):
    return load_correction_set(shared_directory / "public/pog" / ERAS[year][0] / "electronSS_EtDependent.json.gz")


def list_electrons(events):
    """Return each electron's pT, supercluster η, R9 and gain."""
    electrons = events.list_stored("Electron", "pt", "eta", "deltaEtaSC", "r9", "seedGain")
    return [(pt, float(np.float32(eta) + np.float32(delta)), r9, gain) for pt, eta, delta, r9, gain in electrons]


@pytest.mark.parametrize("year", ELECTRON_TAGS)
def test_electron_scale_in_data_matches_correctionlib(shared_directory, cms_branches, year):
    tag, run = ELECTRON_TAGS[year]
    events = build_electron_events(shared_directory, year, cms_branches, is_mc=False, run=run)
    table = load_electron_file(shared_directory, year).compound[f"EGMScale_Compound_Ele_{tag}"]
    expected = [
        pt * table.evaluate("scale", float(run), eta, r9, abs(eta), pt, float(gain))
        for pt, eta, r9, gain in list_electrons(events)
    ]
    (actual,) = events.compute_pt("Electron").values()
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert events.apply_lepton_cuts()[1].diagnostic_counts["electron_energy: outside its range"] == 0


def test_run_of_another_era_is_counted(shared_directory, cms_branches):
    events = build_electron_events(shared_directory, "2022", cms_branches, is_mc=False, run=368_000)
    assert events.apply_lepton_cuts()[1].diagnostic_counts["electron_energy: outside its range"] > 100


@pytest.mark.parametrize("year", ELECTRON_TAGS)
def test_electron_smearing_and_shifts_match_correctionlib(shared_directory, cms_branches, year):
    events = build_electron_events(shared_directory, year, cms_branches, is_mc=True)
    table = load_electron_file(shared_directory, year)[f"EGMSmearAndSyst_ElePTsplit_{ELECTRON_TAGS[year][0]}"]
    actual = events.compute_pt("Electron")
    pulls = []
    for index, (pt, eta, r9, _) in enumerate(list_electrons(events)):
        keys = ("smear", "smear_up", "smear_down", "escale")
        width, wide, narrow, scale_error = (table.evaluate(key, pt, r9, abs(eta)) for key in keys)
        nominal = actual[None][index]
        pulls.append((nominal / pt - 1) / width)
        expected = {
            None: nominal,
            "electron_scaleUp": nominal * (1 + scale_error),
            "electron_scaleDown": nominal * (1 - scale_error),
            "electron_smearingUp": pt * (1 + pulls[-1] * wide),
            "electron_smearingDown": pt * (1 + pulls[-1] * max(narrow, 0)),
        }
        assert {shift: values[index] for shift, values in actual.items()} == pytest.approx(expected, rel=1e-9)
        assert scale_error > 0
        assert wide > width > narrow
    assert stats.kstest(pulls, "norm").pvalue > 0.01


def test_met_takes_up_correction_of_selected_leptons(shared_directory, cms_branches):
    events = build_electron_events(shared_directory, "2022", cms_branches, is_mc=True)
    objects, _ = events.apply_lepton_cuts("electron_scale_2022Up")
    leptons = objects.leptons
    phi = leptons["phi"].astype(np.float64)
    delta_px = ((leptons["pt"] - leptons["storedPt"]) * np.cos(phi)).reshape(-1, 2).sum(axis=1)
    stored = events.arrays[objects.rows]
    assert np.abs(delta_px).max() > 0.5
    np.testing.assert_allclose(
        objects.met[0], stored["PuppiMET_pt"] * np.cos(stored["PuppiMET_phi"]) - delta_px, atol=1e-3
    )


def test_smearing_does_not_depend_on_chunk(shared_directory, cms_branches):
    whole = build_electron_events(shared_directory, "2022", cms_branches, is_mc=True).compute_pt("Electron")[None]
    part = nanoaod.take_events(cms_branches, slice(70, None))
    actual = build_electron_events(shared_directory, "2022", part, is_mc=True).compute_pt("Electron")[None]
    np.testing.assert_array_equal(actual, whole[-len(actual) :])


def build_muon_events(path, year, branches, *, is_mc):
    settings = load_settings(("muon_momentum",), f"eras.{year}.muon_momentum.file={path}")
    return LeptonEvents(settings, year, branches, is_mc=is_mc)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rochester_matches_coffea(cms_branches, tmp_path):
    path = write_rochester_file(tmp_path / "RoccoR.txt")
    reference = rochester_lookup.rochester_lookup(txt_converters.convert_rochester_file(str(path), loaduncs=True))
    pt = ak.values_astype(cms_branches["Muon_pt"], np.float64)
    generator_pt = pt * (1 + 0.01 * cms_branches["Muon_eta"])
    is_matched = cms_branches["Muon_phi"] > 0
    branches = cms_branches | {
        "GenPart_pt": generator_pt,
        "Muon_genPartIdx": ak.where(is_matched, ak.local_index(pt), -1),
    }
    inputs = (branches["Muon_charge"], pt, branches["Muon_eta"], branches["Muon_phi"])
    (in_data,) = build_muon_events(path, "2018", branches, is_mc=False).compute_pt("Muon").values()
    np.testing.assert_allclose(in_data, ak.flatten(pt * reference.kScaleDT(*inputs)), rtol=1e-12)

    events = build_muon_events(path, "2018", branches, is_mc=True)
    draws = draw_per_object(events.events.get_collection("Muon"), events.events.get_scalar("event"))
    smearing_inputs = (*inputs, ak.values_astype(branches["Muon_nTrackerLayers"], int), ak.unflatten(draws, ak.num(pt)))
    nominal = ak.where(is_matched, reference.kSpreadMC(*inputs, generator_pt), reference.kSmearMC(*smearing_inputs))
    error = ak.where(
        is_matched, reference.kSpreadMCerror(*inputs, generator_pt), reference.kSmearMCerror(*smearing_inputs)
    )
    expected = {None: nominal, "muon_scaleUp": nominal + error, "muon_scaleDown": nominal - error}
    actual = events.compute_pt("Muon")
    assert actual.keys() == expected.keys()
    assert ak.min(error) > 0
    for shift, factors in expected.items():
        np.testing.assert_allclose(actual[shift], ak.flatten(pt * factors), rtol=1e-10)


def compute_expected_muon_pt(tables, event, block, pt, eta, phi, charge, layers):
    """Return a simulated muon's nominal and shifted pT, by the muon POG's recipe."""
    scaled = pt
    if 26 <= pt <= 200:
        scaled = 1 / (tables["m_mc"].evaluate(eta, phi, "nom") / pt + charge * tables["a_mc"].evaluate(eta, phi, "nom"))
    mean, sigma, power, alpha = (tables["cb_params"].evaluate(abs(eta), float(layers), index) for index in range(4))
    pull = doublecrystalball.ppf(tables["RandomSmearing"].evaluate(event, block, phi), alpha, alpha, power, power)
    width = sum(tables["poly_params"].evaluate(abs(eta), float(layers), index) * scaled**index for index in range(3))
    in_data, in_mc = (tables[name].evaluate(abs(eta), "nom") for name in ("k_data", "k_mc"))
    deviation = math.sqrt(in_data**2 - in_mc**2) * width * (mean + sigma * pull) * (26 <= scaled <= 200)
    nominal = scaled * (1 + deviation)
    m_error, correlation = (tables["m_mc"].evaluate(eta, phi, key) for key in ("stat", "rho_stat"))
    a_error = tables["a_mc"].evaluate(eta, phi, "stat")
    variance = (m_error / nominal) ** 2 + a_error**2 + 2 * charge * correlation * m_error / nominal * a_error
    width_error = tables["k_mc"].evaluate(abs(eta), "stat") / in_mc
    return {
        None: nominal,
        "muon_scaleUp": nominal + nominal**2 * math.sqrt(variance),
        "muon_scaleDown": nominal - nominal**2 * math.sqrt(variance),
        "muon_resolutionUp": scaled * (1 + deviation * (1 + width_error)),
        "muon_resolutionDown": scaled * (1 + deviation * (1 - width_error)),
    }


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_muon_scale_smearing_matches_correctionlib(cms_branches, tmp_path):
    path = write_scale_smearing_file(tmp_path / "muon_scalesmearing.json")
    tables = load_correction_set(path)
    events = build_muon_events(path, "2023", cms_branches, is_mc=True)
    actual = events.compute_pt("Muon")
    (in_data,) = build_muon_events(path, "2023", cms_branches, is_mc=False).compute_pt("Muon").values()
    rows = events.events.get_collection("Muon").event_index
    for index, muon in enumerate(events.list_stored("Muon", "pt", "eta", "phi", "charge", "nTrackerLayers")):
        seeds = (int(cms_branches[name][rows[index]]) for name in ("event", "luminosityBlock"))
        expected = compute_expected_muon_pt(tables, *seeds, *muon)
        assert {shift: values[index] for shift, values in actual.items()} == pytest.approx(expected, rel=1e-10)
        pt, eta, phi, charge, _ = muon
        curvature = tables["m_data"].evaluate(eta, phi, "nom") / pt + charge * tables["a_data"].evaluate(
            eta, phi, "nom"
        )
        assert in_data[index] == pytest.approx(1 / curvature if 26 <= pt <= 200 else pt, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "there is no .*absent.txt"),
        ("empty.txt", "", "not a Rochester correction file"),
        ("truncated.txt", 3000, "not a Rochester correction file"),
        ("other.json", '{"corrections": []}', "has no correction 'm_mc'"),
    ],
)
def test_invalid_muon_file_is_rejected(cms_branches, tmp_path, name, content, message):
    if isinstance(content, int):
        content = write_rochester_file(tmp_path / "whole.txt").read_text()[:content]
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        build_muon_events(tmp_path / name, "2018", cms_branches, is_mc=True)


def test_missing_muon_file_is_reported_until_it_is_added(cms_branches, run_tthcp, tmp_path):
    file = nanoaod.write_file(tmp_path / "events.root", cms_branches, {"genEventSumw": 1.0})
    dataset_list = support.write_single_dataset(tmp_path, [file], year=2018, xsec=1)
    off_names = ", ".join(load_settings(("muon_momentum",)).corrections.off)
    options = ("--set", f"corrections.folder={tmp_path}", f"corrections.off=[{off_names}]", "dilepton.models=[]")
    without_file = run_tthcp("process", "--datasets", dataset_list, *options)
    assert "correction muon_momentum and its uncertainty are omitted" in " ".join(
        without_file.datasets["sample"]["notes"]
    )
    assert without_file.read_json("summary.json")["settings"]["era_selections"]["2018"]["muon"]["pt"] == 15
    inspection = run_tthcp("inspect", "--era", "2018", *options)
    assert "RoccoR2018UL.txt was not found" in inspection.stdout + inspection.stderr
    write_rochester_file(tmp_path / "RoccoR2018UL.txt")
    summary = run_tthcp("process", "--datasets", dataset_list, *options).datasets["sample"]
    assert "omitted" not in " ".join(summary["notes"])
    assert "RoccoR2018UL.txt" in str(summary["correction_files"])
    assert "muon_scale_2018Up" in str(summary)
