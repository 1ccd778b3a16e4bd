"""The declared dependencies, and the set-up's choice of interpreter."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def find_imported_distributions(directories):
    modules = set()
    for path in (path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, *PACKAGES, *directories}
    distributions = packages_distributions()
    return {canonicalize_name(distributions.get(module, [module])[0]) for module in modules}


def get_declared_distributions(extras):
    optional = PROJECT["project"]["optional-dependencies"]
    requirements = PROJECT["project"]["dependencies"] + [line for extra in extras for line in optional[extra]]
    return {canonicalize_name(Requirement(line).name) for line in requirements}


@pytest.mark.parametrize(
    ("directories", "extras"),
    [(PACKAGES, ["onnx", "lazy"]), (["tests", "benchmarks", "tools"], PROJECT["project"]["optional-dependencies"])],
    ids=["source", "development"],
)
def test_every_direct_import_is_declared(directories, extras):
    imported = find_imported_distributions(directories)
    assert "numpy" in imported
    assert imported - get_declared_distributions(extras) == set()


def test_requires_python_matches_python_version_file():
    specifier = SpecifierSet(PROJECT["project"]["requires-python"])
    assert [f"3.{minor}" for minor in range(20) if f"3.{minor}" in specifier] == [PYTHON_VERSION]


def create_venv(tmp_path, interpreters):
    """Run the script with a PATH that has only `interpreters`: names, each of this Python or of another version."""
    (tmp_path / "bin").mkdir()
    for name in ("cat", "dirname"):
        (tmp_path / "bin" / name).symlink_to(
            f"/usr/bin/{name}" if os.path.exists(f"/usr/bin/{name}") else f"/bin/{name}"
        )
    for name, is_required_version in interpreters.items():
        command = f'exec {sys.executable} "$@" --without-pip' if is_required_version else "echo 3.99"
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{command}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    command = [ROOT / "tools/create-venv", tmp_path / "venv"]
    return subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True, check=False)


def test_create_venv_passes_over_another_default_python(tmp_path):
    assert create_venv(tmp_path, {"python3": False, f"python{PYTHON_VERSION}": True}).returncode == 0
    assert f"version = {PYTHON_VERSION}." in (tmp_path / "venv/pyvenv.cfg").read_text()


def test_create_venv_without_the_interpreter_says_how_to_get_it(tmp_path):
    result = create_venv(tmp_path, {"python3": False})
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"uv python install {PYTHON_VERSION}" in result.stderr
