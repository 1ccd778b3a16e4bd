"""Checks of the settings against the dataset list, made before any file is processed."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from configs import layers
from configs.documents import suggest_name
from configs.eras import presets
from configs.errors import UserError
from configs.layers import Layer
from configs.settings import Settings
from inference import model_files
from inference.model_checks import MIN_TRAINING_EVENTS, find_training_obstacle
from processors.channels import CHANNELS, resolve_channel
from processors.events import formats
from processors.samples import normalisation, stitching
from processors.samples.sample import Sample
from processors.shifted_columns import select_shifted_columns
from stats import default_axes, fit_checks, model_building
from tthcp.executors import Executor
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import ChannelSummary, CutflowStep, DatasetSummary, has_interference
from workflow.inputs import plan
from workflow.inputs.das_files import DasResolver
from workflow.inputs.datasets import select_datasets
from workflow.inputs.input_cache import InputCache
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.run_record import RunRecord
from workflow.run import Run
from workflow.stages import train_stage


def create_run(
    settings: Settings,
    record: RunRecord,
    outputs: ChannelOutputs,
    executor: Executor,
    *,
    has_input: bool = True,
    verifies_files: bool = True,
    resolves_again: bool = False,
) -> Run:
    """Return the run of `record`'s input. Raise UserError if the settings contradict each other.

    Unless `verifies_files` is set, what the output directory remembers of the input files is trusted. With
    `resolves_again`, Rucio is asked about every DAS name.
    """
    formats.check_overrides(settings.branches)
    channel = resolve_channel(settings)
    fit_checks.check_settings(channel, default_axes.resolve_default_axes(settings, settings.models))
    channel.check_process_observables(settings)
    select_shifted_columns(CHANNELS[settings.channel], settings)
    train_stage.check_settings(settings, outputs.directory.location)
    cache = InputCache(outputs.transaction.directory, outputs.channel, verifies_files=verifies_files)
    resolver = DasResolver(outputs.transaction.directory, resolves_again=resolves_again)
    datasets = []
    if has_input:
        datasets = select_datasets(record.load_datasets(settings, cache), settings.only_datasets)
        datasets = resolver.resolve_datasets(stitching.resolve_dataset_metadata(datasets, settings), settings)
        settings = model_files.resolve_tag_scale(settings, {str(dataset.metadata.year) for dataset in datasets})
    return Run(
        channel, settings, datasets, outputs, executor, record.chunksize, input_cache=cache, das_resolver=resolver
    )


def _predict_store(run: Run) -> EventStore:
    """Return a store without tables. Its summary assumes that enough events pass the selection."""
    process_angles = normalisation.collect_generated_angles(run.datasets)
    entries = {}
    for dataset in run.datasets:
        metadata = dataset.metadata
        is_mc = metadata.xsec is not None if metadata.isMC is None else metadata.isMC
        terms: list[str] = []
        if metadata.cp:
            angles = process_angles[dataset.process, metadata.year]
            signal = {"dataset": dataset.name, "cp": metadata.cp, "year": metadata.year, "process": dataset.process}
            terms = Sample.from_chunk_metadata(
                signal | {"process_angles": angles}, run.settings, default_is_mc=True
            ).known_terms
        entries[dataset.name] = DatasetSummary.model_construct(
            normalised=is_mc and not dataset.from_command_line,
            kind="signal" if metadata.cp else "background" if is_mc else "data",
            era=str(metadata.year),
            process=dataset.process,
            terms=tuple(terms),
            cutflow=(CutflowStep.model_validate({"step": "reconstructed", "events": 1, "yield": 1, "error": 0}),),
            reconstructed=MIN_TRAINING_EVENTS,
        )
    summary = ChannelSummary.model_construct(channel=run.channel.name, datasets=entries)
    return EventStore(run.outputs.directory, summary, {})


def _check_factor_processes(run: Run) -> None:
    processes = {dataset.process for dataset in run.datasets}
    for name, factor in run.settings.analysis.factors.items():
        for process in sorted(set(factor.processes or ()) - processes):
            raise UserError(
                f"{run.channel.name}.factors.{name}: no dataset has the process '{process}'; "
                + suggest_name(process, processes)
            )
    for weight in run.settings.list_plugin_functions("weight"):
        for process in sorted(set(weight.processes or ()) - processes):
            hint = suggest_name(process, processes)
            raise UserError(f"plugin weight '{weight.name}': no dataset has the process '{process}'; {hint}")


def _check_fit(run: Run, store: EventStore, *, is_required: bool) -> None:
    """Raise UserError if the fit would fail. A list without a signal or a background is valid unless `is_required`."""
    kinds = {dataset.kind for dataset in store.datasets}
    if reason := fit_checks.get_skip_reason(store):
        eras = {dataset.era for dataset in store.datasets}
        if is_required or ({"signal", "background"} <= kinds and len(eras) > 1):
            raise UserError(f"no fit is possible: {reason}.")
        return
    is_interference_known = has_interference(store.datasets)
    settings = default_axes.resolve_default_axes(run.settings, run.settings.models, is_interference_known)
    model_building.check_datasets(store, settings)


def _check_training(run: Run, store: EventStore) -> None:
    if not run.settings.models:
        raise UserError(f"there is nothing to train. List networks in {run.channel.name}.models.")
    for name, network in run.settings.models.items():
        if not network.network_kind.needs_truth and (reason := find_training_obstacle(store, run.settings, network)):
            raise UserError(f"can't train {name}: {reason}. Add samples, or change {run.channel.name}.models.")


def check_run(run: Run, stages: Sequence[str], requested_stage: str | None) -> None:
    """Raise UserError for whatever would stop `stages` and can be known without opening a ROOT file."""
    if stages == ["simulate"]:
        return
    if requested_stage == "calibrate" and not run.channel.has_calibration:
        raise UserError(f"the {run.channel.name} reconstruction has no constants to calibrate. Leave out --channel.")
    plan.check_list(run.datasets, run.settings, run.input_cache)
    if not run.datasets[0].from_command_line:
        _check_factor_processes(run)
    store = _predict_store(run)
    if "fit" in stages:
        _check_fit(run, store, is_required=requested_stage == "fit")
    if requested_stage in ("train", "infer"):
        _check_training(run, store)
    if "train" in stages:
        train_stage.check_loaded_models(run.settings, {str(dataset.metadata.year) for dataset in run.datasets})
    if "train" in stages and run.settings.training.device not in ("auto", "cpu"):
        from inference.devices import select_device

        select_device(run.settings.training)
    truth_table = run.settings.studies.truth_table
    if "reproduce" in stages and truth_table and not truth_table.is_file():
        raise UserError(f"studies.truth_table: there is no file {truth_table}. Check the path.")


def _list_era_keys(run: Run) -> set[str]:
    """Return the keys under `eras` whose settings may reach a dataset of `run`."""
    eras = run.settings.eras
    names = set()
    for dataset in run.datasets:
        # An unknown year is reported when the dataset is planned.
        with suppress(UserError):
            names.add(run.settings.resolve_era_name(dataset.metadata.year))
    groups = presets.list_groups()
    if not names <= presets.resolve_presets().keys():
        # A user's era may inherit from any other.
        names = set(eras)
    aliases = {alias for name in names for alias in eras[name].aliases}
    return names | aliases | {group for group, members in groups.items() if names & set(members)}


def find_unused_settings(
    new_layers: Sequence[Layer], runs: Sequence[Run], stage: str | None, cluster: str | None
) -> Iterator[str]:
    """Yield each group of `--set` assignments that belongs to a channel, network, era or site that is not in use."""
    in_use: dict[str, Collection[str | None]] = {
        "networks": {name for run in runs for name in run.settings.models},
        "eras": {name for run in runs for name in _list_era_keys(run)},
        "sites": {cluster},
    }
    if stage == "reproduce":  # the studies choose their own networks
        del in_use["networks"]
    unused_sections = CHANNELS.keys() - {run.channel.name for run in runs}
    unused_sections |= {"simulation"} if stage != "simulate" else set()
    for layer in new_layers:
        if layer.origin != layers.COMMAND_LINE:
            continue
        for section, values in layer.values.items():
            if section in unused_sections:
                yield section
            elif section in in_use and values:
                yield from (f"{section}.{name}" for name in values if name not in in_use[section])
