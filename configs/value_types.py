"""Constrained value types that several sections of the settings share."""

from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

NAME_PATTERN = r"^[a-z][a-z0-9_]{0,39}$"


def _check_increasing(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError(f"the values must be strictly increasing, but they are {list(values)}")
    return values


Edges = Annotated[tuple[float, ...], Field(min_length=2, max_length=201), AfterValidator(_check_increasing)]
Interval = Annotated[tuple[float, float], AfterValidator(_check_increasing)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Luminosity = Annotated[float, Field(ge=1e-9, le=1e7)]  # in fb⁻¹
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
