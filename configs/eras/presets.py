"""Read the bundled eras from configs/presets, and resolve their inheritance."""

from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from configs import documents
from configs.layers import merge_mappings

PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
# The first file defines the eras and their order.
_TOPICS = ("periods", "jets", "leptons", "photons", "theory")
_UNINHERITED_KEYS = ("aliases", "group")


def merge_era(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of `child`, merged into those that it inherits from `parent`."""
    inherited = {key: value for key, value in parent.items() if key not in _UNINHERITED_KEYS}
    return merge_mappings(inherited, {key: value for key, value in child.items() if key != "inherits"})


@cache
def _read_entries() -> dict[str, dict[str, Any]]:
    """Return each era and group as it is written, with the keys of all topics."""
    entries: dict[str, dict[str, Any]] = {}
    for topic in _TOPICS:
        document = documents.read_document(PRESET_DIRECTORY / f"{topic}.yaml")
        if entries and (unknown_names := document.keys() - entries.keys()):
            raise ValueError(f"{topic}.yaml has entries that {_TOPICS[0]}.yaml lacks: {sorted(unknown_names)}")
        entries = merge_mappings(entries, document)
    return entries


def list_lineage(name: str) -> list[str]:
    """Return the preset `name` and the entries that it inherits from, starting with the most general one."""
    parent = _read_entries()[name].get("inherits")
    return [*list_lineage(parent), name] if parent else [name]


def _substitute_variables(value: Any, variables: dict[str, str], *, keep_nulls: bool = False) -> Any:
    """Return `value` with each `${name}` replaced, and without the null keys. Under `selection`, null is a value."""
    if isinstance(value, str):
        return Template(value).substitute(variables)
    if isinstance(value, list):
        return [_substitute_variables(item, variables) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _substitute_variables(key, variables): _substitute_variables(
            child, variables, keep_nulls=keep_nulls or key == "selection"
        )
        for key, child in value.items()
        if keep_nulls or child is not None
    }


@cache
def resolve_presets() -> dict[str, dict[str, Any]]:
    """Return all keys of each bundled era, by name. Callers must not modify the result."""
    entries = _read_entries()
    eras = {}
    for name in entries:
        era: dict[str, Any] = {}
        for ancestor in list_lineage(name):
            era = merge_era(era, entries[ancestor])
        if "group" not in era:
            variables = {"era": name} | era.pop("variables", {})
            eras[name] = _substitute_variables(era, variables)
    return eras


def list_groups() -> dict[str, list[str]]:
    """Return the names of the eras in each group."""
    eras = resolve_presets()
    groups = [name for name in _read_entries() if name not in eras]
    return {group: [name for name in eras if group in list_lineage(name)] for group in groups}
