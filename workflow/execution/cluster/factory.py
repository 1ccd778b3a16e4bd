"""Create the cluster that `--cluster` names. Dask is imported only when a cluster is connected."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from configs.documents import suggest_name
from configs.errors import UserError
from configs.settings import Settings
from tthcp.executors import get_core_count
from workflow.execution.cluster.batch import BatchCluster
from workflow.execution.cluster.connection import ClusterConnection, WorkerTimeout
from workflow.execution.cluster.dask_logging import SILENT_LEVEL

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 15
_WORKER_TIMEOUT_MINUTES = 10
_SCHEDULER_PROTOCOLS = ("tcp://", "tls://")


@dataclass(frozen=True)
class LocalProcessCluster:
    """Dask workers in processes on this machine."""

    worker_count: int
    has_remote_workers = False

    def describe_workers(self) -> str:
        return f"up to {self.worker_count} Dask worker(s) on this machine"

    def find_problems(self) -> list[str]:
        return []

    @contextmanager
    def connect(self) -> Iterator[ClusterConnection]:
        """Start the scheduler and the workers, and stop them on exit."""
        from distributed import Client, LocalCluster

        cluster = LocalCluster(
            n_workers=self.worker_count,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tls://",  # other users of this machine can reach the loopback interface
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=SILENT_LEVEL,
            memory_limit=0,
            preload=["workflow.execution.cluster.local_worker"],
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            timeout = WorkerTimeout(client, _WORKER_TIMEOUT_MINUTES, lambda: "Try --executor futures.")
            yield ClusterConnection(client, timeout.check_expiry)


@dataclass(frozen=True)
class ExternalCluster:
    """A scheduler that the user started. For a `tls://` address, Dask's configuration provides the keys."""

    address: str
    has_remote_workers = True

    def describe_workers(self) -> str:
        warning = "; the connection is not encrypted" if self.address.startswith("tcp") else ""
        return f"the workers of the Dask scheduler at {self.address}{warning}"

    def find_problems(self) -> list[str]:
        """Return an error message if the scheduler is unreachable."""
        try:
            with self.connect():
                return []
        except UserError as error:
            return [str(error)]

    @contextmanager
    def connect(self) -> Iterator[ClusterConnection]:
        """Connect to the scheduler, which keeps running after the exit."""
        from distributed import Client

        try:
            client = Client(self.address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"no Dask scheduler answers at {self.address} ({cause}). "
                "Start one with `dask scheduler`, or check the address."
            ) from None
        with client:
            if not client.nthreads():
                logger.info(f"waiting for workers to join {self.address}")
            advice = f"Start workers with `dask worker {self.address}`."
            timeout = WorkerTimeout(client, _WORKER_TIMEOUT_MINUTES, lambda: advice)
            yield ClusterConnection(client, timeout.check_expiry)


Cluster = LocalProcessCluster | ExternalCluster | BatchCluster


def check_cluster_name(name: str, settings: Settings) -> None:
    """Raise UserError unless `name` is `local`, a scheduler's address, or a key of `settings.sites`."""
    if name != "local" and not name.startswith(_SCHEDULER_PROTOCOLS) and name not in settings.sites:
        advice = suggest_name(name, ["local", *settings.sites, "tcp://HOST:PORT"])
        raise UserError(f"unknown cluster '{name}'; {advice} (a config file adds sites under 'sites')")


def create_cluster(
    name: str, settings: Settings, worker_count: int | None, input_locations: Sequence[str], output_location: str
) -> Cluster:
    """Return the cluster called `name`, without starting it.

    Args:
        name: The value of `--cluster`.
        settings: The settings that define the batch sites.
        worker_count: The maximum number of workers, or None for the cluster's default.
        input_locations: The paths and URLs that workers read.
        output_location: The path or URL of the output directory.
    """
    if name == "local":
        return LocalProcessCluster(worker_count or get_core_count())
    if name.startswith(_SCHEDULER_PROTOCOLS):
        return ExternalCluster(name)
    site = settings.sites[name]
    return BatchCluster(
        site_name=name,
        site=site,
        max_jobs=worker_count or site.workers,
        input_locations=tuple(input_locations),
        output_location=output_location,
    )
