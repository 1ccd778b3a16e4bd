from dataclasses import replace

import pytest

from stats import Likelihood, Measurement, Model, combine_measurements
from stats.fitting import Fitter


def compute_deviance(model: Model):
    return Fitter(Likelihood(model), fixed_parameters={"lumi": 0.7}).fit_at_angles(40.0).deviance


def test_only_constrained_nuisances_are_correlated(rate_model: Model):
    first = replace(rate_model, rates={"lumi": dict.fromkeys(rate_model.templates, 1.05)}, free={"free": ["ttjj"]})
    second = replace(first, simulation_statistics=False, rates={"lumi": dict.fromkeys(rate_model.templates, 1.02)})
    combined = combine_measurements({"one": Measurement(first, 1.0), "two": Measurement(second, 1.0)}).model
    assert combined.constrained_nuisances == ["lumi"]
    assert list(combined.free) == ["free_one", "free_two"]
    # The combination has the constraint term once, and the separate fits have it twice.
    assert compute_deviance(combined) == pytest.approx(compute_deviance(first) + compute_deviance(second) - 0.7**2)


def test_channel_rates_stay_with_their_channels(shape_model: Model):
    first = replace(shape_model, rates={}, channel_rates={"lumi": {"a": 1.05}})
    second = replace(first, channel_rates={"lumi": {"b": 1.02}, "other": {"a": 1.1}})
    combined = combine_measurements({"one": Measurement(first, 1.0), "two": Measurement(second, 1.0)}).model
    assert combined.channel_rates == {"lumi": {"a_one": 1.05, "b_two": 1.02}, "other": {"a_two": 1.1}}


def test_empty_combination_is_rejected():
    with pytest.raises(ValueError, match="at least one"):
        combine_measurements({})
