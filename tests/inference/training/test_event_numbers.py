"""Which event numbers can seed the folds."""

import numpy as np
import pytest

from inference.training.event_numbers import describe_degeneracy
from reco import identity

NUMBERS = np.arange(5000)


@pytest.mark.parametrize(
    "chunks",
    [[], [NUMBERS[:0]], [NUMBERS[:3]], [NUMBERS[:30]], [NUMBERS], [NUMBERS * 1024], [NUMBERS[:150]] * 100],
    ids=["no_chunks", "empty", "three", "thirty", "distinct", "multiples", "restarting_in_each_file"],
)
@pytest.mark.parametrize("fold_count", [2, 5, 100])
def test_usable_numbers_are_accepted(chunks, fold_count):
    assert describe_degeneracy(chunks, fold_count=fold_count) is None


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([0 * NUMBERS], "5,000 events have in effect only 1 distinct"),
        ([NUMBERS % 10], "only 10 distinct"),
        (np.array_split(NUMBERS % 10, 2500), "only 10 distinct"),
        ([NUMBERS, 0 * NUMBERS], "only 4 distinct"),
        ([NUMBERS[identity.fold_of(NUMBERS, 5) == 3]], "100% of"),
    ],
    ids=["constant", "ten_values", "small_chunks", "one_constant_file", "distinct_in_one_fold"],
)
def test_degenerate_numbers_are_described(chunks, expected):
    assert expected in describe_degeneracy(chunks, fold_count=5)
