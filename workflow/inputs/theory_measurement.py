"""Measure on a dataset's first events whether it is tt̄, its mean top-pT weight, and its direction of PDF variation.

The number of events is fixed, so the result depends on neither chunks nor workers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from configs.errors import UserError
from configs.settings import Settings
from processors.channels import CHANNELS
from processors.corrections import theory, top_pt
from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.pdf_members import MEMBER_COLUMNS, compute_direction
from processors.events.objects import EventView
from processors.samples.dataset import Dataset
from processors.samples.file_metadata import FileMetadata
from processors.samples.generator_measurement import GeneratorMeasurement
from processors.samples.sample import Sample
from processors.skims.record import iter_source_files
from tthcp.storage import digests
from workflow.inputs.first_events import iter_first_events
from workflow.inputs.input_cache import InputCache

# The weights spread by 2.5%, so their mean has an error of about 0.03%.
MEASURED_EVENT_COUNT = 10_000
_MAX_FILE_COUNT = 10


def _read_generator_weights(events: EventView) -> np.ndarray:
    """Return genWeight, with 0 for a value that is not finite. Processing reports those."""
    return np.nan_to_num(events.get_scalar("genWeight").astype(np.float64), nan=0.0, posinf=0.0, neginf=0.0)


def _measure_pdf_direction(batches: Sequence[EventView], pdf_101: theory.PdfKind | None) -> list[float]:
    changes = np.zeros(len(MEMBER_COLUMNS))
    for events in batches:
        deviations = theory.read_pdf_weights(events, np.arange(len(events)), pdf_101, Counter()).deviations
        changes += (_read_generator_weights(events)[:, None] * deviations).sum(axis=0)
    return compute_direction(changes).tolist()


def _measure_top_pt_mean(batches: Sequence[EventView], formula: str, *, is_declared: bool) -> list[float]:
    """Return the mean weight in a list, which is empty unless most events are tt̄: any top pair, if `is_declared`."""
    sums = np.zeros(2)
    event_count = ttbar_count = 0
    for events in filter(top_pt.has_generator_record, batches):
        rows = np.arange(len(events))
        weights, has_pair = top_pt.compute_weights(events, rows, formula)
        generator_weights = _read_generator_weights(events)[has_pair]
        sums += (generator_weights * weights[has_pair]).sum(), generator_weights.sum()
        event_count += len(events)
        ttbar_count += int((has_pair if is_declared else top_pt.find_ttbar_events(events, rows, has_pair)).sum())
    if 2 * ttbar_count <= event_count:
        return []
    return [float(sums[0] / sums[1]) if (sums > 0).all() else 1.0]


def _measure_first_events(
    files: Sequence[FileMetadata], plan: CorrectionPlan, settings: Settings, cache: InputCache, *, is_declared: bool
) -> GeneratorMeasurement:
    """Return the measurements that `plan` needs, from `cache` if it has them."""
    formula = plan.era.top_pt if top_pt.SOURCE in plan else None
    prefixes = (*([theory.PDF_FIELD] if "theory" in plan else []), *(top_pt.FIELDS if formula else []))
    identities = [(file.uuid, file.change_token, file.tree_path) for file in files]
    key = digests.compute_digest(
        "theory", identities, prefixes, formula, plan.era.pdf_101, is_declared, settings.branches
    )
    if cache.has_measurement(key):
        values = cache.get_measurement(key)
    else:
        has_fields = any(field in file.branch_mapping.sources for file in files for field in prefixes)
        read_results = list(
            iter_first_events(
                files if has_fields else (),
                ("genWeight", *prefixes),
                settings.transfers,
                event_count=MEASURED_EVENT_COUNT,
                max_file_count=_MAX_FILE_COUNT,
            )
        )
        batches = [events for events in read_results if events is not None]
        values = {
            "pdf_direction": _measure_pdf_direction(batches, plan.era.pdf_101) if "theory" in plan else [],
            "top_pt_mean": _measure_top_pt_mean(batches, formula, is_declared=is_declared) if formula else [],
        }
        if len(batches) == len(read_results):
            cache.set_measurement(key, values)
    return GeneratorMeasurement(
        tuple(values["pdf_direction"]) or None, formula, next(iter(values["top_pt_mean"]), None)
    )


def _select_skim_measurement(
    dataset: Dataset, stored: GeneratorMeasurement, plan: CorrectionPlan
) -> GeneratorMeasurement:
    """Return the parts of a skim's measurement that `plan` needs, since the skim lacks the events to repeat it."""
    if "theory" not in plan:
        stored = replace(stored, pdf_direction=None)
    if top_pt.SOURCE not in plan:
        return replace(stored, top_pt_formula=None, top_pt_mean=None)
    if stored.top_pt_formula != plan.era.top_pt:
        raise UserError(
            f"dataset '{dataset.name}': the correction top_pt is normalised before any selection, and its skim was "
            "made without it or with another formula. Run `tthcp skim` again, or add top_pt to corrections.off."
        )
    return stored


def _lacks_generated_events(dataset: Dataset, files: Sequence[FileMetadata]) -> bool:
    """Return whether another program has skimmed the files, and the cross section is that before the skim."""
    sources = list(iter_source_files(files))
    generated_count = sum(file.generated_event_count or 0 for file in sources)
    return dataset.metadata.sum_of_weights != "events" and generated_count > sum(file.entry_count for file in sources)


def measure_dataset(
    dataset: Dataset, files: Sequence[FileMetadata], sample: Sample, settings: Settings, cache: InputCache
) -> GeneratorMeasurement | None:
    """Return the measurement of a dataset, or None if it has no theory correction.

    Args:
        dataset: The dataset.
        files: Its readable files.
        sample: Its sample, from the unresolved metadata.
        settings: The analysis settings.
        cache: Stores the result, so that a later run opens no file.

    Raises:
        UserError: The metadata asks for a top-pT reweighting that can't be applied, or a skim lacks its normalisation.
    """
    plan = CorrectionPlan.from_sample(settings, sample, uses_photons=CHANNELS[settings.channel].uses_photons)
    is_declared = bool(dataset.metadata.top_pt)
    if is_declared and (sample.cp or not sample.is_mc or not plan.era.top_pt):
        raise UserError(
            f"dataset '{dataset.name}' has top_pt: true, which needs a simulated background in an era with a top_pt "
            f"formula. Remove it, or set eras.{sample.era}.top_pt."
        )
    if "theory" not in plan and top_pt.SOURCE not in plan:
        return None
    stored = next(
        (record.generator_measurement for file in files for record in file.skims if record.generator_measurement), None
    )
    if stored is not None or (any(file.skims for file in files) and top_pt.SOURCE in plan):
        measurement = _select_skim_measurement(dataset, stored or GeneratorMeasurement(), plan)
        if "theory" in plan and measurement.pdf_direction is None:
            repeated = _measure_first_events(files, plan, settings, cache, is_declared=is_declared)
            measurement = replace(measurement, pdf_direction=repeated.pdf_direction)
    else:
        measurement = _measure_first_events(files, plan, settings, cache, is_declared=is_declared)
    if measurement.top_pt_mean is not None and _lacks_generated_events(dataset, files):
        # The mean over the events that the skim kept would be biased.
        measurement = replace(measurement, top_pt_mean=1.0)
    if (
        is_declared
        and top_pt.SOURCE in plan
        and measurement.top_pt_mean is None
        and any(file.entry_count for file in files)
    ):
        raise UserError(
            f"dataset '{dataset.name}' has top_pt: true, but most of its first events have no top quark and antiquark "
            "in GenPart. Use files with the generator record, or set top_pt: false."
        )
    return measurement


def iter_notes(files: Sequence[FileMetadata], measurement: GeneratorMeasurement | None) -> Iterator[str]:
    """Yield a note on each theory correction that the dataset's `files` don't allow as it is meant."""
    mappings = [file.branch_mapping for file in files if file.entry_count]
    lacks_record = mappings and not any(mapping.sources.keys() >= set(top_pt.FIELDS) for mapping in mappings)
    if measurement and measurement.top_pt_formula and lacks_record:
        yield "it has no GenPart, so there is no top-pT reweighting; if it is not tt̄, set top_pt: false in its metadata"
    if measurement and measurement.top_pt_mean == 1.0:
        yield (
            "its files lack the events before their skim, so the top-pT weight is not normalised; with CMS's formulas, "
            "that lowers the cross section by about 1%"
        )
    if len(set_ids := list_pdf_set_ids(files)) > 1:
        yield (
            f"its files have the PDF sets {', '.join(map(str, set_ids))}, whose members are summed as those of one "
            "set, which understates the PDF uncertainty; list them as separate datasets"
        )


def list_pdf_set_ids(files: Sequence[FileMetadata]) -> list[int]:
    """Return the distinct LHAPDF IDs that the titles of `files` name."""
    titles = {file.branch_mapping.titles.get(theory.PDF_FIELD, "") for file in files}
    return sorted({set_id for title in titles if (set_id := theory.parse_pdf_set_id(title))})
