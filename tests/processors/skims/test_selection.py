from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, strategies

from configs.settings import load
from processors.channels import CHANNELS, create_processor
from processors.events.objects import EventView
from processors.samples.sample import Sample
from processors.skims import conditions
from processors.skims.selection import compute_skim_mask
from tests.processors import event_files
from tests.workflow.skims.skimmed_analysis import add_soft_muons

pytestmark = pytest.mark.slow

SAMPLE = Sample(is_mc=True, era="example")
# Values on both sides of each default, and the default.
CUTS = {
    "muon.pt": (10, 28, 40),
    "muon.eta": (1.5, 5),
    "electron.pt": (10, 40),
    "electron.isolation": (0.01, 50),
    "jet.pt": (20, 31, 40),
    "jet.eta": (2, 6),
    "separation": (0, 0.8),
    "b_tag": (0.3, 0.8),
}
CHANGES = strategies.lists(
    strategies.sampled_from([f"{key}={value}" for key, values in CUTS.items() for value in values]), max_size=3
)


class Analysis:
    """One channel's selection on the example's signal, with the cuts `changes`."""

    def __init__(self, channel, branches, changes=()):
        assignments = [f"channel={channel}", *(f"{channel}.selection.{change}" for change in changes)]
        self.settings = load(None, assignments)
        self.processor = create_processor(self.settings)
        branch_mapping = CHANNELS[channel].resolve_branches(self.settings, SAMPLE, "file", branches)
        self.events = EventView(branches.__getitem__, len(branches["event"]), branch_mapping, {"filename": "file"})
        self.conditions = conditions.describe_analysis(CHANNELS[channel], self.settings, SAMPLE, branch_mapping)

    def find_rows_with_four_jets(self):
        """Return the events that the channel's own cuts leave with four jets under any shift, as regions need."""
        shifted = self.processor.iter_selected_objects(self.events, SAMPLE, with_shifts=True)
        return np.unique(
            np.concatenate([objects.rows[objects.jets.count_per_event() >= 4] for _, objects, _ in shifted])
        )


@pytest.fixture(scope="module", params=["dilepton", "diphoton"])
def skim(request):
    """A channel's name and branches, the conditions of its default skim, and the mask of the kept events."""
    branches = add_soft_muons(event_files.read_signal(request.param))
    analysis = Analysis(request.param, branches)
    skim_conditions = replace(analysis.conditions, min_counts=replace(analysis.conditions.min_counts, b_jets=0))
    is_kept = compute_skim_mask(
        analysis.processor, analysis.events, SAMPLE, skim_conditions, available_branches=frozenset(), measured_count=0
    )
    return request.param, branches, skim_conditions, is_kept


@given(changes=CHANGES)
def test_accepted_analysis_needs_only_kept_events(skim, changes):
    channel, branches, skim_conditions, is_kept = skim
    analysis = Analysis(channel, branches, changes)
    is_refused = any(conditions.iter_looser_conditions(skim_conditions, analysis.conditions, analysis.settings))
    assert is_refused or is_kept[analysis.find_rows_with_four_jets()].all()


def test_kept_events_without_a_spare_object_are_those_that_a_shift_selects(skim):
    channel, branches, _, is_kept = skim
    analysis = Analysis(channel, branches)
    is_selected = np.isin(np.arange(len(is_kept)), analysis.find_rows_with_four_jets())
    has_no_soft_muon = ak.to_numpy(ak.all(branches["Muon_pt"] != 27, axis=1))
    assert 0 < is_kept.sum() < len(is_kept)
    assert (is_kept & ~is_selected & has_no_soft_muon).sum() < 0.05 * is_selected.sum()
