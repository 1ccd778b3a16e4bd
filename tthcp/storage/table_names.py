"""The file names of a chunk's tables. They sort in the order of the input, and change whenever the content could.

A name starts with the file's index and the first entry. That of a checkpoint continues with the key of the chunk's
candidates and the key of the settings that were applied to them. Those of the other tables follow from it.
"""

import posixpath
from collections.abc import Collection, Mapping

from tthcp.storage import digests
from tthcp.storage.event_store import CHECKPOINTS, KINDS

TABLE_PATTERN = r"\d{5,}-\d{10}-(?:[0-9a-f]{16}){1,2}\.parquet"
_SUFFIX = ".parquet"
_DIGEST_LENGTH = 16


def build_checkpoint_name(file_index: int, start: int, candidate_digest: str, derivation_digest: str) -> str:
    """Return the name of the checkpoint of the chunk that begins at the entry `start` of a dataset's file."""
    return f"{file_index:05d}-{start:010d}-{candidate_digest}{digests.compute_digest(derivation_digest)}{_SUFFIX}"


def build_table_names(checkpoint_name: str, kinds: Collection[str]) -> dict[str, str]:
    """Return the names of the tables of `kinds` that belong to a checkpoint."""
    prefix = checkpoint_name.rpartition("-")[0]
    return {
        kind: checkpoint_name
        if kind == CHECKPOINTS
        else f"{prefix}-{digests.compute_digest(checkpoint_name, kind)}{_SUFFIX}"
        for kind in kinds
    }


def get_candidate_key(checkpoint_path: str) -> str:
    """Return the part of a checkpoint's name that is the same for all settings that give the same candidates."""
    return posixpath.basename(checkpoint_path).removesuffix(_SUFFIX)[:-_DIGEST_LENGTH]


class StoredTableIndex:
    """Finds the tables from which a chunk can be completed without its ROOT file.

    Args:
        paths: The path of each stored table, by its name.
        unusable_checkpoints: The names of checkpoints to ignore.
    """

    def __init__(self, paths: Mapping[str, str], unusable_checkpoints: Collection[str] = ()) -> None:
        self._paths = paths
        self._checkpoint_names: dict[str, list[str]] = {}
        for name in paths:
            is_checkpoint = len(name.rpartition("-")[2].removesuffix(_SUFFIX)) == 2 * _DIGEST_LENGTH
            if is_checkpoint and name not in unusable_checkpoints:
                self._checkpoint_names.setdefault(get_candidate_key(name), []).append(name)

    def find_tables(self, checkpoint_name: str) -> dict[str, str] | None:
        """Return the paths by kind of that checkpoint's tables, or else of another's with the same candidates."""
        names = self._checkpoint_names.get(get_candidate_key(checkpoint_name))
        if not names:
            return None
        table_names = build_table_names(checkpoint_name if checkpoint_name in names else names[0], KINDS)
        return {kind: self._paths[name] for kind, name in table_names.items() if name in self._paths}
