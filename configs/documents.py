"""Read and validate the JSON and YAML files that users write, with error messages that name the cause."""

import difflib
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from configs.errors import UserError

MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
MAX_DEPTH = 20
_MAX_REPORTED_ERRORS = 5
_TAG_PREFIX = "tag:yaml.org,2002:"


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown `name`: the closest of the `known` names, or all of them if none is close."""
    names_by_lowercase = {known_name.lower(): known_name for known_name in known}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, n=1, cutoff=0.5)
    if matches:
        return f"did you mean '{names_by_lowercase[matches[0]]}'?"
    return f"choose from {', '.join(names_by_lowercase.values())}"


class Section(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, str_strip_whitespace=True
    )

    @classmethod
    def get_key_types(cls) -> dict[str, Any]:
        """Return the type annotation of each key that the section accepts."""
        return {key: field.annotation for key, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known_keys = cls.get_key_types()
        for key in values:
            if key not in known_keys:
                nested_paths = [path for path in _iter_dotted_paths(cls) if path.endswith(f".{key}")]
                hint = f"did you mean '{nested_paths[0]}'?" if nested_paths else suggest_name(str(key), known_keys)
                raise ValueError(f"unknown key '{key}'; {hint}")
        return values

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_scalar(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept a keyword in any letter case, and keep `true` from validating as the number 1."""
        if not isinstance(value, str):
            return str(value) if isinstance(value, bool) else value
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is Literal:
            keywords = {keyword.lower(): keyword for keyword in get_args(annotation)}
            return keywords.get(value.strip().lower(), value)
        return value


def _iter_dotted_paths(section: type[BaseModel]) -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield name
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{path}" for path in _iter_dotted_paths(type(field.default)))


def _build_unique_mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"'{key}' is listed twice; remove one")
        mapping[key] = value
    return mapping


class BlankValue(dict[str, Any]):
    """The value of a YAML key with nothing after its colon, as opposed to an explicit null."""


def _construct_text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
    return str(loader.construct_scalar(node))


def _construct_null(loader: _TextLoader, node: yaml.ScalarNode) -> BlankValue | None:
    return BlankValue() if loader.keep_blanks and node.value == "" else None


class _TextLoader(yaml.SafeLoader):
    """A loader that leaves scalars as text for the schema, since YAML's implicit types read 010 as 8 and `no` as False.

    It rejects the tags of types that no setting has, such as sets and timestamps.
    """

    keep_blanks = False
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors: ClassVar = {
        **{tag: yaml.SafeLoader.yaml_constructors[tag] for tag in (None, f"{_TAG_PREFIX}seq", f"{_TAG_PREFIX}map")},
        **{_TAG_PREFIX + name: _construct_text for name in ("str", "bool", "int", "float")},
        f"{_TAG_PREFIX}null": _construct_null,
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ValueError(f"a key of the mapping at line {node.start_mark.line + 1} is not plain text")
            if key.tag == f"{_TAG_PREFIX}null":
                key.tag = f"{_TAG_PREFIX}str"
        # An alias flattens its node again, so check only the keys as they were written.
        if not hasattr(node, "written_keys"):
            pairs = ((key.value, None) for key, _ in node.value)
            node.written_keys = _build_unique_mapping(pairs)  # type: ignore[attr-defined]
        super().flatten_mapping(node)
        # Drop overridden keys. Nested merges would otherwise grow exponentially.
        node.value = list({key.value: (key, value) for key, value in node.value}.values())


class _BlankKeepingLoader(_TextLoader):
    """A `_TextLoader` that gives a `BlankValue` for a key without a value."""

    keep_blanks = True


def check_size(document: Any, text_length: int, *, max_depth: int = MAX_DEPTH) -> None:
    """Reject a document that YAML aliases expand to far more than its `text_length` bytes.

    Raises:
        ValueError: The document has too many values or characters.
        RecursionError: It is nested more than `max_depth` levels deep, or contains itself.
    """
    max_values = min(MAX_VALUES, 100_000 + 10 * text_length)
    level = [document]
    value_count = 0
    character_count = 0
    for _ in range(max_depth):
        containers = [item for item in level if isinstance(item, dict | list)]
        mappings = [item for item in containers if isinstance(item, dict)]
        value_count += sum(map(len, containers))
        if value_count > max_values:
            raise ValueError(f"it holds more than {max_values:,} values")
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
        character_count += sum(len(item) for item in chain(level, *mappings) if isinstance(item, str))
        if character_count > MAX_BYTES:
            raise ValueError(f"its aliases expand to more than {MAX_BYTES >> 20} MB")
    if level:
        raise RecursionError


def _describe_syntax_error(error: Exception) -> str:
    """Return the parser's message on one line, followed by advice for the common causes."""
    message = str(error).replace('in "<byte string>",', "at").replace('in "<unicode string>",', "at")
    cause = " ".join(message.split())[:400]
    if isinstance(error, UnicodeError | yaml.reader.ReaderError):
        return f"{cause}. Save it as UTF-8."
    if not isinstance(error, json.JSONDecodeError):
        return f"{cause}."
    excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    if excerpt:
        return f"{cause}. It has {excerpt!r} there; JSON allows no comments or trailing commas."
    return f"{cause}. It ends there."


def parse_document(text: bytes | str, origin: str, *, is_json: bool = False, keep_blanks: bool = False) -> Any:
    """Parse JSON or YAML. With `keep_blanks`, a YAML key without a value gives a `BlankValue` instead of None.

    Raises:
        UserError: The text is malformed or too large. The message starts with `origin`.
    """
    loader = _BlankKeepingLoader if keep_blanks else _TextLoader
    try:
        document = json.loads(text, object_pairs_hook=_build_unique_mapping) if is_json else yaml.load(text, loader)
        check_size(document, len(text))
    except RecursionError:
        raise UserError(f"{origin} is nested more than {MAX_DEPTH} levels deep") from None
    except (ValueError, yaml.YAMLError) as error:
        language = "JSON" if is_json else "YAML"
        raise UserError(f"{origin} is not valid {language}: {_describe_syntax_error(error)}") from None
    return document


def read_document(path: Path, *, keep_blanks: bool = False) -> Any:
    """Read a file as JSON if its suffix is .json, and as YAML otherwise.

    Raises:
        UserError: The file is unreadable, malformed or too large.
    """
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror}. Check the path.") from None
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MB, too large for settings or a dataset list")
    return parse_document(text, str(path), is_json=path.suffix.lower() == ".json", keep_blanks=keep_blanks)


def validate_document[Model: BaseModel](model: type[Model], document: Any, origin: str) -> Model:
    """Validate `document` as a `model`.

    Raises:
        UserError: The document is invalid. The message names `origin`, and the key and value of the first errors.
    """
    try:
        return model.model_validate(document)
    except ValidationError as error:
        messages = []
        for details in error.errors()[:_MAX_REPORTED_ERRORS]:
            key_path = ".".join(str(part) for part in details["loc"])
            message = details["msg"].removeprefix("Value error, ")
            if details["type"] not in ("value_error", "missing"):
                message += f", not {details['input']!r:.60}"
            messages.append(f"{key_path}: {message}" if key_path else message)
        raise UserError(f"{origin}: " + "; ".join(messages)) from None
