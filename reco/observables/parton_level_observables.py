"""The observables of arXiv:2308.00027, for reconstructed, true and unfolded `Partons`."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import product

import numpy as np

from reco import kinematics
from reco.arrays import Floats
from reco.observables.definition import Observable, Parity, evaluate_observables
from reco.partons import Partons

_MOMENTUM_UNIT = 172.5  # GeV, as in eq. 17
# The LaTeX symbols of the decay products of top 1 and of top 2, by name.
DECAY_PRODUCT_SYMBOLS = (
    {"l": r"\ell", "nu": r"\nu", "bl": r"b_\ell", "wl": r"W_\ell"},
    {"d": "d", "u": "u", "bh": "b_h", "wh": "W_h"},
)
DECAY_PRODUCT_PAIRS = tuple(product(*DECAY_PRODUCT_SYMBOLS))


class PartonKinematics:
    """The partons of N events, with the derived momenta that several observables share."""

    def __init__(self, partons: Partons) -> None:
        self.partons = partons
        self.higgs = partons.higgs
        self.top_1 = partons.get_top(0)
        self.top_2 = partons.get_top(1)
        self.tt = self.top_1 + self.top_2

    @cached_property
    def top_1_cs(self) -> Floats:
        """Top 1 in the Collins-Soper frame."""
        return kinematics.to_collins_soper(self.top_1, self.tt)

    @cached_property
    def decay_products_cs(self) -> dict[str, Floats]:
        """The decay products in the Collins-Soper frame, by name."""
        momenta: dict[str, Floats] = {}
        for top_index, names in enumerate(DECAY_PRODUCT_SYMBOLS):
            b, down, up = (kinematics.to_collins_soper(p, self.tt) for p in self.partons.get_decay_products(top_index))
            momenta.update(zip(names, (down, up, b, down + up), strict=True))
        return momenta

    @cached_property
    def decay_plane_normals(self) -> dict[str, Floats]:
        """The unit normal of the plane of top 1 and each decay product, in the Collins-Soper frame."""
        return {
            name: kinematics.get_unit_vector(kinematics.cross(self.top_1_cs, p))
            for name, p in self.decay_products_cs.items()
        }


def _compute_cos_theta_cs(events: PartonKinematics) -> Floats:
    return np.clip(kinematics.get_unit_vector(events.top_1_cs)[2], -1.0, 1.0)


def _compute_levi_civita_product(product_1: str, product_2: str, events: PartonKinematics) -> Floats:
    """Return the CP-odd contraction of both tops and two decay products with ε_μνρσ, in units of m_t⁴."""
    normal = kinematics.cross(events.decay_products_cs[product_1], events.decay_products_cs[product_2])
    return kinematics.get_mass(events.tt) * kinematics.dot(events.top_1_cs, normal) / _MOMENTUM_UNIT**4


def _compute_sin_delta_phi(product_1: str, product_2: str, events: PartonKinematics) -> Floats:
    """Return the sine of the signed azimuthal angle between two decay products, about the direction of top 1."""
    normals = events.decay_plane_normals
    return kinematics.dot(
        kinematics.get_unit_vector(events.top_1_cs), kinematics.cross(normals[product_1], normals[product_2])
    )


def _define_production_observables() -> Iterator[Observable]:
    define = partial(Observable, parity=Parity.EVEN, group="production")
    yield define(
        "theta_cs",
        r"$\theta_\mathrm{CS}$",
        low=0,
        high=np.pi,
        parity=Parity.NONE,
        formula=lambda events: np.arccos(_compute_cos_theta_cs(events)),
    )
    yield define(
        "abs_cos_theta_cs",
        r"$|\cos\theta_\mathrm{CS}|$",
        low=0,
        high=1,
        formula=lambda events: np.abs(_compute_cos_theta_cs(events)),
    )
    yield define(
        "delta_eta_tt",
        r"$|\Delta\eta_{t\bar{t}}|$",
        low=0,
        high=6,
        formula=lambda events: np.abs(kinematics.get_eta(events.top_1) - kinematics.get_eta(events.top_2)),
    )
    yield define(
        "delta_phi_tt",
        r"$\Delta\phi_{t\bar{t}}$",
        low=0,
        high=np.pi,
        formula=lambda events: kinematics.compute_delta_phi(
            kinematics.get_phi(events.top_1), kinematics.get_phi(events.top_2)
        ),
    )
    yield define(
        "b4",
        "$b_4$",
        low=-1,
        high=1,
        formula=lambda events: (
            kinematics.get_unit_vector(events.top_1)[2] * kinematics.get_unit_vector(events.top_2)[2]
        ),
    )
    yield define(
        "m_tt", r"$m(t\bar{t})$ [GeV]", low=300, high=1500, formula=lambda events: kinematics.get_mass(events.tt)
    )
    yield define("pt_higgs", "$p_T(h)$ [GeV]", low=0, high=600, formula=lambda events: kinematics.get_pt(events.higgs))


def _define_mass_observables() -> Iterator[Observable]:
    for name, symbol, low, high, formula in (
        ("m_top_lep", r"t_\ell", 100, 300, lambda events: kinematics.get_mass(events.top_1)),
        ("m_top_had", "t_h", 100, 300, lambda events: kinematics.get_mass(events.top_2)),
        ("m_w_lep", r"W_\ell", 40, 140, lambda events: kinematics.get_mass(events.partons.get_w(0))),
        ("m_w_had", "W_h", 40, 140, lambda events: kinematics.get_mass(events.partons.get_w(1))),
        ("m_higgs_top_had", r"h\,t_h", 250, 1250, lambda events: kinematics.get_mass(events.higgs + events.top_2)),
    ):
        yield Observable(name, f"$m({symbol})$ [GeV]", low, high, Parity.EVEN, formula, group="masses")


def _define_cp_odd_observables() -> Iterator[Observable]:
    define = partial(Observable, low=-1, high=1, parity=Parity.ODD, group="cp")
    for product_1, product_2 in DECAY_PRODUCT_PAIRS:
        subscript = rf"{DECAY_PRODUCT_SYMBOLS[0][product_1]}\,{DECAY_PRODUCT_SYMBOLS[1][product_2]}"
        yield define(
            f"o_{product_1}_{product_2}",
            rf"$\mathcal{{O}}_{{{subscript}}}/m_t^4$",
            formula=partial(_compute_levi_civita_product, product_1, product_2),
        )
        yield define(
            f"sin_delta_phi_{product_1}_{product_2}",
            rf"$\sin\Delta\phi_{{{subscript}}}$",
            formula=partial(_compute_sin_delta_phi, product_1, product_2),
        )


OBSERVABLES = {
    observable.name: observable
    for observable in (*_define_production_observables(), *_define_mass_observables(), *_define_cp_odd_observables())
}
LEADING_OBSERVABLES = ("theta_cs", "delta_eta_tt", "b4", "delta_phi_tt")  # the four that the paper unfolds


def compute_parton_observables(partons: Partons, names: Iterable[str] = OBSERVABLES) -> dict[str, Floats]:
    """Compute parton-level observables.

    Args:
        partons: The momenta of N events.
        names: Keys of `OBSERVABLES`. The default is all of them.

    Returns:
        The (N,) values of each observable, by name.
    """
    return evaluate_observables([OBSERVABLES[name] for name in names], PartonKinematics(partons))
