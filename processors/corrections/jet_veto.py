"""The jet veto maps, which mark the regions of the calorimeters where jets are mismeasured."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from configs.eras.jets import JetKeys
from configs.eras.lookups import LookupSettings
from processors import selection
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.jet_identification import PILEUP_ID_MAX_PT
from processors.corrections.jets import MAX_EM_FRACTION, find_hadronic_jets
from processors.corrections.lookup import CorrectionFiles, CorrectionTable, build_object_inputs
from processors.events.event_objects import EventObjects
from processors.events.format_sources import LEPTON_VETO_BIT, TIGHT_ID_BIT
from processors.events.objects import ObjectCollection
from reco.arrays import Booleans

_MIN_PT = 15.0
_MUON_DELTA_R = 0.2
_INPUTS = ("eta", "phi", "abseta")


@dataclass(frozen=True)
class JetVeto:
    """An era's veto map, and the definition of the jets that are looked up in it.

    Attributes:
        region_tables: The further maps of `jet_veto_regions`, by what is done with them: "veto" or "exempt".
        jet_definition: The era's `jet_veto_jets`.
        pileup_id_bit: The bit of `Jet_puId` that a jet below 50 GeV needs, or None if there is no such requirement.
    """

    table: CorrectionTable
    region_tables: Mapping[str, list[CorrectionTable]]
    jet_definition: str
    pileup_id_bit: int | None

    @classmethod
    def load(cls, files: CorrectionFiles, spec: LookupSettings, era: JetKeys) -> JetVeto:
        """Load the map `spec`, and the further maps of `era`."""
        region_tables: dict[str, list[CorrectionTable]] = {"veto": [], "exempt": []}
        for map_type, action in era.jet_veto_regions.items():
            region_spec = spec.model_copy(update={"fixed": spec.fixed | {"type": map_type}})
            region_tables[action].append(CorrectionTable.load(files, region_spec, _INPUTS))
        return cls(
            CorrectionTable.load(files, spec, _INPUTS), region_tables, era.jet_veto_jets, era.jet_veto_pileup_bit
        )

    def _find_jets_in_map(self, jets: ObjectCollection, diagnostic_counts: Counter[str]) -> Booleans:
        inputs = build_object_inputs(jets)
        record_count(diagnostic_counts, f"jet_veto: {OUT_OF_RANGE}", self.table.find_out_of_range(inputs, len(jets)))
        is_in_map = self.table(inputs) != 0
        for table in self.region_tables["veto"]:
            is_in_map |= table(inputs) != 0
        for table in self.region_tables["exempt"]:
            is_in_map &= table(inputs) == 0
        return is_in_map

    def _find_eligible_jets(self, objects: EventObjects) -> Booleans:
        """Return a mask of the jets that meet `jet_definition`, which doesn't depend on their pT."""
        jets = objects.jets
        is_tight = (jets["id"] & TIGHT_ID_BIT) > 0
        if self.jet_definition == "tight":
            return is_tight & find_hadronic_jets(objects)
        is_eligible = is_tight & (jets["chEmEF"] + jets["neEmEF"] < MAX_EM_FRACTION)
        if self.jet_definition == "tight_lepton_veto":
            return is_eligible & ((jets["id"] & LEPTON_VETO_BIT) > 0)
        muons = objects.events.get_collection("Muon", objects.rows)
        return is_eligible & ~selection.has_overlap(jets, muons.filter(muons["isPFcand"] != 0), _MUON_DELTA_R)

    def add_thresholds(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> EventObjects:
        """Add the field `vetoPt`, the corrected pT above which a jet is vetoed. It is infinite if the jet never is.

        A jet outside the map takes the nearest cell.
        """
        jets = objects.jets
        thresholds = np.full(len(jets), _MIN_PT)
        if self.pileup_id_bit is not None:
            thresholds[(jets["puId"] & self.pileup_id_bit) == 0] = math.nextafter(PILEUP_ID_MAX_PT, 0)
        thresholds[~(self._find_jets_in_map(jets, diagnostic_counts) & self._find_eligible_jets(objects))] = np.inf
        return replace(objects, jets=jets.with_fields(vetoPt=thresholds))


def find_vetoed_jets(jets: ObjectCollection) -> Booleans:
    """Return a mask of the vetoed jets, among corrected jets that have `vetoPt`."""
    return jets["pt"] > jets["vetoPt"]
