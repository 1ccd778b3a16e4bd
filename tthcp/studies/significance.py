"""The study `significance`: the counting significance after a cut on a score."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reco.arrays import Floats
from stats import summed
from tthcp.report.figures import ContourPlot, Plot
from tthcp.report.plots import ALPHA_LABEL
from tthcp.studies.classification import fill_score_histograms
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.score_cuts import (
    optimise_cut,
)

_SIGNIFICANCE_LEVELS = (1, 2, 3, 5)


@dataclass(frozen=True, kw_only=True)
class _CountingExperiment:
    """The yields after the best cut at each angle, for κ = 1 and the luminosity `nominal_fb`."""

    signal: Floats
    background: Floats
    nominal_fb: float
    relative_uncertainty: float

    def compute_significance(self, luminosity_fb: Any, kappa: Any) -> Floats:
        """Return eq. 26. The arguments broadcast against the yields."""
        return summed.compute_significance(
            self.signal * luminosity_fb / self.nominal_fb * kappa**2,
            self.background * luminosity_fb / self.nominal_fb,
            self.relative_uncertainty * self.background * luminosity_fb / self.nominal_fb,
        )


def _build_significance_plots(name: str, angles: Floats, experiment: _CountingExperiment) -> dict[str, Plot]:
    luminosities = np.linspace(100, 3000, 30)
    kappas = np.linspace(0.1, 2, 39)
    plots: dict[str, Plot] = {}
    for kappa in (0.1, 1.0):
        plots[f"fig7_{name}_kappa_{kappa:g}"] = ContourPlot(
            angles,
            luminosities,
            experiment.compute_significance(luminosities[:, None], kappa),
            xlabel=ALPHA_LABEL,
            ylabel=r"luminosity [fb$^{-1}$]",
            zlabel=rf"significance, {name}, $\kappa$ = {kappa:g}",
            levels=_SIGNIFICANCE_LEVELS,
        )
    plots[f"fig7_{name}_1000"] = ContourPlot(
        angles,
        kappas,
        experiment.compute_significance(1000, kappas[:, None]),
        xlabel=ALPHA_LABEL,
        ylabel=r"$\kappa$",
        zlabel=rf"significance, {name}, 1000 fb$^{{-1}}$",
        levels=_SIGNIFICANCE_LEVELS,
    )
    return plots


def scan_significance(context: StudyContext) -> StudyResult:
    """Fig. 7: compute eq. 26 after the best cut at each angle, with the run's uncertainty on the background."""
    nominal_fb = context.store.summary.luminosity_fb
    angles = np.linspace(-90, 90, 13)
    numbers = {}
    plots: dict[str, Plot] = {}
    table = [["", "cut", "S", "B", "eq. 26", "with no uncertainty"]]
    for name, model in context.get_models("mlp", "gcn").items():
        cuts = [optimise_cut(*fill_score_histograms(context, model, angle)) for angle in angles]
        thresholds, signal, background = np.transpose(cuts)
        experiment = _CountingExperiment(
            signal=signal,
            background=background,
            nominal_fb=nominal_fb,
            relative_uncertainty=context.settings.uncertainties.background,
        )
        plots |= _build_significance_plots(name, angles, experiment)
        significance = experiment.compute_significance(nominal_fb, 1.0)
        statistical_significance = replace(experiment, relative_uncertainty=0.0).compute_significance(nominal_fb, 1.0)
        numbers[name] = {
            "alpha_deg": angles,
            "cut": thresholds,
            "signal": signal,
            "background": background,
            "significance": significance,
        }
        columns = thresholds, signal, background, significance, statistical_significance
        for index in np.flatnonzero(np.isin(angles, (0, 90))):
            table.append([f"{name}, {angles[index]:g}°", *(f"{column[index]:.3g}" for column in columns)])
    return StudyResult(numbers=numbers, plots=plots, table=table)
