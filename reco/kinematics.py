"""Kinematic functions of momentum arrays, whose first axis is the component: (E, px, py, pz) or (px, py, pz)."""

import numpy as np

from reco.arrays import Floats


def from_pt_eta_phi_mass(pt: Floats, eta: Floats, phi: Floats, mass: Floats | float) -> Floats:
    """Return (E, px, py, pz) in double precision."""
    pt, eta, phi, mass = (np.array(values, np.float64) for values in (pt, eta, phi, mass))
    pz = pt * np.sinh(eta)
    return np.stack([np.sqrt(pt * pt + pz * pz + mass * mass), pt * np.cos(phi), pt * np.sin(phi), pz])


def dot(a: Floats, b: Floats) -> Floats:
    """Return the scalar product of the spatial parts of `a` and `b`."""
    return a[-3] * b[-3] + a[-2] * b[-2] + a[-1] * b[-1]


def cross(a: Floats, b: Floats) -> Floats:
    """Return the vector product of the spatial parts of `a` and `b`."""
    return np.stack([a[-2] * b[-1] - a[-1] * b[-2], a[-1] * b[-3] - a[-3] * b[-1], a[-3] * b[-2] - a[-2] * b[-3]])


def get_unit_vector(p: Floats) -> Floats:
    """Return the unit vector along the spatial part of `p`, or zero for a zero vector."""
    return p[-3:] / np.maximum(np.sqrt(dot(p, p)), 1e-300)


def compute_cos_angle(a: Floats, b: Floats) -> Floats:
    """Return the cosine of the angle between `a` and `b`, or 0 if either is a zero vector."""
    return np.clip(dot(a, b) / np.maximum(np.sqrt(dot(a, a) * dot(b, b)), 1e-300), -1.0, 1.0)


def get_pt(p: Floats) -> Floats:
    return np.sqrt(p[1] * p[1] + p[2] * p[2])


def get_eta(p: Floats) -> Floats:
    return np.arcsinh(p[3] / np.maximum(get_pt(p), 1e-12))


def get_phi(p: Floats) -> Floats:
    return np.arctan2(p[2], p[1])


def get_energy(p: Floats) -> Floats:
    return p[0]


def get_mass(p: Floats) -> Floats:
    """Return the invariant mass, or 0 for a spacelike momentum."""
    return np.sqrt(np.maximum(p[0] * p[0] - dot(p, p), 0.0))


def compute_delta_phi(phi_1: Floats, phi_2: Floats) -> Floats:
    """Return |Δφ| in [0, π] for two azimuths in [−π, π]."""
    return np.pi - np.abs(np.abs(phi_1 - phi_2) - np.pi)


def compute_delta_r(eta_1: Floats, phi_1: Floats, eta_2: Floats, phi_2: Floats) -> Floats:
    """Return ΔR = √(Δη² + Δφ²)."""
    return np.sqrt((eta_1 - eta_2) ** 2 + compute_delta_phi(phi_1, phi_2) ** 2)


def compute_separation(a: Floats, b: Floats) -> Floats:
    """Return ΔR between the momenta `a` and `b`."""
    return compute_delta_r(get_eta(a), get_phi(a), get_eta(b), get_phi(b))


def to_rest_frame(p: Floats, frame: Floats) -> Floats:
    """Return `p` after the pure boost that brings `frame` to rest."""
    frame_mass = get_mass(frame)
    rest_energy = (p[0] * frame[0] - dot(p, frame)) / frame_mass
    return np.concatenate([rest_energy[None], p[1:] - (p[0] + rest_energy) / (frame[0] + frame_mass) * frame[1:]])


def apply_parity(p: Floats) -> Floats:
    """Return (E, −px, −py, −pz)."""
    return np.concatenate([p[:1], -p[1:]])


def from_rest_frame(p: Floats, frame: Floats) -> Floats:
    """Invert `to_rest_frame`."""
    return to_rest_frame(p, apply_parity(frame))


def _split_boost(system: Floats) -> tuple[Floats, Floats]:
    """Return the momenta that define the boost of `system` along the beams, and the following one across them."""
    zero = 0.0 * system[0]
    transverse_mass = np.sqrt((system[0] - system[3]) * (system[0] + system[3]))
    longitudinal = np.stack([system[0], zero, zero, system[3]])
    transverse = np.stack([transverse_mass, system[1], system[2], zero])
    return longitudinal, transverse


def to_collins_soper(p: Floats, system: Floats) -> Floats:
    """Return `p` in the Collins-Soper frame: the rest frame of `system` whose z axis bisects the beams."""
    longitudinal, transverse = _split_boost(system)
    return to_rest_frame(to_rest_frame(p, longitudinal), transverse)


def from_collins_soper(p: Floats, system: Floats) -> Floats:
    """Invert `to_collins_soper`."""
    longitudinal, transverse = _split_boost(system)
    return from_rest_frame(from_rest_frame(p, transverse), longitudinal)
