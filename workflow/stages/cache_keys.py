"""The cache key of each stage: a digest of its inputs, its settings and its code.

A setting is in every stage's key unless `_AFFECTED_STAGES` limits it, so a new setting can never give stale results.
"""

import json
from collections.abc import Collection
from typing import Any

from configs.eras.theory import FIT_KEYS
from configs.settings import Settings
from processors.channels import CHANNELS
from tthcp.storage import digests
from workflow.stage_table import STAGES

# `candidates` is the key of what is read from a chunk of a ROOT file, `tables` that of the tables that are derived from
# it, and `process` that of the histograms and the summary.
# The report lists every setting that differs from its default, and the studies may read any.
_ALWAYS_AFFECTED = ("report", "reproduce")
_FROM_STORED_COLUMNS = ("tables", "process", "unfold", "fit")
_AFTER_TABLES = ("process", "train", "unfold", "fit")
# By setting, the other stages that it affects directly. `analysis` is the channel's section, and * matches any name.
_AFFECTED_STAGES: dict[str, Collection[str]] = {
    "transfers": (),
    "skip_bad_files": (),
    "plugins.*.path": (),  # its digest covers the content of its files
    "plugins.*.files": (),
    "simulation": (),
    "skim": (),
    "studies": (),
    "plots": ("page",),
    "statistics": ("fit", "combination"),
    "uncertainties": ("fit",),
    "unfolding": ("unfold",),
    "training.processes": (),
    "training.on_workers": (),
    "training.keep": (),
    "training.load": (),  # the models' content is an input of `train`
    "training": ("train", "unfold"),
    "networks": ("train", "unfold"),
    "analysis.models": ("train", "unfold"),
    "analysis.fit": ("fit",),
    "analysis.regions.*.axes": ("fit",),
    "analysis.observables.*.range": _AFTER_TABLES,
    "analysis.observables.*.label": _AFTER_TABLES,
    "analysis.observables.*.parity": _AFTER_TABLES,
    "analysis.observables.*.network_input": _AFTER_TABLES,
    "bins": ("process",),
    "systematics.observables": ("process",),
    "systematics.columns": (),  # the resolved columns and networks are inputs of `tables` and `infer`
    # What these do to the training events is an input of `train`, and the branches that they read of `candidates`.
    "analysis.columns": _FROM_STORED_COLUMNS,
    "analysis.cuts": _FROM_STORED_COLUMNS,
    "analysis.factors": _FROM_STORED_COLUMNS,
    "analysis.observables": _FROM_STORED_COLUMNS,
    "analysis.regions": _FROM_STORED_COLUMNS,  # and each region's selection is an input of `candidates`
    "unblind": ("process", "unfold", "fit", "combination"),  # and the tables of collision data
    # These reach the key of each dataset's tables once resolved: as its metadata, its era, or a file's content.
    "metadata": (),
    "only_datasets": (),
    "das": (),
    "opendata": (),
    "era": (),
    "luminosity": (),
    "eras": ("train", "fit"),
    **{f"eras.*.{key}": ("fit",) for key in FIT_KEYS},
    "eras.*.luminosity": (),
    "corrections.folder": (),
    "analysis.reconstruction.calibration": (),
    "analysis.factors.*.file": (),
}
# These stages are made from every channel's stored results, and read no setting that is not listed for them.
_SHARED_STAGES = ("combination", "page")

# The code of the keys that are not a stage's own. The channel's module joins that of `candidates`.
_CODE_MODULES = {
    "candidates": ("workflow.execution.chunks", "workflow.inputs.btag_efficiency", "workflow.inputs.preprocess"),
    "tables": ("workflow.execution.stored_chunks",),
    "combination": STAGES["fit"].code_modules,
    "page": STAGES["report"].code_modules,
}


def _remove_setting(values: dict[str, Any], keys: list[str]) -> None:
    key, *rest = keys
    if not rest:
        values.pop(key, None)
        return
    for child in values.values() if key == "*" else [values.get(key, {})]:
        _remove_setting(child, rest)


def select_settings(stage: str, settings: Settings) -> dict[str, Any]:
    """Return the settings that can change the result of `stage`."""
    values = settings.model_dump(mode="json", exclude={"sites"})
    if stage in _SHARED_STAGES:
        return {key: value for key, value in values.items() if stage in _AFFECTED_STAGES.get(key, ())}
    if stage in _ALWAYS_AFFECTED:
        return values
    sections = {channel: values.pop(channel) for channel in CHANNELS}
    values["analysis"] = sections[settings.channel]
    values["networks"] = {name: values["networks"][name] for name in settings.models}
    for key_path, stages in _AFFECTED_STAGES.items():
        if stage not in stages:
            _remove_setting(values, key_path.split("."))
    return values


def list_code_modules(stage: str, settings: Settings) -> tuple[str, ...]:
    """Return the modules whose code, with all that they import, can change the result of `stage`."""
    modules = _CODE_MODULES[stage] if stage in _CODE_MODULES else STAGES[stage].code_modules
    if stage == "candidates":
        channel = CHANNELS[settings.channel]
        return (*modules, channel.processor_module, channel.settings_class.__module__)
    return modules


def compute_key(stage: str, settings: Settings, *inputs: Any) -> str:
    """Return the cache key of `stage`. `inputs` identify the files and the earlier results that it reads."""
    ordered_settings = json.dumps(select_settings(stage, settings))  # the order of regions and cuts matters
    return digests.compute_digest(
        inputs, ordered_settings, digests.compute_code_digest(*list_code_modules(stage, settings))
    )
