"""Merge an era's defaults into a channel's selection. A key that the user has set takes precedence."""

from collections.abc import Callable, Mapping
from typing import Any

from configs import documents
from configs.channel_settings import SelectionSettings
from configs.layers import merge_mappings


def _remove_given_keys(defaults: Mapping[str, Any], prefix: str, is_given: Callable[[str], bool]) -> dict[str, Any]:
    """Return `defaults` without each value whose dotted key path, which starts with `prefix`, is given."""
    remaining: dict[str, Any] = {}
    for key, value in defaults.items():
        if isinstance(value, dict):
            remaining[key] = _remove_given_keys(value, f"{prefix}.{key}", is_given)
        elif not is_given(f"{prefix}.{key}"):
            remaining[key] = value
    return remaining


def merge_era_selection(
    selection: SelectionSettings,
    defaults: Mapping[str, Any],
    *,
    channel: str,
    era_name: str,
    is_given: Callable[[str], bool],
) -> SelectionSettings:
    """Return the selection of `channel` in one era.

    Args:
        selection: The channel's `selection`.
        defaults: The era's defaults for it.
        channel: The channel's name.
        era_name: The era's name, for error messages.
        is_given: Returns whether the user has set a dotted key path of the settings.

    Raises:
        UserError: `defaults` has an unknown key or an invalid value.
    """
    changes = _remove_given_keys(defaults, f"{channel}.selection", is_given)
    merged = merge_mappings(selection.model_dump(mode="json"), changes)
    return documents.validate_document(type(selection), merged, f"eras.{era_name}.selection.{channel}")
