"""Express a signal as templates at fixed couplings, each with one factor, as Combine and pyhf need it.

The interference term can be negative, and those fitters take no negative template. The yields at physical couplings are
not negative, and linear combinations of them give every other coupling.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reco.arrays import Floats
from reco.theory import couplings
from stats.model import Model
from stats.templates import Template

_TERM_COUNT = len(couplings.TERMS)


@dataclass(frozen=True)
class SignalFactor:
    """The normalisation factor of one basis template, as a function of the couplings.

    Attributes:
        name: The parameter's name in the exports.
        weights: Its coefficient for each of `couplings.TERMS`.
        decay: The Higgs decay whose branching ratio depends on the couplings, if any does.
    """

    name: str
    weights: tuple[float, ...]
    decay: str | None

    def compute_value(self, kappa: float, alpha: float) -> float:
        """Return the factor at these couplings, with `alpha` in degrees."""
        return float(np.dot(self.weights, couplings.compute_term_factors(kappa, alpha, self.decay)[0]))


@dataclass(frozen=True)
class BasisTemplate:
    """One exported template of a process.

    Attributes:
        suffix: What follows the process's name in the template's.
        row_coefficients: The combination of the process's rows that it is.
        variances: Its MC statistical variances.
        factor: Its normalisation factor. A background has none.
    """

    suffix: str
    row_coefficients: Floats
    variances: Floats
    factor: SignalFactor | None


def _compute_variances(template: Template, row_coefficients: Floats) -> Floats:
    return np.maximum(template.compute_variances(row_coefficients), 0.0)


def _format_factor_name(label: str, decay: str | None) -> str:
    return f"mu_{label}_{decay}" if decay else f"mu_{label}"


def iter_minimal_basis(model: Model, process: str) -> Iterator[BasisTemplate]:
    """Yield the fewest templates that span a signal: three for tt̄H, and six for tH."""
    template = model.templates[process]
    decay = model.get_varying_decay(process)
    is_tth = set(template.terms) <= set(couplings.TTH_TERMS)
    basis_size = len(couplings.TTH_TERMS) if is_tth else _TERM_COUNT
    term_coefficients = couplings.POSITIVE_RATES[:basis_size]
    inverse = np.round(np.linalg.inv(term_coefficients[:, :basis_size]), 12)
    factor_weights = np.pad(inverse, ((0, _TERM_COUNT - basis_size), (0, 0))).T + 0.0  # the sum turns −0.0 into 0.0
    for point, coefficients, weights in zip(couplings.POSITIVE_POINTS, term_coefficients, factor_weights, strict=False):
        label = point.removeprefix("cp") if is_tth else f"tH_{point.removeprefix('cp')}"
        row_coefficients = template.select_terms(coefficients)
        yield BasisTemplate(
            suffix=f"_{point}",
            row_coefficients=row_coefficients,
            variances=_compute_variances(template, row_coefficients),
            factor=SignalFactor(_format_factor_name(label, decay), tuple(weights.tolist()), decay),
        )


def _iter_symmetric_basis(model: Model, process: str) -> Iterator[BasisTemplate]:
    """Yield tt̄H at 0°, 90° and ±45°, with variances that add up to the true one, averaged over α and −α."""
    template = model.templates[process]
    decay = model.get_varying_decay(process)
    even, odd, interference = map(template.select_terms, np.eye(_TERM_COUNT)[:3])
    even_odd_covariance = np.einsum("i,j,ijb->b", even, odd, template.covariance)
    mixed_variances = np.maximum((_compute_variances(template, interference) + 2 * even_odd_covariance) / 2, 0.0)
    for suffix, row_coefficients, variances, label, weights in (
        ("_cp0", even, _compute_variances(template, even), "even", (1, 0, 0)),
        ("_cp90", odd, _compute_variances(template, odd), "odd", (0, 1, 0)),
        ("_cp45", (even + odd + interference) / 2, mixed_variances, "plus", (0, 0, 1)),
        ("_cpm45", (even + odd - interference) / 2, mixed_variances, "minus", (0, 0, -1)),
    ):
        factor = SignalFactor(_format_factor_name(label, decay), (*weights, 0, 0, 0), decay)
        yield BasisTemplate(suffix, row_coefficients, variances, factor)


def build_basis(model: Model, process: str, *, independent_errors: bool) -> list[BasisTemplate]:
    """Return the exported templates of `process`. `independent_errors` is as in `stats.export.prepare`."""
    template = model.templates[process]
    if not template.terms:
        return [BasisTemplate("", np.ones(1), _compute_variances(template, np.ones(1)), None)]
    is_tth = set(template.terms) <= set(couplings.TTH_TERMS)
    # Samples that were generated at each angle are independent already.
    has_independent_samples = template.terms == couplings.TTH_TERMS and not template.covariance[0, 1].any()
    if independent_errors and is_tth and not has_independent_samples:
        return list(_iter_symmetric_basis(model, process))
    return list(iter_minimal_basis(model, process))
