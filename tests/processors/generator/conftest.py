"""Fixtures for the tests of matrix-element weights."""

import pytest

from tests import support
from tests.processors.generator.records import take_unweighted_signal
from tools import nanoaod


@pytest.fixture(scope="session")
def reweighted_signal(example_branches):
    """The example's signal. Its stored reweighting branch is the independent reference."""
    return example_branches["tth_bb"][0]


@pytest.fixture(scope="session")
def signal(reweighted_signal):
    return take_unweighted_signal(reweighted_signal)


@pytest.fixture
def process_signal(run_tthcp, tmp_path):
    """Return a function that writes `branches` to a file and processes it into the directory `output`."""

    def run_process(branches, *arguments, cp="matrix-element", output="output"):
        path = nanoaod.write_file(tmp_path / f"{output}.root", branches, {"genEventSumw": 30.0})
        return run_tthcp(
            "process", "--datasets", support.write_single_dataset(tmp_path, [path], cp=cp), *arguments, output=output
        )

    return run_process
