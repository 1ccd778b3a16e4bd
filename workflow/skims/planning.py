"""Plan the skim of each dataset: its chunks, and the files into which their parts are merged."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

from configs.errors import UserError
from configs.names import to_directory_name
from processors.base import ChannelProcessor
from processors.samples.file_metadata import FileMetadata
from processors.samples.sample import Sample
from processors.skims import conditions
from processors.skims.conditions import SkimConditions
from processors.skims.record import SkimRecord, SkimSource
from tthcp.storage import digests
from tthcp.storage.chunk_metadata import Cutflow
from workflow.inputs import btag_steps
from workflow.inputs.chunk_sizes import MIN_CHUNK_SIZE
from workflow.inputs.matrix_element_checks import MAX_CHECKED_EVENTS
from workflow.inputs.plan import Chunk, DatasetPlan, iter_entry_ranges
from workflow.run import Run
from workflow.skims import branches, cutflows
from workflow.skims.chunk_task import SkimItem
from workflow.skims.merging import MergeItem
from workflow.skims.parts import PartSummary

_CODE_MODULES = ("workflow.skims.chunk_task", "workflow.skims.merging")


@dataclass(frozen=True)
class InputPlan:
    """One input file, its branches, and its chunks. A file without events has no chunks."""

    file: FileMetadata
    branch_names: frozenset[str]
    items: Sequence[SkimItem]


@dataclass(frozen=True)
class SkimPlan:
    """The skim of one dataset as its list names it.

    Attributes:
        plans: The plans of that dataset, of which a tt̄ dataset has one for each flavour.
        conditions: The conditions of its first file.
        key: A digest of all that decides the content of the skim's files.
    """

    name: str
    plans: Sequence[DatasetPlan]
    conditions: SkimConditions
    inputs: Sequence[InputPlan]
    key: str

    @property
    def items(self) -> list[SkimItem]:
        """The chunks of all input files, in order."""
        return [item for input_plan in self.inputs for item in input_plan.items]


def _get_listed_name(plan: DatasetPlan) -> str:
    """Return the name that a dataset had in its list, before the split by flavour."""
    metadata = plan.dataset.metadata
    suffix = f"_{metadata.tt_flavour}" if metadata.ttbar == "inclusive" else ""
    return plan.dataset.name.removesuffix(suffix)


def describe_listed_metadata(plan: DatasetPlan, *, is_era_given: bool) -> dict[str, Any]:
    """Return a dataset's metadata without the values that are derived from the whole dataset list."""
    metadata = plan.dataset.metadata
    derived_keys = {"streams", "tt_flavour", "process"} if metadata.ttbar else {"streams"}
    derived_keys.add("omitted_corrections")
    if not (plan.dataset.has_year or is_era_given):
        derived_keys.add("year")
    # A skim without events may lack the branches that tell simulation from collision data.
    values = metadata.model_dump(mode="json", exclude=derived_keys, exclude_defaults=True)
    return values | {"isMC": plan.sample.is_mc}


def _describe_skim(run: Run, sample: Sample, file: FileMetadata) -> SkimConditions:
    """Return the skim's conditions, which are those of the analysis with every trigger and with `skim.b_jets`."""
    analysis = conditions.describe_analysis(run.channel, run.settings, sample, file.branch_mapping)
    b_jet_count = run.settings.skim.b_jets
    if b_jet_count > analysis.min_counts.b_jets:
        raise UserError(
            f"skim.b_jets is {b_jet_count}, but a region of {run.channel.name} accepts {analysis.min_counts.b_jets} "
            "b jets. Lower skim.b_jets."
        )
    streams = run.settings.get_era(sample.era).streams.values() if sample.streams else ()
    return replace(
        analysis,
        # With a cut on b jets, the entry count of collision data would be close to the count in the signal region.
        min_counts=replace(analysis.min_counts, b_jets=b_jet_count if sample.is_mc else 0),
        triggers=tuple(dict.fromkeys(path for stream in streams for path in stream.triggers)),
    )


def _iter_shared_files(plans: Sequence[DatasetPlan]) -> Iterator[FileMetadata]:
    """Yield each file of a tt̄ sample's `plans` with the fields of all, since a factor may apply to only one."""
    for input_file, file in plans[0].files.items():
        sources = dict(file.branch_mapping.sources)
        for plan in plans[1:]:
            sources |= plan.files.get(input_file, file).branch_mapping.sources
        yield replace(file, branch_mapping=replace(file.branch_mapping, sources=sources))


def _plan_dataset(
    run: Run,
    processor: ChannelProcessor,
    name: str,
    plans: Sequence[DatasetPlan],
    samples: Mapping[str, Sample],
    *,
    traced_branches: frozenset[str],
    parts_path: str,
) -> SkimPlan:
    samples_by_key = {
        cutflows.compute_cutflow_key(run.settings, plan): replace(samples[plan.dataset.name], scale=1.0)
        for plan in plans
    }
    sample = next(iter(samples_by_key.values()))
    files = list(_iter_shared_files(plans))
    measured_stops = {}
    if processor.get_corrections(sample).b_tagging is not None:
        measured_stops = {id(step.file): step.stop for step in btag_steps.iter_steps(files)}
    # The check of a matrix-element dataset needs its first events before any selection.
    unselected_count = MAX_CHECKED_EVENTS if sample.cp and sample.cp.matrix_element else 0
    dataset_key = digests.compute_digest(name, list(samples_by_key), digests.compute_code_digest(*_CODE_MODULES))
    shared: dict[Any, tuple[SkimConditions, frozenset[str], str]] = {}
    inputs = []
    file_keys = []
    for file in files:
        branch_names = get_branch_names(run, file)
        required = file.branch_mapping.branches
        if (branch_names, required) not in shared:
            skim_conditions = _describe_skim(run, sample, file)
            kept = branches.select_branches(processor, sample.era, required | traced_branches, branch_names)
            shared[branch_names, required] = (
                skim_conditions,
                kept,
                digests.compute_digest(dataset_key, asdict(skim_conditions), sorted(kept)),
            )
        skim_conditions, kept, shared_key = shared[branch_names, required]
        measured_stop = measured_stops.get(id(file), 0)
        file_key = digests.compute_digest(
            shared_key, file.uuid, file.change_token, file.tree_path, measured_stop, unselected_count
        )
        items = [
            SkimItem(
                chunk=Chunk(plans[0].dataset.name, sample, file, start, stop, table_names={}),
                conditions=skim_conditions,
                branches=kept,
                samples=samples_by_key,
                measured_stop=measured_stop,
                unselected_stop=unselected_count,
                part_path=f"{parts_path}/{file_key}-{start}-{stop}.parquet",
            )
            for start, stop in iter_entry_ranges(file.entry_count, run.chunksize or MIN_CHUNK_SIZE)
            if stop > start
        ]
        inputs.append(InputPlan(file, branch_names, items))
        file_keys.append((file_key, file.stored_weight_sum))
        unselected_count = max(unselected_count - file.entry_count, 0)
    skipped_files = [error.location for error in plans[0].skipped_files]
    key = digests.compute_digest(file_keys, skipped_files, run.settings.skim.events_per_file)
    return SkimPlan(name, plans, next(iter(shared.values()))[0], inputs, key)


def get_branch_names(run: Run, file: FileMetadata) -> frozenset[str]:
    """Return the branches of a file that the run has checked."""
    record = run.input_cache.get_record(file.file)
    assert record is not None
    return record.branch_names


def plan_skims(
    run: Run, processor: ChannelProcessor, plans: Sequence[DatasetPlan], chunks: Sequence[Chunk], parts_path: str
) -> list[SkimPlan]:
    """Return the plan of each listed dataset.

    Args:
        run: The run.
        processor: The channel's processor.
        plans: The datasets after the split by flavour.
        chunks: Their chunks, whose samples have the b-tag measurement.
        parts_path: The path in the output directory under which parts are written.
    """
    samples = {chunk.dataset: chunk.sample for chunk in chunks}
    traced_branches = branches.trace_branches(processor, chunks)
    return [
        _plan_dataset(
            run, processor, name, list(group), samples, traced_branches=traced_branches, parts_path=parts_path
        )
        for name, group in groupby(plans, _get_listed_name)
    ]


def _describe_source(input_plan: InputPlan, summaries: Sequence[PartSummary]) -> SkimSource:
    file = input_plan.file
    measured_counts = sum((Counter(summary.measured_counts) for summary in summaries), Counter[int]())
    measured_stop = input_plan.items[0].measured_stop if input_plan.items else 0
    stored_weight_sum = file.stored_weight_sum
    if stored_weight_sum is None and file.is_mc:
        stored_weight_sum = math.fsum(summary.weight_sum for summary in summaries)
    return SkimSource(
        location=file.file.location,
        tree_path=file.tree_path,
        uuid=file.uuid,
        change_token=file.change_token,
        content_digest=file.content_digest,
        entry_count=file.entry_count,
        runs=file.runs,
        stored_weight_sum=stored_weight_sum,
        kept_count=sum(summary.kept_count for summary in summaries),
        measured_counts=tuple(measured_counts[step] for step in range(math.ceil(measured_stop / btag_steps.STEP_SIZE))),
    )


def _group_inputs(
    inputs: Sequence[InputPlan], summaries: Mapping[str, PartSummary], events_per_file: int
) -> Iterator[list[InputPlan]]:
    """Yield consecutive input files that share a skim file. They have the same branches, types and conditions."""
    group: list[InputPlan] = []
    group_schema = None
    event_count = 0
    for input_plan in inputs:
        if input_plan.items:
            first_item = input_plan.items[0]
            branch_types = summaries[first_item.part_path].branch_types
            file = input_plan.file
            schema = (branch_types, first_item.conditions, file.tau_id_encoding, file.branch_mapping.titles)
            if group_schema is not None and (schema != group_schema or event_count >= events_per_file):
                yield group
                group = []
                event_count = 0
            group_schema = schema
        group.append(input_plan)
        event_count += sum(summaries[item.part_path].kept_count for item in input_plan.items)
    yield group


def plan_merges(
    skim_plan: SkimPlan, summaries: Mapping[str, PartSummary], *, skim_path: str, events_per_file: int
) -> list[MergeItem]:
    """Return the files to write under `skim_path`, given the summary of each part by its path."""
    merges = []
    for index, group in enumerate(_group_inputs(skim_plan.inputs, summaries, events_per_file)):
        items = [item for input_plan in group for item in input_plan.items]
        group_summaries = [summaries[item.part_path] for item in items]
        dropped_events = [Cutflow({"read": summary.dropped_events}) for summary in group_summaries]
        skipped_files = skim_plan.plans[0].skipped_files if index == 0 else ()
        record = SkimRecord(
            conditions=items[0].conditions if items else skim_plan.conditions,
            sources=tuple(
                _describe_source(input_plan, [summaries[item.part_path] for item in input_plan.items])
                for input_plan in group
            ),
            skipped_files={error.location: error.reason for error in skipped_files},
            dropped_branches=tuple(
                sorted({name for input_plan in group if input_plan.items for name in input_plan.branch_names})
            ),
            dropped_events=cutflows.add_cutflows([Cutflow({"read": (0, 0.0, 0.0)}), *dropped_events]).steps["read"],
            dropped_cutflows={
                key: cutflows.add_cutflows(summary.dropped_cutflows[key] for summary in group_summaries)
                for key in (items[0].samples if items else ())
            },
            generator_measurement=skim_plan.plans[0].resolved_metadata.generator_measurement,
        )
        merges.append(
            MergeItem(
                path=f"{skim_path}/{to_directory_name(skim_plan.name)}/{index:04d}-{skim_plan.key}.root",
                part_paths=[item.part_path for item in items],
                input_files=[input_plan.file for input_plan in group],
                record=record,
                branch_types=group_summaries[0].branch_types if items else {"event": "uint64"},
                titles=group_summaries[0].titles if items else {},
            )
        )
    return merges
