"""One channel's part of the output directory, as the stages read and write it."""

import os
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from configs.errors import UserError
from processors.channels import CHANNELS
from tthcp.storage import json_format
from tthcp.storage.directory import OutputDirectory, is_remote
from tthcp.storage.event_store import WORK, EventStore
from tthcp.storage.summary import ChannelSummary
from workflow.outputs import records
from workflow.outputs.transaction import Transaction, get_chunk_directory

StageFiles = Mapping[str, bytes] | Iterable[tuple[str, bytes]]


def resolve_output(text: str) -> str:
    """Return the absolute path or the URL of an output directory, or raise UserError if it can't be written to."""
    if is_remote(text) and not text.startswith(("root://", "roots://")):
        raise UserError(f"can't write to {text}. Give a directory or a root:// URL as --output.")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text))


class ChannelOutputs:
    """Paths are relative to the output directory. `directory` also shows the files that this run has published."""

    def __init__(self, directory: OutputDirectory | Transaction, channel: str) -> None:
        self.transaction = directory if isinstance(directory, Transaction) else Transaction(directory)
        self.directory: OutputDirectory = self.transaction.view
        self.channel = channel
        self.work = f"{WORK}/{channel}"
        self.chunk_directory = get_chunk_directory(channel)

    def get_channel_outputs(self, channel: str) -> ChannelOutputs:
        """Return another channel's part of the same directory and transaction."""
        return ChannelOutputs(self.transaction, channel)

    def read_json(self, path: str) -> dict[str, Any]:
        return json_format.read_json(self.directory, path)

    def is_current(self, stage: str, fingerprint: str) -> bool:
        """Return whether the stage last ran with this fingerprint, and its files are unchanged."""
        return self.transaction.is_current((self.channel, stage), fingerprint)

    def has_run(self, stage: str) -> bool:
        return self.transaction.has_stage((self.channel, stage))

    def require_unedited(self, paths: Iterable[str]) -> None:
        """Raise UserError if one of `paths` was changed after its stage wrote it."""
        for path in self.transaction.find_edited_files(self.channel, paths):
            raise UserError(
                f"{self.directory.get_path(path)} was changed after tthcp wrote it. Make it again with "
                f"`tthcp --channel {self.channel} --output {self.directory.location}`, which keeps a backup."
            )

    def read_summary(self) -> ChannelSummary | None:
        """Return the channel's summary, or None if it has no readable one."""
        return records.read_summary(self.directory, self.channel)

    def is_example(self) -> bool:
        """Return whether the channel's results are those of the bundled example."""
        summary = self.read_summary()
        return summary is not None and {dataset.era for dataset in summary.datasets.values()} == {"example"}

    def list_channels_with(self, name: str) -> list[str]:
        """Return the channels that have the file `name`. The bundled example's channels never join a user's."""
        is_example = self.is_example()
        channels = []
        for channel in CHANNELS:
            other = self.get_channel_outputs(channel)
            if self.directory.exists(f"{channel}/{name}") and other.is_example() == is_example:
                other.require_unedited([f"{channel}/{name}", f"{channel}/fit.json"])
                channels.append(channel)
        return channels

    def find_checkpoints(self) -> dict[str, str]:
        """Return the path of each finished table by its name, wherever an earlier run stopped."""
        return self.transaction.find_checkpoints(self.channel)

    def create_token(self) -> str:
        """Leave an empty file among the chunks, by which workers know that they see this directory."""
        path = f"{self.chunk_directory}/{uuid.uuid4().hex}.run"
        self.directory.write(path, b"")
        return path

    def open_event_store(self) -> EventStore:
        """Return the events that the `process` stage has published."""
        summary = ChannelSummary.load(self.directory, f"{self.channel}/summary.json")
        return EventStore(self.directory, summary, self.transaction.list_tables(self.channel))

    def invalidate_stage(self, stage: str) -> None:
        """Remove the files of this stage and of the later ones."""
        self.transaction.invalidate_stage((self.channel, stage))

    def get_committed_fingerprint(self, stage: str) -> str | None:
        """Return the cache key with which the stage ran before this run, if it did."""
        return self.transaction.get_committed_fingerprint((self.channel, stage))

    def publish_stage(
        self,
        stage: str,
        fingerprint: str,
        files: StageFiles,
        table_paths: Iterable[str] = (),
        *,
        kept_stages: Collection[str] = (),
    ) -> None:
        """Replace the stage's files, and withdraw the later stages but `kept_stages`. `files` appear in their order."""
        pairs = files.items() if isinstance(files, Mapping) else files
        self.transaction.write_stage((self.channel, stage), fingerprint, pairs, table_paths, kept_stages=kept_stages)
