"""The list of certified luminosity blocks of collision data, evaluated by coffea's `LumiMask`."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from configs import documents
from configs.errors import UserError
from reco.arrays import Booleans, Integers

# `LumiMask` stores `first - 1` as uint32, which wraps for block 0. So ranges and blocks are both shifted up by 1.
_BLOCK_SHIFT = 1
_MAX_UINT32 = 2**32 - 1


def _normalize_ranges(ranges: Iterable[tuple[Any, Any]]) -> list[list[int]]:
    """Return the inclusive `ranges` shifted, sorted and merged, since `LumiMask` does a binary search on them."""
    merged: list[list[int]] = []
    for first, last in sorted((int(first), int(last)) for first, last in ranges):
        if not 0 <= first < _MAX_UINT32:
            raise ValueError(f"luminosity block {first} is out of range")
        shifted_first = first + _BLOCK_SHIFT
        shifted_last = min(last + _BLOCK_SHIFT, _MAX_UINT32)
        if merged and shifted_first <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], shifted_last)
        elif shifted_first <= shifted_last:
            merged.append([shifted_first, shifted_last])
    return merged


@lru_cache(maxsize=16)
def _build_lumi_mask(ranges_json: bytes) -> Any:
    # This import compiles numba kernels, which a worker that processes only simulation must not wait for.
    from coffea.lumi_tools import LumiMask

    return LumiMask(f"data:application/json;base64,{base64.b64encode(ranges_json).decode()}")


@dataclass(frozen=True)
class CertifiedBlocks:
    """The content of a certified-luminosity JSON, which can be pickled to workers that cannot read the file."""

    ranges_json: bytes

    @classmethod
    def from_file(cls, path: Path) -> CertifiedBlocks:
        """Load the list at `path`. Its ranges may overlap, and be in any order.

        Raises:
            UserError: The file is unreadable, or does not map runs to ranges.
        """
        document = documents.read_document(path)
        error = UserError(f"{path} must map each run to its certified ranges of luminosity blocks.")
        try:
            ranges_by_run = {int(np.uint32(int(run))): _normalize_ranges(ranges) for run, ranges in document.items()}
        except AttributeError, TypeError, ValueError, OverflowError:
            raise error from None
        if not any(ranges_by_run.values()):
            raise error
        return cls(json.dumps(ranges_by_run).encode())

    def is_certified(self, run: Integers, block: Integers) -> Booleans:
        """Return whether each pair of `run` and luminosity `block` is in the list."""
        shifted_block = block.astype(np.uint32) + np.uint32(_BLOCK_SHIFT)
        return _build_lumi_mask(self.ranges_json)(run.astype(np.uint32), shifted_block)
