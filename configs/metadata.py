"""The schema of a dataset's metadata in a dataset list."""

import difflib
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator, model_validator

from configs.documents import Section
from configs.value_types import Fraction

Angle = Annotated[float, Field(ge=-180, le=180)]
# A key that is close to one of these is reported as a typo.
_SPELL_CHECKED_KEYS = ("process", "isMC", "xsec", "sum_of_weights", "cp", "year", "primaryDataset", "ttbar", "kfactor")
IdEncoding = Literal["level", "bitmask"]
# Far wider than any physical value, and narrow enough that squared event weights stay finite and non-zero.
_VALID_RANGES = {"xsec": (1e-15, 1e15), "sum_of_weights": (1e-20, 1e30), "kfactor": (1e-6, 1e6)}


class MatrixElementOptions(Section):
    """The generator settings that matrix-element reweighting needs. The first events are checked against them."""

    m_top: float = Field(default=172.5, ge=100, le=250)
    """The top-quark pole mass, in GeV."""
    spin_correlations: bool = True
    """Whether the tops were decayed with spin correlations."""
    unresolved: Fraction = 0.05
    """Maximum fraction of events whose generator record lacks the extra parton that the initial state implies."""


class CPMetadata(Section):
    """The couplings at which a signal sample was generated, and its reweighting to other couplings."""

    angle: Angle
    """The angle α at which the sample was generated, in degrees."""
    weights: str | None = None
    """A branch with each event's reweighting factors to other couplings."""
    angles: tuple[Angle | None, ...] = ()
    """For tt̄H: the angle of each factor in that branch, at κ = 1; null for a factor to ignore."""
    points: tuple[tuple[float, Angle, float] | None, ...] = ()
    """For a signal that also depends on κ_V: each factor's (κ, α, κ_V); null for a factor to ignore."""
    kappa: float = 1.0
    """With `points`: the κ at which the sample was generated."""
    kappa_v: float = 1.0
    """With `points`: the κ_V at which the sample was generated."""
    matrix_element: MatrixElementOptions | None = None
    """Compute the factors from the generator's record."""

    @model_validator(mode="after")
    def _check_key_combination(self) -> Self:
        if self.matrix_element and self.weights is not None:
            raise ValueError("give 'weights' or 'matrix_element', not both")
        if self.angles and self.points:
            raise ValueError("give 'angles' for ttH, or 'points' for a signal that depends on κ_V, not both")
        if (self.weights is None) != (not self.angles and not self.points):
            raise ValueError(f"give both 'weights' and '{'points' if self.points else 'angles'}', or neither")
        if not self.points and (self.kappa, self.kappa_v) != (1, 1):
            raise ValueError("'kappa' and 'kappa_v' need 'points'; a ttH sample must be generated at κ = 1")
        if self.kappa == self.kappa_v == 0:
            raise ValueError("'kappa' and 'kappa_v' can't both be 0")
        return self

    @property
    def is_reweighted(self) -> bool:
        """Whether each event has weights for other couplings."""
        return self.weights is not None or self.matrix_element is not None

    @property
    def generated_at(self) -> tuple[float, float, float]:
        """The (κ, α, κ_V) at which the sample was generated."""
        return self.kappa, self.angle, self.kappa_v


class DatasetMetadata(BaseModel):
    """The metadata of one dataset.

    Other tools store their keys in the same mapping, so an unknown key is ignored unless it looks like a typo.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True, coerce_numbers_to_str=True)

    process: str | None = None
    isMC: bool | None = None
    xsec: PositiveFloat | None = None
    kfactor: PositiveFloat | None = None
    sum_of_weights: Literal["runs", "events"] | PositiveFloat | None = None
    cp: CPMetadata | None = None
    year: str | None = None
    era: str | None = None
    primaryDataset: str | None = None
    ttbar: Literal["inclusive", "bb"] | None = None
    tau_id_encoding: IdEncoding | None = None
    top_pt: bool | None = None

    # Derived from the whole dataset list.
    streams: tuple[str, ...] | None = None
    omitted_corrections: tuple[str, ...] | None = None
    tt_flavour: Literal["b", "c", "light"] | None = None
    uncorrected: bool = False

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelled_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        absent_keys = {key.lower(): key for key in _SPELL_CHECKED_KEYS if key not in values}
        for key in values.keys() - cls.model_fields.keys():
            matches = difflib.get_close_matches(str(key).strip().lower(), absent_keys, n=1, cutoff=0.8)
            if matches:
                raise ValueError(f"unknown key '{key}'; did you mean '{absent_keys[matches[0]]}'?")
        return values

    @model_validator(mode="after")
    def _require_process_for_points(self) -> Self:
        if self.cp and self.cp.points and self.process is None:
            raise ValueError("a signal with cp.points needs a 'process', such as tHq, or it would count as ttH")
        return self

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in _VALID_RANGES.items():
            value = getattr(self, name)
            if isinstance(value, float) and not low <= value <= high:
                raise ValueError(f"{name} must be between {low:g} and {high:g}, not {value:g}")
        return self

    @property
    def scaled_xsec(self) -> float | None:
        """The cross section times `kfactor`, in pb."""
        return None if self.xsec is None else self.xsec * (self.kfactor or 1.0)

    @field_validator("xsec", "kfactor", "sum_of_weights", mode="before")
    @classmethod
    def _normalise_number_or_keyword(cls, value: Any) -> Any:
        return str(value).strip().lower() if isinstance(value, bool | str) else value

    @field_validator("year", mode="before")
    @classmethod
    def _convert_integral_year(cls, value: Any) -> Any:
        return int(value) if isinstance(value, float) and value.is_integer() else value

    @field_validator("cp", mode="before")
    @classmethod
    def _expand_cp_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value.strip().lower().replace("_", "-") != "matrix-element":
            raise ValueError(f"give 'matrix-element', or a mapping with an 'angle', not {value!r:.60}")
        return {"angle": 0, "matrix_element": {}}
