"""Write a pyhf workspace. pyhf has no formulas, so `stats.export.factors` gives the signal factors for (κ, α)."""

from typing import Any

import numpy as np

from reco.arrays import Floats
from stats.export import ExportedChannel, ExportedModel, ExportedShape

type _JsonObject = dict[str, Any]


def _build_modifier(name: str, kind: str, data: Any = None) -> _JsonObject:
    return {"name": name, "type": kind, "data": data}


def _list_modifiers(exported: ExportedModel, channel: ExportedChannel, shape: ExportedShape) -> list[_JsonObject]:
    """Return a sample's modifiers, except for its `staterror`."""
    names = exported.nuisances
    modifiers = []
    for nuisance in dict.fromkeys([*exported.model.rates, *exported.model.channel_rates]):
        if factors := exported.model.get_rate_factors(nuisance, channel.name, shape.process):
            up, down = factors
            modifiers.append(_build_modifier(names[nuisance], "normsys", {"hi": up, "lo": down}))
    for nuisance, (up_values, down_values) in shape.variations.items():
        data = {"hi_data": up_values.tolist(), "lo_data": down_values.tolist()}
        modifiers.append(_build_modifier(names[nuisance], "histosys", data))
    for nuisance, processes in exported.model.free.items():
        if shape.process in processes:
            modifiers.append(_build_modifier(names[nuisance], "normfactor"))
    if shape.factor:
        modifiers.append(_build_modifier(shape.factor.name, "normfactor"))
    return modifiers


def _compute_staterrors(exported: ExportedModel, channel: ExportedChannel) -> Floats:
    """Return the `staterror` data, with shape (sample, bin).

    pyhf's relative uncertainty is √Σσ² / Σν over all samples. These values make it equal the Standard Model's.
    """
    totals = np.sum([template.compute_yields_and_variances() for template in exported.model.templates.values()], axis=0)
    sm_yields, sm_variances = totals[:, channel.bins]
    sm_factors = [shape.factor.compute_value(1.0, 0.0) if shape.factor else 1.0 for shape in channel.shapes]
    contributions = np.array(
        [shape.variances * factor**2 for shape, factor in zip(channel.shapes, sm_factors, strict=True)]
    )
    contributions += 1e-300
    sample_sum = np.sum([shape.values for shape in channel.shapes], axis=0)
    return np.sqrt(sm_variances * contributions / contributions.sum(axis=0)) * sample_sum / sm_yields


def _build_channel(exported: ExportedModel, name: str) -> _JsonObject:
    channel = exported.channels[name]
    samples = []
    for shape, errors in zip(channel.shapes, _compute_staterrors(exported, channel), strict=True):
        modifiers = _list_modifiers(exported, channel, shape)
        if exported.model.simulation_statistics:
            modifiers.append(_build_modifier(f"staterror_{name}", "staterror", errors.tolist()))
        samples.append({"name": shape.name, "data": shape.values.tolist(), "modifiers": modifiers})
    return {"name": name, "samples": samples}


def workspace(exported: ExportedModel, data: Floats) -> _JsonObject:
    """Build a pyhf workspace.

    The signal factors start at their Standard Model values. One of those that are 1 is the parameter of interest, and
    the others are fixed.

    Args:
        exported: The result of `stats.export.prepare`.
        data: The observed counts, with shape (bin,).

    Returns:
        The workspace as plain JSON values, which `pyhf.Workspace` takes.
    """
    sm_values = {factor.name: round(factor.compute_value(1.0, 0.0), 12) for factor in exported.factors}
    poi = min((name for name, value in sm_values.items() if value), default="")
    parameters = [
        {"name": name, "inits": [value], "bounds": [[-100.0, 100.0]], "fixed": name != poi}
        for name, value in sm_values.items()
    ]
    title = f"tthcp {exported.model.caveat}".strip()
    return {
        "channels": [_build_channel(exported, name) for name in exported.channels],
        "observations": [
            {"name": name, "data": data[channel.bins].tolist()} for name, channel in exported.channels.items()
        ],
        "measurements": [{"name": title, "config": {"poi": poi, "parameters": parameters}}],
        "version": "1.0.0",
    }
