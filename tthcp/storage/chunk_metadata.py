"""What an event table stores of its chunk beside the columns, so that it is a complete checkpoint."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

RECORD_DTYPE = np.dtype([("key", "<u8"), ("run", "<u4"), ("luminosityBlock", "<u4"), ("event", "<u8")])

type Records = NDArray[np.void]


@dataclass(frozen=True, eq=False)
class ChunkRecords:
    """The records of one chunk's hash-sampled events, and of the events in its nominal tables."""

    sampled: Records
    selected: Records


@dataclass(frozen=True)
class Cutflow:
    """The events that pass each cut. Cutflows of different chunks add up.

    Attributes:
        steps: For each step, in order: the number of events, the sum of their weights, and that of their squares.
        diagnostic_counts: The number of objects outside a correction's range, of non-finite events, and the like.
    """

    steps: Mapping[str, tuple[int, float, float]]
    diagnostic_counts: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: Cutflow) -> Cutflow:
        steps = {}
        for step, (event_count, weight_sum, squared_sum) in self.steps.items():
            other_count, other_weight_sum, other_squared_sum = other.steps[step]
            steps[step] = (event_count + other_count, weight_sum + other_weight_sum, squared_sum + other_squared_sum)
        return Cutflow(steps, Counter(self.diagnostic_counts) + Counter(other.diagnostic_counts))
