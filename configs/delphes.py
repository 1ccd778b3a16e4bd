"""The settings that describe a Delphes file's content."""

from typing import Annotated

from pydantic import Field

from configs.documents import Section

CollectionName = Annotated[str, Field(pattern=r"^\w+$")]


class DelphesSettings(Section):
    """The collections and tag bits that are read from a Delphes file."""

    jets: CollectionName = "Jet"
    """The jet collection, with their b tags and tau tags. The CMS Phase-II card has `JetPUPPI`."""
    electrons: CollectionName = "Electron"
    """The electron collection."""
    muons: CollectionName = "Muon"
    """The muon collection. The CMS Phase-II card has `MuonLoose` and `MuonTight`."""
    photons: CollectionName = "Photon"
    """The photon collection. The CMS Phase-II card has `PhotonLoose` and `PhotonTight`."""
    met: CollectionName = "MissingET"
    """The MET collection. The CMS Phase-II card has `PuppiMissingET`."""
    b_tag_bit: int = Field(default=0, ge=0, le=31)
    """The bit of the jets' `BTag` that is read: the `BitNumber` of a b-tagging module in the card."""
    tau_tag_bit: int = Field(default=0, ge=0, le=31)
    """The bit of the jets' `TauTag` that is read."""
