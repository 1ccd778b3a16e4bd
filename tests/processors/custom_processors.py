"""Users' subclasses that cut on `Pileup_nPU`, a branch that tthcp does not read."""

import awkward as ak
import numpy as np

from processors.dilepton import DileptonProcessor
from processors.selection import EventSelection
from tests.processors.event_files import EVENT_COUNT, read_signal, write_dataset_list, write_rows

MAX_PILEUP = 40
PILEUP = np.random.default_rng(0).integers(80, size=EVENT_COUNT).astype(np.int32)


class FilteringProcessor(DileptonProcessor):
    def process(self, events):
        return super().process(events[events.Pileup.nPU < MAX_PILEUP])


class MaskingProcessor(DileptonProcessor):
    def process(self, events):
        return super().process(events.mask[events.Pileup.nPU < MAX_PILEUP])


class HookProcessor(DileptonProcessor):
    extra_branches = ("Pileup_nPU",)

    def select_leptons(self, events, selection: EventSelection):
        pileup = ak.to_numpy(events.nano_events.Pileup.nPU)
        selection.apply_cut("pileup", pileup[selection.rows] < MAX_PILEUP)
        return super().select_leptons(events, selection)


def write_pileup_dataset(directory):
    """Write the signal with `Pileup_nPU`, and return its dataset list."""
    return write_dataset_list(directory, [write_rows(directory / "all.root", read_signal() | {"Pileup_nPU": PILEUP})])


def filter_by_pileup(table):
    """Return the rows of the unfiltered event `table` whose events pass the cut."""
    mask = np.isin(table["event"], np.asarray(read_signal()["event"])[PILEUP < MAX_PILEUP])
    assert 5 < mask.sum() < len(mask) - 5
    return {name: values[mask] for name, values in table.items()}
