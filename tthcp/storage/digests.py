"""Digests of values, files and code, from which cache keys are made."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tthcp

ROOT = Path(tthcp.__file__).parents[1]
WORKER_PACKAGES = tthcp.PACKAGES
# Workers must have the driver's versions of these, since each can change a number.
WORKER_LIBRARIES = ("numpy", "numba", "awkward", "uproot")
# The libraries whose version is part of the digest of the code that imports them, by module name.
_NUMERICAL_LIBRARIES = {
    *WORKER_LIBRARIES,
    "correctionlib",
    "iminuit",
    "matplotlib",
    "mplhep",
    "scipy",
    "torch",
    "torch_geometric",
}
_DATA_SUFFIXES = (".npz", ".yaml", ".html", ".js")

# Regular expressions, since parsing every module would take longer than a run that has nothing to do.
_IMPORT = re.compile(r"^[ \t]*(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*\)|.*))", re.MULTILINE)
_TYPE_CHECKING_BLOCK = re.compile(r"^if TYPE_CHECKING:.*\n(?:(?:    .*)?\n)+", re.MULTILINE)
_DOCSTRING = re.compile(r'^ *""".*?"""\n', re.MULTILINE | re.DOTALL)
_DATA_FILE_NAME = re.compile(r'"(\w+\.(?:npz|html|js))"')


def compute_digest(*parts: Any) -> str:
    """Return a digest of JSON values and pydantic models. The order of a mapping's keys does not count."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return a digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def iter_source_files(packages: tuple[str, ...]) -> Iterator[Path]:
    """Yield the modules and data files of `packages`, in a fixed order."""
    for package in packages:
        yield from sorted(path for path in (ROOT / package).rglob("*") if path.suffix in (".py", *_DATA_SUFFIXES))


@cache
def compute_package_digest(
    packages: tuple[str, ...] = WORKER_PACKAGES, libraries: tuple[str, ...] = WORKER_LIBRARIES
) -> str:
    """Return a digest of every file of `packages`, and of the versions of `libraries`."""
    sources = {path.relative_to(ROOT).as_posix(): compute_file_digest(path) for path in iter_source_files(packages)}
    return compute_digest(sources, {library: version(library) for library in libraries})


@cache
def _find_source(module: str) -> Path | None:
    """Return the file of one of tthcp's modules, without importing it, or None for any other name."""
    if module.partition(".")[0] not in tthcp.PACKAGES:
        return None
    stem = ROOT.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def _find_outside_source(module: str) -> Path | None:
    """Return the file of a user's module, or None if it has none, as in a notebook."""
    if module in sys.modules:
        file_name = getattr(sys.modules[module], "__file__", None)
    else:
        spec = find_spec(module)
        file_name = spec and spec.origin
    return Path(file_name) if file_name and Path(file_name).is_file() else None


@cache
def _list_reexports(package: str) -> dict[str, str]:
    """Return the module of each name that one of tthcp's packages imports lazily, as its `TYPE_CHECKING` block says."""
    path = _find_source(package)
    if path is None or path.name != "__init__.py":
        return {}
    blocks = "".join(_TYPE_CHECKING_BLOCK.findall(path.read_text(encoding="utf-8")))
    reexports = {name: module for _, module, names in _IMPORT.findall(blocks) for name in re.findall(r"\w+", names)}
    return {name: module for name, module in reexports.items() if not _find_source(f"{package}.{name}")}


def _iter_imports(source: str) -> Iterator[str]:
    """Yield each name in `source` that may be a module imported at run time, inside functions too."""
    for plain_module, parent, names in _IMPORT.findall(_TYPE_CHECKING_BLOCK.sub("", source)):
        yield plain_module or parent
        for name in re.findall(r"\w+", names):
            yield _list_reexports(parent).get(name, f"{parent}.{name}")


@cache
def _scan_module(module: str, path: Path) -> tuple[str, frozenset[str]]:
    """Return the digest of a module and of the data files that it names, and the modules that it may import."""
    source = path.read_text(encoding="utf-8")
    # The docstrings of `configs` are the settings' help texts.
    hashed_source = _DOCSTRING.sub("", source) if module.startswith("configs.") else source
    data_files = [path.with_name(name) for name in _DATA_FILE_NAME.findall(source)]
    data_digests = [compute_file_digest(data_file) for data_file in data_files if data_file.is_file()]
    imports = {*_iter_imports(source), module.rpartition(".")[0]}
    return compute_digest(hashed_source, data_digests), frozenset(imports)


def collect_code_digests(*modules: str) -> dict[str, str]:
    """Return the digest of each of `modules` and of all that they import, and each numerical library's version.

    Of the modules outside tthcp, only those in `modules` count.
    """
    digests = {}
    visited = set(modules)
    pending = list(modules)
    while pending:
        module = pending.pop()
        path = _find_source(module)
        if path is None and module in modules:
            path = _find_outside_source(module)
        if path is not None:
            digests[module], imports = _scan_module(module, path)
            pending += imports - visited
            visited |= imports
    for library in _NUMERICAL_LIBRARIES & {module.partition(".")[0] for module in visited}:
        digests[library] = version(library)
    return digests


@cache
def compute_code_digest(*modules: str) -> str:
    """Return one digest of the code that `modules` can run."""
    return compute_digest(collect_code_digests(*modules))
