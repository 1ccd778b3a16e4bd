"""The interpolation and extrapolation of a nuisance parameter's effect from its values at ±1 standard deviation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reco.arrays import Floats

# Takes pulls with shape (point, factor), and returns the logarithms of the rate factors and their derivatives.
type LogRateFunction = Callable[[Floats], tuple[Floats, Floats]]

_POWERS = np.arange(1, 7)
# The value and the first two derivatives of each power of θ, at θ = +1 and θ = −1.
_BOUNDARY_MATRIX = np.array(
    [
        prefactor * end ** np.abs(_POWERS - order)
        for order, prefactor in enumerate((_POWERS**0, _POWERS, _POWERS * (_POWERS - 1)))
        for end in (1.0, -1.0)
    ]
)


class EvenWeight(NamedTuple):
    """The weight of a shift's even part (up + down)/2, and its first two derivatives by the pull."""

    value: Floats
    slope: Floats
    curvature: Floats


def compute_even_weight(pulls: Floats) -> EvenWeight:
    """Return |θ|, smoothed by a polynomial within ±1 as in pyhf's `code4p`."""
    clipped = np.clip(pulls, -1.0, 1.0)
    square = clipped * clipped
    return EvenWeight(
        value=square * (15 - square * (10 - 3 * square)) / 8 + np.abs(pulls - clipped),
        slope=clipped * (30 - square * (40 - 18 * square)) / 8,
        curvature=(30 - square * (120 - 90 * square)) / 8,
    )


def _build_pyhf_interpolation(up: Floats, down: Floats) -> LogRateFunction:
    """Return `up`^θ above 1 and `down`^−θ below −1, joined by a polynomial (pyhf's `code4`)."""
    up_slope = np.log(up)
    down_slope = -np.log(down)
    boundary_values = [up - 1, down - 1, up * up_slope, down * down_slope, up * up_slope**2, down * down_slope**2]
    coefficients = np.linalg.solve(_BOUNDARY_MATRIX, np.array(boundary_values))

    def compute_log_rates(pulls: Floats) -> tuple[Floats, Floats]:
        clipped = np.clip(pulls, -1.0, 1.0)
        value = 0.0 * pulls
        slope = 0.0 * pulls
        for power, coefficient in zip(_POWERS[::-1], coefficients[::-1], strict=True):
            value = (value + coefficient) * clipped
            slope = slope * clipped + power * coefficient
        extrapolation = (pulls - clipped) * np.where(pulls > 0, up_slope, down_slope)
        return np.log1p(value) + extrapolation, slope / (1 + value)

    return compute_log_rates


def _build_combine_interpolation(up: Floats, down: Floats) -> LogRateFunction:
    """Return the same powers beyond ±1/2, with their logarithms joined as a shape's shifts are (Combine's `lnN`)."""
    odd = 0.5 * np.log(up / down)
    even = 0.5 * np.log(up * down)

    def compute_log_rates(pulls: Floats) -> tuple[Floats, Floats]:
        weight = compute_even_weight(2 * pulls)
        return odd * pulls + 0.5 * even * weight.value, odd + even * weight.slope

    return compute_log_rates


# By `Model.rate_rule`, for factors whose up and down values are not reciprocal. Otherwise both rules give `up`^θ.
RATE_INTERPOLATIONS = {"pyhf": _build_pyhf_interpolation, "combine": _build_combine_interpolation}
