"""The `opendata` section of the settings, which `--opendata` reads."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from configs.documents import Section

BUNDLED_DIRECTORY = Path(__file__).with_name("opendata_2016")


class OpenDataset(Section):
    """A dataset of the portal."""

    record: PositiveInt
    """The number of its record."""
    metadata: dict[str, Any]
    """Its metadata, as in a dataset list."""


class OpenDataSettings(Section):
    """Where `--opendata` finds CERN's Open Data portal, and where it keeps what it downloads."""

    portal: str = Field(default="https://opendata.cern.ch", pattern=r"^https?://[^\s/]\S*$")
    """The URL of the portal, or of a mirror."""
    protocols: tuple[Literal["xrootd", "http"], ...] = Field(default=("xrootd", "http"), min_length=1)
    """How ROOT files are read, in order of preference: `xrootd` from EOS, and `http` from the portal."""
    cache_directory: Path = Path("~/.cache/tthcp/opendata")
    """The directory for the correction files, the certified-luminosity JSON and the luminosity table."""
    datasets: dict[str, OpenDataset] = {}
    """Further datasets by name, each with its `record` and `metadata`. One with a bundled name replaces that."""
