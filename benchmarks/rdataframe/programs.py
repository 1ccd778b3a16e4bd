"""Compile and run the C++ programs, with the ROOT installation whose `root-config` is on the PATH."""

import resource
import shutil
import subprocess
from pathlib import Path

_ROOT_LIBRARIES = ("-lROOTDataFrame", "-lROOTVecOps", "-lROOTNTuple", "-lROOTNTupleUtil")


def find_tool(name):
    """Return the path of the program `name`, or exit with the commands that install it."""
    if path := shutil.which(name):
        return Path(path)
    raise SystemExit(f"{name} is not on the PATH. docs/performance.md says how to install it.")


def _read_flags(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def compile_program(source, directory, *, with_correctionlib=False):
    """Compile `source` into `directory`, unless the executable there is newer than all sources beside it."""
    executable = directory / source.stem
    sources = [source, *source.parent.glob("*.h")]
    if executable.exists() and all(executable.stat().st_mtime > path.stat().st_mtime for path in sources):
        return executable
    root_config = find_tool("root-config")
    flags = [*_read_flags(root_config, "--cflags", "--libs"), *_ROOT_LIBRARIES]
    if with_correctionlib:
        # ROOT's C++ standard must come last.
        flags = [*_read_flags(find_tool("correction"), "config", "--cflags", "--ldflags", "--rpath"), *flags]
    compiler = root_config.with_name("c++")
    subprocess.run([compiler, "-O3", "-march=native", source, "-o", executable, *flags], check=True)
    return executable


def run_program(*command, stdin=""):
    """Run `command`, and return its standard output and its CPU time in seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    stdout = subprocess.run(list(map(str, command)), check=True, input=stdin, stdout=subprocess.PIPE, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
