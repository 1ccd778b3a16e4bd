"""The dependence of a rate on the couplings. Angles are in degrees.

A rate is a quadratic form in the coupling vector (κ cos α, κ sin α, κ_V), with one coefficient for each of `TERMS`.
tt̄H has only the first three: σ = κ² (cos²α σ_even + sin²α σ_odd + sin α cos α σ_int).
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from reco.arrays import Floats

TERMS = ("even", "odd", "int", "vector", "even_vector", "odd_vector")
TTH_TERMS = TERMS[:3]
CP_ODD_TERMS = ("int", "odd_vector")
# For each of `TERMS`, the indices of the two components of the coupling vector whose product multiplies it.
_COUPLING_INDICES = np.array([(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)]).T

# A morphing basis for tt̄H: the rates at these angles are positive, and determine the rate at every other angle.
POSITIVE_ANGLES = (0.0, 90.0, 45.0)
# Such a basis for all of `TERMS`, as named coupling vectors.
POSITIVE_POINTS = {
    "cp0": (1, 0, 0),
    "cp90": (0, 1, 0),
    "cp45": (0.5**0.5, 0.5**0.5, 0),
    "v": (0, 0, 1),
    "cp0v": (1, 0, 1),
    "cp90v": (0, 1, 1),
}
# The (points, terms) matrix that maps the terms to the rates at those points.
POSITIVE_RATES = np.round(np.array(list(POSITIVE_POINTS.values()))[:, _COUPLING_INDICES].prod(axis=1), 12)

_VEV = 246.0  # GeV
_TOP_MASS = 172.5  # GeV
# Of a Standard Model Higgs boson of 125 GeV.
BRANCHING_RATIOS = {
    "bb": 0.5824,
    "WW": 0.2137,
    "gg": 0.0819,
    "tautau": 0.0627,
    "cc": 0.0289,
    "ZZ": 0.0262,
    "gammagamma": 0.00227,
    "Zgamma": 0.00153,
    "mumu": 0.00022,
}
_FERMION_DECAYS = ("bb", "cc", "tautau", "mumu")
# The one-loop amplitudes at 125 GeV of a scalar and of a pseudoscalar top coupling, and of the W boson.
_SCALAR_LOOP = 1.376
_PSEUDOSCALAR_LOOP = 2.095
_W_LOOP = -8.324


def _compute_cos_sin(alpha: float | Floats) -> Floats:
    """Return (cos α, sin α), with exact values at multiples of 90°."""
    cos_sin = np.array([np.cos(np.radians(alpha)), np.sin(np.radians(alpha))])
    return np.where(np.remainder(alpha, 90) == 0, np.round(cos_sin) + 0.0, cos_sin)


def to_cartesian(kappa: float | Floats, alpha: float | Floats) -> Floats:
    """Return (κ cos α, κ sin α)."""
    return kappa * _compute_cos_sin(alpha)


def compute_coefficients(kappa: float, alpha: float, kappa_v: float = 1.0) -> Floats:
    """Return the coefficient of each of `TERMS` in the rate at (κ, α, κ_V), of shape (6,)."""
    return np.append(to_cartesian(kappa, alpha), kappa_v)[_COUPLING_INDICES].prod(axis=0)


def compute_width_coefficients(decay: str) -> Floats:
    """Return the partial width of `decay` over the Standard Model's: a coefficient for each of `TERMS`, and a constant.

    The top and W loops are at leading order. The width to a fermion pair is independent of its CP phase.
    """
    if decay in _FERMION_DECAYS:
        return np.eye(7)[6]
    top_factor, w_factor = {"gg": (1, 0), "gammagamma": (4 / 3, 1)}.get(decay, (0, 1))
    scalar = top_factor * _SCALAR_LOOP
    pseudoscalar = top_factor * _PSEUDOSCALAR_LOOP
    vector = w_factor * _W_LOOP
    return np.array([scalar**2, pseudoscalar**2, 0, vector**2, 2 * scalar * vector, 0, 0]) / (scalar + vector) ** 2


@cache
def compute_total_width_coefficients() -> Floats:
    """Return the total width over the Standard Model's, in the form of `compute_width_coefficients`."""
    return np.average(
        list(map(compute_width_coefficients, BRANCHING_RATIOS)), axis=0, weights=list(BRANCHING_RATIOS.values())
    )


def _apply_product_rule(f: Floats, g: Floats) -> Floats:
    """Return the product f g. Along its first axis, each array holds a value and then its derivatives."""
    return np.concatenate([f[:1] * g[:1], f[1:] * g[:1] + f[:1] * g[1:]])


def _evaluate_width(width_coefficients: Floats, term_factors: Floats) -> Floats:
    """Return a relative width and its derivatives, given the (3, 6, ...) factors of the terms and their derivatives."""
    width = np.tensordot(width_coefficients[:6], term_factors, (0, 1))
    width[0] += width_coefficients[6]
    return width


def compute_term_factors(kappa: float | Floats, alpha: float | Floats, decay: str | None = None) -> Floats:
    """Compute the factor on each of `TERMS`, with its derivatives.

    Args:
        kappa: The magnitude κ of the top-Higgs coupling.
        alpha: Its CP phase α.
        decay: If None, κ_V is 1. Otherwise the phase enters all couplings, as in eq. 3 of arXiv:2405.16499: κ_V is
            cos α, and the factors include the change in the branching ratio of this key of `BRANCHING_RATIOS`.

    Returns:
        An array of shape (3, 6, ...): the factors, their derivatives by κ, and their derivatives by α in degrees.
    """
    cos, sin = _compute_cos_sin(alpha)
    radians_per_degree = np.pi / 180
    zero = 0.0 * kappa * cos  # broadcasts each entry to the common shape
    kappa_v = zero + 1 if decay is None else zero + cos
    kappa_v_derivative = zero if decay is None else zero - radians_per_degree * sin
    coupling_vector = np.array(
        [
            [kappa * cos, kappa * sin, kappa_v],
            [zero + cos, zero + sin, zero],
            [-radians_per_degree * kappa * sin, radians_per_degree * kappa * cos, kappa_v_derivative],
        ]
    )
    term_factors = _apply_product_rule(
        coupling_vector[:, _COUPLING_INDICES[0]], coupling_vector[:, _COUPLING_INDICES[1]]
    )
    if decay is None:
        return term_factors
    partial_width = _evaluate_width(compute_width_coefficients(decay), term_factors)
    total_width = _evaluate_width(compute_total_width_coefficients(), term_factors)
    inverse_total_width = np.concatenate([1 / total_width[:1], -total_width[1:] / total_width[:1] ** 2])
    branching_ratio = _apply_product_rule(partial_width, inverse_total_width)
    return _apply_product_rule(term_factors, branching_ratio[:, None])


def _compute_smeft_factor(scale: float) -> float:
    """Return v³ / (√2 m_t Λ²), the decrease in a Cartesian coupling per unit of its Wilson coefficient."""
    return _VEV**3 / (np.sqrt(2) * _TOP_MASS * scale**2)


def from_smeft(f_even: float | Floats, f_odd: float | Floats, scale: float = 1000.0) -> tuple[Floats, Floats]:
    """Return (κ, α) for the Wilson coefficients f and f̃ of eq. 11 of arXiv:2308.00027, with Λ = `scale` in GeV."""
    scalar = 1 - _compute_smeft_factor(scale) * f_even
    pseudoscalar = -_compute_smeft_factor(scale) * f_odd
    return np.hypot(scalar, pseudoscalar), np.degrees(np.arctan2(pseudoscalar, scalar))


def to_smeft(kappa: float | Floats, alpha: float | Floats, scale: float = 1000.0) -> tuple[Floats, Floats]:
    """Return the Wilson coefficients (f, f̃) that `from_smeft` maps to (κ, α)."""
    scalar, pseudoscalar = to_cartesian(kappa, alpha)
    return (1 - scalar) / _compute_smeft_factor(scale), (0 - pseudoscalar) / _compute_smeft_factor(scale)


def compute_rate_matrix(angles: Sequence[float]) -> Floats:
    """Return the (angles, 3) matrix that maps the terms of tt̄H to its rates at `angles` and κ = 1."""
    return np.array([compute_coefficients(1.0, angle)[:3] for angle in angles])


def compute_positive_basis_factors(kappa: float, alpha: float) -> Floats:
    """Return the factors on the rates at `POSITIVE_ANGLES` whose sum gives the tt̄H rate at (κ, α)."""
    return compute_coefficients(kappa, alpha)[:3] @ compute_morphing_matrix(POSITIVE_ANGLES)


def to_canonical_angle(angle: float) -> float:
    """Return the angle in (−90°, 90°] that gives the same tt̄H rate as `angle`."""
    return 90.0 - (90.0 - angle) % 180.0


def compute_morphing_matrix(angles: Sequence[float]) -> Floats:
    """Return the (3, angles) matrix that maps the rates at `angles` and κ = 1 to the terms of tt̄H.

    The rates at 0° and 90° are used directly as the even and odd terms. With at least three distinct angles, least
    squares gives the remaining terms. The row of an undetermined term is NaN.
    """
    canonical_angles = [to_canonical_angle(angle) for angle in angles]
    matrix = np.full((3, len(canonical_angles)), np.nan)
    direct_terms = []
    for term, pure_angle in enumerate((0.0, 90.0)):
        if pure_angle in canonical_angles:
            is_at_angle = np.equal(canonical_angles, pure_angle)
            matrix[term] = is_at_angle / is_at_angle.sum()
            direct_terms.append(term)
    if len(set(canonical_angles)) >= 3:
        fitted_terms = [term for term in range(3) if term not in direct_terms]
        design = compute_rate_matrix(canonical_angles)
        residual = np.eye(len(canonical_angles)) - design[:, direct_terms] @ matrix[direct_terms]
        matrix[fitted_terms] = np.linalg.pinv(design[:, fitted_terms]) @ residual
    return matrix
