"""The `fit` stage: fit each channel and their combination, and publish the results and the exports."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from configs.errors import UserError
from stats import measurement, model_building
from stats.combination import combine_measurements
from stats.errors import FIT_ERRORS
from stats.fit_results import FitResult
from stats.likelihood import Likelihood
from stats.measurement import Measurement
from tthcp.progress import track_progress
from tthcp.storage.event_store import EventStore
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.records import COMBINED
from workflow.run import Run
from workflow.stages import cache_keys

logger = logging.getLogger(__name__)

MODEL_FILE = "model.json"


def _run_toy_batches(run: Run, function: Callable[[Any], Any], batches: Sequence[Any]) -> list[Any]:
    """Map `function` over `batches` on the run's executor, with a progress bar."""
    with track_progress("batches of toys", len(batches)) as advance:
        return list(run.executor.map_items(function, batches, lambda _: advance(1)))


@contextmanager
def _report_fit_errors(remedy: str) -> Iterator[None]:
    """Convert an error that means that the model can't be fitted into a UserError that ends in `remedy`."""
    try:
        yield
    except FIT_ERRORS as error:
        raise UserError(f"the fit failed: {error}. {remedy}") from error


def _fit_and_publish(
    run: Run,
    outputs: ChannelOutputs,
    cache_key: str,
    fitted_measurement: Measurement,
    *,
    channels: dict[str, Measurement] | None = None,
) -> None:
    """Fit a measurement, and publish its files in `outputs`. `channels` are the inputs of a combination."""
    # These import scipy.optimize, which a run with current results doesn't need.
    from stats.export_files import export_measurement
    from stats.results import fit_measurement

    result = fit_measurement(
        fitted_measurement,
        run.settings.statistics,
        name=outputs.channel,
        channels=channels,
        map_=partial(_run_toy_batches, run),
    )
    uncertainties = None if channels else run.settings.uncertainties
    result = result.model_copy(update={"uncertainties": uncertainties, "fingerprint": cache_key})
    files = export_measurement(fitted_measurement, result)
    outputs.publish_stage("fit", cache_key, {f"{outputs.channel}/{path}": content for path, content in files.items()})


def _load_result(outputs: ChannelOutputs) -> FitResult:
    return FitResult.load(outputs.directory, f"{outputs.channel}/fit.json")


def fit_channel(run: Run, store: EventStore, training_fingerprint: str | None = None) -> FitResult:
    """Fit the run's channel unless its results are current, and return them. The stored model serves the combination.

    `training_fingerprint` identifies the networks' scores, if the fit reads any.
    """
    cache_key = cache_keys.compute_key("fit", run.settings, store.summary.fingerprint, training_fingerprint)
    if run.outputs.is_current("fit", cache_key):
        logger.info("fit: up to date")
    else:
        with _report_fit_errors(f"Try coarser {run.channel.name}.fit.axes."):
            _fit_and_publish(run, run.outputs, cache_key, model_building.build_binned_measurement(store, run.settings))
    return _load_result(run.outputs)


def load_measurement(outputs: ChannelOutputs) -> Measurement:
    """Return the measurement in a channel's `model.json`, or raise UserError if the file is damaged."""
    path = f"{outputs.channel}/{MODEL_FILE}"
    try:
        stored = measurement.decode(outputs.read_json(path))
        Likelihood(stored.model, stored.data)  # validates the counts against the model
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{outputs.directory.get_path(path)} is damaged. Run the fit of that channel again.") from error
    return stored


def _load_combination_input(run: Run, channel: str) -> Measurement:
    """Return a channel's stored measurement, with this run's blinding and branching ratios instead of its own."""
    stored = load_measurement(run.outputs.get_channel_outputs(channel))
    model = replace(stored.model, phase_in_decays=run.settings.statistics.branching_ratios == "phase")
    stored = replace(stored, model=model)
    return stored if run.settings.unblind else stored.blind_signal_regions()


def fit_combination(run: Run) -> FitResult | None:
    """Fit all channels that have a model in the output directory together. Return None if there are fewer than two."""
    channel_names = run.outputs.list_channels_with(MODEL_FILE)
    if len(channel_names) < 2:
        return None
    directory = run.outputs.directory
    model_digests = {name: hashlib.sha256(directory.read(f"{name}/{MODEL_FILE}")).hexdigest() for name in channel_names}
    cache_key = cache_keys.compute_key("combination", run.settings, model_digests)
    outputs = run.outputs.get_channel_outputs(COMBINED)
    if outputs.is_current("fit", cache_key):
        logger.info("combined fit: up to date")
    else:
        with _report_fit_errors("Try coarser fit.axes in each channel."):
            channels = {name: _load_combination_input(run, name) for name in channel_names}
            _fit_and_publish(run, outputs, cache_key, combine_measurements(channels), channels=channels)
    return _load_result(outputs)
