"""`run.json`: the inputs and settings of a channel's analysis, from which a later command continues it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from configs import documents, layers
from configs.errors import OutputError, UserError
from configs.layers import Layer
from configs.plugins import layers as plugin_layers
from configs.settings import Settings, resolve_layers
from configs.transfers import TransferSettings
from processors.samples.dataset import Dataset
from tthcp import __version__
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.json_format import encode_json, parse_json
from workflow.inputs import datasets
from workflow.inputs.input_cache import InputCache
from workflow.outputs import records
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.stage_table import RUN

# A site holds shell commands, which a directory from someone else must not supply. It changes no result.
_UNRECORDED_KEYS = ("sites", "channel")


@dataclass(frozen=True)
class DatasetList:
    """A dataset list as it was when it was given. Relative paths in `content` start at the directory of `path`."""

    path: str
    content: Any

    @classmethod
    def read(cls, path: Path | str) -> DatasetList:
        """Read the list at a local path or, as `tthcp skim` may write it, at a root:// URL."""
        if not str(path).startswith(("root://", "roots://")):
            return cls(os.path.abspath(path), documents.read_document(Path(path)))
        parent, _, name = str(path).rpartition("/")
        try:
            content = OutputDirectory(parent, TransferSettings(retries=1)).read(name)
        except OutputError as error:
            raise UserError(f"can't read {path}: {str(error.__cause__).strip()}. Check the URL.") from None
        return cls(str(path), documents.parse_document(content, str(path), is_json=name.lower().endswith(".json")))


@dataclass(frozen=True)
class RunRecord:
    """The input is `dataset_lists`, or bare ROOT `files`, or else the bundled example."""

    dataset_lists: tuple[DatasetList, ...] = ()
    files: tuple[str, ...] = ()
    settings: tuple[Layer, ...] = ()
    chunksize: Annotated[int, Field(ge=1)] | None = None

    @property
    def is_example(self) -> bool:
        return not self.dataset_lists and not self.files

    def add_layers(self, new_layers: Sequence[Layer]) -> RunRecord:
        """Return the record with `new_layers` on top. A config file replaces its own earlier version."""
        new_files = {layer.origin for layer in new_layers} - {layers.COMMAND_LINE}
        stack = (*(layer for layer in self.settings if layer.origin not in new_files), *new_layers)
        if self.settings and new_layers and resolve_layers(stack) == resolve_layers(self.settings):
            return self
        return replace(self, settings=stack)

    def load_datasets(self, settings: Settings, cache: InputCache | None = None) -> list[Dataset]:
        if self.files:
            if settings.metadata:
                raise UserError("the setting 'metadata' needs --datasets: bare ROOT files have no metadata.")
            return datasets.parse_file_names(self.files, cache)
        lists = self.dataset_lists or (DatasetList.read(datasets.get_example_path(settings.channel)),)
        return datasets.parse_lists([(Path(entry.path), entry.content) for entry in lists], settings.metadata, cache)

    def find_changed_sources(self) -> list[str]:
        """Return the options that would take the present content of the files that were edited since."""
        options = []
        for entry in self.dataset_lists:
            if not os.path.isfile(entry.path):
                continue
            with suppress(UserError):
                if DatasetList.read(Path(entry.path)) != entry:
                    options.append(f"--datasets {entry.path}")
        for layer in self.settings:
            if layer.origin == layers.COMMAND_LINE or not os.path.isfile(layer.origin):
                continue
            with suppress(UserError):
                if _list_config_values(layers.read_layer(Path(layer.origin), Settings)) != _list_config_values(layer):
                    options.append(f"--config {layer.origin}")
        plugins = plugin_layers.collect_declarations(self.settings)
        return options + [f"--plugin {plugin.path}" for plugin in plugins.values() if plugin_layers.is_edited(plugin)]


_ADAPTER = TypeAdapter(RunRecord)


def _subtract_defaults(settings: Settings, values: dict[str, Any], defaults: dict[str, Any], prefix: str) -> Any:
    """Return the part of `values` that was given or differs from `defaults`, with None for each removed entry."""
    changes: dict[str, Any] = {key: None for key in defaults if key not in values}
    for key, value in values.items():
        default = defaults.get(key)
        if isinstance(value, dict) and isinstance(default, dict) and value.get("kind") == default.get("kind"):
            if child_changes := _subtract_defaults(settings, value, default, f"{prefix}{key}."):
                changes[key] = child_changes
        elif key not in defaults or value != default or settings.is_given(prefix + key):
            changes[key] = value
    return changes


def convert_to_layers(settings: Settings) -> tuple[Layer, ...]:
    """Return layers that turn the defaults into `settings`."""
    changes = _subtract_defaults(settings, settings.model_dump(mode="json"), Settings().model_dump(mode="json"), "")
    assignments = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in changes.items())
    return tuple(layers.parse_assignment(assignment, Settings) for assignment in assignments)


def _strip_layer(layer: Layer) -> Layer:
    return Layer(layer.origin, {key: value for key, value in layer.values.items() if key not in _UNRECORDED_KEYS})


def _list_config_values(layer: Layer) -> dict[str, Any]:
    """Return the recorded values of a config file, with the paths of its plugins in place of their declarations."""
    return _strip_layer(layer).values | {plugin_layers.KEY: plugin_layers.list_plugin_paths(layer)}


def _strip_record(record: RunRecord) -> RunRecord:
    stripped = map(_strip_layer, record.settings)
    return replace(record, settings=tuple(layer for layer in stripped if layer.values))


def _get_path(outputs: ChannelOutputs) -> str:
    return f"{outputs.channel}/run.json"


def read_record(outputs: ChannelOutputs) -> RunRecord | None:
    """Return the channel's record, or None if it has no readable one."""
    path = _get_path(outputs)
    if not outputs.directory.exists(path):
        return None
    document = parse_json(outputs.directory.read(path), outputs.directory.get_path(path))
    if document is None or not {"dataset_lists", "files", "settings"} <= document.keys():
        return None
    try:
        documents.check_size(document, documents.MAX_BYTES, max_depth=documents.MAX_DEPTH + 4)
        return _strip_record(_ADAPTER.validate_python(document))
    except ValueError, RecursionError:
        return None


def publish_record(outputs: ChannelOutputs, record: RunRecord) -> None:
    content = encode_json({"tthcp": __version__, **_ADAPTER.dump_python(_strip_record(record), mode="json")})
    fingerprint = records.compute_content_digest(content)
    if not outputs.is_current(RUN, fingerprint):
        outputs.publish_stage(RUN, fingerprint, {_get_path(outputs): content})
