"""The definition of an observable: its formula, with the metadata for histograms, tables, plots and the manual."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from reco import kinematics
from reco.arrays import Floats


class Parity(StrEnum):
    """The behaviour under CP, which reverses three-momenta and exchanges particles with antiparticles."""

    EVEN = "even"
    ODD = "odd"
    NONE = "none"


class MomentumQuantity(NamedTuple):
    """A function of one four-momentum. `parity` applies to a system that CP maps to itself."""

    formula: Callable[[Floats], Floats]
    label_template: str
    parity: Parity


MOMENTUM_QUANTITIES = {
    "pt": MomentumQuantity(kinematics.get_pt, "$p_T({})$ [GeV]", Parity.EVEN),
    "eta": MomentumQuantity(kinematics.get_eta, r"$\eta({})$", Parity.ODD),
    "phi": MomentumQuantity(kinematics.get_phi, r"$\phi({})$", Parity.NONE),
    "e": MomentumQuantity(kinematics.get_energy, "$E({})$ [GeV]", Parity.EVEN),
    "m": MomentumQuantity(kinematics.get_mass, "$m({})$ [GeV]", Parity.EVEN),
}


@dataclass(frozen=True)
class Observable:
    """A quantity with one value for each event.

    Attributes:
        name: The name of its column and its histogram.
        label: The axis label, in matplotlib's mathtext.
        low: The lower edge of its histogram.
        high: The upper edge.
        parity: Its behaviour under CP.
        formula: The function that computes the (N,) values from the channel's representation of N events.
        group: The group under which the manual lists it.
    """

    name: str
    label: str
    low: float
    high: float
    parity: Parity
    formula: Callable[[Any], Floats]
    group: str


def evaluate_observables(observables: Iterable[Observable], events: Any) -> dict[str, Floats]:
    """Return the values of `observables` by name. `events` is the argument of their formulas."""
    # All momenta are NaN in an event without a solution, or without truth.
    with np.errstate(invalid="ignore", divide="ignore"):
        return {observable.name: observable.formula(events) for observable in observables}
