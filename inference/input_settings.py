"""Record the settings that determine a network's inputs, for `inference.compatibility` to compare."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from configs.settings import Settings
from inference.compatibility import InputSettings
from processors import regions
from processors.channels import CHANNELS
from processors.tag_scale import TagScale, describe_tagger
from reco.dilepton import calibration
from tthcp.storage.summary import ChannelSummary


def compute_calibration_digest(path: str | Path | None) -> str | None:
    """Return the digest of the calibration at `path` (the bundled one for None), or None if it can't be read."""
    try:
        return (calibration.Calibration.load(path) if path else calibration.load_bundled_calibration()).digest()
    except ValueError:
        return None


def _describe_era(settings: Settings, era_name: str) -> dict[str, Any]:
    threshold = CHANNELS[settings.channel].get_b_tag_threshold(settings, era_name)
    return describe_tagger(settings, era_name, threshold) | {"met": settings.eras[era_name].met}


def select_tag_scale(settings: Settings, era_names: Iterable[str]) -> str:
    """Return what `reconstruction.b_tag_scale: auto` stands for with datasets of these eras."""
    scales = {TagScale.from_tagger(_describe_era(settings, name)) for name in era_names}
    return "common" if len(scales) > 1 else "raw"


def get_stored_tag_scale(record: InputSettings) -> str:
    """Return the `reconstruction.b_tag_scale` of a record. One without that key is of raw scores."""
    return str(record["reconstruction"].get("b_tag_scale", "raw"))


def replace_tag_scale(settings: Settings, scale: str) -> Settings:
    """Return `settings` with `scale` in place of `reconstruction.b_tag_scale: auto`."""
    section = settings.analysis
    if getattr(section.reconstruction, "b_tag_scale", None) != "auto":
        return settings
    reconstruction = section.reconstruction.model_copy(update={"b_tag_scale": scale})
    return settings.model_copy(update={settings.channel: section.model_copy(update={"reconstruction": reconstruction})})


def _describe_analysis(channel: str, analysis: Mapping[str, Any], branches: Mapping[str, str]) -> dict[str, Any]:
    return {
        "channel": channel,
        **{key: analysis[key] for key in ("selection", "reconstruction", "cuts", "observables")},
        "branches": {field: branch for field, branch in branches.items() if field != "Jet_btag"},
        "eras": {},
    }


def _describe_plugin_functions(settings: Settings) -> dict[str, Any]:
    return {
        function.name: function.model_dump(include={"kind", "parity", "network_input"}) | {"digest": plugin.digest}
        for plugin in settings.plugins.values()
        for function in plugin.functions
        if function.applies_to(settings.channel)
    }


def describe_settings(settings: Settings, era_names: Iterable[str]) -> InputSettings:
    """Return the record of the events that `settings` produce from datasets of these eras."""
    era_names = sorted(set(era_names))
    if era_names:
        settings = replace_tag_scale(settings, select_tag_scale(settings, era_names))
    record = _describe_analysis(settings.channel, settings.analysis.model_dump(mode="json"), settings.branches)
    # Networks are trained on the events before these cuts.
    score_keys = {cut.key for cut in regions.list_score_cuts(settings)}
    record["cuts"] = {name: cut for name, cut in record["cuts"].items() if f"cuts.{name}" not in score_keys}
    record["eras"] = {name: _describe_era(settings, name) for name in era_names}
    for name, era in record["eras"].items():
        if settings.eras[name].selection:
            era["selection"] = settings.apply_era_defaults(name).analysis.selection.model_dump(mode="json")
    if plugin_functions := _describe_plugin_functions(settings):
        record["plugins"] = plugin_functions
    channel = CHANNELS[settings.channel]
    if channel.has_calibration:
        record["calibration_digest"] = compute_calibration_digest(channel.get_calibration_path(settings))
    return record


def describe_summary(summary: ChannelSummary, *, era_name: str | None = None) -> InputSettings:
    """Return the record of a channel's stored events: of all eras, or of `era_name` alone.

    A summary without `input_settings` records neither the tagger nor the calibration's content.
    """
    if summary.input_settings is None:
        return _describe_analysis(summary.channel, summary.settings, summary.settings["branches"])
    if era_name is None:
        return summary.input_settings
    return {**summary.input_settings, "eras": {era_name: summary.input_settings["eras"][era_name]}}


def describe_dataset(summary: ChannelSummary, dataset: str) -> InputSettings:
    """Return the record of one dataset's stored events."""
    return describe_summary(summary, era_name=summary.datasets[dataset].era)


def get_working_points(settings: Settings, era_names: Iterable[str]) -> tuple[float, ...]:
    """Return the union of these eras' b-tag working points. An era that declares none gives its b-jet threshold."""
    eras = [_describe_era(settings, name) for name in set(era_names)]
    return tuple(sorted({point for era in eras for point in era["working_points"] or [era["threshold"]]}))
