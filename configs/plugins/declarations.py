"""What a plugin adds, as plain values. The settings and the run record hold these, and never the plugin's code."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import model_validator

from configs.documents import Section
from configs.value_types import Interval, Name

type FunctionKind = Literal["observable", "object_cut", "event_cut", "weight"]
# No correction changes these, so their cuts run once, before the jets are corrected.
LEPTON_COLLECTIONS = ("Electron", "Muon", "Tau")


class FunctionDeclaration(Section):
    """One decorated function. Its decorator describes the fields."""

    kind: FunctionKind
    name: Name
    channels: tuple[str, ...] | None = None
    parity: Literal["even", "odd", "none"] = "none"
    range: Interval | None = None
    label: str | None = None
    network_input: bool = False
    collection: Literal["Electron", "Muon", "Tau", "Jet", "Photon"] | None = None
    variations: bool = False
    processes: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.kind == "observable" and self.range is None:
            raise ValueError("an observable needs the range of its histogram: @tthcp.observable(range=(low, high))")
        return self

    def applies_to(self, channel: str) -> bool:
        """Return whether the function is called in the channel named `channel`."""
        return self.channels is None or channel in self.channels


class PluginDeclaration(Section):
    """One plugin.

    Attributes:
        path: The absolute path of its file.
        digest: A digest of that file, its helper modules and its data files.
        files: The absolute path and the digest of each of those.
        functions: Its decorated functions, in the order of their definition.
        channels: The names of the channels that it registers.
        network_kinds: The names of the kinds of network that it registers.
    """

    path: str
    digest: str
    files: tuple[tuple[str, str], ...] = ()
    functions: tuple[FunctionDeclaration, ...] = ()
    channels: tuple[str, ...] = ()
    network_kinds: tuple[str, ...] = ()


def check_unique_names(plugins: Mapping[str, PluginDeclaration], channel: str) -> None:
    """Raise ValueError if two functions that apply to `channel` have the same name."""
    paths_by_name: dict[str, str] = {}
    for plugin in plugins.values():
        for function in plugin.functions:
            if not function.applies_to(channel):
                continue
            if function.name in paths_by_name:
                paths = " and ".join(dict.fromkeys((paths_by_name[function.name], plugin.path)))
                raise ValueError(f"two plugin functions are named '{function.name}', in {paths}. Rename one")
            paths_by_name[function.name] = plugin.path
