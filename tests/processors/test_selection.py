"""The default leptons and mass vetoes of the CMS eras, against a plain loop."""

import awkward as ak
import numpy as np
import pytest

from configs.errors import UserError
from processors.skims.selection import select_counted_leptons
from tests.processors.corrections.cms_eras import list_object_values
from tests.processors.corrections.lepton_events import LeptonEvents, load_settings
from tools import nanoaod
from tthcp.storage.event_store import NOMINAL, REGIONS

pytestmark = pytest.mark.slow

DRELL_YAN = "dilepton.regions.drell_yan.invert=[z_veto]"


@pytest.fixture(scope="module")
def branches(example_branches):
    """Signal events whose leptons are on both sides of each cut."""
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["tth_bb"][0], slice(500)))
    factors = {"Electron_pt": 0.5, "Muon_pt": 0.5, "Electron_deltaEtaSC": 10, "Muon_pfRelIso04_all": 2}
    factors |= {"Electron_dxy": 2, "Electron_dz": 2}
    return branches | {name: branches[name] * np.float32(factor) for name, factor in factors.items()}


def list_expected_leptons(event, *, has_hem):
    leptons = []
    fields = ("pt", "eta", "deltaEtaSC", "phi", "cutBased", "dxy", "dz")
    for pt, eta, delta, phi, level, dxy, dz in zip(*(event[f"Electron_{field}"] for field in fields), strict=True):
        eta += delta
        is_prompt = (abs(dxy) < 0.05 and abs(dz) < 0.1) if abs(eta) < 1.479 else (abs(dxy) < 0.1 and abs(dz) < 0.2)
        is_accepted = abs(eta) < 1.4442 or 1.566 < abs(eta) < 2.4
        is_in_hem = has_hem and -3 < eta < -1.3 and -1.57 < phi < -0.87
        if pt > 15 and level == 4 and is_prompt and is_accepted and not is_in_hem:
            leptons.append((11, pt))
    muons = zip(*(event[f"Muon_{field}"] for field in ("pt", "eta", "tightId", "pfRelIso04_all")), strict=True)
    return leptons + [
        (13, pt) for pt, eta, is_tight, iso in muons if pt > 15 and abs(eta) < 2.4 and is_tight and iso < 0.15
    ]


def test_default_leptons_match_loop(branches):
    records = ak.Array({name: branches[name] for name in branches if name.startswith(("Electron", "Muon"))}).to_list()
    lepton_counts = {}
    for year in ("2017", "2018"):
        events = LeptonEvents(load_settings(()), year, branches)
        leptons = select_counted_leptons(events.processor.bind_era(year), events.events)
        lepton_counts[year] = len(leptons)
        for index, record in enumerate(records):
            expected = list_expected_leptons(record, has_hem=year == "2018")
            assert list_object_values(leptons, index, "flavour", "pt") == expected
    assert lepton_counts["2017"] > lepton_counts["2018"] > 400


@pytest.mark.parametrize(
    ("branch", "remedy"), [("Electron_dz", "electron.dz=null"), ("Muon_pfRelIso04_all", "muon.pf_isolation=null")]
)
def test_missing_branch_of_default_cut_is_rejected(branches, branch, remedy):
    with pytest.raises(UserError, match=f"no branch {branch}.*set dilepton.selection.{remedy}"):
        LeptonEvents(load_settings(()), "2018", {name: values for name, values in branches.items() if name != branch})


def build_tables(branches, *assignments):
    events = LeptonEvents(load_settings((), "dilepton.models=[]", *assignments), "2018", branches)
    return events.processor.build_tables(events.events, events.sample).tables


def test_mass_vetoes_apply_to_same_flavour_and_invert(branches):
    # This makes some pairs collinear.
    scales = np.where(np.arange(500) % 4 == 0, 0.1, 1.0)
    branches = branches | {name: branches[name] * scales for name in ("Muon_eta", "Muon_phi")}
    unvetoed = build_tables(branches, "dilepton.selection={z_veto: null, low_mass_veto: null}")[NOMINAL]
    is_same_flavour = unvetoed["lepton_flavours"] != 24
    is_light = is_same_flavour & (unvetoed["m_ll"] <= 20)
    is_z = is_same_flavour & (np.abs(unvetoed["m_ll"] - 91) <= 15)
    assert is_light.any()
    assert is_z.any()
    tables = build_tables(branches, DRELL_YAN)
    np.testing.assert_array_equal(tables[NOMINAL]["event"], unvetoed["event"][~is_light & ~is_z])
    np.testing.assert_array_equal(tables[REGIONS]["event"], unvetoed["event"][is_z])
    replaced = build_tables(branches, "dilepton.cuts.z_veto=m_ll > 0")[NOMINAL]
    np.testing.assert_array_equal(replaced["event"], unvetoed["event"][~is_light])


def test_inverting_veto_that_is_off_is_rejected(branches):
    with pytest.raises(UserError, match="inverts 'z_veto', which is off in era 'samples'"):
        LeptonEvents(load_settings((), DRELL_YAN), "samples", branches)
