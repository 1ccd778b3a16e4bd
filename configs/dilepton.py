"""The `dilepton` section of the settings. The default selection is that of arXiv:2405.16499."""

from pathlib import Path
from typing import Literal, override

from pydantic import Field, NonNegativeFloat

from configs.channel_settings import ODDNESS_QUANTILES, ChannelSettings, ReconstructionSettings, SelectionSettings
from configs.object_cuts import ElectronCuts, MuonCuts, TauCuts
from configs.statistics import AxisSettings, FitSettings
from configs.value_types import Interval


class DileptonSelection(SelectionSettings):
    """The cuts of the dilepton channel."""

    electron: ElectronCuts = ElectronCuts()
    muon: MuonCuts = MuonCuts()
    tau: TauCuts = TauCuts()
    b_jets: int = Field(default=4, ge=4, le=100)
    """Minimum number of b jets."""
    met: NonNegativeFloat = 30
    """Lower limit on MET, in GeV."""
    low_mass_veto: NonNegativeFloat | None = None
    """Lower limit on m(ℓℓ) of ee and μμ events, in GeV. A region can `invert` or `ignore` it by this name."""
    z_veto: Interval | None = None
    """The m(ℓℓ) range, in GeV, in which ee and μμ events are rejected. A region can `invert` or `ignore` it by this
    name."""


class DileptonReconstructionSettings(ReconstructionSettings):
    """The options of the neutrino reconstruction and the b-jet assignment."""

    method: Literal["posterior", "likelihood"] = "posterior"
    """`posterior`, or `likelihood` to choose among the exact solutions as arXiv:2405.16499 does."""
    smearings: int = Field(default=100, ge=0, le=10_000)
    """With `likelihood`: the number of smeared copies of an event to solve if it has no real solution. 0 is the method
    as published."""
    calibration: Path | None = None
    """A file from `tthcp calibrate`, which replaces the bundled calibration."""
    b_tag_scale: Literal["auto", "raw", "common"] = "auto"
    """The b-tag scores that the jet assignment reads: `raw`, or on the [`common` scale](networks.md#several-eras).
    `auto` is `common` if the datasets' eras differ in their working points, and follows a model of `training.load`."""


class DileptonSettings(ChannelSettings):
    """The settings of tt̄H with H → bb̄ and two leptons."""

    selection: DileptonSelection = DileptonSelection()
    reconstruction: DileptonReconstructionSettings = DileptonReconstructionSettings()
    models: tuple[str, ...] = ("mlp", "gcn", "optimal")
    """The entries of `networks` that are trained and applied."""
    fit: FitSettings = FitSettings(
        axes=(
            AxisSettings(observable="optimal_oddness", quantiles=ODDNESS_QUANTILES),
            AxisSettings(observable="optimal_even", quantiles=(0.3, 0.5, 0.65, 0.78, 0.88, 0.95)),
        ),
        asymmetries=("optimal_asymmetry",),
    )

    @override
    def get_selection_formulas(self) -> dict[str, str | None]:
        min_mass = self.selection.low_mass_veto
        window = self.selection.z_veto
        return {
            "low_mass_veto": None if min_mass is None else f"lepton_flavours == 24 or m_ll > {min_mass!r}",
            "z_veto": window and f"lepton_flavours == 24 or m_ll < {window[0]!r} or m_ll > {window[1]!r}",
        }

    @override
    def get_calibration_path(self) -> Path | None:
        return self.reconstruction.calibration
