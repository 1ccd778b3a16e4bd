"""Templates: the binned yields of each process, as functions of the couplings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from reco.arrays import Floats, Integers
from reco.theory import couplings
from stats.binning import BinGrid, ColumnMapping

if TYPE_CHECKING:
    import hist

    from stats.fit_results import TemplateRecord


@dataclass(frozen=True)
class Template:
    """One process's binned yields, which are `compute_coefficients(κ, α) @ values`.

    Attributes:
        values: The yields, with shape (row, bin). A signal has a row for each of `terms`, and a background one row.
        covariance: The MC statistical covariance of `values`, with shape (row, row, bin). Rows are correlated if they
            are reweighted from the same events.
        terms: For a signal, the coupling term of each row, from `reco.theory.couplings.TERMS`.
        shifts: By shape nuisance parameter, the change of `values` at +1 and at −1 standard deviation, with shape
            (2, row, bin).

    Raises:
        ValueError: The shapes are inconsistent, or a value is not finite.
    """

    values: Floats
    covariance: Floats
    terms: tuple[str, ...] = ()
    shifts: Mapping[str, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        row_count, bin_count = self.values.shape
        if row_count != max(len(self.terms), 1) or self.covariance.shape != (row_count, row_count, bin_count):
            raise ValueError(
                f"the shapes of values {self.values.shape} and covariance {self.covariance.shape} don't match "
                f"the terms {self.terms}"
            )
        if any(shift.shape != (2, row_count, bin_count) for shift in self.shifts.values()):
            raise ValueError(f"each shift must have the shape {(2, row_count, bin_count)}")
        if not all(np.isfinite(array).all() for array in (self.values, self.covariance, *self.shifts.values())):
            raise ValueError("a template's values, covariance and shifts must be finite")

    def __add__(self, other: Template) -> Template:
        if self.terms != other.terms:
            raise ValueError(f"can't add a template with the terms {self.terms} to one with {other.terms}")
        shifts = add_shifts(self.shifts, other.shifts)
        return Template(self.values + other.values, self.covariance + other.covariance, self.terms, shifts)

    @classmethod
    def from_record(cls, record: TemplateRecord) -> Template:
        """Return the nominal template of an entry of `FitResult.templates`."""
        return cls(np.array(record.values), np.array(record.covariance), record.terms)

    @property
    def bin_count(self) -> int:
        """The number of bins."""
        return self.values.shape[1]

    def select_terms(self, values_of_all_terms: Floats) -> Floats:
        """Return the entries for `terms` of an array whose first axis runs over all of `couplings.TERMS`."""
        return values_of_all_terms[[couplings.TERMS.index(term) for term in self.terms]]

    def compute_coefficients(self, kappa: float, alpha: float) -> Floats:
        """Return each row's coefficient at these couplings, with `alpha` in degrees."""
        return self.select_terms(couplings.compute_coefficients(kappa, alpha)) if self.terms else np.ones(1)

    def compute_yields_and_variances(self, kappa: float = 1.0, alpha: float = 0.0) -> tuple[Floats, Floats]:
        """Return the yields and their MC statistical variances at these couplings, with `alpha` in degrees."""
        row_coefficients = self.compute_coefficients(kappa, alpha)
        return row_coefficients @ self.values, self.compute_variances(row_coefficients)

    def compute_variances(self, row_coefficients: Floats) -> Floats:
        """Return the MC statistical variances of `row_coefficients @ values`."""
        return np.einsum("i,j,ijb->b", row_coefficients, row_coefficients, self.covariance)

    def to_hist(self, kappa: float = 1.0, alpha: float = 0.0, *, edges: Sequence[float] | None = None) -> hist.Hist:
        """Return the nominal yields as a one-dimensional histogram, with the Standard Model's branching ratios.

        Args:
            kappa: The modulus of the top-Higgs coupling. A background ignores it.
            alpha: The CP phase in degrees. A background ignores it.
            edges: The `bin_count + 1` edges of the axis. By default the axis is the bin index.

        Returns:
            A histogram with weighted storage, whose variances are the MC statistical ones.

        Raises:
            ValueError: `edges` has the wrong length.
        """
        import hist

        if edges is None:
            axis = hist.axis.Integer(0, self.bin_count, name="bin", flow=False)
        elif len(edges) == self.bin_count + 1:
            axis = hist.axis.Variable(edges, flow=False)
        else:
            raise ValueError(f"{self.bin_count} bins need {self.bin_count + 1} edges, but edges has {len(edges)}")
        histogram = hist.Hist(axis, storage=hist.storage.Weight())
        histogram[...] = np.stack(self.compute_yields_and_variances(kappa, alpha), axis=-1)
        return histogram

    def merge_bins(self, bin_of_cell: Integers) -> Template:
        """Return the template with each of its bins added to the new bin that `bin_of_cell` gives."""
        return Template(
            values=sum_by_bin(self.values, bin_of_cell),
            covariance=sum_by_bin(self.covariance, bin_of_cell),
            terms=self.terms,
            shifts={name: sum_by_bin(shift, bin_of_cell) for name, shift in self.shifts.items()},
        )

    def scale_yields(self, factor: float, variance_factor: float) -> Template:
        """Return the template with its yields and shifts times `factor`, and its covariance times `variance_factor`."""
        shifts = {name: factor * shift for name, shift in self.shifts.items()}
        return Template(factor * self.values, variance_factor * self.covariance, self.terms, shifts)

    def antisymmetrise_interference(self, mirror_bins: Integers) -> Template:
        """Return the template with tt̄H's interference term made opposite in mirror bins.

        The term's symmetric part is MC noise. If every bin is its own mirror image, the term is dropped.
        """
        if self.terms != couplings.TTH_TERMS:
            return self
        if (mirror_bins == np.arange(self.bin_count)).all():
            shifts = {name: shift[:, :2] for name, shift in self.shifts.items()}
            return Template(self.values[:2], self.covariance[:2, :2], self.terms[:2], shifts)

        def antisymmetrise_last_row(array: Floats) -> Floats:
            interference = 0.5 * (array - array[..., mirror_bins])[..., 2:, :]
            return np.concatenate([array[..., :2, :], interference], axis=-2)

        shifts = {name: antisymmetrise_last_row(shift) for name, shift in self.shifts.items()}
        return Template(antisymmetrise_last_row(self.values), self.covariance, self.terms, shifts)


def add_shifts[Key](first: Mapping[Key, Floats], second: Mapping[Key, Floats]) -> dict[Key, Any]:
    """Return the sum of two sets of shifts, by nuisance parameter. A missing shift counts as 0."""
    return {name: first.get(name, 0) + second.get(name, 0) for name in {**first, **second}}


def sum_by_bin(array: Floats, bin_of_cell: Integers) -> Floats:
    """Sum the cells along the last axis of `array` by their bin."""
    total = np.zeros((bin_of_cell.max() + 1, *array.shape[:-1]))
    np.add.at(total, bin_of_cell, np.moveaxis(array, -1, 0))
    return np.ascontiguousarray(np.moveaxis(total, 0, -1))


def _embed_templates(pieces: Sequence[tuple[slice, Template]], bin_count: int) -> Template:
    """Return one template of `bin_count` bins with each piece in its slice, and 0 elsewhere."""
    terms = tuple(term for term in couplings.TERMS if any(term in template.terms for _, template in pieces))
    row_count = max(len(terms), 1)
    values = np.zeros((row_count, bin_count))
    covariance = np.zeros((row_count, row_count, bin_count))
    shifts = {name: np.zeros((2, row_count, bin_count)) for _, template in pieces for name in template.shifts}
    for bins, template in pieces:
        rows = np.array([terms.index(term) for term in template.terms] or [0])
        values[rows, bins] = template.values
        covariance[rows[:, None], rows, bins] = template.covariance
        for name, shift in template.shifts.items():
            shifts[name][:, rows, bins] = shift
    return Template(values, covariance, terms, shifts)


def concatenate_channels(channels: Sequence[Mapping[str, Template]]) -> dict[str, Template]:
    """Concatenate each process's templates of several channels. A process, term or shift is 0 where it is absent."""
    pieces: dict[str, list[tuple[slice, Template]]] = {}
    start = 0
    for channel in channels:
        stop = start + next(iter(channel.values())).bin_count
        for process, template in channel.items():
            pieces.setdefault(process, []).append((slice(start, stop), template))
        start = stop
    return {process: _embed_templates(process_pieces, start) for process, process_pieces in pieces.items()}


def get_weight_columns(terms: tuple[str, ...]) -> list[str]:
    """Return the names of the weight columns: `weight_<term>` for a signal's terms, or `weight` if there are none."""
    return [f"weight_{term}" for term in terms] or ["weight"]


def fill_template(
    axes: BinGrid | Mapping[str, Sequence[float]], columns: ColumnMapping, terms: tuple[str, ...] = ()
) -> Template:
    """Bin weighted events into a template.

    Args:
        axes: A grid, or the edges of each column. The outer bins include underflow and overflow.
        columns: The observables, and the weights that `get_weight_columns(terms)` names.
        terms: A signal's coupling terms.
    """
    grid = axes if isinstance(axes, BinGrid) else BinGrid.from_edges(axes)
    cells = grid.find_cells(columns)
    weights = [np.asarray(columns[name], np.float64) for name in get_weight_columns(terms)]
    values = [np.bincount(cells, weight, grid.size) for weight in weights]
    covariance = [[np.bincount(cells, first * second, grid.size) for first in weights] for second in weights]
    return Template(np.array(values, np.float64), np.array(covariance, np.float64), terms)


def from_histogram(histogram: hist.Hist, varied: Mapping[str, tuple[hist.Hist, hist.Hist]] | None = None) -> Template:
    """Convert a histogram into a template without coupling terms: a background, or a signal at one angle.

    Args:
        histogram: The nominal histogram. Its bins are flattened in row-major order, and its flow bins are added to
            the outer bins.
        varied: By shape nuisance parameter, the histograms at +1 and at −1 standard deviation.

    Returns:
        A template with one row.

    Raises:
        ValueError: `histogram` has no variances, or a varied histogram has other axes.
    """
    values = histogram.values(flow=True)
    variances = histogram.variances(flow=True)
    if variances is None:
        raise ValueError("the histogram has no variances: fill it with hist.storage.Weight()")
    for index, axis in enumerate(histogram.axes):
        starts = [0, *range(1 + axis.traits.underflow, axis.size + axis.traits.underflow)]
        values = np.add.reduceat(values, starts, axis=index)
        variances = np.add.reduceat(variances, starts, axis=index)
    values = values.reshape(1, -1)
    shifts = {}
    for name, variations in (varied or {}).items():
        if any(variation.axes != histogram.axes for variation in variations):
            raise ValueError(f"the histograms of '{name}' must have the nominal histogram's axes")
        shifts[name] = np.array([from_histogram(variation).values - values for variation in variations])
    return Template(values, variances.reshape(1, 1, -1), shifts=shifts)


def from_samples(samples: Mapping[float, Template]) -> Template:
    """Combine statistically independent tt̄H samples at κ = 1 into a signal template.

    Args:
        samples: Each sample's one-row template, by its angle in degrees.

    Returns:
        A template with the terms `even` and `odd`, and `int` if the angles determine it.

    Raises:
        ValueError: The angles don't determine the even and the odd term.
    """
    term_matrix = couplings.compute_morphing_matrix(list(samples))
    is_known = np.isfinite(term_matrix[:, 0])
    if not is_known[:2].all():
        raise ValueError(
            f"samples at {list(samples)} don't determine the signal: give 0° and 90°, or three distinct angles"
        )
    matrix = term_matrix[is_known]
    values, variances = np.array([sample.compute_yields_and_variances() for sample in samples.values()]).swapaxes(0, 1)
    no_shift = np.zeros((2, 1, values.shape[1]))
    shift_names = dict.fromkeys(name for sample in samples.values() for name in sample.shifts)
    return Template(
        values=matrix @ values,
        covariance=np.einsum("is,js,sb->ijb", matrix, matrix, variances),
        terms=couplings.TTH_TERMS[: is_known.sum()],
        shifts={
            name: matrix @ np.concatenate([sample.shifts.get(name, no_shift) for sample in samples.values()], axis=1)
            for name in shift_names
        },
    )
