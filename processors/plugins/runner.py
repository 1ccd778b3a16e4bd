"""Apply the plugins' object cuts, event cuts, observables and weights to the events of a chunk."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import override

import numpy as np

from configs.errors import UserError
from configs.plugins import loading
from configs.plugins.declarations import LEPTON_COLLECTIONS
from configs.plugins.loading import PluginFunction
from configs.settings import Settings
from processors.channels import CHANNELS
from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.counts import ZERO_NOMINAL, record_count
from processors.event_tables import ReconstructionResult, Table
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.plugins.arguments import INDEX_FIELD, FunctionArguments, SampleDescription
from processors.plugins.calls import FunctionCall
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco.arrays import Booleans, Floats, Integers
from tthcp.storage.event_store import FACTOR

# By correction, the collections whose momenta it changes.
_CORRECTED_KINDS = {
    "jet_scale": ("Jet", "MET"),
    "jet_resolution": ("Jet", "MET"),
    "unclustered": ("MET",),
    "photon_energy": ("Photon", "MET"),
    "electron_energy": ("Electron", "MET"),
    "muon_momentum": ("Muon", "MET"),
}


def _add_indices(collection: ObjectCollection) -> ObjectCollection:
    """Return a complete `collection` with each object's index in its event."""
    indices = np.arange(len(collection)) - collection.compute_offsets()[collection.event_index]
    return collection.with_fields(**{INDEX_FIELD: indices})


class _FilteredView(EventView):
    """A view of the same chunk, whose collections have the field `index` and lack the objects that fail a cut.

    Args:
        events: The chunk.
        cut_rows: The events to which the cuts were applied.
        masks: By collection, whether each object of those events passes, and the offsets of each event's objects.
    """

    def __init__(self, events: EventView, cut_rows: Integers, masks: Mapping[str, tuple[Booleans, Integers]]) -> None:
        vars(self).update(vars(events))
        self._unfiltered = events
        self._cut_rows = cut_rows
        self._masks = masks

    @override
    def get_collection(self, kind: str, rows: Integers | None = None) -> ObjectCollection:
        collection = _add_indices(self._unfiltered.get_collection(kind, rows))
        if kind not in self._masks:
            return collection
        mask, offsets = self._masks[kind]
        starts = np.full(len(self), -1)
        starts[self._cut_rows] = offsets[:-1]
        object_starts = (starts if rows is None else starts[rows])[collection.event_index]
        passes = object_starts >= 0
        passes[passes] = mask[(object_starts + collection[INDEX_FIELD])[passes]]
        return collection.filter(passes)


def _take_columns(columns: Table, indices: Integers) -> dict[str, Floats]:
    """Return the columns that exist for every sample and shift, for the events `indices`."""
    return {
        name: values[indices]
        for name, values in columns.items()
        if isinstance(values, np.ndarray) and not name.startswith(("truth_", "parton_", FACTOR))
    }


class PluginRunner:
    """Calls the plugins' functions for one channel. Each is called again under every shift.

    Attributes:
        has_functions: Whether there is any function. If not, each method returns its input.
        has_object_cuts: Whether a function removes objects, which can make an event pass a cut that it would fail.
        reads_columns: Whether a function takes `columns`, so that every observable must be computed under shifts.

    Raises:
        UserError: A plugin of `settings` has functions for the channel, but is not loaded.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._plugins = [
            loading.require_plugin(name, plugin, "reading the ROOT files")
            for name, plugin in settings.plugins.items()
            if any(function.applies_to(settings.channel) for function in plugin.functions)
        ]
        self.has_functions = bool(self._plugins)
        self.has_object_cuts = any(function.declaration.kind == "object_cut" for function in self._list_functions())
        self.reads_columns = any("columns" in function.argument_names for function in self._list_functions())

    def _list_functions(self) -> list[PluginFunction]:
        functions = [function for plugin in self._plugins for function in plugin.functions]
        return [function for function in functions if function.declaration.applies_to(self._settings.channel)]

    def _list_object_cuts(self, kind: str) -> list[PluginFunction]:
        return [function for function in self._list_functions() if function.declaration.collection == kind]

    def _build_plan(self, sample: Sample) -> CorrectionPlan:
        uses_photons = CHANNELS[self._settings.channel].uses_photons
        return CorrectionPlan.from_sample(self._settings, sample, uses_photons=uses_photons)

    def _build_arguments(
        self, events: EventView, rows: Integers, objects: EventObjects | None, sample: Sample
    ) -> FunctionArguments:
        plan = self._build_plan(sample)
        return FunctionArguments(
            events,
            rows,
            objects,
            sample=SampleDescription(events.metadata["dataset"], sample.process, sample.era, sample.is_mc),
            is_blind=not (sample.is_mc or self._settings.unblind),
            corrected_kinds={kind for name, kinds in _CORRECTED_KINDS.items() if name in plan for kind in kinds},
            b_tag_threshold=CHANNELS[self._settings.channel].get_b_tag_threshold(self._settings, sample.era),
            max_b_jet_eta=getattr(self._settings.apply_era_defaults(sample.era).analysis.selection, "b_eta", np.inf),
        )

    def _compute_object_masks(
        self, kinds: Collection[str], arguments: FunctionArguments
    ) -> dict[str, tuple[Booleans, Integers]]:
        """Return, for each of `kinds` that has cuts, whether each stored object passes them, and their offsets."""
        masks = {}
        for kind in kinds:
            cuts = self._list_object_cuts(kind)
            if cuts and arguments.view.has_field(f"{kind}_pt"):
                stored = arguments.view.get_collection(kind, arguments.rows)
                passes = [FunctionCall(cut, arguments).compute_object_mask(stored.count_per_event()) for cut in cuts]
                masks[kind] = (np.all(passes, axis=0), stored.compute_offsets())
        return masks

    def cut_leptons(self, events: EventView, sample: Sample, selection: EventSelection) -> EventView:
        """Return a view of `events` without the electrons, muons and taus that fail an object cut."""
        if not self.has_functions:
            return events
        masks = {}
        if self.has_object_cuts and len(selection.rows):
            arguments = self._build_arguments(events, selection.rows, None, sample)
            masks = self._compute_object_masks(LEPTON_COLLECTIONS, arguments)
        return _FilteredView(events, selection.rows, masks)

    def keep_candidates(self, corrected: EventObjects) -> EventObjects:
        """Return `corrected`, with itself as the `candidates` from which the functions get all corrected jets."""
        if not self.has_functions:
            return corrected
        candidates = replace(corrected, jets=_add_indices(corrected.jets))
        return replace(candidates, candidates=candidates)

    def cut_objects(self, objects: EventObjects, sample: Sample) -> EventObjects:
        """Return `objects` without the jets and photons that fail an object cut."""
        if not (self.has_object_cuts and len(objects)):
            return objects
        arguments = self._build_arguments(objects.events, objects.rows, objects, sample)
        collections = {"Jet": objects.jets, "Photon": objects.photons}
        kinds = [kind for kind, collection in collections.items() if len(collection)]
        for kind, (mask, offsets) in self._compute_object_masks(kinds, arguments).items():
            collection = collections[kind]
            collections[kind] = collection.filter(mask[offsets[collection.event_index] + collection[INDEX_FIELD]])
        return replace(objects, jets=collections["Jet"], photons=collections["Photon"])

    def _list_event_functions(self, sample: Sample) -> list[PluginFunction]:
        """Return the observables, the event cuts and the weights that apply to `sample`, in their order."""
        functions = []
        for function in self._list_functions():
            declaration = function.declaration
            has_process = declaration.processes is None or sample.process in declaration.processes
            if declaration.kind != "object_cut" and (declaration.kind != "weight" or (sample.is_mc and has_process)):
                functions.append(function)
        return functions

    def apply_event_functions(
        self,
        objects: EventObjects,
        reconstruction: ReconstructionResult,
        sample: Sample,
        selection: EventSelection,
        *,
        is_nominal: bool,
    ) -> ReconstructionResult:
        """Apply the event cuts and the weights to `selection`, and return `reconstruction` with the new columns.

        Each function gets the events that pass the cuts before it. An event that fails one belongs to no region.
        """
        functions = self._list_event_functions(sample)
        if not functions:
            return reconstruction
        event_count = len(reconstruction.event_indices)
        columns = dict(reconstruction.columns)
        passes = np.ones(event_count, bool)
        stores_variations = is_nominal and self._build_plan(sample).has_variations
        arguments = None
        for function in functions:
            declaration = function.declaration
            indices = np.flatnonzero(passes)
            if arguments is None or len(arguments.rows) != len(indices):
                passing = objects.take_events(reconstruction.event_indices[indices])
                arguments = self._build_arguments(passing.events, passing.rows, passing, sample)
            takes_columns = "columns" in function.argument_names
            call = FunctionCall(function, arguments, _take_columns(columns, indices) if takes_columns else None)
            is_solved = reconstruction.is_solved[indices]
            if declaration.name in columns or declaration.name in selection.cutflow.steps:
                raise UserError(f"plugin function '{declaration.name}': a column or a cut has that name. Rename it.")
            if declaration.kind == "observable":
                columns[declaration.name] = np.full(event_count, np.nan)
                columns[declaration.name][indices] = call.compute_observable(is_solved)
            elif declaration.kind == "event_cut":
                was_in_signal_region = passes & reconstruction.region_masks[0]
                passes[indices] = call.compute_event_mask()
                selection.apply_cut(declaration.name, passes[was_in_signal_region])
            else:
                nominal, *variations = call.compute_factors(is_solved)
                selection.multiply_weights(nominal, arguments.rows, name=declaration.name)
                if variations and stores_variations:
                    record_count(selection.diagnostic_counts, f"{declaration.name}: {ZERO_NOMINAL}", nominal == 0)
                    for direction, varied in zip(("Up", "Down"), variations, strict=True):
                        ratio = np.ones(event_count, np.float32)
                        ratio[indices] = np.divide(varied, nominal, out=np.ones_like(varied), where=nominal != 0)
                        columns[FACTOR + declaration.name + direction] = ratio
        return replace(
            reconstruction,
            region_masks=reconstruction.region_masks & passes,
            is_solved=reconstruction.is_solved & passes,
            columns=columns,
        )
