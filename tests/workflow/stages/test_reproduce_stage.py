"""`tthcp reproduce`: the selection of studies, and their outputs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from configs.errors import UserError
from processors.channels import CHANNELS
from tests import support
from tthcp.studies.catalog import STUDIES
from workflow.stages import reproduce_stage


@pytest.mark.slow
def test_documented_commands_write_every_study(run_tthcp, tmp_path, monkeypatch):
    monkeypatch.setattr("tthcp.studies.toy._STEP_COUNT", 50)
    monkeypatch.chdir(tmp_path)
    support.link_documented_files(tmp_path)
    for arguments in support.list_documented_commands("docs/papers.md"):
        run = run_tthcp(*arguments, "--config", support.QUICK)
        assert run.status == 0, run.stderr
    default_studies = reproduce_stage.select_studies([], ["dilepton", "diphoton"])
    paths = {
        name: run.output / channel / "studies" / name for channel, names in default_studies.items() for name in names
    }
    assert paths.keys() == STUDIES.keys()
    numbers = {name: json.loads((path / "numbers.json").read_text()) for name, path in paths.items()}
    assert (
        run.read_json("studies/closure/numbers.json")["observables"].keys() == numbers["closure"]["observables"].keys()
    )
    assert all(list(path.glob("*.pdf")) for path in paths.values())
    assert numbers["cross_section"]["ratios"]["standard"]["90"] == pytest.approx(0.46, abs=0.03)
    assert next(iter(numbers["importance"]["auc_lost"])).startswith("btag")
    aucs = numbers["roc"]["auc_and_error"]
    assert aucs["mlp"]["0"][0] > aucs["mlp_without_tags"]["0"][0] + 0.1
    assert (
        numbers["methods"]["learned observables"]["root_q_at_90"]
        > 5 * numbers["methods"]["cos θ* alone"]["root_q_at_90"]
    )
    assert all(
        case["eq27_coverage_20%"] < 0.7 < 0.88 < case["joint_coverage_20%"] for case in numbers["likelihood"]["cases"]
    )
    assert (
        numbers["closure"]["log_likelihood"]["conditional"] > numbers["closure"]["log_likelihood"]["unconditional"] + 10
    )
    widths = numbers["masses"]["half_widths"]["m_top_had"]
    assert widths["unfolded"] == pytest.approx(widths["truth"], rel=0.2)


@pytest.mark.slow
def test_study_preserves_existing_results(example_output, run_tthcp, tmp_path):
    shutil.copytree(example_output, tmp_path / "output")
    run = run_tthcp("reproduce", "smeft", "--config", support.QUICK)
    assert (run.output / "diphoton/studies/smeft/numbers.json").exists()
    assert support.read_visible_files(example_output).items() < support.read_visible_files(run.output).items()


@pytest.mark.slow
def test_fisher_ranks_lepton_down_quark_pair_first(shared_directory, run_tthcp):
    table = f"studies.truth_table={shared_directory / 'samples/partons.parquet'}"
    run = run_tthcp("reproduce", "fisher", "--set", "diphoton.models=[]", table)
    pairs = run.read_json("studies/fisher/numbers.json", "diphoton")["pairs"]
    assert next(iter(pairs)) == "l_d"
    # Replacing either by a b or a W scales the information by the square of its analysing power, 0.4.
    ratios = [pairs[name]["o"][0] / pairs["l_d"]["o"][0] for name in ("l_bh", "bl_d")]
    assert 0.1 < np.mean(ratios) < 0.25


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        (["closur"], ["no study 'closur'", "closure"]),
        (["toy", "--channel", "diphoton"], ["--channel dilepton"]),
        (["fisher", "--set", "diphoton.models=[]", "studies.truth_table=absent.parquet"], ["absent.parquet"]),
    ],
)
def test_invalid_request_is_refused(run_tthcp, arguments, fragments):
    run_tthcp("reproduce", *arguments).assert_user_error(*fragments)


def test_named_study_runs_in_other_channel_only_if_alone():
    assert reproduce_stage.select_studies(["closure"], ["dilepton"]) == {"dilepton": ["closure"]}
    assert reproduce_stage.select_studies(["closure"], ["dilepton", "diphoton"]) == {"diphoton": ["closure"]}


def test_channel_outside_papers_needs_named_studies(monkeypatch):
    monkeypatch.setitem(CHANNELS, "other", replace(CHANNELS["dilepton"], name="other", higgs_decay="gammagamma"))
    assert reproduce_stage.select_studies(["roc"], ["other"]) == {"other": ["roc"]}
    with pytest.raises(UserError, match="neither paper analyses the channel other"):
        reproduce_stage.select_studies([], ["other"])
