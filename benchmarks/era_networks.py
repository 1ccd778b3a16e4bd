"""Compare networks that are trained on two eras with different taggers with networks trained on one era.

Half of each dilepton sample becomes an era whose b-tag score is the cube of the original. The reference has the same
events, all with the original score. Run it as `python -m benchmarks.era_networks`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import tthcp
from benchmarks import inputs
from inference import evaluation, metrics
from tools import nanoaod

HALVES = ("first", "second")
ASSIGNMENTS = (
    "eras.cubed.taggers.DeepJet={branch: Jet_btagDeepFlavB, threshold: 0.125, working_points: [0.125, 0.343, 0.512]}",
    "dilepton.models=[mlp, optimal]",
    "networks.optimal={epochs: 6, members: 1, optimiser: muon, schedule: linear, learning_rate: 0.015}",
    "training={folds: 2, processes: 1, device: cpu}",
)


def write_dataset_lists(directory):
    """Write the list with one era and that with two, and return their paths."""
    lists = {"one era": {}, "two eras": {}}
    for name, entry in json.loads((inputs.SAMPLES / "dilepton.json").read_text()).items():
        paths = [inputs.SAMPLES / path for path in entry["files"]]
        branches, runs = nanoaod.read_branches(paths[2:])
        branches["Jet_btagDeepFlavB"] = branches["Jet_btagDeepFlavB"] ** 3
        cubed_path = nanoaod.write_file(directory / f"{name}.root", branches, runs)
        for label, half, files, era in (
            ("one era", "first", paths[:2], "samples"),
            ("one era", "second", paths[2:], "samples"),
            ("two eras", "first", paths[:2], "samples"),
            ("two eras", "second", [cubed_path], "cubed"),
        ):
            metadata = entry["metadata"] | {"year": era, "xsec": entry["metadata"]["xsec"] / 2}
            lists[label][f"{name}_{half}"] = {"files": list(map(str, files)), "metadata": metadata}
    for label, datasets in lists.items():
        (directory / f"{label}.json").write_text(json.dumps(datasets))
    return {label: directory / f"{label}.json" for label in lists}


def read_column(store, dataset, name):
    return np.concatenate([batch[name] for batch in store.iter_batches(dataset, [name])])


def compute_auc(model, store, half):
    """Return the AUC, and its error, on one half's events. Each is scored by networks that were not trained on it."""
    classes = []
    for names in ([f"tth_bb_{half}"], [f"ttbb_{half}", f"ttjj_{half}"]):
        scores = [evaluation.compute_signal_score(model, tthcp.score_events(model, store, name)) for name in names]
        classes += [np.concatenate(scores), np.concatenate([read_column(store, name, "weight") for name in names])]
    return metrics.compute_weighted_auc(*classes)


def compare_trainings(directory):
    lists = write_dataset_lists(directory)
    stores = {
        label: tthcp.process_datasets(path, directory / label, tthcp.load_settings(assignments=ASSIGNMENTS))
        for label, path in lists.items()
    }
    for label, assignment in (
        ("one era", "training.seed=0"),
        ("one era", "training.seed=1"),
        ("two eras", "training.seed=0"),
        ("two eras", "training.seed=1"),
    ):
        models = tthcp.train_models(stores[label], tthcp.load_settings(assignments=[*ASSIGNMENTS, assignment]))
        for name, model in models.items():
            aucs = ["{:.4f} ± {:.4f}".format(*compute_auc(model, stores[label], half)) for half in HALVES]
            print(f"{name}, {label}, {assignment}: AUC {aucs[0]} in the first half, {aucs[1]} in the second")
    raw_settings = tthcp.load_settings(assignments=[*ASSIGNMENTS, "only_datasets=[tth_bb_second]"])
    stores["raw"] = tthcp.process_datasets(lists["two eras"], directory / "raw", raw_settings)
    reference = read_column(stores["one era"], "tth_bb_second", "m_higgs")
    for label in ("two eras", "raw"):
        fraction = np.mean(read_column(stores[label], "tth_bb_second", "m_higgs") == reference)
        print(f"cubed scores, {label}: {fraction:.1%} of signal events have the reference's Higgs candidate")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_trainings(Path(temporary_directory))
