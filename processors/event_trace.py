"""Follow every event of a chunk through the analysis, and record each cut's outcome, its objects and its weights."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from configs.settings import MAIN_REGION
from processors import duplicates, regions, weights
from processors import selection as object_selection
from processors.base import ChannelProcessor
from processors.corrections.correction_plan import SELECTED_OBJECT_FACTORS
from processors.corrections.lepton_energy import CorrectedLeptonView
from processors.event_tables import ReconstructionResult
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.input_columns import OBJECT_FACTOR
from processors.non_finite import FINITE_STEP
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.skims.selection import select_counted_leptons
from reco.arrays import Booleans, Floats, Integers
from tthcp.storage.event_store import FACTOR

# The stored fields of each collection, and those of them that a correction changes.
_STORED_FIELDS = {
    "Electron": ("pt", "eta", "phi", "charge", "id", "iso"),
    "Muon": ("pt", "eta", "phi", "charge", "id", "iso"),
    "Tau": ("pt", "eta", "phi", "id"),
    "Photon": ("pt", "eta", "phi", "id", "iso"),
    "Jet": ("pt", "eta", "phi", "mass", "btag", "id"),
}
_OPTIONAL_FIELDS = {
    "Photon": ("clusterEta", "electronVeto", "r9"),
    "Electron": ("deltaEtaSC", "dxy", "dz"),
    "Muon": ("pfRelIso04_all",),
}
_CORRECTED_FIELDS = {"Photon": ("pt",), "Jet": ("pt", "mass")}


@dataclass(frozen=True)
class SparseColumn:
    """The `values` of the chunk's events `rows`. The other events have no value."""

    rows: Integers
    values: Any


type Columns = dict[str, SparseColumn]


@dataclass(frozen=True)
class EventTrace:
    """The columns of a chunk's events, in groups, and the `rows` of the events that may be shown."""

    rows: Integers
    groups: Mapping[str, Columns]


def _describe_cuts(selection: EventSelection, event_count: int) -> Columns:
    """Return each cut's outcome for the events that reach it, and the name of the cut that an event fails."""
    columns = {}
    failed_cuts = np.full(event_count, "", object)
    previous_rows = np.arange(event_count)
    for step, rows in selection.rows_by_step.items():
        if step != "read":
            passes = np.isin(previous_rows, rows, assume_unique=True)
            name = re.sub(r"\W+", "_", re.sub(r"^cut (on )?", "", step)).strip("_")
            # A plugin's cut may have the name of one of the selection's.
            while f"cut_{name}" in columns:
                name += "_again"
            columns[f"cut_{name}"] = SparseColumn(previous_rows, passes)
            failed_cuts[previous_rows[~passes]] = step
        previous_rows = rows
    failed_rows = np.flatnonzero(failed_cuts != "")
    return {"failed_cut": SparseColumn(failed_rows, failed_cuts[failed_rows])} | columns


def _split_by_index(kind: str, field: str, collection: ObjectCollection, rows: Integers, values: Any) -> Columns:
    """Return a column of `values` for each index in the file's collection `kind`, such as `jet0_pt`."""
    indices = np.arange(len(collection)) - collection.compute_offsets()[collection.event_index]
    return {
        f"{kind.lower()}{index}_{field}": SparseColumn(
            rows[collection.event_index[indices == index]], values[indices == index]
        )
        for index in range(indices.max(initial=-1) + 1)
    }


def _describe_stored_objects(events: EventView, kind: str) -> Columns:
    is_corrected = isinstance(events, CorrectedLeptonView) and kind in events.factors
    collection = (events.uncorrected if isinstance(events, CorrectedLeptonView) else events).get_collection(kind)
    rows = np.arange(len(events))
    columns = {f"n_{kind.lower()}s_stored": SparseColumn(rows, collection.count_per_event())}
    optional_fields = [field for field in _OPTIONAL_FIELDS.get(kind, ()) if events.has_field(f"{kind}_{field}")]
    corrected_fields = ("pt",) if is_corrected else _CORRECTED_FIELDS.get(kind, ())
    for field in (*_STORED_FIELDS[kind], *optional_fields):
        name = f"{field}_stored" if field in corrected_fields else field
        columns |= _split_by_index(kind, name, collection, rows, collection[field])
    if is_corrected:
        columns |= _split_by_index(kind, "pt", collection, rows, events.get_collection(kind)["pt"])
    return columns


def _match_objects(stored: ObjectCollection, subset: ObjectCollection) -> Booleans:
    """Return whether each of `stored` is in `subset`. No correction changes an object's direction."""
    return object_selection.has_overlap(stored, subset, 0.0)


def _describe_selected_objects(events: EventView, kind: str, rows: Integers, selected: ObjectCollection) -> Columns:
    """Return which stored objects of the events `rows` are among `selected`, and their number."""
    stored = events.get_collection(kind, rows)
    count = {f"n_{kind.lower()}s_selected": SparseColumn(rows, selected.count_per_event())}
    return count | _split_by_index(kind, "selected", stored, rows, _match_objects(stored, selected))


def _describe_corrected_objects(
    kind: str, rows: Integers, stored: ObjectCollection, corrected: ObjectCollection
) -> Columns:
    """Return the corrected fields. `corrected` has some or all of the objects `stored`, in their order."""
    is_corrected = np.ones(len(stored), bool) if len(corrected) == len(stored) else _match_objects(stored, corrected)
    columns: Columns = {}
    for field in _CORRECTED_FIELDS[kind]:
        values = np.full(len(stored), np.nan)
        values[is_corrected] = corrected[field]
        columns |= _split_by_index(kind, field, stored, rows, values)
    return columns


def _describe_objects(
    processor: ChannelProcessor,
    sample: Sample,
    selection: EventSelection,
    corrected: EventObjects,
    selected: EventObjects,
) -> dict[str, Columns]:
    events = corrected.events
    all_rows = np.arange(len(events))
    groups = {kind: _describe_stored_objects(events, kind) for kind in _STORED_FIELDS if events.has_field(f"{kind}_pt")}
    lepton_rows = corrected.rows
    leptons = corrected.leptons
    if processor.channel.min_object_counts.leptons:
        # This also shows why an event fails the cut on the number of leptons.
        lepton_selection = EventSelection(selection.weights)
        lepton_selection.apply_cut(FINITE_STEP, np.isin(all_rows, selection.rows_by_step[FINITE_STEP]))
        filtered_events = processor.plugins.cut_leptons(events, sample, lepton_selection)
        lepton_rows = lepton_selection.rows
        leptons = select_counted_leptons(processor, filtered_events).take_events(lepton_rows)
    for kind, flavour in (("Electron", object_selection.ELECTRON), ("Muon", object_selection.MUON)):
        groups[kind] |= _describe_selected_objects(
            events, kind, lepton_rows, leptons.filter(leptons["flavour"] == flavour)
        )
    for kind, name in (("Photon", "photons"), ("Jet", "jets")):
        if kind in groups:
            stored = events.get_collection(kind, corrected.rows)
            groups[kind] |= _describe_corrected_objects(kind, corrected.rows, stored, getattr(corrected, name))
            groups[kind] |= _describe_selected_objects(events, kind, selected.rows, getattr(selected, name))
    groups["MET"] = {
        "met_pt_stored": SparseColumn(all_rows, events.get_scalar("MET_pt")),
        "met_phi_stored": SparseColumn(all_rows, events.get_scalar("MET_phi")),
        "met_pt": SparseColumn(corrected.rows, corrected.met_pt),
        "met_phi": SparseColumn(corrected.rows, np.arctan2(corrected.met[1], corrected.met[0])),
    }
    return groups


def _apply_user_settings(
    processor: ChannelProcessor,
    sample: Sample,
    rows: Integers,
    reconstruction: ReconstructionResult,
    selection: EventSelection,
) -> tuple[dict[str, Floats], Integers]:
    """Apply the user's formulas, scale factors and cuts to the reconstructed events `rows`.

    Returns:
        Their columns, and the index of each one's region.
    """
    is_solved = reconstruction.is_solved
    columns = processor.additions.add_observables(reconstruction.columns, is_solved)
    for name, (nominal, *variations) in processor.additions.compute_factors(
        sample, columns, is_solved, Counter()
    ).items():
        selection.multiply_weights(nominal, rows, name=name)
        for direction, varied in zip(("Up", "Down"), variations, strict=False):
            columns[FACTOR + name + direction] = np.divide(
                varied, nominal, out=np.ones_like(varied), where=nominal != 0
            )
    is_blind = processor.is_blind(sample)
    selection_names = regions.list_selection_names(processor.settings.analysis, is_blind=is_blind)
    selection_masks = dict(zip(selection_names, reconstruction.region_masks, strict=True))
    assignment = regions.RegionAssigner(processor.settings, is_blind=is_blind).assign_regions(
        selection_masks, columns, is_solved
    )
    in_signal_region = reconstruction.region_masks[0]
    for step, passes in assignment.step_masks.items():
        selection.apply_cut(step, passes[in_signal_region])
        in_signal_region = passes
    return columns, assignment.region_index


def _describe_scale_factors(
    processor: ChannelProcessor, sample: Sample, uncorrected: EventObjects, selected: EventObjects
) -> Columns:
    """Return the generator weight, the normalisation and the era's scale factors other than that for b tagging."""
    events = uncorrected.events
    rows = np.arange(len(events))
    columns = {}
    if sample.is_mc:
        columns["generator_weight"] = SparseColumn(rows, events.get_scalar("genWeight"))
        columns["normalisation"] = SparseColumn(rows, np.full(len(rows), sample.scale))
    for name, factor in processor.get_corrections(sample).factors.items():
        objects = selected if name in SELECTED_OBJECT_FACTORS else uncorrected
        columns[f"sf_{name}"] = SparseColumn(
            objects.rows, factor.evaluate(objects, Counter(), with_variations=False)[0]
        )
    return columns


def trace_events(processor: ChannelProcessor, events: EventView, sample: Sample, shift: str | None) -> EventTrace:
    """Run the analysis on `events`, and return all that `tthcp sync` shows of them.

    Args:
        processor: The channel's processor.
        events: The events.
        sample: Their dataset.
        shift: One of the sample's shifts, or None for the nominal.
    """
    processor = processor.bind_era(sample.era)
    corrections = processor.get_corrections(sample)
    uncorrected, selection = processor.apply_lepton_cuts(events, sample, shift)
    # For blind data, the cutflow has only the steps before the cuts on objects.
    counted_rows = selection.rows_by_step[list(selection.cutflow.steps)[-1]]
    corrected = corrections.correct_objects(uncorrected, shift is not None, Counter())[shift]
    selected = processor.select_corrected_objects(corrected, sample, selection)
    if corrections.b_tagging is not None:
        shift_index = None if shift is None else np.full(len(selected), list(corrections.shifts).index(shift))
        factor = corrections.compute_b_tag_factor(selected, sample, Counter(), shift_index=shift_index)
        selection.multiply_weights(factor, name="b_tagging")
    with_truth = False
    reconstruction = processor.reconstruct_events(selected, sample, selection, with_truth)
    if processor.is_blind(sample):
        processor.check_blinding(reconstruction)
    reconstruction = processor.plugins.apply_event_functions(
        selected, reconstruction, sample, selection, is_nominal=shift is None
    )
    reconstruction = processor.column_reader.add_columns(selected, reconstruction, sample, Counter())
    rows = selected.rows[reconstruction.event_indices]
    identity = duplicates.read_identity(events)
    reconstruction = replace(
        reconstruction, columns={name: values[rows] for name, values in identity.items()} | reconstruction.columns
    )
    columns, region_index = _apply_user_settings(processor, sample, rows, reconstruction, selection)
    has_region = region_index != regions.NO_REGION
    region_rows = rows[has_region]

    all_rows = np.arange(len(events))
    weight_columns = {"weight": SparseColumn(all_rows, selection.weights)}
    weight_columns |= _describe_scale_factors(processor, sample, uncorrected, selected)
    for name, (factor_rows, factor) in selection.named_factors.items():
        weight_columns[f"sf_{name}"] = SparseColumn(factor_rows, factor + np.zeros(len(factor_rows)))
    variations = weights.compute_coupling_weights(
        events, sample, region_rows, selection.weights[region_rows], Counter()
    )
    if shift is None and corrections.plan.has_variations:
        region_objects = selected.take_events(reconstruction.event_indices[has_region])
        ratios = corrections.compute_weight_variations(region_objects, sample, Counter())
        variations |= {FACTOR + name: values for name, values in ratios.items()}
        variations |= {name: values[has_region] for name, values in columns.items() if name.startswith(FACTOR)}

    is_solved = reconstruction.is_solved
    region_names = np.array([MAIN_REGION, *processor.settings.analysis.regions], object)
    groups = {
        "identity": {name: SparseColumn(all_rows, values) for name, values in identity.items()},
        "region": {"region": SparseColumn(region_rows, region_names[region_index[has_region]])},
        "cuts": _describe_cuts(selection, len(events)),
        "weights": weight_columns,
        **_describe_objects(processor, sample, selection, corrected, selected),
        "observables": {
            name: SparseColumn(rows[is_solved], values[is_solved])
            for name, values in columns.items()
            if isinstance(values, np.ndarray) and not name.startswith((FACTOR, OBJECT_FACTOR)) and name not in identity
        },
        "variations": {name: SparseColumn(region_rows, values) for name, values in variations.items()},
    }
    if not processor.is_blind(sample):
        return EventTrace(all_rows, groups)
    # An event that fails a cut on objects is hidden too, since the blind events would be the missing ones.
    return EventTrace(np.union1d(np.setdiff1d(all_rows, counted_rows), region_rows), groups)
