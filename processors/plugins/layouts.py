"""Select and replace parts of NanoEvents without reading a branch. awkward's own operations read some."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import awkward as ak
import numpy as np

from configs.errors import UserError
from reco.arrays import Floats, Integers, compute_offsets, get_event_indices

type Layout = Any  # an `ak.contents.Content`


def resolve_indices(layout: Layout, indices: Integers) -> tuple[Layout, Integers]:
    """Return the content of an indexed or masked `layout`, and the positions in it of `indices`, or −1 for None."""
    while layout.is_indexed or layout.is_option:
        if not layout.is_indexed:
            layout = layout.to_IndexedOptionArray64()
        indices = np.where(indices < 0, -1, np.asarray(layout.index)[indices])
        layout = layout.content
    return layout, indices


def locate_objects(collection: Layout, rows: Integers) -> tuple[Layout, Integers, Integers]:
    """Return the content of a list `collection`, the positions in it of the objects of `rows`, and their offsets."""
    lists, rows = resolve_indices(collection, rows)
    starts = np.asarray(lists.starts)[rows]
    offsets = compute_offsets(np.asarray(lists.stops)[rows] - starts)
    event_index = get_event_indices(offsets)
    content, positions = resolve_indices(lists.content, np.arange(offsets[-1]) + (starts - offsets[:-1])[event_index])
    # An object that an override of `process` has masked is absent, as it is for the selection.
    is_present = positions >= 0
    return content, positions[is_present], compute_offsets(np.bincount(event_index[is_present], minlength=len(rows)))


def remove_invalid_behaviour(collection: Layout, behavior: Mapping[Any, Any] | None) -> Layout:
    """Return `collection`, without its coffea class if it lacks a field that the class requires.

    Otherwise a file that has `PV_npvs` but no `PV_x` could not give `events.PV.npvs`.
    """
    if collection.is_record:
        try:
            ak.Array(collection, behavior=behavior)
        except ValueError:
            return collection.with_parameter("__record__", "NanoCollection")
    elif collection.fields:
        return collection.copy(content=remove_invalid_behaviour(collection.content, behavior))
    return collection


def take_lazily(layout: Layout, indices: Integers) -> Layout:
    """Return the entries `indices` of `layout`."""
    return ak.contents.IndexedArray.simplified(ak.index.Index64(indices), layout)


def take_fields(record: Layout, indices: Integers) -> dict[str, Layout]:
    """Return the entries `indices` of each field of `record`."""
    return {name: take_lazily(content, indices) for name, content in zip(record.fields, record.contents, strict=True)}


def build_record(fields: Mapping[str, Layout | Floats], length: int, parameters: Mapping[str, Any]) -> Layout:
    """Return a record of `fields`. Numpy arrays are copied, so that a plugin can't change the analysis's own."""
    contents = [
        ak.contents.NumpyArray(values.copy()) if isinstance(values, np.ndarray) else values
        for values in fields.values()
    ]
    return ak.contents.RecordArray(contents, list(fields), length, parameters=dict(parameters))


def build_lists(offsets: Integers, content: Layout) -> Layout:
    """Return `content` as one list for each event."""
    return ak.contents.ListOffsetArray(ak.index.Index64(offsets), content)


def build_virtual_array(form: Any, length: int, generate: Callable[[], Floats]) -> Layout:
    """Return an array of the awkward `form` whose buffers come from calling `generate` on first use."""
    return ak.from_buffers(form, length, defaultdict(lambda: generate), highlevel=False)


def forbid_access(layout: Layout, message: str) -> Layout:
    """Return an array like `layout` that raises `UserError(message)` when its values are used."""

    def raise_error() -> NoReturn:
        raise UserError(message)

    return build_virtual_array(layout.form, layout.length, raise_error)
