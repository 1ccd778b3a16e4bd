"""Timing on a noisy machine: the competing calls are interleaved, and the best time of each counts."""

import contextlib
import io
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.dataset

from workflow import cli

RUN_SCRIPT = Path(__file__).parents[1] / "run.py"


@dataclass(frozen=True)
class ResourceUsage:
    """A command's wall time, and the peak resident memory of its driver and of its largest child process."""

    seconds: float
    driver_mb: float
    worker_mb: float


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], *, rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Return the best time of each of `calls`, in seconds. The first round also warms every cache."""
    best_seconds = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            start = clock()
            call()
            best_seconds[name] = min(best_seconds[name], clock() - start)
    return best_seconds


def measure_cpu_time(call: Callable[[], object], *, rounds: int = 1) -> float:
    """Return the best CPU time of `call`, in seconds."""
    return time_interleaved({"call": call}, rounds=rounds, clock=time.process_time)["call"]


def measure_command(*arguments: object) -> ResourceUsage:
    """Run tthcp in a subprocess, and sample its memory every 0.1 s."""
    start = time.perf_counter()
    driver_bytes = 0
    worker_bytes = 0
    command = [sys.executable, RUN_SCRIPT, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        try:
            exit_status = process.wait(0.1)
            break
        except psutil.TimeoutExpired:
            with contextlib.suppress(psutil.NoSuchProcess):
                driver_bytes = max(driver_bytes, process.memory_info().rss)
                worker_bytes = max([worker_bytes, *(child.memory_info().rss for child in process.children())])
    if exit_status:
        raise RuntimeError(f"tthcp {arguments} failed with status {exit_status}")
    return ResourceUsage(time.perf_counter() - start, driver_bytes / 1e6, worker_bytes / 1e6)


def run_in_process(*arguments: object) -> None:
    """Run tthcp silently in this process, so that its time includes no imports."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as stderr:
        exit_status = cli.main(list(map(str, arguments)))
    if exit_status:
        raise RuntimeError(f"tthcp {arguments} failed: {stderr.getvalue()}")


def read_dataset_summaries(output_directory: Path) -> dict[str, Any]:
    """Return the `datasets` of the dilepton channel's summary.json."""
    return json.loads((output_directory / "dilepton/summary.json").read_text())["datasets"]


def read_columns(table_directory: Path) -> dict[str, np.ndarray]:
    """Return the columns of all Parquet tables in a directory."""
    table = pyarrow.dataset.dataset(table_directory).to_table()
    return {name: table[name].to_numpy() for name in table.column_names}
