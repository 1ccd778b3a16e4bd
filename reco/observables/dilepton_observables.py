"""The dilepton channel's observables: the 103 network inputs of arXiv:2405.16499, and the group "extra"."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reco import kinematics
from reco.arrays import Floats
from reco.observables.definition import MOMENTUM_QUANTITIES, Observable, Parity, evaluate_observables

if TYPE_CHECKING:
    from reco.dilepton.reconstruction import DileptonEvents

_PARTICLE_SYMBOLS = {
    "lep_plus": r"\ell^+",
    "lep_minus": r"\ell^-",
    "nu": r"\nu",
    "nubar": r"\bar{\nu}",
    "b": "b",
    "bbar": r"\bar{b}",
    "higgs_b1": "b_1^h",
    "higgs_b2": "b_2^h",
    "top": "t",
    "antitop": r"\bar{t}",
    "higgs": "h",
}


class DileptonKinematics:
    """N events, with the boosted momenta and the axes that several observables share.

    Attributes:
        lab: The momenta in the laboratory frame.
        lep_plus_tt: The ℓ⁺ in the tt̄ rest frame.
        lep_minus_tt: The ℓ⁻ in the tt̄ rest frame.
        rest_frame_leptons: Each lepton in its parent's rest frame, by its name in `lab`.
        k: The top's direction in the tt̄ rest frame.
        spin_cosines: By charge and by axis, the cosine between a lepton in its parent's rest frame and an axis of the
            basis (k, n, r) of arXiv:1508.05271. The axes are reversed for the ℓ⁻.
        reference_vectors: The directions on which the ω observables project, by their symbols.
    """

    def __init__(self, events: DileptonEvents) -> None:
        self.lab = events
        tt = events.top + events.antitop
        top_tt = kinematics.to_rest_frame(events.top, tt)
        antitop_tt = kinematics.to_rest_frame(events.antitop, tt)
        self.lep_plus_tt = kinematics.to_rest_frame(events.lep_plus, tt)
        self.lep_minus_tt = kinematics.to_rest_frame(events.lep_minus, tt)
        lep_plus_rest = kinematics.to_rest_frame(self.lep_plus_tt, top_tt)
        lep_minus_rest = kinematics.to_rest_frame(self.lep_minus_tt, antitop_tt)
        self.rest_frame_leptons = {"lep_plus": lep_plus_rest, "lep_minus": lep_minus_rest}

        k = kinematics.get_unit_vector(top_tt)
        n = kinematics.get_unit_vector(np.stack([-k[1], k[0], np.zeros_like(k[0])])) * np.where(k[2] < 0, -1, 1)
        axes = {"k": k, "n": n, "r": kinematics.cross(k, n)}
        self.k = k
        self.spin_cosines = {
            "plus": {name: kinematics.compute_cos_angle(lep_plus_rest, axis) for name, axis in axes.items()},
            "minus": {name: -kinematics.compute_cos_angle(lep_minus_rest, axis) for name, axis in axes.items()},
        }
        self.reference_vectors = {
            "h": events.higgs,
            "L": events.lep_minus + events.lep_plus,
            "D": events.lep_minus - events.lep_plus,
            "S": events.b + events.bbar,
        }

    def get_momentum(self, particle: str) -> Floats:
        """Return the laboratory momentum of a key of `_PARTICLE_SYMBOLS`."""
        return getattr(self.lab, particle)


def _compute_azimuthal_cosine(axis: Floats, p: Floats, q: Floats) -> Floats:
    """Return the cosine of the azimuthal angle between `p` and `q` about `axis`."""
    return kinematics.compute_cos_angle(kinematics.cross(p, axis), kinematics.cross(q, axis))


def _compute_cos_theta_lh(events: DileptonKinematics) -> Floats:
    return _compute_azimuthal_cosine(events.lab.higgs, events.lab.lep_plus, events.lab.lep_minus)


def _compute_signed_cos_theta_lh(events: DileptonKinematics) -> Floats:
    lab = events.lab
    sign = np.sign(kinematics.dot(lab.b - lab.bbar, kinematics.cross(lab.lep_minus, lab.lep_plus)))
    return sign * _compute_cos_theta_lh(events)


def _compute_delta_phi_ll(events: DileptonKinematics) -> Floats:
    return kinematics.compute_delta_phi(
        kinematics.get_phi(events.lab.lep_plus), kinematics.get_phi(events.lab.lep_minus)
    )


def _compute_delta_phi_ll_tt(events: DileptonKinematics) -> Floats:
    """Return the signed azimuthal angle between the leptons about the top's direction, in the tt̄ rest frame."""
    sign = np.sign(kinematics.dot(events.k, kinematics.cross(events.lep_plus_tt, events.lep_minus_tt)))
    return sign * np.arccos(_compute_azimuthal_cosine(events.k, events.lep_plus_tt, events.lep_minus_tt))


def _compute_omega(particles: tuple[str, str], references: str, events: DileptonKinematics) -> Floats:
    """Return cos(p₁ × p₂, a) cos(p₁ − p₂, c), where `references` holds the symbols of the vectors a and c."""
    p_1, p_2 = map(events.get_momentum, particles)
    a, c = (events.reference_vectors[symbol] for symbol in references)
    return kinematics.compute_cos_angle(kinematics.cross(p_1, p_2), a) * kinematics.compute_cos_angle(p_1 - p_2, c)


def _get_spin_cosine(charge: str, axis: str, events: DileptonKinematics) -> Floats:
    return events.spin_cosines[charge][axis]


def _compute_spin_correlation(axes: str, events: DileptonKinematics) -> Floats:
    return events.spin_cosines["plus"][axes[0]] * events.spin_cosines["minus"][axes[1]]


def _compute_antisymmetric_spin_correlation(axes: str, events: DileptonKinematics) -> Floats:
    return _compute_spin_correlation(axes, events) - _compute_spin_correlation(axes[::-1], events)


def _compute_effective_mass(events: DileptonKinematics) -> Floats:
    return events.lab.ht_b + (kinematics.get_pt(events.lab.lep_plus) + kinematics.get_pt(events.lab.lep_minus))


def _apply_to_system(
    formula: Callable[[Floats], Floats], particles: tuple[str, ...], events: DileptonKinematics
) -> Floats:
    return formula(np.add.reduce([events.get_momentum(particle) for particle in particles]))


def _define_spin_correlation(axes: str, *, group: str) -> Observable:
    return Observable(
        name=f"c_{axes}",
        label=rf"$\cos\theta^+_{axes[0]}\cos\theta^-_{axes[1]}$",
        low=-1,
        high=1,
        parity=Parity.EVEN if axes[0] == axes[1] else Parity.NONE,
        formula=partial(_compute_spin_correlation, axes),
        group=group,
    )


def _define_energy_ratios(top: str, lepton: str, b: str) -> Iterator[Observable]:
    """Yield the polarisation observables of one top, whose decay products are `lepton` and `b`."""

    def compute_u(events: DileptonKinematics) -> Floats:
        lepton_energy = events.get_momentum(lepton)[0]
        return lepton_energy / (lepton_energy + events.get_momentum(b)[0])

    def compute_z(events: DileptonKinematics) -> Floats:
        return events.get_momentum(b)[0] / events.get_momentum(top)[0]

    def compute_x(events: DileptonKinematics) -> Floats:
        return 2 * events.get_momentum(lepton)[0] / kinematics.get_mass(events.get_momentum(top))

    def compute_rest_frame_x(events: DileptonKinematics) -> Floats:
        return 2 * events.rest_frame_leptons[lepton][0] / kinematics.get_mass(events.get_momentum(top))

    symbol = _PARTICLE_SYMBOLS[top]
    define = partial(Observable, low=0, parity=Parity.NONE, group="cp")
    yield define(f"u_{top}", f"$u({symbol})$", high=1, formula=compute_u)
    yield define(f"z_{top}", f"$z({symbol})$", high=1, formula=compute_z)
    yield define(f"x_{top}", rf"$x_\ell({symbol})$", high=6, formula=compute_x)
    yield define(f"x_rest_{top}", rf"$x_\ell^*({symbol})$", high=1, formula=compute_rest_frame_x)


def _define_cp_observables() -> Iterator[Observable]:
    define = partial(Observable, low=-1, high=1, group="cp")
    for charge, sign in (("plus", "+"), ("minus", "-")):
        for axis in "knr":
            yield define(
                f"cos_theta_{charge}_{axis}",
                rf"$\cos\theta^{sign}_{axis}$",
                parity=Parity.NONE,
                formula=partial(_get_spin_cosine, charge, axis),
            )
    for axes in ("kk", "nn", "rr", "nk", "kr", "nr"):
        yield _define_spin_correlation(axes, group="cp")
    yield define(
        "cos_phi_ll",
        r"$\cos\varphi_{\ell\ell}$",
        parity=Parity.EVEN,
        formula=lambda events: kinematics.compute_cos_angle(events.lep_plus_tt, events.lep_minus_tt),
    )
    yield define("cos_theta_lh", r"$\cos\theta_{\ell h}$", parity=Parity.EVEN, formula=_compute_cos_theta_lh)
    yield define(
        "cos_theta_lh_signed", r"$\cos\tilde\theta_{\ell h}$", parity=Parity.ODD, formula=_compute_signed_cos_theta_lh
    )
    for name, symbol, particles, reference_pairs in (
        ("ll", r"\ell\ell", ("lep_plus", "lep_minus"), ("hh", "hL", "hS", "Sh", "SL", "SS")),
        ("bb", r"b\bar{b}", ("b", "bbar"), ("hh", "hL", "hS", "Lh", "LL", "LS", "DD")),
    ):
        for references in reference_pairs:
            yield define(
                f"omega_{name}_{references}",
                rf"$\omega_{{{symbol}}}^{{{references}}}$",
                parity=Parity.ODD,
                formula=partial(_compute_omega, particles, references),
            )
    yield from _define_energy_ratios("top", "lep_plus", "b")
    yield from _define_energy_ratios("antitop", "lep_minus", "bbar")
    yield define(
        "delta_phi_ll", r"$\Delta\phi_{\ell\ell}$", low=0, high=np.pi, parity=Parity.EVEN, formula=_compute_delta_phi_ll
    )
    yield define(
        "delta_phi_ll_tt",
        r"$\Delta\phi_{\ell\ell}^{t\bar{t}}$",
        low=-np.pi,
        high=np.pi,
        parity=Parity.ODD,
        formula=_compute_delta_phi_ll_tt,
    )
    yield define("cos_theta_star", r"$\cos\theta^*$", parity=Parity.EVEN, formula=lambda events: events.k[2])


def _define_system_observable(
    quantity_name: str, system: str, particles: tuple[str, ...], low: float, high: float, *, group: str = "high-level"
) -> Observable:
    """Return the observable `{quantity_name}_{system}`, of the summed momenta of `particles`."""
    quantity = MOMENTUM_QUANTITIES[quantity_name]
    top_sector = {particle for particle in particles if not particle.startswith("higgs")}
    is_self_conjugate = top_sector in (set(), {"top", "antitop"}, {"lep_plus", "lep_minus"})
    return Observable(
        name=f"{quantity_name}_{system}",
        label=quantity.label_template.format(r"\,".join(_PARTICLE_SYMBOLS[particle] for particle in particles)),
        low=low,
        high=high,
        parity=quantity.parity if is_self_conjugate else Parity.NONE,
        formula=partial(_apply_to_system, quantity.formula, particles),
        group=group,
    )


def _define_momentum_components(
    particle: str, *, max_pt: float, max_eta: float, max_energy: float, group: str
) -> Iterator[Observable]:
    ranges = {"pt": (0.0, max_pt), "eta": (-max_eta, max_eta), "phi": (-np.pi, np.pi), "e": (0.0, max_energy)}
    for quantity_name, (low, high) in ranges.items():
        yield _define_system_observable(quantity_name, particle, (particle,), low, high, group=group)


def _define_low_level_observables() -> Iterator[Observable]:
    for particle in ("lep_plus", "lep_minus", "nu", "nubar", "b", "bbar", "higgs_b1", "higgs_b2"):
        max_eta = 4 if particle.startswith("nu") else 2.5
        yield from _define_momentum_components(particle, max_pt=400, max_eta=max_eta, max_energy=800, group="low-level")


def _define_high_level_observables() -> Iterator[Observable]:
    for particle, min_mass, max_mass in (("top", 130, 210), ("antitop", 130, 210), ("higgs", 0, 400)):
        yield from _define_momentum_components(particle, max_pt=600, max_eta=5, max_energy=1600, group="high-level")
        yield _define_system_observable("m", particle, (particle,), min_mass, max_mass)
    for quantity_name, low, high in (("pt", 0, 600), ("m", 300, 1500), ("e", 300, 2700)):
        yield _define_system_observable(quantity_name, "tt", ("top", "antitop"), low, high)
    yield _define_system_observable("m", "tth", ("top", "antitop", "higgs"), low=400, high=2400)
    yield _define_system_observable("pt", "ll", ("lep_plus", "lep_minus"), low=0, high=400)
    define = partial(Observable, parity=Parity.EVEN, group="high-level")
    yield define("ht_b", "$H_T^b$ [GeV]", low=100, high=1100, formula=lambda events: events.lab.ht_b)
    yield define("m_eff", r"$M_\mathrm{eff}$ [GeV]", low=100, high=1500, formula=_compute_effective_mass)
    yield define("met", r"$p_T^\mathrm{miss}$ [GeV]", low=0, high=400, formula=lambda events: np.hypot(*events.lab.met))
    yield define(
        "phi_met",
        r"$\phi(p_T^\mathrm{miss})$",
        low=-np.pi,
        high=np.pi,
        parity=Parity.NONE,
        formula=lambda events: np.arctan2(events.lab.met[1], events.lab.met[0]),
    )
    for jet in ("higgs_b1", "higgs_b2"):
        for top in ("top", "antitop"):
            yield _define_system_observable("m", f"{jet}_{top}", (jet, top), low=150, high=1150)
            yield _define_system_observable("pt", f"{jet}_{top}", (jet, top), low=0, high=600)


def _define_extra_observables() -> Iterator[Observable]:
    define = partial(Observable, low=-1, high=1, group="extra")
    for axes in ("kn", "rk", "rn"):
        yield _define_spin_correlation(axes, group="extra")
    for axes in ("nk", "nr"):
        yield define(
            f"c_{axes}_minus_{axes[::-1]}",
            f"$c_{{{axes}}} - c_{{{axes[::-1]}}}$",
            parity=Parity.ODD,
            formula=partial(_compute_antisymmetric_spin_correlation, axes),
        )
    yield define(
        "cos_phi_ll_top",
        r"$\cos\varphi_{\ell\ell}$ (top frames)",
        parity=Parity.EVEN,
        formula=lambda events: kinematics.compute_cos_angle(*events.rest_frame_leptons.values()),
    )
    yield define(
        "abs_cos_theta_star", r"$|\cos\theta^*|$", low=0, parity=Parity.EVEN, formula=lambda events: np.abs(events.k[2])
    )


OBSERVABLES = {
    observable.name: observable
    for observable in (
        *_define_cp_observables(),
        *_define_low_level_observables(),
        *_define_high_level_observables(),
        *_define_extra_observables(),
    )
}
FEATURES = tuple(name for name, observable in OBSERVABLES.items() if observable.group != "extra")


def dilepton_observables(events: DileptonEvents, names: Iterable[str] | None = None) -> dict[str, Floats]:
    """Compute the observables of `OBSERVABLES`.

    Args:
        events: The reconstructed or true momenta of N events.
        names: The observables to compute. The default is all.

    Returns:
        The (N,) values of each observable, by name. A value is NaN if a momentum that it depends on is NaN.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        event_kinematics = DileptonKinematics(events)
    return evaluate_observables(map(OBSERVABLES.__getitem__, OBSERVABLES if names is None else names), event_kinematics)
