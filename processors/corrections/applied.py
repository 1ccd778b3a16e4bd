"""Load all corrections of one sample, and apply them to its events."""

from collections import Counter
from dataclasses import replace

import numpy as np

from configs import eras
from configs.errors import UserError
from configs.settings import Settings
from processors.corrections import b_tagging, factors, jet_identification, jet_veto, jets, met, photons, theory, top_pt
from processors.corrections.correction_plan import (
    LEPTON_FACTORS,
    PHOTON_FACTORS,
    SELECTED_OBJECT_FACTORS,
    CorrectionPlan,
)
from processors.corrections.counts import ZERO_NOMINAL, record_count
from processors.corrections.lepton_energy import LeptonEnergyCorrection
from processors.corrections.lepton_factors import MuonRecoFactor, TriggerFactor
from processors.corrections.lookup import OBJECT_INPUTS, CorrectionFiles, CorrectionTable
from processors.corrections.object_shifts import ObjectShifts, apply_energy_factors
from processors.corrections.type1_met import Type1Met
from processors.events.event_objects import EventObjects
from processors.events.format_sources import has_raw_met
from processors.input_columns import has_user_pileup_id_factor
from processors.samples.sample import BTagMeasurement, Sample
from processors.selection import ELECTRON, MUON, PHOTON, EventSelection
from reco.arrays import Floats, Integers

# These have one nuisance parameter for all eras. Every other source has one for each era.
_CORRELATED_SOURCES = ("pileup", "btag_hf", "btag_lf", "btag_cferr1", "btag_cferr2")
_DIRECTIONS = ("Up", "Down")
_FLAVOURS = {"electron": ELECTRON, "muon": MUON, "photon": PHOTON}


def _load_scale_factors(plan: CorrectionPlan, files: CorrectionFiles, sample: Sample) -> dict[str, factors.ScaleFactor]:
    """Return the scale factors on the event weight, by the name of their correction."""
    era = plan.era
    scale_factors: dict[str, factors.ScaleFactor] = {}
    for name in (*LEPTON_FACTORS, *PHOTON_FACTORS):
        if name in plan:
            inputs = factors.VETO_INPUTS if name == "photon_electron_veto" else OBJECT_INPUTS
            tables = [CorrectionTable.load(files, spec, inputs) for spec in getattr(era, name)]
            flavour = _FLAVOURS[name.partition("_")[0]]
            factor_class = MuonRecoFactor if name == "muon_reco" else factors.ObjectFactor
            scale_factors[name] = factor_class(name, flavour, tables)
    if "pileup" in plan and era.pileup:
        scale_factors["pileup"] = factors.PileupFactor(CorrectionTable.load(files, era.pileup, [factors.PILEUP_INPUT]))
    if "pileup_jet_id" in plan and era.pileup_jet_id and sample.is_mc:
        scale_factors["pileup_jet_id"] = jet_identification.PileupJetIdFactor.load(files, era.pileup_jet_id)
    if "prefiring" in plan:
        scale_factors["prefiring"] = factors.PrefiringFactor()
    if "trigger" in plan:
        scale_factors["trigger"] = TriggerFactor.load(files, era, sample)
    return scale_factors


def _load_jet_energy(plan: CorrectionPlan, files: CorrectionFiles, sample: Sample) -> jets.JetEnergyCorrection | None:
    spec = plan.era.jet_energy
    if spec is None or not plan.names & {"jet_scale", "jet_resolution"}:
        return None
    scale_name = None
    if "jet_scale" in plan:
        scale_name = spec.simulation if sample.is_mc else jets.find_scale_name(files, spec, sample.era, sample.period)
    return jets.JetEnergyCorrection.load(
        files,
        spec,
        scale_name=scale_name,
        sources=plan.jes_sources,
        is_mc=sample.is_mc,
        with_smearing="jet_resolution" in plan,
        with_variations=plan.has_variations,
    )


def _check_pt_ranges(era: eras.Era, era_name: str) -> None:
    """Raise UserError for a `pt` or `abs_eta` range on a correction that would ignore it."""
    for name in ("pileup", "electron_trigger", "muon_trigger", "jet_veto", "jet_id"):
        spec = getattr(era, name)
        for key, label in (("pt", "a pT"), ("abs_eta", "an |η|")):
            if spec is not None and getattr(spec, key) is not None:
                raise UserError(
                    f"eras.{era_name}.{name}.{key}: only lepton and photon factors take {label} range. Remove it."
                )


def _get_b_tag_measurement(sample: Sample) -> BTagMeasurement:
    if sample.b_tagging is None:
        raise UserError("b-tag corrections need a measurement on the whole dataset. Use `workflow.fileset`.")
    return sample.b_tagging


def _read_unclustered_shift(objects: EventObjects, direction: str) -> Floats:
    """Return the MET's displacement (2, N) under a variation of the unclustered energy, or 0 if it is non-finite."""
    displacement = np.array([objects.get_scalar(f"MET_unclustered{direction}{axis}") for axis in "XY"], np.float64)
    return np.where(np.isfinite(displacement).all(axis=0), displacement, 0.0)


class SampleCorrections:
    """The loaded corrections of one sample. It holds all of its tables, so workers need no correction files.

    Methods that take `diagnostic_counts` add to it the objects that a table doesn't cover.

    Args:
        settings: The analysis settings.
        sample: Selects the era, and the corrections for simulation or for data.
        files: The era's correctionlib files.
        b_tag_threshold: The selection's cut on the b-tag score.
        uses_photons: Whether the channel selects photons.

    Raises:
        UserError: If a file or table is missing, or can't be evaluated as the era specifies.
    """

    def __init__(
        self,
        settings: Settings,
        sample: Sample,
        files: CorrectionFiles,
        b_tag_threshold: float,
        *,
        uses_photons: bool,
    ) -> None:
        plan = CorrectionPlan.from_sample(settings, sample, uses_photons=uses_photons)
        era = plan.era
        _check_pt_ranges(era, sample.era)
        self.plan = plan
        self._era_name = sample.era
        self.factors = _load_scale_factors(plan, files, sample)
        if has_user_pileup_id_factor(settings, sample):
            # The user's factor from the same table takes precedence, so that it is not applied twice.
            self.factors.pop("pileup_jet_id", None)
        self.jet_energy = _load_jet_energy(plan, files, sample)
        self.type1_met = None
        if plan.rebuilds_met and era.jet_energy and self.jet_energy and self.jet_energy.scale:
            self.type1_met = Type1Met.load(files, era.jet_energy, self.jet_energy.scale)
        self.lepton_energy = LeptonEnergyCorrection.load(files, plan)
        self.jet_veto = None
        if "jet_veto" in plan and era.jet_veto:
            self.jet_veto = jet_veto.JetVeto.load(files, era.jet_veto, era)
        self.jet_id = None
        if "jet_id" in plan and era.jet_id:
            self.jet_id = jet_identification.JetIdCorrection.load(files, era.jet_id)
        self.met_xy = None
        if "met_xy" in plan and era.met_xy:
            self.met_xy = met.MetXyCorrection.load(files, era.met_xy, collection=era.met, is_mc=sample.is_mc)
        self.photon_energy = None
        if "photon_energy" in plan and era.photon_energy:
            self.photon_energy = photons.PhotonEnergyCorrection.load(files, era.photon_energy, is_mc=sample.is_mc)
        # From a JES shift's name in the outputs, such as jes_HFUp, to its b-tag variation, such as up_jesHF.
        self._b_tag_keys = {
            self._get_nuisance_name(source) + direction: f"{direction.lower()}_{source.replace('jes_', 'jes', 1)}"
            for source in plan.jes_sources
            for direction in _DIRECTIONS
        }
        self.b_tagging = None
        if "b_tagging" in plan and era.b_tagging:
            self.b_tagging = b_tagging.load_correction(
                files,
                era.b_tagging,
                prefix=era.chosen_tagger.prefix or era.tagger,
                method=settings.corrections.b_tagging,
                threshold=b_tag_threshold,
                jes_keys=tuple(self._b_tag_keys.values()),
            )
        # From each shift's name in the outputs, such as jes_2018Up, to its name without the era, such as jesUp.
        self.shifts = {
            self._get_nuisance_name(source) + direction: source + direction
            for source in plan.shift_sources
            for direction in _DIRECTIONS
        }

    @property
    def lepton_shifts(self) -> dict[str, str]:
        """Those of `shifts` that change leptons. `compute_shifts` and `correct_objects` leave them at the nominal."""
        return {name: shift for name, shift in self.shifts.items() if shift.startswith(("electron_", "muon_"))}

    def _get_nuisance_name(self, source: str) -> str:
        # A JES component that is specific to an era has the era in its name.
        is_correlated = source in _CORRELATED_SOURCES or source.startswith("jes_")
        return source if is_correlated else f"{source}_{self._era_name}"

    def list_variation_names(self) -> list[str]:
        """Return the names, ending in Up and Down, of every weight variation and shift."""
        if not self.plan.has_variations:
            return []
        nuisance_names = [self._get_nuisance_name(name) for name in self.factors]
        if self.b_tagging is not None:
            nuisance_names += [self._get_nuisance_name(f"btag_{source}") for source in self.b_tagging.sources]
        if "theory" in self.plan:
            nuisance_names += theory.SOURCES
        if top_pt.SOURCE in self.plan:
            nuisance_names.append(top_pt.SOURCE)
        weight_variations = [name + direction for name in nuisance_names for direction in _DIRECTIONS]
        return [*weight_variations, *self.shifts]

    def compute_event_factor(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> Floats | float:
        """Return the product (N,) of the nominal scale factors that are independent of every shift."""
        nominal_factors = [
            factor.evaluate(objects, diagnostic_counts, with_variations=False)[0]
            for name, factor in self.factors.items()
            if name not in SELECTED_OBJECT_FACTORS
        ]
        return np.prod(nominal_factors, axis=0)

    def compute_top_pt_factor(self, objects: EventObjects, sample: Sample, diagnostic_counts: Counter[str]) -> Floats:
        """Return the nominal top-pT factor (N,) of a sample whose plan has it."""
        return top_pt.compute_factor(objects.events, objects.rows, sample, str(self.plan.era.top_pt), diagnostic_counts)

    def compute_object_factor(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> Floats | float:
        """Return the product (N,) of the nominal scale factors of the selected photons and jets, but for b tagging."""
        nominal_factors = [
            factor.evaluate(objects, diagnostic_counts, with_variations=False)[0]
            for name, factor in self.factors.items()
            if name in SELECTED_OBJECT_FACTORS
        ]
        return np.prod(nominal_factors, axis=0)

    def compute_b_tag_factor(
        self,
        objects: EventObjects,
        sample: Sample,
        diagnostic_counts: Counter[str],
        *,
        shift_index: Integers | None = None,
    ) -> Floats | float:
        """Return the b-tag scale factor (N,), or 1 if there is none.

        `shift_index` is the index in `shifts` of each event's shift, or None for the nominal.
        """
        if self.b_tagging is None:
            return 1.0
        jes_keys = None
        if shift_index is not None:
            jes_keys = b_tagging.EventKeys([self._b_tag_keys.get(shift) for shift in self.shifts], shift_index)
        return self.b_tagging.compute_nominal(
            objects.jets, _get_b_tag_measurement(sample), diagnostic_counts, jes_keys=jes_keys
        )

    def prepare_objects(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> EventObjects:
        """Make the lookups that all shifts share, and store their results as fields of the jets and photons.

        The MET is rebuilt and gets its xy correction, and the other momenta stay as they are stored.
        `apply_nominal_factors` and `compute_shifts` take the result.
        """
        if self.met_xy:
            objects = self.met_xy.correct_met(objects, diagnostic_counts)
        if self.jet_id:
            objects = self.jet_id.assign_id(objects)
        if self.jet_energy:
            objects = replace(objects, jets=objects.jets.with_fields(isHadronic=jets.find_hadronic_jets(objects)))
            objects = self.jet_energy.add_factors(objects, diagnostic_counts)
            self.jet_energy.count_uncovered_jets(objects, diagnostic_counts)
        if self.type1_met and has_raw_met(objects.events.branch_mapping.sources):
            objects = self.type1_met.rebuild_met(objects)
        if self.photon_energy:
            nominal_factors = self.photon_energy.compute_nominal_factors(objects, diagnostic_counts)
            if self.plan.has_variations:
                self.photon_energy.count_unvaried_photons(objects, diagnostic_counts)
            objects = replace(objects, photons=objects.photons.with_fields(energyFactor=nominal_factors))
        if self.jet_veto:
            objects = self.jet_veto.add_thresholds(objects, diagnostic_counts)
        return objects

    def apply_nominal_factors(self, stored: EventObjects) -> EventObjects:
        """Return the nominal jets, photons and MET of the objects from `prepare_objects`."""
        return apply_energy_factors(
            stored,
            stored.jets["energyFactor"] if self.jet_energy else None,
            stored.photons["energyFactor"] if self.photon_energy else None,
        )

    def compute_shifts(self, stored: EventObjects) -> ObjectShifts:
        """Return the effect of each of `shifts`, which must not be empty, on the objects from `prepare_objects`."""
        names = list(self.shifts.values())
        jet_factors = photon_factors = None
        if self.jet_energy:
            by_shift = self.jet_energy.compute_shifted_factors(stored)
            jet_factors = np.stack([by_shift.get(name, stored.jets["energyFactor"]) for name in names])
        if self.photon_energy:
            by_photon_shift = self.photon_energy.compute_shifted_factors(stored)
            photon_factors = np.stack([by_photon_shift.get(name, stored.photons["energyFactor"]) for name in names])
        met_shifts = np.zeros((2, len(names), len(stored)))
        if "unclustered" in self.plan:
            for direction in _DIRECTIONS:
                met_shifts[:, names.index(f"unclustered{direction}")] = _read_unclustered_shift(stored, direction)
        return ObjectShifts(stored, jet_factors, photon_factors, met_shifts)

    def correct_objects(
        self, objects: EventObjects, with_variations: bool, diagnostic_counts: Counter[str]
    ) -> dict[str | None, EventObjects]:
        """Correct the jets, photons and MET.

        Returns:
            The nominal objects under the key None and, if `with_variations` is set, those of each shift under its name.
        """
        stored = self.prepare_objects(objects, diagnostic_counts)
        corrected: dict[str | None, EventObjects] = {None: self.apply_nominal_factors(stored)}
        if with_variations and self.shifts:
            shifts = self.compute_shifts(stored)
            for index, name in enumerate(self.shifts):
                corrected[name] = shifts.apply_shifts(np.full(len(stored), index), np.arange(len(stored)))
        return corrected

    def apply_jet_veto(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        """Remove the corrected jets that fail the pileup jet ID, and apply the veto map.

        The map removes the jets in it or, if the era says so, their events, as a cut of `selection`.
        """
        objects = self._apply_veto_map(objects, selection)
        if "pileup_jet_id" in self.plan and (spec := self.plan.era.pileup_jet_id):
            is_pileup = jet_identification.find_pileup_jets(objects.jets, spec.bit)
            objects = replace(objects, jets=objects.jets.filter(~is_pileup))
        return objects

    def _apply_veto_map(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        if self.jet_veto is None:
            return objects
        is_vetoed = jet_veto.find_vetoed_jets(objects.jets)
        if self.plan.era.jet_veto_drops == "jets":
            return replace(objects, jets=objects.jets.filter(~is_vetoed))
        has_no_vetoed_jet = objects.jets.filter(is_vetoed).count_per_event() == 0
        return objects.take_events(selection.apply_cut("jet veto map", has_no_vetoed_jet))

    def compute_weight_variations(
        self, objects: EventObjects, sample: Sample, diagnostic_counts: Counter[str]
    ) -> dict[str, Floats]:
        """Return each weight variation's ratio (N,) to the nominal weight, by names that end in Up and Down."""
        if not self.plan.has_variations:
            return {}
        # The nominal evaluation has already counted the objects that are out of range.
        factors_by_source = {
            name: factor.evaluate(objects, Counter(), with_variations=True) for name, factor in self.factors.items()
        }
        if self.b_tagging is not None:
            factors_by_source |= self.b_tagging.compute_variations(objects.jets, _get_b_tag_measurement(sample))
        ratios = {}
        for source, values in factors_by_source.items():
            nominal = values[0]
            up_down = values[1:]
            record_count(diagnostic_counts, f"{source}: {ZERO_NOMINAL}", nominal == 0)
            ratio = np.divide(up_down, nominal, out=np.ones_like(up_down), where=nominal != 0)
            ratios[self._get_nuisance_name(source)] = ratio
        if "theory" in self.plan:
            ratios |= theory.compute_variations(
                objects.events,
                objects.rows,
                diagnostic_counts,
                pdf_101=self.plan.era.pdf_101,
                pdf_direction=sample.pdf_direction,
            )
        if top_pt.SOURCE in self.plan:
            ratios[top_pt.SOURCE] = top_pt.compute_variations(self.compute_top_pt_factor(objects, sample, Counter()))
        return {
            name + direction: ratio[index]
            for name, ratio in ratios.items()
            for index, direction in enumerate(_DIRECTIONS)
        }
