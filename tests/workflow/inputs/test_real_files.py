"""Public NanoAOD and Delphes files, through the process stage."""

import pytest
import uproot

from tests import support
from workflow.inputs.sources import LocalFileSource

pytestmark = pytest.mark.slow

OPEN_DATA_FILE = "nanoaod/nanoAOD_2015_CMS_Open_Data_ttbar.root"


@pytest.mark.parametrize(
    ("name", "event_count"),
    [
        ("nanoaod/nano_tt_v15.root", 200),
        ("nanoaod/nano_tt_v12.root", 200),
        ("nanoaod/nano_dy.root", 40),
        ("nanoaod/nano_dimuon.root", 40),
        ("nanoaod/nano_dy_empty.root", 0),
        ("nanoaod/nano_dy_rntuple.root", 40),
        ("nanoaod/missing_luminosityBlock.root", 2),
        ("nanoaod/nano_genmodel.root", 20),
        ("delphes/delphes_ttH.root", 10),
        ("../samples/delphes/diphoton.root", 202),
    ],
)
def test_file_without_metadata_is_processed(shared_directory, run_tthcp, name, event_count):
    assert run_tthcp("process", shared_directory / "public" / name).datasets["input"]["read"] == event_count


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("delphes/delphes_no_jets.root", "no branch Jet.PT"),
        ("delphes/bad_delphes.root", "no tree"),
        ("combine/datacard_part3.shapes.root", "no tree"),
        (OPEN_DATA_FILE, "Jet_btagDeepFlavB is dead. These work: Jet_btagCSVV2."),
    ],
)
def test_unusable_file_is_refused(shared_directory, run_tthcp, name, message):
    run_tthcp("process", shared_directory / "public" / name).assert_user_error(message)


def test_suggested_tagger_is_accepted(shared_directory, run_tthcp):
    assignments = ("branches.Jet_btag=Jet_btagCSVV2", "dilepton.selection.b_tag=0.8")
    assert run_tthcp("process", shared_directory / "public" / OPEN_DATA_FILE, "--set", *assignments).status == 0


@pytest.fixture
def summarise_files(shared_directory, run_tthcp, tmp_path):
    """Return a function that processes public NanoAOD files as one dataset, and returns its summary."""

    def run_process(*names, **metadata):
        paths = [shared_directory / f"public/nanoaod/{name}.root" for name in names]
        dataset_list = support.write_single_dataset(tmp_path, paths, **metadata)
        options = ("--chunksize", 15, "--set", "dilepton.selection.muon.pt=5")
        return run_tthcp("process", "--datasets", dataset_list, *options, output=names[0]).datasets["sample"]

    return run_process


def test_rntuple_with_empty_file_matches_ttree(summarise_files):
    ttree_summary = summarise_files("nano_dy", sum_of_weights="events")
    assert ttree_summary["sum_of_weights"] == pytest.approx(578_762.44)
    assert ttree_summary["cutflow"][1]["events"] > 0
    rntuple_summary = summarise_files("nano_dy_rntuple", "nano_dy_empty", sum_of_weights="events")
    assert rntuple_summary["cutflow"] == ttree_summary["cutflow"]


def test_runs_sum_includes_empty_file(summarise_files):
    assert summarise_files("nano_dy", "nano_dy_empty")["sum_of_weights"] == pytest.approx(1.5166687e10)


def test_uncomputable_jet_id_is_refused(shared_directory, run_tthcp):
    path = shared_directory / "public/nanoaod/nano_tt_v15.root"
    run_tthcp("process", path, "--set", "dilepton.selection.jet.id=7").assert_user_error(
        path, "dilepton.selection.jet.id=2"
    )


def test_only_required_branches_are_read(shared_directory, run_tthcp, monkeypatch):
    path = shared_directory / "public/nanoaod/nano_tt_v15.root"
    positions = set()
    read_available = LocalFileSource._read_available

    def record_position(source, start, stop):
        positions.add(start)
        return read_available(source, start, stop)

    monkeypatch.setattr(LocalFileSource, read_available.__name__, record_position)
    assert run_tthcp("process", path).status == 0
    with uproot.open(path) as file:
        branches = [branch for branch in file["Events"].branches if branch.member("fBasketSeek")[0] in positions]
    # This file has a counter for each branch of lists.
    counters = {branch.count_branch.name for branch in branches if branch.count_branch is not None}
    read_branches = {branch.name for branch in branches} - counters
    assert {"Jet_pt", "PFMET_pt"} < read_branches
    assert len(read_branches) < 45
