"""Train, evaluate and apply networks on processed events, and unfold those events to parton level.

The names in `__all__` are imported on first use, so that importing this package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from configs.networks import NetworkKind, NetworkOptions, register_network_kind
    from inference.evaluation import evaluate_model
    from inference.features import Batch
    from inference.learners.base import Learner, PosteriorLearner
    from inference.model import Model
    from inference.model_metadata import Mismatch
    from inference.results import ModelEvaluation, ModelUnfolding
    from inference.scoring import score_events
    from inference.training.cross_validation import train_models
    from inference.unfolding.histogram_unfolding import unfold_events

__all__ = [
    "Batch",
    "Learner",
    "Mismatch",
    "Model",
    "ModelEvaluation",
    "ModelUnfolding",
    "NetworkKind",
    "NetworkOptions",
    "PosteriorLearner",
    "evaluate_model",
    "register_network_kind",
    "score_events",
    "train_models",
    "unfold_events",
]

_DEFINING_MODULES = {
    "Batch": "inference.features",
    "Learner": "inference.learners.base",
    "Mismatch": "inference.model_metadata",
    "Model": "inference.model",
    "ModelEvaluation": "inference.results",
    "ModelUnfolding": "inference.results",
    "NetworkKind": "configs.networks",
    "NetworkOptions": "configs.networks",
    "PosteriorLearner": "inference.learners.base",
    "evaluate_model": "inference.evaluation",
    "register_network_kind": "configs.networks",
    "score_events": "inference.scoring",
    "train_models": "inference.training.cross_validation",
    "unfold_events": "inference.unfolding.histogram_unfolding",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_DEFINING_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
