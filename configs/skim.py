"""The `skim` section of the settings."""

from pydantic import Field

from configs.documents import Section


class SkimSettings(Section):
    """The options of `tthcp skim`. Its cuts on leptons, photons and jets are those of the channel's selection."""

    keep: tuple[str, ...] = ()
    """Branches to keep in addition to those that the analysis reads, as names or patterns such as `FatJet_*`."""
    b_jets: int = Field(default=0, ge=0, le=100)
    """Minimum number of b-tagged jets in simulated events. A region with fewer can't run on the skim."""
    events_per_file: int = Field(default=200_000, ge=1, le=10**8)
    """Input files are merged until a skim file has this many events. An input file is never split."""
