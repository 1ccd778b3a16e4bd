"""The study `likelihood`: eq. 27 of arXiv:2405.16499 beside the joint likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from configs.statistics import LUMINOSITY_NUISANCE, AxisSettings
from reco.arrays import Floats
from stats import critical_values, intervals, summed, toys
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model as FitModel
from stats.model import build_rate_uncertainties
from stats.model_building import BinnedMeasurement
from stats.templates import Template
from tthcp.report.figures import CurvePlot, LineStyle, Plot, Series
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

_LUMINOSITIES_FB = (300, 3000)
_COVERAGE_ANGLE = 45


def _set_background_uncertainty(context: StudyContext, model: FitModel, size: float) -> FitModel:
    rates = build_rate_uncertainties(model.templates, context.settings.uncertainties.signal, size, luminosity=0)
    luminosity_rates = {name: factors for name, factors in model.rates.items() if name == LUMINOSITY_NUISANCE}
    return replace(model, rates={**rates, **luminosity_rates}, free={})


def _measure_joint_coverage(model: FitModel, toy_count: int) -> float:
    """Return the fraction of toys at α = 45° whose asymptotic 95% interval contains 45°."""
    angle = float(_COVERAGE_ANGLE)
    asimov = Likelihood(model, model.compute_total_yields(1.0, angle))
    points = Fitter(asimov).fit_at_angles(angle).parameters
    q = toys.run_toys(model, [toys.ToyHypothesis.from_fit(asimov, points[0])], 1.0, toy_count, 0)[0, 0]
    return float(
        np.mean(q <= critical_values.compute_asymptotic_thresholds(asimov, points, is_kappa_profiled=False)[0, 1])
    )


def _build_signal_region_plot(cell_templates: Mapping[str, Template]) -> CurvePlot:
    """Return Fig. 9, from templates whose last axis is cos θ*."""
    edges = np.array(COS_THETA_AXIS.edges)

    def compute_density(kappa: float, angle: float) -> Floats:
        total = np.sum(
            [template.compute_yields_and_variances(kappa, angle)[0] for template in cell_templates.values()], axis=0
        )
        return total.reshape(-1, len(edges) - 1).sum(axis=0) / np.diff(edges)

    reference = compute_density(1, 0)
    series = [Series(f"α = {angle}°", edges, compute_density(1, angle), reference=reference) for angle in (0, 45, 90)]
    series.append(Series("background alone", edges, compute_density(0, 0), reference=reference, style=":"))
    title = r"after the GCN's cut, $\epsilon_b$ = 70%"
    return CurvePlot(series, r"$\cos\theta^*$", "events / unit", title=title, ratio_label="/ SM")


class _LikelihoodCase(NamedTuple):
    """The intervals and coverages for one network, b tagging and luminosity, and the curves of Fig. 10."""

    numbers: dict[str, Any]
    joint_scan: Series
    summed_scan: Series


def _get_cell_templates(measurement: BinnedMeasurement) -> Mapping[str, Template]:
    return next(iter(measurement.fit_channels.values())).cell_templates


def _evaluate_case(
    context: StudyContext, measurement: BinnedMeasurement, axes: Sequence[AxisSettings], scale: float
) -> _LikelihoodCase:
    """Compare eq. 27 with the joint likelihood at `scale` times the run's luminosity. The curves have no label."""
    toy_count = context.settings.studies.toys
    shape = [len(axis.cuts) + 1 for axis in axes]
    templates = {process: cells.scale_yields(scale, 1.0) for process, cells in _get_cell_templates(measurement).items()}
    summed_scan = intervals.scan(Likelihood(summed.build_summed_model(templates, shape)), wilks=True)
    numbers: dict[str, Any] = {
        "eq27_deg": summed_scan.interval(95),
        "eq27_ranges_deg": summed_scan.find_allowed_ranges(95),
        "eq27_coverage": summed.coverage(templates, shape, _COVERAGE_ANGLE, toy_count)[95],
    }
    angles = np.linspace(-90, 90, 37)
    models = {size: _set_background_uncertainty(context, measurement.model, size).scaled(scale) for size in (0.05, 0.2)}
    q = {}
    for size, model in models.items():
        scan = intervals.expected(model)
        coverage = summed.coverage(templates, shape, _COVERAGE_ANGLE, toy_count, model.rates)  # type: ignore[arg-type]
        numbers[f"joint_deg_{size:.0%}"] = scan.interval(95)
        numbers[f"joint_ranges_deg_{size:.0%}"] = scan.find_allowed_ranges(95)
        numbers[f"eq27_coverage_{size:.0%}"] = coverage[95]
        q[size] = intervals.compute_expected_q(model, angles.tolist())
    numbers["joint_coverage_20%"] = _measure_joint_coverage(models[0.2], toy_count)
    return _LikelihoodCase(
        numbers=numbers,
        joint_scan=Series("", angles, q[0.2], band=(q[0.2], q[0.05])),
        summed_scan=Series("", summed_scan.alpha, summed_scan.q),
    )


def _format_case_row(case: Mapping[str, Any]) -> list[str]:
    return [
        "{network}, {b_efficiency}%, {luminosity_fb} fb⁻¹".format(**case),
        *(f"{case[key][1]:.1f}°" for key in ("eq27_deg", "joint_deg_5%", "joint_deg_20%")),
        *(f"{case[key]:.3f}" for key in ("eq27_coverage", "eq27_coverage_20%", "joint_coverage_20%")),
    ]


def compare_likelihoods(context: StudyContext) -> StudyResult:
    """Fig. 9 and 10: compare the intervals of eq. 27 and of the joint likelihood, and their coverage at α = 45°."""
    context.require_interference()
    joint_scans: dict[int, list[Series]] = {luminosity: [] for luminosity in _LUMINOSITIES_FB}
    summed_scans: dict[int, list[Series]] = {luminosity: [] for luminosity in _LUMINOSITIES_FB}
    plots: dict[str, Plot] = {}
    cases = []
    for name, model in context.get_models("mlp", "gcn").items():
        axes = PAPER_AXES[name]
        score_angle = model.learner.options.score_angle
        for efficiency, b_tag_threshold in ((85, None), (70, context.settings.studies.tight_tag)):
            cut = optimise_cut(*fill_score_histograms(context, model, score_angle, b_tag_threshold=b_tag_threshold))
            selection = select_by_score(model, cut.threshold, b_tag_threshold=b_tag_threshold)
            measurement = build_method_measurement(context, AnalysisMethod(axes, selection))
            if name == "gcn" and efficiency == 70:
                plots["fig9"] = _build_signal_region_plot(_get_cell_templates(measurement))
            label = rf"{name}, $\epsilon_b$ = {efficiency}%"
            colour_index = 2 if name == "gcn" else 1
            style: LineStyle = "-" if b_tag_threshold else "--"
            for luminosity in _LUMINOSITIES_FB:
                case = _evaluate_case(context, measurement, axes, luminosity / context.store.summary.luminosity_fb)
                cases.append({"network": name, "b_efficiency": efficiency, "luminosity_fb": luminosity, **case.numbers})
                for scans, scan in ((joint_scans, case.joint_scan), (summed_scans, case.summed_scan)):
                    scans[luminosity].append(replace(scan, label=label, colour_index=colour_index, style=style))
    for kind, scans, title in (
        ("joint", joint_scans, "joint likelihood; background known to 20% (line) to 5%"),
        ("eq27", summed_scans, "eq. 27, which is too narrow"),
    ):
        for luminosity, series in scans.items():
            plots[f"fig10_{kind}_{luminosity}"] = build_scan_plot(series, f"{luminosity} fb$^{{-1}}$, {title}")
    header = ["95% limit on α", "eq. 27", "joint, 5%", "joint, 20%", "eq. 27 covers", "with 20%", "joint covers"]
    return StudyResult(
        numbers={"caveat": summed.CAVEAT, "cases": cases},
        plots=plots,
        table=[header, *map(_format_case_row, cases)],
        plots_with_luminosity=("fig9",),
    )
