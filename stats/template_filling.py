"""Fill templates from the event tables: one pass for the quantiles, and one over each kind of table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from configs.settings import MAIN_REGION, Settings
from configs.statistics import AxisSettings
from processors.channels import Channel, resolve_channel
from processors.corrections import pdf_members
from reco import identity
from reco.arrays import Floats, Integers
from reco.theory import couplings
from stats import binning, correlations, smoothing, templates
from stats.binning import BinGrid, ColumnMapping
from stats.templates import Template
from tthcp.storage.event_store import FACTOR, NOMINAL, REGIONS, SHIFTED, Block, EventStore, check_columns
from tthcp.storage.labels import iter_groups
from tthcp.storage.summary import DatasetSummary

type HistogramKey = tuple[str, str]  # a region, and the name of one binning of its events

_MIN_RELATIVE_SHIFT = 1e-12  # a shift below this fraction of the largest yield is rounding error, and is dropped


class EventWeightFunction(NamedTuple):
    """A reweighting of, or a cut on, the events that fill the templates.

    Attributes:
        factor: Returns the factor on each event's weights, given a batch's columns.
        columns: The columns that `factor` reads.
    """

    factor: Callable[[ColumnMapping], Floats]
    columns: Sequence[str]


@dataclass(frozen=True)
class FilledTemplate:
    """A process's template in a grid's cells, before they are merged.

    Attributes:
        template: The nominal yields, with the weight variations as its shifts.
        kinematic_shifts: The change under each shift of the objects, with shape (2, row, subsample, cell).
        pdf_member_sums: Each PDF member's change of the yields, with shape (row, member, cell), by nuisance parameter
            and PDF set.
    """

    template: Template
    kinematic_shifts: Mapping[str, Floats]
    pdf_member_sums: Mapping[tuple[str, int], Floats] = field(default_factory=dict)

    def __add__(self, other: FilledTemplate) -> FilledTemplate:
        return FilledTemplate(
            self.template + other.template,
            templates.add_shifts(self.kinematic_shifts, other.kinematic_shifts),
            templates.add_shifts(self.pdf_member_sums, other.pdf_member_sums),
        )

    def merge_cells(self, grid: BinGrid, bin_of_cell: Integers, *, smooth: bool) -> Template:
        """Return the template in the merged bins, with all of its shifts. `smooth` applies to the kinematic ones."""
        template = self.template.merge_bins(bin_of_cell)
        bases = smoothing.build_bases(grid, bin_of_cell)
        variances = np.einsum("iib->ib", template.covariance)
        shifts = dict(template.shifts)
        for name, cell_shifts in self.kinematic_shifts.items():
            subsample_shifts = templates.sum_by_bin(cell_shifts, bin_of_cell)
            if smooth:
                shift = smoothing.smooth_shifts(subsample_shifts, template.values, variances, bases)
            else:
                shift = subsample_shifts.sum(axis=2)
            shifts[name] = shifts.get(name, 0) + shift
        weight_names = templates.get_weight_columns(template.terms)
        # The members of different PDF sets don't correspond, so the sets' uncertainties add linearly.
        for (name, _), cell_sums in self.pdf_member_sums.items():
            member_sums = templates.sum_by_bin(cell_sums, bin_of_cell)
            change = pdf_members.combine_members(member_sums, template.values, weight_names)
            shifts[name] = shifts.get(name, 0) + np.array([change, -change])
        min_shift = _MIN_RELATIVE_SHIFT * np.abs(template.values).max()
        return replace(
            template, shifts={name: shift for name, shift in shifts.items() if np.abs(shift).max() > min_shift}
        )


def _list_factor_variations(dataset: DatasetSummary) -> list[str]:
    """Return the weight variations that are filled from their factor columns, and not from the PDF members."""
    return [name for name in dataset.weight_variations if dataset.pdf_set is None or name not in pdf_members.PDF_SIGNS]


class _TemplateAccumulator:
    """The running sums of one dataset's events in one grid."""

    def __init__(self, dataset: DatasetSummary, grid: BinGrid, terms: tuple[str, ...]) -> None:
        self._dataset = dataset
        self._grid = grid
        self._terms = terms
        self._weight_names = templates.get_weight_columns(terms)
        row_count = len(self._weight_names)
        self._nominal = Template(np.zeros((row_count, grid.size)), np.zeros((row_count, row_count, grid.size)), terms)
        self._weight_shifts = {name: np.zeros((row_count, grid.size)) for name in _list_factor_variations(dataset)}
        member_count = 0 if dataset.pdf_set is None else len(pdf_members.MEMBER_COLUMNS)
        self._member_sums = np.zeros((row_count, member_count, grid.size))
        self._nominal_subsamples = np.zeros((row_count, 1, smoothing.SUBSAMPLE_COUNT, grid.size))
        self._shifted_subsamples = np.zeros((row_count, len(dataset.shifts), smoothing.SUBSAMPLE_COUNT, grid.size))

    def _add_by_subsample(self, sums: Floats, shift_index: Integers | int, columns: ColumnMapping) -> None:
        """Add events to `sums`, of shape (row, shift, subsample, cell). No shift changes an event's subsample."""
        subsamples = identity.fold_of(columns["event"], smoothing.SUBSAMPLE_COUNT)
        cells = self._grid.find_cells(columns)
        indices = (shift_index * smoothing.SUBSAMPLE_COUNT + subsamples) * self._grid.size + cells
        for row_sums, name in zip(sums, self._weight_names, strict=True):
            np.add.at(row_sums.reshape(-1), indices, columns[name])

    def add_nominal_events(self, columns: ColumnMapping, pdf_deviations: Floats | None) -> None:
        """Add a batch of nominal events, with their weight variations and their decoded PDF members, if any."""
        self._nominal += templates.fill_template(self._grid, columns, self._terms)
        cells = self._grid.find_cells(columns)
        for variation, shift in self._weight_shifts.items():
            relative_change = columns[FACTOR + variation] - 1.0
            shift += [
                np.bincount(cells, columns[name] * relative_change, self._grid.size) for name in self._weight_names
            ]
        if pdf_deviations is not None:
            for sums, name in zip(self._member_sums, self._weight_names, strict=True):
                sums += pdf_members.sum_members(pdf_deviations, columns[name], cells, self._grid.size)
        if self._dataset.shifts:
            self._add_by_subsample(self._nominal_subsamples, 0, columns)

    def add_shifted_events(self, shift_index: Integers, columns: ColumnMapping) -> None:
        """Add a batch of events, each selected under the one of the dataset's shifts that `shift_index` gives."""
        self._add_by_subsample(self._shifted_subsamples, shift_index, columns)

    def _pair_variations(self, settings: Settings, changes: Mapping[str, Floats]) -> dict[str, Floats]:
        """Stack the entries `<source>Up` and `<source>Down` of `changes` under their nuisance parameter's name."""
        pairs: dict[str, Floats] = {}
        for source in (name.removesuffix("Up") for name in changes if name.endswith("Up")):
            nuisance = correlations.get_nuisance_name(settings, self._dataset, source)
            pairs[nuisance] = pairs.get(nuisance, 0) + np.array([changes[f"{source}Up"], changes[f"{source}Down"]])
        return pairs

    def to_filled_template(self, settings: Settings) -> FilledTemplate:
        """Return the sums of all events that were added, under the nuisance parameters' names of `settings`."""
        differences = self._shifted_subsamples - self._nominal_subsamples
        changes = dict(zip(self._dataset.shifts, differences.swapaxes(0, 1), strict=True))
        template = replace(self._nominal, shifts=self._pair_variations(settings, self._weight_shifts))
        member_sums = {}
        if self._dataset.pdf_set is not None:
            nuisance = correlations.get_nuisance_name(settings, self._dataset, pdf_members.PDF_SOURCE)
            member_sums[nuisance, self._dataset.pdf_set] = self._member_sums
        return FilledTemplate(template, self._pair_variations(settings, changes), member_sums)


@dataclass(frozen=True)
class TemplateFiller:
    """Reads an event store into grids and templates.

    Attributes:
        store: The events.
        settings: The settings, which define the observables.
        event_weights: A further factor on the events' weights, if any.
    """

    store: EventStore
    settings: Settings
    event_weights: EventWeightFunction | None = None

    @cached_property
    def channel(self) -> Channel:
        """The channel, with the user's observables and the networks' outputs."""
        return resolve_channel(self.settings)

    def _iter_blocks(
        self, dataset: DatasetSummary, kind: str, names: list[str], weight_names: list[str]
    ) -> Iterator[Block]:
        """Yield the blocks of the tables of one `kind`, with `event_weights` applied."""
        column_names = [*names, *weight_names]
        if self.event_weights:
            column_names += self.event_weights.columns
        for block in self.store.iter_blocks(dataset, column_names, kind):
            if kind == SHIFTED:
                check_columns(dataset, block, column_names, kind)
                if not len(block["event"]):
                    continue
            if self.event_weights:
                factor = self.event_weights.factor(block)
                block |= {name: block[name] * factor for name in weight_names}
            yield block

    def _iter_nominal_batches(
        self, dataset: DatasetSummary, names: list[str], weight_names: list[str], regions: Sequence[str]
    ) -> Iterator[tuple[str, ColumnMapping]]:
        """Yield each of `regions` with a batch of its nominal events."""
        if MAIN_REGION in regions:
            for block in self._iter_blocks(dataset, NOMINAL, names, weight_names):
                yield MAIN_REGION, block
        if any(region != MAIN_REGION for region in regions):
            for block in self._iter_blocks(dataset, REGIONS, names, weight_names):
                for region_index, rows in iter_groups(block.pop("region").find_indices(regions)):
                    yield regions[region_index], {name: column[rows] for name, column in block.items()}

    def _iter_sm_batches(
        self, datasets: Sequence[DatasetSummary], region: str, names: list[str]
    ) -> Iterator[ColumnMapping]:
        """Yield the columns `names`, and the Standard Model's `weight`, of the events in which that is not 0."""
        sm_coefficients = dict(zip(couplings.TERMS, couplings.compute_coefficients(1.0, 0.0), strict=True))
        for dataset in datasets:
            weight_names = templates.get_weight_columns(tuple(term for term in dataset.terms if sm_coefficients[term]))
            for _, columns in self._iter_nominal_batches(dataset, names, weight_names, [region]):
                weight = np.sum([columns[name] for name in weight_names], axis=0)
                has_weight = weight != 0
                yield {name: columns[name][has_weight] for name in names} | {"weight": weight[has_weight]}

    def _draw_quantile_sample(self, datasets: Sequence[DatasetSummary], region: str, names: list[str]) -> ColumnMapping:
        """Return a sample of the region's signal events, or of its background events if it has no signal."""
        for kind in ("signal", "background"):
            selected_datasets = [dataset for dataset in datasets if dataset.kind == kind]
            sample = binning.draw_bounded_sample(self._iter_sm_batches(selected_datasets, region, names))
            if sample and len(sample["weight"]):
                return sample
        return dict.fromkeys([*names, "weight"], np.empty(0))

    def build_grid(self, datasets: Sequence[DatasetSummary], region: str, axes: Sequence[AxisSettings]) -> BinGrid:
        """Return the grid of `axes`. Quantiles are the signal's, or the background's in a region without signal."""
        sample: ColumnMapping = {}
        if any(axis.quantiles for axis in axes):
            sample = self._draw_quantile_sample(datasets, region, [axis.observable for axis in axes])
        grid = BinGrid()
        for axis in axes:
            parity = self.channel.observables[axis.observable].parity
            if axis.quantiles:
                grid = grid.add_quantile_axis(axis.observable, axis.quantiles, parity, sample)
            else:
                grid = grid.add_fixed_axis(axis.observable, axis.cuts, parity)
        return grid

    def fill_templates(
        self, dataset: DatasetSummary, grids: Mapping[HistogramKey, BinGrid], terms: tuple[str, ...]
    ) -> dict[HistogramKey, FilledTemplate]:
        """Return a dataset's template in each of `grids`, with all systematic variations. `terms` are a signal's."""
        accumulators = {key: _TemplateAccumulator(dataset, grid, terms) for key, grid in grids.items()}
        accumulators_by_region: dict[str, list[_TemplateAccumulator]] = {}
        for (region, _), accumulator in accumulators.items():
            accumulators_by_region.setdefault(region, []).append(accumulator)
        regions = list(accumulators_by_region)
        names = [axis.observable for grid in grids.values() for axis in grid.axes]
        weight_names = templates.get_weight_columns(terms)
        factor_names = [FACTOR + variation for variation in _list_factor_variations(dataset)]
        if dataset.pdf_set is not None:
            factor_names += pdf_members.MEMBER_COLUMNS
        for region, columns in self._iter_nominal_batches(dataset, names + factor_names, weight_names, regions):
            pdf_deviations = None if dataset.pdf_set is None else pdf_members.decode_member_columns(columns)
            for accumulator in accumulators_by_region[region]:
                accumulator.add_nominal_events(columns, pdf_deviations)
        if dataset.shifts:
            for block in self._iter_blocks(dataset, SHIFTED, names, weight_names):
                shift_index = block.pop("shift").find_indices(dataset.shifts)
                for region_index, rows in iter_groups(block.pop("region").find_indices(regions)):
                    columns = {name: column[rows] for name, column in block.items()}
                    for accumulator in accumulators_by_region[regions[region_index]]:
                        accumulator.add_shifted_events(shift_index[rows], columns)
        return {key: accumulator.to_filled_template(self.settings) for key, accumulator in accumulators.items()}
