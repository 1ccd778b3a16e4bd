"""The energy scale and smearing of electrons and photons, from CMS's `*SS_EtDependent` files."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from configs.eras.lookups import LookupSettings
from processors.corrections.lookup import (
    OBJECT_INPUTS,
    CorrectionFiles,
    CorrectionTable,
    InputGetter,
    build_object_inputs,
)
from processors.events.objects import ObjectCollection
from reco import identity
from reco.arrays import Booleans, Floats

# Versions of the files differ in which of these they take.
_INPUTS = (*OBJECT_INPUTS, "sceta", "abssceta", "r9", "seedgain", "run")


def draw_per_object(collection: ObjectCollection, event_numbers: Floats) -> Floats:
    """Return a uniform number in (0, 1) for each object, seeded by its φ and its event's number."""
    seeds = collection["phi"].astype(np.float32).view(np.uint32)
    return identity.draw_uniform(event_numbers[collection.event_index], seeds)


def _build_inputs(collection: ObjectCollection, get_scalar: Callable[[str], Floats]) -> InputGetter:
    return build_object_inputs(
        collection,
        sceta=lambda: collection["clusterEta"],
        abssceta=lambda: np.abs(collection["clusterEta"]),
        r9=lambda: collection["r9"],
        seedgain=lambda: collection["seedGain"],
        run=lambda: get_scalar("run")[collection.event_index],
    )


@dataclass(frozen=True)
class EgammaEnergyCorrection:
    """Scales the energies of electrons or photons in data, and smears them in simulation.

    The methods take a collection with the fields `pt`, `phi`, `clusterEta`, `r9` and `seedGain`, and a function that
    returns the field `run` or `event` of that collection's events.

    Attributes:
        table: The scale for data. For simulation, the smearing with its uncertainty and that of the scale.
    """

    table: CorrectionTable
    is_mc: bool

    @classmethod
    def load(
        cls, files: CorrectionFiles, file_name: str, *, scale: str, smearing: str, is_mc: bool
    ) -> EgammaEnergyCorrection:
        """Load the correction `smearing` for simulation, or the compound correction `scale` for data.

        Raises:
            UserError: The correction is missing, or lacks a key of a variation.
        """
        if not is_mc:
            spec = LookupSettings(file=file_name, name=scale, keys=("scale", "scale", "scale"))
            return cls(CorrectionTable.load(files, spec, _INPUTS), is_mc)
        # The first load only checks the keys of the scale uncertainty.
        spec = LookupSettings(file=file_name, name=smearing, keys=("smear", "scale_up", "scale_down"))
        CorrectionTable.load(files, spec, _INPUTS)
        spec = spec.model_copy(update={"keys": ("smear", "smear_up", "smear_down")})
        return cls(CorrectionTable.load(files, spec, _INPUTS), is_mc)

    def find_out_of_range(self, collection: ObjectCollection, get_scalar: Callable[[str], Floats]) -> Booleans:
        """Return a mask of the objects that the table doesn't cover, such as those of another era's runs."""
        return self.table.find_out_of_range(_build_inputs(collection, get_scalar), len(collection))

    def compute_factors(
        self, collection: ObjectCollection, get_scalar: Callable[[str], Floats], *, with_variations: bool
    ) -> dict[str | None, Floats]:
        """Return the factors on each object's stored pT.

        Returns:
            The nominal factors under None. For simulation `with_variations`, also those of `scaleUp`, `scaleDown`,
            `smearingUp` and `smearingDown`.
        """
        evaluate = self.table.bind_inputs(_build_inputs(collection, get_scalar))
        if not self.is_mc:
            return {None: evaluate()}
        # Every channel imports this module, and this import takes 0.1 s.
        from scipy.special import ndtri

        # Each object has one random number, so a variation of the width rescales its smearing without a new draw.
        pulls = ndtri(draw_per_object(collection, get_scalar("event")))
        factors: dict[str | None, Floats] = {None: 1.0 + pulls * evaluate()}
        for direction in ("Up", "Down") if with_variations else ():
            factors[f"scale{direction}"] = factors[None] * evaluate(f"scale_{direction.lower()}")
            factors[f"smearing{direction}"] = 1.0 + pulls * np.maximum(evaluate(f"smear_{direction.lower()}"), 0.0)
        return factors
