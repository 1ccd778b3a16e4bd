"""Add the events that a skim dropped to the cutflow of the events that it kept."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import add

from configs.settings import Settings
from processors.skims.record import iter_source_files
from tthcp.storage import digests
from tthcp.storage.chunk_metadata import Cutflow
from workflow.inputs.plan import DatasetPlan
from workflow.stages.table_keys import compute_candidate_key

SKIM_STEP = "skim"
# These change only the weights' scale, or the events after the selection.
_UNRELATED_METADATA = ("xsec", "sum_of_weights", "process_angles")


def compute_cutflow_key(settings: Settings, plan: DatasetPlan) -> str:
    """Return a digest of all that decides the cutflow of dropped events. It is the same for a skim and its input."""
    section = settings.analysis
    reconstruction = type(section).model_fields["reconstruction"].default
    section = section.model_copy(update={"regions": {}, "cuts": {}, "models": (), "reconstruction": reconstruction})
    settings = settings.model_copy(update={"unblind": True, settings.channel: section})
    # The modification time in a change token says nothing about the events.
    files = (replace(file, change_token=file.content_digest) for file in iter_source_files(plan.files.values()))
    metadata = {key: value for key, value in plan.metadata.items() if key not in _UNRELATED_METADATA}
    table_key = compute_candidate_key(settings, replace(plan, files=dict(enumerate(files))))
    return digests.compute_digest(table_key, metadata)


def add_cutflows(cutflows: Iterable[Cutflow]) -> Cutflow:
    """Return the sum of one or more cutflows with the same steps."""
    return reduce(add, cutflows)


def _add_scaled_steps(cutflow: Cutflow, dropped: Cutflow, scale: float) -> Cutflow:
    """Add `dropped`, whose weights lack the factor `scale`, to those steps that `cutflow` has."""
    steps = {}
    for step, (event_count, weight_sum, squared_sum) in cutflow.steps.items():
        dropped_count, dropped_sum, dropped_squared_sum = dropped.steps.get(step, (0, 0.0, 0.0))
        steps[step] = (
            event_count + dropped_count,
            weight_sum + scale * dropped_sum,
            squared_sum + scale**2 * dropped_squared_sum,
        )
    return Cutflow(steps, Counter(cutflow.diagnostic_counts) + Counter(dropped.diagnostic_counts))


def restore_cutflow(settings: Settings, plan: DatasetPlan, cutflow: Cutflow) -> Cutflow:
    """Return the cutflow of the files from which the dataset's skims were made, given `cutflow` of the skims.

    If the settings differ from the skim's, it is unknown at which step a dropped event would have failed. Those events
    then count as read, and fail a step `SKIM_STEP`.
    """
    records = [record for file in plan.files.values() for record in file.skims]
    if not records:
        return cutflow
    key = compute_cutflow_key(settings, plan)
    if all(key in record.dropped_cutflows or not record.dropped_events[0] for record in records):
        for record in records:
            cutflow = _add_scaled_steps(cutflow, record.dropped_cutflows.get(key, Cutflow({})), plan.sample.scale)
        return cutflow
    read_step = cutflow.steps["read"]
    cutflow = replace(cutflow, steps={"read": read_step, SKIM_STEP: read_step, **cutflow.steps})
    dropped = add_cutflows(Cutflow({"read": record.dropped_events}) for record in records)
    return _add_scaled_steps(cutflow, dropped, plan.sample.scale)
