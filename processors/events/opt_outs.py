"""The settings with which an analysis runs without a field that an input file lacks."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class OptOut(NamedTuple):
    """The entries of `corrections.off`, and the `--set` assignments, that together make a field unnecessary."""

    corrections: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()


# By field, what the error message offers if a file lacks it: an opt-out, a sentence of advice, or None for neither.
type RequiredFields = dict[str, OptOut | str | None]


def merge_opt_outs(opt_outs: Sequence[OptOut]) -> OptOut:
    """Return the union of `opt_outs`."""
    return OptOut(
        tuple(dict.fromkeys(name for opt_out in opt_outs for name in opt_out.corrections)),
        tuple(dict.fromkeys(assignment for opt_out in opt_outs for assignment in opt_out.assignments)),
    )


def merge_required_fields(requirements: Iterable[Mapping[str, OptOut | str | None]]) -> RequiredFields:
    """Return the fields of all `requirements`. A field that several of them need takes the union of their opt-outs."""
    merged: RequiredFields = {}
    for requirement in requirements:
        for field, remedy in requirement.items():
            if field not in merged:
                merged[field] = remedy
            elif isinstance(previous := merged[field], OptOut):
                merged[field] = merge_opt_outs([previous, remedy]) if isinstance(remedy, OptOut) else remedy
    return merged


def format_set_option(opt_out: OptOut, disabled_corrections: Sequence[str]) -> str:
    """Return the `--set` option for `opt_out`, quoted for a shell. It keeps `disabled_corrections` off."""
    assignments = list(opt_out.assignments)
    if opt_out.corrections:
        assignments.append(f"corrections.off=[{','.join([*disabled_corrections, *opt_out.corrections])}]")
    return shlex.join(["--set", *assignments])
