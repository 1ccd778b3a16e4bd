"""The input features of the assignment network, in single precision.

The order of the features is part of the calibration's format. Their names label the columns of the assignment table.
Transverse momenta and masses are logarithmic unless they end in `_linear`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reco import kinematics as kin
from reco.arrays import Floats, Integers, get_event_indices, take_lists
from reco.compiled import kernel
from reco.dilepton.pairings import MIN_B_JETS, DileptonMeasurement, find_best_rows
from reco.dilepton.posterior import MIN_EVIDENCE, Posterior
from reco.dilepton.response import DetectorResponse
from reco.partons import M_HIGGS
from reco.scalar_momentum import combine_momenta, dot_minkowski, get_momentum

_PEAK_WIDTH = 0.15  # of the Higgs peak, in the logarithm of the mass


@dataclass(frozen=True)
class PairingFeatures:
    """The features of P pairings.

    Attributes:
        side_names: The names of the features that each top has.
        sides: Their values for the top and the antitop, with shape (2, len(side_names), P).
        shared_names: The names of the features that are symmetric in the tops.
        shared: Their values, with shape (len(shared_names), P).
    """

    side_names: list[str]
    sides: Floats
    shared_names: list[str]
    shared: Floats


def _clamp_log(values: Floats) -> Floats:
    """Return the logarithm of `values`, clamped below at log(0.001)."""
    return np.log(np.maximum(values, 1e-3))


def _stack_features(features: Mapping[str, Floats]) -> Floats:
    return np.stack(list(features.values()), dtype=np.float32)


def _compute_higgs_peak(momentum: Floats) -> Floats:
    """Return a Gaussian in the logarithm of the mass of `momentum`, which is 1 at the Higgs mass."""
    return np.exp(-0.5 * (_clamp_log(kin.get_mass(momentum) / M_HIGGS) / _PEAK_WIDTH) ** 2)


def _compute_list_maxima(values: Floats, offsets: Integers) -> Floats:
    """Return the maximum of each list of non-negative `values`, or 0 for an empty list."""
    return np.append(values, 0.0)[find_best_rows(values.astype(np.float64), offsets)].astype(values.dtype)


class _JetProperties:
    """The properties of each b jet that depend on no pairing.

    Attributes:
        corrected: The momentum times the median scale factor.
        width: The width of the scale factor.
        thickness: The mass over pT.
        untagged_peak: The highest Higgs peak value of the jet with an untagged one.
        closeness: exp(−ΔR) to the nearest untagged jet, or 0 if there is none.
        neighbour: The momentum of that untagged jet, or 0.
    """

    def __init__(self, objects: DileptonMeasurement, response: DetectorResponse) -> None:
        self.pt = objects.jet_pt.astype(np.float32)
        self.momenta = objects.jets.astype(np.float32)
        self.corrected = (objects.jets * response.compute_centre(objects.jet_pt)).astype(np.float32)
        self.width = response.compute_width(objects.jet_pt).astype(np.float32)
        self.eta = kin.get_eta(self.momenta)
        self.phi = kin.get_phi(self.momenta)
        self.tag = np.clip(objects.tags, 0.5, 1.0).astype(np.float32)
        self.thickness = (kin.get_mass(objects.jets) / objects.jet_pt).astype(np.float32)
        # An untagged jet may be this jet's partner in the Higgs decay, or its radiation.
        untagged_index, offsets = take_lists(objects.other_offsets, objects.jet_event)
        jet_index = get_event_indices(offsets)
        untagged = objects.other_jets.take(untagged_index, 1)
        closeness = np.exp(
            -kin.compute_delta_r(self.eta[jet_index], self.phi[jet_index], kin.get_eta(untagged), kin.get_phi(untagged))
        )
        peak = _compute_higgs_peak(self.corrected.take(jet_index, 1) + untagged)
        self.untagged_peak = _compute_list_maxima(peak, offsets)
        self.closeness = _compute_list_maxima(closeness, offsets)
        self.neighbour = np.c_[untagged, np.zeros(4)].take(find_best_rows(closeness, offsets), 1).astype(np.float32)


@kernel
def _compute_spare_peak(jets: Floats, offsets: Integers, event_index: Integers, assigned: Integers) -> Floats:
    """Return each pairing's highest Higgs peak value of an unassigned b jet with one of its Higgs jets, or 0.

    `assigned` holds the indices of the b, the b̄ and both Higgs jets, with shape (4, P).
    """
    peaks = np.zeros(len(event_index), np.float32)
    for row, event in enumerate(event_index):
        if offsets[event + 1] - offsets[event] == MIN_B_JETS:
            continue
        for spare_jet in range(offsets[event], offsets[event + 1]):
            if spare_jet in (assigned[0, row], assigned[1, row], assigned[2, row], assigned[3, row]):
                continue
            for higgs_jet in assigned[2:, row]:
                pair = combine_momenta(1.0, get_momentum(jets, higgs_jet), 1.0, get_momentum(jets, spare_jet))
                pull = 0.5 * np.log(max(dot_minkowski(pair, pair), 1.0) / M_HIGGS**2) / _PEAK_WIDTH
                peaks[row] = max(peaks[row], np.exp(-0.5 * pull * pull))
    return peaks


class _FeatureBuilder:
    """The intermediate arrays that several features share. Lists hold the top's and the antitop's."""

    def __init__(self, objects: DileptonMeasurement, response: DetectorResponse, posterior: Posterior) -> None:
        self.objects = objects
        self.pairings = objects.pairings
        self.posterior = posterior
        self.jets = _JetProperties(objects, response)

        # For each pairing.
        self.higgs_jet_1 = self.jets.corrected.take(self.pairings.higgs_1, 1)
        self.higgs_jet_2 = self.jets.corrected.take(self.pairings.higgs_2, 1)
        self.higgs = self.higgs_jet_1 + self.higgs_jet_2
        self.higgs_eta = kin.get_eta(self.higgs)
        self.higgs_phi = kin.get_phi(self.higgs)

        # For each jet.
        leptons = [lepton.take(objects.jet_event, 1) for lepton in (objects.lep_plus, objects.lep_minus)]
        self.leptons = [lepton.astype(np.float32) for lepton in leptons]
        self.lepton_jet_masses = [kin.get_mass(lepton + objects.jets).astype(np.float32) for lepton in leptons]
        mass_gap = (objects.m_top**2 - objects.m_w**2)[objects.jet_event]
        self.squared_mass_endpoint = mass_gap / response.compute_centre(objects.jet_pt)

    def compute_lepton_jet_features(self, side: int) -> dict[str, Floats]:
        """Return the features of each jet with the lepton of one top, with a value for each jet."""
        jets = self.jets
        lepton = self.leptons[side]
        lepton_eta = kin.get_eta(lepton)
        mass = self.lepton_jet_masses[side]
        # The distance of m(ℓb) below its kinematic endpoint, in units of the jet's resolution.
        edge = np.clip((self.squared_mass_endpoint / (mass**2 + 1.0) - 1.0) / jets.width, -4.0, 4.0)
        return {
            "lepton_mass_linear": mass,
            "lepton_mass": _clamp_log(mass),
            "edge": edge,
            "edge_penalty": np.log1p(np.exp(-1.7 * edge)),
            "other_lepton_mass": _clamp_log(self.lepton_jet_masses[1 - side]),
            "lepton_delta_r": kin.compute_delta_r(lepton_eta, kin.get_phi(lepton), jets.eta, jets.phi),
            "lepton_delta_eta": np.abs(lepton_eta - jets.eta),
            "lepton_pt": _clamp_log(kin.get_pt(lepton)),
            "lepton_eta": np.abs(lepton_eta),
            "lepton_jet_pt": _clamp_log(kin.get_pt(lepton + jets.momenta)),
            "pt": _clamp_log(jets.pt),
            "eta": np.abs(jets.eta),
            "tag": jets.tag,
            "thickness": jets.thickness,
            "closeness": jets.closeness,
        }

    def compute_top_features(self, side: int, jet_index: Integers) -> dict[str, Floats]:
        """Return the features of one top, whose jet in each pairing is `jet_index`, with a value for each pairing."""
        jets = self.jets
        b = jets.momenta.take(jet_index, 1)
        top, scale = self.posterior.mean(side)
        mass = self.lepton_jet_masses[side]
        return {
            "scale": scale,
            "top_pt": _clamp_log(kin.get_pt(top) + 10.0),
            "neutrino_pt_linear": kin.get_pt(top - self.leptons[side].take(jet_index, 1) - scale * b),
            "top_higgs_delta_eta": np.abs(kin.get_eta(top) - self.higgs_eta),
            "top_higgs_mass": _clamp_log(kin.get_mass(top + self.higgs)),
            "higgs_delta_r": kin.compute_delta_r(
                jets.eta[jet_index], jets.phi[jet_index], self.higgs_eta, self.higgs_phi
            ),
            "higgs_jet_mass": _clamp_log(np.minimum(mass[self.pairings.higgs_1], mass[self.pairings.higgs_2])),
            "b_pair_mass": _clamp_log(
                np.minimum(kin.get_mass(b + self.higgs_jet_1), kin.get_mass(b + self.higgs_jet_2))
            ),
        }

    def compute_evidence_features(self) -> dict[str, Floats]:
        """Return the features that say how well each pairing fits two top decays."""
        log_evidence = np.log(np.fmax(self.posterior.evidence, MIN_EVIDENCE))
        max_log_evidence = np.log(_compute_list_maxima(self.posterior.evidence, self.pairings.offsets) + MIN_EVIDENCE)
        return {
            "evidence": np.maximum(log_evidence, -20.0),
            "relative_evidence": np.maximum(log_evidence - max_log_evidence[self.pairings.event], -12.0),
            "root_count": self.objects.root_counts,
        }

    def compute_higgs_features(self) -> dict[str, Floats]:
        """Return the features of each pairing's Higgs candidate."""
        jets = self.jets
        pairings = self.pairings
        jet_1 = pairings.higgs_1
        jet_2 = pairings.higgs_2
        mass = kin.get_mass(self.higgs)
        pull = np.clip(_clamp_log(mass / M_HIGGS) / (0.5 * np.hypot(jets.width[jet_1], jets.width[jet_2])), -5.0, 5.0)
        peak = np.exp(-0.5 * pull**2)
        min_tag = np.minimum(jets.tag[jet_1], jets.tag[jet_2])
        neighbour_peaks = [_compute_higgs_peak(self.higgs + jets.neighbour.take(jet, 1)) for jet in (jet_1, jet_2)]
        assigned = np.stack([pairings.b, pairings.bbar, jet_1, jet_2])
        return {
            "higgs_mass": _clamp_log(mass),
            "higgs_pull": pull,
            "higgs_peak": peak,
            "higgs_log_pull": np.log1p(pull**2),
            "higgs_pt": _clamp_log(kin.get_pt(self.higgs) + 10.0),
            "higgs_eta": np.abs(self.higgs_eta),
            "higgs_delta_r": kin.compute_delta_r(jets.eta[jet_1], jets.phi[jet_1], jets.eta[jet_2], jets.phi[jet_2]),
            "higgs_delta_eta": np.abs(jets.eta[jet_1] - jets.eta[jet_2]),
            "higgs_b1_tag": jets.tag[jet_1],
            "higgs_b2_tag": jets.tag[jet_2],
            "higgs_min_tag": min_tag,
            "higgs_tagged_peak": peak * min_tag,
            "higgs_b1_pt": _clamp_log(jets.pt[jet_1]),
            "higgs_b2_pt": _clamp_log(jets.pt[jet_2]),
            "higgs_b1_thickness": jets.thickness[jet_1],
            "higgs_b2_thickness": jets.thickness[jet_2],
            "higgs_b1_untagged_peak": jets.untagged_peak[jet_1],
            "higgs_b2_untagged_peak": jets.untagged_peak[jet_2],
            "higgs_closeness": np.maximum(jets.closeness[jet_1], jets.closeness[jet_2]),
            "higgs_neighbour_peak": np.maximum(*neighbour_peaks),
            "higgs_spare_peak": _compute_spare_peak(jets.corrected, self.objects.offsets, pairings.event, assigned),
        }

    def compute_event_features(self) -> dict[str, Floats]:
        """Return the features of each pairing's top pair and of its whole event."""
        objects = self.objects
        event_index = self.pairings.event
        top, _ = self.posterior.mean(0)
        antitop, _ = self.posterior.mean(1)
        b_pair = self.jets.momenta.take(self.pairings.b, 1) + self.jets.momenta.take(self.pairings.bbar, 1)
        return {
            "tt_mass": _clamp_log(kin.get_mass(top + antitop) + 100.0),
            "tt_delta_eta": np.abs(kin.get_eta(top) - kin.get_eta(antitop)),
            "tth_pt": _clamp_log(kin.get_pt(top + antitop + self.higgs) + 10.0),
            "bb_mass": _clamp_log(kin.get_mass(b_pair)),
            "has_spare_jet": np.diff(objects.offsets)[event_index] > MIN_B_JETS,
            "untagged_jet_count": np.minimum(np.diff(objects.other_offsets), 3)[event_index],
            "met": _clamp_log(np.hypot(*objects.met) + 10.0)[event_index],
        }


def compute_pairing_features(
    objects: DileptonMeasurement, response: DetectorResponse, posterior: Posterior
) -> PairingFeatures:
    """Compute the features of every pairing of `objects`."""
    builder = _FeatureBuilder(objects, response, posterior)
    sides = []
    for side, jet_index in enumerate((objects.pairings.b, objects.pairings.bbar)):
        jet_features = builder.compute_lepton_jet_features(side)
        top_features = builder.compute_top_features(side, jet_index)
        sides.append(np.concatenate([_stack_features(jet_features).take(jet_index, 1), _stack_features(top_features)]))
    shared = builder.compute_evidence_features() | builder.compute_higgs_features() | builder.compute_event_features()
    return PairingFeatures(
        side_names=[*jet_features, *top_features],
        sides=np.stack(sides),
        shared_names=list(shared),
        shared=_stack_features(shared),
    )
