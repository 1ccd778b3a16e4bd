"""`score_events`, called without the command line."""

from dataclasses import replace

import numpy as np
import pytest

import tthcp as api
from configs.errors import UserError
from inference import score_events
from tests import support


def test_scores_match_stored_table(archive):
    output = archive / "output"
    models = {name: api.model(output, name) for name in ("mlp", "optimal")}
    scores = score_events(models, api.open_event_store(output), "ttbb")
    expected = support.read_table(output, "ttbb", "scores/events")
    assert scores.keys() == expected.keys() - {"gcn"}
    np.testing.assert_array_equal(scores["event"], expected["event"])
    for name, values in scores.items():
        np.testing.assert_allclose(values, expected[name], rtol=2e-3, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("region", ["two_b", "three_b"])
def test_control_region_scores_align_with_its_events(small_store, quick_models, region):
    model = quick_models["mlp"]
    tables = list(small_store.iter_batches("ttbb", model.learner.columns, region))
    expected = np.concatenate([model.score(api.Batch(table))["mlp"] for table in tables])
    scores = score_events(model, small_store, "ttbb", region=region)
    np.testing.assert_array_equal(scores["event"], np.concatenate([table["event"] for table in tables]))
    np.testing.assert_allclose(scores["mlp"], expected, atol=1e-6)


def test_other_selection_needs_allow_mismatch(archive):
    model = api.model(archive / "output", "mlp")
    store = api.open_event_store(archive / "output")
    store.summary.settings["selection"]["met"] = 50
    with pytest.raises(UserError, match=r"met was 30\.0 and is 50"):
        score_events(model, store, "ttbb")
    assert len(score_events(model, store, "ttbb", allow_mismatch=True)["mlp"]) > 0


def test_unknown_region_is_refused(archive):
    with pytest.raises(UserError, match="no region 'singal'; did you mean 'signal'"):
        score_events({}, api.open_event_store(archive / "output"), "ttbb", region="singal")


def test_missing_tables_are_refused(archive):
    store = replace(api.open_event_store(archive / "output"), table_paths={})
    with pytest.raises(UserError, match="were changed"):
        score_events(api.model(archive / "output", "mlp"), store, "ttbb")
