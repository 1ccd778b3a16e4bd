"""The `simulate` stage, which generates Delphes files and writes their dataset list.

A job is complete once its JSON record exists beside its ROOT file. Both are named by a digest of all inputs that
determine the events, so different settings give different files, and no complete job is overwritten or removed.
"""

import json
import logging
import math
import mmap
import shlex
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from configs.errors import OutputError, UserError
from configs.simulation import SimulationSettings
from simulation import chain
from simulation.chain import GenerationResult
from simulation.generators import GeneratorEnvironment, GeneratorError
from simulation.jobs import GenerationJob, GenerationPlan, load_delphes_card, plan_datasets
from simulation.processes import get_generator_setup
from tthcp.progress import track_progress
from tthcp.storage import digests
from tthcp.storage.directory import OutputDirectory, is_remote
from tthcp.storage.event_store import WORK
from tthcp.storage.json_format import encode_json
from workflow import console
from workflow.run import Run

logger = logging.getLogger(__name__)

_REMOTE_POLL_INTERVAL_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class _JobRunner:
    """The callable that workers apply to each job, with the configuration that all jobs share.

    `simulation_path` and `sentinel_path` are relative to `directory`. Jobs abort if the sentinel file is absent.
    """

    environment: GeneratorEnvironment
    generator_versions: Mapping[str, str]
    delphes_card: str
    slim: bool
    directory: OutputDirectory
    simulation_path: str
    sentinel_path: str

    @classmethod
    def from_run(cls, run: Run) -> _JobRunner:
        """Return the runner for `run`, or raise UserError if the generators or the detector card are unusable."""
        settings = run.settings.simulation
        environment = GeneratorEnvironment.from_prefix(settings.generators)
        environment.check_installation()
        return cls(
            environment=environment,
            generator_versions=environment.read_versions(),
            delphes_card=load_delphes_card(get_generator_setup(run.channel), settings, environment),
            slim=settings.keep == "slim",
            directory=run.outputs.directory,
            simulation_path=f"{run.channel.name}/simulation",
            sentinel_path=f"{WORK}/{run.channel.name}/simulation/{uuid.uuid4().hex}.run",
        )

    def compute_stem(self, job: GenerationJob) -> str:
        """Return the path of the job's files, relative to `simulation_path` and without a suffix."""
        job_digest = digests.compute_digest(job.to_document(), self.generator_versions, self.delphes_card, self.slim)
        return f"{job.dataset}/{job.index:05d}-{job_digest}"

    def load_results(self, jobs: Sequence[GenerationJob]) -> dict[str, GenerationResult]:
        """Return the result of each complete job, by stem."""
        stored_files = self.directory.list_files(self.simulation_path)
        results = {}
        for stem in map(self.compute_stem, jobs):
            record_path = f"{self.simulation_path}/{stem}.json"
            events_path = f"{self.simulation_path}/{stem}.root"
            if record_path not in stored_files or events_path not in stored_files:
                continue
            try:
                record = json.loads(self.directory.read(record_path))
                if record["bytes"] == stored_files[events_path].size:
                    results[stem] = GenerationResult.from_document(record["result"])
            except ValueError, KeyError, TypeError:
                continue  # The record is corrupt, so the job runs again.
        return results

    def _create_sentinel_check(self) -> Callable[[], None]:
        """Return a callback that raises if the sentinel file is absent. It is rate-limited for remote storage."""
        interval = _REMOTE_POLL_INTERVAL_SECONDS if is_remote(self.directory.location) else 0
        last_check_time = -math.inf

        def check_sentinel() -> None:
            nonlocal last_check_time
            if time.monotonic() - last_check_time < interval:
                return
            last_check_time = time.monotonic()
            if not self.directory.exists(self.sentinel_path):
                raise OutputError(
                    f"a worker on {socket.gethostname()} can't reach the output directory {self.directory.location}. "
                    "Set --output to a directory that the workers share, or to a root:// URL."
                )

        return check_sentinel

    def _run_attempt(self, job: GenerationJob, path_prefix: str, check_sentinel: Callable[[], None]) -> None:
        """Run `job` in a temporary directory, and store its log, its events and lastly its record."""
        with tempfile.TemporaryDirectory(prefix="tthcp-", ignore_cleanup_errors=True) as working_directory:
            log_path = Path(working_directory, chain.LOG_PATH)
            try:
                events_path, result = chain.run_chain(
                    job,
                    self.environment,
                    delphes_card=self.delphes_card,
                    slim=self.slim,
                    working_directory=Path(working_directory),
                    on_poll=check_sentinel,
                )
            finally:
                if log_path.exists():
                    self.directory.write(f"{path_prefix}.log", log_path.read_bytes())
            with events_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                self.directory.write(f"{path_prefix}.root", content)
            record = {"bytes": events_path.stat().st_size, "result": result.to_document(), "cards": job.cards}
            self.directory.write(f"{path_prefix}.json", encode_json(record))

    def __call__(self, job: GenerationJob) -> str | None:
        """Run `job`, with one retry with new seeds. Return an error message if it failed, and otherwise None."""
        path_prefix = f"{self.simulation_path}/{self.compute_stem(job)}"
        check_sentinel = self._create_sentinel_check()
        check_sentinel()
        self.environment.check_installation()
        try:
            try:
                self._run_attempt(job, path_prefix, check_sentinel)
            except GeneratorError:
                self._run_attempt(job.replace_seeds(), path_prefix, check_sentinel)
        except (GeneratorError, OSError) as error:
            return (
                f"job {job.index} of {job.dataset} failed on {socket.gethostname()}: {error}. See "
                f"{self.directory.get_path(path_prefix)}.log, and check the free space in {tempfile.gettempdir()}"
            )
        return None


def _run_jobs(run: Run, runner: _JobRunner, pending_jobs: Sequence[GenerationJob]) -> None:
    """Run the jobs by ascending index, and raise UserError if any fails.

    The failure of a dataset's first job aborts all others. After any other failure, the remaining jobs complete.
    """
    jobs = sorted(pending_jobs, key=lambda job: job.index)
    error_messages = []
    runner.directory.write(runner.sentinel_path, b"")
    try:
        with track_progress("events", sum(job.event_count for job in jobs)) as advance_progress:
            outcomes = run.executor.map_items(runner, jobs, lambda job: advance_progress(job.event_count))
            for error_message, job in zip(outcomes, jobs, strict=True):
                if error_message is None:
                    continue
                error_messages.append(error_message)
                if job.index == 0:
                    break
    finally:
        runner.directory.remove(runner.sentinel_path)
    if error_messages:
        other_failures = f" {len(error_messages) - 1} more failed." if len(error_messages) > 1 else ""
        raise UserError(f"{error_messages[0]}.{other_failures} The same command resumes from the finished jobs.")


def _combine_results(results: Sequence[GenerationResult]) -> GenerationResult:
    """Average the jobs' cross sections by event count. Inverse-variance weights would favour jobs that miss a peak."""
    event_count = sum(result.event_count for result in results)
    return GenerationResult(
        event_count=event_count,
        cross_section_pb=math.fsum(result.event_count * result.cross_section_pb for result in results) / event_count,
        error_pb=math.hypot(*(result.event_count * result.error_pb for result in results)) / event_count,
    )


def _build_dataset_entry(
    settings: SimulationSettings, runner: _JobRunner, plan: GenerationPlan, total: GenerationResult
) -> dict[str, Any]:
    """Return the dataset's entry in `datasets.json`. `total` combines the results of its jobs."""
    metadata: dict[str, Any] = {
        "isMC": True,
        "xsec": total.cross_section_pb * plan.cross_section_factor,
        "sum_of_weights": "events",
    }
    if plan.angle is not None:
        metadata["cp"] = {"angle": plan.angle}
        if len(settings.angles) == 1:
            metadata["cp"]["matrix_element"] = {"m_top": settings.m_top}
    metadata["generation"] = {
        "events": total.event_count,
        "undecayed_pb": total.cross_section_pb,
        "undecayed_error_pb": total.error_pb,
        "seed": settings.seed,
        **runner.generator_versions,
    }
    # A dataset list is read from local disk, so it must give remote files by their full URLs.
    prefix = runner.directory.get_path(runner.simulation_path) + "/" if is_remote(runner.directory.location) else ""
    files = {f"{prefix}{runner.compute_stem(job)}.root": "Delphes" for job in plan.jobs}
    return {"files": files, "metadata": metadata}


def _print_cross_sections(plans: Sequence[GenerationPlan], totals: Mapping[str, GenerationResult]) -> None:
    rows = [["dataset", "events", "σ (pb)", "error", "σ × BR (pb)"]]
    for plan in plans:
        total = totals[plan.dataset]
        rows.append(
            [
                plan.dataset,
                f"{total.event_count:,}",
                f"{total.cross_section_pb:.4g}",
                f"{total.error_pb:.2g}",
                f"{total.cross_section_pb * plan.cross_section_factor:.4g}",
            ]
        )
    console.log_table(rows)


def print_simulation_plan(run: Run) -> list[str]:
    """Print each dataset's jobs, and return the errors that would prevent them from running."""
    plans = []
    completed_counts = {}
    error_messages = []
    try:
        plans = plan_datasets(get_generator_setup(run.channel), run.settings.simulation)
        runner = _JobRunner.from_run(run)
        completed_counts = {plan.dataset: len(runner.load_results(plan.jobs)) for plan in plans}
    except UserError as error:
        error_messages.append(str(error))
    rows = [["dataset", "process", "events", "jobs", "done"]]
    for plan in plans:
        counts = (sum(job.event_count for job in plan.jobs), len(plan.jobs), completed_counts.get(plan.dataset, 0))
        rows.append([plan.dataset, f"p p > {plan.process.final_state}", *(f"{count:,}" for count in counts)])
    console.log_table(rows)
    return error_messages


def simulate_samples(run: Run) -> int:
    """Run the jobs that are not yet complete, and write the dataset list.

    Args:
        run: The channel, settings, executor and output directory.

    Returns:
        The exit status.

    Raises:
        UserError: If the channel has no generator process, the generators are not installed, or a job fails.
    """
    settings = run.settings.simulation
    plans = plan_datasets(get_generator_setup(run.channel), settings)
    runner = _JobRunner.from_run(run)
    jobs = [job for plan in plans for job in plan.jobs]
    results = runner.load_results(jobs)
    logger.info(f"simulate: {len(jobs)} job(s), {len(results)} done before")
    if pending_jobs := [job for job in jobs if runner.compute_stem(job) not in results]:
        _run_jobs(run, runner, pending_jobs)
        results = runner.load_results(jobs)
    if len(results) < len(jobs):
        raise UserError(
            f"the files of {len(jobs) - len(results)} job(s) are missing from "
            f"{runner.directory.get_path(runner.simulation_path)}. The same command regenerates them."
        )

    totals = {
        plan.dataset: _combine_results([results[runner.compute_stem(job)] for job in plan.jobs]) for plan in plans
    }
    dataset_list = {plan.dataset: _build_dataset_entry(settings, runner, plan, totals[plan.dataset]) for plan in plans}
    list_path = f"{runner.simulation_path}/datasets.json"
    run.outputs.transaction.write_with_backup(list_path, json.dumps(dataset_list, indent=2).encode() + b"\n")
    _print_cross_sections(plans, totals)
    remote_note = " (a local copy of it)" if is_remote(runner.directory.location) else ""
    list_argument = shlex.quote(runner.directory.get_path(list_path))
    logger.info(f"use them with --channel {run.channel.name} --datasets {list_argument}{remote_note}")
    return 0
