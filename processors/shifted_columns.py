"""Choose what is stored and scored under each shift: what the fit needs, and what `systematics.columns` adds."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from configs.documents import suggest_name
from configs.errors import UserError
from configs.networks import NetworkOptions
from configs.settings import Settings
from processors.input_columns import OBJECT_FACTOR, is_input_column, iter_event_formulas, list_formula_names
from reco.inputs import Inputs
from reco.observables import learned_observables
from tthcp.storage.event_store import FACTOR, IDENTITY_NAMES

if TYPE_CHECKING:
    from processors.channel_description import Channel

_NOMINAL_PREFIXES = ("truth_", "parton_", FACTOR)
# Analyses often cut on these, so they are stored if the channel has them.
_COMMON_COLUMNS = ("m_ll", "lepton_flavours", "solved_by")


@dataclass(frozen=True)
class ShiftedColumns:
    """What the tables hold under shifts, beside each event's identity and weights and the user's formulas.

    Attributes:
        names: The processor's columns that are stored, or None for all.
        models: The networks that score the shifted events.
        needs_assignments: Whether one of those networks needs the jet assignments.
    """

    names: frozenset[str] | None
    models: tuple[str, ...]
    needs_assignments: bool

    def has_column(self, name: str) -> bool:
        """Return whether the processor's column `name` is stored under shifts."""
        if self.names is None:
            return not name.startswith(_NOMINAL_PREFIXES)
        return name in self.names or name in IDENTITY_NAMES or name.startswith("weight")

    def to_document(self) -> list[object]:
        """Return JSON values that identify the content of the event and assignment tables."""
        return [None if self.names is None else sorted(self.names), self.needs_assignments]


def _iter_fit_columns(channel: Channel, settings: Settings, processed: Collection[str]) -> Iterator[str]:
    """Yield the observables and network outputs of the fit. `processed` are the observables that need no network."""
    section = settings.analysis
    for axes in (section.fit.axes, channel.default_axes, *(region.axes or () for region in section.regions.values())):
        yield from (axis.observable for axis in axes)
    # As in `stats.default_axes`, the default asymmetries apply only if the axes need a network.
    has_learned_axis = any(axis.observable not in processed for axis in section.fit.axes)
    if has_learned_axis or settings.is_given(f"{settings.channel}.fit.asymmetries"):
        yield from section.fit.asymmetries


def _iter_formula_columns(settings: Settings) -> Iterator[str]:
    """Yield the columns that the user's observables, scale factors, cuts and regions read."""
    section = settings.analysis
    yield from section.columns
    yield from list_formula_names(formula for _, formula in iter_event_formulas(section, section.factors))
    yield from (OBJECT_FACTOR + name for name, factor in section.factors.items() if factor.objects)


def _list_lepton_columns(inputs: Inputs, *quantities: str) -> list[str]:
    return [f"{quantity}_{lepton}" for lepton in inputs.leptons for quantity in quantities]


def list_network_columns(inputs: Inputs, options: NetworkOptions) -> list[str] | None:
    """Return a superset of the columns that a network reads, without importing it, or None if it may read any."""
    if options.kind == "optimal":
        return list(inputs.whole_event)
    if options.kind == "flow":
        return [
            *inputs.whole_event,
            *inputs.measured,
            "phi_higgs",
            "eta_higgs",
            *_list_lepton_columns(inputs, "pt", "phi"),
        ]
    return None


def select_shifted_columns(channel: Channel, settings: Settings) -> ShiftedColumns:
    """Return what `settings` need under shifts. `channel` is without the user's observables.

    Raises:
        UserError: `systematics.columns` names an unknown column.
    """
    extended = channel.add_user_observables(settings)
    channel.add_network_outputs(settings)  # raises UserError for an output that `describe_outputs` doesn't know
    model_by_output = {
        output: name
        for name, options in settings.models.items()
        for output in learned_observables.describe_outputs(name, options)
    }
    requested = settings.systematics.columns
    if requested == "all":
        return ShiftedColumns(None, tuple(settings.models), settings.needs_assignments)
    for name in requested:
        if name not in extended.observables and name not in model_by_output:
            hint = suggest_name(name, [*extended.observables, *model_by_output])
            raise UserError(f"systematics.columns: unknown observable '{name}'; {hint}")
    inputs = extended.inputs
    names = {
        *requested,
        *_iter_fit_columns(channel, settings, extended.observables),
        *_iter_formula_columns(settings),
        *channel.list_varied_observables(settings),
        *channel.leading_observables,
        *(extended.observables.keys() - channel.observables.keys()),
        *inputs.high_level,
        *inputs.whole_event,
        *inputs.tags,
        *_list_lepton_columns(inputs, "pt", "eta"),
        *_COMMON_COLUMNS,
    }
    scored_names = {model_by_output[name] for name in names if name in model_by_output}
    models = {name: options for name, options in settings.models.items() if name in scored_names}
    needs_assignments = any(options.network_kind.needs_assignments for options in models.values())
    for options in models.values():
        if (network_columns := list_network_columns(inputs, options)) is None:
            return ShiftedColumns(None, tuple(models), needs_assignments)
        names.update(network_columns)
    formula_names = {name for name, observable in settings.analysis.observables.items() if not observable.objects}
    # The output of a network that is not in `models` can be a default axis, and is no column of the processor.
    processed = {*extended.observables, *channel.other_columns, *inputs.whole_event, *inputs.measured, *_COMMON_COLUMNS}
    processed |= {name for name in names if is_input_column(name, channel, settings.analysis)}
    return ShiftedColumns(frozenset(names & processed - formula_names), tuple(models), needs_assignments)
