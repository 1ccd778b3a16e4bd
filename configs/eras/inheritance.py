"""Apply users' changes to the eras. A change to an era or a group also applies to the eras that inherit from it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from configs import documents, layers
from configs.documents import Section
from configs.eras import presets
from configs.errors import UserError
from configs.layers import KeyPath, Layer

KEY = "eras"


class _Change(NamedTuple):
    """The keys that the layer from `origin` sets for one era or group."""

    origin: str
    values: dict[str, Any]


def normalise_era_name(name: str) -> str:
    """Return `name` in lower case and without separators, so that 2016_PreVFP equals 2016preVFP."""
    return name.lower().replace("_", "").replace("-", "")


def find_era_name(name: str, aliases_by_era: Mapping[str, Sequence[str]]) -> str | None:
    """Return the era that `name` spells, or None. An exact name precedes an alias, which precedes another spelling."""
    spellings = [(era, era) for era in aliases_by_era]
    # A later era is a user's, and takes an alias from a preset.
    spellings += [(alias, era) for era in reversed(list(aliases_by_era)) for alias in aliases_by_era[era]]
    for normalise in (str, normalise_era_name):
        for spelling, era in spellings:
            if normalise(spelling) == normalise(name):
                return era
    return None


def describe_unknown_era(name: str, era_names: Sequence[str]) -> str:
    """Return the error message for a `name` that is none of `era_names`."""
    group_name = normalise_era_name(name).removeprefix("ul").removesuffix("ul")
    groups = presets.list_groups()
    if members := groups.get(group_name) or groups.get(f"20{group_name}"):
        return f"the era '{name}' is ambiguous. Use one of {', '.join(members)}."
    return f"there is no era '{name}'. Use one of {', '.join(era_names)}, or add it under 'eras'."


class _EraResolver:
    """Collects the layers' changes by era, and applies them from the most general ancestor to the era itself.

    Args:
        defaults: The presets as JSON values, by name.
        root: The root section of the settings.
    """

    def __init__(self, defaults: Mapping[str, Any], root: type[Section]) -> None:
        self._defaults = defaults
        self._root = root
        self._preset_aliases = {name: era["aliases"] for name, era in defaults.items()}
        self._groups = presets.list_groups()
        self._changes: dict[str, list[_Change]] = {}
        self._group_changes: dict[str, list[_Change]] = {}
        self.names = list(defaults)

    def add_layer(self, layer: Layer) -> None:
        """Record the changes of `layer`."""
        entries = layer.values.get(KEY, {})
        if entries is None:
            entries = dict.fromkeys(self.names)
        if not isinstance(entries, dict):
            raise UserError(f"{layer.origin}: {KEY} must be a mapping from an era's name to its keys")
        for name, values in entries.items():
            if values is None:
                self._remove_era(name, layer.origin)
            elif isinstance(values, dict):
                self._add_change(name, _Change(layer.origin, values))
            else:
                raise UserError(f"{layer.origin}: {KEY}.{name} must be a mapping of keys, not {values!r:.60}")

    def _remove_era(self, name: str, origin: str) -> None:
        if name not in self.names and name not in self._changes:
            hint = documents.suggest_name(name, self.names)
            raise UserError(f"{origin}: {KEY} has no entry '{name}' to remove; {hint}")
        self.names = [other for other in self.names if other != name]
        self._changes[name] = [_Change(origin, {"inherits": None})]

    def _add_change(self, name: str, change: _Change) -> None:
        # An entry under a group's name or a preset's alias is a new era only if it has the keys that define one.
        is_definition = "inherits" in change.values or {"taggers", "luminosity"} <= change.values.keys()
        if name not in self.names and not is_definition:
            if name in self._groups:
                for key in sorted(change.values.keys() & {"aliases", "luminosity", "runs"}):
                    raise UserError(
                        f"{change.origin}: {KEY}.{name}.{key}: '{name}' is a group of eras. "
                        f"Set '{key}' for each of {', '.join(self._groups[name])}."
                    )
                self._group_changes.setdefault(name, []).append(change)
                return
            name = find_era_name(name, self._preset_aliases) or name
        if name not in self.names:
            self.names.append(name)
        self._changes.setdefault(name, []).append(change)

    def _list_changes(self, name: str, descendants: tuple[str, ...] = ()) -> tuple[str | None, list[_Change]]:
        """Return the preset at which the era `name` starts, if any, and the changes to apply to it, in order."""
        direct_changes = self._changes.get(name, [])
        declarations = [change for change in direct_changes if "inherits" in change.values]
        if declarations:
            origin, values = declarations[-1]
            if values["inherits"] is None:
                return None, direct_changes
            parent = self._find_parent(str(values["inherits"]), f"{origin}: {KEY}.{name}.inherits")
            if parent == name and name in self._defaults:
                return name, self._list_preset_changes(name) + direct_changes
            if parent in (*descendants, name):
                cycle = " -> ".join((*descendants, name, parent))
                raise UserError(f"{origin}: {KEY}.{name}.inherits: the eras inherit in a cycle, {cycle}. Remove one.")
            preset, inherited_changes = self._list_changes(parent, (*descendants, name))
            return preset, [*inherited_changes, _Change(origin, {"aliases": None}), *direct_changes]
        if name in self._defaults:
            return name, self._list_preset_changes(name) + direct_changes
        return None, direct_changes

    def _list_preset_changes(self, name: str) -> list[_Change]:
        """Return the changes to the groups of the preset `name`."""
        return [change for group in presets.list_lineage(name) for change in self._group_changes.get(group, [])]

    def _find_parent(self, name: str, key_path: str) -> str:
        parent = find_era_name(name, {era: self._preset_aliases.get(era, ()) for era in self.names})
        if parent is None:
            raise UserError(f"{key_path}: {describe_unknown_era(name, self.names)}")
        return parent

    def resolve_era(self, name: str) -> dict[str, Any]:
        """Return all keys of the era `name`, as JSON values."""
        preset, changes = self._list_changes(name)
        merged = {KEY: {name: self._defaults[preset] if preset else {}}}
        given_paths: set[KeyPath] = set()
        for origin, values in changes:
            overrides = {key: value for key, value in values.items() if key != "inherits"}
            merged = layers.apply_layer(merged, Layer(origin, {KEY: {name: overrides}}), self._root, given_paths)
        return merged[KEY][name]


def resolve_eras(defaults: Mapping[str, Any], stack: Sequence[Layer], root: type[Section]) -> dict[str, Any]:
    """Return the eras as JSON values, with the changes of the layers in `stack` applied to the presets in `defaults`.

    Raises:
        UserError: An era inherits from an unknown one or from itself, or a change can't be applied.
    """
    resolver = _EraResolver(defaults, root)
    for layer in stack:
        resolver.add_layer(layer)
    return {name: resolver.resolve_era(name) for name in resolver.names}
