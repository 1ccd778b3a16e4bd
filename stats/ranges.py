"""Confidence sets as lists of disjoint ranges."""

from collections.abc import Iterable, Sequence

type Ranges = list[tuple[float, float]]


def merge_ranges(ranges: Iterable[tuple[float, float]]) -> Ranges:
    """Return the union of `ranges` as disjoint ranges in ascending order."""
    merged: Ranges = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], high)
        else:
            merged.append((low, high))
    return merged


def format_ranges(ranges: Iterable[Sequence[float]]) -> str:
    """Return ranges of an angle as text, such as "[−90.0°, −44.0°] ∪ [44.0°, 90.0°]"."""
    return " ∪ ".join(f"[{low:.1f}°, {high:.1f}°]" for low, high in ranges).replace("-", "−")
