"""An era's data-taking conditions and directories. configs/presets/periods.yaml holds the presets' values."""

from pathlib import Path
from typing import Any

from pydantic import Field

from configs.documents import Section
from configs.eras.lookups import LookupSettings
from configs.value_types import Luminosity

BUNDLED = "bundled"

RunRange = tuple[int, int]


class PeriodKeys(Section):
    """The keys of an era for its data-taking conditions and the location of its correction files."""

    inherits: str | None = Field(default=None, exclude=True)
    """The era from which this one takes every key that it doesn't set, except `aliases`."""
    aliases: tuple[str, ...] = ()
    """Other spellings of the era in a dataset's `year`."""
    luminosity: Luminosity | None = None
    """Integrated luminosity in fb⁻¹; by default, the top-level `luminosity`."""
    energy: float | None = Field(default=None, gt=0, le=1000)
    """The centre-of-mass energy √s, in TeV."""
    runs: tuple[RunRange, ...] = ()
    """The era's runs, as pairs of a first and a last number. Collision data from another era's runs is refused."""
    certified: Path | None = None
    """The certified-luminosity (golden) JSON. Collision data needs it if the era has streams."""
    met_filters: tuple[str, ...] = ()
    """The MET filter flags that every event must pass."""
    selection: dict[str, dict[str, Any]] = {}
    """By channel, the era's defaults for that channel's `selection`, such as `{dilepton: {muon: {pt: 15}}}`. A key that
    is set under the channel itself takes precedence."""
    directory: str | None = None
    """The era's directory under `corrections.folder` in the layout without versions, or an absolute path. Of
    several that `|` separates, the first with the file is used."""
    campaign: str | None = None
    """The era's directory in the layout `POG/CAMPAIGN/VERSION/` under `corrections.folder`."""
    versions: dict[str, str] = {}
    """By POG, the version of its files in that layout: a date, or `latest`."""
    pileup: LookupSettings | None = None
    """The pileup weights, as a lookup: `file`, `name`, `keys` (nominal, up, down), `fixed` string inputs, a `pt`
    range, and `by_id`, what differs for other working points of the object's ID."""
    prefiring: bool = False
    """Apply `L1PreFiringWeight`."""
