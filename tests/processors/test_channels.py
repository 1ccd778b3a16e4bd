"""Tests of the channel registry, and of a channel that is registered from outside the package."""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import tthcp
from configs.channel_settings import ChannelSettings
from configs.errors import UserError
from configs.settings import Settings, load
from processors.channels import CHANNELS, DILEPTON, DIPHOTON, register_channel
from tests import support
from tools import nanoaod

TOY_CHANNEL = Path(__file__).with_name("toy_channel.py")
# `python -c` gives workers no main module to import, so they must learn of the channel from the pickled settings.
LAUNCHER = "import sys, toy_channel; from workflow.cli import main; sys.exit(main())"


@pytest.fixture
def run_with_toy_channel(tmp_path):
    """Return a function that runs Python beside a copy of the toy channel. This process's registry stays unchanged."""
    shutil.copy(TOY_CHANNEL, tmp_path)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(support.ROOT), str(tmp_path)])}

    def run_python(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_python


def count_toy_events(paths, *, min_lepton_pt, min_b_jets):
    """Return the number of events that pass the toy selection, computed with plain awkward."""
    events = ak.Array(nanoaod.read_branches(paths)[0])

    def zip_collection(name):
        return ak.zip({field: events[f"{name}_{field}"] for field in ("pt", "eta", "phi")})

    def passes_lepton_cuts(name):
        pt = events[f"{name}_pt"]
        return (pt > min_lepton_pt) & (abs(events[f"{name}_eta"]) < 2.4) & (pt * events[f"{name}_pfRelIso03_all"] < 10)

    is_in_gap = (abs(events.Electron_eta) > 1.44) & (abs(events.Electron_eta) < 1.57)
    is_electron = passes_lepton_cuts("Electron") & (events.Electron_cutBased >= 4) & ~is_in_gap
    is_muon = passes_lepton_cuts("Muon") & events.Muon_tightId
    leptons = ak.concatenate([zip_collection("Electron")[is_electron], zip_collection("Muon")[is_muon]], axis=1)
    is_jet = (events.Jet_pt > 30) & (abs(events.Jet_eta) < 2.4) & (events.Jet_jetId & 2 == 2)
    b_jets = zip_collection("Jet")[is_jet & (events.Jet_btagDeepFlavB > 0.5)]
    jet, lepton = ak.unzip(ak.cartesian([b_jets, leptons], nested=True))
    delta_r = np.hypot(jet.eta - lepton.eta, (jet.phi - lepton.phi + np.pi) % (2 * np.pi) - np.pi)
    b_jet_count = ak.sum(ak.all(delta_r > 0.4, axis=2), axis=1)
    return int(ak.sum((ak.num(leptons) >= 1) & (b_jet_count >= min_b_jets)))


@pytest.mark.slow
def test_channel_without_blinding_is_refused_on_collision_data(run_with_toy_channel, example_branches, tmp_path):
    branches = nanoaod.take_events(example_branches["ttbb"][0], slice(50))
    data = {name: values for name, values in branches.items() if not name.startswith(("gen", "Gen", "LHE"))}
    nanoaod.write_file(tmp_path / "data.root", data)
    source = TOY_CHANNEL.read_text()
    (tmp_path / TOY_CHANNEL.name).write_text(source.replace(" & (not self.is_blind(sample))", ""))
    with pytest.raises(AssertionError, match="keeps blind collision data"):
        run_with_toy_channel(LAUNCHER, "process", "data.root", "--channel", "toy")
    assert not list(tmp_path.rglob("*.parquet"))


def test_toy_channel_is_under_100_lines():
    assert len(TOY_CHANNEL.read_text().splitlines()) < 100


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["futures", "dask"])
def test_external_channel_runs_from_root_files_to_datacard(run_with_toy_channel, small_datasets, tmp_path, executor):
    options = ["--channel", "toy", "--datasets", small_datasets, "--executor", executor, "--workers", 2]
    run_with_toy_channel(LAUNCHER, *options, "--set", "toy.selection.b_jets=3", "toy.selection.lepton_pt=60")

    directory = tmp_path / "output/toy"
    summaries = json.loads((directory / "summary.json").read_text())["datasets"]
    for name, dataset in json.loads(small_datasets.read_text()).items():
        expected_count = count_toy_events(list(dataset["files"]), min_lepton_pt=60, min_b_jets=3)
        assert 0 < expected_count < summaries[name]["read"]
        assert summaries[name]["selected"] == expected_count
    (datacard,) = directory.rglob("datacard.txt")
    assert "ttbb" in datacard.read_text()
    with uproot.open(next(datacard.parent.glob("*.root"))) as shapes:
        (key,) = (key for key in shapes.keys(cycle=False) if key.endswith("ttbb"))
        assert shapes[key].values().sum() == pytest.approx(summaries["ttbb"]["yield"])
    assert (tmp_path / "output/report.html").exists()


@pytest.mark.slow
def test_external_channel_is_reprocessed_only_after_a_change(run_with_toy_channel, small_datasets, tmp_path):
    run_with_toy_channel(
        LAUNCHER, "process", "--channel", "toy", "--datasets", small_datasets, "--set", "toy.selection.b_jets=3"
    )
    # run.json remembers the datasets and the channel's settings.
    assert "process: up to date" in run_with_toy_channel(LAUNCHER, "process")
    assert "up to date" not in run_with_toy_channel(LAUNCHER, "process", "--set", "toy.selection.b_jets=4")

    source = tmp_path / TOY_CHANNEL.name
    source.write_text(source.read_text().replace("leptons.count_per_event() >= 1", "leptons.count_per_event() >= 1000"))
    run_with_toy_channel(LAUNCHER, "process")
    assert json.loads((tmp_path / "output/toy/summary.json").read_text())["datasets"]["ttbb"]["selected"] == 0


@pytest.mark.slow
def test_external_section_is_validated(run_with_toy_channel):
    code = """
import pytest
from configs.errors import UserError
from configs.settings import load
earlier = load()
import toy_channel
with pytest.raises(UserError, match="Register the channel before"):
    earlier.select_channel("toy")
settings = load(None, ["channel=Toy", "toy.selection.jet.pt=45", "toy.cuts={ht: [0, 9]}", "toy.cuts=null"])
assert type(settings.analysis) is toy_channel.ToySettings
assert (settings.analysis.selection.jet.pt, settings.dilepton.selection.jet.pt, settings.analysis.cuts) == (45, 30, {})
assert settings.is_given("toy.selection.jet.pt") and not settings.is_given("toy.fit.axes")
with pytest.raises(UserError, match="toy.selection: unknown key 'bjets'; did you mean 'b_jets'"):
    load(None, ["toy.selection.bjets=3"])
with pytest.raises(UserError, match="toy.models: unknown network"):
    load(None, ["toy.models=[absent]"])
"""
    run_with_toy_channel(code)


def test_unknown_channel_is_rejected():
    with pytest.raises(UserError, match="unknown channel 'dilepon'; did you mean 'dilepton'"):
        load(None, ["channel=dilepon"])
    with pytest.raises(UserError, match="unknown channel 'plots'"):
        Settings().select_channel("plots")
    with pytest.raises(UserError, match="unknown channel 'toy'"):
        _ = Settings().model_copy(update={"channel": "toy"}).analysis


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "diphoton"}, "already in use"),
        ({"name": "combined"}, "already in use"),
        ({"name": "plots"}, "already a key"),
        ({"name": "analysis"}, "already a key"),
        ({"name": "Two words"}, "must match"),
        ({"name": "toy", "processor_class": "ToyProcessor"}, "dotted path"),
        ({"name": "toy", "observables": {}}, "not among its observables"),
        ({"name": "toy", "settings_class": ChannelSettings}, "needs a default for fit"),
    ],
)
def test_invalid_channel_is_not_registered(changes, message):
    with pytest.raises(ValueError, match=message):
        register_channel(replace(DILEPTON, **changes))
    assert list(CHANNELS) == Settings.list_channels() == ["dilepton", "diphoton"]


def test_b_tag_threshold_prefers_setting_to_tagger():
    assert DILEPTON.get_b_tag_threshold(Settings(), "samples") == 0.5
    assert DIPHOTON.get_b_tag_threshold(Settings(), "samples") == 0.7
    assert DIPHOTON.get_b_tag_threshold(Settings(), "2018") == 0.2783
    assert DIPHOTON.get_b_tag_threshold(load(None, ["diphoton.selection.b_tag=0"]), "samples") == 0


@pytest.mark.slow
def test_registry_imports_no_processor():
    code = "import sys, processors.channels; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=support.ROOT, text=True).split()
    assert "processors.dilepton.description" in modules
    assert not {"coffea", "numba", "torch", "processors.base"} & set(modules)


def find_channel_name_uses(source):
    """Return the lines on which `source` has a channel's name as a string, or reads a channel's section by name."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        is_name_literal = isinstance(node, ast.Constant) and node.value in CHANNELS
        is_section_access = (
            isinstance(node, ast.Attribute) and node.attr in CHANNELS and ast.unparse(node.value).endswith("settings")
        )
        if is_name_literal or is_section_access:
            lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    "source", ['name == "diphoton"', 'DECAYS = {"dilepton": "bb"}', 'table["dilepton"]', "run.settings.diphoton.fit"]
)
def test_channel_name_use_is_detected(source):
    assert find_channel_name_uses(source) == [1]


@pytest.mark.slow
def test_only_channel_modules_use_channel_names():
    # configs/settings.py declares the built-in sections and the default channel.
    allowed_paths = ("configs/settings.py", *(f"processors/{name}/" for name in CHANNELS))
    uses = {}
    for package in tthcp.PACKAGES:
        for path in (support.ROOT / package).rglob("*.py"):
            name = path.relative_to(support.ROOT).as_posix()
            if not name.startswith(allowed_paths) and (lines := find_channel_name_uses(path.read_text())):
                uses[name] = lines
    assert uses == {}
