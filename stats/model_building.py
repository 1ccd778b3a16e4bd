"""Build the statistical model from the event tables. Each region of each era is one channel of the likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from configs.channel_settings import UNCATEGORISED
from configs.documents import suggest_name
from configs.errors import UserError
from configs.names import to_identifier
from configs.settings import MAIN_REGION, Settings
from configs.statistics import LUMINOSITY_NUISANCE, AxisSettings
from reco.arrays import Floats, Integers
from reco.observables.definition import Parity
from reco.theory import couplings
from stats import bin_merging, correlations, summed, templates
from stats.binning import BinGrid
from stats.dataset_diagnostics import diagnose_datasets
from stats.diagnostic_records import Diagnostic
from stats.fit_results import AxisEdges, ChannelBinning
from stats.measurement import Measurement, SignHistograms, collect_energies
from stats.model import Model, build_rate_uncertainties, concatenate_mirrors
from stats.template_filling import EventWeightFunction, FilledTemplate, HistogramKey, TemplateFiller
from stats.templates import Template
from tthcp.storage.event_store import IDENTITY_NAMES, EventStore
from tthcp.storage.summary import DatasetSummary

_SIGN_PREFIX = "sign of "  # of the name in an asymmetry's histogram key
_SIGN_EDGES = (-5e-324, 5e-324)  # the inner edges of the bins for negative, zero and positive values


@dataclass(frozen=True)
class FitChannel:
    """One channel of the likelihood, with the binning that it was built with.

    Attributes:
        grid: The cells.
        bin_of_cell: The bin that each cell is merged into.
        mirror_bins: Each bin's image under CP, if that is known.
        cell_templates: Each process's template before the cells are merged.
        templates: Each process's template in the merged bins.
        counts: The collision data, if there are any that are unblinded.
        is_signal_region: Whether the channel is blind by default.
    """

    grid: BinGrid
    bin_of_cell: Integers
    mirror_bins: Integers | None
    cell_templates: dict[str, Template]
    templates: dict[str, Template]
    counts: Floats | None
    is_signal_region: bool

    @property
    def bin_count(self) -> int:
        """The number of merged bins."""
        return int(self.bin_of_cell.max()) + 1

    def describe_binning(self) -> ChannelBinning:
        """Return the binning as `fit.json` stores it."""
        axes = [AxisEdges(observable=axis.observable, inner_edges=axis.edges.tolist()) for axis in self.grid.axes]
        return ChannelBinning(axes=axes, bin_of_each_cell=self.bin_of_cell.tolist())


@dataclass(frozen=True)
class BinnedMeasurement(Measurement):
    """A measurement with the `fit_channels` that it was built from, by name."""

    fit_channels: Mapping[str, FitChannel] = field(default_factory=dict)


def get_axes_by_region(settings: Settings) -> dict[str, tuple[AxisSettings, ...]]:
    """Return the fit's axes in each region. The categories of the signal region, if it has any, take its place."""
    analysis = settings.analysis
    control_axes = {name: region.axes or analysis.fit.axes for name, region in analysis.regions.items()}
    return {UNCATEGORISED if analysis.has_categories else MAIN_REGION: analysis.fit.axes} | control_axes


class _MeasurementBuilder:
    """Collects the channels of the likelihood, one era at a time."""

    def __init__(self, filler: TemplateFiller, reference: BinnedMeasurement | None = None) -> None:
        self._filler = filler
        self._reference = reference
        self._settings = filler.settings
        self._analysis = filler.settings.analysis
        self._datasets = filler.store.datasets
        self._eras = list(dict.fromkeys(dataset.era for dataset in self._datasets))
        self._used_names: set[str] = set()
        self._fit_channels: dict[str, FitChannel] = {}
        self._era_of_channel: dict[str, str] = {}
        self._asymmetries: dict[str, SignHistograms] = {}
        self._diagnostics: list[Diagnostic] = []

    def _get_parity(self, column: str) -> Parity:
        """Return the parity of `column`. One that is no observable, such as the event number, is even."""
        observable = self._filler.channel.observables.get(column)
        return observable.parity if observable else Parity.EVEN

    def _list_asymmetric_cuts(self, region: str) -> list[str]:
        """Return the columns that are not CP-even among those that select the events of `region`."""
        # An event belongs to the first region that it matches, so the cuts of all others affect this one.
        cuts = self._analysis.list_conditions(region) if region == MAIN_REGION else self._analysis.list_all_conditions()
        observables = self._filler.channel.observables
        # The parity of a branch is not known.
        columns = [
            column
            for cut in cuts
            for column in cut.columns
            if column not in IDENTITY_NAMES and (column not in observables or observables[column].parity != Parity.EVEN)
        ]
        if self._filler.event_weights:
            columns += [name for name in self._filler.event_weights.columns if self._get_parity(name) != Parity.EVEN]
        return columns + self._list_asymmetric_plugin_functions()

    def _list_asymmetric_plugin_functions(self) -> list[str]:
        """Return the plugins' cuts and weights that are not declared CP-even."""
        functions = {function.name: function.model_dump() for function in self._settings.list_plugin_functions()}
        # A caller's settings may lack the plugins that the events were processed with.
        functions |= (self._filler.store.summary.input_settings or {}).get("plugins", {})
        return [
            f"the plugin's {name}, which is not declared with parity='even',"
            for name, function in functions.items()
            if function["kind"] != "observable" and function["parity"] != Parity.EVEN
        ]

    def _list_asymmetry_observables(self) -> list[str]:
        fit = self._analysis.fit
        odd_axes = [axis.observable for axis in fit.axes if self._get_parity(axis.observable) == Parity.ODD]
        return list(dict.fromkeys([*odd_axes, *fit.asymmetries]))

    def select_terms(self, dataset: DatasetSummary) -> tuple[str, ...]:
        """Return the coupling terms that the fit needs of `dataset`, and raise UserError if it lacks one."""
        if dataset.kind != "signal":
            return ()
        if not set(dataset.terms) <= set(couplings.TTH_TERMS):
            return dataset.terms
        axes_by_region = get_axes_by_region(self._settings)
        observables = [axis.observable for axes in axes_by_region.values() for axis in axes]
        observables += self._list_asymmetry_observables()
        asymmetric_columns = [name for name in observables if self._get_parity(name) != Parity.EVEN]
        asymmetric_columns += [name for region in axes_by_region for name in self._list_asymmetric_cuts(region)]
        if not asymmetric_columns:
            return couplings.TTH_TERMS[:2]
        if "int" not in dataset.terms:
            raise UserError(
                f"{asymmetric_columns[0]} is not CP-even, and samples of '{dataset.process}' at 0° and 90° alone don't "
                "give the interference term. Add a sample at a third angle, or fit and cut on CP-even observables. "
                "An added observable is CP-even if it has parity: even."
            )
        return couplings.TTH_TERMS

    def select_free_backgrounds(self, backgrounds: Sequence[str]) -> list[str]:
        """Return the `backgrounds` whose rates are free, and raise UserError if the settings name another process."""
        requested = self._analysis.fit.free_backgrounds
        if isinstance(requested, bool):
            return list(backgrounds) if requested else []
        for process in requested:
            if process not in backgrounds:
                key = f"{self._settings.channel}.fit.free_backgrounds"
                raise UserError(f"{key}: '{process}' is no background process; {suggest_name(process, backgrounds)}")
        return [process for process in backgrounds if process in requested]

    def _list_fit_axes(self) -> dict[HistogramKey, Sequence[AxisSettings]]:
        """Return the axes of each channel of one era. A key's name is the suffix of that channel's name."""
        axes_by_region = get_axes_by_region(self._settings)
        if self._settings.statistics.method == "joint":
            return {(region, ""): axes for region, axes in axes_by_region.items()}
        return {(region, f"_{axis.observable}"): [axis] for region, axes in axes_by_region.items() for axis in axes}

    def _reserve_channel_name(self, key: HistogramKey, era: str) -> str:
        """Return a unique identifier for the channel of the likelihood that `key` has in `era`."""
        region, suffix = key
        components = [self._settings.channel]
        if region != MAIN_REGION:
            components.append(region)
        if len(self._eras) > 1:
            components.append(era)
        name = to_identifier("_".join(components) + suffix)
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        self._era_of_channel[name] = era
        return name

    def _fill_processes(
        self, datasets: Sequence[DatasetSummary], grids: Mapping[HistogramKey, BinGrid]
    ) -> dict[HistogramKey, dict[str, FilledTemplate]]:
        """Return each process's template in each grid, summed over its MC `datasets`."""
        sums: dict[HistogramKey, dict[str, FilledTemplate]] = {key: {} for key in grids}
        for dataset in datasets:
            for key, filled in self._filler.fill_templates(dataset, grids, self.select_terms(dataset)).items():
                previous = sums[key].get(dataset.process)
                sums[key][dataset.process] = filled if previous is None else previous + filled
        return sums

    def _count_data(
        self, datasets: Sequence[DatasetSummary], grids: Mapping[HistogramKey, BinGrid]
    ) -> dict[HistogramKey, Floats]:
        """Return the counts of the collision data among `datasets`, in the grids of the unblinded regions."""
        unblinded_grids = {
            (region, name): grid
            for (region, name), grid in grids.items()
            if self._settings.unblind or not self._analysis.is_signal_region(region)
        }
        data = [dataset for dataset in datasets if dataset.kind == "data"]
        if not data or not unblinded_grids:
            return {}
        histograms = [self._filler.fill_templates(dataset, unblinded_grids, ()) for dataset in data]
        return {
            key: np.sum([filled[key].template.values[0] for filled in histograms], axis=0) for key in unblinded_grids
        }

    def _add_era(self, era: str) -> None:
        datasets = [dataset for dataset in self._datasets if dataset.era == era]
        mc_datasets = [dataset for dataset in datasets if dataset.normalised]
        fit_axes = self._list_fit_axes()
        channel_names = {key: self._reserve_channel_name(key, era) for key in fit_axes}
        if self._reference:
            references = self._reference.fit_channels
            fit_grids = {key: references[name].grid for key, name in channel_names.items() if name in references}
        else:
            fit_grids = {
                (region, suffix): self._filler.build_grid(mc_datasets, region, axes)
                for (region, suffix), axes in fit_axes.items()
            }
        sign_keys = {name: (MAIN_REGION, _SIGN_PREFIX + name) for name in self._list_asymmetry_observables()}
        grids = fit_grids | {
            key: BinGrid().add_fixed_axis(name, _SIGN_EDGES, Parity.ODD) for name, key in sign_keys.items()
        }
        filled = self._fill_processes(mc_datasets, grids)
        counts = self._count_data(datasets, grids)
        for key, grid in fit_grids.items():
            region, _ = key
            self._add_fit_channel(channel_names[key], region, grid, filled[key], counts.get(key))
        if mc_datasets:
            for observable, key in sign_keys.items():
                self._add_asymmetry(observable, filled[key], counts.get(key))

    def _add_asymmetry(self, observable: str, filled: Mapping[str, FilledTemplate], counts: Floats | None) -> None:
        nominal_templates = {process: replace(entry.template, shifts={}) for process, entry in filled.items()}
        histograms = SignHistograms(nominal_templates, counts)
        previous = self._asymmetries.get(observable)
        self._asymmetries[observable] = histograms if previous is None else previous + histograms

    def _add_fit_channel(
        self, name: str, region: str, grid: BinGrid, filled: Mapping[str, FilledTemplate], counts: Floats | None
    ) -> None:
        """Merge a region's cells into bins, and add it to the likelihood unless it has no background."""
        fit = self._analysis.fit
        cell_templates = {process: entry.template for process, entry in filled.items()}
        backgrounds = [
            template.compute_yields_and_variances() for template in cell_templates.values() if not template.terms
        ]
        if region == UNCATEGORISED and not any(template.values.any() for template in cell_templates.values()):
            return
        if sum(yields.sum() for yields, _ in backgrounds) <= 0:
            message = f"{name} expects no background, and is left out"
            self._diagnostics.append(Diagnostic("empty_region", "warning", message))
            return
        if self._reference:
            bin_of_cell = self._reference.fit_channels[name].bin_of_cell
        else:
            bin_of_cell = bin_merging.merge_cells(grid, backgrounds, fit.effective_events)
        merged = {
            process: entry.merge_cells(grid, bin_of_cell, smooth=fit.smooth_shifts) for process, entry in filled.items()
        }
        mirror_bins = None
        if not self._list_asymmetric_cuts(region) and all(axis.parity != Parity.NONE for axis in grid.axes):
            mirror_bins = bin_merging.find_mirror_bins(grid, bin_of_cell)
            merged = {
                process: template.antisymmetrise_interference(mirror_bins) for process, template in merged.items()
            }
        self._diagnose_mc_statistics(name, backgrounds)
        self._fit_channels[name] = FitChannel(
            grid=grid,
            bin_of_cell=bin_of_cell,
            mirror_bins=mirror_bins,
            cell_templates=cell_templates,
            templates=merged,
            counts=None if counts is None else templates.sum_by_bin(counts, bin_of_cell),
            is_signal_region=self._analysis.is_signal_region(region),
        )

    def _diagnose_mc_statistics(self, name: str, backgrounds: Sequence[tuple[Floats, Floats]]) -> None:
        """Add a warning if the channel `name` as a whole has fewer effective background events than one bin needs."""
        required_events = self._analysis.fit.effective_events
        total, variance = np.sum(backgrounds, axis=(0, 2))
        if total**2 < required_events * variance:
            effective_events = float(total**2 / variance)
            message = (
                f"all of {name} has only {effective_events:.1f} effective simulated background events, "
                f"of {required_events:g} needed"
            )
            self._diagnostics.append(Diagnostic("mc_statistics", "warning", message, size=effective_events))

    def _build_luminosity_rates(self) -> tuple[float, dict[str, dict[str, float]]]:
        """Return the uncertainty `lumi` if all channels share it and have no other; or else 0, and `channel_rates`."""
        sizes_by_channel = {
            name: correlations.get_luminosity_uncertainties(self._settings, self._era_of_channel[name])
            for name in self._fit_channels
        }
        common_size = next(iter(sizes_by_channel.values())).get(LUMINOSITY_NUISANCE, 0.0)
        if all(sizes == {LUMINOSITY_NUISANCE: common_size} for sizes in sizes_by_channel.values()):
            return common_size, {}
        channel_rates: dict[str, dict[str, float]] = {}
        for name, sizes in sizes_by_channel.items():
            for nuisance, size in sizes.items():
                channel_rates.setdefault(nuisance, {})[name] = 1 + size
        return 0.0, channel_rates

    def _build_model(self) -> Model:
        fit_channels = self._fit_channels
        if not fit_channels:
            raise UserError("no region expects any background. Loosen the selection, or add background events.")
        process_templates = templates.concatenate_channels([channel.templates for channel in fit_channels.values()])
        signals = [process for process, template in process_templates.items() if template.terms]
        free_backgrounds = self.select_free_backgrounds([name for name in process_templates if name not in signals])
        uncertainties = self._settings.uncertainties
        statistics = self._settings.statistics
        common_luminosity_uncertainty, channel_rates = self._build_luminosity_rates()
        model = Model(
            templates=process_templates,
            rates=build_rate_uncertainties(
                process_templates,
                signal=uncertainties.signal,
                background=uncertainties.background,
                luminosity=common_luminosity_uncertainty,
                free=free_backgrounds,
            ),
            channel_rates=channel_rates,
            simulation_statistics=uncertainties.simulation_statistics,
            channels={name: channel.bin_count for name, channel in fit_channels.items()},
            free={f"free_{process}": [process] for process in free_backgrounds},
            decays=dict.fromkeys(signals, self._filler.channel.higgs_decay),
            phase_in_decays=statistics.branching_ratios == "phase",
            mirror=concatenate_mirrors([(channel.bin_count, channel.mirror_bins) for channel in fit_channels.values()]),
        )
        return model if statistics.method == "joint" else summed.apply_summed_prescription(model)

    def build_measurement(self) -> BinnedMeasurement:
        """Read the events of every era, and return the measurement."""
        for era in self._eras:
            self._add_era(era)
        model = self._build_model()
        summary = self._filler.store.summary
        fit_channels = self._fit_channels
        return BinnedMeasurement(
            model=model,
            luminosity=summary.luminosity_fb,
            energies=collect_energies(self._settings.eras[era].energy for era in self._eras),
            counts={name: channel.counts for name, channel in fit_channels.items() if channel.counts is not None},
            signal_regions=[name for name, channel in fit_channels.items() if channel.is_signal_region],
            asymmetries=self._asymmetries,
            binning={name: channel.describe_binning() for name, channel in fit_channels.items()},
            notes=[model.caveat] if model.caveat else [],
            diagnostics=[
                *diagnose_datasets(self._settings.channel, summary.datasets),
                *correlations.diagnose_eras(self._settings, self._datasets),
                *self._diagnostics,
            ],
            fit_channels=fit_channels,
        )


def check_datasets(store: EventStore, settings: Settings) -> None:
    """Raise those errors of `build_binned_measurement` that need no event table.

    Of each dataset's summary, only `normalised`, `kind`, `era`, `process` and `terms` are read.
    """
    builder = _MeasurementBuilder(TemplateFiller(store, settings))
    mc_datasets = [dataset for dataset in store.datasets if dataset.normalised]
    for dataset in mc_datasets:
        builder.select_terms(dataset)
    builder.select_free_backgrounds([dataset.process for dataset in mc_datasets if dataset.kind == "background"])


def build_binned_measurement(
    store: EventStore,
    settings: Settings,
    event_weights: EventWeightFunction | None = None,
    binning_reference: BinnedMeasurement | None = None,
) -> BinnedMeasurement:
    """Build the measurement in exactly the axes of `settings`. `stats.build_measurement` also resolves and checks them.

    Args:
        store: The processed events.
        settings: The settings of the store's channel.
        event_weights: A further factor on the events' weights, which can also apply a cut.
        binning_reference: A measurement whose cells and merged bins are reused.
    """
    return _MeasurementBuilder(TemplateFiller(store, settings, event_weights), binning_reference).build_measurement()
