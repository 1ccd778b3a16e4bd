"""The `train` stage, through the command line."""

import json
import shutil
import signal

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import workflow
from inference.training.tensor_batches import Shards
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow
QUICK = ("--config", support.QUICK)


def test_auc_matches_stored_scores(example_output):
    datasets = [workflow.events(example_output, name).columns for name in ("tth_bb", "ttbb", "ttjj")]
    labels = np.repeat([1, 0, 0], [len(columns["event"]) for columns in datasets])
    weights = np.concatenate([columns["weight"] for columns in datasets])
    training = json.loads((example_output / "dilepton/training.json").read_text())
    for name, column_name in (("mlp", "mlp"), ("gcn", "gcn"), ("optimal", "optimal_even")):
        scores = np.concatenate([columns[column_name] for columns in datasets])
        assert training[name]["auc"] == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=2e-4)
        assert 0.85 < training[name]["auc"] < training[name]["auc_on_training_events"]
    assert training["optimal"]["auc_odd_against_even"] > 0.66


def test_only_changed_networks_are_trained_again(example_output, run_tthcp, tmp_path):
    output = shutil.copytree(example_output, tmp_path / "output")

    def run_infer(*assignments):
        result = run_tthcp("infer", "--channel", "dilepton", *QUICK, "--set", "bins=40", *assignments)
        assert result.status == 0, result.stderr
        return result.stdout

    assert "train: up to date\n" in run_infer("uncertainties.signal=0.3")
    assert (output / "combined/fit.json").exists()
    assert "6 network(s) on the cpu, 4 done before" in run_infer("networks.mlp.epochs=1")
    assert not any((output / path).exists() for path in ("dilepton/fit.json", "combined/fit.json", "report.html"))
    assert "train: up to date\n" in run_infer("networks.mlp.epochs=1", "luminosity=300")


def test_example_channel_is_not_combined_with_user_datasets(example_output, small_datasets, run_tthcp, tmp_path):
    shutil.copytree(example_output, tmp_path / "output")
    result = run_tthcp("--datasets", small_datasets, "--set", "plots.observables=[]")
    assert result.status == 0, result.stderr
    assert not (result.output / "combined/fit.json").exists()
    assert "diphoton channel" not in (result.output / "report.html").read_text()


def test_streamed_training_is_independent_of_parallelism(small_datasets, run_tthcp, monkeypatch):
    """Both the number of processes and the chunk size differ between the runs."""
    monkeypatch.setattr("inference.devices.MIN_PARALLEL_WORK", 0)
    arguments = [
        "train",
        "--datasets",
        small_datasets,
        *QUICK,
        "--set",
        "dilepton.models=[mlp]",
        "training.memory_mb=0.2",
    ]
    arguments.append("plots.observables=[]")
    losses = {}
    for count in (1, 2):
        result = run_tthcp(*arguments, f"training.processes={count}", "--chunksize", 250 * count, output=str(count))
        losses[count] = result.read_json("training.json")["mlp"]["losses"]
    assert losses[1] == losses[2]


def test_streamed_model_matches_model_trained_in_memory(small_datasets, run_tthcp, monkeypatch):
    shard_indices = set()
    read_shard = Shards.read_shard

    def record_shard_index(shards, index):
        shard_indices.add(index)
        return read_shard(shards, index)

    monkeypatch.setattr(Shards, "read_shard", record_shard_index)
    arguments = ["train", "--datasets", small_datasets, "--set", "dilepton.models=[optimal]", "training.folds=2"]
    arguments += ["networks.optimal={epochs: 6, members: 1, batch: 32}"]
    in_memory = run_tthcp(*arguments)
    expected_auc = in_memory.read_json("training.json")["optimal"]["auc"]
    assert shard_indices == {0}
    assert workflow.model(in_memory.output, "optimal").learner.options.working_points == (0.5, 0.7, 0.8)
    streamed = run_tthcp(*arguments, "training.memory_mb=2")
    assert len(shard_indices) > 2
    assert expected_auc > 0.62
    assert streamed.read_json("training.json")["optimal"]["auc"] == pytest.approx(expected_auc, abs=0.04)


def test_sigint_interrupts_long_training(small_datasets, tmp_path):
    assignments = [
        "dilepton.models=[mlp]",
        "networks.mlp={epochs: 100000, patience: 100000}",
        "training={processes: 2, folds: 2}",
    ]
    process = support.start_command("train", "--datasets", small_datasets, "--output", tmp_path, "--set", *assignments)
    support.wait_until(lambda: list(tmp_path.glob(".tthcp/dilepton/training/[0-9a-f]*")))
    process.send_signal(signal.SIGINT)
    assert "interrupted" in support.wait_for_exit(process, 130)


def test_mixed_input_formats_are_refused(shared_directory, run_tthcp, tmp_path):
    delphes_file = shared_directory / "samples/delphes/dilepton.root"
    datasets = {
        "signal": {"files": [support.EXAMPLE / "tth_bb.root"], "metadata": support.SIGNAL},
        "delphes": {"files": [delphes_file], "metadata": {"xsec": 1, "sum_of_weights": "events"}},
        "ttbb": {"files": [support.EXAMPLE / "ttbb.root"], "metadata": support.BACKGROUND},
    }
    result = run_tthcp(
        "train", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", "dilepton.models=[optimal]"
    )
    result.assert_user_error("one format")


def test_dataset_with_constant_event_number_is_named(small_datasets, example_branches, run_tthcp, tmp_path):
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(1200, 1500)) | {"event": np.ones(300, np.uint64)}
    path = nanoaod.write_file(tmp_path / "constant.root", branches, {"genEventSumw": 50.0})
    datasets = json.loads(small_datasets.read_text())
    datasets["constant"] = {"files": [path], "metadata": support.BACKGROUND | {"process": "ttbb"}}
    assignments = ["dilepton.models=[mlp]", "networks.mlp={epochs: 1, widths: [4]}", "training.folds=2"]
    result = run_tthcp("train", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", *assignments)
    result.assert_user_error("dataset 'constant'", "only 1 distinct", "branches.event")


@pytest.mark.parametrize(
    ("arguments", "expected_phrases"),
    [
        (["--set", "dilepton.models=[mpl]"], ["unknown network 'mpl'", "mlp"]),
        (["--set", "networks.mlp.epoch=3"], ["networks.mlp", "epochs"]),
        (["--set", "networks.mine={epochs: 3}"], ["networks.mine", "'kind'"]),
        (["--set", "networks.met={kind: mlp}", "dilepton.models=[met]"], ["second column 'met'"]),
        (["--channel", "diphoton", "--set", "networks.unfolded.observables=[theta]"], ["theta_cs"]),
        (["--set", "systematics.observables=[mlp]"], ["'mlp'", "axis of the fit"]),
        ([support.EXAMPLE / "ttbb.root"], ["can't train mlp", "signal"]),
        (["--channel", "dilepton", "--set", "training.device=cuda:63"], ["training.device"]),
        (["--set", "training={on_workers: true, device: cuda}"], ["training.on_workers", "training.device"]),
    ],
)
def test_invalid_request_is_refused(run_tthcp, arguments, expected_phrases):
    run_tthcp("train", *arguments).assert_user_error(*expected_phrases)
