"""Reweight a flow's posterior by a small factor exp(λ · f), so that its leading observables are unbiased on average.

A bias of a few percent in one observable hardly changes a 21-dimensional likelihood, so training does not remove it.
f are low-order cosines of each observable. λ has the maximum likelihood on the flow's own training events.
"""

import numpy as np

from reco.arrays import Floats
from reco.observables import parton_level_observables
from reco.partons import Partons

# Each is invariant under reflections and under an exchange of the beams.
_OBSERVABLE_NAMES = ("abs_cos_theta_cs", "delta_eta_tt", "b4", "delta_phi_tt")
_MAX_ORDER = 5
BASIS_SIZE = len(_OBSERVABLE_NAMES) * _MAX_ORDER
_PRIOR_WIDTH = 0.1  # of the Gaussian prior on each coefficient, which regularises the fit to a small sample
_MAX_EXPONENT = 0.35  # a draw with at least this exponent is always accepted
_NEWTON_STEPS = 4


def evaluate_basis(partons: Partons) -> Floats:
    """Return the basis functions f with shape (BASIS_SIZE, N). They are 0 for an unphysical event."""
    rows = []
    for name, values in parton_level_observables.compute_parton_observables(partons, _OBSERVABLE_NAMES).items():
        observable = parton_level_observables.OBSERVABLES[name]
        unit_values = np.clip((values - observable.low) / (observable.high - observable.low), 0, 1)
        phase = np.pi * unit_values.astype(np.float32)
        rows += [np.cos(order * phase) for order in range(1, _MAX_ORDER + 1)]
    return np.nan_to_num(rows)


def fit_coefficients(truth_basis: Floats, draw_basis: Floats, weights: Floats) -> Floats:
    """Fit λ by Newton's method.

    Args:
        truth_basis: f of each event's truth, with shape (BASIS_SIZE, N).
        draw_basis: f of each event's draws, with shape (BASIS_SIZE, N, draws).
        weights: The event weights, with shape (N,).

    Returns:
        λ, followed by the constant that makes the mean exponent 0.
    """
    weights = weights * weights.sum() / (weights @ weights)  # their sum becomes the effective event count
    coefficients = np.zeros(BASIS_SIZE)
    for _ in range(_NEWTON_STEPS):
        draw_probabilities = np.exp(np.tensordot(coefficients, draw_basis, 1))
        draw_probabilities /= draw_probabilities.sum(axis=1, keepdims=True)
        mean_basis = (draw_basis * draw_probabilities).sum(axis=2)
        residuals = (draw_basis - mean_basis[..., None]) * np.sqrt(draw_probabilities * np.abs(weights)[:, None])
        residuals = residuals.reshape(BASIS_SIZE, -1)
        gradient = (truth_basis - mean_basis) @ weights - coefficients / _PRIOR_WIDTH**2
        information = residuals @ residuals.T + np.eye(BASIS_SIZE) / _PRIOR_WIDTH**2
        coefficients += np.linalg.solve(information, gradient)
    return np.append(coefficients, -coefficients @ (mean_basis @ weights) / weights.sum())


def compute_acceptance(coefficients: Floats, partons: Partons) -> Floats:
    """Return the probability with which rejection sampling accepts each draw. A value above 1 counts as 1."""
    return np.exp(coefficients[:-1] @ evaluate_basis(partons) + coefficients[-1] - _MAX_EXPONENT)
