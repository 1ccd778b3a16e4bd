"""The datasets' diagnostics, from the `process` stage to every output of the fit."""

import json
import shutil

import pytest
import yaml

from tests import support
from tools.example_corrections import build_binning, build_correction

pytestmark = pytest.mark.slow


def write_factor_config(directory, edges):
    """Write a config with a scale factor in `pt_tt` whose table has these edges, and return its path."""
    table = build_correction("sf", "pt", build_binning("pt", edges, [1.0]))
    (directory / "sf.json").write_text(json.dumps({"schema_version": 2, "corrections": [table]}))
    factor = {"file": "sf.json", "correction": "sf", "inputs": {"pt": "pt_tt"}}
    return support.write_dataset_list(directory, {"dilepton": {"factors": {"sf": factor}}}, "config.json")


def test_diagnostics_reach_every_output(small_datasets, run_tthcp, tmp_path):
    datasets = json.loads(small_datasets.read_text())
    datasets["ttbb"]["files"][str(tmp_path / "<b>missing.root")] = "Events"
    arguments = [
        "--datasets",
        support.write_dataset_list(tmp_path, datasets),
        "--config",
        write_factor_config(tmp_path, [0, 200]),
    ]
    arguments += ["--set", "skip_bad_files=true", "plots.observables=[]", "statistics.luminosities=[]"]
    result = run_tthcp(*arguments)
    pt = support.read_table(result.output, "ttbb")["pt_tt"]
    paths = ["report.html", "dilepton/combine/datacard.txt", "dilepton/fit.json", "dilepton/summary.json"]
    texts = [result.stdout, *((result.output / path).read_text() for path in paths)]
    texts.append(str(yaml.safe_load((result.output / "dilepton/hepdata/diagnostics.yaml").read_bytes())))
    for text in texts:
        assert f"sf: outside its range: {(pt >= 200).sum()} of {len(pt)} objects" in text
        assert "1 of 3 file(s) skipped" in text
    page = (result.output / "report.html").read_text()
    assert "&lt;b&gt;missing.root" in page
    assert "<b>" not in page

    # Another channel's damaged results are named.
    shutil.copytree(result.output / "dilepton", result.output / "diphoton")
    (result.output / "diphoton/model.json").write_text('{"format_version": 1}')
    run_tthcp(*arguments).assert_user_error("diphoton/model.json is damaged")
    (result.output / "diphoton/model.json").unlink()
    (result.output / "diphoton/report.json").write_text('{"format_version": 1}')
    run_tthcp(*arguments).assert_user_error("diphoton/report.json is damaged")


def test_process_stops_if_lookup_misses_most_objects(small_datasets, run_tthcp, tmp_path):
    result = run_tthcp(
        "process", "--datasets", small_datasets, "--config", write_factor_config(tmp_path, [0, 1]), "--chunksize", 300
    )
    result.assert_user_error("correction 'sf'", "outside its range")
    assert not (result.output / "dilepton/summary.json").exists()
