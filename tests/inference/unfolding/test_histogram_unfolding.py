"""`unfold_events`, called without the command line."""

import numpy as np
import pytest

import tthcp as api
from configs.errors import UserError
from inference import unfold_events
from inference.results import UnfoldingResult
from tests import support

pytestmark = pytest.mark.slow


def test_signal_histograms_keep_yield_without_rate_model(small_store, quick_settings, quick_models):
    histograms = unfold_events(quick_models["unfolded"], small_store, quick_settings).observables["b4"].histograms
    expected_yield = small_store.get_dataset("tth_bb").reconstructed_yield
    assert [sum(histograms[key]) for key in ("truth", "unfolded", "classical")] == pytest.approx([expected_yield] * 3)
    assert "test_with_background" not in histograms


def test_histograms_with_rate_model_match_unfolding_json(example_output):
    store = api.open_event_store(example_output, "diphoton")
    settings = api.load_settings(support.QUICK, ["channel=diphoton"])
    flow = api.model(example_output, "unfolded", "diphoton")
    unfolding = unfold_events(flow, store, settings, rate_model=api.model(example_output, "optimal", "diphoton"))
    expected = UnfoldingResult.load(store.directory, "diphoton/unfolding.json").models["unfolded"]
    assert unfolding.observables.keys() == expected.observables.keys()
    for name, observable in expected.observables.items():
        assert unfolding.observables[name].histograms.keys() == observable.histograms.keys()
        for key, values in observable.histograms.items():
            np.testing.assert_allclose(unfolding.observables[name].histograms[key], values, rtol=1e-4)


def test_model_of_wrong_kind_is_refused(small_store, quick_settings, quick_models):
    with pytest.raises(UserError, match="kind mlp, which can't unfold"):
        unfold_events(quick_models["mlp"], small_store, quick_settings)
    with pytest.raises(UserError, match="estimates no rates"):
        unfold_events(quick_models["unfolded"], small_store, quick_settings, rate_model=quick_models["mlp"])
