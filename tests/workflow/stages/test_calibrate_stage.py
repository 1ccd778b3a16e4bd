"""The `calibrate` command."""

import numpy as np
import pytest

from inference import calibration
from reco import Calibration
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def use_two_folds(monkeypatch):
    monkeypatch.setattr(calibration, "FOLDS", 2)


def test_written_calibration_finds_true_assignments(run_tthcp):
    result = run_tthcp("calibrate")
    path = result.output / "dilepton/calibration.npz"
    assert str(path) in result.stdout
    assert len(Calibration.load(path).folds) == 2
    bundled_table = support.read_table(run_tthcp("process").output, "tth_bb")
    table = support.read_table(
        run_tthcp("process", "--set", f"dilepton.reconstruction.calibration={path}").output, "tth_bb"
    )
    assert not np.array_equal(bundled_table["assignment_score"], table["assignment_score"])
    assert table["truth_right_assignment"].mean() > 0.42


def test_too_few_events_are_refused(small_datasets, run_tthcp):
    run_tthcp("calibrate", "--datasets", small_datasets).assert_user_error("1000 are needed")


def test_constant_event_number_is_refused(example_branches, run_tthcp, tmp_path):
    branches, totals = example_branches["tth_bb"]
    path = nanoaod.write_file(tmp_path / "constant.root", branches | {"event": branches["event"] * 0}, totals)
    datasets = support.write_dataset_list(tmp_path, {"signal": {"files": [path], "metadata": support.SIGNAL}})
    run_tthcp("calibrate", "--datasets", datasets).assert_user_error("only 1 distinct", "branches.event")
