"""From the command line's arguments to a run, checking all that can be checked first."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec

from configs import layers
from configs.documents import suggest_name
from configs.errors import UserError
from configs.layers import Layer
from configs.settings import Settings, read_layers, resolve_layers
from processors.channels import CHANNELS, DEFAULT_CHANNEL
from processors.events import formats
from processors.samples.dataset import Dataset
from tthcp import executors
from tthcp.storage.directory import OutputDirectory
from workflow.cli import comparison, continuation, dry_run, inspection
from workflow.cli.arguments import Arguments
from workflow.execution.cluster import factory
from workflow.inputs import datasets, reading
from workflow.outputs.channel_outputs import ChannelOutputs, resolve_output
from workflow.outputs.run_record import RunRecord
from workflow.outputs.transaction import Transaction
from workflow.run import Run
from workflow.stages import pipeline, preflight

logger = logging.getLogger(__name__)

DEFAULT_OUTPUT = "output"
# These say where the output directory is and which channel to look for, so they are resolved before its record is read.
_LAUNCH_KEYS = ("sites", "transfers", "channel")
# These start from the stored tables, and open the input files only if those are incomplete or out of date.
_STAGES_ON_TABLES = ("train", "infer", "unfold", "fit", "report", "reproduce")


def _resolve_launch_settings(new_layers: Sequence[Layer]) -> Settings:
    return resolve_layers(
        [
            Layer(layer.origin, {key: value for key, value in layer.values.items() if key in _LAUNCH_KEYS})
            for layer in new_layers
        ]
    )


def _get_requested_channel(arguments: Arguments, settings: Settings, new_layers: Sequence[Layer]) -> str | None:
    if arguments.channel and arguments.channel not in CHANNELS:
        hint = suggest_name(arguments.channel, CHANNELS)
        raise UserError(f"there is no channel '{arguments.channel}'; {hint} (a plugin's channel needs its --plugin)")
    is_assigned = any(layer.origin == layers.COMMAND_LINE and "channel" in layer.values for layer in new_layers)
    if arguments.channel and is_assigned and arguments.channel != settings.channel:
        raise UserError(f"--channel {arguments.channel} contradicts --set channel={settings.channel}. Remove one.")
    return arguments.channel or (settings.channel if settings.is_given("channel") else None)


def _relocate_datasets(datasets: Sequence[Dataset], relocate: Callable[[str], str]) -> list[Dataset]:
    return [
        replace(dataset, files=tuple(replace(file, location=relocate(file.location)) for file in dataset.files))
        for dataset in datasets
    ]


def _create_executor(arguments: Arguments, cluster: factory.Cluster | None) -> executors.Executor:
    if cluster is not None:
        from workflow.execution.cluster.executor import DaskExecutor

        return DaskExecutor(cluster.connect, has_remote_workers=cluster.has_remote_workers)
    if arguments.executor == "futures":
        return executors.FuturesExecutor(arguments.workers or executors.get_core_count())
    return executors.Executor()


def _create_run(arguments: Arguments, record: RunRecord, outputs: ChannelOutputs) -> tuple[Run, factory.Cluster | None]:
    """Return one channel's run, and the Dask cluster that it will use, if any."""
    settings = resolve_layers(record.settings).select_channel(outputs.channel)
    run = preflight.create_run(
        settings,
        record,
        outputs,
        executors.Executor(),
        has_input=arguments.stage != "simulate",
        verifies_files=arguments.stage not in _STAGES_ON_TABLES,
        resolves_again=arguments.resolve,
    )
    if site := settings.sites.get(arguments.cluster or ""):
        run = replace(run, datasets=_relocate_datasets(run.datasets, site.to_worker_location))
    cluster = None
    if arguments.executor == "dask":
        files = [file for dataset in run.datasets for file in dataset.files]
        inputs = [location for file in files for location in reading.list_locations(file, settings.transfers)]
        name = arguments.cluster or "local"
        cluster = factory.create_cluster(name, settings, arguments.workers, inputs, outputs.directory.location)
    return replace(run, executor=_create_executor(arguments, cluster), lazy=arguments.lazy), cluster


def _open_output(arguments: Arguments, settings: Settings) -> Transaction:
    location = resolve_output(arguments.output or DEFAULT_OUTPUT)
    if site := settings.sites.get(arguments.cluster or ""):
        location = site.to_worker_location(location)
    transfers = dry_run.disable_retries(settings.transfers) if arguments.dry_run else settings.transfers
    return Transaction(OutputDirectory(location, transfers))


def _inspect_inputs(arguments: Arguments, settings: Settings, channel: str | None) -> int:
    """Describe the era of `--era`, by default for every channel, and the files. Return the exit status."""
    if not arguments.inputs and not arguments.era:
        raise UserError("inspect takes the ROOT files to look at, or --era NAME.")
    settings = settings.select_channel(channel or DEFAULT_CHANNEL)
    era_name = settings.resolve_era_name(arguments.era) if arguments.era else None
    if era_name:
        from workflow.cli import era_inspection

        era_inspection.inspect_era(settings, era_name, [channel] if channel else list(CHANNELS))
    if not arguments.inputs:
        return 0
    formats.check_overrides(settings.branches)
    files = datasets.parse_file_names(arguments.inputs)[0].files
    return inspection.inspect_files(files, CHANNELS[settings.channel], settings, era_name=era_name)


def _add_open_data(
    arguments: Arguments, user_layers: Sequence[Layer], channel: str | None
) -> tuple[Arguments, list[Layer]]:
    """Return `arguments` and `user_layers`, with the Open Data's dataset list and settings before the user's."""
    from workflow.opendata.preparation import prepare_open_data

    if channel not in (None, DEFAULT_CHANNEL):
        raise UserError(
            f"--opendata has the samples of the {DEFAULT_CHANNEL} channel, not of {channel}. Leave out --channel."
        )
    open_data = prepare_open_data(user_layers, max_files=arguments.max_files, queries_again=arguments.resolve)
    dataset_lists = [str(open_data.dataset_list), *arguments.datasets]
    return replace(arguments, datasets=dataset_lists), [*open_data.layers, *user_layers]


def launch_command(arguments: Arguments) -> int:
    """Run the command, and return its exit status."""
    if arguments.stage == "compare":
        return comparison.compare_outputs([resolve_output(directory) for directory in arguments.inputs])
    if arguments.compares_sync_files:
        from workflow.sync.difference import compare_files

        output = None if arguments.output is None else resolve_output(arguments.output)
        return compare_files(arguments.inputs, rtol=arguments.rtol, atol=arguments.atol, output=output)
    if arguments.lazy and not find_spec("dask_awkward"):
        raise UserError("--lazy needs dask-awkward. Install tthcp with its 'lazy' extra.")
    new_layers = read_layers(arguments.configs, arguments.assignments, arguments.plugins)
    launch_settings = _resolve_launch_settings(new_layers)
    factory.check_cluster_name(arguments.cluster or "local", launch_settings)
    channel = _get_requested_channel(arguments, launch_settings, new_layers)
    if arguments.opendata:
        arguments, new_layers = _add_open_data(arguments, new_layers, channel)
    if arguments.stage == "inspect":
        return _inspect_inputs(arguments, resolve_layers(new_layers), channel)
    transaction = _open_output(arguments, launch_settings)
    records = continuation.select_records(arguments, new_layers, channel, transaction)
    studies = {}
    if arguments.stage == "reproduce":
        from workflow.stages import reproduce_stage

        studies = reproduce_stage.select_studies(arguments.studies, list(records))
        records = {name: records[name] for name in studies}
    for name, record in records.items():
        if not arguments.has_input:
            continuation.log_continuation(name, record)
        records[name] = replace(record.add_layers(new_layers), chunksize=arguments.chunksize or record.chunksize)
    request = pipeline.Request(
        stage=arguments.stage,
        records=records,
        studies=studies,
        overwrite=arguments.overwrite,
        events=arguments.events,
        shift=arguments.shift,
    )
    prepared = [_create_run(arguments, record, ChannelOutputs(transaction, name)) for name, record in records.items()]
    runs = [run for run, _ in prepared]
    unused = dict.fromkeys(preflight.find_unused_settings(new_layers, runs, arguments.stage, arguments.cluster))
    if unused:
        logger.warning(f"--set has no effect on {', '.join(unused)}, which this run does not use")
    if arguments.dry_run:
        return max([dry_run.report_plan(run, request, arguments.executor, cluster) for run, cluster in prepared])
    for run, cluster in prepared:
        preflight.check_run(run, request.list_stages(run), request.stage)
        if cluster is not None and (problems := cluster.find_problems()):
            raise UserError("\n  also: ".join(problems))
    return pipeline.execute_runs(runs, request)
