"""The steps of a channel's selection that precede the jets: the preselection, and the leptons' corrections and cuts."""

from typing import TYPE_CHECKING

from processors import preselection, triggers, weights
from processors.corrections import lepton_energy, top_pt
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView
from processors.non_finite import FINITE_STEP, drop_non_finite_events
from processors.samples.sample import Sample
from processors.selection import EventSelection

if TYPE_CHECKING:
    from processors.base import ChannelProcessor


def apply_preselection(processor: ChannelProcessor, events: EventView, sample: Sample) -> EventSelection:
    """Return the selection after the cuts that read no object: finite values, certification, triggers and filters."""
    corrections = processor.get_corrections(sample)
    certified = processor.get_certified_blocks(sample)
    selection = EventSelection(weights.compute_nominal_weights(events, sample))
    drop_non_finite_events(events, sample, selection)
    preselection.apply_preselection(events, corrections.plan.era, sample, certified, selection)
    if processor.is_blind(sample):
        # A count with the blind events, minus the control regions', can be the blind count. So can the files'
        # entry count minus a count without them. Hence the cuts on objects are counted neither way.
        selection.omit_steps_before("selected")
    return selection


def correct_leptons(
    processor: ChannelProcessor, events: EventView, sample: Sample, selection: EventSelection, shift: str | None = None
) -> EventView:
    """Return a view of `events` with the lepton momenta of `shift`."""
    corrections = processor.get_corrections(sample)
    if corrections.lepton_energy is None:
        return events
    corrections.lepton_energy.count_uncovered_electrons(events, selection.rows, selection.diagnostic_counts)
    lepton_shift = corrections.lepton_shifts.get(shift or "")
    finite_rows = selection.rows_by_step[FINITE_STEP]
    views = corrections.lepton_energy.correct_events(events, finite_rows, with_variations=bool(lepton_shift))
    return views[lepton_shift]


def select_lepton_events(
    processor: ChannelProcessor, events: EventView, selection: EventSelection, sample: Sample
) -> EventObjects:
    """Apply the cuts on leptons and the event-level scale factors, and return the passing events' objects."""
    corrections = processor.get_corrections(sample)
    era_processor = processor.bind_era(sample.era)
    filtered_events = processor.plugins.cut_leptons(events, sample, selection)
    leptons = era_processor.select_leptons(filtered_events, selection)
    if sample.streams and era_processor.settings.analysis.selection.trigger_plateau:
        is_matched = triggers.match_fired_paths(events, selection.rows, leptons, corrections.plan.era, sample)
        leptons = leptons.take_events(selection.apply_cut(triggers.PLATEAU_STEP, is_matched))
    uncorrected = EventObjects.from_events(
        events, selection.rows, leptons, era_processor.select_photons(filtered_events, selection.rows)
    )
    selection.multiply_weights(corrections.compute_event_factor(uncorrected, selection.diagnostic_counts))
    if top_pt.SOURCE in corrections.plan:
        top_pt_factor = corrections.compute_top_pt_factor(uncorrected, sample, selection.diagnostic_counts)
        selection.multiply_weights(top_pt_factor, name=top_pt.SOURCE)
    return lepton_energy.propagate_to_met(uncorrected) if corrections.lepton_energy else uncorrected
