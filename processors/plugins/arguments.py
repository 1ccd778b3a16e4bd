"""Build the arguments of a plugin's functions: NanoEvents and the selected objects, corrected and shifted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import awkward as ak
import numpy as np

from processors.events.event_objects import EventObjects
from processors.events.format_sources import KINEMATIC_FIELDS
from processors.events.objects import EventView, ObjectCollection
from processors.plugins import layouts
from processors.plugins.layouts import Layout
from processors.selection import ELECTRON, MUON
from reco.arrays import Floats, Integers

# The field of an `ObjectCollection` that holds each object's index in its event's stored collection.
INDEX_FIELD = "index"
_MET_COLLECTIONS = ("MET", "PFMET", "PuppiMET")
# By collection, the fields that the energy corrections change, and the argument that has their corrected values.
_CORRECTED_FIELDS = {
    "Jet": ("pt", "mass"),
    "MET": ("pt", "phi"),
    "Photon": ("pt",),
    "Electron": ("pt",),
    "Muon": ("pt",),
}
_CORRECTED_ARGUMENTS = {"Jet": "all_jets", "MET": "met", "Photon": "photons", "Electron": "electrons", "Muon": "muons"}
_CANDIDATE = {"__record__": "PtEtaPhiMCandidate"}


@dataclass(frozen=True)
class SampleDescription:
    """The argument `sample` of a plugin's function: the dataset that the events belong to."""

    dataset: str
    process: str | None
    era: str
    is_mc: bool


class _CrossReferences:
    """Stands in for the file's events when coffea follows a cross-reference, such as `muons.matched_jet`.

    Those indices point into the stored collections, whose energies no shift moves. So reading one raises an error.
    """

    def __init__(self, attrs: Mapping[str, Any], forbidden_members: Mapping[str, Mapping[str, str]]) -> None:
        self._attrs = attrs
        self._forbidden_members = forbidden_members

    def __getitem__(self, name: str) -> Any:
        original = self._attrs.get("@original_array")
        events = self._attrs["@events_factory"].events() if original is None else original
        layout = layouts.remove_invalid_behaviour(events.layout[name], events.behavior)
        if name in self._forbidden_members:
            layout = _forbid_members(layout, self._forbidden_members[name])
        return ak.Array(layout, behavior=events.behavior, attrs={"@original_array": self})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def _forbid_members(layout: Layout, messages: Mapping[str, str]) -> Layout:
    """Return the record `layout`, or the lists of such records, with an error in place of each of `messages`."""
    if not layout.is_record:
        return layout.copy(content=_forbid_members(layout.content, messages))
    contents = [
        layouts.forbid_access(content, messages[name]) if name in messages else content
        for name, content in zip(layout.fields, layout.contents, strict=True)
    ]
    return layout.copy(contents=contents)


class FunctionArguments:
    """The arguments for some events of a chunk. Each is a property, which is built on first use.

    Args:
        view: The chunk.
        rows: The indices of the events in it.
        objects: Their corrected objects, or None before the corrections.
        sample: Their dataset.
        is_blind: Whether they are blind collision data, whose count no error message may give.
        corrected_kinds: The collections, such as "Jet" and "MET", that a correction or a shift changes.
        b_tag_threshold: The lower limit on a b jet's b-tag score.
        max_b_jet_eta: The upper limit on a b jet's |η|.
    """

    def __init__(
        self,
        view: EventView,
        rows: Integers,
        objects: EventObjects | None,
        *,
        sample: SampleDescription,
        is_blind: bool,
        corrected_kinds: Collection[str],
        b_tag_threshold: float,
        max_b_jet_eta: float,
    ) -> None:
        self.view = view
        self.rows = rows
        self.sample = sample
        self.is_blind = is_blind
        self._objects = objects
        self._corrected_kinds = corrected_kinds
        self._b_tag_threshold = b_tag_threshold
        self._max_b_jet_eta = max_b_jet_eta

    @property
    def _selected(self) -> EventObjects:
        assert self._objects is not None, "the decorators refuse this argument before the corrections"
        return self._objects

    @property
    def _candidates(self) -> EventObjects:
        assert self._selected.candidates is not None, "select_objects must keep the field `candidates`"
        return self._selected.candidates

    @cached_property
    def _stored(self) -> tuple[Layout, Integers]:
        """The record of the chunk's NanoEvents, and the position in it of each event."""
        nano_events = self.view.nano_events
        record, positions = layouts.resolve_indices(nano_events.layout, self.rows)
        contents = [layouts.remove_invalid_behaviour(content, nano_events.behavior) for content in record.contents]
        return record.copy(contents=contents), positions

    def _split_branch(self, field: str) -> tuple[str, str]:
        """Return the collection and the member that hold `field` in NanoEvents: ("Jet", "PT") for Delphes's jet pT."""
        mapping = self.view.branch_mapping
        name, _, member = mapping.sources[field].branches[0].partition("." if mapping.format == "Delphes" else "_")
        return name, member

    @cached_property
    def _forbidden_members(self) -> dict[str, dict[str, str]]:
        """By collection and member, the error message for each stored value that a correction would change."""
        messages: dict[str, dict[str, str]] = {}
        for kind in self._corrected_kinds:
            stored_name = self._split_branch(f"{kind}_pt")[0]
            members = {*_CORRECTED_FIELDS[kind], "rho"}
            members |= {self._split_branch(f"{kind}_{field}")[1] for field in _CORRECTED_FIELDS[kind]}
            remedy = f"Use the argument `{_CORRECTED_ARGUMENTS[kind]}`"
            if self._objects is None:
                remedy = "Cuts on leptons run before the corrections. Use an event cut"
            for name in (stored_name, *(_MET_COLLECTIONS if kind == "MET" else ())):
                messages[name] = {
                    member: f"{name}.{member} is read as the file stores it, without corrections or systematic "
                    f"shifts. {remedy}, or the argument `stored_events` if the stored value is intended"
                    for member in members
                }
        return messages

    def _wrap_layout(self, layout: Layout) -> Any:
        # This import takes most of a second, which a run without plugins must not wait for.
        from coffea.nanoevents.methods import candidate

        nano_events = self.view.nano_events
        attrs = {**nano_events.attrs, "@original_array": _CrossReferences(nano_events.attrs, self._forbidden_members)}
        return ak.Array(layout, behavior={**candidate.behavior, **(nano_events.behavior or {})}, attrs=attrs)

    def _locate_collection(self, kind: str) -> tuple[Layout, Integers, Integers] | None:
        """Return `layouts.locate_objects` of the stored collection `kind`, or None if no schema has grouped it."""
        record, positions = self._stored
        name = self._split_branch(f"{kind}_pt")[0] if self.view.has_field(f"{kind}_pt") else None
        if name not in record.fields or not record.content(name).fields:
            return None
        return layouts.locate_objects(record.content(name), positions)

    def _take_stored_fields(self, kind: str, objects: ObjectCollection) -> tuple[dict[str, Layout], dict[str, Any]]:
        """Return each stored field of `objects`, and the parameters of their record."""
        location = self._locate_collection(kind)
        if location is None:
            return {}, _CANDIDATE
        record, positions, offsets = location
        indices = positions[offsets[objects.event_index] + objects[INDEX_FIELD].astype(np.int64)]
        return layouts.take_fields(record, indices), record.parameters

    def _build_collection(self, kind: str, objects: ObjectCollection, *, keeps_class: bool = False) -> Layout:
        """Return `objects` with their corrected momenta, and any other field of the file."""
        stored_fields, parameters = self._take_stored_fields(kind, objects)
        if self.view.branch_mapping.format == "Delphes" and not keeps_class:
            parameters = _CANDIDATE  # coffea's Delphes classes can't be added to `leptons`
        fields: dict[str, Any] = {field: objects[field].astype(np.float64) for field in KINEMATIC_FIELDS}
        if stored_fields:
            for field in _CORRECTED_FIELDS.get(kind, ()):
                fields[self._split_branch(f"{kind}_{field}")[1]] = fields[field]
        is_lepton = kind in ("Electron", "Muon")
        fields["charge"] = objects["charge"].astype(np.int64) if is_lepton else np.zeros(len(objects), np.int64)
        if kind == "Jet":
            fields["btag"] = objects["btag"]
            if "rawFactor" in stored_fields and kind in self._corrected_kinds:
                fields["rawFactor"] = _rescale_raw_factor(stored_fields, fields["pt"])
        record = layouts.build_record(stored_fields | fields, len(objects), parameters)
        return layouts.build_lists(objects.compute_offsets(), record)

    def _build_sorted_collection(self, kind: str, objects: ObjectCollection) -> Any:
        return self._wrap_layout(self._build_collection(kind, objects.sort_descending("pt")))

    def _build_corrected_photons(self, location: tuple[Layout, Integers, Integers]) -> Layout:
        """Return all stored photons. Those that pass the identification have their corrected pT."""
        record, positions, offsets = location
        photons = self._candidates.photons
        fields: dict[str, Any] = layouts.take_fields(record, positions)
        member = self._split_branch("Photon_pt")[1]
        pt = ak.to_numpy(fields[member]).astype(np.float64)
        pt[offsets[photons.event_index] + photons[INDEX_FIELD]] = photons["pt"]
        fields |= {"pt": pt, member: pt}
        return layouts.build_lists(offsets, layouts.build_record(fields, len(pt), record.parameters))

    def _build_corrected_leptons(self) -> dict[str, Layout]:
        """Return all stored electrons and muons with their corrected pT, if a correction changes them."""
        collections = {}
        for kind in ("Electron", "Muon"):
            if kind in self._corrected_kinds and (location := self._locate_collection(kind)):
                record, positions, offsets = location
                name, member = self._split_branch(f"{kind}_pt")
                pt = self.view.get_collection(kind, self.rows)["pt"].astype(np.float64)
                fields = layouts.take_fields(record, positions) | {"pt": pt, member: pt}
                collections[name] = layouts.build_lists(
                    offsets, layouts.build_record(fields, len(pt), record.parameters)
                )
        return collections

    def _build_corrected_collections(self) -> dict[str, Layout]:
        """Return the corrected replacement of each collection of NanoEvents that has one."""
        record, positions = self._stored
        collections = {}
        if "Jet" in self._corrected_kinds and self._locate_collection("Jet"):
            jets = self._build_collection("Jet", self._candidates.jets, keeps_class=True)
            collections[self._split_branch("Jet_pt")[0]] = jets
        if "Photon" in self._corrected_kinds and (location := self._locate_collection("Photon")):
            collections[self._split_branch("Photon_pt")[0]] = self._build_corrected_photons(location)
        name, pt_member = self._split_branch("MET_pt")
        if "MET" in self._corrected_kinds and name in record.fields and self.view.branch_mapping.format == "NanoAOD":
            met, indices = layouts.resolve_indices(record.content(name), positions)
            fields = self._get_met_fields()
            fields |= {pt_member: fields["pt"], self._split_branch("MET_phi")[1]: fields["phi"]}
            collections[name] = layouts.build_record(
                layouts.take_fields(met, indices) | fields, len(indices), met.parameters
            )
        return collections

    def _get_met_fields(self) -> dict[str, Floats]:
        px, py = self._selected.met
        return {"pt": self._selected.met_pt.astype(np.float64), "phi": np.arctan2(py, px)}

    @cached_property
    def stored_events(self) -> Any:
        """The events as the file stores them."""
        nano_events = self.view.nano_events
        layout = layouts.take_lazily(*self._stored)
        return ak.Array(layout, behavior=nano_events.behavior, attrs=nano_events.attrs)

    @cached_property
    def events(self) -> Any:
        """The events, with corrected objects and MET. A value that can't be corrected raises an error."""
        record, positions = self._stored
        fields = layouts.take_fields(record, positions)
        replacements = self._build_corrected_leptons()
        if self._objects is not None:
            replacements |= self._build_corrected_collections()
        for name, messages in self._forbidden_members.items():
            if name in fields and name not in replacements:
                replacements[name] = layouts.take_lazily(_forbid_members(record.content(name), messages), positions)
            # Without a schema, each branch is a field of the events.
            for member, message in messages.items():
                for branch in fields.keys() & {f"{name}_{member}", f"{name}.{member}", f"{name}/{name}.{member}"}:
                    replacements[branch] = layouts.forbid_access(fields[branch], message)
        return self._wrap_layout(layouts.build_record(fields | replacements, len(positions), record.parameters))

    @cached_property
    def all_jets(self) -> Any:
        """All jets in the file's order, corrected."""
        return self._wrap_layout(self._build_collection("Jet", self._candidates.jets))

    @cached_property
    def jets(self) -> Any:
        """The selected jets."""
        return self._build_sorted_collection("Jet", self._selected.jets)

    @cached_property
    def b_jets(self) -> Any:
        """The selected jets that are b-tagged."""
        jets = self._selected.jets
        is_tagged = (jets["btag"] > self._b_tag_threshold) & (np.abs(jets["eta"]) < self._max_b_jet_eta)
        return self._build_sorted_collection("Jet", jets.filter(is_tagged))

    @cached_property
    def photons(self) -> Any:
        """The selected photons."""
        return self._build_sorted_collection("Photon", self._selected.photons)

    @cached_property
    def electrons(self) -> Any:
        """The selected electrons."""
        leptons = self._selected.leptons
        return self._build_sorted_collection("Electron", leptons.filter(leptons["flavour"] == ELECTRON))

    @cached_property
    def muons(self) -> Any:
        """The selected muons."""
        leptons = self._selected.leptons
        return self._build_sorted_collection("Muon", leptons.filter(leptons["flavour"] == MUON))

    @cached_property
    def leptons(self) -> Any:
        """The selected electrons and muons, with their `flavour` and the stored fields that both have."""
        leptons = self._selected.leptons.sort_descending("pt")
        is_electron = leptons["flavour"] == ELECTRON
        electron_fields, _ = self._take_stored_fields("Electron", leptons.filter(is_electron))
        muon_fields, _ = self._take_stored_fields("Muon", leptons.filter(~is_electron))
        fields: dict[str, Any] = {
            name: _merge_lazily(is_electron, electron_fields[name], muon_fields[name])
            for name in electron_fields
            if name in muon_fields and electron_fields[name].content.is_numpy and muon_fields[name].content.is_numpy
        }
        fields |= {field: leptons[field].astype(np.float64) for field in KINEMATIC_FIELDS}
        fields |= {field: leptons[field].astype(np.int64) for field in ("charge", "flavour")}
        record = layouts.build_record(fields, len(leptons), _CANDIDATE)
        return self._wrap_layout(layouts.build_lists(leptons.compute_offsets(), record))

    @cached_property
    def met(self) -> Any:
        """The missing transverse momentum."""
        parameters = {"__record__": "PolarTwoVector"}
        return self._wrap_layout(layouts.build_record(self._get_met_fields(), len(self.rows), parameters))


def _rescale_raw_factor(stored_fields: Mapping[str, Layout], corrected_pt: Floats) -> Layout:
    """Return the `rawFactor` for which `corrected_pt * (1 - rawFactor)` is the raw pT."""

    def compute_raw_factor() -> Floats:
        raw_pt = ak.to_numpy(stored_fields["pt"]) * (1.0 - ak.to_numpy(stored_fields["rawFactor"]).astype(np.float64))
        return 1.0 - raw_pt / corrected_pt

    return layouts.build_virtual_array(ak.forms.NumpyForm("float64"), len(corrected_pt), compute_raw_factor)


def _merge_values(is_first: Any, first: Layout, second: Layout, dtype: np.dtype[Any]) -> Floats:
    values = np.empty(len(is_first), dtype)
    values[is_first] = ak.to_numpy(first)
    values[~is_first] = ak.to_numpy(second)
    return values


def _merge_lazily(is_first: Any, first: Layout, second: Layout) -> Layout:
    """Return the values of `first` where `is_first` is true, and those of `second` elsewhere."""
    dtype = np.result_type(first.content.dtype, second.content.dtype)
    generate = partial(_merge_values, is_first, first, second, dtype)
    return layouts.build_virtual_array(ak.forms.NumpyForm(dtype.name), len(is_first), generate)
