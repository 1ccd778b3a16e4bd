"""The jet ID of Run 3, and the pileup jet ID of Run 2 with its scale factor."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from configs.eras.jets import PileupJetIdSettings
from configs.eras.lookups import LookupSettings
from configs.working_points import B_TAG_ABBREVIATIONS
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.factors import multiply_per_event
from processors.corrections.lookup import OBJECT_INPUTS, CorrectionFiles, CorrectionTable, build_object_inputs
from processors.events.event_objects import EventObjects
from processors.events.format_sources import (
    JET_ID_FIELDS,
    LEPTON_VETO_BIT,
    LEPTON_VETO_FIELDS,
    TIGHT_ID_BIT,
    encode_jet_id,
)
from processors.events.objects import ObjectCollection
from reco.arrays import Booleans, Floats, Integers

# The pileup jet ID applies below this pT, in GeV.
PILEUP_ID_MAX_PT = 50.0
_ID_VARIABLES = tuple(field.removeprefix("Jet_") for field in (*JET_ID_FIELDS, *LEPTON_VETO_FIELDS))
_ID_INPUTS = (*OBJECT_INPUTS, "multiplicity", *(name.lower() for name in _ID_VARIABLES))


def repair_stored_id(jets: ObjectCollection) -> Integers:
    """Return the ID of jets in NanoAOD v12, whose `Jet_jetId` lacks cuts beyond |η| = 2.7 and a valid lepton veto."""
    abs_eta = np.abs(jets["eta"])
    passes_missing_cuts = np.select(
        [abs_eta <= 2.7, abs_eta <= 3.0], [True, jets["neHEF"] < 0.99], jets["neEmEF"] < 0.4
    )
    is_tight = ((jets["id"] & TIGHT_ID_BIT) > 0) & passes_missing_cuts
    return encode_jet_id(is_tight, jets["eta"], jets["muEF"], jets["chEmEF"])


@dataclass(frozen=True)
class JetIdCorrection:
    """Recomputes the field `id`: from CMS's tables if the file has the multiplicities, and else from `Jet_jetId`.

    Attributes:
        lepton_veto_table: The tight lepton-veto ID. Without it, the veto is applied on top of `tight_table`.
    """

    tight_table: CorrectionTable
    lepton_veto_table: CorrectionTable | None

    @classmethod
    def load(cls, files: CorrectionFiles, spec: LookupSettings) -> JetIdCorrection:
        """Load the tight ID, and the one that `spec.by_id` lists under `tight_lepton_veto`."""
        lepton_veto_table = None
        if change := spec.by_id.get("tight_lepton_veto"):
            changes = {"name": change.name or spec.name, "fixed": spec.fixed | change.fixed}
            lepton_veto_table = CorrectionTable.load(files, spec.model_copy(update=changes), _ID_INPUTS)
        return cls(CorrectionTable.load(files, spec, _ID_INPUTS), lepton_veto_table)

    def _evaluate_tables(self, jets: ObjectCollection) -> Integers:
        inputs = build_object_inputs(
            jets,
            multiplicity=lambda: jets["chMultiplicity"].astype(int) + jets["neMultiplicity"],
            **{name.lower(): partial(jets.__getitem__, name) for name in _ID_VARIABLES},
        )
        is_tight = self.tight_table(inputs) > 0
        if self.lepton_veto_table is None:
            return encode_jet_id(is_tight, jets["eta"], jets["muEF"], jets["chEmEF"])
        return TIGHT_ID_BIT * is_tight + LEPTON_VETO_BIT * (self.lepton_veto_table(inputs) > 0)

    def assign_id(self, objects: EventObjects) -> EventObjects:
        """Return `objects` with the jets' `id` replaced, in the encoding of `Jet_jetId`."""
        has_multiplicities = all(map(objects.events.has_field, JET_ID_FIELDS))
        jet_id = self._evaluate_tables(objects.jets) if has_multiplicities else repair_stored_id(objects.jets)
        return replace(objects, jets=objects.jets.with_fields(id=jet_id))


def find_pileup_jets(jets: ObjectCollection, bit: int) -> Booleans:
    """Return a mask of the corrected `jets` below 50 GeV whose `puId` lacks `bit`."""
    return ((jets["puId"] & bit) == 0) & (jets["pt"] < PILEUP_ID_MAX_PT)


@dataclass(frozen=True)
class PileupJetIdFactor:
    """The product of the pileup jet ID's efficiency factors over the selected, generator-matched jets below 50 GeV."""

    table: CorrectionTable

    @classmethod
    def load(cls, files: CorrectionFiles, spec: PileupJetIdSettings) -> PileupJetIdFactor:
        """Load the scale factors of `spec.working_point`."""
        lookup = LookupSettings(
            file=spec.file,
            name=spec.name,
            fixed={"workingpoint": B_TAG_ABBREVIATIONS[spec.working_point].upper()},
            keys=("nom", "up", "down"),
        )
        return cls(CorrectionTable.load(files, lookup))

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        """Return the nominal factors (1, N) or, `with_variations`, the nominal, up and down factors (3, N)."""
        jets = objects.jets.filter((objects.jets["pt"] < PILEUP_ID_MAX_PT) & (objects.jets["genJetIdx"] >= 0))
        evaluate = self.table.bind_inputs(build_object_inputs(jets))
        jet_factors = np.array([evaluate(key) for key in (("nom", "up", "down") if with_variations else ("nom",))])
        # CMS's tables hold 0 where nothing was measured: below 20 GeV, and beyond |η| = 5.
        is_unmeasured = jet_factors[0] == 0
        record_count(diagnostic_counts, f"pileup_jet_id: {OUT_OF_RANGE}, factor 1", is_unmeasured)
        return multiply_per_event(jets, np.where(is_unmeasured, 1.0, jet_factors))
