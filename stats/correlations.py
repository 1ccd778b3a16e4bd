"""The correlations between eras: the name of each systematic's nuisance parameter, and the luminosity uncertainty."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from configs.eras import Era
from configs.errors import UserError
from configs.settings import Settings
from configs.statistics import DEFAULT_LUMINOSITY_UNCERTAINTY, LUMINOSITY_NUISANCE
from processors.corrections.correction_plan import has_user_factor
from processors.corrections.theory import PER_PROCESS_SOURCES
from stats.diagnostic_records import Diagnostic
from tthcp.storage.summary import DatasetSummary


def _get_era(settings: Settings, name: str) -> Era:
    if name not in settings.eras:
        raise UserError(
            f"the events are of the era '{name}', which the settings don't define. "
            "Use the settings that the events were processed with."
        )
    return settings.eras[name]


def _find_name_pattern(era_name: str, era: Era, source: str) -> str | None:
    """Return the entry of `era.nuisances` for the variation `source`, which may end in the era's name."""
    for key in (source, source.removesuffix(f"_{era_name}")):
        if key in era.nuisances:
            return era.nuisances[key].removesuffix("*")
    prefixes = [key[:-1] for key in era.nuisances if key.endswith("*") and source.startswith(key[:-1])]
    if not prefixes:
        return None
    prefix = max(prefixes, key=len)
    return era.nuisances[f"{prefix}*"].replace("*", source.removeprefix(prefix))


def get_nuisance_name(settings: Settings, dataset: DatasetSummary, source: str) -> str:
    """Return the nuisance parameter of the variations `<source>Up` and `<source>Down` of `dataset`."""
    if has_user_factor(settings, source):
        return source
    if pattern := _find_name_pattern(dataset.era, _get_era(settings, dataset.era), source):
        return pattern.format(era=dataset.era, process=dataset.process)
    is_per_process = "theory" in dataset.corrections and source in PER_PROCESS_SOURCES
    return f"{source}_{dataset.process}" if is_per_process else source


def get_luminosity_uncertainties(settings: Settings, era_name: str) -> dict[str, float]:
    """Return the relative uncertainties of an era's luminosity that are not 0, by nuisance parameter."""
    if settings.uncertainties.luminosity is not None:
        sizes = {LUMINOSITY_NUISANCE: settings.uncertainties.luminosity}
    else:
        sizes = _get_era(settings, era_name).luminosity_uncertainties
        sizes = sizes or {LUMINOSITY_NUISANCE: DEFAULT_LUMINOSITY_UNCERTAINTY}
    return {name: size for name, size in sizes.items() if size}


def diagnose_eras(settings: Settings, datasets: Sequence[DatasetSummary]) -> Iterator[Diagnostic]:
    """Yield a warning for each process that an era lacks, and for each that has one cross section at two energies."""
    simulated = [dataset for dataset in datasets if dataset.normalised]
    era_names = list(dict.fromkeys(dataset.era for dataset in simulated))
    for process in dict.fromkeys(dataset.process for dataset in simulated):
        cross_sections: dict[str, float] = defaultdict(float)
        for dataset in simulated:
            if dataset.process == process:
                cross_sections[dataset.era] += dataset.xsec_pb or 0.0
        if missing_eras := [name for name in era_names if name not in cross_sections]:
            message = f"the process '{process}' has no dataset in {', '.join(missing_eras)}, so it is absent there"
            yield Diagnostic("eras", "warning", message)
        energies = {name: settings.eras[name].energy for name in cross_sections if name in settings.eras}
        pairs = (
            (low_era, high_era)
            for low_era, low_energy in energies.items()
            for high_era, high_energy in energies.items()
            if low_energy and high_energy and low_energy < high_energy
        )
        for low_era, high_era in pairs:
            if math.isclose(cross_sections[low_era], cross_sections[high_era], rel_tol=1e-6):
                message = (
                    f"the process '{process}' has the same cross section, {cross_sections[low_era]:g} pb, at "
                    f"{energies[low_era]:g} TeV ({low_era}) and at {energies[high_era]:g} TeV ({high_era}); "
                    "give each dataset the xsec of its own energy"
                )
                yield Diagnostic("eras", "warning", message)
                break
