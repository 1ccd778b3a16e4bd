"""Events as tensors, in memory or in shards on disk."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reco import identity
from reco.arrays import Floats, Integers, compute_offsets, get_event_indices, take_lists
from tthcp.storage.directory import OutputDirectory, is_remote

_SHARD_STREAM = 101  # keeps the choice of shard independent of other random numbers seeded by the event number
_EVENT_PREFIX = "events."
_ASSIGNMENT_PREFIX = "assignments."


@dataclass(frozen=True)
class TensorBatch:
    """The named tensors that a network takes for a set of events. Indexing by a name gives that tensor.

    Attributes:
        event_numbers: The number of each event, which seeds its fold.
        event_tensors: Tensors with one row for each event.
        assignment_tensors: Tensors with one row for each jet assignment.
        offsets: The first assignment row of each event, followed by the number of rows.
    """

    event_numbers: Integers
    event_tensors: Mapping[str, Tensor]
    assignment_tensors: Mapping[str, Tensor] = field(default_factory=dict)
    offsets: Integers = field(default_factory=lambda: np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self.event_numbers)

    def __getitem__(self, name: str) -> Tensor:
        return self.event_tensors[name] if name in self.event_tensors else self.assignment_tensors[name]

    @property
    def device(self) -> torch.device:
        """The device of the tensors."""
        return next(iter((self.event_tensors or self.assignment_tensors).values())).device

    @cached_property
    def event_index(self) -> Tensor:
        """The index of the event to which each assignment row belongs."""
        return self.to_tensor(get_event_indices(self.offsets))

    @cached_property
    def first_rows(self) -> Tensor:
        """The first assignment row of each event."""
        return self.to_tensor(self.offsets[:-1])

    def to_tensor(self, array: Floats) -> Tensor:
        """Return `array` as a tensor on `device`."""
        return torch.from_numpy(array).to(self.device)

    def add_event_tensors(self, **tensors: Tensor) -> TensorBatch:
        """Return a copy that also has these tensors, each with one row for each event."""
        return replace(self, event_tensors={**self.event_tensors, **tensors})

    def _select_rows(self, tensors: Mapping[str, Tensor], rows: Integers) -> dict[str, Tensor]:
        index = self.to_tensor(rows)
        return {name: values.index_select(0, index) for name, values in tensors.items()}

    def take_events(self, indices: Integers) -> TensorBatch:
        """Return the events at `indices`, with their assignments."""
        event_tensors = self._select_rows(self.event_tensors, indices)
        if not self.assignment_tensors:
            return TensorBatch(self.event_numbers[indices], event_tensors)
        rows, offsets = take_lists(self.offsets, indices)
        return TensorBatch(
            self.event_numbers[indices], event_tensors, self._select_rows(self.assignment_tensors, rows), offsets
        )

    def to(self, device: torch.device | str) -> TensorBatch:
        """Return a copy whose tensors are on `device`."""
        return replace(
            self,
            event_tensors={name: values.to(device) for name, values in self.event_tensors.items()},
            assignment_tensors={name: values.to(device) for name, values in self.assignment_tensors.items()},
        )

    def to_arrays(self) -> dict[str, Floats]:
        """Return all content as numpy arrays that can be concatenated with those of another batch."""
        arrays = {"event_numbers": self.event_numbers, "assignment_counts": np.diff(self.offsets)}
        arrays |= {_EVENT_PREFIX + name: values.numpy() for name, values in self.event_tensors.items()}
        arrays |= {_ASSIGNMENT_PREFIX + name: values.numpy() for name, values in self.assignment_tensors.items()}
        return arrays


@dataclass(frozen=True)
class Shards:
    """Training tensors on disk. Each shard is a random subset, so reading the shards in any order shuffles the events.

    Attributes:
        directory: Holds one raw file for each shard and array.
        count: The number of shards.
        schema: Each array's dtype, and the shape of one of its rows.
        digest: A hash of every value.
    """

    directory: OutputDirectory
    count: int
    schema: Mapping[str, tuple[str, tuple[int, ...]]]
    digest: str

    @classmethod
    def from_batches(cls, directory: Path, batches: Iterable[TensorBatch], count: int) -> Shards:
        """Create `directory`, and distribute the events of `batches` over `count` shards in it."""
        directory.mkdir(parents=True)
        schema = {}
        hashes: dict[Path, Any] = defaultdict(hashlib.sha256)
        for batch in batches:
            shard_indices = (identity.draw_uniform(batch.event_numbers, _SHARD_STREAM) * count).astype(np.int64)
            for index in range(count):
                shard_batch = batch.take_events(np.flatnonzero(shard_indices == index)) if count > 1 else batch
                for name, values in shard_batch.to_arrays().items():
                    schema[name] = (values.dtype.str, values.shape[1:])
                    path = directory / f"{index}.{name}"
                    contiguous_values = np.ascontiguousarray(values)
                    hashes[path].update(contiguous_values)
                    with path.open("ab") as file:
                        contiguous_values.tofile(file)
        digest = hashlib.sha256(b"".join(file_hash.digest() for file_hash in hashes.values())).hexdigest()
        return cls(OutputDirectory(str(directory.absolute())), count, schema, digest)

    def copy_to(self, directory: OutputDirectory) -> Shards:
        """Copy the files to `directory`, which may be remote, and return the shards there."""
        for name in self.schema:
            for index in range(self.count):
                directory.write(f"{index}.{name}", self.directory.read(f"{index}.{name}"))
        return replace(self, directory=directory)

    def _read_array(self, index: int, name: str) -> Floats:
        dtype, row_shape = self.schema[name]
        path = self.directory.get_path(f"{index}.{name}")
        # Every epoch reads the shards again, and copying them would take a quarter of its time. An empty file can't
        # be mapped.
        if is_remote(self.directory.location) or not os.path.getsize(path):
            values = np.frombuffer(self.directory.read(f"{index}.{name}"), dtype).copy()
        else:
            values = np.asarray(np.memmap(path, dtype, mode="c"))
        return values.reshape(-1, *row_shape)

    def _read_tensors(self, index: int, prefix: str) -> dict[str, Tensor]:
        names = [name for name in self.schema if name.startswith(prefix)]
        return {name.removeprefix(prefix): torch.from_numpy(self._read_array(index, name)) for name in names}

    def read_event_numbers(self, index: int) -> Integers:
        """Return the event numbers of shard `index`."""
        return self._read_array(index, "event_numbers")

    def read_shard(self, index: int) -> TensorBatch:
        """Return all tensors of shard `index`."""
        return TensorBatch(
            event_numbers=self.read_event_numbers(index),
            event_tensors=self._read_tensors(index, _EVENT_PREFIX),
            assignment_tensors=self._read_tensors(index, _ASSIGNMENT_PREFIX),
            offsets=compute_offsets(self._read_array(index, "assignment_counts")),
        )
