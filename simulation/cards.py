"""The generators' input cards. Only numbers from the settings are interpolated, never a user's text or path.

A job's file name is a digest of its cards, so any change to their text makes stored jobs run again.
"""

import math
import re

from configs.simulation import TaggingSettings
from simulation.processes import GeneratorProcess, WDecayMode

# Paths relative to a job's working directory.
MODEL_DIRECTORY = "sm_cp"
_PROCESS_DIRECTORY = "process"
_RUN_NAME = "run"
UNDECAYED_EVENTS_PATH = f"{_PROCESS_DIRECTORY}/Events/{_RUN_NAME}/unweighted_events.lhe.gz"
DECAYED_EVENTS_PATH = f"{_PROCESS_DIRECTORY}/Events/{_RUN_NAME}_decayed_1/unweighted_events.lhe.gz"
SHOWER_INPUT_PATH = "events.lhe"
MADGRAPH_CARD_PATH = "madgraph.txt"
MADSPIN_CARD_PATH = "madspin_card.dat"
PYTHIA_CARD_PATH = "pythia.cmnd"
DELPHES_CARD_PATH = "delphes.tcl"

MADGRAPH_OPTIONS = """\
auto_update = 0
automatic_html_opening = False
notification_center = False
run_mode = 0
nb_core = 1
crash_on_error = True
"""
_HALF_SUM_OF_TRANSVERSE_MASSES = 3
# Of the card's jet algorithms and radii, only the one that fills `Jet` is read. The others take most of the run time.
_OUTPUT_BRANCHES = (
    "Delphes/allParticles Particle GenParticle",
    "GenJetFinder/jets GenJet Jet",
    "UniqueObjectFinder/photons Photon Photon",
    "UniqueObjectFinder/electrons Electron Electron",
    "UniqueObjectFinder/muons Muon Muon",
    "UniqueObjectFinder/jets Jet Jet",
    "MissingET/momentum MissingET MissingET",
    "ScalarHT/energy ScalarHT ScalarHT",
)


def _join_lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def _format_coupling(chirality: str, real: float, imaginary: float) -> str:
    value = f"-complex(0,1)*yt/cmath.sqrt(2)*({real:.16f}{imaginary:+.16f}*complex(0,1))"
    return f"GC_tth{chirality} = Coupling('GC_tth{chirality}', '{value}', {{'QED': 1}})"


def build_model_patches(angle: float) -> dict[str, str]:
    """Return the text to append to each file of MadGraph's `sm` model to give it the tt̄H vertex cos α + iγ₅ sin α.

    `angle` is α in degrees.
    """
    cos_alpha = math.cos(math.radians(angle))
    sin_alpha = math.sin(math.radians(angle))
    return {
        "couplings.py": _join_lines(
            _format_coupling("Left", cos_alpha, -sin_alpha),
            _format_coupling("Right", cos_alpha, sin_alpha),
        ),
        "lorentz.py": _join_lines(
            "FFSLeft = Lorentz('FFSLeft', [2, 2, 1], 'ProjM(2,1)')",
            "FFSRight = Lorentz('FFSRight', [2, 2, 1], 'ProjP(2,1)')",
        ),
        "vertices.py": _join_lines(
            "[tth] = [vertex for vertex in all_vertices if vertex.particles == [P.t__tilde__, P.t, P.H]]",
            "tth.lorentz = [L.FFSLeft, L.FFSRight]",
            "tth.couplings = {(0, 0): C.GC_tthLeft, (0, 1): C.GC_tthRight}",
        ),
    }


def replace_top_mass(restriction_card: str, m_top: float) -> str:
    """Return the model's `restriction_card` with the top mass and its Yukawa mass set to `m_top`.

    MadSpin 3.5.7 reads the model's defaults, and ignores the values that a run sets.

    Raises:
        ValueError: If the card doesn't set exactly these two masses.
    """
    card, replacement_count = re.subn(r"\S+(?= # (MT|ymt)\b)", f"{m_top:e}", restriction_card)
    if replacement_count != 2:
        raise ValueError("MadGraph's model sm does not set the top mass (MT and ymt) as in version 3.5")
    return card


def build_madspin_card(decay_mode: WDecayMode, *, seed: int) -> str:
    """Return the MadSpin commands that decay both tops in `decay_mode`."""
    return _join_lines(
        f"set seed {seed}",
        f"decay t > w+ b, w+ > {decay_mode.w_plus}",
        f"decay t~ > w- b~, w- > {decay_mode.w_minus}",
        "launch",
    )


def build_madgraph_card(process: GeneratorProcess, energy_tev: float, event_count: int, seed: int) -> str:
    """Return the MadGraph commands that generate `process`. They read the MadSpin card at `MADSPIN_CARD_PATH`."""
    beam_energy_gev = 500 * energy_tev
    run_parameters = {
        "nevents": event_count,
        "iseed": seed,
        "ebeam1": beam_energy_gev,
        "ebeam2": beam_energy_gev,
        "use_syst": False,
        "dynamical_scale_choice": _HALF_SUM_OF_TRANSVERSE_MASSES,
        "event_norm": "average",
        **process.cuts,
    }
    return _join_lines(
        f"import model ./{MODEL_DIRECTORY}",
        f"generate p p > {process.final_state}",
        f"output {_PROCESS_DIRECTORY} -nojpeg",
        f"launch -n {_RUN_NAME}",
        "shower=OFF",
        "detector=OFF",
        "analysis=OFF",
        "madspin=ON",
        "done",
        f"./{MADSPIN_CARD_PATH}",
        "set no_parton_cut",
        *(f"set {name} {value}" for name, value in run_parameters.items()),
        "done",
    )


def build_pythia_card(process: GeneratorProcess, *, multiple_interactions: bool, event_count: int, seed: int) -> str:
    """Return the Pythia settings that shower the events at `SHOWER_INPUT_PATH`."""
    return _join_lines(
        f"Main:numberOfEvents = {event_count}",
        f"Main:timesAllowErrors = {10 + event_count // 100}",
        "Beams:frameType = 4",
        f"Beams:LHEF = {SHOWER_INPUT_PATH}",
        "Random:setSeed = on",
        f"Random:seed = {seed}",
        "Next:numberShowEvent = 0",
        f"PartonLevel:MPI = {'on' if multiple_interactions else 'off'}",
        *process.pythia_settings,
    )


def build_delphes_card(base_card: str, flat_tagging: TaggingSettings | None) -> str:
    """Return Delphes' HL-LHC card, `base_card`, without its unused jet finders and branches.

    Unless it is None, `flat_tagging` replaces the card's b-tagging rates.

    Raises:
        ValueError: If `base_card` doesn't have the structure of Delphes 3.5's.
    """
    (jet_finder,) = re.findall(r"module EnergyScale JetEnergyScale \{\s*set InputArray (\w+)/", base_card)
    unused_modules = set(re.findall(r"module FastJetFinder (\w+)", base_card)) - {jet_finder, "GenJetFinder"}
    (execution_path,) = re.findall(r"set ExecutionPath \{(.*?)\}", base_card, re.DOTALL)
    modules = [name for name in execution_path.split() if name not in unused_modules]
    overrides = [
        f"set ExecutionPath {{ {' '.join(modules)} }}",
        "module TreeWriter TreeWriter {",
        "set Branch {}",
        *(f"add Branch {branch}" for branch in _OUTPUT_BRANCHES),
        "}",
    ]
    if flat_tagging is not None:
        overrides += [
            "module BTagging BTagging {",
            "set EfficiencyFormula {}",
            f"add EfficiencyFormula {{0}} {{{flat_tagging.mistag}}}",  # the default for all flavours not listed
            f"add EfficiencyFormula {{5}} {{{flat_tagging.efficiency}}}",
            "}",
        ]
    return _join_lines(base_card, *overrides)


def append_delphes_seed(card: str, seed: int) -> str:
    return _join_lines(card, f"set RandomSeed {seed}")
