"""The typed records of `training.json` and `unfolding.json`."""

import json
import subprocess
import sys

import pytest

from inference.results import ModelEvaluation, TrainingResult, UnfoldingResult
from tests import support


@pytest.mark.parametrize(
    ("record_class", "path"),
    [
        (TrainingResult, "dilepton/training.json"),
        (TrainingResult, "diphoton/training.json"),
        (UnfoldingResult, "diphoton/unfolding.json"),
    ],
)
def test_first_release_document_round_trips(archive, record_class, path):
    document = json.loads((archive / "output" / path).read_text())
    record = record_class.model_validate(document)
    assert "unfolded" in record.models or "mlp" in record.models
    assert {"format_version": 1, **record.to_document()} == document


def test_model_named_models_round_trips():
    evaluation = ModelEvaluation(kind="mlp", best_epochs=[[1]], losses=[[[(0.5, 0.6)]]])
    result = TrainingResult(models={"models": evaluation}, fingerprint="0")
    assert TrainingResult.model_validate(result.to_document()) == result


def test_import_does_not_load_torch():
    script = "import sys, inference.results; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=support.ROOT)
