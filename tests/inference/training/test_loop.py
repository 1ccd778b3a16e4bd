"""The training loop, on events whose likelihood ratio is known."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from inference.training import loop
from inference.training.loop import NetworkId
from tests.inference.gaussian_problem import (
    DEVICES,
    MLP_OPTIONS,
    MemoryStore,
    compute_logits,
    create_tasks,
    generate_classes,
    train_model,
)


@pytest.mark.parametrize("shard_count", [1, 5])
def test_training_recovers_likelihood_ratio(tmp_path, shard_count):
    model = train_model(tmp_path, MLP_OPTIONS, generate_classes(), shard_count=shard_count)
    x = np.linspace(-0.5, 1.5, 200)
    assert np.abs(compute_logits(model, x) - (x - 0.5)).mean() < 0.12


def test_streamed_losses_match_losses_in_memory(tmp_path):
    """With a negligible learning rate, the order of events can't matter, so both must sum the same losses."""
    options = MLP_OPTIONS.model_copy(update={"learning_rate": 1e-12, "dropout": 0, "epochs": 2})
    losses = {}
    for shard_count in (1, 5):
        task = create_tasks(tmp_path / str(shard_count), options, generate_classes(1000), shard_count=shard_count)[0]
        task.train_networks()
        losses[shard_count] = task.read_results()[0].losses
    np.testing.assert_allclose(losses[5], losses[1], rtol=1e-5)


@pytest.mark.parametrize("damage", ["empty", "truncated", "bit_flip"])
def test_damaged_checkpoint_is_trained_again(tmp_path, damage):
    store = MemoryStore()
    task = create_tasks(tmp_path / "shards", MLP_OPTIONS, generate_classes(200), store=store)[0]
    task.train_networks()
    ((path, expected),) = store.files.items()
    damaged = {"empty": b"", "truncated": expected[:-9], "bit_flip": expected[:-1] + bytes([expected[-1] ^ 1])}
    store.files[path] = damaged[damage]
    assert task.read_results() is None
    task.train_networks()
    assert store.files[path] == expected


def create_batched_task(directory, options, classes, device, **keywords):
    """Return one task that trains both folds."""
    task = create_tasks(directory, options, classes, **keywords)[0]
    return replace(task, network_ids=[NetworkId(0, 0), NetworkId(1, 0)], device=torch.device(device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("network_count", "shard_count", "optimiser"), [(1, 1, "adamw"), (2, 3, "muon")])
def test_resumed_training_equals_uninterrupted_training(
    tmp_path, monkeypatch, network_count, shard_count, optimiser, device
):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    options = MLP_OPTIONS.model_copy(update={"optimiser": optimiser})
    task = create_batched_task(tmp_path / "shards", options, generate_classes(600), device, shard_count=shard_count)
    task = replace(task, network_ids=task.network_ids[:network_count])
    task.train_networks()
    store = MemoryStore(remaining_writes=2)
    interrupted_task = replace(task, checkpoint_store=store)
    with pytest.raises(KeyboardInterrupt):
        interrupted_task.train_networks()
    assert interrupted_task.read_results() is None
    store.remaining_writes = MLP_OPTIONS.epochs - 1  # too few to restart from the first epoch
    interrupted_task.train_networks()
    assert store.files == task.checkpoint_store.files


@pytest.mark.parametrize("device", DEVICES)
def test_batched_networks_stop_independently(tmp_path, device):
    options = MLP_OPTIONS.model_copy(update={"epochs": 300, "patience": 3, "schedule": "constant", "dropout": 0})
    classes = generate_classes(120)
    task = create_batched_task(tmp_path / "batched", options, classes, device)
    task.train_networks()
    results = task.read_results()
    assert len(results[0].losses) != len(results[1].losses)
    for single_task, result in zip(create_tasks(tmp_path / "single", options, classes), results, strict=True):
        single_task.train_networks()
        expected = single_task.read_results()[0]
        np.testing.assert_allclose(result.losses, expected.losses, rtol=1e-4)
        torch.testing.assert_close(result.weights, expected.weights, rtol=0, atol=1e-3)


def test_threads_of_one_process_give_sequential_results(tmp_path):
    expected_store = MemoryStore()
    tasks = create_tasks(tmp_path / "shards", MLP_OPTIONS, generate_classes(600), store=expected_store)
    for task in tasks:
        task.train_networks()
    store = MemoryStore()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda task: replace(task, checkpoint_store=store).train_networks(), tasks))
    assert store.files == expected_store.files


def test_early_stopping_keeps_best_epoch(tmp_path):
    options = MLP_OPTIONS.model_copy(update={"epochs": 300, "patience": 3, "schedule": "constant"})
    task = create_tasks(tmp_path / "stopped", options, generate_classes(300))[0]
    task.train_networks()
    result = task.read_results()[0]
    assert len(result.losses) == result.best_epoch + 4 < 100
    truncated_options = options.model_copy(update={"epochs": result.best_epoch + 1})
    truncated_task = create_tasks(tmp_path / "truncated", truncated_options, generate_classes(300))[0]
    truncated_task.train_networks()
    torch.testing.assert_close(truncated_task.read_results()[0].weights, result.weights, rtol=0, atol=0)
