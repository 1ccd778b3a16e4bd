"""Photon energy scale and resolution corrections, and their effect on the MET."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from configs import eras
from configs.errors import UserError
from processors.corrections.counts import OUT_OF_RANGE, record_count
from processors.corrections.egamma_energy import EgammaEnergyCorrection, draw_per_object
from processors.corrections.lookup import (
    OBJECT_INPUTS,
    CorrectionFiles,
    CorrectionTable,
    InputGetter,
    build_object_inputs,
)
from processors.events.event_objects import EventObjects, sum_px_py
from processors.events.objects import ObjectCollection
from processors.selection import add_photon_cluster_eta
from reco.arrays import Booleans, Floats

_INPUTS = (*OBJECT_INPUTS, "et", "r9", "gain", "run")
_SIGNS = {"Up": 1.0, "Down": -1.0}

# The factors on each photon's stored pT: the nominal ones under None, and those of each shift under its name.
type EnergyFactors = dict[str | None, Floats]


def rescale_photons(objects: EventObjects, factors: Floats) -> EventObjects:
    """Multiply each photon's pT by its factor, and propagate the change to the MET."""
    photons = objects.photons
    pt = photons["pt"].astype(np.float64)
    delta_pt = pt * (factors - 1.0)
    rescaled_photons = photons.with_fields(pt=pt * factors)
    return replace(objects, photons=rescaled_photons).shift_met(-sum_px_py(photons, delta_pt, photons["phi"]))


def _build_inputs(photons: ObjectCollection, get_scalar: Callable[[str], Floats]) -> InputGetter:
    return build_object_inputs(
        photons,
        eta=lambda: photons["clusterEta"],
        abseta=lambda: np.abs(photons["clusterEta"]),
        et=lambda: photons["pt"],
        r9=lambda: photons["r9"],
        gain=lambda: photons["seedGain"],
        run=lambda: get_scalar("run")[photons.event_index],
    )


@dataclass(frozen=True)
class _TotalCorrectionTables:
    """The tables of CMS's `photonSS` files, with the keys `total_correction` and `rho`. Either may be absent.

    The methods are those of `EgammaEnergyCorrection`.
    """

    scale: CorrectionTable | None
    smearing: CorrectionTable | None
    is_mc: bool

    @classmethod
    def load(cls, files: CorrectionFiles, spec: eras.PhotonEnergySettings, *, is_mc: bool) -> _TotalCorrectionTables:
        """Load the tables that `spec` names. Only simulation requires their uncertainty keys."""

        def load_table(name: str | None, nominal_key: str, uncertainty_key: str) -> CorrectionTable | None:
            if name is None:
                return None
            variation_key = uncertainty_key if is_mc else nominal_key
            keys = (nominal_key, variation_key, variation_key)
            return CorrectionTable.load(files, eras.LookupSettings(file=spec.file or "", name=name, keys=keys), _INPUTS)

        return cls(
            scale=load_table(spec.scale, "total_correction", "total_uncertainty"),
            smearing=load_table(spec.smearing, "rho", "err_rho"),
            is_mc=is_mc,
        )

    def find_out_of_range(self, photons: ObjectCollection, get_scalar: Callable[[str], Floats]) -> Booleans:
        if table := self.smearing if self.is_mc else self.scale:
            return table.find_out_of_range(_build_inputs(photons, get_scalar), len(photons))
        return np.zeros(len(photons), bool)

    def compute_factors(
        self, photons: ObjectCollection, get_scalar: Callable[[str], Floats], *, with_variations: bool
    ) -> EnergyFactors:
        inputs = _build_inputs(photons, get_scalar)
        if not self.is_mc:
            return {None: self.scale(inputs) if self.scale else np.ones(len(photons))}
        factors: EnergyFactors = {None: np.ones(len(photons))}
        if self.smearing:
            # Every channel imports this module, and this import takes 0.1 s.
            from scipy.special import ndtri

            pulls = ndtri(draw_per_object(photons, get_scalar("event")))
            width = self.smearing(inputs)
            factors[None] = 1.0 + pulls * width
            if with_variations:
                error = self.smearing(inputs, "err_rho")
                for direction, sign in _SIGNS.items():
                    factors[f"smearing{direction}"] = 1.0 + pulls * np.maximum(width + sign * error, 0)
        if self.scale and with_variations:
            factors |= _vary_scale(factors[None], self.scale(inputs, "total_uncertainty"))
        return factors


def _vary_scale(nominal_factors: Floats, uncertainty: Floats | float) -> EnergyFactors:
    return {f"scale{direction}": nominal_factors * (1.0 + sign * uncertainty) for direction, sign in _SIGNS.items()}


def _read_stored_smearing(objects: EventObjects, direction: str) -> Floats | float:
    """Return the factors of a variation of the smearing in NanoAOD, which stores the nominal minus the varied energy.

    The factor is 1 if that difference is absent or not finite.
    """
    if not objects.events.has_field(f"Photon_dEsigma{direction}"):
        return 1.0
    photons = objects.photons
    difference = photons[f"dEsigma{direction}"].astype(np.float64)
    energy = photons["pt"] * np.cosh(photons["eta"].astype(np.float64))
    is_valid = np.isfinite(difference) & (energy > 0)
    return 1.0 - np.divide(difference, energy, out=np.zeros(len(photons)), where=is_valid)


def _load_tables(
    files: CorrectionFiles, spec: eras.PhotonEnergySettings, *, is_mc: bool
) -> EgammaEnergyCorrection | _TotalCorrectionTables | None:
    """Return the tables of `spec`, in the format that the inputs of its correction show, or None if it has none."""
    name = (spec.smearing or spec.scale) if is_mc else (spec.scale or spec.smearing)
    if spec.file is None or name is None:
        return None
    correction = files.read_corrections(spec.file)[files.resolve_name(spec.file, name)]
    if not any(variable["name"].lower().endswith("sceta") for variable in correction.get("inputs", ())):
        return _TotalCorrectionTables.load(files, spec, is_mc=is_mc)
    if not (spec.scale and spec.smearing):
        raise UserError(
            f"photon_energy: {spec.file} needs both 'scale' and 'smearing', which also holds the scale's uncertainty. "
            "Give both, or add photon_energy to corrections.off."
        )
    return EgammaEnergyCorrection.load(files, spec.file, scale=spec.scale, smearing=spec.smearing, is_mc=is_mc)


@dataclass(frozen=True)
class PhotonEnergyCorrection:
    """Scales photon energies in data, and smears them in simulation. Without tables, the stored energies stand."""

    spec: eras.PhotonEnergySettings
    tables: EgammaEnergyCorrection | _TotalCorrectionTables | None

    @classmethod
    def load(cls, files: CorrectionFiles, spec: eras.PhotonEnergySettings, *, is_mc: bool) -> PhotonEnergyCorrection:
        """Load the tables that `spec` names."""
        return cls(spec, _load_tables(files, spec, is_mc=is_mc))

    def compute_nominal_factors(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> Floats:
        """Return the factor on each stored photon, and count the photons that the tables don't cover."""
        if self.tables is None:
            return np.ones(len(objects.photons))
        photons = add_photon_cluster_eta(objects.photons, objects.events)
        is_outside = self.tables.find_out_of_range(photons, objects.get_scalar)
        record_count(diagnostic_counts, f"photon_energy: {OUT_OF_RANGE}", is_outside)
        return self.tables.compute_factors(photons, objects.get_scalar, with_variations=False)[None]

    def count_unvaried_photons(self, objects: EventObjects, diagnostic_counts: Counter[str]) -> None:
        """Count the photons of a file that lacks the stored variations of the smearing."""
        fields = self.spec.stored_fields
        if not all(map(objects.events.has_field, fields)):
            diagnostic_counts[f"photon_smearing: no {fields[0]} or {fields[1]}, not varied"] += len(objects.photons)

    def compute_shifted_factors(self, objects: EventObjects) -> dict[str, Floats]:
        """Return the factors on each stored photon of simulation, by the name of each photon shift."""
        factors: EnergyFactors = {None: np.ones(len(objects.photons))}
        if self.tables is not None:
            photons = add_photon_cluster_eta(objects.photons, objects.events)
            factors = self.tables.compute_factors(photons, objects.get_scalar, with_variations=True)
        if not self.spec.scale:
            factors |= _vary_scale(factors[None], self.spec.uncertainty)
        if self.spec.stored_fields:
            for direction in _SIGNS:
                factors[f"smearing{direction}"] = factors[None] * _read_stored_smearing(objects, direction)
        return {f"photon_{name}": values for name, values in factors.items() if name is not None}
