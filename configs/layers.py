"""Merge users' partial settings into complete ones.

A layer is one config file or one `--set` assignment. Mappings merge key by key, and any other value replaces.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

from configs import documents
from configs.documents import BlankValue, Section
from configs.errors import UserError
from configs.networks import NETWORK_KINDS, NetworkOptions

KeyPath = tuple[str, ...]
COMMAND_LINE = "--set"  # the origin of an assignment; that of a config file is its absolute path


def merge_mappings(base: Any, changes: Any) -> Any:
    """Merge mappings key by key. Any other value of `changes`, None included, replaces that of `base`."""
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return base | {key: merge_mappings(base.get(key), value) for key, value in changes.items()}


@dataclass(frozen=True)
class Layer:
    """Settings as plain JSON values, with absolute paths. `origin` names their source in error messages."""

    origin: str
    values: dict[str, Any]

    @property
    def directory(self) -> Path:
        """The directory at which a relative path in the layer starts."""
        return Path.cwd() if self.origin == COMMAND_LINE else Path(self.origin).parent


@dataclass(frozen=True)
class _Schema:
    """The types that one setting accepts, with unions and annotations unwrapped."""

    types: tuple[Any, ...]

    @classmethod
    def from_annotation(cls, annotation: Any) -> _Schema:
        if get_origin(annotation) is Annotated:
            return cls.from_annotation(get_args(annotation)[0])
        if isinstance(annotation, UnionType):
            return cls(tuple(leaf for member in get_args(annotation) for leaf in cls.from_annotation(member).types))
        return cls((annotation,))

    @property
    def sections(self) -> list[type[Section]]:
        """The section classes among the types. A network's options can be those of any registered kind."""
        if NetworkOptions in self.types:
            return [kind.options_class for kind in NETWORK_KINDS.values()]
        return [member for member in self.types if isinstance(member, type) and issubclass(member, Section)]

    def accepts_container(self, container: type) -> bool:
        return any(get_origin(member) is container for member in self.types)

    def get_child(self, key: str) -> _Schema:
        """Return the schema of the value under `key`. It is Any for an unknown key, which validation rejects later."""
        for section in self.sections:
            key_types = section.get_key_types()
            if key in key_types:
                return self.from_annotation(key_types[key])
        for member in self.types:
            if get_origin(member) is dict:
                return self.from_annotation(get_args(member)[1])
        return _Schema((Any,))

    def has_presets(self, key: str) -> bool:
        """Return whether the default under `key` is a mapping of bundled presets."""
        fields = [section.model_fields.get(key) for section in self.sections]
        return any(field is not None and field.default_factory is not None for field in fields)


def _normalise_value(value: Any, schema: _Schema, directory: Path) -> Any:
    """Make paths absolute from `directory`, and resolve blank values: a blank mapping changes nothing."""
    if isinstance(value, BlankValue):
        return None
    if isinstance(value, list):
        return [_normalise_value(item, _Schema((Any,)), directory) for item in value]
    if isinstance(value, str) and Path in schema.types:
        return os.path.abspath(directory / os.path.expanduser(value.strip()))
    if not isinstance(value, dict):
        return value
    normalised = {}
    for key, child in value.items():
        child_schema = schema.get_child(key)
        if not (isinstance(child, BlankValue) and (child_schema.sections or child_schema.accepts_container(dict))):
            normalised[str(key)] = _normalise_value(child, child_schema, directory)
    return normalised


def normalise_layer(layer: Layer, root: type[Section]) -> Layer:
    """Return `layer` with absolute paths in the sections that were registered after it was read."""
    return Layer(layer.origin, _normalise_value(layer.values, _Schema((root,)), layer.directory))


def read_layer(path: Path, root: type[Section]) -> Layer:
    """Read a config file. Relative paths in it start at its directory."""
    document = documents.read_document(path, keep_blanks=True) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must be a mapping of settings, such as 'luminosity: 300'")
    return Layer(os.path.abspath(path), _normalise_value(dict(document), _Schema((root,)), path.parent))


def parse_assignment(assignment: str, root: type[Section]) -> Layer:
    """Parse `key.path=value`. A relative path in the value starts at the working directory."""
    key_path, equals, text = assignment.partition("=")
    keys = key_path.strip().split(".")
    if not equals or not all(keys):
        raise UserError(f"--set takes KEY=VALUE, such as luminosity=300, not '{assignment}'")
    if len(keys) > documents.MAX_DEPTH:
        raise UserError(f"--set {key_path:.60} is nested more than {documents.MAX_DEPTH} levels deep")
    values = documents.parse_document(text, f"--set {key_path}", keep_blanks=True)
    for key in reversed(keys):
        values = {key: values}
    return Layer(COMMAND_LINE, _normalise_value(values, _Schema((root,)), Path.cwd()))


def iter_key_paths(values: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of every mapping and every value in `values`."""
    for key, value in values.items():
        yield (*prefix, key)
        if isinstance(value, dict):
            yield from iter_key_paths(value, (*prefix, key))


def _resolve_null(schema: _Schema, path: KeyPath) -> Any:
    """Return the value that null stands for. Validation rejects None where a setting needs a value."""
    if NoneType in schema.types:
        return None
    if schema.accepts_container(dict):
        return {}
    if schema.accepts_container(tuple):
        return []
    if schema.sections:
        raise ValueError(f"{'.'.join(path)} is a group of settings, and can't be null. Set the keys under it")
    return None


def _is_other_kind(base: dict[str, Any], changes: dict[str, Any]) -> bool:
    if "kind" not in base or "kind" not in changes:
        return False
    return str(changes["kind"]).strip().lower() != str(base["kind"]).strip().lower()


def _merge_values(base: Any, changes: Any, schema: _Schema, path: KeyPath, given_paths: set[KeyPath]) -> Any:
    """Return `base` with `changes` merged into it. Both are the values at the key path `path`."""
    if changes is None:
        return _resolve_null(schema, path)
    if not isinstance(changes, dict) or (not changes and schema.accepts_container(dict)):
        return changes
    is_replaced = not isinstance(base, dict) or (bool(schema.sections) and _is_other_kind(base, changes))
    merged = {} if is_replaced else dict(base)
    for key, value in changes.items():
        child_schema = schema.get_child(key)
        child_path = (*path, key)
        if value is None and schema.accepts_container(dict) and Any not in child_schema.types:
            if key not in merged and child_path not in given_paths:
                hint = documents.suggest_name(key, merged) if merged else "it is empty"
                raise ValueError(f"{'.'.join(path)} has no entry '{key}' to remove; {hint}")
            merged.pop(key, None)
        elif value != {} or not schema.has_presets(key):
            merged[key] = _merge_values(merged.get(key), value, child_schema, child_path, given_paths)
    return merged


def apply_layer(base: dict[str, Any], layer: Layer, root: type[Section], given_paths: set[KeyPath]) -> dict[str, Any]:
    """Return `base` with `layer` merged into it, and add the layer's key paths to `given_paths`.

    null empties a list or a mapping, removes an entry of a mapping, and unsets an optional setting. A network of
    another `kind` replaces the preset of its name.
    """
    try:
        merged = _merge_values(base, layer.values, _Schema((root,)), (), given_paths)
    except ValueError as error:
        raise UserError(f"{layer.origin}: {error}") from error
    given_paths.update(iter_key_paths(layer.values))
    return merged
