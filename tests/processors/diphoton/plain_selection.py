"""The diphoton selection of 2017 simulation and 2022F data in plain awkward and correctionlib, without tthcp's code.

It doesn't smear jets, and takes the photons' acceptance from NanoAOD's flags.
"""

from dataclasses import dataclass

import awkward as ak
import numpy as np
import uproot

from tests.processors.corrections.cms_eras import load_correction_set

_TRIGGERS = tuple(f"HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass{mass}" for mass in (90, 95))
_COMMON_FILTERS = (
    "goodVertices",
    "globalSuperTightHalo2016Filter",
    "EcalDeadCellTriggerPrimitiveFilter",
    "BadPFMuonFilter",
    "eeBadScFilter",
    "ecalBadCalibFilter",
)
_FIELDS = {
    "Photon": "pt eta phi cutBased electronVeto isScEtaEB isScEtaEE r9 seedGain x_calo y_calo z_calo",
    "Electron": "pt eta phi cutBased deltaEtaSC dxy dz r9 seedGain",
    "Muon": "pt eta phi tightId pfRelIso04_all isPFcand",
    "Jet": "pt eta phi rawFactor area jetId puId btagDeepFlavB chEmEF neEmEF neHEF muEF",
}


@dataclass(frozen=True)
class Cuts:
    b_tag: float
    triggers: tuple[str, ...] = _TRIGGERS
    photon_id: int = 3
    photon_pt: float = 25
    electron_veto: bool = True
    leading_pt: float = 35
    min_mass: float = 100
    lepton_separation: float = 0.2


def read_events(path, *other_prefixes):
    """Return the branches that the selection needs, with each collection zipped, and those of `other_prefixes`."""
    names = {f"{kind}_{field}" for kind, fields in _FIELDS.items() for field in fields.split()}
    prefixes = ("Flag_", *_TRIGGERS, "HLT_Ele30_WPTight", "run", "fixedGridRho", "Rho_", *other_prefixes)
    with uproot.open(path) as file:
        arrays = {
            branch.name: branch.array()
            for branch in file["Events"].branches
            if branch.name in names or branch.name.startswith(prefixes)
        }
    for kind in _FIELDS:
        fields = {name.partition("_")[2]: values for name, values in arrays.items() if name.startswith(f"{kind}_")}
        arrays[kind] = ak.zip(fields)
    return arrays


def _evaluate(correction, template, *inputs):
    """Evaluate `correction` for each object of `template`."""
    flat_inputs = [
        value if isinstance(value, str) else ak.to_numpy(ak.flatten(ak.zeros_like(template.pt, dtype=float) + value))
        for value in inputs
    ]
    return ak.unflatten(correction.evaluate(*flat_inputs), ak.num(template))


def _is_separated(objects, others, min_distance):
    first, second = ak.unzip(ak.cartesian([objects, others], nested=True))
    delta_phi = (first.phi - second.phi + np.pi) % (2 * np.pi) - np.pi
    return ak.all(np.hypot(first.eta - second.eta, delta_phi) > min_distance, axis=2)


def _correct_jets(jets, correction, rho):
    raw_pt = jets.pt * (1 - jets.rawFactor)
    inputs = {"JetA": jets.area, "JetEta": jets.eta, "JetPt": raw_pt, "Rho": rho}
    factors = _evaluate(correction, jets, *(inputs[variable.name] for variable in correction.inputs))
    return ak.with_field(jets, raw_pt * factors, "pt")


def _is_in_veto_map(jets, veto_map):
    in_map = _evaluate(veto_map, jets, "jetvetomap", jets.eta, ak.where(abs(jets.phi) < 3.14, jets.phi, 3.14)) != 0
    return in_map & (jets.pt > 15) & (jets.jetId & 2 > 0) & (jets.chEmEF + jets.neEmEF < 0.9)


def prepare_2017_simulation(events, pog_directory):
    """Return the events with corrected and cleaned jets, and with the decision of the MET filters."""
    directory = pog_directory / "2017_UL"
    correction = load_correction_set(directory / "jet_jerc.json.gz").compound["Summer19UL17_V5_MC_L1L2L3Res_AK4PFchs"]
    jets = _correct_jets(events["Jet"], correction, events["fixedGridRhoFastjetAll"])
    jets = jets[(jets.pt >= 50) | (jets.puId & 4 > 0)]
    is_vetoed = _is_in_veto_map(jets, load_correction_set(directory / "jetvetomaps.json.gz")["Summer19UL17_V1"])
    jets = jets[~(is_vetoed & _is_separated(jets, events["Muon"][events["Muon"].isPFcand], 0.2))]
    filters = (*_COMMON_FILTERS, "HBHENoiseFilter", "HBHENoiseIsoFilter")
    return events | {"Jet": jets, "filters": np.all([events[f"Flag_{name}"] for name in filters], axis=0)}


def prepare_2022f_data(events, pog_directory):
    """Return the events with corrected jets, photons and electrons, and with the decisions of filters and veto map."""
    directory = pog_directory / "2022_Summer22EE"
    corrections = load_correction_set(directory / "jet_jerc.json.gz").compound
    correction = corrections["Summer22EE_22Sep2023_RunF_V2_DATA_L1L2L3Res_AK4PFPuppi"]
    jets = _correct_jets(events["Jet"], correction, events["Rho_fixedGridRhoFastjetAll"])
    abs_eta = abs(jets.eta)
    jets = jets[(abs_eta <= 2.7) | ak.where(abs_eta <= 3, jets.neHEF < 0.99, jets.neEmEF < 0.4)]
    veto_map = load_correction_set(directory / "jetvetomaps.json.gz")["Summer22EE_23Sep2023_RunEFG_V1"]
    has_no_lepton = (abs(jets.eta) > 2.7) | ((jets.muEF < 0.8) & (jets.chEmEF < 0.8))
    filters = (*_COMMON_FILTERS, "BadPFMuonDzFilter", "hfNoisyHitsFilter")
    prepared = {
        "Jet": jets,
        "filters": np.all([events[f"Flag_{name}"] for name in filters], axis=0),
        "veto map": ~ak.any(_is_in_veto_map(jets, veto_map) & has_no_lepton, axis=1),
    }
    photons = events["Photon"]
    cluster_etas = {
        "Photon": np.arcsinh(photons.z_calo / np.hypot(photons.x_calo, photons.y_calo)),
        "Electron": events["Electron"].eta + events["Electron"].deltaEtaSC,
    }
    for kind, eta in cluster_etas.items():
        tables = load_correction_set(directory / f"{kind.lower()}SS_EtDependent.json.gz")
        objects = events[kind]
        inputs = ("scale", events["run"], eta, objects.r9, abs(eta), objects.pt, objects.seedGain)
        scale = _evaluate(tables.compound[f"EGMScale_Compound_{kind[:3]}_2022postEE"], objects, *inputs)
        prepared[kind] = ak.with_field(objects, objects.pt * scale, "pt")
    return events | prepared


def _select_leptons(events):
    electrons = events["Electron"]
    abs_eta = abs(electrons.eta + electrons.deltaEtaSC)
    scale = ak.where(abs_eta < 1.479, 1, 2)
    is_prompt = (abs(electrons.dxy) < 0.05 * scale) & (abs(electrons.dz) < 0.1 * scale)
    is_in_acceptance = (electrons.pt > 15) & (abs_eta < 2.4) & ((abs_eta < 1.4442) | (abs_eta > 1.566))
    electrons = electrons[is_in_acceptance & is_prompt & (electrons.cutBased == 4)]
    muons = events["Muon"]
    muons = muons[(muons.pt > 15) & (abs(muons.eta) < 2.4) & muons.tightId & (muons.pfRelIso04_all < 0.15)]
    return ak.concatenate([electrons[["eta", "phi"]], muons[["eta", "phi"]]], axis=1)


def compute_cutflow(events, cuts):
    """Return the number of events after each cut, from the trigger on."""
    photons = events["Photon"]
    photons = photons[(photons.isScEtaEB | photons.isScEtaEE) & (photons.cutBased >= cuts.photon_id)]
    if cuts.electron_veto:
        photons = photons[photons.electronVeto]
    leptons = _select_leptons(events)
    if cuts.lepton_separation:
        leptons = leptons[_is_separated(leptons, photons, cuts.lepton_separation)]
    photons = photons[photons.pt > cuts.photon_pt]
    first, second = ak.unzip(ak.combinations(photons, 2))
    mass = np.sqrt(2 * first.pt * second.pt * (np.cosh(first.eta - second.eta) - np.cos(first.phi - second.phi)))
    jets = events["Jet"]
    jets = jets[(jets.pt > 25) & (abs(jets.eta) < 4.7) & (jets.jetId & 2 > 0)]
    jets = jets[_is_separated(jets, leptons, 0.4) & _is_separated(jets, photons, 0.4)]
    masks = {
        "trigger": np.any([events[path] for path in cuts.triggers], axis=0),
        "MET filters": events["filters"],
        "one lepton": ak.num(leptons) == 1,
        "jet veto map": events.get("veto map"),
        "two photons": ak.num(photons) == 2,
        "diphoton kinematics": ak.any(photons.pt > cuts.leading_pt, axis=1) & ak.any(mass > cuts.min_mass, axis=1),
        "two b jets": ak.sum((abs(jets.eta) < 2.5) & (jets.btagDeepFlavB > cuts.b_tag), axis=1) == 2,
        "selected": ak.num(jets) >= 4,
    }
    masks = {step: np.asarray(mask) for step, mask in masks.items() if mask is not None}
    return dict(zip(masks, np.logical_and.accumulate(list(masks.values())).sum(axis=1).tolist(), strict=True))
