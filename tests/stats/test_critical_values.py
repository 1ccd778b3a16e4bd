import numpy as np
import pytest

from stats import critical_values, toys
from stats.fitting import Fitter
from stats.likelihood import Likelihood
from tests.stats.models import build_curved_model


@pytest.mark.parametrize("kappa", [1.0, None])
def test_critical_values_cover_where_wilks_undercovers(kappa):
    model = build_curved_model()
    nominal_coverage = np.array(list(critical_values.CONFIDENCE_LEVELS.values()))
    errors = np.sqrt(nominal_coverage * (1 - nominal_coverage) / 2000)
    q = toys.run_toys(model, [toys.ToyHypothesis.from_couplings(model, 1.0, 30.0)], kappa, 2000, seed=0)[0, 0]
    assert np.mean(q <= critical_values.WILKS_THRESHOLDS[0]) < nominal_coverage[0] - 5 * errors[0]

    likelihood = Likelihood(model, model.compute_total_yields(1.0, 30.0))
    parameters = Fitter(likelihood, kappa).fit_at_angles(30.0).parameters
    thresholds = critical_values.compute_asymptotic_thresholds(likelihood, parameters, is_kappa_profiled=kappa is None)
    coverage = (q[:, None] <= thresholds).mean(axis=0)
    assert (np.abs(coverage - nominal_coverage) < 3 * errors).all()
    p_value = critical_values.compute_p_value(likelihood, parameters[0], 5.0, is_kappa_profiled=kappa is None)
    assert p_value == pytest.approx(np.mean(q > 5), rel=0.3)
