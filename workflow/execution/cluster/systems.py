"""The differences between HTCondor and Slurm: job options, and the commands that query and remove jobs."""

import getpass
import json
import shlex
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from configs.sites import Site

type JobState = Literal["waiting", "running", "held", "ended"]

WORKER_SCRIPT = "worker.sh"
PRELOAD_SCRIPT = "job_worker.py"
_COMMAND_TIMEOUT_SECONDS = 60
_CONDOR_STATES: dict[int, JobState] = {1: "waiting", 3: "ended", 4: "ended", 5: "held"}
_CONDOR_SPOOLING_HOLD_CODE = 16  # HTCondor holds a job with this code while its input is spooled
_DEFAULT_SLURM_WALLTIME_MINUTES = 120


@dataclass(frozen=True)
class JobStatus:
    """The state of a job, and the batch system's reason for it."""

    state: JobState
    reason: str = ""


def _run_command(*command: str) -> str | None:
    """Return the command's stdout, or None if it failed, because an overloaded batch system must not stop a run."""
    with suppress(OSError, subprocess.SubprocessError):
        process = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS, check=True)
        return process.stdout
    return None


@dataclass(frozen=True)
class BatchSystem(ABC):
    """The interface to one batch system, for the jobs of one run.

    Attributes:
        site: The site's settings.
        job_name: The name of all jobs of the run.
        job_directory: The run's private directory, with the jobs' scripts, keys and logs.
        commands: The executables that must be on the PATH.
        shares_job_directory: Whether jobs read `job_directory` directly, and not transferred copies of its files.
        pending_advice: How the user can find out why jobs do not start.
    """

    site: Site
    job_name: str
    job_directory: Path
    commands: ClassVar[tuple[str, ...]]
    shares_job_directory: ClassVar[bool]
    pending_advice: ClassVar[str]

    @abstractmethod
    def get_job_class(self) -> Any:
        """Return dask-jobqueue's job class for this batch system."""

    @abstractmethod
    def build_job_options(self, secret_files: list[str]) -> dict[str, Any]:
        """Return the keyword arguments of the job class. `secret_files` are names of files in `job_directory`."""

    @abstractmethod
    def query_jobs(self) -> dict[str, JobStatus] | None:
        """Return the status of each queued job by its ID, or None if the query failed."""

    @abstractmethod
    def remove_jobs(self) -> None:
        """Remove all of the user's jobs that are named `job_name`."""

    def read_job_log(self, job_id: str) -> str:
        """Return the job's log, or an empty string if it has none."""
        with suppress(OSError):
            return (self.job_directory / f"{job_id}.log").read_text(errors="replace")
        return ""


class HTCondor(BatchSystem):
    """HTCondor, which transfers the job's files to the execute node."""

    commands = ("condor_submit", "condor_q", "condor_rm")
    shares_job_directory = False
    pending_advice = "`condor_q -better-analyze` shows why jobs are pending"

    @property
    def _constraint_arguments(self) -> tuple[str, ...]:
        return "-constraint", f'JobBatchName == "{self.job_name}" && Owner == {json.dumps(getpass.getuser())}'

    def get_job_class(self) -> Any:
        from dask_jobqueue.htcondor import HTCondorJob

        return HTCondorJob

    def build_job_options(self, secret_files: list[str]) -> dict[str, Any]:
        site = self.site
        directives = {
            "batch_name": self.job_name,
            # The working directory may be on EOS, which CERN's schedds refuse.
            "initialdir": self.job_directory,
            "should_transfer_files": "YES",
            "transfer_executable": "False",
            "transfer_input_files": ",".join([WORKER_SCRIPT, PRELOAD_SCRIPT, *secret_files]),
            "encrypt_input_files": ",".join(secret_files),
            "transfer_output_files": '""',
            "job_max_vacate_time": 10,
            "error": "$(ClusterId).$(ProcId).log",
        }
        if site.walltime_minutes:
            directives["MY.MaxRuntime"] = 60 * site.walltime_minutes
        elif site.job_flavour:
            directives["MY.JobFlavour"] = f'"{site.job_flavour}"'
        if site.kerberos:
            directives["MY.SendCredential"] = True
        if site.image:
            directives["MY.SingularityImage"] = f'"{site.image}"'
        return {
            "python": f"exec /bin/sh {WORKER_SCRIPT}",
            "disk": "2GB",
            "submit_command_extra": ["-spool"] if site.spool else [],
            "job_extra_directives": directives | site.directives,
        }

    def query_jobs(self) -> dict[str, JobStatus] | None:
        attributes = "ClusterId,ProcId,JobStatus,HoldReason,HoldReasonCode"
        stdout = _run_command("condor_q", *self._constraint_arguments, "-json", "-attributes", attributes)
        if stdout is None:
            return None
        statuses = {}
        for job in json.loads(stdout.strip() or "[]"):
            state = _CONDOR_STATES.get(job["JobStatus"], "running")
            if job.get("HoldReasonCode") == _CONDOR_SPOOLING_HOLD_CODE:
                state = "waiting"
            statuses[f"{job['ClusterId']}.{job['ProcId']}"] = JobStatus(state, job.get("HoldReason", ""))
        return statuses

    def remove_jobs(self) -> None:
        _run_command("condor_rm", *self._constraint_arguments)

    def read_job_log(self, job_id: str) -> str:
        if self.site.spool:
            _run_command("condor_transfer_data", job_id)
        return super().read_job_log(job_id)


class Slurm(BatchSystem):
    """Slurm, whose jobs read their files from a shared file system."""

    commands = ("sbatch", "squeue", "scancel")
    shares_job_directory = True
    pending_advice = "`squeue --me` shows why jobs are pending"

    @property
    def _filter_arguments(self) -> tuple[str, ...]:
        return "--user", getpass.getuser(), "--name", self.job_name

    def get_job_class(self) -> Any:
        from dask_jobqueue.slurm import SLURMJob

        return SLURMJob

    def build_job_options(self, secret_files: list[str]) -> dict[str, Any]:
        site = self.site
        quoted_directory = shlex.quote(str(self.job_directory))
        container_prefix = f"apptainer exec --bind {quoted_directory} {shlex.quote(site.image)} " if site.image else ""
        directives = {"chdir": str(self.job_directory), "output": "%j.log"} | site.directives
        return {
            "python": f"exec {container_prefix}/bin/sh {quoted_directory}/{WORKER_SCRIPT}",
            "job_name": self.job_name,
            "job_mem": f"{site.memory_mb}M",
            "queue": site.queue,
            "account": site.account,
            "walltime": str(site.walltime_minutes or _DEFAULT_SLURM_WALLTIME_MINUTES),
            "job_extra_directives": [
                f"--{key}={shlex.quote(value)}" if value else f"--{key}" for key, value in directives.items()
            ],
        }

    def query_jobs(self) -> dict[str, JobStatus] | None:
        stdout = _run_command("squeue", *self._filter_arguments, "--noheader", "--format", "%i|%T|%r")
        if stdout is None:
            return None
        statuses = {}
        for line in stdout.splitlines():
            job_id, slurm_state, reason = line.split("|", 2)
            state: JobState = "running"
            if slurm_state == "PENDING":
                state = "held" if "held" in reason.lower() else "waiting"
            statuses[job_id] = JobStatus(state, reason)
        return statuses

    def remove_jobs(self) -> None:
        _run_command("scancel", *self._filter_arguments)


BATCH_SYSTEMS: dict[str, type[BatchSystem]] = {"condor": HTCondor, "slurm": Slurm}
