from dataclasses import replace

import numpy as np
import pytest

from configs.errors import UserError
from reco import identity
from stats import impacts, intervals, model_building
from stats.likelihood import Likelihood
from stats.model import Model
from stats.model_building import BinnedMeasurement
from stats.template_filling import EventWeightFunction
from tests import support
from tests.stats.processed_example import load_settings, open_store

pytestmark = pytest.mark.slow


def build_from_tables(output, *assignments, event_weights=None, binning_reference=None) -> BinnedMeasurement:
    return model_building.build_binned_measurement(
        open_store(output), load_settings(*assignments), event_weights, binning_reference
    )


def test_recorded_edges_are_signal_quantiles(processed_output):
    axes = build_from_tables(processed_output).binning["dilepton"].axes
    pt_edges, angle_edges, mass_edges = (np.array(axis.inner_edges) for axis in axes)
    table = support.read_table(processed_output, "tth_bb")
    is_low_pt = table["pt_higgs"] < pt_edges[0, 0]
    yields, _ = np.histogram(
        table["m_higgs"][is_low_pt], [0, *mass_edges[0], np.inf], weights=table["weight"][is_low_pt]
    )
    np.testing.assert_allclose(yields / table["weight"].sum(), 0.6 / 4, atol=0.005)
    assert not angle_edges.any()


def test_signal_yield_matches_table(processed_output):
    model = build_from_tables(processed_output).model
    expected = support.read_table(processed_output, "tth_bb")["weight"].sum()
    assert model.compute_process_yields()["ttH"][model.channel_slices["dilepton"]].sum() == pytest.approx(expected)


def test_interference_is_opposite_in_mirror_bins(processed_output):
    model = build_from_tables(processed_output).model
    interference = model.templates["ttH"].values[2]
    np.testing.assert_allclose(interference[model.mirror], -interference)
    assert interference[model.channel_slices["dilepton"]].any()


def test_asymmetry_leaves_model_of_even_axes_even(processed_output):
    measurement = build_from_tables(
        processed_output,
        "dilepton.fit.axes=[{observable: m_higgs, quantiles: [0.5]}]",
        "dilepton.fit.asymmetries=[delta_phi_ll_tt]",
    )
    assert measurement.model.is_even
    negative, _, positive = measurement.asymmetries["delta_phi_ll_tt"].templates["ttH"].values[2]
    table = support.read_table(processed_output, "tth_bb")
    assert positive - negative == pytest.approx(table["weight_int"] @ np.sign(table["delta_phi_ll_tt"]))


def test_half_sample_templates_sum_to_full_sample(processed_output):
    assignment = "dilepton.fit.smooth_shifts=false"
    full = build_from_tables(processed_output, assignment)

    def build_half(fold) -> Model:
        selection = EventWeightFunction(lambda columns: identity.fold_of(columns["event"], 2) == fold, ["event"])
        return build_from_tables(processed_output, assignment, event_weights=selection, binning_reference=full).model

    first_half = build_half(0)
    second_half = build_half(1)
    for process, expected in full.model.templates.items():
        actual = first_half.templates[process] + second_half.templates[process]
        np.testing.assert_allclose(actual.covariance, expected.covariance, atol=1e-12)
        np.testing.assert_allclose(actual.shifts["jes_example"], expected.shifts["jes_example"], atol=1e-9)
    assert 0.4 < first_half.compute_total_yields().sum() / full.model.compute_total_yields().sum() < 0.6


@pytest.mark.parametrize("smooth_shifts", ["false", "true"])
def test_shifted_yields_match_shifted_tables(processed_output, smooth_shifts):
    model = build_from_tables(processed_output, f"dilepton.fit.smooth_shifts={smooth_shifts}").model
    template = model.templates["ttbb"]
    down_yields = template.values[0] + template.shifts["jes_example"][1, 0]
    table = support.read_table(processed_output, "ttbb", "shifted_events")
    for channel, region in (("dilepton", "signal"), ("dilepton_soft", "soft")):
        rows = (table["shift"] == "jes_exampleDown") & (table["region"] == region)
        assert down_yields[model.channel_slices[channel]].sum() == pytest.approx(table["weight"][rows].sum())


def test_smoothing_weakens_postfit_constraint(processed_output):
    def compute_postfit_error(smooth_shifts):
        model = build_from_tables(processed_output, f"dilepton.fit.smooth_shifts={smooth_shifts}").model
        model = replace(model, simulation_statistics=False)
        return impacts.compute_impacts(Likelihood(model), intervals.expected(model), 10)["jes_example"].error

    assert compute_postfit_error("true") > 1.15 * compute_postfit_error("false")


@pytest.mark.parametrize("free_backgrounds", ["true", "[ttbb]"])
def test_free_background_has_no_rate_constraint(processed_output, free_backgrounds):
    model = build_from_tables(processed_output, f"dilepton.fit.free_backgrounds={free_backgrounds}").model
    assert model.free == {"free_ttbb": ["ttbb"]}
    assert "rate_ttbb" not in model.rates


def test_unknown_free_background_is_rejected(processed_output):
    with pytest.raises(UserError, match="free_backgrounds: 'ttb' is no background process; did you mean 'ttbb'"):
        build_from_tables(processed_output, "dilepton.fit.free_backgrounds=[ttb]")
