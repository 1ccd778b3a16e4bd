"""The parton-level studies of arXiv:2308.00027: Fisher information, the shapes, and the SMEFT coefficients."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from configs.errors import UserError
from inference import metrics
from inference.learners.base import stack_signal_weights
from reco.arrays import Floats
from reco.observables.parton_level_observables import (
    DECAY_PRODUCT_PAIRS,
    DECAY_PRODUCT_SYMBOLS,
    LEADING_OBSERVABLES,
    OBSERVABLES,
    compute_parton_observables,
)
from reco.partons import TRUTH_COLUMNS, TRUTH_PREFIX, Partons
from reco.theory import couplings
from tthcp.report.figures import BarChart, ContourPlot, CurvePlot, Series
from tthcp.report.plots import ALPHA_LABEL, SMEFT_LABELS
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.histograms import fill_normalised

_FISHER_BIN_COUNT = 10
_MAX_TABULATED_PAIRS = 5
_EQUATION_25_OBSERVABLES = ("delta_eta_tt", "theta_cs", "b4", "delta_phi_tt", "pt_higgs", "m_tt")
_PARTICLES_BY_CHARGE = ("b", "down_plus", "up_plus", "bbar", "down_minus", "up_minus", "higgs")
_TOP_EXCHANGE_ORDER = [3, 4, 5, 0, 1, 2, 6]


@dataclass(frozen=True)
class PartonSample:
    """Signal events at parton level. `term_weights`, of shape (N, 3), are the even, odd and interference weights."""

    partons: Partons
    term_weights: Floats


def _read_momenta(table: Any) -> Floats:
    """Return the momenta, of shape (7, 4, N), from tthcp's truth columns or from columns named by charge."""
    if TRUTH_COLUMNS[0] in table.column_names:
        return Partons.from_columns({name: table[name].to_numpy() for name in TRUTH_COLUMNS}, TRUTH_PREFIX).momenta
    components = ("E", "px", "py", "pz")
    momenta = np.array(
        [[table[f"{particle}_{component}"] for component in components] for particle in _PARTICLES_BY_CHARGE], float
    )
    return np.where(np.array(table["top_is_leptonic"], bool), momenta, momenta[_TOP_EXCHANGE_ORDER])


def _read_truth_table(path: Path) -> PartonSample:
    """Return the events of a Parquet file that have finite momenta and weights."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
        momenta = _read_momenta(table)
        term_weights = np.array([table[f"weight_{term}"] for term in couplings.TTH_TERMS], float).T
    except (OSError, pa.ArrowException, KeyError, ValueError) as error:
        raise UserError(f"studies.truth_table: can't use {path} ({error}). The manual lists its columns.") from error
    is_finite = np.isfinite(momenta).all(axis=(0, 1)) & np.isfinite(term_weights).all(axis=1)
    if not is_finite.any():
        raise UserError(
            f"studies.truth_table: no event of {path} has finite momenta and three finite weights. Use another file."
        )
    return PartonSample(Partons(momenta[:, :, is_finite]), term_weights[is_finite])


def load_parton_sample(context: StudyContext) -> PartonSample:
    """Return the events of `studies.truth_table` if it is set, and otherwise the truth of the selected signal."""
    if path := context.settings.studies.truth_table:
        return _read_truth_table(path)
    context.require_interference()
    return PartonSample(context.signal_with_truth.truth, stack_signal_weights(context.signal_with_truth.columns))


def estimate_fisher_information(values: Floats, weights: Floats, weight_derivatives: Floats) -> tuple[float, float]:
    """Estimate the Fisher information per event in the shape of one observable, in bins of equal weight.

    Args:
        values: The observable, of shape (N,).
        weights: Each event's Standard Model weight.
        weight_derivatives: The derivative of each weight with respect to the parameter.

    Returns:
        The information, less the bias from the MC statistical noise of the sample, and its standard error.
    """
    inner_edges = metrics.compute_weighted_quantile(
        values, weights, np.arange(1, _FISHER_BIN_COUNT) / _FISHER_BIN_COUNT
    )
    bin_indices = np.searchsorted(inner_edges, values)
    shape_derivatives = weight_derivatives - weights * weight_derivatives.sum() / weights.sum()
    yields = np.bincount(bin_indices, weights, _FISHER_BIN_COUNT)
    derivatives = np.bincount(bin_indices, shape_derivatives, _FISHER_BIN_COUNT)
    noise = np.bincount(bin_indices, shape_derivatives**2, _FISHER_BIN_COUNT)
    scale = np.divide(1.0, yields * weights.sum(), out=np.zeros(_FISHER_BIN_COUNT), where=yields > 0)
    variance = (4 * np.maximum(derivatives**2 - noise, 0) * noise + 2 * noise**2) @ scale**2
    return float((derivatives**2 - noise) @ scale), float(np.sqrt(variance))


def rank_by_fisher_information(context: StudyContext) -> StudyResult:
    """Fig. 2 and eq. 25: rank CP-odd observables by their information on α in radians, and even ones on sin²α."""
    sample = load_parton_sample(context)
    values = compute_parton_observables(sample.partons)
    even, odd, interference = sample.term_weights.T
    pair_labels = {
        f"{first}_{second}": f"${DECAY_PRODUCT_SYMBOLS[0][first]},\\,{DECAY_PRODUCT_SYMBOLS[1][second]}$"
        for first, second in DECAY_PRODUCT_PAIRS
    }
    pairs = {
        pair: {
            kind: estimate_fisher_information(values[f"{kind}_{pair}"], even, interference)
            for kind in ("o", "sin_delta_phi")
        }
        for pair in pair_labels
    }
    pairs = dict(sorted(pairs.items(), key=lambda item: -item[1]["o"][0]))
    ranking = {name: estimate_fisher_information(values[name], even, odd - even) for name in _EQUATION_25_OBSERVABLES}
    ranking = dict(sorted(ranking.items(), key=lambda item: -item[1][0]))
    plots = {
        "fig2": BarChart(
            [pair_labels[pair] for pair in pairs],
            {
                r"$\sin\Delta\phi_{AB}$": [pairs[pair]["sin_delta_phi"][0] for pair in pairs],
                r"$\mathcal{O}_{AB}$": [pairs[pair]["o"][0] for pair in pairs],
            },
            r"Fisher information on $\alpha$, for each event",
        ),
        "eq25": BarChart(
            [OBSERVABLES[name].label.removesuffix(" [GeV]") for name in ranking],
            {"": [value for value, _ in ranking.values()]},
            r"Fisher information on $\sin^2\alpha$, for each event",
        ),
    }
    estimates = {f"o_{pair}": pairs[pair]["o"] for pair in list(pairs)[:_MAX_TABULATED_PAIRS]} | ranking
    table = [["observable", "information"]]
    table += [[name, f"{value:.5f} ± {error:.5f}"] for name, (value, error) in estimates.items()]
    return StudyResult(numbers={"pairs": pairs, "ranking": ranking}, plots=plots, table=table)


def compare_parton_shapes(context: StudyContext) -> StudyResult:
    """Fig. 3: histogram the leading observables at 0°, 45° and 90°."""
    sample = load_parton_sample(context)
    plots = {}
    numbers = {}
    for name, values in compute_parton_observables(sample.partons, LEADING_OBSERVABLES).items():
        observable = OBSERVABLES[name]
        edges = np.linspace(observable.low, observable.high, 21)
        numbers[name] = {"edges": edges}
        series = []
        for angle, colour_index in ((0, 3), (45, 2), (90, 1)):
            weights = sample.term_weights @ couplings.compute_rate_matrix([angle])[0]
            fractions = fill_normalised(values, weights, edges).fractions
            numbers[name][str(angle)] = fractions
            series.append(Series(f"α = {angle}°", edges, fractions, colour_index=colour_index))
        plots[f"fig3_{name}"] = CurvePlot(series, observable.label, "share of events", title="parton level")
    return StudyResult(numbers=numbers, plots=plots)


def scan_smeft_coefficients(_context: StudyContext) -> StudyResult:
    """Eq. 11: compute κ and α over the Wilson coefficients, for Λ = 1 TeV."""
    grid = np.linspace(-14, 14, 57)
    kappa, alpha = couplings.from_smeft(*np.meshgrid(grid, grid))
    xlabel, ylabel = SMEFT_LABELS
    plots = {
        "eq11_kappa": ContourPlot(
            grid, grid, kappa, xlabel=xlabel, ylabel=ylabel, zlabel=r"$\kappa$", levels=(0.5, 1, 1.5)
        ),
        "eq11_alpha": ContourPlot(
            grid, grid, alpha, xlabel=xlabel, ylabel=ylabel, zlabel=ALPHA_LABEL, levels=(-45, -25, 0, 25, 45)
        ),
    }
    coefficients = {angle: couplings.to_smeft(1.0, angle) for angle in (25, 45, 90)}
    table = [["κ = 1", "f", "f̃"]]
    table += [[f"α = {angle}°", f"{even:.2f}", f"{odd:.2f}"] for angle, (even, odd) in coefficients.items()]
    return StudyResult(numbers={"coefficients_at_kappa_1": coefficients}, plots=plots, table=table)
