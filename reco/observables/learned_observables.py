"""The observables that each kind of network outputs. Their values come from the `infer` stage, not from a formula."""

from dataclasses import replace
from operator import itemgetter
from pkgutil import resolve_name

from configs.networks import FlowOptions, NetworkOptions
from reco.observables import parton_level_observables
from reco.observables.definition import Observable, Parity

LEARNED = "learned"
UNFOLDED = "unfolded"
GROUPS = (LEARNED, UNFOLDED)
# By suffix: the label, the histogram's range and the CP parity.
_RATE_COLUMNS = {
    "even": (r"$\ln(\sigma_\mathrm{even}/\sigma_B)$", -9, 3, Parity.EVEN),
    "odd": (r"$\ln(\sigma_\mathrm{odd}/\sigma_B)$", -9, 3, Parity.EVEN),
    "int": (r"$\sigma_\mathrm{int}/\sigma_B$", -0.5, 0.5, Parity.ODD),
    "oddness": (r"$\ln(\sigma_\mathrm{odd}/\sigma_\mathrm{even})$", -3, 2, Parity.EVEN),
    "asymmetry": (r"$\sigma_\mathrm{int}/\sigma_\mathrm{even}$", -0.6, 0.6, Parity.ODD),
}


def describe_output(name: str, label: str, low: float, high: float, parity: Parity = Parity.NONE) -> Observable:
    """Return the observable of the score column `name`, whose histogram runs from `low` to `high`."""
    return Observable(name, label, low, high, parity, itemgetter(name), LEARNED)


def describe_score(model_name: str, options: NetworkOptions) -> list[Observable]:
    """Return a classifier's only output, a score in [0, 1]."""
    return [describe_output(model_name, f"{model_name.replace('_', ' ')} score", 0, 1)]


def describe_rates(model_name: str, options: NetworkOptions) -> list[Observable]:
    """Return the learned optimal observables."""
    return [describe_output(f"{model_name}_{suffix}", *row) for suffix, row in _RATE_COLUMNS.items()]


def describe_posterior_draws(model_name: str, options: FlowOptions) -> list[Observable]:
    """Return one draw and the posterior median of each parton-level observable that a flow stores."""
    # A flow that learned the interference distinguishes an event from its mirror image in every observable.
    is_cp_symmetric = options.angle % 90 == 0 and options.condition == "assignments"
    outputs = []
    for name in options.observables:
        parton_observable = parton_level_observables.OBSERVABLES[name]
        for infix, label in (("", "one draw"), ("_median", "median")):
            output = replace(
                parton_observable,
                name=f"{model_name}{infix}_{name}",
                label=f"{parton_observable.label}, {label}",
                parity=parton_observable.parity if is_cp_symmetric else Parity.NONE,
                group=UNFOLDED,
            )
            outputs.append(output)
    return outputs


def describe_outputs(name: str, network: NetworkOptions) -> dict[str, Observable]:
    """Return the observables that the model `name` outputs, by column.

    Raises:
        KeyError: A flow's options list an unknown parton-level observable.
    """
    reference = network.network_kind.observables
    describe = resolve_name(reference) if isinstance(reference, str) else reference
    outputs = {}
    for observable in describe(name, network):
        # The group is what marks a column as absent from the tables of `process`.
        outputs[observable.name] = observable if observable.group in GROUPS else replace(observable, group=LEARNED)
    return outputs
