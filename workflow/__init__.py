"""The command line, and the orchestration of inputs, workers, stages and outputs."""

from typing import TYPE_CHECKING, Any

import tthcp

if TYPE_CHECKING:
    from workflow.api import events, model
    from workflow.inputs.coffea_fileset import fileset

__all__ = ["events", "fileset", "model"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'workflow' has no attribute {name!r}")
    return getattr(tthcp, name)


def __dir__() -> list[str]:
    return __all__
