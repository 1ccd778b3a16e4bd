"""Rotate and reflect events into one frame, so that a flow has the collision's symmetries exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inference.features import Batch
from reco.arrays import Floats, Integers
from reco.partons import Partons


@dataclass(frozen=True)
class CanonicalFrame:
    """Each event's frame in which the Higgs candidate has p_y = 0 and p_x, p_z > 0, and the leptons have p_y > 0.

    Attributes:
        cos_phi: The cosine of the rotation about the beam axis.
        sin_phi: Its sine.
        y_sign: −1 where the y axis is reflected after the rotation, and otherwise 1.
        z_sign: −1 where the z axis is reflected, and otherwise 1.
    """

    cos_phi: Floats
    sin_phi: Floats
    y_sign: Floats
    z_sign: Floats

    @classmethod
    def from_batch(cls, batch: Batch, leptons: Sequence[str]) -> CanonicalFrame:
        """Return the frames that the reconstructed Higgs candidate and the particles `leptons` define."""
        columns = batch.columns
        higgs_phi = columns["phi_higgs"]
        lepton_py = sum(columns[f"pt_{name}"] * np.sin(columns[f"phi_{name}"] - higgs_phi) for name in leptons)
        return cls(
            cos_phi=np.cos(higgs_phi),
            sin_phi=np.sin(higgs_phi),
            y_sign=np.copysign(1.0, lepton_py),
            z_sign=np.copysign(1.0, columns["eta_higgs"]),
        )

    @classmethod
    def create_identity(cls, event_count: int) -> CanonicalFrame:
        """Return the laboratory frame for `event_count` events."""
        ones = np.ones(event_count)
        return cls(cos_phi=ones, sin_phi=np.zeros(event_count), y_sign=ones, z_sign=ones)

    def __getitem__(self, indices: Integers) -> CanonicalFrame:
        return CanonicalFrame(self.cos_phi[indices], self.sin_phi[indices], self.y_sign[indices], self.z_sign[indices])

    @property
    def parity_sign(self) -> Floats:
        """−1 where the transformation changes the handedness of the axes, and otherwise 1."""
        return self.y_sign * self.z_sign

    def from_laboratory(self, partons: Partons) -> Partons:
        """Transform momenta from the laboratory frame to this one."""
        energy, px, py, pz = partons.momenta.swapaxes(0, 1)
        rotated_px = self.cos_phi * px + self.sin_phi * py
        rotated_py = self.cos_phi * py - self.sin_phi * px
        return Partons(np.stack([energy, rotated_px, self.y_sign * rotated_py, self.z_sign * pz], 1))

    def to_laboratory(self, partons: Partons) -> Partons:
        """Transform momenta from this frame to the laboratory frame."""
        energy, px, py, pz = partons.momenta.swapaxes(0, 1)
        py = self.y_sign * py
        rotated_px = self.cos_phi * px - self.sin_phi * py
        rotated_py = self.cos_phi * py + self.sin_phi * px
        return Partons(np.stack([energy, rotated_px, rotated_py, self.z_sign * pz], 1))
