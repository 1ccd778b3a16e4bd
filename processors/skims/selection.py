"""Find the events of a chunk that a skim keeps."""

from collections import Counter

import numpy as np

from configs.object_cuts import IsolatedObjectCuts
from processors import selection as object_selection
from processors.base import ChannelProcessor
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.non_finite import drop_non_finite_events
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.skims.conditions import SkimConditions
from reco.arrays import Booleans, Floats, Integers

# A corrected pT may differ in its last bits between machines, and a stored one is compared in single precision.
_PT_MARGIN = 1 + 1e-6


def _find_triggered_rows(events: EventView, conditions: SkimConditions, available: frozenset[str]) -> Integers:
    has_fired = np.full(len(events), not conditions.triggers)
    for path in available.intersection(conditions.triggers):
        has_fired |= events.read_branch(path).values != 0
    return np.flatnonzero(has_fired)


def select_counted_leptons(processor: ChannelProcessor, events: EventView) -> ObjectCollection:
    """Return the leptons of all events that count towards the channel's `min_object_counts`."""
    if not processor.channel.min_object_counts.leptons:
        return ObjectCollection.create_empty(len(events))
    cuts = dict(processor.settings.analysis.selection)
    is_relative = isinstance(cuts["muon"], IsolatedObjectCuts)
    return object_selection.select_leptons(events, cuts["electron"], cuts["muon"], relative_isolation=is_relative)


def _compute_max_pt(versions: list[ObjectCollection]) -> Floats:
    """Return each object's highest pT in `versions`, which are the same objects under different corrections."""
    return np.max([collection["pt"].astype(np.float64) for collection in versions], axis=0) * _PT_MARGIN


def _remove_certain_overlap(
    jets: ObjectCollection, others: ObjectCollection, required_count: int, separation: float
) -> ObjectCollection:
    """Remove the jets that overlap `others` in the events that pass only if every one of `others` is selected."""
    if not required_count:
        return jets
    is_required = (others.count_per_event() == required_count)[others.event_index]
    return object_selection.remove_overlap(jets, others.filter(is_required), separation)


def _apply_object_counts(
    processor: ChannelProcessor, objects: EventObjects, sample: Sample, conditions: SkimConditions
) -> tuple[Booleans, Booleans]:
    """Return whether each event has enough photons, and whether it has enough jets, under any correction or shift."""
    counts = conditions.min_counts
    cuts = processor.settings.analysis.selection
    corrections = processor.get_corrections(sample)
    corrected = corrections.correct_objects(objects, corrections.plan.has_variations, Counter())
    versions = [objects, *corrected.values()]
    photons = objects.photons
    if counts.photons:
        max_pt = _compute_max_pt([version.photons for version in versions])
        photons = photons.filter(max_pt > conditions.object_cuts["photon.pt"])
    jets = objects.jets.with_fields(
        pt=_compute_max_pt([version.jets for version in versions]),
        id=objects.jets["id"].astype(np.int64) | corrected[None].jets["id"].astype(np.int64),
    )
    jets = object_selection.select_jets(jets, cuts.jet)
    jets = _remove_certain_overlap(jets, objects.leptons, counts.leptons, cuts.separation)
    jets = _remove_certain_overlap(jets, photons, counts.photons, cuts.separation)
    has_jets = jets.count_per_event() >= counts.jets
    if counts.b_jets:
        has_jets &= jets.filter(jets["btag"] > conditions.object_cuts["b_tag"]).count_per_event() >= counts.b_jets
    return photons.count_per_event() >= counts.photons, has_jets


def compute_skim_mask(
    processor: ChannelProcessor,
    events: EventView,
    sample: Sample,
    conditions: SkimConditions,
    *,
    available_branches: frozenset[str],
    measured_count: int,
) -> Booleans:
    """Return whether each event meets `conditions`.

    Args:
        processor: The channel's processor, with the settings that `conditions` describes.
        events: The chunk.
        sample: Its dataset.
        conditions: The skim's conditions.
        available_branches: The branches that `events` can read.
        measured_count: The number of leading events that the b-tag measurement may read. They need no jets.
    """
    processor = processor.bind_era(sample.era)
    counts = conditions.min_counts
    rows = _find_triggered_rows(events, conditions, available_branches)
    # An event with a non-finite value can't be corrected. A later analysis may not read that value.
    finite_events = EventSelection(np.ones(len(events)))
    drop_non_finite_events(events, sample, finite_events)
    corrections = processor.get_corrections(sample)
    lepton_events = events
    if counts.leptons and corrections.lepton_energy:
        lepton_events = corrections.lepton_energy.maximise_pt(
            events,
            np.intersect1d(rows, finite_events.rows, assume_unique=True),
            with_variations=corrections.plan.has_variations,
            margin=_PT_MARGIN,
        )
    leptons = select_counted_leptons(processor, lepton_events)
    rows = rows[leptons.count_per_event()[rows] >= counts.leptons]
    is_kept = np.zeros(len(events), bool)
    is_kept[rows] = True
    if not (counts.jets or counts.photons):
        return is_kept
    rows = np.intersect1d(rows, finite_events.rows, assume_unique=True)
    objects = EventObjects.from_events(events, rows, leptons.take_events(rows), processor.select_photons(events, rows))
    has_photons, has_jets = _apply_object_counts(processor, objects, sample, conditions)
    is_kept[rows] = has_photons & (has_jets | (rows < measured_count))
    return is_kept
