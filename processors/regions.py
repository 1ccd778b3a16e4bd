"""Assign each event to a region: the first whose cuts it passes, with the signal region at index 0."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from configs.channel_settings import MAIN_REGION, ChannelSettings, RegionSettings
from configs.cuts import Condition
from configs.errors import UserError
from configs.settings import Settings
from processors.skims.object_counts import ObjectCounts
from reco.arrays import Booleans, Floats, Integers
from reco.observables import learned_observables
from tthcp.storage.region_rules import RegionRule, RegionRules

NO_REGION = -1
# The name of the signal region's selection before blinding. A region that relaxes a cut shares its events.
_UNBLINDED_SELECTION = "selected"


def _describe_selection(region: RegionSettings) -> str:
    """Return a name for the cuts of `region` that the processor applies. Regions with equal cuts get equal names."""
    return region.model_dump_json(include={"b_jets", "met"})


def _relaxes_cuts(regions: Mapping[str, RegionSettings]) -> bool:
    return any(region.relaxes_cuts for region in regions.values())


def list_selection_names(section: ChannelSettings, *, is_blind: bool) -> list[str]:
    """Return the name of each mask of `compute_region_masks`.

    A region's other settings read only stored columns, so that changing them opens no ROOT file.
    """
    names = [_describe_selection(region) for region in section.regions.values() if region.has_selection]
    return [MAIN_REGION, *names, *([_UNBLINDED_SELECTION] if is_blind and _relaxes_cuts(section.regions) else [])]


def has_blind_candidates(section: ChannelSettings) -> bool:
    """Return whether the cuts on stored columns decide which events of blind collision data are in a signal region."""
    return any(region.relaxes_cuts or (region.signal and region.has_selection) for region in section.regions.values())


def get_min_b_jet_count(section: ChannelSettings, signal_count: int) -> int:
    """Return the number of b jets that the loosest region needs. The signal region needs `signal_count`."""
    return min([signal_count, *(region.b_jets[0] for region in section.regions.values() if region.b_jets)])


def get_min_object_counts(channel_counts: ObjectCounts, section: ChannelSettings) -> ObjectCounts:
    """Return a channel's `min_object_counts`, with the number of b jets that the loosest region of `section` needs."""
    signal_count = getattr(section.selection, "b_jets", channel_counts.b_jets) if channel_counts.b_jets else 0
    return replace(channel_counts, b_jets=get_min_b_jet_count(section, signal_count))


def compute_region_masks(
    regions: Mapping[str, RegionSettings],
    in_signal_region: Booleans,
    is_eligible: Booleans,
    b_jet_count: Integers,
    met_pt: Floats,
    passes_met_cut: Booleans,
    *,
    passes_jet_cuts: Booleans | None = None,
    is_blind: bool = False,
) -> Booleans:
    """Apply each region's cuts on b jets and MET, which precede the reconstruction.

    Args:
        regions: The regions other than the signal region.
        in_signal_region: Whether each event passes the signal region's selection, and is not blinded.
        is_eligible: Whether each event may be assigned to one of `regions`.
        b_jet_count: Each event's number of b-tagged jets.
        met_pt: Each event's MET in GeV.
        passes_met_cut: Whether each event passes the signal region's MET cut, which applies to a region without `met`.
        passes_jet_cuts: Whether each event passes the signal region's other cuts, which apply to a region without
            `b_jets`. If it is given, `is_eligible` must include the signal region's events, blind ones too.
        is_blind: Whether the events are blind collision data. It is read only with `passes_jet_cuts`.

    Returns:
        Whether each event passes each selection of `list_selection_names`, with shape (selection, event).

    Raises:
        UserError: A region relaxes a cut, or has `met` and no `b_jets`, and `passes_jet_cuts` is not given.
    """
    masks = [in_signal_region]
    unblinded_masks = []
    if passes_jet_cuts is not None and is_blind:
        is_selected = passes_jet_cuts & passes_met_cut
        if _relaxes_cuts(regions):
            unblinded_masks.append(is_selected)
        else:
            is_eligible = is_eligible & (in_signal_region | ~is_selected)
    for name, region in regions.items():
        if passes_jet_cuts is None and (region.relaxes_cuts or (region.met and not region.b_jets)):
            raise UserError(
                f"region '{name}' needs the channel to give passes_jet_cuts and is_blind to compute_region_masks. "
                "Without them, a region needs b_jets, and can't have invert or ignore."
            )
        if not region.has_selection:
            continue
        passes_met = passes_met_cut if region.met is None else (met_pt > region.met[0]) & (met_pt <= region.met[1])
        if region.b_jets is None:
            passes_jets = np.asarray(passes_jet_cuts, bool)
        else:
            passes_jets = (b_jet_count >= region.b_jets[0]) & (b_jet_count <= region.b_jets[1])
        masks.append(is_eligible & passes_met & passes_jets)
    return np.array([*masks, *unblinded_masks])


def list_score_columns(settings: Settings) -> set[str]:
    """Return the outputs of the channel's networks."""
    models = settings.models.items()
    return {column for name, options in models for column in learned_observables.describe_outputs(name, options)}


def list_score_cuts(settings: Settings) -> list[Condition]:
    """Return the cuts of any region that read a network's output."""
    conditions = settings.analysis.list_all_conditions()
    scores = list_score_columns(settings) if conditions else set()
    return [condition for condition in conditions if scores.intersection(condition.columns)]


def build_region_rules(settings: Settings) -> RegionRules | None:
    """Return how the stored events are divided when they are read, or None if their tables give their regions."""
    section = settings.analysis
    score_keys = {cut.key for cut in list_score_cuts(settings)}
    if not score_keys and not section.has_categories:
        return None
    return RegionRules(
        rules=tuple(
            RegionRule(
                name=name,
                is_category=section.is_category(name),
                score_cuts=tuple(cut for cut in section.list_conditions(name) if cut.key in score_keys),
            )
            for name in section.list_region_names()
        )
    )


@dataclass(frozen=True)
class RegionAssignment:
    """The regions of some events, before any cut on a network's output.

    Attributes:
        region_index: The first region that each event may be in, or `NO_REGION`. It is never a category.
        region_bits: The column `REGION_BITS`, if the regions have `RegionRules`.
        step_masks: The signal region's events after each step of the cutflow that follows `selected`.
    """

    region_index: Integers
    region_bits: Integers | None
    step_masks: Mapping[str, Booleans]


class RegionAssigner:
    """Applies the cuts on stored columns. With `is_blind`, an event that may be in a signal region gets no region."""

    def __init__(self, settings: Settings, *, is_blind: bool) -> None:
        self._channel_name = settings.channel
        self._section = settings.analysis
        self._is_blind = is_blind
        self._has_rules = build_region_rules(settings) is not None
        score_keys = {cut.key for cut in list_score_cuts(settings)}
        conditions = {name: self._section.list_conditions(name) for name in self._section.list_region_names()}
        self._stored_cuts = {
            name: [cut for cut in cuts if cut.key not in score_keys] for name, cuts in conditions.items()
        }
        self._score_cuts = {
            name: {(cut.formula, cut.is_inverted) for cut in cuts if cut.key in score_keys}
            for name, cuts in conditions.items()
        }

    def _select_events(self, name: str, selection_masks: Mapping[str, Booleans]) -> Booleans:
        """Return the events that pass the processor's cuts of the region `name`, whether blind or not."""
        is_selected = selection_masks.get(_UNBLINDED_SELECTION, selection_masks[MAIN_REGION])
        region = self._section.regions.get(name)
        if region is None or not region.has_selection:
            return is_selected
        mask = selection_masks[_describe_selection(region)]
        return mask if region.relaxes_cuts else mask & ~is_selected

    def _compute_masks(
        self, selection_masks: Mapping[str, Booleans], columns: Mapping[str, Floats], is_solved: Booleans
    ) -> dict[str, Booleans]:
        """Return the events that may be in each region, whatever the networks' outputs turn out to be."""
        is_category = self._section.is_category
        masks: dict[str, Booleans] = {}
        for name, cuts in self._stored_cuts.items():
            mask = masks[MAIN_REGION] if is_category(name) else self._select_events(name, selection_masks) & is_solved
            for cut in cuts:
                mask = mask & cut.evaluate(columns, mask)
            for earlier_name, earlier_mask in masks.items():
                # An event that passes this region's cuts on scores then passes those of the earlier region too.
                is_implied = self._score_cuts[earlier_name] <= self._score_cuts[name]
                if is_implied and is_category(earlier_name) == is_category(name):
                    mask = mask & ~earlier_mask
            masks[name] = mask
        return masks

    def _find_blind_events(self, masks: Mapping[str, Booleans], is_visible: Booleans) -> Booleans:
        """Return the events that may be in a blind region. `is_visible` marks the signal region's sidebands."""
        is_blind = masks[MAIN_REGION] & ~is_visible
        visible_masks = {MAIN_REGION: masks[MAIN_REGION] & is_visible}
        for name, region in self._section.regions.items():
            if region.signal and not region.is_category:
                is_blind |= masks[name]
            elif not region.is_category:
                visible_masks[name] = masks[name]
        for name, mask in visible_masks.items():
            if (mask & is_blind).any():
                raise UserError(
                    f"{self._channel_name}.regions: only a network's output separates '{name}' from a blind region, "
                    "and blind collision data is never scored. Separate them by another cut, or blind both with "
                    "signal: true."
                )
        return is_blind

    def assign_regions(
        self, selection_masks: Mapping[str, Booleans], columns: Mapping[str, Floats], is_solved: Booleans
    ) -> RegionAssignment:
        """Assign events to regions.

        Args:
            selection_masks: Whether each event passes each selection of `list_selection_names`.
            columns: The events' columns, with the user's observables.
            is_solved: Whether the reconstruction of each event succeeded.

        Raises:
            UserError: A cut is NaN, or blinding would leave a region with only a part of its collision data.
        """
        passes = selection_masks[MAIN_REGION]
        step_masks = {}
        for cut in self._stored_cuts[MAIN_REGION]:
            passes = passes & cut.evaluate(columns, passes & is_solved)
            step_masks[cut.step] = passes
        step_masks["reconstructed"] = passes & is_solved
        masks = self._compute_masks(selection_masks, columns, is_solved)
        stacked_masks = np.array(list(masks.values()))
        if self._is_blind:
            stacked_masks &= ~self._find_blind_events(masks, selection_masks[MAIN_REGION])
        region_index = np.where(stacked_masks.any(axis=0), stacked_masks.argmax(axis=0), NO_REGION)
        region_bits = (1 << np.arange(len(masks))) @ stacked_masks if self._has_rules else None
        return RegionAssignment(region_index, region_bits, step_masks)
