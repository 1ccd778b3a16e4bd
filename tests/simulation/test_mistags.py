import awkward as ak
import numpy as np
import pytest
from scipy.stats import binom

from simulation.mistags import oversample_mistags


@pytest.mark.parametrize("rate", [0.0, 0.01, 0.1, 0.7])
def test_weighted_mistag_counts_are_binomial(rate):
    event_count = 100_000
    flavour = np.tile([5, 21, 4, 1, 21], (event_count, 1))
    pt = np.tile([50.0, 50, 50, 50, 18], (event_count, 1))
    original_tags = (np.random.default_rng(1).random(pt.shape) < np.where(flavour == 5, 0.85, rate)).astype(np.uint32)
    jets = ak.from_regular(ak.zip({"PT": pt, "Eta": 0 * pt, "Flavor": flavour, "BTag": original_tags}))

    tags, weight_factors = oversample_mistags(jets, rate, seed=0)

    tags = ak.to_numpy(tags)
    np.testing.assert_array_equal(tags[:, [0, 4]], original_tags[:, [0, 4]])
    mistag_counts = tags[:, 1:4].sum(axis=1)
    weighted_fractions = np.bincount(mistag_counts, weight_factors, 4) / event_count
    np.testing.assert_allclose(weighted_fractions, binom.pmf(range(4), 3, rate), rtol=0.04)
    assert rate == 0 or np.mean(mistag_counts >= 2) > 0.49
