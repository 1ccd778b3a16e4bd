"""Decide whether a run may replace the results that its output directory holds."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from configs.errors import UserError
from tthcp.executors import Executor
from tthcp.storage.summary import DatasetSummary, ProcessedFile
from workflow.outputs import run_record
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.run_record import RunRecord
from workflow.run import Run
from workflow.stages import process_stage

StoredDatasets = Mapping[str, DatasetSummary]


def _is_bare(stored: StoredDatasets) -> bool:
    return list(stored) == ["input"] and not stored["input"].normalised


def _is_continued(stored: StoredDatasets, is_in_input: Callable[[ProcessedFile], bool], *, is_same_list: bool) -> bool:
    """Return whether each stored dataset, or any one of an edited list, has a file that is in the new input."""
    is_kept = [any(map(is_in_input, dataset.files)) for dataset in stored.values()]
    return any(is_kept) if is_same_list else all(is_kept)


def _identify_first_files(run: Run) -> set[tuple[str, int]]:
    """Return the UUID and entry count of each dataset's first file, which stay the same when it is moved."""
    first_files = [replace(dataset, files=dataset.files[:1]) for dataset in run.datasets]
    metadata = process_stage.preprocess_files(replace(run, datasets=first_files, executor=Executor()))
    return {(file.uuid, file.entry_count) for (file,) in metadata.values() if not isinstance(file, UserError)}


def _is_related(run: Run, record: RunRecord, stored_record: RunRecord | None, stored: StoredDatasets) -> bool:
    if bool(record.files) != _is_bare(stored):
        return False
    stored_lists = {entry.path for entry in stored_record.dataset_lists} if stored_record else set()
    is_same_list = bool(stored_lists) and stored_lists <= {entry.path for entry in record.dataset_lists}
    locations = {file.location for dataset in run.datasets for file in dataset.files}
    if _is_continued(stored, lambda file: file.file in locations, is_same_list=is_same_list):
        return True
    identities = _identify_first_files(run)
    return _is_continued(stored, lambda file: (file.uuid, file.events) in identities, is_same_list=is_same_list)


def holds_example(outputs: ChannelOutputs, stored_record: RunRecord | None) -> bool:
    """Return whether the channel's analysis is the bundled example."""
    return stored_record.is_example if stored_record else outputs.is_example()


def needs_archive(run: Run, record: RunRecord) -> bool:
    """Return whether the directory's results must be kept as a backup. Raise UserError if they may not be replaced.

    The results of related input are replaced. The example, and bare files that a dataset list follows, make way and are
    kept. Any other results stop the run.
    """
    path = f"{run.channel.name}/summary.json"
    if not run.outputs.directory.exists(path):
        return False
    stored_record = run_record.read_record(run.outputs)
    is_example = holds_example(run.outputs, stored_record)
    if stored_record and (stored_record.dataset_lists, stored_record.files) == (record.dataset_lists, record.files):
        return False
    if is_example and record.is_example:
        return False
    summary = run.outputs.read_summary()
    if summary is None:
        return True
    stored = summary.datasets
    if _is_related(run, record, stored_record, stored):
        return False
    if is_example or (_is_bare(stored) and record.dataset_lists):
        return True
    names = ", ".join(list(stored)[:5]) + (", …" if len(stored) > 5 else "")
    first_file = next(iter(stored.values())).files[0].file
    raise UserError(
        f"{run.outputs.directory.get_path(run.channel.name)} holds the results of other input ({names}, "
        f"from files such as {first_file}). Choose another --output, or add --overwrite to replace them."
    )
