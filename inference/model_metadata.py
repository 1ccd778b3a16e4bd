"""The JSON metadata in a model file's header, which can be read without torch."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError, safe_open

from configs.networks import NETWORK_KINDS, AnyNetwork
from reco.inputs import Inputs

FORMAT_VERSION = 4  # formats 2 and 3 lack only `eras`, and options that have defaults
METADATA_KEY = "tthcp"


class Mismatch(ValueError):
    """A model can't be applied: the events lack one of its inputs, or were produced under other settings.

    Loading a model file that is damaged, or that this version can't apply, raises it too.
    """


class InvalidModel(Mismatch):
    """A file is damaged, or is not a tthcp model."""

    def __str__(self) -> str:
        return f"it is not a whole tthcp model ({self.args[0]!s:.200})"


class ModelMetadata(BaseModel):
    """Everything in a model file but its weights."""

    name: str
    channel: str
    folds: int = Field(ge=1, le=100)
    options: AnyNetwork
    inputs: Inputs
    totals: dict[str, Any]
    seed: int
    provenance: dict[str, Any]
    scalings: dict[str, dict[str, Any]]
    eras: dict[str, Any] | None = None


def _migrate_version_1(document: dict[str, Any]) -> None:
    """Declare the inputs that format 1 treated as b-tag scores: those with a step such as `btag_1>0.5`."""
    event_scores: dict[str, None] = {}
    assignment_scores: dict[str, None] = {}
    for group, scaling in document["scalings"].items():
        for step in (name for name in scaling["names"] if ">" in name):
            prefix, _, column = step.partition(">")[0].rpartition(".")
            if group == "features" or prefix == "event":
                event_scores[column] = None
            else:
                assignment_scores[column] = None
    document["inputs"] |= {"tag_scores": list(event_scores), "assignment_tag_scores": list(assignment_scores)}


def parse_metadata(header_metadata: dict[str, str] | None) -> ModelMetadata:
    """Validate a safetensors header's metadata, and migrate it to the current format. Raises Mismatch."""
    try:
        document = json.loads((header_metadata or {})[METADATA_KEY])
        if document["format_version"] > FORMAT_VERSION:
            raise Mismatch("it is from a newer tthcp")
        if document["format_version"] == 1:
            _migrate_version_1(document)
        if (kind := document["options"]["kind"]) not in NETWORK_KINDS:
            raise Mismatch(f"its kind of network, {kind!r:.60}, is not registered")
        return ModelMetadata.model_validate(document)
    except (json.JSONDecodeError, ValidationError, KeyError, TypeError) as error:
        raise InvalidModel(error) from error


def read_metadata(path: Path) -> ModelMetadata:
    """Read only the header of the model file at `path`. Raises Mismatch."""
    try:
        with safe_open(path, "numpy") as file:
            header_metadata = file.metadata()
    except (SafetensorError, OSError) as error:
        raise InvalidModel(error) from error
    return parse_metadata(header_metadata)
