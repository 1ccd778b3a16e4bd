"""Executors that map a function over items, in this process or in a process pool.

Every executor merges results in the same reduction tree, so all of them give bit-identical sums.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from configs.errors import UserError

ProgressCallback = Callable[[Any], object]  # called with each completed item
FAN_IN = 8
# With these thresholds, glibc reuses freed arrays. By default, and in Dask, it returns them to the system, and the page
# faults of the next allocation take a fifth of the reconstruction's time.
_MMAP_THRESHOLD = 2**25
_TRIM_THRESHOLD = 2**27
# The option numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
# Each worker uses one core.
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(_MMAP_THRESHOLD),
    "MALLOC_TRIM_THRESHOLD_": str(_TRIM_THRESHOLD),
}
_MAX_PENDING_TASKS_PER_WORKER = 4


def set_malloc_thresholds() -> None:
    """Set glibc's thresholds of `WORKER_ENVIRONMENT` in this process, unless its environment has set them."""
    if sys.platform != "linux" or "MALLOC_TRIM_THRESHOLD_" in os.environ:
        return
    # musl has no mallopt.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD)


def get_core_count() -> int:
    """Return the number of CPU cores that this process may use."""
    return os.process_cpu_count() or 1


def merge_in_tree[Result](parts: Iterable[Result], merge: Callable[..., Result]) -> Result:
    """Merge `parts` in a tree, `FAN_IN` neighbours at a time, so that only a few are in memory at once."""
    levels: list[list[Result]] = [[]]
    for part in parts:
        levels[0].append(part)
        for height, level in enumerate(levels):
            if len(level) < FAN_IN:
                break
            if height + 1 == len(levels):
                levels.append([])
            levels[height + 1].append(merge(*level))
            level.clear()
    return merge(*(part for level in reversed(levels) for part in level))


class Executor:
    """The iterative executor, and the base class of the others, whose workers start on first use."""

    is_cluster = False
    has_remote_workers = False  # whether workers may run on other machines

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], on_item_done: ProgressCallback
    ) -> Iterator[Result]:
        """Apply `function` to each item.

        Args:
            function: A function of one item. It must be picklable, except for the iterative executor.
            items: The arguments of `function`.
            on_item_done: Called with each item after its result has been consumed.

        Yields:
            The results, in the order of `items`.

        Raises:
            UserError: If a worker process dies, or a cluster cannot complete the work.
        """
        for item in items:
            yield function(item)
            on_item_done(item)

    def map_reduce[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[..., Result],
        on_item_done: ProgressCallback,
    ) -> Result:
        """Apply `function` to each item, and return the results combined by `merge`, which takes any number of them."""
        return merge_in_tree(self.map_items(function, items, on_item_done), merge)

    def compute_graph(self, root: Any, markers: Sequence[Any], on_marker_done: Callable[[int], object]) -> Any:
        """Return the value of the Dask graph `root`, calling `on_marker_done` with each completed marker's index."""
        import dask
        from dask.callbacks import Callback

        marker_indices = {marker.key: index for index, marker in enumerate(markers)}

        def report_task(key: Any, *_: Any) -> None:
            if key in marker_indices:
                on_marker_done(marker_indices[key])

        with Callback(posttask=report_task):
            return dask.compute(root, *markers, scheduler=self._get_graph_scheduler(), optimize_graph=False)[0]

    def close(self) -> None:
        """Stop the workers. They start again on the next use."""

    def _get_graph_scheduler(self) -> Any:
        return "synchronous"


def _initialize_worker(shutdown_pipe: Connection) -> None:
    """Ignore SIGINT in this worker, and exit when the parent closes `shutdown_pipe` or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    set_malloc_thresholds()

    def exit_on_shutdown() -> None:
        shutdown_pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_on_shutdown, daemon=True).start()


class FuturesExecutor(Executor):
    """An executor with a pool of processes on this machine.

    Args:
        worker_count: The number of processes.
        wait_on_close: Whether `close` waits for running tasks. If false, it terminates them.
    """

    def __init__(self, worker_count: int, *, wait_on_close: bool = True) -> None:
        self._worker_count = worker_count
        self._wait_on_close = wait_on_close
        self._pool: ProcessPoolExecutor | None = None

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], on_item_done: ProgressCallback
    ) -> Iterator[Result]:
        pending: deque[tuple[Item, Future[Result]]] = deque()
        try:
            for submitted_count, item in enumerate(items, 1):
                pending.append((item, self._get_pool().submit(function, item)))
                is_last = submitted_count == len(items)
                max_pending = 0 if is_last else _MAX_PENDING_TASKS_PER_WORKER * self._worker_count
                while len(pending) > max_pending:
                    oldest_item, future = pending.popleft()
                    yield future.result()
                    on_item_done(oldest_item)
        except BrokenExecutor:
            raise UserError(
                "a worker process died. If memory ran out, lower --chunksize, --workers or training.processes. "
                "Run the same command to resume from the finished work."
            ) from None

    def close(self) -> None:
        if self._pool is None:
            return
        if not self._wait_on_close:
            self._shutdown_pipe.close()
        self._pool.shutdown(cancel_futures=self._wait_on_close)
        self._pool = None

    def _get_pool(self) -> ProcessPoolExecutor:
        if self._pool is None:
            worker_end, self._shutdown_pipe = multiprocessing.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(
                max_workers=self._worker_count,
                mp_context=multiprocessing.get_context("spawn"),  # fork would copy locks held by other threads
                initializer=_initialize_worker,
                initargs=(worker_end,),
            )
        return self._pool

    def _get_graph_scheduler(self) -> Any:
        return self._get_pool()
