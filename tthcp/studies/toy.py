"""The toy of arXiv:2405.16499, appendix A: a Gaussian signal whose mean is the condition, on a uniform background."""

from typing import Any

import numpy as np
import torch
from scipy.special import ndtr

from configs.networks import TrainingHyperparameters
from inference import metrics
from inference.learners.classifiers import compute_cross_entropy
from inference.training.loop import use_single_thread
from inference.training.optimiser import ScheduledOptimiser
from models.conditional import ConditionalMLP
from reco.arrays import Floats
from tthcp.report.figures import CurvePlot, Series
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.histograms import fill_normalised

SIGNAL_WIDTH = 0.25  # the paper's text says 2.5, but its figure shows this width
MAX_ABS_X = 4.0  # the background is uniform between minus this value and this value
TRAINED_MEANS = (-2, -1, 0, 1, 2)
UNTRAINED_MEANS = (-0.5, 0.5)
_STEP_COUNT = 1500
_BATCH_SIZE = 500
_TEST_EVENT_COUNT = 50_000


def compute_bayes_auc() -> float:
    """Return the AUC of the Bayes-optimal score, which decreases with the distance from the mean.

    A background event therefore outscores a signal event only if it is nearer to the mean.
    """
    distances = (np.arange(100_000) + 0.5) / 100_000 * 2
    return float(1 - (2 * ndtr(-distances / SIGNAL_WIDTH)).mean() * 2 / MAX_ABS_X)


def train_toy_network(head_widths: tuple[int, ...], seed: int) -> Any:
    """Train a conditional MLP on new events at each step. Signal and background draw from the same five conditions.

    `head_widths` are the hidden layers after the condition is concatenated. The paper's network has none.
    """
    with use_single_thread(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = ConditionalMLP(1, (300, 300, 100), head_widths, 0.0)
        optimiser = ScheduledOptimiser([network], TrainingHyperparameters(learning_rate=2e-3, weight_decay=0))
        labels = (torch.arange(_BATCH_SIZE) % 2).float()
        for step in range(_STEP_COUNT):
            mean_indices = torch.randint(len(TRAINED_MEANS), (_BATCH_SIZE,))
            means = torch.tensor(TRAINED_MEANS, dtype=torch.float32)[mean_indices]
            signal = means + SIGNAL_WIDTH * torch.randn(_BATCH_SIZE)
            background = MAX_ABS_X * (2 * torch.rand(_BATCH_SIZE) - 1)
            x = torch.where(labels > 0, signal, background)
            loss = compute_cross_entropy(network(x[:, None], means), labels, 1 - labels)
            optimiser.minimise_loss(loss, (step + 0.5) / _STEP_COUNT)
    return network.eval()


def _compute_scores(network: Any, x: Floats, mean: float) -> Floats:
    with torch.inference_mode():
        logits = network(torch.tensor(x[:, None], dtype=torch.float32), torch.full((len(x),), float(mean)))
        return logits.double().sigmoid().numpy()


def measure_auc(network: Any, mean: float, rng: np.random.Generator) -> float:
    """Return the AUC of `network` on new events, for the condition `mean`."""
    signal_scores = _compute_scores(network, rng.normal(mean, SIGNAL_WIDTH, _TEST_EVENT_COUNT), mean)
    background_scores = _compute_scores(network, rng.uniform(-MAX_ABS_X, MAX_ABS_X, _TEST_EVENT_COUNT), mean)
    weights = np.ones(_TEST_EVENT_COUNT)
    return metrics.compute_weighted_auc(signal_scores, weights, background_scores, weights)[0]


def _build_input_plot(rng: np.random.Generator) -> CurvePlot:
    edges = np.linspace(-MAX_ABS_X, MAX_ABS_X, 81)
    weights = np.ones(_TEST_EVENT_COUNT)
    series = []
    for mean in TRAINED_MEANS:
        signal = fill_normalised(rng.normal(mean, SIGNAL_WIDTH, _TEST_EVENT_COUNT), weights, edges)
        series.append(Series(f"θ = {mean:g}", edges, signal.fractions))
    background = fill_normalised(rng.uniform(-MAX_ABS_X, MAX_ABS_X, _TEST_EVENT_COUNT), weights, edges)
    series.append(Series("background", edges, background.fractions, colour_index=6))
    return CurvePlot(series, "$x$", "share of events")


def run_toy_study(context: StudyContext) -> StudyResult:
    """Fig. 11: train our network, and the paper's literal one, in which the condition cannot move the score's peak."""
    seed = context.settings.training.seed
    means = sorted((*TRAINED_MEANS, *UNTRAINED_MEANS))
    rng = np.random.default_rng(seed)
    networks = {"ours": train_toy_network((100,), seed), "literal": train_toy_network((), seed)}
    aucs = {name: {mean: measure_auc(network, mean, rng) for mean in means} for name, network in networks.items()}
    plots = {"fig11_inputs": _build_input_plot(rng)}
    x = np.linspace(-MAX_ABS_X, MAX_ABS_X, 321)
    for name, network in networks.items():
        series = [
            Series(
                f"θ = {mean:g}", x, _compute_scores(network, x, mean), style="--" if mean in UNTRAINED_MEANS else "-"
            )
            for mean in means
        ]
        plots[f"fig11_{name}"] = CurvePlot(series, "$x$", "score", title="dashed: not trained there")
    optimal_auc = compute_bayes_auc()
    table = [["AUC", "ours", "P1's form", "Bayes"]]
    for mean in means:
        table.append([f"θ = {mean:g}", *(f"{aucs[name][mean]:.4f}" for name in networks), f"{optimal_auc:.4f}"])
    return StudyResult(numbers={"auc": aucs, "bayes_auc": optimal_auc}, plots=plots, table=table)
