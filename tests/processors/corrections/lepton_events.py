"""Events with only the leptons' corrections, and small muon correction files in CMS's two formats."""

import json
from functools import cache
from typing import get_args

import awkward as ak
import numpy as np

from configs.corrections import CorrectionName
from configs.metadata import DatasetMetadata
from configs.settings import load
from processors.dilepton import DileptonProcessor
from processors.events.objects import EventView
from processors.samples.sample import Sample

# By era: its directory, and its name in the electrons' files. They are written independently of the presets.
ERAS = {
    "2016preVFP": ("2016preVFP_UL", "2016preVFP"),
    "2016postVFP": ("2016postVFP_UL", "2016postVFP"),
    "2017": ("2017_UL", "2017"),
    "2018": ("2018_UL", "2018"),
    "2022": ("2022_Summer22", "2022Re-recoBCD"),
    "2022EE": ("2022_Summer22EE", "2022Re-recoE+PromptFG"),
    "2023": ("2023_Summer23", "2023PromptC"),
    "2023BPix": ("2023_Summer23BPix", "2023PromptD"),
}


@cache
def load_settings(corrections, *assignments):
    """Return settings in which only `corrections` are on."""
    off_names = [name for name in get_args(CorrectionName) if name not in corrections]
    return load(None, [f"corrections.off=[{', '.join(off_names)}]", *assignments])


class LeptonEvents:
    """A dilepton processor, a sample of the era `year`, and a view of `branches`."""

    def __init__(self, settings, year, branches, *, is_mc=True, streams=None):
        metadata = DatasetMetadata(year=year, streams=streams if is_mc else ())
        self.sample = Sample.from_unresolved_metadata(metadata, settings, default_is_mc=is_mc)
        self.processor = DileptonProcessor(settings)
        self.corrections = self.processor.get_corrections(self.sample)
        self.arrays = ak.Array(branches)
        branch_mapping = self.processor.channel.resolve_branches(settings, self.sample, "test", self.arrays.fields)
        self.events = EventView(self.arrays.__getitem__, len(self.arrays), branch_mapping, {"filename": "test"})

    def apply_lepton_cuts(self, shift=None):
        return self.processor.apply_lepton_cuts(self.events, self.sample, shift)

    def compute_pt(self, kind):
        """Return the corrected pT of all stored leptons of `kind`: the nominal under None, and those of each shift."""
        views = self.corrections.lepton_energy.correct_events(
            self.events, np.arange(len(self.events)), with_variations=True
        )
        return {shift: view.get_collection(kind)["pt"] for shift, view in views.items()}

    def list_stored(self, kind, *fields):
        """Return a tuple of the branches `fields` for each stored lepton of `kind`."""
        return list(zip(*(ak.flatten(self.arrays[f"{kind}_{field}"]).tolist() for field in fields), strict=True))


def write_rochester_file(path):
    """Write random corrections with four members in three sets, and return the path."""
    rng = np.random.default_rng(5)
    lines = ["NSET 3", "NMEM 1 2 1", "TVAR 0 1 2", "CPHI 4", "CETA 3 -2.40 -1.00 1.00 2.40", "RMIN 6", "RTRK 12"]
    lines.append("RETA 2 0.00 1.20 2.40")
    resolution_ranges = [(0.01, 0.02), (0, 1e-4), (0, 3e-5), (0.9, 1.1), (1, 2), (3, 8)]
    for member in ("0 0", "1 0", "1 1", "2 0"):
        rows = [(f"T {kind} {eta}", np.linspace(0, 1, 13)) for kind in (0, 1) for eta in (0, 1)]
        for parameter, limits in enumerate(resolution_ranges):
            rows += [(f"R {parameter} {eta}", rng.uniform(*limits, 12)) for eta in (0, 1)]
        rows += [("F 0", rng.uniform(0.95, 1, 2)), ("F 1", rng.uniform(1.05, 1.2, 2))]
        for kind, eta in np.ndindex(2, 3):
            rows += [(f"C {kind} 0 {eta}", rng.normal(0, 0.3, 4)), (f"C {kind} 1 {eta}", rng.normal(0, 0.01, 4))]
        lines += [f"{member} {tag} {' '.join(f'{value:.7f}' for value in values)}" for tag, values in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_scale_smearing_file(path):
    """Write corrections in the format of `muon_scalesmearing`, with a `RandomSmearing`, and return the path."""
    rng = np.random.default_rng(6)

    def build_node(axes, category, values):
        if not axes:
            content = [{"key": key, "value": value * rng.uniform(0.95, 1.05)} for key, value in values.items()]
            return {"nodetype": "category", "input": category, "content": content}
        (name, edges), *other_axes = axes
        content = [build_node(other_axes, category, values) for _ in edges[1:]]
        return {"nodetype": "binning", "input": name, "edges": edges, "content": content, "flow": "clamp"}

    def build_correction(name, inputs, node):
        variables = [{"name": key, "type": value} for key, value in inputs.items()]
        return {"name": name, "version": 1, "inputs": variables, "output": {"name": "x", "type": "real"}, "data": node}

    by_direction = [("eta", [-2.4, 0.0, 2.4]), ("phi", [-3.2, 0.0, 3.2])]
    by_eta = [("abseta", [0.0, 1.2, 2.4])]
    by_layers = [*by_eta, ("nTrackerLayers", [0.0, 10.5, 100.0])]
    tables = {
        "m_data": (by_direction, {"nom": 1.0}),
        "a_data": (by_direction, {"nom": 1e-4}),
        "m_mc": (by_direction, {"nom": 1.0, "stat": 2e-3, "rho_stat": 0.3}),
        "a_mc": (by_direction, {"nom": -5e-5, "stat": 2e-5}),
        "k_data": (by_eta, {"nom": 1.2}),
        "k_mc": (by_eta, {"nom": 0.9, "stat": 0.08}),
        "cb_params": (by_layers, {0: 0.05, 1: 0.9, 2: 6.0, 3: 1.2}),
        "poly_params": (by_layers, {0: 0.012, 1: 1e-4, 2: 2e-7}),
    }
    corrections = []
    for name, (axes, values) in tables.items():
        category, input_type = ("variation", "string") if "nom" in values else ("parameter", "int")
        inputs = {axis: "real" for axis, _ in axes} | {category: input_type}
        corrections.append(build_correction(name, inputs, build_node(axes, category, values)))
    seeds = {"evtNr": "int", "lumiNr": "int", "phi": "real"}
    generator = {"nodetype": "hashprng", "inputs": list(seeds), "distribution": "stdflat"}
    corrections.append(build_correction("RandomSmearing", seeds, generator))
    path.write_text(json.dumps({"schema_version": 2, "corrections": corrections}))
    return path
