"""The executor for Dask workers. Results are merged on the workers, so the driver receives only the total."""

import io
import pickle
import queue
import tarfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib.metadata import version
from typing import Any, NoReturn

import cloudpickle
import dask
from distributed import Client, KilledWorker

from configs.errors import UserError
from tthcp.executors import WORKER_ENVIRONMENT, Executor, ProgressCallback, merge_in_tree
from tthcp.storage import digests
from workflow.execution.cluster import remote
from workflow.execution.cluster.connection import RESUME_ADVICE, SCHEDULER_LOST_MESSAGE, ClusterConnection
from workflow.execution.cluster.dask_logging import silence_dask_loggers

_DASK_SETTINGS = {
    # On a batch system, workers are also lost for reasons that are unrelated to their task.
    "distributed.scheduler.allowed-failures": 10,
    "distributed.worker.profile.enabled": False,
    # A worker at its memory limit would pause indefinitely, because a running task's memory cannot be spilled.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    "distributed.admin.large-graph-warning-threshold": "10GB",
}
_FAILED_STATUSES = ("error", "cancelled")


def create_code_snapshot() -> remote.CodeSnapshotPlugin:
    """Archive the packages that workers import, with the cached numba kernels of all their subpackages."""
    from reco.compiled import list_cache_files

    paths = list(digests.iter_source_files(digests.WORKER_PACKAGES))
    # The archive preserves modification times, so the cache is valid on every worker with the driver's CPU model.
    paths += [path for package in digests.WORKER_PACKAGES for path in list_cache_files(digests.ROOT / package)]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for path in paths:
            archive.add(path, str(path.relative_to(digests.ROOT)))
    return remote.CodeSnapshotPlugin(buffer.getvalue(), digests.compute_package_digest(), digests.WORKER_PACKAGES)


def _raise_task_error(future: Any) -> NoReturn:
    """Raise the exception of a failed or cancelled future, as a UserError if the cluster caused it."""
    if future.status == "cancelled":
        raise UserError(SCHEDULER_LOST_MESSAGE)
    error = future.exception()
    if isinstance(error, KilledWorker):
        raise UserError(
            f"workers died repeatedly on one chunk. Lower --chunksize, or give the jobs more memory. {RESUME_ADVICE}"
        )
    if isinstance(error, ImportError):
        raise UserError(f"the workers' environment differs: {error}. Give them the driver's Python environment.")
    raise error


class DaskExecutor(Executor):
    """An executor on a Dask cluster, which is connected on first use.

    Args:
        connect: Returns a context manager that starts the cluster, or connects to it.
        has_remote_workers: Whether workers may run on other machines, and so need a snapshot of the code.
    """

    is_cluster = True

    def __init__(
        self, connect: Callable[[], AbstractContextManager[ClusterConnection]], *, has_remote_workers: bool
    ) -> None:
        self.has_remote_workers = has_remote_workers
        self._connect = connect
        self._exit_stack = ExitStack()
        self._connection: ClusterConnection | None = None

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], on_item_done: ProgressCallback
    ) -> Iterator[Result]:
        _, futures = self._submit_items(items, function)
        for item, future in zip(items, futures, strict=True):
            yield self._wait_for_result(future)
            on_item_done(item)

    def map_reduce[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[..., Result],
        on_item_done: ProgressCallback,
    ) -> Result:
        remote_merge, leaves = self._submit_items(items, function, merge)
        client = self._get_connection().client
        root = merge_in_tree(leaves, lambda *parts: client.submit(remote_merge, *parts, priority=1, pure=False))
        self._wait_for_futures(leaves, lambda index: on_item_done(items[index]))
        return self._wait_for_result(root)

    def compute_graph(self, root: Any, markers: Sequence[Any], on_marker_done: Callable[[int], object]) -> Any:
        root_future, *marker_futures = self._get_connection().client.compute([root, *markers], optimize_graph=False)
        self._wait_for_futures(marker_futures, on_marker_done)
        return self._wait_for_result(root_future)

    def close(self) -> None:
        self._connection = None
        self._exit_stack.close()

    def _get_connection(self) -> ClusterConnection:
        if self._connection is None:
            cloudpickle.register_pickle_by_value(remote)
            self._exit_stack.enter_context(dask.config.set(_DASK_SETTINGS))
            self._exit_stack.enter_context(silence_dask_loggers())
            self._connection = self._exit_stack.enter_context(self._connect())
            if self.has_remote_workers:
                self._register_plugin(create_code_snapshot())
        return self._connection

    def _register_plugin(self, plugin: Any) -> None:
        client: Client = self._get_connection().client
        client.register_plugin(plugin)

        def unregister_plugin() -> None:
            with suppress(OSError, ValueError):
                client.unregister_worker_plugin(plugin.name)

        if client.cluster is None:  # the scheduler outlives this run
            self._exit_stack.callback(unregister_plugin)

    def _submit_items(self, items: Sequence[Any], *functions: Any) -> tuple[Any, list[Any]]:
        """Map `functions[0]` over `items`. Return the task function that calls `functions[1]`, and the futures."""
        plugin_name = f"tthcp-{uuid.uuid4().hex}"
        versions = {library: version(library) for library in digests.WORKER_LIBRARIES}
        self._register_plugin(remote.SharedFunctionsPlugin(plugin_name, cloudpickle.dumps(functions), versions))
        process_item, merge_results = remote.create_task_functions(plugin_name)
        keys = [f"chunk-{plugin_name}-{index}" for index in range(len(items))]
        futures = self._get_connection().client.map(process_item, [pickle.dumps(item) for item in items], key=keys)
        return merge_results, futures

    def _wait_for_futures(self, futures: list[Any], on_done: Callable[[int], object]) -> None:
        """Replace each future by None when it completes, so that workers can release results that were merged."""
        completed_indices: queue.SimpleQueue[int] = queue.SimpleQueue()
        connection = self._get_connection()
        for index in range(len(futures)):
            futures[index].add_done_callback(lambda _, index=index: completed_indices.put(index))
        pending_count = len(futures)
        while pending_count:
            connection.check_health()
            try:
                index = completed_indices.get(timeout=1)
            except queue.Empty:
                continue
            if futures[index].status in _FAILED_STATUSES:
                _raise_task_error(futures[index])
            futures[index] = None
            pending_count -= 1
            on_done(index)

    def _wait_for_result(self, future: Any) -> Any:
        while future.status not in _FAILED_STATUSES:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                self._get_connection().check_health()
        _raise_task_error(future)
