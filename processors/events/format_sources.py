"""The branches from which NanoAOD and Delphes files provide each field, such as `Jet_btag`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from configs.delphes import DelphesSettings
from processors.events import supercluster
from reco.arrays import Booleans, Floats, Integers

KINEMATIC_FIELDS = ("pt", "eta", "phi", "mass")
# An ID value that passes every working point.
ID_PASSES_ALL = 255
_ECAL_FLAGS = ("Photon_isScEtaEB", "Photon_isScEtaEE")
JET_ID_FIELDS = tuple(f"Jet_{name}" for name in ("chHEF", "neHEF", "neEmEF", "chMultiplicity", "neMultiplicity"))
LEPTON_VETO_FIELDS = ("Jet_muEF", "Jet_chEmEF")
# The type-1 MET is rebuilt from these fields. CorrT1METJet holds the jets that are too soft for Jet.
RAW_MET_FIELDS = (
    "RawMET_pt",
    "RawMET_phi",
    *(f"Jet_{name}" for name in ("muonSubtrFactor", "chEmEF", "neEmEF")),
    *(f"CorrT1METJet_{name}" for name in ("pt", "eta", "phi", "area", "muonSubtrFactor")),
)
# NanoAOD has these from v15.
OPTIONAL_RAW_MET_FIELDS = ("Jet_muonSubtrDeltaPhi", "CorrT1METJet_muonSubtrDeltaPhi", "CorrT1METJet_EmEF")
# The bits of `Jet_jetId`.
TIGHT_ID_BIT = 2
LEPTON_VETO_BIT = 4


def _keep_values(values: Floats) -> Floats:
    return values


@dataclass(frozen=True)
class FieldSource:
    """One way to compute a field: `convert` takes the flat values of each of `branches`.

    If the first branch is a list, a branch with one value for each event is repeated for each element.
    """

    branches: tuple[str, ...]
    convert: Callable[..., Floats] = _keep_values


# For each field, its alternative sources. The first one whose branches all exist is used.
type SourceTable = dict[str, list[FieldSource]]


def list_sources(*branches: str) -> list[FieldSource]:
    """Return one alternative for each of `branches`, without a conversion."""
    return [FieldSource((branch,)) for branch in branches]


def _fill_constant(value: float, template: Floats) -> Floats:
    return np.full(len(template), value)


def _compute_tight_jet_id(
    eta: Floats,
    charged_hadron_fraction: Floats,
    neutral_hadron_fraction: Floats,
    neutral_em_fraction: Floats,
    charged_multiplicity: Floats,
    neutral_multiplicity: Floats,
) -> Floats:
    """Compute CMS's tight ID for Run 3 PUPPI jets, encoded as `Jet_jetId`. An era's jet ID file overrides it."""
    abs_eta = np.abs(eta)
    passes_central = (
        (charged_hadron_fraction >= 0.01)
        & (neutral_hadron_fraction < 0.99)
        & (neutral_em_fraction < 0.9)
        & (charged_multiplicity >= 1)
        & (charged_multiplicity.astype(int) + neutral_multiplicity >= 2)
    )
    passes_transition = (neutral_hadron_fraction < 0.9) & (neutral_em_fraction < 0.99)
    passes_endcap = neutral_hadron_fraction < 0.99
    passes_forward = (neutral_em_fraction < 0.4) & (neutral_multiplicity >= 2)
    return TIGHT_ID_BIT * np.select(
        [abs_eta < 2.6, abs_eta < 2.7, abs_eta < 3.0],
        [passes_central, passes_transition, passes_endcap],
        passes_forward,
    )


def encode_jet_id(is_tight: Booleans, eta: Floats, muon_fraction: Floats, charged_em_fraction: Floats) -> Integers:
    """Return `Jet_jetId` with the tight bit, and the lepton-veto bit of the tight jets that pass Run 3's veto."""
    passes_lepton_veto = (np.abs(eta) > 2.7) | ((muon_fraction < 0.8) & (charged_em_fraction < 0.8))
    return is_tight * (TIGHT_ID_BIT + LEPTON_VETO_BIT * passes_lepton_veto)


def _compute_jet_id(muon_fraction: Floats, charged_em_fraction: Floats, eta: Floats, *constituents: Floats) -> Floats:
    """Compute both bits of `Jet_jetId`. `constituents` are the values of `JET_ID_FIELDS`."""
    return encode_jet_id(_compute_tight_jet_id(eta, *constituents) > 0, eta, muon_fraction, charged_em_fraction)


def list_jet_id_fields(available: Collection[str]) -> tuple[str, ...]:
    """Return the fields from which an era's `jet_id` is computed in a file with the branches `available`."""
    if "Jet_jetId" in available and not all(field in available for field in JET_ID_FIELDS):
        return ("Jet_neHEF", "Jet_neEmEF", *LEPTON_VETO_FIELDS)
    return (*JET_ID_FIELDS, *LEPTON_VETO_FIELDS)


def _compute_met_shift(
    projection: Callable[[Floats], Floats], shifted_pt: Floats, shifted_phi: Floats, pt: Floats, phi: Floats
) -> Floats:
    """Return one component of the shifted MET minus the nominal MET. `projection` is cos for x and sin for y."""
    return shifted_pt * projection(shifted_phi.astype(np.float64)) - pt * projection(phi.astype(np.float64))


def has_raw_met(fields: Collection[str]) -> bool:
    """Return whether the mapped `fields` of a file suffice to rebuild its type-1 MET."""
    return all(field in fields for field in RAW_MET_FIELDS)


def build_met_sources(collection: str) -> SourceTable:
    """Return the sources of the MET fields in the NanoAOD collection `collection`.

    NanoAOD v15 calls `MET` `PFMET`. The unclustered-energy shift is stored as a shifted MET, or as a difference.
    """
    prefixes = (collection, "PFMET") if collection == "MET" else (collection,)
    sources = {f"MET_{field}": list_sources(*(f"{prefix}_{field}" for prefix in prefixes)) for field in ("pt", "phi")}
    for field in ("pt", "phi"):
        sources[f"RawMET_{field}"] = list_sources(*(f"Raw{prefix}_{field}" for prefix in prefixes))
    for direction, apply_sign in (("Up", _keep_values), ("Down", np.negative)):
        suffixes = (f"ptUnclustered{direction}", f"phiUnclustered{direction}", "pt", "phi")
        for axis, projection in (("X", np.cos), ("Y", np.sin)):
            alternatives = [
                FieldSource(tuple(f"{prefix}_{suffix}" for suffix in suffixes), partial(_compute_met_shift, projection))
                for prefix in prefixes
            ]
            alternatives.append(FieldSource((f"{collection}_MetUnclustEnUpDelta{axis}",), apply_sign))
            sources[f"MET_unclustered{direction}{axis}"] = alternatives
    return sources


# `formats.resolve_branches` adds the decoding of IDs and tags.
NANOAOD_SOURCES: SourceTable = {
    **{
        f"{kind}_{field}": list_sources(f"{kind}_{field}")
        for kind in ("Electron", "Muon", "Tau", "Jet", "GenPart", "LHEPart")
        for field in KINEMATIC_FIELDS
    },
    **{
        name: list_sources(name)
        for name in ("run", "luminosityBlock", "event", "genWeight", "Electron_charge", "Muon_charge")
    },
    "Electron_id": list_sources("Electron_cutBased"),
    "Electron_iso": list_sources("Electron_pfRelIso03_all"),
    **{f"Photon_{field}": list_sources(f"Photon_{field}") for field in ("pt", "eta", "phi")},
    "Photon_clusterEta": [
        FieldSource(("Photon_superclusterEta", *_ECAL_FLAGS), supercluster.clip_to_flags),
        *list_sources("Photon_superclusterEta"),
        FieldSource(("Photon_eta", "PV_z", *_ECAL_FLAGS), supercluster.derive_cluster_eta),
        FieldSource(("Photon_eta", "PV_z"), supercluster.extrapolate_to_ecal),
    ],
    "Photon_id": list_sources("Photon_cutBased", "Photon_cutBasedBitmap"),
    "Photon_iso": list_sources("Photon_pfRelIso03_all", "Photon_pfRelIso03_all_quadratic"),
    "Muon_id": list_sources("Muon_tightId"),
    "Muon_iso": list_sources("Muon_pfRelIso03_all"),
    "Tau_id": list_sources(
        "Tau_idDeepTau2018v2p5VSjet", "Tau_idDeepTau2017v2p1VSjet", "Tau_idMVAoldDM2017v2", "Tau_idMVAoldDM"
    ),
    "Jet_id": [
        *list_sources("Jet_jetId"),
        FieldSource((*LEPTON_VETO_FIELDS, "Jet_eta", *JET_ID_FIELDS), _compute_jet_id),
        FieldSource(("Jet_eta", *JET_ID_FIELDS), _compute_tight_jet_id),
    ],
    "Jet_btag": list_sources("Jet_btagDeepFlavB"),
    **build_met_sources("MET"),
    "CorrT1METJet_pt": list_sources("CorrT1METJet_rawPt"),
    "Rho": list_sources("Rho_fixedGridRhoFastjetAll", "fixedGridRhoFastjetAll"),
    "GenPart_pdgId": list_sources("GenPart_pdgId"),
    "GenPart_mother": list_sources("GenPart_genPartIdxMother"),
}


def build_delphes_sources(delphes: DelphesSettings) -> SourceTable:
    """Return the sources of each field, in the collections that `delphes` names."""
    collections = {
        "Electron": delphes.electrons,
        "Muon": delphes.muons,
        "Photon": delphes.photons,
        "Tau": delphes.jets,
        "Jet": delphes.jets,
        "GenPart": "Particle",
    }
    sources = {
        f"{kind}_{field}": list_sources(f"{collection}.{leaf}")
        for kind, collection in collections.items()
        for field, leaf in zip(KINEMATIC_FIELDS, ("PT", "Eta", "Phi", "Mass"), strict=True)
    }
    for kind in ("Electron", "Muon", "Photon", "Jet"):
        sources[f"{kind}_id"] = [FieldSource((f"{collections[kind]}.PT",), partial(_fill_constant, ID_PASSES_ALL))]
    for kind in ("Electron", "Muon", "Photon"):
        sources[f"{kind}_iso"] = list_sources(f"{collections[kind]}.IsolationVar")
        sources[f"{kind}_mass"] = [FieldSource((f"{collections[kind]}.PT",), partial(_fill_constant, 0.0))]
    return sources | {
        **{f"{kind}_charge": list_sources(f"{collections[kind]}.Charge") for kind in ("Electron", "Muon")},
        **{name: [FieldSource(("Event.Number",), partial(_fill_constant, 1))] for name in ("run", "luminosityBlock")},
        "event": list_sources("Event.Number"),
        "genWeight": list_sources("Event.Weight"),
        "Tau_id": list_sources(f"{delphes.jets}.TauTag"),
        "Jet_btag": list_sources(f"{delphes.jets}.BTag"),
        "MET_pt": list_sources(f"{delphes.met}.MET"),
        "MET_phi": list_sources(f"{delphes.met}.Phi"),
        "GenPart_pdgId": list_sources("Particle.PID"),
        "GenPart_mother": list_sources("Particle.M1"),
        "GenPart_status": list_sources("Particle.Status"),
        "Generator_id1": list_sources("Event.ID1"),
        "Generator_id2": list_sources("Event.ID2"),
    }
