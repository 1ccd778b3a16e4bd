"""The settings of the report's plots and of the papers' studies."""

from pathlib import Path

from pydantic import Field

from configs.documents import Section
from configs.value_types import Fraction


class PlotSettings(Section):
    """The options of the report's plots."""

    label: str = "tthcp"
    """The experiment's label on each plot."""
    bins: int = Field(default=20, ge=1, le=200)
    """Number of bins of each plotted distribution."""
    observables: tuple[str, ...] | None = None
    """The distributions to plot; by default, the channel's leading observables and the networks' outputs."""


class StudySettings(Section):
    """The options of `tthcp reproduce`."""

    truth_table: Path | None = None
    """A Parquet table of parton-level events for `reproduce`; by default, the truth of the selected signal events."""
    events: int = Field(default=200_000, ge=100, le=10**10)
    """Approximate maximum number of events of each process that a study holds in memory."""
    tight_tag: Fraction = 0.8
    """The b-tag threshold that represents the 70% working point of arXiv:2405.16499."""
    toys: int = Field(default=2000, ge=100, le=1_000_000)
    """Number of toys in each coverage test."""
