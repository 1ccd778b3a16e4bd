"""Run all fits and tests of a measurement, and collect them in a `FitResult`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from configs.statistics import StatisticsSettings
from reco.arrays import Floats
from reco.theory import couplings
from stats import asymmetries, contours, export, hypotheses, impacts, intervals, postfit, toys
from stats import fit_results as records
from stats.critical_values import CONFIDENCE_LEVELS
from stats.diagnostic_records import Diagnostic, convert_notes, sort_diagnostics
from stats.fit_results import FitResult, ScanMode
from stats.intervals import LikelihoodScan
from stats.likelihood import Likelihood
from stats.measurement import Measurement
from stats.minimiser import TOLERANCE
from stats.model import Model
from stats.ranges import Ranges
from tthcp import __version__

_LARGE_MODEL_TOLERANCE = 1e-4  # for the projected intervals, whose ends it moves by under 0.001°
_MIN_GOODNESS_OF_FIT_TOYS = 500
_MIN_GOODNESS_OF_FIT_P_VALUE = 0.05  # a lower one is a warning
_ASYMPTOTIC_METHOD = "profile likelihood, with asymptotic thresholds that allow for the model's curvature"
_MODE_CONDITIONS: dict[ScanMode, tuple[str, ...]] = {
    "kappa_fixed": ("κ = 1",),
    "kappa_profiled": (),
    "shapes_only": ("κ = 1 with the signal's rate free in each Higgs decay",),
}


def _describe_fixed_parameters(model: Model, *conditions: str) -> str:
    """Return `conditions` and the model's assumptions on the other Higgs couplings, as one phrase."""
    if model.phase_in_decays:
        return ", ".join([*conditions, "the phase α in all Higgs couplings, with κ_V = cos α"])
    if not model.terms <= set(couplings.TTH_TERMS):
        conditions = (*conditions, "κ_V = 1")
    return ", ".join([*conditions, "the Standard Model's branching ratios"])


def _find_ranges_by_level(scan: LikelihoodScan) -> dict[int, Ranges]:
    return {level: scan.find_allowed_ranges(level) for level in CONFIDENCE_LEVELS}


@dataclass(frozen=True, eq=False)
class _ScannedLikelihood:
    """A scan, with the likelihood and the value of κ (None if profiled) that it was made with."""

    likelihood: Likelihood
    kappa: float | None
    scan: LikelihoodScan

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, kappa: float | None) -> _ScannedLikelihood:
        return cls(likelihood, kappa, intervals.scan(likelihood, kappa))


def _scan_all_modes(likelihood: Likelihood) -> dict[ScanMode, _ScannedLikelihood]:
    """Return the scan for each treatment of the signal's rate. Two equivalent ones are the same object."""
    model = likelihood.model
    kappa_fixed = _ScannedLikelihood.from_likelihood(likelihood, 1.0)
    kappa_profiled = _ScannedLikelihood.from_likelihood(likelihood, None)
    if len(set(model.decays.values())) < 2 and model.is_homogeneous:
        shapes_only = kappa_profiled  # κ is then equivalent to a free signal strength
    else:
        free_likelihood = Likelihood(hypotheses.add_free_signal_strengths(model), likelihood.data)
        shapes_only = _ScannedLikelihood.from_likelihood(free_likelihood, 1.0)
    return {"kappa_fixed": kappa_fixed, "kappa_profiled": kappa_profiled, "shapes_only": shapes_only}


def _build_scan_result(
    model: Model,
    mode: ScanMode,
    scan: LikelihoodScan,
    cp_odd_test: hypotheses.LikelihoodRatioResult | None,
    *,
    with_wilks: bool = True,
) -> records.ScanResult:
    fixed_parameters = _describe_fixed_parameters(model, *_MODE_CONDITIONS[mode])
    pure_cp_odd = None
    if cp_odd_test is not None:
        pure_cp_odd = records.HypothesisTest(fixed_parameters=fixed_parameters, **asdict(cp_odd_test))
    return records.ScanResult(
        ranges=_find_ranges_by_level(scan),
        fixed_parameters=fixed_parameters,
        alpha_deg=scan.alpha.tolist(),
        q=scan.q.tolist(),
        thresholds=dict(zip(CONFIDENCE_LEVELS, scan.thresholds.T.tolist(), strict=True)),
        best_deg=scan.best.alpha,
        wilks_ranges=_find_ranges_by_level(scan.apply_wilks_thresholds()) if with_wilks else None,
        pure_cp_odd=pure_cp_odd,
    )


def _calibrate_scans(
    model: Model, scans: Mapping[ScanMode, _ScannedLikelihood], statistics: StatisticsSettings, map_: toys.MapFunction
) -> records.ToyScanSet:
    """Return the scans and the tests of α = 90° with their distributions of q from toys."""
    calibrations = {}
    for scanned in dict.fromkeys(scans.values()):
        scan = toys.calibrated(scanned.likelihood, scanned.scan, scanned.kappa, statistics.toys, statistics.seed, map_)
        test = hypotheses.run_cp_odd_test(
            scanned.likelihood, scan.best, scanned.kappa, toy_count=statistics.toys, seed=statistics.seed, map_=map_
        )
        calibrations[scanned] = scan, test
    scan_results: dict[str, records.ScanResult] = {
        mode: _build_scan_result(model, mode, *calibrations[scanned], with_wilks=False)
        for mode, scanned in scans.items()
    }
    return records.ToyScanSet(toys_per_angle=statistics.toys, seed=statistics.seed, **scan_results)


def _measure_couplings(likelihood: Likelihood, profiled_scan: LikelihoodScan) -> records.CouplingResults:
    """Return the confidence sets of every parametrisation of the coupling, and the contours in (κ, α)."""
    model = likelihood.model
    surface = contours.compute_surface(likelihood, profiled_scan)
    best_values = contours.compute_parametrisations(profiled_scan.best.kappa, profiled_scan.best.alpha)
    ranges = {
        level: surface.find_ranges(level) | {"alpha_deg": profiled_scan.find_allowed_ranges(level)}
        for level in CONFIDENCE_LEVELS
    }
    conditions = ["κ cos α ≥ 0, since the sign of the coupling is not measured"] if model.largest_angle == 90 else []
    return records.CouplingResults(
        fixed_parameters=_describe_fixed_parameters(model, *conditions),
        method="intervals at the thresholds of α with κ profiled; contours at Wilks' for two parameters",
        best={name: float(value) for name, value in best_values.items()},
        ranges={name: {level: ranges[level][name] for level in CONFIDENCE_LEVELS} for name in best_values},
        contours={
            level: [
                records.ContourLine(kappa=kappa.tolist(), alpha_deg=alpha.tolist())
                for kappa, alpha in surface.find_contour_lines(level)
            ]
            for level in CONFIDENCE_LEVELS
        },
    )


def _run_discovery_test(likelihood: Likelihood) -> records.DiscoveryTest:
    test, strength = hypotheses.run_discovery_test(likelihood)
    fixed_parameters = _describe_fixed_parameters(likelihood.model, "α = 0")
    return records.DiscoveryTest(fixed_parameters=fixed_parameters, strength=strength, **asdict(test))


def _measure_asymmetries(measurement: Measurement, *, is_observed: bool) -> records.AsymmetryResults:
    model = measurement.model
    observables = {}
    for name, histograms in measurement.asymmetries.items():
        counts = histograms.counts if is_observed else None
        if result := asymmetries.measure_asymmetry(histograms.templates, asymmetries.SIGN_MIRROR_BINS, counts):
            observables[name] = result
    all_bins = None
    if model.mirror is not None and not model.caveat:
        counts = measurement.data if is_observed else None
        all_bins = asymmetries.measure_asymmetry(model.templates, np.array(model.mirror), counts, weighted=True)
    fixed_parameters = (
        f"for the expected values, κ = 1, α = {asymmetries.REFERENCE_ANGLE:g}° "
        "and the Standard Model's branching ratios"
    )
    return records.AsymmetryResults(fixed_parameters=fixed_parameters, observables=observables, all_bins=all_bins)


def _run_goodness_of_fit_test(
    likelihood: Likelihood, profiled_scan: LikelihoodScan, statistics: StatisticsSettings, map_: toys.MapFunction
) -> records.GoodnessOfFit:
    toy_count = max(statistics.toys, _MIN_GOODNESS_OF_FIT_TOYS)
    return records.GoodnessOfFit(
        fixed_parameters=_describe_fixed_parameters(likelihood.model),
        deviance=profiled_scan.best.deviance,
        bin_count=likelihood.model.bin_count,
        toy_count=toy_count,
        p_value=hypotheses.compute_goodness_of_fit(
            likelihood, profiled_scan.best, toy_count=toy_count, seed=statistics.seed, map_=map_
        ),
    )


def _fit_data(
    measurement: Measurement, statistics: StatisticsSettings, map_: toys.MapFunction, *, is_observed: bool
) -> records.DataResults:
    """Return all results for the collision data, or for the Standard Model's Asimov data."""
    model = measurement.model
    likelihood = Likelihood(model, measurement.data if is_observed else None)
    scans = _scan_all_modes(likelihood)
    fixed_scan = scans["kappa_fixed"].scan
    profiled_scan = scans["kappa_profiled"].scan
    scan_results: dict[str, records.ScanResult] = {}
    for mode, scanned in scans.items():
        cp_odd_test = hypotheses.run_cp_odd_test(scanned.likelihood, scanned.scan.best, scanned.kappa)
        scan_results[mode] = _build_scan_result(model, mode, scanned.scan, cp_odd_test)
    coupling_results = _measure_couplings(likelihood, profiled_scan)
    goodness_of_fit = None
    toy_results = None
    if not model.caveat:  # toys of the summed likelihood would treat its observables as independent
        if is_observed:
            goodness_of_fit = _run_goodness_of_fit_test(likelihood, profiled_scan, statistics, map_)
        if statistics.toys:
            toy_results = _calibrate_scans(model, scans, statistics, map_)
    fixed_parameters = scan_results["kappa_fixed"].fixed_parameters
    return records.DataResults(
        **scan_results,
        data="collision data" if is_observed else "Standard Model Asimov",
        method=model.caveat or _ASYMPTOTIC_METHOD,
        couplings=coupling_results,
        discovery=_run_discovery_test(likelihood),
        asymmetries=_measure_asymmetries(measurement, is_observed=is_observed),
        impacts=records.ImpactResults(
            fixed_parameters=fixed_parameters,
            nuisances=impacts.compute_impacts(likelihood, fixed_scan, statistics.refitted_impacts),
        ),
        yields=records.YieldResults(
            fixed_parameters=fixed_parameters,
            data=likelihood.data.counts[0].tolist(),
            prefit=postfit.compute_prefit_yields(likelihood),
            postfit=postfit.compute_postfit_yields(likelihood, fixed_scan.best),
        ),
        goodness_of_fit=goodness_of_fit,
        toys=toy_results,
    )


def _compute_intervals(likelihood: Likelihood, kappa: float | None = 1.0) -> records.AngleIntervals:
    tolerance = _LARGE_MODEL_TOLERANCE if likelihood.is_large else TOLERANCE
    return records.AngleIntervals(ranges=_find_ranges_by_level(intervals.scan(likelihood, kappa, tolerance=tolerance)))


def _compute_reach(
    measurement: Measurement, luminosities: Sequence[float], expected: records.DataResults
) -> records.ReachResults:
    """Return the expected intervals at `luminosities`, and those of `expected` at the measurement's luminosity."""
    model = measurement.model
    likelihood = Likelihood(model)
    points = []
    for luminosity in sorted({*luminosities, measurement.luminosity}):
        if luminosity == measurement.luminosity:
            kappa_fixed = records.AngleIntervals(ranges=expected.kappa_fixed.ranges)
            kappa_profiled = records.AngleIntervals(ranges=expected.kappa_profiled.ranges)
        else:
            scaled_likelihood = likelihood.scale_luminosity(luminosity / measurement.luminosity)
            kappa_fixed = _compute_intervals(scaled_likelihood, 1.0)
            kappa_profiled = _compute_intervals(scaled_likelihood, None)
        points.append(
            records.ReachPoint(luminosity_fb=luminosity, kappa_fixed=kappa_fixed, kappa_profiled=kappa_profiled)
        )
    fixed_parameters = _describe_fixed_parameters(model, "all relative uncertainties, the simulation's too")
    return records.ReachResults(fixed_parameters=fixed_parameters, points=points)


def _compute_breakdown(model: Model) -> records.UncertaintyBreakdown:
    return records.UncertaintyBreakdown(
        fixed_parameters=_describe_fixed_parameters(model, "κ = 1"),
        without_simulation_statistics=_compute_intervals(Likelihood(replace(model, simulation_statistics=False))),
        statistics_only=_compute_intervals(Likelihood(model.remove_nuisances())),
    )


def diagnose_goodness_of_fit(test: records.GoodnessOfFit, name: str) -> Diagnostic:
    """Return the goodness of fit of the measurement `name` as a note, or as a warning if it is poor."""
    message = (
        f"goodness of fit: p = {test.p_value:.2g} from {test.toy_count:,} toys "
        f"(deviance {test.deviance:.1f} in {test.bin_count} bins)"
    )
    if test.p_value >= _MIN_GOODNESS_OF_FIT_P_VALUE:
        return Diagnostic("goodness_of_fit", "note", message, size=test.p_value)
    message = f"poor {message}; the {name} model does not describe the data, so the observed intervals are unreliable"
    return Diagnostic("goodness_of_fit", "warning", message, size=test.p_value)


def _collect_diagnostics(measurement: Measurement, observed: records.DataResults | None, name: str) -> list[Diagnostic]:
    """Return the diagnostics of the model, the fit, the inputs and the exports, warnings first."""
    diagnostics = convert_notes(measurement.notes)
    if observed and observed.goodness_of_fit:
        diagnostics.append(diagnose_goodness_of_fit(observed.goodness_of_fit, name))
    diagnostics += measurement.diagnostics
    diagnostics += export.diagnose_templates(measurement.model, independent_errors=True)
    diagnostics += export.diagnose_templates(measurement.model)
    return sort_diagnostics(diagnostics)


def scan_measurement(measurement: Measurement) -> records.ChannelScans:
    """Return the scans and intervals alone, without the other results of `fit_measurement`."""
    model = measurement.model

    def scan_counts(counts: Floats | None) -> records.ScanSet:
        scan_results: dict[str, records.ScanResult] = {
            mode: _build_scan_result(model, mode, scanned.scan, cp_odd_test=None)
            for mode, scanned in _scan_all_modes(Likelihood(model, counts)).items()
        }
        return records.ScanSet(**scan_results)

    return records.ChannelScans(
        expected=scan_counts(None), observed=scan_counts(measurement.data) if measurement.is_observed else None
    )


def fit_measurement(
    measurement: Measurement,
    statistics_settings: StatisticsSettings | None = None,
    *,
    name: str = "fitted",
    channels: Mapping[str, Measurement] | None = None,
    map_: toys.MapFunction = map,
) -> FitResult:
    """Fit a measurement, and compute all results that `fit.json` holds.

    The expected results are for the Standard Model's Asimov data. Observed results are computed too if every channel
    of the model has collision data.

    Args:
        measurement: The model and its data, from `build_measurement` or `combine_measurements`, or made by hand.
        statistics_settings: The `statistics` section of the settings, of which `toys`, `seed` and `luminosities` are
            used. `method` and `branching_ratios` take effect when the model is built. By default no toys are run for
            the intervals.
        name: The measurement's name in diagnostics.
        channels: For a combination, its inputs by name. Each is also scanned alone, for `FitResult.channels`.
        map_: A function like `map` that runs the batches of toys, such as an executor's. It doesn't affect the results.

    Returns:
        The intervals, tests, impacts, yields and diagnostics.

    Raises:
        FitError: A fit did not converge. Coarser bins usually help.
        numpy.linalg.LinAlgError: The model's information matrix is singular.
    """
    model = measurement.model
    statistics = statistics_settings or StatisticsSettings()
    expected = _fit_data(measurement, statistics, map_, is_observed=False)
    observed = _fit_data(measurement, statistics, map_, is_observed=True) if measurement.is_observed else None
    templates = {
        process: records.TemplateRecord(
            terms=template.terms,
            decay=model.get_varying_decay(process),
            values=template.values.tolist(),
            covariance=template.covariance.tolist(),
        )
        for process, template in model.templates.items()
    }
    return FitResult(
        tthcp=__version__,
        luminosity_fb=measurement.luminosity,
        energies_tev=list(measurement.energies) or None,
        caveat=model.caveat,
        expected=expected,
        observed=observed,
        reach=_compute_reach(measurement, statistics.luminosities, expected),
        breakdown=_compute_breakdown(model),
        largest_angle_deg=model.largest_angle,
        nuisances=model.nuisances,
        channel_bins={channel: bins.stop - bins.start for channel, bins in model.channel_slices.items()},
        binning=dict(measurement.binning),
        channels_with_data=list(measurement.counts),
        data={channel: np.asarray(counts).tolist() for channel, counts in measurement.counts.items()},
        templates=templates,
        channels={channel: scan_measurement(entry) for channel, entry in channels.items()} if channels else None,
        diagnostics=tuple(_collect_diagnostics(measurement, observed, name)),
    )


def document(
    measurement: Measurement, options: StatisticsSettings | None = None, map_: toys.MapFunction = map
) -> dict[str, Any]:
    """Fit a measurement, and return the results as plain JSON values.

    Args:
        measurement: The model and its data.
        options: The `statistics` section of the settings.
        map_: A function like `map` that runs the batches of toys.

    Returns:
        The result of `fit_measurement`, with the keys of `fit.json`.

    Raises:
        FitError: A fit did not converge.
    """
    return fit_measurement(measurement, options, map_=map_).to_document()
