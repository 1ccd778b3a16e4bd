"""`tthcp compare`: the results of two output directories, and the settings in which they differ."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from configs.errors import UserError
from inference.results import TrainingResult
from processors.channels import CHANNELS
from stats.fit_results import FitResult
from tthcp.report import tables
from tthcp.storage.directory import OutputDirectory
from tthcp.storage.summary import ChannelSummary
from workflow import console
from workflow.outputs.records import COMBINED

logger = logging.getLogger(__name__)

_MAX_SETTING_WIDTH = 40
_MISSING_CELL = "-"


@dataclass(frozen=True)
class _ComparisonColumn:
    """The formatted results and settings of one channel in one output directory, by row label."""

    results: dict[str, str]
    settings: dict[str, str]


def _flatten_settings(value: Any, key_path: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the JSON text of each leaf of `value`."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _flatten_settings(child, f"{key_path}.{key}")
    else:
        yield key_path, json.dumps(value, ensure_ascii=False)


def _read_column(directory: OutputDirectory, channel: str) -> _ComparisonColumn:
    results: dict[str, str] = {}
    settings: dict[str, str] = {}
    if directory.exists(path := f"{channel}/summary.json"):
        summary = ChannelSummary.load(directory, path)
        settings.update(_flatten_settings(summary.settings | {"luminosity": summary.luminosity_fb}, "setting"))
        for name, dataset in summary.datasets.items():
            results[f"{name}, reconstructed"] = f"{dataset.reconstructed_yield:,.1f} ({dataset.reconstructed:,})"
    if directory.exists(path := f"{channel}/training.json"):
        for name, metric, held_out_value, _ in tables.build_network_table(TrainingResult.load(directory, path))[1:]:
            results[f"{name}, {metric}"] = held_out_value
    if directory.exists(path := f"{channel}/fit.json"):
        fit = FitResult.load(directory, path)
        for label, _, interval_95 in tables.build_interval_table(fit)[1:]:
            results[f"{label}, 95% CL"] = interval_95
        if fit.uncertainties is not None:
            settings.update(_flatten_settings(fit.uncertainties.model_dump(mode="json"), "setting.uncertainties"))
        settings.update({f"nuisance {name}": "yes" for name in fit.nuisances})
        for name, binning in fit.binning.items():
            settings[f"axes of {name}"] = " × ".join(axis.observable for axis in binning.axes)
    return _ComparisonColumn(results, settings)


def _build_rows(left: _ComparisonColumn, right: _ComparisonColumn) -> list[list[str]]:
    """Return a row for each result and, if both columns have results, for each setting that differs."""
    rows = [
        [label, left.results.get(label, _MISSING_CELL), right.results.get(label, _MISSING_CELL)]
        for label in left.results | right.results
    ]
    if not left.results or not right.results:
        return rows
    for label in left.settings | right.settings:
        left_value = left.settings.get(label, _MISSING_CELL)
        right_value = right.settings.get(label, _MISSING_CELL)
        if left_value != right_value:
            rows.append([label, left_value[:_MAX_SETTING_WIDTH], right_value[:_MAX_SETTING_WIDTH]])
    return rows


def compare_outputs(locations: Sequence[str]) -> int:
    """Print a table for each channel of the two output directories at `locations`, and return the exit status."""
    if len(locations) != 2:
        raise UserError(f"compare takes two output directories, not {len(locations)}.")
    columns = {
        channel: [_read_column(OutputDirectory(location), channel) for location in locations]
        for channel in (*CHANNELS, COMBINED)
    }
    for index, location in enumerate(locations):
        if not any(pair[index].results for pair in columns.values()):
            raise UserError(f"{location} holds no results. Give the --output of a run.")
    for channel, (left, right) in columns.items():
        if rows := _build_rows(left, right):
            console.log_table([[channel, *locations], *rows])
            logger.info("")
    return 0
