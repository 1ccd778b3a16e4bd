"""Random hard processes for the tests of the matrix elements."""

import numpy as np
from hypothesis import strategies as st

from reco.theory import reweighting
from tests.reco import generator

SEEDS = st.integers(0, 2**32)
_INCOMING_PDG_IDS = np.array([(21, 21), (2, -2), (21, 1), (-3, 21), (2, 1)])


def generate_hard_process(seed, *, event_count=30, m_top=172.5) -> reweighting.HardProcess:
    """Return events with exact decays and a recoil. A third have an additional parton, and a third are showered."""
    momenta = {name: array.T for name, array in generator.generate_dilepton_events(seed, event_count, m_top)[0].items()}
    indices = np.arange(event_count)
    return reweighting.HardProcess(
        top=momenta["lep_plus"] + momenta["nu"] + momenta["b"],
        antitop=momenta["lep_minus"] + momenta["nubar"] + momenta["bbar"],
        higgs=momenta["higgs_b1"] + momenta["higgs_b2"],
        down_plus=momenta["lep_plus"],
        down_minus=momenta["lep_minus"],
        incoming_pdg_ids=_INCOMING_PDG_IDS[indices % 5].T,
        emission_rapidity=np.where(indices % 3 == 0, np.linspace(-3, 3, event_count), np.nan),
        is_showered=indices % 3 == 1,
    )


def generate_born_configuration(seed):
    return next(reweighting.iter_born_configurations(generate_hard_process(seed), 172.5))
