"""The user's cuts on events, each of which is a formula or the range of a column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Tag

from configs import expressions
from configs.errors import UserError
from configs.value_types import Interval

ConditionFormula = Annotated[str, AfterValidator(expressions.check_condition)]
Cut = Annotated[
    Annotated[Interval, Tag("range")] | Annotated[ConditionFormula, Tag("formula")],
    Discriminator(lambda value: "formula" if isinstance(value, str) else "range"),
]


@dataclass(frozen=True)
class Condition:
    """A cut as a formula.

    Attributes:
        key: The cut's key in the channel's section, for error messages.
        step: Its name in the cutflow.
        formula: The condition, which holds where it is not 0.
        is_inverted: Whether the events that fail `formula` pass.
    """

    key: str
    step: str
    formula: str
    is_inverted: bool = False

    @classmethod
    def from_cut(cls, parent_key: str, name: str, cut: tuple[float, float] | str) -> Condition:
        """Return the entry `name` of the setting `parent_key`. A range excludes its lower end."""
        if isinstance(cut, str):
            return cls(f"{parent_key}.{name}", f"cut {name}", cut)
        return cls(f"{parent_key}.{name}", f"cut on {name}", f"{cut[0]!r} < ({name}) <= {cut[1]!r}")

    @property
    def columns(self) -> list[str]:
        """The columns that the cut reads."""
        return sorted(expressions.list_column_names(self.formula))

    def evaluate(self, columns: Mapping[str, Any], is_required: Any) -> Any:
        """Return whether each event passes. One for which the cut is undefined fails, inverted or not.

        Raises:
            UserError: The cut is undefined for an event for which the mask `is_required` is true.
        """
        import numpy as np

        values = expressions.evaluate_formula(self.formula, columns) + np.zeros(len(is_required))
        is_defined = ~np.isnan(values)
        if (is_required & ~is_defined).any():
            raise UserError(f"{self.key}: '{self.formula}' is NaN for some events. Guard it with 'isfinite(x) and'.")
        return is_defined & ((values != 0) != self.is_inverted)


def _require_mapping(cuts: Any) -> Any:
    if not isinstance(cuts, dict):
        raise ValueError("give each cut a name, as in {low_mass: m_ll > 20}")
    return cuts


def _check_cut_names(cuts: dict[str, Any]) -> dict[str, Any]:
    for name, cut in cuts.items():
        if not isinstance(cut, str):
            expressions.check_formula(name)
            expressions.check_formula(Condition.from_cut("cuts", name, cut).formula)
        elif not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII):
            raise ValueError(f"the name of a formula is made of up to 40 letters, digits and _, not '{name:.60}'")
    return cuts


Cuts = Annotated[dict[str, Cut], BeforeValidator(_require_mapping), AfterValidator(_check_cut_names)]
