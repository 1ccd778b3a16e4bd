"""Locate the correction files of a sample, and record their versions, digests and tags for the results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from configs.errors import UserError
from configs.settings import Settings
from processors.channels import CHANNELS, create_processor
from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.files import CorrectionFiles, FileLocation, MissingFileError
from processors.samples.sample import Sample
from tthcp.storage import digests
from tthcp.storage.summary import ChannelSummary, CorrectionFileRecord
from workflow.inputs.input_cache import InputCache
from workflow.inputs.plan import Chunk

if TYPE_CHECKING:
    from processors.base import ChannelProcessor

type RecordsByDataset = dict[str, dict[str, CorrectionFileRecord]]


def list_correction_files(plan: CorrectionPlan, name: str) -> list[str]:
    """Return the names of the files of one of the corrections of `plan`."""
    return sorted(replace(plan, names=frozenset([name])).list_files())


def locate_files(settings: Settings, sample: Sample, plan: CorrectionPlan) -> dict[str, FileLocation]:
    """Return the location of each file of `plan`, by file name.

    Raises:
        UserError: If files are missing. The message names each correction that needs one.
    """
    files = CorrectionFiles.from_era(settings.corrections.folder, plan.era, sample.era)
    locations = {}
    missing_files = []
    for file_name in sorted(plan.list_files()):
        try:
            locations[file_name] = files.locate_file(file_name)
        except MissingFileError:
            missing_files.append(file_name)
    if missing_files:
        names = [name for name in sorted(plan.names) if set(list_correction_files(plan, name)) & set(missing_files)]
        raise UserError(
            f"era {sample.era} needs {', '.join(missing_files)}, missing from {files.describe_directories()}. "
            "Set corrections.folder to the directory of CMS's correctionlib files, or run without these corrections: "
            f"corrections.off=[{', '.join([*settings.corrections.off, *names])}]."
        )
    return locations


def _get_cache_key(chunk: Chunk) -> str:
    return f"correction names {chunk.candidate_key} {chunk.sample.period}"


def _list_first_chunks(chunks: Sequence[Chunk]) -> dict[str, Chunk]:
    return {chunk.dataset: chunk for chunk in reversed(chunks)}


def cache_resolved_names(processor: ChannelProcessor, chunks: Sequence[Chunk], cache: InputCache) -> None:
    """Store the names of the corrections that `processor` loads, so that a run from stored tables parses no file."""
    for chunk in _list_first_chunks(chunks).values():
        cache.set_measurement(_get_cache_key(chunk), processor.get_resolved_names(chunk.sample))


def collect_file_records(settings: Settings, chunks: Sequence[Chunk], cache: InputCache) -> RecordsByDataset:
    """Return the records of each dataset's correction files as they are on disk, so call it when they are loaded."""
    records = {}
    for dataset, chunk in _list_first_chunks(chunks).items():
        plan = CorrectionPlan.from_sample(settings, chunk.sample, uses_photons=CHANNELS[settings.channel].uses_photons)
        locations = locate_files(settings, chunk.sample, plan)
        if locations and not cache.has_measurement(_get_cache_key(chunk)):
            cache_resolved_names(create_processor(settings), chunks, cache)
        records[dataset] = {
            file_name: CorrectionFileRecord(
                version=location.version,
                digest=digests.compute_file_digest(location.path),
                tags=cache.get_measurement(_get_cache_key(chunk)).get(file_name, ()),
            )
            for file_name, location in locations.items()
        }
    return records


def add_file_records(summary: ChannelSummary, records: RecordsByDataset) -> ChannelSummary:
    """Return `summary` with the `correction_files` of each dataset."""
    datasets = {
        name: dataset.model_copy(update={"correction_files": records.get(name, {})})
        for name, dataset in summary.datasets.items()
    }
    return summary.model_copy(update={"datasets": datasets})
