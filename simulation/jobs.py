"""The division of the requested events into jobs, each of which is an independent run of the whole chain."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from configs.errors import UserError
from configs.simulation import SimulationSettings
from simulation import cards
from simulation.generators import GeneratorEnvironment
from simulation.processes import GeneratorProcess, GeneratorSetup

_MAX_JOB_COUNT = 100_000
_MAX_SEED = 900_000_000  # the limit that both MadGraph and Pythia accept


@dataclass(frozen=True, kw_only=True)
class GenerationJob:
    """The inputs of one run of the chain.

    Attributes:
        dataset: The name of the dataset.
        index: The job's index within the dataset.
        event_count: The number of events to generate.
        first_event_number: The event number of the first one.
        detector_seed: The seed of Delphes and of the mistag oversampling. The other seeds are in `cards`.
        cards: The text of each card, by file name.
        model_patches: The text to append to each file of MadGraph's model.
        m_top: The top mass in GeV.
        mistag_rate: The detector's constant mistag rate if mistags are oversampled, and otherwise None.
    """

    dataset: str
    index: int
    event_count: int
    first_event_number: int
    detector_seed: int
    cards: Mapping[str, str]
    model_patches: Mapping[str, str]
    m_top: float
    mistag_rate: float | None

    def to_document(self) -> dict[str, Any]:
        """Return every field as JSON values. Stored jobs are named by a digest of this, so the keys are fixed."""
        return {
            "dataset": self.dataset,
            "index": self.index,
            "events": self.event_count,
            "first_number": self.first_event_number,
            "seed": self.detector_seed,
            "cards": self.cards,
            "model": self.model_patches,
            "m_top": self.m_top,
            "mistag": self.mistag_rate,
        }

    def replace_seeds(self) -> GenerationJob:
        """Return a copy with new seeds, for a retry: a rare event makes a generator fail reproducibly."""
        reseeded_cards = {
            name: re.sub(r"(seed\W+)(\d+)", lambda match: f"{match[1]}{_derive_seed(match[2])}", card)
            for name, card in self.cards.items()
        }
        return replace(self, detector_seed=_derive_seed(self.detector_seed), cards=reseeded_cards)


@dataclass(frozen=True, kw_only=True)
class GenerationPlan:
    """The jobs that generate one dataset.

    Attributes:
        dataset: The name of the dataset.
        process: The hard process.
        angle: The CP angle in degrees, or None for a background.
        cross_section_factor: The product of the branching ratios and the K-factor.
        jobs: The jobs, by ascending index.
    """

    dataset: str
    process: GeneratorProcess
    angle: float | None
    cross_section_factor: float
    jobs: tuple[GenerationJob, ...]


def _derive_seed(*components: object) -> int:
    return 1 + int(hashlib.sha256(repr(components).encode()).hexdigest(), 16) % (_MAX_SEED - 1)


def _format_dataset_name(process: GeneratorProcess, angle: float | None) -> str:
    if not angle:
        return process.dataset
    return process.dataset + f"_{angle:g}".replace("-", "m").replace(".", "p")


def _iter_jobs(
    setup: GeneratorSetup, settings: SimulationSettings, process: GeneratorProcess, angle: float | None
) -> Iterator[GenerationJob]:
    """Yield a dataset's jobs in groups of equal size, with one job for each W decay mode.

    Requesting more events leaves the jobs of full groups unchanged, so that their files are reused.
    """
    dataset = _format_dataset_name(process, angle)
    events_per_job = settings.events_per_job
    events_per_mode = math.ceil(getattr(settings.events, process.key) / len(setup.decay_modes))
    if events_per_mode * len(setup.decay_modes) > _MAX_JOB_COUNT * events_per_job:
        raise UserError(f"{dataset} would need more than {_MAX_JOB_COUNT:,} jobs. Raise simulation.events_per_job.")
    oversamples_mistags = (
        process.needs_mistags and setup.uses_flat_tagging and settings.card is None and settings.keep == "slim"
    )
    energy_tev = settings.energy or setup.energy_tev
    for group_index, start in enumerate(range(0, events_per_mode, events_per_job)):
        event_count = min(events_per_job, events_per_mode - start)
        for index, decay_mode in enumerate(setup.decay_modes, start=group_index * len(setup.decay_modes)):
            madgraph_seed, madspin_seed, pythia_seed, detector_seed = (
                _derive_seed(settings.seed, dataset, index, step) for step in range(4)
            )
            pythia_card = cards.build_pythia_card(
                process, multiple_interactions=settings.multiple_interactions, event_count=event_count, seed=pythia_seed
            )
            yield GenerationJob(
                dataset=dataset,
                index=index,
                event_count=event_count,
                first_event_number=index * events_per_job,
                detector_seed=detector_seed,
                cards={
                    cards.MADGRAPH_CARD_PATH: cards.build_madgraph_card(
                        process, energy_tev, event_count, madgraph_seed
                    ),
                    cards.MADSPIN_CARD_PATH: cards.build_madspin_card(decay_mode, seed=madspin_seed),
                    cards.PYTHIA_CARD_PATH: pythia_card,
                },
                model_patches=cards.build_model_patches(angle or 0.0),
                m_top=settings.m_top,
                mistag_rate=settings.tagging.mistag if oversamples_mistags else None,
            )


def plan_datasets(setup: GeneratorSetup, settings: SimulationSettings) -> list[GenerationPlan]:
    """Divide the requested events into jobs.

    Args:
        setup: The processes of the channel's final state.
        settings: The section `simulation` of the settings.

    Returns:
        A plan for the signal at each angle and for each background, except those with no events.

    Raises:
        UserError: If no process has events, or if a dataset needs too many jobs.
    """
    k_factors = dict[str, float](settings.k_factors.items())
    plans = []
    for process in setup.processes:
        factor = setup.branching_ratio * process.branching_ratio * k_factors.get(process.key, 1.0)
        angles = settings.angles if process.is_signal else (None,)
        for angle in angles:
            jobs = tuple(_iter_jobs(setup, settings, process, angle))
            if jobs:
                dataset = _format_dataset_name(process, angle)
                plans.append(
                    GenerationPlan(
                        dataset=dataset, process=process, angle=angle, cross_section_factor=factor, jobs=jobs
                    )
                )
    if not plans:
        keys = ", ".join(process.key for process in setup.processes)
        raise UserError(f"simulation.events requests no events for this channel. Set a count for one of {keys}.")
    return plans


def load_delphes_card(setup: GeneratorSetup, settings: SimulationSettings, environment: GeneratorEnvironment) -> str:
    """Return the text of `settings.card`, with the files that it sources, or else of the default Delphes card."""
    if settings.card is not None:
        return _inline_sourced_files(settings.card, settings.card.parent, ancestors=())
    flat_tagging = settings.tagging if setup.uses_flat_tagging else None
    try:
        return cards.build_delphes_card(environment.delphes_card_path.read_text(), flat_tagging)
    except ValueError:
        raise UserError(
            f"{environment.delphes_card_path} does not have the structure of Delphes 3.5's card. Set simulation.card."
        ) from None


def _inline_sourced_files(path: Path, card_directory: Path, *, ancestors: tuple[Path, ...]) -> str:
    """Return the Tcl file at `path`, with each `source` line replaced by that file's text.

    Workers may have no access to `card_directory`, and an edit to any sourced file must change the jobs' digests.
    """
    if path in ancestors:
        raise UserError(f"simulation.card: {path} sources itself. Remove the cycle from the card.")
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError as error:
        raise UserError(f"simulation.card: can't read {path}: {error.strerror}. Check the path.") from None
    for index, line in enumerate(lines):
        match line.split():
            case ["source", name]:
                sourced_path = card_directory / name
                lines[index] = _inline_sourced_files(sourced_path, card_directory, ancestors=(*ancestors, path))
    return "\n".join(lines)
