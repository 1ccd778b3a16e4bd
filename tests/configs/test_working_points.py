"""Working points by name: their thresholds, their branches and their scale factors."""

from collections import Counter

import numpy as np
import pytest

from configs import settings
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from configs.working_points import B_TAG_ABBREVIATIONS
from processors.channels import DILEPTON, DIPHOTON
from processors.corrections.correction_plan import CorrectionPlan
from processors.samples.sample import Sample
from tests.processors import event_files
from tests.processors.corrections.cms_eras import TABLE_NAMES, EraEvents, load_correction_set
from tools import nanoaod


def test_names_give_the_same_settings_as_numbers():
    def load_selection(electron, tau, jet):
        selection = f"{{electron: {{id: {electron}}}, tau: {{id: {tau}}}, jet: {{id: {jet}}}}}"
        return settings.load(None, [f"dilepton.selection={selection}"]).dilepton.selection

    assert load_selection("Medium", "VVTight", "TightLeptonVeto") == load_selection(3, 8, 6)
    assert settings.load(None, ["diphoton.selection.photon.id=loose"]).diphoton.selection.photon.id == 1


@pytest.mark.parametrize("assignment", ["electron.id=tigth", "electron.id=5", "jet.id=8", "b_tag=1.5", "b_tag=nan"])
def test_unknown_working_point_is_rejected(assignment):
    with pytest.raises(UserError, match=assignment.partition("=")[0]):
        settings.load(None, [f"dilepton.selection.{assignment}"])


@pytest.mark.slow
@pytest.mark.parametrize("year", TABLE_NAMES)
def test_b_tag_thresholds_match_correction_file(shared_directory, year):
    corrections = load_correction_set(
        shared_directory / "public/pog" / TABLE_NAMES[year].directory / "btagging.json.gz"
    )
    for tagger_name, tagger in settings.Settings().eras[year].taggers.items():
        for abbreviation in list(B_TAG_ABBREVIATIONS.values())[: 3 if year == "2018" else 5]:
            assignments = [f"eras.{year}.tagger={tagger_name}", f"dilepton.selection.b_tag={abbreviation.upper()}"]
            expected = corrections[f"{tagger.prefix}_wp_values"].evaluate(abbreviation.upper())
            assert DILEPTON.get_b_tag_threshold(settings.load(None, assignments), year) == expected


def test_working_point_that_tagger_lacks_is_rejected():
    with pytest.raises(UserError, match="DeepJet of era '2018' has no working point 'extra_tight'"):
        DILEPTON.get_b_tag_threshold(settings.load(None, ["dilepton.selection.b_tag=XT"]), "2018")


def test_working_point_without_scale_factor_needs_a_decision():
    def create_plan(*assignments):
        loaded = settings.load(None, ["dilepton.selection.muon.id=medium", *assignments])
        sample = Sample.from_unresolved_metadata(DatasetMetadata(year="2018"), loaded, default_is_mc=True)
        return CorrectionPlan.from_sample(loaded, sample, uses_photons=False)

    with pytest.raises(UserError, match=r"eras\.2018\.muon_trigger has no scale factor"):
        create_plan()
    assert "trigger" not in create_plan("corrections.off=[trigger]")
    assert "IdTight" in create_plan("eras.2018.muon_trigger.by_id.medium={}").era.muon_trigger.name


def test_mva_photon_id_reads_its_flag():
    loaded = settings.load(None, ["diphoton.selection.photon.id=WP90"])
    sample = Sample.from_unresolved_metadata(DatasetMetadata(), loaded, default_is_mc=True)
    available = list(event_files.read_signal("diphoton"))
    with pytest.raises(UserError, match="no branch Photon_mvaID_WP90"):
        DIPHOTON.resolve_branches(loaded, sample, "test", available)
    mapping = DIPHOTON.resolve_branches(loaded, sample, "test", [*available, "Photon_mvaID_WP90"])
    assert mapping.sources["Photon_id"].branches == ("Photon_mvaID_WP90",)


@pytest.mark.slow
def test_selection_and_scale_factors_follow_lepton_ids(shared_directory):
    branches = nanoaod.add_cms_branches(event_files.read_signal())
    branches["Muon_mediumId"] = branches["Muon_phi"] > -2
    branches["Electron_mvaIso_WP80"] = branches["Electron_phi"] < 2
    assignments = (
        "dilepton.selection={muon: {id: medium}, electron: {id: wp80}}",
        "corrections.off=[b_tagging, jet_scale, jet_resolution, jet_veto, jet_id]",
    )
    era = EraEvents(shared_directory, "2022", branches, *assignments)
    leptons = era.objects.leptons
    is_muon = leptons["flavour"] == 13
    assert leptons["phi"][is_muon].min() > -2 > leptons["phi"][~is_muon].min()
    assert leptons["phi"][is_muon].max() > 2 > leptons["phi"][~is_muon].max()
    eta, pt = (leptons[field].astype(float) for field in ("clusterEta", "pt"))
    electron_table = era.load_file("electron")["Electron-ID-SF"]
    muon_table = era.load_file("muon_Z")["NUM_MediumID_DEN_TrackerMuons"]
    expected_factors = {
        "electron_id": np.where(is_muon, 1, electron_table.evaluate("2022Re-recoBCD", "sf", "wp80iso", eta, pt)),
        "muon_id": np.where(is_muon, muon_table.evaluate(np.clip(eta, -2.399, 2.399), pt, "nominal"), 1),
    }
    for name, factors in expected_factors.items():
        actual = era.corrections.factors[name].evaluate(era.objects, Counter(), with_variations=False)[0]
        np.testing.assert_allclose(actual, factors.reshape(-1, 2).prod(axis=1), rtol=1e-12)
