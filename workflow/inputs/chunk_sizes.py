"""Choose a dataset's chunk size from its first events, if the user gave none.

A chunk has a fixed cost of about 30 ms, and its memory follows the bytes that are read and the events that pass the
lepton cuts. So a skim gets small chunks, and a dataset of which few events pass gets large ones.
"""

from dataclasses import replace

from configs.errors import BadFileError
from configs.settings import Settings
from processors.channels import create_processor
from processors.samples.file_metadata import FileMetadata
from tthcp.storage import digests
from workflow.inputs.input_cache import InputCache
from workflow.inputs.plan import Chunk, DatasetPlan

MIN_CHUNK_SIZE = 50_000
_LARGER_CHUNK_SIZES = (100_000, 200_000, 400_000)
_PROBED_EVENT_COUNT = 2000
# The limits of a chunk that is larger than the minimum.
_MAX_PASSING_EVENTS = 25_000
_MAX_BYTES = 120_000_000


def _measure_chunk_size(settings: Settings, dataset_plan: DatasetPlan, file_metadata: FileMetadata) -> int:
    from workflow.execution.chunks import build_event_view, read_chunk

    # Corrections barely change the estimate, and loading them takes a second.
    sample = replace(dataset_plan.sample, corrected=False, scale=1.0)
    chunk = Chunk(dataset_plan.dataset.name, sample, file_metadata, 0, _PROBED_EVENT_COUNT, table_names={})
    try:
        events = build_event_view(chunk, read_chunk(chunk, settings.transfers), settings.transfers)
        _, objects, _ = next(create_processor(settings).iter_selected_objects(events, sample, with_shifts=False))
    except BadFileError:
        return MIN_CHUNK_SIZE  # Processing reports or skips the file.
    byte_count = sum(events.read_branch(name).values.nbytes for name in events.branch_mapping.branches)
    max_size = len(events) * min(_MAX_PASSING_EVENTS / max(len(objects), 1), _MAX_BYTES / byte_count)
    return max((size for size in _LARGER_CHUNK_SIZES if size <= max_size), default=MIN_CHUNK_SIZE)


def choose_chunk_size(settings: Settings, dataset_plan: DatasetPlan, selection_key: str, cache: InputCache) -> int:
    """Return the maximum number of entries in a chunk of `dataset_plan`.

    Args:
        settings: The analysis settings.
        dataset_plan: The dataset. Its first file that can need several chunks is probed.
        selection_key: The cache key of the settings and the code that select its events.
        cache: Keeps the result, so that later runs find the same chunks without reading a file.
    """
    file_metadata = next((file for file in dataset_plan.files.values() if file.entry_count > MIN_CHUNK_SIZE), None)
    if file_metadata is None:
        return MIN_CHUNK_SIZE
    digest = digests.compute_digest(
        selection_key, dataset_plan.dataset.name, file_metadata.uuid, file_metadata.change_token
    )
    key = f"chunk size {digest}"
    if not cache.has_measurement(key):
        cache.set_measurement(key, _measure_chunk_size(settings, dataset_plan, file_metadata))
    return int(cache.get_measurement(key))
