"""Parse and plan dataset lists without running a stage."""

import awkward as ak
import numpy as np
import uproot

from configs.settings import Settings
from processors.samples import stitching
from workflow.inputs import datasets, plan, preprocess, reading

RUNS_METADATA = {"xsec": 0.08, "sum_of_weights": "runs"}


def parse_list(directory, document, overrides=None):
    return datasets.parse_lists([(directory / "list.json", document)], overrides)


def plan_list(directory, document, overrides=None) -> list[plan.DatasetPlan]:
    settings = Settings()
    dataset_list = stitching.resolve_dataset_metadata(parse_list(directory, document, overrides), settings)
    plan.check_list(dataset_list, settings)
    try:
        files_by_dataset = {
            dataset.name: [
                preprocess.read_file_metadata("dilepton", settings, (file, dataset.metadata)) for file in dataset.files
            ]
            for dataset in dataset_list
        }
    finally:
        reading.close_file()
    return plan.build_plans(dataset_list, files_by_dataset, settings)


def plan_files(directory, files, **metadata) -> plan.DatasetPlan:
    """Return the plan of one simulated dataset that consists of `files`."""
    return plan_list(directory, {"sample": {"files": files, "metadata": RUNS_METADATA | metadata}})[0]


def write_empty_file(path, weight_sum):
    """Write a file with a Runs tree, and an event tree without entries or physics branches."""
    with uproot.recreate(path) as file:
        file.mktree("Events", {"run": "uint32", "luminosityBlock": "uint32", "event": "uint64"})
        file.mktree("Runs", {"genEventCount": np.array([5]), "genEventSumw": np.array([weight_sum])})
    return str(path)


def group_collections(branches):
    """Return `branches` with each collection, such as `Jet_*`, zipped into one record array."""
    columns = {}
    collections = {}
    for name, values in branches.items():
        prefix, _, field = name.partition("_")
        if field:
            collections.setdefault(prefix, {})[field] = values
        else:
            columns[name] = ak.to_packed(values)
    return columns | {prefix: ak.to_packed(ak.zip(fields)) for prefix, fields in collections.items()}
