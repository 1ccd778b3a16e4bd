"""Object selection and the cutflow. Cuts on pT, η and isolation are strict, in the precision of the stored values."""

import copy
from collections import Counter

import numpy as np

from configs.channel_settings import SelectionSettings
from configs.object_cuts import (
    ElectronCuts,
    ElectronQualityCuts,
    IsolatedElectronCuts,
    IsolatedObjectCuts,
    JetCuts,
    LeptonCuts,
    MuonQualityCuts,
    PhotonCuts,
    TauCuts,
)
from configs.working_points import get_min_id
from processors.events.objects import EventView, ObjectCollection
from processors.events.opt_outs import OptOut
from reco.arrays import Booleans, Floats, Integers, to_float64
from tthcp.storage.chunk_metadata import Cutflow

# PDG IDs.
ELECTRON = 11
MUON = 13
PHOTON = 22

_BARREL_MAX_ETA = 1.479
_PF_ISOLATION_LIMITS = {"loose": 0.25, "tight": 0.15}

type AnyLeptonCuts = LeptonCuts | IsolatedObjectCuts
type AnyElectronCuts = ElectronCuts | IsolatedElectronCuts


def _is_in_acceptance(objects: ObjectCollection, cuts: AnyLeptonCuts | TauCuts | JetCuts) -> Booleans:
    return (objects["pt"] > cuts.pt) & (np.abs(objects["eta"]) < cuts.eta)


def is_in_region(eta: Floats, phi: Floats, region: tuple[tuple[float, float], tuple[float, float]]) -> Booleans:
    """Return whether each object is inside `region`, which is a range of η and a range of φ."""
    (min_eta, max_eta), (min_phi, max_phi) = region
    return (eta > min_eta) & (eta < max_eta) & (phi > min_phi) & (phi < max_phi)


def _is_in_fiducial_region(objects: ObjectCollection, eta: Floats, cuts: AnyElectronCuts | PhotonCuts) -> Booleans:
    """Return whether each object, at `eta`, is within `cuts.eta` and outside `cuts.gap` and `cuts.veto_region`."""
    abs_eta = np.abs(eta)
    passes: Booleans = abs_eta < cuts.eta
    if cuts.gap:
        passes &= (abs_eta <= cuts.gap[0]) | (abs_eta >= cuts.gap[1])
    if cuts.veto_region:
        passes &= ~is_in_region(eta, objects["phi"], cuts.veto_region)
    return passes


def _is_isolated(candidates: ObjectCollection, cuts: AnyLeptonCuts, *, is_relative: bool) -> Booleans | bool:
    if cuts.isolation is None:
        return True
    # The candidates include those of events that were dropped for non-finite values.
    with np.errstate(invalid="ignore"):
        isolation = candidates["iso"] if is_relative else candidates["pt"] * candidates["iso"]
    return isolation < cuts.isolation


def _select_electrons(events: EventView, cuts: AnyElectronCuts, *, is_relative: bool) -> ObjectCollection:
    candidates = events.get_collection("Electron")
    passes_id = candidates["id"] >= get_min_id(cuts.id)
    electrons = candidates.filter(
        (candidates["pt"] > cuts.pt) & passes_id & _is_isolated(candidates, cuts, is_relative=is_relative)
    )
    # Electron scale factors are binned in the η of the supercluster.
    with np.errstate(invalid="ignore"):
        cluster_eta = electrons["eta"] + (electrons["deltaEtaSC"] if events.has_field("Electron_deltaEtaSC") else 0)
    eta = cluster_eta if cuts.supercluster else electrons["eta"]
    passes = _is_in_fiducial_region(electrons, eta, cuts)
    for field, limits in (("dxy", cuts.dxy), ("dz", cuts.dz)):
        if limits:
            distance = np.abs(electrons[field])
            passes &= np.where(np.abs(cluster_eta) < _BARREL_MAX_ETA, distance < limits[0], distance < limits[1])
    flavour = np.full(len(electrons), ELECTRON, np.int8)
    return electrons.with_fields(flavour=flavour, clusterEta=cluster_eta).filter(passes)


def _select_muons(events: EventView, cuts: AnyLeptonCuts, *, is_relative: bool) -> ObjectCollection:
    candidates = events.get_collection("Muon")
    passes = _is_in_acceptance(candidates, cuts) & (candidates["id"] != 0)
    passes &= _is_isolated(candidates, cuts, is_relative=is_relative)
    if isinstance(cuts, MuonQualityCuts) and cuts.pf_isolation:
        passes &= candidates["pfRelIso04_all"] < _PF_ISOLATION_LIMITS[cuts.pf_isolation]
    muons = candidates.filter(passes)
    return muons.with_fields(flavour=np.full(len(muons), MUON, np.int8), clusterEta=muons["eta"])


def list_lepton_cut_fields(selection: SelectionSettings, channel: str, *, has_muon_iso: bool) -> dict[str, OptOut]:
    """Return the fields that only some lepton cuts of `selection` read, each with the settings that disable its cut.

    `has_muon_iso` is whether the correction `muon_iso` applies. It is disabled together with the isolation cut.
    """
    fields = {}
    for kind, cuts in selection:
        prefix = f"{channel}.selection.{kind}"
        if isinstance(cuts, ElectronQualityCuts):
            if cuts.supercluster:
                fields["Electron_deltaEtaSC"] = OptOut(assignments=(f"{prefix}.supercluster=false",))
            for key in ("dxy", "dz"):
                if getattr(cuts, key):
                    fields[f"Electron_{key}"] = OptOut(assignments=(f"{prefix}.{key}=null",))
        elif isinstance(cuts, MuonQualityCuts) and cuts.pf_isolation:
            corrections = ("muon_iso",) if has_muon_iso else ()
            fields["Muon_pfRelIso04_all"] = OptOut(corrections, (f"{prefix}.pf_isolation=null",))
    return fields


def select_leptons(
    events: EventView, electron: AnyElectronCuts, muon: AnyLeptonCuts, *, relative_isolation: bool
) -> ObjectCollection:
    """Select the electrons and muons of all events.

    Args:
        events: The chunk.
        electron: The cuts on electrons.
        muon: The cuts on muons.
        relative_isolation: Whether the isolation cuts are fractions of the lepton's pT. Otherwise they are in GeV.

    Returns:
        Each event's electrons, then its muons, with the added fields `flavour` (the PDG ID) and `clusterEta`.
    """
    electrons = _select_electrons(events, electron, is_relative=relative_isolation)
    return electrons.concatenate(_select_muons(events, muon, is_relative=relative_isolation))


def add_photon_cluster_eta(photons: ObjectCollection, events: EventView) -> ObjectCollection:
    """Return `photons` with the field `clusterEta`, which is their own η if `events` has no superclusters."""
    return photons if events.has_field("Photon_clusterEta") else photons.with_fields(clusterEta=photons["eta"])


def select_photons(events: EventView, rows: Integers, cuts: PhotonCuts) -> ObjectCollection:
    """Select the photons of the events `rows` by all cuts except the one on pT, which corrections change."""
    candidates = events.get_collection("Photon", rows)
    eta = candidates["clusterEta" if cuts.supercluster else "eta"]
    passes = (candidates["id"] >= get_min_id(cuts.id)) & _is_in_fiducial_region(candidates, eta, cuts)
    if cuts.isolation is not None:
        passes &= candidates["iso"] < cuts.isolation
    if cuts.electron_veto and events.has_field("Photon_electronVeto"):
        passes &= candidates["electronVeto"] != 0
    photons = candidates.filter(passes)
    return photons.with_fields(mass=np.zeros(len(photons)))


def select_taus(candidates: ObjectCollection, cuts: TauCuts) -> ObjectCollection:
    """Select the taus in the acceptance whose ID level is at least `cuts.id`."""
    return candidates.filter(_is_in_acceptance(candidates, cuts) & (candidates["id"] >= cuts.id))


def select_jets(candidates: ObjectCollection, cuts: JetCuts) -> ObjectCollection:
    """Select the jets in the acceptance whose ID has all bits of `cuts.id`."""
    return candidates.filter(_is_in_acceptance(candidates, cuts) & (candidates["id"] & cuts.id == cuts.id))


def has_overlap(objects: ObjectCollection, others: ObjectCollection, separation: float) -> Booleans:
    """Return whether each of `objects` is within ΔR <= `separation` of one of `others` in the same event."""
    from reco.jagged import find_overlaps

    return find_overlaps(
        to_float64(objects["eta"]),
        to_float64(objects["phi"]),
        objects.event_index,
        np.stack([others["eta"], others["phi"]], dtype=np.float64),
        others.compute_offsets(),
        float(separation),
    )


def remove_overlap(objects: ObjectCollection, others: ObjectCollection, separation: float) -> ObjectCollection:
    """Remove the `objects` within ΔR <= `separation` of one of `others` in the same event."""
    return objects.filter(~has_overlap(objects, others, separation))


class EventSelection:
    """The events of a chunk that pass the cuts applied so far, and the cutflow of those cuts.

    Attributes:
        rows: The indices in the chunk of the passing events.
        weights: The weights of all events of the chunk.
        diagnostic_counts: The counts of dropped events, out-of-range objects and the like, by description.
        rows_by_step: The `rows` after each cut, those that the cutflow omits included.
        named_factors: The rows and the values of each factor that `multiply_weights` was given a name for.
    """

    def __init__(self, weights: Floats) -> None:
        self.rows: Integers = np.arange(len(weights))
        self.weights = weights
        self.diagnostic_counts: Counter[str] = Counter()
        self.rows_by_step: dict[str, Integers] = {}
        self.named_factors: dict[str, tuple[Integers, Floats | float]] = {}
        self._steps: dict[str, tuple[int, float, float]] = {}
        self._next_recorded_step: str | None = None
        self.apply_cut("read", np.ones(len(weights), bool))

    def apply_cut(self, step: str, passed: Booleans) -> Integers:
        """Apply a cut, and record it in the cutflow.

        Args:
            step: The cut's name in the cutflow.
            passed: Whether each event of `rows` passes.

        Returns:
            The indices of the passing events in the previous `rows`.
        """
        indices = np.flatnonzero(passed)
        self.rows = self.rows[indices]
        self.rows_by_step[step] = self.rows
        if self._next_recorded_step in (None, step):
            self._next_recorded_step = None
            weights = self.weights[self.rows]
            self._steps[step] = (len(indices), float(weights.sum()), float((weights * weights).sum()))
        return indices

    def omit_steps_before(self, step: str) -> None:
        """Leave the following cuts out of the cutflow, up to but excluding `step`. They are still applied."""
        self._next_recorded_step = step

    def multiply_weights(self, factor: Floats | float, rows: Integers | None = None, *, name: str = "") -> None:
        """Multiply by `factor` the weights of the passing events, or of the chunk's events `rows`.

        With a `name`, the factor gets a column of its own in `tthcp sync`.
        """
        rows = self.rows if rows is None else rows
        self.weights = self.weights.copy()
        self.weights[rows] *= factor
        if name:
            self.named_factors[name] = (rows, factor)

    def copy(self) -> EventSelection:
        """Return a copy, to which cuts and weights can be applied independently."""
        selection = copy.copy(self)
        selection.diagnostic_counts = self.diagnostic_counts.copy()
        selection.rows_by_step = dict(self.rows_by_step)
        selection.named_factors = dict(self.named_factors)
        selection._steps = dict(self._steps)
        return selection

    @property
    def cutflow(self) -> Cutflow:
        """The cutflow so far, with the diagnostic counts that are positive."""
        return Cutflow(dict(self._steps), +self.diagnostic_counts)
