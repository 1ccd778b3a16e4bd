"""What a skim, or a dask-awkward graph, must know of the plugins before any of their functions is called."""

import ast
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from configs.plugins import loading, sources
from configs.settings import Settings

# The collections that the arguments other than `events` give.
_SELECTED_COLLECTIONS = {"Jet", "Electron", "Muon", "Photon"}
# The members that the schema and the vector behaviours read without their names being in the plugin's source.
_IMPLICIT_MEMBERS = {"pt", "eta", "phi", "mass", "charge", "x", "y", "z", "PT", "Eta", "Phi", "Mass", "MET"}
# By attribute of coffea's behaviours, the patterns of the branches that it reads.
_GENERATOR_BRANCHES = ("GenPart_*",)
_IMPLIED_BRANCHES = {
    "matched_gen": ("*_genPartIdx", "Jet_genJetIdx", "GenJet_*", *_GENERATOR_BRANCHES),
    "matched_jet": ("*_jetIdx",),
    "matched_photon": ("Electron_photonIdx",),
    "matched_electron": ("Photon_electronIdx",),
    "matched_electrons": ("Jet_electronIdx?",),
    "matched_muons": ("Jet_muonIdx?",),
    "matched_fsrPhoton": ("Muon_fsrPhotonIdx", "FsrPhoton_*"),
    **dict.fromkeys(("isLoose", "isMedium", "isTight", "isTightLeptonVeto"), ("Jet_jetId", "*_cutBased")),
    **dict.fromkeys(
        ("hasFlags", "parent", "children", "distinctParent", "distinctChildren", "distinctChildrenDeep"),
        _GENERATOR_BRANCHES,
    ),
}


def _collect_names(plugin: loading.LoadedPlugin) -> set[str]:
    """Return the attribute names and the strings in the plugin's modules. A formatted string is a pattern."""
    names = set()
    for path, content in plugin.source.contents.items():
        if path.suffix == ".py" or path == plugin.source.path:
            nodes = sources.parse_module(content)
            names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
            names |= {text for text in sources.iter_strings(nodes) if re.fullmatch(r"[\w.*]*[A-Za-z][\w.*]*", text)}
    return names


def list_plugin_branches(settings: Settings, available: Collection[str]) -> set[str]:
    """Return those of the `available` branches that the plugins' functions may read, judging by their source.

    Raises:
        UserError: A plugin is not loaded.
    """
    names: set[str] = set()
    for name, plugin in settings.plugins.items():
        if any(function.applies_to(settings.channel) for function in plugin.functions):
            names |= _collect_names(loading.require_plugin(name, plugin, "choosing the branches to keep"))
    if not names:
        return set()
    patterns = [name for name in names if "*" in name]
    branch_patterns = [pattern for name in names for pattern in _IMPLIED_BRANCHES.get(name, ())]

    def is_named(text: str) -> bool:
        return text in names or any(fnmatchcase(text, pattern) for pattern in patterns)

    def is_read(branch: str) -> bool:
        collection, _, member = branch.partition("." if "." in branch else "_")
        if is_named(branch) or any(fnmatchcase(branch, pattern) for pattern in branch_patterns):
            return True
        is_collection_used = collection in _SELECTED_COLLECTIONS or is_named(collection)
        return is_collection_used and (member in _IMPLICIT_MEMBERS or is_named(member))

    return set(filter(is_read, available))
