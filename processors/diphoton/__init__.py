"""The diphoton channel: semileptonic tt̄H with H → γγ (arXiv:2308.00027).

The processor is imported on first use, because it needs coffea and numba and the description does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from processors.diphoton.processor import DiphotonProcessor

__all__ = ["DiphotonProcessor"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.processor"), name)
