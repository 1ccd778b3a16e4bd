"""The task that a worker runs for each chunk of a skim: select the events, and write them as a part."""

import base64
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from configs.errors import BadFileError, OutputError, UserError
from processors import duplicates, weights
from processors.base import ChannelProcessor
from processors.events import encodings
from processors.events.branches import FlatArray
from processors.events.objects import EventView
from processors.events.subsets import take_branch, take_events
from processors.samples.sample import Sample
from processors.skims.conditions import SkimConditions
from processors.skims.selection import compute_skim_mask
from reco.arrays import Integers
from tthcp.storage.chunk_metadata import Cutflow
from tthcp.storage.directory import OutputDirectory
from workflow.execution.chunks import build_event_view, read_chunk
from workflow.inputs import btag_steps, reading
from workflow.inputs.plan import Chunk
from workflow.skims import parts
from workflow.skims.parts import PartSummary

_TAU_ID_TITLES = {
    "bitmask": "bitmask of the working points that are passed",
    "level": "tightest working point that is passed: 1 = VVVLoose, 2 = VVLoose, 3 = VLoose, up to 8 = VVTight",
}


@dataclass(frozen=True)
class SkimItem:
    """One chunk to skim.

    Attributes:
        branches: The branches to keep.
        samples: The samples for which the dropped events' cutflow is recorded, by the key of that cutflow. A tt̄
            dataset that is split by flavour has several.
        measured_stop: The file's entries before this index may be read by the b-tag measurement.
        unselected_stop: The file's entries before this index are all kept.
        part_path: The path of the part in the output directory.
        has_checkpoint: Whether an earlier run wrote that part.
    """

    chunk: Chunk
    conditions: SkimConditions
    branches: frozenset[str]
    samples: Mapping[str, Sample]
    measured_stop: int
    unselected_stop: int
    part_path: str
    has_checkpoint: bool = False


def _read_titles(item: SkimItem, root_file: reading.OpenFile) -> dict[str, str]:
    """Return the branches' titles. That of the tau ID states its encoding, which the kept events may not reveal."""
    file = item.chunk.file_metadata
    tree = root_file[file.tree_path]
    # Looking up an RNTuple's descriptions takes longer than reading its events.
    is_ttree = root_file.tree_paths[reading.strip_cycle(file.tree_path)] == "TTree"
    titles = {name: reading.get_title(tree, name) if is_ttree else "" for name in sorted(item.branches)}
    sources = file.branch_mapping.sources
    titles |= {sources[field].branches[0]: title for field, title in file.branch_mapping.titles.items()}
    if file.tau_id_encoding and (source := sources.get("Tau_id")):
        branch = source.branches[0]
        if encodings.infer_from_title(titles[branch]) != file.tau_id_encoding:
            titles[branch] = _TAU_ID_TITLES[file.tau_id_encoding]
    return titles


def _check_branch_types(item: SkimItem, arrays: Any) -> None:
    """Raise UserError for a branch that holds neither a number nor a list of numbers for each event."""
    for name in sorted(item.branches - item.chunk.file_metadata.branch_mapping.branches):
        if name not in arrays.fields or not parts.is_numeric(arrays[name]):
            raise UserError(
                f"{item.chunk.file_metadata.file.location}: branch {name} holds neither numbers nor lists of numbers, "
                "so it can't be written to a skim. Change skim.keep so that it does not match."
            )


@dataclass(frozen=True)
class SkimTask:
    """The function that executors call on each `SkimItem`.

    Attributes:
        processor: The channel's processor, with its corrections loaded. It must not blind, so that the dropped events'
            cutflow has every step.
        token_path: A file that the driver wrote in `output_directory`.
    """

    processor: ChannelProcessor
    output_directory: OutputDirectory
    token_path: str

    def __call__(self, item: SkimItem) -> PartSummary | BadFileError:
        if item.has_checkpoint:
            with suppress(parts.DamagedPartError, OutputError):
                return parts.decode_part(self.output_directory.read(item.part_path))[1]
        if not self.output_directory.exists(self.token_path):
            raise OutputError(
                f"a worker on {socket.gethostname()} can't reach the output directory "
                f"{self.output_directory.location}. Give a directory that the workers share, or a root:// URL, as "
                "--output."
            )
        try:
            branches, summary = self.skim_chunk(item)
        except BadFileError as error:
            if not self.processor.settings.skip_bad_files:
                raise
            return error
        self.output_directory.write(item.part_path, parts.encode_part(branches, summary))
        return summary

    def _compute_cutflow(self, item: SkimItem, dropped_events: EventView, sample: Sample) -> Cutflow:
        """Run the analysis on the dropped events, and raise UserError if it selects one under any shift."""
        output, _ = self.processor.process_chunk(dropped_events, sample)
        if any(histograms.sums.any() for histograms in (output.histograms, *output.other_histograms.values())):
            raise UserError(
                f"{item.chunk.file_metadata.file.location}: {type(self.processor).__name__} selects an event that the "
                f"skim drops. Lower the min_object_counts of channel '{item.conditions.channel}' to what it needs."
            )
        return output.cutflow

    def _select_rows(self, item: SkimItem, events: EventView) -> tuple[Integers, Integers]:
        """Return the indices in the chunk of the kept events, and those of the dropped ones."""
        is_kept = compute_skim_mask(
            self.processor,
            events,
            item.chunk.sample,
            item.conditions,
            available_branches=item.branches,
            measured_count=item.measured_stop - item.chunk.start,
        )
        is_kept[: max(item.unselected_stop - item.chunk.start, 0)] = True
        return np.flatnonzero(is_kept), np.flatnonzero(~is_kept)

    def skim_chunk(self, item: SkimItem) -> tuple[dict[str, FlatArray], PartSummary]:
        """Return the branches of the chunk's kept events, and its summary."""
        chunk = item.chunk
        file = chunk.file_metadata
        transfers = self.processor.settings.transfers
        arrays = read_chunk(chunk, transfers, item.branches)
        _check_branch_types(item, arrays)
        events = build_event_view(chunk, arrays, transfers)
        generator_weights = weights.compute_nominal_weights(events, replace(chunk.sample, scale=1.0))
        sampled_events = duplicates.build_chunk_records(events, chunk.sample, np.empty(0, np.int64)).sampled
        kept_rows, dropped_rows = self._select_rows(item, events)
        dropped_events = take_events(events, dropped_rows)
        dropped_weights = generator_weights[dropped_rows]
        kept_entries = kept_rows + chunk.start
        steps, counts = np.unique(
            kept_entries[kept_entries < item.measured_stop] // btag_steps.STEP_SIZE, return_counts=True
        )
        branches = {name: take_branch(events.read_branch(name), kept_rows) for name in sorted(item.branches)}
        return branches, PartSummary(
            kept_count=len(kept_rows),
            measured_counts=dict(zip(steps.tolist(), counts.tolist(), strict=True)),
            weight_sum=float(generator_weights.sum()),
            dropped_events=(len(dropped_rows), float(dropped_weights.sum()), float((dropped_weights**2).sum())),
            dropped_cutflows={
                key: self._compute_cutflow(item, dropped_events, sample) for key, sample in item.samples.items()
            },
            branch_types={name: parts.describe_type(branch) for name, branch in branches.items()},
            titles=reading.read_with_retries(file.file, file.uuid, transfers, partial(_read_titles, item)),
            sampled_events=base64.b64encode(sampled_events.tobytes()).decode(),
        )
