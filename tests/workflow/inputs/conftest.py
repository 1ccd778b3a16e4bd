"""Fixtures that write small input files."""

import awkward as ak
import pytest
import uproot

from tools import nanoaod


@pytest.fixture
def write_file(example_branches, tmp_path):
    """Return a function that writes `event_count` new events, with the given Runs branches."""
    next_start = 0

    def write_events(name, event_count=10, **runs):
        nonlocal next_start
        branches = nanoaod.take_events(example_branches["ttbb"][0], slice(next_start, next_start + event_count))
        next_start += event_count
        path = nanoaod.write_file(tmp_path / name, branches)
        if runs:
            with uproot.update(path) as file:
                file.mktree("Runs", {branch: ak.Array(values) for branch, values in runs.items()})
        return str(path)

    return write_events
