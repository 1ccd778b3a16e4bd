"""python -m benchmarks [NAME ...]: each figure of docs/performance.md with its baselines, on one core."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import sys
import tempfile
from pathlib import Path

from benchmarks import (
    amplitudes,
    commands,
    eras,
    fit_growth,
    fitting,
    inputs,
    iteration,
    many_files,
    networks,
    plugins,
    processing,
    reconstruction,
    skims,
    systematics,
    training,
)


def benchmark_scheduler(_directory):
    # Importing dask would add to the memory and the garbage-collection time of every other benchmark.
    from benchmarks import scheduler

    for chunk_count in (1_000, 10_000):
        scheduler.measure_overhead(chunk_count)


# Each takes a temporary directory.
BENCHMARKS = {
    "solver": reconstruction.benchmark_solver,
    "reconstruction": reconstruction.benchmark_reconstruction,
    "process": processing.benchmark_throughput,
    "memory": commands.benchmark_memory,
    "start": commands.benchmark_startup,
    "files": many_files.benchmark_many_files,
    "scaling": commands.benchmark_scaling,
    "scheduler": benchmark_scheduler,
    "chunks": processing.benchmark_chunk_overhead,
    "systematics": systematics.benchmark_systematics,
    "eras": eras.benchmark_eras,
    "pruning": systematics.benchmark_pruning,
    "iteration": iteration.benchmark_iteration,
    "regions": iteration.benchmark_regions,
    "skims": skims.benchmark_skims,
    "plugins": plugins.benchmark_plugin,
    "quality": reconstruction.benchmark_quality,
    "classifiers": networks.benchmark_classifiers,
    "training": training.benchmark_training,
    "gpu": training.benchmark_gpu,
    "scoring": networks.benchmark_scoring,
    "flow": networks.benchmark_flow,
    "flow_race": networks.benchmark_flow_convergence,
    "stages": commands.benchmark_stages,
    "fitting": lambda _directory: fitting.main(),
    "fit_growth": lambda _directory: fit_growth.run_cases(),
    "amplitudes": lambda _directory: amplitudes.main(),
}

if __name__ == "__main__":
    if not inputs.SAMPLES.is_dir() or not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(f"choose from {', '.join(BENCHMARKS)}; the full samples must be in {inputs.SAMPLES}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](Path(directory))
