"""Find tt̄H in a Les Houches record, which in NanoAOD has no mothers, and often only the tops' decay products."""

import math

import numpy as np

from reco.arrays import Floats, Integers
from reco.compiled import inline_kernel, kernel

# In GeV.
_W_MASS = 80.4
_TOP_MASS = 172.5
_HIGGS_MASS = 125.0
_HIGGS_TOLERANCE = 0.5

# The rows of the result of `find_momenta`. Each antitop row follows the top's.
TOP, ANTITOP, HIGGS, DOWN_PLUS, DOWN_MINUS, ROW_COUNT = range(6)


@inline_kernel
def _compute_mass(momenta: Floats, first: int, second: int, third: int) -> float:
    """Return the invariant mass of the particles with these indices. `third` is −1 for a pair."""
    squared_mass = 0.0
    for axis in range(4):
        total = momenta[axis, first] + momenta[axis, second] + (momenta[axis, third] if third >= 0 else 0.0)
        squared_mass += total * total * (-1.0 if axis else 1.0)
    return math.sqrt(max(squared_mass, 0.0))


@kernel
def _find_higgs_pair(pdg_ids: Integers, momenta: Floats) -> tuple[int, int]:
    """Return the indices of the neutral pair that is closest to the Higgs mass, or −1 if none is within tolerance."""
    min_deviation = _HIGGS_TOLERANCE
    best_pair = (-1, -1)
    for first in range(len(pdg_ids)):
        for second in range(first):
            is_conjugate_pair = pdg_ids[first] == -pdg_ids[second] and pdg_ids[first] != 0
            is_boson_pair = pdg_ids[first] == pdg_ids[second] and 21 <= pdg_ids[first] <= 23
            if not (is_conjugate_pair or is_boson_pair):
                continue
            deviation = abs(_compute_mass(momenta, first, second, -1) - _HIGGS_MASS)
            if deviation < min_deviation:
                min_deviation = deviation
                best_pair = (first, second)
    return best_pair


@kernel
def _find_top_decay(pdg_ids: Integers, momenta: Floats, sign: int) -> tuple[int, int, int]:
    """Return the indices of the b quark and the down- and up-type fermions that best match the W and top masses.

    `sign` is 1 for the top and −1 for the antitop. Radiation may add further quarks of the same flavours.
    """
    min_deviation = math.inf
    best_indices = (-1, -1, -1)
    for down in range(len(pdg_ids)):
        down_id = -sign * pdg_ids[down]
        if down_id not in (1, 3, 11, 13, 15):
            continue
        for up in range(len(pdg_ids)):
            up_id = sign * pdg_ids[up]
            is_partner = up_id == down_id + 1 if down_id > 10 else up_id in (2, 4)
            if not is_partner:
                continue
            for bottom in range(len(pdg_ids)):
                if sign * pdg_ids[bottom] != 5:
                    continue
                w_deviation = abs(_compute_mass(momenta, down, up, -1) - _W_MASS)
                deviation = w_deviation + abs(_compute_mass(momenta, down, up, bottom) - _TOP_MASS)
                if deviation < min_deviation:
                    min_deviation = deviation
                    best_indices = (bottom, down, up)
    return best_indices


@inline_kernel
def _fill_higgs(pdg_ids: Integers, momenta: Floats, output: Floats) -> None:
    """Write one event's Higgs momentum to `output` (ROW_COUNT, 4), and set its decay products' `pdg_ids` to 0."""
    higgs_indices = np.flatnonzero(pdg_ids == 25)
    first, second = _find_higgs_pair(pdg_ids, momenta)
    for axis in range(4):
        if len(higgs_indices) == 1:
            output[HIGGS, axis] = momenta[axis, higgs_indices[0]]
        elif len(higgs_indices) == 0 and first >= 0:
            output[HIGGS, axis] = momenta[axis, first] + momenta[axis, second]
    if first < 0:
        return
    pair_energy = momenta[0, first] + momenta[0, second]
    if len(higgs_indices) == 0 or abs(pair_energy - momenta[0, higgs_indices[0]]) < _HIGGS_TOLERANCE:
        pdg_ids[first] = pdg_ids[second] = 0


@inline_kernel
def _fill_tops(pdg_ids: Integers, momenta: Floats, output: Floats) -> None:
    """Write one event's tops and down-type fermions to `output`, and set the decay products' `pdg_ids` to 0."""
    for side, sign in enumerate((1, -1)):
        top_indices = np.flatnonzero(pdg_ids == 6 * sign)
        bottom, down, up = _find_top_decay(pdg_ids, momenta, sign)
        if len(top_indices) < 2:
            for axis in range(4):
                if bottom >= 0:
                    output[TOP + side, axis] = momenta[axis, bottom] + momenta[axis, down] + momenta[axis, up]
                    output[DOWN_PLUS + side, axis] = momenta[axis, down]
                if len(top_indices) == 1:
                    output[TOP + side, axis] = momenta[axis, top_indices[0]]
        if bottom >= 0:
            pdg_ids[bottom] = pdg_ids[down] = pdg_ids[up] = 0


@kernel
def find_momenta(pdg_ids: Integers, momenta: Floats, offsets: Integers) -> Floats:
    """Find the tops, the Higgs boson and the down-type fermions of the W decays.

    Args:
        pdg_ids: The PDG IDs of all events' particles, with 0 for incoming partons. Those of the decay products are
            set to 0 in place, so that only the additional partons remain.
        momenta: The particles' four-momenta, of shape (4, particles).
        offsets: The index of each event's first particle, of shape (N + 1,).

    Returns:
        Four-momenta of shape (ROW_COUNT, 4, N), with NaN for a particle that is not found.
    """
    output = np.full((ROW_COUNT, 4, len(offsets) - 1), np.nan)
    for event in range(len(offsets) - 1):
        event_ids = pdg_ids[offsets[event] : offsets[event + 1]]
        event_momenta = momenta[:, offsets[event] : offsets[event + 1]]
        _fill_higgs(event_ids, event_momenta, output[:, :, event])
        _fill_tops(event_ids, event_momenta, output[:, :, event])
    return output
