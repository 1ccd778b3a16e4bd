"""Convert numpy, awkward and `vector` inputs to the plain arrays that the kernels take, and index jagged arrays.

A jagged array is stored as the items of all N events in one array, and N + 1 offsets: the items of event i are
`offsets[i]:offsets[i + 1]`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Integers = NDArray[Any]
Booleans = NDArray[np.bool_]

_CACHE_LINE_BYTES = 64
_HUGE_PAGE_BYTES = 2**21


def to_float64(values: Any) -> Floats:
    """Return `values` as a contiguous float64 array, with NaN for missing values."""
    if hasattr(values, "layout"):
        values = values.to_numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    # numba compiles a kernel again for each set of array flags, so all inputs get the same.
    return np.require(values, np.float64, ["C", "W", "A", "E"])


def _extract_components(vectors: Any, components: tuple[str, ...], argument_name: str) -> Floats:
    """Return the `components` of N vectors as an array of shape (N, len(components))."""
    if getattr(vectors, "fields", None) or hasattr(vectors, "azimuthal"):
        if not hasattr(vectors, "azimuthal"):
            import vector

            vectors = vector.Array(vectors)
        if not hasattr(vectors, components[0]):
            raise ValueError(f"{argument_name} must be four-vectors, but it has neither an energy nor a mass field")
        vectors = np.stack([np.atleast_1d(to_float64(getattr(vectors, name))) for name in components], axis=-1)
    array = to_float64(vectors)
    if array.size == 0 and array.ndim == 1:
        return array.reshape(0, len(components))
    if array.ndim != 2 or array.shape[1] != len(components):
        raise ValueError(
            f"{argument_name} must have shape (N, {len(components)}) or be N vectors, but its shape is {array.shape}"
        )
    return array


def to_four_momenta(vectors: Any, argument_name: str) -> Floats:
    """Return (E, px, py, pz) with shape (N, 4). Errors name the input as `argument_name`."""
    return _extract_components(vectors, ("t", "x", "y", "z"), argument_name)


def to_transverse_momenta(vectors: Any, argument_name: str) -> Floats:
    """Return (px, py) with shape (N, 2). Errors name the input as `argument_name`."""
    return _extract_components(vectors, ("x", "y"), argument_name)


def flatten_lists(lists: Any, argument_name: str) -> tuple[Any, Integers]:
    """Return the items and the offsets of an awkward array of lists, or of a numpy array (N, items, ...)."""
    if hasattr(lists, "layout"):
        import awkward as ak

        counts = ak.to_numpy(ak.fill_none(ak.num(lists, axis=1), 0))
        items = ak.flatten(lists, axis=1)
    elif np.ndim(lists) < 2:
        raise ValueError(f"{argument_name} must hold a list for each event, but its shape is {np.shape(lists)}")
    else:
        counts = np.full(len(lists), lists.shape[1])
        items = lists.reshape(-1, *lists.shape[2:])
    return items, compute_offsets(counts)


def compute_offsets(counts: Integers) -> Integers:
    """Return the N + 1 offsets of N lists with `counts` items."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def get_event_indices(offsets: Integers) -> Integers:
    """Return the event index of each item."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def normalize_index(index: Any, length: int) -> Integers | slice:
    """Convert any numpy index into `length` rows to a slice or a 1-D integer array. An integer selects one row."""
    if isinstance(index, slice) or (isinstance(index, np.ndarray) and index.ndim == 1 and index.dtype.kind in "iu"):
        return index
    return np.ravel(np.arange(length)[index])


def take_lists(offsets: Integers, rows: Integers | slice) -> tuple[Integers, Integers]:
    """Return the item indices of the events `rows`, and the offsets of those events' lists after selection."""
    starts = offsets[:-1][rows]
    counts = offsets[1:][rows] - starts
    new_offsets = compute_offsets(counts)
    item_indices = np.repeat(starts - new_offsets[:-1], counts) + np.arange(new_offsets[-1])
    return item_indices, new_offsets


def to_event_values(values: Any, event_count: int, argument_name: str) -> Floats:
    """Return `values` with shape (1,), for a value that all events share, or (event_count,)."""
    array = np.atleast_1d(to_float64(values))
    if array.shape not in ((1,), (event_count,)):
        raise ValueError(f"{argument_name} must be one number or {event_count}, but its shape is {array.shape}")
    return array


def check_equal_lengths(arrays: Mapping[str, Floats]) -> None:
    """Raise ValueError unless all `arrays`, which are keyed by argument name, have the same length."""
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the inputs must describe the same events, but their lengths are {lengths}")


def allocate_aligned(size: int, dtype: type = np.float64) -> Floats:
    """Return an uninitialised array that starts on a cache line or, above 4 MiB, lies wholly in huge pages."""
    byte_count = size * np.dtype(dtype).itemsize
    alignment = _HUGE_PAGE_BYTES if byte_count > 2 * _HUGE_PAGE_BYTES else _CACHE_LINE_BYTES
    padded = np.empty(byte_count + 2 * alignment, np.uint8)
    start = -padded.ctypes.data % alignment
    return padded[start : start + byte_count].view(dtype)


def copy_aligned(array: Floats) -> Floats:
    """Return a copy of `array` in memory from `allocate_aligned`."""
    copy = allocate_aligned(array.size, array.dtype.type).reshape(array.shape)
    copy[...] = array
    return copy
