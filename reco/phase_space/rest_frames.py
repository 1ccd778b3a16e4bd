"""The default coordinates, in which every point is a physical event."""

from dataclasses import dataclass

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats
from reco.partons import M_HIGGS, M_TOP, M_W, Partons
from reco.phase_space import geometry
from reco.phase_space.base import PhaseSpaceMap, build_coordinate_names
from reco.phase_space.geometry import M_B

_TOP_ROWS = (slice(9, 15), slice(15, 21))
_PHI_DOWN_1_ROW = 13
_MAX_TOP_MASS = 1000.0


@dataclass(frozen=True)
class _BreitWignerTransform:
    """Maps a Breit-Wigner peak between `min_mass` and `max_mass` to a logistic distribution on the real line."""

    pole_mass: float
    width: float
    min_mass: float

    def _compute_phase(self, mass: Floats) -> Floats:
        """Return the angle in which the peak is uniform."""
        return np.arctan((mass * mass - self.pole_mass**2) / (self.pole_mass * self.width))

    def _compute_phase_range(self, max_mass: Floats) -> tuple[Floats, Floats]:
        """Return the phase at `min_mass`, and its increase up to `max_mass`."""
        min_phase = self._compute_phase(0.0 * max_mass + self.min_mass)
        return min_phase, self._compute_phase(max_mass) - min_phase

    def _invert_phase(self, x: Floats, max_mass: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the mass and the phase at the coordinate `x`, and the span of the phase."""
        min_phase, span = self._compute_phase_range(max_mass)
        phase = min_phase + 0.5 * span * (1 + np.tanh(x))
        return np.sqrt(self.pole_mass**2 + self.pole_mass * self.width * np.tan(phase)), phase, span

    def forward(self, mass: Floats, max_mass: Floats) -> Floats:
        """Return the coordinate x of `mass`."""
        min_phase, span = self._compute_phase_range(max_mass)
        return np.arctanh(2 * (self._compute_phase(mass) - min_phase) / span - 1)

    def inverse(self, x: Floats, max_mass: Floats) -> Floats:
        """Return the mass at the coordinate `x`."""
        return self._invert_phase(x, max_mass)[0]

    def log_jacobian(self, x: Floats, max_mass: Floats) -> Floats:
        """Return log dm/dx."""
        mass, phase, span = self._invert_phase(x, max_mass)
        return np.log(self.pole_mass * self.width * span / (4 * mass * (np.cos(phase) * np.cosh(x)) ** 2))


_TOP_PEAK = _BreitWignerTransform(pole_mass=M_TOP, width=1.5, min_mass=20.0)
_W_PEAK = _BreitWignerTransform(pole_mass=M_W, width=2.1, min_mass=1.0)


def _broadcast_max_top_mass(values: Floats) -> Floats:
    """Return the upper limit of the top mass in the shape and dtype of `values`, with NaN where they aren't finite."""
    return 0.0 * values + _MAX_TOP_MASS


def _compute_top_masses(x: Floats) -> list[Floats]:
    return [_TOP_PEAK.inverse(x[rows][0], _broadcast_max_top_mass(x[rows][0])) for rows in _TOP_ROWS]


def _build_w_decay(
    m_top: Floats, m_w: Floats, helicity: Floats, down_direction: Floats, phi_w: Floats
) -> tuple[Floats, Floats]:
    """Return the W and its down-type fermion in the top's rest frame."""
    p_w = geometry.compute_decay_momentum(m_top, m_w)
    e_w = np.sqrt(p_w**2 + m_w**2)
    cos_helicity = np.tanh(helicity)
    twice_e_down = e_w + p_w * cos_helicity
    # θ is the angle between the W and the fermion.
    sin_theta = m_w / (np.cosh(helicity) * twice_e_down)
    cos_theta = (p_w + e_w * cos_helicity) / twice_e_down
    w = np.stack([e_w, p_w * sin_theta * np.cos(phi_w), p_w * sin_theta * np.sin(phi_w), p_w * cos_theta])
    down = geometry.build_momentum(0.5 * twice_e_down * down_direction, 0.0)
    return geometry.from_axes(w, geometry.build_axes(down_direction)), down


class RestFrameMap(PhaseSpaceMap):
    """The Collins-Soper variables (`_cs`) and Δφ_ℓd of eq. 7 of arXiv:2308.00027, with decay angles in rest frames.

    `m_top` and `m_w` are transformed so that their peaks become logistic distributions. `helicity` is artanh of the
    cosine of the W's helicity angle. `eta_down` and `phi_down` are the down-type fermion's direction in its top's rest
    frame, with `phi_down_2` relative to `phi_down_1`. `phi_w` is the W's azimuth about that direction.
    """

    names = build_coordinate_names(
        shared=("log_pt_tth", "phi_tth", "y_tt", "log_p_cs", "eta_cs", "phi_cs"),
        per_top=("m_top", "m_w", "helicity", "eta_down", "phi_down", "phi_w"),
    )

    def _compute_coordinates(self, partons: Partons) -> list[Floats]:
        system, top_cs, rotated = geometry.to_top_frame(partons)
        log_pt_tth, _, phi_tth = geometry.to_cylindrical(system + partons.higgs)
        x = [*geometry.to_cylindrical(partons.higgs), log_pt_tth, phi_tth, np.arctanh(system[3] / system[0])]
        x += [np.log(geometry.get_magnitude(top_cs)), kin.get_eta(top_cs), kin.get_phi(top_cs)]
        for side in (0, 1):
            top = rotated.get_top(side)
            down = kin.to_rest_frame(rotated.get_decay_products(side)[1], top)
            w = kin.to_rest_frame(rotated.get_w(side), top)
            m_top = kin.get_mass(top)
            phi_down = kin.get_phi(down)
            if side == 1:
                phi_down = geometry.wrap_angle(phi_down - x[_PHI_DOWN_1_ROW])
            x += [
                _TOP_PEAK.forward(m_top, _broadcast_max_top_mass(m_top)),
                _W_PEAK.forward(kin.get_mass(w), m_top - M_B),
                np.arctanh(kin.compute_cos_angle(kin.to_rest_frame(down, w), w)),
                kin.get_eta(down),
                phi_down,
                kin.get_phi(geometry.to_axes(w, geometry.build_axes(down))),
            ]
        return x

    def _compute_momenta(self, x: Floats) -> list[Floats]:
        log_pt_tth, phi_tth, y_tt, log_p_cs, eta_cs, phi_cs = x[3:9]
        higgs = geometry.from_cylindrical(x[:3], M_HIGGS)
        masses = _compute_top_masses(x)
        tops = geometry.build_top_pair(np.exp(log_p_cs), masses)
        px_tt, py_tt = np.exp(log_pt_tth) * np.stack([np.cos(phi_tth), np.sin(phi_tth)]) - higgs[1:3]
        transverse_mass = np.sqrt((tops[0][0] + tops[1][0]) ** 2 + px_tt**2 + py_tt**2)
        system = np.stack([transverse_mass * np.cosh(y_tt), px_tt, py_tt, transverse_mass * np.sinh(y_tt)])
        momenta = []
        for side, (top, m_top, rows) in enumerate(zip(tops, masses, _TOP_ROWS, strict=True)):
            _, w_mass_coordinate, helicity, eta_down, phi_down, phi_w = x[rows]
            if side == 1:
                phi_down = phi_down + x[_PHI_DOWN_1_ROW]
            m_w = _W_PEAK.inverse(w_mass_coordinate, m_top - M_B)
            w, down = _build_w_decay(m_top, m_w, helicity, geometry.from_eta_phi(eta_down, phi_down), phi_w)
            w = kin.from_rest_frame(w, top)
            down = kin.from_rest_frame(down, top)
            momenta += [top - w, down, w - down]
        return [*geometry.from_top_frame(momenta, geometry.from_eta_phi(eta_cs, phi_cs), system), higgs]

    def _compute_log_jacobian(self, x: Floats) -> Floats:
        log_pt_tth, _, _, log_p_cs, eta_cs, _ = x[3:9]
        p_cs = np.exp(log_p_cs)
        masses = _compute_top_masses(x)
        log_jacobian = (
            geometry.compute_cylindrical_log_jacobian(x[:3], M_HIGGS)
            + geometry.compute_top_pair_log_jacobian(p_cs, masses)
            + np.log(np.exp(2 * log_pt_tth) * p_cs / np.cosh(eta_cs) ** 2)
        )
        for rows in _TOP_ROWS:
            log_jacobian = log_jacobian + _TOP_PEAK.log_jacobian(x[rows][0], _broadcast_max_top_mass(x[rows][0]))
        for m_top, rows in zip(masses, _TOP_ROWS, strict=True):
            _, w_mass_coordinate, helicity, eta_down, _, _ = x[rows]
            m_w = _W_PEAK.inverse(w_mass_coordinate, m_top - M_B)
            p_w = geometry.compute_decay_momentum(m_top, m_w)
            decay_term = np.log(m_w * p_w / (16 * m_top * (np.cosh(helicity) * np.cosh(eta_down)) ** 2))
            log_jacobian = log_jacobian + _W_PEAK.log_jacobian(w_mass_coordinate, m_top - M_B) + decay_term
        return log_jacobian
