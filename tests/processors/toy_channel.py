"""A channel from outside the package: at least one lepton and two b jets, fitted in H_T."""

from dataclasses import replace
from operator import itemgetter

import numpy as np

from configs.channel_settings import ChannelSettings, SelectionSettings
from configs.object_cuts import ElectronCuts, LeptonCuts
from configs.statistics import AxisSettings, FitSettings
from processors import regions
from processors import selection as object_selection
from processors.base import ChannelProcessor
from processors.channels import Channel, register_channel
from processors.event_tables import ReconstructionResult
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView, ObjectCollection
from processors.samples.sample import Sample
from processors.selection import EventSelection
from reco import inputs
from reco.observables.definition import Observable, Parity

AXES = (AxisSettings(observable="ht", edges=(0, 300, 500, 1500)),)


class ToySelection(SelectionSettings):
    lepton_pt: float = 25
    b_jets: int = 2


class ToySettings(ChannelSettings):
    selection: ToySelection = ToySelection()
    fit: FitSettings = FitSettings(axes=AXES)


TOY = register_channel(
    Channel(
        name="toy",
        processor_class=f"{__name__}.ToyProcessor",
        settings_class=ToySettings,
        observables={"ht": Observable("ht", "$H_T$ [GeV]", 0, 1500, Parity.EVEN, itemgetter("ht"), "detector")},
        leading_observables=("ht",),
        inputs=replace(inputs.DILEPTON, features=("ht",)),
        higgs_decay="bb",
        default_axes=AXES,
    )
)


class ToyProcessor(ChannelProcessor):
    channel = TOY

    def select_leptons(self, events: EventView, selection: EventSelection) -> ObjectCollection:
        min_pt = self.settings.analysis.selection.lepton_pt
        leptons = object_selection.select_leptons(
            events, ElectronCuts(pt=min_pt), LeptonCuts(pt=min_pt), relative_isolation=False
        )
        leptons = leptons.take_events(selection.rows)
        return leptons.take_events(selection.apply_cut("a lepton", leptons.count_per_event() >= 1))

    def select_objects(self, objects: EventObjects, selection: EventSelection) -> EventObjects:
        cuts = self.settings.analysis.selection
        jets = object_selection.select_jets(objects.jets, cuts.jet)
        return replace(objects, jets=object_selection.remove_overlap(jets, objects.leptons, cuts.separation))

    def reconstruct_events(
        self, objects: EventObjects, sample: Sample, selection: EventSelection, with_truth: bool
    ) -> ReconstructionResult:
        section = self.settings.analysis
        threshold = self.channel.get_b_tag_threshold(self.settings, sample.era)
        b_tag_count = objects.jets.filter(objects.jets["btag"] > threshold).count_per_event()
        passes_b_jets = b_tag_count >= section.selection.b_jets
        is_selected = passes_b_jets & (not self.is_blind(sample))
        selection.apply_cut("selected", is_selected)
        all_events = np.ones(len(objects), bool)
        masks = regions.compute_region_masks(
            section.regions, is_selected, ~passes_b_jets, b_tag_count, objects.met_pt, all_events
        )
        indices = np.flatnonzero(masks.any(axis=0))
        columns = {"ht": objects.jets.sum_per_event("pt")[indices]}
        return ReconstructionResult(indices, masks[:, indices], all_events[indices], columns)
