"""python -m benchmarks.fitting: fits, scans and toys against pyhf's fastest backend, in CPU time on one core.

Both fit the same exported model. In addition to the nuisance parameters that are counted, it has one for the MC
statistical uncertainty of each bin. Neither time includes building the model or compiling.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_PLATFORMS="cpu")
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import logging
import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyhf

from benchmarks.measure import measure_cpu_time
from stats import export, intervals, templates, toys, workspace
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model

BIN_COUNT = 100
BACKEND_MODULES = {"jax": "jax", "pytorch": "torch", "numpy": "numpy"}
ALPHA = 30.0


def build_example_model(nuisance_count):
    """Return a signal and four backgrounds. Half of the nuisance parameters are rates, and half are shapes."""
    rng = np.random.default_rng(0)
    axes = {"x": np.linspace(-1, 1, 11), "y": np.linspace(0, 1, BIN_COUNT // 10 + 1)}
    x = rng.uniform(-1, 1, 100_000)
    y = rng.beta(2, 1, 100_000)
    even = 0.02 * (1.1 - x**2)
    odd = 0.015 * x**2
    signal = {"x": x, "y": y, "weight_even": even, "weight_odd": odd, "weight_int": 0.3 * x * np.sqrt(even * odd)}
    nominal = {"ttH": templates.fill_template(axes, signal, ("even", "odd", "int"))}
    for index in range(4):
        columns = {"x": rng.normal(0, 0.6 + 0.1 * index, 50_000), "y": rng.beta(1, 1.5 + index, 50_000)}
        nominal[f"background{index}"] = templates.fill_template(axes, columns | {"weight": np.full(50_000, 0.2)})
    bin_coordinates = np.indices((10, BIN_COUNT // 10)).reshape(2, -1) / 9
    amplitude = 0.1 / nuisance_count**0.5

    def draw_shape_variation(values):
        relative = amplitude * np.cos(rng.normal(0, 3, 2) @ bin_coordinates + rng.uniform(0, 7))
        return np.array([relative * values, -0.8 * relative * values])

    indices = range(nuisance_count // 2)
    varied = {
        name: replace(template, shifts={f"shape{index}": draw_shape_variation(template.values) for index in indices})
        for name, template in nominal.items()
    }
    rates = {f"rate{index}": {name: 1 + 4 * amplitude * rng.random() for name in varied} for index in indices}
    return export.prepare(Model(varied, rates, frozen_errors=True))


class PyhfFitter:
    """The same fits in pyhf, on the exported workspace."""

    def __init__(self, exported, counts, backend, optimizer):
        pyhf.set_backend(backend, optimizer, precision="64b")
        pyhf_workspace = pyhf.Workspace(workspace.workspace(exported, counts))
        self.pdf = pyhf_workspace.model()
        self.data = pyhf.tensorlib.astensor(pyhf_workspace.data(self.pdf))

    def build_initial_parameters(self, alpha, free_factors=(), parameters=None):
        """Return the parameters with the signal's factors at `alpha`, and whether each is fixed."""
        config = self.pdf.config
        parameters = np.array(config.suggested_init() if parameters is None else parameters)
        is_fixed = config.suggested_fixed()
        for name, value in export.factors(1.0, alpha).items():
            index = config.par_slice(name).start
            parameters[index] = value
            is_fixed[index] = name not in free_factors
        return parameters.tolist(), is_fixed

    def fit_angle(self, alpha, *, free_factors=(), parameters=None, data=None):
        """Return the best-fit parameters and twice the negative log-likelihood."""
        parameters, is_fixed = self.build_initial_parameters(alpha, free_factors, parameters)
        data = self.data if data is None else data
        best_fit, twice_nll = pyhf.infer.mle.fit(
            data, self.pdf, parameters, fixed_params=is_fixed, return_fitted_val=True
        )
        return np.array(pyhf.tensorlib.tolist(best_fit)), float(twice_nll)

    def scan_angles(self, angles):
        """Return twice the negative log-likelihood at each angle. Each fit starts from the previous one."""
        parameters = None
        values = []
        for alpha in angles:
            parameters, twice_nll = self.fit_angle(alpha, parameters=parameters)
            values.append(twice_nll)
        return np.array(values)

    def run_toy(self):
        """Draw and fit one toy. pyhf can't fit α, so one fit with the three factors free replaces that search."""
        true_parameters, _ = self.build_initial_parameters(ALPHA)
        data = self.pdf.make_pdf(pyhf.tensorlib.astensor(true_parameters)).sample((1,))[0]
        conditional_fit, _ = self.fit_angle(ALPHA, data=data)
        self.fit_angle(ALPHA, free_factors=export.factors(1, 0), parameters=conditional_fit, data=data)


def rank_backends(exported, counts, candidates):
    """Return the (backend, optimizer) pairs that work, fastest first. An untimed fit compiles each."""
    seconds = {}
    for candidate in candidates:
        peer = PyhfFitter(exported, counts, *candidate)
        try:
            peer.fit_angle(ALPHA)
        except (pyhf.exceptions.FailedMinimization, TypeError, AttributeError, ImportError) as error:
            print(f"  pyhf with {candidate} fails: {type(error).__name__}")
            continue
        seconds[candidate] = measure_cpu_time(partial(peer.fit_angle, ALPHA))
        print(f"  pyhf with {' and '.join(candidate)}: {1e3 * seconds[candidate]:.0f} ms a fit", flush=True)
    return sorted(seconds, key=seconds.get)


def _print_comparison(task, seconds, pyhf_seconds):
    ratio = pyhf_seconds / seconds
    print(f"  {task:<34}{1e3 * seconds:9.2f} ms, pyhf {1e3 * pyhf_seconds:9.0f} ms: {ratio:6.1f} times", flush=True)


def _compare_scans(likelihood: Likelihood, peer: PyhfFitter):
    angles = np.arange(0.0, 31, 3)
    pyhf_scans = []
    seconds = measure_cpu_time(lambda: Fitter(likelihood).fit_at_angles(angles), rounds=3)
    pyhf_seconds = measure_cpu_time(lambda: pyhf_scans.append(peer.scan_angles(angles)))
    _print_comparison(f"scan of {len(angles)} angles", seconds, pyhf_seconds)
    difference = np.ptp(pyhf_scans[0] - Fitter(likelihood).fit_at_angles(angles).deviance)
    print(f"    largest difference of q between the two: {difference:.1e}")
    seconds = measure_cpu_time(lambda: intervals.scan(likelihood), rounds=2)
    _print_comparison("whole scan with intervals (61 fits)", seconds, 61 * pyhf_seconds / len(angles))


def compare_fitters(nuisance_count, candidates):
    """Time each task in tthcp and in the fastest of pyhf's `candidates`, and return those, fastest first."""
    exported = build_example_model(nuisance_count)
    model = exported.model
    counts = np.random.default_rng(1).poisson(model.compute_total_yields(1.0, 20.0)).astype(float)
    print(f"{nuisance_count} nuisance parameters, {BIN_COUNT} bins")
    ranking = rank_backends(exported, counts, candidates)
    peer = PyhfFitter(exported, counts, *ranking[0])
    likelihood = Likelihood(model, counts)
    pyhf_rounds = 3 if nuisance_count < 50 else 1
    toy_count = 200 if nuisance_count < 50 else 20
    # Compile each kind of fit before it is timed.
    peer.fit_angle(0.0, free_factors=["mu_0"])
    peer.run_toy()
    peer.fit_angle(ALPHA)

    seconds = measure_cpu_time(lambda: Fitter(likelihood).fit_at_angles(ALPHA), rounds=5)
    _print_comparison("fit at one angle", seconds, measure_cpu_time(lambda: peer.fit_angle(ALPHA), rounds=pyhf_rounds))
    pyhf_seconds = measure_cpu_time(lambda: peer.fit_angle(0.0, free_factors=["mu_0"]), rounds=pyhf_rounds)
    seconds = measure_cpu_time(lambda: Fitter(likelihood, None).fit_at_angles(0.0), rounds=5)
    _print_comparison("fit of κ", seconds, pyhf_seconds)
    _compare_scans(likelihood, peer)
    truth = toys.ToyHypothesis.from_couplings(model, 1.0, ALPHA)
    pyhf_seconds = np.mean([measure_cpu_time(peer.run_toy) for _ in range(pyhf_rounds + 1)])
    seconds = measure_cpu_time(lambda: toys.run_toys(model, [truth], 1.0, toy_count, seed=0)) / toy_count
    _print_comparison("toy", seconds, pyhf_seconds)
    return ranking


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    backends = [backend for backend, module in BACKEND_MODULES.items() if find_spec(module)]
    candidates = [(backend, optimizer) for backend in backends for optimizer in ("scipy", "minuit")]
    ranking = compare_fitters(20, candidates)
    # Without gradients, numpy takes minutes for a fit of the large model.
    with_gradients = [(backend, optimizer) for backend, optimizer in ranking if backend != "numpy"]
    compare_fitters(200, with_gradients[:3] or candidates[:1])


if __name__ == "__main__":
    main()
