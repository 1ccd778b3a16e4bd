"""Dataset plans and their chunks."""

import shutil
import uuid

import awkward as ak
import numpy as np
import pytest
import uproot

from configs.errors import UserError
from configs.settings import Settings
from tests import support
from tests.workflow.inputs.planning import (
    group_collections,
    plan_files,
    plan_list,
    write_empty_file,
)
from tools import nanoaod
from workflow.execution import chunks


@pytest.mark.slow
@pytest.mark.parametrize("channel", ["dilepton", "diphoton"])
@pytest.mark.parametrize("metadata", [{"isMC": False}, support.BACKGROUND | {"year": "example"}, support.SIGNAL])
def test_dataset_of_one_empty_file_has_no_events(run_tthcp, tmp_path, channel, metadata):
    document = {"sample": {"files": [write_empty_file(tmp_path / "empty.root", 2.5)], "metadata": metadata}}
    run = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, document), "--channel", channel)
    assert run.status == 0, run.stderr
    assert run.read_json("summary.json", channel)["datasets"]["sample"]["read"] == 0


def test_files_with_one_uuid_differ_unless_copied(example_branches, tmp_path):
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(10))
    files = []
    for index in range(2):
        files.append(str(tmp_path / str(index) / "a.root"))
        with uproot.recreate(files[-1], compression=None, uuid_function=lambda: uuid.UUID(int=7)) as file:
            file.mktree("Events", group_collections(branches | {"event": ak.Array(np.arange(10) + 10 * index)}))
    first, second = plan_files(tmp_path, files, sum_of_weights=1).split_into_chunks(10, "", ["events"])
    assert [chunks.read_chunk(chunk, Settings().transfers)["event"][0] for chunk in (first, second)] == [0, 10]
    assert first.table_names["events"][6:] != second.table_names["events"][6:]
    with pytest.raises(UserError, match="listed twice"):
        plan_files(tmp_path, [files[0], str(shutil.copy(files[0], tmp_path))], sum_of_weights=1)


@pytest.mark.slow
def test_ignored_keys_are_listed_once(write_file, run_tthcp, tmp_path):
    metadata = {"xsec": 0.08, "sum_genweights": 4, "isData": False, "colour": "red"}
    document = {name: {"files": [write_file(f"{name}.root")], "metadata": metadata} for name in "ab"}
    run = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, document))
    expected = "ignored metadata keys in the dataset list: colour"
    assert [note for dataset in run.datasets.values() for note in dataset["notes"] if "ignored" in note] == [expected]
    assert run.stdout.count(expected) == 1
    assert run.datasets["a"]["sum_of_weights"] == 4


def test_kfactor_scales_weights_unless_cleared(write_file, tmp_path):
    document = {"a": {"files": [write_file("a.root")], "metadata": {"xsec": 2, "sum_of_weights": 4, "kFactor": 1.5}}}
    expected = 2 * 1000 * Settings().luminosity / 4
    assert plan_list(tmp_path, document)[0].sample.scale == pytest.approx(1.5 * expected)
    assert plan_list(tmp_path, document, {"a": {"kfactor": None}})[0].sample.scale == pytest.approx(expected)


def test_missing_year_is_refused_before_opening_files(tmp_path):
    document = {"a": {"files": ["a.root"], "metadata": {"year": 2018}}, "b": ["b.root"]}
    with pytest.raises(UserError, match="'b' has no 'year'"):
        plan_list(tmp_path, document)
