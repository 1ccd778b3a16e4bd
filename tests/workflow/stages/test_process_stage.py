import itertools
import json
import re
import shutil
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tools import nanoaod
from tthcp import executors
from tthcp.storage.directory import OutputDirectory
from workflow.execution import chunks


@pytest.fixture
def read_chunks(monkeypatch):
    """Return a list to which each chunk is appended as it is read from its ROOT file."""
    recorded = []
    read_chunk = chunks.read_chunk

    def record_read(chunk, *arguments, **options):
        recorded.append(chunk)
        return read_chunk(chunk, *arguments, **options)

    monkeypatch.setattr(chunks, chunks.read_chunk.__name__, record_read)
    return recorded


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--executor", "futures", "--workers", 3], ["--executor", "dask", "--cluster", "local", "--workers", 2]]
)
def test_executors_give_identical_results(small_datasets, run_tthcp, tmp_path, options):
    arguments = ("process", "--datasets", small_datasets, "--chunksize", 30)
    reference = run_tthcp(*arguments)
    support.wait_for_exit(support.start_command(*arguments, *options, "--output", tmp_path / "other"))
    support.assert_same_results(reference.output, tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["posterior", "likelihood"])
def test_chunk_sizes_agree_down_to_one(example_branches, run_tthcp, tmp_path, method):
    branches, _ = example_branches["tth_bb"]
    file = nanoaod.write_file(tmp_path / "a.root", nanoaod.take_events(branches, slice(90)), {"genEventSumw": 3.0})
    arguments = ("process", "--datasets", support.write_single_dataset(tmp_path, [file], **support.SIGNAL))
    arguments += ("--set", f"dilepton.reconstruction.method={method}")
    reference, *others = (run_tthcp(*arguments, "--chunksize", size, output=str(size)) for size in (1000, 7, 1))
    for other in others:
        support.assert_same_results(reference.output, other.output, rtol=1e-12)


@given(st.integers(1, 700))
def test_merge_tree_keeps_order_at_logarithmic_depth(count):
    def merge_parts(*parts):
        return [item for items, _ in parts for item in items], 1 + max(depth for _, depth in parts)

    items, depth = executors.merge_in_tree((([item], 0) for item in range(count)), merge_parts)
    assert items == list(range(count))
    assert depth <= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "stop_signal"),
    [([], signal.SIGKILL), (["--workers", 2], signal.SIGKILL), (["--cluster", "local"], signal.SIGINT)],
)
def test_killed_run_resumes_with_missing_chunks(small_datasets, run_tthcp, tmp_path, read_chunks, options, stop_signal):
    arguments = ("process", "--datasets", small_datasets, "--chunksize", 25)
    output = tmp_path / "output"
    driver = support.start_command(*arguments, *options, "--output", output)
    support.wait_until(lambda: support.count_checkpoints(output) >= 10)
    workers = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(stop_signal)
    support.wait_for_exit(driver, -stop_signal if stop_signal == signal.SIGKILL else 130)
    support.wait_until(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))
    finished_count = support.count_checkpoints(output)
    assert not support.read_result_files(output)
    assert int(re.search(r"(\d+) done before", run_tthcp(*arguments).stdout)[1]) == finished_count
    assert len(read_chunks) == 96 - finished_count > 0
    support.assert_same_results(output, run_tthcp(*arguments, output="clean").output)


@pytest.mark.slow
def test_interrupted_commit_mixes_no_results(example_branches, run_tthcp, tmp_path, monkeypatch, read_chunks):
    file = nanoaod.write_file(tmp_path / "a.root", nanoaod.take_events(example_branches["ttbb"][0], slice(60)))
    arguments = ("process", file, "--chunksize", 30, "--set")
    new_arguments = (*arguments, "dilepton.selection.met=60")
    old_files = support.read_result_files(run_tthcp(*arguments, "dilepton.selection.met=30", output="old").output)
    clean = run_tthcp(*new_arguments, output="clean").output
    complete_states = (old_files, support.read_result_files(clean), {})
    run_operation = OutputDirectory._run_operation
    state = {"is_processed": False, "remaining_steps": 0}

    def interrupt_operation(directory, verb, name, operation):
        state["is_processed"] |= "pending/process" in name
        if state["is_processed"] and verb in ("move", "remove") and "claims" not in name:
            state["remaining_steps"] -= 1
            if state["remaining_steps"] == 0:
                raise KeyboardInterrupt
        return run_operation(directory, verb, name, operation)

    monkeypatch.setattr(OutputDirectory, "_run_operation", interrupt_operation)
    for step in itertools.count(1):
        output = shutil.copytree(tmp_path / "old", tmp_path / str(step))
        state.update(is_processed=False, remaining_steps=step)
        if run_tthcp(*new_arguments, output=str(step)).status == 0:
            break
        remaining = support.read_result_files(output)
        for kind in ("events", "assignments"):
            complete_tables = [{path for path in files if kind in path.parts} for files in complete_states]
            assert {path for path in remaining if kind in path.parts} in complete_tables
        assert len({old_files.get(path) == content for path, content in remaining.items()}) <= 1
        read_chunks.clear()
        assert run_tthcp(*new_arguments, output=str(step)).status == 0
        assert not read_chunks
        support.assert_same_results(clean, output)
    assert step > 10


@pytest.mark.slow
def test_changed_input_reprocesses_only_its_dataset(small_datasets, example_branches, run_tthcp, tmp_path, read_chunks):
    def write_background(event_count):
        branches = nanoaod.take_events(example_branches["ttbb"][0], slice(event_count))
        return nanoaod.write_file(tmp_path / "background.root", branches, {"genEventSumw": 5.0})

    def process_background():
        read_chunks.clear()
        return run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets)).datasets["ttbb"]

    datasets = json.loads(small_datasets.read_text())
    datasets["ttbb"]["files"] = [write_background(100)]
    first = process_background()
    datasets["ttbb"]["metadata"]["xsec"] *= 2
    assert process_background()["yield"] == pytest.approx(2 * first["yield"])
    assert not read_chunks
    write_background(300)
    assert process_background()["read"] == 300
    assert [chunk.dataset for chunk in read_chunks] == ["ttbb"]


@pytest.mark.slow
def test_deleted_or_damaged_table_is_made_again(small_datasets, run_tthcp, read_chunks):
    clean = run_tthcp("process", "--datasets", small_datasets, output="clean").output
    output = run_tthcp("process", "--datasets", small_datasets).output
    deleted, damaged = sorted(output.glob("dilepton/events/tth_bb/*.parquet"))
    deleted.unlink()
    with damaged.open("r+b") as file:
        file.seek(50_000)
        file.write(b"damage")
    read_chunks.clear()
    run_tthcp("process", "--datasets", small_datasets)
    assert len(read_chunks) == 2
    support.assert_same_results(clean, output)
