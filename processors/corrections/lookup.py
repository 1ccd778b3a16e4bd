"""Load, check and evaluate one correctionlib correction, with its inputs clamped to the range that it covers."""

import json
import math
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from configs import eras
from configs.documents import suggest_name
from configs.errors import UserError
from processors.corrections import structure
from processors.corrections.files import CorrectionFiles
from processors.events.objects import ObjectCollection
from reco.arrays import Booleans, Floats, Integers

__all__ = [
    "OBJECT_INPUTS",
    "CorrectionFiles",
    "CorrectionTable",
    "InputGetter",
    "build_object_inputs",
    "normalise_input_name",
]

# Returns a numeric input's values, given its name as `normalise_input_name` spells it.
InputGetter = Callable[[str], Floats]
OBJECT_INPUTS = ("pt", "eta", "phi", "abseta")
# Matches the flow rules that fail or give a constant, in the output of `json.dumps`.
_UNCLAMPED_FLOW = re.compile(r'"flow": (?:"error"|[-+.\deE]+)')
_VARIATION_KEY = re.compile("up|down|dn", re.IGNORECASE)


def normalise_input_name(name: str) -> str:
    """Return the canonical spelling of an input name. Files spell the same input as `eta` or `JetEta`."""
    return name.lower().removeprefix("jet")


def build_object_inputs(collection: ObjectCollection, **derived_inputs: Callable[[], Floats]) -> InputGetter:
    """Return a getter for the `OBJECT_INPUTS` of `collection`, and for `derived_inputs`, which take precedence.

    An input is computed only if a table asks for it, so a file need not have the fields of the others.
    """
    getters: dict[str, Callable[[], Floats]] = {
        "pt": lambda: collection["pt"],
        "eta": lambda: collection["eta"],
        "phi": lambda: collection["phi"],
        "abseta": lambda: np.abs(collection["eta"]),
        **derived_inputs,
    }
    return lambda name: getters[name]()


@cache
def _get_evaluator(compressed_json: bytes, name: str) -> Any:
    """Return correctionlib's evaluator of the correction `name`. Each process builds it once."""
    import correctionlib

    correction_set = correctionlib.CorrectionSet.from_string(zlib.decompress(compressed_json).decode())
    return correction_set.compound[name] if name in correction_set.compound else correction_set[name]


def _compress_correction(correction: Mapping[str, Any], components: list[Any]) -> bytes:
    """Return a correction set that holds only `correction` and its `components`, with every binning clamped."""
    compounds = [correction] if "stack" in correction else []
    text = json.dumps({"schema_version": 2, "corrections": components, "compound_corrections": compounds})
    # Each binning clamps to its own edge bins, which may differ between the branches of a table.
    return zlib.compress(_UNCLAMPED_FLOW.sub('"flow": "clamp"', text).encode(), level=1)


def _find_input_ranges(
    spec: eras.LookupSettings, roots: list[Any], variation_inputs: list[str]
) -> structure.InputRanges:
    """Return the ranges of the nominal table, with the rounding zones of its variations too."""
    if not spec.keys:
        return structure.find_ranges(structure.list_nodes(roots, spec.fixed))
    nodes_by_key = [structure.list_nodes(roots, spec.fixed | dict.fromkeys(variation_inputs, key)) for key in spec.keys]
    all_nodes = [node for nodes in nodes_by_key for node in nodes]
    nominal_ranges = structure.find_ranges(nodes_by_key[0])
    return replace(nominal_ranges, rounding_zones=structure.find_ranges(all_nodes).rounding_zones)


def _describe_correction(spec: eras.LookupSettings) -> str:
    return f"correction '{spec.name}' of {spec.file}"


def _check_inputs(spec: eras.LookupSettings, inputs: Mapping[str, str], available_inputs: Collection[str]) -> None:
    """Check that each numeric input has a value, and that each `fixed` value has a string input."""
    numeric_names = [name for name, input_type in inputs.items() if input_type != "string"]
    for name in numeric_names:
        if normalise_input_name(name) not in available_inputs:
            raise UserError(
                f"{_describe_correction(spec)} needs the input '{name}', but is given only: "
                f"{', '.join(available_inputs)}. Choose another correction or, for a factor, add it to 'inputs'."
            )
    if len(set(map(normalise_input_name, numeric_names))) < len(numeric_names):
        raise UserError(
            f"{_describe_correction(spec)} has inputs that differ only in case or by the prefix 'jet': "
            f"{', '.join(numeric_names)}. Rename one in the file."
        )
    string_names = [name for name in inputs if name not in numeric_names]
    for name in spec.fixed:
        if name not in string_names:
            raise UserError(
                f"{_describe_correction(spec)} has no string input '{name}', which 'fixed' sets. "
                f"Its string inputs are: {', '.join(string_names) or 'none'}."
            )


def _check_keys(spec: eras.LookupSettings, input_name: str, keys: Iterable[str], listed_keys: Collection[str]) -> None:
    """Check that `keys` are listed explicitly. A category's default value would hide a misspelt key."""
    for key in keys:
        if key not in listed_keys:
            suggestion = suggest_name(key, sorted(listed_keys))
            raise UserError(
                f"{_describe_correction(spec)} has no key '{key}' for its input '{input_name}'; {suggestion}"
            )


def _check_string_inputs(spec: eras.LookupSettings, roots: list[Any], variation_inputs: list[str]) -> frozenset[str]:
    """Check `spec.fixed` and `spec.keys` against the categories, and return every variation key of the table."""
    string_inputs: dict[str, str] = {}

    def find_categories(input_name: str) -> list[structure.Node]:
        return structure.find_categories(structure.list_nodes(roots, string_inputs, stop_at=input_name), input_name)

    for name, key in spec.fixed.items():
        if categories := find_categories(name):
            _check_keys(spec, name, [key], structure.list_keys(categories))
        string_inputs[name] = key
    table_keys: frozenset[str] = frozenset()
    for name in variation_inputs:
        categories = find_categories(name)
        listed_keys = structure.list_keys(categories)
        if not categories:
            continue
        if spec.keys is None:
            raise UserError(
                f"{_describe_correction(spec)} needs a value for its string input '{name}'. Give 'keys' "
                f"(nominal, up, down) or 'fixed'. It has: {', '.join(sorted(listed_keys))}."
            )
        # A table may list only its variations, and hold the nominal value as the default.
        has_default = all(node.get("default") is not None for node in categories)
        is_nominal_default = has_default and all(map(_VARIATION_KEY.search, listed_keys - set(spec.keys)))
        _check_keys(spec, name, spec.keys[1:] if is_nominal_default else spec.keys, listed_keys)
        table_keys |= listed_keys
    if spec.keys and not table_keys:
        raise UserError(
            f"{_describe_correction(spec)} has no string input that selects {', '.join(dict.fromkeys(spec.keys))}, "
            "so every variation would equal the nominal value. Choose a correction with these keys, or remove 'keys'."
        )
    return table_keys


@dataclass(frozen=True)
class CorrectionTable:
    """One correctionlib correction. It holds the table's JSON, so workers need no correction files.

    Attributes:
        spec: The settings that select the table, its fixed inputs and its variation keys.
        inputs: The name and the correctionlib type of each input, in order.
        keys: Every variation key that the table lists.
    """

    spec: eras.LookupSettings
    compressed_json: bytes
    inputs: tuple[tuple[str, str], ...]
    ranges: structure.InputRanges
    keys: frozenset[str]

    @classmethod
    def load(
        cls, files: CorrectionFiles, spec: eras.LookupSettings, available_inputs: Collection[str] = OBJECT_INPUTS
    ) -> CorrectionTable:
        """Load a correction.

        Args:
            files: The files in which to find `spec.file`.
            spec: The correction's name, fixed inputs and variation keys.
            available_inputs: The numeric inputs that the caller will provide, as `normalise_input_name` spells them.

        Raises:
            UserError: If the correction is missing or invalid, or can't be evaluated as `spec` asks.
        """
        corrections = files.read_corrections(spec.file)
        spec = spec.model_copy(update={"name": files.resolve_name(spec.file, spec.name)})
        correction = corrections[spec.name]
        try:
            components = [corrections[name] for name in correction.get("stack", [spec.name])]
            compressed_json = _compress_correction(correction, components)
            _get_evaluator(compressed_json, spec.name)
        except (KeyError, RuntimeError, ValueError, IndexError) as error:
            raise UserError(
                f"{_describe_correction(spec)} is not valid correctionlib ({error!r}). Replace the file."
            ) from error
        input_types = {variable["name"]: variable["type"] for variable in correction["inputs"]}
        _check_inputs(spec, input_types, available_inputs)
        roots = [component["data"] for component in components]
        variation_inputs = [name for name in input_types if input_types[name] == "string" and name not in spec.fixed]
        keys = _check_string_inputs(spec, roots, variation_inputs)
        return cls(
            spec=spec,
            compressed_json=compressed_json,
            inputs=tuple(input_types.items()),
            ranges=_find_input_ranges(spec, roots, variation_inputs),
            keys=keys,
        )

    def _read_input(self, inputs: InputGetter, name: str) -> Floats:
        """Return a copy of an input's values in double precision, or raise UserError if any is non-finite."""
        values = inputs(normalise_input_name(name))
        if not np.isfinite(values).all():
            raise UserError(
                f"the input '{name}' of correction '{self.spec.name}' is not finite in an input file. "
                "Regenerate the file or remove it from the dataset."
            )
        return values.astype(np.float64)

    def find_out_of_range(
        self, inputs: InputGetter, object_count: int, *, only: Collection[str] | None = None
    ) -> Booleans:
        """Return a mask of the objects that are outside the table in any input, or in one that `only` names."""
        is_outside = np.zeros(object_count, bool)
        for name, (low, high) in self.ranges.covered.items():
            if only is None or normalise_input_name(name) in only:
                values = self._read_input(inputs, name)
                is_outside |= (values < low) | (values >= high)
        return is_outside

    def _prepare_input(self, inputs: InputGetter, name: str, input_type: str) -> Floats:
        """Return an input's values in correctionlib's type, moved inside the bins where that is needed."""
        values = self._read_input(inputs, name)
        if name in self.ranges.clipped:
            low, high = self.ranges.clipped[name]
            if input_type == "int":
                values = np.clip(values, np.ceil(low), np.ceil(high) - 1)
            else:
                values = np.clip(values, math.nextafter(low, high), math.nextafter(high, low))
        if input_type == "int":
            return values.astype(np.int64)
        for safe_value, edge in self.ranges.rounding_zones.get(name, ()):
            values[(values > min(safe_value, edge)) & (values < max(safe_value, edge))] = safe_value
        return values

    def bind_inputs(self, inputs: InputGetter) -> Callable[..., Floats]:
        """Read the numeric inputs once, and return a function `evaluate(key, rows)` of them.

        `key` is a variation key, by default the nominal one. `rows` selects the objects, by default all of them.
        """
        numeric_inputs = {
            name: self._prepare_input(inputs, name, input_type)
            for name, input_type in self.inputs
            if input_type != "string"
        }
        nominal_key = self.spec.keys[0] if self.spec.keys else ""

        def evaluate(key: str | None = None, rows: Integers | slice = slice(None)) -> Floats:
            arguments = [
                numeric_inputs[name][rows] if name in numeric_inputs else self.spec.fixed.get(name, key or nominal_key)
                for name, _ in self.inputs
            ]
            if any(isinstance(argument, np.ndarray) and len(argument) == 0 for argument in arguments):
                return np.ones(0)
            try:
                return _get_evaluator(self.compressed_json, self.spec.name).evaluate(*arguments)
            except (RuntimeError, ValueError, IndexError) as error:
                raise UserError(
                    f"{_describe_correction(self.spec)} failed: {error}. Check its keys and inputs."
                ) from error

        return evaluate

    def __call__(self, inputs: InputGetter, key: str | None = None) -> Floats:
        """Return each object's value for the variation `key`, by default the nominal one."""
        return self.bind_inputs(inputs)(key)
