"""The analysis of arXiv:2405.16499, which cuts on a score and then fits a few angles. Three studies share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from configs.errors import UserError
from configs.statistics import AxisSettings
from inference import metrics
from inference.features import Batch
from inference.model import Model
from reco.arrays import Floats
from stats import critical_values, default_axes, model_building, summed
from stats.model_building import BinnedMeasurement
from stats.template_filling import EventWeightFunction
from tthcp.report.figures import CurvePlot, Series
from tthcp.report.plots import ALPHA_LABEL
from tthcp.storage.event_store import ERA_COLUMN
from tthcp.studies.context import StudyContext

_MIN_EFFECTIVE_BACKGROUND_EVENTS = 50  # simulated events above a cut
COS_THETA_AXIS = AxisSettings(observable="cos_theta_star", edges=(-1, -0.9, -0.7, -0.4, 0, 0.4, 0.7, 0.9, 1))


def _build_paper_axes(*names: str) -> tuple[AxisSettings, ...]:
    """Split each of `names` at its median. cos θ* is the most sensitive observable, so it has the finest bins."""
    return (*(AxisSettings(observable=name, quantiles=(0.5,)) for name in names), COS_THETA_AXIS)


PAPER_AXES = {
    "mlp": _build_paper_axes("delta_phi_ll", "cos_phi_ll", "delta_phi_ll_tt"),
    "gcn": _build_paper_axes("cos_phi_ll", "cos_theta_plus_k"),
}


class _ScoreCut(NamedTuple):
    """A threshold on a score, and the yields above it."""

    threshold: float
    signal: float
    background: float


@dataclass(frozen=True)
class AnalysisMethod:
    """The axes of a fit, and the cut that precedes it as a factor on each event's weight."""

    axes: Sequence[AxisSettings]
    selection: EventWeightFunction | None = None


def optimise_cut(
    signal: metrics.ScoreHistogram, background: metrics.ScoreHistogram, *, relative_uncertainty: float | None = None
) -> _ScoreCut:
    """Maximise S/√(S + B), as in the paper, or with the background's `relative_uncertainty`, eq. 26's significance."""
    s = signal.weight_sums_above
    b = background.weight_sums_above
    background_variance = np.cumsum(background.squared_weight_sums[::-1])[::-1]
    is_allowed = (s > 0) & (b > 0) & (b**2 >= _MIN_EFFECTIVE_BACKGROUND_EVENTS * background_variance)
    if not is_allowed.any():
        raise UserError(
            f"it needs {_MIN_EFFECTIVE_BACKGROUND_EVENTS} effective simulated background events. Add events."
        )
    s = s[is_allowed]
    b = b[is_allowed]
    thresholds = np.flatnonzero(is_allowed) / metrics.SCORE_BIN_COUNT
    if relative_uncertainty is None:
        best_index = np.argmax(s / np.sqrt(s + b))
    else:
        best_index = np.argmax(summed.compute_significance(s, b, relative_uncertainty * b))
    return _ScoreCut(float(thresholds[best_index]), float(s[best_index]), float(b[best_index]))


def select_by_score(model: Model, threshold: float, *, b_tag_threshold: float | None = None) -> EventWeightFunction:
    def compute_mask(columns: Any) -> Floats:
        mask = model.score(Batch(columns))[model.name] >= threshold if len(columns["event"]) else np.zeros(0, bool)
        return mask if b_tag_threshold is None else mask & (columns["btag_4"] > b_tag_threshold)

    return EventWeightFunction(compute_mask, [*model.learner.columns, ERA_COLUMN, "btag_4"])


def build_method_measurement(
    context: StudyContext, method: AnalysisMethod, *, binned_like: BinnedMeasurement | None = None
) -> BinnedMeasurement:
    """Build the joint likelihood of `method` from the simulated datasets, optionally with another's bins."""
    settings = default_axes.replace_fit_settings(context.settings, axes=tuple(method.axes), asymmetries=())
    statistics = settings.statistics.model_copy(update={"method": "joint"})
    settings = settings.model_copy(update={"statistics": statistics})
    summary = context.store.summary
    mc_datasets = {name: dataset for name, dataset in summary.datasets.items() if dataset.kind != "data"}
    if settings.systematics.columns != "all":
        # The methods that are compared must have the same uncertainties, and only some columns are stored under shifts.
        mc_datasets = {name: dataset.model_copy(update={"shifts": ()}) for name, dataset in mc_datasets.items()}
    store = replace(context.store, summary=summary.model_copy(update={"datasets": mc_datasets}))
    return model_building.build_binned_measurement(store, settings, method.selection, binned_like)


def build_scan_plot(series: Sequence[Series], title: str = "") -> CurvePlot:
    levels = {
        f"{level}% CL": q
        for level, q in zip(critical_values.CONFIDENCE_LEVELS, critical_values.WILKS_THRESHOLDS, strict=True)
    }
    return CurvePlot(series, ALPHA_LABEL, r"$-2\,\Delta\ln L$", title=title, ylim=(0, 14), levels=levels)
