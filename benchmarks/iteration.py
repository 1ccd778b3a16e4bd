"""The time from a changed setting to a new fit, and the growth of `process` with regions and shape uncertainties."""

import resource

from benchmarks import inputs
from benchmarks.measure import measure_command
from configs import EXAMPLE_DIRECTORY

# The time of a change does not depend on how long the networks were trained.
TRAINING_SETTINGS = tuple(f"networks.{name}.epochs=1" for name in ("mlp", "gcn", "optimal"))
_CHANGES = {
    "luminosity": ["luminosity=300"],
    "formula": ["dilepton.observables.ht={formula: pt_top + pt_antitop, range: [0, 1000]}"],
    "cross section": ["training.keep=true", "metadata.ttbb.xsec=0.5"],
    "tighter cut": ["dilepton.cuts.met=[70, 10000]"],
    "looser cut": ["dilepton.cuts.met=[50, 10000]"],
    "region": ["dilepton.regions.boosted={cuts: {pt_higgs: [200, 10000]}}"],
    "removed cut, with events that were never scored": ["dilepton.cuts=null"],
}
_REGION_COUNT = 10
_SHAPE_COUNT = 60


def _print_usage(label, *arguments):
    """Run tthcp in a subprocess, and print its CPU time, which includes the imports, and its memory."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    usage = measure_command(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label}: {cpu_seconds:.1f} s of CPU time, {usage.driver_mb:.0f} MB", flush=True)


def benchmark_iteration(directory):
    """Time `tthcp fit` on the full dilepton samples after each change, which is added to the earlier ones."""
    arguments = ("fit", "--output", directory / "out")
    first_options = ("--datasets", inputs.SAMPLES / "dilepton.json", "--set", "dilepton.cuts.met=[40, 10000]")
    _print_usage("first run", *arguments, *first_options, "training.processes=1", *TRAINING_SETTINGS)
    for label, assignments in _CHANGES.items():
        _print_usage(label, *arguments, "--set", *assignments)


def benchmark_regions(directory):
    """Time `tthcp process` on the example's signal, with many regions and many scale factors that have variations."""
    dataset_list = inputs.write_dataset_list(
        directory / "list.json", [EXAMPLE_DIRECTORY / "tth_bb.root"], is_signal=True
    )
    regions = [
        f"dilepton.regions.r{index}={{b_jets: [2, 3], cuts: {{met: [{30 + 15 * index}, {45 + 15 * index}]}}}}"
        for index in range(_REGION_COUNT)
    ]
    factors = [
        f"dilepton.factors.f{index}={{up: '1 + met / {1000 + index}', down: '1 - met / 5000'}}"
        for index in range(_SHAPE_COUNT)
    ]
    label = f"{_REGION_COUNT} regions and {_SHAPE_COUNT} shapes"
    _print_usage(
        label, "process", "--datasets", dataset_list, "--output", directory / "out", "--set", *regions, *factors
    )
