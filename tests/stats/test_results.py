import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from configs.statistics import StatisticsSettings
from stats import FitResult, Measurement, Template, combine_measurements, fit_measurement, hepdata, intervals, results
from stats.fit_results import GoodnessOfFit
from tests.stats import readers
from tests.stats.models import MARKUP_PROCESS, build_counting_model
from tthcp.report import fit_plots
from tthcp.report.plots import Caption


@pytest.fixture(scope="module")
def observed_result(observed_measurement: Measurement) -> FitResult:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(results, "_MIN_GOODNESS_OF_FIT_TOYS", 20)
        document = results.document(observed_measurement, StatisticsSettings(luminosities=(400,)))
    return FitResult.model_validate(json.loads(json.dumps(document, allow_nan=False)))


@pytest.mark.slow
def test_observed_asymmetry_comes_from_counts(observed_result: FitResult):
    assert observed_result.observed.asymmetries.observables["x"].value == pytest.approx(-2 / 16)


@pytest.mark.slow
def test_reach_matches_scaled_model(observed_measurement: Measurement, observed_result: FitResult):
    nominal_point, scaled_point = observed_result.reach.points
    assert nominal_point.kappa_fixed.intervals[68] == observed_result.expected.kappa_fixed.intervals[68]
    expected = intervals.expected(observed_measurement.model.scaled(4)).interval(68)
    assert scaled_point.kappa_fixed.intervals[68] == pytest.approx(expected)


@pytest.mark.slow
def test_stored_templates_reproduce_yields(observed_measurement: Measurement, observed_result: FitResult):
    yields = sum(
        Template.from_record(record).compute_yields_and_variances(1.2, 20.0)[0]
        for record in observed_result.templates.values()
    )
    np.testing.assert_allclose(yields, observed_measurement.model.compute_total_yields(1.2, 20.0))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(RefResolver|RefResolutionError) is deprecated", "ignore::ResourceWarning")
def test_result_with_markup_in_names_is_valid_hepdata(observed_result: FitResult, tmp_path):
    files = hepdata.build_submission(observed_result.model_copy(update={"energies_tev": [13.0, 13.6]}))
    readers.assert_valid_hepdata(files, tmp_path)
    _, *tables = yaml.safe_load_all(files["submission.yaml"])
    assert all({"name": "cmenergies", "values": [13000, 13600]} in table["keywords"] for table in tables)
    columns = yaml.safe_load(files["observed_yields_after_the_fit.yaml"])["dependent_variables"]
    assert f"{MARKUP_PROCESS} events" in [column["header"]["name"] for column in columns]


@pytest.mark.parametrize(("energies", "expected"), [([13.0, 13.6], [13.0, 13.6]), ([], [])])
def test_combination_lists_energies_only_if_all_are_known(observed_measurement: Measurement, energies, expected):
    inputs = {
        "a": replace(observed_measurement, energies=[13.6]),
        "b": replace(observed_measurement, energies=energies),
    }
    assert combine_measurements(inputs).energies == expected


@pytest.mark.slow
def test_result_with_markup_in_names_is_plotted(observed_result: FitResult):
    figures = fit_plots.render_fit_plots(observed_result, Caption("tthcp", True, 100.0))
    assert {"scan", "scan_observed", "contour", "fit_bins", "fit_bins_after", "impacts_observed", "reach"} <= set(
        figures
    )
    for files in figures.values():
        assert files["png"].startswith(b"\x89PNG")
        assert files["pdf"].startswith(b"%PDF")


def test_shapes_only_scan_frees_rate_of_each_decay():
    channels = {
        decay: Measurement(build_counting_model(400.0, odd, 100.0, decays={"signal": decay}), 1.0)
        for decay, odd in (("bb", 100.0), ("gammagamma", 500.0))
    }
    result = fit_measurement(combine_measurements(channels), StatisticsSettings(luminosities=()), channels=channels)
    assert result.expected.kappa_profiled.intervals[95][1] < 30
    assert result.expected.shapes_only.intervals[95] == (-90, 90)
    assert result.channels["bb"].expected.kappa_profiled.intervals[95] == (-90, 90)


@pytest.mark.parametrize(("p_value", "severity"), [(0.002, "warning"), (0.4, "note")])
def test_goodness_of_fit_severity_follows_p_value(p_value, severity):
    test = GoodnessOfFit(fixed_parameters="", deviance=30.0, bin_count=10, toy_count=500, p_value=p_value)
    assert results.diagnose_goodness_of_fit(test, "dilepton").severity == severity
