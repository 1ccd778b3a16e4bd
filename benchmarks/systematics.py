"""The cost of a full set of systematics: 2018's weight variations, and 26 shifts with the JES split by source."""

import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

from benchmarks import inputs
from benchmarks.measure import measure_cpu_time, read_columns, read_dataset_summaries
from benchmarks.processing import run_process_stage
from processors.channels import DILEPTON
from tools import nanoaod
from workflow.api import open_event_store

# With the year 2018, these give 11 JES sources, JER and the unclustered energy, each up and down.
OPTIONS = ("--set", f"corrections.folder={inputs.PUBLIC / 'pog'}", "systematics.split_jes=true")
_NO_NETWORKS = "dilepton.models=[]"
_SKIM_EVENT_COUNT = 25_000


def write_skim(directory, name, *, event_count=_SKIM_EVENT_COUNT):
    """Write `event_count` copies of those events of the sample `name` that pass the nominal 2018 selection."""
    branches = nanoaod.add_cms_branches(inputs.read_sample(name)[0])
    path = nanoaod.write_file(directory / "source.root", branches, {"genEventSumw": 1.0})
    dataset_list = inputs.write_dataset_list(directory / "source.json", [path], year="2018")
    run_process_stage(directory / "source", "--datasets", dataset_list, *OPTIONS, "systematics.enabled=false")
    selected = read_columns(directory / "source/dilepton/events/sample")["event"]
    rows = np.flatnonzero(np.isin(ak.to_numpy(branches["event"]), selected))
    skim = inputs.renumber_events(nanoaod.take_events(branches, np.resize(rows, event_count)), 1)
    return nanoaod.write_file(directory / f"{name}_skim.root", skim, {"genEventSumw": 1.0})


def _time_passes(output_directory, arguments):
    """Return the CPU seconds without and with systematics, and this process's peak resident memory in MB."""
    run_stage = partial(run_process_stage, output_directory, *arguments)
    nominal_seconds = measure_cpu_time(partial(run_stage, "systematics.enabled=false"), rounds=2)
    seconds = measure_cpu_time(run_stage)
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return nominal_seconds, seconds, int(peak_kb) * 1.024e-3


def time_systematics(directory, label, files, *extra_options):
    """Print the cost of all systematics on `files`, measured in a fresh process."""
    dataset_list = inputs.write_dataset_list(directory / "list.json", files, year="2018")
    output_directory = directory / "out"
    arguments = ("--datasets", dataset_list, *OPTIONS, *extra_options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        nominal_seconds, seconds, peak_mb = pool.submit(_time_passes, output_directory, arguments).result()
    summary = read_dataset_summaries(output_directory)["sample"]
    output_mb = sum(path.stat().st_size for path in output_directory.rglob("*.parquet")) / 1e6
    shutil.rmtree(output_directory)
    print(
        f"{label}: {summary['read']:,} events, {summary['selected'] / summary['read']:.0%} selected; "
        f"nominal: {nominal_seconds:.1f} s; with {len(summary['shifts'])} shifts and "
        f"{len(summary['weight_variations'])} weight variations: {seconds:.1f} s, or "
        f"{seconds / nominal_seconds:.1f} nominal passes; {peak_mb:.0f} MB of memory, {output_mb:.0f} MB of tables",
        flush=True,
    )


def benchmark_systematics(directory):
    """Time `process` with all systematics, relative to the nominal analysis, on a loose and on a tight skim."""
    skims = {
        "loose skim": inputs.write_cms_like_copies(directory, "ttbb", file_count=2),
        "tight skim": [write_skim(directory, "ttbb")],
    }
    for label, files in skims.items():
        time_systematics(directory, f"{label}, default networks", files)
        time_systematics(directory, f"{label}, no networks", files, _NO_NETWORKS)


def _iter_shifted_events(output_directory):
    """Yield the columns of each shift's events."""
    store = open_event_store(output_directory)
    for shift in read_dataset_summaries(output_directory)["sample"]["shifts"]:
        batches = list(store.iter_batches("sample", None, shift=shift))
        yield {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _fill_template(columns, power):
    """Return the sums of the weights to the given `power`, in the dilepton channel's bins without networks."""
    values = [np.clip(columns[axis.observable], axis.edges[0], axis.edges[-1]) for axis in DILEPTON.default_axes]
    return np.histogramdd(values, [axis.edges for axis in DILEPTON.default_axes], weights=columns["weight"] ** power)[0]


def benchmark_pruning(directory):
    """Compare the shifted events and templates with pruned pairings to those of `systematics.exact`."""
    for name in ("tth_bb", "ttbb", "ttjj"):
        files = inputs.write_cms_like_copies(directory, name, file_count=1)
        dataset_list = inputs.write_dataset_list(directory / "list.json", files, year="2018")
        arguments = ("--datasets", dataset_list, *OPTIONS, _NO_NETWORKS)
        run_process_stage(directory / "pruned", *arguments)
        run_process_stage(directory / "exact", *arguments, "systematics.exact=true")
        event_count = different_count = max_deviation = 0
        tables = map(_iter_shifted_events, (directory / "pruned", directory / "exact"))
        for pruned, exact in zip(*tables, strict=True):
            event_count += len(exact["event"])
            different_count += np.any([pruned[column] != exact[column] for column in exact], axis=0).sum()
            errors = np.sqrt(np.maximum(_fill_template(exact, 2), _fill_template(pruned, 2)))
            deviations = np.abs(_fill_template(pruned, 1) - _fill_template(exact, 1))[errors > 0] / errors[errors > 0]
            max_deviation = max(max_deviation, deviations.max())
        print(
            f"{name}: {different_count} of {event_count:,} shifted events differ in any column; "
            f"the largest change of a bin is {max_deviation:.3f} times its MC statistical error",
            flush=True,
        )
