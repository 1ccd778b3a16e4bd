"""The wall time and the memory of whole commands, each in a new process."""

import json
import shutil

from benchmarks import inputs
from benchmarks.measure import measure_command

_STAGES_BY_CHANNEL = {
    "dilepton": ("process", "train", "infer", "fit", "report"),
    "diphoton": ("process", "train", "infer", "unfold", "fit", "report"),
}
# The number of files of each dataset, and the maximum number of events in each.
_INPUT_SIZES = {"1,000 events a dataset": (1, 1000), "the samples": (1, None), "ten times": (10, None)}
# Each additional epoch takes as long as the first.
_ONE_EPOCH = ["training.processes=1", *(f"networks.{name}.epochs=1" for name in ("mlp", "gcn", "optimal", "unfolded"))]


def benchmark_memory(directory):
    """Print the peak memory of `process` on 3 and on 30 files."""
    files = inputs.write_copies(directory, "tth_bb", file_count=30)
    for file_count in (3, 30):
        dataset_list = inputs.write_dataset_list(directory / "list.json", files[:file_count], is_signal=True)
        for executor in ("iterative", "dask"):
            output_directory = directory / f"{executor}{file_count}"
            usage = measure_command(
                "process", "--datasets", dataset_list, "--executor", executor, "--output", output_directory
            )
            print(
                f"{file_count} files of 48,636 events, {executor}: {usage.seconds:.1f} s; "
                f"driver {usage.driver_mb:.0f} MB; worker {usage.worker_mb:.0f} MB"
            )


def benchmark_startup(directory):
    """Time short commands, on an empty output directory and then on an up-to-date one."""
    path = inputs.SAMPLES / "tth_bb/part0.root"
    arguments_by_label = {
        "--help": ["--help"],
        "one file, all stages": [path],
        "one file, process": ["process", path],
        "the example": [],
    }
    for label, arguments in arguments_by_label.items():
        output_directories = [directory / f"{label}{attempt}" for attempt in range(3 if arguments else 1)]
        first_run = min(measure_command(*arguments, "--output", output).seconds for output in output_directories)
        rerun = measure_command(*arguments, "--output", output_directories[0]).seconds
        print(f"{label}: {first_run:.2f} s; again with nothing changed: {rerun:.2f} s")


def benchmark_scaling(directory):
    """Time `process` on one worker and on two."""
    files = inputs.write_copies(directory, "tth_bb", file_count=16)
    dataset_list = inputs.write_dataset_list(directory / "list.json", files)
    # One file may serve several datasets, which gives minutes of work without gigabytes of input.
    dataset = json.loads(dataset_list.read_text())["sample"]
    dataset_list.write_text(json.dumps({f"sample{index}": dataset for index in range(8)}))
    arguments = ("process", "--datasets", dataset_list, "--output", directory / "out")
    for executor in ("futures", "dask"):
        seconds = {}
        for worker_count in (1, 2):
            seconds[worker_count] = measure_command(
                *arguments, "--executor", executor, "--workers", worker_count
            ).seconds
            shutil.rmtree(directory / "out")
        print(
            f"{executor}, 6.2 million events, whole command: "
            f"{seconds[1]:.1f} s on one worker, {seconds[2]:.1f} s on two: {seconds[1] / seconds[2]:.2f}x"
        )


def _write_channel_input(directory, channel, *, file_count, max_events):
    datasets = json.loads((inputs.SAMPLES / f"{channel}.json").read_text())
    for name, dataset in datasets.items():
        files = inputs.write_copies(directory, name, file_count=file_count, max_events=max_events)
        dataset["files"] = list(map(str, files))
    path = directory / "list.json"
    path.write_text(json.dumps(datasets))
    return path


def benchmark_stages(directory):
    """Time every stage as a command: on a tiny input, on the samples, and on ten times the samples."""
    for channel, stages in _STAGES_BY_CHANNEL.items():
        for label, (file_count, max_events) in _INPUT_SIZES.items():
            case_directory = directory / f"{channel} {label}"
            dataset_list = _write_channel_input(case_directory, channel, file_count=file_count, max_events=max_events)
            options = ("--channel", channel, "--datasets", dataset_list, "--output", case_directory / "out")
            usages = {stage: measure_command(stage, *options, "--set", *_ONE_EPOCH) for stage in stages}
            usages["again"] = measure_command(*options, "--set", *_ONE_EPOCH)
            entries = [f"{stage} {usage.seconds:.1f} s, {usage.driver_mb:.0f} MB" for stage, usage in usages.items()]
            print(f"{channel}, {label}: {'; '.join(entries)}", flush=True)
