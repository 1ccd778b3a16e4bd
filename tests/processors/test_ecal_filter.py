"""The supplement to `Flag_ecalBadCalibFilter`."""

import awkward as ak
import numpy as np
import pytest

from processors import preselection
from processors.selection import EventSelection
from tests.processors.corrections.jet_eras import JetEvents
from tools import nanoaod

NOISE = {
    "run": 362433,
    "PuppiMET_pt": 150.0,
    "PuppiMET_phi": 1.1,
    "Jet_pt": 200.0,
    "Jet_eta": -0.3,
    "Jet_phi": -2.0,
    "Jet_neEmEF": 0.95,
    "Jet_chEmEF": 0.0,
}
REJECTED = [{}, {"run": 367144}, {"PuppiMET_phi": 1.3}, {"Jet_neEmEF": 0.0, "Jet_chEmEF": 0.95}]
KEPT = [
    {"run": 362432},
    {"run": 367145},
    {"PuppiMET_pt": 99.0},
    {"PuppiMET_phi": 0.8},
    {"Jet_pt": 49.0},
    {"Jet_eta": 0.3},
    {"Jet_phi": -2.15},
    {"Jet_neEmEF": 0.5, "Jet_chEmEF": 0.45},
]


@pytest.mark.parametrize(
    ("year", "is_mc", "rejected_count"), [("2022EE", False, len(REJECTED)), ("2022EE", True, 0), ("2022", False, 0)]
)
def test_only_noise_in_prompt_data_is_rejected(shared_directory, example_branches, year, is_mc, rejected_count):
    records = ak.Array([NOISE | changes for changes in (*REJECTED, *KEPT)])
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["tth_bb"][0], slice(len(records))))
    branches |= {name: ak.singletons(records[name]) if "Jet" in name else records[name] for name in NOISE}
    branches["Flag_goodVertices"] = np.ones(len(records), bool)
    era = JetEvents(shared_directory, year, branches, "", isMC=is_mc)
    selection = EventSelection(np.ones(len(records)))
    preselection.apply_preselection(era.objects.events, era.corrections.plan.era, era.sample, None, selection)
    assert selection.rows.tolist() == list(range(rejected_count, len(records)))
