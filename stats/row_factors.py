"""The factor on each template row, from the couplings and the rate nuisance parameters, and on each channel.

The parameter vector is (κ, α, constrained nuisance parameters, free factors).
"""

from dataclasses import dataclass

import numpy as np

from reco.arrays import Floats, Integers
from reco.theory import couplings
from stats.interpolation import RATE_INTERPOLATIONS, LogRateFunction
from stats.model import Model, expand_rate_factor

# Indices into the parameter vector.
KAPPA = 0
ALPHA = 1
FIRST_NUISANCE = 2
NUISANCES = slice(FIRST_NUISANCE, None)

_MAX_LOG_RATE = 50.0  # so that a minimiser's long trial step can't overflow


@dataclass(frozen=True)
class FactorEvaluation:
    """The rows' factors. The first axis of each array runs over the points.

    Attributes:
        values: The total factors, with shape (point, row).
        rates: Their part that comes from the nuisance parameters.
        coupling_slopes: The derivatives of the signal rows' factors by κ and α, with shape (point, 2, signal row).
        log_slopes: For each group of nonlinear rates, the derivatives of its logarithms, with shape (point, entry).
    """

    values: Floats
    rates: Floats
    coupling_slopes: Floats
    log_slopes: list[Floats]


@dataclass(frozen=True)
class _NonlinearRates:
    """Rate factors whose logarithm is not linear in their parameter. Each entry has a parameter and a row."""

    parameters: Integers
    rows: Integers
    compute_log_rates: LogRateFunction


def _compute_log_factors(factors: Floats) -> tuple[Floats, Floats]:
    """Return the logarithms of free factors, and their derivatives."""
    return np.log(factors), 1 / factors


def sum_by_index(values: Floats, indices: Integers, length: int) -> Floats:
    """Return the sums of the columns of `values` that have the same entry in `indices`, with `length` columns."""
    flat_indices = indices + length * np.arange(len(values))[:, None]
    return np.bincount(flat_indices.ravel(), values.ravel(), length * len(values)).reshape(len(values), length)


class ChannelFactors:
    """Evaluates the factors of a model's `channel_rates`.

    Attributes:
        parameters: The index of each of them in the parameter vector.
        log_rates: The logarithms of their factors, with shape (parameter, bin).
    """

    def __init__(self, model: Model) -> None:
        nuisances = model.nuisances
        channel_slices = model.channel_slices
        self.parameters = np.array([FIRST_NUISANCE + nuisances.index(name) for name in model.channel_rates], np.intp)
        self.log_rates = np.zeros((len(self.parameters), model.bin_count))
        for log_rates, factors in zip(self.log_rates, model.channel_rates.values(), strict=True):
            for channel, factor in factors.items():
                log_rates[channel_slices[channel]] = np.log(factor)

    def evaluate_factors(self, parameters: Floats) -> Floats | None:
        """Return each bin's factor at `parameters`, with shape (point, bin), or None if the model has no such rate."""
        if not len(self.parameters):
            return None
        return np.exp(np.clip(parameters[:, self.parameters] @ self.log_rates, -_MAX_LOG_RATE, _MAX_LOG_RATE))


class RowFactors:
    """Evaluates the factors of a model's template rows.

    Attributes:
        process_of_row: Each row's index in `model.templates`.
        signal_rows: The rows that depend on the couplings.
        log_rates: The logarithms of the symmetric log-normal factors, with shape (parameter, row).
    """

    def __init__(self, model: Model) -> None:
        row_counts = [len(template.values) for template in model.templates.values()]
        self.process_of_row = np.repeat(np.arange(len(row_counts)), row_counts)
        self._prepare_couplings(model)
        self._prepare_rates(model)

    def _prepare_couplings(self, model: Model) -> None:
        """Find each signal row's index among the coupling factors of all decays."""
        rows = [(process, term) for process, template in model.templates.items() for term in template.terms or (None,)]
        self.signal_rows = np.flatnonzero([term is not None for _, term in rows])
        signal_terms = [(model.get_varying_decay(process), term) for process, term in rows if term]
        self._decays = list(dict.fromkeys(decay for decay, _ in signal_terms))
        self._term_indices = [
            self._decays.index(decay) * len(couplings.TERMS) + couplings.TERMS.index(term)
            for decay, term in signal_terms
        ]

    def _prepare_rates(self, model: Model) -> None:
        """Sort the rate factors into symmetric log-normal ones, asymmetric ones and free ones."""
        parameter_indices = {name: index for index, name in enumerate(model.nuisances, start=FIRST_NUISANCE)}
        process_rows = {
            name: np.flatnonzero(self.process_of_row == index) for index, name in enumerate(model.templates)
        }
        self.log_rates = np.zeros((FIRST_NUISANCE + len(parameter_indices), len(self.process_of_row)))
        asymmetric_entries = []
        for nuisance, factors in model.rates.items():
            parameter = parameter_indices[nuisance]
            for process, factor in factors.items():
                up, down = expand_rate_factor(factor)
                if abs(up * down - 1) < 1e-14:
                    self.log_rates[parameter, process_rows[process]] = np.log(up)
                else:
                    asymmetric_entries += [(parameter, row, up, down) for row in process_rows[process]]
        free_entries = [
            (parameter_indices[name], row)
            for name, processes in model.free.items()
            for process in set(processes)
            for row in process_rows[process]
        ]
        self._nonlinear_rates = []
        if asymmetric_entries:
            parameters, rows, ups, downs = map(np.array, zip(*asymmetric_entries, strict=True))
            interpolation = RATE_INTERPOLATIONS[model.rate_rule](ups, downs)
            self._nonlinear_rates.append(_NonlinearRates(parameters, rows, interpolation))
        if free_entries:
            parameters, rows = np.array(free_entries).T
            self._nonlinear_rates.append(_NonlinearRates(parameters, rows, _compute_log_factors))

    def compute_coupling_factors(self, kappa: float | Floats, alpha: Floats) -> Floats:
        """Return the factors of `signal_rows` and their derivatives by κ and α, with shape (point, 3, row)."""
        factors_by_decay = [couplings.compute_term_factors(kappa, alpha, decay) for decay in self._decays or [None]]
        return np.moveaxis(np.concatenate(factors_by_decay, axis=1)[:, self._term_indices], 2, 0)

    def evaluate_factors(self, parameters: Floats, scale: float) -> FactorEvaluation:
        """Return the factors at `parameters`, which has shape (point, parameter), times `scale`."""
        log_factors = parameters @ self.log_rates
        log_slopes = []
        for group in self._nonlinear_rates:
            log_rates, slopes = group.compute_log_rates(parameters[:, group.parameters])
            log_factors += sum_by_index(log_rates, group.rows, len(self.process_of_row))
            log_slopes.append(slopes)
        rates = scale * np.exp(np.minimum(log_factors, _MAX_LOG_RATE))
        coupling_factors = self.compute_coupling_factors(parameters[:, KAPPA], parameters[:, ALPHA])
        signal_factors = coupling_factors * rates[:, None, self.signal_rows]
        values = rates.copy()
        values[:, self.signal_rows] = signal_factors[:, 0]
        return FactorEvaluation(values, rates, signal_factors[:, 1:], log_slopes)

    def compute_slopes(self, factors: FactorEvaluation) -> Floats:
        """Return the derivatives of `factors`, with shape (point, parameter, row)."""
        slopes = self.log_rates * factors.values[:, None]
        for group, log_slopes in zip(self._nonlinear_rates, factors.log_slopes, strict=True):
            slopes[:, group.parameters, group.rows] = log_slopes * factors.values[:, group.rows]
        slopes[:, :FIRST_NUISANCE, self.signal_rows] = factors.coupling_slopes
        return slopes

    def compute_gradient(self, factors: FactorEvaluation, factor_gradient: Floats) -> Floats:
        """Return `compute_slopes(factors)` contracted with `factor_gradient` (point, row), without building it."""
        log_gradient = factors.values * factor_gradient
        gradient = log_gradient @ self.log_rates.T
        for group, log_slopes in zip(self._nonlinear_rates, factors.log_slopes, strict=True):
            gradient += sum_by_index(log_slopes * log_gradient[:, group.rows], group.parameters, gradient.shape[1])
        gradient[:, :FIRST_NUISANCE] = (factors.coupling_slopes @ factor_gradient[:, self.signal_rows, None])[..., 0]
        return gradient
