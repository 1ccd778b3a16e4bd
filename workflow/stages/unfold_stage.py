"""The `unfold` stage, which writes the parton-level histograms of each flow to `unfolding.json`."""

import logging

from configs.networks import NETWORK_KINDS
from inference import model_checks
from inference.model_files import load_model
from inference.results import ModelUnfolding, TrainingResult, UnfoldingResult
from tthcp.storage.event_store import EventStore
from tthcp.storage.json_format import encode_json
from workflow.run import Run
from workflow.stages import cache_keys

logger = logging.getLogger(__name__)


def _list_unfolding_models(training: TrainingResult) -> list[str]:
    return [name for name, evaluation in training.models.items() if NETWORK_KINDS[evaluation.kind].can_unfold]


def _find_rate_model(training: TrainingResult) -> str | None:
    """Return the first model that estimates rates and was evaluated against a background."""
    for name, evaluation in training.models.items():
        if NETWORK_KINDS[evaluation.kind].estimates_rates and evaluation.auc is not None:
            return name
    return None


def get_skip_reason(training: TrainingResult | None) -> str | None:
    """Return why the stage can't run, or None if it can."""
    if training and any(training.models[name].log_likelihood is not None for name in _list_unfolding_models(training)):
        return None
    return "it needs a flow among the channel's models, and a simulated signal with truth"


def _unfold_models(run: Run, store: EventStore, training: TrainingResult) -> dict[str, ModelUnfolding]:
    from inference.training.training_dataset import TrainingDataset
    from inference.unfolding.histogram_unfolding import HistogramUnfolder

    dataset = TrainingDataset.from_store(store, run.settings)
    unfoldings = {}
    for name in _list_unfolding_models(training):
        model = load_model(store.directory, run.settings, name)
        with model_checks.report_mismatch(name):
            unfoldings[name] = HistogramUnfolder(dataset, model, _find_rate_model(training)).unfold_histograms()
    return unfoldings


def run_unfolding(run: Run, store: EventStore, training: TrainingResult) -> UnfoldingResult:
    """Bring `unfolding.json` up to date, and return its content."""
    path = f"{run.channel.name}/unfolding.json"
    fingerprint = cache_keys.compute_key("unfold", run.settings, store.summary.fingerprint, training.fingerprint)
    if run.outputs.is_current("unfold", fingerprint):
        logger.info("unfold: up to date")
    else:
        result = UnfoldingResult(models=_unfold_models(run, store, training), fingerprint=fingerprint)
        run.outputs.publish_stage("unfold", fingerprint, {path: encode_json(result.to_document())})
    return UnfoldingResult.load(run.outputs.directory, path)
