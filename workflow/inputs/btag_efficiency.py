"""Measure what a dataset's b-tag correction needs: the shape normalisation, or the tagging efficiencies.

The dataset's first events are read in steps of a fixed size, so the result depends on neither chunks nor workers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from processors.base import ChannelProcessor
from processors.corrections import theory
from processors.samples.file_metadata import FileMetadata
from reco.arrays import Floats
from tthcp.executors import Executor
from workflow.execution import retained_events
from workflow.execution.chunks import build_event_view, try_read_chunk
from workflow.inputs import btag_steps
from workflow.inputs.input_cache import InputCache
from workflow.inputs.plan import Chunk, DatasetPlan

# Up to this many datasets are measured on the driver, so that a fault in one is found before any worker starts.
MAX_DATASETS_ON_DRIVER = 4
# The measurement stops once this many events have passed the lepton and photon cuts, or after its last step.
_TARGET_SELECTED_EVENTS = 50_000


def _omit_theory_weights(file_metadata: FileMetadata) -> FileMetadata:
    """Return `file_metadata` without the theory weights, which are half of the bytes and affect no nominal result."""
    mapping = file_metadata.branch_mapping
    sources = {field: source for field, source in mapping.sources.items() if field not in theory.FIELDS}
    return replace(file_metadata, branch_mapping=replace(mapping, sources=sources))


def measure_b_tagging(processor: ChannelProcessor, dataset_plan: DatasetPlan) -> DatasetPlan:
    """Return `dataset_plan` with the b-tag measurement in its sample, or unchanged if it has no b-tag correction."""
    correction = processor.get_corrections(dataset_plan.sample).b_tagging
    if correction is None:
        return dataset_plan
    sums: dict[str, Floats] = {}
    selected_count = 0
    # The measurement is a ratio. Without the scale, not even its rounding depends on the luminosity or cross section.
    sample = replace(dataset_plan.sample, scale=1.0)
    for step in btag_steps.iter_steps(dataset_plan.files.values()):
        file_metadata = _omit_theory_weights(step.file)
        chunk = Chunk(dataset_plan.dataset.name, sample, file_metadata, step.start, step.stop, table_names={})
        arrays = try_read_chunk(processor.settings, chunk)
        if "failure" in arrays.attrs:
            continue  # Processing gets the same read error, and then plans the dataset again without the file.
        events = retained_events.RecordingEventView(build_event_view(chunk, arrays, processor.settings.transfers))
        event_count, chunk_sums = processor.count_b_tags(events, chunk.sample)
        retained_events.retain_events(chunk, events)
        sums = {key: sums.get(key, 0) + values for key, values in chunk_sums.items()}
        selected_count += event_count
        if selected_count >= _TARGET_SELECTED_EVENTS:
            break
    if not sums:
        return dataset_plan
    sample = replace(dataset_plan.sample, b_tagging=correction.compute_measurement(sums))
    return replace(dataset_plan, sample=sample)


def add_b_tag_measurements(
    processor: ChannelProcessor,
    plans: Sequence[DatasetPlan],
    chunks: Sequence[Chunk],
    *,
    cache: InputCache,
    executor: Executor,
) -> list[Chunk]:
    """Return `chunks` with each dataset's b-tag measurement in their samples. Only those not in `cache` are measured.

    A measurement's key is that of the dataset's first chunk, which covers every file, setting and module.
    """
    retained_events.clear_events()
    keys = {chunk.dataset: f"b tagging {chunk.candidate_key}" for chunk in reversed(chunks)}
    corrected_plans = [plan for plan in plans if processor.get_corrections(plan.sample).b_tagging is not None]
    unmeasured_plans = [plan for plan in corrected_plans if not cache.has_measurement(keys[plan.dataset.name])]
    if len(unmeasured_plans) <= MAX_DATASETS_ON_DRIVER:
        executor = Executor()
    for plan in executor.map_items(partial(measure_b_tagging, processor), unmeasured_plans, lambda _: None):
        if (measurement := plan.sample.b_tagging) is not None:
            cache.set_measurement(keys[plan.dataset.name], {key: list(values) for key, values in measurement.items()})
    samples = {
        plan.dataset.name: replace(plan.sample, b_tagging=cache.get_measurement(keys[plan.dataset.name]))
        for plan in corrected_plans
        if cache.has_measurement(keys[plan.dataset.name])
    }
    return [replace(chunk, sample=samples[chunk.dataset]) if chunk.dataset in samples else chunk for chunk in chunks]
