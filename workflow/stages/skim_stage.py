"""`tthcp skim`: ROOT files in; slim ROOT files with fewer events, and their dataset list, out."""

import json
import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from configs.errors import BadFileError, UserError
from processors import duplicates
from processors.base import ChannelProcessor
from processors.skims.object_counts import ObjectCounts
from tthcp.progress import track_progress
from tthcp.storage.chunk_metadata import RECORD_DTYPE, ChunkRecords
from tthcp.storage.directory import is_remote
from workflow import console
from workflow.inputs import file_checks, plan
from workflow.inputs.plan import DatasetPlan
from workflow.outputs import records
from workflow.run import Run
from workflow.skims import branches, merging, planning
from workflow.skims.chunk_task import SkimTask
from workflow.skims.manifest import Manifest, StoredSkim, read_manifest
from workflow.skims.parts import PartSummary
from workflow.skims.planning import SkimPlan
from workflow.stages import process_stage

logger = logging.getLogger(__name__)

_BYTES_PER_MEGABYTE = 1e6


def _check_inputs(run: Run, plans: Sequence[DatasetPlan]) -> None:
    files = [file for dataset in plans for file in dataset.files.values()]
    for file in files:
        if file.skims:
            raise UserError(f"{file.file.location} is a skim already. Skim the files that it was made from.")
    branches.check_patterns(run.settings, (planning.get_branch_names(run, file) for file in files))


def _check_duplicates(skim_plans: Sequence[SkimPlan], summaries: Mapping[str, PartSummary]) -> None:
    """Raise UserError if an event occurs twice. Processing the skim can't find those that it dropped."""

    def iter_indexes(skim_plan: SkimPlan, dataset: DatasetPlan) -> Iterator[duplicates.EventIndex]:
        for item in skim_plan.items:
            chunk_records = ChunkRecords(summaries[item.part_path].decode_sampled_events(), np.empty(0, RECORD_DTYPE))
            filename = item.chunk.file_metadata.file.location
            yield duplicates.EventIndex.from_chunk(
                chunk_records, dataset.sample, dataset=dataset.dataset.name, filename=filename
            )

    duplicates.check_duplicates(
        reduce(add, iter_indexes(skim_plan, dataset))
        for skim_plan in skim_plans
        for dataset in skim_plan.plans
        if skim_plan.items
    )


class _SkimWriter:
    """Writes the skims of one run. Earlier skims stay whole until the new dataset list replaces theirs."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._directory = run.outputs.transaction.directory
        self._skim_path = f"{run.channel.name}/skim"
        self._list_path = f"{self._skim_path}/datasets.json"
        self._manifest_path = f"{run.outputs.work}/skim/manifest.json"
        self.parts_path = f"{run.outputs.work}/skim/parts"
        self._manifest = read_manifest(self._directory, self._manifest_path, self._skim_path)

    def check_replacement(self, skim_plans: Sequence[SkimPlan]) -> None:
        """Raise UserError if the directory holds the skim of a dataset that is not in `skim_plans`."""
        if other_names := sorted(self._manifest.skims.keys() - {skim_plan.name for skim_plan in skim_plans}):
            raise UserError(
                f"{self._directory.get_path(self._skim_path)} holds the skims of other datasets "
                f"({', '.join(other_names)}). List them too, choose another --output, "
                "or add --overwrite to remove them."
            )

    def find_finished_skims(self, skim_plans: Sequence[SkimPlan]) -> dict[str, StoredSkim]:
        """Return the stored skims that have the key of their plan, and all of their files."""
        entries = self._directory.list_files(self._skim_path)
        finished = {}
        for skim_plan in skim_plans:
            stored = self._manifest.skims.get(skim_plan.name)
            if stored is None or stored.key != skim_plan.key:
                continue
            if all(path in entries and entries[path].size == size for path, size in stored.file_sizes.items()):
                finished[skim_plan.name] = stored
        return finished

    def write_parts(
        self, processor: ChannelProcessor, skim_plans: Sequence[SkimPlan]
    ) -> tuple[dict[str, PartSummary], dict[tuple[str, str], BadFileError]]:
        """Skim each chunk. Return the summaries by part path, and the read errors by dataset and location."""
        stored_paths = self._directory.list_files(self.parts_path)
        items = [item for skim_plan in skim_plans for item in skim_plan.items]
        items = [replace(item, has_checkpoint=item.part_path in stored_paths) for item in items]
        logger.info(f"skim: {len(items)} chunk(s), {sum(item.has_checkpoint for item in items)} done before")
        if self._run.executor.has_remote_workers:
            process_stage.try_first_events(processor, [item.chunk for item in items if not item.has_checkpoint])
        token_path = f"{self.parts_path}/{uuid.uuid4().hex}.run"
        self._directory.write(token_path, b"")
        task = SkimTask(processor, self._directory, token_path)
        plans_by_name = {skim_plan.plans[0].dataset.name: skim_plan.plans for skim_plan in skim_plans}
        summaries = {}
        failures: dict[tuple[str, str], BadFileError] = {}
        with track_progress("events", sum(item.chunk.stop - item.chunk.start for item in items)) as add_count:
            results = self._run.executor.map_items(
                task, items, lambda item: add_count(item.chunk.stop - item.chunk.start)
            )
            for result, item in zip(results, items, strict=True):
                if isinstance(result, BadFileError):
                    location = item.chunk.file_metadata.file.location
                    failures |= {(entry.dataset.name, location): result for entry in plans_by_name[item.chunk.dataset]}
                else:
                    summaries[item.part_path] = result
        return summaries, failures

    def merge_parts(
        self, skim_plans: Sequence[SkimPlan], summaries: Mapping[str, PartSummary]
    ) -> dict[str, StoredSkim]:
        """Write the ROOT files of `skim_plans`, and return their description by dataset."""
        settings = self._run.settings
        merges_by_name = {
            skim_plan.name: planning.plan_merges(
                skim_plan, summaries, skim_path=self._skim_path, events_per_file=settings.skim.events_per_file
            )
            for skim_plan in skim_plans
        }
        # A file appears whole or not at all, so only one that the manifest lists can have been damaged since.
        listed_paths = {path for skim in self._manifest.skims.values() for path in skim.file_sizes}
        entries = self._directory.list_files(self._skim_path)
        sizes = {path: entry.size for path, entry in entries.items() if path not in listed_paths}
        pending = [merge for merges in merges_by_name.values() for merge in merges if merge.path not in sizes]
        write_file = partial(merging.write_skim_file, self._directory, settings.transfers)
        with track_progress("skim files", len(pending)) as add_count:
            new_sizes = self._run.executor.map_items(write_file, pending, lambda _: add_count(1))
            sizes |= {merge.path: size for size, merge in zip(new_sizes, pending, strict=True)}
        return {
            skim_plan.name: StoredSkim(
                key=skim_plan.key,
                kept_count=sum(summaries[item.part_path].kept_count for item in skim_plan.items),
                file_sizes={merge.path: sizes[merge.path] for merge in merges_by_name[skim_plan.name]},
            )
            for skim_plan in skim_plans
        }

    def _encode_list(self, skim_plans: Sequence[SkimPlan], skims: Mapping[str, StoredSkim]) -> bytes:
        """Return the dataset list. Local files are named relative to it, so that the directory can be moved."""

        def format_location(path: str) -> str:
            if is_remote(self._directory.location):
                return self._directory.get_path(path)
            return path.removeprefix(f"{self._skim_path}/")

        is_era_given = self._run.settings.is_given("era")
        document = {
            skim_plan.name: {
                "files": dict.fromkeys(map(format_location, skims[skim_plan.name].file_sizes), "Events"),
                "metadata": planning.describe_listed_metadata(skim_plan.plans[0], is_era_given=is_era_given),
            }
            for skim_plan in skim_plans
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    def _write_list(self, content: bytes | None) -> None:
        """Replace the dataset list by `content`, or remove it. A list that was edited is kept as a backup."""
        if self._directory.exists(self._list_path):
            stored = self._directory.read(self._list_path)
            if stored == content:
                return
            if records.compute_content_digest(stored) != self._manifest.list_digest:
                self._run.outputs.transaction.back_up(self._list_path)
        if content is None:
            self._directory.remove(self._list_path)
        else:
            self._directory.write(self._list_path, content)

    def publish_skims(self, skim_plans: Sequence[SkimPlan], skims: dict[str, StoredSkim]) -> None:
        """Write the dataset list, and remove the parts and the files of earlier skims. Bare files get no list."""
        is_bare = self._run.datasets[0].from_command_line
        content = None if is_bare else self._encode_list(skim_plans, skims)
        self._write_list(content)
        current_paths = {path for skim in skims.values() for path in skim.file_sizes}
        for skim in self._manifest.skims.values():
            for path in skim.file_sizes.keys() - current_paths:
                self._directory.remove(path)
        list_digest = None if content is None else records.compute_content_digest(content)
        self._directory.write(self._manifest_path, Manifest(skims, list_digest).encode())
        self._directory.remove(self.parts_path)
        if is_bare:
            logger.info(f"skim: {self._directory.get_path(f'{self._skim_path}/input/*.root')}")
        else:
            logger.info(f"skim: use it with --datasets {self._directory.get_path(self._list_path)}")


def _log_sizes(run: Run, skim_plans: Sequence[SkimPlan], skims: Mapping[str, StoredSkim]) -> None:
    rows = [["dataset", "files", "events", "MB", "skim files", "events", "MB"]]
    for skim_plan in skim_plans:
        dataset = skim_plan.plans[0]
        skim = skims[skim_plan.name]
        input_size = sum(file.file.size or 0 for file in dataset.files.values())
        rows.append(
            [
                skim_plan.name,
                f"{len(dataset.files):,}",
                f"{dataset.entry_count:,}",
                f"{input_size / _BYTES_PER_MEGABYTE:,.2f}",
                f"{len(skim.file_sizes):,}",
                f"{skim.kept_count:,}" if dataset.sample.is_mc or run.settings.unblind else "blind",
                f"{sum(skim.file_sizes.values()) / _BYTES_PER_MEGABYTE:,.2f}",
            ]
        )
        for error in dataset.skipped_files:
            logger.warning(f"{skim_plan.name}: {error.location} is left out: {error.reason}")
    console.log_table(rows)
    if run.channel.min_object_counts == ObjectCounts():
        logger.info(f"  note: channel '{run.channel.name}' has no min_object_counts, so only triggers drop events")


def write_skims(run: Run, *, overwrite: bool) -> bool:
    """Skim the run's datasets, and return whether every input file could be read.

    Args:
        run: The run.
        overwrite: Whether the skims of datasets that the run does not list may be removed.
    """
    writer = _SkimWriter(run)
    # No count of kept events in any region is stored, so the skim is the same whether or not the run is blind.
    unblinded_run = replace(run, settings=run.settings.model_copy(update={"unblind": True}))
    with run.input_cache.save_on_exit():
        metadata = process_stage.preprocess_files(run)
        file_checks.require_input(run.datasets, run.settings, run.input_cache)
        while True:
            plans = plan.build_plans(run.datasets, metadata, run.settings, run.input_cache)
            _check_inputs(run, plans)
            processor, chunks = process_stage.prepare_chunks(unblinded_run, plans)
            skim_plans = planning.plan_skims(run, processor, plans, chunks, writer.parts_path)
            if not overwrite:
                writer.check_replacement(skim_plans)
            skims = writer.find_finished_skims(skim_plans)
            pending_plans = [skim_plan for skim_plan in skim_plans if skim_plan.name not in skims]
            if not pending_plans:
                logger.info("skim: up to date")
                break
            summaries, failures = writer.write_parts(processor, pending_plans)
            if not failures:
                _check_duplicates(pending_plans, summaries)
                skims |= writer.merge_parts(pending_plans, summaries)
                break
            metadata = file_checks.mark_failed_files(metadata, failures, run.input_cache)
    _log_sizes(run, skim_plans, skims)
    writer.publish_skims(skim_plans, skims)
    return not any(dataset.skipped_files for dataset in plans)
