"""`train_models`, called without the command line."""

import logging
import shutil
from pathlib import Path

import pytest
import torch

import tthcp as api
from configs.errors import UserError
from inference import train_models
from inference.model import Model

pytestmark = pytest.mark.slow


def load_mlp_settings(*assignments):
    common = ["dilepton.models=[mlp]", "networks.mlp={epochs: 1, widths: [4]}", "training={folds: 2, processes: 1}"]
    return api.load_settings(assignments=[*common, *assignments])


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


def test_train_models_matches_train_command(small_store, quick_models: dict[str, Model], run_tthcp, tmp_path):
    shutil.copytree(small_store.directory.location, tmp_path / "output")
    result = run_tthcp("train")
    assert result.status == 0, result.stderr
    assert list(quick_models) == ["mlp", "optimal", "unfolded"]
    for name, model in quick_models.items():
        assert model.to_bytes() == (result.output / f"dilepton/models/{name}.safetensors").read_bytes()


def test_train_models_leaves_output_directory_unchanged(small_store, tmp_path):
    output = Path(shutil.copytree(small_store.directory.location, tmp_path / "output"))
    foreign_checkpoint = output / ".tthcp/dilepton/training/checkpoint"
    foreign_checkpoint.parent.mkdir(parents=True)
    foreign_checkpoint.touch()
    expected = list_modification_times(output)
    train_models(api.open_event_store(output), load_mlp_settings())
    assert list_modification_times(output) == expected


def test_checkpoint_directory_is_reused_without_pruning(small_store, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("inference"), "propagate", True)
    caplog.set_level(logging.INFO, "inference")
    expected = train_models(small_store, load_mlp_settings(), checkpoint_directory=tmp_path)["mlp"]
    train_models(small_store, load_mlp_settings("training.seed=1"), checkpoint_directory=tmp_path)
    assert len(list(tmp_path.iterdir())) == 4
    assert "2 done before" not in caplog.text
    reused = train_models(small_store, load_mlp_settings(), checkpoint_directory=tmp_path)["mlp"]
    assert "2 done before" in caplog.text
    torch.testing.assert_close(reused.folds[1][0].state_dict(), expected.folds[1][0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("dilepton.selection.met=45", "processed with other settings: dilepton.selection.met was 30.0 and is 45"),
        ("channel=diphoton", "settings are for the diphoton channel"),
        ("networks.mlp.graph_widths=[4]", "has no effect"),
    ],
)
def test_train_models_refuses_unsuitable_settings(small_store, assignment, expected):
    with pytest.raises(UserError, match=expected):
        train_models(small_store, load_mlp_settings(assignment))


def test_train_models_refuses_store_without_assignments(small_datasets, tmp_path):
    store = api.process_datasets(small_datasets, tmp_path, load_mlp_settings("systematics.enabled=false"))
    with pytest.raises(UserError, match="needs the jet assignments"):
        train_models(store, load_mlp_settings("dilepton.models=[optimal]"))
