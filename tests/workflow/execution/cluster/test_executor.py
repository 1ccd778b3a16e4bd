"""The Dask executor's logging, and its snapshot of the code."""

import io
import logging
import subprocess
import sys
import tarfile

import pytest

from tests import support
from tthcp import PACKAGES
from workflow.execution.cluster.executor import DaskExecutor, create_code_snapshot
from workflow.execution.cluster.factory import LocalProcessCluster

pytestmark = pytest.mark.slow

WORKER_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import processors.dilepton, processors.diphoton, stats.toys, workflow.execution.chunks, workflow.stages.simulate_stage
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in sys.argv[2:]:
        print(module.__file__)
"""


def test_only_dask_loggers_are_silenced():
    def is_logger_enabled(name):
        return logging.getLogger(name).isEnabledFor(logging.ERROR)

    expected = {"user": True, "tthcp.test": True, "distributed.worker": False, "tornado.application": False}
    initial_level = logging.getLogger("distributed").level
    executor = DaskExecutor(LocalProcessCluster(1).connect, has_remote_workers=False)
    try:
        on_worker = list(executor.map_items(is_logger_enabled, list(expected), lambda _: None))
        on_driver = [is_logger_enabled(name) for name in expected]
    finally:
        executor.close()
    assert on_worker == on_driver == list(expected.values())
    assert logging.getLogger("distributed").level == initial_level


def extract_snapshot(directory):
    with tarfile.open(fileobj=io.BytesIO(create_code_snapshot().archive)) as archive:
        archive.extractall(directory, filter="data")


def test_snapshot_contains_worker_imports(tmp_path):
    extract_snapshot(tmp_path)
    command = [sys.executable, "-c", WORKER_SCRIPT, tmp_path, *PACKAGES]
    module_paths = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert module_paths
    assert [path for path in module_paths if not path.startswith(str(tmp_path))] == []


def test_snapshot_contains_subpackage_kernels(small_datasets, tmp_path):
    support.wait_for_exit(
        support.start_command("process", "--datasets", small_datasets, "--output", tmp_path / "output")
    )
    extract_snapshot(tmp_path / "snapshot")
    assert list(tmp_path.glob("snapshot/reco/dilepton/__pycache__/*.nbc"))
