"""The cache keys of a dataset's candidates, and of the tables that are derived from them."""

from collections.abc import Sequence
from pathlib import Path

from configs.eras.theory import FIT_KEYS
from configs.errors import UserError
from configs.settings import Settings
from processors import regions
from processors.channels import CHANNELS
from processors.corrections.correction_plan import CorrectionPlan
from processors.input_columns import InputColumns, has_user_pileup_id_factor
from processors.samples.sample import Sample
from processors.shifted_columns import select_shifted_columns
from tthcp.storage import digests
from tthcp.storage.event_store import SHIFTED
from workflow.inputs.plan import DatasetPlan
from workflow.stages import cache_keys, correction_records


def _compute_file_digest(path: Path, setting: str) -> str:
    if not path.is_file():
        raise UserError(f"{setting}: there is no file {path}. Check the path.")
    return digests.compute_file_digest(path)


def _list_auxiliary_files(settings: Settings, sample: Sample, corrections: CorrectionPlan) -> dict[str, Path]:
    """Return the correction, calibration and certification files that a sample reads, by the setting of each."""
    locations = correction_records.locate_files(settings, sample, corrections)
    paths = {name: location.path for name, location in locations.items()}
    if calibration := CHANNELS[settings.channel].get_calibration_path(settings):
        paths[f"{settings.channel}.reconstruction.calibration"] = calibration
    if sample.stream and corrections.era.certified:
        paths[f"eras.{sample.era}.certified"] = corrections.era.certified
    return paths


def compute_candidate_key(settings: Settings, dataset: DatasetPlan) -> str:
    """Return the cache key of all that decides a chunk's candidates, but for its file and its dataset's metadata."""
    sample = dataset.sample
    settings = settings.apply_era_defaults(sample.era)
    corrections = CorrectionPlan.from_sample(settings, sample, uses_photons=CHANNELS[settings.channel].uses_photons)
    input_columns = InputColumns.from_sample(CHANNELS[settings.channel], settings, sample)
    auxiliary_files = _list_auxiliary_files(settings, sample, corrections)
    for name, factor in input_columns.factors.items():
        if factor.file:
            auxiliary_files[f"{settings.channel}.factors.{name}.file"] = factor.file
    # The b-tag correction is measured on the whole dataset, so every file affects every table.
    file_stamps = (
        [(file.uuid, file.change_token) for file in dataset.files.values()] if "b_tagging" in corrections else None
    )
    return cache_keys.compute_key(
        "candidates",
        settings,
        sorted(set(regions.list_selection_names(settings.analysis, is_blind=not (sample.is_mc or settings.unblind)))),
        input_columns.to_document(),
        # A user's factor can replace one of the era's corrections.
        sorted(corrections.names),
        has_user_pileup_id_factor(settings, sample),
        corrections.era.model_dump_json(exclude={"certified", "luminosity", *FIT_KEYS, "selection"}),
        sample.is_mc or settings.unblind,
        file_stamps,
        {setting: _compute_file_digest(path, setting) for setting, path in auxiliary_files.items()},
    )


def compute_derivation_key(settings: Settings, sample: Sample, table_kinds: Sequence[str]) -> str:
    """Return the cache key of all that turns a chunk's candidates into its tables."""
    settings = settings.apply_era_defaults(sample.era)
    section = settings.analysis
    if not sample.is_mc:
        # Collision data has no scale factors, and blind data may have to be read again whenever this key changes.
        section = section.model_copy(update={"factors": {}})
        settings = settings.model_copy(update={settings.channel: section})
    factor_digests = [
        _compute_file_digest(factor.file, f"{settings.channel}.factors.{name}.file")
        for name, factor in section.factors.items()
        if factor.file
    ]
    shifted_columns = None
    if SHIFTED in table_kinds:
        shifted_columns = select_shifted_columns(CHANNELS[settings.channel], settings).to_document()
    return cache_keys.compute_key("tables", settings, sample.scale, table_kinds, shifted_columns, factor_digests)
