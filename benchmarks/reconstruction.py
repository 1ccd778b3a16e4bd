"""The speed of the neutrino solver and of the dilepton reconstruction, and the reconstruction's quality."""

import numpy as np
import uproot

from benchmarks import inputs, plain
from benchmarks.measure import read_columns, read_dataset_summaries, time_interleaved
from benchmarks.processing import run_process_stage
from reco import dilepton_observables, solve_dilepton
from reco.dilepton.pairings import DileptonMeasurement
from reco.dilepton.reconstruction import reconstruct_events

_RECONSTRUCTION_OPTIONS = {
    "default": [],
    "arXiv:2405.16499 with 100 smearings": ["method=likelihood"],
    "arXiv:2405.16499 as published": ["method=likelihood", "smearings=0"],
}


def _select_signal() -> DileptonMeasurement:
    return plain.select_events(uproot.concatenate(f"{inputs.SAMPLES}/tth_bb/*.root:Events"))[1]


def _time_solver(solver_inputs, solve_count, matrices):
    arrays = [np.resize(array, (solve_count, array.shape[1])) for array in solver_inputs]
    plain_count = min(solve_count, 100_000)
    calls = {
        "tthcp": lambda: solve_dilepton(*arrays),
        "two threads": lambda: solve_dilepton(*arrays, threads=2),
        "plain": lambda: plain.solve_neutrinos(*(array[:plain_count] for array in arrays)),
        "eigvals": lambda: np.linalg.eigvals(matrices),
        "fill": lambda: np.empty((solve_count, 32)).fill(0),
    }
    seconds = time_interleaved(calls, rounds=7)
    seconds_per_solve = seconds["tthcp"] / solve_count
    print(
        f"{solve_count:>9,} solves: {seconds_per_solve * 1e9:.1f} ns each "
        f"({seconds['two threads'] / solve_count * 1e9:.1f} on two threads); "
        f"{seconds['eigvals'] / len(matrices) / seconds_per_solve:.0f}x eigvals; "
        f"{seconds['plain'] / plain_count / seconds_per_solve:.0f}x plain numpy; "
        f"allocating and filling the result alone: {seconds['fill'] / solve_count * 1e9:.1f} ns"
    )


def benchmark_solver(_directory):
    """Time the solver on the signal's jet pairings, against plain numpy and against 4 × 4 eigenvalue problems."""
    visible = _select_signal()
    pairings = visible.pairings
    solver_inputs = [
        visible.lep_plus.T[pairings.event],
        visible.lep_minus.T[pairings.event],
        visible.jets.T[pairings.b],
        visible.jets.T[pairings.bbar],
        visible.met.T[pairings.event],
    ]
    matrices = np.random.default_rng(0).normal(size=(20_000, 4, 4))
    for solve_count in (1_000, 200_000, 2_000_000):
        _time_solver(solver_inputs, solve_count, matrices)


def _time_reconstruction(visible: DileptonMeasurement, event_count):
    rows = np.arange(event_count) % len(visible)
    plain_count = min(event_count, 4000)
    calls = {
        "posterior": lambda: dilepton_observables(reconstruct_events(visible.take(rows)).events),
        "likelihood": lambda: dilepton_observables(reconstruct_events(visible.take(rows), method="likelihood").events),
        "plain": lambda: dilepton_observables(plain.reconstruct_events(visible.take(np.arange(plain_count)))[0]),
    }
    seconds = time_interleaved(calls, rounds=3)
    print(
        f"{event_count:>9,} selected events: {event_count / seconds['posterior']:,.0f} a second; "
        f"{seconds['plain'] / plain_count / (seconds['posterior'] / event_count):.1f}x plain numpy; "
        f"the method of arXiv:2405.16499: {event_count / seconds['likelihood']:,.0f} a second"
    )


def benchmark_reconstruction(_directory):
    """Time the reconstruction with its observables, against plain numpy."""
    visible = _select_signal()
    for event_count in (1_000, len(visible), 10 * len(visible)):
        _time_reconstruction(visible, event_count)


def _compute_resolution(errors, weights, selected_yield):
    """Return the weighted 68% quantile of |errors|. Selected events without a solution count as infinite errors."""
    all_weights = np.append(weights, selected_yield - weights.sum())
    return np.quantile(np.append(np.abs(errors), np.inf), 0.68, weights=all_weights, method="inverted_cdf")


def benchmark_quality(directory):
    """Print each method's efficiency, fraction of correct assignments and resolutions."""
    output_directory = directory / "out"
    for label, options in _RECONSTRUCTION_OPTIONS.items():
        assignments = [f"--set=dilepton.reconstruction.{option}" for option in options]
        run_process_stage(output_directory, "--datasets", inputs.SAMPLES / "dilepton.json", *assignments)
        selected_yield = read_dataset_summaries(output_directory)["tth_bb"]["yield"]
        columns = read_columns(output_directory / "dilepton/events/tth_bb")
        weights = columns["weight"]
        accuracy = weights @ columns["truth_right_assignment"] / selected_yield
        accuracy_error = np.sqrt(accuracy * (1 - accuracy) * (weights @ weights)) / weights.sum()
        mass_errors = columns["m_tt"] / columns["truth_m_tt"] - 1
        angle_errors = columns["cos_theta_star"] - columns["truth_cos_theta_star"]
        print(
            f"{label}: reconstructed {weights.sum() / selected_yield:.2%}; "
            f"correct assignment {accuracy:.1%} ± {accuracy_error:.1%} "
            f"(possible in {weights @ columns['truth_matchable'] / selected_yield:.1%}); 68% within "
            f"{_compute_resolution(mass_errors, weights, selected_yield):.3f} in m(tt) and "
            f"{_compute_resolution(angle_errors, weights, selected_yield):.3f} in cos θ*; "
            f"largest |m(t) − 172.5|: {np.abs(columns['m_top'] - 172.5).max():.0e} GeV"
        )
