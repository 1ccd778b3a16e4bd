"""A client of CERN's Open Data portal, which keeps its answers and its small files in a local cache."""

import http.client
import logging
import urllib.error
import urllib.request
import zlib
from pathlib import Path
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, Field, ValidationError

from configs.errors import OutputError, UserError
from configs.settings import Settings
from tthcp.storage import digests
from tthcp.storage.directory import OutputDirectory, retry_with_backoff

logger = logging.getLogger(__name__)

_MAX_RESPONSE_BYTES = 200 * 2**20
_TRANSIENT_CLIENT_ERRORS = (408, 429)


class PortalFile(BaseModel):
    """One file of a record, under the keys of the portal's API."""

    uri: str = Field(pattern=r"^roots?://[\w.:-]+/+[\w./+=,@-]+$")
    size: int
    checksum: str
    availability: str = "online"

    @property
    def is_online(self) -> bool:
        """Whether the file is on disk. Any other has to be requested from tape first."""
        return self.availability == "online"

    def matches_content(self, content: bytes) -> bool:
        """Return whether `content` has the file's size and checksum."""
        return len(content) == self.size and self.checksum == f"adler32:{zlib.adler32(content):08x}"


class _FileIndex(BaseModel):
    files: list[PortalFile]


class _Distribution(BaseModel):
    number_files: int | None = None


class _RecordMetadata(BaseModel):
    files: list[PortalFile] = []
    file_indices: list[_FileIndex] = Field(default=[], alias="_file_indices")
    distribution: _Distribution = _Distribution()


class _Record(BaseModel):
    metadata: _RecordMetadata

    def list_files(self) -> list[PortalFile]:
        """Return the record's own files and those of its indices, sorted by URI."""
        files = [*self.metadata.files, *(file for index in self.metadata.file_indices for file in index.files)]
        return sorted({file.uri: file for file in files}.values(), key=lambda file: file.uri)


class Portal:
    """The portal that `settings.opendata` names. Its methods raise UserError if it fails or its answer is unusable.

    Args:
        settings: The settings, of which `opendata` and `transfers` are read.
        queries_again: Whether the portal is asked even about the records that the cache has.

    Attributes:
        cache_directory: The local directory of this portal's files.
    """

    def __init__(self, settings: Settings, *, queries_again: bool = False) -> None:
        self._url = settings.opendata.portal.rstrip("/")
        self._protocols = settings.opendata.protocols
        self._transfers = settings.transfers
        self._queries_again = queries_again
        parent_directory = settings.opendata.cache_directory.expanduser().absolute()
        self.cache_directory = parent_directory / digests.compute_digest(self._url)[:8]

    def read_cached_file(self, name: str) -> bytes | None:
        """Return the content of a file in the cache, or None if it can't be read."""
        try:
            return (self.cache_directory / name).read_bytes()
        except OSError:
            return None

    def write_cached_file(self, name: str, content: bytes) -> Path:
        """Store `content` in the cache, unless it is there already, and return its path."""
        path = self.cache_directory / name
        if self.read_cached_file(name) != content:
            try:
                OutputDirectory(str(self.cache_directory)).write(name, content)
            except OutputError as error:
                raise UserError(f"can't write {path}: {error.__cause__}. Set opendata.cache_directory.") from error
        return path

    def _request_content(self, url: str) -> bytes:
        def request_once() -> bytes:
            try:
                with urllib.request.urlopen(url, timeout=self._transfers.timeout) as response:
                    content: bytes = response.read(_MAX_RESPONSE_BYTES)
                    if response.length:
                        raise OSError(f"the response ended {response.length:,} bytes early")
                    return content
            except urllib.error.HTTPError as error:
                error.close()
                if error.code < 500 and error.code not in _TRANSIENT_CLIENT_ERRORS:
                    raise UserError(
                        f"can't download {url}: HTTP {error.code}. Check the record's number and opendata.portal."
                    ) from error
                raise
            except http.client.HTTPException as error:
                raise OSError(repr(error)) from error

        try:
            return retry_with_backoff(request_once, self._transfers.retries)
        except OSError as error:
            reason = getattr(error, "reason", error)
            raise UserError(f"can't download {url}: {reason}. Check the network, or try again later.") from error

    def _get_record(self, record_id: int) -> _Record:
        name = f"records/{record_id}.json"
        if not self._queries_again and (content := self.read_cached_file(name)):
            try:
                return _Record.model_validate_json(content)
            except ValidationError:
                logger.debug(f"the cached {name} is damaged, and is downloaded again")
        url = f"{self._url}/api/records/{record_id}"
        try:
            record = _Record.model_validate_json(self._request_content(url))
        except ValidationError as error:
            problem = error.errors()[0]
            location = ".".join(map(str, problem["loc"])) or "the answer"
            raise UserError(f"{url} is not a record ({location}: {problem['msg']}). Check opendata.portal.") from error
        files = record.list_files()
        # An incomplete answer, or one with files on tape, can change.
        if len(files) >= (record.metadata.distribution.number_files or 1) and all(file.is_online for file in files):
            self.write_cached_file(name, record.model_dump_json(by_alias=True).encode())
        return record

    def get_record_url(self, record_id: int) -> str:
        """Return the address of a record's page."""
        return f"{self._url}/record/{record_id}"

    def _get_http_url(self, file: PortalFile) -> str:
        return f"{self._url}/{quote(urlsplit(file.uri).path.lstrip('/'))}"

    def list_locations(self, file: PortalFile) -> list[str]:
        """Return the URLs of `file`, in the order of `opendata.protocols`."""
        return [file.uri if name == "xrootd" else self._get_http_url(file) for name in dict.fromkeys(self._protocols)]

    def list_root_files(self, record_id: int) -> list[PortalFile]:
        """Return all ROOT files of a dataset's record, sorted by URI."""
        record = self._get_record(record_id)
        files = [file for file in record.list_files() if file.uri.endswith(".root")]
        expected_count = record.metadata.distribution.number_files
        if not files or expected_count not in (None, len(files)):
            raise UserError(
                f"{self.get_record_url(record_id)} lists {len(files)} ROOT files, and should have "
                f"{expected_count or 'some'}. Check the record's number, or try again later with --resolve."
            )
        return files

    def download_file(self, record_id: int, file_name: str) -> Path:
        """Return the local path of a record's file `file_name`, which is verified against the record's checksum."""
        files = [file for file in self._get_record(record_id).list_files() if file.uri.endswith(f"/{file_name}")]
        if not files:
            raise UserError(f"{self.get_record_url(record_id)} has no file {file_name}. Check opendata.portal.")
        content = self.read_cached_file(file_name)
        if content is None or not files[0].matches_content(content):
            url = self._get_http_url(files[0])
            logger.info(f"Open Data: downloading {url} ({files[0].size / 1e6:.1f} MB)")
            content = self._request_content(url)
            if not files[0].matches_content(content):
                raise UserError(f"{url} does not have the size and checksum of its record. Try again with --resolve.")
        return self.write_cached_file(file_name, content)
