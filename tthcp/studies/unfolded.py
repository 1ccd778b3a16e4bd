"""The unfolding studies of arXiv:2308.00027: masses, closure, prior dependence and sensitivity, on held-out events."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from inference import metrics
from inference.evaluation import compute_log_likelihoods
from inference.features import FeatureDict
from inference.model import Model
from inference.training.training_dataset import compute_weights_at_angle
from inference.unfolding import iteration, parton_histograms
from reco import identity
from reco.arrays import Floats
from reco.observables.parton_level_observables import LEADING_OBSERVABLES, OBSERVABLES, compute_parton_observables
from tthcp.report.figures import BarChart, CurvePlot, LineStyle, Plot, Series
from tthcp.studies.context import StudyContext, StudyResult
from tthcp.studies.histograms import compute_68_percent_width, fill_normalised

_DRAW_COUNT = 24
_REDUCED_DRAW_COUNT = 4
_RANK_DRAW_COUNT = 19
_RANK_RANDOM_STREAM = 601
_MASS_RANGES = {
    "m_top_lep": (165, 180),
    "m_top_had": (165, 180),
    "m_w_had": (70, 90),
    "m_higgs_top_had": (280, 1080),
    "m_tt": (330, 1330),
}
_RESONANCE_MASSES = ("m_top_lep", "m_top_had", "m_w_had")
_MIN_BULK_FRACTION = 0.02  # of the truth, in a bin that belongs to the bulk
_COVERAGE_LEVELS = (0.68, 0.95)
_LIKELIHOOD_EVENT_COUNT = 5000
_BIN_COUNT = 16
_CHI_SQUARE_BIN_COUNT = 64
_CHI_SQUARE_EVENT_COUNT = 120_000  # the size of the paper's samples
_TRAINING_ANGLES = {-45: "trained_at_minus_45", 0: "trained_at_0", 45: "trained_at_45"}


def _get_flow(context: StudyContext) -> Model:
    return context.get_models("unfolded")["unfolded"]


def _sample_posterior(
    context: StudyContext, model: Model, names: Collection[str], draw_count: int = _DRAW_COUNT
) -> FeatureDict:
    """Return posterior draws of the parton-level observables `names`, each of shape (N, `draw_count`)."""
    return parton_histograms.draw_observables(model, context.signal_with_truth, list(names), draw_count)


def _histogram_draws(draws: FeatureDict, edges: FeatureDict, weights: Floats) -> dict[str, Floats]:
    """Return the normalised histogram of each observable's draws."""
    counts = parton_histograms.histogram_draws(draws, edges, weights)
    return dict(zip(edges, counts / counts.sum(axis=1, keepdims=True), strict=True))


def _compute_network_errors(context: StudyContext, model: Model, edges: FeatureDict, weights: Floats) -> dict[str, Any]:
    """Return each normalised histogram's standard deviation over samples of the Bayesian network's weights."""
    sample_count = context.settings.unfolding.weight_samples
    samples = parton_histograms.draw_with_weight_samples(model, context.signal_with_truth, list(edges), sample_count)
    histograms = [_histogram_draws(draws, edges, weights) for draws in samples]
    if not histograms:
        return dict.fromkeys(edges, 0.0)
    return {name: np.std([histogram[name] for histogram in histograms], axis=0, ddof=1) for name in edges}


def _compute_classical_observables(context: StudyContext) -> FeatureDict:
    """Return the leading observables from the kinematic reconstruction."""
    return compute_parton_observables(
        context.channel.inputs.build_partons(context.signal_with_truth.columns), LEADING_OBSERVABLES
    )


def _compute_half_width(values: Floats, weights: Floats) -> float:
    """Return half the interquartile range, which for a Breit-Wigner distribution is Γ/2."""
    is_finite = np.isfinite(values)
    return float(
        np.ptp(metrics.compute_weighted_quantile(values[is_finite], weights[is_finite], np.array([0.25, 0.75]))) / 2
    )


def compare_mass_peaks(context: StudyContext) -> StudyResult:
    """Fig. 4: compare the unfolded and the true masses, for events without extra jets and for all."""
    batch = context.signal_with_truth
    model = _get_flow(context)
    edges = {name: np.linspace(low, high, 26) for name, (low, high) in _MASS_RANGES.items()}
    draws = _sample_posterior(context, model, edges, _REDUCED_DRAW_COUNT)
    true_values = compute_parton_observables(batch.truth, edges)
    weights = compute_weights_at_angle(batch, 0)
    has_no_extra_jet = batch.columns["n_other_jets"] == batch.columns["n_other_jets"].min()
    series: dict[str, list[Series]] = {name: [] for name in edges}
    subsets = ("no extra jet", weights * has_no_extra_jet, 3), ("all events", weights, 1)
    for label, subset_weights, colour_index in subsets:
        errors = _compute_network_errors(context, model, edges, subset_weights)
        for name, unfolded in _histogram_draws(draws, edges, subset_weights).items():
            truth = fill_normalised(true_values[name], subset_weights, edges[name]).fractions
            band = unfolded - errors[name], unfolded + errors[name]
            series[name] += [
                Series(
                    f"{label}, unfolded", edges[name], unfolded, colour_index=colour_index, band=band, reference=truth
                ),
                Series(f"{label}, truth", edges[name], truth, colour_index=colour_index, style="--"),
            ]
    plots = {
        f"fig4_{name}": CurvePlot(series[name], OBSERVABLES[name].label, "share of events", ratio_label="/ truth")
        for name in edges
    }
    half_widths = {}
    table = [["half-width [GeV]", "truth", "unfolded"]]
    for name in _RESONANCE_MASSES:
        half_widths[name] = {
            "truth": _compute_half_width(true_values[name], weights),
            "unfolded": _compute_half_width(draws[name].ravel(), np.repeat(weights, _REDUCED_DRAW_COUNT)),
        }
        table.append([name, *(f"{width:.3f}" for width in half_widths[name].values())])
    return StudyResult(numbers={"half_widths": half_widths}, plots=plots, table=table)


def _measure_coverage(
    columns: Mapping[str, Floats], draws: Floats, true_values: Floats, weights: Floats
) -> dict[str, list[float]]:
    """Return the coverage of the central 68% and 95% posterior intervals in subsets of the events.

    It follows from the rank of the true value among the draws, which is dithered to be continuous.
    """
    ranks = (draws < true_values[:, None]).sum(axis=1) + identity.draw_uniform(columns["event"], _RANK_RANDOM_STREAM)
    distances = np.abs(ranks / (np.isfinite(draws).sum(axis=1) + 1) - 0.5)
    extra_jet_counts = np.minimum(columns["n_other_jets"] - columns["n_other_jets"].min(), 3)
    pt_bins = np.searchsorted([60, 120, 200], columns["pt_higgs"])
    masks = {"all": np.ones(len(true_values), bool)}
    masks |= {f"{count} extra jets": extra_jet_counts == count for count in range(4)}
    masks |= {f"pT(h) bin {index}": pt_bins == index for index in range(4)}
    return {
        name: [float(np.average(distances[mask] < level / 2, weights=weights[mask])) for level in _COVERAGE_LEVELS]
        for name, mask in masks.items()
        if weights[mask].sum() > 0
    }


def _compare_log_likelihoods(context: StudyContext, model: Model) -> dict[str, float]:
    """Return the mean log likelihood of `model`, and that of a flow without a condition."""
    options = context.copy_options("unfolded", condition="none", bayesian="none", calibrate=False, epochs=6)
    flows = {"conditional": model, **context.get_variants({"unconditional": options}, fold_count=2)}
    batch = context.signal_with_truth
    subsample = batch[np.arange(0, len(batch), max(1, len(batch) // _LIKELIHOOD_EVENT_COUNT))]
    return {
        name: float(
            np.average(compute_log_likelihoods(flow, subsample), weights=compute_weights_at_angle(subsample, 0))
        )
        for name, flow in flows.items()
    }


def _build_closure_table(numbers: Mapping[str, Any], log_likelihoods: Mapping[str, float]) -> list[list[str]]:
    header = ["", "largest deviation", "bins off", "68% covers", "95% covers", "worst gap", "resolution", "classical"]
    table = [header]
    for name, entry in numbers.items():
        table.append(
            [
                name,
                f"{entry['largest_deviation']:.1%}",
                f"{entry['bins_beyond_3_percent_and_2_errors']} of {entry['bins_in_bulk']}",
                *(f"{coverage:.3f}" for coverage in entry["coverage"]["all"]),
                *(f"{entry[key]:.3f}" for key in ("worst_coverage_gap", "resolution", "classical_resolution")),
            ]
        )
    empty_cells = [""] * (len(header) - 2)
    return table + [[f"ln likelihood, {name}", f"{value:.2f}", *empty_cells] for name, value in log_likelihoods.items()]


def check_closure(context: StudyContext) -> StudyResult:
    """Fig. 5: compare the unfolded and the true shapes, and add tests that a flow which ignores its input fails."""
    batch = context.signal_with_truth
    model = _get_flow(context)
    edges = parton_histograms.compute_uniform_edges(LEADING_OBSERVABLES, _BIN_COUNT)
    weights = compute_weights_at_angle(batch, 0)
    true_values = compute_parton_observables(batch.truth, LEADING_OBSERVABLES)
    classical_values = _compute_classical_observables(context)
    # The draws of one call are stratified, so ranks among them would be too regular. These draws are independent.
    independent_draws = [
        _sample_posterior(context, replace(model, learner=replace(model.learner, seed=seed)), LEADING_OBSERVABLES, 1)
        for seed in range(_RANK_DRAW_COUNT)
    ]
    draws = _sample_posterior(context, model, LEADING_OBSERVABLES)
    network_errors = _compute_network_errors(context, model, edges, weights)
    numbers = {}
    plots = {}
    for name, unfolded in _histogram_draws(draws, edges, weights).items():
        true_histogram = fill_normalised(true_values[name], weights, edges[name])
        truth = true_histogram.fractions
        is_bulk = truth > _MIN_BULK_FRACTION
        is_deviant = np.abs(unfolded - truth) > np.maximum(0.03 * truth, 2 * true_histogram.errors)
        rank_draws = np.hstack([draw[name] for draw in independent_draws])
        coverage = _measure_coverage(batch.columns, rank_draws, true_values[name], weights)
        numbers[name] = {
            "largest_deviation": np.abs(unfolded / np.maximum(truth, 1e-12) - 1)[is_bulk].max(),
            "bins_beyond_3_percent_and_2_errors": int(is_deviant[is_bulk].sum()),
            "bins_in_bulk": int(is_bulk.sum()),
            "coverage": coverage,
            "worst_coverage_gap": np.abs(np.subtract(list(coverage.values()), _COVERAGE_LEVELS)).max(),
            "resolution": compute_68_percent_width(np.nanmedian(draws[name], axis=1) - true_values[name], weights),
            "classical_resolution": compute_68_percent_width(classical_values[name] - true_values[name], weights),
        }
        band = unfolded - network_errors[name], unfolded + network_errors[name]
        classical = fill_normalised(classical_values[name], weights, edges[name]).fractions
        series = [
            Series("truth", edges[name], truth, style="--", band=true_histogram.band, reference=truth),
            Series("unfolded", edges[name], unfolded, band=band, reference=truth),
            Series("reconstructed", edges[name], classical, style=":", reference=truth),
        ]
        plots[f"fig5_{name}"] = CurvePlot(series, OBSERVABLES[name].label, "share of events", ratio_label="/ truth")
    log_likelihoods = _compare_log_likelihoods(context, model)
    return StudyResult(
        numbers={
            "observables": numbers,
            "log_likelihood": log_likelihoods,
            "draws_that_are_no_event": float(np.isnan(draws[LEADING_OBSERVABLES[0]]).mean()),
        },
        plots=plots,
        table=_build_closure_table(numbers, log_likelihoods),
    )


def _compute_bias(histogram: Floats, truth: Floats) -> float:
    """Return the total variation distance from the normalised `truth`: the fraction of events in the wrong bin."""
    return float(0.5 * np.abs(histogram / histogram.sum() - truth).sum())


def _build_training_angle_plot(name: str, edges: Floats, unfolded: Mapping[int, Floats], truth: Floats) -> CurvePlot:
    """Plot Standard Model events as unfolded by each flow. `unfolded` is keyed by the training angle."""
    series = [
        Series(f"trained at {angle}°", edges, histogram, colour_index=index, reference=truth)
        for index, (angle, histogram) in enumerate(unfolded.items(), 1)
    ]
    series.append(Series("truth", edges, truth, colour_index=0, style="--"))
    xlabel = OBSERVABLES[name].label
    return CurvePlot(series, xlabel, "share of events", title="Standard Model events", ratio_label="/ truth")


def _build_true_angle_plot(
    name: str, edges: Floats, unfolded: Mapping[int, Floats], truth: Mapping[int, Floats], iterated_45: Floats
) -> CurvePlot:
    """Plot events as unfolded by the Standard Model's flow. `unfolded` and `truth` are keyed by the true angle."""
    series = [
        Series(f"α = {angle}°", edges, unfolded[angle], colour_index=index, reference=truth[angle])
        for index, angle in enumerate(truth, 1)
    ]
    series.append(Series("45°, iterated", edges, iterated_45, colour_index=0, style=":", reference=truth[45]))
    series += [Series("", edges, truth[angle], colour_index=index, style="--") for index, angle in enumerate(truth, 1)]
    xlabel = OBSERVABLES[name].label
    return CurvePlot(series, xlabel, "share of events", title="trained at 0°; dashed: truth", ratio_label="/ truth")


def measure_prior_dependence(context: StudyContext) -> StudyResult:
    """Fig. 6: vary the training angle, and then the true angle, and remove the bias by iteration."""
    context.require_interference()
    batch = context.signal_with_truth
    edges = parton_histograms.compute_uniform_edges(parton_histograms.PRIOR_OBSERVABLES, _BIN_COUNT)
    true_values = compute_parton_observables(batch.truth, LEADING_OBSERVABLES)
    options = {name: context.copy_options("unfolded", angle=angle) for angle, name in _TRAINING_ANGLES.items()}
    flows = context.get_variants(options, fold_count=2)  # two folds, to save time
    weights = {angle: compute_weights_at_angle(batch, angle) for angle in _TRAINING_ANGLES}
    prior = parton_histograms.bin_draws(_sample_posterior(context, _get_flow(context), edges), edges, weights[0])
    iteration_count = context.settings.unfolding.iterations
    # By true angle, arrays of shape (iterations + 1, observables, bins).
    iterations = {
        angle: iteration.unfold_iteratively(replace(prior, weights=weights[angle]), prior, iteration_count)
        for angle in weights
    }
    by_training_angle = {
        angle: _histogram_draws(_sample_posterior(context, flows[name], edges, _REDUCED_DRAW_COUNT), edges, weights[0])
        for angle, name in _TRAINING_ANGLES.items()
    }
    biases = {}
    plots = {}
    table = [["share in wrong bins", "45° against 0°", "0°", "0°, trained at 45°", "45°", "45°, iterated"]]
    for index, name in enumerate(LEADING_OBSERVABLES):
        truth = {angle: fill_normalised(true_values[name], weights[angle], edges[name]).fractions for angle in weights}
        unfolded = {angle: counts[0, index] / counts[0, index].sum() for angle, counts in iterations.items()}
        iterated_45 = iterations[45][-1, index] / iterations[45][-1, index].sum()
        retrained = {angle: histograms[name] for angle, histograms in by_training_angle.items()}
        plots[f"fig6_training_{name}"] = _build_training_angle_plot(name, edges[name], retrained, truth[0])
        plots[f"fig6_events_{name}"] = _build_true_angle_plot(name, edges[name], unfolded, truth, iterated_45)
        biases[name] = {
            "effect_of_45": _compute_bias(truth[45], truth[0]),
            "at_0": _compute_bias(unfolded[0], truth[0]),
            "at_0_trained_at_45": _compute_bias(retrained[45], truth[0]),
            "at_45": _compute_bias(unfolded[45], truth[45]),
            "at_45_iterated": _compute_bias(iterated_45, truth[45]),
        }
        table.append([name, *(f"{bias:.4f}" for bias in biases[name].values())])
    return StudyResult(numbers={"bias": biases}, plots=plots, table=table)


def _compute_chi_square(values: Floats, name: str, weights: Mapping[int, Floats]) -> float:
    """Return χ² per bin between samples of the paper's size at 0° and 45°, less the 1 from their fluctuations."""
    edges = np.linspace(OBSERVABLES[name].low, OBSERVABLES[name].high, _CHI_SQUARE_BIN_COUNT + 1)
    is_finite = np.isfinite(values)
    weight_differences = (weights[45] / weights[45].sum() - weights[0] / weights[0].sum())[is_finite]
    bin_indices = np.searchsorted(edges[1:-1], values[is_finite], "right")
    differences = np.bincount(bin_indices, weight_differences, _CHI_SQUARE_BIN_COUNT)
    noise = np.bincount(bin_indices, weight_differences**2, _CHI_SQUARE_BIN_COUNT)
    variances = sum(fill_normalised(values, weights[angle], edges).fractions for angle in (0, 45))
    terms = (differences**2 - noise) / np.where(variances > 0, variances, np.inf)
    return float(_CHI_SQUARE_EVENT_COUNT * terms.mean())


def compare_sensitivities(context: StudyContext) -> StudyResult:
    """Fig. 7: compute χ² between 0° and 45° for the truth, and for each estimator of the observables."""
    context.require_interference()
    batch = context.signal_with_truth
    draws = _sample_posterior(context, _get_flow(context), LEADING_OBSERVABLES)
    weights = {angle: compute_weights_at_angle(batch, angle) for angle in (0, 45)}
    estimates = {
        "truth": compute_parton_observables(batch.truth, LEADING_OBSERVABLES),
        "reconstructed": _compute_classical_observables(context),
        "one draw": {name: values[:, 0] for name, values in draws.items()},
        "median": {name: np.nanmedian(values, axis=1) for name, values in draws.items()},
    }
    chi_squares = {
        estimator: {name: _compute_chi_square(values, name, weights) for name, values in observables.items()}
        for estimator, observables in estimates.items()
    }
    ratios = {
        estimator: {name: value / chi_squares["truth"][name] for name, value in chi_squares[estimator].items()}
        for estimator in estimates
    }
    edges = np.linspace(0, np.pi, 21)
    styles: dict[str, LineStyle] = {"truth": "--", "reconstructed": ":", "one draw": "-"}
    series = []
    for angle, colour_index in ((0, 1), (45, 2)):
        for estimator, style in styles.items():
            fractions = fill_normalised(estimates[estimator]["theta_cs"], weights[angle], edges).fractions
            series.append(Series(f"{estimator}, {angle}°", edges, fractions, colour_index=colour_index, style=style))
    labels = [OBSERVABLES[name].label for name in LEADING_OBSERVABLES]
    plots: dict[str, Plot] = {
        "fig7_theta_cs": CurvePlot(series, labels[0], "share of events"),
        "fig7_chi_square": BarChart(
            labels,
            {estimator: list(values.values()) for estimator, values in chi_squares.items()},
            r"$\chi^2$ for each bin, 0° against 45°",
        ),
    }
    estimators = [estimator for estimator in estimates if estimator != "truth"]
    table = [["χ² over the truth's", *estimators]]
    table += [[name, *(f"{ratios[estimator][name]:.3f}" for estimator in estimators)] for name in LEADING_OBSERVABLES]
    return StudyResult(numbers={"chi_square": chi_squares, "over_truth": ratios}, plots=plots, table=table)
