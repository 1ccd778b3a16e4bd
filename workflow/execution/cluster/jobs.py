"""Scale the number of batch jobs to the pending work, and detect jobs that will never become workers."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dask_jobqueue.core import JobQueueCluster
from distributed import Client, SchedulerPlugin, Status

from configs.errors import UserError
from workflow.execution.cluster.connection import ClusterConnection, WorkerTimeout
from workflow.execution.cluster.dask_logging import SILENT_LEVEL
from workflow.execution.cluster.systems import BatchSystem, JobStatus

logger = logging.getLogger(__name__)

_MAX_CONSECUTIVE_FAILURES = 3  # applies only while no worker is connected
_MAX_CONCURRENT_COMMANDS = 8
_MIN_POLL_INTERVAL_SECONDS = 2
_MAX_POLL_INTERVAL_SECONDS = 60


def create_job_class(system: BatchSystem) -> Any:
    """Subclass dask-jobqueue's job, which only logs a refused submission, to store it as `submit_error`."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_COMMANDS)

    class BatchJob(system.get_job_class()):  # type: ignore[misc]
        submit_error: str | None = None

        def __init__(self, *arguments: Any, security: Any = None, **options: Any) -> None:
            # `security` is dropped: it has the driver's paths, and the worker script passes those of the job.
            super().__init__(*arguments, **options)

        async def start(self) -> None:
            try:
                async with semaphore:
                    await super().start()
            except (RuntimeError, ValueError, OSError) as error:
                self.submit_error = " ".join(str(error).rpartition("stderr:")[2].split())
                self.status = Status.running

        async def close(self) -> None:
            async with semaphore:
                await super().close()

    return BatchJob


class WorkerRegistry(SchedulerPlugin):
    """Records the name of every worker that has ever connected."""

    def __init__(self) -> None:
        self.worker_names: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self.worker_names.add(str(scheduler.workers[worker].name))


class JobMonitor:
    """Polls the batch system and replaces failed jobs. Error messages name the site's settings by `settings_key`."""

    def __init__(self, system: BatchSystem, cluster: Any, client: Any, *, settings_key: str) -> None:
        self._system = system
        self._cluster = cluster
        self._settings_key = settings_key
        self._timeout = WorkerTimeout(client, system.site.start_minutes, self._format_pending_advice)
        self._registry = WorkerRegistry()
        cluster.scheduler.add_plugin(self._registry)
        self._start_time = time.monotonic()
        self._last_poll_time = self._start_time
        self._failure_count = 0
        self._registered_count = 0
        self._pending_reason = ""

    def check_jobs(self) -> None:
        """Replace failed and ended jobs. Raise UserError if jobs keep failing, or none starts before the timeout."""
        self._timeout.check_expiry()
        if not self._is_poll_due():
            return
        jobs = {
            name: job for name, job in list(self._cluster.workers.items()) if job.job_id or job.submit_error is not None
        }
        statuses = self._system.query_jobs()
        self._last_poll_time = time.monotonic()
        if len(self._registry.worker_names) > self._registered_count:
            self._failure_count = 0
            self._registered_count = len(self._registry.worker_names)
        for name, job in jobs.items():
            status = JobStatus("waiting") if statuses is None else statuses.get(job.job_id, JobStatus("ended"))
            if status.state == "waiting" and status.reason:
                self._pending_reason = status.reason
            failure = self._find_failure(name, job, status) if name in self._cluster.worker_spec else None
            if failure:
                self._record_failure(failure)
            if failure or status.state == "ended":
                self._cluster.sync(self._cluster.scale_down, [name])

    def _is_poll_due(self) -> bool:
        """Poll often at first, when most failures occur, and then back off to limit the load on the batch system."""
        now = time.monotonic()
        interval = min(_MIN_POLL_INTERVAL_SECONDS + (now - self._start_time) / 20, _MAX_POLL_INTERVAL_SECONDS)
        return now - self._last_poll_time >= interval

    def _find_failure(self, worker_name: str, job: Any, status: JobStatus) -> str | None:
        if job.submit_error is not None:
            return f"the batch system refused a job: {job.submit_error}"
        if status.state == "held":
            return f"job {job.job_id} is held: {status.reason}"
        if status.state == "ended" and worker_name not in self._registry.worker_names:
            log_tail = " | ".join(self._system.read_job_log(job.job_id).strip().splitlines()[-3:])
            address = self._cluster.scheduler_address
            return f"job {job.job_id} ended before it reached {address}: {log_tail or 'it wrote no log'}"
        return None

    def _record_failure(self, failure: str) -> None:
        self._failure_count += 1
        if self._failure_count >= _MAX_CONSECUTIVE_FAILURES and not self._cluster.scheduler.workers:
            raise UserError(
                f"{failure.rstrip('.')}. Check the settings under {self._settings_key}, such as "
                "python, host, memory_mb and directives; --dry-run prints the job file."
            )
        logger.info(f"replacing a job, since {failure}")

    def _format_pending_advice(self) -> str:
        reason = f" ({self._pending_reason})" if self._pending_reason else ""
        return (
            f"The jobs did not start{reason}: {self._system.pending_advice}. Request less memory or time, "
            f"or raise {self._settings_key}.start_minutes."
        )


@contextmanager
def start_job_cluster(
    system: BatchSystem,
    *,
    security: Any,
    host: str,
    max_jobs: int,
    job_options: Mapping[str, Any],
    settings_key: str,
) -> Iterator[ClusterConnection]:
    """Start a scheduler on `host` that submits up to `max_jobs` jobs, and close it on exit."""
    cluster = JobQueueCluster(
        job_cls=create_job_class(system),
        security=security,
        scheduler_options={
            "host": host,
            "port": system.site.port,
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        silence_logs=SILENT_LEVEL,
        **job_options,
    )
    try:
        with Client(cluster, set_as_default=False) as client:
            monitor = JobMonitor(system, cluster, client, settings_key=settings_key)
            # One job for each pending chunk, up to `max_jobs`. A job that is idle for 30 s is released.
            cluster.adapt(minimum=1, maximum=max_jobs, interval="1s", wait_count=30, target_duration="500ms")
            yield ClusterConnection(client, monitor.check_jobs)
    finally:
        with suppress(TimeoutError, OSError, AssertionError):
            cluster.close(timeout=60)
