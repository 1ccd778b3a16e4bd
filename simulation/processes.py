"""The processes that are generated for each final state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from configs.errors import UserError

if TYPE_CHECKING:
    from processors.channels import Channel

# Branching ratios: the W boson's as measured, and the Standard Model's for a Higgs boson of 125 GeV.
_BR_W_TO_LEPTON = 2 * 0.1086  # e or μ
_BR_W_TO_QUARKS = 0.6741
_BR_HIGGS_TO_BB = 0.582
_BR_HIGGS_TO_PHOTONS = 0.00227
_SIGNAL_KEY = "tth"


@dataclass(frozen=True)
class GeneratorProcess:
    """A hard process, with its generator settings.

    Attributes:
        key: Its name in `simulation.events` and `simulation.k_factors`.
        dataset: The name of its dataset.
        final_state: The outgoing particles, in MadGraph's syntax.
        cuts: The generator cuts, by their names in MadGraph's run card. No other cut is applied.
        pythia_settings: Additional lines of the Pythia card.
        branching_ratio: The branching ratio of the decays that `pythia_settings` forces.
        needs_mistags: Whether its events pass the selection only if light jets are b-tagged.
    """

    key: str
    dataset: str
    final_state: str
    cuts: Mapping[str, float] = field(default_factory=dict)
    pythia_settings: tuple[str, ...] = ()
    branching_ratio: float = 1.0
    needs_mistags: bool = False

    @property
    def is_signal(self) -> bool:
        return self.key == _SIGNAL_KEY


class WDecayMode(NamedTuple):
    """The decay products of both W bosons, in MadSpin's syntax."""

    w_plus: str
    w_minus: str


@dataclass(frozen=True)
class GeneratorSetup:
    """The processes and conditions that are simulated for one final state.

    Attributes:
        energy_tev: The default √s.
        decay_modes: The W decay modes, which are equally probable.
        branching_ratio: The sum of the branching ratios of `decay_modes`.
        uses_flat_tagging: Whether constant b-tagging rates, as in arXiv:2405.16499, replace the detector card's.
        processes: The signal and the backgrounds.
    """

    energy_tev: float
    decay_modes: tuple[WDecayMode, ...]
    branching_ratio: float
    uses_flat_tagging: bool
    processes: tuple[GeneratorProcess, ...]


def _build_signal(dataset: str, *, decay_pdg_ids: str, branching_ratio: float) -> GeneratorProcess:
    return GeneratorProcess(
        key=_SIGNAL_KEY,
        dataset=dataset,
        final_state="t t~ h",
        pythia_settings=("25:onMode = off", f"25:onIfMatch = {decay_pdg_ids}"),
        branching_ratio=branching_ratio,
    )


# The tt̄bb̄ sample covers additional b quarks, so the shower of tt̄jj must not produce any.
_NO_B_QUARKS = ("TimeShower:nGluonToQuark = 4", "SpaceShower:nQuarkIn = 4", "MultipartonInteractions:nQuarkIn = 4")

# By `Channel.higgs_decay` and `Channel.lepton_count`.
_SETUPS = {
    ("bb", 2): GeneratorSetup(
        energy_tev=13.6,
        decay_modes=(WDecayMode("l+ vl", "l- vl~"),),
        branching_ratio=_BR_W_TO_LEPTON**2,
        uses_flat_tagging=True,
        processes=(
            _build_signal("tth_bb", decay_pdg_ids="5 -5", branching_ratio=_BR_HIGGS_TO_BB),
            GeneratorProcess(
                key="ttbb", dataset="ttbb", final_state="t t~ b b~", cuts={"ptb": 20, "etab": 2.8, "drbb": 0.35}
            ),
            GeneratorProcess(
                key="ttjj",
                dataset="ttjj",
                final_state="t t~ j j",
                cuts={"ptj": 20, "etaj": 2.8, "drjj": 0.35},
                pythia_settings=_NO_B_QUARKS,
                needs_mistags=True,
            ),
        ),
    ),
    ("gammagamma", 1): GeneratorSetup(
        energy_tev=14.0,
        decay_modes=(WDecayMode("l+ vl", "j j"), WDecayMode("j j", "l- vl~")),
        branching_ratio=2 * _BR_W_TO_LEPTON * _BR_W_TO_QUARKS,
        uses_flat_tagging=False,
        processes=(
            _build_signal("tth_aa", decay_pdg_ids="22 22", branching_ratio=_BR_HIGGS_TO_PHOTONS),
            GeneratorProcess(
                key="ttaa",
                dataset="ttaa",
                final_state="t t~ a a",
                cuts={"pta": 12, "etaa": 4.2, "mmaa": 105, "mmaamax": 145},
            ),
        ),
    ),
}


def _format_final_state(higgs_decay: str, lepton_count: int) -> str:
    return f"H → {higgs_decay} with {lepton_count} lepton(s)"


def get_generator_setup(channel: Channel) -> GeneratorSetup:
    """Return the setup for the final state of `channel`, or raise UserError if there is none."""
    final_state = (channel.higgs_decay, channel.lepton_count)
    if final_state not in _SETUPS:
        supported = " and ".join(_format_final_state(*key) for key in _SETUPS)
        raise UserError(
            f"simulate has no generator process for the {channel.name} channel ({_format_final_state(*final_state)}); "
            f"it supports {supported}. Generate the samples separately, and list them in --datasets."
        )
    return _SETUPS[final_state]
