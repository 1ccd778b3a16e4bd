"""Match the run numbers of collision data with the eras."""

from collections.abc import Collection

from configs.errors import UserError
from configs.settings import Settings


def list_eras_of_run(run: int, settings: Settings) -> list[str]:
    """Return the names of the eras whose `runs` contain `run`."""
    return [name for name, era in settings.eras.items() if any(first <= run <= last for first, last in era.runs)]


def check_runs(runs: Collection[int], era_name: str, settings: Settings, location: str) -> None:
    """Raise UserError if one of the `runs` in the file `location` belongs to other eras than `era_name`.

    A run that no era lists, such as one of pseudo-data, is left to the certified-luminosity list.
    """
    for run in sorted(runs):
        era_names = list_eras_of_run(run, settings)
        if era_names and era_name not in era_names:
            raise UserError(
                f"{location} has collision data of run {run}, which belongs to {era_names[0]}, but its era is "
                f"{era_name}. Set its dataset's 'year' to {era_names[0]}, with one dataset for each era."
            )
