"""Minimise the deviance of a model with many parameters by preconditioned L-BFGS, for a batch of fits at once.

A Newton step costs O(parameters³). Here the curvature is inverted once, at the Standard Model, and all fits share
it as their initial inverse Hessian. A step then needs only a gradient, whose cost is linear in the model's size.
"""

from functools import cached_property

import numpy as np

from reco.arrays import Booleans, Floats, Integers
from stats import minimiser
from stats.likelihood import Likelihood
from stats.minimiser import FitBatch
from stats.row_factors import KAPPA

_MAX_STEPS = 60  # a fit that needs more continues by Newton's method
_MIN_KAPPA = 0.2  # and so does one that ends with a lower free κ
_EDM_SAFETY_FACTOR = 0.3  # on the tolerance, since the EDM comes from an approximate Hessian
_MAX_EDM_FRACTION = 0.01  # of a fit's distance above `max_deviance`, below which it stops early


def _dot_rows(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)[:, None]


class _InverseHessians:
    """Each fit's estimate of its inverse Hessian: a shared matrix, with a BFGS update for each step so far."""

    def __init__(self, initial: Floats) -> None:
        self._initial = initial
        # Each update's steps s, changes of the gradient y, and 1/(s·y).
        self._updates: list[tuple[Floats, Floats, Floats]] = []

    def add_update(self, steps: Floats, gradient_changes: Floats) -> None:
        """Update every fit's estimate, except where the curvature along its step is not positive."""
        curvatures = _dot_rows(steps, gradient_changes)
        inverse = np.divide(1.0, curvatures, out=np.zeros_like(curvatures), where=curvatures > 1e-14)
        self._updates.append((steps, gradient_changes, inverse))

    def keep_fits(self, mask: Booleans) -> None:
        """Drop the estimates of the fits for which `mask` is false."""
        if not mask.all():
            self._updates = [(steps[mask], changes[mask], inverse[mask]) for steps, changes, inverse in self._updates]

    def multiply_vectors(self, vectors: Floats, is_active: Booleans) -> Floats:
        """Return each fit's estimate times its row of `vectors`, in its active parameters (the two-loop recursion)."""
        product = vectors * is_active
        coefficients = []
        for steps, changes, inverse in reversed(self._updates):
            coefficients.append(inverse * _dot_rows(steps, product))
            product -= coefficients[-1] * changes
        product = (product * is_active) @ self._initial * is_active
        for (steps, changes, inverse), coefficient in zip(self._updates, reversed(coefficients), strict=True):
            product += (coefficient - inverse * _dot_rows(changes, product)) * steps
        return product * is_active


class QuasiNewtonMinimiser:
    """Runs conditional fits of one likelihood.

    Args:
        likelihood: The model and its experiments.
        is_always_fixed: The parameters that are fixed in every fit.
        tolerance: The largest estimated distance of a fit's deviance from its minimum (EDM).
        max_deviance: A fit may stop early once its minimum is clearly above this deviance.
    """

    def __init__(
        self, likelihood: Likelihood, is_always_fixed: Booleans, tolerance: float, max_deviance: float
    ) -> None:
        self._likelihood = likelihood
        self._is_always_fixed = is_always_fixed
        self._tolerance = tolerance
        self._max_deviance = max_deviance

    @cached_property
    def _inverse_curvature(self) -> Floats:
        likelihood = self._likelihood
        curvature = likelihood.compute_deviance(likelihood.nominal[None], np.zeros(1, np.intp)).curvature
        minimiser.regularise_curvature(curvature, self._is_always_fixed[None])
        return np.linalg.inv(curvature[0])

    def run_fits(self, starts: Floats, is_fixed: Booleans, experiments: Integers) -> FitBatch:
        """Fit each of `experiments` from its row of `starts`, with the parameters of its row of `is_fixed` fixed."""
        batches = minimiser.list_gradient_batches(self._likelihood, len(starts))
        return FitBatch.from_batches(
            [self._minimise_batch(starts[rows], is_fixed[rows], experiments[rows]) for rows in batches]
        )

    def _minimise_batch(self, starts: Floats, is_fixed: Booleans, experiments: Integers) -> FitBatch:
        likelihood = self._likelihood
        bounds = likelihood.lower_bounds, likelihood.upper_bounds
        evaluation = likelihood.compute_deviance(np.clip(starts, *bounds), experiments, with_curvature=False)
        fits = FitBatch.from_evaluation(np.clip(starts, *bounds), evaluation)
        gradients = evaluation.gradient
        step_scales = np.ones((len(starts), 1))
        inverse_hessians = _InverseHessians(self._inverse_curvature)
        rows = np.arange(len(starts))  # the fits that have not converged
        for _ in range(_MAX_STEPS):
            is_active = ~minimiser.find_inactive(likelihood, fits.parameters[rows], gradients[rows], is_fixed[rows])
            directions = -inverse_hessians.multiply_vectors(gradients[rows], is_active)
            edm = -0.5 * _dot_rows(directions, gradients[rows])[:, 0]
            excess = np.maximum(fits.deviance[rows] - self._max_deviance, 0.0)
            is_running = ~(edm < _EDM_SAFETY_FACTOR * self._tolerance + _MAX_EDM_FRACTION * excess)
            rows = rows[is_running]
            if not len(rows):
                break
            inverse_hessians.keep_fits(is_running)
            parameters = fits.parameters[rows]
            steps = step_scales[rows] * minimiser.limit_step(directions[is_running], parameters)
            trial = np.clip(parameters + steps, *bounds)
            evaluation = likelihood.compute_deviance(trial, experiments[rows], with_curvature=False)
            steps = trial - parameters
            # A rejected step measures the curvature too.
            inverse_hessians.add_update(steps, (evaluation.gradient - gradients[rows]) * ~is_fixed[rows])
            is_accepted = minimiser.check_armijo_condition(
                fits.deviance[rows], evaluation.deviance, gradients[rows], steps
            )
            fits[rows[is_accepted]] = FitBatch.from_evaluation(trial, evaluation)[is_accepted]
            gradients[rows[is_accepted]] = evaluation.gradient[is_accepted]
            step_scales[rows] = np.where(is_accepted[:, None], 1.0, 0.5 * step_scales[rows])
        # The gradient by κ vanishes at κ = 0, so near it only the local curvature gives the distance to the minimum.
        rows = np.union1d(rows, np.flatnonzero((fits.parameters[:, KAPPA] < _MIN_KAPPA) & ~is_fixed[:, KAPPA]))
        if len(rows):
            fits[rows] = minimiser.run_newton(
                likelihood, fits.parameters[rows], is_fixed[rows], experiments[rows], self._tolerance
            )
        return fits
