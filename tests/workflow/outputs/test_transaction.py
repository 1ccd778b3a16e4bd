"""No run deletes a user's file, adopts an edited one, or loses results by failing."""

import json
import os
import shutil

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import workflow
from configs.errors import UserError
from tests import support
from workflow.stages import fit_stage, report_stage

pytestmark = pytest.mark.slow


@pytest.fixture
def run_fit(small_datasets, run_tthcp):
    def run_stage(*assignments, stage="fit", output="output"):
        axes = "dilepton.fit.axes=[{observable: m_higgs, edges: [0, 125, 400]}]"
        quick = (axes, "statistics.luminosities=[]", "plots.observables=[]", "bins=2")
        return run_tthcp(stage, "--datasets", small_datasets, "--set", *quick, *assignments, output=output)

    return run_stage


def list_backups(output):
    return {
        "/".join(path.parts[2:]): content
        for path, content in support.read_visible_files(output).items()
        if path.parts[0] == "previous"
    }


def halve_weights(path):
    table = pq.read_table(path)
    pq.write_table(
        table.set_column(table.column_names.index("weight"), "weight", pc.multiply(table["weight"], 0.5)), path
    )


def test_edited_and_foreign_files_are_kept(run_fit):
    output = run_fit(stage="process").output
    (output / "dilepton/fit.json").write_text("foreign")
    assert "dilepton/fit.json" in run_fit().stdout
    datacard = output / "dilepton/combine/datacard.txt"
    edited = datacard.read_bytes().replace(b"1.2", b"1.3")
    datacard.write_bytes(edited)
    copies = [output / "dilepton/events" / name for name in ("ttbb_copy", "tth_bb/copy")]
    for copy in copies:
        shutil.copytree(output / "dilepton/events/ttbb", copy)
    result = run_fit("dilepton.selection.met=35")
    assert list_backups(output) == {"dilepton/fit.json": b"foreign", "dilepton/combine/datacard.txt": edited}
    assert [len(list(copy.iterdir())) for copy in copies] == [2, 2]
    assert len(workflow.events(output, "tth_bb")) == result.datasets["tth_bb"]["reconstructed"]


def test_edited_table_is_refused_in_python_and_made_again(run_fit):
    output = run_fit().output
    expected = support.read_table(output, "ttbb")
    path = next(output.glob("dilepton/events/ttbb/*.parquet"))
    halve_weights(path)
    edited = path.read_bytes()
    with pytest.raises(UserError, match=path.name):
        workflow.events(output, "ttbb")
    assert run_fit().status == 0
    np.testing.assert_equal(support.read_table(output, "ttbb"), expected)
    assert list(list_backups(output).values()) == [edited]


def test_copied_directory_is_up_to_date(run_fit, tmp_path):
    shutil.copytree(run_fit().output, tmp_path / "copy", copy_function=shutil.copy)
    assert "fit: up to date" in run_fit(output="copy").stdout
    assert run_fit("luminosity=100", output="copy").status == 0
    assert not list_backups(tmp_path / "copy")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), UserError("no fit"), TypeError("a bug")], ids=repr)
def test_failed_run_changes_no_result(run_fit, monkeypatch, error):
    before = support.read_visible_files(run_fit().output)

    def fail(*_):
        raise error

    monkeypatch.setattr(fit_stage, "fit_channel", fail)
    result = run_fit("dilepton.selection.met=35")
    assert result.status == {KeyboardInterrupt: 130, UserError: 1, TypeError: 70}[type(error)]
    assert "Traceback" not in result.stderr
    assert support.read_visible_files(result.output) == before


def test_rerun_takes_the_finished_stages_of_a_failed_run(run_fit, monkeypatch):
    run_fit()
    with monkeypatch.context() as patch:
        patch.setattr(report_stage, "publish_report", lambda *_: 1 / 0)
        assert "ZeroDivisionError" in run_fit("dilepton.selection.met=35", stage="report").stderr
    result = run_fit("dilepton.selection.met=35")
    assert "4 done before" in result.stdout
    assert "fit: up to date" in result.stdout
    expected = run_fit("dilepton.selection.met=35", output="clean")
    assert result.read_json("fit.json") == expected.read_json("fit.json")
    support.assert_same_results(result.output, expected.output)


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"[]",
        b'{"format_version": 1, "files": {"dilepton/../../victim": null}}',
        b'{"format_version": 1, "files": 3}',
        None,
    ],
)
def test_damaged_or_lost_records_are_made_again(run_fit, tmp_path, damage):
    output = run_fit().output
    (tmp_path / "victim").write_text("mine")
    if damage is None:
        shutil.rmtree(output / ".tthcp")
    else:
        for path in [*output.glob(".tthcp/*/records/*.json"), output / ".tthcp/claims/old.json"]:
            path.write_bytes(damage)
    result = run_fit("dilepton.selection.met=35", stage="process")
    assert len(support.read_table(output, "ttbb")["event"]) == result.datasets["ttbb"]["reconstructed"]
    assert not (output / "dilepton/fit.json").exists()
    assert "dilepton/fit.json" in list_backups(output)
    assert (tmp_path / "victim").exists()


def test_damaged_summary_is_made_again(run_fit):
    expected = run_fit(stage="process")
    datasets = expected.datasets
    os.truncate(expected.output / "dilepton/summary.json", 100)
    assert run_fit(stage="process").datasets == datasets


def test_edited_model_of_another_channel_is_not_combined(run_fit, tmp_path):
    output = support.extract_version_1(tmp_path) / "output"
    shutil.rmtree(output / "dilepton")
    path = output / "diphoton/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"luminosity": 1}))
    run_fit().assert_user_error(path, "was changed")
