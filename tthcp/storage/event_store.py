"""Read a channel's event tables, with their scores and assignments, one chunk at a time."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from configs.documents import suggest_name
from configs.errors import UserError
from configs.settings import MAIN_REGION
from reco.arrays import Floats, Integers
from reco.partons import Assignments
from tthcp.storage.checkpoint_arrays import NOMINAL_INDEX, REGION_INDEX, Arrays, decode_arrays
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.labels import decode_labels
from tthcp.storage.region_rules import REGION_BITS
from tthcp.storage.summary import ChannelSummary, DatasetSummary

if TYPE_CHECKING:
    from tthcp.storage.table_blocks import TableReader

# The kinds of event table, by their directory: the signal region's, the other regions', and all regions' under shifts.
NOMINAL = "events"
REGIONS = "region_events"
SHIFTED = "shifted_events"
EVENT_KINDS = (NOMINAL, REGIONS, SHIFTED)
# Each has a companion, with a row for each of its events' jet assignments.
ASSIGNMENTS = {kind: kind.replace("events", "assignments") for kind in EVENT_KINDS}
# What the tables above lack of a chunk's candidates: the rejected events, and the weights without normalisation.
CHECKPOINTS = "checkpoints"
KINDS = (*EVENT_KINDS, *ASSIGNMENTS.values(), CHECKPOINTS)
IDENTITY_NAMES = ("run", "luminosityBlock", "event")
ERA_COLUMN = "dataset_era"  # not stored: an event table gives its dataset's era if this column is requested
FACTOR = "factor_"  # starts the name of a weight variation's column
WORK = ".tthcp"  # the subdirectory of an output directory that holds checkpoints and records

type Columns = dict[str, Floats]
type Block = dict[str, Any]  # consecutive rows of a table, in which `region` and `shift` are `Labels`


@dataclass(frozen=True)
class StoredChunk:
    """The tables of one kind of one chunk.

    Attributes:
        directory: The output directory, which the paths are relative to.
        events: The path of the event table.
        assignments: The path of the assignment table, if there is one.
        scores: The path of the score table, which may not exist.
        checkpoint: The path of the chunk's checkpoint. The first releases wrote none.
        nominal_chunks: For a shifted table, the chunk's nominal tables: the signal region's, then the other regions'.
        era: The era of the chunk's dataset.
    """

    directory: OutputDirectory
    events: str
    assignments: str | None
    scores: str
    checkpoint: str | None = None
    nominal_chunks: tuple[StoredChunk, ...] = ()
    era: str | None = None

    @contextmanager
    def _open_table(self, path: str) -> Iterator[TableReader]:
        from tthcp.storage.table_blocks import DamagedTableError, TableReader

        try:
            with self.directory.open(path) as file:
                yield TableReader(file)
        except DamagedTableError as error:
            raise UserError(
                f"{self.directory.get_path(path)} is damaged ({error}). Delete it and run again."
            ) from error

    def _add_era_column(self, block: Block, path: str, names: Sequence[str] | None) -> Block:
        if path != self.events or self.era is None or ERA_COLUMN not in (names or ()):
            return block
        return {ERA_COLUMN: np.full(len(block["event"]), self.era)} | block

    def _iter_table_blocks(self, path: str, names: Sequence[str] | None) -> Iterator[Block]:
        with self._open_table(path) as reader:
            for block in reader.iter_blocks(names):
                yield self._add_era_column(block, path, names)

    def _read_table(self, path: str, names: Sequence[str] | None) -> Columns:
        """Return those of the columns `names` that the table has, or all if `names` is None."""
        with self._open_table(path) as reader:
            return self._add_era_column(decode_labels(reader.read_rows(names)), path, names)

    @property
    def has_scores(self) -> bool:
        return self.directory.exists(self.scores)

    def read_event_columns(self, names: Sequence[str]) -> Columns:
        """Return `event`, and those of `names` that the event table has."""
        return self._read_table(self.events, list(dict.fromkeys(["event", *names])))

    def read_columns(self, names: Sequence[str]) -> Columns:
        """Return `event`, and those of `names` that the event table or the score table has."""
        columns = self.read_event_columns(names)
        missing_names = [name for name in dict.fromkeys(names) if name not in columns]
        if missing_names and self.has_scores:
            columns |= self._read_table(self.scores, missing_names)
        return columns

    def read_all_columns(self) -> Columns:
        """Return every column of the event table and of the score table."""
        columns = self._read_table(self.events, None)
        if self.has_scores:
            columns |= self._read_table(self.scores, None)
        return columns

    def iter_blocks(self, names: Sequence[str] | None) -> Iterator[Block]:
        """Yield the columns of `read_columns(names)`, or all if `names` is None, in blocks of a bounded size."""
        names = None if names is None else list(dict.fromkeys(["event", *names]))
        score_blocks = None
        for block in self._iter_table_blocks(self.events, names):
            missing_names = None if names is None else [name for name in names if name not in block]
            if score_blocks is None and missing_names != [] and self.has_scores:
                score_blocks = self._iter_table_blocks(self.scores, missing_names)
            yield block if score_blocks is None else block | next(score_blocks)

    def list_columns(self) -> list[str]:
        """Return the names of the columns of the event table and of the score table."""
        names = []
        for path in (self.events, self.scores) if self.has_scores else (self.events,):
            with self._open_table(path) as reader:
                names += reader.column_names
        return list(dict.fromkeys(names))

    def read_checkpoint_header(self) -> dict[str, Any]:
        """Return the metadata of the chunk's checkpoint, which is empty if it has none."""
        if self.checkpoint is None:
            return {}
        with self._open_table(self.checkpoint) as reader:
            return reader.header

    def iter_checkpoint_blocks(self) -> Iterator[Arrays]:
        """Yield the checkpoint's arrays: those of the nominal candidates, then those of each block of shifted ones."""
        if self.checkpoint is not None:
            yield from map(decode_arrays, self._iter_table_blocks(self.checkpoint, None))

    def iter_nominal_rows(self) -> Iterator[Integers]:
        """For each block of a shifted table, yield each event's row in the concatenated `nominal_chunks`.

        It is -1 for an event that its shift moved. The others have the columns, assignments and scores of that row.
        """
        blocks = self.iter_checkpoint_blocks()
        region_index = next(blocks)[REGION_INDEX]
        table_order = np.concatenate([np.flatnonzero(region_index == 0), np.flatnonzero(region_index > 0)])
        # The additional last element is the one that the index -1 selects.
        row_of_candidate = np.full(len(region_index) + 1, -1)
        row_of_candidate[table_order] = np.arange(len(table_order))
        for arrays in blocks:
            yield row_of_candidate[arrays[NOMINAL_INDEX][arrays[REGION_INDEX] >= 0]]

    def iter_event_blocks(
        self, names: Sequence[str], *, with_assignments: bool = True
    ) -> Iterator[tuple[Block, Assignments | None]]:
        """Yield each block of `read_event_columns(names)`, with its jet assignments as they are stored.

        An event that its shift did not move has no assignments here.
        """
        assignment_blocks = None
        if with_assignments and self.assignments is not None:
            assignment_blocks = self._iter_table_blocks(self.assignments, None)
        first_row = 0
        for block in self._iter_table_blocks(self.events, list(dict.fromkeys(["event", *names]))):
            event_count = len(block["event"])
            assignments = None
            if assignment_blocks is not None:
                table = next(assignment_blocks)
                assignments = Assignments.from_table(table | {"row": table["row"] - first_row}, event_count)
            first_row += event_count
            yield block, assignments

    def read_assignments(self, event_count: int) -> Assignments | None:
        """Return the jet assignments of the chunk's `event_count` events, if they were stored."""
        if self.assignments is None:
            return None
        assignments = Assignments.from_table(self._read_table(self.assignments, None), event_count)
        if not self.nominal_chunks or self.checkpoint is None:
            return assignments
        nominal_parts = [part for chunk in self.nominal_chunks for _, part in chunk.iter_event_blocks([]) if part]
        nominal_rows = np.concatenate(list(self.iter_nominal_rows()))
        indices = np.where(nominal_rows < 0, np.arange(event_count), event_count + nominal_rows)
        return Assignments.concatenate([assignments, *nominal_parts])[indices]


def check_columns(dataset: DatasetSummary, block: Block, names: Sequence[str], kind: str) -> None:
    """Raise UserError if `block`, which is from a table of `kind`, has events and lacks one of the columns `names`."""
    for name in names:
        if name not in block and len(block["event"]):
            if kind == SHIFTED:
                raise UserError(
                    f"the tables of '{dataset.directory}' have no column '{name}' under shifts. "
                    "Check its name, or add it to systematics.columns and run again."
                )
            raise UserError(f"the tables of '{dataset.directory}' have no column '{name}'. Check its name.")


def get_retired_path(path: str) -> str:
    """Return where a channel's withdrawn score table `path` is kept, until new tables have copied its scores."""
    channel, _, relative_path = path.partition("/")
    return f"{WORK}/{channel}/retired/{relative_path}"


def _get_chunk_name(path: str) -> str:
    """Return the file index and first entry with which all tables of one chunk begin their names."""
    return posixpath.basename(path).rpartition("-")[0]


@dataclass(frozen=True)
class EventStore:
    """The processed events of one channel. Training, scoring, template building and plotting all read from it.

    Attributes:
        directory: The output directory.
        summary: The channel's datasets.
        table_paths: The paths of the tables within `directory`, in the input's order, by `<kind>/<dataset directory>`.
    """

    directory: OutputDirectory
    summary: ChannelSummary
    table_paths: Mapping[str, Sequence[str]]

    @property
    def datasets(self) -> list[DatasetSummary]:
        """The summary of each dataset, in the order of the dataset list."""
        return list(self.summary.datasets.values())

    def list_paths(self) -> list[str]:
        """Return the path of every event, assignment and score table that the store may read."""
        chunks = [
            chunk for dataset in self.datasets for kind in EVENT_KINDS for chunk in self.list_chunks(dataset, kind)
        ]
        return [path for chunk in chunks for path in (chunk.events, chunk.assignments, chunk.scores) if path]

    def list_chunks(self, dataset: DatasetSummary, kind: str = NOMINAL) -> list[StoredChunk]:
        """Return a dataset's chunks in the input's order.

        Args:
            dataset: One of `datasets`.
            kind: The kind of table: `events`, `region_events` or `shifted_events`.
        """

        def index_paths(table_kind: str) -> dict[str, str]:
            paths = self.table_paths.get(f"{table_kind}/{dataset.directory}", ())
            return {_get_chunk_name(path): path for path in paths}

        assignments = index_paths(ASSIGNMENTS[kind])
        checkpoints = index_paths(CHECKPOINTS)
        nominal_chunks: dict[str, list[StoredChunk]] = defaultdict(list)
        if kind == SHIFTED:
            for chunk in [*self.list_chunks(dataset, NOMINAL), *self.list_chunks(dataset, REGIONS)]:
                nominal_chunks[_get_chunk_name(chunk.events)].append(chunk)
        return [
            StoredChunk(
                directory=self.directory,
                events=path,
                assignments=assignments.get(name),
                scores=f"{self.summary.channel}/scores/{kind}/{dataset.directory}/{name}.parquet",
                checkpoint=checkpoints.get(name),
                nominal_chunks=tuple(nominal_chunks[name]),
                era=dataset.era,
            )
            for name, path in index_paths(kind).items()
        ]

    def list_chunks_by_kind(self, dataset: DatasetSummary) -> list[dict[str, StoredChunk]]:
        """Return the tables of each of a dataset's chunks, by kind, in the order of `EVENT_KINDS`."""
        chunks: dict[str, dict[str, StoredChunk]] = defaultdict(dict)
        for kind in EVENT_KINDS:
            for chunk in self.list_chunks(dataset, kind):
                chunks[_get_chunk_name(chunk.events)][kind] = chunk
        return list(chunks.values())

    def list_shifted_columns(self, dataset: DatasetSummary) -> list[str]:
        """Return the columns and network outputs that `dataset` stores under shifts."""
        chunks = self.list_chunks(dataset, SHIFTED)
        return chunks[0].list_columns() if chunks else []

    def iter_blocks(self, dataset: DatasetSummary, columns: Sequence[str] | None, kind: str) -> Iterator[Block]:
        """Yield the events of one `kind` in blocks, with those of `columns` that they have, or all if that is None.

        A kind that holds several regions or shifts also gives `region` and `shift`. The cuts on networks' outputs are
        applied, and an event of a category is given both for it and for the signal region.

        Raises:
            UserError: The signal region's tables don't hold the number of events that the summary states, or a cut
                reads a network's output that is not stored.
        """
        rules = self.summary.region_rules
        if rules is None:
            yield from self.iter_stored_blocks(dataset, columns, kind)
            return
        region_indices = {NOMINAL: range(1), REGIONS: range(1, len(rules.names)), SHIFTED: range(len(rules.names))}[
            kind
        ]
        for stored_kind in (NOMINAL, REGIONS) if kind == REGIONS else (kind,):
            for block in self.iter_stored_blocks(dataset, columns, stored_kind, with_cut_columns=True):
                masks = rules.compute_masks(block)
                if columns is not None:
                    block = {name: block[name] for name in ("event", *columns, "shift") if name in block}
                if region_indices:
                    block = rules.label_rows(block, {index: masks[index] for index in region_indices})
                    yield {name: values for name, values in block.items() if name != "region" or kind != NOMINAL}

    def iter_stored_blocks(
        self, dataset: DatasetSummary, columns: Sequence[str] | None, kind: str, *, with_cut_columns: bool = False
    ) -> Iterator[Block]:
        """Yield the tables of one `kind` as they are stored. `with_cut_columns` adds what the regions' rules read."""
        rules = self.summary.region_rules
        cut_columns = [REGION_BITS, *rules.score_cut_columns] if rules and with_cut_columns else []
        label_names = {NOMINAL: [], REGIONS: ["region"], SHIFTED: ["region", "shift"]}[kind]
        row_count = 0
        for chunk in self.list_chunks(dataset, kind):
            for block in chunk.iter_blocks(None if columns is None else [*columns, *label_names, *cut_columns]):
                if len(block["event"]) and (missing_names := [name for name in cut_columns if name not in block]):
                    raise UserError(
                        f"a cut reads '{missing_names[0]}', which the tables of '{dataset.directory}' lack. "
                        "Run infer, to train and apply the networks."
                    )
                row_count += len(block["event"])
                yield block
        if kind == NOMINAL and row_count != dataset.reconstructed:
            raise UserError(f"the event tables of '{dataset.directory}' were changed. Delete them and run again.")

    def iter_batches(
        self,
        dataset: DatasetSummary | str,
        columns: Sequence[str] | None,
        region: str = MAIN_REGION,
        *,
        shift: str | None = None,
    ) -> Iterator[Columns]:
        """Yield the events of one dataset and region, in batches of at most one chunk.

        Args:
            dataset: A dataset's name, or one of `datasets`.
            columns: The names of observables, weights and network outputs, or None for all that are stored. `event`
                is always included.
            region: `signal`, which includes its categories, or the name of another region.
            shift: One of the dataset's `shifts` or `weight_variations`, or None for the nominal events. A weight
                variation gives the nominal events, with the varied weights.

        Yields:
            A numpy array for each column.

        Raises:
            UserError: The dataset, the region, the shift or a column is unknown, or a column is not stored under
                shifts.
        """
        summary = self.get_dataset(dataset) if isinstance(dataset, str) else dataset
        if region != MAIN_REGION and region not in summary.region_yields:
            raise UserError(
                f"there is no region '{region}'; {suggest_name(region, [MAIN_REGION, *summary.region_yields])}"
            )
        variations = [*summary.shifts, *summary.weight_variations]
        if shift is not None and shift not in variations:
            hint = suggest_name(shift, variations) if variations else "it has no systematic variations."
            raise UserError(f"dataset '{summary.directory}' has no shift '{shift}'; {hint}")
        kind = SHIFTED if shift in summary.shifts else NOMINAL if region == MAIN_REGION else REGIONS
        factor_names = [f"{FACTOR}{shift}"] if shift in summary.weight_variations else []
        for block in self.iter_blocks(summary, None if columns is None else [*columns, *factor_names], kind):
            check_columns(summary, block, columns or (), kind)
            is_selected = np.ones(len(block["event"]), bool)
            for name, label in (("region", region), ("shift", shift)):
                if name in block:
                    is_selected &= block[name].find_indices([label]) == 0
            for factor_name in factor_names:
                block |= {name: block[name] * block[factor_name] for name in block if name.startswith("weight")}
            names = [name for name in block if name not in ("region", "shift")]
            if columns is not None:
                names = [name for name in dict.fromkeys(["event", *columns]) if name in block]
            rows = slice(None) if is_selected.all() else is_selected
            yield decode_labels({name: block[name][rows] for name in names})

    def get_dataset(self, name: str) -> DatasetSummary:
        """Return the summary of the dataset `name`, or raise UserError if there is none."""
        if name not in self.summary.datasets:
            raise UserError(
                f"{self.directory.location} has no dataset '{name}'; {suggest_name(name, self.summary.datasets)}"
            )
        return self.summary.datasets[name]
