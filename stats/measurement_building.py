"""The library call that turns processed events into a measurement, with the checks that the command makes."""

import logging
from collections.abc import Mapping
from typing import Any

from configs.errors import UserError
from configs.settings import Settings
from processors.channels import resolve_channel
from reco.observables import learned_observables
from stats import default_axes, fit_checks, model_building
from stats.measurement import Measurement
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import has_interference

logger = logging.getLogger(__name__)


def _select_event_cuts(section: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the `cuts` and the `regions` of a channel's dumped settings, without the regions' axes."""
    # A key that is absent, as in an earlier format, equals one that is empty or false.
    regions = {
        name: {key: value for key, value in region.items() if value and key != "axes"}
        for name, region in section["regions"].items()
    }
    return section["cuts"], regions


def _check_processing_settings(store: EventStore, settings: Settings) -> None:
    """Raise UserError if `settings` asks for events that the store was not processed to hold."""
    location = store.directory.location
    stored_settings = store.summary.settings
    has_data = any(dataset.kind == "data" for dataset in store.datasets)
    if settings.unblind and has_data and not stored_settings["unblind"]:
        raise UserError(f"unblind is set, but the data in {location} were processed blind. Process them with unblind.")
    # The cuts decide which regions are blind, and whether the interference term may be antisymmetrised.
    requested_settings = settings.analysis.model_dump(mode="json", include={"cuts", "regions"})
    if _select_event_cuts(requested_settings) != _select_event_cuts(stored_settings):
        raise UserError(
            f"{settings.channel}.cuts or {settings.channel}.regions differ from those that {location} was processed "
            "with. Use the same settings, or process again."
        )


def _find_scored_columns(store: EventStore, names: list[str]) -> set[str]:
    """Return those of the columns `names` that the store's score tables have."""
    for dataset in store.datasets:
        for chunk in store.list_chunks(dataset):
            if chunk.has_scores:
                return chunk.read_columns(names).keys() & set(names)
    return set()


def build_measurement(store: EventStore, settings: Settings) -> Measurement:
    """Bin a channel's processed events, and build its statistical model, as the `fit` stage does.

    Each region of each era is one channel of the likelihood. Cells are merged until each bin has
    `fit.effective_events` effective MC background events. If `settings` leaves `fit.axes` or `fit.asymmetries` at
    their defaults, and the store lacks the network outputs that these need, they fall back as they do in the command.

    Args:
        store: The events of one channel, with the networks' scores if the axes need them.
        settings: The settings. The sections `<channel>.fit`, `uncertainties` and `statistics`, and the regions' axes,
            may differ from those that the events were processed with. The selection and the luminosity are the store's.

    Returns:
        The model, with the collision data of the unblinded regions.

    Raises:
        UserError: The settings are invalid or don't match the store, or the datasets allow no fit.
        FitError: A bin's expected yield is not positive.
    """
    settings = settings.select_channel(store.summary.channel)
    _check_processing_settings(store, settings)
    if reason := fit_checks.get_skip_reason(store):
        raise UserError(f"no fit is possible: {reason}.")
    channel = resolve_channel(settings)
    outputs = {name: learned_observables.describe_outputs(name, network) for name, network in settings.models.items()}
    scored_columns = _find_scored_columns(store, [column for columns in outputs.values() for column in columns])
    scored_models = [name for name, columns in outputs.items() if columns.keys() <= scored_columns]
    settings = default_axes.resolve_default_axes(settings, scored_models, has_interference(store.datasets))
    fit_checks.check_settings(channel, settings)
    for column in default_axes.list_learned_columns(settings):
        if column not in scored_columns:
            raise UserError(f"the fit needs {column}, but {store.directory.location} has no such scores. Run infer.")
    logger.info(f"fit: in bins of {' × '.join(axis.observable for axis in settings.analysis.fit.axes)}")
    return model_building.build_binned_measurement(store, settings)
