"""The channel-independent form of a tt̄H event as seven momenta, and each event's list of jet assignments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reco import kinematics
from reco.arrays import Floats, Integers, compute_offsets, get_event_indices, normalize_index, take_lists

M_HIGGS = 125.0
M_TOP = 172.5
M_W = 80.4
# A W's "down" is its charged lepton or down-type quark. Top 1 is the leptonic one or, if both are, the top quark.
PARTICLES = ("b_1", "down_1", "up_1", "b_2", "down_2", "up_2", "higgs")
MOMENTUM_COLUMNS = tuple(f"{particle}_{component}" for particle in PARTICLES for component in ("e", "px", "py", "pz"))
TRUTH_PREFIX = "parton_"  # the prefix of the true momenta's columns in an event table
TRUTH_COLUMNS = tuple(TRUTH_PREFIX + name for name in MOMENTUM_COLUMNS)
LOG_PRIOR_COLUMN = "log_prior"


@dataclass(frozen=True)
class Partons:
    """The final state of N tt̄H events. Methods take `side` 0 for top 1, and 1 for top 2.

    Attributes:
        momenta: (E, px, py, pz) of each of `PARTICLES`, with shape (7, 4, N).
    """

    momenta: Floats

    @classmethod
    def from_momenta(cls, *momenta: Floats) -> Partons:
        """Stack seven (4, N) arrays in the order of `PARTICLES`."""
        return cls(np.stack(momenta))

    @classmethod
    def from_columns(cls, table: Mapping[str, Floats], prefix: str = "") -> Partons:
        """Read the columns `<prefix><particle>_<component>` of `table`."""
        return cls(np.stack([table[prefix + name] for name in MOMENTUM_COLUMNS]).reshape(len(PARTICLES), 4, -1))

    def to_columns(self, prefix: str = "") -> dict[str, Floats]:
        """Return the momenta as the columns `<prefix><particle>_<component>`."""
        rows = self.momenta.reshape(len(MOMENTUM_COLUMNS), -1)
        return {prefix + name: row for name, row in zip(MOMENTUM_COLUMNS, rows, strict=True)}

    def get_decay_products(self, side: int) -> tuple[Floats, Floats, Floats]:
        """Return the b quark, the down-type fermion and the up-type fermion of one top."""
        return self.momenta[3 * side], self.momenta[3 * side + 1], self.momenta[3 * side + 2]

    def get_w(self, side: int) -> Floats:
        return self.momenta[3 * side + 1] + self.momenta[3 * side + 2]

    def get_top(self, side: int) -> Floats:
        return self.momenta[3 * side] + self.get_w(side)

    @property
    def higgs(self) -> Floats:
        return self.momenta[6]

    def swap_w_jets(self, where: Any = True) -> Partons:
        """Return a copy with `down_2` and `up_2` swapped in the events that the mask `where` selects."""
        return Partons(np.where(where, self.momenta[[0, 1, 2, 3, 5, 4, 6]], self.momenta))

    def compute_distance(self, other: Partons) -> Floats:
        """Return the dissimilarity of two reconstructions of each event, or 1e9 where it is undefined.

        It sums a logarithm for each particle and top, so that one wrong particle doesn't dominate.
        """
        pairs = list(zip(self.momenta, other.momenta, strict=True))
        pairs += [(self.get_top(side), other.get_top(side)) for side in (0, 1)]
        terms = [np.log(0.005 + kinematics.dot(p - q, p - q) / (np.abs(p[0]) + np.abs(q[0])) ** 2) for p, q in pairs]
        return np.nan_to_num(np.sum(terms, axis=0), nan=1e9)

    def take(self, rows: Any) -> Partons:
        """Return the events that the numpy index `rows` selects."""
        return Partons(self.momenta[:, :, rows])


@dataclass(frozen=True)
class Assignments:
    """The candidate assignments of each event's objects to tt̄H, as a jagged table with a row for each assignment.

    Attributes:
        offsets: The first row of each event, and the number of rows, with shape (N + 1,).
        columns: The momenta (`MOMENTUM_COLUMNS`), the log probability of the row among its event's rows
            (`LOG_PRIOR_COLUMN`), and any channel-specific features.
    """

    offsets: Integers
    columns: Mapping[str, Floats]

    @classmethod
    def from_rows(cls, event_index: Integers, event_count: int, columns: Mapping[str, Floats]) -> Assignments:
        """Group rows in any order by their `event_index`, and convert them to single precision."""
        order = np.argsort(event_index, kind="stable")
        sorted_columns = {name: values.astype(np.float32, copy=False).take(order) for name, values in columns.items()}
        return cls(compute_offsets(np.bincount(event_index, minlength=event_count)), sorted_columns)

    @classmethod
    def from_table(cls, table: Mapping[str, Floats], event_count: int) -> Assignments:
        """Invert `to_table`."""
        columns = {name: values for name, values in table.items() if name != "row"}
        return cls(compute_offsets(np.bincount(table["row"], minlength=event_count)), columns)

    @classmethod
    def concatenate(cls, parts: Sequence[Assignments]) -> Assignments:
        """Concatenate the events of all `parts`."""
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])), columns)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Assignments:
        """Return the assignments of the events that any numpy `index` selects."""
        rows, offsets = take_lists(self.offsets, normalize_index(index, len(self)))
        return Assignments(offsets, {name: values[rows] for name, values in self.columns.items()})

    def to_table(self) -> dict[str, Floats]:
        """Return a flat table, whose column `row` is the row of each assignment's event in the event table."""
        return {"row": get_event_indices(self.offsets).astype(np.int32), **self.columns}

    @property
    def partons(self) -> Partons:
        """The momenta of every assignment."""
        return Partons.from_columns(self.columns)
