"""The figures of arXiv:2405.16499 that need no network: the cross section, the mass resolutions and the angles."""

import numpy as np

from inference.training.training_dataset import compute_weights_at_angle
from reco.theory import couplings
from tthcp.report.figures import ContourPlot, CurvePlot, Series
from tthcp.report.plots import ALPHA_LABEL
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.histograms import compute_68_percent_width, fill_normalised
from tthcp.studies.truth_level import load_parton_sample

_FIGURE_4_OBSERVABLES = (
    "cos_theta_star",
    "cos_phi_ll",
    "cos_theta_lh",
    "cos_theta_plus_k",
    "cos_theta_plus_n",
    "cos_theta_plus_r",
    "omega_ll_hh",
    "delta_phi_ll_tt",
    "delta_phi_ll",
)


def scan_cross_section(context: StudyContext) -> StudyResult:
    """Fig. 2: compute σ/σ_SM over κ and α, with the Standard Model's branching ratios and with those of eq. 3."""
    if context.settings.studies.truth_table:
        source = "inclusive"
        term_sums = load_parton_sample(context).term_weights.sum(axis=0)
    else:
        source = "selected"
        term_sums = np.nan_to_num([context.signal.columns[f"weight_{term}"].sum() for term in couplings.TTH_TERMS])
    relative_terms = term_sums / term_sums[0]
    alpha, kappa = np.meshgrid(np.linspace(-90, 90, 61), np.linspace(0.05, 2, 40))
    plots = {}
    ratios = {}
    table = [[f"σ/σ_SM, {source}", "45°", "90°"]]
    for name, decay, title in (("standard", None, "SM decays"), ("phase", "bb", "eq. 3's decays")):
        plots[f"fig2_{name}"] = ContourPlot(
            alpha[0],
            kappa[:, 0],
            np.tensordot(relative_terms, couplings.compute_term_factors(kappa, alpha, decay)[0, :3], 1),
            xlabel=ALPHA_LABEL,
            ylabel=r"$\kappa$",
            zlabel=rf"$\sigma/\sigma_\mathrm{{SM}}$, {source}, {title}",
            levels=(0.2, 1, 2, 3),
        )
        ratios[name] = {
            angle: relative_terms @ couplings.compute_term_factors(1.0, angle, decay)[0, :3] for angle in (45, 90)
        }
        table.append([name, *(f"{ratio:.3f}" for ratio in ratios[name].values())])
    return StudyResult(numbers={"events": source, "ratios": ratios}, plots=plots, table=table)


def measure_mass_resolutions(context: StudyContext) -> StudyResult:
    """Fig. 3: histogram the relative residuals. The reconstructed tops are on shell, so theirs is the line shape."""
    columns = context.signal_with_truth.columns
    plots = {}
    widths = {}
    table = [["mass", "68% within"]]
    for name, max_residual in (("m_top", 0.1), ("m_tt", 1.0)):
        residuals = columns[name] / columns[f"truth_{name}"] - 1
        edges = np.linspace(-max_residual, max_residual, 51)
        widths[name] = compute_68_percent_width(residuals, columns["weight"])
        histogram = fill_normalised(residuals, columns["weight"], edges)
        series = Series(f"68% within {widths[name]:.1%}", edges, histogram.fractions, colour_index=2)
        symbol = context.channel.observables[name].label.removesuffix(" [GeV]")
        plots[f"fig3_{name}"] = CurvePlot([series], f"{symbol}: reconstructed / true − 1", "share of signal")
        table.append([name, f"{widths[name]:.1%}"])
    return StudyResult(numbers=widths, plots=plots, table=table)


def compare_angular_distributions(context: StudyContext) -> StudyResult:
    """Fig. 4: compare the shapes at 0° and 90°. Their separation is the total variation distance."""
    samples = (
        ("α = 0°", context.signal, 0, 2),
        ("α = 90°", context.signal, 90, 1),
        ("background", context.background, 0, 0),
    )
    plots = {}
    separations = {}
    table = [["0° against 90°", "separation"]]
    for name in _FIGURE_4_OBSERVABLES:
        observable = context.channel.observables[name]
        edges = np.linspace(observable.low, observable.high, 13)
        series = []
        for label, batch, angle, colour_index in samples:
            histogram = fill_normalised(batch.columns[name], compute_weights_at_angle(batch, angle), edges)
            series.append(Series(label, edges, histogram.fractions, colour_index=colour_index, band=histogram.band))
        plots[f"fig4_{name}"] = CurvePlot(series, observable.label, "share of events")
        separations[name] = 0.5 * np.abs(series[0].y - series[1].y).sum()
        table.append([name, f"{separations[name]:.3f}"])
    return StudyResult(numbers={"separation": separations}, plots=plots, table=table)
