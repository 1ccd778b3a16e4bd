"""Reweight the top quarks' pT spectrum in a tt̄ background, at parton level, without changing its cross section."""

from collections import Counter

import numpy as np

from configs import expressions
from configs.errors import UserError
from processors.corrections.counts import record_count
from processors.events.objects import EventView, ObjectCollection
from processors.samples.sample import Sample
from reco.arrays import Booleans, Floats, Integers

SOURCE = "top_pt"
FIELDS = ("GenPart_pt", "GenPart_pdgId", "GenPart_mother")
_TOP = 6
# The leptons and bosons with which a top pair is produced in tt̄Z, tt̄W, tt̄H and tt̄γ.
_ASSOCIATED_PDG_IDS = (11, 12, 13, 14, 15, 16, 22, 23, 24, 25)
# The formula is constant above this pT, in GeV, since a linear term would make it negative.
_MAX_PT = 2000.0


def has_generator_record(events: EventView) -> bool:
    """Return whether the file has the fields that the reweighting reads."""
    return all(events.has_field(field) for field in FIELDS)


def _has_associated_particle(particles: ObjectCollection) -> Booleans:
    """Return whether each event has a lepton or a boson with the same mother as its first top quark."""
    abs_pdg_ids = np.abs(particles["pdgId"].astype(np.int64))
    mothers = particles["mother"].astype(np.int64)
    tops = np.flatnonzero(abs_pdg_ids == _TOP)
    events_with_top, first_indices = np.unique(particles.event_index[tops], return_index=True)
    top_mothers = np.full(particles.event_count, np.iinfo(np.int64).min)
    top_mothers[events_with_top] = mothers[tops[first_indices]]
    is_associated = np.isin(abs_pdg_ids, _ASSOCIATED_PDG_IDS) & (mothers == top_mothers[particles.event_index])
    return particles.filter(is_associated).count_per_event() > 0


def find_ttbar_events(events: EventView, rows: Integers, has_pair: Booleans) -> Booleans:
    """Return which of the events `rows` are tt̄ with only quarks and gluons. `has_pair` is from `compute_weights`."""
    return has_pair & ~_has_associated_particle(events.get_collection("GenPart", rows))


def compute_weights(events: EventView, rows: Integers, formula: str) -> tuple[Floats, Booleans]:
    """Return the unnormalised weights of the events `rows`, and which have one top quark and one antiquark.

    The weight is the geometric mean of `formula` at the pT of their last copies, or 1 for an event without them.

    Raises:
        UserError: `formula` is not positive and finite at some pT.
    """
    from processors.generator.parton_columns import find_last_copy  # this imports numba

    particles = events.get_collection("GenPart", rows)
    indices = np.array([find_last_copy(particles, _TOP), find_last_copy(particles, -_TOP)])
    has_pair = (indices >= 0).all(axis=0)
    pts = particles["pt"][indices[:, has_pair]].astype(np.float64)
    is_finite = np.isfinite(pts).all(axis=0)
    has_pair[has_pair] = is_finite
    pts = np.minimum(pts[:, is_finite], _MAX_PT)
    factors = expressions.evaluate_formula(formula, {"pt": pts})
    if (is_invalid := ~(np.isfinite(factors) & (factors > 0))).any():
        raise UserError(
            f"the era's top_pt, {formula}, is {factors[is_invalid][0]:g} at pt = {pts[is_invalid][0]:.0f} GeV. "
            "Change it so that it is positive, for example with minimum(pt, 500) in place of pt."
        )
    weights = np.ones(len(rows))
    weights[has_pair] = np.sqrt(factors[0] * factors[1])
    return weights, has_pair


def compute_factor(
    events: EventView, rows: Integers, sample: Sample, formula: str, diagnostic_counts: Counter[str]
) -> Floats:
    """Return the nominal factors of the events `rows`, which average to 1 over the dataset before any selection."""
    factors = np.ones(len(rows))
    is_reweighted = np.zeros(len(rows), bool)
    if has_generator_record(events):
        weights, is_reweighted = compute_weights(events, rows, formula)
        if sample.top_pt_mean is None:
            # Without the measurement on the dataset, each event shows whether it is tt̄.
            is_reweighted = find_ttbar_events(events, rows, is_reweighted)
        factors[is_reweighted] = weights[is_reweighted] / (sample.top_pt_mean or 1.0)
    if sample.top_pt_mean is not None:
        record_count(diagnostic_counts, f"{SOURCE}: no generator-level top pair, factor 1", ~is_reweighted)
    elif is_reweighted.any():
        record_count(diagnostic_counts, f"{SOURCE}: not normalised, which needs `workflow.fileset`", is_reweighted)
    return factors


def compute_variations(nominal: Floats) -> Floats:
    """Return the up and down ratios (2, N) to the factors `nominal`: twice the correction, and none."""
    return np.array([np.maximum(2.0 * nominal - 1.0, 0.0) / nominal, 1.0 / nominal])
