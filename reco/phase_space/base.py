"""The interface of a phase-space map."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from reco.arrays import Floats
from reco.partons import Partons

DIMENSIONS = 21


class PhaseSpaceMap(ABC):
    """A bijection between the momenta of N events and their coordinates x, of shape (21, N).

    Attributes:
        names: The name of each row of x. The first three are the Higgs boson's log pT, η and φ.
    """

    names: tuple[str, ...]

    @property
    def periodic(self) -> tuple[bool, ...]:
        """Whether each coordinate is an azimuth, which lies in [−π, π]."""
        return tuple("phi" in name for name in self.names)

    def forward(self, partons: Partons) -> Floats:
        """Return the coordinates of `partons`, with shape (21, N)."""
        with np.errstate(all="ignore"):
            return np.stack(self._compute_coordinates(partons))

    def inverse(self, x: Floats) -> Partons:
        """Return the events at the coordinates `x`, with NaN where a point is unphysical."""
        with np.errstate(all="ignore"):
            return Partons(np.stack(self._compute_momenta(x)))

    def log_jacobian(self, x: Floats) -> Floats:
        """Return log |Π d³p/(2E) / d²¹x|, the density of the invariant measure at `x`, with shape (N,)."""
        with np.errstate(all="ignore"):
            return self._compute_log_jacobian(x)

    @abstractmethod
    def _compute_coordinates(self, partons: Partons) -> list[Floats]:
        """Return the 21 coordinates, each of shape (N,)."""

    @abstractmethod
    def _compute_momenta(self, x: Floats) -> list[Floats]:
        """Return the seven momenta, each of shape (4, N)."""

    @abstractmethod
    def _compute_log_jacobian(self, x: Floats) -> Floats:
        """Return the value of `log_jacobian`."""


def build_coordinate_names(*, shared: Sequence[str], per_top: Sequence[str]) -> tuple[str, ...]:
    """Return the Higgs boson's names, then `shared`, then `per_top` with the suffix `_1` and with the suffix `_2`."""
    top_names = [f"{name}_{top}" for top in (1, 2) for name in per_top]
    return ("log_pt_higgs", "eta_higgs", "phi_higgs", *shared, *top_names)
