"""Join the extensions of a simulated sample that a list gives as separate datasets.

Each would otherwise be normalised to the whole cross section, and the process would be counted once for each.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from configs.errors import UserError
from configs.metadata import DatasetMetadata
from processors.samples.dataset import Dataset
from workflow.inputs.das_names import SamplePart, identify_sample_part

_EXTENSION_TAG = re.compile(r"[_-](ext\d*)(?=$|[_-])", re.IGNORECASE)


def _strip_extension_tag(name: str) -> str:
    return _EXTENSION_TAG.sub("", name)


def _identify_by_das_name(dataset: Dataset) -> SamplePart | None:
    """Return the sample that the dataset's DAS names or file paths give. Its `extension` lists all that it has."""
    names = dataset.das_names or [file.location for file in dataset.files]
    parts = {identify_sample_part(name) for name in names}
    samples = {part and part.sample for part in parts}
    sample = samples.pop() if len(samples) == 1 else None
    return SamplePart(sample, " ".join(sorted(part.extension or "-" for part in parts if part))) if sample else None


def _identify_by_name(dataset: Dataset) -> SamplePart:
    match = _EXTENSION_TAG.search(dataset.name)
    return SamplePart(_strip_extension_tag(dataset.name), match[1].lower() if match else "-")


def _merge_sums_of_weights(datasets: Sequence[Dataset], origin: str) -> Any:
    """Return the `sum_of_weights` of the joined dataset."""
    sums = [dataset.metadata.sum_of_weights for dataset in datasets]
    numbers = [value for value in sums if isinstance(value, float)]
    if not numbers:
        return _merge_values(datasets, "sum_of_weights", origin)
    if len(set(numbers)) < len(sums):
        raise UserError(
            f"{origin}, but their sum_of_weights ({', '.join(map(str, sums))}) are not a distinct number for each "
            'part. Use "runs" for all, or list their files in one dataset with the total.'
        )
    return math.fsum(numbers)


def _merge_values(datasets: Sequence[Dataset], key: str, origin: str) -> Any:
    """Return the value of the metadata `key` on which those of `datasets` that have one agree."""
    values = [value for dataset in datasets if (value := getattr(dataset.metadata, key)) is not None]
    if different := [value for value in values if value != values[0]]:
        raise UserError(
            f"{origin}, but differ in '{key}' ({values[0]} and {different[0]}). Give each the whole sample's value, "
            "or give it only once. If they are different samples, rename one or give it a 'process' of its own."
        )
    return values[0] if values else None


def _join_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return one dataset with the files of all `datasets`, under the name of the first."""
    names = " and ".join(f"'{dataset.name}'" for dataset in datasets)
    origin = f"datasets {names} are a sample and its extensions, which are normalised together"
    values = {
        key: _merge_values(datasets, key, origin)
        for key in DatasetMetadata.model_fields
        if key not in ("process", "sum_of_weights")
    }
    values["process"] = next(filter(None, (dataset.metadata.process for dataset in datasets)), None)
    values["sum_of_weights"] = _merge_sums_of_weights(datasets, origin)
    return replace(
        datasets[0],
        files=tuple(file for dataset in datasets for file in dataset.files),
        metadata=datasets[0].metadata.model_copy(update=values),
        has_year=any(dataset.has_year for dataset in datasets),
        ignored_keys=frozenset(key for dataset in datasets for key in dataset.ignored_keys),
        unused_variations=frozenset(name for dataset in datasets for name in dataset.unused_variations),
        extensions=tuple(dataset.name for dataset in datasets[1:]),
    )


def _split_by_value(parts: Sequence[tuple[str, Dataset]], values: Sequence[Any]) -> list[list[tuple[str, Dataset]]]:
    """Group `parts` by their `values`. A part whose value is None joins the others if they all have one value."""
    if len(set(values) - {None}) <= 1:
        return [list(parts)]
    groups = defaultdict(list)
    for part, value in zip(parts, values, strict=True):
        groups[value].append(part)
    return list(groups.values())


def _find_groups(datasets: Sequence[Dataset], *, by_name: bool) -> list[list[Dataset]]:
    """Return each sample that several of `datasets` extend, with its original production first."""
    parts_by_sample = defaultdict(list)
    for dataset in datasets:
        part = _identify_by_name(dataset) if by_name else _identify_by_das_name(dataset)
        if part is not None and dataset.metadata.isMC is not False:
            parts_by_sample[part.sample].append((part.extension, dataset))
    groups = []
    for sample_parts in parts_by_sample.values():
        processes = [(process := part[1].metadata.process) and _strip_extension_tag(process) for part in sample_parts]
        for process_parts in _split_by_value(sample_parts, processes):
            for parts in _split_by_value(process_parts, [dataset.metadata.year for _, dataset in process_parts]):
                # Without a cross section they are collision data, or are refused later.
                if len({tags for tags, _ in parts}) == 1 or not any(dataset.metadata.xsec for _, dataset in parts):
                    continue
                group = [dataset for _, dataset in sorted(parts, key=lambda part: part[0])]
                tags = [tag for part_tags, _ in parts for tag in part_tags.split()]
                if len(set(tags)) < len(tags):
                    raise UserError(
                        f"datasets {', '.join(dataset.name for dataset in group)} are a sample and its extensions, "
                        "and one of them is in several datasets. List all their files in one dataset."
                    )
                groups.append(group)
    return groups


def join_extensions(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Return `datasets` with each sample's extensions appended to it.

    An extension is recognised by `_ext1`, `_ext2`, … in its DAS name, in its files' paths, or in its dataset's name.

    Raises:
        UserError: If the metadata of a sample and an extension conflict.
    """
    datasets_by_name = {dataset.name: dataset for dataset in datasets}
    for by_name in (False, True):
        for group in _find_groups(list(datasets_by_name.values()), by_name=by_name):
            joined = _join_datasets(group)
            earlier_extensions = tuple(name for dataset in group for name in dataset.extensions)
            datasets_by_name[joined.name] = replace(joined, extensions=earlier_extensions + joined.extensions)
            for dataset in group[1:]:
                del datasets_by_name[dataset.name]
    return list(datasets_by_name.values())
