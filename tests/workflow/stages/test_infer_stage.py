"""The `infer` stage, and the fit's use of its scores."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import workflow
from configs import settings
from inference.features import Batch
from stats import default_axes
from tests import support
from workflow.api import open_event_store

QUICK = ("--config", support.QUICK)


@pytest.mark.slow
def test_fits_bin_network_outputs(example_output):
    fits = {
        name: json.loads((example_output / name / "fit.json").read_text())
        for name in ("dilepton", "diphoton", "combined")
    }
    axes = [axis["observable"] for axis in fits["diphoton"]["binning"]["diphoton"]["axes"]]
    assert {"m_higgs", "optimal_oddness", "unfolded_median_abs_cos_theta_cs"} < set(axes)
    assert {"jes_example", "photon_scale_example"} < set(fits["diphoton"]["nuisances"])
    limits = {name: fit["expected"]["alpha_95_deg"][1] for name, fit in fits.items()}
    assert 25 < limits["combined"] < limits["diphoton"] < 38 < limits["dilepton"] < 62


@pytest.mark.parametrize("assignment", ["condition=objects", "angle=45"])
def test_default_asymmetries_omit_flow_without_cp_symmetry(assignment):
    flow_settings = settings.load(None, ["channel=diphoton", f"networks.unfolded.{assignment}"])
    adapted_settings = default_axes.resolve_default_axes(flow_settings, flow_settings.models)
    assert adapted_settings.analysis.fit.asymmetries == ("optimal_asymmetry",)


@pytest.mark.slow
def test_shifted_event_is_scored_by_its_fold(example_output):
    store = open_event_store(example_output)
    (chunk,) = store.list_chunks(store.get_dataset("ttbb"), "shifted_events")
    columns = chunk.read_all_columns()
    events = Batch(columns, chunk.read_assignments(len(columns["event"])))
    model = workflow.model(example_output, "optimal")
    np.testing.assert_allclose(columns["optimal_even"], model.score(events)["optimal_even"], atol=1e-4)
    assert np.abs(columns["optimal_even"] - model.score(events, trained_on=True)["optimal_even"]).mean() > 0.01


@pytest.mark.slow
def test_loaded_models_score_other_files(example_output, run_tthcp):
    result = run_tthcp("infer", support.EXAMPLE / "ttbb.root", *QUICK, "--set", f"training.load={example_output}")
    scores = workflow.events(result.output, "input").columns["optimal_even"]
    np.testing.assert_allclose(scores, workflow.events(example_output, "ttbb").columns["optimal_even"], atol=1e-4)
    run_tthcp("infer", *QUICK, "--set", f"training.load={result.output}").assert_user_error("another --output")


@pytest.mark.slow
def test_unsuitable_load_directory_is_refused(example_output, run_tthcp, tmp_path):
    arguments = ["infer", support.EXAMPLE / "ttbb.root", *QUICK, "--set", "plots.observables=[]"]
    run_tthcp(*arguments, f"training.load={example_output}", "dilepton.models=[p1_mlp]").assert_user_error(
        "p1_mlp.safetensors"
    )
    shutil.copytree(example_output / "diphoton/models", tmp_path / "mislabelled/dilepton/models")
    result = run_tthcp(*arguments, f"training.load={tmp_path / 'mislabelled'}", "dilepton.models=[optimal]")
    result.assert_user_error("diphoton channel")


@pytest.mark.slow
def test_loaded_flow_writes_requested_columns_for_every_chunk(run_tthcp, tmp_path):
    archive = support.extract_version_1(tmp_path / "archive")
    arguments = [
        "--channel",
        "diphoton",
        "--datasets",
        archive / "diphoton.json",
        "--config",
        archive / "settings.yaml",
    ]
    assignments = [
        f"training.load={archive / 'output'}",
        "diphoton.models=[optimal, unfolded]",
        "networks.unfolded.observables=[b4]",
        "systematics.enabled=false",
    ]
    result = run_tthcp("infer", "--chunksize", 2, *arguments, "--set", *assignments)
    assert result.status == 0, result.stderr
    tables = [pq.read_table(path) for path in (result.output / "diphoton/scores/events/ttaa").glob("*.parquet")]
    assert {len(table) > 0 for table in tables} == {False, True}
    assert all(table.schema.equals(tables[0].schema) for table in tables)
    assert {"unfolded_b4", "unfolded_parton_higgs_e"} <= set(tables[0].column_names)
    assert "unfolded_theta_cs" not in tables[0].column_names
