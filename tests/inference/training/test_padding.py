"""Index tables and padded batches, against plain indexing."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from inference.training.padding import PaddedSource, build_index_table
from inference.training.tensor_batches import TensorBatch
from reco.arrays import compute_offsets


@given(st.lists(st.integers(0, 300), min_size=1, max_size=4), st.integers(1, 70))
def test_index_table_holds_each_event_once(event_counts, batch_size):
    table = build_index_table([np.arange(count) for count in event_counts], batch_size)
    assert (table[:, :, -1] == -1).all()
    for indices, count in zip(table.transpose(1, 0, 2), event_counts, strict=True):
        np.testing.assert_array_equal(np.sort(indices[indices >= 0]), np.arange(count))
        sizes = (indices >= 0).sum(axis=1)
        assert all(sizes.max() - 1 <= size <= batch_size for size in sizes)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=60), st.integers(1, 20))
def test_padded_batch_has_rows_of_its_events(row_counts, batch_size):
    offsets = compute_offsets(np.array(row_counts))
    events = np.arange(len(row_counts))
    shard = TensorBatch(
        events, {"weight": torch.arange(len(events)) + 1.0}, {"row": torch.arange(offsets[-1])}, offsets
    )
    source = PaddedSource(shard, ["weight"])
    table = build_index_table([events[::-1]], batch_size)
    for indices, row_count in zip(table, source.count_rows(table), strict=True):
        event_tensors, assignment_tensors = source.gather_batches(torch.from_numpy(indices), row_count)
        expected = shard.take_events(indices[indices >= 0])
        is_real = assignment_tensors["event_index"] < len(expected)
        assert torch.equal(assignment_tensors["row"][is_real], expected["row"])
        assert torch.equal(assignment_tensors["event_index"][is_real], expected.event_index)
        assert len(assignment_tensors["event_index"].unique()) == indices.size
        torch.testing.assert_close(event_tensors["weight"].mean(), expected["weight"].mean())
