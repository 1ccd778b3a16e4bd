"""The size of skims, the time to write them, and the time that `process` takes from them and from their input."""

import json
import shutil
import time
from functools import partial

from benchmarks import inputs
from benchmarks.measure import run_in_process, time_interleaved

# With the default cuts, no event of the 200 in nano_tt_v12 passes.
_LOOSE_CUTS = (
    "dilepton.selection={electron: {pt: 10}, muon: {pt: 10}, jet: {pt: 20}, met: 0, tau: {veto: false}}",
    "dilepton.regions.loose={b_jets: [0, 3]}",
)
# The channel, the year and the settings that each real file has the branches for.
_REAL_FILES = {
    "ttH_M125_2017": ("diphoton", None, ("diphoton.models=[]",)),
    "nano_tt_v12": ("dilepton", None, _LOOSE_CUTS),
    "nano_tt_v15": ("dilepton", "2022", (f"corrections.folder={inputs.PUBLIC / 'pog'}",)),
}


def _run_stage(stage, output_directory, *arguments):
    shutil.rmtree(output_directory, ignore_errors=True)
    run_in_process(stage, "--output", output_directory, *arguments)


def _describe_input(dataset_list, summary_path):
    """Return the number of events and the size of the files that a run has read."""
    datasets = json.loads(summary_path.read_text())["datasets"].values()
    files = {file["file"]: file["events"] for dataset in datasets for file in dataset["files"]}
    size = sum((dataset_list.parent / name).stat().st_size for name in files)
    return f"{sum(files.values()):,} events in {len(files)} file(s) of {size / 1e6:.3f} MB"


def measure_skim(directory, label, dataset_list, *options, channel="dilepton", rounds=2):
    """Print the sizes and the CPU times for one dataset list."""
    options = ("--channel", channel, *options)
    skim_list = directory / "skim" / channel / "skim/datasets.json"
    calls = {
        "skim": partial(_run_stage, "skim", directory / "skim", "--datasets", dataset_list, *options),
        "input": partial(_run_stage, "process", directory / "input", "--datasets", dataset_list, *options),
        "output": partial(_run_stage, "process", directory / "output", "--datasets", skim_list, *options),
    }
    seconds = time_interleaved(calls, rounds=rounds, clock=time.process_time)
    before = _describe_input(dataset_list, directory / "input" / channel / "summary.json")
    after = _describe_input(skim_list, directory / "output" / channel / "summary.json")
    print(
        f"{label}: {before} to {after}, in {seconds['skim']:.2f} s; "
        f"process takes {seconds['input']:.2f} s from the input, and {seconds['output']:.2f} s from the skim"
    )


def measure_real_files(directory):
    """Skim the real NanoAOD files, which have at most 200 events each."""
    for name, (channel, year, assignments) in _REAL_FILES.items():
        path = inputs.PUBLIC / f"nanoaod/{name}.root"
        dataset_list = inputs.write_dataset_list(directory / "list.json", [path], year=year, sum_of_weights="events")
        measure_skim(directory, name, dataset_list, "--set", *assignments, channel=channel)


def benchmark_skims(directory):
    """Skim the real NanoAOD files and the full samples."""
    measure_real_files(directory)
    for channel in ("dilepton", "diphoton"):
        measure_skim(directory, f"{channel} samples", inputs.SAMPLES / f"{channel}.json", channel=channel)
    measure_skim(directory, "dilepton samples, 4 b jets", inputs.SAMPLES / "dilepton.json", "--set", "skim.b_jets=4")
