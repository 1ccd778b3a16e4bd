"""Resolve the metadata that depends on the whole dataset list: eras, triggers in use, and the split of tt̄."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from configs.errors import UserError
from configs.settings import Settings
from processors.corrections.optional_files import find_omitted_corrections
from processors.samples.dataset import Dataset
from processors.samples.sample import resolve_stream


def _update_metadata(dataset: Dataset, **changes: Any) -> Dataset:
    return replace(dataset, metadata=dataset.metadata.model_copy(update=changes))


def _resolve_era(dataset: Dataset, settings: Settings) -> Dataset:
    """Return `dataset` with the canonical names of its `year` and `primaryDataset`."""
    primary_dataset = dataset.metadata.primaryDataset
    try:
        era = settings.resolve_era_name(dataset.metadata.year)
        if primary_dataset is not None and settings.get_era(era).streams:
            primary_dataset = resolve_stream(primary_dataset, era, settings)
    except UserError as error:
        raise UserError(f"dataset '{dataset.name}': {error}") from None
    # Workers may lack the correction files, so they take this from the metadata.
    omitted_corrections = None
    if settings.eras[era].muon_momentum and not dataset.metadata.uncorrected:
        omitted_corrections = find_omitted_corrections(settings, era)
    return _update_metadata(dataset, year=era, primaryDataset=primary_dataset, omitted_corrections=omitted_corrections)


def _check_luminosity_setting(datasets: Sequence[Dataset], settings: Settings) -> None:
    """Raise UserError if `luminosity` is set, but every era in use has a luminosity of its own."""
    eras = {str(dataset.metadata.year) for dataset in datasets}
    if eras and settings.is_given("luminosity") and all(settings.eras[era].luminosity for era in eras):
        raise UserError(f"'luminosity' has no effect, since each era has its own. Set eras.{min(eras)}.luminosity.")


def _select_streams(era: str, era_datasets: Sequence[Dataset], settings: Settings) -> tuple[str, ...]:
    """Return the streams of `era` for which the list has collision data, or all of them if it has none.

    Simulated events must not be accepted by a trigger whose data is missing.
    """
    all_streams = tuple(settings.get_era(era).streams)
    primary_datasets = {dataset.metadata.primaryDataset for dataset in era_datasets}
    return tuple(stream for stream in all_streams if stream in primary_datasets) or all_streams


def _split_by_flavour(dataset: Dataset, era_datasets: Sequence[Dataset]) -> Iterator[Dataset]:
    """Yield a tt̄ dataset once for each flavour of extra jets that it provides, and any other dataset unchanged.

    A tt̄bb̄ sample provides the events with extra b jets, and inclusive samples provide the rest.
    """
    if dataset.metadata.ttbar is None:
        yield dataset
    elif dataset.metadata.ttbar == "bb":
        yield _update_metadata(dataset, tt_flavour="b", process="tt_b")
    else:
        has_ttbb_sample = any(other.metadata.ttbar == "bb" for other in era_datasets)
        flavours = ("c", "light") if has_ttbb_sample else ("b", "c", "light")
        for flavour in flavours:
            subset = _update_metadata(dataset, tt_flavour=flavour, process=f"tt_{flavour}")
            yield replace(subset, name=f"{dataset.name}_{flavour}")


def resolve_dataset_metadata(datasets: Sequence[Dataset], settings: Settings) -> list[Dataset]:
    """Return the datasets with canonical eras and the streams in use, and with tt̄ samples split by flavour.

    Raises:
        UserError: If an era or stream is unknown, the setting `luminosity` has no effect, or the split repeats a name.
    """
    datasets = [_resolve_era(dataset, settings) for dataset in datasets]
    _check_luminosity_setting(datasets, settings)
    resolved: list[Dataset] = []
    for dataset in datasets:
        era_datasets = [other for other in datasets if other.metadata.year == dataset.metadata.year]
        streams = _select_streams(str(dataset.metadata.year), era_datasets, settings)
        resolved += _split_by_flavour(_update_metadata(dataset, streams=streams), era_datasets)
    for name, count in Counter(dataset.name for dataset in resolved).items():
        if count > 1:
            raise UserError(f"splitting tt̄ makes a second dataset '{name}'. Rename the first.")
    return resolved
