"""Combine the datasets with their files' metadata, and split them into chunks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from configs import documents
from configs.errors import BadFileError, UserError
from configs.names import to_directory_name
from configs.settings import Settings
from processors.corrections.optional_files import describe_omission
from processors.samples import normalisation
from processors.samples.dataset import Dataset
from processors.samples.file_metadata import FileMetadata
from processors.samples.sample import ResolvedMetadata, Sample
from processors.skims.record import iter_source_files
from tthcp.storage import digests, table_names
from tthcp.storage.event_store import CHECKPOINTS
from workflow.inputs import file_checks, reading, skim_checks, theory_measurement
from workflow.inputs.input_cache import InputCache

MAX_CHUNKS = 1_000_000
# The metadata that affects the tables only through `Sample.scale`.
_NORMALISATION_KEYS = ("xsec", "kfactor", "sum_of_weights")
# By dataset name, the metadata of each of its files, or the error if the file is skipped.
FilesByDataset = Mapping[str, Sequence[FileMetadata | BadFileError]]


@dataclass(frozen=True)
class Chunk:
    """The entries from `start` to `stop` of one file, which one task processes.

    Attributes:
        dataset: The dataset's name.
        table_names: The file names of the output tables, by kind. They sort in the order of the input, and change
            whenever a table's content could.
    """

    dataset: str
    sample: Sample
    file_metadata: FileMetadata
    start: int
    stop: int
    table_names: Mapping[str, str]

    @property
    def candidate_key(self) -> str:
        """The cache key of what is read from the file. The normalisation and cuts on stored columns don't change it."""
        return table_names.get_candidate_key(self.table_names[CHECKPOINTS])


def iter_entry_ranges(entry_count: int, step_size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of consecutive ranges that cover `entry_count` entries. An empty file has one range."""
    for start in range(0, max(entry_count, 1), step_size):
        yield start, min(start + step_size, entry_count)


@dataclass(frozen=True)
class DatasetPlan:
    """A dataset whose files are checked and whose normalisation is known.

    Attributes:
        files: The metadata of the readable files, by their index in the dataset list.
        skipped_files: The errors of the unreadable files.
        resolved_metadata: The metadata, with a numeric `sum_of_weights` and with `kfactor` included in `xsec`.
        notes: Remarks for the user.
    """

    dataset: Dataset
    files: Mapping[int, FileMetadata]
    skipped_files: tuple[BadFileError, ...]
    resolved_metadata: ResolvedMetadata
    sample: Sample
    notes: tuple[str, ...]

    @property
    def metadata(self) -> dict[str, Any]:
        """The set values of `resolved_metadata`, as JSON."""
        return self.resolved_metadata.model_dump(mode="json", exclude_none=True)

    @property
    def directory_name(self) -> str:
        """The name of the dataset's directories in the output."""
        return to_directory_name(self.dataset.name)

    @property
    def entry_count(self) -> int:
        """The number of events in the readable files."""
        return sum(file_metadata.entry_count for file_metadata in self.files.values())

    def split_into_chunks(
        self, chunk_size: int, candidate_digest: str, table_kinds: Sequence[str], derivation_digest: str = ""
    ) -> list[Chunk]:
        """Split the files into chunks. A dataset without events gets one, so that it has a table and histograms.

        Args:
            chunk_size: The maximum number of entries in a chunk.
            candidate_digest: A hash of all that determines a chunk's candidates, other than the file and the metadata.
            table_kinds: The kinds of table that each chunk writes.
            derivation_digest: A hash of all else that determines the tables, including the normalisation.
        """
        metadata = {key: value for key, value in self.metadata.items() if key not in _NORMALISATION_KEYS}
        dataset_digest = digests.compute_digest(candidate_digest, self.dataset.name, metadata)
        indexed_files = [(index, file) for index, file in self.files.items() if file.entry_count]
        if not indexed_files:
            indexed_files = list(self.files.items())[:1]
        dataset_chunks = []
        for index, file in indexed_files:
            input_digest = digests.compute_digest(
                dataset_digest, file.uuid, file.change_token, file.tree_path, file.entry_count
            )
            for start, stop in iter_entry_ranges(file.entry_count, chunk_size):
                chunk_digest = digests.compute_digest(input_digest, start, stop)
                checkpoint_name = table_names.build_checkpoint_name(index, start, chunk_digest, derivation_digest)
                tables = table_names.build_table_names(checkpoint_name, table_kinds)
                dataset_chunks.append(Chunk(self.dataset.name, self.sample, file, start, stop, tables))
        return dataset_chunks


def check_list(datasets: Sequence[Dataset], settings: Settings, cache: InputCache | None = None) -> None:
    """Check the dataset list without opening a file.

    Raises:
        UserError: If the metadata is incomplete or inconsistent.
        BadFileError: If a local file doesn't exist, unless it may be skipped or `cache` stands in for it.
    """
    _check_years(datasets, settings)
    normalisation.collect_generated_angles(datasets)
    for dataset in datasets:
        if dataset.metadata.isMC or dataset.metadata.cp:
            _require_cross_section(dataset)
        if dataset.metadata.isMC is False and dataset.metadata.cp:
            raise UserError(
                f"dataset '{dataset.name}' is collision data, so it can't have 'cp'. Remove one of the two."
            )
    file_checks.check_files_exist(datasets, settings, cache or InputCache())


def _check_years(datasets: Sequence[Dataset], settings: Settings) -> None:
    """Raise UserError if a missing `year` would put a dataset in an era of its own by default."""
    years = {str(dataset.metadata.year) for dataset in datasets if dataset.has_year}
    if not years or settings.is_given("era"):
        return
    for dataset in datasets:
        if not dataset.has_year and dataset.metadata.year not in years:
            raise UserError(
                f"dataset '{dataset.name}' has no 'year', but other datasets have ({', '.join(sorted(years))}). "
                "Add 'year' to its metadata, or name the era of such datasets with the setting 'era'."
            )


def _require_cross_section(dataset: Dataset) -> None:
    if dataset.metadata.xsec is None:
        raise UserError(
            f"dataset '{dataset.name}' is simulation with no cross section. Add 'xsec', in pb, to its metadata."
        )


def _check_duplicate_files(datasets: Sequence[Dataset], files_by_dataset: FilesByDataset) -> None:
    """Raise UserError if a file is listed twice for one simulated process, or twice among the collision data.

    Links, copies and URLs of a file share its UUID and content digest.
    """
    descriptions: dict[tuple[str | None, str, str, str], str] = {}
    for dataset in datasets:
        readable_files = (file for file in files_by_dataset[dataset.name] if isinstance(file, FileMetadata))
        for file in iter_source_files(readable_files):
            process = dataset.process if file.is_mc else None
            key = (process, file.uuid, file.content_digest, reading.strip_cycle(file.tree_path))
            description = f"{file.file.location} (dataset '{dataset.name}')"
            if key in descriptions:
                raise UserError(
                    f"one file is listed twice, as {descriptions[key]} and as {description}. Remove one of them."
                )
            descriptions[key] = description


def _describe_ignored_entries(datasets: Sequence[Dataset]) -> list[str]:
    """Return notes on the metadata keys and variations of the dataset lists that have no effect."""
    notes = []
    if keys := sorted({key for dataset in datasets for key in dataset.ignored_keys}):
        notes.append(f"ignored metadata keys in the dataset list: {', '.join(keys)}")
    if variations := sorted({name for dataset in datasets for name in dataset.unused_variations}):
        notes.append(f"only nominal samples are processed; ignored variations: {', '.join(variations)}")
    return notes


def _select_representative_files(files: Sequence[FileMetadata]) -> list[FileMetadata]:
    """Return the files whose branches characterise the dataset. An empty file may lack the generator's branches."""
    return [file for file in files if file.entry_count] or [max(files, key=lambda file: file.is_mc)]


def _detect_simulation(files: Sequence[FileMetadata]) -> bool:
    """Return whether `files` are simulation, or raise UserError if only some of them are."""
    location_by_is_mc = {file.is_mc: file.file.location for file in _select_representative_files(files)}
    if len(location_by_is_mc) > 1:
        raise UserError(
            f"{location_by_is_mc[True]} is simulation and {location_by_is_mc[False]} is collision data. "
            "Put them in separate datasets."
        )
    return next(iter(location_by_is_mc))


def _check_matrix_element(
    dataset: Dataset, files: Sequence[FileMetadata], settings: Settings, cache: InputCache
) -> bool:
    """Check a matrix-element dataset's first events, unless `cache` has the result. Return `zero_is_gluon`."""
    cp = dataset.metadata.cp
    assert cp is not None
    assert cp.matrix_element is not None
    file_identities = [(file.uuid, file.change_token, file.tree_path) for file in files]
    key = digests.compute_digest("first events", file_identities, cp, settings.branches)
    if cache.has_measurement(key):
        return bool(cache.get_measurement(key))
    # The import is slow, and only these datasets need it.
    from workflow.inputs.matrix_element_checks import check_first_events

    zero_is_gluon, is_complete = check_first_events(
        dataset.name, files, angle=cp.angle, options=cp.matrix_element, transfers=settings.transfers
    )
    if is_complete:
        cache.set_measurement(key, zero_is_gluon)
    return zero_is_gluon


def _resolve_metadata(
    dataset: Dataset,
    files: Sequence[FileMetadata],
    settings: Settings,
    *,
    skipped_count: int,
    generated_angles: list[float] | None,
    cache: InputCache,
) -> tuple[ResolvedMetadata, list[str]]:
    """Return the dataset's metadata with the values that its files determine, and notes on its normalisation."""
    metadata = dataset.metadata
    is_mc = _detect_simulation(files)
    notes = []
    xsec = metadata.xsec
    kfactor = metadata.kfactor
    sum_of_weights = metadata.sum_of_weights
    if dataset.from_command_line:
        weighting = "weights are the generator's" if is_mc else "each event counts 1"
        notes.append(f"not normalised or corrected: {weighting}")
    elif is_mc:
        _require_cross_section(dataset)
        result = normalisation.compute_normalisation(
            dataset, list(iter_source_files(files)), skipped_count=skipped_count
        )
        sum_of_weights = result.sum_of_weights
        notes += result.notes
        xsec = metadata.scaled_xsec
        kfactor = None
        if metadata.kfactor not in (None, 1):
            notes.append(f"xsec is multiplied by kfactor {metadata.kfactor:g}, to {xsec:g} pb")
    has_truth = None
    zero_is_gluon = None
    if metadata.cp:
        has_truth = any("GenPart_pdgId" in file.branch_mapping.sources for file in _select_representative_files(files))
    if metadata.cp and metadata.cp.matrix_element:
        zero_is_gluon = _check_matrix_element(dataset, files, settings, cache)
    sample = Sample.from_unresolved_metadata(metadata, settings, default_is_mc=is_mc)
    measurement = theory_measurement.measure_dataset(dataset, files, sample, settings, cache)
    notes += theory_measurement.iter_notes(files, measurement)
    values = dict(
        metadata,
        process=dataset.process,
        isMC=is_mc,
        xsec=xsec,
        kfactor=kfactor,
        sum_of_weights=sum_of_weights,
        process_angles=generated_angles,
        has_truth=has_truth,
        zero_is_gluon=zero_is_gluon,
        generator_measurement=measurement,
    )
    return documents.validate_document(ResolvedMetadata, values, f"dataset '{dataset.name}'"), notes


def _build_dataset_plan(
    dataset: Dataset,
    results: Sequence[FileMetadata | BadFileError],
    generated_angles: list[float] | None,
    settings: Settings,
    cache: InputCache,
) -> DatasetPlan:
    """Return the plan of one dataset. `results` holds the metadata or the read error of each of its files."""
    files = {index: result for index, result in enumerate(results) if isinstance(result, FileMetadata)}
    errors = tuple(result for result in results if isinstance(result, BadFileError))
    if not files:
        raise UserError(f"no file of dataset '{dataset.name}' can be read. {errors[0].location}: {errors[0].reason}.")
    skims = [record for file in files.values() for record in file.skims]
    errors += tuple(BadFileError(*item) for record in skims for item in record.skipped_files.items())
    metadata, notes = _resolve_metadata(
        dataset,
        list(files.values()),
        settings,
        skipped_count=len(errors),
        generated_angles=generated_angles,
        cache=cache,
    )
    sample = Sample.from_resolved_metadata(dataset.name, metadata, settings, default_is_mc=bool(metadata.isMC))
    skim_checks.check_skims(dataset.name, files.values(), sample, settings)
    notes += [describe_omission(settings, sample.era, name) for name in sample.omitted_corrections]
    notes += dict.fromkeys(note for file in files.values() for note in file.notes)
    if dataset.extensions:
        notes.append(f"includes {', '.join(dataset.extensions)}: a sample and its extensions are normalised together")
    if errors:
        consequence = "normalised to the rest" if sample.is_mc else "THE DATA ARE INCOMPLETE"
        notes.append(f"{len(errors)} file(s) skipped; {consequence}")
    return DatasetPlan(
        dataset=dataset,
        files=files,
        skipped_files=errors,
        resolved_metadata=metadata,
        sample=sample,
        notes=tuple(notes),
    )


def build_plans(
    datasets: Sequence[Dataset], files_by_dataset: FilesByDataset, settings: Settings, cache: InputCache | None = None
) -> list[DatasetPlan]:
    """Check the datasets' files against each other, and compute each dataset's normalisation.

    Args:
        datasets: The datasets, after `stitching.resolve_dataset_metadata`.
        files_by_dataset: The results of `preprocess.read_file_metadata`, in the order of each dataset's files.
        settings: The analysis settings.
        cache: Stores the check of a matrix-element dataset's first events, which otherwise opens its files.

    Returns:
        One plan for each dataset, in order. The first also holds the notes on the whole list.

    Raises:
        UserError: If a file is listed twice, or a dataset has no readable file or can't be normalised.
    """
    _check_duplicate_files(datasets, files_by_dataset)
    angles_by_signal = normalisation.collect_generated_angles(datasets)
    cache = cache or InputCache()
    plans = []
    for dataset in datasets:
        generated_angles = angles_by_signal.get((dataset.process, dataset.metadata.year))
        plans.append(_build_dataset_plan(dataset, files_by_dataset[dataset.name], generated_angles, settings, cache))
    normalisation.check_shared_runs([(plan.dataset, list(iter_source_files(plan.files.values()))) for plan in plans])
    if notes := _describe_ignored_entries(datasets):
        plans[0] = replace(plans[0], notes=(*plans[0].notes, *notes))
    return plans
