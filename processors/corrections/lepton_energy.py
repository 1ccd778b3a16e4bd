"""Correct the momenta of a chunk's electrons and muons before they are selected, and propagate that to the MET."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, override

import numpy as np

from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.egamma_energy import EgammaEnergyCorrection
from processors.corrections.lookup import CorrectionFiles
from processors.corrections.muon_scale_smearing import MuonScaleSmearing
from processors.corrections.rochester import RochesterCorrection
from processors.events.event_objects import EventObjects, sum_px_py
from processors.events.objects import EventView, ObjectCollection
from reco.arrays import Floats, Integers, take_lists

LEPTON_KINDS = ("Electron", "Muon")
# By collection, the factor on the pT of each of a chunk's stored leptons.
type LeptonFactors = Mapping[str, Floats]


class _MomentumCorrection(Protocol):
    def compute_factors(
        self, leptons: ObjectCollection, get_scalar: Callable[[str], Floats], /, *, with_variations: bool
    ) -> dict[str | None, Floats]:
        """Return the factors on each lepton's pT: the nominal ones under None, and those of each shift."""


class CorrectedLeptonView(EventView):
    """A view of the same chunk, whose electrons and muons have their corrected `pt`, and the file's as `storedPt`.

    Attributes:
        uncorrected: The chunk.
        factors: The factors of the collections that are corrected.
    """

    def __init__(self, uncorrected: EventView, factors: LeptonFactors) -> None:
        vars(self).update(vars(uncorrected))
        self._load_nano_events = lambda: uncorrected.nano_events
        self.uncorrected = uncorrected
        self.factors = factors

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        stored = self.uncorrected.get_collection(kind, rows)
        if kind not in self.factors:
            return stored.with_fields(storedPt=stored["pt"]) if kind in LEPTON_KINDS else stored
        factors = self.factors[kind]
        if rows is not None:
            factors = factors[take_lists(self.get_lists(f"{kind}_pt")[1], rows)[0]]
        # The absolute isolation is unchanged.
        return stored.with_fields(pt=stored["pt"] * factors, iso=stored["iso"] / factors, storedPt=stored["pt"])


def propagate_to_met(objects: EventObjects) -> EventObjects:
    """Return `objects` with a MET that takes up the correction of the selected leptons."""
    leptons = objects.leptons
    delta_pt = leptons["pt"].astype(np.float64) - leptons["storedPt"]
    return objects.shift_met(-sum_px_py(leptons, delta_pt, leptons["phi"]))


def _find_generator_pt(events: EventView, rows: Integers, muons: ObjectCollection) -> Floats:
    """Return the pT of each muon's generator particle, or 0 if the file stores none for it."""
    values, offsets = events.get_lists("GenPart_pt")
    indices = muons["genPartIdx"].astype(np.int64)
    muon_rows = rows[muons.event_index]
    is_matched = (indices >= 0) & (indices < np.diff(offsets)[muon_rows])
    generator_pt = np.zeros(len(muons))
    generator_pt[is_matched] = values[(offsets[muon_rows] + indices)[is_matched]]
    return generator_pt


@dataclass(frozen=True)
class LeptonEnergyCorrection:
    """The momentum corrections of one sample's leptons, by collection."""

    corrections: Mapping[str, _MomentumCorrection]

    @classmethod
    def load(cls, files: CorrectionFiles, plan: CorrectionPlan) -> LeptonEnergyCorrection | None:
        """Load the corrections of `plan`, or return None if it has none for leptons."""
        corrections: dict[str, _MomentumCorrection] = {}
        if "electron_energy" in plan and (spec := plan.era.electron_energy):
            corrections["Electron"] = EgammaEnergyCorrection.load(
                files, spec.file, scale=spec.scale, smearing=spec.smearing, is_mc=plan.is_mc
            )
        if "muon_momentum" in plan and (muon_spec := plan.era.muon_momentum):
            if muon_spec.is_rochester:
                corrections["Muon"] = RochesterCorrection.load(files.find_file(muon_spec.file), is_mc=plan.is_mc)
            else:
                corrections["Muon"] = MuonScaleSmearing.load(files, muon_spec.file, is_mc=plan.is_mc)
        return cls(corrections) if corrections else None

    def _read_leptons(self, events: EventView, kind: str, rows: Integers) -> ObjectCollection:
        """Return the stored leptons of the events `rows`, with the derived fields that their correction reads."""
        leptons = events.get_collection(kind, rows)
        correction = self.corrections[kind]
        if kind == "Electron":
            return leptons.with_fields(clusterEta=leptons["eta"] + leptons["deltaEtaSC"])
        if isinstance(correction, RochesterCorrection) and correction.is_mc:
            return leptons.with_fields(genPt=_find_generator_pt(events, rows, leptons))
        return leptons

    def count_uncovered_electrons(self, events: EventView, rows: Integers, diagnostic_counts: Counter[str]) -> None:
        """Count the electrons of the events `rows` that are outside their table, such as those of another era."""
        correction = self.corrections.get("Electron")
        if isinstance(correction, EgammaEnergyCorrection):
            electrons = self._read_leptons(events, "Electron", rows)
            is_outside = correction.find_out_of_range(electrons, lambda field: events.get_scalar(field)[rows])
            record_count(diagnostic_counts, f"electron_energy: {OUT_OF_RANGE}", is_outside)

    def correct_events(
        self, events: EventView, rows: Integers, *, with_variations: bool
    ) -> dict[str | None, CorrectedLeptonView]:
        """Correct the leptons of the events `rows`, whose values must be finite. The other events stay as stored.

        Returns:
            The nominal view of `events` under None and, `with_variations`, that of each shift, such as `muon_scaleUp`.
        """
        nominal: dict[str, Floats] = {}
        shifted: dict[str, LeptonFactors] = {}
        for kind, correction in self.corrections.items():
            pt, offsets = events.get_lists(f"{kind}_pt")
            indices, _ = take_lists(offsets, rows)
            leptons = self._read_leptons(events, kind, rows)
            with np.errstate(divide="ignore", invalid="ignore"):
                factors_by_shift = correction.compute_factors(
                    leptons, lambda field: events.get_scalar(field)[rows], with_variations=with_variations
                )
            for shift, row_factors in factors_by_shift.items():
                factors = np.ones(len(pt))
                # The formulas are undefined for a lepton far outside their range, such as one with a pT of several TeV.
                factors[indices] = np.where(np.isfinite(row_factors) & (row_factors > 0), row_factors, 1.0)
                if shift is None:
                    nominal[kind] = factors
                else:
                    shifted[f"{kind.lower()}_{shift}"] = {kind: factors}
        views: dict[str | None, CorrectedLeptonView] = {None: CorrectedLeptonView(events, nominal)}
        return views | {
            shift: CorrectedLeptonView(events, {**nominal, **changes}) for shift, changes in shifted.items()
        }

    def maximise_pt(self, events: EventView, rows: Integers, *, with_variations: bool, margin: float) -> EventView:
        """Return a view in which each lepton has `margin` times its highest pT: stored, corrected or shifted."""
        views = self.correct_events(events, rows, with_variations=with_variations).values()
        factors = {kind: np.max([view.factors[kind] for view in views], axis=0) for kind in self.corrections}
        return CorrectedLeptonView(events, {kind: np.maximum(values, 1.0) * margin for kind, values in factors.items()})
