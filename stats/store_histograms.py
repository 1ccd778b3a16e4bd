"""Fill a `hist.Hist` with process and variation axes from an event store."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import hist
import numpy as np

from configs.errors import UserError
from configs.settings import MAIN_REGION
from processors.corrections import pdf_members
from reco.arrays import Floats
from reco.theory import couplings
from tthcp.storage.event_store import FACTOR, SHIFTED, EventStore
from tthcp.storage.summary import DatasetSummary

NOMINAL_VARIATION = "nominal"


def _get_weight_coefficients(dataset: DatasetSummary, kappa: float, alpha: float) -> dict[str, float]:
    """Return the coefficient of each weight column in an event's weight at these couplings."""
    if dataset.kind != "signal":
        return {"weight": 1.0}
    coefficients = dict(zip(couplings.TERMS, couplings.compute_coefficients(kappa, alpha).tolist(), strict=True))
    for term in couplings.TTH_TERMS:
        if term not in dataset.terms and abs(coefficients[term]) > 1e-12:
            raise UserError(
                f"the samples of '{dataset.process}' don't give the coupling term '{term}', which alpha={alpha:g} "
                "needs. Choose an angle of theirs, or add a sample at another angle."
            )
    return {f"weight_{term}": coefficients[term] for term in dataset.terms}


def _compute_weights(columns: Mapping[str, Floats], coefficients: Mapping[str, float]) -> Floats:
    return np.sum([coefficient * columns[name] for name, coefficient in coefficients.items()], axis=0)


def _sum_pdf_members(axes: Sequence[Any], columns: Mapping[str, Floats], weights: Floats) -> Floats:
    """Return each PDF member's change of the yields, with shape (member, flat bin). The bins include the flow bins."""
    extents = [axis.extent for axis in axes]
    indices = np.array([axis.index(columns[axis.name]) + axis.traits.underflow for axis in axes])
    is_inside = ((indices >= 0) & (indices < np.array(extents)[:, None])).all(axis=0)
    bins = np.ravel_multi_index(tuple(indices), extents, mode="clip")
    deviations = pdf_members.decode_member_columns(columns)
    return pdf_members.sum_members(deviations, weights * is_inside, bins, math.prod(extents))


def _fill_dataset(
    histogram: hist.Hist, store: EventStore, dataset: DatasetSummary, region: str, coefficients: Mapping[str, float]
) -> Floats | None:
    """Fill a dataset's events. If it has PDF members, the PDF variations get its nominal content.

    Returns:
        The sum of `_sum_pdf_members`, if the histogram has a PDF variation and the dataset has events with members.
    """
    variations = list(histogram.axes["variation"])
    names = [axis.name for axis in histogram.axes[2:]]
    shifts = [name for name in variations if name in dataset.shifts]
    factor_columns = {name: FACTOR + name for name in variations if name in dataset.weight_variations}
    member_columns: tuple[str, ...] = ()
    member_sums = None
    if dataset.pdf_set is not None and factor_columns.keys() & pdf_members.PDF_SIGNS:
        member_columns = pdf_members.MEMBER_COLUMNS
        factor_columns = {name: column for name, column in factor_columns.items() if name not in pdf_members.PDF_SIGNS}
    for columns in store.iter_batches(
        dataset, [*names, *coefficients, *factor_columns.values(), *member_columns], region
    ):
        if not len(columns["event"]):
            continue
        weights = _compute_weights(columns, coefficients)
        values = [columns[name] for name in names]
        for variation in variations:
            if variation not in shifts:
                factor = columns[factor_columns[variation]] if variation in factor_columns else 1.0
                histogram.fill(dataset.process, variation, *values, weight=weights * factor)
        if member_columns:
            batch_sums = _sum_pdf_members(histogram.axes[2:], columns, weights)
            member_sums = batch_sums if member_sums is None else member_sums + batch_sums
    if shifts:
        _fill_shifts(histogram, store, dataset, region, coefficients)
    return member_sums


def _fill_shifts(
    histogram: hist.Hist, store: EventStore, dataset: DatasetSummary, region: str, coefficients: Mapping[str, float]
) -> None:
    names = [axis.name for axis in histogram.axes[2:]]
    shifts = [name for name in histogram.axes["variation"] if name in dataset.shifts]
    for block in store.iter_blocks(dataset, [*names, *coefficients], SHIFTED):
        if not len(block["event"]):
            continue
        if missing_names := [name for name in names if name not in block]:
            raise UserError(
                f"'{missing_names[0]}' is not stored under shifts. Add it to systematics.columns and run again, or "
                "pass variations=[] or a list of weight variations."
            )
        weights = _compute_weights(block, coefficients)
        shift_indices = np.where(block["region"].find_indices([region]) == 0, block["shift"].find_indices(shifts), -1)
        for index, shift in enumerate(shifts):
            rows = np.flatnonzero(shift_indices == index)
            histogram.fill(dataset.process, shift, *(block[name][rows] for name in names), weight=weights[rows])


def fill_histogram(
    store: EventStore,
    datasets: Sequence[DatasetSummary],
    axes: Sequence[Any],
    region: str = MAIN_REGION,
    variations: Sequence[str] = (),
    *,
    kappa: float = 1.0,
    alpha: float = 0.0,
) -> hist.Hist:
    """Return the events of `datasets` in `region`, by process, by variation, and along `axes`.

    Each of `axes` has the name of its column. The signals are weighted to (`kappa`, `alpha`), with α in degrees.

    Raises:
        UserError: The region or a column is unknown, or the signal samples lack a term that `alpha` needs.
    """
    processes = list(dict.fromkeys(dataset.process for dataset in datasets))
    histogram = hist.Hist(
        hist.axis.StrCategory(processes, name="process", overflow=False),
        hist.axis.StrCategory([NOMINAL_VARIATION, *variations], name="variation", overflow=False),
        *axes,
        storage=hist.storage.Weight(),
    )
    member_sums: dict[tuple[str, int | None], Floats] = {}
    for dataset in datasets:
        sums = _fill_dataset(histogram, store, dataset, region, _get_weight_coefficients(dataset, kappa, alpha))
        if sums is not None:
            key = (dataset.process, dataset.pdf_set)
            member_sums[key] = member_sums.get(key, 0) + sums
    values = histogram.view(flow=True)["value"]
    for (process, _), sums in member_sums.items():
        change = np.linalg.norm(sums, axis=0).reshape(values.shape[2:])
        for variation in pdf_members.PDF_SIGNS.keys() & variations:
            index = (processes.index(process), histogram.axes["variation"].index(variation))
            values[index] += pdf_members.PDF_SIGNS[variation] * change
    return histogram
