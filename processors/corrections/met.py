"""The xy correction of the MET, which removes the modulation in φ that grows with the number of vertices."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from configs.eras.jets import MetXySettings
from configs.eras.lookups import LookupSettings
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.lookup import CorrectionFiles, CorrectionTable
from processors.events.event_objects import EventObjects, compute_px_py

# The tables end at the beam energy. Their displacement is independent of the MET, so a larger MET is looked up here.
_MAX_PT = 6000.0
_FIELDS_BY_INPUT = {"npvs": "PV_npvs", "npvgood": "PV_npvsGood", "run": "run"}


def _build_lookup(spec: MetXySettings, component: str, *, collection: str, is_mc: bool) -> LookupSettings:
    """Return the lookup of `component`, which is "pt" or "phi", for the NanoAOD collection `collection`."""
    source = "mc" if is_mc else "data"
    if spec.epoch is None:
        algorithm = "pfmet" if collection == "MET" else "puppimet"
        return LookupSettings(file=spec.file, name=f"{component}_metphicorr_{algorithm}_{source}")
    fixed = {
        "pt_phi": component,
        "met_type": collection,
        "epoch": spec.epoch,
        "dtmc": source.upper(),
        "variation": "nom",
    }
    return LookupSettings(file=spec.file, name="met_xy_corrections", fixed=fixed)


@dataclass(frozen=True)
class MetXyCorrection:
    """Displaces the MET by a vector that depends on the number of vertices and the run, but on no systematic shift."""

    pt_table: CorrectionTable
    phi_table: CorrectionTable

    @classmethod
    def load(cls, files: CorrectionFiles, spec: MetXySettings, *, collection: str, is_mc: bool) -> MetXyCorrection:
        """Load the tables of the NanoAOD collection `collection`, for simulation or for data."""
        input_names = ("met_pt", "met_phi", *(name for name, field in _FIELDS_BY_INPUT.items() if field in spec.fields))
        pt_table, phi_table = (
            CorrectionTable.load(files, _build_lookup(spec, component, collection=collection, is_mc=is_mc), input_names)
            for component in ("pt", "phi")
        )
        return cls(pt_table, phi_table)

    def correct_met(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> EventObjects:
        """Return `objects` with the displacement added to their MET."""
        pt = np.minimum(objects.get_scalar("MET_pt").astype(np.float64), _MAX_PT)
        phi = objects.get_scalar("MET_phi").astype(np.float64)
        inputs = {"met_pt": pt, "met_phi": phi}
        inputs |= {
            name: objects.get_scalar(field)
            for name, field in _FIELDS_BY_INPUT.items()
            if objects.events.has_field(field)
        }
        is_outside = self.pt_table.find_out_of_range(inputs.__getitem__, len(objects))
        record_count(diagnostic_counts, f"met_xy: {OUT_OF_RANGE}", is_outside)
        corrected = compute_px_py(self.pt_table(inputs.__getitem__), self.phi_table(inputs.__getitem__))
        return objects.shift_met(corrected - compute_px_py(pt, phi))
