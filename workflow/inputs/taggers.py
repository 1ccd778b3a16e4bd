"""Find out which of a file's b-tagger branches hold valid scores."""

import re
from collections.abc import Collection
from typing import Any

from configs.errors import UserError
from processors.events import formats
from workflow.inputs import reading

_CHECKED_EVENT_COUNT = 1000
_B_TAGGER_BRANCH = re.compile(r"Jet_btag(\w+B|CSVV2|CMVA)|\w+\.BTag")
# Branches with these suffixes match the pattern, but tag other flavours against b jets.
_OTHER_FLAVOUR_SUFFIXES = ("CvB", "CvNotB", "SvCB")


def _validate_scores(tree: Any, branches: Collection[str], delphes_bit: int) -> dict[str, bool]:
    """Return whether each of `branches` holds valid scores. `delphes_bit` selects the tag in a Delphes bitmask."""
    validity = {}
    for branch in sorted(branches):
        scores = formats.decode_b_tag(
            branch, delphes_bit, reading.read_flat_values(tree, branch, 0, _CHECKED_EVENT_COUNT)
        )
        validity[branch] = formats.has_valid_scores(scores)
    return validity


def validate_taggers(tree: Any, branch_names: Collection[str], delphes_bit: int) -> dict[str, bool]:
    """Return whether each b-tagger branch of `tree` holds valid scores in its first events."""
    branches = [
        name for name in branch_names if _B_TAGGER_BRANCH.fullmatch(name) and not name.endswith(_OTHER_FLAVOUR_SUFFIXES)
    ]
    return _validate_scores(tree, branches, delphes_bit)


def check_tagger(tree: Any, branch_names: Collection[str], *, branch: str, location: str, delphes_bit: int) -> None:
    """Raise UserError unless `branch` holds valid scores. Otherwise no event would be selected, without any warning."""
    is_present = branch in branch_names
    if is_present and _validate_scores(tree, [branch], delphes_bit)[branch]:
        return
    problem = f"its b tagger {branch} is dead" if is_present else f"it has no branch {branch}"
    if is_present and branch.endswith(".BTag"):
        raise UserError(
            f"{location}: {problem}: bit {delphes_bit} is never set in the first {_CHECKED_EVENT_COUNT:,} events. "
            "Choose another bit with delphes.b_tag_bit, or another collection with delphes.jets."
        )
    alternatives = [name for name, is_valid in validate_taggers(tree, branch_names, delphes_bit).items() if is_valid]
    if not alternatives:
        raise UserError(f"{location}: {problem}, and no other b tagger has valid scores in it. Use another file.")
    raise UserError(
        f"{location}: {problem}. These work: {', '.join(alternatives)}. Choose one with eras.<era>.tagger, or with "
        f"--set branches.Jet_btag={alternatives[0]} and its threshold as the channel's selection.b_tag, "
        "with b_tagging in corrections.off."
    )
