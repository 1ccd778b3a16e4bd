"""Execute plugins, and keep their functions.

A plugin is executed by `load_plugin`, for a file that the user names in this command, and on a worker that receives
it from the driver. A `PluginDeclaration` alone, as an output directory stores it, executes nothing.
"""

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from configs.errors import MissingPluginError, UserError
from configs.plugins import tracebacks
from configs.plugins.declarations import FunctionDeclaration, PluginDeclaration
from configs.plugins.sources import PluginSource, read_source


@dataclass(frozen=True)
class PluginFunction:
    """A decorated function, with the names of the arguments that it takes."""

    declaration: FunctionDeclaration
    function: Callable[..., Any]
    argument_names: tuple[str, ...]


@dataclass
class LoadedPlugin:
    """A plugin that this process has executed. Unpickling it executes it in the receiving process.

    Attributes:
        source: Its files.
        snapshot_root: The temporary directory with the copy of those files from which it runs. So a file that is not
            in the cache key can't be read from the plugin's directory, and an edit during a run has no effect.
        functions: Its decorated functions.
        channels: For each channel that it registers, by name, the function that removes the registration.
        network_kinds: The same for each kind of network.
    """

    source: PluginSource
    snapshot_root: Path
    functions: list[PluginFunction] = field(default_factory=list)
    channels: dict[str, Callable[[], object]] = field(default_factory=dict)
    network_kinds: dict[str, Callable[[], object]] = field(default_factory=dict)

    @property
    def snapshot_path(self) -> Path:
        """The copy of the plugin's own file."""
        return _locate_copy(self.snapshot_root, self.source, self.source.path)

    @property
    def declaration(self) -> PluginDeclaration:
        """What the plugin adds."""
        return PluginDeclaration(
            path=str(self.source.path),
            digest=self.source.digest,
            files=tuple((str(path), digest) for path, digest in self.source.file_digests.items()),
            functions=tuple(function.declaration for function in self.functions),
            channels=tuple(self.channels),
            network_kinds=tuple(self.network_kinds),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _execute_source, (self.source, self.snapshot_root)


_LOCK = threading.RLock()
_PLUGINS_BY_DIGEST: dict[str, LoadedPlugin] = {}
# The latest version of each plugin, whose modules and registrations are in effect.
_PLUGINS_BY_NAME: dict[str, LoadedPlugin] = {}
# The plugins whose top-level code is running.
_EXECUTING: list[LoadedPlugin] = []


def record_function(
    declaration: FunctionDeclaration, function: Callable[..., Any], argument_names: tuple[str, ...]
) -> bool:
    """Add a function to the plugin that is being executed, and return whether there is one."""
    if _EXECUTING:
        _EXECUTING[-1].functions.append(PluginFunction(declaration, function, argument_names))
    return bool(_EXECUTING)


def record_channel(name: str, unregister: Callable[[], object]) -> None:
    """Attribute a channel to the plugin that is being executed, if any. Loading it again calls `unregister`."""
    if _EXECUTING:
        _EXECUTING[-1].channels[name] = unregister


def record_network_kind(name: str, unregister: Callable[[], object]) -> None:
    """Attribute a kind of network to the plugin that is being executed, as `record_channel` does."""
    if _EXECUTING:
        _EXECUTING[-1].network_kinds[name] = unregister


def _locate_copy(snapshot_root: Path, source: PluginSource, path: Path) -> Path:
    suffix = tracebacks.MAIN_SUFFIX if path == source.path else ""
    return snapshot_root / f"{path.relative_to(path.anchor)}{suffix}"


def _write_snapshot(source: PluginSource) -> Path:
    root = Path(tempfile.mkdtemp(prefix=tracebacks.SNAPSHOT_PREFIX))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    for path, content in source.contents.items():
        copy = _locate_copy(root, source, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return root


def _is_reusable(snapshot_root: Path | None) -> bool:
    """Return whether the driver's snapshot is on this machine. Another user's directory of that name is not."""
    return snapshot_root is not None and os.path.isdir(snapshot_root) and snapshot_root.lstat().st_uid == os.getuid()


def _remove_helper_modules(source: PluginSource) -> None:
    """Make the next import of each of the plugin's helper modules read the plugin's copy."""
    for name in source.list_helper_names() & sys.modules.keys():
        location = getattr(sys.modules[name], "__file__", None)
        if location and tracebacks.SNAPSHOT_PREFIX not in location and Path(location) not in source.contents:
            raise UserError(
                f"plugin {source.path}: '{name}' in its directory has the name of the module {location}. Rename it."
            )
        for module_name in [key for key in sys.modules if key.partition(".")[0] == name]:
            del sys.modules[module_name]


def _deactivate_plugin(plugin: LoadedPlugin) -> None:
    """Remove the plugin's registrations and its entry of `sys.path`. Its functions remain callable."""
    for unregister in (*plugin.channels.values(), *plugin.network_kinds.values()):
        unregister()
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(plugin.snapshot_root))]


def _import_plugin(plugin: LoadedPlugin) -> None:
    module_name = f"tthcp_plugin_{plugin.source.name}"
    loader = SourceFileLoader(module_name, str(plugin.snapshot_path))
    spec = importlib.util.spec_from_file_location(module_name, plugin.snapshot_path, loader=loader)
    assert spec is not None
    sys.modules[module_name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(plugin.snapshot_path.parent))
    _EXECUTING.append(plugin)
    try:
        loader.exec_module(sys.modules[module_name])
    except (Exception, SystemExit) as error:
        _deactivate_plugin(plugin)
        raise UserError(f"can't load plugin {plugin.source.path}: {tracebacks.describe_exception(error)}") from error
    finally:
        _EXECUTING.pop()


def _execute_source(source: PluginSource, driver_snapshot_root: Path | None = None) -> LoadedPlugin:
    """Execute `source` in place of any other version of that plugin, unless it is in effect already."""
    with _LOCK:
        previous = _PLUGINS_BY_NAME.get(source.name)
        if previous is not None and previous.source == source:
            return previous
        if previous is not None:
            _deactivate_plugin(_PLUGINS_BY_NAME.pop(source.name))
        _remove_helper_modules(source)
        if driver_snapshot_root is not None and _is_reusable(driver_snapshot_root):
            plugin = LoadedPlugin(source, driver_snapshot_root)
        else:
            plugin = LoadedPlugin(source, _write_snapshot(source))
        _import_plugin(plugin)
        _PLUGINS_BY_NAME[source.name] = plugin
        _PLUGINS_BY_DIGEST[source.digest] = plugin
        return plugin


def load_plugin(path: Path) -> LoadedPlugin:
    """Execute the plugin at the absolute `path`.

    Raises:
        UserError: The file can't be read, raises an exception, or adds nothing.
    """
    # A module of an earlier plugin must not pass for one of the user's `PYTHONPATH`.
    import_path = list(sys.path)
    sys.path[:] = [entry for entry in import_path if tracebacks.SNAPSHOT_PREFIX not in entry]
    try:
        source = read_source(path)
    finally:
        sys.path[:] = import_path
    plugin = _execute_source(source)
    if not (plugin.functions or plugin.channels or plugin.network_kinds):
        raise UserError(
            f"plugin {path} adds nothing. Decorate its functions with @tthcp.observable, @tthcp.object_cut, "
            "@tthcp.event_cut or @tthcp.weight, or register a channel or a kind of network."
        )
    return plugin


def unload_plugins() -> None:
    """Forget every plugin, as if none had been loaded in this process."""
    with _LOCK:
        for plugin in _PLUGINS_BY_NAME.values():
            _deactivate_plugin(plugin)
        _PLUGINS_BY_NAME.clear()
        _PLUGINS_BY_DIGEST.clear()


def list_loaded_plugins(declarations: Iterable[PluginDeclaration]) -> list[LoadedPlugin]:
    """Return those of the declared plugins that this process has executed."""
    return [_PLUGINS_BY_DIGEST[entry.digest] for entry in declarations if entry.digest in _PLUGINS_BY_DIGEST]


def list_network_plugins(kind: str) -> list[LoadedPlugin]:
    """Return the plugin that registers the kind of network `kind`, if one does."""
    return [plugin for plugin in _PLUGINS_BY_NAME.values() if kind in plugin.network_kinds]


def require_plugin(name: str, declaration: PluginDeclaration, purpose: str) -> LoadedPlugin:
    """Return the code of the plugin `name`.

    Raises:
        MissingPluginError: This process has not loaded it. The message starts with `purpose`, which says what needs it.
    """
    if declaration.digest not in _PLUGINS_BY_DIGEST:
        raise MissingPluginError(
            f"{purpose} needs the code of the plugin '{name}', and a stored run never executes a plugin by itself. "
            f"If you trust it, pass --plugin {declaration.path} again; or remove it with --set plugins.{name}=null."
        )
    return _PLUGINS_BY_DIGEST[declaration.digest]


def _construct_object(_plugins: list[LoadedPlugin], constructor: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return constructor(*arguments)


def reduce_after_plugins(plugins: list[LoadedPlugin], reduced: Any) -> Any:
    """Return `reduced`, a result of `__reduce_ex__`, changed so that unpickling it first executes `plugins`."""
    if not plugins:
        return reduced
    constructor, arguments, *state = reduced
    return _construct_object, (plugins, constructor, arguments), *state
