"""Read and write small files with NanoAOD's layout, for the example, the tests and the benchmarks."""

from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from configs.eras import load_era_presets
from tthcp.storage.root_file import set_branch_titles

EVENTS_PER_BASKET = 10_000
DEFAULT_COMPRESSION = uproot.ZSTD(1)


def read_branches(paths):
    """Return the branches of some files by name, without the counter branches, and the totals of their Runs trees."""
    events = uproot.concatenate({str(path): "Events" for path in paths})
    runs = uproot.concatenate({str(path): "Runs" for path in paths})
    branches = {name: events[name] for name in events.fields if not (name[0] == "n" and name[1].isupper())}
    return branches, {name: ak.sum(runs[name]) for name in runs.fields if name.startswith("gen")}


def take_events(branches, rows):
    """Return the events `rows` of every branch."""
    return {name: values[rows] for name, values in branches.items()}


def write_file(path, branches, runs=None, compression=DEFAULT_COMPRESSION, *, titles=None):
    """Write `branches` as an Events tree and the totals `runs` as a Runs tree, and return the path.

    `titles` gives the titles of some branches.
    """
    grouped = {}
    for name, values in branches.items():
        collection, _, field = name.partition("_")
        if field and ak.Array(values).ndim > 1:
            grouped.setdefault(collection, {})[field] = values
        else:
            grouped[name] = ak.Array(values)
    columns = {name: ak.zip(values) if isinstance(values, dict) else values for name, values in grouped.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mktree("Events", {name: values.type.content for name, values in columns.items()})
        if titles:
            set_branch_titles(file, tree, titles)
        for start in range(0, len(next(iter(columns.values()))), EVENTS_PER_BASKET):
            tree.extend(
                {name: ak.to_packed(values[start : start + EVENTS_PER_BASKET]) for name, values in columns.items()}
            )
        if runs is not None:
            totals = {name: np.array([total]) for name, total in runs.items()}
            file.mktree("Runs", {name: values.dtype for name, values in totals.items()}).extend(totals)
    return Path(path)


def _draw_photon_branches(branches, seed):
    """Return random values for the branches that the photons' cuts, corrections and triggers read."""
    rng = np.random.default_rng([seed, 22])
    event_count = len(branches["event"])
    has_fired = rng.uniform(size=event_count) < 0.9
    drawn = {
        "PV_z": rng.normal(0, 4, event_count).astype(np.float32),
        "HLT_Diphoton30_18_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90": has_fired,
        "HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass90": has_fired,
        "HLT_Diphoton30_22_R9Id_OR_IsoCaloId_AND_HE_R9Id_Mass95": has_fired & (rng.uniform(size=event_count) < 0.98),
    }
    if "Photon_pt" not in branches:
        return drawn
    counts = ak.num(branches["Photon_pt"])
    photon_count = ak.sum(counts)
    energy_difference = rng.normal(0, 0.005, photon_count).astype(np.float32)
    fields = {
        "r9": rng.uniform(0.8, 1.0, photon_count).astype(np.float32),
        "seedGain": rng.choice(np.array([12, 6, 1], np.uint8), photon_count, p=[0.9, 0.07, 0.03]),
        "electronVeto": rng.uniform(size=photon_count) < 0.98,
        "dEsigmaUp": energy_difference,
        "dEsigmaDown": -energy_difference,
    }
    return drawn | {f"Photon_{name}": ak.unflatten(values, counts) for name, values in fields.items()}


def _draw_lepton_branches(branches, seed):
    """Return random values for the branches that the leptons' cuts, corrections and triggers read."""
    rng = np.random.default_rng([seed, 11])

    def draw_per_lepton(kind, distribution, *parameters, dtype=np.float32):
        counts = ak.num(branches[f"{kind}_pt"])
        return ak.unflatten(distribution(*parameters, ak.sum(counts)).astype(dtype), counts)

    drawn = {
        "Electron_deltaEtaSC": draw_per_lepton("Electron", rng.normal, 0, 0.02),
        "Electron_dxy": draw_per_lepton("Electron", rng.normal, 0, 0.02),
        "Electron_dz": draw_per_lepton("Electron", rng.normal, 0, 0.04),
        "Electron_r9": draw_per_lepton("Electron", rng.uniform, 0.7, 1),
        "Electron_seedGain": draw_per_lepton("Electron", rng.choice, [12, 12, 12, 6, 1], dtype=np.uint8),
        "Muon_pfRelIso04_all": draw_per_lepton("Muon", rng.exponential, 0.04),
        "Muon_nTrackerLayers": draw_per_lepton("Muon", rng.integers, 6, 18, dtype=np.uint8),
        "Muon_genPartIdx": ak.full_like(branches["Muon_pt"], -1, dtype=np.int16),
    }
    paths = {path for era in load_era_presets().values() for stream in era.streams.values() for path in stream.triggers}
    return drawn | {path: rng.uniform(size=len(branches["event"])) < 0.7 for path in sorted(paths)}


def add_cms_branches(branches, seed=0):
    """Return the same events, with random values for the branches that triggers and corrections read."""
    rng = np.random.default_rng(seed)
    event_count = len(branches["event"])
    jet_counts = ak.num(branches["Jet_pt"])

    def draw_per_jet(low, high):
        return ak.unflatten(rng.uniform(low, high, ak.sum(jet_counts)).astype(np.float32), jet_counts)

    def draw_per_event(low, high, *shape):
        values = rng.uniform(low, high, (event_count, *shape)).astype(np.float32)
        return ak.from_regular(values) if shape else values

    jet_index = ak.local_index(branches["Jet_pt"])
    puppi_met = {f"PuppiMET_{field}": branches[f"MET_{field}"] for field in ("pt", "phi")}
    for direction, factor in (("Up", 1.03), ("Down", 0.97)):
        puppi_met[f"PuppiMET_ptUnclustered{direction}"] = branches["MET_pt"] * factor
        puppi_met[f"PuppiMET_phiUnclustered{direction}"] = branches["MET_phi"]
    random_branches = {
        "Jet_rawFactor": draw_per_jet(0.0, 0.15),
        "Jet_area": draw_per_jet(0.45, 0.55),
        "Jet_muonSubtrFactor": draw_per_jet(0, 0.1),
        "Jet_chEmEF": draw_per_jet(0, 0.45),
        "Jet_neEmEF": draw_per_jet(0, 0.55),
        "Jet_genJetIdx": ak.values_astype(ak.where(draw_per_jet(0, 1) < 0.8, jet_index, -1), np.int16),
        "GenJet_pt": (branches["Jet_pt"] * draw_per_jet(0.6, 1.3))[:, :6],
        "GenJet_phi": branches["Jet_phi"][:, :6],
        "GenJet_eta": (branches["Jet_eta"] + draw_per_jet(0, 0.3))[:, :6],
        "Pileup_nTrueInt": draw_per_event(10, 60),
        "Rho_fixedGridRhoFastjetAll": draw_per_event(5, 70),
        "MET_MetUnclustEnUpDeltaX": draw_per_event(-4, 4),
        "MET_MetUnclustEnUpDeltaY": draw_per_event(-4, 4),
        "L1PreFiringWeight_Nom": draw_per_event(0.97, 0.98),
        "L1PreFiringWeight_Up": draw_per_event(0.96, 0.97),
        "L1PreFiringWeight_Dn": draw_per_event(0.98, 0.99),
        "Flag_goodVertices": draw_per_event(0, 1) < 0.98,
        "HLT_IsoMu24": draw_per_event(0, 1) < 0.7,
        "HLT_Ele30_WPTight_Gsf": draw_per_event(0, 1) < 0.7,
        "HLT_Ele32_WPTight_Gsf": draw_per_event(0, 1) < 0.7,
        "genTtbarId": rng.choice([0, 141, 44, 251, 10055], event_count),
        "LHEScaleWeight": draw_per_event(0.8, 1.2, 9),
        "LHEPdfWeight": draw_per_event(0.997, 1.003, 103),
        "PSWeight": draw_per_event(0.9, 1.1, 4),
        "Jet_neHEF": draw_per_jet(0, 1),
        "Jet_muEF": draw_per_jet(0, 0.82),
        "Jet_puId": ak.unflatten(rng.choice([0, 1, 3, 4, 6, 7], ak.sum(jet_counts), p=[0.02] * 5 + [0.9]), jet_counts),
        "Muon_isPFcand": branches["Muon_pt"] > 10,
        "PV_npvs": rng.integers(10, 60, event_count, np.int32),
        "PV_npvsGood": rng.integers(5, 50, event_count, np.int32),
    }
    drawn = _draw_lepton_branches(branches, seed) | _draw_photon_branches(branches, seed)
    return drawn | branches | puppi_met | random_branches
