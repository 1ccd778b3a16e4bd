"""The cost of the plugin of docs/plugins.md in the `process` stage."""

import time
from functools import partial

import numpy as np

from benchmarks import inputs, systematics
from benchmarks.measure import read_dataset_summaries, time_interleaved
from benchmarks.processing import run_process_stage
from tests import plugin_example
from tools import nanoaod


def time_plugin(directory, label, files, *options, **metadata):
    """Print the CPU time of `process` on `files`, with the plugin and without it."""
    plugin = directory / "my_plugin.py"
    plugin.write_text(plugin_example.SOURCE)
    dataset_list = inputs.write_dataset_list(directory / "list.json", files, **metadata)
    run_stage = partial(run_process_stage, directory / "out", "--datasets", dataset_list, *options)
    calls = {"without": run_stage, "with": partial(run_stage, "--plugin", plugin)}
    seconds = time_interleaved(calls, rounds=3, clock=time.process_time)
    summary = read_dataset_summaries(directory / "out")["sample"]
    print(
        f"{label}: {summary['read']:,} events, {summary['selected'] / summary['read']:.1%} selected, "
        f"{len(summary['shifts'])} shifts: {seconds['without']:.2f} s; with the plugin, {seconds['with']:.2f} s"
    )


def benchmark_plugin(directory):
    """Time the plugin on the tt̄bb̄ sample, without corrections and with all systematics of 2018."""
    branches = nanoaod.add_cms_branches(inputs.read_sample("ttbb")[0])
    branches["PV_npvs"] = np.random.default_rng(0).poisson(30, len(branches["event"])).astype(np.uint8)
    totals = {"genEventSumw": 1.0}
    files = [nanoaod.write_file(directory / "ttbb.root", branches, totals)]
    time_plugin(directory, "no corrections", files)
    files = [nanoaod.write_file(directory / "short.root", nanoaod.take_events(branches, slice(10_000)), totals)]
    time_plugin(directory, "2018", files, *systematics.OPTIONS, year="2018")
