"""Sanitise users' dataset and process names for paths and datacards."""

import hashlib
import re


def _sanitise_name(name: str, *, prefix: str = "") -> str:
    """Replace special characters, and append a digest so that different names stay different."""
    stem = prefix + re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    return f"{stem[:80]}_{digest[:8]}"


def to_directory_name(name: str) -> str:
    """Return `name` as a valid directory name, on disk and in a ROOT file."""
    if re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,199}", name):
        return name
    return _sanitise_name(name)


def to_identifier(name: str) -> str:
    """Return `name` as an identifier that Combine, RooFit and pyhf all accept."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name) and name != "data_obs":
        return name
    return _sanitise_name(name, prefix="p_")
