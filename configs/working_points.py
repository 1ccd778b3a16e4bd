"""The names of the working points of the b taggers and of the objects' identification."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from configs.documents import suggest_name

DEFAULT_ID = "tight"
# In ascending order of the threshold, each with its abbreviation in CMS's correction files.
B_TAG_ABBREVIATIONS = {"loose": "l", "medium": "m", "tight": "t", "extra_tight": "xt", "extra_extra_tight": "xxt"}
# By the value of `cutBased`.
ELECTRON_LEVELS = ("none", "veto", "loose", "medium", "tight")
PHOTON_LEVELS = ("none", "loose", "medium", "tight")
_TAU_LEVELS = ("none", "vvvloose", "vvloose", "vloose", "loose", "medium", "tight", "vtight", "vvtight")
_JET_ID_BITS = {"none": 0, "tight": 2, "tight_lepton_veto": 6}
_MVA_POINTS = {name: name for name in ("wp90", "wp80")}
# By field and working point, the flags that stand in for the default branch. Their names vary between versions.
ID_BRANCHES: dict[str, dict[str, tuple[str, ...]]] = {
    "Electron_id": {
        f"wp{efficiency}": (f"Electron_mvaIso_WP{efficiency}", f"Electron_mvaFall17V2Iso_WP{efficiency}")
        for efficiency in (80, 90)
    },
    "Photon_id": {f"wp{efficiency}": (f"Photon_mvaID_WP{efficiency}",) for efficiency in (80, 90)},
    "Muon_id": {name: (f"Muon_{name}Id",) for name in ("loose", "medium")},
}


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _resolve_name(values_by_name: Mapping[str, Any], value: Any) -> Any:
    """Return the value of the working point `value`, which may be written in any letter case, or be that value."""
    for name, named_value in values_by_name.items():
        if _normalise_name(str(value)) in (_normalise_name(name), str(named_value)):
            return named_value
    raise ValueError(f"unknown working point '{value!s:.40}'; {suggest_name(str(value), values_by_name)}")


def _resolve_levels(levels: tuple[str, ...], **others: str) -> BeforeValidator:
    return BeforeValidator(partial(_resolve_name, {name: level for level, name in enumerate(levels)} | others))


def _resolve_jet_id(value: Any) -> Any:
    return int(value) if str(value).strip() in list("01234567") else _resolve_name(_JET_ID_BITS, value)


def _resolve_b_tag(value: Any) -> Any:
    try:
        threshold = float(value)
    except ValueError, TypeError:
        abbreviations = {abbreviation: name for name, abbreviation in B_TAG_ABBREVIATIONS.items()}
        return _resolve_name({name: name for name in B_TAG_ABBREVIATIONS} | abbreviations, value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"a threshold on the b-tag score is between 0 and 1, not {value}")
    return threshold


BTagName = Literal["loose", "medium", "tight", "extra_tight", "extra_extra_tight"]
BTagPoint = Annotated[float | BTagName, BeforeValidator(_resolve_b_tag)]
ElectronId = Annotated[int | Literal["wp90", "wp80"], _resolve_levels(ELECTRON_LEVELS, **_MVA_POINTS)]
PhotonId = Annotated[int | Literal["wp90", "wp80"], _resolve_levels(PHOTON_LEVELS, **_MVA_POINTS)]
TauId = Annotated[int, _resolve_levels(_TAU_LEVELS)]
JetId = Annotated[int, BeforeValidator(_resolve_jet_id)]


def get_min_id(working_point: int | str) -> int:
    """Return the lowest value of an object's `id` field that passes: a level, or 1 where the field is a flag."""
    return working_point if isinstance(working_point, int) else 1
