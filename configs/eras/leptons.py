"""An era's settings for leptons and their triggers. configs/presets/leptons.yaml holds the presets' values."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from configs.documents import Section
from configs.eras.lookups import LookupSettings


class PrimaryDataset(Section):
    """A primary dataset of collision data, with its triggers and the lepton flavour that fires them."""

    triggers: tuple[str, ...] = Field(min_length=1)
    aliases: tuple[str, ...] = ()
    lepton: Literal["electron", "muon"] | None = None
    supersedes: tuple[str, ...] = ()
    """The streams that it replaced during the era. They have other runs, so it shares no event with them."""


class TriggerPath(Section):
    """The leptons that a dilepton trigger path needs, and the runs in which a path is used."""

    pair: Literal["ee", "emu", "mumu"] | None = None
    runs: tuple[PositiveInt, PositiveInt] | None = None

    @model_validator(mode="after")
    def _check_run_order(self) -> Self:
        if self.runs and self.runs[0] > self.runs[1]:
            raise ValueError(f"runs must be [first, last], not {list(self.runs)}")
        return self


class ElectronEnergySettings(Section):
    """The correctionlib file of the electrons' ET-dependent `scale` and `smearing`, and these corrections' names."""

    file: str
    scale: str
    smearing: str


class MuonMomentumSettings(Section):
    """The file of the muon momentum corrections: Rochester's text format, or correctionlib's `muon_scalesmearing`."""

    file: str
    required: bool = False
    """Refuse to run without the file, in place of omitting the correction."""

    @property
    def is_rochester(self) -> bool:
        """Whether the file is in Rochester's format."""
        return self.file.lower().endswith(".txt")

    @property
    def shift_sources(self) -> tuple[str, ...]:
        """The systematic sources. Rochester's one uncertainty covers the scale and the resolution."""
        return ("muon_scale",) if self.is_rochester else ("muon_scale", "muon_resolution")

    def list_fields(self, *, is_mc: bool) -> list[str]:
        """Return the fields that the correction reads beside the muons' momenta and charges."""
        if not is_mc:
            return []
        return [
            "Muon_nTrackerLayers",
            *(["Muon_genPartIdx", "GenPart_pt"] if self.is_rochester else ["luminosityBlock"]),
        ]


class LeptonKeys(Section):
    """The keys of an era for electrons, muons and their triggers."""

    streams: dict[str, PrimaryDataset] = {}
    """Primary datasets, each with its `triggers`, `aliases`, the `lepton` that fires its single-lepton paths, and
    the streams that it `supersedes`. An event belongs to the first whose trigger fired."""
    trigger_paths: dict[str, TriggerPath] = {}
    """By trigger path, the `pair` of a dilepton path (`ee`, `emu` or `mumu`), and the first and last of the `runs` in
    which the path is used."""
    trigger_periods: dict[PositiveInt, PositiveFloat] = {}
    """The luminosity of each period with its own trigger paths, by a run in it. A simulated event takes the paths of
    one period, drawn by luminosity. Without periods, it takes all paths."""
    electron_reco: tuple[LookupSettings, ...] = ()
    """Electron reconstruction scale factors: lookups, which are multiplied."""
    electron_id: tuple[LookupSettings, ...] = ()
    """Electron identification scale factors: lookups, which are multiplied."""
    electron_energy: ElectronEnergySettings | None = None
    """Electron energy corrections: the `file`, with the corrections `scale` and `smearing`."""
    muon_momentum: MuonMomentumSettings | None = None
    """Muon momentum corrections: the `file`, which is Rochester's if it ends in `.txt`. If a file without a directory
    is not found, the run continues without these corrections and reports that."""
    muon_reco: tuple[LookupSettings, ...] = ()
    """Muon reconstruction scale factors: lookups, which are multiplied. Their first pT bin applies to softer muons."""
    muon_id: tuple[LookupSettings, ...] = ()
    """Muon identification scale factors: lookups, which are multiplied."""
    muon_iso: tuple[LookupSettings, ...] = ()
    """Muon isolation scale factors: lookups, which are multiplied. In `by_id`, a key such as `medium_loose_iso` is
    for the loose `pf_isolation`."""
    electron_trigger: LookupSettings | None = None
    """The single-electron trigger scale factor."""
    muon_trigger: LookupSettings | None = None
    """The single-muon trigger scale factor."""
    trigger_plateaus: dict[Literal["electron", "muon"], float] = {}
    """The pT, in GeV, above which an `electron` or a `muon` can fire its trigger."""
    dilepton_plateaus: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 0)
    """The pT, in GeV, above which the leading and the subleading lepton can fire a dilepton trigger."""
    trigger_efficiency: float = Field(default=0.85, gt=0, lt=1)
    """The MC trigger efficiency of one lepton on its plateau. That of a dilepton path is its square."""

    @model_validator(mode="after")
    def _check_superseded_order(self) -> Self:
        # A stream between them would give up events to the first, and take events from the others.
        names = list(self.streams)
        for index, (name, stream) in enumerate(self.streams.items()):
            superseded = set(stream.supersedes) & set(names)
            if set(names[index + 1 : index + 1 + len(superseded)]) != superseded:
                raise ValueError(f"in 'streams', list {', '.join(sorted(superseded))} directly after {name}")
        return self
