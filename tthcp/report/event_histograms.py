"""Fill the report's distributions from the event tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from configs.settings import MAIN_REGION, Settings
from processors.channels import resolve_channel
from reco.arrays import Floats
from reco.observables.definition import Parity
from stats.binning import BinGrid
from stats.correlations import get_luminosity_uncertainties
from stats.model import build_rate_uncertainties
from stats.template_filling import FilledTemplate, HistogramKey, TemplateFiller
from stats.templates import Template, add_shifts
from tthcp.report.distributions import Distribution
from tthcp.storage.event_store import EventStore
from tthcp.storage.summary import DatasetSummary, has_interference


def _find_unshifted_observables(store: EventStore, names: Sequence[str]) -> set[str]:
    """Return those of `names` that a dataset with shifts does not store under them."""
    stored_names = [set(store.list_shifted_columns(dataset)) for dataset in store.datasets if dataset.shifts]
    return {name for name in names if any(name not in stored for stored in stored_names)}


def _add_rate_shifts(template: Template, sizes: Mapping[str, float]) -> Template:
    """Return `template` with a symmetric shift for each relative uncertainty in `sizes`, by nuisance parameter."""
    shifts = {name: size * np.array([template.values, -template.values]) for name, size in sizes.items()}
    return replace(template, shifts=add_shifts(template.shifts, shifts))


def _fill_templates(
    store: EventStore, settings: Settings, datasets: Sequence[DatasetSummary], grids: Mapping[HistogramKey, BinGrid]
) -> dict[HistogramKey, dict[str, Template]]:
    """Return the sum of the datasets' templates, by the key of each grid and by process.

    If all `datasets` are normalised, the shifts include the luminosity uncertainty of each one's era.
    """
    if not grids:
        return {}
    is_normalised = all(dataset.normalised for dataset in datasets)
    sums: dict[HistogramKey, dict[str, FilledTemplate]] = {key: {} for key in grids}
    for dataset in datasets:
        terms = tuple(dataset.terms) if {"even", "odd"} <= set(dataset.terms) else ()
        luminosity_sizes = get_luminosity_uncertainties(settings, dataset.era) if is_normalised else {}
        for key, filled in TemplateFiller(store, settings, None).fill_templates(dataset, grids, terms).items():
            total = replace(filled, template=_add_rate_shifts(filled.template, luminosity_sizes))
            if dataset.process in sums[key]:
                total = sums[key][dataset.process] + total
            sums[key][dataset.process] = total
    return {
        key: {
            process: filled.merge_cells(grid, np.arange(grid.size), smooth=False)
            for process, filled in sums[key].items()
        }
        for key, grid in grids.items()
    }


def _add_rate_uncertainties(settings: Settings, templates: Mapping[str, Template]) -> dict[str, Template]:
    """Return the templates with the uncertainty of each process's rate as a symmetric shift."""
    sizes = settings.uncertainties
    updated = dict(templates)
    for nuisance, factors in build_rate_uncertainties(templates, sizes.signal, sizes.background, luminosity=0).items():
        for process, factor in factors.items():
            updated[process] = _add_rate_shifts(updated[process], {nuisance: factor - 1})
    return updated


def _apply_blinding(
    settings: Settings, key: HistogramKey, edges: Floats, counts: Floats, *, has_simulation: bool
) -> Floats | None:
    """Return the observed counts to draw, with NaN in blinded bins, or None.

    Blinded data lacks the events of its signal region, so it is comparable with the simulation only in the sidebands.
    """
    region, observable = key
    if settings.unblind or not settings.analysis.is_signal_region(region):
        return counts
    channel = resolve_channel(settings)
    window = channel.get_blind_window(settings)
    has_sidebands = region == MAIN_REGION or settings.analysis.is_category(region)
    if window and has_sidebands and observable in channel.inputs.left_to_fit:
        return np.where((edges[1:] > window[0]) & (edges[:-1] < window[1]), np.nan, counts)
    return None if has_simulation else counts


def fill_distributions(store: EventStore, settings: Settings, names: Sequence[str]) -> dict[str, Distribution]:
    """Return the distribution of each observable in `names` in each region, by the name of its plot."""
    observables = resolve_channel(settings).observables
    edges = {
        name: np.linspace(observables[name].low, observables[name].high, settings.plots.bins + 1) for name in names
    }
    grids = {
        (region, name): BinGrid().add_fixed_axis(name, edges[name][1:-1].tolist(), Parity.NONE)
        for region in (MAIN_REGION, *settings.analysis.regions)
        for name in edges
    }
    mc_datasets = [dataset for dataset in store.datasets if dataset.kind != "data"]
    data_datasets = [dataset for dataset in store.datasets if dataset.kind == "data"]
    data_templates = _fill_templates(store, settings, data_datasets, grids)
    unshifted_names = _find_unshifted_observables(store, names)
    unshifted_grids = {key: grid for key, grid in grids.items() if key[1] in unshifted_names}
    shifted_grids = {key: grid for key, grid in grids.items() if key not in unshifted_grids}
    unshifted_datasets = [dataset.model_copy(update={"shifts": ()}) for dataset in mc_datasets]
    mc_templates = _fill_templates(store, settings, mc_datasets, shifted_grids)
    mc_templates |= _fill_templates(store, settings, unshifted_datasets, unshifted_grids)
    distributions = {}
    for key in grids:
        region, name = key
        templates = mc_templates[key]
        if all(dataset.normalised for dataset in mc_datasets):
            templates = _add_rate_uncertainties(settings, templates)
        data = None
        if data_templates[key]:
            counts = np.sum([template.values[0] for template in data_templates[key].values()], axis=0)
            data = _apply_blinding(settings, key, edges[name], counts, has_simulation=bool(mc_datasets))
        region_title = "" if region == MAIN_REGION else region
        distributions[f"{region_title}_{name}".removeprefix("_")] = Distribution(
            label=observables[name].label + (" (band without shifts)" if name in unshifted_names else ""),
            edges=edges[name],
            templates=templates,
            data=data,
            region=region_title,
            at_any_angle=observables[name].parity == Parity.EVEN or has_interference(mc_datasets),
        )
    return distributions
