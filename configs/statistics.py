"""The settings of the statistical model and of its results."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from configs.documents import Section
from configs.value_types import Edges, Fraction, Luminosity

MIN_TOYS = 200
# The nuisance parameter and the relative uncertainty of the luminosity, in an era that doesn't list its own.
LUMINOSITY_NUISANCE = "lumi"
DEFAULT_LUMINOSITY_UNCERTAINTY = 0.01


def _check_quantiles(values: tuple[float, ...]) -> tuple[float, ...]:
    if list(values) != sorted(set(values)) or values[0] <= 0 or values[-1] >= 1:
        raise ValueError(f"the quantiles must be strictly increasing and inside (0, 1), but they are {list(values)}")
    return values


Quantiles = Annotated[tuple[float, ...], Field(min_length=1, max_length=199), AfterValidator(_check_quantiles)]


class AxisSettings(Section):
    """One observable of the fit's binning, with either fixed bin edges or quantiles."""

    observable: str
    edges: Edges | None = None
    quantiles: Quantiles | None = None

    @model_validator(mode="after")
    def _check_edges_or_quantiles(self) -> Self:
        if (self.edges is None) == (self.quantiles is None):
            raise ValueError(f"give '{self.observable}' either edges or quantiles")
        return self

    @property
    def cuts(self) -> tuple[float, ...]:
        """The inner bin edges, or the quantiles."""
        return self.edges[1:-1] if self.edges else self.quantiles or ()


class FitSettings(Section):
    """The binning and the options of one channel's fit."""

    axes: tuple[AxisSettings, ...] = Field(min_length=1, max_length=5)
    """The observables that are binned jointly: a list of `{observable, edges}` or `{observable, quantiles}`.
    Put the one that separates signal from background last."""
    effective_events: float = Field(default=10, ge=0, le=1e9)
    """Bins are merged along the last axis until each has this many effective MC background events, (Σw)²/Σw²."""
    free_backgrounds: bool | tuple[str, ...] = False
    """The background processes whose normalisations float freely in the fit, or `true` for all."""
    smooth_shifts: bool = True
    """Smooth the MC statistical fluctuations out of the templates of the jet and MET shifts."""
    asymmetries: tuple[str, ...] = ()
    """CP-odd observables whose asymmetries are reported, in addition to those of the CP-odd axes."""


class UncertaintySettings(Section):
    """The normalisation uncertainties and the MC statistical uncertainty."""

    background: Fraction = 0.2
    """Relative normalisation uncertainty of each background process; one nuisance parameter for each."""
    signal: Fraction = 0.1
    """Relative normalisation uncertainty of each signal process."""
    luminosity: Fraction | None = None
    """Relative luminosity uncertainty, as one nuisance parameter for all eras and processes. By default, each era has
    its `luminosity_uncertainties`, or else 1%."""
    simulation_statistics: bool = True
    """Include the MC statistical uncertainty of each bin (Barlow-Beeston lite, Combine's `autoMCStats`)."""


class StatisticsSettings(Section):
    """The options of the statistical inference that all channels share."""

    method: Literal["joint", "summed"] = "joint"
    """`joint`, or `summed` for eq. 27 of arXiv:2405.16499, which counts each event once for each axis and has no
    uncertainties. Its intervals are too narrow, and every output says so."""
    branching_ratios: Literal["standard", "phase"] = "standard"
    """`standard`, or `phase` for eq. 3 of arXiv:2405.16499, where α enters the Higgs decays too."""
    toys: int = Field(default=0, ge=0, le=1_000_000)
    """Number of toys at each tested angle, for toy-based intervals in addition to the default ones. 0 runs none."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    """Random seed of the toys."""
    luminosities: tuple[Luminosity, ...] = Field(default=(140, 300, 1000, 3000, 6000), max_length=50)
    """The integrated luminosities, in fb⁻¹, at which the expected sensitivity is projected."""
    refitted_impacts: int = Field(default=10, ge=0)
    """With over 50 nuisance parameters, how many leading impacts are refitted. The others are Gaussian estimates."""

    @model_validator(mode="after")
    def _check_toys(self) -> Self:
        if 0 < self.toys < MIN_TOYS:
            raise ValueError(f"fewer than {MIN_TOYS} toys don't fix a 95% threshold; raise toys, or set it to 0")
        if self.toys and self.method == "summed":
            raise ValueError("toys need the joint likelihood; set method to joint, or toys to 0")
        return self
