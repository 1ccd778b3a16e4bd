"""Training tensors in shards on disk."""

import numpy as np

from tests.inference.gaussian_problem import MLP_OPTIONS, create_tasks, generate_classes


def read_sorted_rows(directory, shard_count):
    shards = create_tasks(directory, MLP_OPTIONS, generate_classes(500), shard_count=shard_count)[0].shards
    batches = [shards.read_shard(index) for index in range(shard_count)]
    assert all(len(batch) > 0.5 * 1000 / shard_count for batch in batches)
    rows = np.concatenate([np.c_[batch.event_numbers, batch["features"], batch["weights"]] for batch in batches])
    return rows[np.lexsort(rows.T)]


def test_shard_count_does_not_change_content(tmp_path):
    np.testing.assert_array_equal(read_sorted_rows(tmp_path / "four", 4), read_sorted_rows(tmp_path / "single", 1))
