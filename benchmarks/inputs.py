"""Larger and unskimmed benchmark inputs, built from the full samples."""

import json
from pathlib import Path

import awkward as ak
import numpy as np

from tools import nanoaod

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"
PUBLIC = SAMPLES.with_name("public")
SIGNAL_CP = {"angle": 0, "weights": "LHEReweightingWeight", "angles": [90, 45, -45]}
_RUN_TOTALS = {"genEventSumw": 1.0}


def list_sample_files(name):
    return sorted((SAMPLES / name).glob("*.root"))


def read_sample(name):
    """Return the branches and the Runs totals of the sample `name`."""
    return nanoaod.read_branches(list_sample_files(name))


def write_dataset_list(path, files, *, is_signal=False, **extra_metadata):
    """Write a list with the one dataset `sample`, and return its path."""
    metadata = {"xsec": 1.0, "isMC": True, "sum_of_weights": "runs"} | extra_metadata
    if is_signal:
        metadata["cp"] = SIGNAL_CP
    path.write_text(json.dumps({"sample": {"files": [str(file) for file in files], "metadata": metadata}}))
    return path


def renumber_events(branches, run):
    """Give every event a unique (run, luminosityBlock), since tthcp rejects duplicate events."""
    event_count = len(branches["event"])
    return branches | {
        "run": np.full(event_count, run, np.uint32),
        "luminosityBlock": np.arange(event_count, dtype=np.uint32),
    }


def write_unskimmed_files(directory, name, *, file_count, compression, repeat_count=1):
    """Write the sample with as many events as were generated. Semileptonic events replace those that the skim lost."""
    skimmed, run_totals = read_sample(name)
    filler, _ = read_sample("tth_aa")
    rng = np.random.default_rng(1)
    paths = []
    for index, rows in enumerate(np.array_split(np.arange(len(skimmed["event"])), file_count)):
        filler_rows = rng.integers(len(filler["event"]), size=run_totals["genEventCount"] // file_count - len(rows))
        order = rng.permutation(len(rows) + len(filler_rows))
        branches = {
            branch: ak.concatenate([values[rows], filler[branch][filler_rows]])[order]
            for branch, values in skimmed.items()
        }
        for repeat in range(repeat_count):
            path = directory / f"{name}{index}_{repeat}.root"
            paths.append(nanoaod.write_file(path, renumber_events(branches, len(paths) + 1), _RUN_TOTALS, compression))
    return paths


def _write_renumbered_copies(directory, name, branches, file_count):
    return [
        nanoaod.write_file(directory / f"{name}{index}.root", renumber_events(branches, index + 1), _RUN_TOTALS)
        for index in range(file_count)
    ]


def write_copies(directory, name, *, file_count, max_events=None):
    """Write files with the same events, each with its own UUID and run number."""
    branches, _ = read_sample(name)
    return _write_renumbered_copies(directory, name, nanoaod.take_events(branches, slice(max_events)), file_count)


def write_cms_like_copies(directory, name, *, file_count):
    """Write copies of the sample that also have the branches that triggers and corrections read."""
    branches, _ = read_sample(name)
    return _write_renumbered_copies(directory, name, nanoaod.add_cms_branches(branches), file_count)
