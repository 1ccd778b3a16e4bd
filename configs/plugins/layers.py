"""Replace the paths under `plugins` in new layers of settings by the declarations of those plugins."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from configs import layers
from configs.documents import Section
from configs.errors import UserError
from configs.layers import Layer
from configs.networks import NETWORK_KINDS
from configs.plugins import loading, sources
from configs.plugins.declarations import PluginDeclaration

KEY = "plugins"
_DECLARATIONS = TypeAdapter(dict[str, PluginDeclaration | None])


def parse_declarations(values: dict[str, Any]) -> dict[str, PluginDeclaration]:
    """Return the declarations in the settings `values`, or none if they are invalid, which validation then reports."""
    try:
        declarations = _DECLARATIONS.validate_python(values.get(KEY) or {})
    except ValidationError:
        return {}
    return {name: declaration for name, declaration in declarations.items() if declaration is not None}


def collect_declarations(stack: Sequence[Layer]) -> dict[str, PluginDeclaration]:
    """Return the plugins that the layers of `stack` declare, without resolving any other setting."""
    values: Any = {}
    for layer in stack:
        if KEY in layer.values:
            values = layers.merge_mappings(values, layer.values[KEY] or None)
    return parse_declarations({KEY: values})


def list_plugin_paths(layer: Layer) -> list[Path]:
    """Return the absolute paths of the plugins that `layer` lists or declares."""
    entries = layer.values.get(KEY)
    if entries is None or isinstance(entries, dict):
        return [Path(declaration.path) for declaration in parse_declarations(layer.values).values()]
    entries = entries if isinstance(entries, list) else [entries]
    if not all(isinstance(entry, str) for entry in entries):
        raise UserError(f"{layer.origin}: plugins must be a list of Python files, such as [my_plugin.py]")
    paths = [os.path.abspath(layer.directory / os.path.expanduser(entry.strip())) for entry in entries]
    return list(map(Path, dict.fromkeys(paths)))


def _check_compatible(plugin: loading.LoadedPlugin, other: loading.LoadedPlugin) -> None:
    """Raise UserError if two plugins, or different helper modules of theirs, have the same name."""
    first = other.source
    second = plugin.source
    if first.name == second.name and first.path != second.path:
        raise UserError(f"the plugins {first.path} and {second.path} have the same name. Rename one.")
    if first.path.parent != second.path.parent:
        for name in sorted(first.list_helper_names() & second.list_helper_names()):
            raise UserError(f"the plugins {first.path} and {second.path} each have a module '{name}'. Rename one.")


def load_listed_plugins(new_layers: Sequence[Layer], root: type[Section]) -> list[Layer]:
    """Execute the plugins that `new_layers` list, and return the layers with their declarations.

    Only layers that the user gives in this command may be passed, never those of a stored run.
    """
    loaded_plugins: list[loading.LoadedPlugin] = []
    declared_layers = []
    for layer in new_layers:
        entries = layer.values.get(KEY)
        if entries is None or isinstance(entries, dict):
            declared_layers.append(layer)
            continue
        declarations = {}
        for path in list_plugin_paths(layer):
            plugin = loading.load_plugin(path)
            for other in loaded_plugins:
                _check_compatible(plugin, other)
            loaded_plugins.append(plugin)
            declarations[plugin.source.name] = plugin.declaration.model_dump(mode="json")
        declared_layers.append(Layer(layer.origin, layer.values | {KEY: declarations}))
    if not loaded_plugins:
        return declared_layers
    # The sections that the plugins have registered may hold relative paths.
    return [layers.normalise_layer(layer, root) for layer in declared_layers]


def require_registering_plugins(values: dict[str, Any], root: type[Section]) -> None:
    """Raise UserError unless the plugins that define the types of the merged settings `values` are loaded."""
    networks = values.get("networks")
    entries = networks.values() if isinstance(networks, dict) else ()
    used_kinds = {str(entry.get("kind")).strip().lower() for entry in entries if isinstance(entry, dict)}
    for name, declaration in parse_declarations(values).items():
        for channel in set(declaration.channels) - root.get_key_types().keys():
            loading.require_plugin(name, declaration, f"the channel '{channel}'")
        for kind in used_kinds.intersection(declaration.network_kinds) - NETWORK_KINDS.keys():
            loading.require_plugin(name, declaration, f"the kind of network '{kind}'")


def is_edited(declaration: PluginDeclaration) -> bool:
    """Return whether a file of the plugin has changed since it was declared. One that is gone does not count."""
    for path, digest in declaration.files:
        with suppress(OSError, ValueError):
            is_readable = os.path.isfile(path) and 0 < os.path.getsize(path) <= sources.MAX_BYTES
            if is_readable and sources.compute_file_digest(Path(path)) != digest:
                return True
    return False
