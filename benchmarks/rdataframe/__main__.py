"""python -m benchmarks.rdataframe DIRECTORY [CASE ...]: time `process` beside compiled RDataFrame, in CPU time.

The input files and the compiled programs are kept in DIRECTORY, and reused.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import inputs, systematics
from benchmarks.measure import RUN_SCRIPT, read_dataset_summaries, run_in_process
from benchmarks.rdataframe.files import EVENT_COUNT, Case, get_input_files
from benchmarks.rdataframe.programs import compile_program, run_program
from workflow.api import open_event_store

CASES = (
    Case("ZSTD", 0.002),
    Case("LZMA", 0.002),
    Case("ZSTD", 0.04),
    Case("ZSTD", 0.002, has_systematics=True),
    Case("ZSTD", 0.002, is_rntuple=True),
    Case("LZMA", 0.002, is_rntuple=True),
    Case("ZSTD", 0.04, is_rntuple=True),
)
# The cuts, triggers and corrections that systematics.cc implements, where 2018's defaults differ from them.
_PEER_SETTINGS = (
    "eras.2018.selection=null",
    "eras.2018.streams={DoubleMuon: null, MuonEG: null, EGamma: {triggers: [HLT_Ele32_WPTight_Gsf]}}",
    "eras.2018.muon_iso=[{file: muon_Z.json.gz, name: NUM_TightRelIso_DEN_TightIDandIPCut, "
    "keys: [nominal, systup, systdown]}]",
    "eras.2018.jet_veto_jets=tight",
    "eras.2018.jet_energy.rebuild_met=false",
    "corrections.off=[muon_reco, muon_momentum, met_xy, pileup_jet_id, top_pt]",
)


def _build_peer_command(case, directory):
    source = Path(__file__).with_name("systematics.cc" if case.has_systematics else "nominal.cc")
    executable = compile_program(source, directory, with_correctionlib=case.has_systematics)
    return [executable, inputs.PUBLIC / "pog"] if case.has_systematics else [executable]


def _format_request(files):
    return "\t".join(map(str, files)) + "\n"


def _prepare_run(case, files, output_directory):
    """Empty `output_directory`, and return the arguments of `tthcp` that process `files` into it."""
    shutil.rmtree(output_directory, ignore_errors=True)
    metadata = {"year": "2018"} if case.has_systematics else {}
    dataset_list = inputs.write_dataset_list(output_directory.with_suffix(".json"), files, **metadata)
    options = (*systematics.OPTIONS, *_PEER_SETTINGS) if case.has_systematics else ()
    return ["process", "--datasets", dataset_list, "--output", output_directory, *options]


def _check_selections(peer_result, output_directory):
    """Raise AssertionError unless tthcp selected the peer's events. Its tables lack those that it cannot solve."""
    summary = read_dataset_summaries(output_directory)["sample"]
    store = open_event_store(output_directory)

    def read_event_numbers(shift):
        return np.concatenate([batch["event"] for batch in store.iter_batches("sample", ["event"], shift=shift)])

    event_numbers = read_event_numbers(None)
    assert summary["selected"] == len(peer_result["events"]), (summary["selected"], len(peer_result["events"]))
    assert np.isin(event_numbers, peer_result["events"]).all()
    assert len(summary["shifts"]) + len(summary["weight_variations"]) == peer_result.get("variation_count", 0)
    max_unsolved_count = summary["selected"] - len(event_numbers) + summary["selected"] // 200
    for shift in summary["shifts"]:
        unsolved_count = peer_result["shifted_counts"][shift] - len(read_event_numbers(shift))
        assert 0 <= unsolved_count <= max_unsolved_count, (shift, unsolved_count)
    return summary["selected"] / summary["read"]


def _print_comparison(label, seconds, peer_seconds):
    print(
        f"  {label}: tthcp {seconds:.2f} s, RDataFrame {peer_seconds:.2f} s, speed ratio {peer_seconds / seconds:.2f}"
    )


def compare_case(case, directory, *, rounds):
    """Time both programs on the files of `case`, in turns, and check that they select the same events."""
    files = get_input_files(case, directory)
    peer_command = _build_peer_command(case, directory)
    output_directory = directory / "output"
    times = defaultdict(list)
    with subprocess.Popen(peer_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as peer:
        # The first run warms both programs up.
        for file_count in [1, *sorted({1, len(files)}) * rounds]:
            peer.stdin.write(_format_request(files[:file_count]))
            peer_result = json.loads(peer.stdout.readline())
            times["peer", file_count].append(peer_result["seconds"])
            arguments = _prepare_run(case, files[:file_count], output_directory)
            start = time.process_time()
            run_in_process(*arguments)
            times["tthcp", file_count].append(time.process_time() - start)
    selected_fraction = _check_selections(peer_result, output_directory)
    best = {key: min(values) for key, values in times.items()}
    print(f"{case.name}: {len(files)} x {EVENT_COUNT:,} events; both select the same {selected_fraction:.2%}")
    if len(files) > 1:
        steady = [(best[name, len(files)] - best[name, 1]) / (len(files) - 1) for name in ("tthcp", "peer")]
        _print_comparison("each further file", *steady)
    _print_comparison("all files, without start-up", best["tthcp", len(files)], best["peer", len(files)])
    _print_comparison(
        "the whole command",
        run_program(sys.executable, RUN_SCRIPT, *_prepare_run(case, files, output_directory))[1],
        run_program(*peer_command, stdin=_format_request(files))[1],
    )


if __name__ == "__main__":
    cases = {case.name: case for case in CASES}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rdataframe", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("cases", nargs="*", choices=cases, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="the best of this many runs counts")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.cases or cases:
        compare_case(cases[name], options.directory.resolve(), rounds=options.rounds)
