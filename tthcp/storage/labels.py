"""A text column with few distinct values, such as `region` or `shift`, as integer codes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.arrays import Integers


@dataclass(frozen=True, eq=False)
class Labels:
    """A categorical column, whose value in row `i` is `names[codes[i]]`."""

    codes: Integers
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Any) -> Labels:
        return Labels(self.codes[index], self.names)

    def to_numpy(self) -> Any:
        """Return the values as an array of `str` objects."""
        return np.array(self.names, object)[self.codes]

    def find_indices(self, names: Sequence[str]) -> Integers:
        """Return the index in `names` of each row's value, or -1 if it is not among them."""
        index_by_name = {name: index for index, name in enumerate(names)}
        return np.array([index_by_name.get(name, -1) for name in self.names], np.int64)[self.codes]


def decode_labels(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return `columns` with each `Labels` as an array of `str` objects."""
    return {name: values.to_numpy() if isinstance(values, Labels) else values for name, values in columns.items()}


def iter_groups(group_indices: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each non-negative value of `group_indices`, with the rows that have it in ascending order."""
    order = np.argsort(group_indices, kind="stable")
    values, starts = np.unique(group_indices[order], return_index=True)
    for value, rows in zip(values.tolist(), np.split(order, starts[1:]), strict=False):
        if value >= 0:
            yield value, rows
