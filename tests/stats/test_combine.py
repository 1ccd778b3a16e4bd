from dataclasses import replace

import numpy as np
import pytest

from stats import combine, templates
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from stats.model import Model
from stats.templates import Template
from tests.stats.readers import export_datacard, predict_total_yields


def replace_signal(model: Model, signal: Template) -> Model:
    return replace(model, templates={**model.templates, "ttH": signal})


def sum_variances(model: Model, kappa=1.0, alpha=0.0):
    return sum(template.compute_yields_and_variances(kappa, alpha)[1] for template in model.templates.values())


@pytest.mark.parametrize("phase_in_decays", [False, True])
@pytest.mark.parametrize(("kappa", "alpha"), [(1.0, 0.0), (1.3, 90.0), (0.8, -135.0)])
def test_datacard_yields_match_model(full_model: Model, kappa, alpha, phase_in_decays):
    model: Model = replace(full_model, phase_in_decays=phase_in_decays, rate_rule="combine")
    datacard = export_datacard(model)
    np.testing.assert_allclose(datacard.read_counts(), model.compute_total_yields())
    datacard_model = datacard.to_model(kappa, alpha)
    exported_names = combine.prepare(model).nuisances
    rate_pulls = {"rate_ttH": 0.5, "rate_t t + b̄b": -1.2, "lumi": 2.0, "theory": -0.4, "free_ttjj": 1.7}
    # `scale` also changes a rate, which the datacard folds into the shapes, so the two agree only at 0 and ±1.
    for shape_pulls in ({}, {"scale": 1.0}, {"scale": -1.0}, {"tag": -0.3}, {"tag": 1.8}):
        pulls = rate_pulls | shape_pulls
        actual = predict_total_yields(datacard_model, 1.0, 0.0, {exported_names[name]: pulls[name] for name in pulls})
        np.testing.assert_allclose(actual, predict_total_yields(model, kappa, alpha, pulls), rtol=1e-8)
    assert datacard.signals == {process for _, process in datacard.columns if process.startswith(("ttH", "tHq"))}


@pytest.mark.parametrize("has_mc_statistics", [False, True])
def test_datacard_likelihood_matches_even_model(shape_model: Model, has_mc_statistics):
    even_signal = shape_model.templates["ttH"].antisymmetrise_interference(np.arange(6))
    model = replace_signal(replace(shape_model, simulation_statistics=has_mc_statistics), even_signal)
    data = np.random.default_rng(0).poisson(model.compute_total_yields(1.0, 40.0)).astype(float)
    datacard = export_datacard(model, data)
    angles = [-70.0, -25.0, 0.0, 45.0]
    actual = [
        Fitter(Likelihood(datacard.to_model(1.0, alpha), data), fixed_parameters={"r": 1.0})
        .fit_at_angles(0.0)
        .deviance[0]
        for alpha in angles
    ]
    np.testing.assert_allclose(
        actual, Fitter(Likelihood(model, data)).fit_at_angles(np.array(angles)).deviance, atol=1e-4
    )


@pytest.mark.parametrize("alpha", [0.0, 20.0, 45.0, 70.0, 90.0])
def test_datacard_variances_are_exact_without_correlated_interference(rate_model: Model, alpha):
    reweighted_signal = rate_model.templates["ttH"]
    samples = {}
    for angle in (0, 45, 90):
        yields, variances = reweighted_signal.compute_yields_and_variances(1, angle)
        samples[angle] = Template(yields[None], variances[None, None])
    sampled_signal = templates.from_samples(samples)
    for signal in (
        sampled_signal,
        sampled_signal.antisymmetrise_interference(np.arange(6)),
        reweighted_signal.antisymmetrise_interference(np.arange(6)),
    ):
        model = replace_signal(rate_model, signal)
        datacard = export_datacard(model)
        for angle in (alpha, -alpha):
            np.testing.assert_allclose(sum_variances(datacard.to_model(1.2, angle)), sum_variances(model, 1.2, angle))


@pytest.mark.parametrize("alpha", [0.0, 20.0, 45.0, 70.0, 90.0])
def test_datacard_variances_are_sign_averaged_with_correlated_interference(rate_model: Model, alpha):
    expected = (sum_variances(rate_model, 1.2, alpha) + sum_variances(rate_model, 1.2, -alpha)) / 2
    np.testing.assert_allclose(sum_variances(export_datacard(rate_model).to_model(1.2, -alpha)), expected)
