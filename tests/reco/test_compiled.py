"""Tests of the invalidation and the listing of numba's cache, on a copy of `reco` in a subprocess."""

import shutil
import subprocess
import sys

import pytest

from reco.compiled import inline_kernel, kernel, list_cache_files
from tests.support import ROOT

pytestmark = pytest.mark.slow

CALLEE_SOURCE = """
from reco.compiled import {decorator}

@{decorator}
def get_value():
    return {value}
"""
CALLER_SOURCE = """
import sys
from pathlib import Path
from reco import compiled
from {callee_module} import get_value

@compiled.kernel
def call_callee():
    return get_value()

print(call_callee(), sum(call_callee.stats.cache_hits.values()))
is_checked = compiled.numba.version_info.short == compiled._CHECKED_NUMBA_VERSION
assert call_callee.stats.cache_misses or not is_checked or "vector" not in sys.modules
print(*compiled.{list_function}(Path("reco")), sep="\\n")
"""


def write_callee(directory, module, *, value, decorator=inline_kernel):
    source = CALLEE_SOURCE.format(decorator=decorator.__name__, value=value)
    (directory / f"{module.replace('.', '/')}.py").write_text(source)


def copy_package_with_caller(directory, callee_module):
    """Copy `reco` to `directory`, and add a kernel in `reco.semileptonic` that calls into `callee_module`."""
    shutil.copytree(ROOT / "reco", directory / "reco", ignore=shutil.ignore_patterns("__pycache__"))
    source = CALLER_SOURCE.format(callee_module=callee_module, list_function=list_cache_files.__name__)
    (directory / "reco/semileptonic/caller.py").write_text(source)


def run_caller(directory):
    """Return the kernel's result, its number of cache hits, and the cache files listed after the call."""
    command = [sys.executable, "-B", "-c", "import reco.semileptonic.caller"]
    value, cache_hits, *paths = subprocess.check_output(command, cwd=directory, text=True).split()
    return int(value), int(cache_hits), {directory / path for path in paths}


@pytest.mark.parametrize(("module", "decorator"), [("reco.callee", inline_kernel), ("reco.dilepton.callee", kernel)])
def test_editing_callee_invalidates_cached_caller(tmp_path, module, decorator):
    copy_package_with_caller(tmp_path, module)
    write_callee(tmp_path, module, value=1, decorator=decorator)
    assert run_caller(tmp_path)[:2] == (1, 0)
    assert run_caller(tmp_path)[:2] == (1, 1)
    write_callee(tmp_path, module, value=2, decorator=decorator)
    assert run_caller(tmp_path)[:2] == (2, 0)


def test_cache_listing_has_only_current_subpackage_kernels(tmp_path):
    module = "reco.dilepton.callee"
    copy_package_with_caller(tmp_path, module)
    write_callee(tmp_path, module, value=1, decorator=kernel)
    _, _, original_paths = run_caller(tmp_path)
    assert original_paths == set(tmp_path.rglob("*.nb[ic]"))
    assert {(path.parent.parent.name, path.suffix) for path in original_paths} == {
        (package, suffix) for package in ("dilepton", "semileptonic") for suffix in (".nbi", ".nbc")
    }

    write_callee(tmp_path, module, value=2, decorator=kernel)
    _, _, current_paths = run_caller(tmp_path)
    assert len(current_paths) == len(original_paths)
    assert current_paths.isdisjoint(original_paths)
