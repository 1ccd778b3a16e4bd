"""Parse and merge the dataset lists that users write."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from configs import documents
from configs.errors import UserError
from configs.layers import merge_mappings
from configs.metadata import DatasetMetadata
from processors.channels import CHANNELS
from processors.samples.dataset import Dataset, InputFile
from workflow.inputs import das_names, extensions, file_names, fileset_formats
from workflow.inputs.input_cache import InputCache

# The keys of a list's entry that describe its files. They are not reported as ignored.
_STRUCTURAL_KEYS = {"files", "metadata", "treename", "form", "compressed_form", "unused_variations"}


@dataclass(frozen=True)
class _ListEntry:
    """One dataset of one or more lists, before its metadata is validated."""

    source: str
    files: tuple[InputFile, ...]
    metadata: dict[str, Any]
    ignored_keys: frozenset[str]
    unused_variations: frozenset[str]


@dataclass(frozen=True)
class _DatasetVariation:
    """A dataset, and the name of the systematic variation that it belongs to."""

    dataset: Dataset
    variation: str

    @property
    def is_nominal(self) -> bool:
        return self.variation.lower() == "nominal"


def _parse_file(
    name: Any, details: Any, *, default_tree: Any, directory: Path, origin: str, cache: InputCache
) -> list[InputFile]:
    """Return the files that `name` matches. `details` is None, a tree's path, or a mapping with an `object_path`."""
    das_name = das_names.parse_das_name(name, origin)
    locations, named_tree = ([das_name], None) if das_name else cache.expand_name(name, directory, origin)
    if not isinstance(details, dict):
        details = {"object_path": details}
    tree = details.get("object_path") or named_tree or default_tree
    replicas = details.get("replicas") or []
    if not isinstance(tree, str | None) or not isinstance(replicas, list):
        raise UserError(f"{origin}: for {name}, give a tree's name, or an 'object_path' and a list of 'replicas'")
    if named_tree not in (None, tree):
        raise UserError(f"{origin}: {name} names the tree '{named_tree}', but its entry names '{tree}'. Remove one.")
    if replicas and das_name:
        raise UserError(f"{origin}: {name} is a DAS name, so Rucio gives its replicas. Remove 'replicas'.")
    if replicas and len(locations) > 1:
        raise UserError(f"{origin}: {name} matches {len(locations)} files, so it can't have 'replicas'. List each.")
    replica_locations = tuple(file_names.resolve_location(replica, directory, origin) for replica in replicas)
    return [InputFile(location, tree, replica_locations) for location in locations]


def _iter_file_items(files: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each file's name and details. `files` is a name, a mapping of names to details, or a list of these."""
    if not files:
        return
    items = files if isinstance(files, list) else [files]
    for item in items:
        if isinstance(item, dict):
            yield from item.items()
        else:
            yield item, None


def _parse_entry(entry: dict[str, Any], path: Path, origin: str, cache: InputCache) -> _ListEntry:
    """Parse one dataset's entry in the list at `path`."""
    if misplaced_keys := entry.keys() & DatasetMetadata.model_fields.keys():
        raise UserError(f"{origin}: move '{min(misplaced_keys)}' under 'metadata'")
    if not isinstance(entry["metadata"], dict):
        raise UserError(f"{origin}: 'metadata' must be a mapping, not {entry['metadata']!r:.60}")
    files: list[InputFile] = []
    ignored_keys = entry.keys() - _STRUCTURAL_KEYS
    for name, details in _iter_file_items(entry["files"]):
        files += _parse_file(
            name, details, default_tree=entry.get("treename"), directory=path.parent, origin=origin, cache=cache
        )
        if isinstance(details, dict) and details.get("metadata"):
            ignored_keys.add("files.*.metadata")
    return _ListEntry(
        source=str(path),
        files=tuple(files),
        metadata=entry["metadata"],
        ignored_keys=frozenset(map(str, ignored_keys)),
        unused_variations=frozenset(entry.get("unused_variations") or ()),
    )


def _check_appendable(name: str, earlier: _ListEntry, later: _ListEntry) -> None:
    """Raise UserError unless the different files of two entries can form one dataset."""
    for key in sorted(earlier.metadata.keys() & later.metadata.keys() & DatasetMetadata.model_fields.keys()):
        if str(earlier.metadata[key]).lower() != str(later.metadata[key]).lower():
            raise UserError(
                f"dataset '{name}' has different files and a different '{key}' in {earlier.source} and in "
                f"{later.source}. Rename one of the two datasets."
            )
    if _has_numeric_sum(earlier.metadata) or _has_numeric_sum(later.metadata):
        raise UserError(
            f"dataset '{name}' has different files in {earlier.source} and in {later.source}, and a numeric "
            "sum_of_weights that may cover only one part. List all its files, with their total, in one list."
        )


def _merge_entries(name: str, earlier: _ListEntry, later: _ListEntry) -> _ListEntry:
    """Override the metadata of `earlier` with that of `later`, and append its files if they are different."""
    files = earlier.files or later.files
    if later.files and set(later.files) != set(files):
        _check_appendable(name, earlier, later)
        files += later.files
    return _ListEntry(
        source=f"{earlier.source} with {later.source}",
        files=files,
        metadata=merge_mappings(earlier.metadata, later.metadata),
        ignored_keys=earlier.ignored_keys | later.ignored_keys,
        unused_variations=earlier.unused_variations | later.unused_variations,
    )


def _has_numeric_sum(metadata: Mapping[str, Any]) -> bool:
    return str(metadata.get("sum_of_weights")).strip().lower() not in ("none", "runs", "events")


def _drop_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _drop_nulls(item) for key, item in value.items() if item is not None}


def _build_dataset(name: str, entry: _ListEntry, overrides: Mapping[str, Any]) -> _DatasetVariation:
    """Apply `overrides` to the entry's metadata, and validate it."""
    origin = f"{entry.source}: dataset '{name}'"
    if not entry.files:
        raise UserError(f"{origin} names no files. List them under 'files'.")
    values = _drop_nulls(merge_mappings(entry.metadata, fileset_formats.translate_metadata(overrides)))
    metadata = documents.validate_document(DatasetMetadata, values, f"{origin}, metadata")
    unknown_keys = set(map(str, values.keys() - DatasetMetadata.model_fields.keys() - {"das_names"}))
    dataset = Dataset(
        name=name,
        files=entry.files,
        metadata=metadata,
        has_year=bool(metadata.year),
        ignored_keys=entry.ignored_keys | unknown_keys,
        unused_variations=entry.unused_variations,
        das_names=das_names.find_das_names(values.get("das_names")),
    )
    return _DatasetVariation(dataset, variation=str(values.get("variation") or "nominal").strip())


def _strip_variation(name: str, variation: str) -> str:
    return name.removesuffix(variation).rstrip("_-. ")


def _drop_variations(candidates: Sequence[_DatasetVariation]) -> list[Dataset]:
    """Drop each systematic variation of a process that has a nominal dataset, since the two would be added up.

    The first dataset's `unused_variations` lists those that are dropped.
    """
    nominal_datasets = [candidate.dataset for candidate in candidates if candidate.is_nominal]
    nominal_processes = {dataset.process for dataset in nominal_datasets}
    nominal_stems = {_strip_variation(dataset.name, "nominal") for dataset in nominal_datasets}
    datasets = []
    dropped_variations = set()
    for candidate in candidates:
        dataset = candidate.dataset
        stem = _strip_variation(dataset.name, candidate.variation)
        has_nominal = dataset.process in nominal_processes or stem in nominal_stems
        if has_nominal and not candidate.is_nominal:
            dropped_variations.add(f"{candidate.variation} (dataset '{dataset.name}')")
        else:
            datasets.append(dataset)
    datasets[0] = replace(datasets[0], unused_variations=datasets[0].unused_variations | dropped_variations)
    return datasets


def parse_lists(
    lists: Sequence[tuple[Path, Any]],
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    cache: InputCache | None = None,
) -> list[Dataset]:
    """Merge dataset lists in order, expand their file patterns and validate their metadata.

    Args:
        lists: The path and the parsed document of each list. Relative file names start at the path's directory.
        overrides: By dataset name, values that replace those in the lists' metadata. None clears a value.
        cache: Stores the files that each pattern matches.

    Returns:
        The datasets, in the order in which they first appear. Extensions are joined, and DAS names are not resolved.

    Raises:
        UserError: If a list is invalid, two lists conflict, or `overrides` names an unknown dataset.
    """
    cache = cache or InputCache()
    entries: dict[str, _ListEntry] = {}
    for path, document in lists:
        if not isinstance(document, dict) or not document:
            raise UserError(f"{path} must map each dataset's name to its 'files' and 'metadata'")
        fileset = fileset_formats.convert_to_fileset(document, default_name=path.stem, origin=str(path))
        for name, values in fileset.items():
            entry = _parse_entry(values, path, f"{path}: dataset '{name}'", cache)
            entries[name] = _merge_entries(name, entries[name], entry) if name in entries else entry
    if not entries:
        raise UserError("no dataset list was given")
    overrides = overrides or {}
    if unknown_names := overrides.keys() - entries.keys():
        name = min(unknown_names)
        paths = " with ".join(str(path) for path, _ in lists)
        raise UserError(f"metadata: {paths} has no dataset '{name}'; {documents.suggest_name(name, entries)}")
    candidates = [_build_dataset(name, entry, overrides.get(name) or {}) for name, entry in entries.items()]
    return extensions.join_extensions(_drop_variations(candidates))


def select_datasets(datasets: Sequence[Dataset], patterns: Sequence[str]) -> list[Dataset]:
    """Return the datasets whose names match any of the glob `patterns`, or all if there are none.

    Raises:
        UserError: If a pattern matches no dataset.
    """
    names = [dataset.name for dataset in datasets]
    selected_names = set() if patterns else set(names)
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            raise UserError(f"only_datasets: no dataset matches '{pattern}'; {documents.suggest_name(pattern, names)}")
        selected_names.update(matches)
    return [dataset for dataset in datasets if dataset.name in selected_names]


def read_list(path: Path, overrides: Mapping[str, Mapping[str, Any]] | None = None) -> list[Dataset]:
    """Read one dataset list. See `parse_lists`."""
    return parse_lists([(path, documents.read_document(path))], overrides)


def parse_file_names(names: Sequence[str], cache: InputCache | None = None) -> list[Dataset]:
    """Return one dataset, `input`, of the files named on the command line. It is neither normalised nor corrected."""
    cache = cache or InputCache()
    files: list[InputFile] = []
    for name in names:
        files += _parse_file(
            name, None, default_tree=None, directory=Path.cwd(), origin="the command line", cache=cache
        )
    return [Dataset("input", tuple(files), DatasetMetadata(uncorrected=True), from_command_line=True)]


def get_example_path(channel_name: str) -> Path:
    """Return the path of a channel's example dataset list, or raise UserError if it has none."""
    path = CHANNELS[channel_name].example
    if path is None:
        raise UserError(f"channel '{channel_name}' has no example. Give ROOT files, or a list with --datasets.")
    return path
