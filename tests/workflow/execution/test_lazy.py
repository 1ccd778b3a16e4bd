"""`--lazy`, and `process` on dask-awkward events."""

import sys

import numpy as np
import pytest
import uproot

import tthcp
import workflow
from configs.settings import Settings
from processors.channels import CHANNELS
from processors.dilepton import DileptonProcessor
from processors.samples.sample import Sample
from tests import plugin_example, support
from tests.processors.custom_processors import (
    FilteringProcessor,
    HookProcessor,
    filter_by_pileup,
    write_pileup_dataset,
)
from workflow.inputs import reading


@pytest.fixture
def require_dask_awkward():
    support.skip_unless(
        support.is_installed("dask_awkward"), "dask-awkward is not installed; it is in the 'lazy' extra"
    )


def open_dask_events(dataset_list, name, **options):
    from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

    dataset = workflow.fileset(dataset_list)[name]
    metadata = dataset["metadata"] | {"dataset": name}
    return NanoEventsFactory.from_root(
        dataset["files"], schemaclass=NanoAODSchema, metadata=metadata, mode="dask", **options
    ).events()


def list_branches(path):
    """Return all branches of the background file `path`, and those that the dilepton analysis needs."""
    with uproot.open(path) as file:
        available = set(file["Events"].keys())
    needed = CHANNELS["dilepton"].resolve_branches(Settings(), Sample(is_mc=True), str(path), available).branches
    assert len(needed) < len(available) - 10
    return available, needed


def test_lazy_without_dask_awkward_names_the_extra(run_tthcp, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_awkward", None)
    run_tthcp("process", "--lazy").assert_user_error("'lazy' extra")


@pytest.mark.slow
@pytest.mark.lazy
@pytest.mark.usefixtures("require_dask_awkward")
@pytest.mark.parametrize("executor", ["iterative", "futures", "dask"])
def test_lazy_results_match_default_before_or_after_resume(small_datasets, run_tthcp, tmp_path, executor):
    arguments = ("process", "--datasets", small_datasets, "--chunksize", 100)
    output_directory = tmp_path / "lazy"
    reference = run_tthcp(*arguments)
    for finished_count in (0, 23):
        driver = support.start_command(*arguments, "--lazy", "--executor", executor, "--output", output_directory)
        assert f"{finished_count} done before" in support.wait_for_exit(driver)
        support.assert_same_results(reference.output, output_directory)
        next(output_directory.glob("dilepton/events/ttbb/*.parquet")).unlink()


@pytest.mark.lazy
@pytest.mark.usefixtures("require_dask_awkward")
@pytest.mark.parametrize("is_projected", [True, False])
def test_column_projection_chooses_branches_of_lazy_run(run_tthcp, monkeypatch, tmp_path, is_projected):
    import dask

    from workflow.execution import lazy

    dataset_list = write_pileup_dataset(tmp_path)
    available, needed = list_branches(tmp_path / "all.root")
    requests = []
    read_partition = lazy._ChunkReader.__call__

    def record_fields(reader, chunk):
        arrays = read_partition(reader, chunk)
        requests.append(set(arrays.fields))
        return arrays

    monkeypatch.setattr(lazy._ChunkReader, "__call__", record_fields)
    with dask.config.set({"awkward.optimization.enabled": is_projected}):
        run = run_tthcp("process", "--datasets", dataset_list, "--chunksize", 200, "--lazy", "--executor", "iterative")
    reading.close_file()
    assert run.status == 0, run.stderr
    assert requests == [needed if is_projected else available] * 2


@pytest.mark.slow
@pytest.mark.lazy
@pytest.mark.usefixtures("require_dask_awkward")
@pytest.mark.filterwarnings("ignore")
def test_process_on_dask_events_matches_command(small_datasets, run_tthcp):
    output = (
        DileptonProcessor()
        .process(open_dask_events(small_datasets, "tth_bb"))
        .compute(scheduler="synchronous")["tth_bb"]
    )
    table = support.read_table(run_tthcp("process", "--datasets", small_datasets).output, "tth_bb")
    assert output.cutflow.steps["reconstructed"][0] == len(table["event"])
    np.testing.assert_allclose(output.histograms["m_tt"]["weight_odd", :].values().sum(), table["weight_odd"].sum())


@pytest.mark.slow
@pytest.mark.lazy
@pytest.mark.usefixtures("require_dask_awkward")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("processor_class", [DileptonProcessor, FilteringProcessor, HookProcessor])
def test_process_on_dask_events_reads_only_needed_branches(processor_class, run_tthcp, monkeypatch, tmp_path):
    dataset_list = write_pileup_dataset(tmp_path)
    _, expected_branches = list_branches(tmp_path / "all.root")
    expected_table = support.read_table(run_tthcp("process", "--datasets", dataset_list).output, "sample")
    if processor_class is not DileptonProcessor:
        expected_branches |= {"Pileup_nPU"}
        expected_table = filter_by_pileup(expected_table)
    events = open_dask_events(dataset_list, "sample", steps_per_file=3)
    read_branches = set()
    get_basket_ranges = uproot.TBranch.entries_to_ranges_or_baskets

    def record_branch(branch, *arguments):
        read_branches.add(branch.name)
        return get_basket_ranges(branch, *arguments)

    monkeypatch.setattr(uproot.TBranch, "entries_to_ranges_or_baskets", record_branch)
    processor_class(tables=tmp_path / "graph/dilepton").process(events).compute(scheduler="synchronous")
    assert read_branches - {"nElectron", "nMuon", "nTau", "nJet"} == expected_branches
    np.testing.assert_equal(support.read_table(tmp_path / "graph", "sample"), expected_table)


@pytest.mark.slow
@pytest.mark.lazy
@pytest.mark.usefixtures("require_dask_awkward")
@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_plugin_gives_the_default_results_in_a_graph(run_tthcp, write_plugin, tmp_path):
    plugin = write_plugin(plugin_example.SOURCE)
    datasets = plugin_example.write_datasets(tmp_path, 200)
    arguments = ("process", "--datasets", datasets, "--plugin", plugin, "--set", "dilepton.models=[]")
    expected = run_tthcp(*arguments)
    support.assert_same_results(expected.output, run_tthcp(*arguments, "--lazy", output="lazy").output)
    graph = DileptonProcessor(tthcp.load_settings(plugins=plugin)).process(open_dask_events(datasets, "ttbb"))
    weight_sum = graph.compute(scheduler="synchronous")["ttbb"].cutflow.steps["reconstructed"][1]
    assert weight_sum == pytest.approx(expected.datasets["ttbb"]["cutflow"][-1]["yield"])
