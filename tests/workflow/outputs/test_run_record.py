"""An output directory remembers its analysis, and other input replaces it only on request."""

import json
import shutil

import pytest

import workflow
from tests import support
from tools import nanoaod
from workflow import cli
from workflow.stages import process_stage

QUICK_FIT = ("--set", "statistics.luminosities=[]", "dilepton.fit.axes=[{observable: m_higgs, edges: [0, 125, 400]}]")


@pytest.fixture
def other_file(example_branches, tmp_path):
    return nanoaod.write_file(
        tmp_path / "other.root", nanoaod.take_events(example_branches["ttjj"][0], slice(50)), {"genEventSumw": 1.0}
    )


@pytest.mark.slow
def test_stage_without_input_continues_with_datasets_and_settings(small_datasets, run_tthcp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_datasets, "list.json")
    (tmp_path / "mine.yaml").write_text("dilepton: {selection: {met: 40}}")
    run_tthcp(
        "fit", "--datasets", "list.json", "--config", "mine.yaml", "--chunksize", 400, *QUICK_FIT, "luminosity=500"
    )
    (tmp_path / "list.json").unlink()
    monkeypatch.chdir("/")
    continued = run_tthcp("fit", "--set", "uncertainties.background=0.05")
    assert "process: up to date" in continued.stdout
    assert "luminosity=500" in continued.stdout
    all_settings = ("luminosity=500", "dilepton.selection.met=40", "uncertainties.background=0.05")
    direct = run_tthcp(
        "fit", "--datasets", small_datasets, "--chunksize", 400, *QUICK_FIT, *all_settings, output="direct"
    )
    assert continued.read_json("fit.json")["expected"] == direct.read_json("fit.json")["expected"]
    assert "fit: up to date" in run_tthcp("fit").stdout


@pytest.mark.slow
def test_edited_config_is_reported_and_replaces_its_earlier_version(small_datasets, run_tthcp, tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("dilepton: {cuts: {m_higgs: [100, 140]}}")
    run_tthcp("process", "--datasets", small_datasets, "--config", config)
    config.write_text("bins: 5")
    continued = run_tthcp("process")
    assert f"--config {config}" in continued.stdout
    assert continued.read_json("summary.json")["settings"]["cuts"] == {"m_higgs": [100, 140]}
    assert run_tthcp("process", "--config", config).read_json("summary.json")["settings"]["cuts"] == {}


def test_bare_files_continue_from_another_directory(other_file, run_tthcp, monkeypatch):
    monkeypatch.chdir(other_file.parent)
    run_tthcp("process", "oth*.root")
    monkeypatch.chdir("/")
    assert "process: up to date" in run_tthcp("process").stdout


def test_record_holds_no_site(small_datasets, run_tthcp):
    result = run_tthcp("process", "--datasets", small_datasets, "--set", "sites.slurm.prologue=[secret_command]")
    assert "secret_command" not in (result.output / "dilepton/run.json").read_text()
    assert "no effect on sites.slurm" in result.stdout


def test_example_never_joins_an_analysis(small_datasets, run_tthcp):
    before = support.read_visible_files(run_tthcp("process", "--datasets", small_datasets).output)
    result = run_tthcp("process", "--channel", "diphoton")
    result.assert_user_error("dilepton analysis", "--datasets")
    assert support.read_visible_files(result.output) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["other list", "same path", "one of its files", "one of its datasets"])
def test_unrelated_input_needs_overwrite(small_datasets, other_file, run_tthcp, tmp_path, kind):
    datasets = json.loads(small_datasets.read_text())
    before = support.read_visible_files(
        run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets)).output
    )
    other = {"ttbb": {"files": [other_file], "metadata": support.BACKGROUND}}
    if kind == "one of its files":
        arguments = [next(iter(datasets["ttbb"]["files"]))]
    else:
        content = {"ttbb": datasets["ttbb"]} if kind == "one of its datasets" else other
        name = "datasets.json" if kind == "same path" else "other.json"
        arguments = ["--datasets", support.write_dataset_list(tmp_path, content, name)]
    assert "--overwrite" in run_tthcp("process", *arguments, "--dry-run").stdout
    result = run_tthcp("process", *arguments)
    result.assert_user_error("--overwrite", "tth_bb")
    assert support.read_visible_files(result.output) == before
    assert "tth_bb" not in run_tthcp("process", *arguments, "--overwrite").datasets


@pytest.mark.slow
def test_edited_list_and_moved_files_are_related(small_datasets, run_tthcp, tmp_path):
    datasets = json.loads(small_datasets.read_text())
    run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets))
    del datasets["tth_bb"]
    assert list(run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets)).datasets) == ["ttbb"]
    datasets["ttbb"]["files"] = [shutil.copy(file, tmp_path) for file in datasets["ttbb"]["files"]]
    result = run_tthcp("process", "--datasets", support.write_dataset_list(tmp_path, datasets, "moved.json"))
    assert result.status == 0
    assert not (result.output / "previous").exists()


@pytest.mark.slow
def test_bare_results_are_kept_when_a_list_follows(small_datasets, other_file, run_tthcp):
    expected = run_tthcp("process", other_file).datasets["input"]["reconstructed"]
    run_tthcp("process", support.EXAMPLE / "ttbb.root").assert_user_error("--overwrite")
    result = run_tthcp("process", "--datasets", small_datasets)
    (backup,) = (result.output / "previous").iterdir()
    assert list(result.datasets) == ["tth_bb", "ttbb"]
    assert str(backup) in result.stdout
    assert len(workflow.events(backup, "input")) == expected
    assert not list((result.output / "dilepton/events").glob("input/*"))


def test_example_remembers_settings_unless_run_bare(tmp_path, monkeypatch, capsys):
    luminosities = []

    def record_luminosity(run):
        luminosities.append((run.channel.name, run.settings.luminosity))
        raise KeyboardInterrupt

    monkeypatch.setattr(process_stage, "process_datasets", record_luminosity)
    monkeypatch.chdir(tmp_path)
    for arguments in (["process", "--set", "luminosity=300"], ["fit"], [], ["--set", "channel=diphoton"]):
        assert cli.main(arguments) == 130
    assert luminosities == [("dilepton", 300), ("dilepton", 300), ("dilepton", 3000), ("diphoton", 3000)]


def test_set_channel_runs_one_channel(run_tthcp):
    stdout = run_tthcp("process", "--set", "channel=dilepton", "--dry-run").stdout
    assert "plan: dilepton" in stdout
    assert "plan: diphoton" not in stdout
    run_tthcp("--channel", "diphoton", "--set", "channel=dilepton").assert_user_error("contradicts")


@pytest.mark.slow
def test_version_1_directory_continues_once_its_input_is_given(run_tthcp, tmp_path):
    support.extract_version_1(tmp_path)
    before = support.read_visible_files(tmp_path / "output")
    run_tthcp("process").assert_user_error("run.json", "--datasets")
    assert support.read_visible_files(tmp_path / "output") == before
    assert (
        run_tthcp("process", "--datasets", tmp_path / "dilepton.json", "--config", tmp_path / "settings.yaml").status
        == 0
    )
    assert "process: up to date" in run_tthcp("process", "--channel", "dilepton").stdout
    assert not (tmp_path / "output/previous").exists()


def test_two_lists_merge(small_datasets, run_tthcp, tmp_path):
    lists = [
        support.write_dataset_list(tmp_path, {name: entry}, f"{name}.json")
        for name, entry in json.loads(small_datasets.read_text()).items()
    ]
    assert list(run_tthcp("process", "--datasets", lists[0], "--datasets", lists[1]).datasets) == ["tth_bb", "ttbb"]
    assert "process: up to date" in run_tthcp("process").stdout
