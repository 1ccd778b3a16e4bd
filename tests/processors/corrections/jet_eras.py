"""The jet, MET and b-tag corrections of each CMS era, with the names in its files written independently."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import get_args

import awkward as ak
import correctionlib
import numpy as np
import uproot

from configs import settings as settings_files
from configs.corrections import CorrectionName
from configs.metadata import DatasetMetadata
from processors.corrections.applied import SampleCorrections
from processors.corrections.files import CorrectionFiles
from processors.events.event_objects import EventObjects
from processors.events.objects import ObjectCollection
from processors.samples.sample import Sample
from tests.processors.corrections.cms_eras import build_events


@dataclass(frozen=True)
class JetNames:
    """The directory and the tags of one era's files. `data` has the JEC tag of each run period."""

    directory: str
    jec: str
    jer: str
    veto_map: str
    data: dict[str | None, str]
    run: int


def _name_periods(template, *groups):
    return {period: template.format(group) for group in groups for period in group}


JET_NAMES = {
    "2016preVFP": JetNames(
        "2016preVFP_UL",
        "Summer19UL16APV_V7",
        "Summer20UL16APV_JRV3",
        "Summer19UL16_V1",
        _name_periods("Summer19UL16APV_Run{}_V7", "BCD", "EF"),
        276000,
    ),
    "2016postVFP": JetNames(
        "2016postVFP_UL",
        "Summer19UL16_V7",
        "Summer20UL16_JRV3",
        "Summer19UL16_V1",
        _name_periods("Summer19UL16_Run{}_V7", "FGH"),
        281000,
    ),
    "2017": JetNames(
        "2017_UL",
        "Summer19UL17_V5",
        "Summer19UL17_JRV2",
        "Summer19UL17_V1",
        _name_periods("Summer19UL17_Run{}_V5", *"BCDEF"),
        305000,
    ),
    "2018": JetNames(
        "2018_UL",
        "Summer19UL18_V5",
        "Summer19UL18_JRV2",
        "Summer19UL18_V1",
        _name_periods("Summer19UL18_Run{}_V5", *"ABCD"),
        321000,
    ),
    "2022": JetNames(
        "2022_Summer22",
        "Summer22_22Sep2023_V2",
        "Summer22_22Sep2023_JRV1",
        "Summer22_23Sep2023_RunCD_V1",
        _name_periods("Summer22_22Sep2023_Run{}_V2", "CD"),
        356000,
    ),
    "2022EE": JetNames(
        "2022_Summer22EE",
        "Summer22EE_22Sep2023_V2",
        "Summer22EE_22Sep2023_JRV1",
        "Summer22EE_23Sep2023_RunEFG_V1",
        _name_periods("Summer22EE_22Sep2023_Run{}_V2", *"EFG"),
        360393,
    ),
    "2023": JetNames(
        "2023_Summer23",
        "Summer23Prompt23_V1",
        "Summer23Prompt23_RunCv1234_JRV1",
        "Summer23Prompt23_RunC_V1",
        {"Cv3": "Summer23Prompt23_RunCv123_V1", "Cv4": "Summer23Prompt23_RunCv4_V1"},
        368000,
    ),
    "2023BPix": JetNames(
        "2023_Summer23BPix",
        "Summer23BPixPrompt23_V1",
        "Summer23BPixPrompt23_RunD_JRV1",
        "Summer23BPixPrompt23_RunD_V1",
        {"D": "Summer23BPixPrompt23_RunD_V1"},
        370000,
    ),
    "2024": JetNames(
        "2024_Winter24",
        "Winter24Prompt24_V3",
        "Summer23BPixPrompt23_RunD_JRV1",
        "Winter24Prompt2024BCDEFGHI_V1",
        dict.fromkeys(["F", None], "Winter24Prompt24_V3"),
        383000,
    ),
}
RUN_2_ERAS = list(JET_NAMES)[:4]


@lru_cache(maxsize=1)
def _get_files(pog_directory, year):
    """Return the era's files, which parse each file once for consecutive tests of that era."""
    return CorrectionFiles.from_era(pog_directory, settings_files.Settings().eras[year], year)


class _ReferenceTables(dict):
    """correctionlib's evaluators of a file's unmodified corrections. A whole file takes seconds, so each is lazy."""

    def __init__(self, corrections):
        self._corrections = corrections

    def __missing__(self, name):
        correction = self._corrections[name]
        compounds = [correction] if "stack" in correction else []
        components = [self._corrections[level] for level in correction.get("stack", [name])]
        document = {"schema_version": 2, "corrections": components, "compound_corrections": compounds}
        tables = correctionlib.CorrectionSet.from_string(json.dumps(document))
        self[name] = tables.compound[name] if compounds else tables[name]
        return self[name]


@lru_cache(maxsize=2)
def _load_reference_tables(path):
    return _ReferenceTables(CorrectionFiles(path.parent, None).read_corrections(path.name))


@cache
def read_real_branches(shared_directory, file_name):
    """Return the branches of a real NanoAOD file that the jet corrections and the dilepton channel read."""
    fields = "pt|eta|phi|mass|charge|area|rawPt|rawFactor|.*EF|muonSubtr.*|.*Multiplicity|jetId|genJetIdx|btag.*B"
    patterns = [
        f"/^(Jet|GenJet|CorrT1METJet|(Raw)?(Puppi)?MET)_({fields})$/",
        *("Electron_*", "Muon_*", "Flag_goodVertices", "*fixedGridRhoFastjetAll", "run", "event", "genWeight"),
    ]
    with uproot.open(shared_directory / f"public/nanoaod/{file_name}.root") as file:
        return file["Events"].arrays(filter_name=patterns, how=dict)


class JetEvents:
    """Events without selected leptons, and the corrections `enabled` of the era `year`. `records` has them as dicts."""

    def __init__(self, shared_directory, year, branches, enabled, *assignments, files=None, **metadata):
        self.names = JET_NAMES[year]
        self.jet_type = "AK4PFchs" if year in RUN_2_ERAS else "AK4PFPuppi"
        self.pog_directory = shared_directory / "public/pog"
        disabled = ",".join(name for name in get_args(CorrectionName) if name not in enabled.split())
        defaults = [f"corrections.off=[{disabled}]", f"eras.{year}.streams=null", "dilepton.selection.tau.veto=false"]
        self.settings = settings_files.load(None, [*defaults, *assignments]).select_channel("dilepton")
        self.sample = Sample.from_unresolved_metadata(
            DatasetMetadata(year=year, **metadata), self.settings, default_is_mc=True
        )
        self.files = files or _get_files(self.pog_directory, year)
        self.corrections = SampleCorrections(
            self.settings,
            self.sample,
            self.files,
            self.settings.eras[year].chosen_tagger.threshold,
            uses_photons=False,
        )
        # The example's files have one tagger, which stands in for those of all eras.
        branches = {"Jet_btagUParTAK4B": branches["Jet_btagDeepFlavB"]} | branches
        events = build_events(self.settings, self.sample, branches)
        self.objects = EventObjects.from_events(
            events, np.arange(len(events)), ObjectCollection.create_empty(len(events))
        )
        self._branches = branches

    @property
    def records(self):
        return ak.Array(self._branches).to_list()

    def load_file(self, name):
        return _load_reference_tables(self.pog_directory / self.names.directory / f"{name}.json.gz")

    def correct_objects(self):
        """Return the corrected objects by shift."""
        return self.corrections.correct_objects(self.objects, True, Counter())


def evaluate_by_name(correction, **values):
    """Evaluate a correctionlib correction, with its inputs taken from `values` by name."""
    return correction.evaluate(*(values[variable.name] for variable in correction.inputs))
