"""One command from the simulation and the pseudo-data of four eras, with the JES by source, to one datacard."""

import json
import resource
from dataclasses import replace

import numpy as np
import pyhf

from benchmarks import inputs
from benchmarks.measure import measure_command, read_dataset_summaries
from stats import export, measurement
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.row_factors import NUISANCES
from tools import several_eras

_ANGLES = np.array([0.0, 45.0, 90.0])


def _fit_with_pyhf(workspace, pdf, alpha, start_values):
    """Return twice the negative log-likelihood of pyhf's fit at `alpha`, which starts from `start_values` by name."""
    parameters = np.array(pdf.config.suggested_init())
    is_fixed = np.array(pdf.config.suggested_fixed())
    signal_factors = export.factors(1.0, alpha)
    for name, value in (start_values | signal_factors).items():
        parameters[pdf.config.par_slice(name)] = value
        is_fixed[pdf.config.par_slice(name)] = name in signal_factors
    _, twice_nll = pyhf.infer.mle.fit(
        workspace.data(pdf), pdf, parameters.tolist(), fixed_params=is_fixed.tolist(), return_fitted_val=True
    )
    return float(twice_nll)


def _print_curve(label, deviances):
    differences = zip(_ANGLES, deviances - deviances[0], strict=True)
    print(f"{label}: {', '.join(f'{q:.5f} at {alpha:g}°' for alpha, q in differences)}", flush=True)


def compare_with_pyhf(channel_directory):
    """Print −2 Δln L of the observed data from tthcp, with and without pyhf's MC uncertainties, and from pyhf.

    A one-sided shape can give two minima, and pyhf tries only one. So it also starts from tthcp's nuisance parameters.
    """
    stored = measurement.decode(json.loads((channel_directory / "model.json").read_text()))
    print(f"{stored.model.bin_count} bins, {len(stored.model.nuisances)} nuisance parameters")
    _print_curve("tthcp", Fitter(Likelihood(stored.model, stored.data)).fit_at_angles(_ANGLES).deviance)
    likelihood = Likelihood(replace(export.prepare(stored.model).model, frozen_errors=True), stored.data)
    fits = Fitter(likelihood).fit_at_angles(_ANGLES)
    _print_curve("tthcp with frozen_errors", fits.deviance)

    pyhf.set_backend("pytorch", pyhf.optimize.scipy_optimizer(tolerance=1e-10), precision="64b")
    workspace = pyhf.Workspace(json.loads((channel_directory / "workspace.json").read_text()))
    pdf = workspace.model()
    from_best_fit = []
    from_nominal = []
    for alpha, parameters in zip(_ANGLES, fits.parameters, strict=True):
        best_values = dict(zip(likelihood.nuisances, parameters[NUISANCES], strict=True))
        from_best_fit.append(_fit_with_pyhf(workspace, pdf, alpha, best_values))
        from_nominal.append(_fit_with_pyhf(workspace, pdf, alpha, {}))
    _print_curve("pyhf from tthcp's nuisance parameters", np.array(from_best_fit))
    _print_curve("pyhf from the nominal values", np.array(from_nominal))
    print(f"its minima from the nominal values are higher by {np.round(np.subtract(from_nominal, from_best_fit), 3)}")


def benchmark_eras(directory):
    """Time `fit` from the ROOT files, on one core and without networks, and compare its likelihood with pyhf's."""
    dataset_list = json.loads((inputs.SAMPLES / "dilepton.json").read_text())
    samples = {
        entry["metadata"]["process"]: (*inputs.read_sample(name), entry["metadata"])
        for name, entry in dataset_list.items()
    }
    arguments = several_eras.write_analysis(directory, samples, inputs.PUBLIC / "pog")
    output_directory = directory / "out"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    usage = measure_command(
        "fit", *arguments, "--output", output_directory, "--executor", "iterative", "--set", "dilepton.models=[]"
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    summaries = read_dataset_summaries(output_directory).values()
    data_count = sum(summary["read"] for summary in summaries if summary["kind"] == "data")
    simulated_count = sum(summary["read"] for summary in summaries) - data_count
    print(
        f"{len(summaries)} datasets, {simulated_count:,} simulated and {data_count:,} pseudo-data events: "
        f"{cpu_seconds:.0f} s of CPU time, {usage.seconds:.0f} s of wall time, {usage.driver_mb:.0f} MB",
        flush=True,
    )
    compare_with_pyhf(output_directory / "dilepton")
