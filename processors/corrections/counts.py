"""Count the objects that a correction doesn't cover, with the totals that the counts refer to."""

from collections import Counter
from collections.abc import Mapping

from configs.errors import UserError
from reco.arrays import Booleans

OUT_OF_RANGE = "outside its range"
ZERO_NOMINAL = "nominal weight is 0, factor 1"
# The denominator of `key` is stored under `key + _TOTAL_SUFFIX`, so that it is summed over chunks too.
_TOTAL_SUFFIX = " (total)"
_MAX_OUT_OF_RANGE_FRACTION = 0.5
_MIN_OBJECT_COUNT = 20


def record_count(diagnostic_counts: Counter[str], key: str, is_affected: Booleans) -> None:
    """Add the number of true entries of `is_affected` to the count `key`, and its length to that count's total."""
    diagnostic_counts[key] += int(is_affected.sum())
    diagnostic_counts[key + _TOTAL_SUFFIX] += len(is_affected)


def check_coverage(dataset_name: str, diagnostic_counts: Mapping[str, int]) -> None:
    """Raise UserError if most objects of a whole dataset are out of a correction's range.

    The message gives a percentage and no counts, since the dataset may be blind.
    """
    for key, count in diagnostic_counts.items():
        total = diagnostic_counts.get(key + _TOTAL_SUFFIX, 0)
        if OUT_OF_RANGE in key and total >= _MIN_OBJECT_COUNT and count > _MAX_OUT_OF_RANGE_FRACTION * total:
            correction, _, condition = key.partition(": ")
            raise UserError(
                f"dataset '{dataset_name}': {count / total:.0%} of the objects looked up in correction '{correction}' "
                f"are {condition}. Check that the table is for this era, selection and these units, or turn it off. "
                "If the edge bins of a factor are meant to apply, use clip() in its inputs."
            )


def summarize_counts(
    dataset_name: str, diagnostic_counts: Mapping[str, int], *, is_blind: bool
) -> dict[str, dict[str, int]]:
    """Check a dataset's counts, and return the summary's `counts` and `count_totals`. Blind data has no totals."""
    check_coverage(dataset_name, diagnostic_counts)
    counts = {key: count for key, count in sorted(diagnostic_counts.items()) if not key.endswith(_TOTAL_SUFFIX)}
    totals = {key: diagnostic_counts[key + _TOTAL_SUFFIX] for key in counts if key + _TOTAL_SUFFIX in diagnostic_counts}
    return {"counts": counts, "count_totals": {} if is_blind else totals}
