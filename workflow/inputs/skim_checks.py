"""Read the records of skim files, and refuse an analysis that needs events or branches that a skim dropped."""

from collections.abc import Collection, Iterator, Sequence

from configs.errors import UserError
from configs.plugins.loading import list_loaded_plugins
from configs.settings import Settings
from processors.channels import CHANNELS, Channel
from processors.corrections.correction_plan import CorrectionPlan
from processors.plugins.skimming import list_plugin_branches
from processors.samples.file_metadata import FileMetadata
from processors.samples.sample import Sample
from processors.skims import conditions
from processors.skims.record import RECORD_BRANCH, RECORD_TREE, SkimRecord, decode_record
from workflow.inputs import btag_steps, reading

_REMEDY = "Change that back, or run `tthcp skim` again with these settings."
# Every plugin is assumed to read these. One that does read a missing member fails at its own line, by that name.
_IMPLICIT_PLUGIN_COLLECTIONS = ("Jet_", "Electron_", "Muon_", "Photon_")


def read_record_texts(root_file: reading.OpenFile) -> tuple[str, ...]:
    """Return the JSON of each skim record in a file. A file that is no skim has none."""
    if RECORD_TREE not in root_file.tree_paths:
        return ()
    entries = reading.read_branch(root_file[RECORD_TREE], RECORD_BRANCH)
    return tuple(entry.to_numpy().tobytes().decode(errors="replace") for entry in entries)


def decode_records(texts: Sequence[str], location: str, entry_count: int) -> tuple[SkimRecord, ...]:
    """Parse a file's skim records, or raise UserError unless they describe its `entry_count` events."""
    records = tuple(decode_record(text, location) for text in texts)
    if records and entry_count != sum(source.kept_count for record in records for source in record.sources):
        raise UserError(
            f"{location} is a skim, but events were added or removed after `tthcp skim` wrote it, so its tree "
            f"{RECORD_TREE} does not describe them. Use the file as it was written."
        )
    return records


def check_dropped_branches(
    records: Sequence[SkimRecord],
    branch_names: frozenset[str],
    *,
    location: str,
    channel: Channel,
    settings: Settings,
    sample: Sample,
) -> None:
    """Raise UserError if the analysis would read a branch of the input files that the skim lacks.

    An optional branch, such as a MET filter, would otherwise be treated as absent from the sample.
    """
    dropped_branches = {name for record in records for name in record.dropped_branches} - branch_names
    if not dropped_branches:
        return
    branch_mapping = channel.resolve_branches(settings, sample, location, branch_names | dropped_branches)
    read_branches = branch_mapping.branches
    # Without its plugins' code, a run can only use stored tables.
    if len(list_loaded_plugins(settings.plugins.values())) == len(settings.plugins):
        read_branches |= {
            name
            for name in list_plugin_branches(settings, dropped_branches)
            if not name.startswith(_IMPLICIT_PLUGIN_COLLECTIONS)
        }
    if missing_branches := sorted(read_branches & dropped_branches):
        raise UserError(
            f"{location} is a skim without {', '.join(missing_branches)}, which this analysis reads. "
            "Run `tthcp skim` again with these settings, or list the branches in skim.keep."
        )


def _iter_looser_conditions(files: Collection[FileMetadata], sample: Sample, settings: Settings) -> Iterator[str]:
    """Yield the differences from the first skim that is tighter than the analysis. Equal skims are compared once."""
    compared = []
    for file in files:
        branch_mapping = file.branch_mapping
        for record in file.skims:
            key = (record.conditions, branch_mapping.branches)
            if key in compared or not any(source.entry_count for source in record.sources):
                continue
            compared.append(key)
            analysis = conditions.describe_analysis(CHANNELS[settings.channel], settings, sample, branch_mapping)
            if differences := list(conditions.iter_looser_conditions(record.conditions, analysis, settings)):
                yield f"its skim {file.file.location} may lack events that this analysis selects: {differences[0]}"
                yield from differences[1:]
                return


def check_skims(dataset_name: str, files: Collection[FileMetadata], sample: Sample, settings: Settings) -> None:
    """Raise UserError if a dataset's skim files could give other results than the files that they were made from."""
    if not any(file.skims for file in files):
        return
    if differences := list(_iter_looser_conditions(files, sample, settings)):
        raise UserError(f"dataset '{dataset_name}': {'; '.join(differences)}. {_REMEDY}")
    plan = CorrectionPlan.from_sample(settings, sample, uses_photons=CHANNELS[settings.channel].uses_photons)
    if "b_tagging" not in plan:
        return
    for step in btag_steps.iter_steps(files):
        if not step.is_complete:
            raise UserError(
                f"dataset '{dataset_name}': the correction b_tagging is normalised on the dataset's first events, "
                f"before the cuts on jets, and the skim {step.file.file.location} lacks those. List all of the "
                "skim's files in their order or, if it was made without b_tagging, run `tthcp skim` again with it."
            )
