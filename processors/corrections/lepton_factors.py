"""The scale factors of the lepton triggers and of the muon reconstruction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from configs import eras
from processors import triggers
from processors.corrections import factors
from processors.corrections.counts import record_count
from processors.corrections.lookup import CorrectionFiles, CorrectionTable, normalise_input_name
from processors.events.event_objects import EventObjects
from processors.samples.sample import Sample
from processors.selection import ELECTRON, MUON
from reco.arrays import Floats


@dataclass(frozen=True)
class MuonRecoFactor(factors.ObjectFactor):
    """The muon reconstruction factor. CMS measures it above 40 GeV, and its first pT bin applies to softer muons."""

    @override
    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        ranges = [item for table in self.tables for item in table.ranges.covered.items()]
        min_pt = min((low for name, (low, _) in ranges if normalise_input_name(name) == "pt"), default=0.0)
        leptons = objects.leptons.with_fields(pt=np.maximum(objects.leptons["pt"].astype(np.float64), min_pt))
        return super().evaluate(replace(objects, leptons=leptons), diagnostic_counts, with_variations=with_variations)


@dataclass(frozen=True)
class TriggerFactor:
    """The scale factor of an OR of triggers, (1 − Π(1 − ε·SF)) / (1 − Π(1 − ε)).

    The products have a term for each lepton on the plateau of a single-lepton path, and one for a pair on the plateau
    of a dilepton path. That term has the efficiency ε² and SF = 1.

    Attributes:
        tables: The single-lepton scale factors SF, by lepton flavour. A flavour without a table has SF = 1.
        legs: The legs of the paths in use.
        era: Gives the plateaus, and the efficiency ε in simulation.
    """

    tables: Mapping[int, CorrectionTable]
    legs: tuple[triggers.Legs, ...]
    era: eras.Era

    @classmethod
    def load(cls, files: CorrectionFiles, era: eras.Era, sample: Sample) -> TriggerFactor:
        """Load the factor for the paths of the sample's streams."""
        specs = {ELECTRON: era.electron_trigger, MUON: era.muon_trigger}
        tables = {flavour: CorrectionTable.load(files, spec) for flavour, spec in specs.items() if spec}
        legs = {legs for _, legs in triggers.iter_path_legs(era, sample.streams) if legs}
        # If no stream names its `lepton`, a flavour with a table or a plateau is taken to have a path.
        named_leptons = {stream.lepton for stream in era.streams.values()}
        for lepton, flavour in triggers.FLAVOURS.items():
            if lepton not in named_leptons and (flavour in tables or lepton in era.trigger_plateaus):
                legs.add((flavour,))
        return cls(tables, tuple(sorted(legs)), era)

    def _compute_lepton_inefficiencies(
        self, flavour: int, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool
    ) -> tuple[Floats, Floats]:
        """Return the probability that no lepton of `flavour` fires its path: in data (1 or 3, N), and in simulation."""
        efficiency = self.era.trigger_efficiency
        plateau_pt = triggers.get_plateau_pt(self.era, flavour)
        leptons = objects.leptons.filter(
            (objects.leptons["flavour"] == flavour) & (objects.leptons["pt"] >= plateau_pt)
        )
        lepton_factors = np.ones((1, len(leptons)))
        if flavour in self.tables:
            lepton_factors = factors.evaluate_table(
                "trigger",
                self.tables[flavour],
                factors.build_cluster_inputs(leptons),
                diagnostic_counts,
                object_count=len(leptons),
                with_variations=with_variations,
            )
        in_data = factors.multiply_per_event(leptons, 1.0 - np.minimum(efficiency * lepton_factors, 1.0))
        return in_data, (1.0 - efficiency) ** leptons.count_per_event()

    def evaluate(self, objects: EventObjects, diagnostic_counts: Counter[str], *, with_variations: bool) -> Floats:
        data_inefficiency = np.ones((3 if with_variations else 1, len(objects)))
        mc_inefficiency = np.ones(len(objects))
        for legs in self.legs:
            if len(legs) == 1:
                in_data, in_mc = self._compute_lepton_inefficiencies(
                    legs[0], objects, diagnostic_counts, with_variations=with_variations
                )
            else:
                is_on_plateau = triggers.find_plateau_events(objects.leptons, legs, self.era)
                in_data = in_mc = 1.0 - is_on_plateau * self.era.trigger_efficiency**2
            data_inefficiency *= in_data
            mc_inefficiency *= in_mc
        record_count(diagnostic_counts, "trigger: no lepton on a plateau, factor 1", mc_inefficiency == 1)
        return np.divide(
            1.0 - data_inefficiency,
            1.0 - mc_inefficiency,
            out=np.ones_like(data_inefficiency),
            where=mc_inefficiency < 1,
        )
