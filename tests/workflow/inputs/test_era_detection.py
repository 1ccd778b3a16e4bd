"""The era that a file's run numbers, path and branches give."""

import pytest

from configs.settings import Settings
from workflow.inputs.era_detection import guess_era, iter_era_conflicts

SETTINGS = Settings()
MENU_2017 = "HLT_PFHT300PT30_QuadPFJet_75_60_45_40_TriplePFBTagCSV_3p0"
MENU_2022 = "HLT_QuadPFJet70_50_40_35_PFBTagParticleNet_2BTagSum0p65"
MENU_2023 = "HLT_PFHT280_QuadPFJet30_PNet2BTagMean0p55"


@pytest.mark.parametrize(
    ("location", "branches", "runs", "expected"),
    [
        ("/store/mc/RunIISummer20UL16NanoAODAPVv9/TT/a.root", [], [], ("2016preVFP",)),
        ("/store/mc/RunIISummer20UL16NanoAODv9/TT/a.root", ["HLT_IsoTkMu24"], [], ("2016postVFP",)),
        ("/store/mc/Run3Summer22NanoAODv12/TT/a.root", [MENU_2022], [], ("2022",)),
        ("/store/mc/Run3Summer22EENanoAODv12/TT/a.root", [MENU_2022], [], ("2022EE",)),
        ("/store/mc/Run3Summer23BPixNanoAODv12/TT/a.root", [], [], ("2023BPix",)),
        ("/store/mc/RunIII2024Summer24NanoAODv15/TT/a.root", [], [], ("2024",)),
        ("/store/mc/RunIISummer20UL18NanoAODv15/TT/a.root", ["PFMET_pt"], [], ("2018",)),
        ("/skims/ttH_2022_postEE.root", [MENU_2022], [], ("2022EE",)),
        ("/skims/2022/ttH.root", [MENU_2022], [], ("2022", "2022EE")),
        ("/data/2024/ttH.root", [MENU_2017], [], ("2017",)),
        ("a.root", [MENU_2023, "Rho_fixedGridRhoFastjetAll"], [], ("2023", "2023BPix")),
        ("a.root", ["HLT_IsoTkMu24"], [], ("2016preVFP", "2016postVFP")),
        ("Run2018A.root", [], [278770], ("2016preVFP",)),
        ("a.root", [], [278769, 278808], ("2016postVFP",)),
        ("a.root", [], [357900, 359569], ("2022", "2022EE")),
    ],
)
def test_guess_has_the_eras_that_the_file_allows(location, branches, runs, expected):
    assert guess_era(location, branches, runs, SETTINGS).eras == expected


def test_triggers_that_contradict_the_campaign_are_reported():
    guess = guess_era("/store/mc/RunIISummer20UL18NanoAODv9/a.root", [MENU_2017], [], SETTINGS)
    assert guess.eras == ("2018",)
    assert guess.conflicts == (("triggers", ("2017",)),)


def test_file_without_evidence_has_no_source():
    assert guess_era("a.root", ["Jet_pt"], [], SETTINGS).sources == ()


@pytest.mark.parametrize(
    ("location", "branches", "era_name", "expected"),
    [
        ("/store/mc/Run3Summer22EENanoAODv12/a.root", [MENU_2022], "2022", ["campaign, it is simulation of 2022EE"]),
        ("/store/mc/Run3Summer22EENanoAODv12/a.root", [MENU_2022], "2022EE", []),
        ("a.root", [MENU_2017], "2018", ["triggers, it is simulation of 2017"]),
        ("/data/2024/a.root", [MENU_2022], "2022", []),
        ("a.root", ["HLT_IsoTkMu24"], "2018", []),
        ("a.root", [MENU_2017], "samples", []),
    ],
)
def test_simulation_of_another_era_gets_a_note(location, branches, era_name, expected):
    notes = iter_era_conflicts(location, branches, SETTINGS.eras[era_name], era_name)
    assert [note.removeprefix("by its ").partition(", but")[0] for note in notes] == expected
