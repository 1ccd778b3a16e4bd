import json

import pytest

from tests import support

pytestmark = pytest.mark.slow


def test_example_without_networks_gives_reference_counts(run_tthcp):
    result = run_tthcp("--channel", "dilepton")
    selected = {name: dataset["selected"] for name, dataset in result.datasets.items()}
    assert selected == {"tth_bb": 3081, "ttbb": 2493, "ttjj": 4564}
    expected = result.read_json("fit.json")["expected"]
    assert expected["alpha_68_deg"] == pytest.approx([-72, 72], abs=3)
    assert expected["alpha_95_deg_kappa_profiled"][1] >= expected["alpha_95_deg"][1] > expected["alpha_68_deg"][1]
    for name in (
        "histograms.root",
        "combine/datacard.txt",
        "combine/shapes.root",
        "workspace.json",
        "plots/scan.pdf",
        "plots/distributions/m_tt.png",
    ):
        assert (result.output / "dilepton" / name).stat().st_size > 500
    assert result.stdout.endswith(f"report: {result.output / 'report.html'}\n")


def test_bare_file_is_reported_as_not_normalised(run_tthcp):
    result = run_tthcp(support.EXAMPLE / "ttbb.root", "--set", "plots.observables=[met]")
    assert result.datasets["input"]["normalised"] is False
    assert "not normalised" in result.stdout
    assert "not normalised" in (result.output / "report.html").read_text()
    assert not (result.output / "dilepton/fit.json").exists()


def test_changed_setting_reruns_only_affected_stages(small_datasets, run_tthcp):
    def list_current_stages(*assignments):
        stdout = run_tthcp("--datasets", small_datasets, "--set", "plots.observables=[]", *assignments).stdout
        return [stage for stage in ("process", "fit", "report") if f"{stage}: up to date" in stdout]

    assert list_current_stages() == []
    assert list_current_stages() == ["process", "fit", "report"]
    assert list_current_stages("plots.label=X") == ["process", "fit"]
    assert list_current_stages("uncertainties.background=0.05") == ["process"]
    assert list_current_stages("dilepton.selection.met=50") == []


def test_rerun_of_process_removes_only_stale_results(small_datasets, run_tthcp):
    output = run_tthcp("--datasets", small_datasets, "--set", "plots.observables=[]").output
    user_files = {"dilepton/notes.txt", "dilepton/combine/higgsCombine.root", "dilepton/events/ttbb/mine.csv"}
    for name in user_files:
        (output / name).write_text("mine")
    run_tthcp("process", "--datasets", small_datasets, "--set", "luminosity=300")
    remaining = {str(path) for path in support.read_result_files(output) if path.suffix != ".parquet"}
    assert remaining == {"dilepton/summary.json", "dilepton/histograms.root", *user_files}


def test_dataset_name_with_markup_stays_text(small_datasets, run_tthcp, tmp_path):
    signal, background = json.loads(small_datasets.read_text()).values()
    name = "../<script>$\\x{ [/b]\n# é"
    datasets = support.write_dataset_list(tmp_path, {"/ttH/NANOAODSIM": signal, name: background})
    result = run_tthcp("--datasets", datasets, "--set", "plots.observables=[met]", "plots.label=$^")
    summary = result.datasets[name]
    assert len(support.read_table(result.output, summary["folder"])["event"]) == summary["reconstructed"]
    assert len(list((result.output / "dilepton/events").iterdir())) == 2
    assert "<script>$" not in (result.output / "report.html").read_text()
    assert (result.output / "dilepton/combine/datacard.txt").read_text().isascii()
