"""ONNX graphs, run by onnxruntime."""

import numpy as np
import onnxruntime
import pytest

import workflow
from inference import onnx_export
from reco import identity
from tests import support


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "gcn", "optimal"])
def test_graph_reproduces_stored_scores(example_output, name):
    model = workflow.model(example_output, name)
    batch = workflow.events(example_output, "tth_bb")[:400]
    batch = batch[np.flatnonzero(identity.fold_of(batch.columns["event"], 2) == 1)]
    graph = onnx_export.export_fold(model, 1)
    assert str(support.ROOT).encode() not in graph
    session = onnxruntime.InferenceSession(graph)
    for output, values in zip(session.get_outputs(), session.run(None, onnx_export.inputs(model, batch)), strict=True):
        np.testing.assert_allclose(values, batch.columns[output.name], atol=2e-4, rtol=1e-3)


def test_flow_export_is_refused(archive):
    with pytest.raises(ValueError, match="can't be exported"):
        onnx_export.export_fold(workflow.model(archive / "output", "unfolded", "diphoton"), 0)
