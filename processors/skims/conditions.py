"""The conditions under which a skim kept an event, and the comparison of an analysis with them.

Each condition is a lower limit on a number of objects. A tighter object cut can then only lower that number, whereas
with "exactly two leptons" it could admit an event that had three.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import ge, le
from typing import TYPE_CHECKING, Any

from configs.settings import Settings
from processors import regions
from processors.corrections.correction_plan import LEPTON_ENERGIES, CorrectionPlan
from processors.corrections.lookup import CorrectionFiles
from processors.events.formats import BranchMapping
from processors.samples.sample import Sample
from processors.skims.object_counts import ObjectCounts
from tthcp.storage import digests

if TYPE_CHECKING:
    from processors.channel_description import Channel

_KINEMATIC_FIELDS = ("pt", "eta", "phi")
_OBJECT_CORRECTIONS = ("jet_scale", "jet_resolution", "jet_id", "photon_energy", *LEPTON_ENERGIES)
# The skim also keeps the events that pass without the corrections of a group, so all of one may be turned off.
_CORRECTION_GROUPS = (
    ("jet_scale", "jet_resolution"),
    ("jet_id",),
    ("photon_energy",),
    ("electron_energy",),
    ("muon_momentum",),
)


@dataclass(frozen=True)
class SkimConditions:
    """All that decides whether an event is kept, or that an analysis requires of its events.

    Attributes:
        min_counts: The minimum number of objects of each type.
        object_cuts: The cuts on the counted objects, by their key under `selection`, such as `muon.pt`.
        branches: The branches of each field that those cuts read.
        triggers: The trigger paths of which one must fire. If it is empty, there is no such requirement.
        corrections: A digest of each correction that changes a counted object, by its name.
        shift_sources: The systematic sources that change a counted object.
    """

    channel: str
    era: str
    min_counts: ObjectCounts
    object_cuts: Mapping[str, Any]
    branches: Mapping[str, tuple[str, ...]]
    triggers: tuple[str, ...]
    corrections: Mapping[str, str]
    shift_sources: tuple[str, ...]


def _list_counted_objects(counts: ObjectCounts) -> list[str]:
    is_counted = {"electron": counts.leptons, "muon": counts.leptons, "photon": counts.photons, "jet": counts.jets}
    return [name for name, count in is_counted.items() if count]


def _describe_object_cuts(channel: Channel, settings: Settings, era_name: str) -> dict[str, Any]:
    counts = channel.min_object_counts
    selection = settings.analysis.selection.model_dump(mode="json")
    cuts = {f"{name}.{key}": value for name in _list_counted_objects(counts) for key, value in selection[name].items()}
    if counts.jets:
        cuts["separation"] = selection["separation"]
        cuts["b_tag"] = channel.get_b_tag_threshold(settings, era_name)
    return cuts


def _describe_corrections(settings: Settings, sample: Sample, plan: CorrectionPlan) -> dict[str, str]:
    """Return a digest of the settings and the files of each correction that changes an object."""
    era = plan.era
    files = CorrectionFiles.from_era(settings.corrections.folder, era, sample.era)
    specs = {
        "jet_scale": era.jet_energy,
        "jet_resolution": era.jet_energy,
        "jet_id": era.jet_id,
        "photon_energy": era.photon_energy,
        "electron_energy": era.electron_energy,
        "muon_momentum": era.muon_momentum,
    }
    correction_digests = {}
    for name in filter(plan.__contains__, _OBJECT_CORRECTIONS):
        file_names = CorrectionPlan(era, frozenset([name]), has_variations=False).list_files()
        file_digests = [digests.compute_file_digest(files.find_file(file_name)) for file_name in sorted(file_names)]
        correction_digests[name] = digests.compute_digest(specs[name], sample.is_mc, sample.period, file_digests)
    return correction_digests


def describe_analysis(
    channel: Channel, settings: Settings, sample: Sample, branch_mapping: BranchMapping
) -> SkimConditions:
    """Return conditions that every event of `sample` meets if it is in any region under any shift."""
    settings = settings.apply_era_defaults(sample.era)
    counts = channel.min_object_counts
    plan = CorrectionPlan.from_sample(settings, sample, uses_photons=channel.uses_photons)
    fields = [
        f"{name.title()}_{member}"
        for name in _list_counted_objects(counts)
        for member in (*_KINEMATIC_FIELDS, "clusterEta", "id", "iso", "btag")
    ]
    streams = [sample.stream] if sample.stream else sample.streams
    has_corrected_objects = bool(counts.leptons or counts.jets or counts.photons)
    return SkimConditions(
        channel=channel.name,
        era=sample.era,
        min_counts=regions.get_min_object_counts(counts, settings.analysis),
        object_cuts=_describe_object_cuts(channel, settings, sample.era),
        branches={field: source.branches for field in fields if (source := branch_mapping.sources.get(field))},
        triggers=tuple(path for stream in streams for path in plan.era.streams[stream].triggers),
        corrections=_describe_corrections(settings, sample, plan) if has_corrected_objects else {},
        shift_sources=tuple(name for name in plan.shift_sources if has_corrected_objects and name != "unclustered"),
    )


def _covers_gap(gap: list[float] | None, skim_gap: list[float] | None) -> bool:
    return skim_gap is None or (gap is not None and gap[0] <= skim_gap[0] and gap[1] >= skim_gap[1])


def _is_limit_as_tight(limit: float | None, skim_limit: float | None) -> bool:
    return skim_limit is None or (limit is not None and limit <= skim_limit)


def _are_limits_as_tight(limits: list[float] | None, skim_limits: list[float] | None) -> bool:
    return skim_limits is None or (limits is not None and all(map(le, limits, skim_limits, strict=True)))


def _is_id_as_tight(working_point: int | str, skim_point: int | str) -> bool:
    return isinstance(working_point, int) and isinstance(skim_point, int) and working_point >= skim_point


# By a cut's key or its last part, whether a value is at least as tight as the skim's. Any other cut must be equal.
_IS_AS_TIGHT: dict[str, Callable[[Any, Any], bool]] = {
    "pt": ge,
    "eta": le,
    "isolation": _is_limit_as_tight,
    "veto_region": lambda _, skim_region: skim_region is None,
    "dxy": _are_limits_as_tight,
    "dz": _are_limits_as_tight,
    "pf_isolation": lambda point, skim_point: skim_point is None or point == "tight",
    "gap": _covers_gap,
    "electron_veto": ge,
    "separation": ge,
    "b_tag": ge,
    "electron.id": _is_id_as_tight,
    "photon.id": _is_id_as_tight,
    "jet.id": lambda bits, skim_bits: bits & skim_bits == skim_bits,
}


def _iter_looser_cuts(skim: SkimConditions, analysis: SkimConditions) -> Iterator[str]:
    # A skim that records no `supercluster` has cut on the object's own η.
    defaults = {key: False for key in analysis.object_cuts if key.endswith(".supercluster") and skim.object_cuts}
    for key, skim_value in (defaults | dict(skim.object_cuts)).items():
        if key == "b_tag" and not skim.min_counts.b_jets:
            continue
        value = analysis.object_cuts.get(key)
        is_as_tight = _IS_AS_TIGHT.get(key) or _IS_AS_TIGHT.get(key.rpartition(".")[2])
        if value == skim_value or (is_as_tight and key in analysis.object_cuts and is_as_tight(value, skim_value)):
            continue
        yield f"{analysis.channel}.selection.{key} is {value}, and the skim's is {skim_value}"
    for field, skim_branches in skim.branches.items():
        branches = analysis.branches.get(field, ())
        if branches != skim_branches and (field != "Jet_btag" or skim.min_counts.b_jets):
            yield f"{field} is read from {', '.join(branches)}, and the skim cut on {', '.join(skim_branches)}"


def _iter_looser_triggers(skim: SkimConditions, analysis: SkimConditions, streams_key: str) -> Iterator[str]:
    if not skim.triggers:
        return
    requirement = f"the skim required one of {', '.join(skim.triggers)}"
    if not analysis.triggers:
        yield f"no trigger is required, as for a bare file or an era without streams, and {requirement}"
    elif new_paths := [path for path in analysis.triggers if path not in skim.triggers]:
        yield f"eras.{analysis.era}.{streams_key} accepts {', '.join(new_paths)}, and {requirement}"


def _iter_other_corrections(skim: SkimConditions, analysis: SkimConditions) -> Iterator[str]:
    for group in _CORRECTION_GROUPS:
        if not any(name in analysis.corrections for name in group):
            continue
        for name in group:
            if name not in analysis.corrections and name in skim.corrections:
                yield f"correction {name} is off, and the skim applied it"
            elif name not in skim.corrections and name in analysis.corrections:
                yield f"correction {name} of era '{analysis.era}' is on, and the skim did not apply it"
            elif analysis.corrections.get(name) != skim.corrections.get(name):
                yield (
                    f"correction {name} of era '{analysis.era}' differs from that of the skim (era '{skim.era}') in "
                    "its settings, its file or the run period"
                )
    if new_sources := [name for name in analysis.shift_sources if name not in skim.shift_sources]:
        yield f"the systematics include the shifts {', '.join(new_sources)}, which the skim did not evaluate"


def iter_looser_conditions(skim: SkimConditions, analysis: SkimConditions, settings: Settings) -> Iterator[str]:
    """Yield a description of each setting by which `analysis` could select an event that `skim` dropped."""
    if analysis.channel != skim.channel and skim.object_cuts:
        yield f"the channel is {analysis.channel}, and the skim applied the cuts of {skim.channel}"
        return
    for name in ("leptons", "photons", "jets"):
        count = getattr(analysis.min_counts, name)
        if count < (skim_count := getattr(skim.min_counts, name)):
            yield f"channel {analysis.channel} needs {count} {name}, and the skim required {skim_count}"
    if analysis.min_counts.b_jets < (skim_count := skim.min_counts.b_jets):
        keys = [
            f"{analysis.channel}.regions.{name}.b_jets"
            for name, region in settings.analysis.regions.items()
            if region.b_jets and region.b_jets[0] < skim_count
        ]
        yield (
            f"{', '.join(keys) or f'the selection of {analysis.channel}'} accepts {analysis.min_counts.b_jets} b jets, "
            f"and skim.b_jets is {skim_count}"
        )
    yield from _iter_looser_cuts(skim, analysis)
    yield from _iter_looser_triggers(skim, analysis, settings.get_era(analysis.era).streams_key)
    yield from _iter_other_corrections(skim, analysis)
