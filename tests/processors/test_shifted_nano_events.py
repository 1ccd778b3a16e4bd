"""Hooks that read coffea's NanoEvents under shifts."""

import awkward as ak
import numpy as np
import pytest

from configs import settings as settings_files
from processors.dilepton import DileptonProcessor
from tests import support
from tests.processors.custom_processors import MAX_PILEUP, PILEUP
from tests.processors.event_files import open_nano_events, read_signal, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Missing cross-reference")]


class LateCutProcessor(DileptonProcessor):
    """Cuts on a scalar branch and on a list after the corrections, and so under every shift."""

    def select_objects(self, objects, selection):
        events = objects.events.nano_events[selection.rows]
        passes = ak.to_numpy((events.Pileup.nPU < MAX_PILEUP) & (ak.num(events.Jet) > 6))
        return super().select_objects(objects.take_events(selection.apply_cut("late cut", passes)), selection)


def process_shifts(processor_class, events, directory):
    settings = settings_files.load(None, ["corrections.off=[b_tagging]"])
    events.metadata.update(year="example", isMC=True)
    processor_class(settings, tables=directory / "dilepton").process(events)
    return support.read_table(directory, "input", "shifted_events")


@pytest.mark.parametrize("mode", ["virtual", "eager"])
def test_late_cut_equals_filtered_file(mode, tmp_path):
    branches = read_signal() | {"Pileup_nPU": PILEUP}
    passes = (PILEUP < MAX_PILEUP) & ak.to_numpy(ak.num(branches["Jet_pt"]) > 6)
    filtered = open_nano_events(write_rows(tmp_path / "filtered.root", branches, passes), mode)
    expected = process_shifts(DileptonProcessor, filtered, tmp_path / "expected")
    events = open_nano_events(write_rows(tmp_path / "all.root", branches), mode)
    actual = process_shifts(LateCutProcessor, events, tmp_path / "actual")
    assert len(expected["event"]) > 20
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("processor_class", [DileptonProcessor, LateCutProcessor])
def test_chunk_without_candidates_has_empty_shifted_table(processor_class, tmp_path):
    branches = read_signal() | {"Pileup_nPU": PILEUP}
    branches |= {name: 0 * branches[name] for name in ("Electron_pt", "Muon_pt")}
    events = open_nano_events(write_rows(tmp_path / "all.root", branches))
    assert len(process_shifts(processor_class, events, tmp_path)["event"]) == 0
