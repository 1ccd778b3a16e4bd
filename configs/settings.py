"""The root of the settings, and how they are loaded. docs/settings.md is generated from the fields' docstrings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self, SupportsIndex, override

from pydantic import ConfigDict, Field, create_model, field_validator, model_validator

from configs import documents, layers
from configs.channel_settings import MAIN_REGION, ChannelSettings
from configs.corrections import CorrectionSettings, SystematicsSettings
from configs.das import DasSettings
from configs.delphes import DelphesSettings
from configs.dilepton import DileptonSettings
from configs.diphoton import DiphotonSettings
from configs.documents import Section
from configs.era_defaults import merge_era_selection
from configs.eras import Era, inheritance, load_era_presets
from configs.errors import UserError
from configs.layers import KeyPath, Layer
from configs.networks import AnyNetwork, TrainingSettings, UnfoldingSettings
from configs.networks import load_presets as load_network_presets
from configs.opendata import OpenDataSettings
from configs.plugins import layers as plugin_layers
from configs.plugins import loading
from configs.plugins.declarations import FunctionDeclaration, PluginDeclaration, check_unique_names
from configs.reports import PlotSettings, StudySettings
from configs.simulation import SimulationSettings
from configs.sites import Site, load_site_presets
from configs.skim import SkimSettings
from configs.statistics import StatisticsSettings, UncertaintySettings
from configs.transfers import TransferSettings
from configs.value_types import NAME_PATTERN, Luminosity, Name

__all__ = [
    "MAIN_REGION",
    "Settings",
    "load",
    "read_layers",
    "register_channel_section",
    "resolve_layers",
    "unregister_channel_section",
]


@dataclass(frozen=True)
class _ExternalSection:
    """The section of a channel from outside the package. Importing `module_name` registers that channel."""

    settings_class: type[ChannelSettings]
    module_name: str


_EXTERNAL_SECTIONS: dict[str, _ExternalSection] = {}


class Settings(Section):
    """Every setting, validated and immutable. `configs.settings.load` reads them from config files.

    Each registered channel has a section under its name. Those of the built-in channels are declared fields, and the
    others are pydantic's extra fields.
    """

    model_config = ConfigDict(extra="allow")

    channel: str = "dilepton"
    """The channel that is analysed. `--channel` sets it."""
    luminosity: Luminosity = 3000
    """Integrated luminosity in fb⁻¹, for eras that define none."""
    era: str = "samples"
    """The era of bare files, and of datasets without a `year`."""
    unblind: bool = False
    """Keep collision data in the signal regions, and fit it."""
    metadata: dict[str, dict[str, Any]] = {}
    """By dataset, metadata that overrides the dataset list's, such as `{ttbar: {xsec: 831.8}}`."""
    only_datasets: tuple[str, ...] = ()
    """The names, or patterns such as `*_2018*`, of the list's datasets to run. By default, all."""
    das: DasSettings = DasSettings()
    opendata: OpenDataSettings = OpenDataSettings()
    corrections: CorrectionSettings = CorrectionSettings()
    systematics: SystematicsSettings = SystematicsSettings()
    bins: int = Field(default=40, ge=1, le=1000)
    """Number of bins of each observable's stored histogram."""
    branches: dict[str, str] = {}
    """By field, a branch that replaces the default one, such as `{Jet_btag: Jet_btagPNetB}`."""
    plugins: dict[str, PluginDeclaration] = {}
    """A list of [plugins](plugins.md), such as `[my_plugin.py]`, which adds to those given before. Each becomes an
    entry under its file's name that declares what it adds."""
    delphes: DelphesSettings = DelphesSettings()
    dilepton: DileptonSettings = DileptonSettings()
    diphoton: DiphotonSettings = DiphotonSettings()
    skim: SkimSettings = SkimSettings()
    training: TrainingSettings = TrainingSettings()
    unfolding: UnfoldingSettings = UnfoldingSettings()
    studies: StudySettings = StudySettings()
    networks: dict[Name, AnyNetwork] = Field(default_factory=load_network_presets)
    """Networks, by the name that a channel's `models` gives."""
    uncertainties: UncertaintySettings = UncertaintySettings()
    statistics: StatisticsSettings = StatisticsSettings()
    simulation: SimulationSettings = SimulationSettings()
    plots: PlotSettings = PlotSettings()
    skip_bad_files: bool = False
    """Skip input files that can't be read. They are listed, and the exit status is 3."""
    transfers: TransferSettings = TransferSettings()
    sites: dict[str, Site] = Field(default_factory=load_site_presets)
    """Batch systems, by the name that `--cluster` takes."""
    eras: dict[str, Era] = Field(default_factory=load_era_presets)
    """Data-taking periods, by the name that a dataset's `year` gives."""

    _given_paths: frozenset[KeyPath] = frozenset()
    _applied_era: str | None = None

    @classmethod
    @override
    def get_key_types(cls) -> dict[str, Any]:
        external_types = {name: section.settings_class for name, section in _EXTERNAL_SECTIONS.items()}
        return super().get_key_types() | external_types

    @classmethod
    def list_channels(cls) -> list[str]:
        """Return the names of the channels that have a section."""
        return [
            key
            for key, key_type in cls.get_key_types().items()
            if isinstance(key_type, type) and issubclass(key_type, ChannelSettings)
        ]

    @model_validator(mode="before")
    @classmethod
    def _validate_external_sections(cls, values: Any) -> Any:
        if not _EXTERNAL_SECTIONS or not isinstance(values, dict):
            return values
        # One model for all sections, so that a validation error's location starts with the channel's name.
        fields: dict[str, Any] = {
            name: (section.settings_class, section.settings_class.model_validate({}))
            for name, section in _EXTERNAL_SECTIONS.items()
        }
        return values | dict(create_model("ExternalSections", **fields).model_validate(values))

    @field_validator("channel")
    @classmethod
    def _check_channel(cls, channel: str) -> str:
        if channel.lower() not in cls.list_channels():
            raise ValueError(f"unknown channel '{channel:.60}'; {documents.suggest_name(channel, cls.list_channels())}")
        return channel.lower()

    @model_validator(mode="after")
    def _check_model_names(self) -> Self:
        for channel in self.list_channels():
            for name in self.get_channel_section(channel).models:
                if name not in self.networks:
                    hint = documents.suggest_name(name, self.networks)
                    raise ValueError(f"{channel}.models: unknown network '{name}'; {hint}")
        return self

    @model_validator(mode="after")
    def _check_era_selections(self) -> Self:
        channels = self.list_channels()
        presets = load_era_presets()
        for era_name, era in self.eras.items():
            if era is presets.get(era_name):
                continue
            for channel, defaults in era.selection.items():
                if channel not in channels:
                    hint = documents.suggest_name(channel, channels)
                    raise ValueError(f"eras.{era_name}.selection: unknown channel '{channel}'; {hint}")
                selection = self.get_channel_section(channel).selection
                merge_era_selection(selection, defaults, channel=channel, era_name=era_name, is_given=lambda _: False)
        return self

    @model_validator(mode="after")
    def _check_plugins(self) -> Self:
        channels = self.list_channels()
        for channel in channels:
            check_unique_names(self.plugins, channel)
        for plugin in self.plugins.values():
            for function in plugin.functions:
                for channel in sorted(set(function.channels or ()) - set(channels)):
                    hint = documents.suggest_name(channel, channels)
                    raise ValueError(f"{plugin.path}: '{function.name}' names the unknown channel '{channel}'; {hint}")
        return self

    def list_plugin_functions(self, *kinds: str) -> list[FunctionDeclaration]:
        """Return the plugins' functions that apply to the analysed channel: those of `kinds`, or else all."""
        return [
            function
            for plugin in self.plugins.values()
            for function in plugin.functions
            if function.applies_to(self.channel) and (not kinds or function.kind in kinds)
        ]

    def get_channel_section(self, channel: str) -> ChannelSettings:
        """Return the section of `channel`.

        Raises:
            UserError: The channel is not registered, or was registered after these settings were created.
        """
        section = getattr(self, channel, None)
        if isinstance(section, ChannelSettings):
            return section
        if channel in _EXTERNAL_SECTIONS:
            raise UserError(f"the settings have no section '{channel}'. Register the channel before loading them.")
        raise UserError(f"unknown channel '{channel}'; {documents.suggest_name(channel, self.list_channels())}")

    @property
    def analysis(self) -> ChannelSettings:
        """The section of the channel that is analysed."""
        return self.get_channel_section(self.channel)

    @property
    def models(self) -> dict[str, AnyNetwork]:
        """The options of the channel's networks, by name."""
        return {name: self.networks[name] for name in self.analysis.models}

    @property
    def needs_assignments(self) -> bool:
        """Whether a network of the channel needs every jet-parton assignment."""
        return any(options.network_kind.needs_assignments for options in self.models.values())

    def is_given(self, key_path: str) -> bool:
        """Return whether the user chose the setting at the dotted `key_path`, even if at its default value."""
        keys = tuple(key_path.split("."))
        return keys in self._given_paths or _get_nested_value(self, keys) != _get_nested_value(_get_defaults(), keys)

    def select_channel(self, channel: str) -> Settings:
        """Return these settings with `channel` as the analysed channel.

        Raises:
            UserError: The settings have no section for `channel`.
        """
        if channel == self.channel:
            return self
        self.get_channel_section(channel)
        return self.model_copy(update={"channel": channel})

    def apply_era_defaults(self, era_name: str) -> Settings:
        """Return the settings for datasets of the era `era_name`, whose `selection` changes the channels' defaults.

        Raises:
            UserError: The era's defaults contradict a key that the user has set.
            ValueError: These settings already have the defaults of another era.
        """
        if self._applied_era not in (None, era_name):
            raise ValueError(f"the settings have the defaults of era '{self._applied_era}', not of '{era_name}'")
        if self._applied_era or not self.eras[era_name].selection:
            return self
        sections = {}
        for channel, defaults in self.eras[era_name].selection.items():
            section = self.get_channel_section(channel)
            selection = merge_era_selection(
                section.selection, defaults, channel=channel, era_name=era_name, is_given=self.is_given
            )
            sections[channel] = section.model_copy(update={"selection": selection})
        settings = self.model_copy(update=sections)
        settings._applied_era = era_name
        return settings

    def resolve_era_name(self, year: str | None) -> str:
        """Return the key in `eras` for a dataset's `year`, which may be an alias, or None for the default era.

        Raises:
            UserError: No era has this name or alias.
        """
        requested_name = year or self.era
        if requested_name in self.eras:
            return requested_name
        name = inheritance.find_era_name(requested_name, {name: era.aliases for name, era in self.eras.items()})
        if name is None:
            raise UserError(inheritance.describe_unknown_era(requested_name, list(self.eras)))
        return name

    def get_era(self, era_name: str) -> Era:
        """Return the era `era_name`, with the streams and the trigger scale factors of the analysed channel."""
        return self.analysis.adapt_era(self.eras[era_name])

    def get_luminosity(self, era: str) -> float:
        """Return the integrated luminosity of `era`, in fb⁻¹."""
        return self.eras[era].luminosity or self.luminosity

    @override
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A section may be an instance of a plugin's class, so a worker executes the plugins first.
        plugins = loading.list_loaded_plugins(self.plugins.values())
        return loading.reduce_after_plugins(plugins, super().__reduce_ex__(protocol))

    @override
    def __getstate__(self) -> dict[str, Any]:
        module_names = [_EXTERNAL_SECTIONS[name].module_name for name in self.model_extra or {}]
        return super().__getstate__() | {"channel_modules": module_names}

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        # A worker starts with only the built-in channels. These imports register the others.
        for module_name in state["channel_modules"]:
            import_module(module_name)
        super().__setstate__(state)


def _get_nested_value(settings: Settings, keys: KeyPath) -> Any:
    value: Any = settings
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else getattr(value, key, None)
    return value


@cache
def _get_defaults() -> Settings:
    return Settings()


def register_channel_section(name: str, settings_class: type[ChannelSettings], *, module_name: str) -> None:
    """Give the settings a section for a channel. `processors.channels.register_channel` calls this.

    Args:
        name: The channel's name, which is the section's key.
        settings_class: The section's type.
        module_name: A module whose import registers the channel. Workers import it when they unpickle the settings.

    Raises:
        ValueError: `name` is malformed or in use, or a field of `settings_class` has no default.
    """
    if Settings.get_key_types().get(name) is settings_class:
        return
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(f"channel name {name!r} must match {NAME_PATTERN}")
    if name in Settings.get_key_types() or hasattr(Settings, name):
        raise ValueError(f"channel name '{name}' is already a key or an attribute of the settings")
    if not issubclass(settings_class, ChannelSettings):
        raise ValueError(f"settings_class {settings_class.__name__} must be a subclass of ChannelSettings")
    required_keys = [key for key, field in settings_class.model_fields.items() if field.is_required()]
    if required_keys:
        raise ValueError(f"settings_class {settings_class.__name__} needs a default for {', '.join(required_keys)}")
    _EXTERNAL_SECTIONS[name] = _ExternalSection(settings_class, module_name)
    _get_defaults.cache_clear()


def unregister_channel_section(name: str) -> None:
    """Remove a section that `register_channel_section` added."""
    _EXTERNAL_SECTIONS.pop(name, None)
    _get_defaults.cache_clear()


def read_layers(configs: Sequence[Path], assignments: Sequence[str], plugins: Sequence[str | Path] = ()) -> list[Layer]:
    """Return a layer for each config file, one for `plugins`, then one for each `key.path=value`.

    This executes the plugins that any of them lists. No other function of the settings does.
    """
    file_layers = [layers.read_layer(path, Settings) for path in configs]
    if plugins:
        file_layers.append(Layer(layers.COMMAND_LINE, {plugin_layers.KEY: list(map(str, plugins))}))
    assigned_layers = [layers.parse_assignment(assignment, Settings) for assignment in assignments]
    return plugin_layers.load_listed_plugins(file_layers + assigned_layers, Settings)


def resolve_layers(stack: Sequence[Layer]) -> Settings:
    """Merge the layers of `stack` into the defaults, in order, and validate the result."""
    merged = _get_defaults().model_dump(mode="json")
    given_paths: set[KeyPath] = set()
    for layer in stack:
        values = {key: value for key, value in layer.values.items() if key != inheritance.KEY}
        merged = layers.apply_layer(merged, Layer(layer.origin, values), Settings, given_paths)
        given_paths.update(layers.iter_key_paths(layer.values))
    default_eras = merged[inheritance.KEY]
    # An unchanged preset is valid already, and validating it again would take most of this function's time.
    presets = load_era_presets()
    merged[inheritance.KEY] = {
        name: presets[name] if era == default_eras.get(name) else era
        for name, era in inheritance.resolve_eras(default_eras, stack, Settings).items()
    }
    plugin_layers.require_registering_plugins(merged, Settings)
    origin = " with ".join(dict.fromkeys(layer.origin for layer in stack))
    settings = documents.validate_document(Settings, merged, origin)
    settings._given_paths = frozenset(given_paths)
    return settings


def load(
    config: str | Path | Sequence[str | Path] | None = None,
    assignments: Sequence[str] = (),
    *,
    plugins: str | Path | Sequence[str | Path] = (),
) -> Settings:
    """Load the settings, as `--config` and `--set` do.

    Args:
        config: One YAML file or several, which are merged into the defaults in order.
        assignments: Strings of the form `key.path=value`, which override the files.
        plugins: One plugin's file or several, as for `--plugin`.

    Returns:
        The validated settings.

    Raises:
        UserError: A file can't be read, a key is unknown, or a value is invalid.
    """
    paths = [config] if isinstance(config, str | Path) else config or []
    plugin_paths = [plugins] if isinstance(plugins, str | Path) else plugins
    return resolve_layers(read_layers([Path(path) for path in paths], assignments, plugin_paths))
