"""The diphoton processor: the selection of arXiv:2308.00027, then the classical reconstruction."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from processors import regions, shifts
from processors import selection as object_selection
from processors.base import ChannelProcessor
from processors.diphoton.description import DETECTOR_OBSERVABLES, DIPHOTON
from processors.event_tables import ASSIGNMENTS_COLUMN, ReconstructionResult, Table
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.generator import truth
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco import kinematics, partons, phase_space
from reco.arrays import Booleans, Floats, Integers
from reco.inputs import MEASURED_JET_COUNTS
from reco.observables.definition import evaluate_observables
from reco.observables.diphoton_observables import OBSERVABLES, compute_diphoton_observables
from reco.semileptonic import reconstruction


@dataclass(frozen=True)
class DiphotonObjects:
    """The selected objects of the N events that are reconstructed.

    Attributes:
        b_jets: The two central jets with the highest b-tag scores. In a control region, they may be untagged.
        other_jets: The remaining jets.
        b_tag_count: (N,) the number of b-tagged jets.
        jet_count: (N,) the number of jets.
        met: (2, N) the x and y components of the MET.
    """

    b_jets: ObjectCollection
    other_jets: ObjectCollection
    b_tag_count: Integers
    jet_count: Integers
    met: Floats


def _unstack_pairs(values: Floats) -> Floats:
    """Reshape the values of two objects in each event from (…, 2 N) to (2, …, N)."""
    return np.stack([values[..., ::2], values[..., 1::2]])


def _compute_diphoton_mass(photons: ObjectCollection) -> Floats:
    """Return m(γγ) of events that have exactly two `photons`."""
    return kinematics.get_mass(_unstack_pairs(photons.compute_momenta()).sum(axis=0))


def _build_jet_columns(selected: DiphotonObjects) -> Table:
    """Return the jets' momenta as columns, in descending order of pT and padded with zeros."""
    columns: Table = {}
    for prefix, jets in (("b_jet", selected.b_jets), ("jet", selected.other_jets)):
        for field in ("pt", "eta", "phi", "mass"):
            for rank, values in enumerate(jets.pad_field(field, MEASURED_JET_COUNTS[prefix], 0.0), start=1):
                columns[f"{prefix}_{rank}_{field}"] = values
    return columns


def _build_truth_columns(record: truth.GeneratorRecord) -> Table:
    """Return the generator-level observables and partons."""
    true_partons = record.to_partons(leptonic_top_count=1)
    observables = compute_diphoton_observables(true_partons, record.get_photons())
    return {f"truth_{name}": values for name, values in observables.items()} | true_partons.to_columns(
        partons.TRUTH_PREFIX
    )


class DiphotonProcessor(ChannelProcessor):
    """The coffea processor of semileptonic tt̄H with H → γγ.

    Args:
        settings: The analysis settings. The default is `Settings()`.
        tables: A directory to which `process` writes each chunk's event tables.
    """

    channel = DIPHOTON

    @override
    def select_leptons(self, events: EventView, selection: EventSelection) -> ObjectCollection:
        """Require exactly one lepton, and return it."""
        cuts = self.settings.diphoton.selection
        leptons = object_selection.select_leptons(
            events, cuts.electron, cuts.muon, relative_isolation=True
        ).take_events(selection.rows)
        if cuts.photon_lepton_separation:
            photons = self.select_photons(events, selection.rows)
            leptons = object_selection.remove_overlap(leptons, photons, cuts.photon_lepton_separation)
        return leptons.take_events(selection.apply_cut("one lepton", leptons.count_per_event() == 1))

    @override
    def select_photons(self, events: EventView, rows: Integers) -> ObjectCollection:
        """Return the photons that pass the cuts on identification, isolation and η."""
        return object_selection.select_photons(events, rows, self.settings.diphoton.selection.photon)

    def _apply_diphoton_cuts(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        """Apply the cuts on the pair of photons, which is sorted by pT. If none is set, there is no cutflow step."""
        cuts = self.settings.diphoton.selection
        if not (cuts.leading_photon_pt or cuts.diphoton_mass):
            return objects
        passes = objects.photons["pt"][::2] > cuts.leading_photon_pt
        if cuts.diphoton_mass:
            passes &= _compute_diphoton_mass(objects.photons) > cuts.diphoton_mass
        return objects.take_events(selection.apply_cut("diphoton kinematics", passes))

    @override
    def select_objects(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        """Require exactly two photons, apply the jet cuts, and remove the jets that overlap a lepton or a photon."""
        cuts = self.settings.diphoton.selection
        photons = objects.photons.filter(objects.photons["pt"] > cuts.photon.pt).sort_descending("pt")
        objects = replace(objects, photons=photons).take_events(
            selection.apply_cut("two photons", photons.count_per_event() == 2)
        )
        objects = self._apply_diphoton_cuts(objects, selection)
        jets = object_selection.select_jets(objects.jets, cuts.jet)
        jets = object_selection.remove_overlap(jets, objects.leptons, cuts.separation)
        jets = object_selection.remove_overlap(jets, objects.photons, cuts.separation)
        return replace(objects, jets=jets.sort_descending("pt"))

    def _tag_jets(self, jets: ObjectCollection, sample: Sample) -> tuple[Booleans, Booleans]:
        """Return whether each jet is in the b tagger's acceptance, and whether it is b-tagged."""
        is_central = np.abs(jets["eta"]) < self.settings.diphoton.selection.b_eta
        threshold = self.channel.get_b_tag_threshold(self.settings, sample.era)
        return is_central, is_central & (jets["btag"] > threshold)

    @override
    def find_candidate_events(self, objects: EventObjects, sample: Sample) -> Booleans:
        """Require two photons, and as many jets and b tags as the loosest region does."""
        section = self.settings.diphoton
        photons = objects.photons.filter(objects.photons["pt"] > section.selection.photon.pt)
        photon_count = photons.count_per_event()
        jets = object_selection.select_jets(objects.jets, section.selection.jet)
        # An event with only two photons passes with both or not at all, so the jets that overlap them never count.
        for others in (objects.leptons, photons.filter(photon_count[photons.event_index] == 2)):
            jets = object_selection.remove_overlap(jets, others, section.selection.separation)
        min_b_tag_count = regions.get_min_b_jet_count(section, 2)
        b_tag_count = jets.filter(self._tag_jets(jets, sample)[1]).count_per_event()
        has_jets = jets.count_per_event() >= min(4, 2 + section.selection.other_jets)
        return (photon_count >= 2) & has_jets & (b_tag_count >= min_b_tag_count)

    def _compute_region_masks(self, objects: EventObjects, sample: Sample, selection: EventSelection) -> Booleans:
        """Apply the cuts on jets, and return the masks (region, event). The signal region is first."""
        section = self.settings.diphoton
        jets = objects.jets
        is_central, is_tagged = self._tag_jets(jets, sample)
        b_tag_count = jets.filter(is_tagged).count_per_event()
        passes_b_jets = b_tag_count == 2
        passes_jet_count = jets.count_per_event() >= 2 + section.selection.other_jets
        in_signal_region = passes_b_jets & passes_jet_count
        is_unblinded = np.ones(len(objects), bool)
        if self.is_blind(sample):
            diphoton_mass = _compute_diphoton_mass(objects.photons)
            window_low, window_high = section.blind_window
            is_unblinded = ~in_signal_region | (diphoton_mass < window_low) | (diphoton_mass > window_high)
            selection.apply_cut("blinding", is_unblinded)
        selection.apply_cut("two b jets", passes_b_jets[is_unblinded])
        selection.apply_cut("selected", passes_jet_count[is_unblinded & passes_b_jets])
        is_eligible = (jets.filter(is_central).count_per_event() >= 2) & (jets.count_per_event() >= 4)
        passes_met = np.ones(len(objects), bool)  # the signal region has no MET cut
        return regions.compute_region_masks(
            section.regions,
            in_signal_region & is_unblinded,
            is_eligible,
            b_tag_count,
            objects.met_pt,
            passes_met,
            passes_jet_cuts=in_signal_region,
            is_blind=self.is_blind(sample),
        )

    def _split_jets(self, objects: EventObjects, sample: Sample) -> DiphotonObjects:
        jets = objects.jets
        is_central, is_tagged = self._tag_jets(jets, sample)
        if not self.settings.diphoton.selection.forward_tags:
            jets = jets.with_fields(btag=np.where(is_central, jets["btag"], 0))
        is_b_candidate = jets.compute_ranks(np.where(is_central, jets["btag"], -np.inf)) < 2
        return DiphotonObjects(
            b_jets=jets.filter(is_b_candidate),
            other_jets=jets.filter(~is_b_candidate),
            b_tag_count=jets.filter(is_tagged).count_per_event(),
            jet_count=jets.count_per_event(),
            met=objects.met,
        )

    @override
    def reconstruct_events(
        self, objects: EventObjects, sample: Sample, selection: EventSelection, with_truth: bool
    ) -> ReconstructionResult:
        """Apply the cuts on jets, solve for the neutrino, assign the jets and compute the observables."""
        region_masks = self._compute_region_masks(objects, sample, selection)
        event_indices = np.flatnonzero(region_masks.any(axis=0))
        objects = objects.take_events(event_indices)
        selected = self._split_jets(objects, sample)
        visible = reconstruction.SemileptonicMeasurement(
            lepton=objects.leptons.compute_momenta(),
            photons=_unstack_pairs(objects.photons.compute_momenta()),
            b_jets=_unstack_pairs(selected.b_jets.compute_momenta()),
            b_tags=_unstack_pairs(objects.get_b_tag_scores(selected.b_jets)),
            jets=selected.other_jets.compute_momenta(),
            tags=objects.get_b_tag_scores(selected.other_jets),
            offsets=selected.other_jets.compute_offsets(),
            met=objects.met,
        )
        options = self.settings.diphoton.reconstruction
        result = reconstruction.reconstruct_events(visible, m_top=options.m_top, m_w=options.m_w)
        observable_names = shifts.list_required_observables(objects.events, OBSERVABLES)
        columns: Table = compute_diphoton_observables(result.partons, visible.photons, observable_names)
        columns |= evaluate_observables(DETECTOR_OBSERVABLES, selected)
        columns |= _build_jet_columns(selected)
        columns |= {
            "lepton_charge": objects.leptons["charge"].astype(np.int8),
            "solved_by": result.method,
            "met_scale": result.met_scale,
            ASSIGNMENTS_COLUMN: result.assignments,
        }
        if with_truth and (record := truth.read_record(objects.events, objects.rows, sample)):
            columns |= _build_truth_columns(record)
        return ReconstructionResult(
            event_indices, region_masks[:, event_indices], phase_space.is_physical_event(result.partons), columns
        )
