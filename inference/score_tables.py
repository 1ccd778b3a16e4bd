"""Build a chunk's score tables, and apply the networks only to the events whose scores are not known already.

A score is known if an earlier table has it for the same networks and the same candidate, or if the event is a shifted
copy of a nominal one. This module imports no torch, which is not needed if every score is known.
"""

import base64
import posixpath
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, Protocol

import numpy as np

from configs.errors import OutputError
from reco.arrays import Booleans, Integers
from reco.partons import Assignments
from tthcp.storage import digests, table_names
from tthcp.storage.checkpoint_arrays import REGION_INDEX
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.event_store import (
    IDENTITY_NAMES,
    NOMINAL,
    REGIONS,
    SHIFTED,
    WORK,
    Columns,
    StoredChunk,
    get_retired_path,
)
from tthcp.storage.table_blocks import DamagedTableError, TableReader, TableWriter

type ChunkByKind = Mapping[str, StoredChunk]  # the event tables of one chunk
# For one block of candidates: the mask of those in a score table, and their scores.
type _ScoreBlock = tuple[Booleans, Columns]


class Scorer(Protocol):
    """Applies networks to stored events."""

    def list_input_columns(self, kind: str) -> list[str]:
        """Return the columns that scoring a table of `kind` reads."""

    def compute_scores(self, kind: str, columns: Columns, assignments: Assignments | None) -> Columns:
        """Return the score columns of some events of a table of `kind`."""


class ScoresMissingError(Exception):
    """An event has no known score, and there is no `Scorer`."""


def _get_cache_path(path: str) -> str:
    """Return the path of the cache of the score table `path`, which also has the events that cuts have removed."""
    channel, _, relative_path = path.partition("/")
    return f"{WORK}/{channel}/cached_{relative_path}"


def _encode_mask(mask: Booleans) -> str:
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()


def _decode_mask(text: str, length: int) -> Booleans:
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8), count=length).astype(bool)


class _ScoreCollector:
    """Collects the scores of one block's events from several sources. `is_known` marks the rows that are filled."""

    def __init__(self, row_count: int) -> None:
        self.is_known = np.zeros(row_count, bool)
        self.columns: Columns = {}

    def set_scores(self, rows: Integers, scores: Columns, source_rows: Integers | slice = slice(None)) -> None:
        """Copy the rows `source_rows` of `scores` to `rows`."""
        for name, values in scores.items():
            if name not in self.columns:
                self.columns[name] = np.empty(len(self.is_known), values.dtype)
            self.columns[name][rows] = values[source_rows]
        self.is_known[rows] = True


@dataclass(frozen=True)
class ScoreTableBuilder:
    """Encodes the score tables of chunks.

    Attributes:
        committed_directory: The output directory without this run's changes, which may hold earlier score tables.
        score_keys: By kind of event table, a digest of the networks, the code and the columns of its scores. A kind
            that is not listed gets no score table.
        simulated_directories: The directory names of the simulated datasets. The scores of their rejected events are
            cached for a looser cut. Those of collision data are not, since it may be blinded later.
    """

    committed_directory: OutputDirectory
    score_keys: Mapping[str, str]
    simulated_directories: frozenset[str]

    def _compute_table_key(self, kind: str, chunk: StoredChunk) -> str:
        """Return a digest of all that determines the score of a candidate, given its index."""
        if chunk.checkpoint is None:
            return digests.compute_digest(self.score_keys[kind], chunk.events)
        # If candidates were discarded for blinding, their indices depend on the cuts.
        has_all_candidates = chunk.read_checkpoint_header()["content"]["is_complete"]
        candidate_key = table_names.get_candidate_key(chunk.checkpoint)
        source = candidate_key if has_all_candidates else posixpath.basename(chunk.checkpoint)
        return digests.compute_digest(self.score_keys[kind], source)

    def _read_previous_scores(self, path: str, key: str, lengths: Sequence[int]) -> list[list[_ScoreBlock]]:
        """Return each block's scores in every earlier version of the table `path` that is intact and has `key`."""
        previous_blocks: list[list[_ScoreBlock]] = [[] for _ in lengths]
        for previous_path in (path, get_retired_path(path), _get_cache_path(path)):
            if not self.committed_directory.exists(previous_path):
                continue
            try:
                with self.committed_directory.open(previous_path) as file:
                    reader = TableReader(file, verifies_pages=True)
                    if reader.header.get("key") != key:
                        continue
                    blocks = list(reader.iter_verified_blocks())
            except DamagedTableError, OutputError:
                continue
            for index, (text, block) in enumerate(zip(reader.header["candidates"], blocks, strict=True)):
                scores = {name: values for name, values in block.items() if name not in IDENTITY_NAMES}
                previous_blocks[index].append((_decode_mask(text, lengths[index]), scores))
        return previous_blocks

    def _cache_previous_scores(
        self, path: str, key: str, masks: Sequence[Booleans], previous_blocks: Sequence[Sequence[_ScoreBlock]]
    ) -> None:
        """Cache all earlier scores if one is of a candidate outside `masks`, which the new table `path` won't hold."""
        if path.split("/")[-2] not in self.simulated_directories or not all(previous_blocks):
            return
        known_masks = [np.any([previous_mask for previous_mask, _ in blocks], axis=0) for blocks in previous_blocks]
        if not any((known_mask & ~mask).any() for known_mask, mask in zip(known_masks, masks, strict=True)):
            return
        writer = TableWriter({"key": key, "candidates": list(map(_encode_mask, known_masks))})
        for mask, blocks in zip(known_masks, previous_blocks, strict=True):
            writer.append_block(self._collect_previous_scores(mask, blocks).columns)
        self.committed_directory.write(_get_cache_path(path), writer.close_table())

    def has_previous_scores(self, chunks: ChunkByKind) -> bool:
        """Return whether an earlier table has scores of these networks for one chunk's signal region."""
        chunk = chunks[NOMINAL]
        lengths = [len(arrays[REGION_INDEX]) for arrays in islice(chunk.iter_checkpoint_blocks(), 1)]
        return any(self._read_previous_scores(chunk.scores, self._compute_table_key(NOMINAL, chunk), lengths))

    def _iter_score_blocks(
        self,
        kind: str,
        chunk: StoredChunk,
        collectors: Iterator[_ScoreCollector | None],
        scorer: Scorer | None,
    ) -> Iterator[Columns]:
        """Yield each block of a score table, after scoring the events that its collector lacks."""
        names = [*IDENTITY_NAMES, *(scorer.list_input_columns(kind) if scorer else ())]
        blocks = chunk.iter_event_blocks(names, with_assignments=scorer is not None)
        for (block, assignments), collector in zip(blocks, collectors, strict=False):
            collector = collector or _ScoreCollector(len(block["event"]))
            rows = np.flatnonzero(~collector.is_known)
            if len(rows) or not collector.columns:
                if scorer is None:
                    raise ScoresMissingError
                inputs = block
                if len(rows) < len(collector.is_known):
                    inputs = {name: values[rows] for name, values in block.items()}
                    assignments = None if assignments is None else assignments[rows]
                collector.set_scores(rows, scorer.compute_scores(kind, inputs, assignments))
            yield {name: block[name] for name in IDENTITY_NAMES} | collector.columns

    @staticmethod
    def _collect_previous_scores(mask: Booleans, previous_blocks: Sequence[_ScoreBlock]) -> _ScoreCollector:
        """Return the scores that `previous_blocks` have of the candidates in `mask`."""
        collector = _ScoreCollector(int(mask.sum()))
        for previous_mask, scores in previous_blocks:
            collector.set_scores(np.flatnonzero(previous_mask[mask]), scores, np.flatnonzero(mask[previous_mask]))
        return collector

    def _iter_shifted_collectors(
        self, chunk: StoredChunk, masks: Sequence[Booleans], key: str, nominal_scores: Columns
    ) -> Iterator[_ScoreCollector]:
        previous_blocks = self._read_previous_scores(chunk.scores, key, [len(mask) for mask in masks])
        self._cache_previous_scores(chunk.scores, key, masks, previous_blocks)
        for mask, blocks, nominal_rows in zip(masks, previous_blocks, chunk.iter_nominal_rows(), strict=True):
            collector = self._collect_previous_scores(mask, blocks)
            rows = np.flatnonzero(nominal_rows >= 0)
            collector.set_scores(rows, nominal_scores, nominal_rows[rows])
            yield collector

    def encode_tables(
        self, chunks: ChunkByKind, shifted_names: Sequence[str], scorer: Scorer | None
    ) -> list[tuple[str, bytes]]:
        """Return the path and the content of each of one chunk's score tables.

        Args:
            chunks: The chunk's event tables, with the nominal ones first.
            shifted_names: The score columns that are stored under shifts.
            scorer: The networks, or None to use only known scores.

        Raises:
            ScoresMissingError: `scorer` is None, and an event has no known score.
        """
        region_indices = [arrays[REGION_INDEX].copy() for arrays in chunks[NOMINAL].iter_checkpoint_blocks()]
        masks: dict[str, list[Booleans]] = {}
        previous_blocks: list[_ScoreBlock] = []
        nominal_key = self._compute_table_key(NOMINAL, chunks[NOMINAL])
        if region_indices:
            nominal_index, *shifted_indices = region_indices
            masks = {NOMINAL: [nominal_index == 0], REGIONS: [nominal_index > 0]}
            masks[SHIFTED] = [region_index >= 0 for region_index in shifted_indices]
            # An event can move between the signal region and the others, which may no longer exist.
            for kind in (NOMINAL, REGIONS):
                path = chunks[NOMINAL].scores.replace(f"/scores/{NOMINAL}/", f"/scores/{kind}/", 1)
                previous_blocks += self._read_previous_scores(path, nominal_key, [len(nominal_index)])[0]
            self._cache_previous_scores(chunks[NOMINAL].scores, nominal_key, [nominal_index >= 0], [previous_blocks])
        files = []
        nominal_blocks: list[Columns] = []
        for kind, chunk in chunks.items():
            if kind not in self.score_keys:
                continue
            key = self._compute_table_key(kind, chunk) if kind == SHIFTED else nominal_key
            collectors: Iterator[Any] = repeat(None)
            if masks and kind == SHIFTED:
                nominal_scores = {
                    name: np.concatenate([block[name] for block in nominal_blocks]) for name in shifted_names
                }
                collectors = self._iter_shifted_collectors(chunk, masks[kind], key, nominal_scores)
            elif masks:
                collectors = iter([self._collect_previous_scores(masks[kind][0], previous_blocks)])
            writer = TableWriter({"key": key, "candidates": [_encode_mask(mask) for mask in masks.get(kind, ())]})
            for block in self._iter_score_blocks(kind, chunk, collectors, scorer):
                writer.append_block(block)
                if kind != SHIFTED:
                    nominal_blocks.append(block)
            file = writer.close_table()
            file.seek(0)
            files.append((chunk.scores, file.read()))
        return files
