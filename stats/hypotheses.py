"""Hypothesis tests: no tt̄H, a pure CP-odd coupling, and the goodness of fit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from reco.theory import couplings
from stats import critical_values, toys
from stats.fitting import BestFit, Fitter
from stats.likelihood import Likelihood
from stats.model import Model

_SIGNAL_STRENGTH = "strength of the signal"  # the name of a free factor
_TOY_Q_MARGIN = 1e-3  # toys are fitted with a larger tolerance than the data, and many have q = 0


@dataclass(frozen=True)
class LikelihoodRatioResult:
    """The test statistic q, its p-value and the significance.

    If `is_bound`, no toy was as extreme as the data: the p-value is an upper bound, and the significance a lower one.
    """

    q: float
    p_value: float
    significance: float
    is_bound: bool = False


def add_free_signal_strengths(model: Model) -> Model:
    """Return the model with a free factor on the signals of each Higgs decay, so that only their shapes count."""
    factors: dict[str, list[str]] = {}
    for process in model.signals:
        factors.setdefault(f"{_SIGNAL_STRENGTH} {model.decays.get(process, '')}", []).append(process)
    return replace(model, free={**model.free, **factors})


def run_discovery_test(likelihood: Likelihood) -> tuple[LikelihoodRatioResult, float]:
    """Return the one-sided test of tt̄H at α = 0 against no tt̄H, and the signal strength. tH stays at its SM rate."""
    model = likelihood.model
    tth_processes = [name for name in model.signals if set(model.templates[name].terms) <= set(couplings.TTH_TERMS)]
    strength_model = replace(model, free={**model.free, _SIGNAL_STRENGTH: tth_processes})
    strength_likelihood = Likelihood(strength_model, likelihood.data)
    free_fit = Fitter(strength_likelihood).fit_at_angles(0.0)
    null_fit = Fitter(strength_likelihood, fixed_parameters={_SIGNAL_STRENGTH: 0.0}).fit_at_angles(0.0)
    q = max(float(null_fit.deviance[0] - free_fit.deviance[0]), 0.0)
    strength = round(float(free_fit.parameters[0, -1]), 6)
    return LikelihoodRatioResult(q, critical_values.compute_wilks_p_value(q) / 2, q**0.5), strength


def run_cp_odd_test(
    likelihood: Likelihood,
    best_fit: BestFit,
    kappa: float | None,
    *,
    toy_count: int = 0,
    seed: int = 0,
    map_: toys.MapFunction = map,
) -> LikelihoodRatioResult:
    """Test α = ±90° against any angle, two-sided as the intervals are. Without toys, the p-value is asymptotic."""
    fits = Fitter(likelihood, kappa).fit_at_angles(np.array([90.0, -90.0]))
    parameters = fits.parameters[fits.deviance.argmin()]
    q = max(float(fits.deviance.min() - best_fit.deviance), 0.0)
    if not toy_count:
        p_value = critical_values.compute_p_value(likelihood, parameters, q, is_kappa_profiled=kappa is None)
        return LikelihoodRatioResult(q, p_value, float(min(abs(ndtri(p_value / 2)), q**0.5)))
    hypothesis = toys.ToyHypothesis.from_fit(likelihood, parameters)
    toy_q, _ = toys.run_toys(likelihood.model, [hypothesis], kappa, toy_count, seed, map_=map_)[:, 0]
    p_value = toys.estimate_p_value(toy_q, q - _TOY_Q_MARGIN)
    is_bound = bool(toy_q.max() < q - _TOY_Q_MARGIN)
    return LikelihoodRatioResult(q, p_value, float(abs(ndtri(p_value / 2))), is_bound=is_bound)


def compute_goodness_of_fit(
    likelihood: Likelihood, best_fit: BestFit, *, toy_count: int, seed: int = 0, map_: toys.MapFunction = map
) -> float:
    """Return the p-value of the deviance of `best_fit`, the fit with κ and α free.

    It comes from toys, since the deviance of bins with few events doesn't follow a χ² distribution.
    """
    hypothesis = toys.ToyHypothesis.from_fit(likelihood, best_fit.parameters)
    _, toy_deviances = toys.run_toys(likelihood.model, [hypothesis], None, toy_count, seed, map_=map_)[:, 0]
    return toys.estimate_p_value(toy_deviances, best_fit.deviance)
