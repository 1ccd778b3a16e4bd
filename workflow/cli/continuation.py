"""Choose what a command runs: its own input, the analysis in the output directory, or the bundled example."""

import glob
import json
import logging
import os
from collections.abc import Sequence

from configs import layers
from configs.errors import UserError
from configs.layers import Layer
from configs.plugins import layers as plugin_layers
from processors.channels import CHANNELS, DEFAULT_CHANNEL
from tthcp.storage.directory import is_remote
from tthcp.storage.event_store import WORK
from workflow.cli.arguments import Arguments
from workflow.outputs import run_record
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.run_record import DatasetList, RunRecord
from workflow.outputs.transaction import Transaction
from workflow.stages import overwrite

logger = logging.getLogger(__name__)


def _make_absolute(name: str) -> str:
    """Return a file name or pattern of the command line in a form that holds in any working directory."""
    if is_remote(name):
        return name
    name = os.path.expanduser(name.strip())
    is_pattern = glob.has_magic(name) and not os.path.exists(name)
    return os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), name)


def _find_stored_runs(transaction: Transaction) -> tuple[dict[str, RunRecord | None], dict[str, RunRecord]]:
    """Return the output directory's records: those of the user's analyses, and those of the example."""
    analyses: dict[str, RunRecord | None] = {}
    examples = {}
    for channel in CHANNELS:
        outputs = ChannelOutputs(transaction, channel)
        record = run_record.read_record(outputs)
        if overwrite.holds_example(outputs, record):
            examples[channel] = record or RunRecord()
        elif record or outputs.directory.exists(f"{channel}/summary.json"):
            analyses[channel] = record
    return analyses, examples


def _require_plugin_channels(transaction: Transaction) -> None:
    """Raise UserError for a stored channel whose plugin was not passed. The combination and the page would omit it."""
    for name in transaction.directory.list_directories(WORK):
        if name not in CHANNELS and (record := run_record.read_record(ChannelOutputs(transaction, name))):
            for plugin in plugin_layers.collect_declarations(record.settings).values():
                if name in plugin.channels:
                    raise UserError(
                        f"{transaction.directory.location} holds the channel '{name}' of a plugin, and a stored run "
                        f"never executes a plugin by itself. If you trust it, pass --plugin {plugin.path} again."
                    )


def _continue_analyses(analyses: dict[str, RunRecord | None], channel: str | None, output: str) -> dict[str, RunRecord]:
    if channel and channel not in analyses:
        raise UserError(
            f"{output} holds your {' and '.join(analyses)} analysis, and no {channel} one to continue. Give "
            "--datasets, or another --output for the bundled example."
        )
    records = {}
    for name in [channel] if channel else analyses:
        if (record := analyses[name]) is None:
            raise UserError(
                f"{output}/{name} holds results, but no readable run.json with their inputs and settings. Give "
                "--datasets and the settings once more, or another --output for the bundled example."
            )
        records[name] = record
    return records


def select_records(
    arguments: Arguments, new_layers: Sequence[Layer], channel: str | None, transaction: Transaction
) -> dict[str, RunRecord]:
    """Return the input, and the remembered settings, of each channel that is to run."""
    if not arguments.dry_run or not arguments.has_input:
        _require_plugin_channels(transaction)
    if arguments.has_input or arguments.stage == "simulate":
        dataset_lists = tuple(map(DatasetList.read, arguments.datasets))
        return {channel or DEFAULT_CHANNEL: RunRecord(dataset_lists, tuple(map(_make_absolute, arguments.inputs)))}
    analyses, examples = _find_stored_runs(transaction)
    if arguments.stage == "calibrate":
        channel = channel or DEFAULT_CHANNEL
    if analyses:
        return _continue_analyses(analyses, channel, transaction.directory.location)
    logger.info("No input was given, so the bundled example runs.")
    if arguments.stage is None and arguments.output is None:
        examples = {}
    # Each channel's example has its own datasets, so metadata can be meant for only one.
    if any(layer.values.get("metadata") for layer in new_layers):
        channel = channel or DEFAULT_CHANNEL
    example_channels = [name for name, entry in CHANNELS.items() if entry.example]
    return {name: examples.get(name, RunRecord()) for name in ([channel] if channel else example_channels)}


def _describe_layers(stack: Sequence[Layer]) -> str:
    """Return the config files and assignments of `stack`, much as they were typed."""
    words = []
    for layer in stack:
        if layer.origin != layers.COMMAND_LINE:
            words.append(layer.origin)
            continue
        if plugin_paths := plugin_layers.list_plugin_paths(layer):
            words += [word for path in plugin_paths if (word := f"plugin {path}") not in words]
            continue
        keys = []
        value = layer.values
        while isinstance(value, dict) and len(value) == 1:
            ((key, value),) = value.items()
            keys.append(key)
        words.append(".".join(keys) + "=" + json.dumps(value, ensure_ascii=False).replace('"', ""))
    return ", ".join(words)


def log_continuation(channel: str, record: RunRecord) -> None:
    """Log what is remembered of a channel's analysis, and which of its source files have changed since."""
    if not record.is_example:
        inputs = [entry.path for entry in record.dataset_lists] or [f"{len(record.files)} bare file name(s)"]
        logger.info(f"continuing the {channel} analysis of {', '.join(inputs)}")
    if record.settings:
        logger.info(f"  remembered {channel} settings: {_describe_layers(record.settings)}")
    for option in record.find_changed_sources():
        logger.warning(f"  a file was edited since, and its remembered content is used; {option} takes the new")
