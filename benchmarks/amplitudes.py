"""python -m benchmarks.amplitudes [GENERATORS]: the matrix-element figures of docs/simulation.md, on one core."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import gzip
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.measure import measure_cpu_time, read_columns, run_in_process, time_interleaved
from configs.errors import UserError
from processors.channels import CHANNELS
from reco import kinematics
from reco.observables.definition import Parity
from reco.theory import amplitudes, couplings, emission, reweighting
from simulation import cards, chain
from simulation.generators import GeneratorEnvironment
from simulation.processes import GeneratorProcess
from tests.reco import generator

MADGRAPH_REFERENCE = inputs.SAMPLES.with_name("checks") / "amplitudes.npz"
ANGLES = (0, 90, 45, -45)
SIGNALS = {"dilepton": "tth_bb", "diphoton": "tth_aa"}
M_TOP = 172.5
M_W = 80.41900245
WIDTH_W = 2.0476
DECAYS = "(t > w+ b, w+ > e+ ve), (t~ > w- b~, w- > mu- vm~)"
# The types of each process's incoming partons: 0 for a gluon, 1 for a quark, −1 for an antiquark.
EMISSIONS = {
    "g g > t t~ h g": (0, 0),
    "u u~ > t t~ h g": (1, -1),
    "u g > t t~ h u": (1, 0),
    "g d~ > t t~ h d~": (0, -1),
}
_REPEAT_COUNT = 20
# Reads 100 points from stdin, evaluates them repeatedly, and prints the CPU seconds and the last results.
_FORTRAN = """\
      program timing
      implicit none
      integer i, round
      double precision p(0:3, {particles}, 100), squared(100), start, finish
      call setpara('param_card.dat')
      read(*, *) p
      do round = 0, {repeats}
        if (round .eq. 1) call cpu_time(start)
        do i = 1, 100
          call smatrix(p(0, 1, i), squared(i))
        end do
      end do
      call cpu_time(finish)
      write(*, *) 'result', finish - start, squared
      end
"""


def build_final_state(momenta) -> amplitudes.FinalState:
    """Return the final state of `momenta` (9, 4, N): two incoming partons, e⁺, ν, b, μ⁻, ν̄, b̄ and H."""
    return amplitudes.FinalState(sum(momenta[2:5]), sum(momenta[5:8]), momenta[8], momenta[2], momenta[5], M_TOP)


def compute_decay_factor(lepton, neutrino, b):
    """Return the spin-independent part of a top quark's squared decay amplitude, up to a constant."""

    def compute_product(p, q):
        return p[0] * q[0] - kinematics.dot(p, q)

    w = lepton + neutrino
    propagator = (compute_product(w, w) - M_W**2) ** 2 + (M_W * WIDTH_W) ** 2
    return compute_product(w + b, lepton) * compute_product(b, neutrino) / propagator


def compute_madgraph_ratios(initial, decayed):
    """Return (4, N) MadGraph's squared amplitudes at `ANGLES` over tthcp's. `initial` is `gg` or `uubar`."""
    name = f"{initial}_{'decayed' if decayed else 'undecayed'}"
    with np.load(MADGRAPH_REFERENCE) as reference:
        momenta = reference[f"{name}_momenta"].transpose(1, 2, 0)
        madgraph_values = reference[f"{name}_squared"].T
    is_gg = initial == "gg"
    if decayed:
        terms = amplitudes.compute_squared_amplitude(build_final_state(momenta), is_gg)
        terms = terms * compute_decay_factor(*momenta[2:5]) * compute_decay_factor(*momenta[5:8])
    else:
        final_state = amplitudes.FinalState(*momenta[2:], momenta[0], momenta[1], M_TOP)
        terms = sum(
            amplitudes.compute_squared_amplitude(final_state.flip_spins(i, j), is_gg) for i in (0, 1) for j in (0, 1)
        )
    return madgraph_values / (couplings.compute_rate_matrix(ANGLES) @ terms)


def benchmark_accuracy():
    for initial in ("gg", "uubar"):
        for decayed in (False, True):
            ratios = compute_madgraph_ratios(initial, decayed)
            print(
                f"{initial}, {'decayed' if decayed else 'undecayed'}: largest difference from MadGraph "
                f"{np.abs(ratios / ratios[0] - 1).max():.1e} between angles, "
                f"{np.abs(ratios / np.median(ratios) - 1).max():.1e} between points"
            )


def _run_program(generators: GeneratorEnvironment, command, *, cwd, log_directory):
    program, *arguments = command
    generators.run_program(
        [generators.get_program_path(program), *arguments],
        cwd,
        log_path=log_directory / chain.LOG_PATH,
        on_poll=lambda: None,
    )


def _run_madgraph(generators: GeneratorEnvironment, directory, angle, commands):
    directory.mkdir()
    chain.prepare_working_directory(
        generators, directory, cards.build_model_patches(angle), M_TOP, {"commands.txt": commands}
    )
    _run_program(generators, ["mg5_aMC", "commands.txt"], cwd=directory, log_directory=directory)


def compile_standalone(generators: GeneratorEnvironment, directory, process, angle):
    """Compile MadGraph's Fortran for one process and angle.

    Returns:
        A function of momenta (particles, 4, 100), which returns the CPU seconds for each point and the results.
    """
    commands = (
        f"import model ./{cards.MODEL_DIRECTORY}\ngenerate {process}, {DECAYS}\noutput standalone process -nojpeg\n"
    )
    _run_madgraph(generators, directory, angle, commands)
    [subprocess_directory] = directory.glob("process/SubProcesses/P1_*")
    source = _FORTRAN.format(particles=len(process.split()) + 3, repeats=_REPEAT_COUNT)
    (subprocess_directory / "check_sa.f").write_text(source)
    # tthcp's amplitudes have no top-quark width.
    card = directory / "process/Cards/param_card.dat"
    card.write_text(re.sub(r"(?i)(DECAY +6 +)\S+", r"\g<1>1e-5", card.read_text()))
    for object_file in directory.glob("process/**/*.[oa]"):
        object_file.unlink()
    for cwd, target in ((directory / "process/Source", "all"), (subprocess_directory, "check")):
        _run_program(generators, ["make", "GLOBAL_FLAG=-O3 -march=native", target], cwd=cwd, log_directory=directory)

    def evaluate_points(momenta):
        text = "\n".join(map(str, momenta.transpose(2, 0, 1).ravel()))
        stdout = subprocess.check_output(["./check"], cwd=subprocess_directory, input=text, text=True)
        seconds, *squared_amplitudes = map(float, stdout.partition("result")[2].split())
        return seconds / _REPEAT_COUNT / 100, np.array(squared_amplitudes)

    return evaluate_points


def generate_decay_products(seed):
    """Return (7, 4, 100) on-shell e⁺, ν, b, μ⁻, ν̄, b̄ and H, whose total pT is not zero."""
    rng = np.random.default_rng(seed)
    products = []
    for _ in range(2):
        w, b = generator.generate_decay(rng, generator.generate_particles(rng, 100, M_TOP), M_W, 4.7)
        products += [*generator.generate_decay(rng, w, 0.0, 0.0), b]
    products.append(generator.generate_particles(rng, 100, 125.0))
    return np.array([generator.to_array(particle).T for particle in products])


def generate_emission_events(seed) -> tuple[amplitudes.FinalState, np.ndarray]:
    """Return the final state of `generate_decay_products`, and a parton that balances its pT."""
    products = generate_decay_products(seed)
    recoil = -products.sum(axis=0)
    rapidity = np.linspace(-3, 3, 100)
    parton = kinematics.from_pt_eta_phi_mass(kinematics.get_pt(recoil), rapidity, kinematics.get_phi(recoil), 0.0)
    return build_final_state([None, None, *products]), parton


def compute_emission_ratios(generators: GeneratorEnvironment, directory, process):
    """Return MadGraph's squared amplitudes of one of `EMISSIONS` at 45°, over tthcp's."""
    products = generate_decay_products(0)
    final_state, parton = generate_emission_events(0)
    total = products.sum(axis=0) + parton
    beams = [np.outer([0.5, 0, 0, 0.5 * side], total[0] + side * total[3]) for side in (1, -1)]
    _, madgraph_values = compile_standalone(generators, directory, process, 45)(np.array([*beams, *products, parton]))
    terms = emission.compute_squared_amplitude(final_state, parton, np.tile(EMISSIONS[process], (100, 1)).T)
    production = couplings.compute_rate_matrix([45])[0] @ terms
    return madgraph_values / (production * compute_decay_factor(*products[:3]) * compute_decay_factor(*products[3:6]))


def benchmark_speed(generators: GeneratorEnvironment, directory):
    for initial, partons in (("gg", "g g"), ("uubar", "u u~")):
        with np.load(MADGRAPH_REFERENCE) as reference:
            momenta = reference[f"{initial}_decayed_momenta"].transpose(1, 2, 0)
        is_gg = initial == "gg"
        programs = [
            compile_standalone(generators, directory / f"{initial}{angle}", f"{partons} > t t~ h", angle)
            for angle in ANGLES[:3]
        ]
        evaluate_10000_points = partial(
            amplitudes.compute_squared_amplitude, build_final_state(np.tile(momenta, 100)), is_gg
        )
        rounds = [
            (sum(program(momenta)[0] for program in programs), measure_cpu_time(evaluate_10000_points) / 1e4)
            for _ in range(5)
        ]
        madgraph_us, tthcp_us = np.min(rounds, axis=0) * 1e6
        ratios = np.array([program(momenta)[1] for program in programs])
        ratios /= couplings.compute_rate_matrix(ANGLES[:3]) @ amplitudes.compute_squared_amplitude(
            build_final_state(momenta), is_gg
        )
        print(
            f"{initial}: three weights take {tthcp_us:.2f} µs here and {madgraph_us:.1f} µs in MadGraph's Fortran, "
            f"{madgraph_us / tthcp_us:.0f} times as long; "
            f"its ratios differ by {np.abs(ratios / ratios[0] - 1).max():.0e}"
        )


def _generate_jet_events(
    generators: GeneratorEnvironment, directory, angle, event_count
) -> tuple[float, reweighting.HardProcess]:
    """Return the cross section of undecayed tt̄H with a parton above 20 GeV, and the events."""
    card = cards.build_madgraph_card(GeneratorProcess("tth", "", "t t~ h j", {"ptj": 20}), 13.6, event_count, 5)
    card = card.replace("madspin=ON", "madspin=OFF").replace("./madspin_card.dat\n", "")
    _run_madgraph(generators, directory, angle, card)
    lhe_text = gzip.decompress((directory / cards.UNDECAYED_EVENTS_PATH).read_bytes()).decode()
    blocks = re.findall(r"<event>\n(.*\n)((?:.*\n){6})", lhe_text)
    columns = np.array([particles.split() for _, particles in blocks], float).reshape(-1, 6, 13).transpose(1, 2, 0)
    top, antitop, higgs, parton = columns[2:, [9, 6, 7, 8]]
    no_decay = np.nan * top
    incoming_ids = columns[:2, 0].astype(int)
    events = reweighting.HardProcess(
        top, antitop, higgs, no_decay, no_decay, incoming_ids, kinematics.get_eta(parton), incoming_ids[0] == 0
    )
    return float(blocks[0][0].split()[2]), events


def benchmark_jet_rate(generators: GeneratorEnvironment, directory):
    even_xsec, events = _generate_jet_events(generators, directory / "jet0", 0, 12000)
    odd_xsec, _ = _generate_jet_events(generators, directory / "jet90", 90, 5000)
    without_parton = replace(events, emission_rapidity=np.nan * events.emission_rapidity)
    for label, process in (("its parton", events), ("its parton hidden", without_parton)):
        ratios = reweighting.compute_weight_factors(process)[1] * even_xsec / odd_xsec
        error = ratios.std() / np.sqrt(len(ratios))
        print(f"tt̄H + jet, with {label}: the rate at 90° is {ratios.mean():.3f} ± {error:.3f} of MadGraph's")


def process_signal(directory, channel, cp, files=None):
    """Process a channel's signal with the metadata `cp`, and return the directory of its tables."""
    dataset = json.loads((inputs.SAMPLES / f"{channel}.json").read_text())[SIGNALS[channel]]
    files = files or [inputs.SAMPLES / file for file in dataset["files"]]
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    dataset_list = inputs.write_dataset_list(directory / "list.json", files, **dataset["metadata"] | {"cp": cp})
    run_in_process("process", "--channel", channel, "--datasets", dataset_list, "--output", directory)
    return directory / channel / "events/sample"


def build_closure_tables(directory, channel, files=None):
    """Return the signal's columns with the stored weights, and those of `files` with matrix-element weights."""
    stored = read_columns(process_signal(directory / "stored", channel, inputs.SIGNAL_CP))
    computed = read_columns(process_signal(directory / "computed", channel, "matrix-element", files))
    return stored, computed


def compute_weights(table, angle):
    return couplings.compute_rate_matrix([angle])[0] @ [table[f"weight_{term}"] for term in couplings.TTH_TERMS]


def _list_columns(observable_names, table):
    """Return the reconstructed and the true columns of these observables that `table` has."""
    return [prefix + name for name in observable_names for prefix in ("", "truth_") if prefix + name in table]


def compute_bin_differences(channel, stored, computed, angle, *, bin_count=10):
    """Return (2, bins) for each observable: computed / stored − 1 in each quantile bin, and the MC uncertainty."""
    stored_weights = compute_weights(stored, angle)
    computed_weights = compute_weights(computed, angle)
    results = {}
    for name in _list_columns(CHANNELS[channel].observables, stored):
        is_finite = np.isfinite(stored[name])
        if not is_finite.any():
            continue
        values = stored[name][is_finite]
        edges = np.quantile(values, np.arange(1, bin_count) / bin_count)
        _, bin_index = np.unique(np.digitize(values, edges), return_inverse=True)
        stored_yields = np.bincount(bin_index, stored_weights[is_finite])
        variances = np.bincount(bin_index, stored_weights[is_finite] ** 2)
        computed_yields = np.bincount(bin_index, computed_weights[is_finite])
        results[name] = np.stack([computed_yields / stored_yields - 1, np.sqrt(variances) / stored_yields])
    return results


def compute_asymmetries(channel, stored, computed):
    """Return each CP-odd observable's asymmetry at 45° from the stored and the computed weights, and its error."""
    observables = CHANNELS[channel].observables
    odd_names = [name for name, observable in observables.items() if observable.parity == Parity.ODD]
    total_yield = compute_weights(stored, 45).sum()
    results = {}
    for name in _list_columns(odd_names, stored):
        sign = np.nan_to_num(np.sign(stored[name]))
        stored_terms, computed_terms = (sign * table["weight_int"] / 2 / total_yield for table in (stored, computed))
        results[name] = (stored_terms.sum(), computed_terms.sum(), np.linalg.norm(stored_terms))
    return results


def benchmark_closure(directory):
    for channel in SIGNALS:
        stored, computed = build_closure_tables(directory, channel)
        for angle in (45, -45, 90):
            by_observable = compute_bin_differences(channel, stored, computed, angle)
            deviations, errors = np.abs(np.concatenate(list(by_observable.values()), axis=1))
            rate_change = compute_weights(computed, angle).sum() / compute_weights(stored, angle).sum() - 1
            print(
                f"{channel}, {angle}°: rate {rate_change:+.1%}; of {len(deviations):,} bins of {len(by_observable)} "
                f"observables, {(deviations > np.maximum(0.03, errors)).sum()} are off by more than 3% and their "
                f"error; largest {deviations.max():.1%}"
            )
        expected, actual, errors = np.array(list(compute_asymmetries(channel, stored, computed).values())).T
        is_significant = np.abs(expected) > 3 * errors
        slope = expected[is_significant] @ actual[is_significant] / (expected[is_significant] ** 2).sum()
        print(
            f"{channel}: {is_significant.sum()} CP-odd asymmetries are above 3σ, "
            f"and {(expected * actual > 0)[is_significant].sum()} have the same sign; "
            f"computed over stored {slope:.3f}; "
            f"largest difference {np.abs((actual - expected) / np.maximum(errors, 1e-12)).max():.2f} errors"
        )


def benchmark_overhead(directory):
    for channel in SIGNALS:
        calls = {
            "stored": partial(process_signal, directory / "timed", channel, inputs.SIGNAL_CP),
            "computed": partial(process_signal, directory / "timed", channel, "matrix-element"),
        }
        seconds = time_interleaved(calls, rounds=15, clock=time.process_time)
        print(
            f"{channel}: process takes {seconds['stored']:.2f} s with stored weights, "
            f"and {seconds['computed'] / seconds['stored'] - 1:.0%} more with computed ones"
        )


def benchmark_against_madgraph(generators: GeneratorEnvironment, directory):
    benchmark_speed(generators, directory)
    for index, process in enumerate(EMISSIONS):
        ratios = compute_emission_ratios(generators, directory / f"emission{index}", process)
        print(f"{process}: largest difference from MadGraph {np.abs(ratios / np.median(ratios) - 1).max():.1e}")
    benchmark_jet_rate(generators, directory)


def main(generators_directory=None):
    benchmark_accuracy()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_closure(Path(directory))
        benchmark_overhead(Path(directory))
        try:
            generators = GeneratorEnvironment.from_prefix(generators_directory)
            generators.check_installation()
        except UserError as error:
            print(f"no comparison with MadGraph's speed, since {error}")
        else:
            benchmark_against_madgraph(generators, Path(directory))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
