"""Compiled loops over the short lists of jagged arrays, whose layout `reco.arrays` describes."""

import math

import numpy as np

from reco import kinematics
from reco.arrays import Booleans, Floats, Integers, to_float64
from reco.compiled import inline_kernel, kernel

_compute_delta_phi = inline_kernel(kinematics.compute_delta_phi)


@kernel
def _argsort_lists(values: Floats, offsets: Integers) -> Integers:
    order = np.empty(len(values), np.int64)
    for event in range(len(offsets) - 1):
        for item in range(offsets[event], offsets[event + 1]):
            value = values[item]
            position = item
            while position > offsets[event] and not (math.isnan(value) or values[order[position - 1]] >= value):
                order[position] = order[position - 1]
                position -= 1
            order[position] = item
    return order


def argsort_lists(values: Floats, offsets: Integers) -> Integers:
    """Return the item indices of a stable sort of each list in descending order of `values`, with NaN last."""
    return _argsort_lists(to_float64(values), offsets)


@kernel
def find_overlaps(
    eta: Floats, phi: Floats, event_index: Integers, others: Floats, other_offsets: Integers, separation: float
) -> Booleans:
    """Return whether each object is within ΔR <= `separation` of one of its event's `others`, which are (η, φ)."""
    has_overlap = np.zeros(len(event_index), np.bool_)
    for item, event in enumerate(event_index):
        for other in range(other_offsets[event], other_offsets[event + 1]):
            delta_eta = eta[item] - others[0, other]
            delta_phi = _compute_delta_phi(phi[item], others[1, other])
            has_overlap[item] |= math.sqrt(delta_eta * delta_eta + delta_phi * delta_phi) <= separation
    return has_overlap
