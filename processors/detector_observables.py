"""Observables of the selected objects. They need no reconstruction, and have no generator-level counterpart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reco import kinematics
from reco.arrays import Floats
from reco.observables.definition import Observable, Parity


def define_detector_observable(
    name: str, label: str, limits: tuple[float, float], formula: Callable[[Any], Any], *, parity: Parity = Parity.EVEN
) -> Observable:
    """Return an observable of the group `detector`. `formula` takes the channel's record of selected objects."""
    low, high = limits
    return Observable(name=name, label=label, low=low, high=high, parity=parity, formula=formula, group="detector")


JET_COUNTS = (
    define_detector_observable("n_b_jets", "b jets", (-0.5, 9.5), lambda selected: selected.b_tag_count),
    define_detector_observable(
        "n_other_jets", "untagged jets", (-0.5, 9.5), lambda selected: selected.jet_count - selected.b_tag_count
    ),
)


def _compute_pair_mass(selected: Any) -> Floats:
    momenta = selected.leptons.compute_momenta()
    return kinematics.get_mass(momenta[:, ::2] + momenta[:, 1::2])


# For a channel with exactly two leptons, which its record of selected objects has as `leptons`.
LEPTON_PAIR = (
    define_detector_observable("m_ll", r"$m(\ell\ell)$ [GeV]", (0, 400), _compute_pair_mass),
    define_detector_observable(
        "lepton_flavours",
        r"lepton flavours: 22 $ee$, 24 $e\mu$, 26 $\mu\mu$",
        (21, 27),
        lambda selected: selected.leptons.sum_per_event("flavour").astype(np.int64),
    ),
)
