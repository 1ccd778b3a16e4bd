"""An era's settings for jets, the MET and b tagging. configs/presets/jets.yaml holds the presets' values."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from configs import documents
from configs.documents import Section
from configs.eras.lookups import LookupSettings
from configs.value_types import Fraction
from configs.working_points import B_TAG_ABBREVIATIONS, BTagName


class Tagger(Section):
    """A b-tagging algorithm: the branch of its score, and its thresholds."""

    branch: str
    threshold: float = Field(ge=0, le=1)
    diphoton_threshold: float | None = Field(default=None, ge=0, le=1)
    working_points: tuple[Fraction, ...] | None = Field(default=None, min_length=1, max_length=16)
    """The loose, medium and tight thresholds, which the networks are given; by default, only the b jets' threshold."""
    named_points: dict[BTagName, Fraction] = {}
    """The thresholds that `selection.b_tag` can name. Three `working_points` give `loose`, `medium` and `tight`."""
    prefix: str | None = None
    """The prefix of its corrections' names."""

    def list_named_points(self) -> dict[str, float]:
        """Return the threshold of each working point that has a name."""
        points = sorted(self.working_points or ())
        implied_points = zip(B_TAG_ABBREVIATIONS, points if len(points) == 3 else (), strict=False)
        return dict([*implied_points, *self.named_points.items()])


class BTagSettings(Section):
    """The correctionlib file of the b-tag scale factors, and the names of its corrections and variations."""

    file: str
    heavy: str = "comb"
    light: str = "light"
    shape_sources: tuple[str, ...] = ("hf", "lf", "hfstats1", "hfstats2", "lfstats1", "lfstats2", "cferr1", "cferr2")
    has_shape: bool = True
    """If false, the era uses the working-point scale factors, whatever `corrections.b_tagging` is."""


class JetEnergySettings(Section):
    """The correctionlib files of the jet energy scale and resolution, and the names of their corrections."""

    file: str
    simulation: str | None = None
    data: dict[str, str] = {}
    data_by_run: str | None = None
    """The correction of data whose run period is not in `data`. It must cover the whole era."""
    uncertainty: str | None = None
    regrouped: Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,40}$")] | None = None
    """For `systematics.split_jes`, if `sources` is empty: use CMS's 11 regrouped sources, with this period in the names
    of the uncorrelated ones, as in `Absolute_2018`."""
    sources: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,60}$")], str] = {}
    """For `systematics.split_jes`: the correction of each source, by its name in the nuisance parameter `jes_NAME`.
    Eras that list the same name are correlated."""
    resolution: str | None = None
    resolution_factor: str | None = None
    smearing_file: str = "jer_smear.json.gz"
    rebuild_met: bool = False
    """Rebuild the type-1 MET from the raw MET, in files that have it and the soft jets."""

    def has_scale(self, *, is_mc: bool) -> bool:
        """Return whether a JES correction is named for simulation, or for data."""
        return bool(self.simulation if is_mc else self.data or self.data_by_run)


class PileupJetIdSettings(Section):
    """The pileup jet ID, which jets below 50 GeV must pass, and its scale factor."""

    file: str
    name: str = "PUJetID_eff"
    working_point: Literal["loose", "medium", "tight"] = "loose"
    reversed_bits: bool = False
    """Whether the bits 1, 2 and 4 of `Jet_puId` are loose, medium and tight, as in 2016, and not the reverse."""

    @property
    def loose_bit(self) -> int:
        """The bit of `Jet_puId` for the loose working point."""
        return 1 if self.reversed_bits else 4

    @property
    def bit(self) -> int:
        """The bit of `Jet_puId` for `working_point`."""
        return {"loose": self.loose_bit, "medium": 2, "tight": 4 // self.loose_bit}[self.working_point]


class MetXySettings(Section):
    """The xy correction of the MET."""

    file: str
    epoch: str | None = None
    """The `epoch` input of Run 3's correction `met_xy_corrections`. Without it, the file has Run 2's layout."""
    enabled: bool = True

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that the correction reads, apart from the MET."""
        return ("PV_npvs", "run") if self.epoch is None else ("PV_npvsGood",)


class JetKeys(Section):
    """The keys of an era for jets, the MET and b tagging."""

    taggers: dict[str, Tagger] = Field(min_length=1)
    """The b taggers by name. Each has the `branch`, the `threshold` of a b jet, a `diphoton_threshold` if that
    channel's differs, the `working_points` that the networks are given, further `named_points`, and the `prefix` of its
    corrections."""
    tagger: str = "DeepJet"
    """The entry of `taggers` that is used."""
    met: Literal["MET", "PuppiMET"] = "MET"
    """`MET`, which is `PFMET` in NanoAOD v15, or `PuppiMET`."""
    b_tagging: BTagSettings | None = None
    """The b-tag scale factors: the `file`, the suffixes of the `heavy` and `light` working-point corrections, the
    `shape_sources`, and `has_shape: false` if there are working points only."""
    jet_energy: JetEnergySettings | None = None
    """Jet energy scale and resolution: the `file`, and the corrections for `simulation`, `data` (by run period),
    `data_by_run` (for any other period), `uncertainty`, `resolution` and `resolution_factor`. For
    `systematics.split_jes`, either `sources`, or `regrouped`: the period in the names of CMS's regrouped sources.
    `rebuild_met` rebuilds the type-1 MET from the raw one."""
    jet_veto: LookupSettings | None = None
    """The jet veto map."""
    jet_veto_regions: dict[str, Literal["veto", "exempt"]] = {}
    """Further maps of `jet_veto`, by their `type`: `veto` adds a region to the map, and `exempt` removes it."""
    jet_veto_jets: Literal["tight", "tight_lepton_veto", "tight_without_muons"] = "tight"
    """The jets that are looked up in the map: `tight_lepton_veto` (Run 3); `tight_without_muons`, which also need the
    loose pileup jet ID (Run 2); or `tight`, which overlap no selected lepton or photon."""
    jet_veto_drops: Literal["jets", "events"] = "events"
    """What a jet in a vetoed region rejects: `jets` for that jet alone, or `events` for the whole event."""
    jet_id: LookupSettings | None = None
    """The tight jet ID, with the `name` of the lepton-veto one under `by_id.tight_lepton_veto`. In a file without the
    constituents' multiplicities, such as NanoAOD v12, the stored ID is corrected instead."""
    pileup_jet_id: PileupJetIdSettings | None = None
    """The pileup jet ID: its `working_point`, whether `Jet_puId` has `reversed_bits`, and its scale factor's `file`
    and `name`."""
    met_xy: MetXySettings | None = None
    """The xy correction of the MET: its `file`, the `epoch` in a Run 3 file, and whether it is `enabled`."""
    ecal_filter_runs: tuple[int, int] | None = None
    """The first and last run in which data needs the supplement to `Flag_ecalBadCalibFilter`."""
    unclustered: bool = False
    """Vary the unclustered energy in the MET."""

    @model_validator(mode="after")
    def _check_tagger_name(self) -> Self:
        if self.tagger not in self.taggers:
            raise ValueError(f"unknown tagger '{self.tagger}'; {documents.suggest_name(self.tagger, self.taggers)}")
        return self

    @property
    def chosen_tagger(self) -> Tagger:
        return self.taggers[self.tagger]

    @property
    def jet_veto_pileup_bit(self) -> int | None:
        """The bit of `Jet_puId` that a jet below 50 GeV needs to be looked up in the veto map, if any."""
        if self.pileup_jet_id is None or self.jet_veto_jets != "tight_without_muons":
            return None
        return self.pileup_jet_id.loose_bit

    def list_jet_veto_fields(self) -> list[str]:
        """Return the fields that `jet_veto_jets` needs, apart from the jets' momenta and ID."""
        if self.jet_veto_jets == "tight":
            return []
        fields = ["Jet_chEmEF", "Jet_neEmEF"]
        if self.jet_veto_jets == "tight_lepton_veto":
            return [*fields, "Jet_muEF"]
        return [*fields, "Muon_isPFcand", *(["Jet_puId"] if self.jet_veto_pileup_bit else [])]
