"""The jets that the b-tag measurement keeps for the chunks."""

import awkward as ak
import numpy as np
import pytest

from tests import support
from tools import nanoaod
from workflow.execution import retained_events
from workflow.inputs import btag_steps, reading

pytestmark = pytest.mark.slow

EVENT_COUNT = 240
INVALID_ROW = 131


@pytest.fixture
def run_process(tmp_path, run_tthcp, monkeypatch):
    """Return a function that processes events of which a fourth has leptons, and counts the reads of each branch."""
    branches, totals = nanoaod.read_branches([support.EXAMPLE / "ttbb.root"])
    branches = nanoaod.take_events(branches, slice(EVENT_COUNT))
    rows = np.arange(EVENT_COUNT)
    for name in ("Electron_pt", "Muon_pt"):
        branches[name] = ak.values_astype(branches[name] * (rows % 4 == 0), np.float32)
    branches["Jet_mass"] = ak.values_astype(branches["Jet_mass"] * np.where(rows == INVALID_ROW, np.nan, 1), np.float32)
    path = nanoaod.write_file(tmp_path / "a.root", branches, totals)
    metadata = {"xsec": 1.0, "sum_of_weights": 1.0}
    dataset_list = support.write_dataset_list(tmp_path, {"sample": {"files": [path], "metadata": metadata}})
    # Steps and chunks have different boundaries.
    monkeypatch.setattr(btag_steps, "STEP_SIZE", 100)
    read_arrays = reading.read_arrays

    def run(output):
        entry_counts = dict.fromkeys(branches, 0)

        def count_entries(tree, names, start, stop):
            for name in entry_counts.keys() & names:
                entry_counts[name] += stop - start
            return read_arrays(tree, names, start, stop)

        monkeypatch.setattr(reading, "read_arrays", count_entries)
        arguments = ("--datasets", dataset_list, "--chunksize", 120, "--set", "era=example")
        return run_tthcp("process", *arguments, output=output), entry_counts

    return run


@pytest.mark.parametrize("is_complete", [True, False])
def test_results_match_those_without_retained_events(run_process, monkeypatch, is_complete):
    retain_events = retained_events.retain_events

    def retain_some_events(chunk, events):
        events.is_used[len(events) // 2 :] &= is_complete
        retain_events(chunk, events)

    monkeypatch.setattr(retained_events, "retain_events", retain_some_events)
    actual, entry_counts = run_process("retained")
    # A chunk that lacks the jets of an event reads them again.
    assert entry_counts["Jet_phi"] == (1 if is_complete else 2) * EVENT_COUNT
    monkeypatch.setattr(retained_events, "retain_events", lambda *_: None)
    expected, entry_counts = run_process("read")
    assert entry_counts["Jet_phi"] == 2 * EVENT_COUNT
    support.assert_same_results(expected.output, actual.output)
    assert actual.datasets["sample"]["selected"] > 0
    assert actual.datasets["sample"]["counts"]["Jet_mass: non-finite, event dropped"] == 1
