"""python -m benchmarks.fit_growth: the CPU time and peak memory of large fits, on one core.

Each case runs in a process of its own. Its model is dense: half of the nuisance parameters are shapes that shift every
process in every bin, and the others are rates. The data are the Standard Model's Asimov data.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import resource
import subprocess
import sys
import time

from configs.statistics import StatisticsSettings
from stats import impacts, intervals
from stats.likelihood import Likelihood
from stats.measurement import Measurement
from stats.results import fit_measurement
from tests.stats.models import build_dense_model

# The numbers of nuisance parameters, bins and background processes.
CASES = ((1000, 1000, 50), (200, 200, 20), (200, 200, 50), (200, 200, 200))


def measure_case(nuisance_count, bin_count, background_count):
    """Print the time of a scan with impacts, and of all that `fit.json` holds."""
    model = build_dense_model(nuisance_count, bin_count, background_count)
    start = time.process_time()
    likelihood = Likelihood(model)
    scan = intervals.scan(likelihood)
    impacts.compute_impacts(likelihood, scan, StatisticsSettings().refitted_impacts)
    scan_seconds = time.process_time() - start
    del likelihood
    start = time.process_time()
    fit_measurement(Measurement(model, luminosity=3000))
    total_seconds = time.process_time() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{nuisance_count} nuisance parameters, {bin_count} bins, {background_count} backgrounds: "
        f"scan and impacts {scan_seconds:.1f} s, all results {total_seconds:.1f} s, {megabytes:.0f} MB; "
        f"95% limit {scan.interval(95)[1]:.2f}°",
        flush=True,
    )


def run_cases():
    for case in CASES:
        subprocess.run([sys.executable, "-m", "benchmarks.fit_growth", *map(str, case)], check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_case(*map(int, sys.argv[1:]))
    else:
        run_cases()
