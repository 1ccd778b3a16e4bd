"""The posterior distribution of both tops, given a pairing of jets.

It is integrated over all pairs (i, j) of a point of the top's lattice and a point of the antitop's. A pair's weight is
the product of the points' weights, the likelihood of the MET, and a production prior that falls with ŝ and with each
incoming parton's momentum. This needs neither an exact root nor a random number.
"""

import math
from dataclasses import dataclass

import numpy as np

from reco.arrays import Booleans, Floats, Integers
from reco.compiled import Pointer, get_pointer, inline_kernel, kernel, reduction_kernel
from reco.dilepton.ellipse import compute_ellipse
from reco.dilepton.lattice import (
    COS_ANGLES,
    LATTICE_SIZE,
    MET_X,
    MET_Y,
    MINUS,
    PLUS,
    POINT_COUNT,
    PX,
    PY,
    S_HAT_UNIT,
    SCALE,
    SIN_ANGLES,
    SQRT_WEIGHT,
    build_lattices,
)
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.response import DetectorResponse
from reco.scalar_momentum import combine_momenta, get_momentum

MIN_EVIDENCE = 1e-25  # a pairing at or below it is kinematically impossible
_MEAN_COUNT = 5  # the first rows of a lattice are averaged: E + pz, E − pz, px, py and the jet's scale factor
_PARTON_MOMENTUM_SCALE = 4000.0  # in GeV; the production prior falls above it
_PROXIMITY_WIDTH = 0.2  # the chosen tops lie within about this fraction of their energy of the posterior mean


@inline_kernel
def _compute_pair_sqrt_weight(top: Pointer, i: int, antitop: Pointer, j: int, context: Pointer) -> float:
    """Return the square root of the weight of the pair (i, j), without the weight of the top's point i.

    `top` and `antitop` are lattices, and `context` is a row of `Posterior.contexts`. The MET's error is a Student t
    with six degrees of freedom. `plus` and `minus` are E ± pz of the tt̄H system, so their product is about ŝ.
    """
    error_x = (context[0] - top[MET_X + i]) - antitop[MET_X + j]
    error_y = (context[1] - top[MET_Y + i]) - antitop[MET_Y + j]
    plus = (context[2] + top[PLUS + i]) + antitop[PLUS + j]
    minus = (context[3] + top[MINUS + i]) + antitop[MINUS + j]
    inverse_scale = np.float32(1.0 / _PARTON_MOMENTUM_SCALE)
    unity = np.float32(1.0)
    met_term = error_x * error_x + (error_y * error_y + unity)
    parton_term = (unity + plus * inverse_scale) * (unity + minus * inverse_scale)
    suppression = met_term * parton_term
    return antitop[SQRT_WEIGHT + j] / (suppression * suppression * (plus * minus))


@inline_kernel
def _get_point_weight(lattice: Pointer, point: int) -> float:
    return (lattice[SQRT_WEIGHT + point] * np.float32(1.0 / S_HAT_UNIT)) ** 2


@inline_kernel
def _sum_row(lattice: Pointer, start: int) -> float:
    total = np.float32(0.0)
    for point in range(POINT_COUNT):
        total += lattice[start + point]
    return float(total)


@reduction_kernel
def _integrate_posterior(
    top_lattices: Floats, antitop_lattices: Floats, b: Integers, bbar: Integers, contexts: Floats
) -> Floats:
    """Return the evidence, the top's means and the antitop's of P pairings, with shape (1 + 2 × 5, P).

    `b` and `bbar` are the pairings' jet indices. All values are 0 where a lattice has no physical point.
    """
    integrals = np.zeros((1 + 2 * _MEAN_COUNT, len(b)), np.float32)
    top_marginal = np.empty(POINT_COUNT, np.float32)
    antitop_marginal = np.empty(POINT_COUNT, np.float32)
    for row in range(len(b)):
        top = get_pointer(top_lattices, b[row] * LATTICE_SIZE)
        antitop = get_pointer(antitop_lattices, bbar[row] * LATTICE_SIZE)
        if _sum_row(top, SQRT_WEIGHT) == 0.0 or _sum_row(antitop, SQRT_WEIGHT) == 0.0:
            continue
        context = get_pointer(contexts, 4 * row)
        antitop_marginal[:] = 0.0
        evidence = np.float32(1e-30)
        for i in range(POINT_COUNT):
            total = np.float32(0.0)
            top_weight = _get_point_weight(top, i)
            for j in range(POINT_COUNT):
                weight = _compute_pair_sqrt_weight(top, i, antitop, j, context) ** 2
                total += weight
                antitop_marginal[j] += weight * top_weight
            top_marginal[i] = total * top_weight
            evidence += total * top_weight
        integrals[0, row] = evidence
        for quantity in range(_MEAN_COUNT):
            top_sum = antitop_sum = np.float32(0.0)
            for i in range(POINT_COUNT):
                top_sum += top_marginal[i] * top[quantity * POINT_COUNT + i]
                antitop_sum += antitop_marginal[i] * antitop[quantity * POINT_COUNT + i]
            integrals[1 + quantity, row] = top_sum / evidence
            integrals[1 + _MEAN_COUNT + quantity, row] = antitop_sum / evidence
    return integrals


@inline_kernel
def _compute_proximity(lattice: Pointer, point: int, means: Floats) -> float:
    """Return a weight that falls with the relative distance of `point` from one top's posterior `means`."""
    delta_px = lattice[PX + point] - means[2]
    delta_py = lattice[PY + point] - means[3]
    delta_plus = lattice[PLUS + point] / means[0] - 1.0
    delta_minus = lattice[MINUS + point] / means[1] - 1.0
    transverse_term = (delta_px * delta_px + delta_py * delta_py) / (means[0] * means[1])
    distance_squared = transverse_term + delta_plus * delta_plus + delta_minus * delta_minus
    return 1.0 / (1.0 + distance_squared * _PROXIMITY_WIDTH**-2) ** 4


@inline_kernel
def _find_max_index(values: Floats) -> int:
    """Return `values.argmax()`. Loading a kernel that calls numba's version would import scipy.linalg."""
    max_index = 0
    for index, value in enumerate(values):
        if math.isnan(value):
            return index
        if value > values[max_index]:
            max_index = index
    return max_index


@kernel
def _find_typical_points(
    top_lattices: Floats, antitop_lattices: Floats, b: Integers, bbar: Integers, contexts: Floats, means: Floats
) -> Integers:
    """Return the pair (i, j) that maximises weight times proximity to `means` (P, 2 × 5), with shape (2, P)."""
    points = np.empty((2, len(b)), np.int64)
    factors = np.empty((2, POINT_COUNT), np.float32)
    weights = np.empty((POINT_COUNT, POINT_COUNT), np.float32)
    for row in range(len(b)):
        top = get_pointer(top_lattices, b[row] * LATTICE_SIZE)
        antitop = get_pointer(antitop_lattices, bbar[row] * LATTICE_SIZE)
        context = get_pointer(contexts, 4 * row)
        top_means = means[row, :_MEAN_COUNT]
        antitop_means = means[row, _MEAN_COUNT:]
        for i in range(POINT_COUNT):
            top_factor = _compute_proximity(top, i, top_means) * _get_point_weight(top, i)
            antitop_factor = _compute_proximity(antitop, i, antitop_means)
            factors[0, i] = top_factor
            factors[1, i] = antitop_factor
        max_bits = np.int32(-1)
        best_i = 0
        for i in range(POINT_COUNT):
            # Positive floats sort as their bit patterns do, and an integer maximum vectorises.
            row_max_bits = np.int32(0)
            for j in range(POINT_COUNT):
                weight = _compute_pair_sqrt_weight(top, i, antitop, j, context) ** 2 * factors[0, i] * factors[1, j]
                weights[i, j] = weight
                row_max_bits = max(row_max_bits, np.float32(weight).view(np.int32))
            if row_max_bits > max_bits:
                max_bits = row_max_bits
                best_i = i
        points[0, row] = best_i
        points[1, row] = _find_max_index(weights[best_i])
    return points


@kernel
def _compute_neutrinos(leptons: Floats, b: Floats, m_top: Floats, m_w: Floats, points: Integers) -> Floats:
    """Return the neutrino at the angle of each event's lattice point, in double precision, with shape (4, N)."""
    nu = np.empty((4, len(points)))
    for event, point in enumerate(points):
        lepton = get_momentum(leptons, event)
        centre, major, minor = compute_ellipse(lepton, get_momentum(b, event), m_top[event], m_w[event])
        displacement = combine_momenta(COS_ANGLES[point], major, SIN_ANGLES[point], minor)
        nu[0, event], nu[1, event], nu[2, event], nu[3, event] = combine_momenta(1.0, centre, 1.0, displacement)
    return nu


@dataclass(frozen=True)
class Posterior:
    """The evidence and the posterior means of all P pairings of some events.

    Attributes:
        objects: The events.
        lattices: The lattices of all jets with the positive lepton, and with the negative one.
        contexts: Each pairing's MET, in units of √6 times its resolution, and its Higgs candidate's E ± pz, with
            shape (P, 4).
        evidence: The sum of each pairing's weights, with shape (P,).
        means: E + pz, E − pz, px, py and the jet's scale factor, of the top and then the antitop, with shape (10, P).
    """

    objects: DileptonMeasurement
    lattices: tuple[Floats, Floats]
    contexts: Floats
    evidence: Floats
    means: Floats

    @classmethod
    def from_objects(cls, objects: DileptonMeasurement, response: DetectorResponse) -> Posterior:
        """Integrate the posterior of every pairing of `objects`."""
        pairings = objects.pairings
        inverse_met_width = 1.0 / (math.sqrt(6.0) * response.compute_met_width(objects.ht))
        lattices = build_lattices(objects, response, inverse_met_width)
        energy, _, _, pz = objects.jets.take(pairings.higgs_1, 1) + objects.jets.take(pairings.higgs_2, 1)
        met_x, met_y = (objects.met * inverse_met_width).take(pairings.event, 1)
        contexts = np.stack([met_x, met_y, energy + pz, energy - pz], axis=1, dtype=np.float32)
        integrals = _integrate_posterior(*lattices, pairings.b, pairings.bbar, contexts)
        return cls(objects=objects, lattices=lattices, contexts=contexts, evidence=integrals[0], means=integrals[1:])

    def select_pairings(self, rows: Integers) -> Posterior:
        """Return the posterior of only the ascending pairings `rows`."""
        return Posterior(
            objects=self.objects.select_pairings(rows),
            lattices=self.lattices,
            contexts=self.contexts.take(rows, 0),
            evidence=self.evidence[rows],
            means=self.means.take(rows, 1),
        )

    @property
    def is_possible(self) -> Booleans:
        """Whether each pairing is kinematically possible. A NaN evidence gives False."""
        return self.evidence > MIN_EVIDENCE

    def mean(self, side: int) -> tuple[Floats, Floats]:
        """Return the mean momentum (4, P) of the top (`side` 0) or the antitop (1), and its jet's mean scale factor."""
        plus, minus, px, py, scale = self.means[_MEAN_COUNT * side : _MEAN_COUNT * (side + 1)]
        return np.stack([0.5 * (plus + minus), px, py, 0.5 * (plus - minus)]), scale

    def find_typical_decays(self, rows: Integers) -> list[tuple[Floats, Floats]]:
        """Return the neutrino (4, len(rows)) and the jet's scale factor, of the top and of the antitop.

        They belong to a probable point near the mean of each of the pairings `rows`. The mean itself is off the mass
        shells, and the mode is further from the truth.
        """
        objects = self.objects
        event_index = objects.pairings.event[rows]
        jet_indices = objects.pairings.b[rows], objects.pairings.bbar[rows]
        points = _find_typical_points(*self.lattices, *jet_indices, self.contexts[rows], self.means.T[rows].copy())
        m_top = objects.m_top[event_index]
        m_w = objects.m_w[event_index]
        decays = []
        for side, leptons in enumerate((objects.lep_plus, objects.lep_minus)):
            scale = self.lattices[side][jet_indices[side] * LATTICE_SIZE + SCALE + points[side]].astype(np.float64)
            b = scale * objects.jets.take(jet_indices[side], 1)
            decays.append((_compute_neutrinos(leptons.take(event_index, 1), b, m_top, m_w, points[side]), scale))
        return decays
