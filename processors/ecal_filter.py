"""The supplement to `Flag_ecalBadCalibFilter` for prompt data in which that flag misses a noisy ECAL crystal."""

import numpy as np

from processors.events.objects import EventView
from reco.arrays import Booleans

FIELDS = ("run", "PuppiMET_pt", "PuppiMET_phi", "Jet_neEmEF", "Jet_chEmEF")
_MIN_MET = 100.0
_MIN_JET_PT = 50.0
_ETA_RANGE = (-0.5, -0.1)
_PHI_RANGE = (-2.1, -1.8)
_MIN_EM_FRACTION = 0.9
_MIN_DELTA_PHI = 2.9


def passes_ecal_filter(events: EventView, runs: tuple[int, int]) -> Booleans:
    """Return False for each event of `runs` (first, last) whose large MET is opposite to a jet from the crystal.

    The jets and the MET are those that the file stores.
    """
    run = events.get_scalar("run")
    rows = np.flatnonzero((run >= runs[0]) & (run <= runs[1]) & (events.get_scalar("PuppiMET_pt") > _MIN_MET))
    jets = events.get_collection("Jet", rows)
    met_phi = events.get_scalar("PuppiMET_phi")[rows].astype(np.float64)
    # The events include those that were dropped for non-finite values.
    with np.errstate(invalid="ignore"):
        is_opposite = np.cos(jets["phi"] - met_phi[jets.event_index]) < np.cos(_MIN_DELTA_PHI)
    is_noise = is_opposite & (jets["pt"] > _MIN_JET_PT)
    is_noise &= (jets["eta"] >= _ETA_RANGE[0]) & (jets["eta"] <= _ETA_RANGE[1])
    is_noise &= (jets["phi"] >= _PHI_RANGE[0]) & (jets["phi"] <= _PHI_RANGE[1])
    is_noise &= (jets["neEmEF"] > _MIN_EM_FRACTION) | (jets["chEmEF"] > _MIN_EM_FRACTION)
    passes = np.ones(len(events), bool)
    passes[rows[jets.event_index[is_noise]]] = False
    return passes
