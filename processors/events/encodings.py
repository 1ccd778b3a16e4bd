"""Decode ID branches, which hold a working point's level in some NanoAOD versions and a bitmask in others."""

import re
from collections.abc import Collection

import numpy as np

from configs.errors import UserError
from configs.metadata import IdEncoding
from reco.arrays import Floats

# A bitmask has a bit for each working point passed, and passing one implies passing the looser ones.
_BITMASK_VALUES = [2**level - 1 for level in range(9)]
_MAX_LEVEL = 8
# The only values that are valid in both encodings and have different meanings.
_AMBIGUOUS_VALUES = (3, 7)
_BRANCHES_FROM_V10 = ("Tau_idDeepTau2018v2p5VSjet", "Rho_fixedGridRhoFastjetAll", "Jet_btagPNetB", "PFMET_pt")
_BRANCHES_BEFORE_V10 = ("fixedGridRhoFastjetAll", "Tau_idMVAoldDM2017v2")


def decode_bitmask(offset: int, mask: Floats) -> Floats:
    """Return the level of the highest set bit. `offset` is the number of loosest working points that have no bit."""
    return np.where(mask > 0, np.frexp(mask)[1] + offset, 0)


def get_level_offset(branch: str) -> int:
    """Return the number of DeepTau's loosest working points that the tau ID `branch` lacks."""
    if "MVA" not in branch:
        return 0
    return 1 if "2017" in branch else 2


def infer_from_title(title: str) -> IdEncoding | None:
    """Return the encoding that a branch's `title` documents, if it documents one."""
    if re.search(r"bit ?(mask|map)", title, re.IGNORECASE):
        return "bitmask"
    return "level" if re.search(r"\b3 ?= ?\w", title) else None


def infer_from_name(branch: str) -> IdEncoding | None:
    """Return the encoding of a tau ID that has the same one in every NanoAOD version."""
    if branch.startswith("Tau_idMVA"):
        return "bitmask"
    return "level" if branch.startswith("Tau_idDeepTau2018") else None


def infer_from_values(values: Floats) -> IdEncoding | None:
    """Return the encoding that `values` prove, or None if they are valid in both."""
    positive = values[values > 0]
    if not np.isin(positive, _BITMASK_VALUES).all():
        return "level"
    return "bitmask" if (positive > _MAX_LEVEL).any() else None


def infer_from_version(available: Collection[str]) -> IdEncoding | None:
    """Return DeepTau's encoding in the NanoAOD version that has the branches `available`."""
    if any(name in available for name in _BRANCHES_BEFORE_V10):
        return "bitmask"
    return "level" if any(name in available for name in _BRANCHES_FROM_V10) else None


def decode_tau_id(file: str, branch: str, fallback: IdEncoding | None, values: Floats) -> Floats:
    """Return the levels of a tau ID whose encoding was not determined in advance.

    Raises:
        UserError: The levels depend on the encoding, and neither `values` nor `fallback` determines it.
    """
    encoding = infer_from_values(values) or fallback
    if encoding is None and np.isin(values, _AMBIGUOUS_VALUES).any():
        raise UserError(
            f"{file}: the values of branch {branch} are valid both as levels (NanoAOD v10 and later) and as a "
            "bitmask (earlier versions). Set tau_id_encoding to level or bitmask in the dataset's metadata."
        )
    return decode_bitmask(get_level_offset(branch), values) if encoding == "bitmask" else values
