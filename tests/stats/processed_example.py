"""A small processed analysis with shifted jets and a control region, for tests that build a model from tables."""

import json
from pathlib import Path

import configs.settings
from configs.settings import Settings
from tests import support
from tools import nanoaod
from tthcp.storage.event_store import EventStore
from workflow import api, cli

_AXES = [
    {"observable": "pt_higgs", "quantiles": [0.6]},
    {"observable": "delta_phi_ll_tt", "quantiles": [0.5]},
    {"observable": "m_higgs", "quantiles": [0.25, 0.5, 0.75]},
]
_REGION = {"b_jets": [4, 9], "met": [0, 30], "axes": [{"observable": "ht_b", "quantiles": [0.5]}]}
REGION_ASSIGNMENT = f"dilepton.regions.soft={json.dumps(_REGION)}"
_ASSIGNMENTS = [
    "dilepton.models=[]",
    f"dilepton.fit.axes={json.dumps(_AXES)}",
    REGION_ASSIGNMENT,
    "dilepton.fit.asymmetries=[]",
    "statistics.luminosities=[]",
]


def process_example(example, directory: Path) -> Path:
    """Process 3,000 events each of the example's signal and tt̄bb̄, and return the output directory."""
    datasets = {}
    for name, metadata in (("tth_bb", support.SIGNAL), ("ttbb", support.BACKGROUND)):
        branches = nanoaod.add_cms_branches(nanoaod.take_events(example[name][0], slice(3000)))
        totals = {"genEventSumw": float(sum(branches["genWeight"])) * 7}
        file = nanoaod.write_file(directory / f"{name}.root", branches, totals)
        datasets[name] = {"files": [file], "metadata": metadata | {"year": "example"}}
    output = directory / "output"
    arguments = [
        "--datasets",
        support.write_dataset_list(directory, datasets),
        "--output",
        output,
        "--set",
        *_ASSIGNMENTS,
    ]
    assert cli.main(["process", "--executor", "iterative", *map(str, arguments)]) == 0
    return output


def load_settings(*assignments: str) -> Settings:
    """Return the settings of `process_example`, with further `--set` assignments."""
    return configs.settings.load(None, [*_ASSIGNMENTS, *assignments])


def open_store(output: Path) -> EventStore:
    return api.open_event_store(output, "dilepton")
