"""Choose among the exact roots by eq. 10 of arXiv:2405.16499, with smeared copies of events that have no root."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reco import kinematics
from reco.arrays import Floats, Integers, compute_offsets
from reco.dilepton.calibration import DENSITY_SHAPE
from reco.dilepton.pairings import DileptonMeasurement, Method, Solution, find_best_rows
from reco.dilepton.response import MET_FRACTION, DetectorResponse
from reco.identity import draw_uniform

_BIN_COUNT = DENSITY_SHAPE[-1]
_VARIABLE_RANGES = ((0.0, 8.0), (-5.0, 5.0), (-5.0, 5.0))  # ΔR, and the logarithms of the pT and energy ratios
_SMEARED_BATCH_SIZE = 200_000  # hypotheses solved at once, which bounds the memory


class _Coordinates(NamedTuple):
    eta: Floats
    phi: Floats
    log_pt: Floats
    log_energy: Floats


@dataclass(frozen=True)
class _Hypotheses:
    """R measured or smeared pairings, grouped by event.

    Attributes:
        pairing: The row of `DileptonMeasurement.pairings`, with shape (R,).
        scales: The scale factors of the b and the b̄ jet, with shape (2, R).
        roots: The exact neutrinos and antineutrinos, each with the axes (R, root, component).
    """

    pairing: Integers
    scales: Floats
    roots: tuple[Floats, Floats]


def _to_coordinates(p: Floats) -> _Coordinates:
    return _Coordinates(
        kinematics.get_eta(p), kinematics.get_phi(p), np.log(kinematics.get_pt(p) + 1e-12), np.log(p[0])
    )


def _iter_bin_indices(
    nu: Floats, nubar: Floats, lep_plus: Floats, lep_minus: Floats, b: Floats, bbar: Floats
) -> Iterator[Integers]:
    """Yield flat indices into the densities for each neutrino, partner and variable, from (4, N) momenta.

    The partners are the lepton and the b jet of the neutrino's top, then those of the other top. Both neutrinos share
    the densities, so that an event and its CP image are treated alike.
    """
    top_partners = [_to_coordinates(lep_plus), _to_coordinates(b)]
    antitop_partners = [_to_coordinates(lep_minus), _to_coordinates(bbar)]
    for momentum, partners in ((nu, top_partners + antitop_partners), (nubar, antitop_partners + top_partners)):
        neutrino = _to_coordinates(momentum)
        for partner_index, partner in enumerate(partners):
            variables = (
                kinematics.compute_delta_r(neutrino.eta, neutrino.phi, partner.eta, partner.phi),
                neutrino.log_pt - partner.log_pt,
                neutrino.log_energy - partner.log_energy,
            )
            for variable_index, (values, (low, high)) in enumerate(zip(variables, _VARIABLE_RANGES, strict=True)):
                bins = np.clip((values - low) * (_BIN_COUNT / (high - low)), 0, _BIN_COUNT - 1).astype(int)
                yield (len(variables) * partner_index + variable_index) * _BIN_COUNT + bins


def fit_densities(nu: Floats, nubar: Floats, lep_plus: Floats, lep_minus: Floats, b: Floats, bbar: Floats) -> Floats:
    """Return log probabilities of `DENSITY_SHAPE`, from true neutrinos and correctly assigned objects, each (4, N)."""
    bin_indices = np.concatenate(list(_iter_bin_indices(nu, nubar, lep_plus, lep_minus, b, bbar)))
    counts = np.bincount(bin_indices, minlength=np.prod(DENSITY_SHAPE)).reshape(DENSITY_SHAPE) + 0.5
    return np.log(counts / counts.sum(axis=-1, keepdims=True))


def _store_best_roots(
    solution: Solution, objects: DileptonMeasurement, densities: Floats, hypotheses: _Hypotheses, method: Method
) -> None:
    """Store each event's root of largest likelihood in `solution`. Events without a root are left unchanged."""
    hypothesis_index, root_index = np.nonzero(np.isfinite(hypotheses.roots[0][:, :, 0]))
    pairings = objects.pairings
    pairing = hypotheses.pairing[hypothesis_index]
    scales = hypotheses.scales[:, hypothesis_index]
    event_index = pairings.event[pairing]
    nu, nubar = (np.ascontiguousarray(roots[hypothesis_index, root_index].T) for roots in hypotheses.roots)
    lep_plus = objects.lep_plus.take(event_index, 1)
    lep_minus = objects.lep_minus.take(event_index, 1)
    b = scales[0] * objects.jets[:, pairings.b[pairing]]
    bbar = scales[1] * objects.jets[:, pairings.bbar[pairing]]
    log_likelihood = np.zeros(len(pairing))
    for bin_indices in _iter_bin_indices(nu, nubar, lep_plus, lep_minus, b, bbar):
        log_likelihood += densities.take(bin_indices)

    best = find_best_rows(log_likelihood, compute_offsets(np.bincount(event_index, minlength=len(objects))))
    is_solved = best >= 0
    best = best[is_solved]
    solution.pairing[is_solved] = pairing[best]
    solution.method[is_solved] = method
    solution.score[is_solved] = log_likelihood[best]
    solution.nu[:, is_solved] = nu[:, best]
    solution.nubar[:, is_solved] = nubar[:, best]
    solution.b_scale[is_solved] = scales[0, best]
    solution.bbar_scale[is_solved] = scales[1, best]


def _solve_smeared_copies(
    objects: DileptonMeasurement, response: DetectorResponse, rows: Integers, copy_count: int
) -> _Hypotheses:
    """Solve `copy_count` copies of each of the pairings `rows`, with jets and MET smeared by `response`.

    The random numbers depend on the event number, the copy, and a counter: 0 and 1 for the MET, and from 2 for jets.
    """
    pairings = objects.pairings
    pairing = np.repeat(rows, copy_count)
    copy_index = np.arange(len(pairing)) % max(copy_count, 1)
    event_index = pairings.event[pairing]
    event_number = objects.event[event_index]
    jet_indices = np.stack([pairings.b[pairing], pairings.bbar[pairing]])
    jet_counters = 2 + jet_indices - objects.offsets[event_index]
    scales = response.compute_scale_quantile(
        objects.jet_pt[jet_indices], draw_uniform(event_number, copy_index, jet_counters)
    )
    radius = response.compute_met_width(objects.ht[event_index]) * np.sqrt(
        -2.0 * np.log(draw_uniform(event_number, copy_index, 0))
    )
    # The angle is relative to the MET, so that the copies rotate with the event.
    met_phi = np.arctan2(objects.met[1], objects.met[0])[event_index]
    angle = met_phi + 2.0 * np.pi * draw_uniform(event_number, copy_index, 1)
    jets = objects.jets[:, jet_indices]
    met = objects.met[:, event_index] + radius * np.stack([np.cos(angle), np.sin(angle)])
    met -= MET_FRACTION * ((scales - 1.0) * jets[1:3]).sum(axis=1)
    roots = objects.solve_neutrinos(event_index, b=scales[0] * jets[:, 0], bbar=scales[1] * jets[:, 1], met=met)
    return _Hypotheses(pairing, scales, roots)


def choose_solution(
    objects: DileptonMeasurement, densities: Floats, response: DetectorResponse, *, smearings: int
) -> Solution:
    """Return each event's root of largest likelihood, among `smearings` smeared copies if it has no exact root."""
    solution = Solution.create_unsolved(len(objects))
    pairings = objects.pairings
    all_rows = np.arange(len(pairings.event))
    measured = _Hypotheses(pairing=all_rows, scales=np.ones((2, len(all_rows))), roots=objects.roots)
    _store_best_roots(solution, objects, densities, measured, Method.EXACT_ROOT)

    unsolved_rows = all_rows[solution.pairing[pairings.event] < 0]
    # An event's first pairing determines its batch, so that no event is split.
    event_starts = np.searchsorted(unsolved_rows, pairings.offsets[pairings.event[unsolved_rows]])
    batch_indices = event_starts * smearings // _SMEARED_BATCH_SIZE
    for batch_index in np.unique(batch_indices):
        rows = unsolved_rows[batch_indices == batch_index]
        _store_best_roots(
            solution, objects, densities, _solve_smeared_copies(objects, response, rows, smearings), Method.SMEARED_ROOT
        )
    return solution
