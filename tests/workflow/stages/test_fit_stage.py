"""The `fit` stage: its files, its toys, the combination of channels, and its errors."""

import json
import logging
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml

from configs.errors import UserError
from processors.channels import CHANNELS
from stats import model_building
from stats.errors import FitError
from stats.fit_results import FitResult
from stats.measurement import encode_measurement
from tests import support
from tests.stats.processed_example import load_settings, open_store, process_example
from tthcp.executors import Executor, FuturesExecutor
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.json_format import encode_json
from workflow.outputs.channel_outputs import ChannelOutputs
from workflow.run import Run
from workflow.stages import fit_stage

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def processed_output(example_branches, tmp_path_factory):
    return process_example(example_branches, tmp_path_factory.mktemp("fit"))


@pytest.fixture
def output(processed_output, tmp_path):
    """A copy of the processed output directory that the test may change."""
    return shutil.copytree(processed_output, tmp_path / "output")


def create_run(output, *assignments, executor=None) -> Run:
    outputs = ChannelOutputs(OutputDirectory(str(output)), "dilepton")
    return Run(CHANNELS["dilepton"], load_settings(*assignments), [], outputs, executor or Executor(), 1)


def store_two_unblinded_channels(run: Run, output) -> FitResult:
    """Fit one channel, store its model with collision data as that of two channels, and return its result."""
    result = fit_stage.fit_channel(run, open_store(output))
    assert fit_stage.fit_combination(run) is None
    stored = fit_stage.load_measurement(run.outputs)
    counts = {name: np.round(stored.data[bins]) for name, bins in stored.model.channel_slices.items()}
    run.outputs.invalidate_stage("fit")  # a stage's file must not differ from its record
    (output / "diphoton").mkdir()
    shutil.copy(output / "dilepton/summary.json", output / "diphoton")
    for channel in ("dilepton", "diphoton"):
        (output / channel / "model.json").write_bytes(encode_json(encode_measurement(replace(stored, counts=counts))))
    return result


def test_summed_likelihood_is_labelled_in_every_output(output):
    result = fit_stage.fit_channel(create_run(output, "statistics.method=summed"), open_store(output))
    signal_region_yields = result.templates["ttbb"].values[0][: -result.channel_bins["dilepton_soft_ht_b"]]
    assert sum(signal_region_yields) == pytest.approx(3 * support.read_table(output, "ttbb")["weight"].sum())
    assert result.nuisances == []
    assert "EQ. 27" in json.loads((output / "dilepton/fit.json").read_text())["notes"][0]
    for path in ("combine/datacard.txt", "workspace.json"):
        assert "EQ. 27" in (output / "dilepton" / path).read_text()
    _, *tables = yaml.safe_load_all((output / "dilepton/hepdata/submission.yaml").read_text())
    assert all("EQ. 27" in table["description"] for table in tables)


def test_toys_are_independent_of_executor(output, monkeypatch):
    monkeypatch.setattr("stats.toys._ANGLE_STEP", 90.0)
    assignments = ["statistics.toys=200", "dilepton.fit.axes=[{observable: pt_higgs, quantiles: [0.5]}]"]
    toy_results = []
    for executor in (Executor(), FuturesExecutor(2)):
        run = create_run(output, *assignments, executor=executor)
        run.outputs.invalidate_stage("fit")
        toy_results.append(fit_stage.fit_channel(run, open_store(output)).expected.toys)
        executor.close()
    serial, parallel = toy_results
    assert serial == parallel
    assert set(serial.kappa_fixed.thresholds[68]) != {1.0}


def test_combination_of_stored_models(output, caplog):
    run = create_run(output, "statistics.branching_ratios=phase")
    single = store_two_unblinded_channels(run, output)
    combined = fit_stage.fit_combination(run)
    assert combined.channels["diphoton"].expected.kappa_fixed.intervals[95] == single.expected.kappa_fixed.intervals[95]
    assert combined.expected.kappa_fixed.pure_cp_odd.q > single.expected.kappa_fixed.pure_cp_odd.q
    assert combined.nuisances == single.nuisances
    assert "mu_even_bb rateParam * ttH_diphoton_cp0" in (output / "combined/combine/datacard.txt").read_text()

    # This run is blind, so only the two control regions keep their data.
    assert combined.observed is None
    assert combined.channels["dilepton"].observed is None
    assert len(combined.data) == 2

    with caplog.at_level(logging.INFO, logger=fit_stage.__name__):
        assert fit_stage.fit_combination(run) == combined
    assert caplog.messages == ["combined fit: up to date"]

    (output / "diphoton/model.json").write_text('{"format_version": 1}')
    with pytest.raises(UserError, match=r"model\.json is damaged"):
        fit_stage.fit_combination(run)


@pytest.mark.parametrize(
    ("raised_type", "expected_type", "message"),
    [(FitError, UserError, "injected. Try coarser"), (ValueError, ValueError, "^injected$")],
)
def test_only_fit_error_suggests_coarser_axes(output, monkeypatch, raised_type, expected_type, message):
    def raise_error(*_):
        raise raised_type("injected")

    monkeypatch.setattr(model_building, model_building.build_binned_measurement.__name__, raise_error)
    with pytest.raises(expected_type, match=message):
        fit_stage.fit_channel(create_run(output), open_store(output))


def test_import_loads_no_fitting_library():
    code = "import sys, workflow.stages.fit_stage; sys.exit(bool({'scipy.optimize', 'iminuit'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=support.ROOT, check=False).returncode == 0
