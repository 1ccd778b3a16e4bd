"""Write stand-ins for the simulation and the collision data of four CMS eras, for a test and a benchmark."""

import json
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

from configs.eras import load_era_presets
from processors.samples.sample import FEMTOBARNS_PER_PICOBARN
from tools import nanoaod


class DataPeriod(NamedTuple):
    """The run period and the run number that an era's pseudo-data are given."""

    name: str
    run: int


PERIODS = {
    "2017": DataPeriod("F", 305500),
    "2018": DataPeriod("D", 322000),
    "2022EE": DataPeriod("F", 360500),
    "2023": DataPeriod("Cv4", 368000),
}
# The cross sections of the inputs are for 13.6 TeV. This factor for 13 TeV is only illustrative.
_LOWER_ENERGY_FACTOR = 0.9
_GENERATOR_PREFIXES = ("gen", "Gen", "LHE", "PSWeight", "Pileup_", "L1PreFiring", "Jet_hadronFlavour", "Jet_genJetIdx")


def _draw_collision_events(samples, luminosity, rng):
    """Return unweighted events, as many as `luminosity` gives of each (branches, totals, metadata) in `samples`."""
    parts = []
    for branches, totals, metadata in samples:
        scale = metadata["xsec"] * FEMTOBARNS_PER_PICOBARN * luminosity / totals["genEventSumw"]
        counts = rng.poisson(np.maximum(scale * ak.to_numpy(branches["genWeight"]), 0))
        parts.append(nanoaod.take_events(branches, np.repeat(np.arange(len(counts)), counts)))
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: ak.concatenate([part[name] for part in parts]) for name in names}


def _write_collision_data(directory, era_name, era, branches, seed):
    """Write each primary dataset with the events that fired its triggers, and return the dataset list's entries."""
    period = PERIODS[era_name]
    event_count = len(branches["event"])
    branches = {
        name: values
        for name, values in nanoaod.add_cms_branches(branches, seed).items()
        if not name.startswith(_GENERATOR_PREFIXES)
    }
    branches |= {
        "run": np.full(event_count, period.run, np.uint32),
        "luminosityBlock": np.ones(event_count, np.uint32),
        "event": np.arange(1, event_count + 1, dtype=np.uint64),
    }
    datasets = {}
    for stream_name, stream in era.streams.items():
        has_fired = np.any([branches[path] for path in stream.triggers], axis=0)
        name = f"{stream_name}_{era_name}"
        path = nanoaod.write_file(directory / f"{name}.root", nanoaod.take_events(branches, has_fired))
        metadata = {"isMC": False, "year": era_name, "era": period.name, "primaryDataset": stream_name}
        datasets[name] = {"files": [str(path)], "metadata": metadata}
    return datasets


def write_analysis(directory: Path, samples, pog_directory: Path) -> list[str]:
    """Write the inputs of an unblinded analysis of the eras `PERIODS`, with the JES split by source.

    Args:
        directory: Where to write.
        samples: By process, its branches, its Runs totals and its metadata. Each era gets other events of it.
        pog_directory: The directory of CMS's correction files.

    Returns:
        The command's arguments that name the dataset list and the config file.
    """
    rng = np.random.default_rng(0)
    datasets = {}
    era_settings = {}
    for index, (era_name, period) in enumerate(PERIODS.items()):
        era = load_era_presets()[era_name]
        era_samples = []
        for process, (all_branches, totals, metadata) in samples.items():
            rows = np.array_split(np.arange(len(all_branches["event"])), len(PERIODS))[index]
            branches = nanoaod.take_events(all_branches, rows)
            weight_fraction = ak.sum(branches["genWeight"]) / ak.sum(all_branches["genWeight"])
            era_totals = {"genEventSumw": float(totals["genEventSumw"] * weight_fraction)}
            xsec = metadata["xsec"] * (_LOWER_ENERGY_FACTOR if era.energy == 13 else 1)
            era_metadata = metadata | {"process": process, "year": era_name, "xsec": xsec}
            name = f"{process}_{era_name}"
            path = nanoaod.write_file(directory / f"{name}.root", nanoaod.add_cms_branches(branches, index), era_totals)
            datasets[name] = {"files": [str(path)], "metadata": era_metadata}
            era_samples.append((branches, era_totals, era_metadata))
        events = _draw_collision_events(era_samples, era.luminosity, rng)
        datasets |= _write_collision_data(directory, era_name, era, events, seed=len(PERIODS) + index)
        certified_path = directory / f"certified_{era_name}.json"
        certified_path.write_text(json.dumps({str(period.run): [[1, 1]]}))
        era_settings[era_name] = {"certified": str(certified_path)}
    config = {
        "corrections": {"folder": str(pog_directory)},
        "systematics": {"split_jes": True},
        "unblind": True,
        "eras": era_settings,
    }
    (directory / "datasets.json").write_text(json.dumps(datasets))
    (directory / "config.json").write_text(json.dumps(config))
    return ["--datasets", str(directory / "datasets.json"), "--config", str(directory / "config.json")]
