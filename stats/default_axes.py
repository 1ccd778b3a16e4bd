"""Fall back from the fit's default axes and asymmetries where they need a missing network or interference term.

A setting that the user has given is never changed.
"""

from collections.abc import Collection, Mapping

from configs.settings import Settings
from processors import regions
from processors.channels import CHANNELS
from reco.observables import learned_observables
from reco.observables.definition import Observable, Parity


def _get_processed_observables(settings: Settings) -> Mapping[str, Observable]:
    """Return the observables that the `process` stage computes, which need no network."""
    return CHANNELS[settings.channel].add_user_observables(settings).observables


def replace_fit_settings(settings: Settings, **changes: object) -> Settings:
    """Return `settings` with these fields of the channel's `fit` section replaced."""
    analysis = settings.analysis
    fit = analysis.fit.model_copy(update=changes)
    return settings.model_copy(update={settings.channel: analysis.model_copy(update={"fit": fit})})


def resolve_default_axes(
    settings: Settings, trained_models: Collection[str], has_interference: bool = True
) -> Settings:
    """Return `settings` with default axes and asymmetries that the available observables allow.

    Args:
        settings: The settings of one channel.
        trained_models: The names of the networks whose outputs are available.
        has_interference: Whether every signal has the interference term, which an asymmetry needs.
    """
    fit = settings.analysis.fit
    processed = _get_processed_observables(settings)
    available = dict(processed)
    for name in trained_models:
        available |= learned_observables.describe_outputs(name, settings.networks[name])
    if not settings.is_given(f"{settings.channel}.fit.asymmetries"):
        asymmetries = []
        # A fit whose axes need no network must not need one for its asymmetries.
        if has_interference and any(axis.observable not in processed for axis in fit.axes):
            asymmetries = [
                name for name in fit.asymmetries if name in available and available[name].parity == Parity.ODD
            ]
        settings = replace_fit_settings(settings, asymmetries=tuple(asymmetries))
    if settings.is_given(f"{settings.channel}.fit.axes"):
        return settings
    axes = tuple(axis for axis in fit.axes if axis.observable in available)
    if fit.axes[-1] not in axes:  # the last axis separates signal from background
        axes = CHANNELS[settings.channel].default_axes
    return replace_fit_settings(settings, axes=axes)


def list_learned_columns(settings: Settings) -> list[str]:
    """Return the networks' outputs that the fit reads."""
    analysis = settings.analysis
    axes = [*analysis.fit.axes, *(axis for region in analysis.regions.values() for axis in region.axes or ())]
    processed = _get_processed_observables(settings)
    names = [name for name in (*(axis.observable for axis in axes), *analysis.fit.asymmetries) if name not in processed]
    scores = regions.list_score_columns(settings)
    names += [name for cut in analysis.list_all_conditions() for name in cut.columns if name in scores]
    return list(dict.fromkeys(names))
