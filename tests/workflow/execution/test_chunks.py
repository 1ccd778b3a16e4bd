"""The command's chunk task calls `process`, and gives users' code NanoEvents."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import uproot

import workflow
from configs.errors import BadFileError
from configs.transfers import TransferSettings
from processors.dilepton import DileptonProcessor
from tests import support
from tests.processors.custom_processors import (
    MAX_PILEUP,
    PILEUP,
    FilteringProcessor,
    HookProcessor,
    MaskingProcessor,
    filter_by_pileup,
    write_pileup_dataset,
)
from tests.processors.event_files import create_runner, read_signal
from tools import nanoaod
from workflow.execution import chunks, nano_events
from workflow.inputs import reading
from workflow.stages import process_stage

pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")
PROCESSOR_CLASSES = [FilteringProcessor, MaskingProcessor, HookProcessor]


@pytest.fixture
def run_command(run_tthcp, monkeypatch):
    """Return a function that runs `process` with a processor class, and returns the run and its chunks."""
    prepare_chunks = process_stage.prepare_chunks

    def run_with_processor(processor_class, *arguments, output="output"):
        planned_chunks = []

        def prepare_with_processor(run, plans):
            planned_chunks.extend(prepare_chunks(run, plans)[1])
            return processor_class(run.settings), planned_chunks

        monkeypatch.setattr(process_stage, prepare_chunks.__name__, prepare_with_processor)
        return run_tthcp("process", *arguments, output=output), planned_chunks

    yield run_with_processor
    reading.close_file()


def build_nano_events(chunk):
    return chunks.build_event_view(chunk, chunks.read_chunk(chunk, TransferSettings()), TransferSettings()).nano_events


@pytest.mark.slow
@pytest.mark.parametrize("processor_class", PROCESSOR_CLASSES)
def test_subclass_cuts_on_unread_branch_in_command_as_in_runner(processor_class, run_command, tmp_path):
    dataset_list = write_pileup_dataset(tmp_path)
    arguments = ("--datasets", dataset_list, "--chunksize", 150)
    unfiltered, planned_chunks = run_command(DileptonProcessor, *arguments, output="unfiltered")
    assert "Pileup_nPU" not in chunks.read_chunk(planned_chunks[0], TransferSettings()).fields
    expected = filter_by_pileup(support.read_table(unfiltered.output, "sample"))

    filtered, _ = run_command(processor_class, *arguments)
    assert filtered.status == 0, filtered.stderr
    np.testing.assert_equal(support.read_table(filtered.output, "sample"), expected)

    processor = processor_class(tables=tmp_path / "runner/dilepton")
    create_runner()(workflow.fileset(dataset_list), processor_instance=processor)
    np.testing.assert_equal(support.read_table(tmp_path / "runner", "sample"), expected)


def test_default_processor_builds_no_nano_events(run_command, monkeypatch, tmp_path):
    monkeypatch.setattr(nano_events, "build_nano_events", lambda *_: pytest.fail("NanoEvents were built"))
    run, _ = run_command(DileptonProcessor, "--datasets", write_pileup_dataset(tmp_path))
    assert run.datasets["sample"]["reconstructed"] > 0


def test_override_that_changes_output_is_rejected(run_command, tmp_path):
    class DoublingProcessor(DileptonProcessor):
        def process(self, events):
            output = super().process(events)["sample"]
            return {"sample": replace(output, histograms=output.histograms + output.histograms)}

    run, _ = run_command(DoublingProcessor, "--datasets", write_pileup_dataset(tmp_path))
    run.assert_user_error("DoublingProcessor.process", "unchanged")


def test_nano_events_read_only_accessed_branch(run_command, monkeypatch, tmp_path):
    _, planned_chunks = run_command(DileptonProcessor, "--datasets", write_pileup_dataset(tmp_path), "--chunksize", 150)
    chunk = planned_chunks[1]
    view = chunks.build_event_view(chunk, chunks.read_chunk(chunk, TransferSettings()), TransferSettings())
    read_branches = []
    read_arrays = reading.read_arrays

    def record_read(tree, branches, start, stop):
        read_branches.extend(branches)
        return read_arrays(tree, branches, start, stop)

    monkeypatch.setattr(reading, read_arrays.__name__, record_read)
    events = view.nano_events
    assert (events.metadata["dataset"], events.metadata["entrystart"]) == ("sample", 150)
    assert read_branches == []
    np.testing.assert_array_equal(events.Pileup.nPU < MAX_PILEUP, PILEUP[150:300] < MAX_PILEUP)
    assert read_branches == ["Pileup_nPU"]


def test_nano_events_raise_bad_file_when_file_is_removed(run_command, tmp_path):
    _, (chunk,) = run_command(DileptonProcessor, "--datasets", write_pileup_dataset(tmp_path))
    view = chunks.build_event_view(chunk, chunks.read_chunk(chunk, TransferSettings()), TransferSettings())
    assert len(view.nano_events) == len(PILEUP)
    reading.close_file()
    (tmp_path / "all.root").unlink()
    with pytest.raises(BadFileError, match="no such file"):
        ak.materialize(view.nano_events.Pileup.nPU)


def test_nano_events_of_nested_rntuple_match_source(run_command, tmp_path):
    branches = read_signal() | {"Pileup_nPU": PILEUP}
    columns = {name: ak.to_packed(values) for name, values in branches.items() if "_" not in name}
    for collection in {name.partition("_")[0] for name in branches if "_" in name}:
        members = {name.partition("_")[2]: branches[name] for name in branches if name.startswith(f"{collection}_")}
        columns[collection] = ak.to_packed(ak.zip(members))
    with uproot.recreate(tmp_path / "nested.root") as file:
        file.mkrntuple("Events", columns)
    arguments = (tmp_path / "nested.root", "--chunksize", 150)
    unfiltered, planned_chunks = run_command(DileptonProcessor, *arguments, output="unfiltered")
    jets = build_nano_events(planned_chunks[1]).Jet
    assert jets.pt.to_list() == branches["Jet_pt"][150:300].to_list()
    filtered, _ = run_command(FilteringProcessor, *arguments)
    assert filtered.status == 0, filtered.stderr
    expected = filter_by_pileup(support.read_table(unfiltered.output, "input"))
    np.testing.assert_equal(support.read_table(filtered.output, "input"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "tree", "branch", "field_path"),
    [
        ("nanoaod/nano_dy.root", "Events", "Jet_area", ("Jet", "area")),
        ("nanoaod/nano_dy_rntuple.root", "Events", "Jet_area", ("Jet", "area")),
        ("delphes/delphes_ttH.root", "Delphes", "Jet.NCharged", ("Jet", "NCharged")),
    ],
)
def test_nano_events_of_real_file_match_uproot(shared_directory, run_command, path, tree, branch, field_path):
    class PassThroughProcessor(DileptonProcessor):
        def process(self, events):
            return super().process(events)

    file = shared_directory / "public" / path
    with uproot.open(file) as root_file:
        expected = root_file[tree][branch].array()
    arguments = (file, "--chunksize", len(expected) // 2)
    default, planned_chunks = run_command(DileptonProcessor, *arguments, output="default")
    chunk = planned_chunks[1]
    events = build_nano_events(chunk)
    assert events[field_path].to_list() == expected[chunk.start : chunk.stop].to_list()
    assert ak.all(events.Jet.delta_r(events.Jet) == 0)
    overridden, _ = run_command(PassThroughProcessor, *arguments)
    assert overridden.datasets == default.datasets


def test_schema_is_shared_only_by_files_with_same_branch_types(run_command, tmp_path):
    signal = read_signal()
    dtypes = (np.int16, np.int16, np.float32)
    paths = [
        nanoaod.write_file(
            tmp_path / f"{index}.root",
            signal | {"Pileup_nPU": PILEUP.astype(dtype), "run": np.full(len(PILEUP), index, np.uint32)},
        )
        for index, dtype in enumerate(dtypes)
    ]
    _, planned_chunks = run_command(DileptonProcessor, *paths)
    schemas = []
    for chunk, dtype in zip(planned_chunks, dtypes, strict=True):
        pileup = ak.to_numpy(build_nano_events(chunk).Pileup.nPU)
        np.testing.assert_array_equal(pileup, PILEUP.astype(dtype), strict=True)
        schemas.append(nano_events._get_schema(chunk, TransferSettings()))
    assert schemas[0] is schemas[1] is not schemas[2]
