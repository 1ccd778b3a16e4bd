"""Tests of the photons' scale factors and energy corrections, against plain loops over correctionlib."""

import gzip
import json
import math
from collections import Counter
from functools import cache

import awkward as ak
import numpy as np
import pytest

from configs.errors import UserError
from processors.events.event_objects import EventObjects
from processors.events.objects import ObjectCollection
from tests.processors.corrections.cms_eras import list_object_values, load_correction_set
from tests.processors.diphoton.cms_events import EVENT_COUNT, PHOTON_CORRECTIONS, DiphotonChunk, read_signal_branches

pytestmark = pytest.mark.slow

# By era: its directory, the year in photon.json.gz, the suffix in photonSS_EtDependent.json.gz, and one of its runs.
RUN_2 = {year: (f"{year}_UL", year, None, 1) for year in ("2016preVFP", "2016postVFP", "2017", "2018")}
RUN_3 = {
    "2022": ("2022_Summer22", "2022Re-recoBCD", "2022preEE", 357100),
    "2022EE": ("2022_Summer22EE", "2022Re-recoE+PromptFG", "2022postEE", 360393),
    "2023": ("2023_Summer23", "2023PromptC", "2023preBPIX", 367500),
    "2023BPix": ("2023_Summer23BPix", "2023PromptD", "2023postBPIX", 370300),
}
ERAS = RUN_2 | RUN_3
FIELDS = ("pt", "clusterEta", "phi", "r9", "seedGain")


class EraPhotons:
    """One era's photon corrections, and the uncorrected photons that pass its cuts on all but pT."""

    def __init__(self, pog_directory, year, *assignments, is_mc=True, branches=None):
        self.directory = pog_directory / ERAS[year][0]
        branches = (branches or read_signal_branches()) | {"run": np.full(EVENT_COUNT, 1 if is_mc else ERAS[year][3])}
        certified = pog_directory.parent / "golden/Cert_Collisions2022_355100_362760_Golden.json"
        self.chunk = DiphotonChunk.from_branches(
            branches,
            f"corrections.folder={pog_directory}",
            *([] if is_mc else [f"eras.{year}.certified={certified}"]),
            *assignments,
            corrections=PHOTON_CORRECTIONS,
            year=year,
            isMC=is_mc,
            primaryDataset="DoubleEG",
        )
        self.corrections = self.chunk.processor.get_corrections(self.chunk.sample)
        rows = np.arange(EVENT_COUNT)
        photons = self.chunk.processor.bind_era(year).select_photons(self.chunk.events, rows)
        self.objects = EventObjects.from_events(
            self.chunk.events, rows, ObjectCollection.create_empty(EVENT_COUNT), photons.filter(photons["pt"] > 25)
        )
        self.diagnostic_counts = Counter()

    def load_file(self, name):
        return load_correction_set(self.directory / f"{name}.json.gz")

    def list_photons(self):
        return list(zip(*(self.objects.photons[field].tolist() for field in FIELDS), strict=True))

    def compute_pt_ratios(self):
        """Return each photon's corrected pT over its stored pT, by shift without the era's name."""
        corrected = self.corrections.correct_objects(self.objects, True, self.diagnostic_counts)
        return {
            self.corrections.shifts.get(shift): objects.photons["pt"] / self.objects.photons["pt"]
            for shift, objects in corrected.items()
        }


@pytest.fixture(scope="module")
def load_era(shared_directory):
    return cache(lambda *arguments, **options: EraPhotons(shared_directory / "public/pog", *arguments, **options))


def compute_expected_factors(era, year, key, id_point, veto_point):
    """Return each event's ID factor and electron-veto factor."""
    tables = era.load_file("photon")
    label = ERAS[year][1]
    factors = np.ones((2, EVENT_COUNT))
    for index in range(EVENT_COUNT):
        for pt, eta, phi, r9 in list_object_values(era.objects.photons, index, *FIELDS[:4]):
            if year in RUN_2:
                factors[0, index] *= tables["UL-Photon-ID-SF"].evaluate(label, key, id_point, eta, pt)
                ecal_part = "EBInc" if abs(eta) < 1.479 else "EEInc"
                factors[1, index] *= tables["UL-Photon-CSEV-SF"].evaluate(label, key, veto_point, ecal_part)
            else:
                inputs = (eta, pt, phi) if year.startswith("2023") else (eta, pt)
                factors[0, index] *= tables["Photon-ID-SF"].evaluate(label, key, id_point, *inputs)
                factors[1, index] *= tables["Photon-CSEV-SF"].evaluate(label, key, veto_point, eta, r9)
    return factors


def assert_factors_match_loop(era, year, id_point, veto_point):
    nominal = compute_expected_factors(era, year, "sf", id_point, veto_point)
    np.testing.assert_allclose(era.corrections.compute_object_factor(era.objects, Counter()), nominal.prod(axis=0))
    assert era.corrections.compute_event_factor(era.objects, Counter()) == 1
    variations = era.corrections.compute_weight_variations(era.objects, era.chunk.sample, Counter())
    has_photons = era.objects.photons.count_per_event() > 0
    assert has_photons.sum() > 200
    for direction, sign in (("Up", 1), ("Down", -1)):
        varied = compute_expected_factors(era, year, f"sf{direction.lower()}", id_point, veto_point)
        for name, ratio in zip(("photon_id", "photon_electron_veto"), varied / nominal, strict=True):
            np.testing.assert_allclose(variations.pop(f"{name}_{year}{direction}"), ratio)
            assert (sign * (ratio[has_photons] - 1) > 0).all()
    assert not variations


@pytest.mark.parametrize("year", ERAS)
def test_scale_factors_match_loop(load_era, year):
    assert_factors_match_loop(load_era(year), year, "Tight", "Tight")


@pytest.mark.parametrize(
    ("year", "id_point", "veto_point"),
    [("2017", "Loose", "Loose"), ("2018", "wp90", "MVA"), ("2022", "Medium", "Medium"), ("2023", "wp80", "MVA80")],
)
def test_scale_factors_follow_working_point(shared_directory, year, id_point, veto_point):
    passes = read_signal_branches()["Photon_cutBased"] >= 3
    branches = read_signal_branches() | {"Photon_mvaID_WP80": passes, "Photon_mvaID_WP90": passes}
    era = EraPhotons(
        shared_directory / "public/pog", year, f"diphoton.selection.photon.id={id_point}", branches=branches
    )
    assert_factors_match_loop(era, year, id_point, veto_point)


def test_veto_factor_needs_veto_cut(load_era):
    assert list(load_era("2018", "diphoton.selection.photon.electron_veto=false").corrections.factors) == ["photon_id"]


@pytest.mark.parametrize("year", RUN_3)
def test_data_scale_matches_loop(load_era, year):
    era = load_era(year, is_mc=False)
    _, _, suffix, run = ERAS[year]
    table = era.load_file("photonSS_EtDependent").compound[f"EGMScale_Compound_Pho_{suffix}"]
    expected = [
        table.evaluate("scale", float(run), eta, r9, abs(eta), pt, float(gain))
        for pt, eta, _, r9, gain in era.list_photons()
    ]
    ratios = era.compute_pt_ratios()
    assert list(ratios) == [None]
    np.testing.assert_allclose(ratios[None], expected, rtol=1e-12)
    assert np.std(expected) > 0.002
    assert not era.diagnostic_counts["photon_energy: outside its range"]


def assert_smearing_matches(ratios, width, width_error, scale_error):
    """Assert that one standard normal number for each photon explains the nominal factors and all shifts."""
    pulls = (ratios[None] - 1) / width
    assert abs(pulls.mean()) < 4 / math.sqrt(len(pulls))
    assert pulls.std() == pytest.approx(1, abs=0.12)
    assert min(width_error.min(), scale_error.min()) > 0
    for direction, sign in (("Up", 1), ("Down", -1)):
        expected = 1 + pulls * np.maximum(width + sign * width_error, 0)
        np.testing.assert_allclose(ratios[f"photon_smearing{direction}"], expected, rtol=1e-9)
        np.testing.assert_allclose(ratios[f"photon_scale{direction}"] / ratios[None], 1 + sign * scale_error, rtol=1e-9)


@pytest.mark.parametrize("year", RUN_3)
def test_smearing_matches_loop(load_era, year):
    era = load_era(year)
    table = era.load_file("photonSS_EtDependent")[f"EGMSmearAndSyst_PhoPTsplit_{ERAS[year][2]}"]
    expected = [
        np.array([table.evaluate(key, pt, r9, abs(eta)) for pt, eta, _, r9, _ in era.list_photons()])
        for key in ("smear", "esmear", "escale")
    ]
    assert_smearing_matches(era.compute_pt_ratios(), *expected)


def test_total_correction_file_matches_loop(load_era):
    assignment = "eras.2022.photon_energy={file: photonSS.json.gz, scale: Scale, smearing: Smearing}"
    era = load_era("2022", assignment)
    tables = era.load_file("photonSS")

    def evaluate_scale(key, run):
        photons = era.list_photons()
        return np.array([tables["Scale"].evaluate(key, gain, run, eta, r9, pt) for pt, eta, _, r9, gain in photons])

    widths = [
        np.array([tables["Smearing"].evaluate(key, eta, r9) for _, eta, _, r9, _ in era.list_photons()])
        for key in ("rho", "err_rho")
    ]
    assert_smearing_matches(era.compute_pt_ratios(), *widths, evaluate_scale("total_uncertainty", 1.0))
    data_ratios = load_era("2022", assignment, is_mc=False).compute_pt_ratios()
    np.testing.assert_allclose(data_ratios[None], evaluate_scale("total_correction", float(ERAS["2022"][3])))


@pytest.mark.parametrize("is_mc", [True, False])
def test_current_correction_names_are_found(load_era, tmp_path, is_mc):
    """CMS's current files name the two corrections `Scale` and `SmearAndSyst`."""
    era = load_era("2023", is_mc=is_mc)
    document = json.loads(gzip.decompress((era.directory / "photonSS_EtDependent.json.gz").read_bytes()))
    document["compound_corrections"][0]["name"] = "Scale"
    next(entry for entry in document["corrections"] if "Syst_PhoPTsplit" in entry["name"])["name"] = "SmearAndSyst"
    (tmp_path / "renamed.json").write_text(json.dumps(document))
    renamed = load_era("2023", f"eras.2023.photon_energy.file={tmp_path / 'renamed.json'}", is_mc=is_mc)
    np.testing.assert_equal(renamed.compute_pt_ratios(), era.compute_pt_ratios())


def test_scale_without_smearing_is_refused(load_era):
    with pytest.raises(UserError, match="needs both 'scale' and 'smearing'"):
        load_era("2023", "eras.2023.photon_energy.smearing=null")


@pytest.mark.parametrize("year", RUN_2)
def test_run_2_varies_stored_energies(load_era, year):
    era = load_era(year)
    ratios = era.compute_pt_ratios()
    photons = era.objects.photons
    energy = photons["pt"] * np.cosh(photons["eta"].astype(np.float64))
    np.testing.assert_array_equal(ratios[None], 1)
    for direction, scale in (("Up", 1.005), ("Down", 0.995)):
        np.testing.assert_allclose(ratios[f"photon_scale{direction}"], scale)
        energy_change = (ratios[f"photon_smearing{direction}"] - 1) * energy
        np.testing.assert_allclose(energy_change, -photons[f"dEsigma{direction}"], atol=1e-9)
    np.testing.assert_array_equal(load_era(year, is_mc=False).compute_pt_ratios()[None], 1)


def test_absent_stored_smearing_is_counted(shared_directory):
    branches = {name: values for name, values in read_signal_branches().items() if "dEsigma" not in name}
    era = EraPhotons(shared_directory / "public/pog", "2017", branches=branches)
    np.testing.assert_array_equal(era.compute_pt_ratios()["photon_smearingUp"], 1)
    key = "photon_smearing: no Photon_dEsigmaUp or Photon_dEsigmaDown, not varied"
    assert era.diagnostic_counts[key] == len(era.objects.photons)


def test_non_finite_stored_smearing_keeps_event(shared_directory):
    branches = read_signal_branches() | {"Photon_dEsigmaUp": ak.full_like(read_signal_branches()["Photon_pt"], np.nan)}
    era = EraPhotons(shared_directory / "public/pog", "2017", branches=branches)
    np.testing.assert_array_equal(era.compute_pt_ratios()["photon_smearingUp"], 1)
    assert len(era.chunk.select_objects()[1].rows_by_step["finite inputs"]) == EVENT_COUNT


@pytest.mark.parametrize("name", PHOTON_CORRECTIONS)
def test_2024_is_refused_without_files(shared_directory, name):
    assignment = f"corrections.folder={shared_directory / 'public/pog'}"
    chunk = DiphotonChunk.from_branches(read_signal_branches(), assignment, corrections=[name], year="2024")
    with pytest.raises(UserError, match=r"photon.*\.json\.gz.*corrections\.off"):
        chunk.processor.load_corrections(chunk.sample)
