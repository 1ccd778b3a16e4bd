"""Run the requested stage after those that it needs."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from configs.errors import UserError
from reco.observables import learned_observables
from stats import default_axes, fit_checks
from stats.fit_results import FitResult
from tthcp.report import tables
from tthcp.storage.summary import has_interference
from workflow import console, stage_table
from workflow.inputs import das_files, reading
from workflow.outputs import lock, records, run_record
from workflow.outputs.run_record import RunRecord
from workflow.run import Results, Run
from workflow.stages import fit_stage, infer_stage, overwrite, process_stage, report_stage, train_stage, unfold_stage

logger = logging.getLogger(__name__)

INCOMPLETE = 3  # the exit status when files were skipped
_NETWORK_STAGES = ("train", "infer", "unfold")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a command asks for.

    Attributes:
        stage: The last stage to run. With None, all run that the inputs allow.
        records: Each channel's inputs and settings.
        studies: Each channel's studies, for `reproduce`.
        overwrite: Whether the results of other input may be replaced.
        events: For `sync`, the values of `--events`.
        shift: For `sync`, the systematic shift.
    """

    stage: str | None
    records: Mapping[str, RunRecord]
    studies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    overwrite: bool = False
    events: Sequence[str] = ()
    shift: str | None = None

    def list_stages(self, run: Run) -> list[str]:
        """Return the names of the stages to run, in order."""
        settings = run.settings
        if self.stage in _NETWORK_STAGES:
            return stage_table.list_required_stages(self.stage, ())
        needs_networks = bool(settings.models)
        if self.stage == "fit":
            needs_networks = bool(
                default_axes.list_learned_columns(default_axes.resolve_default_axes(settings, settings.models))
            )
        unneeded = set() if needs_networks else set(_NETWORK_STAGES)
        if not any(network.network_kind.can_unfold for network in settings.models.values()):
            unneeded.add("unfold")
        return stage_table.list_required_stages(self.stage or "report", unneeded)

    def needs_archive(self, run: Run) -> bool:
        """Return whether the run's earlier results are to be kept. Raise UserError if they may not be replaced."""
        if self.overwrite or "process" not in self.list_stages(run):
            return False
        return overwrite.needs_archive(run, self.records[run.channel.name])

    def skip_stage(self, stage: str, reason: str) -> None:
        """Report that `stage` can't run, or raise UserError if it is the requested one."""
        if self.stage == stage:
            raise UserError(f"no {stage} is possible: {reason}.")
        logger.info(f"{stage}: left out, since {reason}")


def _run_train(run: Run, request: Request, results: Results) -> None:
    results.training = train_stage.run_training(run, results.store, required=request.stage in ("train", "infer"))
    if results.training:
        console.log_table(tables.build_network_table(results.training))


def _run_infer(run: Run, request: Request, results: Results) -> None:
    if results.training:
        infer_stage.run_inference(run, results.store, results.training)


def _run_unfold(run: Run, request: Request, results: Results) -> None:
    if reason := unfold_stage.get_skip_reason(results.training):
        request.skip_stage("unfold", reason)
    elif results.training:
        results.unfolding = unfold_stage.run_unfolding(run, results.store, results.training)


def _adapt_default_axes(run: Run, results: Results) -> Run:
    """Return `run` with the default fit axes that the trained networks and the signal samples allow."""
    settings = default_axes.resolve_default_axes(
        run.settings, results.trained_names, has_interference(results.store.datasets)
    )
    return replace(run, settings=settings)


def _log_fit(fit: FitResult) -> None:
    console.log_table(tables.build_interval_table(fit))
    console.log_fit_diagnostics(fit)
    logger.info("")


def _run_fit(run: Run, request: Request, results: Results) -> None:
    run = _adapt_default_axes(run, results)
    scored_columns = {
        column
        for name in results.trained_names
        for column in learned_observables.describe_outputs(name, run.settings.networks[name])
    }
    learned_columns = default_axes.list_learned_columns(run.settings)
    missing_columns = [name for name in learned_columns if name not in scored_columns]
    if reason := fit_checks.get_skip_reason(results.store):
        request.skip_stage("fit", reason)
    elif missing_columns:
        request.skip_stage("fit", f"it needs {missing_columns[0]}, whose network could not be trained")
    else:
        logger.info(f"fit: in bins of {' × '.join(axis.observable for axis in run.settings.analysis.fit.axes)}")
        training_fingerprint = results.training.fingerprint if learned_columns and results.training else None
        results.fit = fit_stage.fit_channel(run, results.store, training_fingerprint)
        _log_fit(results.fit)


def _run_report(run: Run, request: Request, results: Results) -> None:
    report_stage.publish_report(_adapt_default_axes(run, results), results)


def _run_reproduce(run: Run, request: Request, results: Results) -> None:
    from workflow.stages import reproduce_stage

    reproduce_stage.run_studies(_adapt_default_axes(run, results), results, request.studies[run.channel.name])


# The stages that follow `process`. Each adds its result to `results`.
_STAGE_RUNNERS: dict[str, Callable[[Run, Request, Results], None]] = {
    "train": _run_train,
    "infer": _run_infer,
    "unfold": _run_unfold,
    "fit": _run_fit,
    "report": _run_report,
    "reproduce": _run_reproduce,
}


def _run_analysis(run: Run, request: Request) -> int:
    run_record.publish_record(run.outputs, request.records[run.channel.name])
    start_time = time.monotonic()
    results = Results(process_stage.process_datasets(run))
    logger.debug(f"process: took {time.monotonic() - start_time:.1f} s")
    console.log_cutflows(results.store.summary)
    for stage in request.list_stages(run)[1:]:
        if not (stage in ("train", "infer") and train_stage.get_training_cluster(run)):
            run.executor.close()
        start_time = time.monotonic()
        _STAGE_RUNNERS[stage](run, request, results)
        logger.debug(f"{stage}: took {time.monotonic() - start_time:.1f} s")
    run.executor.close()
    logger.info(f"results: {run.outputs.directory.get_path(run.channel.name)}")
    return 0 if all(dataset.complete for dataset in results.store.datasets) else INCOMPLETE


def _run_channel(run: Run, request: Request) -> int:
    if request.stage == "simulate":
        from workflow.stages.simulate_stage import simulate_samples

        return simulate_samples(run)
    if request.stage == "skim":
        from workflow.stages.skim_stage import write_skims

        return 0 if write_skims(run, overwrite=request.overwrite) else INCOMPLETE
    if request.stage == "sync":
        from workflow.stages.sync_stage import write_sync_file

        return 0 if write_sync_file(run, request.events, request.shift) else INCOMPLETE
    if request.stage == "calibrate":
        from workflow.stages.calibrate_stage import run_calibration

        logger.info(f"use it with --set {run.channel.name}.reconstruction.calibration={run_calibration(run)}")
        return 0
    return _run_analysis(run, request)


def _combine_channels(run: Run, request: Request) -> None:
    """Make the combined fit and the page from every channel in the output directory, whichever run put it there."""
    stages = request.list_stages(run)
    combined_fit = fit_stage.fit_combination(run) if "fit" in stages else None
    if combined_fit:
        logger.info(f"all channels together ({', '.join(combined_fit.channels or ())}):")
        _log_fit(combined_fit)
    if "report" in stages:
        report_stage.publish_page(run, combined_fit)


def _store_das_files(run: Run) -> None:
    """Write the files of the run's DAS names before any is read. A list whose answers change is kept as a backup."""
    if (update := run.das_resolver.encode_update()) is None:
        return
    content, replaces_answers = update
    transaction = run.outputs.transaction
    write_file = transaction.write_with_backup if replaces_answers else transaction.directory.write
    write_file(das_files.FILE_LIST, content)


def execute_runs(runs: Sequence[Run], request: Request) -> int:
    """Execute one run for each channel, in one transaction on their output directory, and return the exit status."""
    transaction = runs[0].outputs.transaction
    with lock.hold_lock(transaction.directory), transaction.open():
        try:
            transaction.archived_channels = {run.channel.name for run in runs if request.needs_archive(run)}
            for run in runs:
                _store_das_files(run)
            exit_status = max([_run_channel(run, request) for run in runs])
            _combine_channels(runs[-1], request)
        finally:
            for run in runs:
                run.executor.close()
            reading.close_file()
    if "report" in request.list_stages(runs[-1]):
        logger.info(f"report: {transaction.directory.get_path(records.PAGE)}")
    return exit_status
