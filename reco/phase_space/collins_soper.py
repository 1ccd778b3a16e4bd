"""The coordinates of eq. 7 of arXiv:2308.00027, which describe both top decays in the tt̄ frame."""

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats
from reco.partons import M_HIGGS, Partons
from reco.phase_space import geometry
from reco.phase_space.base import PhaseSpaceMap, build_coordinate_names
from reco.phase_space.geometry import M_B

_TOP_ROWS = (slice(9, 15), slice(15, 21))
_PHI_DOWN_1_ROW = 13


def _get_polar_angle(p: Floats) -> Floats:
    return np.arctan2(kin.get_pt(p), p[3])


def _get_top_masses(x: Floats) -> list[Floats]:
    return [geometry.mask_non_positive(x[rows][0]) for rows in _TOP_ROWS]


def _solve_up_direction(top: Floats, top_coordinates: Floats) -> tuple[Floats, Floats]:
    """Return cos θ of the up-type fermion, and its azimuth relative to the down-type one, for a `top` along z.

    The b quark's mass shell fixes the polar angle, and the W's mass the azimuth.
    """
    m_top, signed_m_w, p_down, theta_down, _, p_up = top_coordinates
    p_down = geometry.mask_non_positive(p_down)
    p_up = geometry.mask_non_positive(p_up)
    sin_down = geometry.mask_non_positive(np.sin(theta_down))
    cos_down = np.cos(theta_down)
    w_pz = (top[0] * (p_down + p_up) - 0.5 * (m_top**2 + signed_m_w**2 - M_B**2)) / top[3]
    cos_up = (w_pz - p_down * cos_down) / p_up
    sin_up = np.sqrt(1 - cos_up**2)
    cos_delta_phi = (1 - signed_m_w**2 / (2 * p_down * p_up) - cos_down * cos_up) / (sin_down * sin_up)
    return cos_up, np.sign(signed_m_w) * np.arccos(cos_delta_phi)


class CollinsSoperMap(PhaseSpaceMap):
    """The tt̄ system, top 1 in its Collins-Soper frame (`_cs`), and the W decay products about top 1's direction.

    `signed_m_w` has the sign of the azimuth from the down-type to the up-type fermion. `phi_down_2` is relative to
    `phi_down_1`. Most points of the coordinates' bounding box are unphysical.
    """

    names = build_coordinate_names(
        shared=("px_tt", "py_tt", "pz_tt", "p_cs", "theta_cs", "phi_cs"),
        per_top=("m_top", "signed_m_w", "p_down", "theta_down", "phi_down", "p_up"),
    )

    def _compute_coordinates(self, partons: Partons) -> list[Floats]:
        system, top, rotated = geometry.to_top_frame(partons)
        x = [*geometry.to_cylindrical(partons.higgs), *system[1:]]
        x += [geometry.get_magnitude(top), _get_polar_angle(top), kin.get_phi(top)]
        for side in (0, 1):
            _, down, up = rotated.get_decay_products(side)
            phi_down = kin.get_phi(down)
            sign = np.sign(geometry.wrap_angle(kin.get_phi(up) - phi_down))
            if side == 1:
                phi_down = geometry.wrap_angle(phi_down - x[_PHI_DOWN_1_ROW])
            x += [kin.get_mass(rotated.get_top(side)), sign * kin.get_mass(down + up)]
            x += [geometry.get_magnitude(down), _get_polar_angle(down), phi_down, geometry.get_magnitude(up)]
        return x

    def _compute_momenta(self, x: Floats) -> list[Floats]:
        p_cs, theta_cs, phi_cs = x[6:9]
        tops = geometry.build_top_pair(geometry.mask_non_positive(p_cs), _get_top_masses(x))
        system = geometry.build_momentum(x[3:6], tops[0][0] + tops[1][0])
        momenta = []
        for side, (top, rows) in enumerate(zip(tops, _TOP_ROWS, strict=True)):
            _, _, p_down, theta_down, phi_down, p_up = x[rows]
            if side == 1:
                phi_down = phi_down + x[_PHI_DOWN_1_ROW]
            cos_up, delta_phi = _solve_up_direction(top, x[rows])
            down_direction = geometry.from_theta_phi(theta_down, phi_down)
            up_direction = geometry.from_theta_phi(np.arccos(cos_up), phi_down + delta_phi)
            down = geometry.build_momentum(geometry.mask_non_positive(p_down) * down_direction, 0.0)
            up = geometry.build_momentum(geometry.mask_non_positive(p_up) * up_direction, 0.0)
            momenta += [top - down - up, down, up]
        lab_momenta = geometry.from_top_frame(momenta, geometry.from_theta_phi(theta_cs, phi_cs), system)
        return [*lab_momenta, geometry.from_cylindrical(x[:3], M_HIGGS)]

    def _compute_log_jacobian(self, x: Floats) -> Floats:
        p_cs, theta_cs, _ = x[6:9]
        p_cs = geometry.mask_non_positive(p_cs)
        masses = _get_top_masses(x)
        tops = geometry.build_top_pair(p_cs, masses)
        system = geometry.build_momentum(x[3:6], tops[0][0] + tops[1][0])
        log_jacobian = (
            geometry.compute_cylindrical_log_jacobian(x[:3], M_HIGGS)
            + geometry.compute_top_pair_log_jacobian(p_cs, masses)
            + np.log(np.sin(theta_cs) / system[0])
        )
        for top, rows in zip(tops, _TOP_ROWS, strict=True):
            _, signed_m_w, _, _, _, p_up = x[rows]
            cos_up, delta_phi = _solve_up_direction(top, x[rows])
            sin_up = np.sqrt(1 - cos_up**2)
            log_jacobian = log_jacobian + np.log(signed_m_w / (8 * p_cs * p_up * sin_up * np.sin(delta_phi)))
        return log_jacobian
