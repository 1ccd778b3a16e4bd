"""The dilepton processor: the selection of arXiv:2405.16499, then the full reconstruction."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import override

import numpy as np

from configs.errors import UserError
from configs.settings import Settings
from processors import regions, shifts
from processors import selection as object_selection
from processors.base import ChannelProcessor
from processors.dilepton.description import DETECTOR_OBSERVABLES, DILEPTON
from processors.event_tables import ASSIGNMENTS_COLUMN, ReconstructionResult, Table
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.generator import truth
from processors.samples.sample import Sample
from processors.selection import EventSelection
from processors.tag_scale import TagScale, describe_tagger
from reco import partons
from reco.arrays import Booleans, Floats, Integers
from reco.dilepton.calibration import Calibration
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.pruning import prune_pairings
from reco.dilepton.reconstruction import DileptonResult, reconstruct_events
from reco.observables.definition import evaluate_observables
from reco.observables.dilepton_observables import OBSERVABLES, dilepton_observables

_B_QUARK_COUNT = 4  # two from the top quarks, and two from the Higgs boson


@dataclass(frozen=True)
class DileptonObjects:
    """The selected objects of the N events that are reconstructed.

    Attributes:
        leptons: The two leptons.
        b_jets: The b-jet candidates. In a region with fewer than four b tags, they include untagged jets.
        b_tag_count: (N,) the number of b-tagged jets.
        jet_count: (N,) the number of jets.
        visible: The input of the reconstruction.
    """

    leptons: ObjectCollection
    b_jets: ObjectCollection
    b_tag_count: Integers
    jet_count: Integers
    visible: DileptonMeasurement

    @cached_property
    def top_b_tag_scores(self) -> Floats:
        """(4, N) each event's highest b-tag scores, in descending order."""
        return self.b_jets.sort_descending("btag").pad_field("btag", _B_QUARK_COUNT, -np.inf)


def _build_truth_columns(record: truth.GeneratorRecord, visible: DileptonMeasurement, result: DileptonResult) -> Table:
    """Return the generator-level observables and partons, and whether the jet assignment is correct."""
    true_events = record.to_dilepton_events()
    matched_jets = truth.match_b_jets(visible, true_events)
    columns: Table = {f"truth_{name}": values for name, values in dilepton_observables(true_events).items()}
    columns |= record.to_partons(leptonic_top_count=2).to_columns(partons.TRUTH_PREFIX)
    columns["truth_matchable"] = matched_jets.min(axis=0) >= 0
    is_correct = (matched_jets[0] == result.jets[0]) & (matched_jets[1] == result.jets[1])
    columns["truth_right_assignment"] = is_correct & result.solved
    return columns


class DileptonProcessor(ChannelProcessor):
    """The coffea processor of tt̄H with H → bb̄ and two leptons.

    Args:
        settings: The analysis settings. The default is `Settings()`.
        tables: A directory to which `process` writes each chunk's event tables.

    Raises:
        UserError: `dilepton.reconstruction.calibration` is not a valid calibration file.
    """

    channel = DILEPTON

    def __init__(self, settings: Settings | None = None, tables: str | Path | None = None) -> None:
        super().__init__(settings, tables)
        path = self.settings.dilepton.reconstruction.calibration
        try:
            self.calibration = Calibration.load(path) if path else None
        except ValueError as error:
            raise UserError(f"dilepton.reconstruction.calibration: {error}") from None

    @override
    def select_leptons(self, events: EventView, selection: EventSelection) -> ObjectCollection:
        """Require two leptons of opposite charge and no hadronic tau, and return the leptons."""
        cuts = self.settings.dilepton.selection
        leptons = object_selection.select_leptons(
            events, cuts.electron, cuts.muon, relative_isolation=False
        ).take_events(selection.rows)
        leptons = leptons.take_events(selection.apply_cut("two leptons", leptons.count_per_event() == 2))
        has_opposite_charge = leptons["charge"][::2] * leptons["charge"][1::2] < 0
        leptons = leptons.take_events(selection.apply_cut("opposite charge", has_opposite_charge))
        passes_tau_veto = np.ones(leptons.event_count, bool)
        if events.has_field("Tau_pt"):
            taus = object_selection.select_taus(events.get_collection("Tau", selection.rows), cuts.tau)
            passes_tau_veto = object_selection.remove_overlap(taus, leptons, cuts.separation).count_per_event() == 0
        return leptons.take_events(selection.apply_cut("no tau", passes_tau_veto))

    @override
    def select_objects(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        """Apply the jet cuts, and remove the jets that overlap a lepton."""
        cuts = self.settings.dilepton.selection
        jets = object_selection.select_jets(objects.jets, cuts.jet)
        return replace(objects, jets=object_selection.remove_overlap(jets, objects.leptons, cuts.separation))

    def _get_tag_scale(self, sample: Sample) -> TagScale | None:
        """Return the map of the sample's b-tag scores to those that the jet assignment reads, if they differ."""
        if self.settings.dilepton.reconstruction.b_tag_scale != "common":
            return None
        threshold = self.channel.get_b_tag_threshold(self.settings, sample.era)
        return TagScale.from_tagger(describe_tagger(self.settings, sample.era, threshold))

    def _restore_tag_scores(
        self, assignments: partons.Assignments | None, sample: Sample
    ) -> partons.Assignments | None:
        """Return `assignments` with the tagger's own scores, which is how every table stores them."""
        tag_scale = self._get_tag_scale(sample)
        if tag_scale is None or assignments is None:
            return assignments
        names = assignments.columns.keys() & set(self.channel.inputs.assignment_tag_scores)
        scores = {name: tag_scale.restore_scores(assignments.columns[name]) for name in names}
        return replace(assignments, columns={**assignments.columns, **scores})

    def _tag_jets(self, jets: ObjectCollection, sample: Sample) -> Booleans:
        return jets["btag"] > self.channel.get_b_tag_threshold(self.settings, sample.era)

    @override
    def find_candidate_events(self, objects: EventObjects, sample: Sample) -> Booleans:
        """Require as many jets and b tags as the loosest region does."""
        section = self.settings.dilepton
        jets = object_selection.select_jets(objects.jets, section.selection.jet)
        min_b_tag_count = regions.get_min_b_jet_count(section, section.selection.b_jets)
        b_tag_count = jets.filter(self._tag_jets(jets, sample)).count_per_event()
        return (b_tag_count >= min_b_tag_count) & (jets.count_per_event() >= _B_QUARK_COUNT)

    def _compute_region_masks(self, objects: EventObjects, sample: Sample, selection: EventSelection) -> Booleans:
        """Apply the cuts on b jets and MET, and return the masks (region, event). The signal region is first."""
        section = self.settings.dilepton
        jets = objects.jets
        met_pt = objects.met_pt
        b_tag_count = jets.filter(self._tag_jets(jets, sample)).count_per_event()
        passes_b_jets = b_tag_count >= section.selection.b_jets
        passes_met = met_pt > section.selection.met
        in_signal_region = passes_b_jets & passes_met
        is_unblinded = np.ones(len(objects), bool)
        if self.is_blind(sample):
            is_unblinded = ~in_signal_region
            selection.apply_cut("blinding", is_unblinded)
        selection.apply_cut("b jets", passes_b_jets[is_unblinded])
        selection.apply_cut("selected", passes_met[is_unblinded & passes_b_jets])
        return regions.compute_region_masks(
            section.regions,
            in_signal_region & is_unblinded,
            jets.count_per_event() >= _B_QUARK_COUNT,
            b_tag_count,
            met_pt,
            passes_met,
            passes_jet_cuts=passes_b_jets,
            is_blind=self.is_blind(sample),
        )

    def select_events(
        self, objects: EventObjects, sample: Sample, selection: EventSelection
    ) -> tuple[Integers, Booleans, DileptonObjects]:
        """Select the events that pass the cuts of any region, and build the input of their reconstruction.

        Returns:
            Their indices in `objects`, their masks (region, event), and their objects.
        """
        region_masks = self._compute_region_masks(objects, sample, selection)
        event_indices = np.flatnonzero(region_masks.any(axis=0))
        objects = objects.take_events(event_indices)
        jets = objects.jets
        leptons = objects.leptons
        is_tagged = self._tag_jets(jets, sample)
        is_b_candidate = is_tagged
        if self.settings.dilepton.regions:
            is_b_candidate = is_tagged | (jets.compute_ranks(jets["btag"]) < _B_QUARK_COUNT)
        b_jets = jets.filter(is_b_candidate)
        other_jets = jets.filter(~is_b_candidate)
        options = self.settings.dilepton.reconstruction
        tag_scores = objects.get_b_tag_scores(b_jets)
        tag_scale = self._get_tag_scale(sample)
        visible = DileptonMeasurement(
            lep_plus=leptons.filter(leptons["charge"] > 0).compute_momenta(),
            lep_minus=leptons.filter(leptons["charge"] < 0).compute_momenta(),
            jets=b_jets.compute_momenta(),
            tags=tag_scores if tag_scale is None else tag_scale.convert_scores(tag_scores),
            offsets=b_jets.compute_offsets(),
            other_jets=other_jets.compute_momenta(),
            other_offsets=other_jets.compute_offsets(),
            met=objects.met,
            event=objects.get_scalar("event"),
            m_top=np.full(len(objects), options.m_top, float),
            m_w=np.full(len(objects), options.m_w, float),
        )
        selected = DileptonObjects(
            leptons=leptons,
            b_jets=b_jets,
            b_tag_count=jets.filter(is_tagged).count_per_event(),
            jet_count=jets.count_per_event(),
            visible=visible,
        )
        return event_indices, region_masks[:, event_indices], selected

    def _solve_events(self, visible: DileptonMeasurement, events: EventView, rows: Integers) -> DileptonResult:
        """Reconstruct the events `rows`. Under shifts, skip improbable pairings if only the best one is stored."""
        options = self.settings.dilepton.reconstruction
        solve = partial(reconstruct_events, visible, options.method, self.calibration, options.smearings)
        if not isinstance(events, shifts.ShiftedEventView):
            may_prune = not (self.settings.systematics.exact or self.shifted_columns.needs_assignments)
            return solve(list_assignments=self.settings.needs_assignments, rank_pairings=may_prune)
        if events.stored_columns is None:
            return solve(list_assignments=self.settings.needs_assignments)
        ranking = events.nominal.reconstruction.shared_state
        if ranking is None:
            return solve(list_assignments=events.stored_columns.needs_assignments)
        return solve(pruned=prune_pairings(visible, ranking, events.nominal.indices[events.chunk_rows[rows]]))

    @override
    def reconstruct_events(
        self, objects: EventObjects, sample: Sample, selection: EventSelection, with_truth: bool
    ) -> ReconstructionResult:
        """Apply the cuts on b jets and MET, solve for the neutrinos, assign the b jets and compute the observables."""
        event_indices, region_masks, selected = self.select_events(objects, sample, selection)
        result = self._solve_events(selected.visible, objects.events, objects.rows[event_indices])
        columns: Table = dilepton_observables(
            result.events, shifts.list_required_observables(objects.events, OBSERVABLES)
        )
        columns |= evaluate_observables(DETECTOR_OBSERVABLES, selected)
        columns |= {
            "solved_by": result.method,
            "n_roots": result.roots,
            "assignment_score": result.score,
            "b_scale": result.b_scale,
            "bbar_scale": result.bbar_scale,
            ASSIGNMENTS_COLUMN: self._restore_tag_scores(result.assignments, sample),
        }
        if with_truth and (record := truth.read_record(objects.events, objects.rows[event_indices], sample)):
            columns |= _build_truth_columns(record, selected.visible, result)
        return ReconstructionResult(event_indices, region_masks, result.solved, columns, shared_state=result.ranking)
