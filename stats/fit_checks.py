"""Checks that the settings and the datasets allow a fit. They read no event table."""

import math
from collections.abc import Collection, Iterable, Sequence

from configs.documents import suggest_name
from configs.errors import UserError
from configs.settings import Settings
from configs.statistics import AxisSettings
from processors.channels import Channel
from reco.observables.definition import Parity
from stats.model_building import get_axes_by_region
from tthcp.storage.event_store import EventStore

MAX_CELLS = 10_000  # of one region's axes


def _check_symmetry(key: str, axis: AxisSettings) -> None:
    """Raise UserError unless a CP-odd axis of the setting `key` is divided symmetrically."""
    centre = 0.5 if axis.quantiles else 0.0
    pairs = zip(axis.cuts, reversed(axis.cuts), strict=True)
    if not all(math.isclose(low - centre, centre - high, abs_tol=2e-3 * centre) for low, high in pairs):
        boundaries = "quantiles" if axis.quantiles else "inner edges"
        raise UserError(
            f"{key}: '{axis.observable}' is CP-odd, so its {boundaries} must be symmetric about {centre:g}."
        )


def _check_axes(key: str, axes: Sequence[AxisSettings], odd_observables: Collection[str]) -> None:
    if len({axis.observable for axis in axes}) < len(axes):
        raise UserError(f"{key} names an observable twice. Remove one.")
    if math.prod(len(axis.cuts) + 1 for axis in axes) > MAX_CELLS:
        raise UserError(f"{key} makes more than {MAX_CELLS:,} bins. Use fewer edges.")
    for axis in axes:
        if axis.observable in odd_observables:
            _check_symmetry(key, axis)


def check_settings(channel: Channel, settings: Settings) -> None:
    """Raise UserError if a setting names an observable that `channel` lacks, or if an axis of the fit is invalid."""
    settings = settings.select_channel(channel.name)
    analysis = settings.analysis
    asymmetries_key = f"{channel.name}.fit.asymmetries"
    odd_observables = [name for name, observable in channel.observables.items() if observable.parity == Parity.ODD]
    observables_by_key: dict[str, Iterable[str]] = {
        "plots.observables": settings.plots.observables or (),
        "systematics.observables": settings.systematics.observables or (),
        asymmetries_key: analysis.fit.asymmetries,
    }
    for region, axes in get_axes_by_region(settings).items():
        key = f"{channel.name}.fit.axes" if region not in analysis.regions else f"{channel.name}.regions.{region}.axes"
        _check_axes(key, axes, odd_observables)
        observables_by_key[key] = [axis.observable for axis in axes]
    for key, names in observables_by_key.items():
        for name in names:
            if name not in channel.observables:
                raise UserError(f"{key}: unknown observable '{name}'; {suggest_name(name, channel.observables)}")
    for name in analysis.fit.asymmetries:
        if name not in odd_observables:
            raise UserError(f"{asymmetries_key}: '{name}' is not CP-odd; {suggest_name(name, odd_observables)}")


def get_skip_reason(store: EventStore) -> str | None:
    """Return why the store's datasets allow no fit, or None if they allow one."""
    mc_datasets = [dataset for dataset in store.datasets if dataset.normalised]
    required_kinds = {"signal", "background"}
    if required_kinds <= {dataset.kind for dataset in mc_datasets}:
        for era in dict.fromkeys(dataset.era for dataset in store.datasets):
            if {dataset.kind for dataset in mc_datasets if dataset.era == era} < required_kinds:
                return f"era '{era}' lacks a simulated signal or background; add it, or check each dataset's 'year'"
    for kind, condition in (("signal", "with 'cp' in its metadata"), ("background", "without 'cp'")):
        datasets = [dataset for dataset in mc_datasets if dataset.kind == kind]
        if not datasets:
            return f"it needs a {kind}: use --datasets with a simulated dataset {condition}"
        if sum(dataset.reconstructed_yield for dataset in datasets) <= 0:
            return f"no {kind} is left after the selection; loosen it, or add events"
    for dataset in mc_datasets:
        if dataset.kind == "signal" and not {"even", "odd"} <= set(dataset.terms):
            return (
                f"the samples of process '{dataset.process}' don't fix its dependence on α: give samples at "
                "0° and 90° or at three angles, all under one 'process', or a reweighting branch"
            )
    return None
