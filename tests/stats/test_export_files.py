import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from configs.statistics import StatisticsSettings
from stats import Measurement, export_measurement, fit_measurement, measurement, results
from stats.diagnostic_records import Diagnostic
from tests.stats import readers
from tests.stats.models import build_counting_model


def test_model_is_exported_without_result(observed_measurement: Measurement):
    files = export_measurement(observed_measurement)
    assert list(files) == ["combine/shapes.root", "combine/datacard.txt", "workspace.json", "model.json"]
    observations = json.loads(files["workspace.json"])["observations"]
    np.testing.assert_array_equal(observations[0]["data"], observed_measurement.counts["a"])
    np.testing.assert_array_equal(measurement.decode(json.loads(files["model.json"])).data, observed_measurement.data)


@pytest.mark.filterwarnings("ignore:.*(RefResolver|RefResolutionError) is deprecated", "ignore::ResourceWarning")
def test_exports_give_each_range_of_split_interval(monkeypatch, tmp_path):
    """The count is 10,000 + 4,000 cos²α, so 12,000 ± 110 events allow sin²α = 0.5 ± 0.054 at 95% CL."""
    monkeypatch.setattr(results, "_MIN_GOODNESS_OF_FIT_TOYS", 5)
    observed = Measurement(build_counting_model(4000.0, 0.0, 10_000.0), 1.0, {"channel": np.array([12_000])})
    files = export_measurement(observed, fit_measurement(observed, StatisticsSettings(luminosities=())))
    low, high = np.degrees(np.arcsin(np.sqrt(0.5 + np.array([-1.96, 1.96]) * np.sqrt(12_000) / 4000)))
    expected = [[-high, -low], [low, high]]
    ranges = json.loads(files["fit.json"])["observed"]["alpha_95_ranges_deg"]
    np.testing.assert_allclose(ranges, expected, atol=0.1)

    submission = {path.removeprefix("hepdata/"): files[path] for path in files if path.startswith("hepdata/")}
    readers.assert_valid_hepdata(submission, tmp_path)
    table = yaml.safe_load(submission["observed_intervals.yaml"])
    columns = {
        column["header"]["name"]: [entry["value"] for entry in column["values"]]
        for column in table["independent_variables"] + table["dependent_variables"]
    }
    assert columns["fit"][:2] == ["kappa = 1"] * 2
    table_ranges = np.transpose([columns["95% CL, low"][:2], columns["95% CL, high"][:2]])
    np.testing.assert_allclose(table_ranges, expected, atol=0.1)

    union = "[{:.1f}, {:.1f}] U [{:.1f}, {:.1f}] deg".format(*np.ravel(ranges))
    datacard_lines = files["combine/datacard.txt"].decode().splitlines()
    assert f"# tthcp's observed 95% CL interval on alpha, kappa = 1: {union}" in datacard_lines


def test_diagnostic_is_one_ascii_comment_in_datacard():
    asimov = Measurement(build_counting_model(4000.0, 0.0, 10_000.0), 1.0)
    asimov = replace(asimov, diagnostics=[Diagnostic("dataset", "warning", "α\nkmax 0\x1b", source="b\rc", size=3)])
    files = export_measurement(asimov, fit_measurement(asimov, StatisticsSettings(luminosities=())))
    assert r"# warning: b\rc: \u03b1\nkmax 0\x1b" in files["combine/datacard.txt"].decode("ascii").splitlines()
