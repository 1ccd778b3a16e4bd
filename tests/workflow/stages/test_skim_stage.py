import json
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import uproot

from processors.channels import CHANNELS
from processors.dilepton import DileptonProcessor
from processors.skims.object_counts import ObjectCounts
from tests import support
from tests.conftest import CommandResult
from tests.processors import event_files
from tests.processors.collision_analysis import CollisionAnalysis, count_passing_events
from tests.workflow.skims.skimmed_analysis import (
    assert_same_events,
    assert_same_step,
    assert_same_summaries,
    get_skim_list,
    list_skim_files,
    write_inputs,
)
from tools import nanoaod
from workflow import cli
from workflow.inputs import btag_efficiency, btag_steps
from workflow.skims import merging
from workflow.skims.chunk_task import SkimTask

pytestmark = pytest.mark.slow

NO_NETWORKS = ("--set", "dilepton.models=[]", "diphoton.models=[]")


@pytest.fixture(scope="module")
def skimmed_inputs(tmp_path_factory):
    """A dataset list, and the output directory of its skim."""
    directory = tmp_path_factory.mktemp("skim")
    dataset_list = write_inputs(directory)
    arguments = ["--datasets", dataset_list, "--output", directory / "skim", "--chunksize", 110]
    assert cli.main(["skim", *map(str, arguments), "--set", "skim.keep=[FatJet_*]"]) == 0
    return dataset_list, directory / "skim"


@pytest.fixture
def process_both(run_tthcp):
    """Return a function that processes a dataset list and then its skim, which it makes unless it is given one."""

    def run_commands(dataset_list, *options, skim=None, skim_options=(), channel="dilepton"):
        options = ("--channel", channel, *options)
        if skim is None:
            skim_run = run_tthcp("skim", "--datasets", dataset_list, *options, *skim_options, output="skim")
            assert skim_run.status == 0, skim_run.stderr
            skim = skim_run.output
        return [
            run_tthcp("process", "--datasets", path, *options, *NO_NETWORKS, output=name)
            for name, path in (("expected", dataset_list), ("actual", get_skim_list(skim, channel)))
        ]

    return run_commands


def has_one_hard_lepton(branches):
    return ak.to_numpy(ak.sum(branches["Muon_pt"] > 25, axis=1) + ak.sum(branches["Electron_pt"] > 25, axis=1) == 1)


def count_entries(paths):
    return len(uproot.concatenate({str(path): "Events" for path in paths}, ["event"]))


def test_new_region_gives_the_results_and_cutflow_of_the_input(skimmed_inputs, process_both):
    dataset_list, skim = skimmed_inputs
    region = "dilepton.regions.untagged={b_jets: [0, 3], met: [0, 1000]}"
    runs = process_both(dataset_list, "--set", region, "luminosity=100", skim=skim)
    assert_same_events(*runs)
    assert_same_summaries(*runs)
    assert runs[1].datasets["sample"]["region_yields"]["untagged"] > 0
    assert count_entries(list_skim_files(skim)) < runs[1].datasets["sample"]["read"] == event_files.EVENT_COUNT


def test_tighter_cuts_admit_three_lepton_events_as_the_input_does(skimmed_inputs, process_both):
    dataset_list, skim = skimmed_inputs
    cuts = ("dilepton.selection.muon.pt=28", "dilepton.selection.jet.pt=33")
    expected, actual = process_both(dataset_list, "--set", *cuts, skim=skim)
    assert_same_events(expected, actual)
    event_numbers = ak.to_numpy(event_files.read_signal()["event"])
    assert np.isin(support.read_table(actual.output, "sample")["event"], event_numbers[::3]).sum() > 10
    steps = actual.datasets["sample"]["cutflow"]
    assert_same_step(expected.datasets["sample"]["cutflow"][0], steps[0])
    assert (steps[1]["step"], steps[1]["events"]) == ("skim", count_entries(list_skim_files(skim)))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("dilepton.selection.muon.pt=20", "dilepton.selection.muon.pt is 20"),
        ("dilepton.selection.electron.gap=null", "dilepton.selection.electron.gap"),
        ("dilepton.selection.separation=0.1", "dilepton.selection.separation"),
        ("branches.Muon_iso=Muon_mass", "Muon_iso is read from Muon_mass"),
        ("eras.example.jet_energy.uncertainty=other", "correction jet_scale"),
        ("eras.example.met_filters=[Flag_goodVertices, Flag_other]", "a skim without Flag_goodVertices, Flag_other"),
        ("eras.example.theory=true", "a skim without LHEPdfWeight"),
    ],
)
def test_looser_analysis_is_refused_by_name(skimmed_inputs, run_tthcp, assignment, message):
    result = run_tthcp("process", "--datasets", get_skim_list(skimmed_inputs[1]), "--set", assignment)
    result.assert_user_error(message, "tthcp skim")


def test_coffea_reads_the_kept_branches_and_the_runs(skimmed_inputs):
    (path,) = list_skim_files(skimmed_inputs[1])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing cross-reference")
        events = event_files.open_nano_events(path)
    source = event_files.read_signal()
    is_kept = np.isin(source["event"], events.event)
    assert ak.array_equal(events.Jet.pt, source["Jet_pt"][is_kept], check_parameters=False)
    assert ak.all(events.Muon.energy >= events.Muon.pt)
    with uproot.open(path) as file:
        assert file.classname_of("Events") == "TTree"
        assert "FatJet_pt" in file["Events"]
        assert "Beam_z" not in file["Events"]
        assert file["Runs/genEventSumw"].array().tolist() == [50, 51, 52]


@pytest.mark.parametrize("channel", ["dilepton", "diphoton"])
def test_every_shift_of_2018_gives_the_results_of_the_input(
    shared_directory, process_both, tmp_path, monkeypatch, channel
):
    """The b-tag measurement ends inside the first file, so that the cuts on jets apply to the rest."""
    monkeypatch.setattr(btag_steps, "STEP_SIZE", 40)
    monkeypatch.setattr(btag_steps, "MAX_READ_EVENTS", 150)
    monkeypatch.setattr(btag_efficiency, "_TARGET_SELECTED_EVENTS", 25)
    options = ("--set", f"corrections.folder={shared_directory}/public/pog", "systematics.split_jes=true")
    skim_options = ("--chunksize", 170, "--set", "skim.b_jets=2", "skim.events_per_file=1")
    runs = process_both(write_inputs(tmp_path, channel, "2018"), *options, skim_options=skim_options, channel=channel)
    assert_same_events(*runs, channel)
    assert_same_summaries(*runs, channel)
    assert len(runs[1].read_json("summary.json", channel)["datasets"]["sample"]["shifts"]) >= 26
    assert len(list_skim_files(tmp_path / "skim", channel)) == 2


def test_skim_without_the_b_tag_measurement_events_is_refused(run_tthcp, tmp_path):
    skim = run_tthcp(
        "skim", "--datasets", write_inputs(tmp_path), "--set", "corrections.off=[b_tagging]", output="skim"
    )
    run_tthcp("process", "--datasets", get_skim_list(skim.output)).assert_user_error("b_tagging is normalised")


def test_b_jet_cut_refuses_a_region_with_fewer(run_tthcp, tmp_path):
    options = ("--datasets", write_inputs(tmp_path, year="samples"), "--set", "skim.b_jets=4")
    region = "dilepton.regions.three_b={b_jets: [3, 3]}"
    run_tthcp("skim", *options, region, output="skim").assert_user_error("skim.b_jets is 4")
    skim_list = get_skim_list(run_tthcp("skim", *options, output="skim").output)
    for assignment, message in ((region, "regions.three_b.b_jets"), ("dilepton.selection.b_tag=0.4", "b_tag is 0.4")):
        run_tthcp("process", "--datasets", skim_list, "--set", assignment).assert_user_error(message)


def test_stitched_dataset_is_skimmed_once_with_its_stored_weights(process_both, tmp_path):
    dataset_list = write_inputs(tmp_path, cp=None, ttbar="inclusive", sum_of_weights="events")
    runs = process_both(dataset_list)
    assert list(json.loads(get_skim_list(tmp_path / "skim").read_text())) == ["sample"]
    assert list(runs[1].datasets) == ["sample_b", "sample_c", "sample_light"]
    assert_same_events(*runs)
    assert_same_summaries(*runs)


def test_blind_data_is_kept_for_unblinding_without_revealing_its_count(example_branches, run_tthcp, tmp_path):
    analysis = CollisionAnalysis(example_branches, run_tthcp, tmp_path)
    analysis.datasets = {"Muon": analysis.datasets["Muon"]}
    skim = analysis.run_command("skim", "--set", "skim.b_jets=3")
    entry_count = count_entries(list_skim_files(skim.output, dataset="Muon"))
    assert f"{entry_count:,}" not in skim.stdout.replace(str(tmp_path), "")
    for unblind in ("false", "true"):
        options = ("process", "--config", tmp_path / "config.yaml", *NO_NETWORKS, f"unblind={unblind}")
        expected = run_tthcp(*options, "--datasets", tmp_path / "datasets.json", output="expected")
        actual = run_tthcp(*options, "--datasets", get_skim_list(skim.output), output="actual")
        assert_same_events(expected, actual)
        assert_same_summaries(expected, actual)
    assert entry_count > 1.5 * count_passing_events(actual.datasets["Muon"], "selected")
    new_trigger = "eras.test.streams.Muon.triggers=[HLT_IsoMu24, HLT_Mu50]"
    run_tthcp(*options, new_trigger, "--datasets", get_skim_list(skim.output)).assert_user_error("accepts HLT_Mu50")


def test_interrupted_skim_resumes_from_its_intact_parts(run_tthcp, tmp_path, monkeypatch, skimmed_inputs):
    dataset_list, reference = skimmed_inputs
    options = ("skim", "--datasets", dataset_list, "--chunksize", 110, "--set", "skim.keep=[FatJet_*]")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(merging, "write_skim_file", interrupt)
        assert run_tthcp(*options).status == cli.INTERRUPTED
    part_paths = sorted(tmp_path.glob("output/.tthcp/dilepton/skim/parts/*.parquet"))
    part_paths[0].write_bytes(part_paths[0].read_bytes()[:-20])
    skimmed_items = []
    skim_chunk = SkimTask.skim_chunk
    monkeypatch.setattr(SkimTask, "skim_chunk", lambda *call: skimmed_items.append(call[1]) or skim_chunk(*call))
    resumed = run_tthcp(*options)
    assert (len(part_paths), len(skimmed_items)) == (5, 1)
    assert not part_paths[1].exists()
    actual, expected = (
        uproot.concatenate(f"{list_skim_files(path)[0]}:Events") for path in (resumed.output, reference)
    )
    assert actual.tolist() == expected.tolist()
    assert "skim: up to date" in run_tthcp(*options).stdout


def test_new_skim_replaces_only_its_own_files(run_tthcp, skimmed_inputs, tmp_path):
    dataset_list, reference = skimmed_inputs
    shutil.copytree(reference, tmp_path / "output")
    (old_file,) = list_skim_files(tmp_path / "output")
    user_file = old_file.with_name("mine.root")
    user_file.write_text("mine")
    other_list = support.write_dataset_list(tmp_path, {"other": json.loads(dataset_list.read_text())["sample"]})
    run_tthcp("skim", "--datasets", other_list).assert_user_error("other datasets (sample)", "--overwrite")
    assert old_file.exists()
    assert run_tthcp("skim", "--datasets", other_list, "--overwrite").status == 0
    assert (old_file.exists(), user_file.exists()) == (False, True)


def test_skipped_file_stays_reported(run_tthcp, tmp_path):
    dataset_list = write_inputs(tmp_path, year="samples")
    (tmp_path / "input2.root").write_text("not ROOT")
    skim = run_tthcp("skim", "--datasets", dataset_list, "--set", "skip_bad_files=true", output="skim")
    result = run_tthcp("process", "--datasets", get_skim_list(skim.output))
    summary = result.read_json("summary.json")["datasets"]["sample"]
    assert (skim.status, result.status) == (3, 3)
    assert (summary["sum_of_weights"], summary["skipped_files"][0]["file"]) == (101, str(tmp_path / "input2.root"))


def test_bad_input_is_refused(run_tthcp, skimmed_inputs, tmp_path):
    dataset_list, skim = skimmed_inputs
    run_tthcp("skim", "--datasets", get_skim_list(skim)).assert_user_error("is a skim already")
    misspelt = run_tthcp("skim", "--datasets", dataset_list, "--set", "skim.keep=[Fatjet_pt]")
    misspelt.assert_user_error("skim.keep", "'FatJet_pt'")
    both = support.write_single_dataset(tmp_path, [*list_skim_files(skim), dataset_list.with_name("input0.root")])
    run_tthcp("process", "--datasets", both).assert_user_error("listed twice", "skimmed into")


def test_duplicate_among_the_dropped_events_is_refused(run_tthcp, tmp_path):
    branches = event_files.read_signal()
    row = int(np.argmax(has_one_hard_lepton(branches)))
    files = [
        event_files.write_rows(tmp_path / "first.root", branches),
        event_files.write_rows(tmp_path / "second.root", branches, slice(row, row + 1)),
    ]
    result = run_tthcp("skim", "--datasets", event_files.write_dataset_list(tmp_path, files))
    result.assert_user_error("duplicate", "first.root", "second.root")


def test_files_with_other_branches_are_not_merged(process_both, tmp_path):
    branches = event_files.read_signal()
    files = [
        event_files.write_rows(tmp_path / "0.root", branches, slice(200)),
        event_files.write_rows(tmp_path / "1.root", event_files.remove_branches(branches, "GenPart"), slice(200, 400)),
    ]
    runs = process_both(event_files.write_dataset_list(tmp_path, files, cp=support.SIGNAL["cp"]))
    assert len(list_skim_files(tmp_path / "skim")) == 2
    assert_same_events(*runs)


def test_tau_id_encoding_survives_without_the_events_that_reveal_it(process_both, tmp_path):
    """The value 7 is a veto as a level, and none as a bitmask. Only a dropped event has a value that tells."""
    branches = dict(event_files.read_signal())
    is_dropped = has_one_hard_lepton(branches)
    taus = {f"Tau_{field}": branches[f"Jet_{field}"][:, :1] for field in ("pt", "eta", "phi")}
    taus["Tau_idDeepTau2017v2p1VSjet"] = ak.values_astype(taus["Tau_pt"] * 0 + np.where(is_dropped, 255, 7), np.uint8)
    path = nanoaod.write_file(tmp_path / "taus.root", event_files.remove_branches(branches, "Tau_") | taus)
    assert_same_events(*process_both(event_files.write_dataset_list(tmp_path, [path])))


def test_dataset_without_kept_events_runs(process_both, tmp_path):
    runs = process_both(write_inputs(tmp_path), "--set", "dilepton.selection={muon: {pt: 5000}, electron: {pt: 5000}}")
    assert count_entries(list_skim_files(tmp_path / "skim")) == 0
    assert runs[1].datasets["sample"]["cutflow"] == runs[0].datasets["sample"]["cutflow"]


def test_delphes_skim_gives_the_results_of_the_input(shared_directory, process_both, tmp_path):
    path = shared_directory / "samples/delphes/dilepton.root"
    runs = process_both(event_files.write_dataset_list(tmp_path, [path], cp="matrix-element"))
    assert_same_events(*runs)
    assert_same_summaries(*runs)


@pytest.mark.parametrize("names", [("nano_tt_v15",), ("nano_dy_empty", "nano_dy")])
def test_real_files_give_their_cutflow(shared_directory, process_both, tmp_path, names):
    paths = [shared_directory / f"public/nanoaod/{name}.root" for name in names]
    options = ("--set", "dilepton.selection.muon.pt=5", "dilepton.selection.jet.pt=15")
    assert_same_summaries(*process_both(event_files.write_dataset_list(tmp_path, paths), *options))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing cross-reference")
        events = event_files.open_nano_events(list_skim_files(tmp_path / "skim")[0])
    assert {"PV", "Tau", "Jet"} < {name for name in events.fields if len(events[name]) == len(events)}
    with uproot.open(list_skim_files(tmp_path / "skim")[0]) as file, uproot.open(paths[-1]) as source:
        assert file["Events/Muon_tightId"].title == source["Events/Muon_tightId"].title
        runs = [root_file["Runs"].arrays().tolist() if "Runs" in root_file else None for root_file in (file, source)]
        assert runs[0] == runs[1]


PLUGIN = """
import tthcp


@tthcp.object_cut("Muon")
def hard_muon(events):
    return events.Muon.pt > 28


@tthcp.weight
def vertex_weight(events):
    return 1 + events.Beam.z / 10
"""


def test_plugin_and_formulas_keep_their_branches_and_are_refused_without_them(
    skimmed_inputs, process_both, run_tthcp, tmp_path
):
    dataset_list, skim = skimmed_inputs
    (tmp_path / "vertices.py").write_text(PLUGIN)
    options = ("--plugin", tmp_path / "vertices.py")
    run_tthcp("process", "--datasets", get_skim_list(skim), *options).assert_user_error("without Beam_z,", "skim.keep")
    formulas = (
        "--set",
        "dilepton.cuts.flagged=Flag_other > 0",
        "dilepton.factors.area={objects: jets, nominal: 2 * area}",
    )
    run_tthcp("process", "--datasets", get_skim_list(skim), *formulas).assert_user_error("without Flag_other, Jet_area")
    runs = process_both(dataset_list, *options, *formulas)
    assert_same_events(*runs)
    assert_same_summaries(*runs)


@pytest.mark.parametrize("counts", [ObjectCounts(), ObjectCounts(leptons=2, jets=6)], ids=["none", "too high"])
def test_channel_keeps_what_it_selects_whatever_its_counts(skimmed_inputs, run_tthcp, monkeypatch, counts):
    channel = replace(CHANNELS["dilepton"], min_object_counts=counts)
    monkeypatch.setitem(CHANNELS, "dilepton", channel)
    monkeypatch.setattr(DileptonProcessor, "channel", channel)
    result = run_tthcp("skim", "--datasets", skimmed_inputs[0], "--set", "corrections.off=[b_tagging]")
    if counts.jets:
        result.assert_user_error("selects an event that the skim drops", "min_object_counts")
    else:
        assert count_entries(list_skim_files(result.output)) == event_files.EVENT_COUNT


def test_outside_channel_keeps_the_branches_that_its_hooks_read(skimmed_inputs, tmp_path):
    source = (support.ROOT / "tests/processors/toy_channel.py").read_text()
    for old, new in (
        (
            "        default_axes=AXES,\n",
            "        default_axes=AXES,\n        min_object_counts=ObjectCounts(jets=6),\n",
        ),
        ("from reco import", "from processors.skims.object_counts import ObjectCounts\nfrom reco import"),
        ("        all_events =", "        has_jets = objects.jets.count_per_event() >= 6\n        all_events ="),
        (
            "masks.any(axis=0))",
            "masks.any(axis=0) & has_jets & np.asarray(objects.events.nano_events.Beam.z > 0)[objects.rows])",
        ),
        ('        selection.apply_cut("selected", is_selected)\n', ""),
        (
            "        columns =",
            '        selection.apply_cut("selected", np.isin(range(len(objects)), indices))\n        columns =',
        ),
    ):
        assert old in source
        source = source.replace(old, new)
    (tmp_path / "six_jets.py").write_text(source)
    options = ["--plugin", tmp_path / "six_jets.py", "--channel", "toy", "--set", "corrections.off=[b_tagging]"]
    commands = [
        [stage, "--datasets", dataset_list, "--output", tmp_path / name, *options]
        for stage, dataset_list, name in (
            ("skim", skimmed_inputs[0], "skim"),
            ("process", skimmed_inputs[0], "expected"),
            ("process", get_skim_list(tmp_path / "skim", "toy"), "actual"),
            ("sync", get_skim_list(tmp_path / "skim", "toy"), "actual"),
        )
    ]
    # A channel stays registered, so this runs in a process of its own.
    script = "import json, sys; from workflow.cli import main; sys.exit(max(map(main, json.loads(sys.argv[1]))))"
    subprocess.run([sys.executable, "-c", script, json.dumps(commands, default=str)], cwd=support.ROOT, check=True)
    runs = [CommandResult(0, "", "", tmp_path / name) for name in ("expected", "actual")]
    assert_same_events(*runs, "toy")
    assert_same_summaries(*runs, "toy")
    assert count_entries(list_skim_files(tmp_path / "skim", "toy")) < event_files.EVENT_COUNT
