"""The description of each stage, from which the command line, the plan, the cache keys and invalidation follow.

This module imports nothing heavy, so that `--help` is quick.
"""

from collections.abc import Collection
from dataclasses import dataclass

RUN = "run"  # the pseudo-stage whose one file records a run's inputs and settings
STUDY = "study-"  # starts the name under which each study of `reproduce` records its files


@dataclass(frozen=True)
class Stage:
    """One step of the analysis.

    Attributes:
        name: Its name on the command line.
        description: Its line in `--help`.
        sources: The stages whose results it reads. It becomes stale whenever one of them runs again.
        roots: The files and directories that it writes, within its channel's directory.
        code_modules: The modules whose code, with all that they import, is in its cache key.
    """

    name: str
    description: str
    sources: tuple[str, ...] = ()
    roots: tuple[str, ...] = ()
    code_modules: tuple[str, ...] = ()


_ANALYSIS_STAGES = (
    Stage(
        "process",
        "select and reconstruct; write histograms and event tables",
        roots=("histograms.root", "summary.json"),
        code_modules=("workflow.stages.process_summary",),
    ),
    Stage(
        "train",
        "train the channel's networks, and evaluate them on held-out events",
        sources=("process",),
        roots=("models", "training.json"),
        code_modules=("workflow.stages.train_stage",),
    ),
    Stage(
        "infer",
        "score every event with the networks that were not trained on it",
        sources=("train",),
        roots=("scores",),
        code_modules=("workflow.stages.infer_stage",),
    ),
    Stage(
        "unfold",
        "parton-level histograms, with uncertainty bands and iteration",
        sources=("infer",),
        roots=("unfolding.json",),
        code_modules=("workflow.stages.unfold_stage",),
    ),
    Stage(
        "fit",
        "intervals on the CP angle, a Combine datacard, a pyhf workspace",
        sources=("infer",),
        roots=("combine", "workspace.json", "hepdata", "model.json", "fit.json"),
        code_modules=("workflow.stages.fit_stage",),
    ),
    Stage(
        "report",
        "plots, and one page with the results",
        sources=("unfold", "fit"),
        roots=("plots", "report.json"),
        code_modules=("workflow.stages.report_stage",),
    ),
)
_OTHER_COMMANDS = (
    Stage(
        "reproduce",
        "the papers' figures from these samples: all, or the studies named after it",
        sources=("infer",),
        code_modules=("workflow.stages.reproduce_stage",),
    ),
    Stage("skim", "write slim NanoAOD with the events that any region can select, and its dataset list"),
    Stage("sync", "write each event's cuts, objects and weights as CSV; or compare A.csv B.csv"),
    Stage("simulate", "generate samples with MadGraph, Pythia and Delphes"),
    Stage("calibrate", "refit the reconstruction's constants on a signal sample with truth"),
    Stage("inspect", "print each FILE.root's format, era and missing branches, or the corrections of --era"),
    Stage("compare", "print the results of two output directories side by side"),
)
ANALYSIS_STAGES = {stage.name: stage for stage in _ANALYSIS_STAGES}
STAGES = ANALYSIS_STAGES | {stage.name: stage for stage in _OTHER_COMMANDS}


def get_stage(name: str) -> Stage:
    """Return the stage that records its files under `name`. An unknown name has no files and no sources."""
    if name.startswith(STUDY):
        roots = (f"studies/{name.removeprefix(STUDY)}",)
        return Stage(name, "", sources=STAGES["reproduce"].sources, roots=roots)
    return STAGES.get(name, Stage(name, ""))


def has_ancestor(name: str, ancestor: str) -> bool:
    """Return whether the stage `name` is `ancestor`, or is made from its results, directly or not."""
    return name == ancestor or any(has_ancestor(source, ancestor) for source in get_stage(name).sources)


def list_required_stages(target: str, unneeded: Collection[str]) -> list[str]:
    """Return `target` after all the stages that it is made from, less those in `unneeded`."""
    return [name for name in STAGES if has_ancestor(target, name) and (name == target or name not in unneeded)]
