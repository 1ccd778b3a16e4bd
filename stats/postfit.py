"""The post-fit covariance, and the pre-fit and post-fit yields."""

import numpy as np

from reco.arrays import Floats
from stats.fit_results import BinYields
from stats.fitting import BestFit
from stats.likelihood import Likelihood
from stats.row_factors import ALPHA, FIRST_NUISANCE


def compute_covariance(likelihood: Likelihood, fit: BestFit, *, is_alpha_fixed: bool = False) -> Floats:
    """Return the covariance of α, unless it is fixed, and the nuisance parameters, at fixed κ.

    An unconstrained direction gets 0.
    """
    prediction = likelihood.predict_yields(fit.parameters[None])
    slopes = likelihood.compute_slopes(prediction)[:, FIRST_NUISANCE if is_alpha_fixed else ALPHA :]
    information = likelihood.compute_information(prediction, slopes)[0]
    inverse_scales = 1 / np.sqrt(np.maximum(np.diagonal(information), 1e-12))
    normalisation = np.outer(inverse_scales, inverse_scales)
    return np.linalg.pinv(information * normalisation, 1e-10, hermitian=True) * normalisation


def _build_bin_yields(process_yields: dict[str, Floats], variances: Floats) -> BinYields:
    return BinYields(
        processes={process: yields.tolist() for process, yields in process_yields.items()},
        error=np.sqrt(np.maximum(variances, 0.0)).tolist(),
    )


def compute_prefit_yields(likelihood: Likelihood) -> BinYields:
    """Return the Standard Model's yields. Free factors add nothing to their uncertainty."""
    prediction = likelihood.predict_yields(likelihood.nominal[None])
    systematic_variances = (likelihood.compute_slopes(prediction)[0, likelihood.constrained_slice] ** 2).sum(axis=0)
    mc_variances = (prediction.relative_variance * prediction.yields**2)[0]
    return _build_bin_yields(likelihood.model.compute_process_yields(), systematic_variances + mc_variances)


def compute_postfit_yields(likelihood: Likelihood, fit: BestFit) -> BinYields:
    """Return the yields at `fit`, with the uncertainty that its covariance gives."""
    prediction = likelihood.predict_yields(fit.parameters[None])
    gamma, _ = likelihood.profile_bin_factors(prediction, np.zeros(1, np.intp))
    row_yields = prediction.factors.values[0, :, None] * prediction.templates[0] * gamma
    process_yields = {
        process: row_yields[likelihood.row_factors.process_of_row == index].sum(axis=0)
        for index, process in enumerate(likelihood.model.templates)
    }
    # Through γ, this fraction of a bin's yield follows its count. The remainder follows the fitted parameters.
    count_fraction = (1 - 1 / (1 + prediction.yields * prediction.relative_variance))[0]
    slopes = likelihood.compute_slopes(prediction)[0, ALPHA:]
    parameter_variances = (compute_covariance(likelihood, fit) @ slopes * slopes).sum(axis=0)
    variances = (1 - count_fraction) ** 2 * parameter_variances + count_fraction * prediction.yields[0]
    return _build_bin_yields(process_yields, variances)
