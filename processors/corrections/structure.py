"""Read the category keys and the binned ranges from a correctionlib correction's tree of nodes."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]
Range = tuple[float, float]


@dataclass(frozen=True)
class InputRanges:
    """The ranges of a correction's numeric inputs, by input name.

    Attributes:
        covered: Values outside these ranges are counted as out of range.
        clipped: Values are clipped to these ranges, so that no formula is extrapolated.
        rounding_zones: Pairs of a safe value and the upper edge of a uniform axis. Between them, correctionlib can
            round the bin index up to the bin count and read past the last bin (cms-nanoAOD/correctionlib#356).
    """

    covered: Mapping[str, Range]
    clipped: Mapping[str, Range]
    rounding_zones: Mapping[str, set[Range]]


def _list_children(node: Node, string_inputs: Mapping[str, str]) -> list[Node]:
    """Return the child nodes that can be reached with these values of the string inputs."""
    children = node.get("content", [])
    if node["nodetype"] == "category":
        key = string_inputs.get(node["input"])
        children = [item["value"] for item in children if key is None or key == item["key"]]
        if key is None or not children:
            children.append(node.get("default"))
    elif not isinstance(children, list):
        children = [children]
    return [child for child in (*children, node.get("flow")) if isinstance(child, dict)]


def list_nodes(roots: Sequence[Any], string_inputs: Mapping[str, str], *, stop_at: str | None = None) -> list[Node]:
    """Return every node that can be reached with `string_inputs`, except those below a node on the input `stop_at`."""
    nodes = [root for root in roots if isinstance(root, dict)]
    for node in nodes:  # The list grows during the loop.
        if "content" in node and (stop_at is None or node.get("input") != stop_at):
            nodes += _list_children(node, string_inputs)
    return nodes


def find_categories(nodes: Sequence[Node], input_name: str) -> list[Node]:
    """Return the category nodes that branch on `input_name`."""
    return [node for node in nodes if node["nodetype"] == "category" and node["input"] == input_name]


def list_keys(categories: Sequence[Node]) -> frozenset[str]:
    """Return the keys that any of the category nodes lists explicitly."""
    return frozenset(item["key"] for node in categories for item in node["content"])


def _list_axes(nodes: Sequence[Node]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the input name, edges and flow rule of every binned axis."""
    for node in nodes:
        if node["nodetype"] == "binning":
            yield node["input"], node["edges"], node["flow"]
        elif node["nodetype"] == "multibinning":
            for name, edges in zip(node["inputs"], node["edges"], strict=True):
                yield name, edges, node["flow"]


def _get_bounds(edges: Any) -> Range:
    """Return the first and last edge of an axis, which is a list of edges or, if it is uniform, a mapping."""
    if isinstance(edges, dict):
        return float(edges["low"]), float(edges["high"])
    return float(edges[0]), float(edges[-1])


def find_ranges(nodes: Sequence[Node]) -> InputRanges:
    """Return the ranges of the inputs that `nodes` bin in."""
    rules = [(node["input"], node["rule"].get("expression")) for node in nodes if node["nodetype"] == "transform"]
    absolute_inputs = {name for name, expression in rules if expression == "abs(x)"}
    transformed_inputs = {name for name, expression in rules if expression != "abs(x)"}
    has_formulas = any(node["nodetype"] in ("formula", "formularef") for node in nodes)
    covered: dict[str, Range] = {}
    clipped: dict[str, Range] = {}
    rounding_zones: dict[str, set[Range]] = {}
    for name, edges, flow in _list_axes(nodes):
        if name in transformed_inputs or flow == "wrap":
            continue  # The edges don't bound the untransformed input.
        low, high = _get_bounds(edges)
        is_uniform = isinstance(edges, dict)
        if is_uniform:
            safe_value = math.nextafter(high - 8 * sys.float_info.epsilon * (high - low), low)
            rounding_zones.setdefault(name, set()).add((safe_value, high))
            if name in absolute_inputs:
                rounding_zones[name].add((-safe_value, -high))
        if name in absolute_inputs:
            low = -high
        covered_low, covered_high = covered.get(name, (low, high))
        covered[name] = (min(covered_low, low), max(covered_high, high))
        if has_formulas and flow != "clamp" and not isinstance(flow, dict):
            clipped_low, clipped_high = clipped.get(name, (low, high))
            clipped[name] = (max(clipped_low, low), min(clipped_high, high))
    clipped = {name: (low, high) for name, (low, high) in clipped.items() if low < high}
    return InputRanges(covered=covered | clipped, clipped=clipped, rounding_zones=rounding_zones)
