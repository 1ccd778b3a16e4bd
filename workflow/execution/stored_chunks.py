"""The task for a chunk that an earlier run has processed: reuse its tables, or derive new ones from them.

It opens no ROOT file, and needs neither the processor nor the correction files.
"""

import posixpath
import socket
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from configs.errors import BadFileError, OutputError
from configs.settings import Settings
from processors.additions import UserAdditions
from processors.candidates import Candidates
from processors.channels import CHANNELS
from processors.derivation import CandidateContent, ChunkTables, TableDeriver
from processors.output import ProcessorOutput, build_output
from processors.shifted_columns import select_shifted_columns
from tthcp.storage import tables
from tthcp.storage.checkpoint_arrays import REGION_INDEX, decode_arrays
from tthcp.storage.directory import OutputDirectory, is_remote
from tthcp.storage.event_store import ASSIGNMENTS, CHECKPOINTS, FACTOR, NOMINAL, REGIONS, SHIFTED
from tthcp.storage.table_blocks import DamagedTableError, TableReader, redirect_tables
from workflow.inputs.plan import Chunk

# A chunk, and the paths by kind of the tables that an earlier run made from it, if there are any.
type WorkItem = tuple[Chunk, Mapping[str, str] | None]

_FILE_KINDS = (SHIFTED, ASSIGNMENTS[SHIFTED], CHECKPOINTS)


@dataclass(frozen=True)
class ChunkResult:
    """The merged result of some chunks.

    Attributes:
        outputs: The processor's outputs, by dataset.
        failures: The files that failed, by dataset and location.
        unusable_checkpoints: The names of the checkpoints that are damaged, or lack something that the settings need.
    """

    outputs: Mapping[str, ProcessorOutput] = field(default_factory=dict)
    failures: Mapping[tuple[str, str], BadFileError] = field(default_factory=dict)
    unusable_checkpoints: frozenset[str] = frozenset()


def merge_results(*results: ChunkResult) -> ChunkResult:
    """Add up `results`, in the given order."""
    outputs: dict[str, ProcessorOutput] = {}
    failures: dict[tuple[str, str], BadFileError] = {}
    for result in results:
        for dataset, output in result.outputs.items():
            outputs[dataset] = outputs[dataset] + output if dataset in outputs else output
        failures |= result.failures
    return ChunkResult(outputs, failures, frozenset().union(*(result.unusable_checkpoints for result in results)))


@dataclass(frozen=True)
class StagingArea:
    """The directory to which workers write their tables.

    Attributes:
        output_directory: The run's output directory.
        path: The path in it under which tables are written.
        token_path: A file that the driver wrote there. A worker that cannot see it has a different directory.
    """

    output_directory: OutputDirectory
    path: str
    token_path: str

    def check_access(self) -> None:
        """Raise OutputError if this worker cannot reach the output directory."""
        if not self.output_directory.exists(self.token_path):
            raise OutputError(
                f"a worker on {socket.gethostname()} can't reach the output directory "
                f"{self.output_directory.location}. "
                "Give a directory that the workers share, or a root:// URL, as --output."
            )

    def stream_tables(self) -> AbstractContextManager[None]:
        """Return a context in which tables are encoded in this directory, if it is local, to save a copy."""
        if is_remote(self.output_directory.location):
            return nullcontext()
        return redirect_tables(partial(self.output_directory.create_pending_file, self.path))

    def write_tables(self, chunk: Chunk, chunk_tables: ChunkTables) -> None:
        """Write the tables of `chunk`. Its checkpoint is last, so a chunk that has one is finished."""
        for kind, name in chunk.table_names.items():
            self.output_directory.write(f"{self.path}/{name}", chunk_tables.encode_table(kind))


def _iter_candidates(stored: ChunkTables) -> Iterator[Candidates]:
    """Yield the nominal candidates of the `stored` tables, and then each batch of shifted ones."""
    checkpoint_blocks = map(decode_arrays, TableReader(stored.files[CHECKPOINTS]).iter_blocks())
    arrays = next(checkpoint_blocks)
    masks = {NOMINAL: arrays[REGION_INDEX] == 0, REGIONS: arrays[REGION_INDEX] > 0}
    parts = [
        (mask, stored.tables.get(kind, {}), stored.tables.get(ASSIGNMENTS[kind], {})) for kind, mask in masks.items()
    ]
    yield Candidates.from_checkpoint(arrays, parts)
    blocks = {kind: TableReader(file).iter_blocks() for kind, file in stored.files.items() if kind != CHECKPOINTS}
    for arrays in checkpoint_blocks:
        assignment_table = next(blocks[ASSIGNMENTS[SHIFTED]]) if ASSIGNMENTS[SHIFTED] in blocks else {}
        yield Candidates.from_checkpoint(arrays, [(arrays[REGION_INDEX] >= 0, next(blocks[SHIFTED]), assignment_table)])


class StoredChunkTask:
    """The function that executors call on a chunk with stored tables.

    Args:
        settings: The settings of one channel.
        staging_area: The destination of new tables.
    """

    def __init__(self, settings: Settings, staging_area: StagingArea) -> None:
        self.settings = settings
        self.staging_area = staging_area
        self._additions = UserAdditions(settings)
        self._shifted_columns = select_shifted_columns(CHANNELS[settings.channel], settings)

    def __call__(self, item: WorkItem) -> ChunkResult:
        chunk, paths = item
        if paths is None:
            raise ValueError(f"entries {chunk.start} to {chunk.stop} of dataset '{chunk.dataset}' have no tables")
        checkpoint_name = posixpath.basename(paths[CHECKPOINTS])
        is_current = checkpoint_name == chunk.table_names[CHECKPOINTS]
        self.staging_area.check_access()
        with ExitStack() as stack:
            chunk_tables = self._load_tables(paths, stack, is_current=is_current)
            if chunk_tables is None:
                return ChunkResult(unusable_checkpoints=frozenset([checkpoint_name]))
            if not is_current:
                stack.enter_context(self.staging_area.stream_tables())
                chunk_tables = self._derive_tables(chunk, chunk_tables)
            output = build_output(
                CHANNELS[self.settings.channel],
                self.settings,
                chunk_tables,
                chunk.sample,
                dataset=chunk.dataset,
                filename=chunk.file_metadata.file.location,
            )
            if not is_current:
                self.staging_area.write_tables(chunk, chunk_tables)
        return ChunkResult({chunk.dataset: output})

    def _load_tables(self, paths: Mapping[str, str], stack: ExitStack, *, is_current: bool) -> ChunkTables | None:
        """Return the verified tables at `paths`, whose files `stack` closes, or None if they are unusable."""
        directory = self.staging_area.output_directory
        try:
            files: dict[str, IO[bytes]] = {
                kind: stack.enter_context(directory.open(path)) for kind, path in paths.items() if kind in _FILE_KINDS
            }
            header = TableReader(files[CHECKPOINTS]).header
            content = CandidateContent.model_validate(header.get("content"))
            if not (is_current or content.is_sufficient(self.settings, self._shifted_columns)):
                return None
            if not (set(header["kinds"]) <= paths.keys() and all(map(tables.verify_checksum, files.values()))):
                return None
            stored = {
                kind: tables.decode_checkpoint(directory.read(path))
                for kind, path in paths.items()
                if kind not in files
            }
        except DamagedTableError, OutputError, ValueError, KeyError:
            return None
        nominal = stored[NOMINAL]
        if nominal.records is None or not all(table.has_checksum for table in stored.values()):
            return None
        return ChunkTables(
            tables={kind: table.columns for kind, table in stored.items()},
            files=files,
            shifts=content.shifts,
            cutflow=nominal.cutflow,
            records=nominal.records,
            training_digest=header["training_digest"],
        )

    def _derive_tables(self, chunk: Chunk, stored: ChunkTables) -> ChunkTables:
        """Return the tables of this run's settings, from those of other settings."""
        header = TableReader(stored.files[CHECKPOINTS]).header
        batches = _iter_candidates(stored)
        nominal = next(batches)
        plugin_names = {weight.name + "Up" for weight in self.settings.list_plugin_functions("weight")}
        weight_variations = {name.removeprefix(FACTOR) for name in nominal.columns if name.startswith(FACTOR)}
        self._additions.check_factor_names([*(weight_variations - plugin_names), *stored.shifts], chunk.sample)
        deriver = TableDeriver(self.settings, chunk.sample, self._additions, self._shifted_columns)
        content = CandidateContent.model_validate(header["content"])
        deriver.add_nominal_candidates(nominal, content, tables.decode_cutflow(header), stored.records)
        for candidates in batches:
            deriver.add_shifted_candidates(candidates)
        return deriver.build_tables()
