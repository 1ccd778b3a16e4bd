"""Install MadGraph, Pythia 8 and Delphes from conda-forge: `python -m simulation.install [DIRECTORY]`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from configs.errors import UserError
from simulation.generators import GeneratorEnvironment

_PACKAGE_SPECS = ("python=3.11", "delphes=3.5.1", "pythia8=8.312", "gfortran", "make", "six")
_MADGRAPH_SPEC = "mg5amcnlo=3.5.7=py311*"
_MARKER_FILE = ".tthcp"  # marks an environment that this installer created, and so may modify
_CHANNEL_OPTIONS = ("--override-channels", "--channel", "conda-forge")


def _run_micromamba(*arguments: str | Path, capture_stdout: bool = False) -> str:
    executable = shutil.which("micromamba") or os.environ.get("MAMBA_EXE")
    if executable is None:
        raise UserError("installing the generators needs micromamba. Install it, and add it to PATH.")
    stdout = subprocess.PIPE if capture_stdout else None
    result = subprocess.run([executable, *arguments], stdout=stdout, text=True, check=False)
    if result.returncode:
        raise UserError(
            f"`micromamba {arguments[0]}` failed with status {result.returncode}. Fix the error above, and retry."
        )
    return result.stdout


def install_generators(prefix: Path) -> None:
    """Create the conda environment at `prefix`, or complete one that this installer created."""
    if any(character.isspace() for character in str(prefix)):
        raise UserError(f"MadGraph can't run from {prefix}. Give a directory with no whitespace in its path.")
    if not (prefix / _MARKER_FILE).exists():
        if prefix.exists() and (not prefix.is_dir() or any(prefix.iterdir())):
            raise UserError(
                f"{prefix} is not an empty directory. "
                "Give a new directory, or remove this one if an installation was interrupted."
            )
        _run_micromamba("create", "--yes", "--prefix", prefix, *_CHANNEL_OPTIONS, *_PACKAGE_SPECS)
        (prefix / _MARKER_FILE).touch()
    # Installing by URL skips MadGraph's dependencies, which are only for higher orders and lepton beams.
    search_output = _run_micromamba(
        "search", "--json", "--quiet", *_CHANNEL_OPTIONS, _MADGRAPH_SPEC, capture_stdout=True
    )
    builds = json.loads(search_output)["result"]["pkgs"]
    if not builds:
        raise UserError(f"conda-forge has no {_MADGRAPH_SPEC} for this platform. Simulate on Linux, on x86-64.")
    latest_build = max(builds, key=lambda build: build["build_number"])
    _run_micromamba("install", "--yes", "--prefix", prefix, latest_build["url"])


def _ensure_installed(environment: GeneratorEnvironment) -> None:
    try:
        environment.check_installation()
    except UserError:
        install_generators(environment.prefix)
        environment.check_installation()


def main() -> int:
    """Run the installer's command line, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m simulation.install", description=__doc__)
    parser.add_argument(
        "directory", nargs="?", type=Path, help=f"default: {GeneratorEnvironment.from_prefix(None).prefix}"
    )
    directory = parser.parse_args().directory
    environment = GeneratorEnvironment.from_prefix(directory)
    try:
        _ensure_installed(environment)
    except UserError as error:
        print(f"tthcp: error: {error}", file=sys.stderr)
        return 1
    packages = ", ".join(f"{package} {version}" for package, version in environment.read_versions().items())
    print(f"{packages} are in {environment.prefix}")
    if directory:
        print(f"use them with --set simulation.generators={environment.prefix}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
