"""The jet energy scale and resolution of every era, and their effect on the stored MET."""

import math
from collections import Counter
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from configs.errors import UserError
from processors.corrections import jes_sources
from processors.corrections import jets as jet_corrections
from processors.corrections.jets import ResolutionFactor
from tests.processors.corrections import coffea_jets
from tests.processors.corrections.cms_eras import EraEvents, list_object_values, load_correction_set
from tests.processors.corrections.jet_eras import (
    JET_NAMES,
    RUN_2_ERAS,
    JetEvents,
    evaluate_by_name,
    read_real_branches,
)
from tests.processors.corrections.small_tables import write_corrections
from tools import nanoaod
from tools.example_corrections import build_binning, build_category, build_correction


@pytest.fixture(scope="module", params=JET_NAMES)
def year(request):
    return request.param


@pytest.fixture(scope="module")
def branches(cms_branches):
    """Events whose jets and pileup density are inside all tables."""
    is_covered = (cms_branches["Rho_fixedGridRhoFastjetAll"] < 40) & ak.all(abs(cms_branches["Jet_eta"]) < 4.69, axis=1)
    return nanoaod.take_events(cms_branches, np.flatnonzero(is_covered)[:40])


def find_generator_pt(record, jet_index, pt, resolution):
    index = record["Jet_genJetIdx"][jet_index]
    if not 0 <= index < len(record["GenJet_pt"]):
        return -1.0
    matches_eta = abs(record["GenJet_eta"][index] - record["Jet_eta"][jet_index]) < 0.2
    matches_pt = abs(pt - record["GenJet_pt"][index]) < 3 * resolution * pt
    return record["GenJet_pt"][index] if matches_eta and matches_pt else -1.0


def compute_scaled_pt(table, record, jet_index):
    raw_fraction = 1 - record["Jet_rawFactor"][jet_index]
    scale = evaluate_by_name(
        table,
        JetA=record["Jet_area"][jet_index],
        JetEta=record["Jet_eta"][jet_index],
        JetPhi=record["Jet_phi"][jet_index],
        JetPt=record["Jet_pt"][jet_index] * raw_fraction,
        Rho=record["Rho_fixedGridRhoFastjetAll"],
        run=float(record["run"]),
    )
    return record["Jet_pt"][jet_index] * (raw_fraction * scale)


def compute_jet_pt(era: JetEvents, year, record, jet_index):
    """Return one jet's corrected pT by shift, and whether it has a matching generator jet."""
    tables = era.load_file("jet_jerc")
    smearing = load_correction_set(era.pog_directory / "jer_smear.json.gz")["JERSmear"]
    rho = record["Rho_fixedGridRhoFastjetAll"]
    eta = record["Jet_eta"][jet_index]
    pt = compute_scaled_pt(tables[f"{era.names.jec}_MC_L1L2L3Res_{era.jet_type}"], record, jet_index)
    resolution = tables[f"{era.names.jer}_MC_PtResolution_{era.jet_type}"].evaluate(eta, pt, rho)
    generator_pt = find_generator_pt(record, jet_index, pt, resolution)
    pt_by_shift = {}
    for shift, key in ((None, "nom"), (f"jer_{year}Up", "up"), (f"jer_{year}Down", "down")):
        factor_table = tables[f"{era.names.jer}_MC_ScaleFactor_{era.jet_type}"]
        scale_factor = evaluate_by_name(factor_table, JetEta=eta, JetPt=pt, systematic=key)
        smearing_factor = smearing.evaluate(pt, eta, generator_pt, rho, record["event"], resolution, scale_factor)
        pt_by_shift[shift] = pt * max(smearing_factor, 0.01)
    uncertainty = tables[f"{era.names.jec}_MC_Total_{era.jet_type}"].evaluate(eta, pt)
    pt_by_shift[f"jes_{year}Up"] = pt_by_shift[None] * (1 + uncertainty)
    pt_by_shift[f"jes_{year}Down"] = pt_by_shift[None] * (1 - uncertainty)
    return pt_by_shift, generator_pt > 0


def compute_type1_met(record, corrected_pts, lepton_directions):
    met = record["MET_pt"] * np.exp(1j * record["MET_phi"])
    for index, pt in enumerate(corrected_pts):
        non_muon_fraction = 1 - record["Jet_muonSubtrFactor"][index]
        em_fraction = record["Jet_chEmEF"][index] + record["Jet_neEmEF"][index]
        phi = record["Jet_phi"][index]
        is_isolated = all(
            math.hypot(record["Jet_eta"][index] - lepton_eta, math.remainder(phi - lepton_phi, math.tau)) > 0.4
            for lepton_eta, lepton_phi in lepton_directions
        )
        if is_isolated and pt * non_muon_fraction > 15 and em_fraction < 0.9:
            met -= (pt - record["Jet_pt"][index]) * non_muon_fraction * np.exp(1j * phi)
    return [met.real, met.imag]


@pytest.mark.slow
def test_simulated_jets_match_correctionlib(shared_directory, branches, year):
    era = JetEvents(shared_directory, year, branches, "jet_scale jet_resolution")
    era.objects = replace(era.objects, leptons=era.objects.events.get_collection("Muon"))
    objects_by_shift = era.correct_objects()
    assert len(objects_by_shift) == 5
    match_counts = Counter()
    for event_index, record in enumerate(era.records):
        results = [compute_jet_pt(era, year, record, jet_index) for jet_index in range(len(record["Jet_pt"]))]
        match_counts.update(is_matched for _, is_matched in results)
        lepton_directions = list_object_values(era.objects.leptons, event_index, "eta", "phi")
        for shift, objects in objects_by_shift.items():
            expected_pts = [pt_by_shift[shift] for pt_by_shift, _ in results]
            np.testing.assert_allclose(
                objects.jets["pt"][objects.jets.event_index == event_index], expected_pts, rtol=1e-9
            )
            expected_met = compute_type1_met(record, expected_pts, lepton_directions)
            np.testing.assert_allclose(objects.met[:, event_index], expected_met, atol=1e-4)
    assert min(match_counts[True], match_counts[False]) > 50
    pt = {shift: objects.jets["pt"] for shift, objects in objects_by_shift.items()}
    assert (pt[f"jes_{year}Up"] > pt[None]).all()
    assert (pt[f"jes_{year}Down"] < pt[None]).all()
    generator_pt = objects_by_shift[None].jets["generatorPt"]
    up, nominal, down = (
        np.std((pt[shift] / generator_pt)[generator_pt > 0]) for shift in (f"jer_{year}Up", None, f"jer_{year}Down")
    )
    assert up > nominal > down


@pytest.mark.slow
def test_each_period_selects_its_correction(shared_directory, branches, year):
    era = JetEvents(shared_directory, year, branches, "")
    for period, tag in JET_NAMES[year].data.items():
        pattern = jet_corrections.find_scale_name(era.files, era.settings.eras[year].jet_energy, year, period)
        assert era.files.resolve_name("jet_jerc.json.gz", pattern) == f"{tag}_DATA_L1L2L3Res_{era.jet_type}"


# These eras have every combination of inputs: without φ, with it, and with the run number too.
@pytest.mark.slow
@pytest.mark.parametrize("year", ["2018", "2023BPix", "2024"])
def test_data_jets_match_correctionlib(shared_directory, branches, year):
    branches = nanoaod.take_events(branches, slice(5)) | {"run": np.full(5, JET_NAMES[year].run, np.uint32)}
    period, tag = list(JET_NAMES[year].data.items())[-1]
    era = JetEvents(shared_directory, year, branches, "jet_scale jet_resolution", isMC=False, era=period)
    table = era.load_file("jet_jerc")[f"{tag}_DATA_L1L2L3Res_{era.jet_type}"]
    expected = [
        compute_scaled_pt(table, record, index) for record in era.records for index in range(len(record["Jet_pt"]))
    ]
    (objects,) = era.correct_objects().values()
    np.testing.assert_allclose(objects.jets["pt"], expected, rtol=1e-9)


@pytest.mark.slow
def test_jes_sources_match_correctionlib(shared_directory, branches, year):
    era = JetEvents(shared_directory, year, branches, "jet_scale", "systematics.split_jes=true")
    objects_by_shift = era.correct_objects()
    jets = objects_by_shift[None].jets
    spec = era.settings.eras[year].jet_energy

    def evaluate_source(name):
        table = era.load_file("jet_jerc")[f"{era.names.jec}_MC_{name}_{era.jet_type}"]
        return np.array([table.evaluate(*row) for row in zip(jets["eta"].tolist(), jets["pt"].tolist(), strict=True)])

    period = year[:4] if year in RUN_2_ERAS else year
    sources = ["Absolute", "BBEC1", "EC2", "HF", "FlavorQCD", "RelativeBal"]
    sources += [f"{name}_{period}" for name in ("Absolute", "BBEC1", "EC2", "HF", "RelativeSample")]
    assert len(objects_by_shift) == 1 + 2 * len(sources)
    squared_sum = 0
    for source in sources:
        parts = [evaluate_source(name.split("_")[-2]) for name in jes_sources.list_component_names(spec, source)]
        expected = parts[0] if len(parts) == 1 else np.linalg.norm(parts, axis=0)
        if year in RUN_2_ERAS:
            # These files have both sets, and thereby confirm the grouping.
            np.testing.assert_allclose(expected, evaluate_source(f"Regrouped_{source}"), atol=1e-3)
            expected = evaluate_source(f"Regrouped_{source}")
        assert expected.any()
        np.testing.assert_allclose(objects_by_shift[f"jes_{source}Up"].jets["pt"], jets["pt"] * (1 + expected))
        np.testing.assert_allclose(objects_by_shift[f"jes_{source}Down"].jets["pt"], jets["pt"] * (1 - expected))
        squared_sum += expected**2
    # A missing or repeated source would break the sum in quadrature.
    assert np.median(np.abs(np.sqrt(squared_sum) / evaluate_source("Total") - 1)) < 0.01


@pytest.mark.slow
def test_real_jets_match_coffea(shared_directory):
    branches = read_real_branches(shared_directory, "nano_tt_v12")
    scaled = JetEvents(shared_directory, "2022", branches, "jet_scale")
    expected = coffea_jets.build_jets(scaled, branches, with_smearing=False)
    actual = scaled.correct_objects()
    for shift, jets in (
        (None, expected),
        ("jes_2022Up", expected.JES_Total.up),
        ("jes_2022Down", expected.JES_Total.down),
    ):
        np.testing.assert_allclose(actual[shift].jets["pt"], ak.flatten(jets.pt), rtol=1e-6)
        np.testing.assert_allclose(actual[shift].jets["mass"], ak.flatten(jets.mass), rtol=1e-6)
    smeared = JetEvents(shared_directory, "2022", branches, "jet_scale jet_resolution")
    expected = coffea_jets.build_jets(smeared, branches, with_smearing=True)
    actual = smeared.correct_objects()
    # The other jets are smeared with different random numbers.
    is_matched = actual[None].jets["generatorPt"] > 0
    assert is_matched.mean() > 0.8
    for shift, jets in ((None, expected), ("jer_2022Up", expected.JER.up), ("jer_2022Down", expected.JER.down)):
        np.testing.assert_allclose(actual[shift].jets["pt"][is_matched], ak.flatten(jets.pt)[is_matched], rtol=1e-6)


@pytest.mark.slow
def test_unclustered_shift_matches_stored_branches(era: EraEvents):
    objects_by_shift = era.corrections.correct_objects(era.objects, True, Counter())
    displacement = objects_by_shift[f"unclustered_{era.year}Down"].met - objects_by_shift[None].met
    if era.year == "2018":
        expected = [[-record[f"MET_MetUnclustEnUpDelta{axis}"] for record in era.records] for axis in "XY"]
    else:
        expected = -0.03 * era.objects.met
    np.testing.assert_allclose(displacement, expected, atol=1e-4)


@pytest.mark.slow
def test_rescaling_jet_along_x_lowers_met_x(era: EraEvents):
    event = era.objects.take_events(np.array([0]))
    first_jet = event.jets.filter(np.arange(len(event.jets)) == 0)
    jet = first_jet.with_fields(pt=np.array([100.0]), phi=np.zeros(1), muonSubtrFactor=np.zeros(1))
    rescaled = jet_corrections.rescale_jets(replace(event, jets=jet), np.array([1.05]), np.array([True]))
    np.testing.assert_allclose(rescaled.met - event.met, [[-5], [0]], atol=1e-9)


@pytest.mark.slow
def test_rescaling_by_one_changes_nothing(era: EraEvents):
    jet_count = len(era.objects.jets)
    rescaled = jet_corrections.rescale_jets(era.objects, np.ones(jet_count), np.ones(jet_count, bool))
    np.testing.assert_equal(rescaled.met, era.objects.met)
    np.testing.assert_equal(rescaled.met_pt, era.objects.met_pt)
    np.testing.assert_equal(rescaled.jets["pt"], era.objects.jets["pt"])


def test_resolution_factor_reads_separate_uncertainty(tmp_path):
    scale_factor = build_correction("JR_ScaleFactor_AK4", "JetPt", build_binning("JetPt", [0, 1000], [1.2]))
    uncertainty = build_correction("JR_SFUncertainty_AK4", "JetPt", build_binning("JetPt", [0, 1000], [0.1]))
    files = write_corrections(tmp_path, scale_factor, uncertainty)
    factor = ResolutionFactor.load(files, "table.json", "JR_ScaleFactor_AK4", with_variations=True)
    actual = [factor(lambda _: np.array([50.0]), key).item() for key in ("nom", "up", "down")]
    assert actual == pytest.approx([1.2, 1.32, 1.08])


def test_resolution_factor_without_uncertainty_is_refused(tmp_path):
    files = write_corrections(
        tmp_path, build_correction("JR_ScaleFactor_AK4", "JetPt", build_binning("JetPt", [0, 1000], [1.2]))
    )
    with pytest.raises(UserError, match="no matching SFUncertainty"):
        ResolutionFactor.load(files, "table.json", "JR_ScaleFactor_AK4", with_variations=True)


def build_flat_correction(name, value):
    return build_correction(name, "JetPt", build_binning("JetPt", [0, 9000], [value]))


def build_keyed_factor(**factors):
    nodes = {key: build_binning("JetPt", [0, 9000], [factor]) for key, factor in factors.items()}
    return build_correction("JR_ScaleFactor_AK4", "JetPt systematic", build_category(nodes))


@pytest.mark.parametrize(
    "corrections",
    [
        [build_keyed_factor(nom=1.2, up=1.3, down=1.2)],
        [build_flat_correction("JR_ScaleFactor_AK4", 1.2), build_flat_correction("JR_SFUncertainty_AK4", 0)],
    ],
)
def test_resolution_variation_without_effect_is_refused(tmp_path, corrections):
    files = write_corrections(tmp_path, *corrections)
    with pytest.raises(UserError, match="equals the nominal value"):
        ResolutionFactor.load(files, "table.json", "JR_ScaleFactor_AK4", with_variations=True)


def test_separate_uncertainty_takes_precedence_over_keys(tmp_path):
    files = write_corrections(tmp_path, build_keyed_factor(nom=1.2), build_flat_correction("JR_SFUncertainty_AK4", 0.1))
    factor = ResolutionFactor.load(files, "table.json", "JR_Scale*", with_variations=True)
    assert factor(lambda _: np.array([50.0]), "up").item() == pytest.approx(1.32)


def build_2023_events(shared_directory, branches, directory, corrections, *assignments, **metadata):
    settings = ("eras.2023.jet_energy.file=table.json", "eras.2023.jet_energy.rebuild_met=false", *assignments)
    files = write_corrections(directory, *corrections)
    return JetEvents(shared_directory, "2023", branches, "jet_scale", *settings, files=files, **metadata)


@pytest.mark.parametrize("period", ["C", "Cv4", None])
def test_data_correction_by_run_needs_no_period(shared_directory, branches, tmp_path, period):
    node = build_binning("run", [367000, 368000, 369000], [1.1, 1.2])
    corrections = [build_correction("Summer23Prompt23_V9_DATA_L1L2L3Res_AK4PFPuppi", "run", node)]
    branches = nanoaod.take_events(branches, slice(2)) | {"run": np.array([367999, 368000], np.uint32)}
    era = build_2023_events(shared_directory, branches, tmp_path, corrections, isMC=False, era=period)
    jets = era.objects.jets
    expected = jets["pt"] * (1 - jets["rawFactor"]) * np.array([1.1, 1.2])[jets.event_index]
    np.testing.assert_allclose(era.correct_objects()[None].jets["pt"], expected, rtol=1e-6)


def test_ambiguous_period_is_refused(shared_directory, branches, tmp_path):
    corrections = [build_flat_correction("Summer23Prompt23_RunCv4_V1_DATA_L1L2L3Res_AK4PFPuppi", 1.1)]
    with pytest.raises(UserError, match=r"'C' is none of .*Cv123, Cv4"):
        build_2023_events(shared_directory, branches, tmp_path, corrections, isMC=False, era="C")


def test_zero_jes_uncertainty_is_refused(shared_directory, branches, tmp_path):
    corrections = [build_flat_correction("Summer23Prompt23_V9_MC_Total_AK4PFPuppi", 0)]
    with pytest.raises(UserError, match="jes would have no effect"):
        build_2023_events(shared_directory, branches, tmp_path, corrections)


def test_listed_sources_replace_regrouped_ones(shared_directory, branches, tmp_path):
    corrections = [
        build_flat_correction("Summer23Prompt23_V9_MC_L1L2L3Res_AK4PFPuppi", 1),
        build_flat_correction("flavour", 0.01),
    ]
    assignments = ("systematics.split_jes=true", "eras.2023.jet_energy.sources={FlavorQCD: flavour}")
    era = build_2023_events(shared_directory, branches, tmp_path, corrections, *assignments)
    assert list(era.corrections.shifts) == ["jes_FlavorQCDUp", "jes_FlavorQCDDown"]
