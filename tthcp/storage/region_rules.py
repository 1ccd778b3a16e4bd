"""What a table's `region` column can't give: categories of the signal region, and cuts on networks' outputs.

Networks are trained on the signal region's tables, so these keep their events and are divided when they are read.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from configs.cuts import Condition
from reco.arrays import Booleans
from tthcp.storage.json_format import JsonRecord
from tthcp.storage.labels import Labels

# The column whose bit i is set if the event passes all cuts of region i but those on networks' outputs.
REGION_BITS = "region_bits"


class RegionRule(JsonRecord):
    """What is left to decide about one region after `process`."""

    name: str
    is_category: bool = False
    """Whether the region is a part of the signal region."""
    score_cuts: tuple[Condition, ...] = ()
    """Its cuts that read a network's output. A category's are those beyond the signal region's."""


class RegionRules(JsonRecord):
    """The rule of each region, in the order of the settings, with the signal region first."""

    rules: tuple[RegionRule, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the regions."""
        return tuple(rule.name for rule in self.rules)

    @property
    def score_cut_columns(self) -> list[str]:
        """The columns that the cuts on networks' outputs read."""
        return sorted({name for rule in self.rules for cut in rule.score_cuts for name in cut.columns})

    def compute_stored_masks(self, block: Mapping[str, Any]) -> list[Booleans]:
        """Return each region's events before the cuts on networks' outputs. With such cuts, regions can overlap."""
        return [block[REGION_BITS] & (1 << index) != 0 for index in range(len(self.rules))]

    def compute_masks(self, block: Mapping[str, Any]) -> list[Booleans]:
        """Return each region's events. Those of the signal region are also in one category, if there are any."""
        masks = self.compute_stored_masks(block)
        if not len(masks[0]):
            return masks
        for mask, rule in zip(masks, self.rules, strict=True):
            for cut in rule.score_cuts:
                mask &= cut.evaluate(block, mask)
        is_unassigned = {True: masks[0].copy(), False: ~masks[0]}
        for mask, rule in zip(masks[1:], self.rules[1:], strict=True):
            mask &= is_unassigned[rule.is_category]
            is_unassigned[rule.is_category] &= ~mask
        return masks

    def label_rows(self, block: Mapping[str, Any], masks: Mapping[int, Booleans]) -> dict[str, Any]:
        """Return the rows of `block` once for each of `masks` that has them, with that region's index as `region`."""
        rows = np.concatenate([np.flatnonzero(mask) for mask in masks.values()])
        codes = np.repeat(list(masks), [mask.sum() for mask in masks.values()])
        columns = {name: values[rows] for name, values in block.items() if name not in (REGION_BITS, "region")}
        return columns | {"region": Labels(codes, self.names)}
