"""Measure the constants of `reco.theory.reweighting` on leading-order Standard Model tt̄H.

python -m tools.reweighting_constants luminosity FILE.root ...   (files that record their incoming partons)
python -m tools.reweighting_constants coherence FILE.root ...    (files with the tops before and after the shower)
"""

import sys
from collections import Counter

import awkward as ak
import numpy as np
import uproot
from scipy import optimize
from scipy.spatial.transform import Rotation

from configs.metadata import CPMetadata, MatrixElementOptions
from configs.settings import Settings
from processors.events import formats
from processors.events.objects import EventView
from processors.generator import hard_process, truth
from processors.samples.sample import Sample
from reco import kinematics
from reco.theory import amplitudes, reweighting


def build_event_view(branches) -> EventView:
    """Return a view of `branches` with the fields that the matrix element reads."""
    sample = Sample(is_mc=True, cp=CPMetadata(angle=0, matrix_element=MatrixElementOptions()))
    required_fields = sample.get_coupling_fields(branches) | {"genWeight": None}
    branch_mapping = formats.resolve_branches(
        "the input", branches, required_fields, (), Settings().eras["samples"], {}
    )
    event_count = len(branches[branch_mapping.sources["genWeight"].branches[0]])
    return EventView(branches.__getitem__, event_count, branch_mapping, {})


def read_undecayed_process(events: EventView) -> reweighting.HardProcess:
    """Return the hard process of every event, without decays."""
    return hard_process.read_hard_process(events, np.arange(len(events)), False, Counter())


def fit_luminosity_ratio(events: EventView):
    """Return the coefficients of log(qq̄ luminosity / gg luminosity), by logistic regression on the initial state.

    At one phase-space point, the odds of qq̄ against gg are the luminosities' ratio times the squared amplitudes'.
    """
    process = read_undecayed_process(events)
    weights = events.get_scalar("genWeight").astype(float)
    born_points = list(reweighting.iter_born_configurations(process, 172.5))
    inputs = reweighting.compute_luminosity_features(process.tth_momentum)
    quark_amplitudes = sum(amplitudes.compute_squared_amplitude(point, False)[0] for point in born_points)
    gluon_amplitudes = sum(amplitudes.compute_squared_amplitude(point, True)[0] for point in born_points)

    def compute_loss(coefficients):
        log_odds = coefficients @ inputs + np.log(quark_amplitudes / gluon_amplitudes)
        return np.average(np.logaddexp(0, np.where(process.allows_gg, log_odds, -log_odds)), weights=weights)

    return tuple(optimize.minimize(compute_loss, np.zeros(len(inputs)), tol=1e-8).x.round(3).tolist())


def fit_coherence_slope(events: EventView):
    """Regress the beam axis after the shower, in the frame from before it, on the colour flow's expected tilt."""
    process = read_undecayed_process(events)
    particles = events.get_collection("GenPart")
    tree = truth.build_decay_tree(
        particles["pdgId"].astype(int), particles["mother"].astype(int), particles.compute_offsets()
    )
    indices = tree[[truth.TOP, truth.ANTITOP_OFFSET + truth.TOP, truth.HIGGS]]
    showered = kinematics.from_pt_eta_phi_mass(*(particles[field][indices] for field in ("pt", "eta", "phi", "mass")))
    unshowered = np.stack([process.top, process.antitop, process.higgs], axis=1)
    before, after = (kinematics.to_collins_soper(p, p.sum(axis=1, keepdims=True)) for p in (unshowered, showered))
    pairs = zip(before[1:].T, after[1:].T, strict=True)
    beam_axis = np.array([Rotation.align_vectors(*pair)[0].apply([0, 0, 1]) for pair in pairs]).T
    tilt = reweighting.compute_beam_deflection(before[:, :2])
    projections = (beam_axis[:2] * tilt).sum(axis=0) * kinematics.get_mass(process.tth_momentum)
    lines = []
    for name, mask in (("gg", process.allows_gg), ("qq̄", ~process.allows_gg)):
        slopes = projections[mask] / (tilt**2).sum(axis=0)[mask].mean()
        lines.append(f"{name}: {slopes.mean():.1f} ± {slopes.std() / np.sqrt(mask.sum()):.1f} GeV")
    return "\n".join(lines)


if __name__ == "__main__":
    fit_constants = {"luminosity": fit_luminosity_ratio, "coherence": fit_coherence_slope}[sys.argv[1]]
    arrays = uproot.concatenate(
        {path: "Events" if "Events" in uproot.open(path) else "Delphes" for path in sys.argv[2:]}
    )
    print(fit_constants(build_event_view(dict(zip(arrays.fields, ak.unzip(arrays), strict=True)))))
