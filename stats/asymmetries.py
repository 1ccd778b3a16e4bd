"""Direct tests of CP: if it is conserved, mirror bins expect equal counts, whatever the background is."""

from collections.abc import Mapping

import numpy as np

from reco.arrays import Floats, Integers
from stats.fit_results import AsymmetryResult
from stats.templates import Template

REFERENCE_ANGLE = 45.0  # in degrees, at which the expected asymmetries are given
SIGN_MIRROR_BINS = np.array([2, 1, 0])  # the mirror images of the bins for negative, zero and positive values
_MAX_SIMULATED_IMBALANCE = 4.0  # in standard deviations, for the Standard Model's simulation to count as symmetric


def _compute_odd_yields(templates: Mapping[str, Template]) -> tuple[Floats, Floats]:
    """Return the part of the total yields at `REFERENCE_ANGLE` that changes sign with α, and its variances."""
    contributions = []
    for template in templates.values():
        factors = 0.5 * (
            template.compute_coefficients(1.0, REFERENCE_ANGLE) - template.compute_coefficients(1.0, -REFERENCE_ANGLE)
        )
        contributions.append([factors @ template.values, template.compute_variances(factors)])
    yields, variances = np.sum(contributions, axis=0)
    return yields, variances


def measure_asymmetry(
    templates: Mapping[str, Template], mirror_bins: Integers, counts: Floats | None = None, *, weighted: bool = False
) -> AsymmetryResult | None:
    """Return the asymmetry Σ w n / Σ |w| n between bins and their mirror images, or None if no pair has signal.

    Args:
        templates: Each process's template.
        mirror_bins: Each bin's mirror image.
        counts: The collision data, if there are any.
        weighted: If false, w is +1 in the later bin of a pair and −1 in the other. If true, w is the pair's expected
            asymmetry, which gives the most powerful test at small angles, and a positive value for positive α.
    """
    sm_yields, sm_variances = np.sum(
        [template.compute_yields_and_variances() for template in templates.values()], axis=0
    )
    odd_yields, odd_variances = _compute_odd_yields(templates)
    weights = np.sign(np.arange(len(mirror_bins)) - mirror_bins).astype(np.float64)
    if weighted:
        pair_yields = sm_yields + sm_yields[mirror_bins]
        # Weights from the same MC events would turn their noise into an expected asymmetry, so that bias is removed.
        bias = (odd_variances / pair_yields) @ np.abs(weights)
        weights = (odd_yields - odd_yields[mirror_bins]) / pair_yields
        expected_difference = max(float(weights @ odd_yields - bias), 0.0)
    else:
        expected_difference = float(weights @ odd_yields)
    signal_yields = sum(
        (
            template.compute_yields_and_variances(1.0, REFERENCE_ANGLE)[0]
            for template in templates.values()
            if template.terms
        ),
        np.zeros_like(sm_yields),
    )
    total_yields = signal_yields + sum(
        template.compute_yields_and_variances()[0] for template in templates.values() if not template.terms
    )
    magnitudes = np.abs(weights)
    if min(magnitudes @ sm_yields, magnitudes @ signal_yields) <= 0:
        return None
    imbalance_variance = weights**2 @ (sm_variances + 0.01 * sm_yields)
    is_valid = bool((weights @ sm_yields) ** 2 < _MAX_SIMULATED_IMBALANCE**2 * imbalance_variance)
    value = None
    n = sm_yields
    if counts is not None and magnitudes @ counts > 0:
        n = counts
        if is_valid:
            value = float(weights @ n / (magnitudes @ n))
    return AsymmetryResult(
        value=value,
        error=float(np.sqrt(weights**2 @ n) / (magnitudes @ n)),
        expected=float(expected_difference / (magnitudes @ total_yields)),
        of_signal=float(expected_difference / (magnitudes @ signal_yields)),
        of_signal_error=float(np.sqrt(weights**2 @ odd_variances) / (magnitudes @ signal_yields)),
        valid=is_valid,
    )
