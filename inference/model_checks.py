"""Check network settings, loaded models and event numbers before any training, without importing torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from configs.errors import UserError
from configs.networks import NetworkOptions
from configs.settings import Settings
from inference import compatibility, input_settings
from inference.model_metadata import Mismatch, ModelMetadata, read_metadata
from inference.training import event_numbers
from processors.channels import CHANNELS
from reco import partons
from reco.theory.couplings import TTH_TERMS
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import DatasetSummary, has_interference

MIN_TRAINING_EVENTS = 200


@contextmanager
def report_mismatch(model_name: str) -> Iterator[None]:
    """Convert a Mismatch to a UserError that names the model."""
    try:
        yield
    except Mismatch as error:
        raise UserError(f"model '{model_name}' can't be used: {error}. Train one on these inputs.") from error


def check_network_options(settings: Settings) -> None:
    """Raise UserError if a network of the channel sets an option that it does not read."""
    has_tag_scores = bool(CHANNELS[settings.channel].inputs.tag_scores)
    for name, options in settings.models.items():
        for key, reason in options.list_unused_options(has_tag_scores=has_tag_scores):
            if getattr(options, key) != type(options).model_fields[key].default:
                raise UserError(f"networks.{name}.{key} has no effect, since {reason}. Remove the setting.")


def check_store_channel(store: EventStore, settings: Settings) -> None:
    """Raise UserError if `settings` are for another channel than the events of `store`."""
    if settings.channel != store.summary.channel:
        raise UserError(
            f"the settings are for the {settings.channel} channel, and the events are of {store.summary.channel}. "
            f"Set channel={store.summary.channel}."
        )


def check_store_inputs(store: EventStore, settings: Settings, options: NetworkOptions) -> None:
    """Raise UserError unless `store` has a network's inputs as `settings` describe them, which a model records."""
    location = store.directory.location
    era_names = {dataset.era for dataset in store.datasets}
    if unknown_eras := sorted(era_names - settings.eras.keys()):
        raise UserError(f"{location} has events of the era '{unknown_eras[0]}'. Pass settings that define it in eras.")
    stored = input_settings.describe_summary(store.summary)
    settings = input_settings.replace_tag_scale(settings, input_settings.get_stored_tag_scale(stored))
    current = input_settings.describe_settings(settings, era_names)
    if differences := compatibility.list_differences(settings.channel, options, stored, current):
        raise UserError(
            f"the events of {location} were processed with other settings: {'; '.join(differences)}. "
            "Pass the settings of that run."
        )
    chunks = (chunk for dataset in store.datasets for chunk in store.list_chunks(dataset))
    if options.network_kind.needs_assignments and any(chunk.assignments is None for chunk in chunks):
        raise UserError(
            f"a network of kind {options.kind} needs the jet assignments, which {location} does not store. "
            f"Run `tthcp process` with that network in {settings.channel}.models."
        )


def _is_option_given(settings: Settings, name: str, key: str) -> bool:
    return key in settings.networks[name].model_fields_set and settings.is_given(f"networks.{name}.{key}")


def get_scoring_options(settings: Settings, name: str) -> dict[str, Any]:
    """Return the options of network `name` that replace those in a loaded model."""
    options = settings.networks[name]
    return {
        key: getattr(options, key)
        for key in options.scoring_options
        if key in options.output_options or _is_option_given(settings, name, key)
    }


def _list_option_conflicts(settings: Settings, name: str, metadata: ModelMetadata) -> list[str]:
    """Return one phrase for each setting that differs from a loaded model's, and can't take effect without training."""
    options = settings.networks[name]
    if options.kind != metadata.options.kind:
        return [f"networks.{name}.kind = {metadata.options.kind}, not {options.kind}"]
    comparisons = []
    for key, value in options:
        if key in options.scoring_options or value is None:
            continue
        if key in options.output_options or _is_option_given(settings, name, key):
            comparisons.append((f"networks.{name}.{key}", getattr(metadata.options, key), value))
    training = {"folds": metadata.folds, "seed": metadata.seed, "validation": metadata.provenance.get("validation")}
    for key, stored_value in training.items():
        if settings.is_given(f"training.{key}"):
            comparisons.append((f"training.{key}", stored_value, getattr(settings.training, key)))
    return [f"{key} = {stored}, not {requested}" for key, stored, requested in comparisons if stored != requested]


def check_loaded_model(settings: Settings, name: str, path: Path, era_names: Iterable[str]) -> None:
    """Raise UserError unless the model file at `path` suits `settings` and datasets of the eras `era_names`."""
    if not path.is_file():
        raise UserError(
            f"training.load: there is no {path}. Give the output directory of a run that trained '{name}', "
            f"or leave it out of {settings.channel}.models."
        )
    try:
        metadata = read_metadata(path)
    except Mismatch as error:
        raise UserError(f"training.load: can't use {path}: {error}. Copy it again, or train a new model.") from error
    if (metadata.name, metadata.channel) != (name, settings.channel):
        raise UserError(
            f"training.load: {path} is '{metadata.name}' of the {metadata.channel} channel. "
            f"Give the output directory of a run that trained '{name}' in the {settings.channel} channel."
        )
    if conflicts := _list_option_conflicts(settings, name, metadata):
        raise UserError(
            f"training.load: {path} was trained with {'; '.join(conflicts)}. "
            "Set the values of its training, or remove training.load to train a new model."
        )
    if settings.training.allow_mismatch or "analysis" not in metadata.provenance:
        return
    trained = metadata.provenance["analysis"]
    calibration_path = trained["reconstruction"].get("calibration")
    # Format 1 has only the calibration's path, and a relative one can't be resolved.
    if "calibration_digest" not in trained and (calibration_path is None or Path(calibration_path).is_absolute()):
        trained["calibration_digest"] = input_settings.compute_calibration_digest(calibration_path)
    current = input_settings.describe_settings(settings, era_names)
    if differences := compatibility.list_differences(settings.channel, metadata.options, trained, current):
        raise UserError(
            f"training.load: {path} was trained on other inputs: {'; '.join(differences)}. Restore these settings, "
            "train a new model, or set training.allow_mismatch=true to apply it regardless."
        )


def check_event_numbers(
    store: EventStore, datasets: Iterable[DatasetSummary], *, fold_count: int | None = None
) -> None:
    """Raise UserError if a dataset's event numbers can't seed random choices, or fill `fold_count` folds evenly."""
    for dataset in datasets:
        numbers = (chunk.read_event_columns([])["event"] for chunk in store.list_chunks(dataset))
        if problem := event_numbers.describe_degeneracy(numbers, fold_count=fold_count):
            raise UserError(
                f"dataset '{dataset.directory}': {problem}. Folds, validation events and a flow's draws are chosen by "
                "event number, so the result would be biased. Write distinct numbers to the files' event branch, "
                f"name a branch that has them with branches.event, or set {store.summary.channel}.models=[]."
            )


def list_training_signals(store: EventStore) -> list[DatasetSummary]:
    """Return the normalised tt̄H datasets. Signals that also depend on κ_V are scored, but not trained on."""
    return [
        dataset
        for dataset in store.datasets
        if dataset.normalised and dataset.kind == "signal" and set(dataset.terms) <= set(TTH_TERMS)
    ]


def _has_enough_truth(store: EventStore, datasets: Iterable[DatasetSummary]) -> bool:
    column_name = partons.TRUTH_COLUMNS[0]
    event_count = 0
    for dataset in datasets:
        for chunk in store.list_chunks(dataset):
            values = chunk.read_event_columns([column_name]).get(column_name)
            if values is not None:
                event_count += int((values > 0).sum())
            if event_count >= MIN_TRAINING_EVENTS:
                return True
    return False


def find_training_obstacle(store: EventStore, settings: Settings, options: NetworkOptions) -> str | None:
    """Return why the events of `store` can't train a network with these options, or None if they can."""
    if settings.training.load:
        return None
    kind = options.network_kind
    signals = list_training_signals(store)
    datasets_by_role = {"tt̄H signal": signals}
    if kind.trains_on_background:
        datasets_by_role["background"] = [
            dataset
            for dataset in store.datasets
            if dataset.normalised and dataset.kind == "background" and dataset.reconstructed_yield > 0
        ]
    for role, datasets in datasets_by_role.items():
        event_count = sum(dataset.reconstructed for dataset in datasets)
        if event_count < MIN_TRAINING_EVENTS:
            return (
                f"it needs {MIN_TRAINING_EVENTS} reconstructed events of normalised {role}, and there are {event_count}"
            )
    if not all({"even", "odd"} <= set(dataset.terms) for dataset in signals):
        return "the signal samples don't fix its dependence on α"
    angle = options.training_angle
    if angle % 90 and not has_interference(signals):
        return f"training at {angle:g}° needs the interference, and so a signal sample at a third angle"
    if kind.needs_truth and not _has_enough_truth(store, signals):
        return f"it needs {MIN_TRAINING_EVENTS} signal events with this channel's decay in their generator record"
    return None
