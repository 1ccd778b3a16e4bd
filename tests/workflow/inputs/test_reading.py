"""Reading ROOT files, and the errors of a read."""

import shutil

import awkward as ak
import numpy as np
import pytest
import uproot

from configs.errors import BadFileError
from configs.settings import Settings
from processors.samples.dataset import InputFile
from tests.workflow.inputs.planning import (
    group_collections,
    plan_files,
)
from tools import nanoaod
from workflow.execution import chunks
from workflow.inputs import reading


def test_nested_rntuple_in_directory_matches_its_source(example_branches, tmp_path):
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(10))
    with uproot.recreate(tmp_path / "nested.root") as file:
        file["skim/Events"] = group_collections(branches)
        file["skim/Runs"] = {"genEventSumw": np.array([1.5, 2.0])}
    dataset_plan = plan_files(tmp_path, ["nested.root:skim/Events"])
    record = chunks.read_chunk(dataset_plan.split_into_chunks(6, "", ["events"])[1], Settings().transfers)
    assert dataset_plan.resolved_metadata.sum_of_weights == 3.5
    assert {"Jet_pt", "Muon_pt", "MET_pt"} < set(record.fields)
    assert record.to_list() == ak.zip({name: branches[name][6:] for name in record.fields}, depth_limit=1).to_list()


def test_file_with_colons_in_its_name_is_read(write_file, tmp_path):
    path = shutil.move(write_file("a.root"), tmp_path / "a.root:b::c.root")
    assert plan_files(tmp_path, [f"{path}:Events;1"], sum_of_weights=1).entry_count == 10


@pytest.mark.parametrize("error_type", [KeyError, ValueError, OSError])
def test_bug_in_callback_propagates(write_file, error_type):
    def raise_error(_):
        raise error_type("a bug")

    with pytest.raises(error_type, match="a bug"):
        reading.read_with_retries(InputFile(write_file("a.root")), None, Settings().transfers, raise_error)


def test_read_error_keeps_its_cause(tmp_path):
    (tmp_path / "a.root").write_bytes(b"root")
    with pytest.raises(BadFileError) as error:
        reading.read_with_retries(InputFile(str(tmp_path / "a.root")), None, Settings().transfers, print)
    assert error.value.__cause__.__cause__ is not None
