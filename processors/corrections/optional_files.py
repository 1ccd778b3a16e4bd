"""The corrections without whose file a run continues, and reports their omission.

Rochester's files are not among CMS's central ones, and the older releases of those lack `muon_scalesmearing`.
"""

from pathlib import Path

from configs.settings import Settings
from processors.corrections.files import CorrectionFiles, MissingFileError


def find_omitted_corrections(settings: Settings, era_name: str) -> tuple[str, ...]:
    """Return the era's optional corrections that are on, and whose files this machine lacks.

    A file that is `required`, or is given with a directory, is never optional.

    Raises:
        UserError: A file exists only in other versions than the pinned one.
    """
    era = settings.eras[era_name]
    spec = era.muon_momentum
    if (
        spec is None
        or spec.required
        or "muon_momentum" in settings.corrections.off
        or Path(spec.file).name != spec.file
    ):
        return ()
    try:
        CorrectionFiles.from_era(settings.corrections.folder, era, era_name).locate_file(spec.file)
    except MissingFileError:
        return ("muon_momentum",)
    return ()


def describe_omission(settings: Settings, era_name: str, name: str) -> str:
    """Return the note on the omitted correction `name`, with the remedy."""
    spec = getattr(settings.eras[era_name], name)
    return (
        f"correction {name} and its uncertainty are omitted, since {spec.file} was not found; put it in "
        f"corrections.folder, or set eras.{era_name}.{name}.file to its absolute path"
    )
