"""Input files that stress a skim, and a comparison of the results from them and from their skim."""

import json

import awkward as ak
import numpy as np
import pytest

from tests import support
from tests.processors import event_files
from tools import nanoaod
from tthcp.storage.event_store import ASSIGNMENTS, EVENT_KINDS


def add_soft_muons(branches):
    """Give every third event one more muon of 27 GeV along its leading jet, so that a tighter cut admits the event."""
    has_muon = np.arange(len(branches["event"])) % 3 == 0
    leading = {field: branches[f"Jet_{field}"][:, :1] for field in ("eta", "phi")}
    counts = has_muon * ak.to_numpy(ak.num(leading["eta"]))
    values = {"pt": 27.0, "mass": 0.1, "charge": 1, "tightId": True}
    extended = dict(branches)
    for name in (name for name in branches if name.startswith("Muon_")):
        field = name.removeprefix("Muon_")
        dtype = ak.to_numpy(ak.flatten(branches[name])).dtype
        flat = ak.flatten(leading[field][has_muon]) if field in leading else np.full(counts.sum(), values.get(field, 0))
        extended[name] = ak.concatenate([branches[name], ak.unflatten(np.asarray(flat, dtype), counts)], axis=1)
    return extended


def write_inputs(directory, channel="dilepton", year="example", **metadata):
    """Write the example's signal as three files, of which the second is empty, and return their dataset list."""
    branches = add_soft_muons(nanoaod.add_cms_branches(event_files.read_signal(channel)))
    branches |= {"Flag_other": branches["MET_pt"] > 40, "Beam_z": branches["MET_phi"], "FatJet_pt": branches["Jet_pt"]}
    files = [
        nanoaod.write_file(
            directory / f"input{index}.root",
            nanoaod.take_events(branches, rows),
            {"genEventSumw": 50.0 + index, "genEventCount": 1000},
        )
        for index, rows in enumerate((slice(250), slice(0), slice(250, None)))
    ]
    return support.write_single_dataset(directory, files, **(support.SIGNAL | {"year": year} | metadata))


def get_skim_list(output, channel="dilepton"):
    return output / channel / "skim/datasets.json"


def list_skim_files(output, channel="dilepton", dataset="sample"):
    path = get_skim_list(output, channel)
    return [path.parent / name for name in json.loads(path.read_text())[dataset]["files"]]


def assert_same_events(expected, actual, channel="dilepton"):
    """Assert that two runs have identical tables, and histograms that differ only by the order of summation."""
    assert (expected.status, actual.status) == (0, 0), expected.stderr + actual.stderr
    row_count = 0
    for kind in (*EVENT_KINDS, *ASSIGNMENTS.values()):
        for directory in (expected.output / channel / kind).glob("*"):
            tables = [
                support.read_table(run.output, directory.name, kind, channel=channel) for run in (actual, expected)
            ]
            # Assignments refer to their event by its row in the chunk, and shifted rows are ordered within a chunk.
            if "assignments" in kind:
                tables = [
                    {name: np.sort(values) for name, values in table.items() if name != "row"} for table in tables
                ]
            elif "shift" in tables[0]:
                orders = [np.argsort(table["shift"], kind="stable") for table in tables]
                tables = [nanoaod.take_events(table, order) for table, order in zip(tables, orders, strict=True)]
            np.testing.assert_equal(*tables)
            row_count += len(next(iter(tables[0].values())))
    assert row_count > 0
    support.assert_same_histograms(*(run.output / channel / "histograms.root" for run in (expected, actual)), 1e-12)


def assert_same_step(expected, actual):
    assert actual == expected | {key: pytest.approx(expected[key], rel=1e-12) for key in ("yield", "error")}


def assert_same_summaries(expected, actual, channel="dilepton"):
    """Assert that two runs have the same cutflows, diagnostic counts, normalisation and notes."""
    expected_datasets, actual_datasets = (
        run.read_json("summary.json", channel)["datasets"] for run in (expected, actual)
    )
    assert list(actual_datasets) == list(expected_datasets)
    for name, summary in expected_datasets.items():
        for key in ("read", "sum_of_weights", "counts", "count_totals", "notes", "shifts", "process"):
            assert actual_datasets[name][key] == summary[key], key
        for actual_step, expected_step in zip(actual_datasets[name]["cutflow"], summary["cutflow"], strict=True):
            assert_same_step(expected_step, actual_step)
