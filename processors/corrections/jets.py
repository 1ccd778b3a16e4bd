"""Jet energy scale (JES) and resolution (JER) corrections, and their effect on the MET."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from configs import eras
from configs.errors import UserError
from processors import selection
from processors.corrections import jes_sources
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.lookup import (
    OBJECT_INPUTS,
    CorrectionFiles,
    CorrectionTable,
    InputGetter,
    build_object_inputs,
)
from processors.events.event_objects import EventObjects, sum_px_py
from processors.events.format_sources import has_raw_met
from reco import kinematics
from reco.arrays import Booleans, Floats

# A jet enters the type-1 MET above this pT, and below this electromagnetic energy fraction.
MIN_TYPE1_PT = 15.0
MAX_EM_FRACTION = 0.9
_OVERLAP_DELTA_R = 0.4
# A generator jet matches within half the jet radius, and within three times the pT resolution.
_MAX_MATCH_DELTA_R = 0.2
_MAX_MATCH_SIGMAS = 3.0
# The lower limit keeps a wide stochastic smearing from reversing a jet's direction.
_MIN_SMEARING_FACTOR = 0.01
_ENERGY_INPUTS = (*OBJECT_INPUTS, "a", "rho", "run", "eventid")


def find_hadronic_jets(objects: EventObjects) -> Booleans:
    """Return a mask of the jets that overlap no selected lepton or photon, and are not mostly electromagnetic."""
    jets = objects.jets
    is_hadronic = ~selection.has_overlap(jets, objects.leptons, _OVERLAP_DELTA_R)
    if len(objects.photons):
        is_hadronic &= ~selection.has_overlap(jets, objects.photons, _OVERLAP_DELTA_R)
    if objects.events.has_field("Jet_chEmEF") and objects.events.has_field("Jet_neEmEF"):
        is_hadronic &= jets["chEmEF"] + jets["neEmEF"] < MAX_EM_FRACTION
    return is_hadronic


def rescale_jets(objects: EventObjects, factors: Floats, is_hadronic: Booleans) -> EventObjects:
    """Multiply each jet's pT and mass by its factor, and propagate the change, less the jet's muons, to the MET."""
    jets = objects.jets
    stored_pt = jets["pt"].astype(np.float64)
    muon_subtracted_pt = stored_pt
    if objects.events.has_field("Jet_muonSubtrFactor"):
        muon_subtracted_pt = stored_pt * (1.0 - jets["muonSubtrFactor"])
    # A MET that is rebuilt from the raw one already has the JES correction, which also selects its jets.
    is_rebuilt = has_raw_met(objects.events.branch_mapping.sources)
    enters_met = is_hadronic & (muon_subtracted_pt * (jets["scaleFactor"] if is_rebuilt else factors) > MIN_TYPE1_PT)
    delta_pt = np.where(enters_met, muon_subtracted_pt * (factors - (jets["scaleFactor"] if is_rebuilt else 1.0)), 0.0)
    rescaled_jets = jets.with_fields(pt=stored_pt * factors, mass=jets["mass"] * factors)
    return replace(objects, jets=rescaled_jets).shift_met(-sum_px_py(jets, delta_pt, jets["phi"]))


def build_energy_inputs(objects: EventObjects, pt: Floats, **extra_inputs: Floats) -> InputGetter:
    """Return the inputs of the JES and JER tables, for jets with the transverse momenta `pt`."""
    jets = objects.jets
    return build_object_inputs(
        jets,
        pt=lambda: pt,
        a=lambda: jets["area"],
        rho=lambda: objects.get_scalar("Rho")[jets.event_index],
        run=lambda: objects.get_scalar("run")[jets.event_index],
        eventid=lambda: objects.get_scalar("event")[jets.event_index].astype(np.uint64) % np.uint64(2**31),
        **{name: partial(extra_inputs.__getitem__, name) for name in extra_inputs},
    )


def _match_generator_pt(objects: EventObjects, pt: Floats, resolution: Floats) -> Floats:
    """Return the pT of each jet's generator jet, or −1, which makes the smearing stochastic."""
    jets = objects.jets
    generator_jets = objects.events.get_collection("GenJet", objects.rows)
    local_indices = jets["genJetIdx"].astype(np.int64)
    offsets = generator_jets.compute_offsets()
    # Soft generator jets are not stored, though genJetIdx still refers to them.
    is_stored = (local_indices >= 0) & (local_indices < np.diff(offsets)[jets.event_index])
    indices = np.where(is_stored, offsets[jets.event_index] + local_indices, -1)
    generator_pt, generator_eta, generator_phi = (
        np.append(generator_jets[field], np.nan)[indices] for field in ("pt", "eta", "phi")
    )
    matches_direction = (
        kinematics.compute_delta_r(jets["eta"], jets["phi"], generator_eta, generator_phi) < _MAX_MATCH_DELTA_R
    )
    matches_pt = np.abs(pt - generator_pt) < _MAX_MATCH_SIGMAS * resolution * pt
    return np.where(matches_direction & matches_pt, generator_pt, -1.0)


def load_energy_table(files: CorrectionFiles, file_name: str, name: str) -> CorrectionTable:
    return CorrectionTable.load(files, eras.LookupSettings(file=file_name, name=name), _ENERGY_INPUTS)


def _get_probe_input(name: str) -> Floats:
    """Return the input `name` for a grid of jets in η and pT, on which a variation must have some effect."""
    eta, pt = np.meshgrid(np.linspace(-4.95, 4.95, 100), np.geomspace(15, 3000, 12))
    return {"eta": eta, "abseta": np.abs(eta), "pt": pt}.get(name, np.ones_like(pt)).ravel()


def _evaluate_and_count(
    name: str, table: CorrectionTable, inputs: InputGetter, jet_count: int, diagnostic_counts: Counter[str]
) -> Floats:
    """Return the nominal values of the correction `name`, and count the jets that are out of range."""
    record_count(diagnostic_counts, f"{name}: {OUT_OF_RANGE}", table.find_out_of_range(inputs, jet_count))
    return table(inputs)


@dataclass(frozen=True)
class ResolutionFactor:
    """The JER scale factor. Its variations are keys of its table, or SF·(1 ± u) with u from a second table."""

    table: CorrectionTable
    uncertainty: CorrectionTable | None

    @classmethod
    def load(cls, files: CorrectionFiles, file_name: str, name: str, *, with_variations: bool) -> ResolutionFactor:
        """Load either form, and raise UserError if `with_variations` is set and the file has no uncertainty."""
        name = files.resolve_name(file_name, name)
        corrections = files.read_corrections(file_name)
        has_keys = any(variable["type"] == "string" for variable in corrections[name].get("inputs", ()))
        uncertainty_name = name.replace("ScaleFactor", "SFUncertainty")
        uncertainty = None
        if with_variations and uncertainty_name != name and uncertainty_name in corrections:
            uncertainty = load_energy_table(files, file_name, uncertainty_name)
        elif with_variations and not has_keys:
            raise UserError(
                f"correction '{name}' of {file_name} has no input for the keys up and down, and the file has no "
                "matching SFUncertainty correction, so the jer variations would equal the nominal value. "
                "Change the era's jet_energy.resolution_factor."
            )
        keys = ("nom", "up", "down") if with_variations and uncertainty is None else ("nom", "nom", "nom")
        spec = eras.LookupSettings(file=file_name, name=name, keys=keys if has_keys else None)
        factor = cls(CorrectionTable.load(files, spec, _ENERGY_INPUTS), uncertainty)
        for key in ("up", "down") if with_variations else ():
            if np.array_equal(factor(_get_probe_input, key), factor(_get_probe_input, "nom")):
                raise UserError(
                    f"the variation '{key}' of correction '{name}' of {file_name} equals the nominal value, so jer "
                    "would have no effect. Change the era's jet_energy.resolution_factor, or replace the file."
                )
        return factor

    def __call__(self, inputs: InputGetter, key: str) -> Floats:
        """Return each jet's scale factor for `key`, which is "nom", "up" or "down"."""
        if self.uncertainty is None or key == "nom":
            return self.table(inputs, key)
        sign = {"up": 1.0, "down": -1.0}[key]
        return self.table(inputs) * (1.0 + sign * self.uncertainty(inputs))


@dataclass(frozen=True)
class JetSmearing:
    """The hybrid JER smearing: scaling for a jet with a matching generator jet, and stochastic smearing otherwise."""

    resolution: CorrectionTable
    scale_factor: ResolutionFactor
    smearing_formula: CorrectionTable

    @classmethod
    def load(cls, files: CorrectionFiles, spec: eras.JetEnergySettings, *, with_variations: bool) -> JetSmearing | None:
        """Load the tables, or return None if the era has no `resolution`."""
        if not spec.resolution:
            return None
        if spec.resolution_factor is None:
            raise UserError("the era's jet_energy has a 'resolution' but no 'resolution_factor'. Give both.")
        formula_spec = eras.LookupSettings(file=spec.smearing_file, name="JERSmear")
        return cls(
            load_energy_table(files, spec.file, spec.resolution),
            ResolutionFactor.load(files, spec.file, spec.resolution_factor, with_variations=with_variations),
            CorrectionTable.load(files, formula_spec, (*_ENERGY_INPUTS, "genpt", "jer", "jersf")),
        )

    def add_inputs(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> EventObjects:
        """Add the fields `resolution` and `generatorPt`, which no variation changes, to jets that have `scaledPt`."""
        pt = objects.jets["scaledPt"]
        inputs = build_energy_inputs(objects, pt)
        resolution = _evaluate_and_count("jet_resolution", self.resolution, inputs, len(pt), diagnostic_counts)
        generator_pt = _match_generator_pt(objects, pt, resolution)
        return replace(objects, jets=objects.jets.with_fields(resolution=resolution, generatorPt=generator_pt))

    def compute_factors(self, objects: EventObjects, key: str) -> Floats:
        """Return the factors on `scaledPt` of the jets from `add_inputs`. `key` is "nom", "up" or "down"."""
        jets = objects.jets
        scale_factors = self.scale_factor(build_energy_inputs(objects, jets["scaledPt"]), key)
        formula_inputs = build_energy_inputs(
            objects, jets["scaledPt"], genpt=jets["generatorPt"], jer=jets["resolution"], jersf=scale_factors
        )
        return np.maximum(self.smearing_formula(formula_inputs), _MIN_SMEARING_FACTOR)


@dataclass(frozen=True)
class ScaleUncertainty:
    """The relative JES uncertainty of one source: one table with its sign, or the sum in quadrature of several."""

    tables: tuple[CorrectionTable, ...]

    @classmethod
    def load(cls, files: CorrectionFiles, spec: eras.JetEnergySettings, source: str, name: str) -> ScaleUncertainty:
        """Load the correction `name` of `source`. A regrouped source that the file lacks is built from its parts."""
        names = [name]
        if files.find_name(spec.file, name) is None:
            names = jes_sources.list_component_names(spec, source) or names
        uncertainty = cls(tuple(load_energy_table(files, spec.file, name) for name in names))
        if source == "jes" and not uncertainty(_get_probe_input).any():
            raise UserError(
                f"correction '{uncertainty.tables[0].spec.name}' of {spec.file} is 0, so jes would have no effect. "
                "Change the era's jet_energy.uncertainty, or replace the file."
            )
        return uncertainty

    def __call__(self, inputs: InputGetter) -> Floats:
        """Return each jet's relative uncertainty."""
        if len(self.tables) == 1:
            return self.tables[0](inputs)
        return np.sqrt(np.sum([table(inputs) ** 2 for table in self.tables], axis=0))


def find_scale_name(
    files: CorrectionFiles, spec: eras.JetEnergySettings, era_name: str, period: str | None
) -> str | None:
    """Return the JES correction of data of the run period `period`, or None if the era corrects no data.

    Raises:
        UserError: If the file's corrections depend on the run period, and `period` is unknown.
    """
    if period in spec.data:
        return spec.data[period]
    if not spec.data or (spec.data_by_run and files.find_name(spec.file, spec.data_by_run)):
        return spec.data_by_run
    raise UserError(
        f"jet corrections for data of {era_name} depend on the run period, and {period!r} is none of "
        f"{', '.join(spec.data)}. Set 'era' in the dataset's metadata."
    )


@dataclass(frozen=True)
class JetEnergyCorrection:
    """The JES correction, its uncertainties by source and the JER smearing, each of which is optional.

    A jet outside a table takes the nearest bin's value.
    """

    scale: CorrectionTable | None
    uncertainties: Mapping[str, ScaleUncertainty]
    smearing: JetSmearing | None

    @classmethod
    def load(
        cls,
        files: CorrectionFiles,
        spec: eras.JetEnergySettings,
        *,
        scale_name: str | None,
        sources: Mapping[str, str],
        is_mc: bool,
        with_smearing: bool,
        with_variations: bool,
    ) -> JetEnergyCorrection:
        """Load the tables.

        `scale_name` is the JES correction of simulation, or of the data's run period. `sources` has the uncertainty
        correction of each JES source.
        """
        smearing = None
        if is_mc and with_smearing:
            smearing = JetSmearing.load(files, spec, with_variations=with_variations)
        uncertainties = {source: ScaleUncertainty.load(files, spec, source, name) for source, name in sources.items()}
        scale = load_energy_table(files, spec.file, scale_name) if scale_name else None
        return cls(scale, uncertainties, smearing)

    def add_factors(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> EventObjects:
        """Add to the stored jets the nominal `energyFactor`, and the intermediate fields that the shifts reuse.

        `scaleFactor` is the factor of the JES correction alone, and `scaledPt` is the pT that it gives.
        """
        jet_count = len(objects.jets)
        stored_pt = objects.jets["pt"].astype(np.float64)
        factors = np.ones(jet_count)
        if self.scale:
            raw_fraction = 1.0 - objects.jets["rawFactor"].astype(np.float64)
            raw_inputs = build_energy_inputs(objects, stored_pt * raw_fraction)
            corrections = _evaluate_and_count("jet_scale", self.scale, raw_inputs, jet_count, diagnostic_counts)
            factors = raw_fraction * corrections
        objects = replace(objects, jets=objects.jets.with_fields(scaleFactor=factors, scaledPt=stored_pt * factors))
        if self.smearing:
            objects = self.smearing.add_inputs(objects, diagnostic_counts)
            factors = factors * self.smearing.compute_factors(objects, "nom")
        return replace(objects, jets=objects.jets.with_fields(energyFactor=factors))

    def count_uncovered_jets(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> None:
        """Count the jets from `add_factors` that are outside the uncertainty table of any JES source.

        Jets that are too soft to enter the MET are left out, since no selection takes them.
        """
        objects = replace(objects, jets=objects.jets.filter(objects.jets["scaledPt"] > MIN_TYPE1_PT))
        inputs = build_energy_inputs(objects, objects.jets["scaledPt"])
        # The sources of an era usually share their ranges.
        tables = {
            tuple(table.ranges.covered.items()): table
            for source in self.uncertainties.values()
            for table in source.tables
        }
        if tables:
            is_outside = [table.find_out_of_range(inputs, len(objects.jets)) for table in tables.values()]
            record_count(diagnostic_counts, f"jet_scale_uncertainty: {OUT_OF_RANGE}", np.any(is_outside, axis=0))

    def compute_shifted_factors(self, objects: EventObjects) -> dict[str, Floats]:
        """Return the factors on the stored jets from `add_factors`, for each JER and JES shift."""
        jets = objects.jets
        factors = {}
        if self.smearing:
            factors["jerUp"] = jets["scaleFactor"] * self.smearing.compute_factors(objects, "up")
            factors["jerDown"] = jets["scaleFactor"] * self.smearing.compute_factors(objects, "down")
        inputs = build_energy_inputs(objects, jets["scaledPt"])
        for source, evaluate in self.uncertainties.items():
            uncertainty = evaluate(inputs)
            factors[f"{source}Up"] = jets["energyFactor"] * (1.0 + uncertainty)
            factors[f"{source}Down"] = jets["energyFactor"] * (1.0 - uncertainty)
        return factors
