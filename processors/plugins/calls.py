"""Call one function of a plugin, and check what it returns."""

import inspect
from collections.abc import Mapping
from typing import Any

import awkward as ak
import numpy as np

from configs.errors import BadFileError, UserError
from configs.plugins import tracebacks
from configs.plugins.loading import PluginFunction
from processors.plugins.arguments import FunctionArguments
from reco.arrays import Booleans, Floats, Integers


class FunctionCall:
    """One call of `function` on the events of `arguments`. `columns` is its argument of that name."""

    def __init__(
        self, function: PluginFunction, arguments: FunctionArguments, columns: Mapping[str, Floats] | None = None
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._columns = columns or {}
        self._event_count = len(arguments.rows)

    def _get_argument(self, name: str) -> Any:
        if name == "columns":
            return ak.Array(dict(self._columns))
        value = getattr(self._arguments, name)
        # A new wrapper keeps an assignment, such as `events["x"] = ...`, from reaching the next function.
        return ak.Array(value) if isinstance(value, ak.Array) else value

    def _describe_call(self) -> str:
        declaration = self._function.declaration
        kind = declaration.kind.replace("_", " ")
        return f"plugin {kind} '{declaration.name}' on {self._arguments.view.metadata['filename']}"

    def _build_error(self, problem: str) -> UserError:
        """Return an error that says that the function returned `problem`, and where it is defined."""
        code = getattr(inspect.unwrap(self._function.function), "__code__", None)
        location = ""
        if code is not None:
            location = f"\n  {tracebacks.restore_paths(code.co_filename)}, line {code.co_firstlineno}"
        return UserError(f"{self._describe_call()} returned {problem}{location}")

    def _call_function(self) -> Any:
        values = {name: self._get_argument(name) for name in self._function.argument_names}
        try:
            # The results are checked, and those of events whose reconstruction failed are not used.
            with np.errstate(all="ignore"):
                return self._function.function(**values)
        except BadFileError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(f"{self._describe_call()}: {tracebacks.describe_exception(error)}") from error

    def _convert_result(self, result: Any, *, dimension_count: int) -> Any:
        """Return `result` as an awkward array that has `dimension_count` dimensions and an entry for each event."""
        expected = "one value for each event" if dimension_count == 1 else "a list with one value for each object"
        if not isinstance(result, ak.Array | np.ndarray | list) or getattr(result, "ndim", 1) == 0:
            advice = "Is `return` missing?" if result is None else "Is `axis=1` missing from a reduction?"
            raise self._build_error(f"{result!r:.60}, not an array with {expected}. {advice}")
        try:
            array = ak.Array(result)
        except (TypeError, ValueError) as error:
            raise self._build_error(f"values that are not numbers: {error!s:.100}.") from error
        if len(array) != self._event_count:
            problem = f"{len(array)} values for {self._event_count} events"
            raise self._build_error(
                f"{'an array of the wrong length' if self._arguments.is_blind else problem}. It must return {expected}."
            )
        if array.ndim != dimension_count or array.fields:
            array_type = f"N * {array.type.content}" if self._arguments.is_blind else array.type
            raise self._build_error(f"an array of type {array_type!s:.80}. It must return {expected}.")
        return array

    def _convert_values(self, array: Any) -> np.ma.MaskedArray[Any, Any]:
        """Return the flat `array` in numpy. This reads a branch that the function returned without using it."""
        try:
            return np.ma.asarray(ak.to_numpy(array))
        except BadFileError:
            raise
        except (UserError, TypeError, ValueError) as error:
            raise self._build_error(f"values that can't be used: {error!s:.400}.") from error

    def _convert_mask(self, array: Any) -> Booleans:
        values = self._convert_values(array)
        if np.ma.is_masked(values):
            entry_count = "some" if self._arguments.is_blind else np.ma.count_masked(values)
            raise self._build_error(f"None in {entry_count} entries. Use ak.fill_none.")
        if values.dtype != bool and len(values):
            raise self._build_error(f"values of type {values.dtype}. A cut must return booleans.")
        return np.asarray(values, bool)

    def _convert_numbers(self, result: Any, is_solved: Booleans, fill: float) -> Floats:
        """Return `result` in float64. It must be finite where `is_solved`, and is otherwise replaced by `fill`."""
        masked_values = self._convert_values(self._convert_result(result, dimension_count=1))
        if masked_values.dtype.kind not in "biuf":
            raise self._build_error(f"values of type {masked_values.dtype}, not real numbers.")
        values = np.ma.filled(masked_values.astype(np.float64), np.nan)
        is_finite = np.isfinite(values)
        invalid_indices = np.flatnonzero(is_solved & ~is_finite)
        if len(invalid_indices):
            event_number = self._arguments.view.get_scalar("event")[self._arguments.rows[invalid_indices[0]]]
            events = f"{len(invalid_indices)} of {self._event_count} events (the first is event {event_number})"
            raise self._build_error(
                f"non-finite values or None for {'some events' if self._arguments.is_blind else events}. "
                "Guard it with np.where or ak.fill_none, or put an event cut above it."
            )
        return np.where(is_finite, values, fill)

    def compute_object_mask(self, object_counts: Integers) -> Booleans:
        """Return whether each object passes an object cut. `object_counts` is the number of objects in each event."""
        result = self._call_function()
        if result is True:
            return np.ones(object_counts.sum(), bool)
        array = self._convert_result(result, dimension_count=2)
        if not np.array_equal(ak.to_numpy(ak.fill_none(ak.num(array), -1)), object_counts):
            collection = self._function.declaration.collection
            raise self._build_error(f"lists of the wrong length. They must match those of events.{collection}.")
        return self._convert_mask(ak.flatten(array))

    def compute_event_mask(self) -> Booleans:
        """Return whether each event passes an event cut."""
        # Many array operations fail without events, so no function is called on none.
        if not self._event_count or (result := self._call_function()) is True:
            return np.ones(self._event_count, bool)
        return self._convert_mask(self._convert_result(result, dimension_count=1))

    def compute_observable(self, is_solved: Booleans) -> Floats:
        """Return an observable's values."""
        if not self._event_count:
            return np.empty(0)
        return self._convert_numbers(self._call_function(), is_solved, np.nan)

    def compute_factors(self, is_solved: Booleans) -> Floats:
        """Return a weight's values with shape (variation, event): the nominal, then up and down if it has them."""
        has_variations = self._function.declaration.variations
        if not self._event_count:
            return np.empty((3 if has_variations else 1, 0))
        result = self._call_function()
        if has_variations and not (isinstance(result, tuple) and len(result) == 3):
            raise self._build_error("no tuple (nominal, up, down), which variations=True requires.")
        if not has_variations and isinstance(result, tuple):
            raise self._build_error("a tuple. For (nominal, up, down), declare it as @tthcp.weight(variations=True).")
        factors = []
        for factor in result if has_variations else (result,):
            # A numpy scalar is not accepted, since it is what a reduction without `axis=1` gives.
            values = np.full(self._event_count, factor) if type(factor) in (int, float) else factor
            factors.append(self._convert_numbers(values, is_solved, 1.0))
        return np.array(factors)
