"""What a config file adds to a channel: observables, and scale factors on the MC event weights."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from configs import expressions
from configs.cuts import ConditionFormula
from configs.documents import Section, suggest_name
from configs.value_types import Interval

Formula = Annotated[str, AfterValidator(expressions.check_formula)]
BranchName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,199}$")]
# The selected objects that `objects` can name, with the collections of the file that each comes from.
SELECTED_OBJECTS = {
    "electrons": ("Electron",),
    "muons": ("Muon",),
    "leptons": ("Electron", "Muon"),
    "photons": ("Photon",),
    "jets": ("Jet",),
    "b_jets": ("Jet",),
}


def _check_objects_name(name: str) -> str:
    if name not in SELECTED_OBJECTS and not re.fullmatch(r"(?=.*[A-Z])[A-Za-z]\w{0,99}", name, re.ASCII):
        hint = suggest_name(name, SELECTED_OBJECTS)
        raise ValueError(f"'{name:.60}' is neither selected objects nor a collection such as FatJet; {hint}")
    return name


ObjectsName = Annotated[str, AfterValidator(_check_objects_name)]


class UserObservable(Section):
    """A user-defined observable."""

    formula: Formula
    """An expression in the channel's observables, in those defined before it, and in branches; or, with `objects`, in
    the fields of one object."""
    range: Interval
    """The range of its histogram."""
    label: str | None = None
    """Its axis label, as plain text."""
    parity: Literal["even", "odd", "none"] = "none"
    """Its CP parity. `none` is always safe; the fit omits the interference term if all axes are `even`."""
    network_input: bool = False
    """Use it as an input of the MLP and the GCN, and also of the learned observables and the flow if it is `even`."""
    objects: ObjectsName | None = None
    """The selected `electrons`, `muons`, `leptons`, `photons`, `jets` or `b_jets`; or a collection of the file, such as
    `FatJet`. It needs `rank` or `reduce`."""
    cut: ConditionFormula | None = None
    """With `objects`: the condition that an object must meet to count."""
    rank: int | None = Field(default=None, ge=1, le=10_000)
    """With `objects`: the one to take, from 1. Selected objects are ordered by pT, and others as in the file."""
    reduce: Literal["sum", "mean", "min", "max"] | None = None
    """With `objects`: how their values are combined."""
    default: float | None = None
    """With `objects`: the value of an event that has too few. Without it, such an event stops the run."""

    @model_validator(mode="after")
    def _check_object_keys(self) -> Self:
        if self.objects is None:
            if any(value is not None for value in (self.cut, self.rank, self.reduce, self.default)):
                raise ValueError("'cut', 'rank', 'reduce' and 'default' need 'objects'")
        elif (self.rank is None) == (self.reduce is None):
            raise ValueError("with 'objects', give either 'rank' or 'reduce'")
        return self

    @property
    def formulas(self) -> list[str]:
        """Every expression that the observable evaluates."""
        return [self.formula, *filter(None, [self.cut])]


class UserScaleFactor(Section):
    """A user-defined scale factor, from formulas or from a correctionlib file."""

    nominal: Formula = "1"
    """The scale factor on each MC event's weight, as an expression in its observables, branches and `gen_` columns."""
    up: Formula | None = None
    """The scale factor at +1σ. With `down`, it defines a nuisance parameter with the factor's name."""
    down: Formula | None = None
    """The scale factor at −1σ."""
    file: Path | None = None
    """A correctionlib file, instead of the formulas."""
    correction: str | None = None
    """The correction's name in that file."""
    inputs: dict[str, Formula] = {}
    """An expression for each numeric input of the correction, by the input's name."""
    fixed: dict[str, str] = {}
    """The value of each string input of the correction that is always the same, by the input's name."""
    keys: tuple[str, str, str] | None = None
    """The values of the remaining string input: nominal, up and down."""
    objects: ObjectsName | None = None
    """Objects, as for an observable. The expressions then read each object's fields, and the factors are multiplied."""
    cut: ConditionFormula | None = None
    """The condition that an event, or one of `objects`, must meet to get the factor."""
    eras: tuple[str, ...] | None = None
    """The eras that it applies to; by default, all."""
    processes: tuple[str, ...] | None = None
    """The processes that it applies to; by default, all MC samples."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.up is None) != (self.down is None):
            raise ValueError("give both 'up' and 'down', or neither")
        if (self.file is None) != (self.correction is None) or (
            self.file is None and (self.inputs or self.keys or self.fixed)
        ):
            raise ValueError("a correctionlib table needs both 'file' and 'correction'")
        if self.file and (self.up or self.nominal != "1"):
            raise ValueError("give either formulas or a 'file', not both")
        return self

    @property
    def formulas(self) -> list[str]:
        """Every expression that the factor evaluates."""
        return [*filter(None, (self.nominal, self.up, self.down, self.cut)), *self.inputs.values()]
