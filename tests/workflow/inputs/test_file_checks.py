"""Input files are opened only when they are new or have changed."""

import json
import os
import shutil

import pytest

from tests import support
from tools import nanoaod
from workflow.inputs import reading

pytestmark = pytest.mark.slow
# With this era the b-tag correction is measured on each dataset.
SETTINGS = ("--set", "era=example", "systematics.enabled=false", "statistics.luminosities=[]", "bins=2")


@pytest.fixture
def opened_locations(monkeypatch):
    """The location of each ROOT file that this process opens."""
    locations = []
    open_file = reading._open_file

    def record_location(location, *arguments):
        locations.append(location)
        return open_file(location, *arguments)

    monkeypatch.setattr(reading, "_open_file", record_location)
    return locations


@pytest.fixture
def dataset_list(small_datasets, tmp_path):
    """A list that names copies of the small datasets' files by patterns."""
    shutil.copytree(small_datasets.parent, tmp_path / "input")
    datasets = json.loads(small_datasets.read_text())
    return support.write_dataset_list(
        tmp_path, {name: entry | {"files": f"input/{name}*.root"} for name, entry in datasets.items()}
    )


def test_finished_tables_need_no_input_file(dataset_list, run_tthcp, opened_locations, tmp_path):
    expected = run_tthcp("process", "--datasets", dataset_list, *SETTINGS, "dilepton.models=[]").datasets
    opened_locations.clear()
    assert "process: up to date" in run_tthcp("process").stdout
    rebinned = run_tthcp("process", "--set", "bins=3").datasets
    assert rebinned["ttbb"]["cutflow"] == expected["ttbb"]["cutflow"]

    (tmp_path / "input/ttbb1.root").unlink()
    result = run_tthcp("fit")
    assert result.datasets == rebinned
    assert (result.output / "dilepton/fit.json").exists()

    shutil.rmtree(tmp_path / "input")
    result = run_tthcp("process")
    assert result.datasets == rebinned
    assert "all input files are missing" in result.stdout
    run_tthcp("process", "--set", "dilepton.selection.jet.pt=40").assert_user_error("tth_bb0.root", "Restore the files")
    assert opened_locations == []


def test_rewritten_file_with_same_size_and_time_is_noticed(example_branches, run_tthcp, tmp_path):
    events = nanoaod.take_events(example_branches["ttbb"][0], slice(50))
    path = nanoaod.write_file(tmp_path / "file.root", events, {"genEventSumw": 2.0}, compression=None)
    arguments = ("process", "--datasets", support.write_single_dataset(tmp_path, [path]))
    first_yield = run_tthcp(*arguments).datasets["sample"]["cutflow"][0]["yield"]
    status = os.stat(path)
    nanoaod.write_file(path, events, {"genEventSumw": 4.0}, compression=None)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.stat(path).st_size == status.st_size
    assert run_tthcp(*arguments).datasets["sample"]["cutflow"][0]["yield"] == pytest.approx(first_yield / 2)


def test_one_missing_file_stops_process(write_file, run_tthcp, tmp_path):
    files = [write_file(f"{index}.root") for index in range(2)]
    dataset_list = support.write_single_dataset(tmp_path, files, sum_of_weights="events")
    assert run_tthcp("process", "--datasets", dataset_list).status == 0
    os.remove(files[1])
    run_tthcp("process").assert_user_error(files[1], "no such file")


def test_damaged_cache_is_rebuilt(write_file, run_tthcp, opened_locations, tmp_path):
    file = write_file("file.root")
    result = run_tthcp("process", "--datasets", support.write_single_dataset(tmp_path, [file], sum_of_weights="events"))
    cache_path = result.output / ".tthcp/dilepton/inputs.json"
    document = json.loads(cache_path.read_text())
    for content in ("{", json.dumps(document | {"branch_lists": []}), json.dumps(document | {"records": 1})):
        cache_path.write_text(content)
        opened_locations.clear()
        assert "process: up to date" in run_tthcp("process").stdout
        assert opened_locations == [file]


def test_skipped_file_stays_skipped_without_being_opened(dataset_list, run_tthcp, opened_locations, tmp_path):
    intact_content = (tmp_path / "input/ttbb1.root").read_bytes()
    (tmp_path / "input/ttbb1.root").write_bytes(intact_content[:1000])
    assert (
        run_tthcp("process", "--datasets", dataset_list, *SETTINGS, "dilepton.models=[]", "skip_bad_files=true").status
        == 3
    )
    opened_locations.clear()
    assert run_tthcp("fit").status == 3
    assert opened_locations == []
    (tmp_path / "input/ttbb1.root").write_bytes(intact_content)
    assert run_tthcp("fit").datasets["ttbb"]["read"] == 1200


def test_matrix_element_check_is_remembered(example_branches, run_tthcp, opened_locations, tmp_path):
    events = nanoaod.take_events(example_branches["tth_bb"][0], slice(300))
    path = nanoaod.write_file(tmp_path / "file.root", events, {"genEventSumw": 2.0})
    dataset_list = support.write_single_dataset(tmp_path, [path], cp="matrix-element")
    assert run_tthcp("process", "--datasets", dataset_list).status == 0
    opened_locations.clear()
    assert "process: up to date" in run_tthcp("process").stdout
    assert opened_locations == []
