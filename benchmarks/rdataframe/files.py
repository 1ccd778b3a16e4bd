"""Unskimmed inputs that ROOT writes with the branches and basket sizes of a CMS NanoAOD file."""

from dataclasses import dataclass, replace
from pathlib import Path

import awkward as ak
import numpy as np

from benchmarks import inputs
from benchmarks.rdataframe.programs import compile_program, run_program
from tools import nanoaod

EVENT_COUNT = 200_000
FILE_COUNT = 3
_WRITER_SOURCE = Path(__file__).with_name("write_nanoaod.cc")
_TEMPLATE = inputs.PUBLIC / "nanoaod" / "ttH_M125_2017.root"
# ROOT's codes: LZMA at level 9, as CMS ships NanoAOD, and ZSTD at level 5, ROOT's default for RNTuple.
_COMPRESSION_CODES = {"LZMA": 209, "ZSTD": 505}
# The fraction of the skimmed ttbb sample that passes the default selection.
_SKIM_EFFICIENCY = 0.3065
_EVENTS_PER_LUMINOSITY_BLOCK = 1000


@dataclass(frozen=True)
class Case:
    """One input file. With `has_systematics`, it also has the branches that 2018's corrections read."""

    codec: str
    selected_fraction: float
    is_rntuple: bool = False
    has_systematics: bool = False

    @property
    def name(self):
        """The stem of the file, such as `ttree_lzma_0.2`."""
        container = "rntuple" if self.is_rntuple else "ttree"
        suffix = "_systematics" if self.has_systematics else ""
        return f"{container}_{self.codec.lower()}_{100 * self.selected_fraction:g}{suffix}"


def _reduce_precision(values, mantissa_bit_count):
    """Zero the low mantissa bits of float32 `values`, as NanoAOD does so that they compress."""
    mask = np.uint32(0xFFFFFFFF << (23 - mantissa_bit_count) & 0xFFFFFFFF)
    flat_values = (ak.to_numpy(ak.ravel(values)).view(np.uint32) & mask).view(np.float32)
    return flat_values if values.ndim == 1 else ak.unflatten(flat_values, ak.num(values))


def _build_events(case):
    """Mix dilepton ttbb events with semileptonic events, which fail the selection."""
    skimmed, _ = inputs.read_sample("ttbb")
    filler, _ = inputs.read_sample("tth_aa")
    rng = np.random.default_rng(1)
    skimmed_count = round(EVENT_COUNT * case.selected_fraction / _SKIM_EFFICIENCY)
    # A repeated event is far from its first copy, so that no basket compresses better than in a real file.
    filler_rows = np.resize(rng.permutation(len(filler["event"])), EVENT_COUNT - skimmed_count)
    is_skimmed = rng.permutation(EVENT_COUNT) < skimmed_count
    order = np.empty(EVENT_COUNT, np.int64)
    order[np.argsort(~is_skimmed, kind="stable")] = np.arange(EVENT_COUNT)
    branches = {
        name: ak.concatenate([values[:skimmed_count], filler[name][filler_rows]])[order]
        for name, values in skimmed.items()
        if not name.startswith(("GenPart_", "Photon_"))
    }
    branches["run"] = np.ones(EVENT_COUNT, np.uint32)
    branches["luminosityBlock"] = np.arange(EVENT_COUNT, dtype=np.uint32) // _EVENTS_PER_LUMINOSITY_BLOCK + 1
    branches["event"] = np.cumsum(rng.integers(1, 4, EVENT_COUNT)).astype(np.uint64)
    if case.has_systematics:
        for name, values in nanoaod.add_cms_branches(branches).items():
            if name not in branches:
                is_float = ak.to_numpy(ak.ravel(values)).dtype == np.float32
                branches[name] = _reduce_precision(values, 14 if "Weight" in name else 10) if is_float else values
    return branches


def get_input_file(case, directory):
    """Return the path of the file of `case` in `directory`, writing it if it is not there."""
    path = directory / f"{case.name}.root"
    if path.exists():
        return path
    writer = compile_program(_WRITER_SOURCE, directory)
    partial_path = path.with_suffix(".partial")
    partial_path.unlink(missing_ok=True)
    code = _COMPRESSION_CODES[case.codec]
    if case.is_rntuple:
        tree_path = get_input_file(replace(case, is_rntuple=False, codec="ZSTD"), directory)
        run_program(writer, "rntuple", tree_path, partial_path, code)
    else:
        source = nanoaod.write_file(directory / "source.root", _build_events(case), {"genEventSumw": 1.0})
        run_program(writer, "tree", source, partial_path, code, _TEMPLATE)
        source.unlink()
    return partial_path.rename(path)


def get_input_files(case, directory):
    """Return the files of the dataset of `case`. Those after the first are copies with other run numbers."""
    paths = [get_input_file(case, directory)]
    # An RNTuple's pages cannot be copied beside a new field.
    for run in range(2, 1 if case.is_rntuple else FILE_COUNT + 1):
        path = directory / f"{case.name}_run{run}.root"
        if not path.exists():
            writer = compile_program(_WRITER_SOURCE, directory)
            run_program(writer, "copy", paths[0], path.with_suffix(".partial"), run)
            path.with_suffix(".partial").rename(path)
        paths.append(path)
    return paths
