"""Every built-in kind of network, on a CUDA GPU."""

import numpy as np
import pytest
import torch

import workflow
from tests import support
from workflow import cli

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")]
MODELS = {
    "dilepton": ("optimal", "mlp", "gcn", "p1_mlp", "p1_gcn", "unfolded"),
    "diphoton": ("optimal", "unfolded", "p2_flow", "p2_bayesian_flow"),
}
SIGNALS = {"dilepton": "tth_bb", "diphoton": "tth_aa"}
CASES = [(channel, name) for channel, names in MODELS.items() for name in names]


@pytest.fixture(scope="module")
def gpu_outputs(tmp_path_factory):
    """The output directories of two runs with the same settings."""
    outputs = [tmp_path_factory.mktemp("gpu") for _ in range(2)]
    assignments = [f"{channel}.models=[{', '.join(names)}]" for channel, names in MODELS.items()]
    assignments += [f"networks.{name}={{epochs: 1, draws: 3}}" for name in ("p2_flow", "p2_bayesian_flow")]
    assignments += ["training.device=cuda", "systematics.enabled=false"]
    for output in outputs:
        assert cli.main(["unfold", "--config", str(support.QUICK), "--output", str(output), "--set", *assignments]) == 0
    return outputs


@pytest.mark.parametrize(("channel", "name"), CASES)
def test_training_is_deterministic_on_gpu(gpu_outputs, channel, name):
    first_model = workflow.model(gpu_outputs[0], name, channel)
    second_model = workflow.model(gpu_outputs[1], name, channel)
    for first_members, second_members in zip(first_model.folds, second_model.folds, strict=True):
        torch.testing.assert_close(first_members[0].state_dict(), second_members[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("channel", "name"), CASES)
def test_cpu_scores_match_gpu_scores(gpu_outputs, channel, name):
    batch = workflow.events(gpu_outputs[0], SIGNALS[channel], channel)[:1000]
    model = workflow.model(gpu_outputs[0], name, channel).to(torch.device("cpu"))
    for column, values in model.score(batch).items():
        # Rounding can change a flow's choice of assignment, or wrap an angle around ±π.
        is_close = np.isclose(values, batch.columns[column], rtol=1e-3, atol=1e-3 * values.std())
        assert is_close.mean() > 0.98, column
