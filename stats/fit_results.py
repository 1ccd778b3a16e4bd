"""The results of a fit as typed records, and their conversion to and from `fit.json`.

Angles are in degrees. A mapping by confidence level has the keys 68 and 95. Fitted values are rounded to seven
significant digits, so a record equals the one that is read back from its file. The field `fixed_parameters` (`held`
in JSON) says in words what a result assumes. This module imports no fitting code.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    computed_field,
    model_serializer,
    model_validator,
)

from configs.statistics import UncertaintySettings
from stats.diagnostic_records import Diagnostic, convert_notes
from tthcp.storage.json_format import JsonRecord

type ScanMode = Literal["kappa_fixed", "kappa_profiled", "shapes_only"]
type DataKind = Literal["expected", "observed"]

# In JSON, a scan's keys stand in the object that contains the scan, with these suffixes.
_KEY_SUFFIXES = {"kappa_fixed": "", "kappa_profiled": "_kappa_profiled", "shapes_only": "_shapes_only"}
_LEVELS = (68, 95)


def _round_to_seven_digits(value: float) -> float:
    return float(f"{value:.7g}") + 0.0  # the sum turns −0.0 into 0.0


def _is_none(value: object) -> bool:
    return value is None


Rounded = Annotated[float, AfterValidator(_round_to_seven_digits)]
Interval = tuple[Rounded, Rounded]
RangesByLevel = dict[int, list[Interval]]


def _get_outer_ends(ranges: RangesByLevel) -> dict[int, Interval]:
    """Return the lowest and the highest allowed value at each confidence level."""
    return {level: (pieces[0][0], pieces[-1][1]) for level, pieces in ranges.items()}


def _convert_to_ranges(intervals: Mapping[Any, Any]) -> dict[Any, list[Any]]:
    """Return each interval as a single range. Files of the first release have only the outer ends of some results."""
    return {level: [interval] for level, interval in intervals.items()}


class _FitRecord(JsonRecord):
    """A part of `fit.json`."""

    # A non-finite value must reach `encode_json`, which refuses it. By default pydantic would write null.
    model_config = ConfigDict(ser_json_inf_nan="constants")


class _ConditionalRecord(_FitRecord):
    """A result that states in words which parameters it holds fixed."""

    fixed_parameters: Annotated[str, Field(alias="held")]


class HypothesisTest(_ConditionalRecord):
    """The likelihood-ratio test of one hypothesis."""

    q: Rounded
    p_value: Rounded
    significance: Rounded
    is_bound: bool = False
    """Whether no toy was as extreme as the data. Then `p_value` is an upper bound, and `significance` a lower one."""


class DiscoveryTest(_ConditionalRecord):
    """The one-sided test of tt̄H against no tt̄H. `strength` is the best-fit signal strength."""

    strength: Rounded
    q: Rounded
    p_value: Rounded
    significance: Rounded
    is_bound: bool = False


class GoodnessOfFit(_ConditionalRecord):
    """The deviance of the best fit from the saturated model, and its p-value from toys."""

    deviance: Rounded
    bin_count: Annotated[int, Field(alias="bins")]
    toy_count: Annotated[int, Field(alias="toys")]
    p_value: Rounded


class AngleIntervals(_FitRecord):
    """The confidence sets of α."""

    ranges: RangesByLevel
    """The disjoint allowed ranges, in ascending order."""

    @property
    def intervals(self) -> dict[int, Interval]:
        """The lowest and the highest allowed angle, by confidence level."""
        return _get_outer_ends(self.ranges)

    @model_validator(mode="before")
    @classmethod
    def _read_json_keys(cls, document: Any) -> Any:
        if not isinstance(document, Mapping) or "alpha_95_deg" not in document:
            return document
        ranges = {
            level: document.get(f"alpha_{level}_ranges_deg", [document.get(f"alpha_{level}_deg")]) for level in _LEVELS
        }
        return {"ranges": ranges}

    def _encode_intervals(self) -> dict[str, Any]:
        intervals = {f"alpha_{level}_deg": interval for level, interval in self.intervals.items()}
        return intervals | {f"alpha_{level}_ranges_deg": ranges for level, ranges in self.ranges.items()}

    @model_serializer(mode="wrap")
    def _write_json_keys(self, _handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return self._encode_intervals()


class ScanResult(AngleIntervals):
    """A scan of q = −2 Δln L in α, with the confidence sets and the test of α = 90° that follow from it."""

    fixed_parameters: str
    alpha_deg: list[Rounded]
    q: list[Rounded]
    thresholds: dict[int, list[Rounded]]
    """The critical value of q at each angle, by confidence level."""
    best_deg: Rounded
    wilks_ranges: RangesByLevel | None = None
    """The allowed ranges at Wilks' critical values. A scan from toys has none."""
    pure_cp_odd: HypothesisTest | None = None
    """The two-sided test of α = 90°. The scans of a combination's single channels have none."""

    @property
    def wilks_intervals(self) -> dict[int, Interval] | None:
        """The outer ends of `wilks_ranges`."""
        return None if self.wilks_ranges is None else _get_outer_ends(self.wilks_ranges)

    @model_validator(mode="before")
    @classmethod
    def _read_json_keys(cls, document: Any) -> Any:
        if not isinstance(document, Mapping) or not isinstance(scan := document.get("scan"), Mapping):
            return document
        wilks_ranges = scan.get("wilks_allowed_deg")
        if wilks_ranges is None and isinstance(scan.get("wilks_deg"), Mapping):
            wilks_ranges = _convert_to_ranges(scan["wilks_deg"])
        return {
            **scan,
            "fixed_parameters": scan.get("held"),
            "ranges": scan.get("allowed_deg"),
            "wilks_ranges": wilks_ranges,
            "pure_cp_odd": document.get("pure_cp_odd"),
        }

    @model_serializer(mode="wrap")
    def _write_json_keys(self, _handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        scan = {
            "held": self.fixed_parameters,
            "alpha_deg": self.alpha_deg,
            "q": self.q,
            "thresholds": self.thresholds,
            "allowed_deg": self.ranges,
            "best_deg": self.best_deg,
        }
        if self.wilks_ranges is not None:
            scan |= {"wilks_deg": self.wilks_intervals, "wilks_allowed_deg": self.wilks_ranges}
        document = self._encode_intervals() | {"scan": scan}
        if self.pure_cp_odd is not None:
            document["pure_cp_odd"] = self.pure_cp_odd.to_document()
        return document


class _SuffixedRecord(_FitRecord):
    """A record with a field for each treatment of κ, whose JSON keys are told apart by `_KEY_SUFFIXES`."""

    @model_validator(mode="before")
    @classmethod
    def _group_suffixed_keys(cls, document: Any) -> Any:
        if not isinstance(document, Mapping) or "kappa_fixed" in document:
            return document
        groups = {
            mode: {key.removesuffix(suffix): value for key, value in document.items() if key.endswith(suffix)}
            for mode, suffix in _KEY_SUFFIXES.items()
        }
        return {**document, **groups}

    @model_serializer(mode="wrap")
    def _flatten_groups(self, handler: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document: dict[str, Any] = {}
        for name, value in handler(self).items():
            if name in _KEY_SUFFIXES:
                document |= {key + _KEY_SUFFIXES[name]: entry for key, entry in value.items()}
            else:
                document[name] = value
        return document


class ScanSet(_SuffixedRecord):
    """The scans of one set of data, for each treatment of the signal's rate."""

    kappa_fixed: ScanResult
    """With κ = 1."""
    kappa_profiled: ScanResult
    """With κ profiled."""
    shapes_only: ScanResult
    """With κ = 1 and a free signal rate for each Higgs decay."""

    @property
    def scans(self) -> dict[ScanMode, ScanResult]:
        """The three scans, by field name."""
        return {"kappa_fixed": self.kappa_fixed, "kappa_profiled": self.kappa_profiled, "shapes_only": self.shapes_only}


class ToyScanSet(ScanSet):
    """The scans with critical values from toys."""

    toys_per_angle: int
    seed: int


class ContourLine(_FitRecord):
    """One connected part of a contour in the (κ, α) plane."""

    kappa: list[Rounded]
    alpha_deg: list[Rounded]


class CouplingResults(_ConditionalRecord):
    """The couplings in each parametrisation of `stats.contours`, each with the other coupling profiled."""

    method: str
    best: dict[str, Rounded]
    ranges: dict[str, RangesByLevel]
    contours: dict[int, list[ContourLine]]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def intervals(self) -> dict[str, dict[int, Interval]]:
        """The outer ends of `ranges`."""
        return {name: _get_outer_ends(ranges) for name, ranges in self.ranges.items()}

    @model_validator(mode="before")
    @classmethod
    def _add_missing_ranges(cls, document: Any) -> Any:
        if not isinstance(document, Mapping) or "ranges" in document or "intervals" not in document:
            return document
        ranges = {name: _convert_to_ranges(intervals) for name, intervals in document["intervals"].items()}
        return {**document, "ranges": ranges}


class AsymmetryResult(_FitRecord):
    """The asymmetry Σ w n / Σ |w| n between mirror bins."""

    value: Rounded | None
    """That of the data. It is None without data, or if the test is not `valid`."""
    error: Rounded
    expected: Rounded
    """The value at κ = 1 and α = 45°."""
    of_signal: Rounded
    """The expected value for the signal alone."""
    of_signal_error: Rounded
    """The MC statistical uncertainty of `of_signal`."""
    valid: bool
    """Whether the Standard Model's simulation is symmetric, as the test assumes."""


class AsymmetryResults(_ConditionalRecord):
    """The asymmetry of each CP-odd observable, and the weighted one of all mirror bins."""

    observables: dict[str, AsymmetryResult]
    all_bins: AsymmetryResult | None


class NuisanceImpact(_FitRecord):
    """A nuisance parameter's post-fit value and its effect on α, at κ = 1. A constrained one is 0 ± 1 pre-fit."""

    value: Rounded
    error: Rounded
    alpha_shift_deg: tuple[Rounded, Rounded]
    """The change of the best-fit |α| with the parameter fixed at `value + error`, and at `value − error`."""
    limit_if_known_deg: Rounded
    """The upper end of the 95% interval with the parameter fixed at `value`."""
    free: bool
    """Whether the parameter has no constraint."""
    refitted: bool = True
    """Whether the two effects on α come from fits with the parameter fixed, or from a Gaussian approximation."""


class ImpactResults(_ConditionalRecord):
    """The impacts by nuisance parameter, the most limiting first."""

    nuisances: dict[str, NuisanceImpact]


class BinYields(_FitRecord):
    """Each process's yield in each bin, and the uncertainty of their sum."""

    processes: dict[str, list[Rounded]]
    error: list[Rounded]


class YieldResults(_ConditionalRecord):
    """The fitted counts, and the yields before and after the fit at κ = 1."""

    data: list[Rounded]
    prefit: Annotated[BinYields, Field(alias="before")]
    postfit: Annotated[BinYields, Field(alias="after")]


class DataResults(ScanSet):
    """All results for one set of data: the Standard Model's Asimov data, or the collision data."""

    data: str
    method: str
    couplings: CouplingResults
    discovery: Annotated[DiscoveryTest, Field(alias="tth")]
    asymmetries: AsymmetryResults
    impacts: ImpactResults
    yields: YieldResults
    goodness_of_fit: GoodnessOfFit | None = Field(default=None, exclude_if=_is_none)
    toys: ToyScanSet | None = Field(default=None, exclude_if=_is_none)


class ReachPoint(_SuffixedRecord):
    """The expected confidence sets at one integrated luminosity."""

    luminosity_fb: int | Rounded
    kappa_fixed: AngleIntervals
    kappa_profiled: AngleIntervals


class ReachResults(_ConditionalRecord):
    """The expected confidence sets, in ascending order of luminosity."""

    points: list[ReachPoint]


class UncertaintyBreakdown(_ConditionalRecord):
    """The expected confidence sets without the MC statistical uncertainty, and without any nuisance parameter."""

    without_simulation_statistics: AngleIntervals
    statistics_only: AngleIntervals


class AxisEdges(_FitRecord):
    """The inner edges of one axis: one row, or a row for each cell of the axes before it."""

    observable: str
    inner_edges: list[list[float]]


class ChannelBinning(_FitRecord):
    """The axes of one channel of the likelihood, and the bin that each cell was merged into."""

    axes: list[AxisEdges]
    bin_of_each_cell: list[int]


class TemplateRecord(_FitRecord):
    """A process's nominal template, unrounded. `stats.templates.Template` describes the arrays."""

    terms: tuple[str, ...]
    decay: str | None
    """The Higgs decay whose branching ratio depends on the couplings, if any does."""
    values: list[list[float]]
    covariance: list[list[list[float]]]


class ChannelScans(_FitRecord):
    """The scans of one channel of a combination, fitted alone."""

    expected: ScanSet
    observed: ScanSet | None = Field(default=None, exclude_if=_is_none)


class FitResult(_FitRecord):
    """All results of a fit, which `fit.json` stores. The manual's page on statistics describes the JSON keys.

    For example, `result.expected.kappa_fixed.intervals[95]` is the expected 95% interval on α at κ = 1.
    """

    tthcp: str
    """The version that wrote it."""
    luminosity_fb: int | Rounded
    energies_tev: list[float] | None = Field(default=None, exclude_if=_is_none)
    """The distinct √s of the eras, if each has an `energy`."""
    caveat: str
    """A warning on the statistical method that every output must show. It is usually empty."""
    expected: DataResults
    """The results for the Standard Model's Asimov data."""
    observed: DataResults | None = Field(default=None, exclude_if=_is_none)
    """The results for collision data, if every channel of the likelihood has unblinded data."""
    reach: ReachResults
    breakdown: UncertaintyBreakdown
    largest_angle_deg: float
    """α runs from minus this angle to this angle."""
    nuisances: list[str]
    channel_bins: dict[str, int]
    """The number of bins of each channel of the likelihood, in order."""
    binning: dict[str, ChannelBinning]
    channels_with_data: list[str]
    data: dict[str, list[float]]
    """The unblinded collision data, by channel of the likelihood."""
    templates: dict[str, TemplateRecord]
    uncertainties: UncertaintySettings | None = Field(default=None, exclude_if=_is_none)
    """The settings of the rate uncertainties. Only the `fit` stage's result for one channel has them."""
    channels: dict[str, ChannelScans] | None = Field(default=None, exclude_if=_is_none)
    """For a combination, each channel's scans."""
    fingerprint: str | None = Field(default=None, exclude_if=_is_none)
    """The cache key of the `fit` stage. A library call's result has none."""
    diagnostics: tuple[Diagnostic, ...]
    """The warnings, and then the notes."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        """The text of the warnings among `diagnostics`."""
        return [diagnostic.format_text() for diagnostic in self.diagnostics if diagnostic.is_warning]

    @property
    def results_by_kind(self) -> dict[DataKind, DataResults]:
        """`expected`, and then `observed` if there is one."""
        if self.observed is None:
            return {"expected": self.expected}
        return {"expected": self.expected, "observed": self.observed}

    @model_validator(mode="before")
    @classmethod
    def _add_missing_diagnostics(cls, document: Any) -> Any:
        """Convert the `notes` of a file of the first release, which has no `diagnostics`."""
        if not isinstance(document, Mapping) or "diagnostics" in document:
            return document
        return {**document, "diagnostics": convert_notes(document.get("notes", ()))}
