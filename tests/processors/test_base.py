"""`ChannelProcessor`: blinding of the cutflow, filtered NanoEvents, and the names of tables."""

import hist
import numpy as np
import pyarrow.parquet as pq
import pytest

from configs.settings import Settings
from processors.dilepton import DileptonProcessor
from processors.diphoton import DiphotonProcessor
from tests import support
from tests.processors.event_files import (
    EVENT_COUNT,
    SIGNAL_NAMES,
    get_summary,
    open_nano_events,
    read_signal,
    remove_truth,
    write_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")
PROCESSOR_CLASSES = {"dilepton": DileptonProcessor, "diphoton": DiphotonProcessor}


@pytest.mark.slow
@pytest.mark.parametrize("channel", SIGNAL_NAMES)
def test_published_counts_are_independent_of_blind_events(channel, run_tthcp, tmp_path):
    """Moving blind events out of the selection, at any cut on objects, changes no published number."""
    data = remove_truth(read_signal(channel))
    regions = "{control: {b_jets: [3, 3]}, hidden: {b_jets: [0, 9], met: [0, 1000], signal: true}}"

    def run_process(name, branches, *settings):
        path = write_rows(tmp_path / f"{name}.root", branches)
        run = run_tthcp(
            "process", path, "--channel", channel, "--set", f"{channel}.regions={regions}", *settings, output=name
        )
        summary = get_summary(run, channel)
        event_numbers = [
            support.read_table(run.output, "input", kind, channel=channel)["event"]
            for kind in ("events", "region_events")
        ]
        metadata = [pq.read_schema(path).metadata[b"tthcp"] for path in sorted(run.output.glob("*/*/input/*.parquet"))]
        return np.concatenate(event_numbers), [{**summary, "files": None}, metadata]

    visible, expected = run_process("blind", data)
    is_blind = np.isin(
        np.asarray(data["event"]), np.setdiff1d(run_process("unblind", data, "unblind=true")[0], visible)
    )
    assert is_blind.sum() > 10
    assert len(visible) > 0
    for name, fields in {"no_leptons": ("Electron_pt", "Muon_pt"), "no_jets": ("Jet_pt",)}.items():
        scale = np.where(is_blind, 0.001, 1).astype(np.float32)
        assert run_process(name, data | {field: data[field] * scale for field in fields})[1] == expected


@pytest.mark.slow
@pytest.mark.parametrize(("channel", "mode"), [("dilepton", "virtual"), ("diphoton", "eager")])
def test_filtered_events_give_tables_of_filtered_file(channel, mode, tmp_path):
    def run_process(events, directory):
        output = PROCESSOR_CLASSES[channel](tables=tmp_path / directory / channel).process(events)["input"]
        return dict(output.cutflow.steps), support.read_table(tmp_path / directory, "input", channel=channel)

    events = open_nano_events(write_rows(tmp_path / "all.root", read_signal(channel)), mode)
    mask = np.arange(EVENT_COUNT) % 2 == 1
    expected = run_process(
        open_nano_events(write_rows(tmp_path / "odd.root", read_signal(channel), mask), mode), "file"
    )
    assert len(expected[1]["event"]) > 5
    views = [events[mask], events[1::2], events[np.flatnonzero(mask)], events.mask[mask], events[1:][::2]]
    for index, view in enumerate(views):
        np.testing.assert_equal(run_process(view, str(index)), expected)
    assert run_process(events[np.zeros(EVENT_COUNT, bool)], "none")[0]["read"][0] == 0


@pytest.mark.slow
def test_table_names_differ_only_for_different_events(tmp_path):
    branches = read_signal() | {"event": np.arange(EVENT_COUNT, dtype=np.uint64) % 50}
    first, second = (
        open_nano_events(write_rows(tmp_path / f"{start}.root", branches, slice(start, start + 50)))
        for start in (0, 50)
    )
    for events, expected_count in ((first, 1), (second, 2), (first[:20], 3), (first, 3)):
        DileptonProcessor(tables=tmp_path).process(events)
        assert len(list(tmp_path.glob("events/input/*.parquet"))) == expected_count


def test_output_gives_hist_for_each_region(tmp_path):
    settings = Settings.model_validate({"dilepton": {"regions": {"control": {"b_jets": [3, 3]}}}})
    events = open_nano_events(write_rows(tmp_path / "a.root", read_signal()))
    output = DileptonProcessor(settings).process(events)["input"]
    assert list(output.other_histograms) == [("control", "")]
    for histograms in (output.histograms, *output.other_histograms.values()):
        assert isinstance(histograms["m_tt"], hist.Hist)
    assert output.histograms["m_tt"]["weight", :].sum().value == pytest.approx(output.cutflow.steps["reconstructed"][1])
