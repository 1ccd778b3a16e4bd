"""Convert the dataset lists of other frameworks to coffea's fileset format."""

from collections.abc import Iterator, Mapping
from typing import Any

from configs.errors import UserError

# From other frameworks' metadata keys to those of `Metadata`, which take precedence where both are given.
_SYNONYMS = {
    "sample": "process",
    "mc_campaign": "year",
    "genEventSumw": "sum_of_weights",
    "nSumOfWeights": "sum_of_weights",
    "sum_genweights": "sum_of_weights",
    "kFactor": "kfactor",
    "k_factor": "kfactor",
    "k-factor": "kfactor",
    "isData": "isMC",
}
_NEGATED_BOOLEANS = {"true": False, "false": True}
# Lists often give collision data a placeholder value for these.
_SIMULATION_KEYS = ("xsec", "kfactor", "sum_of_weights")


def _is_topeft_sample(document: Mapping[str, Any]) -> bool:
    """Return whether `document` is in topeft's format: one sample, with its metadata beside its files."""
    return isinstance(document.get("files"), list) and any(key in document for key in ("xsec", "isData", "treeName"))


def _is_definition(entry: Any) -> bool:
    """Return whether `entry` is a PocketCoffea definition: one sample, with DAS names for each year or run period."""
    files = entry.get("files") if isinstance(entry, dict) else None
    return isinstance(files, list) and any(isinstance(item, dict) and "das_names" in item for item in files)


def _iter_definition(key: str, definition: Mapping[str, Any], origin: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the datasets of a PocketCoffea definition, under the names that `pocket-coffea build-datasets` gives."""
    for item in definition["files"]:
        if not (isinstance(item, dict) and "das_names" in item and isinstance(item.get("metadata"), dict)):
            raise UserError(f"{origin}: each item of 'files' needs 'das_names' and 'metadata', unlike {item!r:.60}")
        metadata = item["metadata"]
        name_parts = [key, metadata.get("part"), metadata.get("year")]
        if str(metadata.get("isMC")).strip().lower() == "false" and metadata.get("era"):
            name_parts.append(f"Era{metadata['era']}")
        names = item["das_names"] if isinstance(item["das_names"], list) else [item["das_names"]]
        # A private sample is given as its directory on an XRootD server.
        files = [
            f"{name.rstrip('/')}/*.root" if str(name).startswith("root://") and not name.endswith(".root") else name
            for name in names
        ]
        values = {"files": files, "metadata": {"sample": definition.get("sample", key)} | metadata}
        yield "_".join(str(part) for part in name_parts if part is not None), values


def translate_metadata(metadata: Any) -> Any:
    """Rename other frameworks' keys. A key is not renamed if its translation is present with a different value."""
    if not isinstance(metadata, dict):
        return metadata
    translated = dict(metadata)
    for synonym, name in _SYNONYMS.items():
        if synonym not in metadata:
            continue
        value = metadata[synonym]
        if synonym == "isData":
            value = _NEGATED_BOOLEANS.get(str(value).strip().lower(), value)
        translated.setdefault(name, value)
        if str(translated[name]).lower() == str(value).lower():
            del translated[synonym]
    if str(translated.get("isMC")).strip().lower() == "false":
        return {key: value for key, value in translated.items() if key not in _SIMULATION_KEYS}
    return translated


def _convert_entry(entry: Any) -> dict[str, Any]:
    """Return one dataset's entry as a mapping with `files` and translated `metadata`."""
    if not isinstance(entry, dict):
        entry = {"files": entry}
    # The Analysis Grand Challenge lists each process by systematic variation.
    if "files" not in entry and isinstance(entry.get("nominal"), dict):
        variations = [str(key) for key in entry if key not in ("nominal", "metadata")]
        metadata = {"metadata": entry["metadata"]} if "metadata" in entry else {}
        entry = metadata | entry["nominal"] | {"unused_variations": variations}
    files = entry.get("files")
    if isinstance(files, list):
        files = [file.get("path", file) if isinstance(file, dict) else file for file in files]
    return entry | {"files": files, "metadata": translate_metadata(entry.get("metadata") or {})}


def convert_to_fileset(document: Mapping[str, Any], *, default_name: str, origin: str) -> dict[str, dict[str, Any]]:
    """Convert a dataset list to coffea's fileset format.

    Args:
        document: The parsed dataset list.
        default_name: The dataset's name, if the document is a single sample without one.
        origin: The prefix of error messages.

    Raises:
        UserError: If a PocketCoffea definition is invalid.
    """
    if _is_topeft_sample(document):
        metadata = {key: value for key, value in document.items() if key not in ("files", "treeName")}
        entry = {"files": document["files"], "treename": document.get("treeName"), "metadata": metadata}
        document = {default_name: entry}
    fileset: dict[str, dict[str, Any]] = {}
    for key, entry in document.items():
        entry_origin = f"{origin}: dataset '{key}'"
        items = _iter_definition(str(key), entry, entry_origin) if _is_definition(entry) else [(str(key), entry)]
        for name, values in items:
            if name in fileset:
                raise UserError(f"{entry_origin} gives a second dataset '{name}'. Join the two, or give one a 'part'.")
            fileset[name] = _convert_entry(values)
    return fileset
