"""Derive random numbers and k-fold indices from event numbers, so that they depend on no chunk or worker."""

import numpy as np

from reco.arrays import Floats, Integers


def _hash_splitmix64(x: Integers) -> Integers:
    """Apply the SplitMix64 output function. Stored calibrations depend on it, through their folds."""
    x = np.atleast_1d(x).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def fold_of(event: Integers, folds: int) -> Integers:
    """Assign events to the folds of a k-fold split by a hash of their numbers.

    Args:
        event: The event numbers, of shape (N,).
        folds: The number of folds.

    Returns:
        Each event's fold index in [0, `folds`), of shape (N,).
    """
    return (_hash_splitmix64(event) % np.uint64(folds)).astype(np.int64)


def draw_uniform(event: Integers, *counters: Integers | int) -> Floats:
    """Return uniform numbers in (0, 1), independent for each `event` and tuple of `counters`, which broadcast."""
    state = _hash_splitmix64(event)
    for counter in counters:
        state = _hash_splitmix64(state ^ np.asarray(counter).astype(np.uint64))
    return ((state >> np.uint64(12)) + 0.5) * 2.0**-52
