import numpy as np
import pytest

from configs.errors import UserError
from tests import support
from workflow.api import open_event_store


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return support.extract_version_1(tmp_path_factory.mktemp("version_1")) / "output"


@pytest.mark.parametrize(("region", "kind"), [("signal", "events"), ("low_met", "region_events")])
def test_batches_equal_the_stored_tables(output, region, kind):
    (batch,) = open_event_store(output).iter_batches("tth_bb", ["m_tt", "optimal_even"], region)
    stored = support.read_table(output, "tth_bb", kind) | support.read_table(output, "tth_bb", f"scores/{kind}")
    assert len(stored["event"]) > 0
    np.testing.assert_equal(batch, {name: stored[name] for name in ("event", "m_tt", "optimal_even")})


@pytest.mark.parametrize(
    ("dataset", "column", "region", "message"),
    [
        ("tth_b", "m_tt", "signal", "did you mean 'tth_bb'"),
        ("tth_bb", "m_t", "signal", "no column 'm_t'"),
        ("tth_bb", "m_tt", "lowmet", "did you mean 'low_met'"),
    ],
)
def test_unknown_name_is_refused(output, dataset, column, region, message):
    with pytest.raises(UserError, match=message):
        list(open_event_store(output).iter_batches(dataset, [column], region))


@pytest.mark.parametrize("region", ["signal", "low_met"])
def test_shifted_batches_equal_the_stored_tables(output, region):
    store = open_event_store(output)
    shift = store.get_dataset("tth_bb").shifts[1]
    (batch,) = store.iter_batches("tth_bb", ["weight", "optimal_even"], region, shift=shift)
    stored = support.read_table(output, "tth_bb", "shifted_events")
    stored |= support.read_table(output, "tth_bb", "scores/shifted_events")
    rows = (stored["region"] == region) & (stored["shift"] == shift)
    assert rows.any()
    np.testing.assert_equal(batch, {name: stored[name][rows] for name in ("event", "weight", "optimal_even")})


def test_weight_variation_multiplies_every_weight(output):
    store = open_event_store(output)
    variation = store.get_dataset("tth_bb").weight_variations[0]
    (batch,) = store.iter_batches("tth_bb", None, shift=variation)
    stored = support.read_table(output, "tth_bb")
    assert batch.keys() > stored.keys()
    for name in ("weight", "weight_odd"):
        np.testing.assert_equal(batch[name], stored[name] * stored[f"factor_{variation}"])
