"""Normalisation from the Runs tree."""

import numpy as np
import pytest

from configs.errors import UserError
from configs.settings import Settings
from tests.workflow.inputs.planning import RUNS_METADATA, plan_files, plan_list, write_empty_file


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ({"genEventCount": [9], "genEventSumw": [9.0]}, "less than the number of stored events"),
        ({"genEventCount": [20, 20], "genEventSumw": [np.inf, -np.inf]}, "non-finite"),
        ({"genEventCount": [np.nan], "genEventSumw": [1.0]}, "non-finite"),
        ({"genEventSumw": [3.0], "genEventSumw_": [4.0]}, "different values"),
        ({"genEventCount": [40, 40], "genEventSumw": [7.3, 7.3], "genEventSumw2": [2.9, 2.9]}, "identical Runs"),
    ],
)
def test_invalid_runs_tree_is_refused_per_file(write_file, tmp_path, runs, message):
    files = [write_file("valid.root", genEventCount=[1000], genEventSumw=[5.0]), write_file("invalid.root", **runs)]
    with pytest.raises(UserError, match=message) as error:
        plan_files(tmp_path, files)
    assert files[1] in str(error.value)
    assert plan_files(tmp_path, files, sum_of_weights=12).resolved_metadata.sum_of_weights == 12


def test_runs_branches_of_two_versions_add_up(write_file, tmp_path):
    runs = {"genEventCount": [4, 0], "genEventCount_": [0, 6], "genEventSumw": [2.0, 0], "genEventSumw_": [0, 3.5]}
    assert (
        plan_files(tmp_path, [write_file("a.root", **runs)], sum_of_weights=None).resolved_metadata.sum_of_weights
        == 5.5
    )


@pytest.mark.parametrize(
    ("event_count", "weight_sum", "scale_sums", "expected"),
    [(10, 10.0, 1.0, 20), (50, 50.0, 1.0, 100), (20, 20.0, 1.0, None), (50, 47.3, 1.0, None), (50, 50.0, 1.07, None)],
    ids=["equal jobs", "equal skimmed jobs", "split", "split skim with varying weights", "split skim with scale sums"],
)
def test_equal_runs_totals_are_refused_only_if_copied(
    write_file, tmp_path, event_count, weight_sum, scale_sums, expected
):
    runs = {
        "genEventCount": [event_count],
        "genEventSumw": [weight_sum],
        "genEventSumw2": [float(event_count)],
        "LHEScaleSumw": [[1.0, scale_sums]],
    }
    files = [write_file(name, **runs) for name in ("a.root", "b.root")]
    if expected is None:
        with pytest.raises(UserError, match=r"a\.root, .*b\.root"):
            plan_files(tmp_path, files)
    else:
        assert plan_files(tmp_path, files).resolved_metadata.sum_of_weights == expected


def test_datasets_that_share_runs_need_equal_cross_sections(write_file, tmp_path):
    document = {
        name: {
            "files": [write_file(f"{name}.root", genEventCount=[20], genEventSumw=[20.0])],
            "metadata": RUNS_METADATA | {"process": "ttbb"},
        }
        for name in "ab"
    }
    expected = 0.08 * 1000 * Settings().luminosity
    assert sum(10 * dataset_plan.sample.scale for dataset_plan in plan_list(tmp_path, document)) == pytest.approx(
        expected
    )
    with pytest.raises(UserError, match="differ in xsec"):
        plan_list(tmp_path, document, {"b": {"xsec": 0.04}})


def test_empty_file_without_branches_adds_its_runs_sum(write_file, tmp_path):
    files = [write_empty_file(tmp_path / "empty.root", 2.5), write_file("a.root", genEventSumw=[4.0])]
    dataset_plan = plan_files(tmp_path, files)
    assert dataset_plan.resolved_metadata.sum_of_weights == 6.5
    assert [
        chunk.file_metadata.file.location for chunk in dataset_plan.split_into_chunks(100, "", ["events"])
    ] == files[1:]
