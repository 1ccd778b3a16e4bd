"""Locate the branches of a file in an awkward array, and convert them to flat numpy arrays.

awkward is imported on first use, since every command imports this module.
"""

from typing import Any, NamedTuple

import numpy as np

from reco.arrays import Floats, Integers

# An index into a record array: a field, or a collection and one of its members.
type FieldPath = str | tuple[str, str]


class FlatArray(NamedTuple):
    """The values of all events, and the offsets of each event's list. `offsets` is None for one value per event."""

    values: Floats
    offsets: Integers | None


def _get_record_form(events: Any) -> Any:
    form = events.form if hasattr(events, "npartitions") else events.layout.form
    while not form.is_record:
        form = form.content
    return form


def get_list_title(events: Any, path: FieldPath) -> str:
    """Return the title that NanoEvents keep of the list branch at `path`, which is in no collection, or else ""."""
    form = _get_record_form(events).content(path) if isinstance(path, str) else None
    while form is not None:
        if title := form.parameter("__doc__"):
            return str(title)
        form = None if form.is_record else getattr(form, "content", None)
    return ""


def map_branch_paths(events: Any) -> dict[str, FieldPath]:
    """Return the path in `events` of each branch name, whether or not a coffea schema has grouped the branches."""
    paths: dict[str, FieldPath] = {}
    # `events[name]` would raise for a collection that lacks a coordinate, as `PV` does if a skim keeps only `PV_npvs`.
    form = _get_record_form(events)
    for name, content in zip(form.fields, form.contents, strict=True):
        members = content.fields
        if not members:
            paths[name.rpartition("/")[2]] = name
        for member in members:
            paths[f"{name}_{member}"] = (name, member)  # NanoAOD
            paths[f"{name}.{member}"] = (name, member)  # Delphes
    return paths


def _get_flat_buffers(layout: Any) -> FlatArray | None:
    """Return the buffers of an awkward `layout` if they already are those of a `FlatArray`."""
    import awkward as ak

    offsets = None
    if type(layout) is ak.contents.ListOffsetArray:
        offsets = layout.offsets.data
        layout = layout.content
    if type(layout) is not ak.contents.NumpyArray or type(layout.data) is not np.ndarray or layout.data.ndim != 1:
        return None
    if offsets is None:
        return FlatArray(layout.data, None)
    is_packed = type(offsets) is np.ndarray and offsets[0] == 0 and offsets[-1] == len(layout.data)
    return FlatArray(layout.data, offsets) if is_packed and offsets.dtype == np.int64 else None


def flatten_branch(branch: Any) -> FlatArray:
    """Convert an awkward array of numbers, or of lists of numbers, to numpy. Values that are None are dropped."""
    import awkward as ak

    if (flat_array := _get_flat_buffers(getattr(branch, "layout", branch))) is not None:
        return flat_array
    layout = ak.to_layout(ak.materialize(branch))
    if not (layout.is_numpy or (layout.is_list and layout.content.is_numpy)):
        # Filtering and masking give indexed and option types. A masked object is absent.
        layout = ak.to_packed(ak.drop_none(layout), highlevel=False)
    if layout.purelist_depth == 1:
        return FlatArray(ak.to_numpy(layout, allow_missing=False), None)
    lists = layout.to_ListOffsetArray64(True)
    offsets = np.asarray(lists.offsets)
    return FlatArray(ak.to_numpy(lists.content, allow_missing=False)[: offsets[-1]], offsets)
