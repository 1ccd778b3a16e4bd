"""The sources of the jet energy scale (JES) uncertainty: the total, a user's list, or CMS's 11 regrouped sources."""

from collections.abc import Mapping

from configs.eras.jets import JetEnergySettings
from configs.errors import UserError

# The individual sources of each regrouped one. `{period}` marks those that are uncorrelated between periods.
_COMPONENTS = {
    "Absolute": (
        "AbsoluteMPFBias",
        "AbsoluteScale",
        "Fragmentation",
        "PileUpDataMC",
        "PileUpPtRef",
        "RelativeFSR",
        "SinglePionECAL",
        "SinglePionHCAL",
    ),
    "Absolute_{period}": ("AbsoluteStat", "RelativeStatFSR", "TimePtEta"),
    "BBEC1": ("PileUpPtBB", "PileUpPtEC1", "RelativePtBB"),
    "BBEC1_{period}": ("RelativeJEREC1", "RelativePtEC1", "RelativeStatEC"),
    "EC2": ("PileUpPtEC2",),
    "EC2_{period}": ("RelativeJEREC2", "RelativePtEC2"),
    "FlavorQCD": ("FlavorQCD",),
    "HF": ("PileUpPtHF", "RelativeJERHF", "RelativePtHF"),
    "HF_{period}": ("RelativeStatHF",),
    "RelativeBal": ("RelativeBal",),
    "RelativeSample_{period}": ("RelativeSample",),
}
_TOTAL = "_Total_"


def _list_regrouped(spec: JetEnergySettings) -> Mapping[str, tuple[str, ...]]:
    """Return the components of each regrouped source by its name, unless `spec.sources` takes precedence."""
    if spec.sources or spec.regrouped is None:
        return {}
    return {name.format(period=spec.regrouped): components for name, components in _COMPONENTS.items()}


def list_jes_sources(spec: JetEnergySettings, era_name: str, *, is_split: bool) -> dict[str, str]:
    """Return the uncertainty correction of each JES source: `jes` for the total, or `jes_NAME` for each component.

    Raises:
        UserError: If `is_split` is set, and the era has a total uncertainty but no sources.
    """
    if not is_split:
        return {"jes": spec.uncertainty} if spec.uncertainty else {}
    if spec.sources or not spec.uncertainty:
        return {f"jes_{name}": correction for name, correction in spec.sources.items()}
    if spec.regrouped is None or _TOTAL not in spec.uncertainty:
        raise UserError(
            f"systematics.split_jes is true, but eras.{era_name}.jet_energy.sources is empty. "
            "List the name and the correction of each source there, or set systematics.split_jes=false."
        )
    return {f"jes_{name}": spec.uncertainty.replace(_TOTAL, f"_Regrouped_{name}_") for name in _list_regrouped(spec)}


def list_component_names(spec: JetEnergySettings, source: str) -> list[str]:
    """Return the corrections that add up in quadrature to `source`, such as `jes_HF`, if it is a regrouped one."""
    components = _list_regrouped(spec).get(source.removeprefix("jes_"), ())
    return [spec.uncertainty.replace(_TOTAL, f"_{name}_") for name in components] if spec.uncertainty else []
