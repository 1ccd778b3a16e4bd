"""Directions, frames and two-body kinematics that the phase-space maps share. Components are on the first axis."""

import math
from collections.abc import Sequence

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats
from reco.partons import Partons

M_B = 4.7
Axes = tuple[Floats, Floats, Floats]


def wrap_angle(angle: Floats) -> Floats:
    """Return `angle` modulo 2π, in [−π, π)."""
    return (angle + math.pi) % (2 * math.pi) - math.pi


def get_magnitude(p: Floats) -> Floats:
    return np.sqrt(kin.dot(p, p))


def mask_non_positive(values: Floats) -> Floats:
    """Return `values`, with NaN where they aren't positive."""
    return np.where(values > 0, values, math.nan)


def build_momentum(p: Floats, mass: Floats | float) -> Floats:
    """Return the on-shell four-momentum with the spatial part `p`."""
    return np.concatenate([np.sqrt(kin.dot(p, p) + mass * mass)[None], p])


def from_eta_phi(eta: Floats, phi: Floats) -> Floats:
    """Return the unit vector with the pseudorapidity `eta` and the azimuth `phi`."""
    return np.stack([np.cos(phi), np.sin(phi), np.sinh(eta)]) / np.cosh(eta)


def from_theta_phi(theta: Floats, phi: Floats) -> Floats:
    """Return the unit vector with the polar angle `theta` and the azimuth `phi`."""
    return np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def build_axes(direction: Floats) -> Axes:
    """Return the unit vectors of increasing θ, of increasing φ, and along `direction`."""
    radial_axis = kin.get_unit_vector(direction)
    phi_axis = kin.get_unit_vector(np.stack([-radial_axis[1], radial_axis[0], 0.0 * radial_axis[0]]))
    return kin.cross(phi_axis, radial_axis), phi_axis, radial_axis


def to_axes(p: Floats, axes: Axes) -> Floats:
    """Return the four-momentum `p` with its spatial components along `axes`."""
    return np.stack([p[0], *(kin.dot(p, axis) for axis in axes)])


def from_axes(p: Floats, axes: Axes) -> Floats:
    """Invert `to_axes`."""
    return np.concatenate([p[:1], p[1] * axes[0] + p[2] * axes[1] + p[3] * axes[2]])


def compute_decay_momentum(m_top: Floats, m_w: Floats) -> Floats:
    """Return |p| of the W in the top's rest frame, or NaN below the threshold of t → W b."""
    kallen = mask_non_positive(m_top - m_w - M_B) * (m_top + m_w + M_B) * (m_top**2 - (m_w - M_B) ** 2)
    return np.sqrt(kallen) / (2 * m_top)


def to_cylindrical(p: Floats) -> list[Floats]:
    """Return log pT, η and φ."""
    return [np.log(kin.get_pt(p)), kin.get_eta(p), kin.get_phi(p)]


def from_cylindrical(coordinates: Floats, mass: Floats | float) -> Floats:
    """Invert `to_cylindrical` for a particle of the given `mass`."""
    log_pt, eta, phi = coordinates
    return build_momentum(np.exp(log_pt) * np.cosh(eta) * from_eta_phi(eta, phi), mass)


def compute_cylindrical_log_jacobian(coordinates: Floats, mass: Floats | float) -> Floats:
    """Return the logarithm of d³p/(2E) over d(log pT) dη dφ."""
    log_pt, eta, _ = coordinates
    energy = from_cylindrical(coordinates, mass)[0]
    return 3 * log_pt + np.log(np.cosh(eta) / (2 * energy))


def to_top_frame(partons: Partons) -> tuple[Floats, Floats, Partons]:
    """Boost to the tt̄ system's Collins-Soper frame, and rotate top 1 onto the z axis.

    Returns:
        The tt̄ system in the laboratory; top 1 in the Collins-Soper frame, before the rotation; and the six decay
        products of the tops after it.
    """
    system = partons.get_top(0) + partons.get_top(1)
    top = kin.to_collins_soper(partons.get_top(0), system)
    axes = build_axes(top)
    decay_products = [to_axes(kin.to_collins_soper(p, system), axes) for p in partons.momenta[:6]]
    return system, top, Partons(np.stack(decay_products))


def from_top_frame(momenta: Sequence[Floats], top_direction: Floats, system: Floats) -> list[Floats]:
    """Invert `to_top_frame`, given top 1's direction in the Collins-Soper frame of `system`."""
    axes = build_axes(top_direction)
    return [kin.from_collins_soper(from_axes(p, axes), system) for p in momenta]


def build_top_pair(p_top: Floats, masses: Sequence[Floats]) -> list[Floats]:
    """Return both tops in their common rest frame, with the momentum `p_top` along +z and −z."""
    zero = 0.0 * p_top
    return [
        build_momentum(np.stack([zero, zero, sign * p_top]), mass) for sign, mass in zip((1, -1), masses, strict=True)
    ]


def compute_top_pair_log_jacobian(p_top: Floats, masses: Sequence[Floats]) -> Floats:
    """Return the logarithm of d⁴t₁ d⁴t₂ over (d³P/E) dm₁ dm₂ d|p| dΩ, where P = t₁ + t₂ and |p| is `p_top`."""
    energy_1, energy_2 = (top[0] for top in build_top_pair(p_top, masses))
    return np.log((energy_1 + energy_2) * p_top**2 * masses[0] * masses[1] / (energy_1 * energy_2))
