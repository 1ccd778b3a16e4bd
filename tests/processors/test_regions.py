"""The assignment of events to regions, and the blinding of signal regions."""

import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

import tthcp
from configs import settings
from configs.errors import UserError
from processors import regions
from tests import support
from tests.processors.collision_analysis import CollisionAnalysis
from tthcp.storage.region_rules import REGION_BITS


@pytest.fixture
def analysis(example_branches, run_tthcp, tmp_path):
    return CollisionAnalysis(example_branches, run_tthcp, tmp_path)


@pytest.mark.slow
def test_signal_regions_are_blind_unless_unblinded(analysis):
    blind = analysis.run_command()
    fit = blind.read_json("fit.json")
    assert blind.datasets["Muon"]["selected"] == 0
    assert len(support.read_table(blind.output, "Muon")["event"]) == 0
    assert set(support.read_table(blind.output, "Muon", "region_events")["region"]) == {"three_b"}
    assert fit["channels_with_data"] == ["dilepton_three_b"]
    assert "observed" not in fit
    with uproot.open(blind.output / "dilepton/combine/shapes.root") as shapes:
        counts = {name: shapes[f"dilepton{name}/data_obs"].values().sum() for name in ("", "_three_b")}
    assert counts["_three_b"] == sum(blind.datasets[name]["region_yields"]["three_b"] for name in ("Muon", "SingleEle"))
    assert counts[""] == pytest.approx(sum(blind.datasets[name]["cutflow"][-1]["yield"] for name in ("tth_bb", "ttbb")))
    unblinded = analysis.run_command("--set", "unblind=true")
    assert unblinded.datasets["Muon"]["selected"] > 0
    assert (
        unblinded.read_json("fit.json")["observed"]["scan"]["q"]
        != unblinded.read_json("fit.json")["expected"]["scan"]["q"]
    )


@pytest.mark.slow
def test_control_regions_are_disjoint_from_unchanged_signal_region(analysis):
    run = analysis.run_command("process")
    signal_table = support.read_table(run.output, "ttbb")
    region_table = support.read_table(run.output, "ttbb", "region_events")
    is_three_b = region_table["region"] == "three_b"
    is_soft = region_table["region"] == "soft"
    assert min(is_three_b.sum(), is_soft.sum()) > 20
    assert not set(signal_table["event"]) & set(region_table["event"])
    assert (region_table["n_b_jets"][is_three_b] == 3).all()
    assert (region_table["pt_ll"][is_three_b] > 20).all()
    assert (region_table["btag_4"][is_three_b] <= 0.7).all()
    assert (region_table["met"][is_three_b] > 30).all()
    assert (region_table["met"][is_soft] < 30.001).all()
    changed_run = analysis.run_command("process", "--set", "dilepton.regions.three_b.b_jets=[0, 0]")
    np.testing.assert_equal(support.read_table(changed_run.output, "ttbb"), signal_table)


COMMON_CUTS = {"veto": "m_ll > 0.3", "score": "mlp > 0.3"}
REGION_POOL = {
    "ee": {"cuts": {"a": "m_tt > 0.6"}},
    "pure": {"cuts": {"a": "mlp > 0.7 and met > 0.2"}},
    "dy": {"invert": ["veto"]},
    "impure": {"invert": ["score"], "signal": True},
    "three_b": {"b_jets": [3, 3], "cuts": {"a": "gcn > 0.5"}},
    "three_b_blind": {"b_jets": [3, 3], "cuts": {"a": "met > 0.5"}, "signal": True},
    "loose": {"b_jets": [2, 9], "ignore": ["veto", "score"]},
    "any_b": {"b_jets": [2, 9]},
}


def find_regions(event, region_names):
    """Return the regions of one event, by a plain loop with its scores known."""

    def passes_cuts(region):
        common = [
            eval(cut, dict(event)) != (name in region.get("invert", ()))
            for name, cut in COMMON_CUTS.items()
            if name not in region.get("ignore", ())
        ]
        low, high = region.get("b_jets", (4, 9))
        return low <= event["b"] <= high and all(common) and eval(region.get("cuts", {"a": "1"})["a"], dict(event))

    categories = [name for name in region_names if list(REGION_POOL[name]) == ["cuts"]]
    if passes_cuts({}):
        matches = [name for name in categories if passes_cuts(REGION_POOL[name])]
        return {"signal", *([*matches, "uncategorised"][:1] if categories else [])}
    # A region that relaxes no cut never takes an event that passes the signal region's selection.
    candidates = [name for name in region_names if name not in categories and (name != "any_b" or event["b"] < 4)]
    return set([name for name in candidates if passes_cuts(REGION_POOL[name])][:1])


@given(region_names=st.lists(st.sampled_from(list(REGION_POOL)), unique=True), is_blind=st.booleans())
def test_regions_match_plain_loop(region_names, is_blind):
    section = {"cuts": COMMON_CUTS, "regions": {name: REGION_POOL[name] for name in region_names}}
    loaded = settings.Settings.model_validate({"dilepton": section})
    rng = np.random.default_rng(0)
    columns = {name: rng.random(120) for name in ("m_ll", "m_tt", "met", "mlp", "gcn")} | {"b": rng.integers(2, 6, 120)}
    expected = [
        find_regions({name: values[row] for name, values in columns.items()}, region_names) for row in range(120)
    ]
    all_events = np.ones(120, bool)
    masks = regions.compute_region_masks(
        loaded.dilepton.regions,
        (columns["b"] >= 4) & (not is_blind),
        all_events,
        columns["b"],
        columns["met"],
        all_events,
        passes_jet_cuts=columns["b"] >= 4,
        is_blind=is_blind,
    )
    selection_masks = dict(zip(regions.list_selection_names(loaded.dilepton, is_blind=is_blind), masks, strict=True))
    unscored_columns = {name: columns[name] for name in ("m_ll", "m_tt", "met")}
    try:
        assignment = regions.RegionAssigner(loaded, is_blind=is_blind).assign_regions(
            selection_masks, unscored_columns, all_events
        )
    except UserError:
        assert is_blind
        assert {"loose", "three_b_blind"} & set(region_names)
        return
    rules = regions.build_region_rules(loaded)
    region_masks = dict(
        zip(rules.names, rules.compute_masks(columns | {REGION_BITS: assignment.region_bits}), strict=True)
    )
    for row, expected_names in enumerate(expected):
        if is_blind and expected_names & {"signal", "impure", "three_b_blind"}:
            assert assignment.region_index[row] == regions.NO_REGION
        else:
            assert {name for name, mask in region_masks.items() if mask[row]} == expected_names


@pytest.mark.slow
def test_drell_yan_region_has_data_and_categories_are_blind(analysis):
    assignments = (
        "dilepton.cuts.z_veto=lepton_flavours == 24 or abs(m_ll - 91) > 15",
        "dilepton.regions=null",
        "dilepton.regions.dy={invert: [z_veto], b_jets: [3, 9], met: [0, 999]}",
        "dilepton.regions.ee.cuts.a=lepton_flavours == 22",
        "dilepton.regions.emu.cuts.a=lepton_flavours == 24",
        "dilepton.regions.mumu.cuts.a=lepton_flavours == 26",
    )
    blind = analysis.run_command("fit", "--set", *assignments)
    fit = blind.read_json("fit.json")
    assert list(fit["binning"]) == ["dilepton_dy", "dilepton_ee", "dilepton_emu", "dilepton_mumu"]
    assert fit["channels_with_data"] == ["dilepton_dy"]
    assert not any("uncategorised" in note for note in fit["notes"])
    assert blind.datasets["Muon"]["selected"] == blind.datasets["Muon"]["region_yields"]["mumu"] == 0
    assert len(support.read_table(blind.output, "Muon")["event"]) == 0
    blind_table = support.read_table(blind.output, "Muon", "region_events")
    background = support.read_table(blind.output, "ttbb")
    with uproot.open(blind.output / "dilepton/combine/shapes.root") as shapes:
        for name, flavours in (("ee", 22), ("emu", 24), ("mumu", 26)):
            expected = background["weight"][background["lepton_flavours"] == flavours].sum()
            assert shapes[f"dilepton_{name}/ttbb"].values().sum() == pytest.approx(expected)
            assert blind.datasets["ttbb"]["region_yields"][name] == pytest.approx(expected)

    # Without the veto and the blinding, these regions hold every event with three b jets.
    inclusive = ("dilepton.cuts=null", "dilepton.regions=null", "dilepton.regions.all={b_jets: [3, 9], met: [0, 999]}")
    unblinded = analysis.run_command("process", "--overwrite", "--set", "unblind=true", *inclusive)
    expected_events = []
    for kind in ("events", "region_events"):
        table = support.read_table(unblinded.output, "Muon", kind)
        is_z = (table["lepton_flavours"] != 24) & (abs(table["m_ll"] - 91) <= 15)
        assert is_z.any()
        expected_events += table["event"][is_z].tolist()
    assert sorted(blind_table["event"]) == sorted(expected_events)


@pytest.mark.slow
def test_score_cut_holds_in_fit_and_report_but_not_in_training(run_tthcp, tmp_path):
    datasets = support.write_short_example(tmp_path, "dilepton")
    base = ("dilepton.models=[mlp]", "networks.mlp.epochs=1", "training={folds: 2, processes: 1}")
    arguments = ("--datasets", datasets, "--config", support.QUICK, "--set", *base, "plots.observables=[mlp]")
    uncut = run_tthcp("infer", *arguments, output="uncut")
    threshold = float(np.median(support.read_table(uncut.output, "ttbb", "scores/events")["mlp"]))
    assignments = (f"dilepton.cuts.pure=mlp > {threshold}", "dilepton.regions.impure.invert=[pure]")
    run = run_tthcp(*arguments, *assignments, "statistics.luminosities=[]", "dilepton.fit.smooth_shifts=false")
    assert run.status == 0, run.stderr
    tables = {}
    for kind in ("events", "shifted_events"):
        tables[kind] = support.read_table(run.output, "ttbb", kind) | support.read_table(
            run.output, "ttbb", f"scores/{kind}"
        )
    nominal, shifted = tables.values()
    np.testing.assert_array_equal(nominal["mlp"], support.read_table(uncut.output, "ttbb", "scores/events")["mlp"])
    cutflow = {row[0]: row[2] for row in run.read_json("report.json")["cutflow"]}
    with uproot.open(run.output / "dilepton/combine/shapes.root") as shapes:
        for channel, step, compare in (
            ("dilepton", "cut pure", np.greater),
            ("dilepton_impure", "region impure", np.less_equal),
        ):
            weights = nominal["weight"][compare(nominal["mlp"].astype(float), threshold)]
            assert shapes[f"{channel}/ttbb"].values().sum() == pytest.approx(weights.sum())
            assert cutflow[step] == f"{weights.sum():,.1f} ({len(weights)})"
            is_selected = (shifted["shift"] == "jes_exampleUp") & compare(shifted["mlp"].astype(float), threshold)
            actual = shapes[f"{channel}/ttbb_jes_exampleUp"].values().sum()
            assert actual == pytest.approx(shifted["weight"][is_selected].sum())
    events = tthcp.read_events(run.output, "ttbb", columns=["mlp"], library="numpy")
    np.testing.assert_array_equal(events["event"], nominal["event"][nominal["mlp"].astype(float) > threshold])
    assert run_tthcp("process", *arguments, *assignments, output="unscored").status == 0
    with pytest.raises(UserError, match="a cut reads 'mlp'"):
        tthcp.read_events(tmp_path / "unscored", "ttbb")


def test_channel_that_omits_its_jet_cuts_refuses_relaxed_cuts():
    section = settings.load(None, ["dilepton={cuts: {z: m_ll > 20}, regions: {dy: {invert: [z]}}}"]).dilepton
    mask = np.ones(1, bool)
    with pytest.raises(UserError, match="region 'dy' needs the channel"):
        regions.compute_region_masks(section.regions, mask, ~mask, np.zeros(1, int), np.zeros(1), mask)
