"""Events under CMS's own correction files, which the tests compare with plain loops over correctionlib."""

from dataclasses import dataclass
from functools import cache

import awkward as ak
import correctionlib
import numpy as np

from configs import settings as settings_files
from configs.metadata import DatasetMetadata
from processors.channels import DILEPTON
from processors.dilepton import DileptonProcessor
from processors.events.event_objects import EventObjects
from processors.events.objects import EventView
from processors.samples.sample import Sample
from processors.selection import EventSelection


@dataclass(frozen=True)
class TableNames:
    """The names in one era's files, written independently of the presets. `jec` and `jer` are format strings."""

    directory: str
    pileup: str
    electron: str
    electron_year: str
    muon_isolation: str
    jec: str
    jer: str
    veto_map: str
    light_b_tag: str
    medium_threshold: float


TABLE_NAMES = {
    "2018": TableNames(
        directory="2018_UL",
        pileup="Collisions18_UltraLegacy_goldenJSON",
        electron="UL-Electron-ID-SF",
        electron_year="2018",
        muon_isolation="NUM_TightRelIso_DEN_TightIDandIPCut",
        jec="Summer19UL18_V5_MC_{}_AK4PFchs",
        jer="Summer19UL18_JRV2_MC_{}_AK4PFchs",
        veto_map="Summer19UL18_V1",
        light_b_tag="deepJet_incl",
        medium_threshold=0.2783,
    ),
    "2022": TableNames(
        directory="2022_Summer22",
        pileup="Collisions2022_355100_357900_eraBCD_GoldenJson",
        electron="Electron-ID-SF",
        electron_year="2022Re-recoBCD",
        muon_isolation="NUM_TightPFIso_DEN_TightID",
        jec="Summer22_22Sep2023_V2_MC_{}_AK4PFPuppi",
        jer="Summer22_22Sep2023_JRV1_MC_{}_AK4PFPuppi",
        veto_map="Summer22_23Sep2023_RunCD_V1",
        light_b_tag="deepJet_light",
        medium_threshold=0.3086,
    ),
}


@cache
def load_correction_set(path):
    return correctionlib.CorrectionSet.from_file(str(path))


def list_object_values(collection, event_index, *fields):
    """Return a tuple of `fields` for each object of one event."""
    is_in_event = collection.event_index == event_index
    return list(zip(*(collection[field][is_in_event].tolist() for field in fields), strict=True))


def build_events(settings, sample, branches):
    arrays = ak.Array(branches)
    branch_mapping = DILEPTON.resolve_branches(settings, sample, "test", arrays.fields)
    return EventView(arrays.__getitem__, len(arrays), branch_mapping, {})


def select_dilepton_objects(processor, events):
    """Return the uncorrected objects of the events that have two leptons."""
    selection = EventSelection(np.ones(len(events)))
    leptons = processor.select_leptons(events, selection)
    return EventObjects.from_events(events, selection.rows, leptons)


class EraEvents:
    """One era's corrections, and the events with two leptons: as `objects`, and as Python dicts in `records`."""

    def __init__(self, shared, year, branches, *assignments, **metadata):
        self.year = year
        self.names = TABLE_NAMES[year]
        self.pog_directory = shared / "public/pog"
        settings = settings_files.load(None, [f"corrections.folder={self.pog_directory}", *assignments])
        sample = Sample.from_unresolved_metadata(DatasetMetadata(year=year, **metadata), settings, default_is_mc=True)
        self.processor = DileptonProcessor(settings)
        self.corrections = self.processor.get_corrections(sample)
        self.objects = select_dilepton_objects(self.processor, build_events(settings, sample, branches))
        self.records = ak.Array(branches)[self.objects.rows].to_list()

    def load_file(self, name):
        return load_correction_set(self.pog_directory / self.names.directory / f"{name}.json.gz")

    def select_jets(self):
        return self.processor.select_objects(self.objects, None).jets
