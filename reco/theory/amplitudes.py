"""The leading-order squared amplitudes of gg → tt̄H and qq̄ → tt̄H, for the vertex cos α + iγ₅ sin α.

A top that decays by V−A is equivalent to one whose spin, in its rest frame, points along its charged lepton or
down-type quark (opposite to it, for an antitop). The rest of the decay is a factor that is independent of the coupling.
So one pair of spinors contains all spin correlations, and there is no sum over the final state's helicities.

The amplitude is M = M_s cos α + M_p sin α. Its scalar and pseudoscalar parts are computed together, and give the even
term |M_s|², the odd term |M_p|² and the interference 2 Re(M_s* M_p). These are averaged over the incoming spins and
colours, in units of (g_s² m_t/v)².
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from reco import kinematics
from reco.arrays import Booleans, Floats, Integers, to_float64
from reco.compiled import inline_kernel, kernel
from reco.theory.spinors import (
    FourVector,
    Spinor,
    apply_i_gamma_5,
    apply_projector,
    apply_propagator,
    apply_slash,
    build_right_handed_spinor,
    combine_vectors,
    contract_spinors,
    contract_vectors,
)

# (M_s, M_p)
Amplitude = tuple[complex, complex]
# One end of the top-quark line: its spinor; that spinor after the scalar Higgs vertex and a propagator; and the same
# for the pseudoscalar vertex.
LineEnd = tuple[Spinor, Spinor, Spinor]

# The axes are (gluon, polarisation, component).
TRANSVERSE_POLARISATIONS = np.array([[[0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]]] * 2)
# The colour sums of {Tᵃ, Tᵇ}/2 and [Tᵃ, Tᵇ]/2, divided by the 16 × 16 states of two gluons.
_SYMMETRIC_COLOUR_FACTOR = 7 / 3 / 256
_ANTISYMMETRIC_COLOUR_FACTOR = 3 / 256


@dataclass(frozen=True)
class FinalState:
    """Momenta of shape (4, N), in a frame where the incoming partons move along ±z.

    The tops are on shell with the mass `m_top`. The spin analysers `down_plus` and `down_minus` are massless, and
    point along the ℓ⁺ or d̄ and along the ℓ⁻ or d.
    """

    top: Floats
    antitop: Floats
    higgs: Floats
    down_plus: Floats
    down_minus: Floats
    m_top: float

    def to_array(self) -> Floats:
        """Return the momenta in the kernels' layout, (5, 4, N)."""
        return to_float64(np.stack([self.top, self.antitop, self.higgs, self.down_plus, self.down_minus]))

    @classmethod
    def from_momenta(cls, momenta: Floats, m_top: float) -> FinalState:
        """Build a final state from `momenta` of shape (4, 5, N), with the particles in the order of the fields."""
        top, antitop, higgs, down_plus, down_minus = momenta.swapaxes(0, 1)
        return cls(top, antitop, higgs, down_plus, down_minus, m_top)

    def flip_spins(self, flip_top: bool, flip_antitop: bool) -> FinalState:
        """Return a copy in which the spin of the top, of the antitop, or of both is reversed."""
        down_plus = self._reverse_analyser(self.down_plus, self.top) if flip_top else self.down_plus
        down_minus = self._reverse_analyser(self.down_minus, self.antitop) if flip_antitop else self.down_minus
        return replace(self, down_plus=down_plus, down_minus=down_minus)

    def _reverse_analyser(self, analyser: Floats, parent: Floats) -> Floats:
        """Return `analyser` with its direction reversed in the rest frame of `parent`."""
        return 2 * (parent[0] * analyser[0] - kinematics.dot(parent, analyser)) / self.m_top**2 * parent - analyser


@inline_kernel
def get_vector(vectors: Floats, index: int, event: int) -> FourVector:
    """Return one four-vector of an array of shape (vectors, 4, N)."""
    return vectors[index, 0, event], vectors[index, 1, event], vectors[index, 2, event], vectors[index, 3, event]


@inline_kernel
def _build_line_end(sign: float, top: FourVector, analyser: FourVector, higgs: FourVector, mass: float) -> LineEnd:
    """Return one end of the line. `sign` is −1 for the antitop, whose momentum is opposite to the fermion flow."""
    external_momentum = combine_vectors(sign, top, 0.0, top)
    spinor = apply_projector(
        external_momentum,
        mass,
        build_right_handed_spinor(analyser),
        1.0 / math.sqrt(2.0 * contract_vectors(top, analyser)),
    )
    internal_momentum = combine_vectors(sign, top, sign, higgs)
    return (
        spinor,
        apply_propagator(internal_momentum, mass, spinor),
        apply_propagator(internal_momentum, mass, apply_i_gamma_5(spinor)),
    )


@inline_kernel
def build_top_line(
    momenta: Floats, mass: float, event: int
) -> tuple[FourVector, FourVector, FourVector, LineEnd, LineEnd]:
    """Return the top, antitop and Higgs momenta of one event of `FinalState.to_array`, and both ends of its line."""
    top = get_vector(momenta, 0, event)
    antitop = get_vector(momenta, 1, event)
    higgs = get_vector(momenta, 2, event)
    top_end = _build_line_end(1.0, top, get_vector(momenta, 3, event), higgs, mass)
    antitop_end = _build_line_end(-1.0, antitop, get_vector(momenta, 4, event), higgs, mass)
    return top, antitop, higgs, top_end, antitop_end


@inline_kernel
def attach_one_gluon(top_end: LineEnd, antitop_end: LineEnd, field: FourVector) -> Amplitude:
    """Return the amplitude with the gluon `field` on the line, summed over the Higgs vertex on either side of it."""
    top_side = apply_slash(field, top_end[0])
    antitop_side = apply_slash(field, antitop_end[0])
    return (
        contract_spinors(top_end[1], antitop_side) + contract_spinors(top_side, antitop_end[1]),
        contract_spinors(top_end[2], antitop_side) + contract_spinors(top_side, antitop_end[2]),
    )


@inline_kernel
def _attach_two_gluons(
    top_end: LineEnd,
    antitop_end: LineEnd,
    epsilon_1: FourVector,
    epsilon_2: FourVector,
    top_side_momentum: FourVector,
    antitop_side_momentum: FourVector,
    mass: float,
) -> Amplitude:
    """Return the amplitude with two gluons on the line, summed over the three positions of the Higgs vertex.

    The gluon with the polarisation `epsilon_1` is nearer to the top. The two momenta are those of the line after it
    has absorbed one gluon from the top's end, and one from the antitop's end.
    """
    top_one_gluon = apply_propagator(top_side_momentum, mass, apply_slash(epsilon_1, top_end[0]))
    antitop_one_gluon = apply_propagator(antitop_side_momentum, mass, apply_slash(epsilon_2, antitop_end[0]))
    top_two_gluons = apply_slash(epsilon_2, top_one_gluon)
    antitop_two_gluons = apply_slash(epsilon_1, antitop_one_gluon)
    scalar = (
        contract_spinors(top_end[1], antitop_two_gluons)
        + contract_spinors(top_one_gluon, antitop_one_gluon)
        + contract_spinors(top_two_gluons, antitop_end[1])
    )
    pseudoscalar = (
        contract_spinors(top_end[2], antitop_two_gluons)
        + contract_spinors(top_one_gluon, apply_i_gamma_5(antitop_one_gluon))
        + contract_spinors(top_two_gluons, antitop_end[2])
    )
    return scalar, pseudoscalar


@inline_kernel
def _accumulate_terms(terms: Floats, event: int, factor: float, scalar: complex, pseudoscalar: complex) -> None:
    """Add `factor` times the even, odd and interference terms of one amplitude to `terms[:, event]`."""
    terms[0, event] += factor * (scalar.real * scalar.real + scalar.imag * scalar.imag)
    terms[1, event] += factor * (pseudoscalar.real * pseudoscalar.real + pseudoscalar.imag * pseudoscalar.imag)
    terms[2, event] += 2.0 * factor * (scalar.real * pseudoscalar.real + scalar.imag * pseudoscalar.imag)


@inline_kernel
def _get_polarisation(polarisations: Floats, gluon: int, state: int) -> FourVector:
    return (
        polarisations[gluon, state, 0],
        polarisations[gluon, state, 1],
        polarisations[gluon, state, 2],
        polarisations[gluon, state, 3],
    )


@kernel
def _compute_born_terms(momenta: Floats, mass: float, is_gg: Integers, polarisations: Floats) -> Floats:
    """Return the (3, N) terms. The partons have the momenta k₁ and k₂ and polarisations ε₁ and ε₂; s = (k₁ + k₂)²."""
    terms = np.zeros((3, len(is_gg)))
    for event in range(len(is_gg)):
        top, antitop, higgs, top_end, antitop_end = build_top_line(momenta, mass, event)
        parton_energy = 0.5 * (top[0] + antitop[0] + higgs[0])
        k_1 = (parton_energy, 0.0, 0.0, parton_energy)
        k_2 = (parton_energy, 0.0, 0.0, -parton_energy)
        s = 4.0 * parton_energy * parton_energy
        if not is_gg[event]:
            # Summed over helicities, the quark current is transverse, for either direction of the quark.
            for current in ((0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0)):
                amplitude = attach_one_gluon(top_end, antitop_end, current)
                _accumulate_terms(terms, event, 1.0 / (9.0 * s), amplitude[0], amplitude[1])
            continue
        t_top_side = combine_vectors(1.0, top, -1.0, k_1)
        t_antitop_side = combine_vectors(1.0, k_2, -1.0, antitop)
        u_top_side = combine_vectors(1.0, top, -1.0, k_2)
        u_antitop_side = combine_vectors(1.0, k_1, -1.0, antitop)
        for state_1 in range(2):
            epsilon_1 = _get_polarisation(polarisations, 0, state_1)
            for state_2 in range(2):
                epsilon_2 = _get_polarisation(polarisations, 1, state_2)
                t_channel = _attach_two_gluons(
                    top_end, antitop_end, epsilon_1, epsilon_2, t_top_side, t_antitop_side, mass
                )
                u_channel = _attach_two_gluons(
                    top_end, antitop_end, epsilon_2, epsilon_1, u_top_side, u_antitop_side, mass
                )
                # The three-gluon vertex and its propagator. It enters the two colour orders with opposite signs.
                gauge_terms = combine_vectors(
                    2.0 * contract_vectors(epsilon_1, k_2),
                    epsilon_2,
                    -2.0 * contract_vectors(epsilon_2, k_1),
                    epsilon_1,
                )
                k_difference = (0.0, 0.0, 0.0, 2.0 * parton_energy)
                field = combine_vectors(
                    2.0 / s, gauge_terms, 2.0 * contract_vectors(epsilon_1, epsilon_2) / s, k_difference
                )
                s_channel = attach_one_gluon(top_end, antitop_end, field)
                _accumulate_terms(
                    terms, event, _SYMMETRIC_COLOUR_FACTOR, t_channel[0] + u_channel[0], t_channel[1] + u_channel[1]
                )
                _accumulate_terms(
                    terms,
                    event,
                    _ANTISYMMETRIC_COLOUR_FACTOR,
                    t_channel[0] - u_channel[0] + s_channel[0],
                    t_channel[1] - u_channel[1] + s_channel[1],
                )
    return terms


def compute_squared_amplitude(
    born: FinalState, is_gg: Booleans | bool, *, polarisations: Floats = TRANSVERSE_POLARISATIONS
) -> Floats:
    """Compute the squared amplitude of tt̄H production, for the top spins in `born`.

    Args:
        born: The final state, in the rest frame of tt̄H.
        is_gg: Whether the initial state is gg or qq̄, for each event or for all.
        polarisations: Two polarisation vectors for each gluon, of shape (2, 2, 4).

    Returns:
        The even, odd and interference terms, of shape (3, N).
    """
    gg_flags = np.broadcast_to(is_gg, born.top.shape[1:]).astype(np.int8)
    return _compute_born_terms(born.to_array(), float(born.m_top), gg_flags, to_float64(polarisations))
