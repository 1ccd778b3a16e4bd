"""Fixtures for the tests that use CMS's correction files."""

import pytest

from tests.processors.corrections.cms_eras import TABLE_NAMES, EraEvents
from tools import nanoaod


@pytest.fixture(scope="session")
def cms_branches(example_branches):
    """150 signal events, with the branches that CMS's corrections need."""
    branches = nanoaod.take_events(example_branches["tth_bb"][0], slice(150))
    return nanoaod.add_cms_branches(branches | {"Electron_deltaEtaSC": 0.05 * branches["Electron_phi"]})


@pytest.fixture(scope="session", params=TABLE_NAMES)
def era(request, shared_directory, cms_branches):
    return EraEvents(shared_directory, request.param, cms_branches)
