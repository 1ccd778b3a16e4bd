"""Compare the settings that produced a model's training events with those that produced the events to score.

Each side is a record from `inference.input_settings`. A format-1 model's has only `selection` and `reconstruction`.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from configs import expressions
from configs.cuts import Condition
from configs.networks import NetworkOptions
from processors.tag_scale import TagScale

type InputSettings = Mapping[str, Any]
type Comparison = tuple[str, Any, Any]  # a key, its value in training, and its current value


def _compare_shared_keys(path: str, trained: Any, current: Any) -> Iterator[Comparison]:
    if isinstance(trained, Mapping) and isinstance(current, Mapping):
        for key in trained:
            if key in current:
                yield from _compare_shared_keys(f"{path}.{key}", trained[key], current[key])
    else:
        yield path, trained, current


def _compare_all_keys(path: str, trained: Mapping[str, Any], current: Mapping[str, Any]) -> Iterator[Comparison]:
    for key in {**trained, **current}:
        yield f"{path}.{key}", trained.get(key), current.get(key)


def _compare_selections(channel: str, trained: InputSettings, current: InputSettings) -> Iterator[Comparison]:
    selection = dict(current["selection"])
    thresholds = [era["threshold"] for era in trained.get("eras", {}).values()]
    if thresholds and (current["eras"] or selection["b_tag"] in thresholds):
        del selection["b_tag"]  # The eras hold the effective thresholds.
    yield from _compare_shared_keys(f"{channel}.selection", trained["selection"], selection)


def _compare_reconstructions(channel: str, trained: InputSettings, current: InputSettings) -> Iterator[Comparison]:
    reconstruction = dict(current["reconstruction"])
    if reconstruction.get("method") == "posterior":
        del reconstruction["smearings"]
    reconstruction.pop("calibration", None)
    if all(TagScale.from_tagger(era).is_identity for era in current["eras"].values()):
        reconstruction.pop("b_tag_scale", None)  # It changes no score of these eras.
    trained_reconstruction = {"b_tag_scale": "raw", **trained["reconstruction"]}
    yield from _compare_shared_keys(f"{channel}.reconstruction", trained_reconstruction, reconstruction)
    paths = [record["reconstruction"].get("calibration") for record in (trained, current)]
    digests = [record.get("calibration_digest") for record in (trained, current)]
    labels = [path or "bundled" for path in paths]
    key = f"{channel}.reconstruction.calibration"
    if all(digests):
        if digests[0] != digests[1]:
            yield key, f"{labels[0]} (SHA-256 {digests[0]:.8})", f"{labels[1]} (SHA-256 {digests[1]:.8})"
    elif not all(paths):
        # Without both digests, two paths may name one file that was moved.
        yield key, labels[0], labels[1]


def _is_network_input(observable: Mapping[str, Any], options: NetworkOptions) -> bool:
    return observable["network_input"] and options.reads_added_input(is_cp_even=observable["parity"] == "even")


def _normalise_formula(observable: Mapping[str, Any]) -> str:
    return ast.unparse(ast.parse(observable["formula"]))


def _compare_observables(
    channel: str, options: NetworkOptions, trained: InputSettings, current: InputSettings
) -> Iterator[Comparison]:
    """Compare the user's observables that the network or a cut reads, directly or through other formulas."""
    trained_observables = trained["observables"]
    current_observables = current["observables"]
    pending_names = [name for name, observable in trained_observables.items() if _is_network_input(observable, options)]
    for name, observable in current_observables.items():
        if name not in pending_names and _is_network_input(observable, options):
            yield f"{channel}.observables.{name}.network_input", False, True
    for name, cut in trained["cuts"].items():
        pending_names += Condition.from_cut("cuts", name, cut).columns
    visited_names = set()
    while pending_names:
        name = pending_names.pop()
        if name in trained_observables and name not in visited_names:
            visited_names.add(name)
            if not trained_observables[name].get("objects"):
                pending_names += sorted(expressions.list_column_names(trained_observables[name]["formula"]))
            for key in ("objects", "cut", "rank", "reduce", "default") if name in current_observables else ():
                values = (record[name].get(key) for record in (trained_observables, current_observables))
                yield f"{channel}.observables.{name}.{key}", next(values), next(values)
            trained_formula = _normalise_formula(trained_observables[name])
            current_formula = _normalise_formula(current_observables[name]) if name in current_observables else None
            yield f"{channel}.observables.{name}.formula", trained_formula, current_formula


def _list_plugin_digests(options: NetworkOptions, record: InputSettings) -> dict[str, str]:
    """Return the digest of each plugin function that cuts, or that the network, a cut or a formula reads."""
    used_names = set(re.findall(r"\w+", json.dumps([record["cuts"], record["observables"]])))
    return {
        name: function["digest"]
        for name, function in record.get("plugins", {}).items()
        if function["kind"].endswith("_cut") or name in used_names or _is_network_input(function, options)
    }


def _list_era_differences(
    name: str, era: Mapping[str, Any], trained_era: Mapping[str, Any], selections: tuple[Any, Any]
) -> list[Comparison]:
    """Compare two eras. `selections` are the trained and the current one of an era that has no defaults of its own."""
    comparisons = [
        (f"era {name}, {key}", trained_era[key], value)
        for key, value in era.items()
        if key != "selection" and None not in (value, trained_era[key])
    ]
    if "selection" in era or "selection" in trained_era:
        # The era's threshold stands for `b_tag`.
        selection = {key: value for key, value in era.get("selection", selections[1]).items() if key != "b_tag"}
        trained_selection = trained_era.get("selection", selections[0])
        comparisons += _compare_shared_keys(f"era {name}, selection", trained_selection, selection)
    return [comparison for comparison in comparisons if comparison[1] != comparison[2]]


def _compare_eras(trained: InputSettings, current: InputSettings) -> Iterator[Comparison]:
    """Compare each current era with the most similar era of the training, whatever their names."""
    selections = trained["selection"], current["selection"]
    for name, era in current["eras"].items():
        candidates = [
            _list_era_differences(name, era, trained_era, selections) for trained_era in trained["eras"].values()
        ]
        yield from min(candidates, key=len, default=[])


def list_differences(
    channel: str, options: NetworkOptions, trained: InputSettings, current: InputSettings
) -> list[str]:
    """Return one phrase for each setting that gives the network other inputs than it had in training."""
    comparisons = [
        *_compare_selections(channel, trained, current),
        *_compare_reconstructions(channel, trained, current),
    ]
    if "eras" in trained:
        comparisons += _compare_all_keys(f"{channel}.cuts", trained["cuts"], current["cuts"])
        comparisons += _compare_all_keys("branches", trained["branches"], current["branches"])
        comparisons += _compare_observables(channel, options, trained, current)
        comparisons += _compare_all_keys(
            "the digest of plugins", _list_plugin_digests(options, trained), _list_plugin_digests(options, current)
        )
        comparisons += _compare_eras(trained, current)
    return [
        f"{key} was {json.dumps(trained_value)} and is {json.dumps(current_value)}"
        for key, trained_value, current_value in comparisons
        if trained_value != current_value
    ]
