"""Parse input file names in the forms that uproot and coffea accept, and expand glob patterns."""

import glob
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from configs.errors import UserError
from tthcp.storage.directory import is_remote

_REMOTE_SCHEMES = ("root", "roots", "http", "https")
_LISTING_TIMEOUT = 60  # seconds
_CACHE_PREFIX = re.compile(r"^(?:simplecache|filecache|blockcache)::")
_FILE_SCHEME = re.compile(r"^(?:file|local):(?://(?:localhost(?=/))?)?", re.IGNORECASE)
_TREE_SUFFIX = re.compile(r"(.+\.root(?:\.\d+)?(?:\?[^:]*)?)\s*:([^:]*)")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def resolve_location(name: Any, directory: Path, origin: str) -> str:
    """Return `name` as an absolute path or a URL. A relative path starts at `directory`."""
    return _make_absolute(_normalise_name(name, directory, origin), directory)


def expand_name(name: Any, directory: Path, origin: str) -> tuple[list[str], str | None]:
    """Return the locations that `name` matches, and the tree that follows a colon in it, if there is one."""
    pattern = _normalise_name(name, directory, origin)
    tree = None
    if not _exists_locally(pattern, directory):
        prefix, _, suffix = pattern.rpartition(":")
        if match := _TREE_SUFFIX.fullmatch(pattern):
            pattern, tree = match.groups()
        elif prefix and _exists_locally(prefix, directory):
            pattern = prefix
            tree = suffix
    patterns = [pattern] if _exists_locally(pattern, directory) else _expand_braces(pattern)
    locations = [location for item in patterns for location in _expand_glob(item, directory, origin)]
    return locations, tree or None


def _normalise_name(name: Any, directory: Path, origin: str) -> str:
    """Return `name` without an fsspec cache prefix or a `file:` scheme, or raise UserError if it is unsupported."""
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise UserError(f"{origin}: {name!r:.60} is not a file name")
    text = _CACHE_PREFIX.sub("", name.strip())
    if _FILE_SCHEME.match(text) and not _exists_locally(text, directory):
        path = _FILE_SCHEME.sub("", text)
        return path if _exists_locally(path, directory) else unquote(path)
    if not is_remote(text):
        return text
    scheme, _, remainder = text.partition("://")
    if scheme.lower() not in _REMOTE_SCHEMES:
        schemes = ", ".join(_REMOTE_SCHEMES)
        raise UserError(f"{origin}: can't read {text}. Give a path, or a URL with one of {schemes}.")
    return f"{scheme.lower()}://{remainder}"


def _make_absolute(name: str, directory: Path) -> str:
    return name if is_remote(name) else os.path.abspath(directory / os.path.expanduser(name))


def _exists_locally(name: str, directory: Path) -> bool:
    return not is_remote(name) and os.path.exists(_make_absolute(name, directory))


def _expand_braces(pattern: str) -> list[str]:
    """Expand each `{a,b}` in `pattern`, as a shell does."""
    match = _BRACES.search(pattern)
    if match is None:
        return [pattern]
    alternatives = [pattern[: match.start()] + option + pattern[match.end() :] for option in match[1].split(",")]
    return [name for alternative in alternatives for name in _expand_braces(alternative)]


def _expand_glob(pattern: str, directory: Path, origin: str) -> list[str]:
    """Return the sorted matches of a local or XRootD glob pattern. Any other name is returned as it is."""
    location = _make_absolute(pattern, directory)
    if pattern.startswith(("root://", "roots://")) and glob.has_magic(urlsplit(pattern).path):
        matches = _glob_xrootd(pattern, origin)
    elif not is_remote(pattern) and glob.has_magic(pattern) and not os.path.exists(location):
        matches = glob.glob(os.path.expanduser(pattern), root_dir=directory, recursive=True)
    else:
        return [location]
    if not matches:
        raise UserError(f"{origin}: no file matches {location}. Check the pattern.")
    return [_make_absolute(match, directory) for match in sorted(matches)]


def _glob_xrootd(pattern: str, origin: str) -> list[str]:
    """Return the URLs that match `pattern` on its XRootD server, each with the pattern's query string."""
    import fsspec

    url = urlsplit(pattern)
    try:
        filesystem = fsspec.filesystem("root", hostid=url.netloc, timeout=_LISTING_TIMEOUT, skip_instance_cache=True)
        paths = filesystem.glob("/" + url.path.lstrip("/"))
    except OSError as error:
        raise UserError(f"{origin}: can't list {pattern}: {error}. Check the server, or name each file.") from error
    query = f"?{url.query}" if url.query else ""
    return [f"{url.scheme}://{url.netloc}//{path.lstrip('/')}{query}" for path in paths]
