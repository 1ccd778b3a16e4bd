"""Kinematic reconstruction of tt̄H events on plain arrays: neutrino solving, jet assignment and observables.

The public API is for the dilepton channel. All momenta and masses are in GeV.

- `solve_dilepton` returns every exact pair of neutrinos for one assignment of b jets to the tops.
- `reconstruct_dilepton` chooses the assignment and the neutrinos, with the constants of a `Calibration`, and reports
  the `Method` that solved each event.
- `dilepton_observables` computes the `OBSERVABLES` of reconstructed or true `DileptonEvents`. `FEATURES` names those
  that the networks take.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reco.dilepton.calibration import Calibration as Calibration
    from reco.dilepton.pairings import Method as Method
    from reco.dilepton.reconstruction import DileptonEvents as DileptonEvents
    from reco.dilepton.reconstruction import reconstruct_dilepton as reconstruct_dilepton
    from reco.dilepton.solver import solve_dilepton as solve_dilepton
    from reco.observables.dilepton_observables import FEATURES as FEATURES
    from reco.observables.dilepton_observables import OBSERVABLES as OBSERVABLES
    from reco.observables.dilepton_observables import dilepton_observables as dilepton_observables

# Imported on first use, so that importing `reco.theory.couplings` doesn't import numba.
_MODULE_BY_NAME = {
    "Calibration": "dilepton.calibration",
    "DileptonEvents": "dilepton.reconstruction",
    "FEATURES": "observables.dilepton_observables",
    "Method": "dilepton.pairings",
    "OBSERVABLES": "observables.dilepton_observables",
    "dilepton_observables": "observables.dilepton_observables",
    "reconstruct_dilepton": "dilepton.reconstruction",
    "solve_dilepton": "dilepton.solver",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    """Import the module that defines the public `name`, and return that object."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'reco' has no attribute {name!r}")
    return getattr(import_module(f"reco.{_MODULE_BY_NAME[name]}"), name)
