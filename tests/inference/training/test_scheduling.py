"""Where networks are trained and applied: on a cluster's workers, the CPU or a GPU."""

import shutil
from dataclasses import replace

import pytest
import torch

import tthcp as api
from configs.networks import TrainingSettings
from inference import devices, scoring
from inference.learners.flow import FlowLearner
from inference.training.loop import TrainingTask
from inference.training.scheduling import share_shards
from tests.inference.gaussian_problem import MLP_OPTIONS, MemoryStore, create_tasks, generate_classes
from tthcp.executors import Executor
from tthcp.storage.directory import OutputDirectory


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_workers_give_local_models_and_scores(small_store, run_tthcp, tmp_path, monkeypatch):
    for name in ("local", "cluster"):
        shutil.copytree(small_store.directory.location, tmp_path / name)
    expected = run_tthcp("infer", output="local")
    # Disable this work in the driver. The worker imports the unpatched modules.
    monkeypatch.delattr(TrainingTask, "train_networks")
    monkeypatch.setattr(FlowLearner, "draw_partons", None)
    monkeypatch.delattr(scoring, "_score_batch")
    options = ("--cluster", "local", "--workers", 1, "--set", "training.on_workers=true")
    result = run_tthcp("infer", *options, output="cluster")
    assert result.status == 0, result.stderr
    for name in ("dilepton/models", "dilepton/scores"):
        assert read_files(result.output / name) == read_files(expected.output / name) != {}


def test_shards_in_remote_directory_give_local_result(tmp_path):
    tasks = create_tasks(tmp_path / "shards", MLP_OPTIONS, generate_classes(200), shard_count=2)
    tasks[0].train_networks()
    remote_directory = OutputDirectory(f"memory://{tmp_path.name}")
    shared_task = replace(share_shards(tasks, remote_directory)[0], checkpoint_store=MemoryStore())
    shutil.rmtree(tmp_path / "shards")
    shared_task.train_networks()
    assert shared_task.checkpoint_store.files == tasks[0].checkpoint_store.files


@pytest.mark.parametrize(
    ("is_batched", "forward_passes", "expected"), [(True, 1e9, "cuda"), (True, 1e3, "cpu"), (False, 1e9, "cpu")]
)
def test_auto_selects_gpu_only_for_large_batched_model(monkeypatch, is_batched, forward_passes, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    device = devices.select_training_device(TrainingSettings(), is_batched=is_batched, forward_passes=forward_passes)
    assert device.type == expected
    assert devices.select_device(TrainingSettings()).type == "cpu"


@pytest.mark.slow
def test_auto_continues_on_cpu_if_gpu_fails(small_store, monkeypatch):
    assignments = [
        "dilepton.models=[mlp]",
        "networks.mlp={epochs: 1, widths: [4]}",
        "training={folds: 2, processes: 1}",
    ]
    settings = api.load_settings(assignments=assignments)
    expected = api.train_models(small_store, settings)["mlp"]
    train_networks = TrainingTask.train_networks
    task_devices = []

    def fail_on_gpu(task):
        task_devices.append(task.device.type)
        if task.device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        train_networks(task)

    monkeypatch.setattr(TrainingTask, "train_networks", fail_on_gpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "MIN_GPU_WORK", 0)
    assert api.train_models(small_store, settings)["mlp"].to_bytes() == expected.to_bytes()
    assert task_devices == ["cuda", "cpu", "cpu"]


def test_worker_with_other_torch_release_is_refused(monkeypatch):
    releases = iter(["2.15.0", "2.11.0"])
    monkeypatch.setattr(devices, "_get_torch_release", lambda: next(releases))
    with (
        devices.open_executor(TrainingSettings(), Executor(), task_count=1, forward_passes=0) as executor,
        pytest.raises(ImportError, match=r"the driver has 2\.15\.0"),
    ):
        list(executor.map_items(abs, [1], print))
