from dataclasses import replace

import numpy as np
import pytest

from reco.theory import couplings
from stats import templates
from stats.measurement import Measurement, SignHistograms
from stats.model import Model, build_rate_uncertainties
from tests.stats import processed_example
from tests.stats.models import MARKUP_PROCESS, build_curved_model

AXES = {"x": np.linspace(-1, 1, 7)}


@pytest.fixture(scope="session")
def rate_model() -> Model:
    """Six bins of a CP-odd observable, a signal that is reweighted from one sample, and rate uncertainties."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    scalar = np.sqrt(0.2 * (1.1 - x**2))
    pseudoscalar = np.sqrt(0.1 * x**2)
    signal = {"x": x, "weight_even": scalar**2, "weight_odd": pseudoscalar**2, "weight_int": x * scalar * pseudoscalar}
    process_templates = {
        "ttH": templates.fill_template(AXES, signal, ("even", "odd", "int")),
        "t t + b̄b": templates.fill_template(AXES, {"x": rng.normal(0, 1.5, 9000), "weight": np.full(9000, 0.2)}),
        "ttjj": templates.fill_template(AXES, {"x": rng.normal(0.5, 1, 3000), "weight": rng.normal(0.3, 0.2, 3000)}),
    }
    return Model(
        process_templates, build_rate_uncertainties(process_templates, signal=0.1, background=0.2, luminosity=0.01)
    )


@pytest.fixture(scope="session")
def shape_model(rate_model: Model) -> Model:
    """`rate_model` in two channels, with asymmetric shape nuisance parameters."""
    relative_shifts = np.array([0.1 * np.linspace(-1, 2, 6), 0.04 * np.linspace(1, -1, 6) ** 3])[:, None]
    process_templates = {}
    for process, template in rate_model.templates.items():
        shifts = {"scale": relative_shifts * template.values}
        if process == "ttjj":
            shifts["tag"] = -relative_shifts[::-1] * template.values
        process_templates[process] = replace(template, shifts=shifts)
    return replace(rate_model, templates=process_templates, channels={"a": 4, "b": 2})


@pytest.fixture(scope="session")
def full_model(shape_model: Model) -> Model:
    """`shape_model` with tH, a free background, asymmetric and channel rates, and a parameter of rate and shape."""
    x = np.random.default_rng(1).uniform(-1, 1, 2000)
    amplitudes = 0.1 * np.array([1 + 0.3 * x, 0.5 * x + 0.8j, -1.1 + 0.2 * x**2 + 0.1j * x])
    amplitude_pairs = [(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)]
    weights = {
        f"weight_{term}": (1 if i == j else 2) * (amplitudes[i] * amplitudes[j].conj()).real
        for term, (i, j) in zip(couplings.TERMS, amplitude_pairs, strict=True)
    }
    rates = {name: factors for name, factors in shape_model.rates.items() if name != "rate_ttjj"}
    return replace(
        shape_model,
        templates={**shape_model.templates, "tHq": templates.fill_template(AXES, {"x": x, **weights}, couplings.TERMS)},
        free={"free_ttjj": ["ttjj"]},
        rates=rates | {"scale": {"tHq": 1.05}, "theory": {"ttH": (1.06, 0.91), "tHq": (1.2, 0.9)}},
        channel_rates={"lumi": {"a": 1.1}},
        decays={"ttH": "gammagamma", "tHq": "bb"},
    )


@pytest.fixture(scope="session")
def observed_measurement(full_model: Model) -> Measurement:
    """`full_model` with collision data, an asymmetry, and names that contain markup."""
    model = replace(
        full_model,
        templates={MARKUP_PROCESS if name == "ttjj" else name: entry for name, entry in full_model.templates.items()},
        rates={"_odd $x": {"ttH": (1.1, 0.95)}},
        free={"free": [MARKUP_PROCESS]},
    )
    counts = np.random.default_rng(0).poisson(model.compute_total_yields(1.1, 30.0))
    sign_templates = {
        process: template.merge_bins(np.array([0, 2, 0, 2]))
        for process, template in build_curved_model().templates.items()
    }
    return Measurement(
        model=model,
        luminosity=100.0,
        counts={"a": counts[:4], "b": counts[4:]},
        signal_regions=["a"],
        asymmetries={"x": SignHistograms(sign_templates, np.array([9, 0, 7]))},
    )


@pytest.fixture(scope="session")
def processed_output(example_branches, tmp_path_factory):
    """The output directory of `processed_example.process_example`. Tests must not change it."""
    return processed_example.process_example(example_branches, tmp_path_factory.mktemp("processed"))
