"""The squared amplitudes of tt̄H with one additional parton: gg → tt̄Hg, qq̄ → tt̄Hg and qg → tt̄Hq.

The top spins and the three terms are as in `reco.theory.amplitudes`. A constant factor is omitted from each process.
The momenta k of all three partons are incoming, so that one formula covers every crossing. ε is a polarisation vector.
"""

from itertools import permutations

import numpy as np

from reco import kinematics
from reco.arrays import Floats, Integers, to_float64
from reco.compiled import inline_kernel, kernel
from reco.theory.amplitudes import FinalState, LineEnd, attach_one_gluon, build_top_line, get_vector
from reco.theory.spinors import (
    FourVector,
    Spinor,
    add_spinors,
    apply_i_gamma_5,
    apply_propagator,
    apply_slash,
    build_right_handed_spinor,
    combine_vectors,
    compute_current,
    contract_vectors,
)

_COLOUR_ORDERS = tuple(permutations(range(3)))


def _compute_gram_matrix(tensors: list[Floats]) -> Floats:
    vectors = np.reshape(tensors, (len(tensors), -1))
    return to_float64((vectors.conj() @ vectors.T).real)


def _compute_colour_matrices() -> tuple[Floats, Floats]:
    """Return the colour matrices of the process with three gluons, and of that with a light-quark line.

    The first is between the six orders of the gluons on the top line. The second is between four structures: the
    external gluon before or after the exchanged one, on the top line and then on the light-quark line.
    """
    matrix_units = np.eye(9).reshape(9, 3, 3)
    # Any orthonormal basis of the traceless Hermitian matrices is valid for the generators T, even a redundant one.
    hermitian = ((1 + 1j) * matrix_units + (1 - 1j) * matrix_units.swapaxes(1, 2)) / 2
    t = (hermitian - np.einsum("aii,jk->ajk", hermitian, np.eye(3)) / 3) / np.sqrt(2)
    gluon_tensors = [
        np.einsum("aij,bjk,ckl->abcil", t, t, t).transpose(*np.argsort(order), 3, 4) for order in _COLOUR_ORDERS
    ]
    quark_tensors = [
        np.einsum(f"{subscripts}->aiklm", t, t, t)
        for subscripts in ("aij,bjk,blm", "bij,ajk,blm", "bik,alj,bjm", "bik,blj,ajm")
    ]
    return _compute_gram_matrix(gluon_tensors), _compute_gram_matrix(quark_tensors)


_GLUON_COLOUR_MATRIX, _QUARK_COLOUR_MATRIX = _compute_colour_matrices()


@kernel
def _absorb_gluon(
    end: LineEnd, sign: float, top: FourVector, higgs: FourVector, mass: float, epsilon: FourVector, k: FourVector
) -> LineEnd:
    """Return an end of the top line after it has absorbed a gluon. `sign` is −1 for the antitop's end."""
    momentum = combine_vectors(sign, top, -sign, k)
    spinor = apply_propagator(momentum, mass, apply_slash(epsilon, end[0]))
    momentum_with_higgs = combine_vectors(1.0, momentum, sign, higgs)
    return (
        spinor,
        apply_propagator(momentum_with_higgs, mass, add_spinors(apply_slash(epsilon, end[1]), spinor)),
        apply_propagator(momentum_with_higgs, mass, add_spinors(apply_slash(epsilon, end[2]), apply_i_gamma_5(spinor))),
    )


@kernel
def _fuse_gluons(field_1: FourVector, k_1: FourVector, field_2: FourVector, k_2: FourVector) -> FourVector:
    """Return the off-shell field that two gluon fields produce at a three-gluon vertex, including its propagator."""
    k_sum = combine_vectors(1.0, k_1, 1.0, k_2)
    field_terms = combine_vectors(
        contract_vectors(field_1, combine_vectors(1.0, k_sum, 1.0, k_2)),
        field_2,
        -contract_vectors(field_2, combine_vectors(1.0, k_sum, 1.0, k_1)),
        field_1,
    )
    propagator = 1.0 / contract_vectors(k_sum, k_sum)
    return combine_vectors(
        propagator, field_terms, propagator * contract_vectors(field_1, field_2), combine_vectors(1.0, k_1, -1.0, k_2)
    )


@kernel
def _add_diagrams(
    partial_amplitudes: Floats, colour_index: int, top_end: LineEnd, antitop_end: LineEnd, field: FourVector
) -> None:
    """Add the diagrams in which `field` joins both ends to the amplitude of one colour structure."""
    scalar, pseudoscalar = attach_one_gluon(top_end, antitop_end, field)
    partial_amplitudes[colour_index, 0] += scalar
    partial_amplitudes[colour_index, 1] += pseudoscalar


@kernel
def _accumulate_colour_sum(terms: Floats, partial_amplitudes: Floats, colour_matrix: Floats) -> None:
    """Add the colour-summed even, odd and interference terms to `terms`, and reset `partial_amplitudes` to zero."""
    for i in range(len(colour_matrix)):
        for j in range(len(colour_matrix)):
            colour_factor = colour_matrix[i, j]
            terms[0] += colour_factor * (partial_amplitudes[i, 0].conjugate() * partial_amplitudes[j, 0]).real
            terms[1] += colour_factor * (partial_amplitudes[i, 1].conjugate() * partial_amplitudes[j, 1]).real
            terms[2] += colour_factor * (partial_amplitudes[i, 0].conjugate() * partial_amplitudes[j, 1]).real * 2.0
    partial_amplitudes[:] = 0.0


@kernel
def _compute_three_gluon_terms(
    momenta: Floats, mass: float, partons: Floats, polarisations: Floats, colour_matrix: Floats
) -> Floats:
    """Return the (N, 3) terms of gg → tt̄Hg. In each colour order, the gluons are a, b and c from the top's end."""
    terms = np.zeros((momenta.shape[2], 3))
    partial_amplitudes = np.zeros((6, 2), np.complex128)
    for event in range(len(terms)):
        top, antitop, higgs, top_end, antitop_end = build_top_line(momenta, mass, event)
        k = get_vector(partons, 0, event), get_vector(partons, 1, event), get_vector(partons, 2, event)
        # The index of these lists is 2 × gluon + polarisation.
        epsilons = [get_vector(polarisations, i, event) for i in range(6)]
        top_ends = [_absorb_gluon(top_end, 1.0, top, higgs, mass, epsilons[i], k[i // 2]) for i in range(6)]
        antitop_ends = [
            _absorb_gluon(antitop_end, -1.0, antitop, higgs, mass, epsilons[i], k[i // 2]) for i in range(6)
        ]
        k_sum = combine_vectors(1.0, combine_vectors(1.0, k[0], 1.0, k[1]), 1.0, k[2])
        for polarisation_bits in range(8):
            for colour_index, (a, b, c) in enumerate(_COLOUR_ORDERS):
                index_a = 2 * a + (polarisation_bits >> a & 1)
                index_c = 2 * c + (polarisation_bits >> c & 1)
                epsilon_a = epsilons[index_a]
                epsilon_b = epsilons[2 * b + (polarisation_bits >> b & 1)]
                epsilon_c = epsilons[index_c]
                field_ab = _fuse_gluons(epsilon_a, k[a], epsilon_b, k[b])
                field_bc = _fuse_gluons(epsilon_b, k[b], epsilon_c, k[c])
                cubic_vertices = combine_vectors(
                    1.0,
                    _fuse_gluons(field_ab, combine_vectors(1.0, k[a], 1.0, k[b]), epsilon_c, k[c]),
                    1.0,
                    _fuse_gluons(epsilon_a, k[a], field_bc, combine_vectors(1.0, k[b], 1.0, k[c])),
                )
                quartic_vertex = combine_vectors(
                    2.0 * contract_vectors(epsilon_a, epsilon_c),
                    epsilon_b,
                    -1.0,
                    combine_vectors(
                        contract_vectors(epsilon_a, epsilon_b),
                        epsilon_c,
                        contract_vectors(epsilon_b, epsilon_c),
                        epsilon_a,
                    ),
                )
                _add_diagrams(partial_amplitudes, colour_index, top_ends[index_a], antitop_ends[index_c], epsilon_b)
                _add_diagrams(partial_amplitudes, colour_index, top_ends[index_a], antitop_end, field_bc)
                _add_diagrams(partial_amplitudes, colour_index, top_end, antitop_ends[index_c], field_ab)
                field_abc = combine_vectors(1.0, cubic_vertices, 1.0 / contract_vectors(k_sum, k_sum), quartic_vertex)
                _add_diagrams(partial_amplitudes, colour_index, top_end, antitop_end, field_abc)
            _accumulate_colour_sum(terms[event], partial_amplitudes, colour_matrix)
    return terms


@inline_kernel
def _build_quark_spinor(k: FourVector) -> Spinor:
    """Return the spinor of a massless quark. The energy of `k` is negative if the quark is outgoing."""
    return build_right_handed_spinor(combine_vectors(1.0 if k[0] > 0 else -1.0, k, 0.0, k))


@kernel
def _compute_two_quark_terms(
    momenta: Floats, mass: float, partons: Floats, polarisations: Floats, colour_matrix: Floats
) -> Floats:
    """Return the (N, 3) terms of qq̄ → tt̄Hg and its crossings. `partons` are the quark, antiquark and gluon."""
    terms = np.zeros((momenta.shape[2], 3))
    partial_amplitudes = np.zeros((4, 2), np.complex128)
    for event in range(len(terms)):
        top, antitop, higgs, top_end, antitop_end = build_top_line(momenta, mass, event)
        k_quark = get_vector(partons, 0, event)
        k_antiquark = get_vector(partons, 1, event)
        k_gluon = get_vector(partons, 2, event)
        k_pair = combine_vectors(1.0, k_quark, 1.0, k_antiquark)
        u = _build_quark_spinor(k_quark)
        v = _build_quark_spinor(k_antiquark)
        k_sum = combine_vectors(1.0, k_pair, 1.0, k_gluon)
        for state in range(2):
            epsilon = get_vector(polarisations, 4 + state, event)
            top_with_gluon = _absorb_gluon(top_end, 1.0, top, higgs, mass, epsilon, k_gluon)
            antitop_with_gluon = _absorb_gluon(antitop_end, -1.0, antitop, higgs, mass, epsilon, k_gluon)
            v_with_gluon = apply_propagator(
                combine_vectors(-1.0, k_antiquark, -1.0, k_gluon), 0.0, apply_slash(epsilon, v)
            )
            u_with_gluon = apply_propagator(combine_vectors(1.0, k_quark, 1.0, k_gluon), 0.0, apply_slash(epsilon, u))
            # The other helicity has the conjugate currents, so the helicity sum is one over real and imaginary parts.
            for phase in (1.0 + 0.0j, -1.0j):
                current = compute_current(v, u, phase / contract_vectors(k_pair, k_pair))
                _add_diagrams(partial_amplitudes, 0, top_with_gluon, antitop_end, current)
                field = _fuse_gluons(epsilon, k_gluon, current, k_pair)
                _add_diagrams(partial_amplitudes, 0, top_end, antitop_end, field)
                _add_diagrams(partial_amplitudes, 1, top_end, antitop_with_gluon, current)
                field = _fuse_gluons(current, k_pair, epsilon, k_gluon)
                _add_diagrams(partial_amplitudes, 1, top_end, antitop_end, field)
                field = compute_current(v_with_gluon, u, phase / contract_vectors(k_sum, k_sum))
                _add_diagrams(partial_amplitudes, 2, top_end, antitop_end, field)
                field = compute_current(v, u_with_gluon, phase / contract_vectors(k_sum, k_sum))
                _add_diagrams(partial_amplitudes, 3, top_end, antitop_end, field)
                _accumulate_colour_sum(terms[event], partial_amplitudes, colour_matrix)
    return terms


def _build_polarisations(partons: Floats, gauge: float) -> Floats:
    """Return two transverse polarisations, plus `gauge` × momentum, for each of the (3, 4, N) `partons`: (6, 4, N)."""
    direction = kinematics.get_unit_vector(partons.swapaxes(0, 1))
    phi = np.arctan2(direction[1], direction[0])
    azimuthal = np.stack([-np.sin(phi), np.cos(phi), 0 * phi])
    spatial = np.stack([azimuthal, kinematics.cross(direction, azimuthal)]).transpose(2, 0, 1, 3)
    polarisations = np.concatenate([0 * spatial[:, :, :1], spatial], axis=2) + gauge * partons[:, None]
    return to_float64(polarisations.reshape(6, *partons.shape[1:]))


def compute_squared_amplitude(
    final_state: FinalState, radiated: Floats, incoming_types: Integers, *, gauge: float = 0.0
) -> Floats:
    """Compute the squared amplitude of tt̄H production with one additional parton.

    Args:
        final_state: The tt̄H system and the top spins.
        radiated: The massless additional parton, of shape (4, N). It must balance the pT of `final_state`.
        incoming_types: The partons along +z and −z, of shape (2, N): 0 for a gluon, 1 for a quark and −1 for an
            antiquark. Two quarks, or two antiquarks, are invalid, since they can't produce exactly one parton.
        gauge: The multiple of each gluon's momentum that is added to its polarisations. The result is independent
            of it.

    Returns:
        The even, odd and interference terms, of shape (3, N).
    """
    total = final_state.top + final_state.antitop + final_state.higgs + radiated
    incoming = [np.array([[0.5], [0], [0], [0.5 * z_sign]]) * (total[0] + z_sign * total[3]) for z_sign in (1, -1)]
    # An outgoing quark is an incoming antiquark.
    parton_types = np.concatenate([incoming_types, -incoming_types.sum(axis=0, keepdims=True)])
    # Sort each event's partons into the order quark, antiquark, gluon.
    order = np.argsort(np.array([2, 0, 1])[parton_types], axis=0, kind="stable")
    partons = np.take_along_axis(np.stack([*incoming, -radiated]), order[:, None], axis=0)
    momenta = final_state.to_array()
    is_gg = ~incoming_types.any(axis=0)
    terms = np.empty((3, len(is_gg)))
    for mask, compute_terms, colour_matrix in (
        (is_gg, _compute_three_gluon_terms, _GLUON_COLOUR_MATRIX),
        (~is_gg, _compute_two_quark_terms, _QUARK_COLOUR_MATRIX),
    ):
        selected_momenta = to_float64(momenta[..., mask])
        selected_partons = to_float64(partons[..., mask])
        polarisations = _build_polarisations(selected_partons, gauge)
        terms[:, mask] = compute_terms(
            selected_momenta, float(final_state.m_top), selected_partons, polarisations, colour_matrix
        ).T
    return terms
