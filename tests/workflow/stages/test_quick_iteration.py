"""Changes that are applied to the stored tables: they need no ROOT file, and give the results of a fresh run."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest

from configs.networks import load_presets
from inference.features import Batch
from inference.learners.base import create_learner
from inference.model import Model
from processors import shifts
from processors.channels import CHANNELS
from processors.shifted_columns import list_network_columns
from tests import support
from tests.processors.collision_analysis import CollisionAnalysis
from tools import nanoaod
from tthcp.storage import tables
from tthcp.storage.checkpoint_arrays import decode_arrays
from tthcp.storage.event_store import CHECKPOINTS, EVENT_KINDS, KINDS, SHIFTED
from tthcp.storage.table_blocks import TableReader
from workflow import cli
from workflow.api import open_event_store

pytestmark = pytest.mark.slow

BASE = [
    "dilepton.models=[mlp, optimal]",
    "networks.mlp.epochs=1",
    "networks.optimal={epochs: 1, members: 1}",
    "training={folds: 2, processes: 1}",
    "eras.example.unclustered=true",
    "statistics.luminosities=[]",
    "dilepton.fit.axes=[{observable: optimal_even, quantiles: [0.5]}]",
    "dilepton.cuts.met=[40, 10000]",
    "dilepton.regions.three_b={b_jets: [3, 3], cuts: {m_tt: [400, 10000]}}",
]
FORMULA = "dilepton.observables.ratio={formula: 'pt_higgs / m_tt', range: [0, 1]}"
CHANGES = {
    "luminosity": ["eras.example.luminosity=137.6"],
    "cross section": ["metadata.ttbb.xsec=1.7"],
    "tighter cut": ["dilepton.cuts.m_higgs=[60, 250]"],
    "looser cut": ["dilepton.cuts.met=[35, 10000]"],
    "removed cut": ["dilepton.cuts=null"],
    "region": ["dilepton.regions.rest={b_jets: [3, 3]}"],
    "formula": [FORMULA, "dilepton.cuts.ratio=[0.05, 10]"],
    "factor": ["dilepton.factors.top={nominal: '1 - pt_top / 5000', up: '1', down: '1 - pt_top / 2500'}"],
}


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    """Give each chunk several blocks of shifted events."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(shifts, "MAX_BATCH_SIZE", 600)
        yield


@pytest.fixture(scope="module")
def dataset_list(tmp_path_factory):
    """A short example, in which the shifts of the unclustered energy move every second event."""
    path = support.write_short_example(tmp_path_factory.mktemp("inputs"), "dilepton")
    for file in list(path.parent.glob("*.root")):
        branches, totals = nanoaod.read_branches([file])
        delta = np.resize(np.float32([0, 5]), len(branches["event"]))
        branches |= {f"MET_MetUnclustEnUpDelta{axis}": delta for axis in "XY"}
        nanoaod.write_file(file, branches, {"genEventSumw": totals["genEventSumw"]})
    return path


@pytest.fixture(scope="module")
def run_fresh(dataset_list, tmp_path_factory):
    def run_stage(stage, *assignments):
        output = tmp_path_factory.mktemp("fresh")
        arguments = [stage, "--datasets", dataset_list, "--output", output, "--set", *BASE, *assignments]
        assert cli.main(list(map(str, arguments))) == 0
        return output

    return run_stage


@pytest.fixture(scope="module")
def base_output(run_fresh):
    return run_fresh("fit")


@contextmanager
def hide_root_files(directory):
    paths = list(directory.glob("*.root"))
    assert paths
    for path in paths:
        path.rename(path.with_suffix(".hidden"))
    try:
        yield
    finally:
        for path in paths:
            path.with_suffix(".hidden").rename(path)


@pytest.fixture
def continue_run(base_output, dataset_list, tmp_path, capsys):
    """Return a function that continues a copy of the base run without its ROOT files, and returns the log."""
    shutil.copytree(base_output, tmp_path / "output")

    def run_stage(stage, *assignments, status=0):
        capsys.readouterr()
        arguments = [stage, "--output", str(tmp_path / "output"), *(["--set", *assignments] if assignments else [])]
        with hide_root_files(dataset_list.parent):
            actual_status = cli.main(arguments)
        log = "".join(capsys.readouterr())
        assert actual_status == status, log
        return log

    return run_stage


@pytest.fixture
def scored_counts(monkeypatch):
    """The number of events of each call of a model."""
    counts = []
    score = Model.score

    def count_and_score(self, batch, *arguments, **options):
        counts.append(len(batch))
        return score(self, batch, *arguments, **options)

    monkeypatch.setattr(Model, "score", count_and_score)
    return counts


def read_json(output, name):
    return json.loads((output / "dilepton" / name).read_text())


def assert_same_columns(expected_output, actual_output, directories):
    for directory in directories:
        for dataset in ("tth_bb", "ttbb"):
            expected = support.read_table(expected_output, dataset, directory)
            actual = support.read_table(actual_output, dataset, directory)
            assert list(actual) == list(expected)
            np.testing.assert_equal(actual, expected)


def assert_same_scores_and_fit(expected_output, actual_output):
    """A score's last bits depend on the other events in its batch."""
    for kind in EVENT_KINDS:
        for dataset in ("tth_bb", "ttbb"):
            expected, actual = (
                support.read_table(output, dataset, f"scores/{kind}") for output in (expected_output, actual_output)
            )
            assert list(actual) == list(expected)
            for name in expected:
                np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=1e-5)
    scans = [read_json(output, "fit.json")["expected"]["scan"]["q"] for output in (expected_output, actual_output)]
    assert max(scans[0]) > 1e-4
    np.testing.assert_allclose(*scans, rtol=1e-6, atol=1e-9)


def assert_same_processing(expected_output, actual_output):
    assert read_json(actual_output, "summary.json") == read_json(expected_output, "summary.json")
    assert_same_columns(expected_output, actual_output, [kind for kind in KINDS if kind != CHECKPOINTS])
    support.assert_same_histograms(*(path / "dilepton/histograms.root" for path in (expected_output, actual_output)), 0)


@pytest.mark.parametrize("change", ["cross section", "removed cut", "formula", "factor"])
def test_change_without_root_files_equals_fresh_run(change, continue_run, run_fresh, base_output, tmp_path):
    continue_run("process", *CHANGES[change])
    assert (
        read_json(tmp_path / "output", "summary.json")["datasets"] != read_json(base_output, "summary.json")["datasets"]
    )
    assert_same_processing(run_fresh("process", *CHANGES[change]), tmp_path / "output")


def test_reverted_changes_restore_tables(continue_run, base_output, tmp_path):
    axes = "dilepton.fit.axes=[{observable: met, edges: [0, 100, 500]}]"
    continue_run("process", "dilepton.cuts.met=[9000, 10000]", "dilepton.models=[]", axes)
    assert read_json(tmp_path / "output", "summary.json")["datasets"]["ttbb"]["reconstructed"] == 0
    continue_run("process", *BASE)
    assert_same_processing(base_output, tmp_path / "output")


@pytest.mark.parametrize("change", ["luminosity", "region"])
def test_change_neither_retrains_nor_rescores(change, continue_run, run_fresh, scored_counts, tmp_path):
    continue_run("process", *CHANGES[change])
    assert "train: up to date" in continue_run("fit")
    output = tmp_path / "output"
    if change == "luminosity":
        assert not scored_counts
    else:
        new_counts = [
            (support.read_table(output, dataset, kind)["region"] == "rest").sum()
            for dataset in ("tth_bb", "ttbb")
            for kind in ("region_events", "region_events", SHIFTED)  # two networks, and one under shifts
        ]
        assert 0 < sum(scored_counts) <= sum(new_counts)
    fresh_output = run_fresh("fit", *CHANGES[change])
    assert_same_processing(fresh_output, output)
    assert_same_scores_and_fit(fresh_output, output)
    assert read_json(output, "training.json") == read_json(fresh_output, "training.json")


def test_cut_retrains_as_fresh_run_does(continue_run, run_fresh, tmp_path):
    assert "training.keep=true" in continue_run("fit", *CHANGES["tighter cut"])
    assert read_json(tmp_path / "output", "fit.json") == read_json(
        run_fresh("fit", *CHANGES["tighter cut"]), "fit.json"
    )


def test_kept_networks_score_as_loaded_ones_do(continue_run, run_fresh, base_output, tmp_path):
    changes = [*CHANGES["looser cut"], *CHANGES["tighter cut"], *CHANGES["cross section"]]
    assert "trained with other cuts" in continue_run("fit", "training.keep=true", *changes)
    loaded_output = run_fresh("fit", f"training.load={base_output}", "training.allow_mismatch=true", *changes)
    assert_same_columns(loaded_output, tmp_path / "output", EVENT_KINDS)
    assert_same_scores_and_fit(loaded_output, tmp_path / "output")
    assert "train: 4 network(s)" in continue_run("train", "training.keep=false")


def test_scores_are_remembered_when_cut_is_loosened_again(continue_run, base_output, scored_counts, tmp_path):
    for low in (60, 100, 80, 40):
        continue_run("infer", "training.keep=true", f"dilepton.cuts.met=[{low}, 10000]")
    assert not scored_counts
    assert_same_columns(base_output, tmp_path / "output", [f"scores/{kind}" for kind in EVENT_KINDS])


def test_shifted_scores_equal_those_of_the_model(base_output):
    store = open_event_store(base_output)
    (chunk,) = store.list_chunks(store.get_dataset("ttbb"), SHIFTED)
    columns = chunk.read_all_columns()
    assert pq.read_metadata(base_output / chunk.events).num_row_groups > 1
    assert 0 < np.mean(np.concatenate(list(chunk.iter_nominal_rows())) >= 0) < 1
    model = Model.from_bytes((base_output / "dilepton/models/optimal.safetensors").read_bytes())
    scores = model.score(Batch(columns, chunk.read_assignments(len(columns["event"]))))
    np.testing.assert_allclose(columns["optimal_even"], scores["optimal_even"], atol=1e-5)
    assert not {"mlp", "pt_nu"} & columns.keys()


def test_column_missing_under_shifts_is_read_from_root_files(continue_run, run_fresh, tmp_path):
    cut = "dilepton.cuts.pt_nu=[20, 10000]"
    before = support.read_result_files(tmp_path / "output")
    assert "systematics.columns" in continue_run("process", cut, status=1)
    assert support.read_result_files(tmp_path / "output") == before
    assert cli.main(["process", "--output", str(tmp_path / "output"), "--set", cut]) == 0
    assert_same_processing(run_fresh("process", cut), tmp_path / "output")
    assert support.read_table(tmp_path / "output", "ttbb", SHIFTED)["pt_nu"].min() > 20


def test_requested_columns_allow_any_cut_without_root_files(run_fresh, dataset_list):
    output = run_fresh("process", "systematics.columns=all")
    with hide_root_files(dataset_list.parent):
        assert cli.main(["process", "--output", str(output), "--set", "dilepton.cuts.pt_nu=[20, 10000]"]) == 0
    shifted = support.read_table(output, "ttbb", SHIFTED)
    assert shifted["pt_nu"].min() > 20
    assert shifted.keys() > {name for name in support.read_table(output, "ttbb") if not name.startswith("factor_")}


@pytest.mark.parametrize("kind", ["events", "shifted_assignments", CHECKPOINTS])
def test_damaged_table_is_not_derived_from(kind, continue_run, tmp_path):
    (path,) = (tmp_path / "output/dilepton" / kind / "ttbb").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "must be read again" in continue_run("process", *CHANGES["luminosity"], status=1)


@pytest.mark.parametrize("channel", ["dilepton", "diphoton"])
def test_stored_columns_cover_inputs_of_each_preset(channel):
    inputs = CHANNELS[channel].inputs
    checked_count = 0
    for options in load_presets().values():
        if (names := list_network_columns(inputs, options)) is not None:
            assert set(create_learner(options, inputs, totals=None).columns) <= set(names)
            checked_count += 1
    assert checked_count > 2


def test_unknown_shifted_column_is_refused(run_tthcp):
    run_tthcp("process", "--set", "systematics.columns=[pt_nuu]").assert_user_error("systematics.columns", "'pt_nu'")


def list_stored_event_numbers(output, dataset):
    """Return the number of every event that a table, a checkpoint or a record of selected events holds."""
    numbers = set()
    for kind in ("events", "region_events"):
        numbers.update(support.read_table(output, dataset, kind)["event"].tolist())
    for path in (output / "dilepton/events" / dataset).iterdir():
        numbers.update(tables.decode_checkpoint(path.read_bytes()).records.selected["event"].tolist())
    candidate_count = 0
    for path in (output / "dilepton" / CHECKPOINTS / dataset).iterdir():
        arrays = decode_arrays(TableReader(path.read_bytes()).read_rows())
        numbers.update(arrays["columns/event"].tolist())
        candidate_count += len(arrays["is_solved"])
    assert candidate_count == len(numbers)
    return numbers


def test_blind_events_are_in_no_checkpoint(example_branches, run_tthcp, tmp_path):
    analysis = CollisionAnalysis(example_branches, run_tthcp, tmp_path)
    cut = "dilepton.cuts.m_tt=[450, 10000]"
    blind_output = analysis.run_command("process", "--set", cut).output
    blind_numbers = list_stored_event_numbers(blind_output, "Muon")
    assert blind_numbers == set(support.read_table(blind_output, "Muon", "region_events")["event"])
    # The looser cut needs events that were not stored, so the data is read again.
    assert "must be read again" in analysis.run_command("process", "--set", "dilepton.cuts=null").stdout
    assert list_stored_event_numbers(blind_output, "Muon") > blind_numbers
    unblinded_output = analysis.run_command("process", "--set", "unblind=true").output
    region_table = support.read_table(unblinded_output, "Muon", "region_events")
    hidden_numbers = {*region_table["event"][region_table["region"] == "soft"]}
    assert hidden_numbers
    assert not blind_numbers & {*hidden_numbers, *support.read_table(unblinded_output, "Muon")["event"]}
