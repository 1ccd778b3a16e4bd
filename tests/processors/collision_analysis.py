"""An analysis with two streams of collision data, a signal, a background and two further regions."""

import copy
import json

import awkward as ak
import numpy as np

from tests import support
from tools import nanoaod

EVENT_COUNT = 3000
CONFIG = """
eras:
  test:
    luminosity: 100
    certified: certified.json
    taggers: {DeepJet: {branch: Jet_btagDeepFlavB, threshold: 0.7}}
    streams:
      Muon: {triggers: [HLT_IsoMu24, HLT_Later]}
      EGamma: {triggers: [HLT_Ele30_WPTight_Gsf], aliases: [SingleEle]}
    met_filters: [Flag_goodVertices]
dilepton:
  regions:
    three_b: {b_jets: [3, 3], cuts: {pt_ll: [20, 1000]}, axes: [{observable: ht_b, edges: [0, 300, 400, 900]}]}
    soft: {b_jets: [4, 9], met: [0, 30], signal: true}
plots: {observables: [met]}
"""


def build_collision_branches(example):
    """Return the example's ttbb events as collision data of run 7, in luminosity blocks 0 to 9."""
    branches = nanoaod.add_cms_branches(nanoaod.take_events(example["ttbb"][0], slice(EVENT_COUNT)))
    branches = {name: values for name, values in branches.items() if not name.startswith(("gen", "Gen"))}
    return branches | {
        "run": np.full(EVENT_COUNT, 7, np.uint32),
        "luminosityBlock": np.arange(EVENT_COUNT, dtype=np.uint32) % 10,
    }


def count_passing_events(dataset_summary, step):
    return next(row["events"] for row in dataset_summary["cutflow"] if row["step"] == step)


class CollisionAnalysis:
    """Writes the analysis's files to `directory`, and runs the command on them."""

    def __init__(self, example, run_tthcp, directory):
        self.collisions = build_collision_branches(example)
        self.datasets = {}
        self._tthcp = run_tthcp
        self._directory = directory
        (directory / "certified.json").write_text(json.dumps({"7": [[1, 3], [6, 6]], "8": [[0, 9]]}))
        (directory / "config.yaml").write_text(CONFIG)
        for stream, trigger in (("Muon", "HLT_IsoMu24"), ("SingleEle", "HLT_Ele30_WPTight_Gsf")):
            file = nanoaod.write_file(
                directory / f"{stream}.root", nanoaod.take_events(self.collisions, self.collisions[trigger])
            )
            metadata = {"isMC": "False", "year": "test", "primaryDataset": stream}
            self.datasets[stream] = {"files": [file], "metadata": metadata}
        for name, metadata in (("tth_bb", support.SIGNAL), ("ttbb", support.BACKGROUND)):
            branches = nanoaod.add_cms_branches(nanoaod.take_events(example[name][0], slice(EVENT_COUNT)))
            totals = {"genEventSumw": float(ak.sum(branches["genWeight"])) * 7}
            file = nanoaod.write_file(directory / f"{name}.root", branches, totals)
            self.datasets[name] = {"files": [file], "metadata": metadata | {"year": "test"}}

    def run_command(self, *arguments, edit_datasets=lambda datasets: None):
        """Run tthcp with `arguments`, on a copy of the dataset list to which `edit_datasets` is applied."""
        datasets = copy.deepcopy(self.datasets)
        edit_datasets(datasets)
        dataset_list = support.write_dataset_list(self._directory, datasets)
        return self._tthcp(*arguments, "--datasets", dataset_list, "--config", self._directory / "config.yaml")
