"""Indexing of `Batch` and `Assignments`, against Python lists."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.features import Batch
from reco.partons import Assignments


def build_batch(assignment_lists):
    offsets = np.cumsum([0, *map(len, assignment_lists)])
    values = np.array([value for values in assignment_lists for value in values], float)
    return Batch({"event": np.arange(len(assignment_lists))}, Assignments(offsets, {"value": values}))


def list_assignments(assignments):
    assert assignments.offsets[0] == 0
    assert assignments.offsets[-1] == len(assignments.columns["value"])
    bounds = zip(assignments.offsets[:-1], assignments.offsets[1:], strict=True)
    return [assignments.columns["value"][start:stop].tolist() for start, stop in bounds]


def build_index_strategy(event_count):
    """Return a strategy for an index together with the event indices that it selects."""
    events = list(range(event_count))
    integers = st.integers(-event_count, event_count - 1) if event_count else st.nothing()
    lists = st.lists(integers, max_size=8) if event_count else st.just([])
    masks = st.lists(st.booleans(), min_size=event_count, max_size=event_count)
    indices = st.one_of(
        st.slices(event_count + 2).map(lambda index: (index, events[index])),
        integers.map(lambda index: (index, [events[index]])),
        lists.map(lambda index: (index, [events[entry] for entry in index])),
        lists.map(lambda index: (np.array(index, np.int8), [events[entry] for entry in index])),
        masks.map(lambda mask: (mask, [event for event in events if mask[event]])),
        masks.map(lambda mask: (np.array(mask, bool), [event for event in events if mask[event]])),
        st.just((Ellipsis, events)),
    )
    return indices | indices.map(lambda pair: ((pair[0],), pair[1]))


@settings(max_examples=300)
@given(st.lists(st.lists(st.integers(0, 999), max_size=3), max_size=7), st.data())
def test_index_selects_each_event_with_its_assignments(assignment_lists, data):
    batch = build_batch(assignment_lists)
    index, expected_events = data.draw(build_index_strategy(len(batch)))
    expected_assignments = [assignment_lists[event] for event in expected_events]
    assert batch[index].columns["event"].tolist() == expected_events
    assert list_assignments(batch[index].assignments) == expected_assignments
    assert list_assignments(batch.assignments[index]) == expected_assignments


@pytest.mark.parametrize("index", [2, -3, [0, 2], np.array([2]), np.array([-3]), [True], 0.5])
def test_invalid_index_raises_index_error(index):
    batch = build_batch([[1], [2, 3]])
    for container in (batch, batch.assignments):
        with pytest.raises(IndexError):
            container[index]
