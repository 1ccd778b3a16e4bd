"""Network inputs for an assignment that are invariant under rotations about the beam and exchange of the beams.

They are also invariant under p → −p, except the `odd` ones, which change sign. Each top has its own entry in `sides`
and in `odd`, and exchanging the tops exchanges those entries. So a network can respect CP exactly.

The spin axes are defined in the tt̄ frame. k is the top's direction. n is the normal of its plane with the beam, and
r = k × n. nh and rh are the same for its plane with the Higgs boson.

Saved models select these inputs by name. `gap_*` is |Δη|, and `cos_*` of the same pair is cos Δφ, in the laboratory.
Transverse momenta and masses are logarithmic.
"""

from dataclasses import dataclass

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats
from reco.partons import Partons

_SPIN_AXES = ("k", "n", "r", "nh", "rh")
# For top 2, k is reversed. So are the r of the beam's plane and the n of the Higgs boson's.
_AXES_REVERSED_FOR_TOP_2 = ("k", "r", "nh")


@dataclass(frozen=True)
class Invariants:
    """Named inputs, each with a value for every assignment.

    Attributes:
        sides: The parity-even inputs of top 1 and of top 2.
        shared: The parity-even inputs that are symmetric in the tops.
        odd: The parity-odd inputs of top 1 and of top 2.
    """

    sides: list[dict[str, Floats]]
    shared: dict[str, Floats]
    odd: list[dict[str, Floats]]


def _to_log_scale(value: Floats) -> Floats:
    """Return the logarithm of a momentum or mass, offset by 10 GeV so that it is finite at 0."""
    return np.log(value + 10.0)


def _get_direction(p: Floats) -> Floats:
    """Return the unit vector along `p`, regularised so that it is finite in single precision for a zero vector."""
    return p[-3:] / np.sqrt(kin.dot(p, p) + 1e-12)


class _LabParticle:
    """A momentum `p` of shape (4, N) in the laboratory, with its pT and η."""

    def __init__(self, p: Floats) -> None:
        self.p = p
        self.pt = kin.get_pt(p) + 1e-6
        self.eta = np.arcsinh(p[3] / self.pt)
        self.log_pt = _to_log_scale(self.pt)

    def compute_eta_gap(self, other: _LabParticle) -> Floats:
        return np.abs(self.eta - other.eta)

    def compute_cos_delta_phi(self, other: _LabParticle) -> Floats:
        return (self.p[1] * other.p[1] + self.p[2] * other.p[2]) / (self.pt * other.pt)


class _LabFrame:
    """The particles in the laboratory. Lists hold top 1's and top 2's."""

    def __init__(self, partons: Partons) -> None:
        self.higgs = _LabParticle(partons.higgs)
        self.tops = [_LabParticle(partons.get_top(side)) for side in (0, 1)]
        self.b_quarks = [_LabParticle(partons.get_decay_products(side)[0]) for side in (0, 1)]
        self.downs = [_LabParticle(partons.get_decay_products(side)[1]) for side in (0, 1)]
        self.up_momenta = [partons.get_decay_products(side)[2] for side in (0, 1)]
        self.top_pair = self.tops[0].p + self.tops[1].p


class _SpinFrame:
    """The spin axes in the tt̄ frame, and the projections of both tops' spin analysers on them."""

    def __init__(self, lab: _LabFrame) -> None:
        self.higgs_direction = _get_direction(kin.to_rest_frame(lab.higgs.p, lab.top_pair))
        self.tops = [kin.to_rest_frame(top.p, lab.top_pair) for top in lab.tops]
        # A down-type fermion's direction in its top's frame measures that top's spin.
        self.analysers = [
            _get_direction(kin.to_rest_frame(kin.to_rest_frame(down.p, lab.top_pair), top))
            for down, top in zip(lab.downs, self.tops, strict=True)
        ]
        k = _get_direction(self.tops[0])
        n = _get_direction(np.stack([-k[1], k[0], 0 * k[0]])) * np.sign(k[2])
        nh = _get_direction(kin.cross(k, self.higgs_direction))
        axes = dict(zip(_SPIN_AXES, (k, n, kin.cross(k, n), nh, kin.cross(k, nh)), strict=True))
        self.k = k
        self.cosines = [{name: kin.dot(analyser, axis) for name, axis in axes.items()} for analyser in self.analysers]
        self.correlations = {name: self.cosines[0][name] * self.cosines[1][name] for name in _SPIN_AXES}
        self.twist = kin.dot(n, self.higgs_direction)

    def get_cosine(self, analyser_side: int, axis: str, axis_side: int) -> Floats:
        """Return the cosine between the analyser of the top `analyser_side` and an axis of the top `axis_side`."""
        cosine = self.cosines[analyser_side][axis]
        if axis_side == 1 and axis in _AXES_REVERSED_FOR_TOP_2:
            return -cosine
        return cosine


def _compute_side_inputs(lab: _LabFrame, spin: _SpinFrame, side: int) -> dict[str, Floats]:
    """Return the parity-even inputs of one top."""
    top = lab.tops[side]
    b = lab.b_quarks[side]
    down = lab.downs[side]
    up_momentum = lab.up_momenta[side]
    return {
        "pt_top": top.log_pt,
        "eta_top": np.abs(top.eta),
        "pt_b": b.log_pt,
        "eta_b": np.abs(b.eta),
        "pt_down": down.log_pt,
        "eta_down": np.abs(down.eta),
        "pt_up": _to_log_scale(kin.get_pt(up_momentum)),
        "m_top": _to_log_scale(kin.get_mass(top.p)),
        "m_w": _to_log_scale(kin.get_mass(down.p + up_momentum)),
        "m_b_down": _to_log_scale(kin.get_mass(b.p + down.p)),
        "m_top_higgs": _to_log_scale(kin.get_mass(top.p + lab.higgs.p)),
        "gap_top_higgs": top.compute_eta_gap(lab.higgs),
        "cos_top_higgs": top.compute_cos_delta_phi(lab.higgs),
        "gap_down_higgs": down.compute_eta_gap(lab.higgs),
        "cos_down_higgs": down.compute_cos_delta_phi(lab.higgs),
        "gap_b_higgs": b.compute_eta_gap(lab.higgs),
        "cos_b_higgs": b.compute_cos_delta_phi(lab.higgs),
        "spin_k": spin.get_cosine(side, "k", side),
        "spin_r": spin.get_cosine(side, "r", side),
        "spin_rh": spin.get_cosine(side, "rh", side),
    }


def _compute_shared_inputs(lab: _LabFrame, spin: _SpinFrame) -> dict[str, Floats]:
    """Return the parity-even inputs that are symmetric in the tops."""
    tth = lab.top_pair + lab.higgs.p
    return {
        "pt_higgs": lab.higgs.log_pt,
        "eta_higgs": np.abs(lab.higgs.eta),
        "p_top": _to_log_scale(np.sqrt(kin.dot(spin.tops[0], spin.tops[0]))),
        "m_tth": _to_log_scale(kin.get_mass(tth)),
        "pt_tth": _to_log_scale(kin.get_pt(tth)),
        "y_tth": np.abs(np.arctanh(tth[3] / tth[0])),
        "cos_theta_star": np.abs(spin.k[2]),
        "cos_theta_higgs": np.abs(_get_direction(kin.to_rest_frame(lab.higgs.p, tth))[2]),
        "cos_top_higgs": np.abs(kin.dot(spin.k, spin.higgs_direction)),
        "twist": np.abs(spin.twist),
        "b4": _get_direction(lab.tops[0].p)[2] * _get_direction(lab.tops[1].p)[2],
        "gap_tops": lab.tops[0].compute_eta_gap(lab.tops[1]),
        "cos_tops": lab.tops[0].compute_cos_delta_phi(lab.tops[1]),
        "gap_downs": lab.downs[0].compute_eta_gap(lab.downs[1]),
        "cos_downs": lab.downs[0].compute_cos_delta_phi(lab.downs[1]),
        "gap_bs": lab.b_quarks[0].compute_eta_gap(lab.b_quarks[1]),
        "cos_bs": lab.b_quarks[0].compute_cos_delta_phi(lab.b_quarks[1]),
        **{f"c_{axis}{axis}": correlation for axis, correlation in spin.correlations.items()},
        "cos_spins": kin.dot(*spin.analysers),
    }


def _compute_odd_spin_inputs(spin: _SpinFrame, side: int) -> dict[str, Floats]:
    """Return the parity-odd spin correlations, on the axes of one top."""
    inputs = {
        f"c_{axis}{other_axis}": spin.get_cosine(side, axis, side) * spin.get_cosine(1 - side, other_axis, side)
        for axis, other_axis in (("n", "k"), ("n", "r"), ("nh", "k"), ("nh", "rh"))
    }
    return inputs | {f"twisted_{axis}{axis}": spin.twist * spin.correlations[axis] for axis in ("k", "n", "r")}


def _compute_odd_lab_inputs(lab: _LabFrame) -> dict[str, Floats]:
    """Return the triple products of the down-type fermions with the b quarks, the beam and the Higgs boson."""
    down_directions = [_get_direction(down.p) for down in lab.downs]
    normal = kin.cross(*down_directions)
    difference = down_directions[0] - down_directions[1]
    higgs_direction = _get_direction(lab.higgs.p)
    return {
        "about_bs": kin.dot(normal, _get_direction(lab.b_quarks[0].p - lab.b_quarks[1].p)),
        "about_beam": normal[2] * difference[2],
        "about_higgs": kin.dot(normal, higgs_direction) * kin.dot(difference, higgs_direction),
    }


def compute_invariants(partons: Partons) -> Invariants:
    """Compute all inputs for each row of `partons`. Unphysical momenta give NaN."""
    with np.errstate(all="ignore"):
        lab = _LabFrame(partons)
        spin = _SpinFrame(lab)
        odd_lab_inputs = _compute_odd_lab_inputs(lab)
        return Invariants(
            sides=[_compute_side_inputs(lab, spin, side) for side in (0, 1)],
            shared=_compute_shared_inputs(lab, spin),
            odd=[_compute_odd_spin_inputs(spin, side) | odd_lab_inputs for side in (0, 1)],
        )
