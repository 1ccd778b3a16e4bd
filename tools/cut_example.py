"""Cut the bundled example from the full samples: python -m tools.cut_example dilepton.json diphoton.json"""

import json
import sys
from pathlib import Path

import numpy as np
import uproot

from configs import EXAMPLE_DIRECTORY
from tools import nanoaod

EVENT_COUNTS = {"tth_bb": 9000, "ttbb": 8000, "ttjj": 12000, "tth_aa": 6000, "ttaa": 4000}


def sample_events(paths, event_count, *, keep_truth):
    """Draw `event_count` events. The Runs totals scale with the kept weight, so the cross section stays exact."""
    branches, run_totals = nanoaod.read_branches(paths)
    weights = np.asarray(branches["genWeight"], np.float64)
    rows = np.sort(np.random.default_rng(0).choice(len(weights), event_count, replace=False))
    totals = {
        "genEventCount": round(run_totals["genEventCount"] * event_count / len(weights)),
        "genEventSumw": run_totals["genEventSumw"] * weights[rows].sum() / weights.sum(),
        "genEventSumw2": run_totals["genEventSumw2"] * (weights[rows] ** 2).sum() / (weights**2).sum(),
    }
    if not keep_truth:
        branches = {name: values for name, values in branches.items() if not name.startswith("GenPart_")}
    return nanoaod.take_events(branches, rows), totals


def main(dataset_lists):
    for list_path in map(Path, dataset_lists):
        datasets = json.loads(list_path.read_text())
        for name, dataset in datasets.items():
            paths = [list_path.parent / file for file in dataset["files"]]
            branches, totals = sample_events(paths, EVENT_COUNTS[name], keep_truth="cp" in dataset["metadata"])
            nanoaod.write_file(EXAMPLE_DIRECTORY / f"{name}.root", branches, totals, uproot.ZSTD(19))
            dataset["files"] = {f"{name}.root": "Events"}
            dataset["metadata"]["year"] = "example"
        (EXAMPLE_DIRECTORY / list_path.name).write_text(json.dumps(datasets, indent=2) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
