"""The execution of one job in its own working directory: MadGraph and MadSpin, then Pythia 8 and Delphes."""

import gzip
import math
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from configs.errors import UserError
from simulation import cards
from simulation.generators import GeneratorEnvironment, GeneratorError
from simulation.jobs import GenerationJob

LOG_PATH = "job.log"
_MIN_SHOWERED_FRACTION = 0.98  # Pythia occasionally discards an event


@dataclass(frozen=True, kw_only=True)
class GenerationResult:
    """The event count of a job's output, and its cross section before any decay."""

    event_count: int
    cross_section_pb: float
    error_pb: float

    def to_document(self) -> dict[str, Any]:
        """Return the result as a job's record stores it."""
        return {"events": self.event_count, "cross_section": self.cross_section_pb, "error": self.error_pb}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            event_count=document["events"], cross_section_pb=document["cross_section"], error_pb=document["error"]
        )


def prepare_working_directory(
    environment: GeneratorEnvironment,
    working_directory: Path,
    model_patches: Mapping[str, str],
    m_top: float,
    input_files: Mapping[str, str],
) -> None:
    """Write the patched model, MadGraph's options and `input_files`, which maps names to text."""
    if re.search(r"[^\w/.+-]", str(working_directory), re.ASCII):
        raise UserError(
            f"MadGraph can't work in {working_directory}. "
            "Set TMPDIR to a directory with only letters and digits in its path."
        )
    model_directory = working_directory / cards.MODEL_DIRECTORY
    shutil.copytree(
        environment.madgraph_directory / "models/sm",
        model_directory,
        ignore=shutil.ignore_patterns("*.pkl", "__pycache__"),
    )
    for name, patch in model_patches.items():
        with (model_directory / name).open("a") as file:
            file.write(f"\n{patch}")
    restriction_path = model_directory / "restrict_default.dat"
    try:
        restriction_path.write_text(cards.replace_top_mass(restriction_path.read_text(), m_top))
    except ValueError as error:
        raise GeneratorError(str(error)) from None
    (working_directory / ".mg5").mkdir()
    (working_directory / ".mg5/mg5_configuration.txt").write_text(cards.MADGRAPH_OPTIONS)
    for name, text in input_files.items():
        (working_directory / name).write_text(text)


def _read_event_weights(lhe_path: Path, generator_name: str) -> list[float]:
    """Return the event weights in a compressed Les Houches file, which `generator_name` should have written."""
    if not lhe_path.exists():
        raise GeneratorError(f"{generator_name} wrote no events")
    with gzip.open(lhe_path, "rt") as file:
        return [float(next(file).split()[2]) for line in file if re.match(r"\s*<event[ >]", line)]


def _read_cross_section(working_directory: Path) -> tuple[float, float]:
    """Return the mean event weight and the logged error, in pb. The file's header is wrong for some processes."""
    weights = _read_event_weights(working_directory / cards.UNDECAYED_EVENTS_PATH, "MadGraph")
    log_text = (working_directory / LOG_PATH).read_text(errors="replace")
    match = re.search(r"Cross-section :\s*(\S+) \+- (\S+) pb", log_text)
    if not weights or not match:
        raise GeneratorError("MadGraph computed no cross section")
    mean_weight = math.fsum(weights) / len(weights)
    logged_cross_section, logged_error = map(float, match.groups())
    if not math.isclose(mean_weight, logged_cross_section, rel_tol=0.01, abs_tol=logged_error):
        raise GeneratorError(
            f"MadGraph's mean event weight is {mean_weight:.4g} pb, "
            f"but its logged cross section is {logged_cross_section:.4g} pb"
        )
    return mean_weight, logged_error


def run_chain(
    job: GenerationJob,
    environment: GeneratorEnvironment,
    *,
    delphes_card: str,
    slim: bool,
    working_directory: Path,
    on_poll: Callable[[], None],
) -> tuple[Path, GenerationResult]:
    """Generate, decay, shower and simulate the events of `job`.

    Args:
        job: The cards and seeds.
        environment: The installed generators.
        delphes_card: The text of the detector card, without a seed.
        slim: Whether to keep only the reconstructed objects and the hard process.
        working_directory: An empty directory. The generators' output is logged to `LOG_PATH` in it.
        on_poll: A callback that is called periodically. It aborts the job by raising.

    Returns:
        The path of the ROOT file, and its event count and cross section.

    Raises:
        GeneratorError: If a generator fails, or its output is incomplete or inconsistent.
    """
    import uproot

    from simulation import slimming

    def run_generator(name: str, *arguments: str) -> None:
        environment.run_program(
            [environment.get_program_path(name), *arguments], working_directory, working_directory / LOG_PATH, on_poll
        )

    input_files = {**job.cards, cards.DELPHES_CARD_PATH: cards.append_delphes_seed(delphes_card, job.detector_seed)}
    prepare_working_directory(environment, working_directory, job.model_patches, job.m_top, input_files)
    run_generator("mg5_aMC", cards.MADGRAPH_CARD_PATH)
    cross_section, error = _read_cross_section(working_directory)

    decayed_path = working_directory / cards.DECAYED_EVENTS_PATH
    decayed_count = len(_read_event_weights(decayed_path, "MadSpin"))
    with gzip.open(decayed_path) as source, (working_directory / cards.SHOWER_INPUT_PATH).open("wb") as destination:
        shutil.copyfileobj(source, destination)

    delphes_path = working_directory / "delphes.root"
    run_generator("DelphesPythia8", cards.DELPHES_CARD_PATH, cards.PYTHIA_CARD_PATH, delphes_path.name)
    with uproot.open(delphes_path) as file:
        event_count = file["Delphes"].num_entries
    if event_count < max(math.floor(_MIN_SHOWERED_FRACTION * decayed_count), 1):
        raise GeneratorError(f"Pythia and Delphes wrote only {event_count:,} of {decayed_count:,} events")

    result = GenerationResult(event_count=event_count, cross_section_pb=cross_section, error_pb=error)
    if not slim:
        return delphes_path, result
    slim_path = working_directory / "slim.root"
    slimming.write_slim_file(
        delphes_path,
        slim_path,
        first_event_number=job.first_event_number,
        mistag_rate=job.mistag_rate,
        seed=job.detector_seed,
    )
    return slim_path, result
