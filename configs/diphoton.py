"""The `diphoton` section of the settings. The default selection is that of arXiv:2308.00027."""

from typing import override

from pydantic import Field, NonNegativeFloat, PositiveFloat

from configs.channel_settings import ODDNESS_QUANTILES, ChannelSettings, SelectionSettings
from configs.eras import Era, Tagger
from configs.object_cuts import IsolatedElectronCuts, IsolatedMuonCuts, JetCuts, PhotonCuts
from configs.statistics import AxisSettings, FitSettings
from configs.value_types import Interval


class DiphotonSelection(SelectionSettings):
    """The cuts of the diphoton channel."""

    jet: JetCuts = JetCuts(pt=25, eta=5)
    photon: PhotonCuts = PhotonCuts()
    electron: IsolatedElectronCuts = IsolatedElectronCuts()
    muon: IsolatedMuonCuts = IsolatedMuonCuts()
    b_eta: PositiveFloat = 4
    """Upper limit on a b jet's |η|."""
    forward_tags: bool = True
    """Give the networks the b-tag scores of the jets beyond `b_eta`. Otherwise those scores are 0."""
    leading_photon_pt: NonNegativeFloat = 0
    """Lower limit on the leading photon's pT, in GeV."""
    diphoton_mass: NonNegativeFloat = 0
    """Lower limit on m(γγ), in GeV."""
    photon_lepton_separation: NonNegativeFloat = 0
    """Lower limit on ΔR between a lepton and each identified photon, of any pT. A closer lepton is not counted, since a
    converted photon can pass the electron ID."""
    other_jets: int = Field(default=2, ge=2, le=100)
    """Minimum number of jets in addition to the two b jets."""


class DiphotonSettings(ChannelSettings):
    """The settings of semileptonic tt̄H with H → γγ."""

    selection: DiphotonSelection = DiphotonSelection()
    blind_window: Interval = (115, 135)
    """The m(γγ) range, in GeV, in which collision data is blinded. The sidebands are kept."""
    models: tuple[str, ...] = ("optimal", "unfolded")
    """The entries of `networks` that are trained and applied."""
    fit: FitSettings = FitSettings(
        axes=(
            AxisSettings(observable="m_higgs", edges=(105, 121, 123, 127, 129, 145)),
            AxisSettings(observable="unfolded_median_abs_cos_theta_cs", quantiles=(0.5,)),
            AxisSettings(observable="optimal_oddness", quantiles=ODDNESS_QUANTILES),
            AxisSettings(observable="optimal_even", quantiles=(0.15, 0.4)),
        ),
        asymmetries=("optimal_asymmetry", "unfolded_o_l_d"),
    )

    @override
    def adapt_era(self, era: Era) -> Era:
        if not era.diphoton_streams:
            return era
        return era.model_copy(update={"streams": era.diphoton_streams, "electron_trigger": None, "muon_trigger": None})

    @override
    def get_tagger_threshold(self, tagger: Tagger) -> float:
        return tagger.threshold if tagger.diphoton_threshold is None else tagger.diphoton_threshold

    @override
    def get_max_b_jet_eta(self) -> float:
        return self.selection.b_eta

    @override
    def get_blind_window(self) -> tuple[float, float]:
        return self.blind_window
