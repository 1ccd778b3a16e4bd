"""The cuts on leptons, taus, jets and photons, from which each channel builds its selection."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from configs.documents import Section
from configs.value_types import Interval
from configs.working_points import ElectronId, JetId, PhotonId, TauId


class LeptonCuts(Section):
    """Cuts on a lepton, with absolute isolation."""

    pt: NonNegativeFloat = 25
    """Lower limit on pT, in GeV."""
    eta: PositiveFloat = 2.4
    """Upper limit on |η|."""
    isolation: PositiveFloat | None = 10
    """Upper limit on the absolute isolation, pT × relative isolation in a cone of 0.3, in GeV; or null for none."""


class ElectronQualityCuts(Section):
    """The cuts on an electron beside those on its pT, |η| and isolation."""

    id: ElectronId = 4
    """Working point: `veto`, `loose`, `medium` or `tight` of `cutBased` (1 to 4), or the MVA's `wp90` or `wp80`."""
    gap: Interval | None = None
    """The |η| range of the barrel-endcap transition, in which electrons are rejected."""
    supercluster: bool = False
    """Apply `eta`, `gap` and `veto_region` to the η of the supercluster, in place of the track's."""
    dxy: tuple[PositiveFloat, PositiveFloat] | None = None
    """Upper limits on the transverse impact parameter in the barrel and in the endcaps, in cm."""
    dz: tuple[PositiveFloat, PositiveFloat] | None = None
    """Upper limits on the longitudinal impact parameter in the barrel and in the endcaps, in cm."""
    veto_region: tuple[Interval, Interval] | None = None
    """The ranges of η and of φ of a region in which electrons are rejected, such as 2018's HEM region."""


class MuonQualityCuts(Section):
    """The cuts on a muon beside those on its pT, |η| and `isolation`."""

    id: Literal["loose", "medium", "tight"] = "tight"
    """Working point: `loose`, `medium` or `tight`."""
    pf_isolation: Literal["loose", "tight"] | None = None
    """Working point of `Muon_pfRelIso04_all`: `loose` (0.25) or `tight` (0.15). It selects the scale factor too."""


class ElectronCuts(ElectronQualityCuts, LeptonCuts):
    """Cuts on an electron, with absolute isolation."""

    gap: Interval | None = (1.44, 1.57)
    """The |η| range of the barrel-endcap transition, in which electrons are rejected."""


class MuonCuts(MuonQualityCuts, LeptonCuts):
    """Cuts on a muon, with absolute isolation."""


class IsolatedObjectCuts(Section):
    """Cuts on a lepton or a photon, with relative isolation."""

    pt: NonNegativeFloat = 15
    """Lower limit on pT, in GeV."""
    eta: PositiveFloat = 4
    """Upper limit on |η|."""
    isolation: PositiveFloat | None = 0.15
    """Upper limit on the relative isolation in a cone of 0.3, or null for none."""


class IsolatedElectronCuts(ElectronQualityCuts, IsolatedObjectCuts):
    """Cuts on an electron, with relative isolation."""


class IsolatedMuonCuts(MuonQualityCuts, IsolatedObjectCuts):
    """Cuts on a muon, with relative isolation."""


class PhotonCuts(IsolatedObjectCuts):
    """Cuts on a photon."""

    id: PhotonId = 3
    """Working point: `loose`, `medium` or `tight` of `cutBased` (1 to 3), or the MVA's `wp90` or `wp80`."""
    electron_veto: bool = True
    """Require `Photon_electronVeto`, since NanoAOD also lists each electron as a photon. A file may lack the branch,
    unless the era has a scale factor for it."""
    gap: Interval | None = None
    """The |η| range of the barrel-endcap transition, in which photons are rejected."""
    veto_region: tuple[Interval, Interval] | None = None
    """A range of η and a range of φ in which photons are rejected, such as 2018's HEM region."""
    supercluster: bool = False
    """Apply `eta`, `gap` and `veto_region` to the η of the supercluster, in place of the photon's."""


class TauCuts(Section):
    """The veto on hadronic tau decays."""

    veto: bool = True
    """Reject events with a hadronic tau that passes these cuts."""
    pt: NonNegativeFloat = 30
    """Lower limit on pT, in GeV."""
    eta: PositiveFloat = 2.5
    """Upper limit on |η|."""
    id: TauId = 5
    """Minimum working point against jets, from `VVVLoose` (1) to `VVTight` (8); 5 is `medium`."""


class JetCuts(Section):
    """Cuts on a jet."""

    pt: NonNegativeFloat = 30
    """Lower limit on pT, in GeV."""
    eta: PositiveFloat = 2.4
    """Upper limit on |η|."""
    id: JetId = 2
    """The `jetId` bits that must be set: `tight` (2) or `tight_lepton_veto` (6)."""
