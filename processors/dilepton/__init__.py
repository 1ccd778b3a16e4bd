"""The dilepton channel: tt̄H with H → bb̄ and two leptons (arXiv:2405.16499).

The processor is imported on first use, because it needs coffea and numba and the description does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from processors.dilepton.processor import DileptonProcessor

__all__ = ["DileptonProcessor"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.processor"), name)
