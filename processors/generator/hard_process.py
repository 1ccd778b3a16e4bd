"""Read each event's tt̄H hard process from its showered record (GenPart) or its Les Houches record (LHEPart)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from processors.events.objects import EventView, ObjectCollection
from processors.generator import lhe_record, truth
from reco import kinematics
from reco.arrays import Booleans, Floats, Integers
from reco.compiled import kernel
from reco.theory.reweighting import GLUON_PDG_ID, HardProcess, boost_with_parent

# The keys of the diagnostic counts, as the summary stores them.
WEIGHTED = "events weighted by the matrix element"
INCOMPLETE = "of those, without exactly one top, antitop and Higgs boson"
UNDECAYED = "of those, without both tops' decays"
EMITTING = "of those, with a further parton in the matrix element"
MIXED = "of those, with gg and qq̄ mixed, since it is unknown which came in"
UNRESOLVED = "of those, without the further parton that its incoming flavours imply"

_MIN_HARD_RECOIL_PT = 20.0  # GeV
# Pythia's status codes.
_INCOMING_STATUS = 21
_MIN_SHOWER_STATUS = 41


@dataclass(frozen=True)
class _HardMomenta:
    """The four-momenta (4, N) of a `HardProcess`, and the pseudorapidity (N,) of its hardest additional parton."""

    top: Floats
    antitop: Floats
    higgs: Floats
    down_plus: Floats
    down_minus: Floats
    emission_eta: Floats


@kernel
def _find_first_copies(pdg_ids: Integers, mothers: Integers, offsets: Integers) -> Integers:
    """Return the indices (3, N) of the first copies of the top, antitop and Higgs boson; −1 unless each is unique."""
    indices = np.full((3, len(offsets) - 1), -1, np.int64)
    for event in range(len(offsets) - 1):
        start = offsets[event]
        stop = offsets[event + 1]
        for index in range(start, stop):
            pdg_id = pdg_ids[index]
            if pdg_id == 6:
                row = 0
            elif pdg_id == -6:
                row = 1
            elif pdg_id == 25:
                row = 2
            else:
                continue
            is_later_copy = 0 <= mothers[index] < stop - start and pdg_ids[start + mothers[index]] == pdg_id
            if not is_later_copy:
                # −2 marks a particle that occurs more than once.
                indices[row, event] = index if indices[row, event] == -1 else -2
    return np.maximum(indices, -1)


def _find_emission_eta(particles: ObjectCollection, is_emission: Booleans) -> Floats:
    """Return the pseudorapidity of each event's hardest additional parton, or NaN if it has none."""
    emissions = particles.filter(is_emission & (particles["pt"] > 0))
    return emissions.sort_descending("pt").pad_field("eta", 1, np.nan)[0]


def _read_showered_record(particles: ObjectCollection, is_before_shower: Booleans) -> _HardMomenta:
    """Return the momenta before the parton shower.

    The decay products are boosted back to the first copies of the tops, which undoes the shower's recoil.
    """
    pdg_ids = particles["pdgId"].astype(np.int64)
    mothers = particles["mother"].astype(np.int64)
    offsets = particles.compute_offsets()
    tree = truth.build_decay_tree(pdg_ids, mothers, offsets)
    first_copy_indices = _find_first_copies(pdg_ids, mothers, offsets)
    last_top_indices = tree[[truth.TOP, truth.ANTITOP_OFFSET + truth.TOP]]
    first_w_indices = tree[[truth.FIRST_W, truth.ANTITOP_OFFSET + truth.FIRST_W]]
    down_indices = tree[[truth.DOWN, truth.ANTITOP_OFFSET + truth.DOWN]]
    last_w_indices = np.where(down_indices < 0, -1, offsets[:-1] + np.append(mothers, 0)[down_indices])
    indices = np.concatenate([first_copy_indices, last_top_indices, first_w_indices, last_w_indices, down_indices])
    momenta = truth.gather_momenta(particles, indices)
    first_copies, last_tops, first_ws, last_ws, down_fermions = np.split(momenta, [3, 5, 7, 9], axis=1)
    unshowered_ws = boost_with_parent(first_ws, last_tops, first_copies[:, :2])
    down_fermions = boost_with_parent(down_fermions, last_ws, unshowered_ws)

    is_parton = (np.abs(pdg_ids) < 6) | (pdg_ids == GLUON_PDG_ID)
    top_mothers = np.append(mothers, -1)[first_copy_indices[0]][particles.event_index]
    is_emission = is_parton & is_before_shower & (mothers == top_mothers) & (top_mothers >= 0)
    return _HardMomenta(
        top=first_copies[:, 0],
        antitop=first_copies[:, 1],
        higgs=first_copies[:, 2],
        down_plus=down_fermions[:, 0],
        down_minus=down_fermions[:, 1],
        emission_eta=_find_emission_eta(particles, is_emission),
    )


def _read_lhe_record(particles: ObjectCollection) -> _HardMomenta:
    """Return the momenta in a Les Houches record, in which the incoming partons have zero pT."""
    outgoing_ids = np.where(particles["pt"] > 0, particles["pdgId"], 0).astype(np.int64)
    # This sets the IDs of the decay products to 0.
    momenta = lhe_record.find_momenta(outgoing_ids, particles.compute_momenta(), particles.compute_offsets())
    is_quark = (np.abs(outgoing_ids) < 6) & (outgoing_ids != 0)
    return _HardMomenta(
        top=momenta[lhe_record.TOP],
        antitop=momenta[lhe_record.ANTITOP],
        higgs=momenta[lhe_record.HIGGS],
        down_plus=momenta[lhe_record.DOWN_PLUS],
        down_minus=momenta[lhe_record.DOWN_MINUS],
        emission_eta=_find_emission_eta(particles, is_quark | (outgoing_ids == GLUON_PDG_ID)),
    )


def _get_pair_ids(particles: ObjectCollection, is_incoming: Booleans) -> Integers:
    """Return the PDG IDs (2, N) of the incoming particles, or 0 unless an event has exactly two."""
    incoming = particles.filter(is_incoming)
    has_pair = incoming.count_per_event() == 2
    pdg_ids = np.zeros((2, particles.event_count), np.int64)
    pdg_ids[:, has_pair] = incoming["pdgId"][has_pair[incoming.event_index]].reshape(-1, 2).T
    return pdg_ids


def _read_incoming_ids(
    events: EventView, rows: Integers, particles: ObjectCollection, *, zero_is_gluon: bool
) -> Integers:
    """Return the PDG IDs (2, N) of the partons along +z and −z, or 0 where they are unknown.

    The particle record takes precedence over Generator_id1 and Generator_id2, which belong to the PDF information.
    """
    if events.has_field("GenPart_status"):
        pdg_ids = _get_pair_ids(particles, particles["status"] == _INCOMING_STATUS)
    elif not events.has_field("GenPart_pdgId"):
        pdg_ids = _get_pair_ids(particles, particles["pt"] == 0)
    else:
        pdg_ids = np.zeros((2, len(rows)), np.int64)
    if not events.has_field("Generator_id1"):
        return pdg_ids
    pdf_ids = np.stack([events.get_scalar(f"Generator_id{beam}")[rows] for beam in (1, 2)]).astype(np.int64)
    if zero_is_gluon:
        pdf_ids = np.where(pdf_ids == 0, GLUON_PDG_ID, pdf_ids)
    return np.where(pdg_ids == 0, pdf_ids, pdg_ids)


def _count_categories(process: HardProcess) -> dict[str, int]:
    """Return the number of events under each diagnostic key but `WEIGHTED`."""
    is_higher_order = process.incoming_pdg_ids.all(axis=0) & process.allows_gg & process.incoming_types.any(axis=0)
    masks = {
        INCOMPLETE: ~process.is_complete,
        UNDECAYED: process.is_complete & ~process.has_decays,
        EMITTING: process.has_emission,
        MIXED: ~process.has_emission & process.allows_gg & (process.qq_fraction > 0),
        UNRESOLVED: ~process.has_emission
        & is_higher_order
        & (kinematics.get_pt(process.tth_momentum) > _MIN_HARD_RECOIL_PT),
    }
    return {key: int(np.count_nonzero(mask)) for key, mask in masks.items()}


def get_record_name(events: EventView) -> str:
    """Return the name of the collection that the hard process is read from."""
    return "GenPart" if events.has_field("GenPart_pdgId") else "LHEPart"


def read_hard_process(
    events: EventView, rows: Integers, zero_is_gluon: bool, diagnostic_counts: Counter[str]
) -> HardProcess:
    """Read the hard process of some events.

    Args:
        events: A chunk with a generator record.
        rows: The indices of the N events to read.
        zero_is_gluon: Whether 0 in Generator_id1 and Generator_id2 means a gluon.
        diagnostic_counts: Receives the number of events under each of this module's keys.

    Returns:
        The hard process, with NaN momenta for the particles that an event lacks.
    """
    particles = events.get_collection(get_record_name(events), rows)
    if events.has_field("GenPart_status"):
        is_before_shower = particles["status"] < _MIN_SHOWER_STATUS
        has_only_showered_tops = particles.filter(is_before_shower & (particles["pdgId"] == 6)).count_per_event() == 0
    else:
        is_before_shower = np.ones(len(particles), bool)
        has_only_showered_tops = np.zeros(len(rows), bool)
    with np.errstate(all="ignore"):
        if events.has_field("GenPart_pdgId"):
            hard_momenta = _read_showered_record(particles, is_before_shower)
        else:
            hard_momenta = _read_lhe_record(particles)
    process = HardProcess(
        top=hard_momenta.top,
        antitop=hard_momenta.antitop,
        higgs=hard_momenta.higgs,
        down_plus=hard_momenta.down_plus,
        down_minus=hard_momenta.down_minus,
        incoming_pdg_ids=_read_incoming_ids(events, rows, particles, zero_is_gluon=zero_is_gluon),
        emission_rapidity=np.where(has_only_showered_tops, np.nan, hard_momenta.emission_eta),
        is_showered=has_only_showered_tops,
    )
    diagnostic_counts.update({WEIGHTED: len(rows)} | _count_categories(process))
    return process
