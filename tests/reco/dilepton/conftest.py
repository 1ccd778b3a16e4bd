"""Fixtures for the tests of the dilepton reconstruction."""

import awkward as ak
import pytest

from benchmarks import plain


@pytest.fixture(scope="session")
def objects(example_branches):
    """The measured objects of the bundled signal sample's selected events."""
    branches, _ = example_branches["tth_bb"]
    return plain.select_events(ak.Array(branches))[1]
