"""The default chunk size of a dataset."""

import awkward as ak
import numpy as np
import pytest

from tests import support
from tools import nanoaod
from workflow.execution import chunks
from workflow.inputs import chunk_sizes

EVENT_COUNT = 800


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Scale the sizes down, so that the example's events fill several chunks."""
    monkeypatch.setattr(chunk_sizes, "MIN_CHUNK_SIZE", 100)
    monkeypatch.setattr(chunk_sizes, "_LARGER_CHUNK_SIZES", (200, 400))
    monkeypatch.setattr(chunk_sizes, "_PROBED_EVENT_COUNT", 100)
    monkeypatch.setattr(chunk_sizes, "_MAX_PASSING_EVENTS", 50)


@pytest.fixture
def write_events(example_branches, tmp_path):
    """Return a function that writes a file in which only one event in `period` has its leptons."""

    def write_file(period):
        branches = nanoaod.take_events(example_branches["ttbb"][0], slice(EVENT_COUNT))
        factors = (np.arange(EVENT_COUNT) % period == 0).astype(np.float32)
        for name in ("Electron_pt", "Muon_pt"):
            branches[name] = ak.to_packed(branches[name] * factors)
        return nanoaod.write_file(tmp_path / "a.root", branches)

    return write_file


def count_chunks(run):
    assert run.status == 0, run.stderr
    return len(list((run.output / "dilepton/events/input").glob("*.parquet")))


@pytest.mark.parametrize(("period", "chunk_count"), [(1, 8), (10, 2)])
def test_chunks_are_larger_if_fewer_events_pass(write_events, run_tthcp, period, chunk_count):
    path = write_events(period)
    default = run_tthcp("process", path)
    explicit = run_tthcp("process", path, "--chunksize", 300, output="explicit")
    assert (count_chunks(default), count_chunks(explicit)) == (chunk_count, 3)
    np.testing.assert_equal(support.read_table(default.output, "input"), support.read_table(explicit.output, "input"))


def test_chunk_size_is_limited_by_bytes(write_events, run_tthcp, monkeypatch):
    # An event has about 250 bytes.
    monkeypatch.setattr(chunk_sizes, "_MAX_BYTES", 300 * 250)
    assert count_chunks(run_tthcp("process", write_events(10))) == 4


def test_rerun_reads_no_events(write_events, run_tthcp, monkeypatch):
    path = write_events(10)
    run_tthcp("process", path)
    monkeypatch.setattr(chunks, "read_chunk", lambda *_: pytest.fail("events were read"))
    assert count_chunks(run_tthcp("process", path, "--set", "luminosity=10")) == 2
