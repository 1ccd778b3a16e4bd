"""The recomputed jet ID of Run 3, and the pileup jet ID of Run 2."""

from collections import Counter
from dataclasses import replace
from typing import get_args

import awkward as ak
import numpy as np
import pytest

from configs import settings as settings_files
from configs.corrections import CorrectionName
from configs.errors import UserError
from processors.dilepton.processor import DileptonProcessor
from processors.samples.sample import Sample
from processors.selection import EventSelection
from tests.processors.corrections.cms_eras import list_object_values
from tests.processors.corrections.jet_eras import (
    JET_NAMES,
    RUN_2_ERAS,
    JetEvents,
    evaluate_by_name,
    read_real_branches,
)

pytestmark = pytest.mark.slow

ID_FIELDS = ("eta", "chHEF", "neHEF", "chEmEF", "neEmEF", "muEF", "chMultiplicity", "neMultiplicity")


@pytest.fixture(scope="module")
def v15_branches(shared_directory):
    """Real jets. The sample has no prompt muons, so some jets are given a large muon fraction."""
    branches = read_real_branches(shared_directory, "nano_tt_v15")
    return branches | {"Jet_muEF": ak.where(branches["Jet_phi"] > 2, 0.85, branches["Jet_muEF"])}


def compute_expected_ids(era: JetEvents, branches):
    tables = era.load_file("jetid")
    ids = []
    for jet in ak.flatten(ak.zip({field: branches[f"Jet_{field}"] * 1.0 for field in ID_FIELDS})).to_list():
        jet["multiplicity"] = jet["chMultiplicity"] + jet["neMultiplicity"]
        is_tight = evaluate_by_name(tables["AK4PUPPI_Tight"], **jet)
        ids.append(int(2 * is_tight + 4 * evaluate_by_name(tables["AK4PUPPI_TightLeptonVeto"], **jet)))
    return ids


@pytest.mark.parametrize("year", [year for year in JET_NAMES if year not in RUN_2_ERAS])
def test_v15_id_matches_correctionlib(shared_directory, v15_branches, year):
    era = JetEvents(shared_directory, year, v15_branches, "jet_id")
    expected = compute_expected_ids(era, v15_branches)
    assert set(expected) == {0, 2, 6}
    assert era.correct_objects()[None].jets["id"].tolist() == expected
    # The ID that is computed without an era's file.
    assert era.objects.jets["id"].tolist() == expected


def test_v12_id_is_repaired(shared_directory, cms_branches):
    # Each row has η, the stored ID, neHEF, neEmEF, muEF, chEmEF and the correct ID.
    rows = [
        (1.0, 2, 0.5, 0.5, 0.1, 0.1, 6),
        (1.0, 0, 0.5, 0.5, 0.1, 0.1, 0),
        (-2.65, 6, 0.5, 0.5, 0.85, 0.1, 2),
        (1.0, 6, 0.5, 0.5, 0.1, 0.85, 2),
        (2.8, 6, 0.995, 0.0, 0.0, 0.0, 0),
        (-2.8, 2, 0.5, 0.5, 0.85, 0.0, 6),
        (-3.5, 6, 0.5, 0.45, 0.0, 0.0, 0),
        (3.5, 2, 0.995, 0.0, 0.0, 0.0, 6),
    ]
    *columns, expected = zip(*rows, strict=True)
    values_by_field = dict(zip(("eta", "jetId", "neHEF", "neEmEF", "muEF", "chEmEF"), columns, strict=True))
    values_by_field["pt"] = [40.0] * len(rows)
    branches = {name: values[:1] for name, values in cms_branches.items()}
    branches |= {f"Jet_{field}": ak.Array([list(values)]) for field, values in values_by_field.items()}
    era = JetEvents(shared_directory, "2022", branches, "jet_id")
    assert tuple(era.correct_objects()[None].jets["id"]) == expected


def test_v12_id_without_energy_fractions_is_refused(shared_directory, cms_branches):
    branches = {name: values for name, values in cms_branches.items() if name != "Jet_neHEF"}
    with pytest.raises(UserError, match=r"Jet_neHEF.*corrections\.off=\[.*,jet_id\]"):
        JetEvents(shared_directory, "2022", branches, "jet_id")


def select_jets(era: JetEvents):
    return era.corrections.apply_jet_veto(era.correct_objects()[None], EventSelection(np.ones(len(era.objects))))


@pytest.mark.parametrize(("year", "point"), [*((year, "loose") for year in RUN_2_ERAS), ("2016postVFP", "tight")])
def test_pileup_id_matches_correctionlib(shared_directory, cms_branches, year, point):
    stored_ids = [0, 1, 3, 7] if year.startswith("2016") else [0, 4, 6, 7]
    jet_counts = ak.num(cms_branches["Jet_pt"])
    levels = np.random.default_rng(0).integers(0, 4, ak.sum(jet_counts))
    branches = cms_branches | {"Jet_puId": ak.unflatten(np.take(stored_ids, levels), jet_counts)}
    setting = f"eras.{year}.pileup_jet_id.working_point={point}"
    era = JetEvents(shared_directory, year, branches, "pileup_jet_id", setting)
    objects = select_jets(era)
    stored_pt = era.objects.jets["pt"]
    passes = (stored_pt >= 50) | (levels >= (1 if point == "loose" else 3))
    np.testing.assert_array_equal(objects.jets["pt"], stored_pt[passes])

    objects = replace(objects, jets=objects.jets.filter((objects.jets["pt"] > 20) & (abs(objects.jets["eta"]) < 4.7)))
    table = era.load_file("jmar")["PUJetID_eff"]
    expected = np.ones((3, len(objects)))
    for index in range(len(objects)):
        for eta, pt, generator_index in list_object_values(objects.jets, index, "eta", "pt", "genJetIdx"):
            if pt < 50 and generator_index >= 0:
                expected[:, index] *= [table.evaluate(eta, pt, key, point[0].upper()) for key in ("nom", "up", "down")]
    np.testing.assert_allclose(era.corrections.compute_object_factor(objects, Counter()), expected[0])
    up, down = era.corrections.compute_weight_variations(objects, era.sample, Counter()).values()
    np.testing.assert_allclose([up, down], expected[1:] / expected[0])
    assert down.mean() < 1 < up.mean()


def test_pileup_id_factor_is_one_where_unmeasured(shared_directory, cms_branches):
    era = JetEvents(shared_directory, "2018", cms_branches, "pileup_jet_id")
    soft_jets = era.objects.jets.with_fields(pt=np.full(len(era.objects.jets), 17.0))
    diagnostic_counts = Counter()
    factors = era.corrections.compute_object_factor(replace(era.objects, jets=soft_jets), diagnostic_counts)
    np.testing.assert_array_equal(factors, 1)
    assert diagnostic_counts["pileup_jet_id: outside its range, factor 1"] == (soft_jets["genJetIdx"] >= 0).sum()


def test_pileup_id_cuts_data_without_factor(shared_directory, cms_branches):
    branches = {name: values for name, values in cms_branches.items() if name != "Jet_genJetIdx"}
    era = JetEvents(shared_directory, "2018", branches, "pileup_jet_id", isMC=False)
    assert len(select_jets(era).jets) < len(era.objects.jets)
    assert not era.corrections.factors
    assert not era.corrections.plan.list_files()


def test_user_factor_of_one_process_keeps_built_in_one_for_others(shared_directory):
    pog_directory = shared_directory / "public/pog"
    factor = (
        f"{{objects: jets, file: {pog_directory}/2018_UL/jmar.json.gz, correction: PUJetID_eff, processes: [ttbb], "
        "inputs: {eta: eta, pt: pt}, fixed: {workingpoint: L}, keys: [nom, up, down]}"
    )
    disabled = ",".join(name for name in get_args(CorrectionName) if name != "pileup_jet_id")
    assignments = [f"corrections.folder={pog_directory}", f"corrections.off=[{disabled}]"]
    processor = DileptonProcessor(settings_files.load(None, [*assignments, f"dilepton.factors.pileup_id={factor}"]))
    factor_names = [
        list(processor.get_corrections(Sample(is_mc=True, era="2018", process=process)).factors)
        for process in ("ttbb", "ttjj")
    ]
    assert factor_names == [[], ["pileup_jet_id"]]


def test_user_factor_from_same_table_replaces_built_in_one(shared_directory, cms_branches):
    factor = (
        f"{{objects: jets, file: {shared_directory}/public/pog/2018_UL/jmar.json.gz, correction: PUJetID_eff, "
        "inputs: {eta: eta, pt: pt}, fixed: {workingpoint: L}, keys: [nom, up, down]}"
    )
    era = JetEvents(shared_directory, "2018", cms_branches, "pileup_jet_id", f"dilepton.factors.pileup_id={factor}")
    assert not era.corrections.factors
    assert len(select_jets(era).jets) < len(era.objects.jets)
