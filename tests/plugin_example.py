"""The plugin of docs/plugins.md, input that it runs on, and its results in plain awkward."""

import json
import re

import awkward as ak
import numpy as np
import uproot

from tests import support
from tools import nanoaod

SOURCE = re.findall(r"```python\n(.*?)```", (support.ROOT / "docs/plugins.md").read_text(), re.DOTALL)[0]


def write_datasets(directory, event_count=760):
    """Write the first events of two of the example's datasets with a branch `PV_npvs`, and return their list."""
    path = support.write_short_example(directory, "dilepton", event_count)
    for name in json.loads(path.read_text()):
        branches, totals = nanoaod.read_branches([directory / f"{name}.root"])
        branches["PV_npvs"] = np.random.default_rng(0).poisson(30, event_count).astype(np.uint8)
        nanoaod.write_file(directory / f"{name}.root", branches, totals)
    return path


def _compute_delta_r(first, second):
    """Return ΔR with shape (event, object of `first`, object of `second`)."""
    a, b = ak.unzip(ak.cartesian([first, second], nested=True))
    return np.hypot(a.eta - b.eta, (a.phi - b.phi + np.pi) % (2 * np.pi) - np.pi)


def _read_collection(tree, name, **fields):
    fields = {field: field for field in ("pt", "eta", "phi", "mass")} | fields
    return ak.values_astype(ak.zip({key: tree[f"{name}_{field}"] for key, field in fields.items()}), np.float64)


def _select_leptons(tree):
    electrons = _read_collection(tree, "Electron", charge="charge", iso="pfRelIso03_all", pdg="pdgId")
    is_in_gap = (abs(electrons.eta) > 1.44) & (abs(electrons.eta) < 1.57)
    muons = _read_collection(tree, "Muon", charge="charge", iso="pfRelIso03_all", pdg="pdgId")
    leptons = ak.concatenate(
        [electrons[(tree.Electron_cutBased >= 4) & ~is_in_gap], muons[tree.Muon_tightId != 0]], axis=1
    )
    return leptons[(leptons.pt > 25) & (abs(leptons.eta) < 2.4) & (leptons.pt * leptons.iso < 10)]


def compute_expected_columns(path, jes_sign):
    """Return the plugin's results for the selected events, with the example's JES shifted by `jes_sign` σ."""
    tree = uproot.concatenate({str(path): "Events"})
    leptons = _select_leptons(tree)
    taus = _read_collection(tree, "Tau", id="idDeepTau2018v2p5VSjet")
    is_vetoing = (taus.pt > 30) & (abs(taus.eta) < 2.5) & (taus.id >= 5)
    is_vetoing = is_vetoing & ak.all(_compute_delta_r(taus, leptons) > 0.4, axis=2)

    jets = _read_collection(tree, "Jet", btag="btagDeepFlavB")
    shift = jes_sign * jets.pt * ak.where(jets.pt < 50, 0.02, ak.where(jets.pt < 100, 0.01, 0.005))
    jets["pt"] = jets.pt + shift
    is_isolated = ak.all(_compute_delta_r(jets, leptons) > 0.4, axis=2)
    met_x, met_y = (
        tree.MET_pt * project(tree.MET_phi) - ak.sum((shift * project(jets.phi))[is_isolated & (jets.pt > 15)], axis=1)
        for project in (np.cos, np.sin)
    )
    selected_jets = jets[is_isolated & (jets.pt > 30) & (abs(jets.eta) < 2.4) & (tree.Jet_jetId & 2 == 2)]
    is_selected = (ak.num(leptons) == 2) & (ak.sum(leptons.charge, axis=1) == 0) & ~ak.any(is_vetoing, axis=1)
    is_selected = is_selected & (ak.sum(selected_jets.btag > 0.5, axis=1) >= 4) & (np.hypot(met_x, met_y) > 30)

    leptons = leptons[is_selected]
    momenta = [leptons.pt * np.cos(leptons.phi), leptons.pt * np.sin(leptons.phi), leptons.pt * np.sinh(leptons.eta)]
    energy = ak.sum(np.sqrt(sum(component**2 for component in momenta) + leptons.mass**2), axis=1)
    mass = np.sqrt(energy**2 - sum(ak.sum(component, axis=1) ** 2 for component in momenta))
    vertex_count = ak.to_numpy(tree.PV_npvs[is_selected]).clip(10, 60).astype(float)
    columns = {
        "event": tree.event[is_selected],
        "ht_all": ak.sum(jets.pt[is_selected], axis=1),
        "z_veto": (abs(leptons.pdg[:, 0]) != abs(leptons.pdg[:, 1])) | (mass < 76.2) | (mass > 106.2),
        "npvs": 1 + (30 - vertex_count) * np.where(vertex_count < 30, 0.15 / 20, 0.2 / 30),
        "min_dr_lepton_jet": ak.min(ak.min(_compute_delta_r(leptons, selected_jets[is_selected]), axis=2), axis=1),
    }
    return {name: ak.to_numpy(values, allow_missing=False) for name, values in columns.items()}
