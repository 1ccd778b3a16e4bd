"""Views of some of a chunk's events."""

from typing import Any

import awkward as ak

from processors.events.branches import FlatArray
from processors.events.objects import EventView
from reco.arrays import Integers, take_lists


def take_branch(branch: FlatArray, rows: Integers) -> FlatArray:
    """Return the entries `rows` of `branch`."""
    if branch.offsets is None:
        return FlatArray(branch.values[rows], None)
    indices, offsets = take_lists(branch.offsets, rows)
    return FlatArray(branch.values[indices], offsets)


def to_awkward(branch: FlatArray) -> Any:
    """Return `branch` as an awkward array, without a copy."""
    content = ak.contents.NumpyArray(branch.values)
    if branch.offsets is None:
        return ak.Array(content)
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(branch.offsets), content))


def take_events(events: EventView, rows: Integers) -> EventView:
    """Return a view of the events `rows`, which are renumbered from 0."""
    return EventView(
        lambda name: to_awkward(take_branch(events.read_branch(name), rows)),
        len(rows),
        events.branch_mapping,
        events.metadata,
        load_nano_events=lambda: events.nano_events[rows],
    )
