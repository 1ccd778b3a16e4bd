"""Matrix-element reweighting of a generated event's hard process to every CP angle.

The amplitudes need on-shell tops and at most one additional parton, so each event is first projected onto such a
configuration. `docs/simulation.md` states each approximation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from reco import kinematics
from reco.arrays import Booleans, Floats, Integers
from reco.theory import amplitudes, couplings, emission
from reco.theory.amplitudes import FinalState

GLUON_PDG_ID = 21
# The inclusive even, odd and interference terms at leading order and 13 to 14 TeV, relative to the even term.
_INCLUSIVE_TERMS = (1.0, 0.42, 0.0)
# `tools/reweighting_constants.py` fits the next two constants.
# log(qq̄ luminosity / gg luminosity) is linear in `compute_luminosity_features`, with these coefficients.
LUMINOSITY_COEFFICIENTS = (-2.305, 0.682, 0.402, 0.721)
# In gg events, colour-coherent radiation rotates the beam axis by `compute_beam_deflection` × COHERENCE / m(tt̄H).
COHERENCE = 16.0  # GeV
_MIN_RECOIL = 5.0  # GeV; below this, the record's rounding errors dominate the radiated parton's direction
_MIN_KINETIC_ENERGY = 1.0  # GeV
_NEWTON_STEP_COUNT = 4


@dataclass(frozen=True)
class HardProcess:
    """The laboratory momenta, each of shape (4, N), of the earliest copies in the generator record.

    Attributes:
        top: The top quark.
        antitop: The top antiquark.
        higgs: The Higgs boson.
        down_plus: The ℓ⁺ or d̄ from the top; NaN if the record lacks it.
        down_minus: The ℓ⁻ or d from the antitop; NaN if the record lacks it.
        incoming_pdg_ids: The incoming partons along +z and −z, of shape (2, N); 0 where unknown.
        emission_rapidity: The (N,) rapidity of the hard process's hardest additional parton; NaN if it has none.
        is_showered: Whether the record has only the copies after the parton shower, of shape (N,).
    """

    top: Floats
    antitop: Floats
    higgs: Floats
    down_plus: Floats
    down_minus: Floats
    incoming_pdg_ids: Integers
    emission_rapidity: Floats
    is_showered: Booleans

    def select_events(self, indices: Integers) -> HardProcess:
        """Return the events at `indices`, which must be strictly ascending."""
        if len(indices) == len(self.is_showered):
            return self
        return HardProcess(*(getattr(self, field.name)[..., indices] for field in fields(self)))

    @cached_property
    def tth_momentum(self) -> Floats:
        """The momentum of the tt̄H system."""
        return self.top + self.antitop + self.higgs

    @property
    def is_complete(self) -> Booleans:
        """Whether the record has the top, the antitop and the Higgs boson."""
        return np.isfinite(self.tth_momentum[0])

    @property
    def has_decays(self) -> Booleans:
        """Whether the record has both top decays."""
        return np.isfinite(self.down_plus[0] + self.down_minus[0])

    @property
    def has_emission(self) -> Booleans:
        """Whether the record has an additional parton, with enough recoil to resolve it."""
        return np.isfinite(self.emission_rapidity) & (kinematics.get_pt(self.tth_momentum) > _MIN_RECOIL)

    @cached_property
    def incoming_types(self) -> Integers:
        """The (2, N) types of the incoming partons: 1 for a quark, −1 for an antiquark, and otherwise 0."""
        return np.sign(self.incoming_pdg_ids) * (np.abs(self.incoming_pdg_ids) < 6)

    @cached_property
    def allows_gg(self) -> Booleans:
        """Whether the Born process could be gg → tt̄H. An incoming quark may have emitted one of the gluons."""
        return (self.incoming_types[0] == 0) | (self.incoming_pdg_ids[0] != -self.incoming_pdg_ids[1])

    @cached_property
    def qq_fraction(self) -> Floats:
        """The fraction of the two orientations of qq̄ → tt̄H that could be the Born process. A gluon may have split."""
        forward_type, backward_type = self.incoming_types
        allows_forward_quark = (forward_type >= 0) & (backward_type <= 0)
        allows_backward_quark = (forward_type <= 0) & (backward_type >= 0)
        orientation_count = allows_forward_quark.astype(float) + allows_backward_quark.astype(float)
        return np.where((self.incoming_pdg_ids == GLUON_PDG_ID).all(axis=0), 0.0, orientation_count / 2)


def boost_with_parent(p: Floats, old_parent: Floats, new_parent: Floats) -> Floats:
    """Return `p` after the pure boost that gives `old_parent` the velocity of `new_parent`.

    A parton shower moves the decay products of a resonance in this way.
    """
    old_velocity = old_parent / kinematics.get_mass(old_parent)
    # This four-vector has half the boost's rapidity.
    half_boost = new_parent / kinematics.get_mass(new_parent) + kinematics.apply_parity(old_velocity)
    energy = half_boost[0] ** 2 + kinematics.dot(half_boost, half_boost)
    boost = np.concatenate([energy[None], 2 * half_boost[0] * half_boost[1:]])
    return kinematics.from_rest_frame(p, boost)


def _rescale_to_masses(momenta: Floats, masses: Floats) -> Floats:
    """Give the (4, 3, N) `momenta` the (3, N) `masses`, at the same total energy.

    The three-momenta must sum to zero. They are scaled by a common factor, which Newton's method solves for.
    """
    p_squared = kinematics.dot(momenta, momenta)
    total_energy = np.maximum(sum(momenta[0]), sum(masses) + _MIN_KINETIC_ENERGY)
    scale = np.ones(momenta.shape[2])
    for _ in range(_NEWTON_STEP_COUNT):
        energies = np.sqrt(scale * scale * p_squared + masses * masses)
        scale = scale - (sum(energies) - total_energy) / (scale * sum(p_squared / energies))
    energies = np.sqrt(scale * scale * p_squared + masses * masses)
    return np.concatenate([energies[None], scale * momenta[1:]])


def _rotate_axis_to_z(axis: Floats, momenta: Floats) -> Floats:
    """Return `momenta` after the smallest rotation that maps the unit vector `axis` to +z. `axis` must not be −z."""
    longitudinal = kinematics.dot(axis, momenta)
    shift = (longitudinal + momenta[3]) / (1 + axis[2])
    return np.stack([momenta[0], momenta[1] - shift * axis[0], momenta[2] - shift * axis[1], longitudinal])


def compute_beam_deflection(tops: Floats) -> Floats:
    """Return the (2, N) transverse deflection of the z axis towards the (4, 2, N) `tops`, in the tt̄H rest frame."""
    direction = kinematics.get_unit_vector(tops)
    return direction[:2, 0] * direction[2, 0] + direction[:2, 1] * direction[2, 1]


def _project_on_shell(process: HardProcess, m_top: float) -> Floats:
    """Return the (4, 5, N) momenta of a `FinalState`, in the Collins-Soper frame.

    Each spin analyser keeps its direction in its top's rest frame.
    """
    # A missing analyser gets an arbitrary direction. `_compute_terms` sums over that spin.
    analysers = [
        np.where(np.isfinite(analyser), analyser, [[1.0], [1.0], [0.0], [0.0]])
        for analyser in (process.down_plus, process.down_minus)
    ]
    lab_momenta = np.stack([process.top, process.antitop, process.higgs, *analysers], axis=1)
    momenta = kinematics.to_collins_soper(lab_momenta, process.tth_momentum[:, None])
    spins = kinematics.get_unit_vector(kinematics.to_rest_frame(momenta[:, 3:], momenta[:, :2]))
    masses = np.stack(np.broadcast_arrays(m_top, m_top, kinematics.get_mass(process.higgs)))
    tth = _rescale_to_masses(momenta[:, :3], masses)
    boosted_analysers = kinematics.from_rest_frame(np.concatenate([np.ones_like(spins[:1]), spins]), tth[:, :2])
    return np.concatenate([tth, boosted_analysers], axis=1)


def iter_born_configurations(process: HardProcess, m_top: float) -> Iterator[FinalState]:
    """Yield two 2 → 3 configurations. In each, one of the incoming partons is assumed to have radiated all recoil."""
    momenta = _project_on_shell(process, m_top)
    total = process.tth_momentum
    deflection = COHERENCE * (process.is_showered & process.allows_gg) * compute_beam_deflection(momenta[:, :2])
    for sign in (1, -1):
        beam_axis = kinematics.get_unit_vector(
            np.stack([*(sign * total[1:3] - deflection), kinematics.get_mass(total)])
        )
        yield FinalState.from_momenta(_rotate_axis_to_z(beam_axis[:, None], momenta), m_top)


def compute_luminosity_features(tth_momentum: Floats) -> Floats:
    """Return the (4, N) features in which the logarithm of the qq̄ to gg luminosity ratio is linear."""
    mass_tev = kinematics.get_mass(tth_momentum) / 1000
    rapidity = np.arctanh(tth_momentum[3] / tth_momentum[0])
    return np.stack([np.ones_like(mass_tev), np.log(mass_tev), mass_tev, mass_tev * (np.cosh(rapidity) - 1)])


def _compute_born_terms(process: HardProcess, m_top: float, *, flip_top: bool, flip_antitop: bool) -> Floats:
    """Return the (3, N) terms, summed over both Born configurations and over the possible initial states."""
    configurations = [born.flip_spins(flip_top, flip_antitop) for born in iter_born_configurations(process, m_top)]
    terms = np.add(*(amplitudes.compute_squared_amplitude(born, process.allows_gg) for born in configurations))
    is_ambiguous = process.allows_gg & (process.qq_fraction > 0)
    if is_ambiguous.any():
        log_luminosity_ratio = sum(
            np.array(LUMINOSITY_COEFFICIENTS)[:, None] * compute_luminosity_features(process.tth_momentum)
        )
        qq_terms = np.add(*(amplitudes.compute_squared_amplitude(born, is_gg=False) for born in configurations))
        terms += is_ambiguous * process.qq_fraction * np.exp(log_luminosity_ratio) * qq_terms
    return terms


def _compute_emission_terms(process: HardProcess, m_top: float, *, flip_top: bool, flip_antitop: bool) -> Floats:
    """Return the (3, N) terms with one massless parton that carries all recoil.

    Of two incoming quarks that can't annihilate, the one with the lower momentum is treated as a gluon.
    """
    momenta = kinematics.from_collins_soper(_project_on_shell(process, m_top), process.tth_momentum[:, None])
    recoil = -(momenta[:, 0] + momenta[:, 1] + momenta[:, 2])
    parton = kinematics.from_pt_eta_phi_mass(
        kinematics.get_pt(recoil), process.emission_rapidity, kinematics.get_phi(recoil), 0.0
    )
    is_softer = (process.tth_momentum[3] > 0) == np.array([[False], [True]])
    treat_as_gluon = process.allows_gg & process.incoming_types.all(axis=0) & is_softer
    final_state = FinalState.from_momenta(momenta, m_top).flip_spins(flip_top, flip_antitop)
    return emission.compute_squared_amplitude(final_state, parton, np.where(treat_as_gluon, 0, process.incoming_types))


def _compute_terms(process: HardProcess, m_top: float, *, polarised: bool) -> Floats:
    """Return the (3, N) terms, averaged over the spins that the record doesn't determine, or all if not `polarised`.

    A ratio of such sums is the mean of the exact factors over the undetermined variables.
    """
    averages_top = np.isnan(process.down_plus[0]) | (not polarised)
    averages_antitop = np.isnan(process.down_minus[0]) | (not polarised)
    has_emission = process.has_emission
    terms = np.zeros((3, len(has_emission)))
    for flip_top, flip_antitop in ((False, False), (True, False), (False, True), (True, True)):
        contributes = (averages_top | (not flip_top)) & (averages_antitop | (not flip_antitop))
        for mask, compute in ((~has_emission, _compute_born_terms), (has_emission, _compute_emission_terms)):
            indices = np.flatnonzero(contributes & mask)
            if len(indices):
                events = process.select_events(indices)
                terms[:, indices] += compute(events, m_top, flip_top=flip_top, flip_antitop=flip_antitop)
    return terms / ((1 + averages_top) * (1 + averages_antitop))


def _compute_rate(terms: Floats, angle: float) -> Floats:
    even, odd, interference = couplings.compute_rate_matrix([angle]).T * terms
    return even + odd + interference


def compute_weight_factors(
    process: HardProcess, m_top: float = 172.5, angle: float = 0.0, spin_correlations: bool = True
) -> Floats:
    """Compute the factors that turn each event's generated weight into its even, odd and interference weights.

    Args:
        process: The events.
        m_top: The generator's top mass, in GeV.
        angle: The CP angle at which the events were generated, in degrees.
        spin_correlations: Whether their tops decayed with spin correlations. The result has them in either case.

    Returns:
        The factors, of shape (3, N). An incomplete event gets those of the inclusive cross section.
    """
    terms = _compute_terms(process, m_top, polarised=True)
    generated_terms = terms if spin_correlations else _compute_terms(process, m_top, polarised=False)
    event_factors = terms / _compute_rate(generated_terms, angle)
    inclusive_terms = np.array(_INCLUSIVE_TERMS)[:, None]
    return np.where(process.is_complete, event_factors, inclusive_terms / _compute_rate(inclusive_terms, angle))


def compute_spin_asymmetry(process: HardProcess, m_top: float, angle: float) -> Floats:
    """Return each event's asymmetry between its polarised and unpolarised rates, in [−1, 1].

    Its mean is positive if the tops decayed with spin correlations, and equally negative if they decayed without.
    """
    polarised_rate = _compute_rate(_compute_terms(process, m_top, polarised=True), angle)
    unpolarised_rate = _compute_rate(_compute_terms(process, m_top, polarised=False), angle)
    return (polarised_rate - unpolarised_rate) / (polarised_rate + unpolarised_rate)
