"""The reduction of a Delphes file to the reconstructed objects and the hard process, with Delphes' branch names."""

from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from simulation.mistags import oversample_mistags

_LEPTON_FIELDS = ("PT", "Eta", "Phi", "Charge", "IsolationVar")
_FIELDS_BY_COLLECTION = {
    "Event": ("Number", "Weight", "ID1", "ID2", "X1", "X2", "Scale"),
    "Electron": _LEPTON_FIELDS,
    "Muon": _LEPTON_FIELDS,
    "Photon": ("PT", "Eta", "Phi", "IsolationVar"),
    "Jet": ("PT", "Eta", "Phi", "Mass", "Charge", "Flavor", "BTag", "TauTag"),
    "MissingET": ("MET", "Eta", "Phi"),
    "Particle": ("PID", "Status", "M1", "PT", "Eta", "Phi", "Mass"),
}
_CHUNK_SIZE = 1000


def _select_hard_process(particles: ak.Array) -> ak.Array:
    """Keep Pythia's hardest subprocess, and every top, W and Higgs boson with its daughters.

    The mother index `M1` is renumbered. It is −1 if the mother is dropped.
    """
    is_resonance = (abs(particles.PID) == 6) | (abs(particles.PID) == 24) | (particles.PID == 25)
    is_daughter = (particles.M1 >= 0) & is_resonance[particles.M1]
    in_hardest_subprocess = (particles.Status > 20) & (particles.Status < 30)
    mask = in_hardest_subprocess | is_resonance | is_daughter
    flat_indices = ak.unflatten(np.cumsum(ak.to_numpy(ak.flatten(mask))), ak.num(mask)) - mask
    new_indices = ak.where(mask, flat_indices - ak.fill_none(ak.firsts(flat_indices), 0), -1)
    old_mothers = particles.M1[mask]
    new_mothers = ak.where(old_mothers < 0, -1, new_indices[old_mothers])
    return ak.with_field(particles[mask], ak.values_astype(new_mothers, np.int32), "M1")


def _read_chunk(tree: uproot.TTree, entry_start: int) -> dict[str, ak.Array]:
    """Return the slimmed collections of one chunk of events, without the fields that `tree` lacks."""
    available_branches = set(tree.keys(full_paths=False))
    collections = {}
    for name, fields in _FIELDS_BY_COLLECTION.items():
        branches = {field: f"{name}.{field}" for field in fields if f"{name}.{field}" in available_branches}
        if not branches:
            continue
        arrays = tree.arrays(
            filter_name=list(branches.values()), entry_start=entry_start, entry_stop=entry_start + _CHUNK_SIZE
        )
        objects = ak.zip({field: arrays[branch] for field, branch in branches.items()})
        collections[name] = _select_hard_process(objects) if name == "Particle" else objects
    return collections


def write_slim_file(
    source: Path, destination: Path, *, first_event_number: int, mistag_rate: float | None = None, seed: int = 0
) -> None:
    """Write a slimmed copy of the Delphes file `source`.

    Args:
        source: The file that Delphes wrote.
        destination: The file to create.
        first_event_number: The offset that is added to the event numbers.
        mistag_rate: The detector's constant mistag rate. Unless it is None, mistags are oversampled.
        seed: The seed of the oversampling.
    """
    with uproot.open(source, array_cache=None) as input_file:
        tree = input_file["Delphes"]
        chunks = [_read_chunk(tree, start) for start in range(0, tree.num_entries, _CHUNK_SIZE)]
    collections = {name: ak.to_packed(ak.concatenate([chunk[name] for chunk in chunks])) for name in chunks[0]}
    collections["Event"]["Number"] = collections["Event"].Number + first_event_number
    if mistag_rate is not None:
        tags, weight_factors = oversample_mistags(collections["Jet"], mistag_rate, seed=seed)
        collections["Jet"]["BTag"] = tags
        collections["Event"]["Weight"] = collections["Event"].Weight * weight_factors
    with uproot.recreate(destination, compression=uproot.ZLIB(4)) as output_file:
        output_tree = output_file.mktree(
            "Delphes",
            {name: objects.type.content for name, objects in collections.items()},
            counter_name=lambda name: f"{name}_size",
            field_name=lambda name, field: f"{name}.{field}",
        )
        output_tree.extend(collections)
