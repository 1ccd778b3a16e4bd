"""One pass of a processor over a chunk: the nominal events, and then all shifts in batches."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from processors import lepton_shifts, lepton_steps, regions, shifts
from processors.derivation import ChunkTables
from processors.event_tables import ReconstructionResult, TableBuilder
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco.arrays import Booleans, Floats

if TYPE_CHECKING:
    from processors.base import ChannelProcessor


def _defines_candidates(processor: ChannelProcessor) -> bool:
    """Return whether the processor's own class limits the candidates. A subclass may select more than its channel."""
    return "find_candidate_events" in vars(type(processor))


def build_chunk_tables(processor: ChannelProcessor, events: EventView, sample: Sample) -> ChunkTables:
    """Return the tables of one chunk. `processor` is bound to the era of `sample`."""
    corrections = processor.get_corrections(sample)
    builder = TableBuilder(processor.settings, sample, corrections, processor.additions, processor.shifted_columns)
    # The builder applies the normalisation, so that the checkpoints don't depend on it.
    sample = replace(sample, scale=1.0)
    preselected = lepton_steps.apply_preselection(processor, events, sample)
    lepton_selection = preselected.copy()
    corrected_events = lepton_steps.correct_leptons(processor, events, sample, lepton_selection)
    uncorrected = lepton_steps.select_lepton_events(processor, corrected_events, lepton_selection, sample)
    stored = corrections.prepare_objects(uncorrected, lepton_selection.diagnostic_counts)
    selection = lepton_selection.copy()
    objects = processor.select_corrected_objects(corrections.apply_nominal_factors(stored), sample, selection)
    selection.multiply_weights(corrections.compute_b_tag_factor(objects, sample, selection.diagnostic_counts))
    weights_before = selection.weights
    with_truth = True
    reconstruction = processor.reconstruct_events(objects, sample, selection, with_truth)
    if processor.is_blind(sample):
        processor.check_blinding(reconstruction)
    nominal = shifts.NominalResult.from_reconstruction(objects, reconstruction)
    # A copy of a nominal event would lack the weight that the hook has applied, and the plugins' assignments.
    copies_nominal = selection.weights is weights_before and not processor.plugins.has_functions
    reconstruction = processor.plugins.apply_event_functions(
        objects, reconstruction, sample, selection, is_nominal=True
    )
    reconstruction = processor.column_reader.add_columns(objects, reconstruction, sample, selection.diagnostic_counts)
    builder.add_nominal_events(objects, reconstruction, selection)
    if corrections.shifts:
        batches: Iterator[tuple[shifts.ShiftedEventView, EventObjects, Floats]] = (
            (view, corrected, lepton_selection.weights[view.chunk_rows])
            for view, corrected in _iter_shifted_objects(processor, stored, sample, nominal)
        )
        if corrections.lepton_shifts:
            batches = _shift_leptons(processor, events, sample, preselected, stored).merge_batches(batches)
        for view, corrected, pair_weights in batches:
            selection = EventSelection(pair_weights)
            _add_shifted_events(processor, builder, view, corrected, sample, selection, copies_nominal=copies_nominal)
    return builder.build_tables()


def _shift_leptons(
    processor: ChannelProcessor, events: EventView, sample: Sample, preselected: EventSelection, nominal: EventObjects
) -> lepton_shifts.LeptonShifts:
    """Repeat the lepton cuts under each shift of the leptons, for the events that may enter a region."""
    corrections = processor.get_corrections(sample)
    assert corrections.lepton_energy is not None
    rows = preselected.rows
    if _defines_candidates(processor):
        min_counts = regions.get_min_object_counts(processor.channel.min_object_counts, processor.settings.analysis)
        threshold = processor.channel.get_b_tag_threshold(processor.settings, sample.era)
        rows = lepton_shifts.find_candidate_rows(events, rows, min_counts, threshold)
    views = corrections.lepton_energy.correct_events(events, rows, with_variations=True)

    def select_events(view: EventView, selection: EventSelection) -> EventObjects:
        uncorrected = lepton_steps.select_lepton_events(processor, view, selection, sample)
        return corrections.apply_nominal_factors(corrections.prepare_objects(uncorrected, Counter()))

    return lepton_shifts.LeptonShifts(
        views[None],
        {index: views[shift] for index, shift in enumerate(corrections.shifts.values()) if shift in views},
        nominal=nominal,
        preselection=preselected,
        select_events=select_events,
    )


def _iter_shifted_objects(
    processor: ChannelProcessor, stored: EventObjects, sample: Sample, nominal: shifts.NominalResult
) -> Iterator[tuple[shifts.ShiftedEventView, EventObjects]]:
    """Return the batches of all shifts, with only those shortcuts that no subclass or plugin can invalidate."""

    def find_candidates(objects: EventObjects) -> Booleans:
        if _defines_candidates(processor):
            return processor.find_candidate_events(objects, sample)
        return np.ones(len(objects), bool)

    # Beside the abstract method and the channel's, a further definition may read any column of the channel's.
    is_extended = sum("reconstruct_events" in vars(base) for base in type(processor).__mro__) > 2
    return shifts.iter_shifted_objects(
        stored,
        processor.get_corrections(sample),
        nominal,
        find_candidates=find_candidates,
        stored_columns=None if is_extended or processor.plugins.reads_columns else processor.shifted_columns,
    )


def _add_shifted_events(
    processor: ChannelProcessor,
    builder: TableBuilder,
    view: shifts.ShiftedEventView,
    corrected: EventObjects,
    sample: Sample,
    selection: EventSelection,
    *,
    copies_nominal: bool,
) -> None:
    """Select and reconstruct one batch. With `copies_nominal`, an event that its shift doesn't move is copied."""
    objects = processor.select_corrected_objects(corrected, sample, selection)

    def reconstruct_events(objects: EventObjects, selection: EventSelection) -> ReconstructionResult:
        with_truth = False
        return processor.reconstruct_events(objects, sample, selection, with_truth)

    if copies_nominal:
        reconstruction = shifts.reconstruct_moved_events(reconstruct_events, view, objects, selection)
    else:
        reconstruction = reconstruct_events(objects, selection)
    # Shifts have no cutflow, so only the reconstructed events need their b-tag factor.
    reconstructed = objects.take_events(reconstruction.event_indices)
    b_tag_factor = processor.get_corrections(sample).compute_b_tag_factor(
        reconstructed, sample, selection.diagnostic_counts, shift_index=view.shift_index[reconstructed.rows]
    )
    selection.multiply_weights(b_tag_factor, reconstructed.rows)
    reconstruction = processor.plugins.apply_event_functions(
        objects, reconstruction, sample, selection, is_nominal=False
    )
    reconstruction = processor.column_reader.add_columns(objects, reconstruction, sample, selection.diagnostic_counts)
    builder.add_shifted_events(objects, reconstruction, selection)
