"""The PDF uncertainty of binned yields: each member is summed over a bin's events, and the members are then combined.

The nominal event tables store each member's relative change of the weight, so that any binning can be summed exactly.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reco.arrays import Floats, Integers
from reco.theory import couplings

PDF_SOURCE = "pdf"
PDF_SIGNS = {"pdfUp": 1.0, "pdfDown": -1.0}
MEMBER_PREFIX = "pdf_member_"
MEMBER_COLUMNS = tuple(f"{MEMBER_PREFIX}{number:03d}" for number in range(1, 101))


def encode_member_columns(deviations: Floats) -> dict[str, Any]:
    """Return `deviations`, with shape (event, member), as the table's columns.

    Half precision is enough, since NanoAOD rounds the weights near 1 more coarsely than that rounds their deviations.
    """
    limit = float(np.finfo(np.float16).max)
    columns = np.ascontiguousarray(np.clip(deviations, -limit, limit).astype(np.float16).T)
    return dict(zip(MEMBER_COLUMNS, columns, strict=True))


def decode_member_columns(table: Mapping[str, Any], rows: slice = slice(None)) -> Floats:
    """Invert `encode_member_columns` for the `rows` of `table`."""
    return np.stack([table[name][rows] for name in MEMBER_COLUMNS]).T.astype(np.float64, order="C")


def sum_members(deviations: Floats, weights: Floats, bin_indices: Integers, bin_count: int) -> Floats:
    """Return each member's change of the yields, with shape (member, bin).

    Args:
        deviations: The result of `decode_member_columns`.
        weights: The events' weights.
        bin_indices: Each event's bin, with shape (event,); or its bin in each of some histograms, with shape
            (histogram, event).
        bin_count: The number of bins of all histograms together.
    """
    from scipy import sparse

    indices = np.atleast_2d(bin_indices)
    histogram_count, event_count = indices.shape
    incidence = sparse.csc_array(
        (np.repeat(weights, histogram_count), indices.T.ravel(), np.arange(event_count + 1) * histogram_count),
        shape=(bin_count, event_count),
    )
    return (incidence @ deviations).T


def compute_direction(changes: Floats) -> Floats:
    """Return `changes` normalised along their first axis, which runs over the members. A vector of 0 stays 0."""
    norm = np.linalg.norm(changes, axis=0)
    return np.divide(changes, norm, out=np.zeros_like(changes), where=norm > 0)


def combine_members(member_sums: Floats, yields: Floats, weight_names: Sequence[str]) -> Floats:
    """Return the change of each yield under `pdfUp`, with shape (weight column, bin).

    In each bin, it is the quadrature sum over the members. A signal's terms must stay linear in the couplings, so they
    are projected onto the direction of the Standard Model's yield. That is exact at α = 0°, and for tt̄H at 90° too.

    Args:
        member_sums: The result of `sum_members` for each weight column, with shape (weight column, member, bin).
        yields: The nominal yields, with shape (weight column, bin).
        weight_names: The weight columns' names. A column that the samples don't determine is NaN, and stays so.
    """
    sm_coefficients = dict(zip(couplings.TERMS, couplings.compute_coefficients(1.0, 0.0).tolist(), strict=True))
    coefficients = np.array(
        [sm_coefficients.get(name.removeprefix("weight_"), float(len(weight_names) == 1)) for name in weight_names]
    )
    known_sums = np.nan_to_num(member_sums)
    reference = np.einsum("w,wmb->mb", coefficients, known_sums)
    # A sample that was generated at another angle adds nothing to the Standard Model's yield.
    fallback = np.einsum("wb,wmb->mb", np.sign(np.nan_to_num(yields)), known_sums)
    direction = compute_direction(np.where(reference.any(axis=0), reference, fallback))
    changes = np.einsum("wmb,mb->wb", member_sums, direction)
    for index, name in enumerate(weight_names):
        if name == "weight":
            changes[index] = np.linalg.norm(member_sums[index], axis=0)
        elif name == "weight_odd":
            # It is a yield by itself, at 90°. A sample at a fixed angle may add to it with a negative sign.
            changes[index] = np.copysign(np.linalg.norm(member_sums[index], axis=0), yields[index])
    return changes
