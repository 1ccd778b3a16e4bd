"""A data-taking period: its taggers, triggers and corrections. Each topic has a module and a preset file."""

from functools import cache
from typing import Any, Self

from pydantic import model_validator

from configs.eras import presets
from configs.eras.jets import BTagSettings, JetEnergySettings, JetKeys, Tagger
from configs.eras.leptons import LeptonKeys, PrimaryDataset
from configs.eras.lookups import LookupChange, LookupSettings
from configs.eras.periods import BUNDLED, PeriodKeys
from configs.eras.photons import PhotonEnergySettings, PhotonKeys
from configs.eras.theory import TheoryKeys

__all__ = [
    "BUNDLED",
    "BTagSettings",
    "Era",
    "JetEnergySettings",
    "LookupChange",
    "LookupSettings",
    "PhotonEnergySettings",
    "PrimaryDataset",
    "Tagger",
    "load_era_presets",
]


class Era(TheoryKeys, PhotonKeys, LeptonKeys, JetKeys, PeriodKeys):
    """A data-taking period, with its luminosity, b taggers, triggers and corrections."""

    @model_validator(mode="before")
    @classmethod
    def _inherit_from_preset(cls, values: Any) -> Any:
        """Resolve `inherits` for an era that is constructed in Python. `inheritance` resolves it for config files."""
        if not isinstance(values, dict) or values.get("inherits") is None:
            return values
        eras = presets.resolve_presets()
        if (parent := str(values["inherits"])) not in eras:
            raise ValueError(f"inherits: there is no preset '{parent}'. Use one of {', '.join(eras)}")
        return presets.merge_era(eras[parent], values)

    @model_validator(mode="after")
    def _require_streams_for_certification(self) -> Self:
        if self.certified and not (self.streams or self.diphoton_streams):
            raise ValueError("'certified' applies to the data of the era's 'streams'. Add them, or remove it")
        return self

    @property
    def streams_key(self) -> str:
        """The key that sets the `streams` of an era from `Settings.get_era`."""
        return "diphoton_streams" if self.streams and self.streams is self.diphoton_streams else "streams"


@cache
def _validate_presets() -> dict[str, Era]:
    return {name: Era(**era) for name, era in presets.resolve_presets().items()}


def load_era_presets() -> dict[str, Era]:
    """Return the bundled eras, by name."""
    return dict(_validate_presets())
