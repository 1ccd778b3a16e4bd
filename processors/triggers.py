"""The lepton triggers: which paths fired, which stream an event counts in, and whether its leptons are on a plateau."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import numpy as np

from configs import eras
from configs.eras.leptons import TriggerPath
from processors.events.objects import EventView, ObjectCollection
from processors.samples.sample import Sample
from processors.selection import ELECTRON, MUON
from reco import identity
from reco.arrays import Booleans, Integers

PLATEAU_STEP = "trigger plateau"
FLAVOURS: dict[Literal["electron", "muon"], int] = {"electron": ELECTRON, "muon": MUON}
_PAIR_FLAVOURS = {"ee": (ELECTRON, ELECTRON), "emu": (ELECTRON, MUON), "mumu": (MUON, MUON)}
_UNRESTRICTED_PATH = TriggerPath()
# This makes the draw of a simulated event's period independent of the event's other random numbers.
_PERIOD_COUNTER = 0x484C54

# The flavours of the leptons that a path needs: one, two, or none if they are unknown.
type Legs = tuple[int, ...]


def list_paths(era: eras.Era, streams: Iterable[str]) -> list[str]:
    """Return the trigger paths of `streams`, each once."""
    return list(dict.fromkeys(path for stream in streams for path in era.streams[stream].triggers))


def iter_path_legs(era: eras.Era, streams: Iterable[str]) -> Iterator[tuple[str, Legs]]:
    """Yield each trigger path of `streams` with its legs."""
    for stream in map(era.streams.__getitem__, streams):
        for path in stream.triggers:
            if pair := era.trigger_paths.get(path, _UNRESTRICTED_PATH).pair:
                yield path, _PAIR_FLAVOURS[pair]
            else:
                yield path, (FLAVOURS[stream.lepton],) if stream.lepton else ()


def _get_runs(events: EventView, era: eras.Era, sample: Sample) -> Integers | None:
    """Return each event's run. For simulation, it is drawn from `trigger_periods`, and is None without those."""
    if not sample.is_mc:
        return events.get_scalar("run")
    if not era.trigger_periods:
        return None
    cumulative = np.cumsum(list(era.trigger_periods.values()))
    draws = identity.draw_uniform(events.get_scalar("event"), _PERIOD_COUNTER)
    return np.array(list(era.trigger_periods))[np.searchsorted(cumulative[:-1] / cumulative[-1], draws)]


def read_decisions(
    events: EventView, era: eras.Era, sample: Sample, diagnostic_counts: Counter[str]
) -> dict[str, Booleans]:
    """Return whether each path of the sample's streams fired in each event, in a run in which that path is used."""
    paths = list_paths(era, sample.streams)
    run_ranges = {path: limits for path in paths if (limits := era.trigger_paths.get(path, _UNRESTRICTED_PATH).runs)}
    runs = _get_runs(events, era, sample) if run_ranges else None
    decisions = {}
    for path in paths:
        is_used = np.ones(len(events), bool)
        if runs is not None and path in run_ranges:
            is_used = (runs >= run_ranges[path][0]) & (runs <= run_ranges[path][1])
        if events.has_field(path):
            decisions[path] = is_used & (events.get_scalar(path) != 0)
        else:
            decisions[path] = np.zeros(len(events), bool)
            diagnostic_counts[f"{path}: absent, taken as not fired"] += int(is_used.sum())
    return decisions


def find_triggered_events(decisions: Mapping[str, Booleans], era: eras.Era, sample: Sample) -> Booleans:
    """Return the events that fired any path or, for collision data, those that count in the sample's stream."""

    def has_fired(streams: Iterable[str]) -> Booleans:
        return np.any([decisions[path] for path in list_paths(era, streams)], axis=0)

    if sample.stream is None:
        return has_fired(sample.streams)
    # An event is in every stream whose trigger it fired, and counts only in the first of them.
    earlier_streams = sample.streams[: sample.streams.index(sample.stream)]
    overlapping = [name for name in earlier_streams if sample.stream not in era.streams[name].supersedes]
    return has_fired([sample.stream]) & ~has_fired(overlapping)


def get_plateau_pt(era: eras.Era, flavour: int) -> float:
    """Return the pT at which the plateau of the single-lepton paths of `flavour` starts."""
    return era.trigger_plateaus.get("electron" if flavour == ELECTRON else "muon", 0.0)


def find_plateau_events(leptons: ObjectCollection, legs: Legs, era: eras.Era) -> Booleans:
    """Return whether each event has `leptons` on the plateau of each of `legs`."""

    def count_leptons(flavours: Legs, min_pt: float) -> Integers:
        return leptons.filter(np.isin(leptons["flavour"], flavours) & (leptons["pt"] >= min_pt)).count_per_event()

    if not legs:
        return np.ones(leptons.event_count, bool)
    if len(legs) == 1:
        return count_leptons(legs, get_plateau_pt(era, legs[0])) > 0
    leading_pt, subleading_pt = era.dilepton_plateaus
    is_on_plateau = count_leptons(legs, leading_pt) > 0
    for flavour, required_count in Counter(legs).items():
        is_on_plateau &= count_leptons((flavour,), subleading_pt) >= required_count
    return is_on_plateau


def match_fired_paths(
    events: EventView, rows: Integers, leptons: ObjectCollection, era: eras.Era, sample: Sample
) -> Booleans:
    """Return whether each of the events `rows` has `leptons` on the plateau of a path that it fired."""
    decisions = read_decisions(events, era, sample, Counter())
    has_fired_by_legs: dict[Legs, Booleans] = {}
    for path, legs in iter_path_legs(era, sample.streams):
        has_fired_by_legs[legs] = decisions[path][rows] | has_fired_by_legs.get(legs, False)
    is_matched = np.zeros(len(rows), bool)
    for legs, has_fired in has_fired_by_legs.items():
        is_matched |= has_fired & find_plateau_events(leptons, legs, era)
    return is_matched
