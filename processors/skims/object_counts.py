"""The numbers of objects that a channel needs, from which `tthcp skim` derives its cuts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ObjectCounts:
    """Lower limits on the numbers of selected objects in every region of a channel. A limit of 0 is no cut.

    Attributes:
        leptons: Electrons and muons that pass `selection.electron` and `selection.muon`.
        photons: Photons from `select_photons` whose corrected pT passes `selection.photon.pt`.
        jets: Corrected jets that pass `selection.jet`, and are over `selection.separation` from those leptons and
            photons.
        b_jets: The b-tagged ones of those jets, in the signal region. `selection.b_jets` replaces it, if there is one.
    """

    leptons: int = 0
    photons: int = 0
    jets: int = 0
    b_jets: int = 0
