"""`tthcp inspect --era NAME`: each correction of an era with its files, versions and variations, and what is missing.

Each correction is loaded alone, by the code that a run uses, so a new correction needs no entry here.
"""

import logging
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

from configs.corrections import CorrectionName
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from configs.settings import Settings
from processors.channels import CHANNELS
from processors.corrections.applied import SampleCorrections
from processors.corrections.correction_plan import CorrectionPlan
from processors.corrections.files import CorrectionFiles, FileLocation, MissingFileError
from processors.corrections.optional_files import describe_omission, find_omitted_corrections
from processors.samples.sample import Sample
from tthcp.storage import digests
from workflow.stages.correction_records import list_correction_files

logger = logging.getLogger(__name__)

_LINE_WIDTH = 120
_LABEL_WIDTH = 24


@dataclass
class CorrectionStatus:
    """What one correction loads, for all kinds of sample.

    Attributes:
        tags: By file name, the names of the corrections that are read from it.
        variations: The names of its systematic variations, without Up and Down.
        problems: Why it can't be loaded.
    """

    locations: dict[str, FileLocation] = field(default_factory=dict)
    tags: dict[str, set[str]] = field(default_factory=dict)
    variations: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _list_samples(settings: Settings, era_name: str) -> list[Sample]:
    """Return a sample of simulation, and one of collision data for each run period with corrections of its own."""
    jet_energy = settings.eras[era_name].jet_energy
    simulation = Sample.from_unresolved_metadata(
        DatasetMetadata(year=era_name, omitted_corrections=()), settings, default_is_mc=True
    )
    periods = list(jet_energy.data) if jet_energy and jet_energy.data else [None]
    data = [Sample(is_mc=False, era=era_name, period=period, streams=simulation.streams) for period in periods]
    return [simulation, *data]


def _disable_corrections(settings: Settings, names: Iterable[str]) -> Settings:
    return settings.model_copy(update={"corrections": settings.corrections.model_copy(update={"off": tuple(names)})})


def _load_correction(
    name: str, settings: Settings, sample: Sample, files: CorrectionFiles, status: CorrectionStatus
) -> None:
    """Load the correction `name` of `sample`, which is the only one that `settings` enable, and update `status`."""
    channel = CHANNELS[settings.channel]
    plan = CorrectionPlan.from_sample(settings, sample, uses_photons=channel.uses_photons)
    missing_files = []
    for file_name in list_correction_files(plan, name):
        try:
            status.locations[file_name] = files.locate_file(file_name)
        except MissingFileError:
            missing_files.append(file_name)
    if missing_files:
        status.problems += [f"there is no {file_name}" for file_name in missing_files]
        return
    view = files.create_view()
    threshold = channel.get_b_tag_threshold(settings, sample.era)
    corrections = SampleCorrections(settings, sample, view, threshold, uses_photons=channel.uses_photons)
    for file_name, tags in view.resolved_names.items():
        status.tags.setdefault(file_name, set()).update(tags)
    names = corrections.list_variation_names()
    status.variations += [variation.removesuffix("Up") for variation in names if variation.endswith("Up")]


def collect_statuses(settings: Settings, era_name: str, channels: Sequence[str]) -> dict[str, CorrectionStatus]:
    """Return the status of each correction that the era applies in one of `channels`, by name."""
    files = CorrectionFiles.from_era(settings.corrections.folder, settings.eras[era_name], era_name)
    all_names = get_args(CorrectionName)
    statuses: dict[str, CorrectionStatus] = {}
    for name in (name for name in all_names if name not in settings.corrections.off):
        for channel in channels:
            era_settings = settings.select_channel(channel).apply_era_defaults(era_name)
            era_settings = _disable_corrections(era_settings, (other for other in all_names if other != name))
            uses_photons = CHANNELS[channel].uses_photons
            for sample in _list_samples(era_settings, era_name):
                try:
                    if name in CorrectionPlan.from_sample(era_settings, sample, uses_photons=uses_photons):
                        status = statuses.setdefault(name, CorrectionStatus())
                        _load_correction(name, era_settings, sample, files, status)
                except UserError as error:
                    statuses.setdefault(name, CorrectionStatus()).problems.append(str(error))
    return statuses


def _iter_status_lines(status: CorrectionStatus) -> Iterator[str]:
    for file_name, (path, version) in status.locations.items():
        yield str(path)
        yield f"  version: {version or 'not in the path'}; digest: {digests.compute_file_digest(path)}"
        if tags := status.tags.get(file_name):
            yield f"  tags: {', '.join(sorted(tags))}"
    yield from (f"MISSING: {problem}" for problem in dict.fromkeys(status.problems))
    if not status.problems:
        if not status.locations:
            yield "from NanoAOD's branches"
        yield f"  variations: {', '.join(dict.fromkeys(status.variations)) or 'none'}"


def _log_rows(label: str, lines: Iterable[str]) -> None:
    width = _LINE_WIDTH - _LABEL_WIDTH - 2
    for line in lines:
        for part in textwrap.wrap(
            line, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        ):
            logger.info("  %s%s", f"{label} ".ljust(_LABEL_WIDTH), part)
            label = ""


def inspect_era(settings: Settings, era_name: str, channels: Sequence[str]) -> None:
    """Log the era's conditions, its corrections in `channels`, and what a run would lack."""
    era = settings.eras[era_name]
    files = CorrectionFiles.from_era(settings.corrections.folder, era, era_name)
    statuses = collect_statuses(settings, era_name, channels)
    energy = f" at {era.energy:g} TeV" if era.energy else ""
    logger.info("%s", f"era {era_name}: {settings.get_luminosity(era_name):g} fb⁻¹{energy}")
    _log_rows("also spelt", [", ".join(era.aliases)])
    _log_rows("runs", [", ".join(f"{first}-{last}" for first, last in era.runs)])
    _log_rows("b tagger", [f"{era.tagger}: {era.chosen_tagger.branch} > {era.chosen_tagger.threshold:g}"])
    _log_rows("streams", [", ".join(era.streams)])
    if era.directory or era.campaign:
        _log_rows("directories", [files.describe_directories()])
    if era.streams:
        has_list = era.certified is not None and era.certified.is_file()
        remedy = f"none found; collision data needs eras.{era_name}.certified"
        _log_rows("certified luminosity", [str(era.certified) if has_list else remedy])
    logger.info("corrections")
    for name, status in statuses.items():
        _log_rows(name, _iter_status_lines(status))
    off_names = settings.corrections.off
    _log_rows("off", [", ".join(off_names)])
    _log_rows("not applied", [", ".join(n for n in get_args(CorrectionName) if n not in (*statuses, *off_names))])
    # A file that only other versions have is a problem like any other.
    omitted_names: tuple[str, ...] = ()
    with suppress(UserError):
        omitted_names = find_omitted_corrections(settings, era_name)
    for name in omitted_names:
        logger.warning("%s", describe_omission(settings, era_name, name))
    if missing_names := [name for name, status in statuses.items() if status.problems and name not in omitted_names]:
        logger.warning(
            "%s",
            f"missing: {', '.join(missing_names)}. A run that needs one is refused. Check corrections.folder, or set "
            f"corrections.off=[{', '.join([*off_names, *missing_names])}].",
        )
    else:
        logger.info("Every %scorrection of the era was loaded.", "other " if omitted_names else "")
