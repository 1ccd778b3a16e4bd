"""Index the corrections in the JSON text of a correctionlib file, and parse each on first use.

A file of jet corrections has hundreds of them in 15 MB, and a sample needs about twenty.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
import pydantic_core

from configs.errors import UserError

_LEADING_NAME = re.compile(rb'\{\s*"name"\s*:\s*"([^"\\]*)"')
# A backslash occurs only in a string, where it escapes the next character.
_ESCAPE_SEQUENCE = re.compile(rb"\\.")


def build_invalid_file_error(path: Path, cause: Exception) -> UserError:
    """Return the error for the file at `path`, whose reading raised `cause`."""
    return UserError(f"{path} is not a correctionlib file ({cause}). Download it again.")


def _find_inner_objects(text: bytes) -> list[tuple[int, int]]:
    """Return the start and stop of each object that is inside exactly one other object of the JSON `text`."""
    codes = np.frombuffer(_ESCAPE_SEQUENCE.sub(b"  ", text) if b"\\" in text else text, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    # Beside the braces, only `|` and `~` have a code above that of `z` in ASCII.
    braces = np.flatnonzero(codes > ord("z"))
    braces = braces[np.isin(codes[braces], list(b"{}")) & (np.searchsorted(quotes, braces) % 2 == 0)]
    is_opening = codes[braces] == ord("{")
    depths = np.cumsum(np.where(is_opening, 1, -1))
    starts = braces[is_opening & (depths == 2)]
    stops = braces[~is_opening & (depths == 1)] + 1
    if len(starts) != len(stops):
        raise ValueError("its braces are unbalanced")
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


class CorrectionIndex(Mapping[str, Any]):
    """The JSON of the corrections and compound corrections in `content`, the bytes of the file at `path`, by name.

    Raises:
        UserError: The file's outline is invalid, or a correction is on its first use.
    """

    def __init__(self, content: bytes, path: Path) -> None:
        self._path = path
        self._spans: dict[str, tuple[int, int]] = {}
        self._corrections: dict[tuple[int, int], Any] = {}
        try:
            encoding = json.detect_encoding(content)
            self._text = content if encoding == "utf-8" else content.decode(encoding).encode()
            outline = self._parse_outline()
            for placeholder in outline["corrections"] + (outline.get("compound_corrections") or []):
                span = placeholder["start"], placeholder["stop"]
                match = _LEADING_NAME.match(self._text, span[0])
                self._spans[match[1].decode() if match else self._parse_correction(span)["name"]] = span
        except (ValueError, KeyError, TypeError) as error:
            raise build_invalid_file_error(path, error) from error

    def _parse_outline(self) -> Any:
        """Return the document, in which each correction is replaced by its position in the text."""
        parts = []
        position = 0
        for start, stop in _find_inner_objects(self._text):
            parts += [self._text[position:start], b'{"start": %d, "stop": %d}' % (start, stop)]
            position = stop
        return pydantic_core.from_json(b"".join([*parts, self._text[position:]]))

    def _parse_correction(self, span: tuple[int, int]) -> Any:
        if span not in self._corrections:
            try:
                # pydantic's parser is twice as fast as the standard library's.
                self._corrections[span] = pydantic_core.from_json(self._text[slice(*span)])
            except ValueError as error:
                raise build_invalid_file_error(self._path, error) from error
        return self._corrections[span]

    @override
    def __getitem__(self, name: str) -> Any:
        return self._parse_correction(self._spans[name])

    @override
    def __contains__(self, name: object) -> bool:
        return name in self._spans

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    @override
    def __len__(self) -> int:
        return len(self._spans)
