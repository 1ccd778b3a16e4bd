import json
import subprocess
import sys

import pytest
from pydantic import ValidationError

from configs.statistics import StatisticsSettings
from stats import FitResult, Measurement, fit_measurement
from tests import support
from tests.stats.models import build_counting_model


@pytest.fixture(scope="module")
def result() -> FitResult:
    return fit_measurement(
        Measurement(build_counting_model(4000.0, 1000.0, 10_000.0), 1.0), StatisticsSettings(luminosities=())
    )


def assert_contains(actual, expected):
    """Assert that the JSON value `actual` equals `expected`, except that its objects may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_entry, expected_entry in zip(actual, expected, strict=True):
            assert_contains(actual_entry, expected_entry)
    else:
        assert actual == expected


def test_result_round_trips_through_json(result: FitResult):
    assert FitResult.model_validate(json.loads(json.dumps(result.to_document()))) == result


def test_scans_are_written_under_suffixed_keys(result: FitResult):
    expected = result.to_document()["expected"]
    assert expected["alpha_95_deg"] == list(result.expected.kappa_fixed.intervals[95])
    assert expected["alpha_95_deg"][1] < 30
    assert expected["alpha_95_ranges_deg_kappa_profiled"] == [[-90, 90]]
    assert expected["scan_shapes_only"]["held"].startswith("κ = 1 with the signal's rate free")
    assert expected["pure_cp_odd"]["q"] > expected["pure_cp_odd_kappa_profiled"]["q"]


@pytest.mark.parametrize("key", ["scan", "scan_kappa_profiled", "couplings"])
def test_missing_key_is_rejected(result: FitResult, key):
    document = result.to_document()
    del document["expected"][key]
    with pytest.raises(ValidationError):
        FitResult.model_validate(document)


def test_first_release_documents_lose_no_value(tmp_path):
    output = support.extract_version_1(tmp_path) / "output"
    for channel in ("dilepton", "diphoton", "combined"):
        document = json.loads((output / channel / "fit.json").read_text())
        del document["format_version"]
        assert_contains(FitResult.model_validate(document).to_document(), document)


@pytest.mark.slow
def test_import_loads_no_fitting_library():
    code = "import sys; from stats import FitResult; sys.exit(bool({'scipy', 'iminuit'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=support.ROOT, check=False).returncode == 0
