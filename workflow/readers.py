"""The public functions that give a run's events, histograms and models in the types of the Scikit-HEP libraries."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from configs.documents import suggest_name
from configs.errors import MissingPluginError, UserError
from configs.settings import MAIN_REGION, Settings, resolve_layers
from processors.channels import DEFAULT_CHANNEL, resolve_channel
from reco.arrays import Floats
from reco.observables.definition import Observable
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import DatasetSummary
from workflow.api import concatenate_tables, open_event_store
from workflow.outputs import run_record
from workflow.outputs.channel_outputs import ChannelOutputs

if TYPE_CHECKING:  # these are slow to import; their annotations are quoted so that `inspect.signature` works
    import hist

    from inference.model import Model

type Binning = int | Sequence[float] | Any  # a number of bins, their edges, or a `hist` axis


def _to_list(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))


def _select_datasets(store: EventStore, names: str | Sequence[str] | None) -> dict[str, DatasetSummary]:
    """Return the datasets that have one of `names` as their process or, if no process has it, as their own name."""
    datasets = store.summary.datasets
    if names is None:
        return dict(datasets)
    processes = {dataset.process for dataset in datasets.values()}
    selected_names = set()
    for name in _to_list(names):
        if name in processes:
            selected_names |= {key for key, dataset in datasets.items() if dataset.process == name}
        elif name in datasets:
            selected_names.add(name)
        else:
            hint = suggest_name(name, sorted({*processes, *datasets}))
            raise UserError(f"{store.directory.location} has no process or dataset '{name}'; {hint}")
    if not selected_names:
        raise UserError("process is an empty list. Name a process, or pass None for all.")
    return {name: dataset for name, dataset in datasets.items() if name in selected_names}


def _list_variations(datasets: Sequence[DatasetSummary]) -> list[str]:
    return list(dict.fromkeys(name for dataset in datasets for name in (*dataset.shifts, *dataset.weight_variations)))


def _check_variations(store: EventStore, names: Sequence[str]) -> None:
    known_names = _list_variations(store.datasets)
    for name in names:
        if name not in known_names:
            hint = suggest_name(name, known_names) if known_names else "it has no systematic variations."
            raise UserError(f"{store.directory.location} has no variation '{name}'; {hint}")


def _list_columns(store: EventStore, dataset: DatasetSummary) -> set[str]:
    """Return the columns of the dataset's nominal events. A table without events may lack some."""
    names: set[str] = set()
    for batch in store.iter_batches(dataset, None):
        names |= batch.keys()
        if len(batch["event"]):
            break
    return names


def read_events(
    output: str | Path,
    process: str | Sequence[str] | None = None,
    *,
    region: str = MAIN_REGION,
    shift: str | None = None,
    columns: str | Sequence[str] | None = None,
    library: Literal["awkward", "pandas", "numpy"] = "awkward",
    channel: str = DEFAULT_CHANNEL,
) -> Any:
    """Read a run's events into memory, with the networks' outputs.

    Args:
        output: The output directory, or its `root://` URL.
        process: The name of a process or of a dataset, or several names; by default, all.
        region: `signal`, or the name of another region.
        shift: A systematic variation, such as `jes_2018Up`: of the objects, or of the weights, which are then varied.
            A dataset that doesn't have it, such as collision data, gives its nominal events.
        columns: The columns to read; by default, all that are stored.
        library: The type of the result: an `awkward.Array` of records, a `pandas.DataFrame`, or a dict of arrays.
        channel: The channel's name.

    Returns:
        A row for each event, with `event`, `dataset` and `process` besides `columns`. A column that only some datasets
        have, such as a signal's `weight_odd`, is NaN in the others.

    Raises:
        UserError: A name is unknown, a column is not stored under shifts, or a table was edited.
    """
    if library not in ("awkward", "pandas", "numpy"):
        raise UserError(f"library must be 'awkward', 'pandas' or 'numpy', not {library!r}.")
    store = open_event_store(output, channel)
    _check_variations(store, [] if shift is None else [shift])
    datasets = _select_datasets(store, process)
    names = None if columns is None else [name for name in _to_list(columns) if name not in ("dataset", "process")]
    stored_names = {key: _list_columns(store, dataset) for key, dataset in datasets.items()}
    known_names = set().union(*stored_names.values())
    for name in names or ():
        if name not in known_names:
            raise UserError(f"the events have no column '{name}'; {suggest_name(name, sorted(known_names))}")
    batches: list[dict[str, Any]] = []
    shifted_names: set[str] = set()
    for index, (key, dataset) in enumerate(datasets.items()):
        dataset_columns = None if names is None else [name for name in names if name in stored_names[key]]
        dataset_shift = shift if shift in _list_variations([dataset]) else None
        for batch in store.iter_batches(dataset, dataset_columns, region, shift=dataset_shift):
            batches.append(batch | {"dataset": np.full(len(batch["event"]), index)})
            if shift in dataset.shifts:
                shifted_names |= batches[-1].keys()
    table = concatenate_tables(batches)
    # awkward's reducers have no half precision.
    table |= {name: values.astype(np.float32) for name, values in table.items() if values.dtype == np.float16}
    if names is None and shifted_names:
        table = {name: values for name, values in table.items() if name in shifted_names}
    for name in names or ():
        table.setdefault(name, np.full(len(table["event"]), np.nan))
    table["process"] = np.array([dataset.process for dataset in datasets.values()])[table["dataset"]]
    table["dataset"] = np.array(list(datasets))[table["dataset"]]
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(table, copy=False)
    if library == "awkward":
        import awkward as ak

        return ak.Array(table)
    return table


def _load_observables(store: EventStore) -> tuple[Mapping[str, Observable], int]:
    """Return the observables and the number of bins that the run's settings define."""
    record = run_record.read_record(ChannelOutputs(store.directory, store.summary.channel))
    settings = (resolve_layers(record.settings) if record else Settings()).select_channel(store.summary.channel)
    return resolve_channel(settings).observables, settings.bins


def _read_stored_edges(store: EventStore, name: str) -> Floats | None:
    """Return the bin edges of the observable `name` in `histograms.root`, or None if it has no histogram there."""
    import uproot

    key = f"{store.datasets[0].directory}/{name}"
    with store.directory.open(f"{store.summary.channel}/histograms.root") as file, uproot.open(file) as root_file:
        return root_file[key].axis().edges() if key in root_file else None


def _build_axis(store: EventStore, name: str, bins: Any) -> Any:
    """Return the `hist` axis of the column `name`. `bins` is a `Binning` or None."""
    import hist

    if hasattr(bins, "edges"):
        return hist.axis.Variable(bins.edges, name=name, label=getattr(bins, "label", "") or name)
    if bins is not None and np.ndim(bins):
        return hist.axis.Variable(bins, name=name)
    try:
        observables, bin_count = _load_observables(store)
    except MissingPluginError:
        # A plugin's channel or kind of network defines the settings' types, so they can't be resolved without it.
        if (edges := _read_stored_edges(store, name)) is None:
            raise
        return hist.axis.Regular(len(edges) - 1 if bins is None else bins, edges[0], edges[-1], name=name)
    if name not in observables:
        raise UserError(
            f"'{name}' is not an observable; {suggest_name(name, observables)} For another column, give bin edges."
        )
    observable = observables[name]
    bin_count = bin_count if bins is None else bins
    return hist.axis.Regular(bin_count, observable.low, observable.high, name=name, label=observable.label)


def read_histogram(
    output: str | Path,
    observable: str | Sequence[str],
    *,
    bins: Binning | Mapping[str, Binning] | None = None,
    process: str | Sequence[str] | None = None,
    region: str = MAIN_REGION,
    variations: str | Sequence[str] | None = None,
    kappa: float = 1.0,
    alpha: float = 0.0,
    channel: str = DEFAULT_CHANNEL,
) -> "hist.Hist":  # noqa: UP037
    """Fill a histogram from a run's events, one chunk at a time.

    Args:
        output: The output directory, or its `root://` URL.
        observable: The name of an observable or of a network's output, or a name for each axis.
        bins: A number of bins over the observable's range, bin edges or a `hist` axis; or a mapping of those by
            observable. The default is the setting `bins`.
        process: The name of a process or of a dataset, or several names; by default, all.
        region: `signal`, or the name of another region.
        variations: The systematic variations to fill besides `nominal`; by default, all.
        kappa: The modulus of the top-Higgs coupling, for the signals.
        alpha: The CP phase in degrees. Branching ratios stay at the Standard Model's.
        channel: The channel's name.

    Returns:
        Expected events with their MC statistical variances, on the axes `process`, `variation` and the observables,
        which have flow bins. A process has its nominal content in a variation that doesn't apply to it.

    Raises:
        UserError: A name is unknown, an observable is not stored under shifts, a table was edited, or the signal
            samples don't determine the histogram at `alpha`.
    """
    from stats.store_histograms import NOMINAL_VARIATION, fill_histogram

    store = open_event_store(output, channel)
    datasets = list(_select_datasets(store, process).values())
    variation_names = _list_variations(datasets) if variations is None else _to_list(variations)
    variation_names = [name for name in variation_names if name != NOMINAL_VARIATION]
    _check_variations(store, variation_names)
    axes = [
        _build_axis(store, name, bins.get(name) if isinstance(bins, Mapping) else bins) for name in _to_list(observable)
    ]
    return fill_histogram(store, datasets, axes, region, variation_names, kappa=kappa, alpha=alpha)


def load_model(path: str | Path) -> "Model":  # noqa: UP037
    """Load a trained model from its `.safetensors` file alone. No code in the file is run.

    Args:
        path: The file, such as a copy of `<output>/<channel>/models/<name>.safetensors`.

    Returns:
        The model, with the networks of all its folds.

    Raises:
        UserError: The file can't be read, or is not a model that this version can apply.
    """
    from inference.model import Model
    from inference.model_metadata import Mismatch

    try:
        return Model.from_bytes(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror}. Give the path of a .safetensors file.") from error
    except Mismatch as error:
        raise UserError(f"can't load {path}: {error}.") from error
