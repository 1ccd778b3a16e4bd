"""Run a function on each partition of a dask-awkward array, reading only the columns that it needs."""

from collections.abc import Callable, Collection
from typing import Any

import awkward as ak
import dask_awkward

from processors.events.branches import FieldPath


class _PartitionFunction:
    """Calls `function`, which computes with numpy and so cannot be traced, and declares its columns when traced."""

    def __init__(self, function: Callable[..., Any], paths: Collection[FieldPath]) -> None:
        self._function = function
        self._paths = paths

    def __call__(self, partition: Any, *arguments: Any) -> Any:
        if ak.backend(partition) != "typetracer":
            return self._function(partition, *arguments)
        for path in self._paths:
            ak.typetracer.touch_data(partition[path])
        return _build_empty_meta()


def _build_empty_meta() -> Any:
    return ak.Array(ak.Array([]).layout.to_typetracer(forget_length=True))


def map_projected_partitions(
    function: Callable[..., Any], events: Any, *arguments: Any, paths: Collection[FieldPath]
) -> list[Any]:
    """Call `function(partition, *arguments)` on each partition of `events`, as a layer of its task graph.

    dask-awkward's column projection restricts the reading to `paths`, and to the columns that the earlier layers use.

    Args:
        function: Returns any object. The partition's other columns are placeholders, which raise when accessed.
        events: A dask-awkward record array.
        *arguments: Further arguments, which may be `Delayed` or a `BlockIndex`.
        paths: The fields of `events` that `function` accesses.

    Returns:
        A `Delayed` result for each partition.
    """
    results = dask_awkward.map_partitions(
        _PartitionFunction(function, paths), events, *arguments, meta=_build_empty_meta(), label="process"
    )
    return results.to_delayed(optimize_graph=True)
