"""Real roots of a quartic by Ferrari's method, in branch-free steps that vectorise.

The depressed quartic is y⁴ + p y² + q y + r. Its resolvent cubic is z³ + 2p z² + (p² − 4r) z − q², which becomes
w³ − m w − n with w = z + 2p/3. A root z splits the quartic into two quadratic factors.
"""

import math

import numpy as np

from reco.compiled import inline_kernel


@inline_kernel
def depress_quartic(a4: float, a3: float, a2: float, a1: float, a0: float) -> tuple[float, float, float, float]:
    """Return (shift, p, q, r), such that t = y + shift turns Σ aᵢ tⁱ into the depressed quartic."""
    scale = 1.0 / a4
    shift = -0.25 * a3 * scale
    # The coefficients of the monic quartic.
    c2 = a2 * scale
    c1 = a1 * scale
    c0 = a0 * scale
    shift_squared = shift * shift
    p = c2 - 6.0 * shift_squared
    q = c1 + shift * (2.0 * c2 - 8.0 * shift_squared)
    r = c0 + shift * (c1 + shift * (c2 - 3.0 * shift_squared))
    return shift, p, q, r


@inline_kernel
def _approximate_power_two_thirds(x: float) -> float:
    """Return x^(2/3) within 6%, using that the bit pattern of a float is nearly linear in its logarithm."""
    bits = np.float64(x).view(np.int64)
    return float(np.int64((bits >> 32) * 0xAAAAAAAA + 0x154A000000000000).view(np.float64))


@inline_kernel
def estimate_resolvent_root(p: float, q: float, r: float) -> tuple[float, float, float]:
    """Return (m, n, w): the resolvent's coefficients, and a starting value for its isolated root.

    That root has the sign of n. It stays well conditioned when the other two coincide.
    """
    m = p * p * (1.0 / 3.0) + 4.0 * r
    n = q * q + p * (p * p * (2.0 / 27.0) - (8.0 / 3.0) * r)
    n_two_thirds = _approximate_power_two_thirds(abs(n))
    w = math.copysign(math.sqrt(n_two_thirds + m), n) if m > 0.0 else n / (n_two_thirds - m)
    return m, n, w


@inline_kernel
def apply_halley_step(m: float, n: float, w: float) -> float:
    """Return `w` after one step of Halley's method on w³ − m w − n."""
    value = (w * w - m) * w - n
    slope = 3.0 * w * w - m
    return w - value * slope / (slope * slope - 3.0 * w * value)


@inline_kernel
def refine_resolvent_root(p: float, q: float, r: float, w: float) -> float:
    """Return the root z from `w`, by a form of Newton's step that keeps the relative precision of a small z."""
    z = w - (2.0 / 3.0) * p
    return (2.0 * z * z * (z + p) + q * q) / (z * (3.0 * z + 4.0 * p) + (p * p - 4.0 * r))


@inline_kernel
def solve_quadratic_factors(p: float, q: float, r: float, z: float) -> tuple[float, float, float, float]:
    """Return the four roots y of the two quadratic factors, with NaN for complex roots."""
    s = math.sqrt(z)
    # The sum and the difference of the factors' constant terms.
    constant_sum = p + z
    # q/s equals ±√((p + z)² − 4r). The first form is 0/0 for a biquadratic.
    constant_difference = q / s if z > 1e-200 else math.sqrt(constant_sum * constant_sum - 4.0 * r)
    mean_discriminant = 0.25 * z - 0.5 * constant_sum
    half_gap_1 = math.sqrt(mean_discriminant + 0.5 * constant_difference)
    half_gap_2 = math.sqrt(mean_discriminant - 0.5 * constant_difference)
    return -0.5 * s - half_gap_1, -0.5 * s + half_gap_1, 0.5 * s - half_gap_2, 0.5 * s + half_gap_2
