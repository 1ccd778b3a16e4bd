"""The coordinates of eq. 6 of arXiv:2308.00027, which follow each top's decay chain separately."""

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats
from reco.partons import M_HIGGS, Partons
from reco.phase_space import geometry
from reco.phase_space.base import PhaseSpaceMap, build_coordinate_names

_TOP_ROWS = (slice(3, 12), slice(12, 21))


class DecayChainMap(PhaseSpaceMap):
    """Each top in the laboratory, its W in the top's rest frame, and a fermion f in the W's rest frame.

    f is the charged lepton for top 1, and the up-type fermion for top 2.
    """

    names = build_coordinate_names(
        shared=(),
        per_top=("m_top", "log_pt_top", "eta_top", "phi_top", "m_w", "eta_w", "phi_w", "eta_f", "phi_f"),
    )

    def _compute_coordinates(self, partons: Partons) -> list[Floats]:
        x = geometry.to_cylindrical(partons.higgs)
        for side in (0, 1):
            top = partons.get_top(side)
            _, down, up = partons.get_decay_products(side)
            w = kin.to_rest_frame(partons.get_w(side), top)
            fermion = kin.to_rest_frame(kin.to_rest_frame(down if side == 0 else up, top), w)
            x += [kin.get_mass(top), *geometry.to_cylindrical(top)]
            x += [kin.get_mass(w), kin.get_eta(w), kin.get_phi(w), kin.get_eta(fermion), kin.get_phi(fermion)]
        return x

    def _compute_momenta(self, x: Floats) -> list[Floats]:
        momenta = []
        for side, rows in enumerate(_TOP_ROWS):
            m_top, _, _, _, m_w, eta_w, phi_w, eta_f, phi_f = x[rows]
            m_top = geometry.mask_non_positive(m_top)
            m_w = geometry.mask_non_positive(m_w)
            top = geometry.from_cylindrical(x[rows][1:4], m_top)
            p_w = geometry.compute_decay_momentum(m_top, m_w)
            w_in_top_frame = geometry.build_momentum(p_w * geometry.from_eta_phi(eta_w, phi_w), m_w)
            fermion_in_w_frame = geometry.build_momentum(0.5 * m_w * geometry.from_eta_phi(eta_f, phi_f), 0.0)
            w = kin.from_rest_frame(w_in_top_frame, top)
            fermion = kin.from_rest_frame(kin.from_rest_frame(fermion_in_w_frame, w_in_top_frame), top)
            if side == 0:
                momenta += [top - w, fermion, w - fermion]
            else:
                momenta += [top - w, w - fermion, fermion]
        return [*momenta, geometry.from_cylindrical(x[:3], M_HIGGS)]

    def _compute_log_jacobian(self, x: Floats) -> Floats:
        log_jacobian = geometry.compute_cylindrical_log_jacobian(x[:3], M_HIGGS)
        for rows in _TOP_ROWS:
            m_top, _, _, _, m_w, eta_w, _, eta_f, _ = x[rows]
            m_top = geometry.mask_non_positive(m_top)
            m_w = geometry.mask_non_positive(m_w)
            p_w = geometry.compute_decay_momentum(m_top, m_w)
            top_term = geometry.compute_cylindrical_log_jacobian(x[rows][1:4], m_top)
            decay_term = np.log(m_w * p_w / (8 * (np.cosh(eta_w) * np.cosh(eta_f)) ** 2))
            log_jacobian = log_jacobian + top_term + decay_term
        return log_jacobian
