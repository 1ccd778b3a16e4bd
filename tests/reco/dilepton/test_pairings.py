"""Tests of the enumeration of jet pairings."""

import numpy as np

from benchmarks import plain
from reco.dilepton.pairings import DileptonMeasurement


def test_pairings_match_awkward_reference(objects: DileptonMeasurement):
    assert np.diff(objects.offsets).max() >= 6
    for name, expected in vars(plain.list_pairings(objects)).items():
        np.testing.assert_array_equal(getattr(objects.pairings, name), expected)
