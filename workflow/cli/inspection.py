"""The command `tthcp inspect`, which reports a file's format, its likely era, and the branches that it lacks."""

import logging
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from configs.eras import load_era_presets
from configs.errors import BadFileError, UserError
from configs.metadata import DatasetMetadata
from configs.settings import Settings
from processors.channels import Channel
from processors.events import formats
from processors.samples import run_ranges
from processors.samples.dataset import InputFile
from processors.samples.sample import Sample
from workflow.inputs import era_detection, preprocess, reading, runs_tree, taggers

logger = logging.getLogger(__name__)

# The first of these branches that a file has gives its NanoAOD version.
_VERSION_BY_BRANCH = {
    "PFMET_pt": "v14 or v15",
    "Jet_btagPNetB": "v12 or v13",
    "Rho_fixedGridRhoFastjetAll": "v10 or v11",
    "Jet_btagDeepFlavCvB": "v8 or v9",
    "Tau_idDeepTau2017v2p1VSjet": "v6 or v7",
}


class _Row(NamedTuple):
    """One line of the command's output."""

    label: str
    text: str


def _describe_format(branch_names: Collection[str]) -> str:
    format_name = formats.detect_format(branch_names)
    if format_name != "NanoAOD":
        return format_name
    versions = (version for branch, version in _VERSION_BY_BRANCH.items() if branch in branch_names)
    return f"NanoAOD, like {next(versions, 'v5, or a slim skim')}"


def _describe_runs_tree(root_file: reading.OpenFile, events_path: str) -> str:
    runs = runs_tree.read_totals(root_file, events_path)
    if runs.weight_sum is not None:
        return f"sum of weights {runs.weight_sum:.8g} for {runs.event_count or 0:,} events"
    return f"the file {runs.error}" if runs.error else "no sum of weights"


def _describe_runs(runs: Sequence[int], settings: Settings) -> str:
    era_names = dict.fromkeys(names[0] for run in runs if (names := run_ranges.list_eras_of_run(run, settings)))
    numbers = f"{runs[0]} to {runs[-1]}" if len(runs) > 1 else str(runs[0])
    return f"{numbers}, of {' and '.join(era_names) or 'no known era'}"


def _describe_guess(guess: era_detection.EraGuess, branch_names: Collection[str], settings: Settings) -> str:
    if not guess.sources:
        return "unknown; the campaign's name decides"
    text = f"{' or '.join(guess.eras) or 'none'}, by its {' and '.join(guess.sources)}"
    if len(guess.eras) > 1 and "run numbers" not in guess.sources:
        text += "; the campaign's name decides"
    for source, era_names in guess.conflicts:
        text += f"; but its {source} suggest {' or '.join(era_names) or 'no preset'}"
    campaigns = (settings.eras[name].campaign or "" for name in guess.eras if name in settings.eras)
    versions = {campaign.rpartition("NanoAOD")[2] for campaign in campaigns if "NanoAOD" in campaign}
    if versions and versions.isdisjoint(_describe_format(branch_names).split()):
        text += f"; the preset's corrections are for NanoAOD {' or '.join(sorted(versions))}"
    return text


def _describe_taggers(tree: Any, branch_names: Collection[str], settings: Settings) -> str:
    validity = taggers.validate_taggers(tree, branch_names, settings.delphes.b_tag_bit)
    return ", ".join(branch if is_valid else f"{branch} (dead)" for branch, is_valid in validity.items()) or "none"


def _check_eras(
    tree: Any,
    branch_names: Collection[str],
    location: str,
    channel: Channel,
    settings: Settings,
    era_names: Sequence[str],
) -> Iterator[_Row]:
    """Yield whether the file can be processed without corrections, and with those of each of `era_names`."""
    metadata_by_label = {"as a bare file": DatasetMetadata(uncorrected=True)}
    for name in era_names:
        first_stream = next(iter(settings.apply_era_defaults(name).eras[name].streams), None)
        metadata_by_label[f"with year {name}"] = DatasetMetadata(year=name, primaryDataset=first_stream)
    for label, metadata in metadata_by_label.items():
        try:
            sample = Sample.from_unresolved_metadata(
                metadata, settings, default_is_mc=formats.is_simulation(branch_names)
            )
            branch_mapping, _ = preprocess.resolve_branch_mapping(
                tree, branch_names, location=location, channel=channel, settings=settings, sample=sample
            )
            notes = preprocess.describe_substitutions(branch_mapping, channel, settings)
            yield _Row(label, "; ".join(["all branches are there", *notes]))
        except UserError as error:
            yield _Row(label, str(error).removeprefix(location).lstrip(": "))


def _describe_file(
    file: InputFile, channel: Channel, settings: Settings, era_name: str | None, root_file: reading.OpenFile
) -> list[_Row]:
    tree_path = reading.find_event_tree(root_file, file)
    tree = root_file[tree_path]
    class_name = root_file.tree_paths[reading.strip_cycle(tree_path)]
    branch_names = reading.list_branches(tree)
    is_mc = formats.is_simulation(branch_names)
    tree_description = f"{class_name} '{tree_path}' with {len(branch_names):,} branches"
    rows = [
        _Row("format", f"{_describe_format(branch_names)}; {tree_description}"),
        _Row("events", f"{tree.num_entries:,} of {'simulation' if is_mc else 'collision data'}"),
    ]
    runs = []
    if is_mc:
        rows.append(_Row("Runs", _describe_runs_tree(root_file, tree_path)))
        rows.append(_Row("truth", "yes" if formats.has_truth(branch_names) else "no"))
    elif tree.num_entries and "run" in branch_names:
        runs = preprocess.read_run_numbers(tree)
        rows.append(_Row("run", _describe_runs(runs, settings)))
    rows.append(_Row("b taggers", _describe_taggers(tree, branch_names, settings)))
    era_names = []
    if formats.detect_format(branch_names) == "NanoAOD":
        guess = era_detection.guess_era(file.location, branch_names, runs, settings)
        if guess.sources or "Pileup_nTrueInt" in branch_names:
            rows.append(_Row("likely preset", _describe_guess(guess, branch_names, settings)))
        presets = load_era_presets()
        likely_names = guess.eras if guess.sources else ()
        era_names = [name for name in settings.eras if name in likely_names or name not in presets]
    rows += _check_eras(tree, branch_names, file.location, channel, settings, [era_name] if era_name else era_names)
    return rows


def inspect_files(
    files: Sequence[InputFile], channel: Channel, settings: Settings, *, era_name: str | None = None
) -> int:
    """Log a description of each file, and return the exit status: 1 if a file can't be read, and otherwise 0.

    A file's branches are checked for `era_name` or, without it, for its likely presets and the user's eras.
    """
    exit_status = 0
    for file in files:
        try:
            rows = reading.read_with_retries(
                file, None, settings.transfers, partial(_describe_file, file, channel, settings, era_name)
            )
        except UserError as error:
            exit_status = 1
            rows = [_Row("unreadable", error.reason if isinstance(error, BadFileError) else str(error))]
        finally:
            reading.close_file()
        logger.info("%s", file.location)
        for row in rows:
            logger.info("  %-15s %s", row.label, row.text)
    return exit_status
