from dataclasses import replace

import pytest

import configs.settings
from configs.errors import UserError
from processors.channels import CHANNELS
from stats import build_measurement, export_measurement, fit_measurement
from tests import support
from tests.stats.processed_example import REGION_ASSIGNMENT, load_settings, open_store
from tthcp.storage.event_store import EventStore
from workflow import api

pytestmark = pytest.mark.slow


def replace_datasets(store: EventStore, datasets) -> EventStore:
    return replace(store, summary=store.summary.model_copy(update={"datasets": datasets}))


@pytest.mark.parametrize("channel", ["dilepton", "diphoton"])
def test_library_calls_reproduce_command_output(example_output, channel):
    settings = configs.settings.load(support.QUICK)
    measurement = build_measurement(api.open_event_store(example_output, channel), settings)
    files = export_measurement(measurement, fit_measurement(measurement, settings.statistics, name=channel))
    for path in ("model.json", "workspace.json", "combine/datacard.txt", "hepdata/expected_intervals.yaml"):
        assert files[path] == (example_output / channel / path).read_bytes(), path


def test_default_axes_fall_back_without_scores(processed_output):
    measurement = build_measurement(open_store(processed_output), configs.settings.load(None, [REGION_ASSIGNMENT]))
    expected = [axis.observable for axis in CHANNELS["dilepton"].default_axes]
    assert [axis.observable for axis in measurement.binning["dilepton"].axes] == expected
    assert not measurement.asymmetries


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (
            ["dilepton.models=[optimal]", "dilepton.fit.axes=[{observable: optimal_even, quantiles: [0.5]}]"],
            "no such scores",
        ),
        (["dilepton.fit.axes=[{observable: delta_phi_ll_tt, edges: [-3, 0, 1, 3]}]"], "symmetric about 0"),
        (["dilepton.regions.soft.met=[0, 20]"], "differ from those"),
        (["dilepton.cuts={m_tt: [400, 900]}"], "differ from those"),
    ],
)
def test_settings_that_store_cannot_serve_are_rejected(processed_output, assignments, message):
    with pytest.raises(UserError, match=message):
        build_measurement(open_store(processed_output), load_settings(*assignments))


def test_store_without_background_is_rejected(processed_output):
    store = open_store(processed_output)
    with pytest.raises(UserError, match="it needs a background"):
        build_measurement(replace_datasets(store, {"tth_bb": store.get_dataset("tth_bb")}), load_settings())


def test_unblinding_data_processed_blind_is_rejected(processed_output):
    store = open_store(processed_output)
    data = store.get_dataset("ttbb").model_copy(update={"kind": "data", "normalised": False})
    with pytest.raises(UserError, match="processed blind"):
        build_measurement(
            replace_datasets(store, store.summary.datasets | {"data": data}), load_settings("unblind=true")
        )
