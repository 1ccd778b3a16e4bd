"""The rows of the cutflow that `process` can't count: the cuts on networks' outputs, and each region after them."""

import math
from collections import defaultdict

import numpy as np

from reco.arrays import Floats
from tthcp.storage.event_store import NOMINAL, REGIONS, EventStore
from tthcp.storage.summary import CutflowStep, DatasetSummary


def _sum_weights(weights: Floats) -> Floats:
    return np.array([len(weights), weights.sum(), (weights * weights).sum()])


def extend_cutflow(store: EventStore, dataset: DatasetSummary) -> DatasetSummary:
    """Return `dataset` with a step for each cut on a network's output and each region, if the regions have rules."""
    rules = store.summary.region_rules
    if rules is None:
        return dataset
    cuts = rules.rules[0].score_cuts
    region_steps = [f"region {name}" for name in rules.names[1:]]
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(3))
    for kind in (NOMINAL, REGIONS):
        for block in store.iter_stored_blocks(dataset, ["weight"], kind, with_cut_columns=True):
            if not len(block["event"]):
                continue
            passes = rules.compute_stored_masks(block)[0]
            for cut in cuts:
                passes &= cut.evaluate(block, passes)
                sums[cut.step] += _sum_weights(block["weight"][passes])
            for step, mask in zip(region_steps, rules.compute_masks(block)[1:], strict=True):
                sums[step] += _sum_weights(block["weight"][mask])
    steps = [
        CutflowStep(step=step, events=int(sums[step][0]), weight_sum=sums[step][1], error=math.sqrt(sums[step][2]))
        for step in (*(cut.step for cut in cuts), *region_steps)
    ]
    return dataset.model_copy(update={"cutflow": (*dataset.cutflow, *steps)})
