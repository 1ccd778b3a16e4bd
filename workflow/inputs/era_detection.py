"""Infer the era of a NanoAOD file from its run numbers, its path and its branches."""

import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from configs.eras import Era, inheritance, load_era_presets, presets
from configs.settings import Settings
from processors.samples.run_ranges import list_eras_of_run

_ERAS_2016 = ("2016preVFP", "2016postVFP")
_ERAS_2022 = ("2022", "2022EE")
_ERAS_2023 = ("2023", "2023BPix")
_RUN_2 = (*_ERAS_2016, "2017", "2018")
_RUN_3 = (*_ERAS_2022, *_ERAS_2023, "2024")
# The first of these patterns that a path matches gives the eras of its simulation campaign.
_ERAS_BY_CAMPAIGN = {
    r"UL16\w*APV|RunIISummer\d\dUL16.*preVFP": ("2016preVFP",),
    r"RunIISummer\d\dUL16": ("2016postVFP",),
    r"RunIISummer16": _ERAS_2016,
    r"RunIISummer\d\dUL17|RunIIFall17": ("2017",),
    r"RunIISummer\d\dUL18|RunIIAutumn18": ("2018",),
    r"Summer22EE": ("2022EE",),
    r"Summer22": ("2022",),
    r"Summer23BPix": ("2023BPix",),
    r"Summer23": ("2023",),
    r"Summer24": ("2024",),
}
# A file that is prepared for several eras may have the paths of all their streams, so this one proves no conflict.
_ANALYSIS_PATH_2016 = "HLT_IsoTkMu24"
# The eras whose trigger menu may have each path. Only a path's presence counts, since a skim may have dropped others.
_ERAS_BY_TRIGGER = {
    _ANALYSIS_PATH_2016: _ERAS_2016,
    "HLT_PFHT900": _ERAS_2016,
    "HLT_OldMu100": ("2017", "2018"),
    "HLT_PFHT300PT30_QuadPFJet_75_60_45_40_TriplePFBTagCSV_3p0": ("2017",),
    "HLT_PFHT330PT30_QuadPFJet_75_60_45_40_TriplePFBTagDeepCSV_4p5": ("2018", *_ERAS_2022, *_ERAS_2023),
    "HLT_CascadeMu100": _RUN_3,
    "HLT_QuadPFJet70_50_40_35_PFBTagParticleNet_2BTagSum0p65": _ERAS_2022,
    "HLT_PFHT280_QuadPFJet30_PNet2BTagMean0p55": (*_ERAS_2023, "2024"),
    "HLT_DoublePNetTauhPFJet30_Medium_L2NN_eta2p3": ("2024",),
    "HLT_PFHT250_QuadPFJet25": ("2024",),
}
# The presets are for NanoAOD v9 in Run 2, v12 in 2022 and 2023, and v15 in 2024. The first branch present counts.
_ERAS_BY_LAYOUT_BRANCH = {
    "PFMET_pt": ("2024",),
    "Rho_fixedGridRhoFastjetAll": (*_ERAS_2022, *_ERAS_2023),
    "Jet_puId": _RUN_2,
}


class EraEvidence(NamedTuple):
    """The eras that one property of a file allows. `source` names that property."""

    source: str
    eras: tuple[str, ...]


class EraGuess(NamedTuple):
    """The eras that a file may belong to, the `sources` that decided it, and the evidence that contradicts it."""

    eras: tuple[str, ...]
    sources: tuple[str, ...]
    conflicts: tuple[EraEvidence, ...] = ()


def _match_triggers(branch_names: Collection[str]) -> tuple[str, ...] | None:
    """Return the eras whose menu has the file's trigger paths, or None if the file has none that tell."""
    menus = [eras for path, eras in _ERAS_BY_TRIGGER.items() if path in branch_names]
    if not menus:
        is_2015_menu = "HLT_IsoTkMu20" in branch_names and "HLT_IsoMu24" not in branch_names
        return () if is_2015_menu else None
    return tuple(era for era in menus[0] if all(era in menu for menu in menus))


def _list_strong_evidence(location: str, branch_names: Collection[str]) -> list[EraEvidence]:
    """Return the eras that the simulation campaign in `location` allows, and those that the trigger menu allows."""
    campaigns = (eras for pattern, eras in _ERAS_BY_CAMPAIGN.items() if re.search(pattern, location))
    eras_by_source = {"campaign": next(campaigns, None), "triggers": _match_triggers(branch_names)}
    return [EraEvidence(source, eras) for source, eras in eras_by_source.items() if eras is not None]


def iter_era_conflicts(location: str, branch_names: Collection[str], era: Era, era_name: str) -> Iterator[str]:
    """Yield a note if the campaign or the trigger menu of a simulated file excludes `era`, whose name is `era_name`.

    Eras are compared by `campaign`, which a user's era inherits. The simulation of one era may be used for another on
    purpose, so a conflict is not an error.
    """
    preset_eras = load_era_presets()
    if era.campaign is None or all(preset.campaign != era.campaign for preset in preset_eras.values()):
        return
    menu = [path for path in _ERAS_BY_TRIGGER if path in branch_names and path != _ANALYSIS_PATH_2016]
    for source, era_names in _list_strong_evidence(location, menu):
        if era_names and all(preset_eras[name].campaign != era.campaign for name in era_names):
            yield (
                f"by its {source}, it is simulation of {' or '.join(era_names)}, but it has the corrections and the "
                f"luminosity of {era_name}; check its 'year'"
            )
            return


def _iter_name_evidence(location: str, settings: Settings) -> Iterator[EraEvidence]:
    """Yield the eras that the words of the file's name, and then of its directories, spell."""
    aliases_by_era = {name: era.aliases for name, era in settings.eras.items() if name in (*_RUN_2, *_RUN_3)}
    for part in reversed(PurePosixPath(location).with_suffix("").parts):
        for word in [part, *re.findall(r"20\d\d_?(?i:pre|post)[A-Za-z]+|[A-Za-z0-9]+", part)]:
            year = word.removeprefix("Run")[:4]
            era_name = inheritance.find_era_name(word, aliases_by_era)
            if era_name and word != year:
                yield EraEvidence("path", (era_name,))
            elif re.fullmatch(r"(Run)?20\d\d[A-I]?", word):
                yield EraEvidence("path", tuple(name for name in aliases_by_era if name.startswith(year)))


def guess_era(location: str, branch_names: Collection[str], runs: Collection[int], settings: Settings) -> EraGuess:
    """Return the presets that fit a file. `runs` are those of its collision data, and decide if an era lists them."""
    eras_of_runs = (list_eras_of_run(run, settings) for run in sorted(runs))
    if run_eras := tuple(dict.fromkeys(era_names[0] for era_names in eras_of_runs if era_names)):
        return EraGuess(run_eras, ("run numbers",))
    strong_evidence = _list_strong_evidence(location, branch_names)
    weak_evidence = list(_iter_name_evidence(location, settings))
    layouts = [eras for branch, eras in _ERAS_BY_LAYOUT_BRANCH.items() if branch in branch_names]
    weak_evidence += [EraEvidence("branches", eras) for eras in layouts[:1]]

    candidates = tuple(presets.list_groups()["cms"])
    sources: list[str] = []
    conflicts = []
    for evidence in (*strong_evidence, *weak_evidence):
        remaining = tuple(era for era in candidates if era in evidence.eras)
        is_strong = evidence in strong_evidence
        if remaining != candidates and (remaining or (is_strong and not sources)):
            candidates = remaining
            sources.append(evidence.source)
        elif is_strong and not remaining:
            conflicts.append(evidence)
    return EraGuess(candidates, tuple(dict.fromkeys(sources)), tuple(conflicts))
