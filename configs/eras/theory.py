"""An era's settings for theory, the luminosity uncertainty and the nuisance parameters' names.

configs/presets/theory.yaml holds the presets' values.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from configs import expressions
from configs.documents import Section
from configs.value_types import Fraction

# The keys that only the fit and the report read.
FIT_KEYS = ("luminosity_uncertainties", "nuisances")

NuisanceName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")]
NuisancePattern = Annotated[str, Field(pattern=r"^[A-Za-z]([A-Za-z0-9_]|\{(era|process)\}){0,99}\*?$")]


def _check_top_pt_formula(text: str) -> str:
    if (names := expressions.list_column_names(expressions.check_formula(text))) != {"pt"}:
        raise ValueError(f"the formula must be a function of 'pt' alone, but it reads {sorted(names)}")
    return text


class TheoryKeys(Section):
    """The keys of an era for theory, the luminosity uncertainty and the nuisance parameters' names."""

    theory: bool = False
    """Vary μR, μF, the PDF, α_s and the parton shower."""
    pdf_101: Literal["eigenvectors", "replicas"] | None = None
    """Whether 101 PDF weights are Hessian `eigenvectors` or MC `replicas`, if the branch's title doesn't name a known
    set."""
    top_pt: Annotated[str, AfterValidator(_check_top_pt_formula)] | None = None
    """The scale factor of each top quark in a tt̄ background, as a formula of its parton-level `pt`."""
    luminosity_uncertainties: dict[NuisanceName, Fraction] = {}
    """The relative uncertainty of the luminosity, by nuisance parameter. Eras that list the same name are correlated.
    Without any, it is `lumi`, of 1%."""
    nuisances: dict[str, NuisancePattern] = {}
    """The name in the fit of each systematic source, which may contain `{era}` and `{process}`. Equal names are one
    nuisance parameter. A final `*` in a source and in its name stands for the same text."""
