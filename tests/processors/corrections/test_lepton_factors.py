"""The lepton and trigger scale factors of every era with files, against plain loops over correctionlib."""

import math
from collections import Counter

import numpy as np
import pytest

from configs.errors import UserError
from tests.processors.corrections.cms_eras import list_object_values, load_correction_set
from tests.processors.corrections.lepton_events import ERAS, LeptonEvents, load_settings

pytestmark = pytest.mark.slow

FACTORS = ("electron_reco", "electron_id", "muon_reco", "muon_id", "muon_iso", "trigger")
EFFICIENCY = 0.85
# By year: the single-muon paths in the factor's name, and the plateaus of muons and of electrons.
TRIGGERS = {"2016": ("IsoMu24_or_IsoTkMu24", 26, 30), "2017": ("IsoMu27", 29, 38), "2018": ("IsoMu24", 26, 35)}
RUN_3_TRIGGERS = ("IsoMu24", 26, 32)


def compute_lepton_factors(directory, year, variation_index, flavour, pt, eta, phi):
    """Return one lepton's factors. It has a trigger factor only on the plateau of a single-lepton path."""
    is_run_2 = year < "2020"
    muon_paths, muon_plateau, electron_plateau = TRIGGERS.get(year[:4], RUN_3_TRIGGERS)
    if flavour == 13:
        tables = load_correction_set(directory / "muon_Z.json.gz")
        key = ("nominal", "systup", "systdown")[variation_index]
        isolation = "NUM_TightRelIso_DEN_TightIDandIPCut" if is_run_2 else "NUM_TightPFIso_DEN_TightID"
        factors = {
            "muon_id": tables["NUM_TightID_DEN_TrackerMuons"].evaluate(eta, pt, key),
            "muon_iso": tables[isolation].evaluate(eta, pt, key),
        }
        if is_run_2:
            factors["muon_reco"] = tables["NUM_TrackerMuons_DEN_genTracks"].evaluate(eta, 50.0, key)
        if pt >= muon_plateau:
            factors["trigger"] = tables[f"NUM_{muon_paths}_DEN_CutBasedIdTight_and_PFIsoTight"].evaluate(eta, pt, key)
        return factors
    table = load_correction_set(directory / "electron.json.gz")["UL-Electron-ID-SF" if is_run_2 else "Electron-ID-SF"]
    keys = (ERAS[year][1], ("sf", "sfup", "sfdown")[variation_index])
    inputs = (eta, pt, phi) if year.startswith("2023") else (eta, pt)
    hard_point = "RecoAbove20" if is_run_2 else "RecoAbove75" if pt >= 75 else "Reco20to75"
    factors = {
        "electron_reco": table.evaluate(*keys, "RecoBelow20" if pt < 20 else hard_point, *inputs),
        "electron_id": table.evaluate(*keys, "Tight", *inputs),
    }
    if pt >= electron_plateau:
        factors["trigger"] = 1.0
        if not is_run_2:
            trigger_table = load_correction_set(directory / "electronHlt.json.gz")["Electron-HLT-SF"]
            factors["trigger"] = trigger_table.evaluate(*keys, "HLT_SF_Ele30_TightID", eta, pt)
    return factors


@pytest.fixture(scope="module")
def soft_branches(cms_branches):
    """The events with softer leptons, some of which are below 20 GeV or below every single-lepton plateau."""
    return cms_branches | {name: cms_branches[name] * np.float32(0.6) for name in ("Electron_pt", "Muon_pt")}


@pytest.fixture(scope="module")
def directory_assignment(shared_directory):
    return f"corrections.folder={shared_directory}/public/pog"


@pytest.mark.parametrize("year", ERAS)
def test_factors_match_correctionlib(shared_directory, directory_assignment, soft_branches, year):
    events = LeptonEvents(load_settings(FACTORS, directory_assignment), year, soft_branches)
    objects, selection = events.apply_lepton_cuts()
    directory = shared_directory / "public/pog" / ERAS[year][0]
    actual = {
        name: factor.evaluate(objects, Counter(), with_variations=True)
        for name, factor in events.corrections.factors.items()
    }
    assert set(actual) == set(FACTORS) - ({"muon_reco"} if year > "2020" else set())
    assert not any(
        "outside" in key and count for key, count in selection.diagnostic_counts.items() if "total" not in key
    )
    assert len(objects) > 50
    for event_index, variation_index in np.ndindex(len(objects), 3):
        leptons = list_object_values(objects.leptons, event_index, "flavour", "pt", "clusterEta", "phi")
        factors = [compute_lepton_factors(directory, year, variation_index, *lepton) for lepton in leptons]
        expected = {name: math.prod(lepton.get(name, 1.0) for lepton in factors) for name in actual}
        trigger_factors = [lepton["trigger"] for lepton in factors if "trigger" in lepton]
        pair_inefficiency = 1 - EFFICIENCY**2 * (max(lepton[1] for lepton in leptons) >= 25)
        in_data = 1 - pair_inefficiency * math.prod(1 - min(EFFICIENCY * factor, 1) for factor in trigger_factors)
        expected["trigger"] = in_data / (1 - pair_inefficiency * (1 - EFFICIENCY) ** len(trigger_factors))
        assert {name: values[variation_index, event_index] for name, values in actual.items()} == pytest.approx(
            expected, rel=1e-12
        )
    for name, (nominal, up, down) in actual.items():
        assert (up >= nominal).all(), name
        assert (down <= nominal).all(), name
        assert up.sum() > nominal.sum() > down.sum(), name


def test_trigger_factor_with_only_single_muon_stream(shared_directory, directory_assignment, cms_branches):
    events = LeptonEvents(load_settings(FACTORS, directory_assignment), "2018", cms_branches, streams=("SingleMuon",))
    objects, _ = events.apply_lepton_cuts()
    (actual,) = events.corrections.factors["trigger"].evaluate(objects, Counter(), with_variations=False)
    muons = objects.leptons.filter((objects.leptons["flavour"] == 13) & (objects.leptons["pt"] >= 26))
    assert muons.count_per_event().min() == 1
    for index in np.flatnonzero(muons.count_per_event() == 1):
        (muon,) = list_object_values(muons, index, "flavour", "pt", "eta", "phi")
        expected = compute_lepton_factors(shared_directory / "public/pog/2018_UL", "2018", 0, *muon)["trigger"]
        assert actual[index] == pytest.approx(expected)


def test_isolation_factor_follows_working_points(directory_assignment, cms_branches):
    settings = load_settings(("muon_iso",), directory_assignment, "dilepton.selection.muon.pf_isolation=loose")
    (table,) = LeptonEvents(settings, "2018", cms_branches).corrections.factors["muon_iso"].tables
    assert table.spec.name == "NUM_LooseRelIso_DEN_TightIDandIPCut"


@pytest.mark.parametrize(
    ("assignment", "remedy"),
    [("eras.2018.selection=null", "loose or tight"), ("dilepton.selection.muon.id=loose", "loose,")],
)
def test_isolation_without_factor_is_rejected(directory_assignment, cms_branches, assignment, remedy):
    with pytest.raises(UserError, match=f"Set pf_isolation to {remedy}"):
        LeptonEvents(load_settings(("muon_iso",), directory_assignment, assignment), "2018", cms_branches)
