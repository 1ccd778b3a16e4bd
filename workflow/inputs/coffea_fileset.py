"""Convert a dataset list to a fileset for coffea's `Runner`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from configs import documents
from configs.errors import UserError
from configs.settings import Settings
from processors.channels import DEFAULT_CHANNEL, create_processor
from processors.samples import stitching
from processors.samples.dataset import InputFile
from tthcp.storage.directory import is_remote
from workflow.inputs import btag_efficiency, datasets, plan, preprocess, reading
from workflow.inputs.das_files import DasResolver

logger = logging.getLogger(__name__)


def fileset(
    path: str | Path | Sequence[str | Path], settings: Settings | None = None, channel: str = DEFAULT_CHANNEL
) -> dict[str, Any]:
    """Check a dataset list's files, and compute the metadata that a processor can't derive from one chunk.

    That includes the sums of generator weights and the b-tag measurement. Notes on the datasets are logged as warnings.

    Args:
        path: A dataset list in JSON or YAML, or several, which are merged in order.
        settings: The settings that the processor is given too. By default, the default settings.
        channel: The name of the processor's channel.

    Returns:
        A fileset in coffea's format: the `files` and `metadata` of each dataset, by its name.

    Raises:
        UserError: If a list, its metadata or a file is invalid.
    """
    settings = (settings or Settings()).select_channel(channel)
    paths = [Path(path)] if isinstance(path, str | Path) else [Path(item) for item in path]
    lists = [(list_path, documents.read_document(list_path)) for list_path in paths]
    dataset_list = datasets.select_datasets(datasets.parse_lists(lists, settings.metadata), settings.only_datasets)
    dataset_list = DasResolver().resolve_datasets(stitching.resolve_dataset_metadata(dataset_list, settings), settings)
    plan.check_list(dataset_list, settings)
    processor = create_processor(settings)
    try:
        files_by_dataset = {
            dataset.name: [
                preprocess.read_file_metadata(channel, settings, (file, dataset.metadata)) for file in dataset.files
            ]
            for dataset in dataset_list
        }
        dataset_plans = [
            btag_efficiency.measure_b_tagging(processor, dataset_plan)
            for dataset_plan in plan.build_plans(dataset_list, files_by_dataset, settings)
        ]
    finally:
        reading.close_file()
    for dataset_plan in dataset_plans:
        for note in dataset_plan.notes:
            logger.warning("%s: %s", dataset_plan.dataset.name, note)
    return {dataset_plan.dataset.name: _build_entry(dataset_plan, settings) for dataset_plan in dataset_plans}


def _get_location(file: InputFile, settings: Settings) -> str:
    """Return the first location of `file` that is a URL or exists, since coffea takes only one."""
    locations = reading.list_locations(file, settings.transfers)
    return next(location for location in locations if is_remote(location) or os.path.exists(location))


def _build_entry(dataset_plan: plan.DatasetPlan, settings: Settings) -> dict[str, Any]:
    """Return a dataset in coffea's format. Empty files are left out: their sums of weights are already counted."""
    all_files = list(dataset_plan.files.values())
    files = [file for file in all_files if file.entry_count] or all_files
    metadata = dataset_plan.metadata | {"b_tagging": dataset_plan.sample.b_tagging}
    encodings = {_get_location(file.file, settings): file.tau_id_encoding for file in files if file.tau_id_encoding}
    if len(set(encodings.values())) > 1:
        metadata["tau_id_encodings"] = encodings
    elif encodings:
        metadata["tau_id_encoding"] = next(iter(encodings.values()))
    trees = {_get_location(file.file, settings): file.tree_path for file in files}
    if len(trees) < len(files):
        raise UserError(
            f"dataset '{dataset_plan.dataset.name}' has several trees of one file, and coffea's fileset takes only "
            "one. Put them in separate datasets."
        )
    return {"files": trees, "metadata": metadata}
