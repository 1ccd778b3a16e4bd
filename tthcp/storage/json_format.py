"""Versioned JSON documents, and the base class of the typed records that they hold."""

import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from configs.errors import UserError
from tthcp.storage.directory import OutputDirectory

FORMAT_VERSION = 1


def encode_json(document: Mapping[str, Any], *, indent: int | None = 2) -> bytes:
    """Serialise `document`, with the format version as its first key."""
    return json.dumps({"format_version": FORMAT_VERSION, **document}, indent=indent, allow_nan=False).encode() + b"\n"


def parse_json(content: bytes, location: str) -> dict[str, Any] | None:
    """Return a JSON document that tthcp wrote, or None if `content` is not one. A newer format is refused."""
    try:
        document = json.loads(content)
    except ValueError, RecursionError:
        return None
    if not isinstance(document, dict) or not isinstance(document.get("format_version"), int):
        return None
    if document["format_version"] > FORMAT_VERSION:
        raise UserError(f"{location} is from a newer tthcp. Upgrade, or choose another --output.")
    return document


def _build_damage_error(directory: OutputDirectory, path: str) -> UserError:
    return UserError(f"{directory.get_path(path)} is damaged, or not from tthcp. Run its stage again.")


def read_json(directory: OutputDirectory, path: str) -> dict[str, Any]:
    """Return the document at `path`, or raise UserError if it is damaged."""
    document = parse_json(directory.read(path), directory.get_path(path))
    if document is None:
        raise _build_damage_error(directory, path)
    return document


class JsonRecord(BaseModel):
    """An immutable result. A field whose JSON key differs from its name has that key as its alias."""

    model_config = ConfigDict(
        frozen=True, validate_by_name=True, serialize_by_alias=True, use_attribute_docstrings=True, defer_build=True
    )

    def to_document(self) -> dict[str, Any]:
        """Return the record as plain JSON values."""
        return self.model_dump(mode="json")

    @classmethod
    def load(cls, directory: OutputDirectory, path: str) -> Self:
        """Return the record at `path`, or raise UserError if the file is damaged."""
        try:
            return cls.model_validate(read_json(directory, path))
        except ValidationError as error:
            raise _build_damage_error(directory, path) from error
