"""Diphoton events in a CMS era, with only the photon corrections on."""

from dataclasses import dataclass
from functools import cache
from typing import get_args

import awkward as ak
import numpy as np

from configs import settings as settings_files
from configs.corrections import CorrectionName
from configs.metadata import DatasetMetadata
from processors.diphoton import DiphotonProcessor
from processors.events.objects import EventView
from processors.samples.sample import Sample
from tests import support
from tools import nanoaod

EVENT_COUNT = 250
PHOTON_CORRECTIONS = ("photon_id", "photon_electron_veto", "photon_energy")


@cache
def read_signal_branches():
    """Return the example's first events with CMS's branches, and a `Photon_superclusterEta` within 0.1 of η."""
    branches = nanoaod.take_events(nanoaod.read_branches([support.EXAMPLE / "tth_aa.root"])[0], slice(EVENT_COUNT))
    cluster_eta = branches["Photon_eta"] + 0.1 * np.sin(100 * branches["Photon_phi"])
    added = {"Photon_superclusterEta": cluster_eta, "Jet_btagUParTAK4B": branches["Jet_btagDeepFlavB"]}
    return nanoaod.add_cms_branches(branches) | added


@dataclass(frozen=True)
class DiphotonChunk:
    processor: DiphotonProcessor
    sample: Sample
    events: EventView

    @classmethod
    def from_branches(cls, branches, *assignments, corrections=(), **metadata):
        """Return a chunk of `branches`, with all corrections off except `corrections`."""
        off = [name for name in get_args(CorrectionName) if name not in corrections]
        processor = DiphotonProcessor(settings_files.load(None, [f"corrections.off=[{', '.join(off)}]", *assignments]))
        sample = Sample.from_unresolved_metadata(DatasetMetadata(**metadata), processor.settings, default_is_mc=True)
        arrays = ak.Array(branches)
        mapping = processor.channel.resolve_branches(processor.settings, sample, "test", arrays.fields)
        return cls(processor, sample, EventView(arrays.__getitem__, len(arrays), mapping, {"filename": "test"}))

    def select_objects(self):
        """Return the nominal selected objects, and the event selection."""
        return next(self.processor.iter_selected_objects(self.events, self.sample, with_shifts=False))[1:]
