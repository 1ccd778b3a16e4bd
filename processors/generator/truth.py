"""Find the tops, the Higgs boson and their decay products in the generator record, and match jets to them."""

import numpy as np

from processors.events.objects import EventView, ObjectCollection
from processors.samples.sample import Sample
from reco import kinematics, phase_space
from reco.arrays import Floats, Integers
from reco.compiled import kernel
from reco.dilepton.pairings import DileptonMeasurement, find_best_rows
from reco.dilepton.reconstruction import DileptonEvents
from reco.partons import Partons

_MAX_MATCH_DELTA_R = 0.4

# The rows of the result of `build_decay_tree`. An antitop row is the top's plus ANTITOP_OFFSET.
# DOWN is the charged lepton or down-type quark of the W decay, and UP is its partner.
TOP, BOTTOM, DOWN, UP, FIRST_W, ANTITOP_OFFSET = range(6)
HIGGS, HIGGS_CHILD_1, HIGGS_CHILD_2, ROW_COUNT = range(2 * ANTITOP_OFFSET, 2 * ANTITOP_OFFSET + 4)


@kernel
def build_decay_tree(pdg_ids: Integers, mothers: Integers, offsets: Integers) -> Integers:
    """Find the particles of the tt̄H decay chain. Parents are the copies that decay, and children are first copies.

    Args:
        pdg_ids: The PDG IDs of all events' particles.
        mothers: The index of each particle's mother within its event.
        offsets: The index of each event's first particle, of shape (N + 1,).

    Returns:
        Indices into `pdg_ids`, of shape (ROW_COUNT, N), with −1 for a particle that is not found.
    """
    tree = np.full((ROW_COUNT, len(offsets) - 1), -1, np.int64)
    for event in range(len(offsets) - 1):
        start = offsets[event]
        stop = offsets[event + 1]
        indices = tree[:, event]
        for child in range(start, stop):
            parent = start + mothers[child]
            if not start <= parent < stop:
                continue
            child_id = abs(pdg_ids[child])
            parent_id = abs(pdg_ids[parent])
            row_offset = ANTITOP_OFFSET if pdg_ids[parent] < 0 else 0
            if parent_id == 6 and child_id in (1, 3, 5):
                indices[row_offset + TOP] = parent
                indices[row_offset + BOTTOM] = child
            elif parent_id == 6 and child_id == 24:
                indices[row_offset + FIRST_W] = child
            elif parent_id == 25 and child_id != 25:
                indices[HIGGS] = parent
                if indices[HIGGS_CHILD_2] < 0:
                    indices[HIGGS_CHILD_1 if indices[HIGGS_CHILD_1] < 0 else HIGGS_CHILD_2] = child
            elif parent_id == 24 and child_id <= 16:
                ancestor = parent
                while abs(pdg_ids[ancestor]) == 24 and start <= start + mothers[ancestor] < ancestor:
                    ancestor = start + mothers[ancestor]
                row = row_offset + (DOWN if child_id % 2 else UP)
                if abs(pdg_ids[ancestor]) == 6 and indices[row] < 0:
                    indices[row] = child
    return tree


def gather_momenta(particles: ObjectCollection, indices: Integers) -> Floats:
    """Return the four-momenta of the particles at `indices`, of shape (4, *indices.shape). The index −1 gives NaN."""
    coordinates = [np.append(particles[field], np.nan)[indices] for field in ("pt", "eta", "phi", "mass")]
    return kinematics.from_pt_eta_phi_mass(*coordinates)


class GeneratorRecord:
    """The generator-level tt̄H decay chain of N events. A particle that an event lacks has NaN momentum."""

    def __init__(self, particles: ObjectCollection) -> None:
        pdg_ids = particles["pdgId"].astype(np.int64)
        indices = build_decay_tree(pdg_ids, particles["mother"].astype(np.int64), particles.compute_offsets())
        self._abs_pdg_ids = np.abs(np.append(pdg_ids, 0))[indices]
        self._momenta = gather_momenta(particles, indices).swapaxes(0, 1)
        self._is_leptonic = self._abs_pdg_ids[[DOWN, ANTITOP_OFFSET + DOWN]] >= 11

    def _get_higgs_children(self, abs_pdg_id: int) -> Floats:
        """Return the Higgs boson's decay products (2, 4, N), or NaN unless both have this absolute PDG ID."""
        is_match = (self._abs_pdg_ids[HIGGS_CHILD_1:] == abs_pdg_id).all(axis=0)
        return np.where(is_match, self._momenta[HIGGS_CHILD_1:], np.nan)

    def get_photons(self) -> Floats:
        """Return the photons of H → γγ, of shape (2, 4, N)."""
        return self._get_higgs_children(22)

    def to_dilepton_events(self) -> DileptonEvents:
        """Return the dilepton events as the record stores them, with the last copy of each top."""
        momenta = self._momenta
        lep_plus, nu = np.where(self._is_leptonic[0], momenta[DOWN : UP + 1], np.nan)
        lep_minus, nubar = np.where(
            self._is_leptonic[1], momenta[ANTITOP_OFFSET + DOWN : ANTITOP_OFFSET + UP + 1], np.nan
        )
        return DileptonEvents.from_decay_products(
            lep_plus,
            lep_minus,
            nu,
            nubar,
            momenta[BOTTOM],
            momenta[ANTITOP_OFFSET + BOTTOM],
            *self._get_higgs_children(5),
            top=momenta[TOP],
            antitop=momenta[ANTITOP_OFFSET + TOP],
            higgs=momenta[HIGGS],
        )

    def _compute_top_decay(self, row_offset: int) -> Floats:
        """Return one top's b quark and down- and up-type fermions (3, 4, N), before the b quark radiated.

        The W recoils against that radiation, so its decay products are boosted back to its first copy.
        """
        top, _, down, up, first_w = self._momenta[row_offset : row_offset + ANTITOP_OFFSET]
        w_in_top_frame = kinematics.to_rest_frame(first_w, top)
        down_in_w_frame = kinematics.to_rest_frame(
            kinematics.to_rest_frame(down, top), kinematics.to_rest_frame(down + up, top)
        )
        # A record stores only a few digits, so the W's own mass is more precise than that of its decay products.
        unit_momentum = np.concatenate([np.ones_like(w_in_top_frame[:1]), kinematics.get_unit_vector(down_in_w_frame)])
        fermion_in_w_frame = 0.5 * kinematics.get_mass(w_in_top_frame) * unit_momentum
        fermion = kinematics.from_rest_frame(kinematics.from_rest_frame(fermion_in_w_frame, w_in_top_frame), top)
        return np.stack([top - first_w, fermion, first_w - fermion])

    def to_partons(self, leptonic_top_count: int) -> Partons:
        """Return on-shell partons that conserve momentum, or NaN unless `leptonic_top_count` tops are leptonic."""
        with np.errstate(all="ignore"):
            decays = np.stack([self._compute_top_decay(0), self._compute_top_decay(ANTITOP_OFFSET)])
        decays = np.where(self._is_leptonic[0], decays, decays[::-1])
        momenta = np.concatenate([*decays, self._momenta[None, HIGGS]])
        is_in_channel = self._is_leptonic.sum(axis=0) == leptonic_top_count
        return phase_space.project_on_shell(Partons(np.where(is_in_channel, momenta, np.nan)))


def read_record(events: EventView, rows: Integers, sample: Sample) -> GeneratorRecord | None:
    """Return the generator record of the events `rows`, or None if no file of their dataset has one.

    A file that lacks the record of its dataset's other files gives NaN, so that all tables have one schema.
    """
    # A background may have only those fields of the record that the top-pT reweighting reads.
    if events.has_field("GenPart_eta"):
        return GeneratorRecord(events.get_collection("GenPart", rows))
    return GeneratorRecord(ObjectCollection.create_empty(len(rows))) if sample.has_truth else None


def _find_nearest_jet(visible: DileptonMeasurement, quark: Floats) -> Integers:
    """Return the index within each event of the b jet nearest to `quark` (4, N), or −1 if none is close enough."""
    distances = kinematics.compute_separation(visible.jets, quark.take(visible.jet_event, 1))
    jet_rows = find_best_rows(np.where(distances < _MAX_MATCH_DELTA_R, -distances, -np.inf), visible.offsets)
    return np.where(jet_rows < 0, -1, jet_rows - visible.offsets[:-1])


def match_b_jets(visible: DileptonMeasurement, true_events: DileptonEvents) -> Integers:
    """Return the indices (2, N) of each event's b jets that are nearest to the true b and b̄.

    An index is −1 if no jet is within ΔR < 0.4. Both are −1 if one jet is the nearest to both quarks.
    """
    indices = np.stack([_find_nearest_jet(visible, true_events.b), _find_nearest_jet(visible, true_events.bbar)])
    return np.where(indices[0] == indices[1], -1, indices)
