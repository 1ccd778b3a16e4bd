"""Ask Rucio for the files of a CMS dataset and their replicas, through coffea's `dataset_tools`."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from types import ModuleType, SimpleNamespace
from typing import Any

from configs.errors import UserError
from workflow.execution.cluster import credentials
from workflow.inputs.das_names import identify_sample_part

_SCOPE = "cms"
_MAX_NAMED_MATCHES = 8
_OFFLINE_REMEDY = "use a list that was resolved elsewhere with --set das.file_list=OUTPUT/das_files.json"

# By logical file name, the file's URL at each site that has it on disk.
type Replicas = dict[str, dict[str, str]]


def _import_rucio_utils() -> ModuleType:
    try:
        from coffea.dataset_tools import rucio_utils
    except ImportError as error:
        raise UserError(
            f"DAS names need the Rucio client ({error}). Install tthcp with its 'rucio' extra, or {_OFFLINE_REMEDY}."
        ) from error
    return rucio_utils


@contextmanager
def _silence_coffea() -> Iterator[None]:
    """Hide what `rucio_utils` prints, and the warnings about the files that it leaves open."""
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=ResourceWarning):
        yield


def _describe_error(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


class RucioCatalogue:
    """A connection to Rucio, which is opened on first use. Its methods raise UserError, with a remedy, if it fails."""

    @cached_property
    def _rucio_utils(self) -> ModuleType:
        """coffea's module, once it has been able to read the map from sites to URLs."""
        rucio_utils = _import_rucio_utils()
        try:
            with _silence_coffea():
                problem = None if rucio_utils.get_xrootd_sites_map() else "it lists no site"
        except (OSError, ValueError, KeyError) as error:
            problem = _describe_error(error)
        if problem:
            raise UserError(
                f"DAS names need the site map, which coffea reads from /cvmfs/cms.cern.ch/SITECONF and caches as "
                f".sites_map.json in the working directory: {problem}. Run in a writable directory on a machine with "
                f"that CVMFS repository, such as lxplus, or {_OFFLINE_REMEDY}."
            )
        return rucio_utils

    @cached_property
    def _client(self) -> Any:
        rucio_utils = self._rucio_utils
        try:
            with _silence_coffea():
                # With a path, coffea doesn't run voms-proxy-info. The client finds the proxy by itself.
                return rucio_utils.get_rucio_client(proxy=str(credentials.get_proxy_path()))
        except Exception as error:  # The client raises its own errors, and those of requests, ssl and configparser.
            if type(error).__name__ in ("ConfigNotFound", "ConfigLoadingError"):
                raise UserError(
                    f"there is no Rucio configuration in RUCIO_HOME ({os.environ.get('RUCIO_HOME')}). Run on a machine "
                    f"with /cvmfs/cms.cern.ch, set RUCIO_CONFIG to your rucio.cfg, or {_OFFLINE_REMEDY}."
                ) from error
            advice = credentials.find_proxy_problem(0) or "set RUCIO_ACCOUNT to your CERN user name, and try again."
            raise UserError(f"can't log in to Rucio: {_describe_error(error)}. Remedy: {advice}") from error

    @contextmanager
    def _translate_errors(self, name: str) -> Iterator[None]:
        """Raise UserError for a failed request about `name`. The block must also read the reply, which is streamed."""
        try:
            with _silence_coffea():
                yield
        except UserError:
            raise
        except Exception as error:
            if type(error).__name__ == "DataIdentifierNotFound":
                raise UserError(
                    f"Rucio has no dataset {name}. Check the name in DAS. For a private dataset, list its files."
                ) from error
            advice = credentials.find_proxy_problem(0) or "try again later."
            raise UserError(f"Rucio failed to list {name}: {_describe_error(error)}. Remedy: {advice}") from error

    def expand_pattern(self, pattern: str) -> list[str]:
        """Return the datasets that match `pattern`, which must be one dataset or the extensions of one sample."""
        with self._translate_errors(pattern):
            names = sorted(self._rucio_utils.query_dataset(pattern, client=self._client, scope=_SCOPE))
        if not names:
            raise UserError(f"no dataset in Rucio matches {pattern}. Check the pattern in DAS.")
        parts = {identify_sample_part(name) for name in names}
        if len(names) > 1 and (len(parts) < len(names) or len({part and part.sample for part in parts}) > 1):
            listed_names = ", ".join(names[:_MAX_NAMED_MATCHES]) + (", …" if len(names) > _MAX_NAMED_MATCHES else "")
            raise UserError(
                f"{pattern} matches {len(names)} datasets that are not extensions of one sample: {listed_names}. "
                "List those that you mean."
            )
        return names

    def list_replicas(self, name: str) -> Replicas:
        """Return every file of the dataset `name`, in the order of their names, even those without a replica."""
        with self._translate_errors(name):
            # The reply on replicas omits a file that has none, which would make the dataset smaller without notice.
            file_names = [file["name"] for file in self._client.list_files(_SCOPE, name)]
            replies = list(self._client.list_replicas([{"scope": _SCOPE, "name": name}]))
            # coffea returns one entry for each reply, but not its file's name, so it is given the same replies.
            urls_by_file, sites_by_file, _ = self._rucio_utils.get_dataset_files_replicas(
                name,
                mode="full",
                partial_allowed=True,
                client=SimpleNamespace(list_replicas=lambda _dids: replies),
                scope=_SCOPE,
            )
        replicas: Replicas = {file_name: {} for file_name in file_names}
        for reply, urls, sites in zip(replies, urls_by_file, sites_by_file, strict=True):
            # A URL is None if none of the site's rules matches the file's name.
            replicas[reply["name"]] = {site: url for site, url in sorted(zip(sites, urls, strict=True)) if url}
        if not replicas:
            raise UserError(f"{name} has no files in Rucio. Check the name and the dataset's status in DAS.")
        return dict(sorted(replicas.items()))
