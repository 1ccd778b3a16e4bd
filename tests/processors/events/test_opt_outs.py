"""The `--set` option that an error gives for missing branches makes those branches unnecessary."""

import shlex

import pytest
import uproot

from configs import settings as settings_files
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from processors.channels import CHANNELS
from processors.samples.sample import Sample

CORRECTION_BRANCHES = (
    *("Electron_deltaEtaSC", "Electron_dxy", "Electron_dz", "Electron_r9", "Muon_pfRelIso04_all", "Muon_isPFcand"),
    *("Jet_puId", "Jet_muEF", "Jet_neHEF", "PV_npvs", "PV_z", "Photon_r9", "Photon_electronVeto"),
)


@pytest.fixture(scope="module")
def branch_names(shared_directory):
    """The branches of a real NanoAOD file of 2017."""
    with uproot.open(shared_directory / "public/nanoaod/ttH_M125_2017.root") as file:
        return frozenset(file["Events"].keys())


def resolve_branches(channel, year, available, assignments):
    settings = settings_files.load(None, assignments).select_channel(channel)
    sample = Sample.from_unresolved_metadata(DatasetMetadata(year=year), settings, default_is_mc=True)
    return CHANNELS[channel].resolve_branches(settings, sample, "a.root", available)


def get_suggested_assignments(channel, year, available, assignments, *, match):
    with pytest.raises(UserError, match=match) as error:
        resolve_branches(channel, year, available, assignments)
    return shlex.split(str(error.value).rpartition("--set ")[2])


@pytest.mark.parametrize("channel", ["dilepton", "diphoton"])
@pytest.mark.parametrize("year", ["2017", "2022"])
@pytest.mark.parametrize("missing_names", [CORRECTION_BRANCHES, ("Electron_deltaEtaSC", "Jet_puId")])
def test_one_option_covers_all_missing_branches(branch_names, channel, year, missing_names):
    available = branch_names.difference(missing_names)
    given = ["corrections.off=[pileup]"]
    suggested = get_suggested_assignments(channel, year, available, given, match="has no branch")
    sources = resolve_branches(channel, year, available, [*given, *suggested]).sources
    assert "Pileup_nTrueInt" not in sources
    assert "Jet_rawFactor" in sources


def test_option_removes_the_trigger_requirement(branch_names):
    available = {name for name in branch_names if not name.startswith("HLT_")}
    suggested = get_suggested_assignments("dilepton", "2017", available, [], match="has none of HLT_IsoMu27")
    assert "Flag_goodVertices" in resolve_branches("dilepton", "2017", available, suggested).sources


def test_puppi_jets_are_refused_the_corrections_of_chs_jets(branch_names):
    available = branch_names - {"Jet_puId"} | {"PFMET_pt"}
    given = ["corrections.off=[jet_veto,pileup_jet_id]"]
    suggested = get_suggested_assignments("dilepton", "2017", available, given, match="NanoAOD v15, which has PUPPI")
    assert "Jet_rawFactor" not in resolve_branches("dilepton", "2017", available, suggested).sources
