"""Certified luminosity, triggers and MET filters of collision data, and the split of tt̄ by flavour."""

import awkward as ak
import numpy as np
import pytest
import uproot

from tests import support
from tests.processors.collision_analysis import CollisionAnalysis, count_passing_events
from tools import nanoaod


@pytest.fixture
def analysis(example_branches, run_tthcp, tmp_path):
    return CollisionAnalysis(example_branches, run_tthcp, tmp_path)


@pytest.mark.slow
def test_certified_triggered_event_counts_once(analysis):
    collisions = analysis.collisions
    run = analysis.run_command("process", "--set", "unblind=true")
    has_fired = collisions["HLT_IsoMu24"] | collisions["HLT_Ele30_WPTight_Gsf"]
    is_expected = np.isin(collisions["luminosityBlock"], [1, 2, 3, 6]) & has_fired & collisions["Flag_goodVertices"]
    assert (
        sum(count_passing_events(run.datasets[name], "MET filters") for name in ("Muon", "SingleEle"))
        == is_expected.sum()
    )
    events = np.concatenate([support.read_table(run.output, name)["event"] for name in ("Muon", "SingleEle")])
    assert len(set(events)) == len(events) > 50
    assert run.datasets["Muon"]["counts"] == {"HLT_Later: absent, taken as not fired": run.datasets["Muon"]["read"]}
    assert count_passing_events(run.datasets["ttbb"], "trigger") == has_fired.sum()
    muon_only = analysis.run_command("process", edit_datasets=lambda datasets: datasets.pop("SingleEle"))
    assert count_passing_events(muon_only.datasets["ttbb"], "trigger") == collisions["HLT_IsoMu24"].sum()


@pytest.mark.slow
def test_note_for_era_with_only_triggers_mentions_only_corrections(analysis):
    notes = analysis.run_command("process").datasets["Muon"]["notes"]
    assert [note.partition(",")[0] for note in notes if "corrections" in note] == ["no corrections are applied"]


@pytest.mark.slow
def test_invalid_data_configuration_is_rejected(analysis, tmp_path):
    analysis.run_command(
        edit_datasets=lambda datasets: datasets["Muon"]["metadata"].update(primaryDataset="DoubleEG")
    ).assert_user_error("'DoubleEG'", "Muon, EGamma")
    analysis.run_command(
        edit_datasets=lambda datasets: datasets["Muon"]["metadata"].update(year="1999")
    ).assert_user_error("no era '1999'")
    analysis.run_command("--set", "eras.test.streams.Muon.triggers=[HLT_None]").assert_user_error(
        "Muon.root", "HLT_None"
    )
    analysis.run_command("--set", "eras.test.certified=null").assert_user_error("eras.test.certified")
    (tmp_path / "certified.json").write_text('{"99": [[1, 2]]}')
    analysis.run_command().assert_user_error("another year")


@pytest.mark.slow
def test_real_data_with_real_certified_lists(shared_directory, run_tthcp, tmp_path):
    file = shared_directory / "public/nanoaod/nano_dimuon.root"
    dataset_list = support.write_single_dataset(
        tmp_path, [file], isMC=False, year=2018, era="A", primaryDataset="SingleMuon"
    )
    arguments = ("process", "--datasets", dataset_list, "--set", f"corrections.folder={shared_directory}/public/pog")
    # The key is the first digit of the list's first run.
    certified_settings = {
        path.name[5]: f"eras.2018.certified={path}" for path in (shared_directory / "public/golden").iterdir()
    }
    dataset = run_tthcp(*arguments, certified_settings["3"]).datasets["sample"]
    assert count_passing_events(dataset, "certified") == 40
    assert count_passing_events(dataset, "trigger") == ak.sum(uproot.open(file)["Events/HLT_IsoMu24"].array())
    run_tthcp(*arguments, certified_settings["2"]).assert_user_error("another year")
    run_tthcp(*arguments, certified_settings["3"], "metadata.sample.era=Z").assert_user_error("run period")


@pytest.mark.parametrize("with_bb", [False, True])
def test_ttbar_splits_by_flavour_without_overlap(example_branches, run_tthcp, tmp_path, with_bb):
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example_branches["ttjj"][0], slice(1000)))
    kinds = {"tt": "inclusive", "ttbb": "bb"} if with_bb else {"tt": "inclusive"}
    datasets = {
        name: {
            "files": [nanoaod.write_file(tmp_path / f"{name}.root", branches, {"genEventSumw": 5.0})],
            "metadata": support.BACKGROUND | {"ttbar": kind},
        }
        for name, kind in kinds.items()
    }
    summaries = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets)).datasets
    assert set(summaries) == {"tt_c", "tt_light", "ttbb" if with_bb else "tt_b"}
    ids_by_process = {"tt_b": (251, 10055), "tt_c": (141, 44), "tt_light": (0,)}
    event_counts = {dataset["process"]: dataset["cutflow"][1]["events"] for dataset in summaries.values()}
    assert event_counts == {
        process: np.isin(branches["genTtbarId"], ids).sum() for process, ids in ids_by_process.items()
    }
