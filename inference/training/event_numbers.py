"""Check that event numbers can seed the folds, the validation split, subsampling and a flow's draws."""

from collections.abc import Iterable

import numpy as np

from reco import identity
from reco.arrays import Integers

# With fewer effective numbers, a fold's fraction of a sample fluctuates by more than 5 percentage points.
MIN_EFFECTIVE_NUMBERS = 100
# A sample too small for that minimum may repeat each number this many times on average.
MAX_MEAN_REPEATS = 4
MAX_FOLD_FRACTION_ERROR = 0.2
_MIN_SIGNIFICANCE = 6  # in standard deviations, so that a small sample is not refused by chance
_HASH_BUCKET_COUNT = 2**14


def describe_degeneracy(chunks: Iterable[Integers], *, fold_count: int | None = None) -> str | None:
    """Return why one sample's event numbers are unusable as random seeds, or None if they are usable.

    Numbers that restart in each file are usable. Memory does not grow with the sample.

    Args:
        chunks: The sample's event numbers, in any number of arrays.
        fold_count: If given, the numbers must also divide the sample evenly into this many folds.
    """
    bucket_sizes = np.zeros(_HASH_BUCKET_COUNT)
    fold_sizes = np.zeros(fold_count or 1)
    for numbers in chunks:
        for sizes in (bucket_sizes, fold_sizes):
            sizes += np.bincount(identity.fold_of(numbers, len(sizes)), minlength=len(sizes))
    event_count = int(bucket_sizes.sum())
    if not event_count:
        return None
    # Kish's effective count also detects one number that only a part of the sample shares.
    effective_count = event_count**2 / (bucket_sizes @ bucket_sizes)
    if effective_count < min(MIN_EFFECTIVE_NUMBERS, event_count / MAX_MEAN_REPEATS):
        return f"{event_count:,} events have in effect only {effective_count:.0f} distinct event number(s)"
    expected_fraction = 1 / len(fold_sizes)
    fraction_errors = np.abs(fold_sizes / event_count - expected_fraction)
    standard_error = np.sqrt(expected_fraction * (1 - expected_fraction) / event_count)
    if fraction_errors.max() > max(MAX_FOLD_FRACTION_ERROR, _MIN_SIGNIFICANCE * standard_error):
        fraction = fold_sizes[fraction_errors.argmax()] / event_count
        return f"event numbers put {fraction:.0%} of {event_count:,} events in one of {len(fold_sizes)} folds"
    return None
