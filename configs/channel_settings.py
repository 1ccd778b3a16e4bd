"""The settings that every channel has. Each channel's section extends `ChannelSettings`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from configs.additions import BranchName, UserObservable, UserScaleFactor
from configs.cuts import Condition, Cuts
from configs.documents import Section, suggest_name
from configs.eras import Era, Tagger
from configs.errors import UserError
from configs.object_cuts import JetCuts
from configs.statistics import AxisSettings, FitSettings
from configs.value_types import Interval, Name
from configs.working_points import ELECTRON_LEVELS, PHOTON_LEVELS, BTagPoint

MAIN_REGION = "signal"
# The category of the signal region's events that are in none of the user's categories.
UNCATEGORISED = "uncategorised"
# An event's regions are the bits of a 64-bit integer.
_MAX_REGIONS = 60
# histograms.root has directories of these names beside those of the regions.
_RESERVED_REGION_NAMES = (MAIN_REGION, UNCATEGORISED, "even", "odd", "int", "vector", "even_vector", "odd_vector")
# Quantiles of the learned CP-oddness. The rare, most CP-odd events are the most sensitive, so their bins are finest.
ODDNESS_QUANTILES = (0.15, 0.3, 0.5, 0.7, 0.85, 0.95)


def _check_region_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in _RESERVED_REGION_NAMES:
        reserved_names = ", ".join(_RESERVED_REGION_NAMES)
        raise ValueError(f"a region's name is made of letters, digits and _, and is none of {reserved_names}")
    return name


RegionName = Annotated[str, AfterValidator(_check_region_name)]
JetCount = Annotated[int, Field(ge=0, le=10**9)]


class RegionSettings(Section):
    """A control region, an additional signal region or, if it has only `cuts`, a category of the signal region."""

    b_jets: tuple[JetCount, JetCount] | None = None
    """Minimum and maximum number of b jets; by default, as in the selection. If the reconstruction needs more, it takes
    the other jets with the highest b-tag scores."""
    met: Interval | None = None
    """MET range, in GeV; by default, that of the selection."""
    cuts: Cuts = {}
    """Further cuts, written as the channel's `cuts` are."""
    invert: tuple[str, ...] = ()
    """The names of the channel's `cuts` that its events must fail."""
    ignore: tuple[str, ...] = ()
    """The names of the channel's `cuts` that don't apply to it."""
    signal: bool | None = None
    """Whether it is a signal region, in which collision data is blinded. By default, only a category is."""
    axes: tuple[AxisSettings, ...] | None = Field(default=None, min_length=1, max_length=5)
    """Its binning in the fit; by default, `fit.axes`."""

    @model_validator(mode="after")
    def _check_definition(self) -> Self:
        if self.b_jets and self.b_jets[0] > self.b_jets[1]:
            raise ValueError(f"b_jets must be [minimum, maximum], not {list(self.b_jets)}")
        if self.is_category and not self.cuts:
            raise ValueError("give at least one of b_jets, met, cuts, invert and ignore")
        if self.is_category and self.signal is False:
            raise ValueError(
                "a region with only 'cuts' is a part of the signal region, so it can't have signal: false. For a "
                "control region, add a veto to the channel's cuts, and name it in this region's 'invert'"
            )
        if repeated_names := set(self.invert) & set(self.ignore):
            raise ValueError(f"'{min(repeated_names)}' is in both 'invert' and 'ignore'; remove one")
        return self

    @property
    def has_selection(self) -> bool:
        """Whether its cuts on b jets or MET differ from the signal region's."""
        return self.b_jets is not None or self.met is not None

    @property
    def relaxes_cuts(self) -> bool:
        """Whether it takes events that fail one of the channel's `cuts`."""
        return bool(self.invert or self.ignore)

    @property
    def is_category(self) -> bool:
        """Whether it is a part of the signal region."""
        return not (self.has_selection or self.relaxes_cuts)


class SelectionSettings(Section):
    """The cuts that every channel's selection has."""

    jet: JetCuts = JetCuts()
    separation: NonNegativeFloat = 0.4
    """Overlap removal: lower limit on ΔR between a jet or tau and each selected lepton or photon."""
    b_tag: BTagPoint | None = None
    """Lower limit on a b jet's b-tag score, or the name of a working point of each era's tagger, such as `tight`; by
    default, that tagger's `threshold`."""
    trigger_plateau: bool = False
    """Require leptons on the plateau of a trigger path that the event fired."""

    def list_id_points(self) -> dict[str, str]:
        """Return the name of the ID working point of the channel's `electron`, `muon` and `photon`."""
        levels = {"electron": ELECTRON_LEVELS, "muon": (), "photon": PHOTON_LEVELS}
        points = {kind: cuts.id for kind, cuts in self if kind in levels and hasattr(cuts, "id")}
        return {kind: levels[kind][point] if isinstance(point, int) else point for kind, point in points.items()}


class ReconstructionSettings(Section):
    """The mass constraints of the top quarks' reconstruction."""

    m_top: float = Field(default=172.5, gt=0, le=10_000)
    """Top-quark mass, in GeV."""
    m_w: PositiveFloat = 80.4
    """W-boson mass, in GeV."""

    @model_validator(mode="after")
    def _check_mass_order(self) -> Self:
        if self.m_top <= self.m_w:
            raise ValueError(f"m_top must be above m_w, but they are {self.m_top:g} and {self.m_w:g}")
        return self


class ChannelSettings(Section):
    """The base of a channel's section of the settings.

    A subclass must give `fit` a default. It may replace `selection` and `reconstruction` by subclasses of their
    types, and add fields that have defaults.
    """

    columns: tuple[BranchName, ...] = ()
    """Branches with one value for each event, and `gen_` columns, to store even if no formula reads them."""
    observables: dict[Name, UserObservable] = {}
    """User-defined observables, by name."""
    cuts: Cuts = {}
    """Cuts that hold in every region: by name, a formula such as `m_ll > 20`; or by column, its range."""
    factors: dict[Name, UserScaleFactor] = {}
    """User-defined scale factors on the MC event weights, with their systematic uncertainties, by name."""
    regions: dict[RegionName, RegionSettings] = Field(default={}, max_length=_MAX_REGIONS)
    """Control regions, additional signal regions and categories of the signal region, by name. An event goes to the
    first whose cuts it passes."""
    selection: SelectionSettings = SelectionSettings()
    reconstruction: ReconstructionSettings = ReconstructionSettings()
    models: tuple[str, ...] = ()
    """The entries of `networks` that are trained and applied."""
    fit: FitSettings

    @model_validator(mode="after")
    def _check_relaxed_cuts(self) -> Self:
        for region_name, region in self.regions.items():
            for name in (*region.invert, *region.ignore):
                if name not in self.cuts and name not in self.get_selection_formulas():
                    hint = suggest_name(name, self.cuts) if self.cuts else "it is empty"
                    raise ValueError(f"region '{region_name}' relaxes '{name}', which is not in 'cuts'; {hint}")
        return self

    def get_selection_formulas(self) -> dict[str, str | None]:
        """Return the formula, or None if it is off, of each key of `selection` that acts as an entry of `cuts`."""
        return {}

    def _list_common_cuts(self) -> dict[str, tuple[float, float] | str]:
        """Return the cuts of `get_selection_formulas` and then `cuts`, which replace those of the same name."""
        formulas = self.get_selection_formulas().items()
        return {name: formula for name, formula in formulas if formula and name not in self.cuts} | self.cuts

    def check_inverted_cuts(self, channel: str, era_name: str) -> None:
        """Raise UserError if a region inverts a cut of `selection` that is off in the era `era_name`."""
        for region_name, region in self.regions.items():
            if missing_names := [name for name in region.invert if name not in self._list_common_cuts()]:
                raise UserError(
                    f"{channel}.regions.{region_name} inverts '{missing_names[0]}', which is off in era '{era_name}'. "
                    f"Set {channel}.selection.{missing_names[0]}, or add that cut to {channel}.cuts."
                )

    @property
    def has_categories(self) -> bool:
        """Whether the signal region is divided into categories."""
        return any(region.is_category for region in self.regions.values())

    def list_region_names(self) -> list[str]:
        """Return the signal region, the user's regions and, if there are categories, the one for the other events."""
        return [MAIN_REGION, *self.regions, *([UNCATEGORISED] if self.has_categories else [])]

    def is_category(self, region: str) -> bool:
        """Return whether the region of this name is a category of the signal region."""
        return region == UNCATEGORISED or (region != MAIN_REGION and self.regions[region].is_category)

    def is_signal_region(self, region: str) -> bool:
        """Return whether collision data is blinded, by default, in the region of this name."""
        return region == MAIN_REGION or self.is_category(region) or bool(self.regions[region].signal)

    def list_conditions(self, region: str) -> list[Condition]:
        """Return the cuts of the region of this name. Those of a category are the ones beyond the signal region's."""
        if region == UNCATEGORISED:
            return []
        common = {name: Condition.from_cut("cuts", name, cut) for name, cut in self._list_common_cuts().items()}
        if region == MAIN_REGION:
            return list(common.values())
        definition = self.regions[region]
        inherited = [
            replace(condition, is_inverted=name in definition.invert)
            for name, condition in common.items()
            if name not in definition.ignore and not definition.is_category
        ]
        return inherited + [Condition.from_cut(f"regions.{region}.cuts", *item) for item in definition.cuts.items()]

    def list_all_conditions(self) -> list[Condition]:
        """Return each cut of the channel and of its regions once, as it is written."""
        conditions = [condition for name in self.list_region_names() for condition in self.list_conditions(name)]
        return [condition for condition in dict.fromkeys(conditions) if not condition.is_inverted]

    def adapt_era(self, era: Era) -> Era:
        """Return `era` with the `streams` and the trigger scale factors that this channel uses."""
        return era

    def get_tagger_threshold(self, tagger: Tagger) -> float:
        """Return the b-tag threshold of `tagger` that applies if `selection.b_tag` is not set."""
        return tagger.threshold

    def get_max_b_jet_eta(self) -> float:
        """Return the upper limit on a b jet's |η|."""
        return self.selection.jet.eta

    def get_blind_window(self) -> tuple[float, float] | None:
        """Return the `m_higgs` range in which collision data is blinded, or None for the whole signal region."""
        return None

    def get_calibration_path(self) -> Path | None:
        """Return the user's calibration file for the reconstruction, if there is one."""
        return None
