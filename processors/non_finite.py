"""Drop and count the events that have NaN or infinity in a branch that the analysis reads."""

import numpy as np

from processors.corrections import theory
from processors.events.objects import EventView
from processors.input_columns import USER_FIELD
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco.arrays import Booleans, Integers, get_event_indices

FINITE_STEP = "finite inputs"
_GENERATOR_RECORDS = ("GenPart", "LHEPart")


def _is_unused(events: EventView, sample: Sample, field: str, offsets: Integers) -> Booleans | bool:
    """Return which values of the list field `field` may be non-finite because no result depends on them."""
    collection, _, member = field.partition("_")
    if collection in _GENERATOR_RECORDS and member != "pt":
        # A particle along the beam, such as an incoming parton, has an infinite pseudorapidity.
        return events.get_collection(collection)["pt"] == 0
    if sample.cp is not None and field == sample.cp.weights:
        entries = sample.cp.points or sample.cp.angles
        positions = np.arange(offsets[-1]) - offsets[get_event_indices(offsets)]
        return np.isin(positions, [index for index, entry in enumerate(entries) if entry is None])
    return False


def _is_variation(field: str) -> bool:
    """Return whether `field` is read only with systematics on, so that it must not change the nominal result."""
    return field in theory.FIELDS or field.startswith(("MET_unclustered", "Photon_dEsigma"))


def drop_non_finite_events(events: EventView, sample: Sample, selection: EventSelection) -> None:
    """Apply the cutflow step `FINITE_STEP`, and count the dropped events by branch in the diagnostic counts."""
    is_finite = np.ones(len(events), bool)
    # A branch that serves a variation and a nominal field gets the nominal one, which comes last.
    sources = sorted(events.branch_mapping.sources.items(), key=lambda item: not _is_variation(item[0]))
    # A branch that only the user's formulas read must not change the yields. Their results are checked instead.
    fields = {branch: field for field, source in sources if USER_FIELD not in field for branch in source.branches}
    for branch, field in fields.items():
        if events.is_branch_finite(branch):
            continue
        values, offsets = events.read_branch(branch)
        is_invalid = ~np.isfinite(values)
        if offsets is None:
            rows = np.flatnonzero(is_invalid)
        else:
            is_invalid &= np.logical_not(_is_unused(events, sample, field, offsets))
            rows = np.unique(get_event_indices(offsets)[is_invalid])
        if _is_variation(field):
            selection.diagnostic_counts[f"{branch}: non-finite, event not varied"] += len(rows)
        else:
            is_finite[rows] = False
            selection.diagnostic_counts[f"{branch}: non-finite, event dropped"] += len(rows)
    selection.apply_cut(FINITE_STEP, is_finite[selection.rows])
