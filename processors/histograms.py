"""Histograms of every observable, which are filled and added as one array, and returned as `hist.Hist`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, override

import numpy as np
from scipy import sparse

from processors.candidates import Table
from processors.corrections import pdf_members
from processors.derivation import WEIGHT_COLUMNS, ChunkTables
from reco.arrays import Floats, Integers
from reco.observables.definition import Observable
from tthcp.storage.event_store import FACTOR, NOMINAL, REGIONS, SHIFTED
from tthcp.storage.region_rules import REGION_BITS, RegionRules
from tthcp.storage.table_blocks import TableReader

if TYPE_CHECKING:
    import hist

NOMINAL_VARIATION = ""
# The number of events that are filled at once, which bounds the memory of their weights and bin indices.
_BATCH_SIZE = 4096


@dataclass(frozen=True, eq=False)
class Histograms(Mapping[str, "hist.Hist"]):
    """A `hist.Hist` for each observable, with the axes `column` (a weight column's name) and the observable.

    The first and last bins include the underflow and overflow, so every histogram sums to the yield.

    Attributes:
        axes: The label, lower edge and upper edge of each observable.
        weights: The names of the weight columns.
        sums: The sums of weights and of squared weights, with shape (observable, bin, weight column, 2).
    """

    axes: Mapping[str, tuple[str, float, float]]
    weight_columns: tuple[str, ...]
    sums: Floats

    def __add__(self, other: Histograms) -> Histograms:
        return Histograms(self.axes, self.weight_columns, self.sums + other.sums)

    def select_observables(self, names: Sequence[str]) -> Histograms:
        """Return the histograms of the observables `names`."""
        indices = [list(self.axes).index(name) for name in names]
        return Histograms({name: self.axes[name] for name in names}, self.weight_columns, self.sums[indices])

    def __iter__(self) -> Iterator[str]:
        return iter(self.axes)

    def __len__(self) -> int:
        return len(self.axes)

    def __getitem__(self, name: str) -> hist.Hist:
        import hist

        label, low, high = self.axes[name]
        histogram = hist.Hist(
            hist.axis.StrCategory(self.weight_columns, name="column", overflow=False),
            hist.axis.Regular(self.sums.shape[1], low, high, name=name, label=label, flow=False),
            storage=hist.storage.Weight(),
        )
        histogram[...] = self.sums[list(self.axes).index(name)].swapaxes(0, 1)
        return histogram


@dataclass(frozen=True, eq=False)
class PdfHistograms(Histograms):
    """The histograms of `pdfUp` or `pdfDown`. They are not additive, so they keep the sums that are.

    Attributes:
        nominal_sums: The nominal `sums`, whose variances these histograms have too.
        member_sums: Each PDF member's change of the yields, with shape (weight column, member, observable × bin).
        sign: 1 for up, and −1 for down.
    """

    nominal_sums: Floats
    member_sums: Floats
    sign: float

    @classmethod
    def from_members(cls, nominal: Histograms, member_sums: Floats, sign: float) -> PdfHistograms:
        """Return the `nominal` histograms, with each bin moved by the uncertainty that `member_sums` give."""
        sums = nominal.sums.copy()
        yields = sums[..., 0].reshape(-1, len(nominal.weight_columns)).T
        changes = pdf_members.combine_members(member_sums, yields, nominal.weight_columns)
        sums[..., 0] += sign * changes.T.reshape(sums.shape[:-1])
        return cls(nominal.axes, nominal.weight_columns, sums, nominal.sums, member_sums, sign)

    @override
    def __add__(self, other: Histograms) -> PdfHistograms:
        if not isinstance(other, PdfHistograms):
            raise TypeError("the histograms of a PDF variation can be added only to those of another")
        nominal = Histograms(self.axes, self.weight_columns, self.nominal_sums + other.nominal_sums)
        return self.from_members(nominal, self.member_sums + other.member_sums, self.sign)


class _HistogramAccumulator:
    """The sums of some observables for each group of events and each weight variation, filled in one pass."""

    def __init__(
        self,
        observables: Sequence[Observable],
        weight_columns: tuple[str, ...],
        *,
        group_count: int,
        bin_count: int,
        factor_columns: Sequence[str] = (),
        with_pdf_members: bool = False,
    ) -> None:
        self._axes = {
            observable.name: (observable.label, observable.low, observable.high) for observable in observables
        }
        self._weight_columns = weight_columns
        self._factor_columns = factor_columns
        factor_count = max(len(factor_columns), 1)
        self._sums = np.zeros((len(observables), group_count, bin_count, factor_count, len(weight_columns), 2))
        member_count = len(pdf_members.MEMBER_COLUMNS) if with_pdf_members else 0
        self._member_sums = np.zeros((len(weight_columns), member_count, len(observables), group_count, bin_count))

    def _find_bins(self, table: Table, rows: slice) -> Integers:
        """Return the bins of the events `rows`, with shape (observable, event). The outer bins take the overflow."""
        bin_count = self._sums.shape[2]
        values = np.stack([table[name][rows] for name in self._axes], dtype=np.float64)
        if np.isnan(values).any():
            name = list(self._axes)[np.isnan(values).any(axis=1).argmax()]
            raise ValueError(f"the observable {name} is NaN in a reconstructed event")
        low, high = np.array([limits for _, *limits in self._axes.values()], float).T[:, :, None]
        values -= low
        values /= high - low
        values *= bin_count
        return np.clip(values, 0, bin_count - 1, out=values).astype(np.int32)

    def _compute_moments(self, table: Table, rows: slice) -> Floats:
        """Return the weights of the events `rows` and their squares, with shape (event, factor, weight column, 2)."""
        weights = np.stack([table[name][rows] for name in self._weight_columns], axis=1)[:, None, :]
        if self._factor_columns:
            weights = weights * np.stack([table[name][rows] for name in self._factor_columns], axis=1)[:, :, None]
        return np.stack([weights, weights * weights], axis=-1)

    def add_events(self, table: Table, groups: Integers) -> None:
        """Fill the rows of `table`, each into the histograms of its index in `groups`."""
        observable_count, group_count, bin_count = self._sums.shape[:3]
        if not observable_count:
            return
        observable_offsets = np.arange(observable_count, dtype=np.int32)[:, None] * (group_count * bin_count)
        for start in range(0, len(groups), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            indices = self._find_bins(table, rows) + observable_offsets + groups[rows].astype(np.int32) * bin_count
            event_count = indices.shape[1]
            # Its column for an event has a 1 in that event's bin of each observable. One sparse product then fills
            # every histogram at compiled speed, and a rerun from stored tables need not import numba.
            incidence = sparse.csc_array(
                (
                    np.ones(indices.size),
                    indices.T.ravel(),
                    np.arange(event_count + 1, dtype=np.int32) * observable_count,
                ),
                shape=(observable_count * group_count * bin_count, event_count),
            )
            moments = self._compute_moments(table, rows)
            self._sums += (incidence @ moments.reshape(event_count, -1)).reshape(self._sums.shape)
            if self._member_sums.size:
                self._add_pdf_members(table, rows, indices)

    def _add_pdf_members(self, table: Table, rows: slice, indices: Integers) -> None:
        """Add the PDF members of the events `rows`, whose flat bin `indices` have shape (observable, event)."""
        deviations = pdf_members.decode_member_columns(table, rows)
        for sums, name in zip(self._member_sums, self._weight_columns, strict=True):
            sums += pdf_members.sum_members(deviations, table[name][rows], indices, sums[0].size).reshape(sums.shape)

    def get_member_sums(self, group: int) -> Floats:
        """Return `PdfHistograms.member_sums` of one group."""
        sums = self._member_sums[:, :, :, group]
        return sums.reshape(*sums.shape[:2], sums[0, 0].size)

    def get_histograms(self, group: int, factor_index: int = 0) -> Histograms:
        """Return the histograms of one group, with the weights times one of the factor columns."""
        return Histograms(self._axes, self._weight_columns, np.ascontiguousarray(self._sums[:, group, :, factor_index]))


def fill_histograms(
    chunk_tables: ChunkTables,
    *,
    region_names: Sequence[str],
    region_rules: RegionRules | None = None,
    observables: Sequence[Observable],
    varied_observables: Sequence[Observable],
    bin_count: int,
) -> dict[tuple[str, str], Histograms]:
    """Fill the histograms of one chunk. The time is linear in its rows, however many regions and shifts they are in.

    Args:
        chunk_tables: The chunk's tables.
        region_names: All regions, of which the signal region is the first.
        region_rules: The regions' rules, if they have any. Each is filled before its cuts on networks' outputs.
        observables: The observables of the nominal histograms.
        varied_observables: The observables of the systematic variations' histograms.
        bin_count: The number of bins of each histogram.

    Returns:
        The histograms by region and variation, where the nominal one is `NOMINAL_VARIATION`.
    """
    tables = chunk_tables.tables
    shifts = chunk_tables.shifts
    weight_columns = tuple(name for name in WEIGHT_COLUMNS if name in tables[NOMINAL])
    factor_columns = [name for name in tables[NOMINAL] if name.startswith(FACTOR)]
    region_count = len(region_names)
    create_accumulator = partial(_HistogramAccumulator, weight_columns=weight_columns, bin_count=bin_count)
    nominal = create_accumulator(observables, group_count=region_count)
    has_pdf_members = pdf_members.MEMBER_COLUMNS[0] in tables[NOMINAL]
    reweighted = create_accumulator(
        varied_observables, group_count=region_count, factor_columns=factor_columns, with_pdf_members=has_pdf_members
    )
    shifted = create_accumulator(varied_observables, group_count=region_count * len(shifts))

    def label_regions(table: Table) -> tuple[Table, Integers]:
        if region_rules is not None:
            table = region_rules.label_rows(table, dict(enumerate(region_rules.compute_stored_masks(table))))
        if "region" not in table:
            return table, np.zeros(len(table["weight"]), np.int64)
        return table, table["region"].find_indices(region_names)

    for table, groups in (label_regions(tables[kind]) for kind in (NOMINAL, REGIONS) if kind in tables):
        nominal.add_events(table, groups)
        if factor_columns:
            reweighted.add_events(table, groups)
    if shifts:
        names = [
            "region",
            "shift",
            REGION_BITS,
            *weight_columns,
            *(observable.name for observable in varied_observables),
        ]
        for block, groups in map(label_regions, TableReader(chunk_tables.files[SHIFTED]).iter_blocks(names)):
            shifted.add_events(block, groups * len(shifts) + block["shift"].find_indices(shifts))
    histograms = {}
    for region_index, region in enumerate(region_names):
        histograms[region, NOMINAL_VARIATION] = nominal.get_histograms(region_index)
        for factor_index, column in enumerate(factor_columns):
            histograms[region, column.removeprefix(FACTOR)] = reweighted.get_histograms(region_index, factor_index)
        if has_pdf_members:
            unvaried = histograms[region, NOMINAL_VARIATION].select_observables(
                [entry.name for entry in varied_observables]
            )
            member_sums = reweighted.get_member_sums(region_index)
            for variation, sign in pdf_members.PDF_SIGNS.items():
                histograms[region, variation] = PdfHistograms.from_members(unvaried, member_sums, sign)
        for shift_index, shift in enumerate(shifts):
            histograms[region, shift] = shifted.get_histograms(region_index * len(shifts) + shift_index)
    return histograms
