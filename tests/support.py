import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from tools import nanoaod
from tthcp.storage.event_store import EVENT_KINDS

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "configs" / "example"
QUICK = ROOT / "tests" / "quick.yaml"
BACKGROUND = {"isMC": True, "xsec": 0.08, "sum_of_weights": "runs"}
SIGNAL = BACKGROUND | {"xsec": 0.01, "cp": {"angle": 0, "weights": "LHEReweightingWeight", "angles": [90, 45, -45]}}


def skip_unless(available, reason):
    """Skip, but never in CI, which provides everything."""
    if not available:
        (pytest.fail if os.environ.get("TTHCP_TEST_EVERYTHING") else pytest.skip)(reason)


def is_installed(module):
    return find_spec(module) is not None


def extract_version_1(directory):
    """Extract the analysis that release 0989b64 wrote. `tests/formats/README.md` describes it."""
    with tarfile.open(ROOT / "tests/formats/version_1.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def write_dataset_list(directory, datasets, name="datasets.json"):
    path = directory / name
    path.write_text(json.dumps(datasets, default=str))
    return path


def write_short_example(directory, channel, event_count=900):
    """Write the first events of the example's signal and first background, and return their dataset list."""
    datasets = dict(list(json.loads((EXAMPLE / f"{channel}.json").read_text()).items())[:2])
    for name in datasets:
        branches, totals = nanoaod.read_branches([EXAMPLE / f"{name}.root"])
        sum_of_weights = totals["genEventSumw"] * event_count / len(branches["event"])
        nanoaod.write_file(
            directory / f"{name}.root",
            nanoaod.take_events(branches, slice(event_count)),
            {"genEventSumw": sum_of_weights},
        )
    return write_dataset_list(directory, datasets)


def write_single_dataset(directory, files, **metadata):
    return write_dataset_list(directory, {"sample": {"files": list(files), "metadata": BACKGROUND | metadata}})


def list_documented_commands(page):
    """Return the arguments of each tthcp command that a page shows, in order."""
    text = (ROOT / page).read_text().replace("\\\n", "")
    code = "\n".join(re.findall(r"```(?:sh|bash)\n.*?```|^    \S[^\n]*", text, re.DOTALL | re.MULTILINE))
    lines = re.findall(r"^ *(?:tthcp|python run\.py) ([-\w].*)", code, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def link_documented_files(directory):
    """Link the example's files under the names that the docs give to the reader's own files."""
    sources = {path.name: path for path in EXAMPLE.iterdir()}
    sources |= {"configs": ROOT / "configs", "FILE.root": EXAMPLE / "ttbb.root"}
    sources |= dict.fromkeys(["datasets.json", "samples.json"], EXAMPLE / "dilepton.json")
    for name, source in sources.items():
        (directory / name).symlink_to(source)


def read_table(output, dataset, kind="events", sort_keys=(), channel="dilepton"):
    table = pa.concat_tables(map(pq.read_table, sorted((output / channel / kind / dataset).glob("*.parquet"))))
    table = table.sort_by([(name, "ascending") for name in sort_keys]) if sort_keys else table
    return {name: table[name].to_numpy() for name in table.column_names}


def read_visible_files(output):
    """Return the bytes of every visible file."""
    files = (path for path in output.rglob("*") if path.is_file() and ".tthcp" not in path.parts)
    return {path.relative_to(output): path.read_bytes() for path in files}


def read_result_files(output):
    """Return the visible files without the record of the run's inputs, which exists before any result."""
    return {path: content for path, content in read_visible_files(output).items() if path.name != "run.json"}


def assert_same_results(expected_output, actual_output, rtol=0.0):
    """Assert identical counts and tables, and sums that agree to `rtol`, which only other chunk sizes need."""
    expected_datasets = json.loads((expected_output / "dilepton/summary.json").read_text())["datasets"]
    actual_datasets = json.loads((actual_output / "dilepton/summary.json").read_text())["datasets"]
    assert actual_datasets.keys() == expected_datasets.keys()
    for name in expected_datasets:
        for actual, expected in zip(actual_datasets[name]["cutflow"], expected_datasets[name]["cutflow"], strict=True):
            assert (actual["step"], actual["events"]) == (expected["step"], expected["events"])
            for key in ("yield", "error"):
                np.testing.assert_allclose(actual[key], expected[key], rtol=rtol)
        assert_same_tables(expected_output, actual_output, name)
    assert_same_histograms(
        expected_output / "dilepton/histograms.root", actual_output / "dilepton/histograms.root", rtol
    )


def assert_same_tables(expected_output, actual_output, dataset):
    for kind in EVENT_KINDS:
        is_stored = (expected_output / "dilepton" / kind / dataset).exists()
        assert (actual_output / "dilepton" / kind / dataset).exists() == is_stored
        if is_stored:
            sort_keys = ["shift"] if kind == "shifted_events" else []
            expected = read_table(expected_output, dataset, kind, sort_keys)
            np.testing.assert_equal(read_table(actual_output, dataset, kind, sort_keys), expected)


def assert_same_histograms(expected_path, actual_path, rtol):
    with uproot.open(expected_path) as expected_file, uproot.open(actual_path) as actual_file:
        assert actual_file.keys() == expected_file.keys()
        for key in expected_file.keys(filter_classname="TH1D"):
            # Parsing every histogram would take seconds.
            if read_object_bytes(actual_file, key) == read_object_bytes(expected_file, key):
                continue
            actual = actual_file[key]
            expected = expected_file[key]
            atol = rtol * np.abs(expected.values()).max()
            np.testing.assert_allclose(actual.values(), expected.values(), rtol=rtol, atol=atol)
            np.testing.assert_allclose(actual.variances(), expected.variances(), rtol=rtol)


def read_object_bytes(file, key):
    chunk, _ = file.key(key).get_uncompressed_chunk_cursor()
    return bytes(chunk.raw_data)


def build_command_line(arguments):
    """Return `arguments` as text, with networks turned off unless the test is about them."""
    words = list(map(str, arguments))
    needs_networks = {"process", "train", "infer", "reproduce", "simulate", str(QUICK)} & set(words)
    return words if needs_networks else [*words, "--set", "dilepton.models=[]", "diphoton.models=[]"]


def start_command(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, ROOT / "run.py", *build_command_line(arguments)]
    # A shell's background job ignores Ctrl-C, and so would all that it starts.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_exit(process, status=0):
    try:
        output = process.communicate(timeout=600)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        pytest.fail(f"the run hung:\n{process.communicate()[0]}")
    assert process.returncode == status, f"status {process.returncode}:\n{output}"
    assert "Traceback" not in output
    return output


def wait_until(condition, timeout_seconds=480):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)
    return value


def count_checkpoints(output):
    """Return the number of chunks that workers have finished, each of which has a table with a double digest."""
    return len(list(output.glob(f".tthcp/dilepton/chunks/*-{'[0-9a-f]' * 32}.parquet")))
