"""The decorators with which a plugin declares its functions. Each returns the function unchanged."""

import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any

from configs import documents
from configs.errors import UserError
from configs.plugins import loading
from configs.plugins.declarations import LEPTON_COLLECTIONS, FunctionDeclaration

logger = logging.getLogger(__name__)

type Function = Callable[..., Any]

# The arguments that a function can ask for by name, at each point of the selection.
_LEPTON_CUT_ARGUMENTS = ("events", "stored_events", "sample")
_JET_CUT_ARGUMENTS = (*_LEPTON_CUT_ARGUMENTS, "leptons", "electrons", "muons", "all_jets", "met")
_EVENT_ARGUMENTS = (*_JET_CUT_ARGUMENTS, "jets", "b_jets", "photons", "columns")


def _list_arguments(function: Function, declaration: FunctionDeclaration) -> tuple[str, ...]:
    """Return the names of the arguments that `function` takes. Any other parameter must have a default."""
    available: tuple[str, ...] = _EVENT_ARGUMENTS
    if declaration.kind == "object_cut":
        available = _LEPTON_CUT_ARGUMENTS if declaration.collection in LEPTON_COLLECTIONS else _JET_CUT_ARGUMENTS
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if name not in available and parameter.default is parameter.empty:
            raise UserError(
                f"{declaration.kind} '{declaration.name}' can't take an argument '{name}'. Arguments are passed by "
                f"name; choose from {', '.join(available)}"
            )
    return tuple(name for name in parameters if name in available)


def _to_tuple(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return (names,) if isinstance(names, str) else names


def _declare_function(function: Function | None, kind: str, name: str | None, **options: Any) -> Function:
    """Declare `function`. If it is None, as in `@decorator(...)`, return the decorator that does so."""

    def decorate(decorated: Function) -> Function:
        if not callable(decorated):
            raise UserError(f"@tthcp.{kind} takes its options by keyword, not as {decorated!r:.60}")
        function_name = name or getattr(decorated, "__name__", "")
        values = {"kind": kind, "name": function_name, **options}
        declaration = documents.validate_document(FunctionDeclaration, values, f"{kind} '{function_name}'")
        is_recorded = loading.record_function(declaration, decorated, _list_arguments(decorated, declaration))
        if not is_recorded and decorated.__module__ == "__main__":
            logger.warning(f"{kind} '{function_name}' has no effect here. Put it in a file, and give that as a plugin.")
        return decorated

    return decorate if function is None else decorate(function)


def observable(
    function: Function | None = None,
    /,
    *,
    range: tuple[float, float] | None = None,
    label: str | None = None,
    parity: str = "none",
    network_input: bool = False,
    name: str | None = None,
    channels: Sequence[str] | None = None,
) -> Function:
    """Declare a plugin's function as an observable. It returns one number for each event.

    Args:
        function: The decorated function.
        range: The range of its histogram. It is required.
        label: Its axis label, as plain text.
        parity: Its CP parity: `even`, `odd` or `none`. The fit omits the interference term if all axes are `even`.
        network_input: Whether it is an input of the MLP and the GCN, and, if it is `even`, of the other networks.
        name: Its column's name; by default, the function's.
        channels: The channels that it applies to; by default, all.
    """
    return _declare_function(
        function,
        "observable",
        name,
        range=range,
        label=label,
        parity=parity,
        network_input=network_input,
        channels=_to_tuple(channels),
    )


def object_cut(
    collection: str, /, *, parity: str = "none", name: str | None = None, channels: Sequence[str] | None = None
) -> Function:
    """Declare a plugin's function as a cut on objects. It returns whether to keep each object of the collection.

    Args:
        collection: `Electron`, `Muon`, `Tau`, `Jet` or `Photon`.
        parity: `even` if CP leaves the cut unchanged.
        name: The cut's name; by default, the function's.
        channels: The channels that it applies to; by default, all.
    """
    if not isinstance(collection, str):
        raise UserError('an object cut needs its collection: @tthcp.object_cut("Jet")')
    return _declare_function(
        None, "object_cut", name, collection=collection, parity=parity, channels=_to_tuple(channels)
    )


def event_cut(
    function: Function | None = None,
    /,
    *,
    parity: str = "none",
    name: str | None = None,
    channels: Sequence[str] | None = None,
) -> Function:
    """Declare a plugin's function as a cut in every region. It returns whether to keep each event.

    Args:
        function: The decorated function.
        parity: `even` if CP leaves the cut unchanged.
        name: The name of its cutflow step; by default, the function's.
        channels: The channels that it applies to; by default, all.
    """
    return _declare_function(function, "event_cut", name, parity=parity, channels=_to_tuple(channels))


def weight(
    function: Function | None = None,
    /,
    *,
    variations: bool = False,
    processes: Sequence[str] | None = None,
    parity: str = "none",
    name: str | None = None,
    channels: Sequence[str] | None = None,
) -> Function:
    """Declare a plugin's function as a scale factor on the MC event weights. It returns one number for each event.

    Args:
        function: The decorated function.
        variations: Whether it returns `(nominal, up, down)`, which define a nuisance parameter of its name.
        processes: The processes that it applies to; by default, all MC samples.
        parity: `even` if CP leaves the factor unchanged.
        name: The factor's name; by default, the function's.
        channels: The channels that it applies to; by default, all.
    """
    return _declare_function(
        function,
        "weight",
        name,
        variations=variations,
        processes=_to_tuple(processes),
        parity=parity,
        channels=_to_tuple(channels),
    )
