"""The diphoton channel's observables: the photons', each particle's momentum, and those of arXiv:2308.00027."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from reco import kinematics
from reco.arrays import Floats
from reco.observables import parton_level_observables
from reco.observables.definition import MOMENTUM_QUANTITIES, Observable, Parity, evaluate_observables
from reco.observables.parton_level_observables import PartonKinematics
from reco.partons import Partons

_PARTICLE_SYMBOLS = {
    "b_lep": r"b_\ell",
    "lepton": r"\ell",
    "nu": r"\nu",
    "b_had": "b_h",
    "down": "d",
    "up": "u",
    "photon_1": r"\gamma_1",
    "photon_2": r"\gamma_2",
    "top_lep": r"t_\ell",
    "top_had": "t_h",
    "higgs": "h",
}


class DiphotonKinematics(PartonKinematics):
    """The partons of N events, with both photons in descending order of pT."""

    def __init__(self, partons: Partons, photons: Floats) -> None:
        super().__init__(partons)
        is_sorted = kinematics.get_pt(photons[0]) >= kinematics.get_pt(photons[1])
        self.photons = np.where(is_sorted, photons, photons[::-1])
        momenta = (*partons.momenta[:6], *self.photons, self.top_1, self.top_2, self.higgs)
        self.particles = dict(zip(_PARTICLE_SYMBOLS, momenta, strict=True))


def _apply_to_particle(formula: Callable[[Floats], Floats], particle: str, events: DiphotonKinematics) -> Floats:
    return formula(events.particles[particle])


def _compute_pt_over_mass(photon_index: int, events: DiphotonKinematics) -> Floats:
    return kinematics.get_pt(events.photons[photon_index]) / np.maximum(kinematics.get_mass(events.higgs), 1.0)


def _compute_helicity_cosine(events: DiphotonKinematics) -> Floats:
    """Return |cos θ| between a photon in the Higgs rest frame and the Higgs boson's direction: |E₁ − E₂| / |p_h|."""
    energy_difference = events.photons[0][0] - events.photons[1][0]
    return np.abs(energy_difference) / np.sqrt(kinematics.dot(events.higgs, events.higgs) + 1e-12)


def _compute_max_abs_eta(events: DiphotonKinematics) -> Floats:
    return np.maximum(np.abs(kinematics.get_eta(events.photons[0])), np.abs(kinematics.get_eta(events.photons[1])))


def _compute_abs_delta_eta(events: DiphotonKinematics) -> Floats:
    return np.abs(kinematics.get_eta(events.photons[0]) - kinematics.get_eta(events.photons[1]))


def _define_photon_observables() -> Iterator[Observable]:
    for name, label, low, high, formula in (
        ("m_higgs", r"$m(\gamma\gamma)$ [GeV]", 105, 145, lambda events: kinematics.get_mass(events.higgs)),
        ("pt_photon_1_over_m", r"$p_T(\gamma_1)/m(\gamma\gamma)$", 0, 4, partial(_compute_pt_over_mass, 0)),
        ("pt_photon_2_over_m", r"$p_T(\gamma_2)/m(\gamma\gamma)$", 0, 2, partial(_compute_pt_over_mass, 1)),
        ("cos_theta_photons", r"$|\cos\theta_\gamma|$", 0, 1, _compute_helicity_cosine),
        ("abs_eta_photons", r"largest $|\eta(\gamma)|$", 0, 4, _compute_max_abs_eta),
        ("delta_eta_photons", r"$|\Delta\eta_{\gamma\gamma}|$", 0, 5, _compute_abs_delta_eta),
    ):
        yield Observable(name, label, low, high, Parity.EVEN, formula, group="photons")


def _define_momentum_observables() -> Iterator[Observable]:
    for particle, symbol in _PARTICLE_SYMBOLS.items():
        is_resonance = particle.startswith(("top", "higgs"))
        ranges = {
            "pt": (0, 600 if is_resonance else 400),
            "eta": (-5, 5),
            "phi": (-np.pi, np.pi),
            "e": (0, 1600 if is_resonance else 800),
        }
        for quantity_name, (low, high) in ranges.items():
            quantity = MOMENTUM_QUANTITIES[quantity_name]
            yield Observable(
                name=f"{quantity_name}_{particle}",
                label=quantity.label_template.format(symbol),
                low=low,
                high=high,
                parity=quantity.parity,
                formula=partial(_apply_to_particle, quantity.formula, particle),
                group="low-level",
            )


# A parton-level observable replaces one of the same name.
OBSERVABLES = {
    observable.name: observable for observable in (*_define_photon_observables(), *_define_momentum_observables())
} | parton_level_observables.OBSERVABLES


def compute_diphoton_observables(
    partons: Partons, photons: Floats, names: Iterable[str] | None = None
) -> dict[str, Floats]:
    """Compute the observables of `OBSERVABLES`.

    Args:
        partons: The momenta of N events.
        photons: The photons' momenta in either order, of shape (2, 4, N).
        names: The observables to compute. The default is all.

    Returns:
        The (N,) values of each observable, by name.
    """
    observables = map(OBSERVABLES.__getitem__, OBSERVABLES if names is None else names)
    return evaluate_observables(observables, DiphotonKinematics(partons, photons))
