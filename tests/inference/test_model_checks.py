"""The launch checks of network options and loaded models."""

import subprocess
import sys

import pytest

import tthcp as api
from configs.errors import UserError
from tests import support
from workflow.stages import train_stage


def load_settings(*assignments):
    return api.load_settings(assignments=assignments)


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        (["diphoton.selection.jet.pt=40"], "jet.pt was 25.0 and is 40.0.*training.allow_mismatch"),
        (["diphoton.reconstruction.m_top=175"], "m_top was 172.5 and is 175.0"),
        (["networks.optimal={kind: mlp}"], "kind = optimal, not mlp"),
        (["networks.optimal.epochs=16", "training.allow_mismatch=true"], "epochs = 4, not 16"),
        (["networks.unfolded.angle=90"], "angle = 0.0, not 90"),
        (["training.folds=5"], "training.folds = 2, not 5"),
    ],
)
def test_loaded_model_is_refused_at_launch(archive, assignments, expected):
    load_assignments = ["channel=diphoton", f"training.load={archive / 'output'}"]
    train_stage.check_settings(load_settings(*load_assignments), "unused")
    with pytest.raises(UserError, match=expected):
        train_stage.check_settings(load_settings(*load_assignments, *assignments), "unused")


@pytest.mark.slow
def test_allow_mismatch_accepts_another_selection_without_importing_torch(archive):
    assignments = [f"training.load={archive / 'output'}", "training.allow_mismatch=true", "dilepton.selection.met=9"]
    script = (
        "import sys, tthcp; from workflow.stages import train_stage;"
        "train_stage.check_settings(tthcp.load_settings(assignments=sys.argv[1:]), 'unused');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, *assignments], check=True, cwd=support.ROOT)


@pytest.mark.parametrize(
    "assignments",
    [
        ["networks.mlp.graph_widths=[4]"],
        ["networks.mlp={b_tags: false, working_points: [0.5]}"],
        ["dilepton.models=[p2_flow]", "networks.p2_flow.prior_log_variance=2"],
        ["dilepton.models=[unfolded]", "networks.unfolded={condition: objects, prior_log_variance: 2}"],
        ["training.allow_mismatch=true"],
    ],
)
def test_option_without_effect_is_refused(assignments):
    with pytest.raises(UserError, match="has no effect"):
        train_stage.check_settings(load_settings(*assignments), "unused")
