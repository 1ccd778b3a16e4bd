"""Recognise the names of CMS datasets in DAS, and tell which of them are extensions of one sample."""

import os
import re
from typing import Any, NamedTuple

from configs.errors import UserError

# /primary dataset/processed dataset/data tier, and optionally #block, alone or as a DAS query or Rucio writes it.
_DAS_NAME = re.compile(
    r"(?:(?:file\s+)?(?:dataset|block)\s*=\s*|cms:)?(/[\w*-]+/[\w.*-]+/([A-Z*][A-Z*-]*)(?:#[\w-]+)?)/?"
)
_NANOAOD_TIERS = ("NANOAODSIM", "NANOAOD", "USER")
_DATA_TIER = re.compile(r"AOD|RAW|RECO|GEN|USER|NANO")
_SIMULATED_FILE_NAME = re.compile(r"/store/mc/([^/]+)/([^/]+)/NANOAODSIM/([^/]+)/")
_PROCESSED_NAME = re.compile(r"(.*?)(?:[_-](ext\d+))?(?:-v\d+)?")
_NAME_IN_TEXT = re.compile(r"/[\w-]+/[\w.-]+/NANOAODSIM")


class SamplePart(NamedTuple):
    """A sample, and one of its parts: `ext1`, `ext2`, …, or the empty string for the original production."""

    sample: str
    extension: str


def parse_das_name(name: Any, origin: str) -> str | None:
    """Return `name` as a plain DAS name, or None if it is not one or a local file has that path.

    Raises:
        UserError: If it is the name of a dataset in a format other than NanoAOD.
    """
    match = _DAS_NAME.fullmatch(name.strip()) if isinstance(name, str) else None
    if match is None or not _DATA_TIER.search(match[2]) or os.path.exists(match[1]):
        return None
    if match[2] not in _NANOAOD_TIERS and "*" not in match[2]:
        raise UserError(f"{origin}: {match[1]} has the data tier {match[2]}. Give the DAS name of its NanoAOD.")
    return match[1]


def is_das_name(location: str) -> bool:
    """Return whether the location of a parsed list's file is a DAS name that has yet to be resolved."""
    return not location.endswith(".root") and parse_das_name(location, "a dataset list") is not None


def identify_sample_part(name: str) -> SamplePart | None:
    """Return the sample that a DAS name, or the path or URL of a centrally produced file, belongs to.

    It is None for collision data and for any other name.
    """
    if match := _SIMULATED_FILE_NAME.search(name):
        primary_name = match[2]
        processed_name = f"{match[1]}-{match[3]}"
    elif _NAME_IN_TEXT.fullmatch(name.partition("#")[0]):
        _, primary_name, processed_name, _ = name.split("/")
    else:
        return None
    parts = _PROCESSED_NAME.fullmatch(processed_name)
    assert parts is not None
    return SamplePart(f"/{primary_name}/{parts[1]}", parts[2] or "")


def find_das_names(value: Any) -> tuple[str, ...]:
    """Return the DAS names of simulation in a metadata value. PocketCoffea stores them as the `repr` of a list."""
    return tuple(_NAME_IN_TEXT.findall(str(value)))
