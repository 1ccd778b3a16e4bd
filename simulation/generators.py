"""The conda environment that holds the generators, and the execution of its programs."""

import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from configs.errors import UserError

_GENERATOR_PACKAGES = ("mg5amcnlo", "pythia8", "delphes")
_REQUIRED_PROGRAMS = ("python", "mg5_aMC", "gfortran", "make", "DelphesPythia8")
# An experiment's software sets dozens of variables for its own compilers, ROOT and Python. None may be inherited.
_INHERITED_VARIABLES = ("USER", "LOGNAME", "TZ")
_POLL_INTERVAL_SECONDS = 2


class GeneratorError(Exception):
    """A generator failed, or its output is invalid. The job's log has the details."""


@dataclass(frozen=True)
class GeneratorEnvironment:
    """The conda environment at `prefix`."""

    prefix: Path

    @classmethod
    def from_prefix(cls, prefix: Path | None) -> GeneratorEnvironment:
        """Return the environment at `prefix`, which defaults to `generators` in the Python environment."""
        return cls((prefix or Path(sys.prefix, "generators")).absolute())

    @property
    def madgraph_directory(self) -> Path:
        return self.prefix / "MG5_aMC"

    @property
    def delphes_card_path(self) -> Path:
        return self.prefix / "cards" / "delphes_card_HLLHC.tcl"

    def get_program_path(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def check_installation(self) -> None:
        """Raise UserError, with the installation command, if a program or the Delphes card is missing."""
        for path in (*map(self.get_program_path, _REQUIRED_PROGRAMS), self.delphes_card_path):
            if path.exists():
                continue
            command = [sys.executable, "-m", "simulation.install"]
            if self != GeneratorEnvironment.from_prefix(None):
                command.append(str(self.prefix))
            raise UserError(
                f"the event generators are not installed: {socket.gethostname()} has no {path}. Install them with "
                f"`{shlex.join(command)}`, or set simulation.generators to their directory. "
                "Every worker needs access to it."
            )

    def read_versions(self) -> dict[str, str]:
        """Return each generator's version, from conda's records, which are named PACKAGE-VERSION-BUILD.json."""
        records = (path.stem.rsplit("-", 2) for path in sorted(self.prefix.glob("conda-meta/*-*-*.json")))
        return {package: version for package, version, _ in records if package in _GENERATOR_PACKAGES}

    def _build_environment_variables(self, working_directory: Path) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        return inherited | {
            "PATH": os.pathsep.join([str(self.prefix / "bin"), os.defpath]),
            "HOME": str(working_directory),
            "TMPDIR": str(working_directory),
            "CONDA_PREFIX": str(self.prefix),
            "ROOTSYS": str(self.prefix),
            "PYTHIA8DATA": str(self.prefix / "share/Pythia8/xmldoc"),
            "FFLAGS": "-w -fPIC -std=legacy",
            "OMP_NUM_THREADS": "1",
        }

    def run_program(
        self, command: Sequence[str | Path], working_directory: Path, log_path: Path, on_poll: Callable[[], None]
    ) -> None:
        """Run `command` in this environment, and wait until it exits.

        Args:
            command: The program and its arguments.
            working_directory: The program's working, home and temporary directory.
            log_path: The file to which its output is appended.
            on_poll: A callback that is called periodically. If it raises, the program is killed.

        Raises:
            GeneratorError: If the exit status is not 0.
        """
        with log_path.open("ab") as log_file:
            process = subprocess.Popen(
                command,
                cwd=working_directory,
                env=self._build_environment_variables(working_directory),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        # The watchdog kills the process group when its stdin closes, which happens even if this process gets SIGKILL.
        watchdog = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(process.pid)]
        with (
            process,
            subprocess.Popen(watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True),
        ):
            while process.poll() is None:
                on_poll()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_INTERVAL_SECONDS)
        if process.returncode:
            raise GeneratorError(f"{Path(command[0]).name} exited with status {process.returncode}")
