"""The physics objects of the events that pass the cuts applied so far."""

from dataclasses import dataclass, replace

import numpy as np

from processors.events.objects import EventView, ObjectCollection
from reco.arrays import Floats, Integers


def compute_px_py(pt: Floats, phi: Floats) -> Floats:
    """Return the transverse momenta (px, py) in double precision, with shape (2, N)."""
    phi = np.asarray(phi, np.float64)
    return pt * np.array([np.cos(phi), np.sin(phi)])


def sum_px_py(collection: ObjectCollection, pt: Floats, phi: Floats) -> Floats:
    """Return each event's vector sum of `pt` along `phi`, given per object of `collection`, with shape (2, event)."""
    sums = [np.bincount(collection.event_index, values, collection.event_count) for values in compute_px_py(pt, phi)]
    return np.array(sums, np.float64)


@dataclass(frozen=True)
class EventObjects:
    """Leptons, jets, photons and MET of the events that pass the cuts applied so far.

    Attributes:
        events: All events of the chunk.
        rows: The indices in `events` of the passing events.
        leptons: The selected electrons and muons.
        jets: The jets.
        met: The missing transverse momentum (px, py) in GeV, with shape (2, event).
        met_pt: Its magnitude, for cuts. It is the stored value unless a correction has shifted `met`.
        photons: The selected photons.
        candidates: The same events with all their corrected jets and photons, if a plugin needs them.
    """

    events: EventView
    rows: Integers
    leptons: ObjectCollection
    jets: ObjectCollection
    met: Floats
    met_pt: Floats
    photons: ObjectCollection
    candidates: EventObjects | None = None

    @classmethod
    def from_events(
        cls, events: EventView, rows: Integers, leptons: ObjectCollection, photons: ObjectCollection | None = None
    ) -> EventObjects:
        """Combine `leptons` and `photons` with the stored, uncorrected jets and MET of the events `rows`."""
        met_pt = events.get_scalar("MET_pt")[rows]
        return cls(
            events=events,
            rows=rows,
            leptons=leptons,
            jets=events.get_collection("Jet", rows),
            met=compute_px_py(met_pt, events.get_scalar("MET_phi")[rows]),
            met_pt=met_pt,
            photons=ObjectCollection.create_empty(len(rows)) if photons is None else photons,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def get_scalar(self, field: str) -> Floats:
        """Return a field that has one value per event, for the passing events."""
        return self.events.get_scalar(field)[self.rows]

    def take_events(self, indices: Integers) -> EventObjects:
        """Return the objects of the events at `indices` among the passing events."""
        return EventObjects(
            events=self.events,
            rows=self.rows[indices],
            leptons=self.leptons.take_events(indices),
            jets=self.jets.take_events(indices),
            met=self.met.take(indices, 1),
            met_pt=self.met_pt[indices],
            photons=self.photons.take_events(indices),
            candidates=None if self.candidates is None else self.candidates.take_events(indices),
        )

    def get_b_tag_scores(self, jets: ObjectCollection) -> Floats:
        """Return the b-tag scores of `jets`. They are NaN for Delphes, whose tag is binary."""
        if self.events.branch_mapping.format == "Delphes":
            return np.full(len(jets), np.nan)
        return jets["btag"].astype(np.float64)

    def shift_met(self, shift: Floats) -> EventObjects:
        """Add `shift`, with shape (2, event), to the MET. Where it is zero, `met_pt` keeps its exact value."""
        met = self.met + shift
        return replace(self, met=met, met_pt=np.where((shift == 0).all(axis=0), self.met_pt, np.hypot(*met)))
