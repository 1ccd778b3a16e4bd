"""An era's settings for photons. configs/presets/photons.yaml holds the presets' values."""

from typing import Self

from pydantic import Field, model_validator

from configs.documents import Section
from configs.eras.leptons import PrimaryDataset
from configs.eras.lookups import LookupSettings


class PhotonEnergySettings(Section):
    """The photon energy scale and smearing corrections, or a flat scale uncertainty."""

    file: str | None = None
    scale: str | None = None
    smearing: str | None = None
    uncertainty: float = Field(default=0, ge=0, lt=1)
    stored_smearing: bool = False
    """Without a `smearing`, vary the one in NanoAOD by `Photon_dEsigmaUp` and `Photon_dEsigmaDown`."""

    @model_validator(mode="after")
    def _require_file_for_corrections(self) -> Self:
        if (self.scale or self.smearing) and not self.file:
            raise ValueError("give the 'file' that holds 'scale' and 'smearing'")
        return self

    @property
    def stored_fields(self) -> tuple[str, ...]:
        """The fields from which the variations of the smearing are read."""
        return ("Photon_dEsigmaUp", "Photon_dEsigmaDown") if self.stored_smearing and not self.smearing else ()


class PhotonKeys(Section):
    """The keys of an era for photons."""

    diphoton_streams: dict[str, PrimaryDataset] = {}
    """The primary datasets and `triggers` of the diphoton channel, which then has no lepton trigger scale factor.
    Without any, it uses `streams`."""
    photon_id: tuple[LookupSettings, ...] = ()
    """Photon identification scale factors: lookups, which are multiplied."""
    photon_electron_veto: tuple[LookupSettings, ...] = ()
    """Scale factors of the photons' conversion-safe electron veto: lookups, which are multiplied."""
    photon_energy: PhotonEnergySettings | None = None
    """Photon energy corrections: the `file`, with the corrections `scale` and `smearing`; without a `scale`, a flat
    `uncertainty` on the energy scale; without a `smearing`, `stored_smearing` varies the one in NanoAOD."""
