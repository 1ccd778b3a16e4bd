"""Turn the bundled Open Data configuration into a dataset list with files, and the settings that go with it."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs import documents, layers
from configs.errors import UserError
from configs.layers import Layer
from configs.metadata import DatasetMetadata
from configs.opendata import BUNDLED_DIRECTORY, OpenDataset
from configs.settings import Settings, resolve_layers
from processors.samples.dataset import Dataset, InputFile
from tthcp.storage import digests
from workflow.inputs.datasets import select_datasets
from workflow.opendata import corrections, luminosity
from workflow.opendata.portal import Portal

logger = logging.getLogger(__name__)

ERA = "2016postVFP"
CERTIFIED_RECORD_ID = 14220
CERTIFIED_FILE_NAME = "Cert_271036-284044_13TeV_Legacy2016_Collisions16_JSON.txt"
# The files of different streams hold different luminosity blocks, so a partial run can use only one stream.
_PARTIAL_STREAM = "MuonEG"


@dataclass(frozen=True)
class OpenDataInput:
    """The path of the dataset list, and the layers that go beneath the user's own."""

    dataset_list: Path
    layers: tuple[Layer, ...]


def _read_entries(settings: Settings) -> dict[str, OpenDataset]:
    """Return the bundled datasets, with the user's `opendata.datasets`."""
    path = BUNDLED_DIRECTORY / "datasets.yaml"
    entries = {name: OpenDataset(**entry) for name, entry in documents.read_document(path).items()}
    return entries | settings.opendata.datasets


def _get_stream(entry: OpenDataset) -> str | None:
    return entry.metadata.get("primaryDataset")


def _select_entries(entries: Mapping[str, OpenDataset], settings: Settings, max_files: int | None) -> list[str]:
    """Return the names of the datasets to run. Raise UserError if the data's luminosity would not be the era's."""
    candidates = [Dataset(name, (), DatasetMetadata()) for name in entries]
    names = [dataset.name for dataset in select_datasets(candidates, settings.only_datasets)]
    streams = {_get_stream(entries[name]) for name in names} - {None}
    if max_files:
        if streams and _PARTIAL_STREAM not in streams:
            raise UserError(f"--max-files reads the collision data of {_PARTIAL_STREAM}. Add it to only_datasets.")
        return [name for name in names if _get_stream(entries[name]) in (None, _PARTIAL_STREAM)]
    omitted_names = [name for name, entry in entries.items() if name not in names and _get_stream(entry) in streams]
    if omitted_names and not settings.is_given(f"eras.{ERA}.luminosity"):
        raise UserError(
            f"only_datasets leaves out {omitted_names[0]}, so the data would not have the luminosity of periods G and "
            f"H. Include it, or set eras.{ERA}.luminosity."
        )
    return names


def _list_input_files(portal: Portal, name: str, record_id: int, max_files: int | None) -> list[InputFile]:
    files = portal.list_root_files(record_id)
    online_files = [file for file in files if file.is_online]
    if not online_files or (len(online_files) < len(files) and not max_files):
        raise UserError(
            f"dataset '{name}': {len(files) - len(online_files)} of its {len(files)} files are on tape. Request them "
            f"at {portal.get_record_url(record_id)}, or leave the dataset out with only_datasets."
        )
    locations = [portal.list_locations(file) for file in online_files[:max_files]]
    return [InputFile(location, replicas=tuple(replicas)) for location, *replicas in locations]


def _write_dataset_list(
    portal: Portal, entries: Mapping[str, OpenDataset], files_by_dataset: Mapping[str, Sequence[InputFile]]
) -> Path:
    document = {
        name: {
            "files": {file.location: {"replicas": file.replicas} for file in files},
            "metadata": entries[name].metadata,
        }
        for name, files in files_by_dataset.items()
    }
    content = json.dumps(document, indent=1)
    return portal.write_cached_file(f"lists/opendata-{digests.compute_digest(content)[:8]}.json", content.encode())


def prepare_open_data(
    user_layers: Sequence[Layer], *, max_files: int | None = None, queries_again: bool = False
) -> OpenDataInput:
    """List the files of the Open Data, and download what their era needs and the user's settings don't give.

    Args:
        user_layers: The user's config files and assignments.
        max_files: The number of files to take from each dataset, or None for all.
        queries_again: Whether the portal is asked even about the records that the cache has.

    Raises:
        UserError: The portal can't be reached, a file is on tape, or the luminosity of the data can't be known.
    """
    config_layer = layers.read_layer(BUNDLED_DIRECTORY / "config.yaml", Settings)
    user_settings = resolve_layers(user_layers)
    portal = Portal(user_settings, queries_again=queries_again)
    entries = _read_entries(user_settings)
    files_by_dataset = {
        name: _list_input_files(portal, name, entries[name].record, max_files)
        for name in _select_entries(entries, user_settings, max_files)
    }
    values: dict[str, Any] = {}
    if not user_settings.is_given("corrections.folder"):
        values["corrections.folder"] = str(corrections.download_corrections(portal))
    if not user_settings.eras[ERA].certified:
        values[f"eras.{ERA}.certified"] = str(portal.download_file(CERTIFIED_RECORD_ID, CERTIFIED_FILE_NAME))
    data_files = [file for name, files in files_by_dataset.items() if _get_stream(entries[name]) for file in files]
    if max_files and data_files and not user_settings.is_given(f"eras.{ERA}.luminosity"):
        era = resolve_layers([config_layer]).eras[ERA]
        assert era.luminosity is not None
        fraction = luminosity.compute_luminosity_fraction(portal, data_files, era.runs, user_settings.transfers)
        values[f"eras.{ERA}.luminosity"] = float(f"{fraction * era.luminosity:.6g}")
        logger.info(
            f"Open Data: {len(data_files)} file(s) of {_PARTIAL_STREAM} hold {fraction * era.luminosity:.4g} of "
            f"{era.luminosity:g} fb⁻¹. Simulation is scaled to that, and uses that stream's triggers."
        )
    dataset_list = _write_dataset_list(portal, entries, files_by_dataset)
    file_count = sum(map(len, files_by_dataset.values()))
    logger.info(f"Open Data: {file_count:,} files in {len(files_by_dataset)} datasets, listed in {dataset_list}")
    assignments = [layers.parse_assignment(f"{key}={json.dumps(value)}", Settings) for key, value in values.items()]
    return OpenDataInput(dataset_list, (config_layer, *assignments))
