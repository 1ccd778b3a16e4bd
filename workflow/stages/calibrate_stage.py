"""The `calibrate` command, which fits the dilepton reconstruction's constants on a signal sample with truth."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from configs.errors import UserError
from inference import calibration
from processors.dilepton import DileptonProcessor
from processors.generator import truth
from reco.arrays import Floats, compute_offsets
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.reconstruction import DileptonEvents
from tthcp.progress import track_progress
from workflow.execution.chunks import build_event_view, read_chunk
from workflow.inputs import plan
from workflow.inputs.plan import Chunk
from workflow.run import Run
from workflow.stages import process_stage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SignalEvents:
    """The measured objects, generated particles and weights of selected signal events."""

    visible: DileptonMeasurement
    generated: DileptonEvents
    weights: Floats


def _select_chunk_events(processor: DileptonProcessor, chunk: Chunk) -> _SignalEvents:
    transfers = processor.settings.transfers
    events = build_event_view(chunk, read_chunk(chunk, transfers), transfers)
    if not events.has_field("GenPart_eta"):
        raise UserError(
            f"{chunk.file_metadata.file.location} has no generator record (GenPart), which calibrating needs."
        )
    processor = processor.bind_era(chunk.sample.era)
    _, objects, selection = next(processor.iter_selected_objects(events, chunk.sample, with_shifts=False))
    event_indices, _, selected_objects = processor.select_events(objects, chunk.sample, selection)
    rows = objects.rows[event_indices]
    generated = truth.GeneratorRecord(events.get_collection("GenPart", rows)).to_dilepton_events()
    return _SignalEvents(selected_objects.visible, generated, selection.weights[rows])


def _concatenate_records[Record: (DileptonMeasurement, DileptonEvents)](records: Sequence[Record]) -> Record:
    """Concatenate each field along its last axis. A field of offsets is recomputed from the counts."""
    merged_fields = {}
    for field in fields(records[0]):
        arrays = [getattr(record, field.name) for record in records]
        if field.name.endswith("offsets"):
            merged_fields[field.name] = compute_offsets(np.concatenate([np.diff(offsets) for offsets in arrays]))
        else:
            merged_fields[field.name] = np.concatenate(arrays, axis=-1)
    return type(records[0])(**merged_fields)


def _select_signal_events(run: Run) -> _SignalEvents:
    """Select events from the signal datasets, until there are `calibration.MAX_EVENTS`."""
    dataset_plans = plan.build_plans(run.datasets, process_stage.preprocess_files(run), run.settings)
    chunks = process_stage.list_chunks(run, [dataset for dataset in dataset_plans if dataset.sample.cp])
    if not chunks:
        raise UserError("calibrating needs a signal: use --datasets with a dataset that has 'cp' in its metadata.")
    processor = DileptonProcessor(run.settings)
    processor.load_corrections(*(chunk.sample for chunk in chunks))
    parts = []
    event_count = 0
    for part in run.executor.map_items(partial(_select_chunk_events, processor), chunks, lambda _: None):
        parts.append(part)
        event_count += len(part.weights)
        if event_count >= calibration.MAX_EVENTS:
            break
    return _SignalEvents(
        visible=_concatenate_records([part.visible for part in parts]),
        generated=_concatenate_records([part.generated for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )


def run_calibration(run: Run) -> str:
    """Write the channel's `calibration.npz`, and return its location."""
    events = _select_signal_events(run)
    logger.info(f"calibrate: {len(events.weights):,} selected signal events")
    with track_progress("folds", calibration.FOLDS) as advance:
        try:
            matched_jets = truth.match_b_jets(events.visible, events.generated)
            result = calibration.fit_calibration(
                events.visible, events.generated, matched_jets, events.weights, on_fold_done=lambda: advance(1)
            )
        except ValueError as error:
            raise UserError(f"can't calibrate: {error}. Add signal events, or loosen the selection.") from None
    buffer = io.BytesIO()
    result.save(buffer)
    path = f"{run.channel.name}/calibration.npz"
    run.outputs.transaction.write_with_backup(path, buffer.getvalue())
    return run.outputs.directory.get_path(path)
