"""Apply the energy corrections to stored objects: the nominal ones, or those of many shifts in one set of arrays."""

from dataclasses import dataclass, replace

import numpy as np

from processors.corrections import jets, photons
from processors.events.event_objects import EventObjects
from processors.events.objects import ObjectCollection
from reco.arrays import Booleans, Floats, Integers


def apply_energy_factors(
    stored: EventObjects, jet_factors: Floats | None, photon_factors: Floats | None
) -> EventObjects:
    """Rescale the jets and photons, and propagate both changes to the MET. None leaves a collection as it is stored."""
    objects = stored
    if jet_factors is not None:
        objects = jets.rescale_jets(objects, jet_factors, stored.jets["isHadronic"])
    if photon_factors is not None:
        objects = photons.rescale_photons(objects, photon_factors)
    return objects


def _take_factors(
    factors: Floats | None, stored: ObjectCollection, shift_index: Integers, event_index: Integers
) -> Floats | None:
    """Return from `factors` (shift, object) those of the objects of each (shift, event) pair."""
    if factors is None:
        return None
    taken = stored.with_fields(column=np.arange(len(stored))).take_events(event_index)
    return factors.take((shift_index * len(stored))[taken.event_index] + taken["column"])


def _maximise_pt(stored: ObjectCollection, factors: Floats | None) -> ObjectCollection:
    """Return the objects with their pT multiplied by the highest of their `factors` (shift, object)."""
    return stored if factors is None else stored.with_fields(pt=stored["pt"].astype(np.float64) * factors.max(axis=0))


@dataclass(frozen=True)
class ObjectShifts:
    """The effect of S shifts on the objects of N events.

    Attributes:
        stored: The objects from `SampleCorrections.prepare_objects`.
        jet_factors: The factor (S, jet) on each stored jet, or None if jet energies are not corrected.
        photon_factors: The factor (S, photon) on each stored photon, or None if photon energies are not corrected.
        met_shifts: The displacement (2, S, N) of the MET, apart from the effect of these factors.
    """

    stored: EventObjects
    jet_factors: Floats | None
    photon_factors: Floats | None
    met_shifts: Floats

    def find_moved_events(self) -> Booleans:
        """Return whether each shift changes any jet, any photon or the MET of each event, with shape (S, N)."""
        is_moved = (self.met_shifts != 0).any(axis=0)
        for factors, collection in ((self.jet_factors, self.stored.jets), (self.photon_factors, self.stored.photons)):
            if factors is not None:
                shift_index, object_index = np.nonzero(factors != collection["energyFactor"])
                is_moved[shift_index, collection.event_index[object_index]] = True
        return is_moved

    def maximise_pt(self) -> EventObjects:
        """Return the stored objects, with the highest pT that each jet and photon has under any shift."""
        return replace(
            self.stored,
            jets=_maximise_pt(self.stored.jets, self.jet_factors),
            photons=_maximise_pt(self.stored.photons, self.photon_factors),
        )

    def apply_shifts(self, shift_index: Integers, event_index: Integers) -> EventObjects:
        """Return the corrected objects of each (shift, event) pair. An event's row repeats for each of its shifts."""
        objects = apply_energy_factors(
            self.stored.take_events(event_index),
            _take_factors(self.jet_factors, self.stored.jets, shift_index, event_index),
            _take_factors(self.photon_factors, self.stored.photons, shift_index, event_index),
        )
        return objects.shift_met(self.met_shifts[:, shift_index, event_index])
