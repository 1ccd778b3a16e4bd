"""Collision data whose runs contradict its dataset's `year`."""

import pytest

from configs import settings as settings_files
from configs.errors import UserError
from processors.samples.run_ranges import check_runs
from tests import support

SETTINGS = settings_files.load(None, ["eras.mine.inherits=2018"])


@pytest.mark.parametrize(
    ("runs", "era", "expected"),
    [([7, 357900, 359569], "2022", "2022EE"), ([278770], "2016postVFP", "2016preVFP"), ([306460], "mine", "2017")],
)
def test_run_of_another_era_is_refused(runs, era, expected):
    with pytest.raises(UserError, match=f"run {runs[-1]}, which belongs to {expected}, but its era is {era}"):
        check_runs(runs, era, SETTINGS, "a.root")


@pytest.mark.slow
def test_real_data_with_wrong_year_is_refused_at_launch(shared_directory, run_tthcp, tmp_path):
    path = shared_directory / "public/nanoaod/EGamma_F_Skim.root"
    metadata = {"isMC": False, "year": 2022, "primaryDataset": "EGamma", "era": "F"}
    dataset_list = support.write_dataset_list(tmp_path, {"data": {"files": [path], "metadata": metadata}})
    run_tthcp("process", "--datasets", dataset_list).assert_user_error("run 360393", "'year' to 2022EE")
