"""The generator-level top quarks and Higgs boson of any process, as the columns `gen_<quantity>_<particle>`."""

import numpy as np

from processors.events.objects import ObjectCollection
from processors.generator.truth import gather_momenta
from reco import kinematics
from reco.arrays import Floats, Integers

_PDG_IDS = {"top": 6, "antitop": -6, "higgs": 25}


def find_last_copy(particles: ObjectCollection, pdg_id: int) -> Integers:
    """Return the index of each event's last copy of a particle, or −1 unless it has exactly one such particle."""
    offsets = particles.compute_offsets()
    is_last_copy = particles["pdgId"] == pdg_id
    copies = np.flatnonzero(is_last_copy)
    events = particles.event_index[copies]
    mothers = particles["mother"][copies].astype(np.int64)
    has_mother = (mothers >= 0) & (mothers < np.diff(offsets)[events])
    is_last_copy[(offsets[events] + mothers)[has_mother]] = False
    last_copies = np.flatnonzero(is_last_copy)
    indices = np.full(particles.event_count, -1)
    indices[particles.event_index[last_copies]] = last_copies
    is_unique = np.bincount(particles.event_index[last_copies], minlength=particles.event_count) == 1
    return np.where(is_unique, indices, -1)


def compute_parton_columns(particles: ObjectCollection) -> dict[str, Floats]:
    """Return every `gen_` column, from the generator record `particles`. It is NaN if an event lacks the particle."""
    columns: dict[str, Floats] = {}
    with np.errstate(all="ignore"):
        momenta = {
            name: gather_momenta(particles, find_last_copy(particles, pdg_id)) for name, pdg_id in _PDG_IDS.items()
        }
        momenta["tt"] = momenta["top"] + momenta["antitop"]
        for name, momentum in momenta.items():
            columns |= {
                f"gen_pt_{name}": kinematics.get_pt(momentum),
                f"gen_eta_{name}": kinematics.get_eta(momentum),
                f"gen_phi_{name}": kinematics.get_phi(momentum),
                f"gen_y_{name}": np.arctanh(momentum[3] / momentum[0]),
                f"gen_m_{name}": kinematics.get_mass(momentum),
            }
    return columns
