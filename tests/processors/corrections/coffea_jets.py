"""Jets and the MET from coffea's own jet tools, as an independent reference."""

import awkward as ak
import numpy as np
from coffea import jetmet_tools
from coffea.jetmet_tools import correctionlib_adapters as adapters

from tests.processors.corrections.jet_eras import JetEvents

NAME_MAP = {
    "JetPt": "pt",
    "JetEta": "eta",
    "JetPhi": "phi",
    "JetMass": "mass",
    "JetA": "area",
    "Rho": "rho",
    "ptRaw": "rawPt",
    "massRaw": "rawMass",
    "ptGenJet": "generatorPt",
    "METpt": "pt",
    "METphi": "phi",
    "RawMETpt": "pt",
    "RawMETphi": "phi",
    "UnClusteredEnergyDeltaX": "zero",
    "UnClusteredEnergyDeltaY": "zero",
    "JetMuonSubtrFactor": "muonSubtrFactor",
    "JetMuonSubtrDeltaPhi": "zero",
    "JetChEmEF": "chEmEF",
    "JetNeEmEF": "neEmEF",
    "CorrT1JetPt": "rawPt",
    "CorrT1JetEta": "eta",
    "CorrT1JetPhi": "phi",
    "CorrT1JetArea": "area",
    "CorrT1JetMuonSubtrFactor": "muonSubtrFactor",
    "CorrT1JetMuonSubtrDeltaPhi": "zero",
    "CorrT1JetEmEF": "zero",
}


def _zip_collection(branches, prefix, fields):
    rho = branches.get("Rho_fixedGridRhoFastjetAll", branches.get("fixedGridRhoFastjetAll"))
    columns = {field: branches[f"{prefix}_{field}"] for field in fields.split()}
    return ak.zip(columns | {"rho": rho, "zero": ak.zeros_like(columns["phi"])})


def build_jets(era: JetEvents, branches, *, with_smearing):
    """Return the jets of `CorrectedJetsFactory`, with `JES_Total` and, if `with_smearing` is set, `JER`."""
    jets = _zip_collection(branches, "Jet", "pt eta phi mass area muonSubtrFactor chEmEF neEmEF")
    jets["rawPt"] = jets.pt * (1 - branches["Jet_rawFactor"])
    jets["rawMass"] = jets.mass * (1 - branches["Jet_rawFactor"])
    indices = ak.values_astype(branches["Jet_genJetIdx"], np.int64)
    indices = indices.mask[(indices >= 0) & (indices < ak.num(branches["GenJet_pt"]))]
    delta_phi = (branches["GenJet_phi"][indices] - jets.phi + np.pi) % (2 * np.pi) - np.pi
    is_near = np.hypot(branches["GenJet_eta"][indices] - jets.eta, delta_phi) < 0.2
    jets["generatorPt"] = ak.fill_none(branches["GenJet_pt"][indices] * is_near, 0)
    tables = era.load_file("jet_jerc")
    smearing = {
        "jer": adapters.CorrectionLibJER(tables[f"{era.names.jer}_MC_PtResolution_{era.jet_type}"]),
        "jersf": adapters.CorrectionLibJERSF(tables[f"{era.names.jer}_MC_ScaleFactor_{era.jet_type}"]),
    }
    stack = adapters.CorrectionLibJECStack(
        jec=adapters.CorrectionLibJEC(tables[f"{era.names.jec}_MC_L1L2L3Res_{era.jet_type}"]),
        junc=adapters.CorrectionLibJUNC([("Total", tables[f"{era.names.jec}_MC_Total_{era.jet_type}"])]),
        **(smearing if with_smearing else {}),
    )
    return jetmet_tools.CorrectedJetsFactory(NAME_MAP, stack).build(jets)


def _zip_met(branches, collection):
    pt = branches[f"{collection}_pt"]
    return ak.zip({"pt": pt, "phi": branches[f"{collection}_phi"], "zero": ak.zeros_like(pt)})


def propagate_to_met(branches, collection, jets):
    """Return the stored MET `collection`, with the change of all `jets` propagated by `CorrectedMETFactory`."""
    return jetmet_tools.CorrectedMETFactory(NAME_MAP).build(_zip_met(branches, collection), jets)


def rebuild_type1_met(era: JetEvents, branches, collection, jets):
    """Return the type-1 MET that `CorrectedMETFactory` builds from the raw MET, `jets` and the soft jets."""
    tables = era.load_file("jet_jerc")
    factory = jetmet_tools.CorrectedMETFactory(
        NAME_MAP,
        jec_L1L2L3=adapters.CorrectionLibJEC(tables[f"{era.names.jec}_MC_L1L2L3Res_{era.jet_type}"]),
        jec_L1=adapters.CorrectionLibJEC(tables[f"{era.names.jec}_MC_L1FastJet_{era.jet_type}"]),
    )
    soft_jets = _zip_collection(branches, "CorrT1METJet", "rawPt eta phi area muonSubtrFactor")
    return factory.build(_zip_met(branches, collection), jets, _zip_met(branches, f"Raw{collection}"), soft_jets)


def to_cartesian(met):
    return np.array([met.pt * np.cos(met.phi), met.pt * np.sin(met.phi)], np.float64)
