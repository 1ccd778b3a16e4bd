"""Build `summary.json` and `histograms.root` from the merged output of the processor."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from configs.errors import UserError
from configs.settings import MAIN_REGION, Settings
from inference import input_settings, training_keys
from processors import regions
from processors.channels import CHANNELS
from processors.corrections import counts
from processors.corrections.correction_plan import CorrectionPlan
from processors.duplicates import check_duplicates
from processors.histograms import Histograms
from processors.non_finite import FINITE_STEP
from processors.output import ProcessorOutput
from processors.skims.record import iter_source_files
from stats import dataset_diagnostics, diagnostic_records
from tthcp import __version__
from tthcp.storage import digests, root_file
from tthcp.storage.chunk_metadata import Cutflow
from tthcp.storage.summary import ChannelSummary, CutflowStep, DatasetSummary, ProcessedFile, SkippedFile
from workflow.inputs.plan import Chunk, DatasetPlan
from workflow.inputs.theory_measurement import list_pdf_set_ids
from workflow.skims import cutflows

_RATE_TERMS = ("even", "odd", "vector")  # the coupling terms that are cross sections in themselves


def _iter_normalisation_notes(plan: DatasetPlan, cutflow: Cutflow) -> Iterator[str]:
    _, weight_sum, _ = cutflow.steps["read"]
    stored_sum = weight_sum / plan.sample.scale
    expected_sum = plan.metadata.get("sum_of_weights")
    is_unskimmed = all(
        file.generated_event_count == file.entry_count for file in iter_source_files(plan.files.values())
    )
    if not (plan.entry_count and is_unskimmed and isinstance(expected_sum, float)):
        return
    if not math.isclose(stored_sum, expected_sum, rel_tol=1e-4):
        yield f"no event was skimmed, but genWeight sums to {stored_sum:.6g}, not to {expected_sum:.6g}"


def _iter_treatment_notes(settings: Settings, plan: DatasetPlan, corrections: CorrectionPlan) -> Iterator[str]:
    sample = plan.sample
    era = corrections.era
    if not sample.is_mc and not settings.unblind:
        yield "signal regions are blind, so the cutflow omits the cuts on objects; --set unblind=true opens them"
    if not sample.corrected:
        return
    if set(sample.streams) != set(era.streams):
        yield f"only the triggers of {', '.join(sample.streams)} are used, since the list has no other data"
    is_cms_simulation = any(file.branch_mapping.format == "NanoAOD" and file.has_pileup for file in plan.files.values())
    if not corrections.names and (is_cms_simulation or not sample.is_mc):
        if era.streams or sample.era != Settings.model_fields["era"].default:
            yield f"no corrections are applied, since era '{sample.era}' has none for it, or they are off"
        else:
            yield f"no corrections or triggers are applied, since its era is '{sample.era}'; give it a 'year'"


def _compute_effective_events(plan: DatasetPlan, histograms: Histograms) -> dict[str, float]:
    """Return (Σw)² / Σw² of the reconstructed events: as generated, and for each term in `_RATE_TERMS`."""
    totals = dict(zip(histograms.weight_columns, histograms.sums[0].sum(axis=0).tolist(), strict=True))
    columns = {"generated": "weight"}
    columns |= {term: f"weight_{term}" for term in plan.sample.known_terms if term in _RATE_TERMS}
    effective_events = {}
    for name, column in columns.items():
        weight_sum, squared_sum = totals[column]
        effective_events[name] = weight_sum**2 / (squared_sum or math.inf)
    return effective_events


def _build_cutflow(settings: Settings, plan: DatasetPlan, cutflow: Cutflow) -> dict[str, CutflowStep]:
    """Return the steps by name. Raise UserError if the certified-luminosity list rejects every event."""
    steps = {
        name: CutflowStep(step=name, events=event_count, weight_sum=weight_sum, error=math.sqrt(squared_sum))
        for name, (event_count, weight_sum, squared_sum) in cutflow.steps.items()
    }
    if "certified" in steps and steps["certified"].events == 0 < steps[FINITE_STEP].events:
        raise UserError(
            f"no event of dataset '{plan.dataset.name}' is in {settings.eras[plan.sample.era].certified}. "
            "Is that list for another year?"
        )
    if steps[FINITE_STEP].events == steps.get(cutflows.SKIM_STEP, steps["read"]).events:
        del steps[FINITE_STEP]
    return steps


def _summarise_dataset(settings: Settings, plan: DatasetPlan, output: ProcessorOutput) -> DatasetSummary:
    sample = plan.sample
    name = plan.dataset.name
    output = replace(output, cutflow=cutflows.restore_cutflow(settings, plan, output.cutflow))
    steps = _build_cutflow(settings, plan, output.cutflow)
    corrections = CorrectionPlan.from_sample(settings, sample, uses_photons=CHANNELS[settings.channel].uses_photons)
    variations = [name for region, name in output.other_histograms if region == MAIN_REGION]
    effective_events = _compute_effective_events(plan, output.histograms)
    notes = [*plan.notes, *_iter_normalisation_notes(plan, output.cutflow)]
    if sample.cp and sample.cp.matrix_element:
        # This imports numba, which a rerun from stored tables needs for nothing else.
        from workflow.inputs import matrix_element_checks

        notes.append(
            matrix_element_checks.check_processed_dataset(
                name, sample.cp.matrix_element, output.cutflow.diagnostic_counts, effective_events
            )
        )
    notes += _iter_treatment_notes(settings, plan, corrections)
    is_normalised = sample.is_mc and not plan.dataset.from_command_line
    is_blind = not sample.is_mc and not settings.unblind
    diagnostic_counts = counts.summarize_counts(name, output.cutflow.diagnostic_counts, is_blind=is_blind)
    return DatasetSummary(
        read=steps["read"].events,
        selected=steps["selected"].events,
        reconstructed=steps["reconstructed"].events,
        selected_yield=steps["selected"].weight_sum,
        process=plan.dataset.process,
        kind="data" if not sample.is_mc else "signal" if sample.cp else "background",
        normalised=is_normalised,
        xsec_pb=plan.metadata["xsec"] if is_normalised else None,
        sum_of_weights=plan.metadata["sum_of_weights"] if is_normalised else None,
        cp=plan.metadata.get("cp"),
        terms=tuple(sample.known_terms),
        effective_events=effective_events,
        era=sample.era,
        luminosity_fb=settings.get_luminosity(sample.era),
        corrections=tuple(sorted(corrections.names)),
        counts=diagnostic_counts["counts"],
        count_totals=diagnostic_counts["count_totals"],
        weight_variations=tuple(name for name in variations if name not in output.shifts),
        shifts=output.shifts,
        pdf_set=min(list_pdf_set_ids(list(plan.files.values())), default=0) if "theory" in corrections else None,
        region_yields={
            region: histograms.sums[0, :, 0, 0].sum()
            for (region, variation), histograms in output.other_histograms.items()
            if not variation
        },
        directory=plan.directory_name,
        cutflow=tuple(steps.values()),
        files=tuple(
            ProcessedFile(file=file.file.location, uuid=file.uuid, events=file.entry_count)
            for file in plan.files.values()
        ),
        skipped_files=tuple(SkippedFile(file=error.location, reason=error.reason) for error in plan.skipped_files),
        complete=not plan.skipped_files,
        notes=tuple(notes),
    )


def _compute_training_fingerprint(
    datasets: Mapping[str, DatasetSummary], chunks: Sequence[Chunk], outputs: Mapping[str, ProcessorOutput]
) -> str:
    """Return a digest of the signal region's simulated events and their relative weights."""
    simulated = {name: dataset for name, dataset in datasets.items() if dataset.normalised}
    return digests.compute_digest(
        [chunk.candidate_key for chunk in chunks if chunk.dataset in simulated],
        [
            (dataset.xsec_pb, dataset.sum_of_weights, outputs[name].training_digest)
            for name, dataset in simulated.items()
        ],
        training_keys.get_training_luminosities({dataset.era: dataset.luminosity_fb for dataset in simulated.values()}),
    )


def build_summary(
    settings: Settings,
    plans: Sequence[DatasetPlan],
    chunks: Sequence[Chunk],
    outputs: Mapping[str, ProcessorOutput],
    fingerprint: str,
) -> ChannelSummary:
    """Return the channel's summary, or raise UserError if the totals show that the input is invalid."""
    check_duplicates(outputs[plan.dataset.name].event_index for plan in plans)
    datasets = {plan.dataset.name: _summarise_dataset(settings, plan, outputs[plan.dataset.name]) for plan in plans}
    era_names = {plan.sample.era for plan in plans}
    recorded_settings = settings.analysis.model_dump(mode="json", exclude={"fit"})
    recorded_settings |= settings.model_dump(mode="json", include={"branches", "corrections", "unblind"})
    if era_selections := {
        name: settings.apply_era_defaults(name).analysis.selection.model_dump(mode="json")
        for name in sorted(era_names)
        if settings.channel in settings.eras[name].selection
    }:
        recorded_settings["era_selections"] = era_selections
    diagnostics = dataset_diagnostics.diagnose_datasets(settings.channel, datasets)
    return ChannelSummary(
        tthcp=__version__,
        channel=settings.channel,
        luminosity_fb=sum(map(settings.get_luminosity, sorted(era_names))),
        datasets=datasets,
        diagnostics=tuple(diagnostic_records.encode_diagnostics(diagnostics)),
        settings=recorded_settings,
        region_rules=regions.build_region_rules(settings),
        input_settings=dict(input_settings.describe_settings(settings, era_names)),
        fingerprint=fingerprint,
        training_fingerprint=_compute_training_fingerprint(datasets, chunks, outputs),
    )


def _iter_histograms(plan: DatasetPlan, output: ProcessorOutput) -> Iterator[tuple[str, root_file.RegularHistogram]]:
    """Yield each histogram of a dataset, with its path `<dataset>[/<region>][/<term>]/<observable>[_<variation>]`."""
    for (region, variation), histograms in {(MAIN_REGION, ""): output.histograms, **output.other_histograms}.items():
        region_directory = plan.directory_name if region == MAIN_REGION else f"{plan.directory_name}/{region}"
        suffix = f"_{variation}" if variation else ""
        directories = {"weight": region_directory}
        directories |= {f"weight_{term}": f"{region_directory}/{term}" for term in plan.sample.known_terms}
        for weight, directory in directories.items():
            for (observable, (_, low, high)), sums in zip(histograms.axes.items(), histograms.sums, strict=True):
                values, variances = sums[:, histograms.weight_columns.index(weight)].T
                yield f"{directory}/{observable}{suffix}", root_file.RegularHistogram(values, variances, low, high)


def encode_histograms(plans: Sequence[DatasetPlan], outputs: Mapping[str, ProcessorOutput]) -> bytes:
    """Return the content of `histograms.root`."""
    return root_file.encode_histograms(
        {path: histogram for plan in plans for path, histogram in _iter_histograms(plan, outputs[plan.dataset.name])}
    )
