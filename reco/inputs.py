"""The columns of each channel's tables that its networks take. The networks know nothing else about a channel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reco import kinematics
from reco.arrays import Floats
from reco.observables import dilepton_observables, diphoton_observables
from reco.partons import Partons

NodeKind = Literal["lepton", "b", "neutrino", "top", "other"]
MEASURED_JET_COUNTS = {"b_jet": 2, "jet": 6}  # how many jets of each kind the diphoton tables hold


@dataclass(frozen=True)
class Inputs:
    """The names of a channel's network inputs. Saved models store these fields by name.

    Attributes:
        features: The inputs of the MLP.
        high_level: The event-level inputs that the GCN takes beside its graph.
        tags: The b-tagging inputs that a setting can add to either network.
        nodes: The GCN's particles with their kinds. Each has the columns `pt_`, `eta_`, `phi_` and `e_<particle>`.
        whole_event: CP-even columns, invariant under rotations and reflections, that accompany every assignment.
        measured: The flat list of measured objects, as the flow of arXiv:2308.00027 takes them.
        leptons: The particles whose directions distinguish an event from its mirror image.
        like_tops: Whether CP exchanges top 1 and top 2.
        particles: The names of the reconstructed particles, in the order of `partons.PARTICLES`.
        left_to_fit: Discriminating columns that are reserved for the fit, so that no network takes them.
        tag_scores: The b-tag scores among the columns of the event table.
        assignment_tag_scores: The b-tag scores among the columns of the assignment table.
    """

    features: tuple[str, ...]
    high_level: tuple[str, ...]
    tags: tuple[str, ...]
    nodes: tuple[tuple[str, NodeKind], ...]
    whole_event: tuple[str, ...]
    measured: tuple[str, ...]
    leptons: tuple[str, ...]
    like_tops: bool
    particles: tuple[str, ...]
    left_to_fit: tuple[str, ...] = ()
    tag_scores: tuple[str, ...] = ()
    assignment_tag_scores: tuple[str, ...] = ()

    def add_input(self, name: str, *, is_even: bool) -> Inputs:
        """Return a copy with the column `name` in `features` and `high_level`; if CP-even, in `whole_event` too."""
        return replace(
            self,
            features=(*self.features, name),
            high_level=(*self.high_level, name),
            whole_event=(*self.whole_event, name) if is_even else self.whole_event,
        )

    @property
    def parton_columns(self) -> tuple[str, ...]:
        """The columns that hold the reconstructed momenta of `particles`."""
        return tuple(f"{quantity}_{name}" for name in self.particles for quantity in ("e", "pt", "eta", "phi"))

    def build_partons(self, columns: Mapping[str, Floats]) -> Partons:
        """Return the reconstructed events from a table that has the `parton_columns`."""
        values = np.reshape([columns[name] for name in self.parton_columns], (len(self.particles), 4, -1))
        energy, pt, eta, phi = values.swapaxes(0, 1)
        _, px, py, pz = kinematics.from_pt_eta_phi_mass(pt, eta, phi, 0.0)
        return Partons(np.stack([energy, px, py, pz], axis=1))


def _list_momentum_columns(*particles: str) -> tuple[str, ...]:
    return tuple(f"{quantity}_{particle}" for particle in particles for quantity in ("pt", "eta", "phi"))


def _list_nodes(particles_by_kind: Mapping[NodeKind, tuple[str, ...]]) -> tuple[tuple[str, NodeKind], ...]:
    return tuple((particle, kind) for kind, particles in particles_by_kind.items() for particle in particles)


_DILEPTON_TAG_SCORES = ("btag_1", "btag_2", "btag_3", "btag_4")
_DILEPTON_TAGS = (*_DILEPTON_TAG_SCORES, "n_b_jets", "n_other_jets")
DILEPTON = Inputs(
    features=dilepton_observables.FEATURES,
    high_level=tuple(
        name for name, observable in dilepton_observables.OBSERVABLES.items() if observable.group == "high-level"
    ),
    tags=_DILEPTON_TAGS,
    nodes=_list_nodes(
        {
            "lepton": ("lep_plus", "lep_minus"),
            "b": ("b", "bbar", "higgs_b1", "higgs_b2"),
            "neutrino": ("nu", "nubar"),
            "top": ("top", "antitop"),
            "other": ("higgs",),
        }
    ),
    whole_event=(*_DILEPTON_TAGS, "met", "ht_b"),
    measured=(*_list_momentum_columns("lep_plus", "lep_minus", "b", "bbar", "higgs_b1", "higgs_b2"), "met", "phi_met"),
    leptons=("lep_plus", "lep_minus"),
    like_tops=True,
    particles=("b", "lep_plus", "nu", "bbar", "lep_minus", "nubar", "higgs"),
    tag_scores=_DILEPTON_TAG_SCORES,
    assignment_tag_scores=("b_1_tag", "b_2_tag", "higgs_b1_tag", "higgs_b2_tag"),
)


def _list_diphoton_observables(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, observable in diphoton_observables.OBSERVABLES.items() if observable.group in groups)


# m(γγ) is reserved for the fit, so that the sidebands stay smooth.
_PHOTON_COLUMNS = tuple(name for name in _list_diphoton_observables("photons") if name != "m_higgs")
_DIPHOTON_HIGH_LEVEL = (*_PHOTON_COLUMNS, "met", "ht", *_list_diphoton_observables("production", "masses"))
_DIPHOTON_JETS = [f"{kind}_{index + 1}" for kind, count in MEASURED_JET_COUNTS.items() for index in range(count)]
DIPHOTON = Inputs(
    features=(
        *_DIPHOTON_HIGH_LEVEL,
        "o_l_d",
        "sin_delta_phi_l_d",
        *_list_momentum_columns("lepton", "nu", "b_lep", "b_had", "down", "up", "top_lep", "top_had"),
        "eta_higgs",
    ),
    high_level=_DIPHOTON_HIGH_LEVEL,
    tags=("n_other_jets",),
    nodes=_list_nodes(
        {
            "lepton": ("lepton",),
            "b": ("b_lep", "b_had"),
            "neutrino": ("nu",),
            "top": ("top_lep", "top_had"),
            "other": ("down", "up"),
        }
    ),
    whole_event=(*_PHOTON_COLUMNS, "n_other_jets", "met", "ht", "met_scale"),
    measured=(
        *_list_momentum_columns("lepton", "photon_1", "photon_2"),
        "met",
        "phi_met",
        *(f"{jet}_{field}" for jet in _DIPHOTON_JETS for field in ("pt", "eta", "phi", "mass")),
    ),
    leptons=("lepton",),
    like_tops=False,
    particles=("b_lep", "lepton", "nu", "b_had", "down", "up", "higgs"),
    left_to_fit=("m_higgs",),
    assignment_tag_scores=("b_1_tag", "b_2_tag", "down_2_tag", "up_2_tag"),
)
