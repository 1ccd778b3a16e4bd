"""Find the helper modules and the data files of a plugin by scanning its source. Nothing here executes it."""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from importlib.machinery import PathFinder
from pathlib import Path

import tthcp
from configs.errors import UserError

MAX_BYTES = 64 * 2**20
_MAX_NAME_LENGTH = 255
_IMPORT_PATH = re.compile(r"([\w.]+)[.:][A-Z]\w*|([\w.]+):\w+")  # module.Class or module:name
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[sd]")
_SUFFIX = re.compile(r"\.\w+$")
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class PluginSource:
    """The files of one plugin, by absolute path.

    Attributes:
        path: The plugin's own file.
        contents: The files that it reaches from its directory. These are copied, and sent to the workers.
        file_digests: The digests of those, and of the files that it reaches by an absolute path, from the working
            directory or through `PYTHONPATH`.
    """

    path: Path
    contents: dict[Path, bytes]
    file_digests: dict[Path, str]

    @property
    def name(self) -> str:
        """The plugin's key in the settings: its file's name without the suffix, as an identifier."""
        return re.sub(r"\W", "_", self.path.stem)

    @property
    def digest(self) -> str:
        """A digest of all files, which is the same after their directory is moved."""
        entries = sorted(
            (os.path.relpath(path, self.path.parent) if path in self.contents else path.name, digest)
            for path, digest in self.file_digests.items()
        )
        return hashlib.sha256(repr(entries).encode()).hexdigest()[:16]

    def list_helper_names(self) -> set[str]:
        """Return the names of the top-level modules and packages that the plugin imports from its directory."""
        directory = self.path.parent
        modules = [path for path in self.contents if path.suffix == ".py" and path.is_relative_to(directory)]
        return {path.relative_to(directory).parts[0].removesuffix(".py") for path in modules if path != self.path}


def compute_file_digest(path: Path) -> str:
    """Return a digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def parse_module(content: bytes) -> list[ast.AST]:
    """Return every node of a module's syntax tree, or none if it is invalid, which importing it then reports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(content)))
    except SyntaxError, ValueError, RecursionError:
        return []


def iter_strings(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the short string literals among `nodes`, with `*` for each value that is formatted into one."""
    for node in nodes:
        text = None
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = _PLACEHOLDER.sub("*", node.value)
        elif isinstance(node, ast.JoinedStr):
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
        if text and len(text) <= _MAX_NAME_LENGTH and text.isprintable():
            yield text


def _iter_imports(nodes: list[ast.AST]) -> Iterator[tuple[int, str]]:
    """Yield the relative level and the dotted name of all that may be an imported module, inside functions too."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)
    for text in iter_strings(nodes):
        if match := _IMPORT_PATH.fullmatch(text):
            yield 0, match[1] or match[2]


def _list_module_files(directory: Path, dotted_name: str) -> list[Path]:
    """Return the files that importing `dotted_name` from `directory` executes."""
    files: list[Path] = []
    for part in dotted_name.split("."):
        directory /= part
        files += filter(os.path.isfile, (directory / "__init__.py", directory.with_name(f"{directory.name}.py")))
    return files


def _find_import_root(dotted_name: str) -> Path | None:
    """Return the entry of `sys.path` that has a module of the user's, or None for a library or an unknown name."""
    spec = PathFinder.find_spec(dotted_name.partition(".")[0])
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not location or _LIBRARY_DIRECTORIES & set(Path(location).parts):
        return None
    return Path(os.path.abspath(location)).parent


def _list_named_files(base: Path, strings: set[str]) -> set[Path]:
    """Return the files that `strings` name, in `base` or in a directory that they name."""
    names = {os.path.expanduser(text) for text in strings if text.strip("/")}
    directories = {base} | {base / name for name in names if os.path.isdir(base / name)}
    directories |= {directory / name for directory in directories for name in names if os.path.isdir(directory / name)}
    paths = set()
    for directory in directories:
        for name in names:
            is_pattern = "*" in name and _SUFFIX.search(name)
            # In f"{directory}/sf.json", the first value stands for one of `directories`.
            matches = glob(name.removeprefix("*/"), root_dir=directory) if is_pattern else [name]
            paths |= {Path(os.path.abspath(directory / match)) for match in matches}
    return set(filter(os.path.isfile, paths))


class _SourceScanner:
    """Follows the imports and the file names in a plugin's modules."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.contents: dict[Path, bytes] = {}
        self.referenced_paths: set[Path] = set()
        self._scanned_paths: set[Path] = set()

    def scan_module(self, path: Path, *, is_copied: bool) -> None:
        """Add the module at `path`, and all that it refers to."""
        if path in self._scanned_paths:
            return
        self._scanned_paths.add(path)
        self._add_file(path, is_copied=is_copied)
        nodes = parse_module(self.contents[path] if is_copied else path.read_bytes())
        strings = set(iter_strings(nodes))
        relative_strings = {text for text in strings if not text.startswith(("/", "~"))}
        for data_path in _list_named_files(path.parent, relative_strings):
            self._add_file(data_path, is_copied=is_copied)
        self.referenced_paths |= _list_named_files(Path.cwd(), strings)
        for level, dotted_name in _iter_imports(nodes):
            if level:
                for module_path in _list_module_files(path.parents[min(level, len(path.parents)) - 1], dotted_name):
                    self.scan_module(module_path, is_copied=is_copied)
            elif dotted_name.partition(".")[0] not in (*tthcp.PACKAGES, *sys.stdlib_module_names, ""):
                self._scan_absolute_import(dotted_name)

    def _scan_absolute_import(self, dotted_name: str) -> None:
        helper_paths = _list_module_files(self._path.parent, dotted_name)
        for path in helper_paths:
            self.scan_module(path, is_copied=True)
        if not helper_paths and (root := _find_import_root(dotted_name)):
            for path in _list_module_files(root, dotted_name):
                self.scan_module(path, is_copied=False)

    def _add_file(self, path: Path, *, is_copied: bool) -> None:
        if not is_copied:
            self.referenced_paths.add(path)
        elif path not in self.contents:
            if path.stat().st_size + sum(map(len, self.contents.values())) > MAX_BYTES:
                raise UserError(
                    f"plugin {self._path}: with {path}, its files exceed {MAX_BYTES >> 20} MB, too much to send to "
                    "the workers. Name that file by an absolute path that they can read."
                )
            self.contents[path] = path.read_bytes()


def read_source(path: Path) -> PluginSource:
    """Read the plugin at the absolute `path`, with its helper modules and its data files.

    Raises:
        UserError: A file is missing or unreadable, or the files are too large.
    """
    if not os.path.isfile(path):
        raise UserError(f"there is no plugin file {path}. Check the path.")
    scanner = _SourceScanner(path)
    try:
        scanner.scan_module(path, is_copied=True)
        digests = {file: compute_file_digest(file) for file in scanner.referenced_paths - scanner.contents.keys()}
    except OSError as error:
        raise UserError(f"plugin {path}: can't read {error.filename}: {error.strerror}.") from None
    digests |= {file: hashlib.sha256(content).hexdigest()[:16] for file, content in scanner.contents.items()}
    return PluginSource(path, scanner.contents, dict(sorted(digests.items())))
