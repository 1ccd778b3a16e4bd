"""Templates, the binned likelihood, confidence intervals, and export to Combine, pyhf and HEPData.

The names in `__all__` are imported on first use, so that importing one module of this package stays fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stats.combination import combine_measurements
    from stats.export_files import export_measurement
    from stats.fit_results import FitResult
    from stats.likelihood import Likelihood
    from stats.measurement import Measurement
    from stats.measurement_building import build_measurement
    from stats.model import Model
    from stats.results import fit_measurement
    from stats.templates import Template

__all__ = [
    "FitResult",
    "Likelihood",
    "Measurement",
    "Model",
    "Template",
    "build_measurement",
    "combine_measurements",
    "export_measurement",
    "fit_measurement",
]

_SUBMODULES = {
    "FitResult": "fit_results",
    "Likelihood": "likelihood",
    "Measurement": "measurement",
    "Model": "model",
    "Template": "templates",
    "build_measurement": "measurement_building",
    "combine_measurements": "combination",
    "export_measurement": "export_files",
    "fit_measurement": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_SUBMODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
