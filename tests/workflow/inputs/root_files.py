"""Small ROOT files with random branches, and ways to damage them."""

from itertools import pairwise

import awkward as ak
import numpy as np
import uproot

from configs.transfers import TransferSettings
from processors.samples.dataset import InputFile
from workflow.inputs import reading

BASKET_BOUNDS = (0, 1, 130, 400, 401, 900)
ENTRY_COUNT = BASKET_BOUNDS[-1]


def draw_columns(seed=0):
    """Return scalars and two collections of several types. The values repeat, so that every basket is compressed."""
    rng = np.random.default_rng(seed)

    def draw_collection(counts, **dtypes):
        members = {name: rng.integers(0, 50, counts.sum()).astype(dtype) for name, dtype in dtypes.items()}
        return ak.unflatten(ak.zip(members), counts)

    # No entry of the third basket has a muon.
    muon_counts = rng.poisson(0.7, ENTRY_COUNT) * ((np.arange(ENTRY_COUNT) < 130) | (np.arange(ENTRY_COUNT) >= 400))
    return {
        "event": ak.Array(np.arange(ENTRY_COUNT, dtype=np.uint64)),
        "flag": ak.Array(rng.random(ENTRY_COUNT) < 0.5),
        "Jet": draw_collection(rng.poisson(6, ENTRY_COUNT), eta=np.float64, id=np.uint8, pt=np.float32),
        "Muon": draw_collection(muon_counts, charge=np.int16, tight=bool),
    }


def to_branches(columns):
    """Return the arrays of `columns` by their NanoAOD branch names."""
    scalars = {name: values for name, values in columns.items() if not values.fields}
    return scalars | {
        f"{name}_{member}": values[member] for name, values in columns.items() for member in values.fields
    }


def write_columns(path, columns, compression, *, as_rntuple=False):
    """Write `columns` with a basket, or a cluster, between each two of `BASKET_BOUNDS`."""
    types = {name: values.type.content for name, values in columns.items()}
    with uproot.recreate(path, compression=compression) as file:
        tree = file.mkrntuple("Events", types) if as_rntuple else file.mktree("Events", types)
        for start, stop in pairwise(BASKET_BOUNDS):
            tree.extend({name: ak.to_packed(values[start:stop]) for name, values in columns.items()})
    return path


def read_file(path, callback, tree_path="Events"):
    """Return `callback(tree)` for the tree of a newly opened file."""
    try:
        return reading.read_with_retries(
            InputFile(str(path)), None, TransferSettings(), lambda root_file: callback(root_file[tree_path])
        )
    finally:
        reading.close_file()


def flip_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x10
    path.write_bytes(content)


def assert_arrays_equal(actual, expected):
    assert ak.array_equal(actual, expected, dtype_exact=True, equal_nan=True)


def assert_ranges_match(tree, branches):
    """Read consecutive ranges, as chunks do, and then random ones, and compare them with `branches`."""
    rng = np.random.default_rng(1)
    consecutive = [(start, start + 170) for start in range(0, ENTRY_COUNT, 170)]
    for start, stop in [
        *consecutive,
        (400, 401),
        (140, 150),
        *np.sort(rng.integers(ENTRY_COUNT, size=(6, 2))).tolist(),
    ]:
        arrays = reading.read_arrays(tree, branches, start, stop)
        for name, expected in branches.items():
            assert_arrays_equal(arrays[name], expected[start:stop])
