"""Workers as jobs of a batch system: the checks before submission, the job's files, and the cleanup."""

import os
import shlex
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs.errors import UserError
from configs.sites import Site
from tthcp.executors import WORKER_ENVIRONMENT
from tthcp.storage import digests
from tthcp.storage.directory import is_remote
from workflow.execution.cluster import credentials
from workflow.execution.cluster.connection import ClusterConnection
from workflow.execution.cluster.systems import BATCH_SYSTEMS, PRELOAD_SCRIPT, WORKER_SCRIPT, BatchSystem

_KEY_FILE = "key.pem"
_CERTIFICATE_FILE = "certificate.pem"
_PROXY_FILE = "proxy.pem"
_PUBLIC_URLS = ("root://eospublic.cern.ch/", "https://opendata.cern.ch/")  # these need no proxy
# A worker that cannot reach the scheduler for this long exits, which ends its job.
_DEATH_TIMEOUT_SECONDS = 60


def _get_umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


@dataclass(frozen=True)
class BatchCluster:
    """A Dask cluster whose workers are jobs at a batch site.

    Attributes:
        site_name: The site's key under the setting `sites`.
        site: The site's settings.
        max_jobs: The maximum number of concurrent jobs.
        input_locations: The paths and URLs that workers read.
        output_location: The path or URL of the output directory.
    """

    site_name: str
    site: Site
    max_jobs: int
    input_locations: tuple[str, ...]
    output_location: str
    has_remote_workers = True

    @property
    def _host(self) -> str:
        return self.site.host or socket.gethostname()

    @property
    def _settings_key(self) -> str:
        return f"sites.{self.site_name}"

    @property
    def _job_name(self) -> str:
        """A name that a rerun shares, so that it can remove the jobs and files of a killed run."""
        return f"tthcp-{digests.compute_digest(self.output_location, socket.gethostname())[:10]}"

    @property
    def _scratch_directory(self) -> Path:
        return Path(self.site.scratch or tempfile.gettempdir()).expanduser().absolute()

    @property
    def _sends_proxy(self) -> bool:
        site_storage_urls = tuple(self.site.remote_paths.values())
        uses_grid = any(
            is_remote(location) and not location.startswith((*site_storage_urls, *_PUBLIC_URLS))
            for location in (*self.input_locations, self.output_location)
        )
        if not uses_grid:
            return False
        if self.site.proxy == "optional":
            return credentials.get_proxy_path().exists()
        return self.site.proxy == "required"

    def describe_workers(self) -> str:
        return f"up to {self.max_jobs} job(s) on {self.site_name}"

    def find_problems(self) -> list[str]:
        """Return an error message for each condition that would make the jobs fail."""
        messages: list[str | None] = []
        missing_commands = [
            command for command in BATCH_SYSTEMS[self.site.system].commands if not shutil.which(command)
        ]
        if missing_commands:
            messages.append(
                f"{missing_commands[0]} is not on the PATH. "
                f"Log in to a submit node of {self.site_name}, or use --cluster local."
            )
        if self.site.kerberos:
            messages.append(credentials.find_kerberos_problem())
        if self._sends_proxy and (proxy_problem := credentials.find_proxy_problem(self.site.proxy_hours)):
            messages.append(f"{proxy_problem} If the servers need no proxy, set {self._settings_key}.proxy=never.")
        messages.append(self._find_port_problem())
        if self._find_unshared_path([self.output_location]):
            messages.append(
                f"workers can't reach the output directory {self.output_location}. "
                "Use a shared directory, or a root:// URL."
            )
        if input_path := self._find_unshared_path(self.input_locations):
            messages.append(f"workers can't reach the input {input_path}. Move it to shared storage.")
        if set(str(self._scratch_directory)) & set('$"\n'):
            messages.append(
                f"a job file can't name the directory {self._scratch_directory}. "
                f'Set {self._settings_key}.scratch to a path without $, " or a line break.'
            )
        return [message for message in messages if message]

    def format_job_files(self) -> str:
        """Return the text of the job file and of the worker script, for `--dry-run`."""
        from workflow.execution.cluster import jobs

        system = self._create_system(self._scratch_directory / f"{self._job_name}-XXXXXXXX")
        address = f"tls://{self._host}:{self.site.port or 'PORT'}"
        job_class = jobs.create_job_class(system)
        job = job_class(address, name="WORKER", protocol="tls://", **self._build_job_options(system))
        submit_command = " ".join(job.submit_command.split())
        return (
            f"--- job file, for `{submit_command}` ---\n{job.job_script().rstrip()}\n"
            f"--- {WORKER_SCRIPT} ---\n{self._format_worker_script()}"
        )

    @contextmanager
    def connect(self) -> Iterator[ClusterConnection]:
        """Start the scheduler and submit jobs. On exit, remove the jobs and their files."""
        from workflow.execution.cluster import jobs

        system = self._create_system(self._create_job_directory())
        try:
            system.remove_jobs()
            with jobs.start_job_cluster(
                system,
                security=self._write_job_files(system),
                host=self._host,
                max_jobs=self.max_jobs,
                job_options=self._build_job_options(system),
                settings_key=self._settings_key,
            ) as connection:
                yield connection
        finally:
            with suppress(OSError):
                shutil.rmtree(system.job_directory)
            system.remove_jobs()

    def _find_port_problem(self) -> str | None:
        try:
            socket.create_server((self._host, self.site.port)).close()
        except OSError as error:
            if "in use" in str(error):
                return (
                    f"port {self.site.port} is in use on {self._host}. Log in to another node, "
                    f"or set {self._settings_key}.port to another port that workers can reach."
                )
            return (
                f"can't listen on {self._host}: {error.strerror}. Set {self._settings_key}.host to this machine's name."
            )
        return None

    def _find_unshared_path(self, locations: Iterable[str]) -> str | None:
        """Return the first location under one of the site's `local_paths`, which workers cannot access."""
        for location in locations:
            if is_remote(location):
                continue
            if any(Path(location).resolve().is_relative_to(path) for path in self.site.local_paths):
                return location
        return None

    def _create_system(self, job_directory: Path) -> BatchSystem:
        return BATCH_SYSTEMS[self.site.system](self.site, self._job_name, job_directory)

    def _create_job_directory(self) -> Path:
        """Create a private directory for the job's files, after removing those of a killed run."""
        scratch_directory = self._scratch_directory
        try:
            scratch_directory.mkdir(0o700, parents=True, exist_ok=True)
            for stale_directory in scratch_directory.glob(f"{self._job_name}-*"):
                shutil.rmtree(stale_directory, ignore_errors=True)
            return Path(tempfile.mkdtemp(prefix=f"{self._job_name}-", dir=scratch_directory))
        except OSError as error:
            raise UserError(
                f"can't write in {scratch_directory}: {error.strerror}. Set {self._settings_key}.scratch."
            ) from None

    def _format_worker_script(self) -> str:
        """Return the script that starts a worker. It is a separate file because HTCondor expands $(…) in job files."""
        environment = {
            "HOME": '"${HOME:-$job_dir}"',
            "PATH": '"${PATH:-/usr/bin:/bin}"',
            **WORKER_ENVIRONMENT,
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        }
        if self._sends_proxy:
            environment["X509_USER_PROXY"] = f'"$job_dir/{_PROXY_FILE}"'
        python = shlex.quote(self.site.python or sys.executable)
        certificate = f'"$job_dir/{_CERTIFICATE_FILE}"'
        tls_options = f'--tls-ca-file {certificate} --tls-cert {certificate} --tls-key "$job_dir/{_KEY_FILE}"'
        lines = [
            "#!/bin/sh",
            'job_dir=$(cd "$(dirname "$0")" && pwd)',
            'chmod 600 "$job_dir"/*.pem',
            *(f"export {name}={value}" for name, value in environment.items()),
            f"umask {_get_umask():03o}",  # tables get the permissions of the user's other files
            *self.site.prologue,
            f'exec {python} "$@" --preload "$job_dir/{PRELOAD_SCRIPT}" {tls_options}',
        ]
        return "\n".join(lines) + "\n"

    def _build_job_options(self, system: BatchSystem) -> dict[str, Any]:
        worker_arguments = []
        if self.site.worker_ports:
            worker_arguments += ["--worker-port", "{}:{}".format(*self.site.worker_ports)]
        # The batch system limits the memory.
        worker_arguments += ["--memory-limit", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        secret_files = [_KEY_FILE, _CERTIFICATE_FILE]
        if self._sends_proxy:
            secret_files.append(_PROXY_FILE)
        return {
            "cores": 1,
            "processes": 1,
            "memory": f"{self.site.memory_mb}MiB",
            "nanny": False,  # a nanny would listen on a port that the site's firewall blocks
            "death_timeout": _DEATH_TIMEOUT_SECONDS,
            "worker_extra_args": worker_arguments,
            **system.build_job_options(secret_files),
        }

    def _write_job_files(self, system: BatchSystem) -> Any:
        """Write the scripts and new TLS keys to the job directory, and return the keys as a `distributed.Security`."""
        from distributed import Security

        directory = system.job_directory
        generated_keys = Security.temporary()
        contents = {
            _KEY_FILE: generated_keys.tls_worker_key,
            _CERTIFICATE_FILE: generated_keys.tls_worker_cert,
            WORKER_SCRIPT: self._format_worker_script(),
            PRELOAD_SCRIPT: Path(__file__).with_name(PRELOAD_SCRIPT).read_text(),
        }
        if self._sends_proxy and system.shares_job_directory:
            contents[_PROXY_FILE] = credentials.get_proxy_path().read_text()
        elif self._sends_proxy:
            (directory / _PROXY_FILE).symlink_to(credentials.get_proxy_path())
        for name, content in contents.items():
            (directory / name).touch(0o600)
            (directory / name).write_text(content)
        paths = {"tls_ca_file": str(directory / _CERTIFICATE_FILE)}
        for role in ("client", "scheduler", "worker"):
            paths[f"tls_{role}_key"] = str(directory / _KEY_FILE)
            paths[f"tls_{role}_cert"] = str(directory / _CERTIFICATE_FILE)
        return Security(require_encryption=True, **paths)
