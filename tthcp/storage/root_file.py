"""Write TH1D histograms with their variances.

A datacard can need tens of thousands, and uproot takes a millisecond to serialise each. So uproot serialises one
histogram of each size, and the others are copies of it with their own content filled in.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import uproot
from uproot.writing.identify import to_TAxis, to_TH1x

from reco.arrays import Floats
from tthcp.storage.root_directories import append_objects, encode_string

_NAME_MARKER = "~"
_NAME_COUNT = 3  # the histogram's name and title, and its axis's title


@dataclass(frozen=True)
class RegularHistogram:
    """Equal bins from `low` to `high`, with empty flow bins."""

    values: Floats
    variances: Floats
    low: float
    high: float


class PersistentBuffer(io.BytesIO):
    """An in-memory file for `uproot.recreate`."""

    def close(self) -> None:
        """Stay readable after uproot has closed the file."""


def _build_marked_histogram(name_size: int, bin_count: int) -> tuple[Any, list[Floats]]:
    """Return a TH1D whose variable parts hold markers, and those of its numeric parts in the order of `_list_parts`."""
    markers = np.pi + np.arange(7 + 2 * bin_count, dtype=np.float64)
    limits, entries, sums, values, variances = np.split(markers, np.cumsum([2, 1, 4, bin_count]))
    name = _NAME_MARKER * name_size
    histogram = to_TH1x(
        fName=name,
        fTitle=name,
        data=np.pad(values, 1).astype(">f8"),
        fEntries=entries[0],
        fTsumw=sums[0],
        fTsumw2=sums[1],
        fTsumwx=sums[2],
        fTsumwx2=sums[3],
        fSumw2=np.pad(variances, 1).astype(">f8"),
        fXaxis=to_TAxis("xaxis", name, bin_count, *limits),
    )
    return histogram, [limits, np.r_[entries, sums], values, variances]


def _list_parts(histogram: RegularHistogram) -> list[Floats]:
    """Return the axis limits, the entry count with the four weighted sums, the values and the variances."""
    values = histogram.values
    centres = histogram.low + (np.arange(len(values)) + 0.5) * (histogram.high - histogram.low) / len(values)
    weight_sum = values.sum()
    squared_weight_sum = histogram.variances.sum()
    entry_count = weight_sum**2 / squared_weight_sum if squared_weight_sum else 0.0
    statistics = np.array([entry_count, weight_sum, squared_weight_sum, values @ centres, values @ centres**2])
    return [np.array([histogram.low, histogram.high]), statistics, values, histogram.variances]


@dataclass(frozen=True)
class _Layout:
    """A serialised TH1D, and the offsets in it of its names and of the arrays of `_list_parts`."""

    content: bytes
    name_offsets: list[int]
    part_offsets: list[int]


@lru_cache(maxsize=1024)
def _get_layout(name_size: int, bin_count: int) -> _Layout:
    histogram, parts = _build_marked_histogram(name_size, bin_count)
    content = histogram.serialize()
    marked_name = encode_string(_NAME_MARKER * name_size)
    name_offsets = []
    end = 0
    for _ in range(_NAME_COUNT):
        end = content.index(marked_name, end) + len(marked_name)
        name_offsets.append(end - name_size)
    return _Layout(content, name_offsets, [content.index(part.astype(">f8").tobytes()) for part in parts])


def _serialise_histogram(name: str, histogram: RegularHistogram) -> bytes:
    encoded_name = name.encode()
    layout = _get_layout(len(encoded_name), len(histogram.values))
    content = bytearray(layout.content)
    for offset in layout.name_offsets:
        content[offset : offset + len(encoded_name)] = encoded_name
    for offset, part in zip(layout.part_offsets, _list_parts(histogram), strict=True):
        content[offset : offset + 8 * len(part)] = part.astype(">f8").tobytes()
    return bytes(content)


def _create_empty_file() -> bytes:
    """Return a ROOT file that has the streamer information of TH1D, and no entries."""
    buffer = PersistentBuffer()
    with uproot.recreate(buffer, compression=None) as file:
        file["histogram"] = _build_marked_histogram(1, 1)[0]
        del file["histogram"]
    return buffer.getvalue()


def encode_histograms(histograms: Mapping[str, RegularHistogram]) -> bytes:
    """Return a ROOT file that holds each histogram at the path of its key."""
    objects = (
        (path, _serialise_histogram(path.rpartition("/")[2], histogram)) for path, histogram in histograms.items()
    )
    return append_objects(_create_empty_file(), "TH1D", objects)


def set_branch_titles(file: Any, tree: Any, titles: Mapping[str, str]) -> None:
    """Set the `titles` of the branches of a new `tree` in uproot's writable `file`. uproot has no option for that."""
    for description in tree._cascading._branch_data:
        # The entry of a collection has no name.
        if title := titles.get(description.get("fName", "")):
            description["fTitle"] = title
    tree._cascading._relocate(file.file, file.file.sink)
