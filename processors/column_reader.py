"""Compute the user's columns that need the ROOT file: branches, generator-level columns, and formulas of objects."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from configs.additions import SELECTED_OBJECTS, UserObservable
from configs.errors import UserError
from configs.settings import Settings
from processors.additions import UserAdditions
from processors.channel_description import Channel
from processors.channels import CHANNELS
from processors.corrections.factors import multiply_per_event
from processors.event_tables import ReconstructionResult
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.generator.parton_columns import compute_parton_columns
from processors.input_columns import (
    BUILT_IN_FIELDS,
    COUNTED_FIELD,
    GENERATOR_COLUMNS,
    GENERATOR_FIELDS,
    OBJECT_FACTOR,
    USER_FIELD,
    InputColumns,
    list_formula_names,
)
from processors.samples.sample import Sample
from processors.selection import ELECTRON, MUON
from processors.shifts import ShiftedEventView
from reco.arrays import Booleans, Floats, Integers, get_event_indices, take_lists


def _get_chunk_rows(objects: EventObjects) -> tuple[EventView, Integers]:
    """Return the chunk of `objects`, and each event's row in it."""
    view = objects.events
    return (view.chunk, view.chunk_rows[objects.rows]) if isinstance(view, ShiftedEventView) else (view, objects.rows)


def _read_collection(events: EventView, rows: Integers, kind: str, members: Iterable[str]) -> ObjectCollection:
    """Return the file's collection `kind` in the events `rows`, with the user's fields `members`."""
    lists = {member: events.get_lists(f"{kind}_{USER_FIELD}{member}") for member in members}
    offsets = next(iter(lists.values()))[1]
    for member, (_, member_offsets) in lists.items():
        if not np.array_equal(member_offsets, offsets):
            raise events.build_branch_error(f"{kind}_{USER_FIELD}{member}", f"must hold one value for each {kind}.")
    indices, row_offsets = take_lists(offsets, rows)
    return ObjectCollection(lambda member: lists[member][0][indices], get_event_indices(row_offsets), len(rows))


def _read_branch(events: EventView, rows: Integers, name: str, *, is_optional: bool = False) -> Floats:
    """Return the branch `name` in float64, since its type can differ between the files of a dataset."""
    if events.has_field(COUNTED_FIELD + name):
        return np.diff(events.get_lists(COUNTED_FIELD + name)[1])[rows].astype(np.float64)
    if is_optional and not events.has_field(USER_FIELD + name):
        return np.full(len(rows), np.nan)
    return events.get_scalar(USER_FIELD + name)[rows].astype(np.float64)


def _read_event_columns(objects: EventObjects, required: InputColumns) -> dict[str, Floats]:
    """Return the branches and the generator-level columns of `required`."""
    events, rows = _get_chunk_rows(objects)
    parton_columns: dict[str, Floats] = {}
    has_record = all(events.has_field(f"GenPart_{USER_FIELD}{member}") for member in GENERATOR_FIELDS)
    if has_record:
        unique_rows, inverse = np.unique(rows, return_inverse=True)
        parton_columns = compute_parton_columns(_read_collection(events, unique_rows, "GenPart", GENERATOR_FIELDS))
    columns = {}
    for name in required.keys:
        if has_record and name in GENERATOR_COLUMNS:
            columns[name] = parton_columns[name][inverse]
        else:
            columns[name] = _read_branch(events, rows, name, is_optional=name in required.optional_names)
    return columns


def _reduce_values(collection: ObjectCollection, values: Floats, observable: UserObservable) -> tuple[Floats, Booleans]:
    """Return each event's value, and whether it has enough objects for one. `values` has shape (object,)."""
    counts = collection.count_per_event()
    starts = collection.compute_offsets()[:-1]
    has_objects = counts >= (observable.rank or 1)
    result = np.zeros(collection.event_count)
    if observable.rank is not None:
        result[has_objects] = values[starts[has_objects] + observable.rank - 1]
        return result, has_objects
    function = {"min": np.minimum, "max": np.maximum}.get(str(observable.reduce), np.add)
    result[has_objects] = function.reduceat(values, starts[has_objects])
    if observable.reduce == "mean":
        result /= np.maximum(counts, 1)
    return result, has_objects | (observable.reduce == "sum" and observable.default is None)


class ColumnReader:
    """Adds the `InputColumns` of `settings` to reconstructed events. Those of objects follow every shift.

    Raises:
        UserError: A formula or a cut of `settings` names an unknown column.
    """

    def __init__(self, channel: Channel, settings: Settings, additions: UserAdditions) -> None:
        channel.add_network_outputs(settings)
        self._settings = settings
        self._additions = additions

    @property
    def _channel(self) -> Channel:
        """The channel's description. It holds lambdas, so it can't be pickled to workers as an attribute."""
        return CHANNELS[self._settings.channel]

    def _select_objects(self, name: str, objects: EventObjects, sample: Sample) -> ObjectCollection:
        """Return the selected objects `name`, in descending order of pT."""
        collection = {"photons": objects.photons, "jets": objects.jets, "b_jets": objects.jets}.get(
            name, objects.leptons
        )
        if name in ("electrons", "muons"):
            collection = collection.filter(collection["flavour"] == (ELECTRON if name == "electrons" else MUON))
        elif name == "b_jets":
            is_tagged = collection["btag"] > self._channel.get_b_tag_threshold(self._settings, sample.era)
            section = self._settings.apply_era_defaults(sample.era).analysis
            is_central = np.abs(collection["eta"]) < section.get_max_b_jet_eta()
            collection = collection.filter(is_tagged & is_central)
        return collection.sort_descending("pt")

    def _read_fields(
        self, objects_name: str, formulas: Iterable[str], objects: EventObjects, sample: Sample
    ) -> tuple[ObjectCollection, dict[str, Floats]]:
        """Return the objects `objects_name`, and the values for each object of every name that `formulas` read."""
        events, rows = _get_chunk_rows(objects)
        names = list_formula_names(formulas)
        kind = SELECTED_OBJECTS.get(objects_name, (objects_name,))[0]
        members = [name for name in names if events.has_field(f"{kind}_{USER_FIELD}{name}")]
        if objects_name in SELECTED_OBJECTS:
            collection = self._select_objects(objects_name, objects, sample)
            fields = {name: collection[USER_FIELD + name] for name in members}
            fields |= {name: collection[name] for name in names if name in BUILT_IN_FIELDS[kind]}
        else:
            collection = _read_collection(events, rows, kind, members)
            fields = {name: collection[name] for name in members}
        for name in names:
            if name not in fields:
                fields[name] = _read_branch(events, rows, name)[collection.event_index]
        return collection, fields

    def _compute_observable(
        self, name: str, observable: UserObservable, objects: EventObjects, sample: Sample, is_solved: Booleans
    ) -> Floats:
        key = f"observables.{name}"
        collection, fields = self._read_fields(str(observable.objects), observable.formulas, objects, sample)
        is_counted = self._additions.apply_cut(key, observable.cut, fields, is_solved[collection.event_index])
        values = self._additions.evaluate_formula(key, observable.formula, fields, np.zeros_like(is_counted))
        result, has_objects = _reduce_values(collection.filter(is_counted), values[is_counted], observable)
        if observable.default is None and (is_solved & ~has_objects).any():
            raise UserError(
                f"{self._settings.channel}.{key}: an event has too few {observable.objects}. Give a 'default'."
            )
        result = np.where(has_objects, result, observable.default or 0.0)
        self._additions.check_finite(key, observable.formula, result[is_solved])
        return result

    def add_columns(
        self,
        objects: EventObjects,
        reconstruction: ReconstructionResult,
        sample: Sample,
        diagnostic_counts: Counter[str],
    ) -> ReconstructionResult:
        """Return `reconstruction` with the user's columns. `objects` are those that it was made from."""
        required = InputColumns.from_sample(self._channel, self._settings, sample)
        if not required:
            return reconstruction
        objects = objects.take_events(reconstruction.event_indices)
        is_solved = reconstruction.is_solved
        columns = _read_event_columns(objects, required)
        for name, observable in required.observables.items():
            columns[name] = self._compute_observable(name, observable, objects, sample, is_solved)
        for name, factor in required.factors.items():
            collection, fields = self._read_fields(str(factor.objects), factor.formulas, objects, sample)
            values = self._additions.evaluate_factor(name, fields, is_solved[collection.event_index], diagnostic_counts)
            products = multiply_per_event(collection, values)
            columns |= {
                OBJECT_FACTOR + name + suffix: row for suffix, row in zip(("", "Up", "Down"), products, strict=False)
            }
        return replace(reconstruction, columns=reconstruction.columns | columns)
