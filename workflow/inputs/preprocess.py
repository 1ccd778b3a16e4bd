"""Read each input file's metadata and check its branches, before any event is processed."""

import json
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from configs.errors import BadFileError, UserError
from configs.metadata import CPMetadata, DatasetMetadata, IdEncoding
from configs.settings import Settings
from configs.transfers import TransferSettings
from processors.channels import CHANNELS, Channel
from processors.corrections import theory
from processors.events import encodings, formats
from processors.events.format_sources import (
    LEPTON_VETO_BIT,
    LEPTON_VETO_FIELDS,
    NANOAOD_SOURCES,
    TIGHT_ID_BIT,
    has_raw_met,
)
from processors.samples import run_ranges
from processors.samples.dataset import InputFile
from processors.samples.file_metadata import FileMetadata, RunsTotals
from processors.samples.sample import Sample
from workflow.inputs import era_detection, reading, runs_tree, skim_checks, taggers
from workflow.inputs.file_record import FileIdentity, FileRecord, TreeQueries, read_local_status

# The numbers of entries in one read.
_WEIGHT_STEP_SIZE = 2_000_000
_TAU_ID_STEP_SIZE = 20_000

# A file, its dataset's metadata, and the file's earlier record if there is one.
type RecordRequest = tuple[InputFile, DatasetMetadata, FileRecord | None]


def _sum_stored_weights(tree: Any, branch: str) -> float:
    batches = reading.iter_flat_values(tree, branch, _WEIGHT_STEP_SIZE)
    return math.fsum(weights.astype(np.float64).sum() for weights in batches)


def read_run_numbers(tree: Any) -> list[int]:
    """Return the distinct values of the branch `run`, in ascending order."""
    batches = reading.iter_flat_values(tree, "run", _WEIGHT_STEP_SIZE)
    return sorted({int(run) for runs in batches for run in np.unique(runs)})


def _detect_tau_id_encoding(tree: Any, branch_names: Collection[str], branch: str, location: str) -> IdEncoding:
    """Return the encoding by the branch's title, or else by its name, its values or the NanoAOD version."""
    if encoding := encodings.infer_from_title(reading.get_title(tree, branch)) or encodings.infer_from_name(branch):
        return encoding
    distinct_values = np.empty(0)
    for values in reading.iter_flat_values(tree, branch, _TAU_ID_STEP_SIZE):
        distinct_values = np.union1d(distinct_values, values)
        if encoding := encodings.infer_from_values(distinct_values):
            return encoding
    encoding = encodings.infer_from_version(branch_names)
    # This raises UserError if the levels depend on an encoding that is still unknown.
    encodings.decode_tau_id(location, branch, encoding, distinct_values)
    return encoding or "level"


def _check_factor_count(tree: Any, branch: str, cp: CPMetadata, location: str) -> None:
    """Raise UserError if the first event's reweighting factors don't match `cp`. Processing checks the others."""
    key = "points" if cp.points else "angles"
    expected_count = len(cp.points or cp.angles)
    factors = reading.read_arrays(tree, {branch}, 0, 1)[branch]
    if factors.ndim == 1:
        raise UserError(f"{location}: branch {branch} must hold a list for each event. Choose another branch.")
    if len(factors[0]) != expected_count:
        raise UserError(
            f"{location}: branch {branch} holds {len(factors[0])} factors, but cp.{key} lists {expected_count}. "
            "List one for each."
        )


def _computes_jet_id(branch_mapping: formats.BranchMapping) -> bool:
    return len(branch_mapping.sources["Jet_id"].branches) > 1


def _check_jet_id(branch_mapping: formats.BranchMapping, location: str, channel: Channel, settings: Settings) -> None:
    """Raise UserError if the selection requires a jet ID bit that can't be computed from the constituents."""
    if not _computes_jet_id(branch_mapping):
        return
    has_lepton_veto = set(LEPTON_VETO_FIELDS) <= set(branch_mapping.sources["Jet_id"].branches)
    computed_bits = TIGHT_ID_BIT | LEPTON_VETO_BIT if has_lepton_veto else TIGHT_ID_BIT
    if settings.select_channel(channel.name).analysis.selection.jet.id & ~computed_bits:
        raise UserError(
            f"{location} has no Jet_jetId, and its branches give only the bits {computed_bits} of the jet ID. "
            f"Set {channel.name}.selection.jet.id={TIGHT_ID_BIT}."
        )


def resolve_branch_mapping(
    tree: Any, branch_names: Collection[str], *, location: str, channel: Channel, settings: Settings, sample: Sample
) -> tuple[formats.BranchMapping, IdEncoding | None]:
    """Find the branches from which a file's fields are read, and check their contents.

    Args:
        tree: The file's event tree.
        branch_names: The names of its branches.
        location: The file's name, for error messages.
        channel: The channel, which determines the required fields together with `settings` and `sample`.

    Returns:
        The branch mapping, and the encoding of the tau ID if it is known.

    Raises:
        UserError: If a required branch is missing or unusable.
    """
    if reading.count_entries(tree) == 0:
        return channel.resolve_branches(settings, sample, location, branch_names, is_empty=True), None
    resolve_branches = partial(channel.resolve_branches, settings, file=location, available=branch_names)
    branch_mapping, encoding = _resolve_and_check_branches(
        TreeQueries(tree, {}), branch_names, location, resolve_branches, settings, sample
    )
    _check_jet_id(branch_mapping, location, channel, settings)
    return branch_mapping, encoding


def _resolve_and_check_branches(
    queries: TreeQueries,
    branch_names: Collection[str],
    location: str,
    resolve_branches: Callable[[Sample], formats.BranchMapping],
    settings: Settings,
    sample: Sample,
) -> tuple[formats.BranchMapping, IdEncoding | None]:
    """Map and check the branches of a tree with entries, which is read only through `queries`."""

    def check_tagger(branch: str) -> None:
        bit = settings.delphes.b_tag_bit
        queries.run_query(
            f"tagger {branch} {bit}",
            lambda tree: taggers.check_tagger(tree, branch_names, branch=branch, location=location, delphes_bit=bit),
        )

    if formats.detect_format(branch_names) == "NanoAOD" and "Jet_pt" in branch_names:
        check_tagger(settings.branches.get("Jet_btag", settings.eras[sample.era].chosen_tagger.branch))
    if not sample.is_mc and settings.eras[sample.era].runs and "run" in branch_names:
        runs = json.loads(queries.run_query("runs", read_run_numbers))
        run_ranges.check_runs(runs, sample.era, settings, location)
    branch_mapping = resolve_branches(sample)
    encoding = sample.tau_id_encoding
    if branch_mapping.format == "Delphes":
        check_tagger(branch_mapping.sources["Jet_btag"].branches[0])
    elif "Tau_id" in branch_mapping.sources and encoding is None:
        tau_branch = branch_mapping.sources["Tau_id"].branches[0]
        detect_encoding = partial(
            _detect_tau_id_encoding, branch_names=branch_names, branch=tau_branch, location=location
        )
        encoding = "bitmask" if queries.run_query(f"encoding {tau_branch}", detect_encoding) == "bitmask" else "level"
        branch_mapping = resolve_branches(replace(sample, tau_id_encoding=encoding))
    if (cp := sample.cp) and cp.weights:
        factor_branch = branch_mapping.sources[cp.weights].branches[0]
        queries.run_query(
            f"factors {factor_branch} {len(cp.points or cp.angles)}",
            partial(_check_factor_count, branch=factor_branch, cp=cp, location=location),
        )
    titles = {}
    for field in filter(branch_mapping.sources.__contains__, theory.TITLED_FIELDS):
        branch = branch_mapping.sources[field].branches[0]
        titles[field] = queries.run_query(f"title {branch}", partial(reading.get_title, branch=branch))
    return replace(branch_mapping, titles=titles), encoding


def describe_substitutions(
    branch_mapping: formats.BranchMapping, channel: Channel, settings: Settings
) -> Iterator[str]:
    """Yield a note on each way in which a file's branches make the selection differ from the default."""
    tau_source = branch_mapping.sources.get("Tau_id")
    if tau_source is None:
        tau_cuts = getattr(settings.select_channel(channel.name).analysis.selection, "tau", None)
        if tau_cuts is not None and tau_cuts.veto:
            yield "it has no taus, so there is no tau veto"
    elif branch_mapping.format == "NanoAOD" and tau_source.branches != NANOAOD_SOURCES["Tau_id"][0].branches:
        yield f"taus are identified by {tau_source.branches[0]}"
    if _computes_jet_id(branch_mapping):
        yield "the tight jet ID is computed from the jets' constituents"
    if "Jet_rawFactor" in branch_mapping.sources and not has_raw_met(branch_mapping.sources):
        yield "the change of the jet energy scale is added to the stored MET, which is not rebuilt from the raw MET"


def _detect_simulation(
    metadata: DatasetMetadata, branch_names: Collection[str], runs: RunsTotals, *, is_empty: bool, location: str
) -> bool:
    """Return `metadata.isMC` if it is set, and otherwise whether the file has generator information."""
    if metadata.isMC is not None:
        return metadata.isMC
    has_mc_metadata = bool(metadata.xsec or metadata.cp)
    if formats.is_simulation(branch_names):
        return True
    if is_empty:
        # An empty file may lack the generator's branches.
        return runs.weight_sum is not None or has_mc_metadata
    if has_mc_metadata:
        raise UserError(f"{location} has no branch genWeight. If it is collision data, set isMC to false.")
    return False


class _BranchResolution(NamedTuple):
    """The outcome of the branch checks, which files with equal branches and query results share."""

    branch_mapping: formats.BranchMapping
    tau_id_encoding: IdEncoding | None
    notes: tuple[str, ...]


class MetadataBuilder:
    """Checks files' records against a channel's settings. Each distinct set of branches is resolved once."""

    def __init__(self, channel_name: str, settings: Settings) -> None:
        self._channel = CHANNELS[channel_name]
        self._settings = settings
        self._resolutions: dict[Hashable, _BranchResolution] = {}
        self._branch_mappings: dict[tuple[Sample, frozenset[str]], formats.BranchMapping] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # The channel holds lambdas, so a worker builds its own instance.
        return MetadataBuilder, (self._channel.name, self._settings)

    def _resolve_branches(
        self, location: str, metadata: DatasetMetadata, record: FileRecord, queries: TreeQueries, *, is_mc: bool
    ) -> _BranchResolution:
        sample = Sample.from_unresolved_metadata(metadata, self._settings, default_is_mc=is_mc)
        if record.entry_count == 0:
            branch_mapping = self._channel.resolve_branches(
                self._settings, sample, location, record.branch_names, is_empty=True
            )
            # A skim without events has the notes of the files that it was made from.
            has_notes = bool(record.skim_records) and branch_mapping.branches <= record.branch_names
            skim_notes = describe_substitutions(branch_mapping, self._channel, self._settings) if has_notes else ()
            return _BranchResolution(branch_mapping, None, tuple(skim_notes))

        def resolve_branches(sample: Sample) -> formats.BranchMapping:
            key = (sample, record.branch_names)
            if key not in self._branch_mappings:
                mapping = self._channel.resolve_branches(self._settings, sample, location, record.branch_names)
                _check_jet_id(mapping, location, self._channel, self._settings)
                self._branch_mappings[key] = mapping
            return self._branch_mappings[key]

        branch_mapping, encoding = _resolve_and_check_branches(
            queries, record.branch_names, location, resolve_branches, self._settings, sample
        )
        notes = tuple(describe_substitutions(branch_mapping, self._channel, self._settings))
        return _BranchResolution(branch_mapping, encoding, notes)

    def build_metadata(
        self, file: InputFile, metadata: DatasetMetadata, record: FileRecord, tree: Any | None = None
    ) -> tuple[FileMetadata, FileRecord]:
        """Return a file's metadata, and its record with the results of the queries that were run on `tree`.

        Raises:
            MissingQueryResultError: If `tree` is None, and `record` lacks a result that the checks need.
            UserError: If a required branch is missing or unusable.
        """
        is_empty = record.entry_count == 0
        is_mc = _detect_simulation(
            metadata, record.branch_names, record.runs, is_empty=is_empty, location=file.location
        )
        skims = skim_checks.decode_records(record.skim_records, file.location, record.entry_count)
        if skims:
            skim_checks.check_dropped_branches(
                skims,
                record.branch_names,
                location=file.location,
                channel=self._channel,
                settings=self._settings,
                sample=Sample.from_unresolved_metadata(metadata, self._settings, default_is_mc=is_mc),
            )
        queries = TreeQueries(tree, record.query_results)
        key = (metadata, record.branch_names, is_empty, is_mc, tuple(record.query_results.items()))
        resolution = self._resolutions.get(key) if tree is None else None
        if resolution is None:
            resolution = self._resolve_branches(file.location, metadata, record, queries, is_mc=is_mc)
        branch_mapping, encoding, notes = resolution
        if is_mc and not metadata.uncorrected:
            era_name = self._settings.resolve_era_name(metadata.year)
            era = self._settings.eras[era_name]
            branch_names = (
                record.branch_names.union(*(skim.dropped_branches for skim in skims)) if skims else record.branch_names
            )
            notes += tuple(era_detection.iter_era_conflicts(file.location, branch_names, era, era_name))
        weight_sums = TreeQueries(tree, record.stored_weight_sums)
        stored_weight_sum = None
        if is_mc and metadata.sum_of_weights == "events":
            branch = branch_mapping.sources["genWeight"].branches[0]
            stored_weight_sum = float(weight_sums.run_query(branch, partial(_sum_stored_weights, branch=branch)))
        file_metadata = FileMetadata(
            file=replace(file, size=record.identity.size),
            tree_path=record.tree_path,
            uuid=record.identity.uuid,
            change_token=record.identity.change_token,
            entry_count=record.entry_count,
            is_mc=is_mc,
            branch_mapping=branch_mapping,
            runs=record.runs,
            stored_weight_sum=stored_weight_sum,
            has_pileup="Pileup_nTrueInt" in record.branch_names,
            notes=notes,
            content_digest=record.identity.content_digest,
            tau_id_encoding=encoding,
            skims=skims,
        )
        if tree is None:
            self._resolutions[key] = resolution
            return file_metadata, record
        return file_metadata, replace(record, query_results=queries.results, stored_weight_sums=weight_sums.results)


def read_identity(root_file: reading.OpenFile) -> FileIdentity:
    """Return the identity of an open file, without reading any tree."""
    status = read_local_status(root_file.location)
    modification_time = status.modification_time if status else None
    return FileIdentity(root_file.uuid, root_file.size, root_file.compute_content_digest(), modification_time)


def _read_file(
    builder: MetadataBuilder, transfers: TransferSettings, request: RecordRequest
) -> tuple[FileMetadata, FileRecord]:
    """Open one file, and return its metadata and its record. An unchanged file keeps its earlier query results."""
    file, metadata, earlier_record = request
    status = read_local_status(file.location)

    def read_open_file(root_file: reading.OpenFile) -> tuple[FileMetadata, FileRecord]:
        tree_path = reading.find_event_tree(root_file, file)
        tree = root_file[tree_path]
        identity = read_identity(root_file)
        if earlier_record is not None and earlier_record.identity == identity:
            return builder.build_metadata(file, metadata, replace(earlier_record, status=status), tree)
        record = FileRecord(
            identity=identity,
            status=status,
            tree_path=tree_path,
            entry_count=reading.count_entries(tree),
            branch_names=reading.list_branches(tree),
            runs=runs_tree.read_totals(root_file, tree_path),
            skim_records=skim_checks.read_record_texts(root_file),
        )
        return builder.build_metadata(file, metadata, record, tree)

    return reading.read_with_retries(file, None, transfers, read_open_file)


def read_records(
    builder: MetadataBuilder, transfers: TransferSettings, requests: Sequence[RecordRequest]
) -> list[FileRecord | BadFileError]:
    """Open and check each file of `requests`, and return its record or its read error. This is a worker's task.

    Raises:
        UserError: If a required branch is missing or unusable.
    """
    records: list[FileRecord | BadFileError] = []
    for request in requests:
        try:
            records.append(_read_file(builder, transfers, request)[1])
        except BadFileError as error:
            records.append(error)
    return records


def read_file_metadata(
    channel_name: str, settings: Settings, item: tuple[InputFile, DatasetMetadata]
) -> FileMetadata | BadFileError:
    """Open one file, check its branches and read its metadata.

    Args:
        channel_name: The channel that will process the file.
        settings: The analysis settings.
        item: The file and its dataset's metadata, as one argument so that an executor can map over them.

    Returns:
        The file's metadata or, if it is unreadable and `settings.skip_bad_files` is set, the error.

    Raises:
        BadFile: If the file is unreadable, and may not be skipped.
        UserError: If a required branch is missing or unusable.
    """
    try:
        return _read_file(MetadataBuilder(channel_name, settings), settings.transfers, (*item, None))[0]
    except BadFileError as error:
        if settings.skip_bad_files:
            return error
        raise
