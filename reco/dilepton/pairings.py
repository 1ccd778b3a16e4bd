"""The measured objects of dilepton events, every pairing of their b jets with the tops, and a chosen solution."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from reco import kinematics
from reco.arrays import Floats, Integers, compute_offsets, get_event_indices, take_lists
from reco.compiled import kernel
from reco.dilepton.solver import solve_dilepton

MIN_B_JETS = 4


@dataclass(frozen=True)
class Pairings:
    """A row for each ordered pair of an event's b jets. Jet indices refer to `DileptonMeasurement.jets`.

    Attributes:
        offsets: The first row of each event, and the number of rows, with shape (N + 1,).
        event: The event index of each row.
        b: The jet of the top quark.
        bbar: The jet of the top antiquark.
        higgs_1: The hardest remaining jet.
        higgs_2: The second hardest remaining jet.
    """

    offsets: Integers
    event: Integers
    b: Integers
    bbar: Integers
    higgs_1: Integers
    higgs_2: Integers

    def take(self, rows: Integers) -> Pairings:
        """Return the ascending `rows`, for the same events."""
        columns = (self.event, self.b, self.bbar, self.higgs_1, self.higgs_2)
        return Pairings(np.searchsorted(rows, self.offsets), *(column[rows] for column in columns))


@dataclass(frozen=True)
class DileptonMeasurement:
    """The measured objects of N dilepton events. Momenta are (E, px, py, pz) on the first axis.

    Attributes:
        lep_plus: The positive lepton, with shape (4, N).
        lep_minus: The negative lepton, with shape (4, N).
        jets: The J b jets of all events, with shape (4, J).
        tags: Their b-tag scores, with shape (J,).
        offsets: The offsets of each event's b jets, with shape (N + 1,).
        others: The untagged jets, with shape (4, K). They are never assigned, but help to rank the pairings.
        other_offsets: The offsets of each event's untagged jets, with shape (N + 1,).
        met: The missing transverse momentum, with shape (2, N).
        event: The event numbers, with shape (N,).
        m_top: The top mass to impose, with shape (N,).
        m_w: The W mass to impose, with shape (N,).
    """

    lep_plus: Floats
    lep_minus: Floats
    jets: Floats
    tags: Floats
    offsets: Integers
    other_jets: Floats
    other_offsets: Integers
    met: Floats
    event: Integers
    m_top: Floats
    m_w: Floats

    def __len__(self) -> int:
        return len(self.event)

    def take(self, rows: Integers) -> DileptonMeasurement:
        """Return the events at the indices `rows`."""
        jet_indices, offsets = take_lists(self.offsets, rows)
        other_indices, other_offsets = take_lists(self.other_offsets, rows)
        return DileptonMeasurement(
            lep_plus=self.lep_plus.take(rows, 1),
            lep_minus=self.lep_minus.take(rows, 1),
            jets=self.jets.take(jet_indices, 1),
            tags=self.tags[jet_indices],
            offsets=offsets,
            other_jets=self.other_jets.take(other_indices, 1),
            other_offsets=other_offsets,
            met=self.met.take(rows, 1),
            event=self.event[rows],
            m_top=self.m_top[rows],
            m_w=self.m_w[rows],
        )

    @cached_property
    def jet_event(self) -> Integers:
        """The event index of each b jet."""
        return get_event_indices(self.offsets)

    @cached_property
    def jet_pt(self) -> Floats:
        return kinematics.get_pt(self.jets)

    @cached_property
    def ht(self) -> Floats:
        """The scalar sum of each event's b-jet pT."""
        return np.bincount(self.jet_event, self.jet_pt, len(self)).astype(np.float64)

    @cached_property
    def pairing_offsets(self) -> Integers:
        """The offsets of each event's rows among all pairings. Events with fewer than four b jets have none."""
        jet_counts = np.diff(self.offsets)
        return compute_offsets(np.where(jet_counts >= MIN_B_JETS, jet_counts * (jet_counts - 1), 0))

    @cached_property
    def pairings(self) -> Pairings:
        """All pairings, or those that `select_pairings` has left."""
        return Pairings(self.pairing_offsets, *_enumerate_pairings(self.offsets, self.jet_pt, self.pairing_offsets[-1]))

    def select_pairings(self, rows: Integers) -> DileptonMeasurement:
        """Return the same events, whose `pairings` are only the ascending `rows` of the present ones."""
        selected = replace(self)
        # These entries take the place of the cached properties.
        vars(selected).update(pairings=self.pairings.take(rows), jet_event=self.jet_event, jet_pt=self.jet_pt)
        return selected

    def solve_neutrinos(self, event_index: Integers, b: Floats, bbar: Floats, met: Floats) -> tuple[Floats, Floats]:
        """Return the exact neutrinos and antineutrinos of R hypotheses, each with the axes (R, root, component).

        Args:
            event_index: The event that gives each hypothesis its leptons and masses, with shape (R,).
            b: The top quark's b momentum, with shape (4, R).
            bbar: The top antiquark's b momentum, with shape (4, R).
            met: The missing transverse momentum, with shape (2, R).
        """
        return solve_dilepton(
            lep_plus=self.lep_plus.T[event_index],
            lep_minus=self.lep_minus.T[event_index],
            b=b.T,
            bbar=bbar.T,
            met=met.T,
            m_top=self.m_top[event_index],
            m_w=self.m_w[event_index],
        )

    @cached_property
    def roots(self) -> tuple[Floats, Floats]:
        """The exact neutrinos and antineutrinos of every pairing, with the jets as measured."""
        pairings = self.pairings
        return self.solve_neutrinos(
            pairings.event,
            b=self.jets.take(pairings.b, 1),
            bbar=self.jets.take(pairings.bbar, 1),
            met=self.met.take(pairings.event, 1),
        )

    @cached_property
    def root_counts(self) -> Integers:
        """The number of real roots of each pairing."""
        return np.isfinite(self.roots[0][:, :, 0]).sum(axis=1)


class Method(IntEnum):
    """How the neutrinos of a dilepton event were found. Event tables store the value as `solved_by`.

    Attributes:
        UNSOLVED: No solution was found.
        EXACT_ROOT: The `likelihood` method chose an exact root of the measured event.
        SMEARED_ROOT: The `likelihood` method chose an exact root of a smeared copy.
        POSTERIOR: The `posterior` method chose a point near the posterior mean.
    """

    UNSOLVED = 0
    EXACT_ROOT = 1
    SMEARED_ROOT = 2
    POSTERIOR = 3


@dataclass(frozen=True)
class Solution:
    """The pairing and the neutrinos chosen for each of N events. The last axis of every field is the event.

    Attributes:
        pairing: The row of `DileptonMeasurement.pairings`, or −1 for an unsolved event.
        method: The `Method` that solved the event.
        score: The pairing's probability, or the root's log-likelihood.
        nu: The neutrino, with shape (4, N).
        nubar: The antineutrino, with shape (4, N).
        b_scale: The scale factor of the top quark's jet.
        bbar_scale: The scale factor of the top antiquark's jet.
    """

    pairing: Integers
    method: Integers
    score: Floats
    nu: Floats
    nubar: Floats
    b_scale: Floats
    bbar_scale: Floats

    @classmethod
    def create_unsolved(cls, event_count: int) -> Solution:
        """Return a solution in which all events are unsolved, for a method to fill in place."""
        return cls(
            pairing=np.full(event_count, -1),
            method=np.zeros(event_count, np.int8),
            score=np.full(event_count, np.nan),
            nu=np.full((4, event_count), np.nan),
            nubar=np.full((4, event_count), np.nan),
            b_scale=np.full(event_count, np.nan),
            bbar_scale=np.full(event_count, np.nan),
        )

    def set_events(self, rows: Integers, source: Solution) -> None:
        """Overwrite the events `rows` with those of `source`."""
        for field in fields(self):
            getattr(self, field.name)[..., rows] = getattr(source, field.name)


@kernel
def _enumerate_pairings(jet_offsets: Integers, jet_pt: Floats, pairing_count: int) -> Integers:
    """Return the fields of `Pairings` after `offsets`, with shape (5, pairing_count)."""
    pairings = np.empty((5, pairing_count), np.int64)
    row = 0
    for event in range(len(jet_offsets) - 1):
        start = jet_offsets[event]
        stop = jet_offsets[event + 1]
        if stop - start < MIN_B_JETS:
            continue
        for b in range(start, stop):
            for bbar in range(start, stop):
                if b == bbar:
                    continue
                leading = subleading = -1
                for jet in range(start, stop):
                    if jet in (b, bbar):
                        continue
                    if leading < 0 or jet_pt[jet] > jet_pt[leading]:
                        subleading = leading
                        leading = jet
                    elif subleading < 0 or jet_pt[jet] > jet_pt[subleading]:
                        subleading = jet
                pairings[0, row] = event
                pairings[1, row] = b
                pairings[2, row] = bbar
                pairings[3, row] = leading
                pairings[4, row] = subleading
                row += 1
    return pairings


@kernel
def find_best_rows(scores: Floats, offsets: Integers) -> Integers:
    """Return the row of each event's highest score, or −1 if it has none above −∞."""
    rows = np.full(len(offsets) - 1, -1, np.int64)
    for event in range(len(rows)):
        max_score = -np.inf
        for row in range(offsets[event], offsets[event + 1]):
            if scores[row] > max_score:
                rows[event] = row
                max_score = scores[row]
    return rows
