"""What a network's training depends on, apart from the events' normalisation to a luminosity."""

from collections.abc import Mapping
from typing import Any

from configs import expressions
from configs.eras import load_era_presets
from configs.settings import Settings

_REFERENCE_LUMINOSITY = 3000.0


def get_training_luminosities(actual_luminosities: Mapping[str, float]) -> dict[str, float]:
    """Return the luminosity in fb⁻¹ at which each era's events enter the training.

    Only the eras' proportions matter to a network. They are those of the presets if every era has one, so that a new
    calibration of a luminosity retrains nothing. Otherwise they are those of `actual_luminosities`.
    """
    preset_luminosities = {name: era.luminosity for name, era in load_era_presets().items() if era.luminosity}
    source = preset_luminosities if actual_luminosities.keys() <= preset_luminosities.keys() else actual_luminosities
    luminosities = {name: source[name] for name in sorted(actual_luminosities)}
    total = sum(luminosities.values())
    return {name: _REFERENCE_LUMINOSITY * float(f"{value / total:.6e}") for name, value in luminosities.items()}


def describe_input_formulas(settings: Settings) -> list[Any]:
    """Return the definitions of the user's observables that networks read, directly or through another one."""
    observables = settings.analysis.observables
    used_names = {name for name, observable in observables.items() if observable.network_input}
    # A formula reads only the observables before it.
    for name, observable in reversed(observables.items()):
        if name in used_names:
            used_names |= expressions.list_column_names(observable.formula)
    return [
        (name, observable.model_dump(mode="json", exclude={"range", "label"}))
        for name, observable in observables.items()
        if name in used_names
    ]
