"""A view of one chunk of events in any format, as flat numpy arrays that are computed on first access."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from configs.errors import UserError
from processors.events.branches import FlatArray, flatten_branch
from processors.events.formats import BranchMapping
from reco import kinematics
from reco.arrays import Booleans, Floats, Integers, compute_offsets, get_event_indices, take_lists

# For fewer than one event in this many, a binary search is faster than counting the objects of all events.
_SPARSE_RATIO = 16


class ObjectCollection:
    """The objects of one type, such as electrons or jets, of several events. `collection["pt"]` is a flat array.

    Args:
        load_field: Returns the values of a field, with shape (object,). It is called once for each field.
        event_index: The index of each object's event, in ascending order.
        event_count: The number of events, including those without objects.
    """

    def __init__(self, load_field: Callable[[str], Floats], event_index: Integers, event_count: int) -> None:
        self.event_index = event_index
        self.event_count = event_count
        self._load_field = load_field
        self._fields: dict[str, Floats] = {}

    @classmethod
    def create_empty(cls, event_count: int) -> ObjectCollection:
        """Return a collection of `event_count` events without objects."""
        return cls(lambda _: np.empty(0), np.empty(0, np.int64), event_count)

    def __getitem__(self, field: str) -> Floats:
        if field not in self._fields:
            self._fields[field] = self._load_field(field)
        return self._fields[field]

    def __len__(self) -> int:
        return len(self.event_index)

    def filter(self, mask: Booleans) -> ObjectCollection:
        """Return the objects for which `mask`, with shape (object,), is true."""
        indices = np.flatnonzero(mask)
        return ObjectCollection(lambda field: self[field][indices], self.event_index[indices], self.event_count)

    def take_events(self, rows: Integers) -> ObjectCollection:
        """Return the objects of the events `rows`, which are renumbered from 0."""
        if len(rows) == self.event_count and np.array_equal(rows, np.arange(len(rows))):
            return self
        if _SPARSE_RATIO * len(rows) < self.event_count:
            # Each event's start and stop, in turn, serve as offsets of which every second list is taken.
            bounds = np.searchsorted(self.event_index, np.add.outer(rows, (0, 1)).ravel())
            indices, offsets = take_lists(bounds, slice(None, None, 2))
        else:
            indices, offsets = take_lists(self.compute_offsets(), rows)
        return ObjectCollection(lambda field: self[field][indices], get_event_indices(offsets), len(rows))

    def with_fields(self, **new_fields: Floats) -> ObjectCollection:
        """Return the same objects with `new_fields` added or replaced."""
        return ObjectCollection(
            lambda field: new_fields[field] if field in new_fields else self[field], self.event_index, self.event_count
        )

    def concatenate(self, other: ObjectCollection) -> ObjectCollection:
        """Return the objects of both collections. In each event, those of `other` come last."""
        event_index = np.concatenate([self.event_index, other.event_index])
        order = np.argsort(event_index, kind="stable")
        return ObjectCollection(
            lambda field: np.concatenate([self[field], other[field]])[order], event_index[order], self.event_count
        )

    def _argsort_descending(self, values: Floats) -> Integers:
        from reco.jagged import argsort_lists

        return argsort_lists(values, self.compute_offsets())

    def sort_descending(self, field: str) -> ObjectCollection:
        """Sort each event's objects in descending order of `field`."""
        order = self._argsort_descending(self[field])
        return ObjectCollection(lambda name: self[name][order], self.event_index, self.event_count)

    def compute_ranks(self, values: Floats) -> Integers:
        """Return each object's rank within its event, where 0 is the highest of `values`."""
        ranks = np.empty(len(self), np.int64)
        ranks[self._argsort_descending(values)] = np.arange(len(self))
        return ranks - self.compute_offsets()[self.event_index]

    def pad_field(self, field: str, count: int, fill: float) -> Floats:
        """Return `field` of each event's first `count` objects, padded with `fill` to shape (count, event)."""
        local_index = np.arange(len(self)) - self.compute_offsets()[self.event_index]
        is_included = local_index < count
        padded_values = np.full((count, self.event_count), fill)
        padded_values[local_index[is_included], self.event_index[is_included]] = self[field][is_included]
        return padded_values

    def count_per_event(self) -> Integers:
        """Return the number of objects in each event."""
        return np.bincount(self.event_index, minlength=self.event_count)

    def sum_per_event(self, field: str) -> Floats:
        """Return the sum of `field` over each event's objects."""
        return np.bincount(self.event_index, self[field], self.event_count).astype(np.float64)

    def compute_offsets(self) -> Integers:
        """Return the index of each event's first object, followed by the number of objects."""
        return compute_offsets(self.count_per_event())

    def compute_momenta(self) -> Floats:
        """Return the four-momenta (E, px, py, pz) in GeV, with shape (4, object)."""
        return kinematics.from_pt_eta_phi_mass(self["pt"], self["eta"], self["phi"], self["mass"])


class EventView:
    """One chunk of events, accessed by the fields of its `BranchMapping`, such as `Jet_btag`.

    Args:
        load_branch: Returns the awkward array of a branch.
        event_count: The number of events.
        branch_mapping: The branches from which each field is computed.
        metadata: coffea's chunk metadata. Error messages use its `filename`.
        load_nano_events: Returns the same events as NanoEvents. It is called on the first use of `nano_events`.
    """

    def __init__(
        self,
        load_branch: Callable[[str], Any],
        event_count: int,
        branch_mapping: BranchMapping,
        metadata: Mapping[str, Any],
        *,
        load_nano_events: Callable[[], Any] | None = None,
    ) -> None:
        self.branch_mapping = branch_mapping
        self.metadata = metadata
        self._load_branch = load_branch
        self._event_count = event_count
        self._load_nano_events = load_nano_events
        self._fields: dict[str, FlatArray] = {}
        self._branches: dict[str, FlatArray] = {}
        self._is_finite: dict[str, bool] = {}

    def __len__(self) -> int:
        return self._event_count

    @cached_property
    def nano_events(self) -> Any:
        """The same events in the same order, as coffea NanoEvents that read any branch of the file on first use."""
        if self._load_nano_events is None:
            raise ValueError("nano_events is unavailable, because these events were built without load_nano_events")
        return self._load_nano_events()

    def has_field(self, field: str) -> bool:
        """Return whether the file provides `field`."""
        return field in self.branch_mapping.sources

    def build_branch_error(self, field: str, problem: str) -> UserError:
        """Return an error that names the file and the branch of `field`, followed by the text `problem`."""
        return UserError(
            f"{self.metadata['filename']}: branch {self.branch_mapping.sources[field].branches[0]} {problem}"
        )

    def read_branch(self, name: str) -> FlatArray:
        """Return the stored values of the branch `name`.

        Raises:
            UserError: The branch is None in some events.
        """
        if name not in self._branches:
            values, offsets = flatten_branch(self._load_branch(name))
            missing_count = len(self) - (len(values) if offsets is None else len(offsets) - 1)
            if missing_count:
                raise UserError(
                    f"{self.metadata['filename']}: branch {name} is None in {missing_count} of {len(self)} events. "
                    "Fill in the missing values, or filter out those events."
                )
            self._branches[name] = FlatArray(values, offsets)
        return self._branches[name]

    def is_branch_finite(self, name: str) -> bool:
        """Return whether the branch `name` has neither NaN nor infinity in any event."""
        if name not in self._is_finite:
            values = self.read_branch(name).values
            self._is_finite[name] = values.dtype.kind != "f" or bool(np.isfinite(values).all())
        return self._is_finite[name]

    def _get_field(self, field: str) -> FlatArray:
        if field not in self._fields:
            source = self.branch_mapping.sources[field]
            branches = [self.read_branch(name) for name in source.branches]
            if (offsets := branches[0].offsets) is not None:
                branches = [
                    FlatArray(np.repeat(branch.values, np.diff(offsets)), offsets) if branch.offsets is None else branch
                    for branch in branches
                ]
            # Events with non-finite values are converted too, and dropped by the selection.
            with np.errstate(invalid="ignore"):
                values = source.convert(*(branch.values for branch in branches))
            self._fields[field] = FlatArray(values, branches[0].offsets)
        return self._fields[field]

    def get_scalar(self, field: str) -> Floats:
        """Return a field that has one value per event. Delphes stores such a value as a list of length 1.

        Raises:
            UserError: An event has no value, or several.
        """
        values, offsets = self._get_field(field)
        if offsets is not None and (np.diff(offsets) != 1).any():
            raise self.build_branch_error(field, "must hold one value for each event. Choose another branch.")
        return values

    def get_lists(self, field: str) -> tuple[Floats, Integers]:
        """Return the flat values and the offsets of a field that has a list per event.

        Raises:
            UserError: The branch is not a list.
        """
        values, offsets = self._get_field(field)
        if offsets is None:
            raise self.build_branch_error(field, "must hold a list for each event. Choose another branch.")
        return values, offsets

    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        """Return the collection `kind`, such as "Jet", of all events, or of the events `rows` renumbered from 0."""
        offsets = self.get_lists(f"{kind}_pt")[1]
        indices, selected_offsets = (slice(None), offsets) if rows is None else take_lists(offsets, rows)

        def load_field(field: str) -> Floats:
            values, field_offsets = self.get_lists(f"{kind}_{field}")
            if field_offsets is not offsets and not np.array_equal(field_offsets, offsets):
                raise self.build_branch_error(
                    f"{kind}_{field}", f"must hold one value for each {kind}. Choose another branch."
                )
            return values[indices]

        return ObjectCollection(load_field, get_event_indices(selected_offsets), len(selected_offsets) - 1)
