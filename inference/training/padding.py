"""Batches of a fixed shape, gathered on the device.

`torch.vmap` and CUDA graphs need fixed shapes, and on a CPU each new shape of a bfloat16 product compiles a kernel.
A batch is padded with copies of its shard's first event, whose weights are set to 0. The last event is always such a
copy, and also owns the assignment rows that pad the batch.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from inference.training.tensor_batches import TensorBatch
from reco.arrays import Integers

_PADDING_INDEX = -1
_EVENT_MULTIPLE = 8
_ROW_MULTIPLE = 128
_ROW_COUNT_SIGMAS = 5  # `PaddedSource.estimate_max_rows` is this many standard deviations above the mean

type TensorsByName = Mapping[str, Tensor]


def _round_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)


def build_index_table(orders: Sequence[Integers], batch_size: int) -> Integers:
    """Split each network's event indices into equally many batches, of nearly equal size and at most `batch_size`.

    Returns:
        The indices with shape (steps, networks, padded batch size). Padding is −1.
    """
    max_count = max(len(order) for order in orders)
    step_count = math.ceil(max_count / batch_size)
    width = _round_up(math.ceil(max_count / max(step_count, 1)) + 1, _EVENT_MULTIPLE)
    table = np.full((len(orders), width * step_count), _PADDING_INDEX)
    for row, order in zip(table, orders, strict=True):
        row[: len(order)] = order
    return np.ascontiguousarray(table.reshape(len(orders), width, step_count).transpose(2, 0, 1))


class PaddedBatch(TensorBatch):
    """One network's part of what `PaddedSource.gather_batches` returns. It has no event numbers or offsets."""

    @classmethod
    def from_tensors(cls, event_tensors: TensorsByName, assignment_tensors: TensorsByName) -> PaddedBatch:
        """Return the batch of these tensors."""
        return cls(np.zeros(0, np.uint64), event_tensors, assignment_tensors)

    def __len__(self) -> int:
        return len(next(iter(self.event_tensors.values())))

    @property
    def event_index(self) -> Tensor:
        return self["event_index"]

    @property
    def first_rows(self) -> Tensor:
        return self["first_rows"]


def _gather_rows(tensors: TensorsByName, indices: Tensor) -> dict[str, Tensor]:
    flat_indices = indices.flatten()
    return {name: values.index_select(0, flat_indices).unflatten(0, indices.shape) for name, values in tensors.items()}


class PaddedSource:
    """The events of one shard, from which padded batches are gathered.

    Args:
        shard: The labelled events, on the device.
        weight_names: The event tensors in which the loss is linear.
    """

    def __init__(self, shard: TensorBatch, weight_names: Sequence[str]) -> None:
        self.shard = shard
        self._weight_names = weight_names
        self._row_counts = np.diff(shard.offsets)
        self._device_row_counts = shard.to_tensor(self._row_counts)

    def count_rows(self, table: Integers) -> Integers:
        """Return the padded number of assignment rows that each step of an index table needs."""
        if not self.shard.assignment_tensors:
            return np.zeros(len(table), np.int64)
        row_counts = self._row_counts[table.clip(min=0)].sum(axis=2).max(axis=1)
        return _ROW_MULTIPLE * -(-row_counts // _ROW_MULTIPLE)

    def estimate_max_rows(self, table: Integers) -> int:
        """Return a number of assignment rows that suffices for `table`, and almost surely for any of its shape."""
        if not self.shard.assignment_tensors:
            return 0
        width = table.shape[2]
        bound = width * self._row_counts.mean() + _ROW_COUNT_SIGMAS * math.sqrt(width) * self._row_counts.std()
        return max(_round_up(bound, _ROW_MULTIPLE), int(self.count_rows(table).max()))

    def gather_batches(self, indices: Tensor, row_count: int) -> tuple[TensorsByName, TensorsByName]:
        """Return the event tensors and the assignment tensors of one step, each with a leading axis of networks.

        The weights are scaled so that a mean over the padded batch equals the mean over its events.

        Args:
            indices: One step of an index table, with shape (networks, padded batch size).
            row_count: The padded number of assignment rows.
        """
        is_event = indices != _PADDING_INDEX
        indices = indices.clamp(min=0)
        factors = is_event * (indices.shape[1] / is_event.sum(dim=1, keepdim=True).clamp(min=1))
        event_tensors = _gather_rows(self.shard.event_tensors, indices)
        for name in self._weight_names:
            weights = event_tensors[name]
            event_tensors[name] = weights * factors.view(*factors.shape, *[1] * (weights.ndim - 2))
        if not self.shard.assignment_tensors:
            return event_tensors, {}

        row_counts = self._device_row_counts[indices]
        first_rows = row_counts.cumsum(dim=1) - row_counts
        rows = torch.arange(row_count, device=indices.device).repeat(len(indices), 1)
        event_index = torch.searchsorted(first_rows, rows, right=True) - 1
        source_rows = rows + (self.shard.first_rows[indices] - first_rows).gather(1, event_index)
        assignment_tensors = _gather_rows(
            self.shard.assignment_tensors, source_rows.clamp(max=self.shard.offsets[-1] - 1)
        )
        return event_tensors | {"first_rows": first_rows}, assignment_tensors | {"event_index": event_index}
