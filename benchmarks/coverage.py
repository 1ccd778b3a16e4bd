"""python -m benchmarks.coverage OUTPUT: coverage, Asimov and half-sample checks of an output directory's models."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from configs.settings import Settings, load
from processors.channels import CHANNELS
from reco import identity
from stats import critical_values, default_axes, intervals, model_building, toys
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.event_store import EventStore
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.outputs.records import COMBINED
from workflow.stages import fit_stage

ANGLES = (0.0, 30.0, 60.0, 90.0)
CONFIDENCE_LEVELS = np.array(list(critical_values.CONFIDENCE_LEVELS.values()))


def _compute_test_statistics(likelihood: Likelihood, alpha, kappa):
    """Return each toy's q, and its default critical values, which come from its own fit as they do for data."""
    q, fits = toys.compute_test_statistic(likelihood, alpha, kappa)
    thresholds = np.tile(critical_values.WILKS_THRESHOLDS, (len(q), 1))
    # A toy below Wilks' critical value is covered whatever its own critical values are.
    is_above_wilks = q > critical_values.WILKS_THRESHOLDS[0]
    thresholds[is_above_wilks] = critical_values.compute_asymptotic_thresholds(
        likelihood, fits.parameters[is_above_wilks], is_kappa_profiled=kappa is None
    )
    return q[:, None], thresholds


def check_coverage(model: Model, toy_count, calibration_toy_count):
    """Print the coverage of each kind of critical value. The calibration toys are independent of the test toys."""
    errors = np.sqrt(CONFIDENCE_LEVELS * (1 - CONFIDENCE_LEVELS) / toy_count)
    worst_pulls = {("default", "under"): 0.0, ("toys", "under"): 0.0, ("toys", "over"): 0.0}
    print(f"  % covered at 68.27% and 95%, by {toy_count} toys (standard errors {np.round(100 * errors, 2)})")
    for kappa in (1.0, None):
        for index, alpha in enumerate(ANGLES):
            truth = toys.ToyHypothesis.from_couplings(model, 1.0, alpha)
            likelihood = Likelihood(model, truth.draw_toys(toy_count, np.random.default_rng([1, index])))
            q, default_thresholds = _compute_test_statistics(likelihood, alpha, kappa)
            toy_thresholds = toys.compute_thresholds(
                toys.run_toys(model, [truth], kappa, calibration_toy_count, seed=2 + index)[0]
            )
            thresholds = {
                "default": default_thresholds,
                "toys": toy_thresholds,
                "Wilks": critical_values.WILKS_THRESHOLDS,
            }
            coverages = {method: (q <= values).mean(axis=0) for method, values in thresholds.items()}
            entries = [f"{method} {100 * values[0]:.1f} {100 * values[1]:.1f}" for method, values in coverages.items()]
            print(f"    α = {alpha:2.0f}°, κ {'= 1 ' if kappa else 'free'}:   {'   '.join(entries)}", flush=True)
            for method, side in worst_pulls:
                pulls = (coverages[method] - CONFIDENCE_LEVELS) / errors * (1 if side == "over" else -1)
                worst_pulls[method, side] = max(worst_pulls[method, side], *pulls)
    entries = [f"{method}, {side} {pull:.1f}" for (method, side), pull in worst_pulls.items()]
    print("  worst, in standard errors: " + "; ".join(entries))


def check_asimov_closure(model: Model):
    """Fit Asimov data at a grid of couplings, and print the largest residuals."""
    residuals = []
    for kappa in (0.5, 1.0, 2.0):
        for alpha in np.arange(0 if model.is_even else -75, 91, 15.0):
            best_fit = Fitter(Likelihood(model, model.compute_total_yields(kappa, alpha)), None).find_best_fit()
            max_angle = model.largest_angle
            alpha_residual = (best_fit.alpha - alpha + max_angle) % (2 * max_angle) - max_angle
            residuals.append([abs(best_fit.kappa - kappa), abs(alpha_residual)])
    max_kappa, max_alpha = np.max(residuals, axis=0)
    print(f"  Asimov data at {len(residuals)} couplings fit back within {max_kappa:.4f} in κ and {max_alpha:.2f}°")


def _compute_limit(likelihood: Likelihood):
    return np.abs(intervals.scan(likelihood).interval(95)).max()


def _cross_check_models(model: Model, other: Model, seed):
    """Return the limits on the Asimov data of both models, then the coverage of `other`'s toys at 0° and 30°."""
    results = [_compute_limit(Likelihood(model, source.compute_total_yields())) for source in (model, other)]
    for alpha in ANGLES[:2]:
        data = toys.ToyHypothesis.from_couplings(other, 1.0, alpha).draw_toys(100, np.random.default_rng(seed))
        q, thresholds = _compute_test_statistics(Likelihood(model, data), alpha, 1.0)
        results += (q <= thresholds).mean(axis=0).tolist()
    return results


def _compute_biases(model: Model, other: Model, alpha):
    """Return the bias from each process, to first order in the halves' difference, so that noise averages out."""
    step = 1e-3
    yields = model.compute_process_yields()
    other_yields = other.compute_process_yields()
    shifts = [step * (other_yields[name] - yields[name]) for name in yields]
    data = model.compute_total_yields() + np.array([np.zeros_like(model.compute_total_yields()), *shifts])
    fitter = Fitter(Likelihood(model, data), tolerance=1e-12)
    rows = np.arange(len(data))
    q = fitter.fit_at_angles(alpha, rows).deviance - fitter.fit_at_angles(0.0, rows).deviance
    return (q[0] - q[1:]) / (2 * step * q[0] ** 0.5)


def check_half_samples(store: EventStore, settings: Settings, split_count):
    """Build the templates from one half of the MC events, and the pseudo-data from the other."""

    def build_half(split, is_first_half, binning_source=None):
        def compute_weight_factor(columns):
            return 2.0 * ((identity.draw_uniform(columns["event"], 1000 + split) < 0.5) == is_first_half)

        weighting = model_building.EventWeightFunction(compute_weight_factor, ["event"])
        return model_building.build_binned_measurement(store, settings, weighting, binning_source)

    full_sample = model_building.build_binned_measurement(store, settings)
    full_model = full_sample.model
    limit = _compute_limit(Likelihood(full_model))

    def halve_signal(split, is_first_half) -> Model:
        templates = build_half(split, is_first_half, full_sample).model.templates
        return replace(
            full_model, templates=full_model.templates | {name: templates[name] for name in full_model.signals}
        )

    signal_results = []
    biases = []
    for split in range(split_count):
        first = halve_signal(split, True)
        second = halve_signal(split, False)
        signal_results.append(_cross_check_models(first, second, [split, 0]))
        signal_results.append(_cross_check_models(second, first, [split, 1]))
        for is_first_half in (True, False):
            half = build_half(split, is_first_half)
            with suppress(ValueError):  # the other half leaves a bin empty
                biases.append(_compute_biases(half.model, build_half(split, not is_first_half, half).model, limit))
    same_half_limit, other_half_limit, *coverages = np.mean(signal_results, axis=0)
    print(f"  95% limit at κ = 1: {limit:.1f}° with all events. With the signal halved, {len(signal_results)} times:")
    print(f"    {same_half_limit:.1f}° on its own half, and {other_half_limit:.1f}° on the other")
    print("    toys from the other half: {:.1%} and {:.1%} covered at 0°, {:.1%} and {:.1%} at 30°".format(*coverages))
    print("  With every process halved and binned anew, the other half moves the fit towards the limit by:")
    for name, shifts in zip(full_model.templates, np.transpose(biases), strict=True):
        print(f"    {name}: {shifts.mean():.2f} ± {shifts.std(ddof=1) / len(shifts) ** 0.5:.2f} standard deviations")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--config", type=Path, help="the settings that the output directory was made with")
    parser.add_argument("--toys", type=int, default=2000, help="toys at each angle; 0 skips the coverage check")
    parser.add_argument("--calibration", type=int, default=10_000, help="toys for each toy-based critical value")
    parser.add_argument("--splits", type=int, default=10, help="random splits into halves; 0 skips that check")
    parser.add_argument("--models", nargs="+", default=[*CHANNELS, COMBINED])
    arguments = parser.parse_args()
    directory = OutputDirectory(arguments.output)
    for name in arguments.models:
        if not directory.exists(f"{name}/{fit_stage.MODEL_FILE}"):
            continue
        outputs = ChannelOutputs(directory, name)
        model = fit_stage.load_measurement(outputs).model
        print(
            f"{name}: {model.bin_count} bins, {len(model.constrained_nuisances) + len(model.free)} nuisance parameters"
        )
        check_asimov_closure(model)
        if arguments.toys:
            check_coverage(model, arguments.toys, arguments.calibration)
        if arguments.splits and name in CHANNELS:
            settings = load(arguments.config).select_channel(name)
            settings = default_axes.resolve_default_axes(settings, settings.models)
            check_half_samples(outputs.open_event_store(), settings, arguments.splits)


if __name__ == "__main__":
    main()
