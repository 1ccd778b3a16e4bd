"""Events that occur twice in the input are rejected."""

import numpy as np
import pytest

import workflow
from configs.errors import UserError
from processors import duplicates
from processors.dilepton import DileptonProcessor
from tests import support
from tests.processors.event_files import (
    EVENT_COUNT,
    create_runner,
    read_signal,
    remove_truth,
    write_dataset_list,
    write_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")


def write_data_list(directory, **files_by_dataset):
    datasets = {name: {"files": files, "metadata": {"isMC": False}} for name, files in files_by_dataset.items()}
    return support.write_dataset_list(directory, datasets)


@pytest.mark.parametrize("across_datasets", [False, True])
def test_repeated_data_event_is_rejected_even_on_resume(across_datasets, run_tthcp, tmp_path):
    data = remove_truth(read_signal())
    first = write_rows(tmp_path / "first.root", data, slice(100))
    # The identity alone decides, and no event of this file is selected.
    second = write_rows(tmp_path / "second.root", data | {"MET_pt": data["MET_pt"] * 0}, slice(99, 150))
    datasets = {"a": [first], "b": [second]} if across_datasets else {"a": [first, second]}
    for expected in (" 0 done before", " 3 done before"):
        run = run_tthcp("process", "--datasets", write_data_list(tmp_path, **datasets), "--chunksize", 70)
        run.assert_user_error("duplicate", first, second, f"event {data['event'][99]} ")
        assert expected in run.stdout
        assert not (run.output / "dilepton/summary.json").exists()


@pytest.mark.parametrize("chunksize", [30, 1000])
def test_event_repeated_within_file_is_rejected(chunksize, run_tthcp, tmp_path):
    path = write_rows(tmp_path / "a.root", read_signal(), np.r_[0:50, 7])
    run_tthcp("process", path, "--chunksize", chunksize).assert_user_error(
        "twice", path, f"event {read_signal()['event'][7]} "
    )


def test_simulation_may_repeat_event_numbers_or_serve_two_processes(run_tthcp, tmp_path):
    branches = read_signal() | {"event": np.arange(EVENT_COUNT, dtype=np.uint64) % 50}
    files = [write_rows(tmp_path / f"{start}.root", branches, slice(start, start + 100)) for start in (0, 100)]
    dataset = {"files": files, "metadata": support.BACKGROUND | {"sum_of_weights": "events"}}
    run = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, {"a": dataset, "b": dataset}))
    assert [summary["read"] for summary in run.datasets.values()] == [200, 200]


@pytest.mark.slow
def test_runner_rejects_merged_file_beside_its_part(tmp_path):
    files = [write_rows(tmp_path / f"{stop}.root", read_signal(), slice(stop)) for stop in (20, 60)]
    fileset = workflow.fileset(write_dataset_list(tmp_path, files))
    with pytest.raises(UserError, match=r"duplicate simulated event.*0\.root.*0\.root"):
        create_runner()(fileset, processor_instance=DileptonProcessor())


def test_bounded_sketch_retains_overlap():
    records = np.zeros(50_000, duplicates.RECORD_DTYPE)
    records["key"] = np.random.default_rng(0).integers(2**64, size=len(records), dtype=np.uint64)
    empty = duplicates.Sketch((), 500)
    total = empty
    for index, part in enumerate(np.split(records, 100)):
        total += duplicates.Sketch(((f"part{index}", part),), 500)
    retained = np.concatenate([part["key"] for _, part in total.parts])
    assert len(retained) <= 1000
    assert np.isin(np.sort(records["key"])[:500], retained).all()
    duplicates.check_duplicates([duplicates.EventIndex(False, (), total, empty)])
    total += duplicates.Sketch((("copy", records[1500:2000]),), 500)
    with pytest.raises(UserError, match="part3 and copy"):
        duplicates.check_duplicates([duplicates.EventIndex(False, (), total, empty)])
