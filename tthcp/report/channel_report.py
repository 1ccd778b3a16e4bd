"""Build one channel's plots and its `report.json` from the results of the earlier stages."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from configs.networks import NETWORK_KINDS
from configs.settings import Settings
from inference.results import TrainingResult, UnfoldingResult
from processors.channels import resolve_channel
from reco.observables import learned_observables
from stats.dataset_diagnostics import diagnose_datasets
from stats.fit_results import FitResult
from tthcp import __version__
from tthcp.report import fit_plots, network_plots, residuals, tables
from tthcp.report.distribution_plots import render_distribution
from tthcp.report.event_histograms import fill_distributions
from tthcp.report.figures import Plot
from tthcp.report.page import typeset_label
from tthcp.report.plots import Caption, PlotFiles, list_plot_files, render_plot
from tthcp.report.region_yields import extend_cutflow
from tthcp.report.report_record import REPORT_FILE, ChannelReport
from tthcp.storage.event_store import EventStore
from tthcp.storage.json_format import encode_json
from tthcp.storage.summary import has_interference

_LIBRARIES = ("coffea", "awkward", "uproot", "numpy", "numba", "correctionlib", "torch", "iminuit")


@dataclass(frozen=True, kw_only=True)
class RenderedReport:
    """A channel's part of the page, and its plots by name."""

    record: ChannelReport
    distribution_plots: dict[str, PlotFiles]
    plots_by_topic: dict[str, dict[str, PlotFiles]]

    def list_files(self, directory: str) -> list[tuple[str, bytes]]:
        """Return the path under `directory`, and the content, of each file."""
        # Users choose the names of distributions, so a subdirectory keeps them from clashing with other plots.
        files = list_plot_files(f"{directory}/plots/distributions", self.distribution_plots)
        for plots in self.plots_by_topic.values():
            files += list_plot_files(f"{directory}/plots", plots)
        files.append((f"{directory}/{REPORT_FILE}", encode_json(self.record.to_document(), indent=None)))
        return files


def _select_observables(store: EventStore, settings: Settings, training: TrainingResult | None) -> list[str]:
    """Return the observables of `plots.observables`, or the default ones, less the outputs of untrained networks."""
    channel = resolve_channel(settings)
    added_names = [name for name, observable in channel.observables.items() if observable.group == "added"]
    available_names = {
        name for name, observable in channel.observables.items() if observable.group not in learned_observables.GROUPS
    }
    default_names = [*channel.leading_observables, *added_names]
    if training is not None:
        for name, evaluation in training.models.items():
            available_names.update(learned_observables.describe_outputs(name, settings.networks[name]))
            default_names += [name + suffix for suffix in NETWORK_KINDS[evaluation.kind].plotted_suffixes]
    if not has_interference(store.datasets):
        default_names = [name for name in default_names if not name.endswith("_asymmetry") or name in added_names]
    requested_names = default_names if settings.plots.observables is None else settings.plots.observables
    return [name for name in dict.fromkeys(requested_names) if name in available_names]


def _remove_defaults(values: Any, defaults: Any) -> Any:
    if not isinstance(values, dict) or not isinstance(defaults, dict):
        return values
    return {
        key: _remove_defaults(value, defaults.get(key)) for key, value in values.items() if value != defaults.get(key)
    }


def _find_changed_settings(settings: Settings) -> dict[str, Any]:
    # A site's settings may contain the user's paths and accounts, and change no result.
    excluded = {"sites", "channel"}
    values = settings.model_dump(mode="json", exclude=excluded)
    values["plugins"] = {name: f"{plugin.path} ({plugin.digest})" for name, plugin in settings.plugins.items()}
    return _remove_defaults(values, Settings().model_dump(mode="json", exclude=excluded))


def _get_versions() -> dict[str, str]:
    libraries = {library: version(library) for library in _LIBRARIES}
    return {"tthcp": __version__, "Python": platform.python_version(), **libraries}


def _render_plots(plots: Mapping[str, Plot], caption: Caption) -> dict[str, PlotFiles]:
    return {
        name: render_plot(plot.draw, replace(caption, is_simulation=not name.endswith(network_plots.DATA_SUFFIX)))
        for name, plot in plots.items()
    }


def build_channel_report(
    store: EventStore,
    settings: Settings,
    *,
    training: TrainingResult | None = None,
    unfolding: UnfoldingResult | None = None,
    fit: FitResult | None = None,
    fingerprint: str = "",
) -> RenderedReport:
    """Render a channel's plots, and collect its part of the page. No file is written.

    Args:
        store: The channel's event tables, with the scores of the models in `training`.
        settings: The settings that produced the tables.
        training: The result of `train`, if it ran.
        unfolding: The result of `unfold`, if it ran.
        fit: The result of `fit`, if it ran.
        fingerprint: The cache key to store in the record.

    Returns:
        The record of `report.json`, and the content of each plot's files.
    """
    channel = resolve_channel(settings)
    datasets = store.summary.datasets
    caption = Caption.from_summary(store.summary, settings)
    distributions = fill_distributions(store, settings, _select_observables(store, settings, training))
    distribution_plots = {name: render_distribution(entry, caption) for name, entry in distributions.items()}
    residual_histograms = residuals.fill_residuals(store, channel.resolution_observables)
    residual_plots = {
        f"residual_{name}": residuals.build_residual_plot(channel.observables[name], fractions)
        for name, fractions in residual_histograms.items()
    }
    training_plots = {} if training is None else network_plots.build_training_plots(training)
    unfolding_plots: dict[str, Plot] = {}
    if unfolding is not None:
        for name, model_unfolding in unfolding.models.items():
            unfolding_plots.update(network_plots.build_unfolding_plots(name, model_unfolding))
    plots_by_topic = {
        "reconstruction": _render_plots(residual_plots, caption),
        "networks": _render_plots(training_plots, caption),
        "unfolding": _render_plots(unfolding_plots, caption),
        "fit": {} if fit is None else fit_plots.render_fit_plots(fit, caption),
    }
    diagnostics = dict.fromkeys(diagnose_datasets(channel.name, datasets))
    record = ChannelReport(
        luminosity_fb=caption.luminosity_fb,
        cutflow_table=tables.build_cutflow_table(
            {name: extend_cutflow(store, entry) for name, entry in datasets.items()}
        ),
        input_table=tables.build_input_table(datasets),
        correction_table=tables.build_correction_table(datasets),
        network_table=tables.build_network_table(training),
        notes=[f"{name}: {note}" for name, dataset in datasets.items() for note in dataset.notes],
        diagnostics=tuple(sorted(diagnostics, key=lambda diagnostic: not diagnostic.is_warning)),
        distributions=[entry.to_record(typeset_label(entry.label)) for entry in distributions.values()],
        resolutions={name: residuals.compute_resolution(fractions) for name, fractions in residual_histograms.items()},
        plot_names={topic: list(plots) for topic, plots in plots_by_topic.items()},
        has_fit=fit is not None,
        changed_settings=_find_changed_settings(settings),
        versions=_get_versions(),
        fingerprint=fingerprint,
    )
    return RenderedReport(record=record, distribution_plots=distribution_plots, plots_by_topic=plots_by_topic)
