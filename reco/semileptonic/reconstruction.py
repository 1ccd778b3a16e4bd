"""Reconstruct semileptonic tt̄H events with H → γγ, as in arXiv:2110.07635, and list their assignments."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from reco import kinematics as kin
from reco.arrays import Booleans, Floats, Integers, compute_offsets, get_event_indices
from reco.compiled import inline_kernel, kernel
from reco.dilepton.pairings import find_best_rows
from reco.jagged import argsort_lists
from reco.partons import LOG_PRIOR_COLUMN, M_HIGGS, M_TOP, M_W, Assignments, Partons
from reco.scalar_momentum import Momentum, combine_momenta, dot_minkowski, get_momentum

MAX_JETS = 6  # the hardest untagged jets that are tried for the hadronic W
MAX_ASSIGNMENTS = 16  # listed for each event
_MIN_PUBLISHED_MET_SCALE = 0.9
_PEAK_WIDTH = 0.13  # of a reconstructed top or W, in the logarithm of its mass


class NeutrinoMethod(IntEnum):
    """How an event's neutrino was found. The published method drops events with `MET_SCALED_FURTHER`."""

    EXACT_ROOT = 1
    SCALED_MET = 2
    MET_SCALED_FURTHER = 3


@dataclass(frozen=True)
class SemileptonicMeasurement:
    """The measured objects of N semileptonic events. Momenta are (E, px, py, pz), and tag scores may be NaN.

    Attributes:
        lepton: The charged lepton, with shape (4, N).
        photons: Both photons by descending pT, with shape (2, 4, N).
        b_jets: Both b jets by descending pT, with shape (2, 4, N).
        b_tags: Their b-tag scores, with shape (2, N).
        jets: The J other jets, with shape (4, J). Each event has at least two, by descending pT.
        tags: Their b-tag scores, with shape (J,).
        offsets: The offsets of each event's other jets, with shape (N + 1,).
        met: The missing transverse momentum, with shape (2, N).
    """

    lepton: Floats
    photons: Floats
    b_jets: Floats
    b_tags: Floats
    jets: Floats
    tags: Floats
    offsets: Integers
    met: Floats

    @property
    def is_finite(self) -> Booleans:
        """Whether all momenta of each event are finite. Real files occasionally have a MET of NaN."""
        is_finite = np.isfinite(np.concatenate([self.lepton, *self.photons, *self.b_jets, self.met])).all(axis=0)
        non_finite_jet_events = get_event_indices(self.offsets)[~np.isfinite(self.jets).all(axis=0)]
        return is_finite & (np.bincount(non_finite_jet_events, minlength=len(is_finite)) == 0)


@dataclass(frozen=True)
class SemileptonicResult:
    """The reconstruction of all N input events.

    Attributes:
        partons: The best assignment's momenta, which are NaN where an input is not finite.
        method: The `NeutrinoMethod` of each event.
        met_scale: The factor by which the MET was scaled to give a real root.
        assignments: The most probable assignments of each event.
    """

    partons: Partons
    method: Integers
    met_scale: Floats
    assignments: Assignments


@kernel
def solve_neutrino(lepton: Floats, met: Floats, m_w: float) -> tuple[Floats, Floats]:
    """Solve (ℓ + ν)² = m_W² for the neutrino's pz, and scale the MET down where there is no real root.

    With m_T² = E² − pz² of the lepton and μ = (m_W² − m_ℓ²)/2 + pT(ℓ)·pT(ν), the roots are
    pz(ν) = (μ pz ± E √(μ² − m_T² pT(ν)²)) / m_T².

    Args:
        lepton: (E, px, py, pz), with shape (4, N).
        met: The missing transverse momentum, with shape (2, N).
        m_w: The W mass.

    Returns:
        Both roots with shape (2, 4, N), the more central first; and the largest factor on the MET, up to 1, that gives
        a real root, with shape (N,).
    """
    roots = np.empty((2, 4, met.shape[1]))
    scales = np.ones(met.shape[1])
    for event in range(met.shape[1]):
        energy, px, py, pz = get_momentum(lepton, event)
        mt_squared = (energy - pz) * (energy + pz)
        met_pt = math.hypot(met[0, event], met[1, event])
        mass_term = 0.5 * (m_w * m_w - (mt_squared - px * px - py * py))
        transverse_product = px * met[0, event] + py * met[1, event]
        # The minimum of ℓ·ν over the neutrino's pz, which is linear in the MET.
        min_product = math.sqrt(mt_squared) * met_pt - transverse_product
        scale = mass_term / min_product if min_product > mass_term else 1.0
        scales[event] = scale
        mu = mass_term + scale * transverse_product
        half_gap = energy * math.sqrt(max(mu * mu - mt_squared * (scale * met_pt) ** 2, 0.0)) if scale == 1.0 else 0.0
        for root, sign in enumerate((-1.0, 1.0)):
            nu_pz = (mu * pz + sign * math.copysign(half_gap, pz)) / mt_squared
            roots[root, 0, event] = math.hypot(scale * met_pt, nu_pz)
            roots[root, 3, event] = nu_pz
            roots[root, 1, event] = scale * met[0, event]
            roots[root, 2, event] = scale * met[1, event]
    return roots, scales


@inline_kernel
def _compute_mass(p: Momentum) -> float:
    """Return the invariant mass, clamped below at 1 GeV."""
    return math.sqrt(max(dot_minkowski(p, p), 1.0))


@inline_kernel
def _compute_log_peak(mass: float, pole_mass: float) -> float:
    """Return the logarithm of a mass peak with heavy tails, which allow for lost jets and radiation."""
    return -1.5 * math.log1p(0.5 * (math.log(mass / pole_mass) / _PEAK_WIDTH) ** 2)


@kernel
def _enumerate_assignments(
    leptonic_w: Floats,
    root_counts: Integers,
    b_jets: Floats,
    jets: Floats,
    jet_offsets: Integers,
    row_count: int,
    m_top: float,
    m_w: float,
) -> tuple[Integers, Floats]:
    """Enumerate every choice of the neutrino's root, the leptonic top's b jet and the hadronic W's jets.

    `leptonic_w` holds ℓ + ν for both roots, with shape (2, 4, N).

    Returns:
        The indices of the root, the leptonic b jet, the down jet and the up jet, with shape (4, row_count); and minus
        the summed squared deviations of both top masses, and the unnormalised log prior, with shape (2, row_count).
    """
    indices = np.empty((4, row_count), np.int64)
    scores = np.empty((2, row_count))
    row = 0
    for event in range(len(root_counts)):
        start = jet_offsets[event]
        stop = min(jet_offsets[event + 1], jet_offsets[event] + MAX_JETS)
        for b_index in range(2):
            for jet_1 in range(start, stop):
                for jet_2 in range(jet_1 + 1, stop):
                    hadronic_w = combine_momenta(1.0, get_momentum(jets, jet_1), 1.0, get_momentum(jets, jet_2))
                    hadronic_top = combine_momenta(1.0, hadronic_w, 1.0, get_momentum(b_jets[1 - b_index], event))
                    # The down-type quark tends to be the softer in the top's frame, where E is proportional to t·p.
                    product_1 = dot_minkowski(hadronic_top, get_momentum(jets, jet_1))
                    product_2 = dot_minkowski(hadronic_top, get_momentum(jets, jet_2))
                    down, up = (jet_1, jet_2) if product_1 < product_2 else (jet_2, jet_1)
                    hadronic_mass = _compute_mass(hadronic_top)
                    top_log_peak = _compute_log_peak(hadronic_mass, m_top)
                    hadronic_log_prior = top_log_peak + _compute_log_peak(_compute_mass(hadronic_w), m_w)
                    for root in range(root_counts[event]):
                        w = get_momentum(leptonic_w[root], event)
                        leptonic_top = combine_momenta(1.0, w, 1.0, get_momentum(b_jets[b_index], event))
                        leptonic_mass = _compute_mass(leptonic_top)
                        indices[0, row] = root
                        indices[1, row] = b_index
                        indices[2, row] = down
                        indices[3, row] = up
                        scores[0, row] = -((leptonic_mass - m_top) ** 2) - (hadronic_mass - m_top) ** 2
                        scores[1, row] = hadronic_log_prior + _compute_log_peak(leptonic_mass, m_top)
                        row += 1
    return indices, scores


class _Candidates:
    """Every assignment of N events, as rows that are grouped by event.

    Attributes:
        offsets: The first row of each event, and the number of rows, with shape (N + 1,).
        mass_score: Minus the summed squared deviations of both top masses.
        log_prior: The log probability of each row among those of its event.
    """

    def __init__(
        self, objects: SemileptonicMeasurement, roots: Floats, root_counts: Integers, *, m_top: float, m_w: float
    ) -> None:
        self.objects = objects
        self.root_counts = root_counts
        self.event_count = len(root_counts)
        jet_counts = np.minimum(np.diff(objects.offsets), MAX_JETS)
        self.offsets = compute_offsets(root_counts * jet_counts * (jet_counts - 1))
        self.event_index = get_event_indices(self.offsets)
        leptonic_w = roots + objects.lepton
        indices, scores = _enumerate_assignments(
            leptonic_w, root_counts, objects.b_jets, objects.jets, objects.offsets, self.offsets[-1], m_top, m_w
        )
        self.root_index, b_index, self.down_index, self.up_index = indices
        self.mass_score, self.log_prior = scores
        prior_sums = np.bincount(self.event_index, np.exp(self.log_prior), self.event_count)
        self.log_prior -= np.log(prior_sums)[self.event_index]
        # Both have shape (4, 2N): the first b jet or root of every event, then the second.
        self.b_jets = np.concatenate(objects.b_jets, axis=1)
        self.neutrinos = np.concatenate(roots, axis=1)
        self.leptonic_b_index = b_index * self.event_count + self.event_index
        self.hadronic_b_index = (1 - b_index) * self.event_count + self.event_index

    def build_partons(self, rows: Integers, higgs: Floats) -> Partons:
        """Return the momenta of the assignments `rows`, given each event's `higgs` with shape (4, N)."""
        event_index = self.event_index[rows]
        return Partons.from_momenta(
            self.b_jets.take(self.leptonic_b_index[rows], 1),
            self.objects.lepton.take(event_index, 1),
            self.neutrinos.take(self.root_index[rows] * self.event_count + event_index, 1),
            self.b_jets.take(self.hadronic_b_index[rows], 1),
            self.objects.jets.take(self.down_index[rows], 1),
            self.objects.jets.take(self.up_index[rows], 1),
            higgs.take(event_index, 1),
        )

    def list_assignments(self, diphoton: Floats) -> Assignments:
        """Return the `MAX_ASSIGNMENTS` rows of each event that have the highest prior."""
        objects = self.objects
        order = argsort_lists(self.log_prior, self.offsets)
        rank_in_event = np.arange(len(order)) - self.offsets[self.event_index]
        rows = order[rank_in_event < MAX_ASSIGNMENTS]
        event_index = self.event_index[rows]
        # On the Higgs mass shell, so that nothing learned from an assignment can sculpt a peak in m(γγ).
        higgs = diphoton * (M_HIGGS / np.maximum(kin.get_mass(diphoton), 1.0))
        columns = self.build_partons(rows, higgs).to_columns()
        columns[LOG_PRIOR_COLUMN] = self.log_prior[rows]
        columns["root"] = self.root_index[rows] - 0.5 * (self.root_counts[event_index] - 1)
        for particle, jets, tags, jet_index in (
            ("b_1", self.b_jets, objects.b_tags.ravel(), self.leptonic_b_index),
            ("b_2", self.b_jets, objects.b_tags.ravel(), self.hadronic_b_index),
            ("down_2", objects.jets, objects.tags, self.down_index),
            ("up_2", objects.jets, objects.tags, self.up_index),
        ):
            listed_jets = jet_index[rows]
            columns[f"{particle}_tag"] = tags[listed_jets]
            columns[f"{particle}_thickness"] = (kin.get_mass(jets) / kin.get_pt(jets))[listed_jets]
        return Assignments.from_rows(event_index, self.event_count, columns)


def reconstruct_events(objects: SemileptonicMeasurement, m_top: float = M_TOP, m_w: float = M_W) -> SemileptonicResult:
    """Choose the root and the jets that best match both top masses, among each event's six hardest other jets.

    Args:
        objects: The measured objects of N events.
        m_top: The top mass in GeV.
        m_w: The W mass in GeV.

    Returns:
        The reconstruction of all N events.
    """
    roots, met_scale = solve_neutrino(objects.lepton, objects.met, m_w)
    has_exact_root = met_scale == 1
    candidates = _Candidates(objects, roots, np.where(has_exact_root, 2, 1), m_top=m_top, m_w=m_w)
    diphoton = objects.photons[0] + objects.photons[1]
    best = find_best_rows(candidates.mass_score, candidates.offsets)
    momenta = np.where(objects.is_finite & (best >= 0), candidates.build_partons(best, diphoton).momenta, np.nan)
    method = np.select(
        [has_exact_root, met_scale >= _MIN_PUBLISHED_MET_SCALE],
        [NeutrinoMethod.EXACT_ROOT, NeutrinoMethod.SCALED_MET],
        NeutrinoMethod.MET_SCALED_FURTHER,
    )
    return SemileptonicResult(
        partons=Partons(momenta),
        method=method.astype(np.int8),
        met_scale=met_scale,
        assignments=candidates.list_assignments(diphoton),
    )
