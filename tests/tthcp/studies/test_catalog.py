"""The table of studies."""

from dataclasses import replace

import pytest

from processors.channels import CHANNELS
from tthcp.studies.catalog import STUDIES, import_study_functions


@pytest.mark.slow
def test_every_study_has_function():
    assert import_study_functions().keys() == STUDIES.keys()


@pytest.mark.parametrize(
    ("channel_name", "expected_unsupported"),
    [
        ("dilepton", set()),
        ("diphoton", {"cross_section", "resolution", "distributions", "likelihood", "toy", "methods"}),
    ],
)
def test_support_is_independent_of_channel_name(channel_name, expected_unsupported):
    channel = replace(CHANNELS[channel_name], name="renamed")
    assert {name for name, study in STUDIES.items() if not study.supports_channel(channel)} == expected_unsupported
