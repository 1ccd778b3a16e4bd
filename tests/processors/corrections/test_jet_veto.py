"""The jet veto maps of every era, against a plain loop over correctionlib."""

import math

import awkward as ak
import numpy as np
import pytest

from configs.errors import UserError
from processors.selection import EventSelection
from tests.processors.corrections.jet_eras import JET_NAMES, RUN_2_ERAS, JetEvents

pytestmark = pytest.mark.slow

JET_COUNT = 8


@pytest.fixture(scope="module")
def branches(cms_branches):
    """Events with random jets on both sides of each cut. The first jet of each event is near its muon."""
    rng = np.random.default_rng(1)
    shape = (len(cms_branches["event"]), JET_COUNT)
    jets = {
        "pt": rng.choice([12.0, 15.0, 30.0, 50.0, 80.0], shape),
        "eta": rng.uniform(-3, 3, shape),
        "phi": rng.uniform(-3.14, 3.14, shape),
        "jetId": rng.choice([0, 2, 6, 6], shape),
        "puId": rng.choice([0, 1, 4, 7], shape),
        **{field: rng.uniform(0, 0.6, shape) for field in ("chEmEF", "neEmEF", "muEF", "mass", "btagDeepFlavB")},
    }
    muons = {
        "eta": jets["eta"][:, :1] + rng.uniform(0, 0.3, (shape[0], 1)),
        "phi": jets["phi"][:, :1],
        "pt": np.full((shape[0], 1), 5.0),
        "isPFcand": rng.random((shape[0], 1)) < 0.8,
    }
    return (
        cms_branches
        | {f"Jet_{field}": ak.from_regular(values) for field, values in jets.items()}
        | {f"Muon_{field}": ak.from_regular(values) for field, values in muons.items()}
    )


def is_looked_up(record, index, year):
    """Return whether CMS's recipe for the era `year` looks up a jet in the map."""
    pt, eta, jet_id, pileup_id = (record[f"Jet_{field}"][index] for field in ("pt", "eta", "jetId", "puId"))
    if pt <= 15 or record["Jet_chEmEF"][index] + record["Jet_neEmEF"][index] >= 0.9:
        return False
    if year not in RUN_2_ERAS:
        return jet_id == 6
    delta_phi = math.remainder(record["Jet_phi"][index] - record["Muon_phi"][0], math.tau)
    is_near_muon = record["Muon_isPFcand"][0] and math.hypot(eta - record["Muon_eta"][0], delta_phi) < 0.2
    is_loose = pileup_id in ((1, 7) if year.startswith("2016") else (4, 7))
    return jet_id >= 2 and not is_near_muon and (is_loose or pt >= 50)


def apply_veto(era: JetEvents):
    return era.corrections.apply_jet_veto(era.correct_objects()[None], EventSelection(np.ones(len(era.objects))))


@pytest.mark.parametrize("year", JET_NAMES)
def test_veto_matches_correctionlib(shared_directory, branches, year):
    era = JetEvents(shared_directory, year, branches, "jet_veto")
    table = era.load_file("jetvetomaps")[era.names.veto_map]
    jets = era.objects.jets
    is_in_map = [table.evaluate("jetvetomap", *row) != 0 for row in zip(jets["eta"], jets["phi"], strict=True)]
    is_eligible = np.array([is_looked_up(record, index, year) for record in era.records for index in range(JET_COUNT)])
    is_vetoed = is_eligible & is_in_map
    assert 0 < is_vetoed.sum() < sum(is_in_map)
    remaining = apply_veto(era)
    if year in RUN_2_ERAS:
        assert len(remaining) == len(era.objects)
        np.testing.assert_array_equal(remaining.jets["eta"], jets["eta"][~is_vetoed])
    else:
        np.testing.assert_array_equal(remaining.rows, np.flatnonzero(~is_vetoed.reshape(-1, JET_COUNT).any(axis=1)))


def test_run_2_veto_skips_jets_near_muons(shared_directory, branches):
    # Every jet is in the region of the failed HCAL modules.
    region = {"eta": -2.0, "phi": -1.2}
    branches = branches | {f"Jet_{key}": ak.full_like(branches["Jet_eta"], value) for key, value in region.items()}
    branches["Muon_phi"] = ak.full_like(branches["Muon_phi"], region["phi"])
    branches["Muon_eta"] = ak.from_regular(np.linspace(-2, -1.6, len(branches["event"]))[:, None])
    era = JetEvents(shared_directory, "2018", branches, "jet_veto")
    expected = [sum(not is_looked_up(record, index, "2018") for index in range(JET_COUNT)) for record in era.records]
    np.testing.assert_array_equal(apply_veto(era).jets.count_per_event(), expected)


def test_bpix_region_can_be_exempt(shared_directory, branches):
    setting = "eras.2023BPix.jet_veto_regions.jetvetomap_bpix=exempt"
    era = JetEvents(shared_directory, "2023BPix", branches, "jet_veto", setting, "eras.2023BPix.jet_veto_drops=jets")
    table = era.load_file("jetvetomaps")[era.names.veto_map]
    jets = era.objects.jets
    is_eligible = np.array([is_looked_up(row, index, "2023BPix") for row in era.records for index in range(JET_COUNT)])
    is_in_map, is_in_bpix = (
        table.evaluate(key, jets["eta"], jets["phi"]) != 0 for key in ("jetvetomap", "jetvetomap_bpix")
    )
    assert (is_eligible & is_in_bpix).any()
    np.testing.assert_array_equal(apply_veto(era).jets["eta"], jets["eta"][~(is_eligible & is_in_map & ~is_in_bpix)])


def test_missing_branch_is_refused(shared_directory, branches):
    branches = {name: values for name, values in branches.items() if name != "Muon_isPFcand"}
    with pytest.raises(UserError, match=r"Muon_isPFcand.*corrections\.off=\[.*,jet_veto\]"):
        JetEvents(shared_directory, "2018", branches, "jet_veto")
