"""The speed of the `process` stage: its throughput, its overhead for each chunk, and the cost of systematics."""

import contextlib
import io
import shutil
import warnings
from functools import partial

import uproot

from benchmarks import inputs, plain
from benchmarks.measure import read_dataset_summaries, run_in_process, time_interleaved
from configs.metadata import CPMetadata
from configs.settings import Settings
from processors.channels import DILEPTON
from processors.samples.sample import Sample


def run_process_stage(output_directory, *arguments):
    """Run `tthcp process` in this process, on an empty output directory."""
    shutil.rmtree(output_directory, ignore_errors=True)
    run_in_process("process", "--output", output_directory, *arguments)


def _time_throughput(directory, sample_name, files, label):
    is_signal = sample_name == "tth_bb"
    output_directory = directory / "out"
    dataset_list = inputs.write_dataset_list(directory / "list.json", files, is_signal=is_signal)
    sample = Sample(is_mc=True, cp=CPMetadata(**inputs.SIGNAL_CP) if is_signal else None)
    branches = DILEPTON.resolve_branches(Settings(), sample, "", uproot.open(f"{files[0]}:Events").keys()).branches
    trees = dict.fromkeys(map(str, files), "Events")

    def read_branches():
        for _ in uproot.iterate(trees, filter_name=list(branches), step_size=50_000, handler=uproot.MemmapSource):
            pass

    calls = {
        "tthcp": partial(run_process_stage, output_directory, "--datasets", dataset_list),
        "plain": partial(plain.process_files, files, branches, directory),
        "read": read_branches,
    }
    seconds = time_interleaved(calls, rounds=2)
    summary = read_dataset_summaries(output_directory)["sample"]
    print(
        f"{sample_name}, {label}: {summary['read']:,} events, {summary['selected'] / summary['read']:.1%} selected; "
        f"{summary['read'] / seconds['tthcp']:,.0f} a second; "
        f"{seconds['plain'] / seconds['tthcp']:.1f}x plain awkward; "
        f"{seconds['tthcp'] / seconds['read']:.2f} times the time of reading alone"
    )


def benchmark_throughput(directory):
    """Time `process` against plain awkward, and against reading the same branches."""
    cases = (("tth_bb", "ZSTD", 1), ("tth_bb", "ZSTD", 5), ("ttbb", "ZSTD", 5), ("tth_bb", "ZLIB", 1))
    for sample_name, codec, repeat_count in cases:
        compression = getattr(uproot, codec)(1)
        files = inputs.write_unskimmed_files(
            directory / codec, sample_name, file_count=2, compression=compression, repeat_count=repeat_count
        )
        _time_throughput(directory, sample_name, files, f"unskimmed, {codec}")
    _time_throughput(directory, "tth_bb", inputs.list_sample_files("tth_bb"), "skimmed")


def _read_one_branch_with_coffea(path, chunksize):
    from coffea import processor
    from coffea.nanoevents import NanoAODSchema

    executor = processor.IterativeExecutor(status=False)
    runner = processor.Runner(executor, schema=NanoAODSchema, chunksize=chunksize, metadata_cache={})
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        runner(
            {"sample": {"files": {str(path): "Events"}}},
            processor_instance=lambda events: {"count": len(events.Jet.pt[:, :1].to_list())},
        )


def benchmark_chunk_overhead(directory):
    """Time each additional chunk of a CMS file with 200 events, against coffea's Runner."""
    for name in ("nano_tt_v12.root", "nano_tt_v15.root"):
        path = inputs.PUBLIC / "nanoaod" / name
        calls = {
            "tthcp, 1 chunk": partial(run_process_stage, directory / "out", path, "--chunksize", 200),
            "tthcp, 20 chunks": partial(run_process_stage, directory / "out", path, "--chunksize", 10),
            "coffea, 1 chunk": partial(_read_one_branch_with_coffea, path, 200),
            "coffea, 4 chunks": partial(_read_one_branch_with_coffea, path, 50),
        }
        seconds = time_interleaved(calls, rounds=2)
        tthcp_ms = 1e3 * (seconds["tthcp, 20 chunks"] - seconds["tthcp, 1 chunk"]) / 19
        coffea_ms = 1e3 * (seconds["coffea, 4 chunks"] - seconds["coffea, 1 chunk"]) / 3
        print(f"{name}: {tthcp_ms:.0f} ms for each additional chunk; coffea, one branch: {coffea_ms:.0f} ms")
