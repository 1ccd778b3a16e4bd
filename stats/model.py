"""The statistical model: the templates, and their nuisance parameters."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from configs.statistics import LUMINOSITY_NUISANCE
from reco.arrays import Floats
from reco.theory import couplings
from stats.errors import FitError
from stats.templates import Template

type RateFactor = float | tuple[float, float]


def expand_rate_factor(factor: RateFactor) -> tuple[float, float]:
    """Return the factors at +1 and at −1 standard deviation."""
    return (factor[0], factor[1]) if isinstance(factor, Sequence) else (factor, 1 / factor)


@dataclass(frozen=True)
class Model:
    """The expected yields of a binned likelihood, as a function of (κ, α) and the nuisance parameters.

    `model.json` stores the fields under these names.

    Attributes:
        templates: Each process's template, over the bins of all channels.
        rates: The log-normal nuisance parameters. Each gives, by process, the factor on its rate at +1 standard
            deviation, or the factors at +1 and −1. One that has the name of a template's shift is the same parameter.
        simulation_statistics: Whether each bin has a Gaussian nuisance parameter for the MC statistical uncertainty
            of its total (Barlow-Beeston lite).
        channels: The number of bins of each channel, in order. By default, all bins form one channel.
        free: The unconstrained normalisation factors, each with the processes that it multiplies.
        decays: Each signal process's Higgs decay, a key of `reco.theory.couplings.BRANCHING_RATIOS`.
        phase_in_decays: Whether the couplings change the branching ratios (eq. 3 of arXiv:2405.16499).
        mirror: Each bin's image under CP, if that is known.
        frozen_errors: Whether each bin's relative MC statistical uncertainty is fixed at its Standard Model value,
            as it is in pyhf.
        rate_rule: The interpolation of a rate whose two factors are not reciprocal: pyhf's or Combine's.
        caveat: A warning that every output of this model must show.
        channel_rates: The log-normal nuisance parameters that scale all processes of some channels, such as an era's
            luminosity. Each gives, by channel, the factor at +1 standard deviation.

    Raises:
        ValueError: The fields are inconsistent, or a bin's Standard Model yield is not positive.
    """

    templates: Mapping[str, Template]
    rates: Mapping[str, Mapping[str, RateFactor]] = field(default_factory=dict)
    simulation_statistics: bool = True
    channels: Mapping[str, int] = field(default_factory=dict)
    free: Mapping[str, Sequence[str]] = field(default_factory=dict)
    decays: Mapping[str, str] = field(default_factory=dict)
    phase_in_decays: bool = False
    mirror: Sequence[int] | None = None
    frozen_errors: bool = False
    rate_rule: Literal["pyhf", "combine"] = "pyhf"
    caveat: str = ""
    channel_rates: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len({template.bin_count for template in self.templates.values()}) != 1:
            raise ValueError("the templates must all have the same number of bins")
        for nuisance, factors in self.rates.items():
            are_positive = all(np.min(factor) > 0 for factor in factors.values())
            if not factors.keys() <= self.templates.keys() or not are_positive:
                raise ValueError(
                    f"nuisance parameter '{nuisance}' must give positive factors for the model's processes"
                )
        for nuisance, channel_factors in self.channel_rates.items():
            are_positive = all(factor > 0 for factor in channel_factors.values())
            if not channel_factors.keys() <= self.channel_slices.keys() or not are_positive:
                raise ValueError(f"nuisance parameter '{nuisance}' must give positive factors for the model's channels")
        for name, processes in self.free.items():
            if not set(processes) <= self.templates.keys() or name in self.constrained_nuisances:
                raise ValueError(f"free factor '{name}' must list processes of the model, and have a unique name")
        if self.phase_in_decays and any(
            self.decays.get(name) not in couplings.BRANCHING_RATIOS for name in self.signals
        ):
            raise ValueError(f"decays must give each signal one of {', '.join(couplings.BRANCHING_RATIOS)}")
        if self.channels and sum(self.channels.values()) != self.bin_count:
            raise ValueError(f"the channels must add up to {self.bin_count} bins")
        empty_bins = np.flatnonzero(self.compute_total_yields() <= 0)
        if len(empty_bins):
            raise FitError(f"bin {empty_bins[0]} expects no events, or a negative number; merge it with a neighbour")

    @property
    def bin_count(self) -> int:
        """The number of bins of all channels together."""
        return next(iter(self.templates.values())).bin_count

    @property
    def signals(self) -> list[str]:
        """The processes that depend on the couplings."""
        return [process for process, template in self.templates.items() if template.terms]

    @property
    def terms(self) -> set[str]:
        """The coupling terms of all signals."""
        return {term for template in self.templates.values() for term in template.terms}

    @cached_property
    def shape_nuisances(self) -> list[str]:
        """The nuisance parameters that change templates bin by bin."""
        return list(dict.fromkeys(name for template in self.templates.values() for name in template.shifts))

    @property
    def constrained_nuisances(self) -> list[str]:
        """The nuisance parameters with a Gaussian constraint: `shape_nuisances`, and then those of rates alone."""
        return list(dict.fromkeys([*self.shape_nuisances, *self.rates, *self.channel_rates]))

    @property
    def nuisances(self) -> list[str]:
        """The constrained nuisance parameters and then the free factors, in the order of the parameter vector."""
        return [*self.constrained_nuisances, *self.free]

    @property
    def is_even(self) -> bool:
        """Whether α and −α give the same yields."""
        return not self.terms & set(couplings.CP_ODD_TERMS)

    @property
    def is_homogeneous(self) -> bool:
        """Whether every signal's yield is proportional to κ²."""
        return self.terms <= set(couplings.TTH_TERMS) and not self.phase_in_decays

    @property
    def largest_angle(self) -> float:
        """The bound on |α|. α and α + 180° give the same yields, unless a signal interferes with a fixed W coupling."""
        return 90.0 if self.phase_in_decays or self.terms <= set(couplings.TTH_TERMS) else 180.0

    @property
    def channel_slices(self) -> dict[str, slice]:
        """The bins of each channel."""
        bin_counts = self.channels or {"channel": self.bin_count}
        stops = np.cumsum(list(bin_counts.values())).tolist()
        return {name: slice(stop - count, stop) for (name, count), stop in zip(bin_counts.items(), stops, strict=True)}

    def get_rate_factors(self, nuisance: str, channel: str, process: str) -> tuple[float, float] | None:
        """Return the factors at ±1 standard deviation on the rate of `process` in `channel`, or None if it has none."""
        process_factor = self.rates.get(nuisance, {}).get(process)
        channel_factor = self.channel_rates.get(nuisance, {}).get(channel)
        if process_factor is None and channel_factor is None:
            return None
        up, down = expand_rate_factor(process_factor or 1.0)
        return up * (channel_factor or 1.0), down / (channel_factor or 1.0)

    def get_varying_decay(self, process: str) -> str | None:
        """Return the Higgs decay of `process` if its branching ratio depends on the couplings, and otherwise None."""
        return self.decays.get(process) if self.phase_in_decays else None

    def compute_process_yields(self, kappa: float = 1.0, alpha: float = 0.0) -> dict[str, Floats]:
        """Return each process's yields at these couplings, with `alpha` in degrees and nominal nuisance parameters."""
        process_yields = {}
        for process, template in self.templates.items():
            if template.terms:
                term_factors = couplings.compute_term_factors(kappa, alpha, self.get_varying_decay(process))[0]
                process_yields[process] = template.select_terms(term_factors) @ template.values
            else:
                process_yields[process] = template.values[0]
        return process_yields

    def compute_total_yields(self, kappa: float = 1.0, alpha: float = 0.0) -> Floats:
        """Return the Asimov data of these couplings: the total yield in each bin, with `alpha` in degrees."""
        return np.sum(list(self.compute_process_yields(kappa, alpha).values()), axis=0)

    def scaled(self, luminosity: float, simulation: float = 1.0) -> Model:
        """Return the model for another integrated luminosity.

        Args:
            luminosity: The factor on the luminosity.
            simulation: The factor on the number of MC events. At 1, the relative MC statistical uncertainties are
                unchanged, as all other relative uncertainties are.

        Returns:
            A model with scaled templates.
        """
        variance_factor = luminosity**2 / simulation
        templates = {
            name: template.scale_yields(luminosity, variance_factor) for name, template in self.templates.items()
        }
        return replace(self, templates=templates)

    def remove_nuisances(self) -> Model:
        """Return the model with no nuisance parameter and no MC statistical uncertainty."""
        templates = {name: replace(template, shifts={}) for name, template in self.templates.items()}
        return replace(self, templates=templates, rates={}, channel_rates={}, free={}, simulation_statistics=False)


def concatenate_mirrors(channels: Sequence[tuple[int, Iterable[int] | None]]) -> list[int]:
    """Return `Model.mirror` from each channel's bin count and mirror bins. A bin with no known image maps to itself."""
    mirror: list[int] = []
    for bin_count, mirror_bins in channels:
        offset = len(mirror)
        images = range(bin_count) if mirror_bins is None else mirror_bins
        mirror += [offset + int(image) for image in images]
    return mirror


def build_rate_uncertainties(
    templates: Mapping[str, Template], signal: float, background: float, luminosity: float, free: Collection[str] = ()
) -> dict[str, dict[str, float]]:
    """Return `Model.rates` with a nuisance parameter for each process's rate, and one for the luminosity.

    Args:
        templates: Each process's template.
        signal: The relative uncertainty of each signal's rate. An uncertainty of 0 gives no parameter.
        background: That of each background's rate.
        luminosity: That of the luminosity.
        free: The processes whose rates are unconstrained.
    """
    rates = {}
    for process, template in templates.items():
        uncertainty = signal if template.terms else background
        if uncertainty and process not in free:
            rates[f"rate_{process}"] = {process: 1 + uncertainty}
    if luminosity:
        rates[LUMINOSITY_NUISANCE] = dict.fromkeys(templates, 1 + luminosity)
    return rates
