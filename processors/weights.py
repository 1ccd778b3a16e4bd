"""Event weights in units of expected events, always as float64."""

from collections import Counter

import numpy as np

from configs.metadata import CPMetadata, MatrixElementOptions
from processors.events.objects import EventView
from processors.generator import hard_process
from processors.samples.sample import Sample
from reco.arrays import Floats, Integers
from reco.theory import couplings, morphing, reweighting

TERM_COLUMNS = tuple(f"weight_{term}" for term in couplings.TERMS)
# Reweighting factors are often stored with only a few digits.
_FACTOR_TOLERANCE = 0.02


def compute_nominal_weights(events: EventView, sample: Sample) -> Floats:
    """Return each event's normalised generator weight, or 1 for collision data.

    Raises:
        UserError: A generator weight is not finite.
    """
    if not sample.is_mc:
        return np.ones(len(events))
    weights = events.get_scalar("genWeight").astype(np.float64)
    if not np.isfinite(weights).all():
        raise events.build_branch_error(
            "genWeight",
            f"is not finite in {np.count_nonzero(~np.isfinite(weights))} event(s), so the sum of weights that "
            "normalises the dataset is undefined. Regenerate the file or remove it from the dataset.",
        )
    return weights * sample.scale


def _check_stored_rates(events: EventView, cp: CPMetadata, branch: str, rates: Floats, terms: Floats) -> None:
    """Raise UserError unless `rates`, with shape (coupling point, event), follow the coupling dependence."""
    if cp.points:
        points = [point for point in (cp.generated_at, *cp.points) if point]
        expected = morphing.compute_rate_matrix(points) @ morphing.compute_least_squares_matrix(points) @ rates
        description = "cp.points and the couplings it was generated at"
    else:
        expected = (
            couplings.compute_rate_matrix([angle for angle in (cp.angle, *cp.angles) if angle is not None]) @ terms
        )
        description = f"the angles {list(cp.angles)}"
    if (np.abs(expected - rates) > _FACTOR_TOLERANCE * np.abs(rates).max(axis=0)).any():
        raise events.build_branch_error(
            branch, f"doesn't follow the rate's formula at {description}. Check their order."
        )


def _compute_terms_from_branch(
    events: EventView, cp: CPMetadata, branch: str, rows: Integers, matrix: Floats
) -> Floats:
    """Apply `matrix` to the reweighting factors in `branch`, and return factors with shape (term, event)."""
    entries = cp.points or cp.angles
    factors, offsets = events.get_lists(branch)
    lengths = np.diff(offsets)
    if len(wrong_lengths := lengths[lengths != len(entries)]):
        setting = "cp.points" if cp.points else "cp.angles"
        raise events.build_branch_error(
            branch, f"holds {wrong_lengths[0]} factors, but {setting} lists {len(entries)}. List one for each."
        )
    # Index 0 is the generated coupling, whose factor is 1.
    used_indices = [0, *(1 + index for index, entry in enumerate(entries) if entry is not None)]
    rates = np.vstack([np.ones(len(rows)), factors.reshape(-1, len(entries))[rows].T])[used_indices]
    # The last bit of a matrix product would depend on the chunk size.
    terms = np.array([sum(coefficients[used_indices, None] * rates) for coefficients in matrix])
    _check_stored_rates(events, cp, branch, rates, terms)
    return terms


def _compute_terms_from_matrix_element(
    events: EventView, cp: CPMetadata, options: MatrixElementOptions, process: reweighting.HardProcess
) -> Floats:
    """Evaluate the matrix element on the hard `process`, and return factors with shape (term, event)."""
    terms = reweighting.compute_weight_factors(process, options.m_top, cp.angle, options.spin_correlations)
    if not np.isfinite(terms).all():
        raise events.build_branch_error(
            f"{hard_process.get_record_name(events)}_pt",
            f"holds a ttH that is not physical in {np.count_nonzero(~np.isfinite(terms).all(axis=0))} event(s). "
            "Regenerate the file or remove it from the dataset.",
        )
    return terms


def compute_coupling_weights(
    events: EventView, sample: Sample, rows: Integers, weights: Floats, diagnostic_counts: Counter[str]
) -> dict[str, Floats]:
    """Return the columns `TERM_COLUMNS` of a signal's events `rows`, whose nominal weights are `weights`.

    A term that the samples do not determine is NaN. A sample that is no signal has no such columns.
    """
    if sample.cp is None:
        return {}
    terms = np.array(sample.terms)
    if sample.cp.matrix_element:
        process = hard_process.read_hard_process(events, rows, sample.zero_is_gluon, diagnostic_counts)
        terms = _compute_terms_from_matrix_element(events, sample.cp, sample.cp.matrix_element, process)
    elif sample.cp.weights is not None:
        terms = _compute_terms_from_branch(events, sample.cp, sample.cp.weights, rows, terms)
    return dict(zip(TERM_COLUMNS, terms * weights, strict=False))
