"""The streams and trigger paths of the CMS eras, and the cut on the trigger plateau."""

from collections import Counter

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, strategies

from configs.eras import load_era_presets
from configs.errors import UserError
from configs.settings import load
from processors import triggers
from processors.events.format_sources import FieldSource
from processors.events.formats import BranchMapping
from processors.events.objects import EventView, ObjectCollection
from processors.samples.sample import Sample

ERAS = {name: era for name, era in load_era_presets().items() if era.streams}
EVENT_COUNT = 200
DIMUON = "HLT_Mu17_TrkIsoVVL_Mu8_TrkIsoVVL"
DIELECTRON = "HLT_Ele23_Ele12_CaloIdL_TrackIdL_IsoVL"
MUON_ELECTRON = "HLT_Mu23_TrkIsoVVL_Ele12_CaloIdL_TrackIdL_IsoVL"


def build_view(branches):
    mapping = BranchMapping("NanoAOD", {name: FieldSource((name,)) for name in branches})
    return EventView(lambda name: ak.Array(branches[name]), len(next(iter(branches.values()))), mapping, {})


def find_triggered(year, events, streams, stream=None):
    sample = Sample(is_mc=stream is None, era=year, stream=stream, streams=tuple(streams))
    decisions = triggers.read_decisions(events, ERAS[year], sample, Counter())
    return triggers.find_triggered_events(decisions, ERAS[year], sample)


def test_all_nine_eras_have_paths_for_each_flavour_and_pair():
    assert len(ERAS) == 9
    for era in ERAS.values():
        legs = {legs for _, legs in triggers.iter_path_legs(era, era.streams)}
        assert legs == {(11,), (13,), (11, 11), (11, 13), (13, 13)}


@given(year=strategies.sampled_from(sorted(ERAS)), seed=strategies.integers(0, 1000), data=strategies.data())
def test_event_of_any_listed_stream_counts_once(year, seed, data):
    era = ERAS[year]
    # Each run of 2022 has either Muon, or SingleMuon and DoubleMuon.
    absent = data.draw(strategies.sampled_from([{"Muon"}, {"SingleMuon", "DoubleMuon"}])) if year == "2022" else set()
    chosen = data.draw(strategies.sets(strategies.sampled_from(list(era.streams)), min_size=1))
    if year == "2022":
        chosen |= {"Muon", "SingleMuon", "DoubleMuon"}
    streams = [name for name in era.streams if name in chosen]
    rng = np.random.default_rng(seed)
    run = int(rng.integers(*era.runs[-1], endpoint=True))
    branches = {path: rng.uniform(size=EVENT_COUNT) < 0.2 for path in triggers.list_paths(era, era.streams)}
    events = build_view(branches | {"run": np.full(EVENT_COUNT, run)})
    ranges = {path: spec.runs for path, spec in era.trigger_paths.items() if spec.runs}
    used_paths = [
        path
        for path in triggers.list_paths(era, streams)
        if path not in ranges or ranges[path][0] <= run <= ranges[path][1]
    ]
    counts = sum(find_triggered(year, events, streams, name).astype(int) for name in streams if name not in absent)
    np.testing.assert_array_equal(counts, np.any([branches[path] for path in used_paths], axis=0))


@pytest.mark.parametrize(("run", "expected"), [(280_000, [True, False]), (283_000, [False, True])])
def test_dimuon_path_of_2016_depends_on_run(run, expected):
    events = build_view({"run": [run, run], DIMUON: [True, False], f"{DIMUON}_DZ": [False, True]})
    assert find_triggered("2016postVFP", events, ["DoubleMuon"], "DoubleMuon").tolist() == expected


def test_simulation_takes_each_period_by_luminosity():
    events = build_view({"event": np.arange(20_000), f"{DIMUON}_DZ": np.ones(20_000, bool)})
    assert find_triggered("2016postVFP", events, ["DoubleMuon"]).mean() == pytest.approx(8.74 / 16.81, abs=0.01)


@pytest.mark.parametrize(
    ("path", "flavours", "pts", "expected"),
    [
        ("HLT_IsoMu24", (11, 13), (20, 26), True),
        ("HLT_IsoMu24", (11, 13), (60, 25.9), False),
        ("HLT_Ele32_WPTight_Gsf", (11, 11), (34, 34), False),
        ("HLT_Ele32_WPTight_Gsf", (11, 11), (35, 16), True),
        (DIELECTRON, (11, 11), (25, 15), True),
        (DIELECTRON, (11, 11), (24, 24), False),
        (DIELECTRON, (11, 11), (60, 14), False),
        (DIELECTRON, (11, 13), (60, 60), False),
        (MUON_ELECTRON, (11, 13), (16, 25), True),
        (MUON_ELECTRON, (13, 13), (60, 60), False),
    ],
)
def test_plateau_cut_needs_leptons_of_a_fired_path(path, flavours, pts, expected):
    leptons = ObjectCollection({"flavour": np.array(flavours), "pt": np.array(pts)}.__getitem__, np.zeros(2, int), 1)
    sample = Sample(is_mc=True, era="2018", streams=tuple(ERAS["2018"].streams))
    actual = triggers.match_fired_paths(build_view({path: [True]}), np.arange(1), leptons, ERAS["2018"], sample)
    assert actual.tolist() == [expected]


def test_superseded_stream_out_of_order_is_rejected():
    with pytest.raises(UserError, match="list MuonEG directly after SingleMuon"):
        load(None, ["eras.2018.streams.SingleMuon.supersedes=[MuonEG]"])
