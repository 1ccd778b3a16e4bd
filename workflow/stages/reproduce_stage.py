"""The `reproduce` stage: select the studies for each channel, and write each study's numbers and plots."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from configs.documents import suggest_name
from configs.errors import UserError
from processors.channels import CHANNELS
from tthcp.storage import digests
from tthcp.storage.json_format import encode_json
from tthcp.studies.catalog import STUDIES, run_study
from workflow import console
from workflow.run import Results, Run
from workflow.stage_table import STUDY
from workflow.stages import cache_keys

if TYPE_CHECKING:
    from tthcp.studies.context import StudyContext

logger = logging.getLogger(__name__)

_NUMBERS_FILE = "numbers.json"
# These fit observables and scores that are not stored under shifts by default.
_STUDIES_WITH_FITS = ("methods", "likelihood")


def _find_default_channels(study_name: str) -> list[str]:
    """Return the names of the registered channels that have the final state of the study's paper."""
    final_state = STUDIES[study_name].final_state
    return [name for name, channel in CHANNELS.items() if final_state.matches_channel(channel)]


def select_studies(study_names: Sequence[str], channel_names: Sequence[str]) -> dict[str, list[str]]:
    """Return the studies to run, by channel. A channel without any is omitted.

    A study runs in another channel than its paper's only if it is named, and that is the only channel.

    Args:
        study_names: The requested studies. If there are none, each channel gets all of its paper's.
        channel_names: The channels of the run.

    Raises:
        UserError: If a requested study is unknown or suits none of the channels, or no study is selected.
    """
    selected: dict[str, list[str]] = {channel: [] for channel in channel_names}
    for name in dict.fromkeys(study_names or STUDIES):
        if name not in STUDIES:
            raise UserError(f"there is no study '{name}'; {suggest_name(name, STUDIES)}")
        default_channels = _find_default_channels(name)
        if study_names and len(channel_names) == 1:
            channels = [channel for channel in channel_names if STUDIES[name].supports_channel(CHANNELS[channel])]
        else:
            channels = [channel for channel in channel_names if channel in default_channels]
        if study_names and not channels:
            raise UserError(f"the study '{name}' is for another channel. Use --channel {default_channels[0]}.")
        for channel in channels:
            selected[channel].append(name)
    if not any(selected.values()):
        raise UserError(
            f"neither paper analyses the channel {' or '.join(channel_names)}. "
            "Name the studies to run, as in `tthcp reproduce roc`, or choose another --channel."
        )
    return {channel: names for channel, names in selected.items() if names}


def _generate_study_files(
    context: StudyContext, name: str, directory: str, fingerprint: str
) -> Iterator[tuple[str, bytes]]:
    from tthcp.report.plots import Caption, list_plot_files

    result = run_study(name, context)
    caption = Caption.from_summary(context.store.summary, context.settings)
    yield from list_plot_files(directory, result.render_plots(caption))
    document = {"about": STUDIES[name].description, **result.to_document(), "fingerprint": fingerprint}
    yield f"{directory}/{_NUMBERS_FILE}", encode_json(document)


def run_studies(run: Run, results: Results, study_names: Sequence[str]) -> None:
    """Run each of the studies that is not up to date, and print each one's table."""
    from tthcp.studies.context import StudyContext

    training = results.training
    context = StudyContext(results.store, run.settings, results.trained_names)
    truth_table = run.settings.studies.truth_table
    input_fingerprints = [
        results.store.summary.fingerprint,
        None if training is None else training.fingerprint,
        None if truth_table is None else digests.compute_file_digest(truth_table),
    ]
    fingerprint = cache_keys.compute_key("reproduce", run.settings, input_fingerprints)
    has_shifts = any(dataset.shifts for dataset in results.store.datasets)
    omits_shifts = has_shifts and run.settings.systematics.columns != "all"
    for name in study_names:
        logger.info(f"{name}: {STUDIES[name].description}")
        directory = f"{run.channel.name}/studies/{name}"
        if not run.outputs.is_current(STUDY + name, fingerprint):
            run.outputs.publish_stage(
                STUDY + name, fingerprint, _generate_study_files(context, name, directory, fingerprint)
            )
        if rows := run.outputs.read_json(f"{directory}/{_NUMBERS_FILE}")["table"]:
            console.log_table(rows)
        if name in _STUDIES_WITH_FITS and omits_shifts:
            logger.warning(f"{name}: its fits have no shifts of the objects. Set systematics.columns=all for them")
        logger.info("")
