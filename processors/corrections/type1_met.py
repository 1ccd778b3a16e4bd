"""Rebuild the type-1 MET from the raw MET, with the era's jet energy correction in place of the stored one."""

from dataclasses import dataclass, replace

import numpy as np

from configs.eras.jets import JetEnergySettings
from configs.errors import UserError
from processors.corrections import jets
from processors.corrections.lookup import CorrectionFiles, CorrectionTable
from processors.events.event_objects import EventObjects, compute_px_py, sum_px_py
from reco.arrays import Booleans, Floats

_MAX_ABS_ETA = 5.2


@dataclass(frozen=True)
class Type1Met:
    """The raw MET, minus the sum over jets of the corrected pT less the pT with only the pileup offset removed.

    Attributes:
        scale: The full JES correction.
        offset: Its first level, which removes the pileup offset.
    """

    scale: CorrectionTable
    offset: CorrectionTable

    @classmethod
    def load(cls, files: CorrectionFiles, spec: JetEnergySettings, scale: CorrectionTable) -> Type1Met:
        """Load the first level of `scale`, or raise UserError if `scale` is no compound correction."""
        levels = files.read_corrections(spec.file)[scale.spec.name].get("stack")
        if not levels:
            raise UserError(
                f"correction '{scale.spec.name}' of {spec.file} has no levels, so the MET can't be rebuilt with it. "
                "Name a compound correction such as L1L2L3Res, or set the era's jet_energy.rebuild_met=false."
            )
        return cls(scale, jets.load_energy_table(files, spec.file, levels[0]))

    def _sum_corrections(
        self, objects: EventObjects, kind: str, *, raw_pt: Floats, scale: Floats, is_hadronic: Booleans | bool
    ) -> Floats:
        """Return the sum (2, N) over `objects.jets`, which are the collection `kind` and have the factors `scale`."""
        collection = objects.jets
        pt = raw_pt * (1.0 - collection["muonSubtrFactor"])
        phi = collection["phi"].astype(np.float64)
        if objects.events.has_field(f"{kind}_muonSubtrDeltaPhi"):
            phi += collection["muonSubtrDeltaPhi"]
        enters_met = is_hadronic & (pt * scale > jets.MIN_TYPE1_PT) & (np.abs(collection["eta"]) < _MAX_ABS_ETA)
        delta_pt = np.where(enters_met, pt * (scale - self.offset(jets.build_energy_inputs(objects, raw_pt))), 0.0)
        return sum_px_py(collection, delta_pt, phi)

    def _sum_stored_jets(self, objects: EventObjects) -> Floats:
        raw_pt = objects.jets["pt"].astype(np.float64) * (1.0 - objects.jets["rawFactor"].astype(np.float64))
        scale = np.divide(objects.jets["scaledPt"], raw_pt, out=np.ones_like(raw_pt), where=raw_pt != 0)
        is_hadronic = objects.jets["chEmEF"] + objects.jets["neEmEF"] < jets.MAX_EM_FRACTION
        return self._sum_corrections(objects, "Jet", raw_pt=raw_pt, scale=scale, is_hadronic=is_hadronic)

    def _sum_soft_jets(self, objects: EventObjects) -> Floats:
        objects = replace(objects, jets=objects.events.get_collection("CorrT1METJet", objects.rows))
        raw_pt = objects.jets["pt"].astype(np.float64)
        scale = self.scale(jets.build_energy_inputs(objects, raw_pt))
        is_hadronic = not objects.events.has_field("CorrT1METJet_EmEF") or objects.jets["EmEF"] < jets.MAX_EM_FRACTION
        return self._sum_corrections(objects, "CorrT1METJet", raw_pt=raw_pt, scale=scale, is_hadronic=is_hadronic)

    def rebuild_met(self, objects: EventObjects) -> EventObjects:
        """Replace the stored MET of objects whose jets have `scaledPt`. Earlier displacements of the MET are kept."""
        shift = _read_met(objects, "RawMET") - _read_met(objects, "MET")
        return objects.shift_met(shift - self._sum_stored_jets(objects) - self._sum_soft_jets(objects))


def _read_met(objects: EventObjects, kind: str) -> Floats:
    return compute_px_py(objects.get_scalar(f"{kind}_pt"), objects.get_scalar(f"{kind}_phi"))
