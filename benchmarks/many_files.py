"""The CPU time that a long list of files costs before its first chunk, and in a rerun with nothing to do."""

import os
import subprocess
import sys
import uuid

import numpy as np
import uproot

from benchmarks import inputs
from benchmarks.measure import RUN_SCRIPT
from tools import nanoaod

_EVENTS_PER_FILE = 20
# A value whose bytes occur nowhere else in the template, so that each copy can replace it.
_PLACEHOLDER_RUN = 0x7A5B3C1D
_REAL_FILE = inputs.PUBLIC / "nanoaod/ttH_M125_2017.root"
# This runs the command, and exits when the first chunk is about to be read.
_UNTIL_FIRST_CHUNK = """
import os, sys
from workflow.execution.chunks import ChunkTask
from tthcp.__main__ import main
ChunkTask.__call__ = lambda *_: os._exit(0)
main()
sys.exit("the run reached no chunk")
"""


def write_copies(template, directory, file_count):
    """Write copies of `template`, each with its own UUID and, if it has the placeholder, its own run number."""
    directory.mkdir(parents=True)
    with uproot.open(template) as file:
        template_uuid = file.file.uuid.bytes
    content = template.read_bytes()
    paths = [directory / f"{index:05d}.root" for index in range(file_count)]
    for index, path in enumerate(paths, 1):
        copy = content.replace(template_uuid, uuid.UUID(int=index).bytes)
        path.write_bytes(copy.replace(_PLACEHOLDER_RUN.to_bytes(4), index.to_bytes(4)))
    return paths


def write_template(path):
    """Write a few events of the ttbb sample, uncompressed, with the placeholder as their run number."""
    branches, _ = nanoaod.read_branches(inputs.list_sample_files("ttbb")[:1])
    events = nanoaod.take_events(branches, slice(_EVENTS_PER_FILE))
    events["run"] = np.full(_EVENTS_PER_FILE, _PLACEHOLDER_RUN, np.uint32)
    return nanoaod.write_file(path, events, {"genEventSumw": 1.0}, compression=None)


def measure_cpu_seconds(*arguments, until_first_chunk=False):
    """Return the user and system time of one command, imports included."""
    program = ["-c", _UNTIL_FIRST_CHUNK] if until_first_chunk else [RUN_SCRIPT]
    before = os.times()
    subprocess.run([sys.executable, *program, *map(str, arguments), "--quiet"], check=True, cwd=RUN_SCRIPT.parent)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def benchmark_many_files(directory):
    """Time `process` on 3,000 and 30,000 small files, and on 300 copies of a real NanoAOD file."""
    template = write_template(directory / "template.root")
    for source, file_count, metadata in (
        (template, 3000, {}),
        (template, 30_000, {}),
        (_REAL_FILE, 300, {"sum_of_weights": 1.0}),
    ):
        case_directory = directory / f"{source.stem}{file_count}"
        files = write_copies(source, case_directory, file_count)
        dataset_list = inputs.write_dataset_list(case_directory / "list.json", files, **metadata)
        arguments = ("process", "--datasets", dataset_list, "--output", case_directory / "out")
        first_seconds = measure_cpu_seconds(*arguments, until_first_chunk=True)
        resumed_seconds = measure_cpu_seconds(*arguments, until_first_chunk=True)
        line = f"{file_count:,} copies of {source.name}: first chunk after {first_seconds:.1f} s"
        line += f"; on resuming {resumed_seconds:.1f} s"
        # The real file's copies hold the same events, which a finished run refuses.
        if source == template:
            measure_cpu_seconds(*arguments)
            line += f"; a rerun with nothing to do {measure_cpu_seconds(*arguments):.1f} s"
        print(line, flush=True)
