"""Tests of the diphoton channel's default triggers and objects in CMS eras."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from configs.errors import UserError
from configs.metadata import DatasetMetadata
from configs.settings import Settings
from processors import preselection
from processors.corrections.correction_plan import CorrectionPlan
from processors.event_tables import ASSIGNMENTS_COLUMN
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.skims import conditions
from tests.processors.diphoton.cms_events import EVENT_COUNT, DiphotonChunk, read_signal_branches

TRIGGER_2016 = "HLT_Diphoton30_18_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90"
TRIGGER = "HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90"
STREAMS = {
    "2016preVFP": ("DoubleEG", TRIGGER_2016),
    "2016postVFP": ("DoubleEG", TRIGGER_2016),
    "2017": ("DoubleEG", TRIGGER),
} | dict.fromkeys(("2018", "2022", "2022EE", "2023", "2023BPix", "2024"), ("EGamma", TRIGGER))


def create_plan(settings, year):
    sample = Sample.from_unresolved_metadata(DatasetMetadata(year=year), settings, default_is_mc=True)
    return CorrectionPlan.from_sample(settings, sample, uses_photons=settings.channel == "diphoton")


def drop_branches(*names):
    return {name: values for name, values in read_signal_branches().items() if name not in names}


@pytest.mark.parametrize("year", STREAMS)
@pytest.mark.parametrize("is_mc", [True, False])
def test_only_diphoton_triggers_accept_events(year, is_mc):
    stream, path = STREAMS[year]
    has_fired = np.arange(EVENT_COUNT) % 3 == 0
    branches = read_signal_branches() | {TRIGGER_2016: ~has_fired, TRIGGER: ~has_fired, path: has_fired}
    branches[TRIGGER.replace("Mass90", "Mass95")] = np.zeros(EVENT_COUNT, bool)
    chunk = DiphotonChunk.from_branches(branches, year=year, isMC=is_mc, primaryDataset=stream)
    selection = EventSelection(np.ones(EVENT_COUNT))
    era = chunk.processor.settings.get_era(year)
    preselection.apply_preselection(chunk.events, era, chunk.sample, None, selection)
    np.testing.assert_array_equal(selection.rows_by_step["trigger"], np.flatnonzero(has_fired))


@pytest.mark.parametrize("year", ["2018", "2022"])
def test_lepton_trigger_factor_applies_only_with_lepton_triggers(year):
    settings = Settings(channel="diphoton")
    assert "trigger" not in create_plan(settings, year)
    lepton_era = settings.eras[year].model_copy(update={"diphoton_streams": {}})
    assert "trigger" in create_plan(settings.model_copy(update={"eras": {year: lepton_era}}), year)


def test_lepton_stream_is_refused():
    with pytest.raises(UserError, match=r"'SingleMuon' is none of EGamma.*eras\.2018\.diphoton_streams"):
        DiphotonChunk.from_branches(read_signal_branches(), year="2018", isMC=False, primaryDataset="SingleMuon")


def test_fileset_of_another_channel_is_refused():
    with pytest.raises(UserError, match="lists SingleMuon, which the diphoton channel does not use"):
        DiphotonChunk.from_branches(read_signal_branches(), year="2018", streams=["SingleMuon", "EGamma"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((TRIGGER, TRIGGER.replace("Mass90", "Mass95")), r"eras\.2022\.diphoton_streams"),
        (("Photon_superclusterEta", "PV_z"), r"PV_z.*photon\.supercluster=false"),
        (("Photon_electronVeto",), r"corrections\.off=\[.*photon_electron_veto\]"),
    ],
)
def test_missing_branch_is_refused(names, message):
    with pytest.raises(UserError, match=message):
        DiphotonChunk.from_branches(drop_branches(*names), corrections=["photon_electron_veto"], year="2022")


def test_photon_acceptance_is_by_supercluster():
    branches = read_signal_branches()
    branches = branches | {"Photon_pfRelIso03_all": branches["Photon_pt"] * 0 + 0.5}
    chunk = DiphotonChunk.from_branches(branches, year="2022")
    photons = chunk.processor.bind_era("2022").select_photons(chunk.events, np.arange(EVENT_COUNT))

    def select_by(eta):
        is_inside = (abs(eta) < 1.4442) | ((abs(eta) > 1.566) & (abs(eta) < 2.5))
        passes = is_inside & (branches["Photon_cutBased"] >= 3) & branches["Photon_electronVeto"]
        return ak.flatten(branches["Photon_pt"][passes]).to_list()

    assert photons["pt"].tolist() == select_by(branches["Photon_superclusterEta"]) != select_by(branches["Photon_eta"])


@pytest.mark.parametrize(("year", "is_vetoed"), [("2017", False), ("2018", True)])
def test_hem_region_is_vetoed_in_2018(year, is_vetoed):
    ones = ak.ones_like(read_signal_branches()["Photon_pt"])
    # The first point is inside, and each other one is beyond one edge.
    points = [(-1.35, -1.2), (-1.25, -1.2), (1.35, -1.2), (-2.0, -1.6), (-2.0, -0.85)]
    eta, phi = np.array(points, np.float32)[np.arange(EVENT_COUNT) % len(points)].T
    branches = read_signal_branches() | {"Photon_superclusterEta": ones * eta, "Photon_phi": ones * phi}
    chunk = DiphotonChunk.from_branches(branches, year=year)
    photons = chunk.processor.bind_era(year).select_photons(chunk.events, np.arange(EVENT_COUNT))
    assert set(photons.event_index % len(points)) == set(range(int(is_vetoed), len(points)))


def test_selected_photons_are_on_trigger_plateau():
    branches = read_signal_branches()
    scale = np.linspace(0.3, 1.0, EVENT_COUNT, dtype=np.float32)
    objects, selection = DiphotonChunk.from_branches(
        branches | {"Photon_pt": branches["Photon_pt"] * scale}, year="2022"
    ).select_objects()
    pt, eta, phi = (objects.photons[field].reshape(-1, 2).T for field in ("pt", "eta", "phi"))
    mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
    assert 10 < len(objects) < len(selection.rows_by_step["two photons"]) - 10
    assert pt[0].min() > 35
    assert pt[1].min() > 25
    assert 100 < mass.min() < 105


@pytest.mark.parametrize(("delta_phi", "is_counted"), [(0.19, False), (0.21, True)])
def test_electron_at_photon_is_not_counted(delta_phi, is_counted):
    branches = dict(read_signal_branches())
    ones = ak.ones_like(branches["Photon_pt"])
    branches |= {"Photon_eta": ones, "Photon_superclusterEta": ones, "Photon_phi": ones}
    ones = ak.ones_like(branches["Electron_pt"])
    branches |= {"Electron_eta": ones, "Electron_phi": ones + delta_phi}
    objects, _ = DiphotonChunk.from_branches(
        branches, "diphoton.selection.diphoton_mass=0", year="2022"
    ).select_objects()
    assert (objects.leptons["flavour"] == 13).sum() > 20
    assert (objects.leptons["flavour"] == 11).any() == is_counted


@pytest.mark.slow
@pytest.mark.parametrize(("year", "tracker_eta"), [("2016postVFP", 2.4), ("2022", 2.5)])
def test_b_tags_are_inside_tracker(year, tracker_eta):
    branches = read_signal_branches()
    is_forward = abs(branches["Jet_eta"]) >= tracker_eta

    def reconstruct_events(forward_score):
        scores = ak.where(is_forward, np.float32(forward_score), branches["Jet_btagDeepFlavB"])
        chunk = DiphotonChunk.from_branches(branches | {"Jet_btagDeepFlavB": scores}, year=year)
        objects, selection = chunk.select_objects()
        assert (np.abs(objects.jets["eta"]) > tracker_eta).sum() > 10
        with_truth = False
        return chunk.processor.bind_era(year).reconstruct_events(objects, chunk.sample, selection, with_truth)

    tagged = reconstruct_events(0.99)
    untagged = reconstruct_events(0.0)
    assert len(tagged.event_indices) > 5
    np.testing.assert_array_equal(tagged.event_indices, untagged.event_indices)
    np.testing.assert_equal(tagged.columns[ASSIGNMENTS_COLUMN].columns, untagged.columns[ASSIGNMENTS_COLUMN].columns)


@pytest.mark.parametrize(
    ("assignment", "is_looser"),
    [
        ("photon.isolation=0.1", False),
        ("photon.gap=[1.4, 1.6]", False),
        ("leading_photon_pt=0", False),
        ("photon.gap=null", True),
        ("photon.supercluster=false", True),
        ("photon.pt=20", True),
    ],
)
def test_skim_refuses_looser_photon_cuts(assignment, is_looser):
    def describe_analysis(*assignments):
        chunk = DiphotonChunk.from_branches(read_signal_branches(), *assignments, year="2022")
        processor = chunk.processor
        mapping = chunk.events.branch_mapping
        return conditions.describe_analysis(processor.channel, processor.settings, chunk.sample, mapping)

    skim = describe_analysis()
    analysis = describe_analysis(f"diphoton.selection.{assignment}")
    settings = Settings(channel="diphoton")
    assert bool(list(conditions.iter_looser_conditions(skim, analysis, settings))) == is_looser
    other_triggers = replace(skim, triggers=("HLT_DoublePhoton70",))
    assert "eras.2022.diphoton_streams" in next(conditions.iter_looser_conditions(skim, other_triggers, settings))
