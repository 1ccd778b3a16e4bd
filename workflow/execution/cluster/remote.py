"""Worker plugins that run before tthcp is importable. They are pickled by value, and import nothing from tthcp.

Functions and their arguments reach the workers as opaque bytes, so the scheduler does not need tthcp either.
Those bytes come only from the driver of the same run.
"""

import importlib
import io
import pickle
import sys
import tarfile
import threading
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker


class CodeSnapshotPlugin(WorkerPlugin):
    """Installs a snapshot of the driver's code, so that edits during a run don't reach workers that join late."""

    name = "tthcp-code"

    def __init__(self, archive: bytes, digest: str, packages: tuple[str, ...]) -> None:
        self.archive = archive
        self.digest = digest
        self.packages = packages

    def setup(self, worker: Any) -> None:
        code_directory = str(Path(worker.local_directory) / f"tthcp-{self.digest}")
        if code_directory == sys.path[0]:
            return
        with tarfile.open(fileobj=io.BytesIO(self.archive)) as archive:
            archive.extractall(code_directory, filter="data")
        # A long-lived worker may have imported another version.
        stale_modules = [name for name in sys.modules if name.partition(".")[0] in self.packages]
        for name in stale_modules:
            del sys.modules[name]
        sys.path.insert(0, code_directory)
        importlib.invalidate_caches()


class SharedFunctionsPlugin(WorkerPlugin):
    """Holds the functions that all tasks share, so that each worker receives them only once."""

    def __init__(self, name: str, pickled_functions: bytes, driver_versions: dict[str, str]) -> None:
        self.name = name
        self.pickled_functions = pickled_functions
        self.driver_versions = driver_versions
        self._functions: Any = None

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()  # created on the worker, because a lock cannot be pickled

    def load_functions(self) -> Any:
        """Return the functions. Raise ImportError if a library's version differs from the driver's."""
        # Unpickling imports numba, which fails if two threads import it at once.
        with self._lock:
            if self._functions is None:
                self._check_versions()
                self._functions = pickle.loads(self.pickled_functions)
        return self._functions

    def _check_versions(self) -> None:
        for library, driver_version in self.driver_versions.items():
            try:
                worker_version = version(library)
            except PackageNotFoundError:
                worker_version = "nothing"
            if worker_version != driver_version:
                raise ImportError(
                    f"{sys.executable} has {worker_version} for {library}, and the driver has {driver_version}"
                )


def create_task_functions(plugin_name: str) -> tuple[Callable[[bytes], Any], Callable[..., Any]]:
    """Return closures, which are pickled by value, that call a `SharedFunctionsPlugin`'s map and merge functions."""

    def process_item(pickled_item: bytes) -> Any:
        function = get_worker().plugins[plugin_name].load_functions()[0]
        return function(pickle.loads(pickled_item))

    def merge_results(*results: Any) -> Any:
        merge = get_worker().plugins[plugin_name].load_functions()[1]
        return merge(*results)

    return process_item, merge_results
