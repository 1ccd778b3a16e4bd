"""The registry of channels. docs/extending.md shows how to add one."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from configs.plugins import loading
from configs.settings import Settings, register_channel_section, unregister_channel_section
from processors.channel_description import Channel
from processors.dilepton.description import DILEPTON
from processors.diphoton.description import DIPHOTON

if TYPE_CHECKING:
    from processors.base import ChannelProcessor

__all__ = [
    "CHANNELS",
    "DEFAULT_CHANNEL",
    "DILEPTON",
    "DIPHOTON",
    "Channel",
    "create_processor",
    "register_channel",
    "resolve_channel",
]

CHANNELS: dict[str, Channel] = {}
DEFAULT_CHANNEL: str = Settings.model_fields["channel"].default
# The output directory holds the channels' combination under this name, beside the channels.
_COMBINATION_NAME = "combined"


def register_channel(channel: Channel) -> Channel:
    """Make `channel` available to `--channel`, to the settings and to every stage.

    Call it before the settings are loaded, at the top level of a plugin or of the module that defines the channel's
    processor. Workers import that module to register the channel in their own process.

    Args:
        channel: The channel's description.

    Returns:
        The same `channel`.

    Raises:
        ValueError: The name is malformed or in use, the description names an unknown observable, or a field of
            `settings_class` has no default.
    """
    if channel.name in (*CHANNELS, _COMBINATION_NAME):
        raise ValueError(f"channel name '{channel.name}' is already in use")
    if not channel.processor_module:
        raise ValueError(f"processor_class must be a dotted path, module.Class, not '{channel.processor_class}'")
    for name in (
        *channel.leading_observables,
        *channel.resolution_observables,
        *(axis.observable for axis in channel.default_axes),
    ):
        if name not in channel.observables:
            raise ValueError(f"channel '{channel.name}' refers to '{name}', which is not among its observables")
    register_channel_section(channel.name, channel.settings_class, module_name=channel.processor_module)
    CHANNELS[channel.name] = channel
    # A plugin can be the first to import this module, and with it the built-in channels.
    if channel.name not in Settings.model_fields:
        loading.record_channel(channel.name, partial(_unregister_channel, channel.name))
    return channel


def _unregister_channel(name: str) -> None:
    CHANNELS.pop(name, None)
    unregister_channel_section(name)


def resolve_channel(settings: Settings) -> Channel:
    """Return the channel of `settings`, with the user's observables and the outputs of its networks."""
    return CHANNELS[settings.channel].add_network_outputs(settings)


def create_processor(settings: Settings) -> ChannelProcessor:
    """Import the processor of the channel of `settings`, and return an instance of it."""
    module_name, _, class_name = CHANNELS[settings.channel].processor_class.rpartition(".")
    processor: ChannelProcessor = getattr(import_module(module_name), class_name)(settings)
    return processor


register_channel(DILEPTON)
register_channel(DIPHOTON)
