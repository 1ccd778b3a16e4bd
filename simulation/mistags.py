"""Importance sampling of mistags: light jets are b-tagged at a raised rate, and event weights compensate.

A constant tagging rate is independent of the rest of the event, so the result is unbiased for any selection.
"""

import awkward as ak
import numpy as np

from reco.arrays import Floats

_OVERSAMPLED_RATE = 0.5
# Jets outside this acceptance rarely affect a selection, and their factors would only add variance.
_MIN_PT = 25.0
_MAX_ABS_ETA = 2.5
_B_FLAVOUR = 5


def oversample_mistags(jets: ak.Array, true_rate: float, *, seed: int) -> tuple[ak.Array, Floats]:
    """Resample the lowest bit of `BTag` for the Delphes `jets` that are not b jets.

    Returns:
        The new `BTag` of all jets, and the (N,) factors on the event weights that restore `true_rate`.
    """
    sampling_rate = max(true_rate, _OVERSAMPLED_RATE) if true_rate else 0.0
    is_resampled = (jets.Flavor != _B_FLAVOUR) & (jets.PT > _MIN_PT) & (abs(jets.Eta) < _MAX_ABS_ETA)
    jet_counts = ak.num(jets)
    uniform = np.random.default_rng(seed).random(ak.sum(jet_counts))
    is_tagged = is_resampled & ak.unflatten(uniform < sampling_rate, jet_counts)
    tags = ak.where(is_resampled, jets.BTag - jets.BTag % 2 + is_tagged, jets.BTag)

    tagged_count = ak.to_numpy(ak.sum(is_tagged, axis=1))
    untagged_count = ak.to_numpy(ak.sum(is_resampled & ~is_tagged, axis=1))
    true_probability = true_rate**tagged_count * (1 - true_rate) ** untagged_count
    sampling_probability = sampling_rate**tagged_count * (1 - sampling_rate) ** untagged_count
    return ak.values_astype(tags, np.uint32), (true_probability / sampling_probability).astype(np.float32)
