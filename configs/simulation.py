"""The settings of the event generators."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from configs.documents import Section
from configs.value_types import Fraction

EventCount = Annotated[int, Field(ge=0, le=100_000_000)]


class ProcessEventCounts(Section):
    """The number of events to generate for each process."""

    tth: EventCount = 100_000
    """Number of tt̄H events at each angle. 0 omits a process."""
    ttbb: EventCount = 100_000
    """Number of tt̄bb̄ events, for the dilepton channel."""
    ttjj: EventCount = 1_000_000
    """Number of tt̄jj events, for the dilepton channel. Few pass four b tags, even with their mistags oversampled."""
    ttaa: EventCount = 100_000
    """Number of tt̄γγ events, for the diphoton channel."""


class TaggingSettings(Section):
    """The simulated b tagger."""

    efficiency: Fraction = 0.85
    """The b-tagging efficiency, in the dilepton channel."""
    mistag: Fraction = 0.10
    """The mistag rate of all other jets, in the dilepton channel."""


class SimulationSettings(Section):
    """The options of `tthcp simulate`."""

    generators: Path | None = None
    """The generators' installation directory; by default, `generators` in the Python environment."""
    angles: tuple[Annotated[float, Field(gt=-90, le=90)], ...] = Field(default=(0,), min_length=1, max_length=50)
    """The signal's angles α, in degrees. A sample at one angle is reweighted to all others by the matrix element."""
    events: ProcessEventCounts = ProcessEventCounts()
    events_per_job: int = Field(default=10_000, ge=10, le=100_000)
    """Maximum number of events in one job, and so in one file."""
    seed: NonNegativeInt = 0
    """Random seed, from which each job's is derived. Another value gives independent events."""
    energy: Annotated[float, Field(ge=1, le=100)] | None = None
    """√s in TeV; by default, 13.6 for the dilepton channel and 14 for the diphoton channel."""
    m_top: float = Field(default=172.5, ge=160, le=185)
    """Top-quark mass, in GeV."""
    multiple_interactions: bool = True
    """Simulate multiple parton interactions (the underlying event)."""
    tagging: TaggingSettings = TaggingSettings()
    card: Path | None = None
    """A Delphes card to use unchanged, instead of the channel's detector and tagging."""
    keep: Literal["slim", "all"] = "slim"
    """`slim` keeps the reconstructed objects and the hard process. `all` keeps the file as Delphes wrote it."""
    k_factors: dict[Literal["tth", "ttbb", "ttjj", "ttaa"], PositiveFloat] = {}
    """By process, a k-factor on its leading-order cross section."""

    @model_validator(mode="after")
    def _check_distinct_angles(self) -> Self:
        if len({f"{angle + 0.0:g}" for angle in self.angles}) < len(self.angles):
            raise ValueError("angles names an angle twice")
        return self
