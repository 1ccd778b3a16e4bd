"""Combine statistically independent measurements into one likelihood."""

from collections import Counter
from collections.abc import Collection, Mapping

from reco.arrays import Floats
from stats.fit_results import ChannelBinning
from stats.measurement import Measurement, collect_energies
from stats.model import Model, RateFactor, concatenate_mirrors
from stats.templates import concatenate_channels

type _Renaming = dict[str, dict[str, str]]  # by input measurement, the new name for each of its names


def _make_names_unique(names_by_input: Mapping[str, Collection[str]]) -> _Renaming:
    """Append the input's name to each name that occurs in several inputs."""
    use_counts = Counter(name for names in names_by_input.values() for name in names)
    used_names = set(use_counts)
    renaming: _Renaming = {}
    for input_name, names in names_by_input.items():
        renaming[input_name] = {}
        for name in names:
            new_name = name
            while use_counts[name] > 1 and new_name in used_names:
                new_name += f"_{input_name}"
            used_names.add(new_name)
            renaming[input_name][name] = new_name
    return renaming


def _combine_models(models: Mapping[str, Model], channel_names: _Renaming) -> Model:
    if len({(model.phase_in_decays, model.frozen_errors, model.rate_rule) for model in models.values()}) > 1:
        raise ValueError("the models must agree on phase_in_decays, frozen_errors and rate_rule")
    process_names = _make_names_unique({name: model.templates.keys() for name, model in models.items()})
    factor_names = _make_names_unique({name: model.free.keys() for name, model in models.items()})
    templates = []
    rates: dict[str, dict[str, RateFactor]] = {}
    channel_rates: dict[str, dict[str, float]] = {}
    bin_counts = {}
    free_factors = {}
    decays: dict[str, str] = {}
    for name, model in models.items():
        new_names = process_names[name]
        # A model without MC statistical uncertainties keeps none if another model has them.
        variance_factor = 1.0 if model.simulation_statistics else 0.0
        templates.append(
            {
                new_names[process]: template.scale_yields(1.0, variance_factor)
                for process, template in model.templates.items()
            }
        )
        for nuisance, factors in model.rates.items():
            rates.setdefault(nuisance, {}).update({new_names[process]: factor for process, factor in factors.items()})
        for nuisance, channel_factors in model.channel_rates.items():
            renamed_factors = {channel_names[name][channel]: factor for channel, factor in channel_factors.items()}
            channel_rates.setdefault(nuisance, {}).update(renamed_factors)
        for channel, bins in model.channel_slices.items():
            bin_counts[channel_names[name][channel]] = bins.stop - bins.start
        for factor_name, processes in model.free.items():
            free_factors[factor_names[name][factor_name]] = [new_names[process] for process in processes]
        decays |= {new_names[process]: decay for process, decay in model.decays.items()}
    first_model = next(iter(models.values()))
    return Model(
        templates=concatenate_channels(templates),
        rates=rates,
        channel_rates=channel_rates,
        simulation_statistics=any(model.simulation_statistics for model in models.values()),
        channels=bin_counts,
        free=free_factors,
        decays=decays,
        phase_in_decays=first_model.phase_in_decays,
        mirror=concatenate_mirrors([(model.bin_count, model.mirror) for model in models.values()]),
        frozen_errors=first_model.frozen_errors,
        rate_rule=first_model.rate_rule,
        caveat=" ".join(dict.fromkeys(model.caveat for model in models.values() if model.caveat)),
    )


def _collect_notes(measurements: Mapping[str, Measurement]) -> list[str]:
    """Return the distinct notes of the inputs, and one more if their luminosities differ."""
    notes = list(dict.fromkeys(note for measurement in measurements.values() for note in measurement.notes))
    if len({measurement.luminosity for measurement in measurements.values()}) > 1:
        listing = ", ".join(f"{name} {measurement.luminosity:g} fb⁻¹" for name, measurement in measurements.items())
        notes.append(f"the luminosities differ ({listing}); the largest is quoted, and the reach scales all alike")
    return notes


def combine_measurements(measurements: Mapping[str, Measurement]) -> Measurement:
    """Combine measurements of disjoint sets of events.

    Constrained nuisance parameters of the same name are fully correlated, and keep their size in each input. Free
    factors and MC statistical uncertainties are uncorrelated. A process, free factor or channel whose name occurs in
    several inputs gets the input's name as a suffix. The asymmetries of single observables are not combined.

    Args:
        measurements: The inputs by name, such as `{"dilepton": ..., "diphoton": ...}`.

    Returns:
        One measurement with the bins of all inputs, in order, and the largest of their luminosities.

    Raises:
        ValueError: There is no input, or the models differ in `phase_in_decays`, `frozen_errors` or `rate_rule`.
    """
    if not measurements:
        raise ValueError("measurements is empty; give at least one")
    models = {name: measurement.model for name, measurement in measurements.items()}
    channel_names = _make_names_unique({name: model.channel_slices.keys() for name, model in models.items()})
    counts: dict[str, Floats] = {}
    signal_regions = []
    binning: dict[str, ChannelBinning] = {}
    for name, measurement in measurements.items():
        new_names = channel_names[name]
        counts |= {new_names[channel]: values for channel, values in measurement.counts.items()}
        signal_regions += [new_names[channel] for channel in measurement.signal_regions]
        binning |= {new_names[channel]: record for channel, record in measurement.binning.items()}
    return Measurement(
        model=_combine_models(models, channel_names),
        luminosity=max(measurement.luminosity for measurement in measurements.values()),
        energies=collect_energies(
            energy for measurement in measurements.values() for energy in measurement.energies or (None,)
        ),
        counts=counts,
        signal_regions=signal_regions,
        binning=binning,
        notes=_collect_notes(measurements),
        diagnostics=[diagnostic for measurement in measurements.values() for diagnostic in measurement.diagnostics],
    )
