"""The public functions that read or write an output directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from configs import settings as settings_module
from configs.errors import UserError
from configs.settings import Settings
from inference import input_settings
from inference.model_files import get_model_path
from processors.channels import DEFAULT_CHANNEL
from reco.arrays import Floats
from reco.partons import Assignments
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.event_store import EventStore, StoredChunk
from workflow.outputs.channel_outputs import ChannelOutputs, resolve_output

if TYPE_CHECKING:  # these import torch; their annotations are quoted so that `inspect.signature` works
    from inference.features import Batch
    from inference.model import Model


def load_settings(
    config: str | Path | Sequence[str | Path] | None = None,
    assignments: Sequence[str] = (),
    *,
    channel: str | None = None,
    plugins: str | Path | Sequence[str | Path] = (),
) -> Settings:
    """Resolve settings as the command line does.

    Args:
        config: A YAML file, or several that merge in order, as for `--config`.
        assignments: Values such as `"luminosity=300"`, as for `--set`.
        channel: The channel's name, as for `--channel`.
        plugins: A plugin's file, or several, as for `--plugin`. They are executed, as are those that `config` lists.

    Returns:
        The defaults, overlaid by the files and then by the assignments.

    Raises:
        UserError: A file can't be read, or a key or a value is invalid.
    """
    assignments = [*assignments, f"channel={channel}"] if channel else assignments
    return settings_module.load(config, assignments, plugins=plugins)


def open_event_store(output: str | Path, channel: str = DEFAULT_CHANNEL) -> EventStore:
    """Open the events that the `process` stage stored.

    Args:
        output: The output directory, or its `root://` URL.
        channel: The channel's name.

    Returns:
        The store. It reads a table only when it is asked for events.

    Raises:
        UserError: The directory holds no such results, or one of its tables was edited.
    """
    outputs = ChannelOutputs(OutputDirectory(str(output)), channel)
    store = outputs.open_event_store()
    outputs.require_unedited(store.list_paths())
    return store


def concatenate_tables(tables: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    """Return each column of all `tables`. It is NaN for the events of a table that lacks it."""
    # In version 1, the score table of a chunk without events may lack columns.
    tables = [table for table in tables if len(table["event"])] or tables
    names = dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.concatenate(
            [table[name] if name in table else np.full(len(table["event"]), np.nan) for table in tables]
        )
        for name in names
    }


def _read_assignments(chunks: Sequence[StoredChunk], tables: Sequence[Mapping[str, Floats]]) -> Assignments | None:
    parts = [chunk.read_assignments(len(table["event"])) for chunk, table in zip(chunks, tables, strict=True)]
    stored_parts = [part for part in parts if part is not None]
    return Assignments.concatenate(stored_parts) if stored_parts else None


def events(output: str | Path, dataset: str, channel: str = DEFAULT_CHANNEL) -> "Batch":  # noqa: UP037
    """Read all of a dataset's signal-region events into memory.

    Args:
        output: The output directory, or its `root://` URL.
        dataset: The dataset's name.
        channel: The channel's name.

    Returns:
        A batch. Its `columns` are numpy arrays by name, the networks' outputs included.

    Raises:
        UserError: There is no such dataset, or its tables were edited or deleted.
    """
    from inference.features import Batch

    store = open_event_store(output, channel)
    summary = store.get_dataset(dataset)
    chunks = store.list_chunks(summary)
    tables = [chunk.read_all_columns() for chunk in chunks]
    if not tables or sum(len(table["event"]) for table in tables) != summary.reconstructed:
        raise UserError(f"{output} lacks event tables of '{dataset}', or has others. Run `tthcp process` there again.")
    if len({chunk.has_scores for chunk in chunks}) > 1:
        raise UserError(f"{output} lacks some score tables of '{dataset}'. Run `tthcp infer` there again.")
    assignments = _read_assignments(chunks, tables)
    return Batch(concatenate_tables(tables), assignments, input_settings.describe_dataset(store.summary, dataset))


def model(output: str | Path, name: str, channel: str = DEFAULT_CHANNEL) -> "Model":  # noqa: UP037
    """Load a trained model. No code in its file is run.

    Args:
        output: The output directory, or its `root://` URL.
        name: The network's name in the channel's `models`.
        channel: The channel's name.

    Returns:
        The model, with the networks of all its folds.

    Raises:
        UserError: The file can't be read.
        Mismatch: The file is not a model that this version can apply.
    """
    from inference.model import Model

    return Model.from_bytes(OutputDirectory(str(output)).read(get_model_path(channel, name)))


def process_datasets(
    datasets: str | Path | Sequence[str | Path],
    output: str | Path,
    settings: Settings | None = None,
    *,
    workers: int = 1,
    overwrite: bool = False,
) -> EventStore:
    """Select and reconstruct the events of a dataset list, as `tthcp process` does.

    Args:
        datasets: The path of a dataset list, or several paths.
        output: The output directory, or its `root://` URL. Finished chunks there are not processed again.
        settings: The settings, with the channel's name in `settings.channel`; by default, the defaults.
        workers: The number of local processes.
        overwrite: Whether the results of other input in `output` may be replaced.

    Returns:
        The processed events.

    Raises:
        UserError: The list, a file or a setting is invalid. Earlier results stay in place.
    """
    from tthcp.executors import Executor, FuturesExecutor
    from workflow.outputs.run_record import DatasetList, RunRecord, convert_to_layers
    from workflow.stages import pipeline, preflight

    settings = settings or Settings()
    paths = [datasets] if isinstance(datasets, str | Path) else datasets
    record = RunRecord(tuple(DatasetList.read(Path(path)) for path in paths), settings=convert_to_layers(settings))
    outputs = ChannelOutputs(OutputDirectory(resolve_output(str(output)), settings.transfers), settings.channel)
    run = preflight.create_run(settings, record, outputs, FuturesExecutor(workers) if workers > 1 else Executor())
    request = pipeline.Request(stage="process", records={settings.channel: record}, overwrite=overwrite)
    preflight.check_run(run, ["process"], "process")
    pipeline.execute_runs([run], request)
    return open_event_store(output, settings.channel)
