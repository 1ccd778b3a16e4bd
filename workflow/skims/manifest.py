"""The list of the files that `tthcp skim` wrote, by which it resumes and knows what it may remove."""

import posixpath
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from tthcp.storage.directory import OutputDirectory
from tthcp.storage.json_format import encode_json, parse_json


@dataclass(frozen=True)
class StoredSkim:
    """The finished skim of one dataset. `file_sizes` is in bytes, by path in the output directory."""

    key: str
    kept_count: int
    file_sizes: dict[str, int]


@dataclass(frozen=True)
class Manifest:
    """The skims by dataset name, and a digest of the dataset list that was written with them."""

    skims: dict[str, StoredSkim] = field(default_factory=dict)
    list_digest: str | None = None

    def encode(self) -> bytes:
        """Return the manifest as JSON."""
        return encode_json(_ADAPTER.dump_python(self, mode="json"))


_ADAPTER = TypeAdapter(Manifest)


def read_manifest(directory: OutputDirectory, path: str, skim_path: str) -> Manifest:
    """Return the manifest at `path`. It is empty if it is missing or damaged, or names a file outside `skim_path`."""
    if not directory.exists(path):
        return Manifest()
    try:
        manifest = _ADAPTER.validate_python(parse_json(directory.read(path), directory.get_path(path)))
    except ValueError:
        return Manifest()
    for file_path in (file_path for skim in manifest.skims.values() for file_path in skim.file_sizes):
        is_inside = file_path.startswith(f"{skim_path}/") and posixpath.normpath(file_path) == file_path
        if not (is_inside and file_path.endswith(".root")):
            return Manifest()
    return manifest
