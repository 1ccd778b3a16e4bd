"""Minimise the deviance from given starting points: a batch of fits by (quasi-)Newton steps, or one fit by Minuit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from reco.arrays import Booleans, Floats, Integers
from stats.errors import FitError
from stats.likelihood import DevianceEvaluation, Likelihood
from stats.row_factors import ALPHA

TOLERANCE = 1e-8  # on the estimated distance to the minimum (EDM) of the deviance
_MAX_APPROXIMATE_STEPS = 15  # later steps use the full Hessian
_MAX_STEPS = 150
_MAX_CORRECTIONS = 2  # of a rejected step, before it is shortened
_MAX_STEP_LENGTH = 2.0  # in each parameter's unit, or relative to its value if that is above 1
_MAX_BATCH_ELEMENTS = 400_000  # of the largest array, so that it stays in the CPU's cache
_MAX_GRADIENT_ELEMENTS = 8_000_000  # a batch of gradients is a matrix product, which gains from its size


@dataclass(frozen=True)
class FitBatch:
    """The results of several fits. The first axis of each array runs over the fits.

    Attributes:
        parameters: The fitted parameter vectors.
        deviance: The deviance at them.
        alpha_slope: The derivative of the profiled deviance by α.
        even_gradient: As in `DevianceEvaluation`.
    """

    parameters: Floats
    deviance: Floats
    alpha_slope: Floats
    even_gradient: Floats

    def __getitem__(self, rows: Any) -> FitBatch:
        return FitBatch(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Any, other: FitBatch) -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    @classmethod
    def from_batches(cls, batches: Sequence[FitBatch]) -> FitBatch:
        """Return the concatenation of `batches`."""
        return cls(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)))

    @classmethod
    def from_evaluation(cls, parameters: Floats, evaluation: DevianceEvaluation) -> FitBatch:
        """Return the fits that end at `parameters`, where the deviance is `evaluation`."""
        return cls(parameters, evaluation.deviance, evaluation.gradient[:, ALPHA].copy(), evaluation.even_gradient)

    @property
    def alpha(self) -> Floats:
        """Each fit's α, as a view of `parameters`."""
        return self.parameters[:, ALPHA]

    def find_best_rows(self, groups: Integers) -> Integers:
        """Return the row with the lowest deviance for each distinct value of `groups`, in ascending order of those."""
        order = np.lexsort((self.deviance, groups))
        return order[np.unique(groups[order], return_index=True)[1]]


def find_inactive(likelihood: Likelihood, parameters: Floats, gradient: Floats, is_fixed: Booleans) -> Booleans:
    """Return which parameters are fixed, or at a bound beyond which the deviance decreases."""
    is_at_bound = np.where(gradient > 0, parameters <= likelihood.lower_bounds, parameters >= likelihood.upper_bounds)
    return is_fixed | is_at_bound


def _compute_newton_step(
    likelihood: Likelihood, parameters: Floats, evaluation: DevianceEvaluation, is_fixed: Booleans
) -> tuple[Floats, Floats]:
    """Return the Newton step and the EDM, which is the predicted decrease. Overwrites `evaluation.curvature`."""
    gradient = evaluation.gradient
    curvature = evaluation.curvature
    is_inactive = find_inactive(likelihood, parameters, gradient, is_fixed)
    regularise_curvature(curvature, is_inactive)
    step = -np.linalg.solve(curvature, np.where(is_inactive, 0.0, gradient)[..., None])[..., 0]
    return limit_step(step, parameters), -0.5 * (step * gradient).sum(axis=1)


def regularise_curvature(curvature: Floats, is_inactive: Booleans) -> None:
    """Decouple the inactive parameters in each matrix of `curvature`, and make it invertible."""
    rows, indices = np.nonzero(is_inactive)
    curvature[rows, indices] = 0.0
    curvature[rows, :, indices] = 0.0
    diagonal = np.einsum("nii->ni", curvature)
    # The small addition keeps the matrix invertible if two parameters are degenerate.
    diagonal += 1e-10 * diagonal + 1e-30 + is_inactive


def limit_step(step: Floats, parameters: Floats) -> Floats:
    """Return each row of `step`, shortened if it changes one of `parameters` by more than `_MAX_STEP_LENGTH`."""
    length = (np.abs(step) / np.maximum(np.abs(parameters), 1.0)).max(axis=1, keepdims=True)
    return step / np.maximum(length / _MAX_STEP_LENGTH, 1.0)


def check_armijo_condition(deviance: Floats, trial_deviance: Floats, gradient: Floats, step: Floats) -> Booleans:
    """Return whether each `step` lowers the deviance by a sufficient part of what `gradient` predicts."""
    return trial_deviance < deviance + 0.1 * np.minimum((gradient * step).sum(axis=1), 0.0)


def _list_batches(count: int, batch_size: int) -> list[slice]:
    return [slice(first, first + batch_size) for first in range(0, count, batch_size)]


def list_gradient_batches(likelihood: Likelihood, point_count: int) -> list[slice]:
    """Split `point_count` points into batches whose gradients can be computed at once in bounded memory."""
    elements_per_point = len(likelihood.row_factors.process_of_row) * max(
        likelihood.model.bin_count, 2 * len(likelihood.nominal)
    )
    return _list_batches(point_count, max(_MAX_GRADIENT_ELEMENTS // elements_per_point, 1))


def _evaluate_with_hessian(
    likelihood: Likelihood, parameters: Floats, experiments: Integers, is_fixed: Booleans
) -> DevianceEvaluation:
    """Return the deviance with its full Hessian from finite differences of the gradient, made positive definite."""
    evaluation = likelihood.compute_deviance(parameters, experiments)
    size = parameters.shape[1]
    is_active = ~find_inactive(likelihood, parameters, evaluation.gradient, is_fixed)
    scale = 1 / np.sqrt(np.maximum(np.einsum("nii->ni", evaluation.curvature), 1e-2))
    displaced = (parameters[:, None] + 1e-5 * scale[:, None] * np.eye(size)).reshape(-1, size)
    displaced_experiments = np.repeat(experiments, size)
    gradients = np.concatenate(
        [
            likelihood.compute_deviance(displaced[rows], displaced_experiments[rows], with_curvature=False).gradient
            for rows in list_gradient_batches(likelihood, len(displaced))
        ]
    )
    hessian = 1e5 * (gradients.reshape(-1, size, size) - evaluation.gradient[:, None]) * scale[:, None]
    hessian = 0.5 * (hessian + hessian.swapaxes(1, 2)) * is_active[:, None] * is_active[..., None]
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    eigenvectors = eigenvectors / scale[..., None]
    curvature = eigenvectors * np.maximum(np.abs(eigenvalues), 1e-9)[:, None] @ eigenvectors.swapaxes(1, 2)
    return replace(evaluation, curvature=curvature)


def _minimise_batch(
    likelihood: Likelihood, starts: Floats, is_fixed: Booleans, experiments: Integers, tolerance: float
) -> FitBatch:
    """Iterate Newton steps for all fits that have not converged. Those that never do are passed to Minuit."""
    bounds = likelihood.lower_bounds, likelihood.upper_bounds
    parameters = np.clip(starts, *bounds)
    evaluation = likelihood.compute_deviance(parameters, experiments)
    fits = FitBatch.from_evaluation(parameters, evaluation)  # assignments to `fits` update `parameters` too
    gradient = evaluation.gradient
    step, edm = _compute_newton_step(likelihood, parameters, evaluation, is_fixed)
    correction = np.zeros_like(step)
    correction_count = np.zeros(len(step), np.intp)
    for iteration in range(_MAX_STEPS):
        active = np.flatnonzero(~(edm < tolerance))
        if not len(active):
            break
        trial = np.clip(parameters[active] + step[active] + correction[active], *bounds)
        if iteration < _MAX_APPROXIMATE_STEPS:
            evaluation = likelihood.compute_deviance(trial, experiments[active])
        else:  # the approximate curvature omits terms that matter where the fit is poor
            evaluation = _evaluate_with_hessian(likelihood, trial, experiments[active], is_fixed[active])
        is_accepted = check_armijo_condition(
            fits.deviance[active], evaluation.deviance, gradient[active], trial - parameters[active]
        )
        next_step, next_edm = _compute_newton_step(likelihood, trial, evaluation, is_fixed[active])
        accepted = active[is_accepted]
        fits[accepted] = FitBatch.from_evaluation(trial, evaluation)[is_accepted]
        gradient[accepted] = evaluation.gradient[is_accepted]
        step[accepted] = next_step[is_accepted]
        edm[accepted] = next_edm[is_accepted]
        # Along a curved valley a good step can raise the deviance. So a rejected trial point is corrected by further
        # Newton steps (the watchdog technique), and the step is shortened only if those fail too.
        correction_count[active] = np.where(is_accepted, 0, (correction_count[active] + 1) % (_MAX_CORRECTIONS + 1))
        correction[active] = (correction[active] + next_step) * (correction_count[active, None] > 0)
        step[active[~is_accepted & (correction_count[active] == 0)]] *= 0.3
    for row in np.flatnonzero(~(edm < tolerance)):
        fits[[row]] = run_minuit(likelihood, parameters[row], is_fixed[row], experiments[row])
    return fits


def run_newton(
    likelihood: Likelihood, starts: Floats, is_fixed: Booleans, experiments: Integers, tolerance: float = TOLERANCE
) -> FitBatch:
    """Fit each of `experiments` from its row of `starts`. A fit that doesn't converge is passed to Minuit."""
    is_fixed = np.broadcast_to(is_fixed, starts.shape)
    fit_count, parameter_count = starts.shape
    row_count = len(likelihood.row_factors.process_of_row)
    elements_per_fit = max(parameter_count, row_count, 16) * max(parameter_count, likelihood.model.bin_count)
    batches = _list_batches(fit_count, max(_MAX_BATCH_ELEMENTS // elements_per_fit, 1))
    return FitBatch.from_batches(
        [_minimise_batch(likelihood, starts[rows], is_fixed[rows], experiments[rows], tolerance) for rows in batches]
    )


def run_minuit(likelihood: Likelihood, start: Floats, is_fixed: Booleans, experiment: int = 0) -> FitBatch:
    """Fit one experiment by MIGRAD with analytic gradients, or raise FitError if it doesn't converge."""
    from iminuit import Minuit

    experiments = np.array([experiment])

    @lru_cache(maxsize=1)  # Minuit requests the value and the gradient at the same point in turn
    def evaluate_point(parameter_bytes: bytes) -> DevianceEvaluation:
        return likelihood.compute_deviance(np.frombuffer(parameter_bytes)[None], experiments, with_curvature=False)

    initial = likelihood.compute_deviance(start[None], experiments)
    diagonal = np.maximum(np.diagonal(initial.curvature[0]), 1e-2)
    minuit = Minuit(
        lambda parameters: evaluate_point(parameters.tobytes()).deviance[0],
        start,
        grad=lambda parameters: evaluate_point(parameters.tobytes()).gradient[0],
        g2=lambda _: diagonal,
    )
    minuit.errors = np.sqrt(2 / diagonal)
    minuit.tol = 1e-4
    minuit.strategy = 0
    minuit.print_level = 0
    minuit.limits = list(zip(likelihood.lower_bounds, likelihood.upper_bounds, strict=True))
    minuit.fixed = is_fixed
    if not is_fixed.all():
        minuit.migrad()
        if not minuit.valid:
            # The gradient doesn't vanish at a kink. There, a minimum is recognised by a second search gaining nothing.
            first_deviance = minuit.fval or 0.0
            second_deviance = minuit.simplex().migrad().fval or 0.0
            if not first_deviance - second_deviance < 1e-3:
                raise FitError(f"the fit at α = {start[ALPHA]:g}° did not converge")
    parameters = np.array(minuit.values)[None]
    final = likelihood.compute_deviance(parameters, experiments, with_curvature=False)
    if final.deviance < initial.deviance:
        return FitBatch.from_evaluation(parameters, final)
    return FitBatch.from_evaluation(start[None].copy(), initial)
