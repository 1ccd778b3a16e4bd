"""Measure the CP phase of the top-Higgs coupling in tt̄H events.

This is the public API. Each name is imported on first use, so `import tthcp` loads neither torch nor coffea.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from configs.channel_settings import ChannelSettings as ChannelSettings
    from configs.errors import UserError as UserError
    from configs.plugins.decorators import event_cut as event_cut
    from configs.plugins.decorators import object_cut as object_cut
    from configs.plugins.decorators import observable as observable
    from configs.plugins.decorators import weight as weight
    from configs.settings import Settings as Settings
    from inference import Batch as Batch
    from inference import Learner as Learner
    from inference import Mismatch as Mismatch
    from inference import Model as Model
    from inference import ModelEvaluation as ModelEvaluation
    from inference import ModelUnfolding as ModelUnfolding
    from inference import NetworkKind as NetworkKind
    from inference import NetworkOptions as NetworkOptions
    from inference import PosteriorLearner as PosteriorLearner
    from inference import evaluate_model as evaluate_model
    from inference import register_network_kind as register_network_kind
    from inference import score_events as score_events
    from inference import train_models as train_models
    from inference import unfold_events as unfold_events
    from processors.base import ChannelProcessor as ChannelProcessor
    from processors.channels import Channel as Channel
    from processors.channels import register_channel as register_channel
    from processors.dilepton import DileptonProcessor as DileptonProcessor
    from processors.diphoton import DiphotonProcessor as DiphotonProcessor
    from reco import reconstruct_dilepton as reconstruct_dilepton
    from reco import solve_dilepton as solve_dilepton
    from stats import FitResult as FitResult
    from stats import Likelihood as Likelihood
    from stats import Measurement as Measurement
    from stats import Template as Template
    from stats import build_measurement as build_measurement
    from stats import combine_measurements as combine_measurements
    from stats import export_measurement as export_measurement
    from stats import fit_measurement as fit_measurement
    from tthcp.storage.event_store import EventStore as EventStore
    from tthcp.storage.summary import ChannelSummary as ChannelSummary
    from tthcp.storage.summary import DatasetSummary as DatasetSummary
    from workflow.api import events as events
    from workflow.api import load_settings as load_settings
    from workflow.api import model as model
    from workflow.api import open_event_store as open_event_store
    from workflow.api import process_datasets as process_datasets
    from workflow.inputs.coffea_fileset import fileset as fileset
    from workflow.readers import load_model as load_model
    from workflow.readers import read_events as read_events
    from workflow.readers import read_histogram as read_histogram

__version__ = "0.2.0"
PACKAGES = ("configs", "inference", "models", "processors", "reco", "simulation", "stats", "tthcp", "workflow")

# In the order of the reference page.
_NAMES_BY_MODULE = {
    "workflow.api": ("load_settings", "process_datasets", "open_event_store", "events", "model"),
    "workflow.readers": ("read_events", "read_histogram", "load_model"),
    "configs.settings": ("Settings",),
    "configs.errors": ("UserError",),
    "configs.plugins.decorators": ("observable", "object_cut", "event_cut", "weight"),
    "tthcp.storage.event_store": ("EventStore",),
    "tthcp.storage.summary": ("ChannelSummary", "DatasetSummary"),
    "inference": (
        "train_models",
        "evaluate_model",
        "score_events",
        "unfold_events",
        "Model",
        "Batch",
        "Mismatch",
        "ModelEvaluation",
        "ModelUnfolding",
        "register_network_kind",
        "NetworkKind",
        "NetworkOptions",
        "Learner",
        "PosteriorLearner",
    ),
    "stats": (
        "build_measurement",
        "fit_measurement",
        "combine_measurements",
        "export_measurement",
        "Measurement",
        "FitResult",
        "Template",
        "Likelihood",
    ),
    "workflow.inputs.coffea_fileset": ("fileset",),
    "processors.dilepton": ("DileptonProcessor",),
    "processors.diphoton": ("DiphotonProcessor",),
    "processors.base": ("ChannelProcessor",),
    "processors.channels": ("register_channel", "Channel"),
    "configs.channel_settings": ("ChannelSettings",),
    "reco": ("solve_dilepton", "reconstruct_dilepton"),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = list(_MODULES)


def check_packages() -> None:
    """Raise ImportError if a package or module of the user's hides one of tthcp's top-level packages."""
    for package in PACKAGES:
        spec = find_spec(package)
        if spec is None:
            continue
        location = Path(spec.origin or next(iter(spec.submodule_search_locations or ())))
        if location.name != "__init__.py" or not (location.parents[1] / "tthcp" / "__init__.py").is_file():
            raise ImportError(
                f"{location} hides tthcp's own package '{package}'. Rename it, or run Python where it is not on the "
                "import path (the working directory, the script's directory or PYTHONPATH).",
                name=package,
            )


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tthcp' has no attribute {name!r}")
    check_packages()
    globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
