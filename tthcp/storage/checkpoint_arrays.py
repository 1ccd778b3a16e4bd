"""Store arrays of different lengths as one block of a table, with a row for each array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

# The arrays of a checkpoint that relate its candidates to the rows of the event tables.
REGION_INDEX = "region_index"  # 0 for the signal region, and -1 for a candidate that is in no event table
NOMINAL_INDEX = "nominal_index"  # the nominal candidate that a shifted one equals, or -1 if the shift moved it


def encode_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """Return the block that holds the one-dimensional numeric `arrays`."""
    return {
        "name": np.array(list(arrays), object),
        "dtype": np.array([values.dtype.str for values in arrays.values()], object),
        "content": [values.tobytes() for values in arrays.values()],
    }


def decode_arrays(block: Mapping[str, Any]) -> Arrays:
    """Invert `encode_arrays`. The arrays are read-only."""
    rows = zip(block["name"], block["dtype"], block["content"], strict=True)
    return {name: np.frombuffer(content, dtype) for name, dtype, content in rows}
