"""Stage records: which files each stage wrote into an output directory, and whether they are unchanged."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter

from processors.channels import CHANNELS
from tthcp.storage.directory import FileEntry, OutputDirectory
from tthcp.storage.event_store import KINDS, WORK
from tthcp.storage.json_format import encode_json, parse_json
from tthcp.storage.summary import ChannelSummary
from tthcp.storage.table_names import TABLE_PATTERN
from workflow import stage_table
from workflow.stage_table import STUDY as STUDY

COMBINED = "combined"  # stands in for a channel, and holds what is made from all of them
PAGE = "report.html"


class FileStamp(NamedTuple):
    """A file as its stage left it. Tables have no `digest`, since each holds its own checksum."""

    size: int
    modified: float
    digest: str | None = None


@dataclass(frozen=True)
class StageRecord:
    """A stage's cache key and its files, in the order of writing. A stage that is not complete has no `fingerprint`."""

    fingerprint: str | None = None
    files: Mapping[str, FileStamp | None] = field(default_factory=dict)

    def encode(self) -> bytes:
        return encode_json({"fingerprint": self.fingerprint, "files": self.files}, indent=None)


_RECORD_ADAPTER = TypeAdapter(StageRecord)


def is_table(path: str) -> bool:
    return re.fullmatch(TABLE_PATTERN, posixpath.basename(path)) is not None


def compute_content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def get_root(path: str) -> str:
    """Return the file or directory that holds `path`, and that only one stage writes to."""
    parts = path.split("/")
    return "/".join(parts[: 3 if parts[1:2] == ["studies"] else 2])


def list_roots(directory: OutputDirectory, paths: Iterable[str]) -> dict[str, FileEntry]:
    """List every file under the roots of `paths`."""
    roots = dict.fromkeys(map(get_root, paths))
    return {path: entry for root in roots for path, entry in directory.list_files(root).items()}


def verify_file(directory: OutputDirectory, path: str, stamp: FileStamp | None, entry: FileEntry) -> bool | None:
    """Return whether the file has the content that its stage wrote, or None if nothing can tell.

    The content is read only if the file's time has changed, as it does in a copy of the directory.
    """
    if stamp is not None and stamp.size != entry.size:
        return False
    if stamp is not None and stamp.modified == entry.modified:
        return True
    if is_table(path):
        from tthcp.storage import tables

        with directory.open(path) as file:
            return tables.verify_checksum(file)
    if stamp is None or stamp.digest is None:
        return None
    return compute_content_digest(directory.read(path)) == stamp.digest


def read_record(directory: OutputDirectory, path: str, channel: str) -> StageRecord | None:
    """Return the record at `path`, or None if it is damaged or names a file outside the channel's directory."""
    document = parse_json(directory.read(path), directory.get_path(path))
    if document is None or "files" not in document:
        return None
    try:
        record = _RECORD_ADAPTER.validate_python(document)
    except ValueError:
        return None
    for name in record.files:
        if name != PAGE and (not name.startswith(f"{channel}/") or posixpath.normpath(name) != name):
            return None
    return record


def read_summary(directory: OutputDirectory, channel: str) -> ChannelSummary | None:
    """Return a channel's summary, or None if it has no readable one."""
    path = f"{channel}/summary.json"
    document = parse_json(directory.read(path), directory.get_path(path)) if directory.exists(path) else None
    try:
        return ChannelSummary.model_validate(document)
    except ValueError:
        return None


def _recover_record(directory: OutputDirectory, channel: str, stage: str) -> StageRecord:
    """Return a record, without stamps, of the files that lie where `stage` writes."""
    roots = [f"{channel}/{root}" for root in stage_table.get_stage(stage).roots]
    if (channel, stage) == (COMBINED, "report"):
        roots.append(PAGE)
    paths = list(list_roots(directory, roots))
    if stage == "process":
        summary = read_summary(directory, channel)
        datasets = summary.datasets.values() if summary else ()
        table_directories = {f"{channel}/{kind}/{dataset.directory}" for kind in KINDS for dataset in datasets}
        listed = list_roots(directory, table_directories)
        paths = [path for path in listed if is_table(path) and posixpath.dirname(path) in table_directories] + paths
    return StageRecord(None, dict.fromkeys(paths))


def read_records(directory: OutputDirectory, channel: str) -> dict[str, StageRecord]:
    """Return a channel's records by stage. Those that are damaged, or were lost with `.tthcp`, are recovered."""
    records: dict[str, StageRecord | None] = {}
    for path in directory.list_files(f"{WORK}/{channel}/records"):
        if path.endswith(".json"):
            records[posixpath.basename(path).removesuffix(".json")] = read_record(directory, path, channel)
    summarised_channels = CHANNELS if channel == COMBINED else [channel]
    is_lost = not records if channel == COMBINED else "process" not in records
    if is_lost and any(read_summary(directory, name) for name in summarised_channels):
        records = dict.fromkeys(stage_table.ANALYSIS_STAGES) | records
    recovered = {stage: record or _recover_record(directory, channel, stage) for stage, record in records.items()}
    return {stage: record for stage, record in recovered.items() if record.files or record.fingerprint}
