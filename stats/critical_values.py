"""The asymptotic critical values of the test statistic q = −2 Δln L.

Wilks' χ² distribution holds if the yields move along a straight line as α changes. With a CP-odd observable they move
along an ellipse, on which ±α lie close together. Data then often fit the wrong sign better, q is larger than a χ²
variable, and Wilks' intervals undercover. So the distribution of q is computed for that curve. This needs no fit: it
assumes Gaussian measurements of the signal's terms, with the Fisher information at profiled nuisance parameters.
"""

import math
from functools import cache
from statistics import NormalDist

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.stats import qmc

from reco.arrays import Floats
from stats.likelihood import Likelihood
from stats.row_factors import ALPHA, KAPPA, NUISANCES

CONFIDENCE_LEVELS = {68: 0.6827, 95: 0.95}  # the coverage probability of each confidence level
WILKS_THRESHOLDS = np.array(
    [NormalDist().inv_cdf(0.5 + 0.5 * coverage) ** 2 for coverage in CONFIDENCE_LEVELS.values()]
)
_SAMPLE_SIZE = 4096
_MAX_UNINTERPOLATED_PARAMETERS = 200
_INFORMATION_ANGLE_COUNT = 5
_MAX_DIMENSIONS = 6  # of the curve; its extent in further directions is far too small to measure
# In degrees. The alternatives are finely spaced around α and −α, where the minima of q are narrow.
_ANGLE_OFFSETS = 90 * np.sinh(np.linspace(-3, 3, 25)) / np.sinh(3)


def get_level_index(level: int) -> int:
    """Return the position of a confidence level, 68 or 95, along an array's level axis."""
    return list(CONFIDENCE_LEVELS).index(level)


def compute_wilks_p_value(q: float) -> float:
    """Return the tail probability of `q` for a χ² distribution with one degree of freedom."""
    return math.erfc(math.sqrt(q / 2))


@cache
def _get_gaussian_sample() -> Floats:
    """Return quasi-random standard normal points, with shape (point, dimension)."""
    return qmc.MultivariateNormalQMC(np.zeros(_MAX_DIMENSIONS), rng=np.random.default_rng(0)).random(_SAMPLE_SIZE)


def _uses_wilks(likelihood: Likelihood) -> bool:
    """Return whether Wilks' values apply: to a model with a caveat, and to one with an even and an odd term alone.

    The latter's yields fill a segment or a wedge, so q is at most χ².
    """
    model = likelihood.model
    return bool(model.caveat) or (model.terms <= {"even", "odd"} and not model.phase_in_decays)


def _compute_signal_information(likelihood: Likelihood, parameters: Floats) -> Floats:
    """Return the Fisher information on the signal rows' coupling factors, with the nuisance parameters profiled."""
    prediction = likelihood.predict_yields(parameters[None])
    rows = likelihood.row_factors.signal_rows
    coupling_slopes = prediction.templates[:, rows] * prediction.factors.rates[:, rows, None]
    slopes = np.concatenate([coupling_slopes, likelihood.compute_slopes(prediction)[:, NUISANCES]], axis=1)
    information = likelihood.compute_information(prediction, slopes)[0]
    signal = slice(len(rows))
    nuisances = slice(len(rows), None)
    nuisance_block = information[nuisances, nuisances]
    nuisance_block = nuisance_block + np.diag(1e-10 * np.diagonal(nuisance_block) + 1e-30)
    # Profiling the nuisance parameters gives the Schur complement.
    information_loss = information[signal, nuisances] @ np.linalg.solve(nuisance_block, information[nuisances, signal])
    return information[signal, signal] - information_loss


def _list_signal_information(likelihood: Likelihood, parameters: Floats) -> Floats:
    """Return `_compute_signal_information` at each of `parameters`, which are in ascending order of α.

    It changes slowly with α, and its cost is cubic in the number of parameters. So a large model's is interpolated.
    """
    count = len(parameters)
    if parameters.shape[1] <= _MAX_UNINTERPOLATED_PARAMETERS or count <= _INFORMATION_ANGLE_COUNT:
        return np.array([_compute_signal_information(likelihood, row) for row in parameters])
    nodes = parameters[np.linspace(0, count - 1, _INFORMATION_ANGLE_COUNT).round().astype(np.intp)]
    information = [_compute_signal_information(likelihood, row) for row in nodes]
    return make_interp_spline(nodes[:, ALPHA], information, k=1)(parameters[:, ALPHA])


def _list_alternative_angles(alpha: float, largest_angle: float) -> Floats:
    """Return ascending angles over one period from `alpha`, with one more at each end. The second one is `alpha`."""
    period = 2 * largest_angle
    angles = np.concatenate([alpha + _ANGLE_OFFSETS, -alpha + _ANGLE_OFFSETS, np.arange(0, period, 10)])
    # Round to half degrees, since very uneven steps would spoil the parabolic interpolation.
    offsets = np.unique(np.round((angles - alpha) % period * 2) / 2 % period)
    return alpha + np.r_[offsets[-1] - period, offsets, offsets[0] + period]


def _interpolate_minima(angles: Floats, chi_squares: Floats) -> Floats:
    """Return each row's minimum over `angles`, from a parabola through its lowest value and the two neighbours."""
    lowest = 1 + chi_squares[:, 1:-1].argmin(axis=1)
    before, centre, after = chi_squares[np.arange(len(chi_squares)), lowest + np.array([[-1], [0], [1]])]
    steps = np.diff(angles)
    left_step = steps[lowest - 1]
    right_step = steps[lowest]
    left_slope = (centre - before) / left_step
    right_slope = (after - centre) / right_step
    curvature = np.maximum((right_slope - left_slope) / (left_step + right_step), 1e-30)
    slope = np.clip(left_slope + curvature * left_step, -curvature * left_step, curvature * right_step)
    return centre - slope**2 / (4 * curvature)


def _sample_test_statistic(
    likelihood: Likelihood, parameters: Floats, information: Floats, noise: Floats, *, is_kappa_profiled: bool
) -> Floats:
    """Return q for whitened data that differ from the expectation at `parameters` by each row of `noise`."""
    kappa = parameters[KAPPA]
    angles = _list_alternative_angles(parameters[ALPHA], likelihood.model.largest_angle)
    # This matrix maps the coupling factors to independent measurements of unit variance.
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    whitening = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))
    curve = likelihood.row_factors.compute_coupling_factors(kappa, angles)[:, :2] @ whitening
    offsets = curve[:, 0] - curve[1, 0]
    # The yields are linear in κ², along a ray at each angle that ends at κ² = 0.
    rays = curve[:, 1] / (2 * kappa)
    ray_lengths = np.linalg.norm(rays, axis=1, keepdims=True) + 1e-100
    rays = rays / ray_lengths
    spanning_vectors = np.vstack([offsets, rays] if is_kappa_profiled else [offsets])
    principal_axes = np.linalg.svd(spanning_vectors, full_matrices=False)[2][:_MAX_DIMENSIONS].T
    offsets = offsets @ principal_axes
    rays = rays @ principal_axes
    # Each χ², less that of the true point, is linear in (noise, 1). Single precision halves the time.
    design = np.c_[noise[:, : principal_axes.shape[1]], np.ones(len(noise))].astype(np.float32)
    chi_squares = design @ np.c_[-2 * offsets, (offsets * offsets).sum(axis=1)].T.astype(np.float32)
    if is_kappa_profiled:
        projections = design @ np.c_[rays, -(rays * offsets).sum(axis=1)].T.astype(np.float32)
        displacements = np.maximum(projections, (-(kappa**2) * ray_lengths.T).astype(np.float32))
        chi_squares -= displacements * (2 * projections - displacements)
    return chi_squares[:, 1] - _interpolate_minima(angles, chi_squares)


def compute_asymptotic_thresholds(likelihood: Likelihood, parameters: Floats, *, is_kappa_profiled: bool) -> Floats:
    """Return the critical values at each conditional fit, with shape (point, level). They are never below Wilks'."""
    if _uses_wilks(likelihood):
        return np.tile(WILKS_THRESHOLDS, (len(parameters), 1))
    samples = [
        _sample_test_statistic(
            likelihood, row, information, _get_gaussian_sample(), is_kappa_profiled=is_kappa_profiled
        )
        for row, information in zip(parameters, _list_signal_information(likelihood, parameters), strict=True)
    ]
    return np.maximum(np.quantile(samples, list(CONFIDENCE_LEVELS.values()), axis=1).T, WILKS_THRESHOLDS)


def compute_p_value(likelihood: Likelihood, parameters: Floats, q: float, *, is_kappa_profiled: bool) -> float:
    """Return the probability of `q` or more if the conditional fit `parameters` is true. It is never below Wilks'."""
    wilks_p_value = compute_wilks_p_value(q)
    if _uses_wilks(likelihood):
        return wilks_p_value
    # Importance sampling reaches the far tail: the noise is widened in the three main directions, and reweighted.
    width = max(q / 3, 1.0) ** 0.5
    noise = _get_gaussian_sample().copy()
    weights = width**3 * np.exp(0.5 * (1 - width**2) * (noise[:, :3] ** 2).sum(axis=1))
    noise[:, :3] *= width
    information = _compute_signal_information(likelihood, parameters)
    sample = _sample_test_statistic(likelihood, parameters, information, noise, is_kappa_profiled=is_kappa_profiled)
    return float(np.clip(np.mean(weights * (sample >= q)), wilks_p_value, 1.0))
