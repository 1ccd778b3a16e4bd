"""The study `methods`: the sensitivity of the learned observables beside that of a cut on a score."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from configs.errors import UserError
from configs.settings import Settings
from reco import identity
from reco.arrays import Floats
from stats import intervals
from stats.model import Model as FitModel
from stats.ranges import format_ranges
from stats.row_factors import ChannelFactors
from stats.template_filling import EventWeightFunction
from tthcp.report.figures import Series
from tthcp.studies.classification import fill_score_histograms
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.score_cuts import (
    COS_THETA_AXIS,
    PAPER_AXES,
    AnalysisMethod,
    build_method_measurement,
    build_scan_plot,
    optimise_cut,
    select_by_score,
)

_SPLIT_RANDOM_STREAM = 503
_LEARNED_METHOD = "learned observables"


def _select_half(method: AnalysisMethod, *, is_first_half: bool) -> AnalysisMethod:
    """Return `method` on a random half of the events, with doubled weights."""
    selection = method.selection

    def compute_factors(columns: Any) -> Floats:
        factors = 2.0 * ((identity.draw_uniform(columns["event"], _SPLIT_RANDOM_STREAM) < 0.5) == is_first_half)
        return factors * selection.factor(columns) if selection else factors

    return replace(
        method, selection=EventWeightFunction(compute_factors, [*(selection.columns if selection else ()), "event"])
    )


def _compute_shift_and_covariance(model: FitModel) -> tuple[Floats, Floats]:
    """Return each bin's change from 0° to 90°, and the bins' covariance, for a model from half of the events."""
    yields = {}
    variances = []
    for process, template in model.templates.items():
        yields[process], variance = template.compute_yields_and_variances(1.0, 90.0)
        variances.append(variance)
    rate_shifts = np.array(
        [
            sum(np.log(factor) * yields[process] for process, factor in factors.items())
            for factors in model.rates.values()
        ]
    )
    mc_variance = 0.5 * model.simulation_statistics * sum(variances)  # that of the whole sample
    covariance = np.diag(np.maximum(model.compute_total_yields() + mc_variance, 1e-9))
    if len(rate_shifts):
        covariance = covariance + rate_shifts.T @ rate_shifts
    channel_shifts = ChannelFactors(model).log_rates * sum(yields.values())
    covariance = covariance + channel_shifts.T @ channel_shifts
    return model.compute_total_yields(1.0, 90.0) - model.compute_total_yields(), covariance


def _cross_validate_significance(context: StudyContext, method: AnalysisMethod) -> float:
    """Return an estimate of √q at 90° that MC statistical noise cannot inflate.

    One half of the events gives the bins and the optimal linear statistic, and the other gives that statistic's shift
    and standard deviation. The result is the mean over both assignments of the halves.
    """
    significances = []
    for is_first_half in (False, True):
        training = build_method_measurement(context, _select_half(method, is_first_half=is_first_half))
        test = build_method_measurement(
            context, _select_half(method, is_first_half=not is_first_half), binned_like=training
        )
        training_shift, training_covariance = _compute_shift_and_covariance(training.model)
        test_shift, test_covariance = _compute_shift_and_covariance(test.model)
        weights = np.linalg.solve(training_covariance, training_shift)
        significances.append(weights @ test_shift / np.sqrt(weights @ test_covariance @ weights))
    return float(np.mean(significances))


def _find_luminosity_scale(model: FitModel, q: float) -> float | None:
    """Return the multiple of its luminosity at which `model` gives this q at 90°, or None if it is out of range."""

    def compute_excess(log_scale: float) -> float:
        return float(intervals.compute_expected_q(model, [90.0], luminosity=np.exp(log_scale))[0] - q)

    if not compute_excess(-12) < 0 < compute_excess(5):
        return None
    return float(np.exp(brentq(compute_excess, -12, 5, xtol=1e-3)))


def _list_methods(context: StudyContext) -> dict[str, AnalysisMethod]:
    methods = {"cos θ* alone": AnalysisMethod([COS_THETA_AXIS])}
    for name, model in context.get_models("p1_mlp", "p1_gcn", "mlp", "gcn").items():
        options = model.learner.options
        axes = PAPER_AXES[options.kind]
        histograms = fill_score_histograms(context, model, options.score_angle)
        cut = optimise_cut(*histograms)
        methods[f"{name}, P1's cut"] = AnalysisMethod(axes, select_by_score(model, cut.threshold))
        if not name.startswith("p1"):  # a tighter cut, which favours the paper's method
            cut = optimise_cut(*histograms, relative_uncertainty=context.settings.uncertainties.background)
            methods[f"{name}, eq. 26's cut"] = AnalysisMethod(axes, select_by_score(model, cut.threshold))
    default_settings = Settings().select_channel(context.channel.name)
    methods[_LEARNED_METHOD] = AnalysisMethod(default_settings.analysis.fit.axes)
    return methods


def compare_methods(context: StudyContext) -> StudyResult:
    """Compute the expected interval of each method, on the same events and with the same uncertainties."""
    if "optimal" not in context.trained_names:
        raise UserError(f"it needs the learned observables. Add optimal to {context.channel.name}.models.")
    context.require_interference()
    methods = _list_methods(context)
    fit_models = {name: build_method_measurement(context, method).model for name, method in methods.items()}
    numbers = {}
    series = []
    table = [["", "95% CL", "√q at 90°", "across halves", "learned needs this share of the luminosity"]]
    for name, fit_model in fit_models.items():
        scan = intervals.expected(fit_model)
        q = float(intervals.compute_expected_q(fit_model, [90.0])[0])
        cross_validated = _cross_validate_significance(context, methods[name])
        luminosity_scale = _find_luminosity_scale(fit_models[_LEARNED_METHOD], q)
        numbers[name] = {
            "alpha_95_deg": scan.interval(95),
            "alpha_95_ranges_deg": scan.find_allowed_ranges(95),
            "root_q_at_90": q**0.5,
            "bins": fit_model.bin_count,
            "root_q_at_90_across_halves": cross_validated,
            "luminosity_share_that_learned_needs": luminosity_scale,
        }
        series.append(Series(name, scan.alpha, scan.q))
        ranges = format_ranges(scan.find_allowed_ranges(95))
        table.append([name, ranges, f"{q**0.5:.2f}", f"{cross_validated:.2f}", f"{luminosity_scale or np.nan:.3f}"])
    plots = {"scans": build_scan_plot(series)}
    return StudyResult(numbers=numbers, plots=plots, table=table, plots_with_luminosity=("scans",))
