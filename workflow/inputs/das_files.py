"""Replace the DAS names in datasets by their files, and keep the answers in `das_files.json`."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, ValidationError

from configs.das import DasSettings
from configs.errors import UserError
from configs.settings import Settings
from processors.samples.dataset import Dataset, InputFile
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.json_format import JsonRecord, encode_json, parse_json
from workflow.inputs.das_names import identify_sample_part, is_das_name

if TYPE_CHECKING:
    from workflow.inputs.rucio_queries import RucioCatalogue

logger = logging.getLogger(__name__)

FILE_LIST = "das_files.json"
_MAX_NAMED_FILES = 3

_LogicalName = Annotated[str, Field(pattern=r"^/store/")]
_Url = Annotated[str, Field(pattern=r"^(roots?|https?)://")]


class ResolvedName(JsonRecord):
    """What Rucio listed for one DAS name, before any site is excluded."""

    resolved: str
    """The time of the query, in UTC."""
    files: dict[_LogicalName, dict[str, _Url]] = Field(min_length=1)
    """By logical file name, the URL at each site."""


class _FileList(JsonRecord):
    datasets: dict[str, ResolvedName]


def _parse_file_list(content: bytes, location: str, remedy: str) -> dict[str, ResolvedName]:
    try:
        return _FileList.model_validate(parse_json(content.removeprefix(b"\xef\xbb\xbf"), location)).datasets
    except ValidationError as error:
        raise UserError(f"{location} is damaged, or not a file list that tthcp wrote. {remedy}.") from error


def _get_pattern_index(site: str, patterns: Sequence[str]) -> int | None:
    """Return the index of the first of `patterns` that matches `site`, with or without a `_Disk` suffix."""
    names = (site.lower(), re.sub("_disk$", "", site.lower()))
    for index, pattern in enumerate(patterns):
        if any(fnmatchcase(name, pattern.strip().lower()) for name in names):
            return index
    return None


def _rank_sites(sites: Collection[str], settings: DasSettings) -> dict[str, int]:
    """Return the rank of each of `sites` that may be read from. A lower rank is preferred."""
    ranks = {site: _get_pattern_index(site, settings.allow_sites or ("*",)) for site in sites}
    return {
        site: rank
        for site, rank in ranks.items()
        if rank is not None and _get_pattern_index(site, settings.block_sites) is None
    }


def _select_replicas(files: Mapping[str, Mapping[str, str]], settings: DasSettings) -> dict[str, tuple[str, ...]]:
    """Return each file's permitted URLs, in order. Sites of equal rank share the load, the same way in every run."""
    ranks = _rank_sites({site for urls in files.values() for site in urls}, settings)
    replicas = {}
    for file_name, urls in files.items():
        keys = sorted((ranks[site], zlib.crc32(f"{site}{file_name}".encode()), site) for site in urls if site in ranks)
        replicas[file_name] = tuple(urls[site] for *_, site in keys)
    return replicas


def _build_replica_error(name: str, resolved: ResolvedName, file_names: Sequence[str]) -> UserError:
    """Return the error for the files `file_names` of the dataset `name`, which have no permitted replica."""
    listed_names = ", ".join(file_names[:_MAX_NAMED_FILES]) + (", …" if len(file_names) > _MAX_NAMED_FILES else "")
    problem = f"{len(file_names):,} of the {len(resolved.files):,} files of {name} have no replica"
    excluded_sites = Counter(site for file_name in file_names for site in resolved.files[file_name])
    if excluded_sites:
        return UserError(
            f"{problem} at a permitted site: {listed_names}. Change das.allow_sites or das.block_sites to permit "
            f"{', '.join(site for site, _ in excluded_sites.most_common())}, or add --resolve to ask Rucio again."
        )
    return UserError(
        f"{problem} on disk: {listed_names}. Request a copy with `rucio rule add` and run with --resolve, or "
        "continue without them with --set skip_bad_files=true."
    )


def _warn_about_mixed_samples(dataset: Dataset) -> None:
    """Warn if a dataset's DAS names are of different samples, which its one cross section can't describe."""
    samples = sorted({part.sample for file in dataset.files if (part := identify_sample_part(file.location))})
    if len(samples) > 1:
        logger.warning(
            f"dataset '{dataset.name}' has DAS names of {' and '.join(samples)}, which are normalised as one sample. "
            "If their phase spaces differ, make each a dataset with its own xsec and a common process."
        )


class DasResolver:
    """Finds the files of DAS names: in `das.file_list`, then in the output directory's list, and then in Rucio.

    Args:
        directory: The output directory, or None if there is no stored list.
        resolves_again: Whether Rucio is asked even about the names that the stored list has.
    """

    def __init__(self, directory: OutputDirectory | None = None, *, resolves_again: bool = False) -> None:
        self._directory = directory
        self._resolves_again = resolves_again
        self._used: dict[str, ResolvedName] = {}

    def _read_stored_list(self) -> dict[str, ResolvedName]:
        if self._directory is None or not self._directory.exists(FILE_LIST):
            return {}
        try:
            location = self._directory.get_path(FILE_LIST)
            return _parse_file_list(self._directory.read(FILE_LIST), location, "Restore it, or add --resolve")
        except UserError:
            if not self._resolves_again:
                raise
            return {}

    @cached_property
    def _stored(self) -> dict[str, ResolvedName]:
        return self._read_stored_list()

    @cached_property
    def _catalogue(self) -> RucioCatalogue:
        from workflow.inputs.rucio_queries import RucioCatalogue

        return RucioCatalogue()

    def _read_given_list(self, settings: DasSettings) -> dict[str, ResolvedName]:
        if settings.file_list is None:
            return {}
        if self._resolves_again:
            raise UserError("--resolve contradicts das.file_list, which fixes the files. Set das.file_list=null.")
        if not settings.file_list.is_file():
            raise UserError(f"das.file_list: there is no file {settings.file_list}. Check the path, or set it to null.")
        return _parse_file_list(settings.file_list.read_bytes(), str(settings.file_list), "Check das.file_list")

    def _query_rucio(self, name: str) -> ResolvedName:
        files: dict[str, dict[str, str]] = {}
        for matched_name in self._catalogue.expand_pattern(name) if "*" in name else [name]:
            files |= self._catalogue.list_replicas(matched_name)
        try:
            resolved = ResolvedName(resolved=datetime.now(UTC).isoformat(timespec="seconds"), files=files)
        except ValidationError as error:
            value = error.errors()[0]["input"]
            raise UserError(f"Rucio lists {value!r:.200} for {name}, which can't be read. List its files.") from error
        change = ""
        if earlier := self._stored.get(name):
            change = f"; {len(files.keys() - earlier.files):,} added, {len(earlier.files.keys() - files):,} removed"
        logger.info(f"Rucio: {name} has {len(files):,} file(s){change}")
        return resolved

    def _list_files(self, entry: InputFile, given: Mapping[str, ResolvedName], settings: Settings) -> list[InputFile]:
        """Return the files of the DAS name in `entry`. Each one's location is its logical name, at any site."""
        name = entry.location
        if name not in self._used:
            stored = None if self._resolves_again else given.get(name) or self._stored.get(name)
            self._used[name] = stored or self._query_rucio(name)
        replicas = _select_replicas(self._used[name].files, settings.das)
        unavailable_names = [file_name for file_name, urls in replicas.items() if not urls]
        if unavailable_names and not settings.skip_bad_files:
            raise _build_replica_error(name, self._used[name], unavailable_names)
        return [InputFile(file_name, entry.tree, urls) for file_name, urls in replicas.items()]

    def resolve_datasets(self, datasets: Sequence[Dataset], settings: Settings) -> list[Dataset]:
        """Return `datasets` with each DAS name replaced by its files.

        Raises:
            UserError: If Rucio is needed and can't be asked, a name has no files, or a file has no permitted replica.
        """
        names = {file.location for dataset in datasets for file in dataset.files if is_das_name(file.location)}
        if not names:
            return list(datasets)
        given = self._read_given_list(settings.das)
        resolved_datasets = []
        for dataset in datasets:
            if any(file.location in names for file in dataset.files):
                _warn_about_mixed_samples(dataset)
            files = []
            try:
                for file in dataset.files:
                    files += self._list_files(file, given, settings) if file.location in names else [file]
            except UserError as error:
                raise UserError(f"dataset '{dataset.name}': {error}") from error
            resolved_datasets.append(replace(dataset, files=tuple(files)))
        return resolved_datasets

    def encode_update(self) -> tuple[bytes, bool] | None:
        """Return the stored list with this run's names, and whether that replaces an answer; or None if it has them."""
        if not self._used or self._directory is None:
            return None
        stored = self._read_stored_list()
        if all(stored.get(name) == resolved for name, resolved in self._used.items()):
            return None
        is_replaced = not stored or any(stored.get(name, resolved) != resolved for name, resolved in self._used.items())
        file_list = _FileList(datasets=dict(sorted((stored | self._used).items())))
        return encode_json(file_list.to_document(), indent=1), is_replaced
