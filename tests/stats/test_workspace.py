from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from stats import critical_values, export, intervals, workspace
from stats.likelihood import Likelihood
from stats.model import Model
from stats.row_factors import NUISANCES
from stats.templates import Template
from tests.stats.readers import PyhfReference

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema.RefResolver is deprecated")


@pytest.mark.parametrize("phase_in_decays", [False, True])
def test_likelihood_differences_match_pyhf(full_model: Model, phase_in_decays):
    rng = np.random.default_rng(0)
    # A negative bin and a negative variation make the exported model differ from the original.
    rare = Template(np.array([[3.0, -1, 2, 1, 0, 0]]), np.ones((1, 1, 6)), shifts={"tag": np.full((2, 1, 6), -1.5)})
    model: Model = replace(
        full_model, templates={**full_model.templates, "rare": rare}, phase_in_decays=phase_in_decays
    )
    data = rng.poisson(model.compute_total_yields()).astype(float)
    reference = PyhfReference(model, data)
    likelihood = Likelihood(replace(reference.exported.model, frozen_errors=True), data)
    experiments = np.zeros(1, int)
    differences = []
    for _ in range(20):
        kappa = rng.uniform(0.5, 1.5)
        alpha = rng.uniform(-180, 180)
        parameters = np.r_[kappa, alpha, rng.normal(size=6), rng.uniform(0.8, 1.2)]
        gamma = likelihood.profile_bin_factors(likelihood.predict_yields(parameters[None]), experiments)[0][0]
        nuisances = dict(zip(likelihood.nuisances, parameters[NUISANCES], strict=True))
        nuisances |= {"staterror_a": gamma[:4], "staterror_b": gamma[4:]}
        pyhf_parameters, _ = reference.build_parameters(kappa, alpha, nuisances)
        twice_nll = -2 * reference.pdf.logpdf(pyhf_parameters, reference.data)[0]
        differences.append(twice_nll - likelihood.compute_deviance(parameters[None], experiments).deviance[0])
    assert np.ptp(differences) < 1e-6


@pytest.mark.slow
def test_intervals_match_pyhf(shape_model: Model):
    model = shape_model.scaled(4)
    reference = PyhfReference(model, model.compute_total_yields())
    threshold = reference.minimise_twice_nll(0.0) + critical_values.WILKS_THRESHOLDS[1]
    expected = [
        optimize.brentq(lambda alpha: reference.minimise_twice_nll(alpha) - threshold, 0, bound, xtol=1e-3)
        for bound in (-80, 80)
    ]
    for frozen_errors, tolerance in ((True, 1e-4), (False, 3e-2)):
        scan = intervals.scan(Likelihood(replace(model, frozen_errors=frozen_errors)), wilks=True)
        assert scan.interval(95) == pytest.approx(expected, rel=tolerance)


def test_cabinetry_fits_workspace(shape_model: Model):
    import cabinetry

    document = workspace.workspace(export.prepare(shape_model), shape_model.compute_total_yields(1.2, 0.0))
    cabinetry.workspace.validate(document)
    pdf, data = cabinetry.model_utils.model_and_data(document)
    result = cabinetry.fit.fit(pdf, data)
    assert result.bestfit[result.labels.index("mu_0")] == pytest.approx(1.44, abs=0.02)
