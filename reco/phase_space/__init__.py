"""Three sets of 21 phase-space coordinates for `Partons`, each with its exact inverse and its Jacobian.

Fermions are massless except the b quarks, and the Higgs boson has its fixed mass. Equation numbers are those of
arXiv:2308.00027. `MAPS` holds the maps by the value of the setting `coordinates`.
"""

import numpy as np

from reco.arrays import Booleans
from reco.partons import Partons
from reco.phase_space.base import DIMENSIONS, PhaseSpaceMap
from reco.phase_space.collins_soper import CollinsSoperMap
from reco.phase_space.decay_chain import DecayChainMap
from reco.phase_space.geometry import wrap_angle
from reco.phase_space.rest_frames import RestFrameMap

__all__ = ["DIMENSIONS", "MAPS", "PhaseSpaceMap", "is_physical_event", "project_on_shell", "wrap_angle"]

MAPS: dict[str, PhaseSpaceMap] = {"rest_frames": RestFrameMap(), "eq6": DecayChainMap(), "eq7": CollinsSoperMap()}


def is_physical_event(partons: Partons) -> Booleans:
    """Return whether all momenta of each event are finite, with positive energies."""
    is_finite = np.isfinite(partons.momenta).all(axis=(0, 1))
    return np.asarray(is_finite & (partons.momenta[:, 0] > 0).all(axis=0))


def project_on_shell(partons: Partons) -> Partons:
    """Put the fermions and the Higgs boson on the maps' mass shells, keeping the tops, W masses and decay angles."""
    return MAPS["rest_frames"].inverse(MAPS["rest_frames"].forward(partons))
