"""Find the pairings that can be the best one after a small shift of an event's jets and MET.

A shift changes a pairing's log probability by far less than the spread among an event's pairings. So only those near
the nominal best one need to be integrated and scored again.
"""

from dataclasses import dataclass

import numpy as np

from reco.arrays import Booleans, Floats, Integers, get_event_indices, take_lists
from reco.dilepton.assignment import ScoredPairings
from reco.dilepton.pairings import DileptonMeasurement
from reco.jagged import argsort_lists

# A pairing is kept within _MIN_MARGIN + _MARGIN_SLOPE × (the shift's size) of the best log probability. The size is
# the largest relative change of a b jet, plus the change of the MET over _MET_SCALE.
_MIN_MARGIN = 1.0
_MARGIN_SLOPE = 20.0
_MET_SCALE = 200.0  # in GeV
# The event's highest evidence is an input of the network, so a pairing is also kept within this many margins of that.
_EVIDENCE_MARGINS = 0.3


@dataclass(frozen=True)
class PairingRanking:
    """The nominal scores of all P pairings of some events. A pairing that is impossible has −∞.

    Attributes:
        objects: The events.
        log_probability: The log probability of each pairing among those of its event, with shape (P,).
        log_evidence: The logarithm of each pairing's evidence, with shape (P,).
    """

    objects: DileptonMeasurement
    log_probability: Floats
    log_evidence: Floats

    @classmethod
    def create_empty(cls, objects: DileptonMeasurement) -> PairingRanking:
        """Return a ranking in which all pairings are impossible, for the reconstruction to fill in place."""
        pairing_count = objects.pairing_offsets[-1]
        return cls(objects, np.full(pairing_count, -np.inf), np.full(pairing_count, -np.inf))

    def store_scores(self, rows: Integers, scored: ScoredPairings) -> None:
        """Copy the scores of `scored` to the pairings `rows`."""
        is_possible = scored.posterior.is_possible
        self.log_probability[rows[is_possible]] = scored.log_probability[is_possible]
        self.log_evidence[rows[is_possible]] = np.log(scored.posterior.evidence[is_possible])


@dataclass(frozen=True)
class PrunedPairings:
    """The pairings of N shifted events that are worth scoring.

    Attributes:
        is_kept: Whether each row of the events' `pairings` is kept.
        kept_probability: The nominal probability of each event's kept pairings, with shape (N,).
    """

    is_kept: Booleans
    kept_probability: Floats


def _compute_deficits(values: Floats, offsets: Integers, event_index: Integers) -> Floats:
    """Return how far each of `values` is below the maximum of its list, or NaN if that is −∞. No list may be empty."""
    with np.errstate(invalid="ignore"):
        return np.maximum.reduceat(values, offsets[:-1])[event_index] - values


def _compute_margins(shifted: DileptonMeasurement, nominal: DileptonMeasurement) -> Floats:
    """Return the margin of each event, which has the same number of b jets in both."""
    jet_changes = np.abs(shifted.jets - nominal.jets).max(axis=0) / nominal.jets[0]
    size = np.maximum.reduceat(jet_changes, shifted.offsets[:-1]) + np.hypot(*(shifted.met - nominal.met)) / _MET_SCALE
    return _MIN_MARGIN + _MARGIN_SLOPE * size


def _find_reordered_events(shifted: DileptonMeasurement, nominal: DileptonMeasurement) -> Booleans:
    """Return whether the b jets' order in pT differs, which changes the Higgs candidates of some pairings."""
    is_different = argsort_lists(shifted.jet_pt, shifted.offsets) != argsort_lists(nominal.jet_pt, nominal.offsets)
    return np.bincount(shifted.jet_event[is_different], minlength=len(shifted)) > 0


def prune_pairings(shifted: DileptonMeasurement, ranking: PairingRanking, nominal_index: Integers) -> PrunedPairings:
    """Select the pairings of `shifted` that are near the best one in the nominal `ranking`, or impossible there.

    An event keeps all pairings if it has no nominal solution, or if the shift changes its number of b jets or of
    untagged jets, or the order of its b jets in pT.

    Args:
        shifted: N shifted events.
        ranking: The nominal events' ranking.
        nominal_index: The index in `ranking.objects` of each shifted event, or −1 if it has none, with shape (N,).
    """
    pairing_offsets = shifted.pairing_offsets
    pruned = PrunedPairings(np.ones(pairing_offsets[-1], bool), np.ones(len(shifted)))
    rows = np.flatnonzero((nominal_index >= 0) & (np.diff(pairing_offsets) > 0))
    for name in ("offsets", "other_offsets"):
        nominal_counts = np.diff(getattr(ranking.objects, name))
        rows = rows[np.diff(getattr(shifted, name))[rows] == nominal_counts[nominal_index[rows]]]
    moved = shifted.take(rows)
    nominal = ranking.objects.take(nominal_index[rows])
    margins = np.where(_find_reordered_events(moved, nominal), np.inf, _compute_margins(moved, nominal))

    nominal_pairings, offsets = take_lists(ranking.objects.pairing_offsets, nominal_index[rows])
    event_index = get_event_indices(offsets)
    log_probability = ranking.log_probability[nominal_pairings]
    margins = margins[event_index]
    is_dropped = _compute_deficits(log_probability, offsets, event_index) > margins
    evidence_deficits = _compute_deficits(ranking.log_evidence[nominal_pairings], offsets, event_index)
    is_dropped &= evidence_deficits > _EVIDENCE_MARGINS * margins
    # A pairing that crosses its kinematic endpoint can be the best at once, and costs nothing while it is impossible.
    is_dropped &= np.isfinite(log_probability)
    pruned.is_kept[take_lists(pairing_offsets, rows)[0]] = ~is_dropped
    dropped_probability = np.where(is_dropped, np.exp(log_probability), 0.0)
    pruned.kept_probability[rows] = 1.0 - np.bincount(event_index, dropped_probability, len(rows))
    return pruned
