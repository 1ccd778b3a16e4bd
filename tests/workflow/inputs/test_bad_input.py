"""Invalid input gives one error message, before processing where possible, and leaves earlier results unchanged."""

import shutil

import awkward as ak
import numpy as np
import pytest
import uproot

from reco import partons
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow


@pytest.fixture
def branches(example_branches):
    return nanoaod.take_events(example_branches["ttbb"][0], slice(300))


@pytest.fixture
def valid_file(branches, tmp_path):
    return nanoaod.write_file(tmp_path / "valid.root", branches, {"genEventSumw": 100.0, "genEventCount": 1000})


@pytest.fixture
def assert_refused(valid_file, run_tthcp):
    """Return a function that asserts that a command fails with `messages`, and leaves an earlier output unchanged."""
    earlier_output = support.read_visible_files(run_tthcp("process", valid_file).output)

    def check_command(arguments, *messages):
        run = run_tthcp(*arguments)
        run.assert_user_error(*messages)
        assert support.read_visible_files(run.output) == earlier_output
        assert not support.count_checkpoints(run.output)

    return check_command


def build_arguments(*paths, **metadata):
    """Write a dataset list with one dataset of `paths`, and return the arguments that select it."""
    return ["--datasets", support.write_single_dataset(paths[0].parent, paths, **metadata)]


def write_damaged_file(branches, path):
    """Write a file that opens, but whose last events can't be decompressed."""
    repeated = nanoaod.take_events(branches, list(range(300)) * 40) | {
        "event": np.arange(12_000, dtype=np.uint64) + 10**9
    }
    nanoaod.write_file(path, repeated, {"genEventSumw": 300.0})
    with uproot.open(path) as file:
        basket_offset = int(file["Events"]["Jet_eta"].member("fBasketSeek")[1])
    with path.open("r+b") as stream:
        stream.seek(basket_offset + 60)
        stream.write(bytes(200))
    return path


def test_unreadable_file_is_refused(valid_file, assert_refused, tmp_path):
    invalid_file = tmp_path / "invalid.root"
    assert_refused(build_arguments(valid_file, invalid_file), invalid_file, "no such file")
    for content, reason in (
        (b"", "not a ROOT file"),
        (b"<html>" * 99, "not a ROOT file"),
        (valid_file.read_bytes()[:-2000], "truncated"),
    ):
        invalid_file.write_bytes(content)
        assert_refused(build_arguments(valid_file, invalid_file), invalid_file, reason)
    with uproot.recreate(invalid_file) as file:
        file["note"] = "no events here"
    assert_refused([invalid_file], invalid_file, "no tree")
    assert_refused([tmp_path / "*.rot"], "no file matches")


@pytest.mark.parametrize("branch", ["Jet_btagDeepFlavB", "MET_pt", "Tau_eta", "genWeight"])
def test_missing_branch_is_refused(valid_file, branches, assert_refused, tmp_path, branch):
    del branches[branch]
    slimmed_file = nanoaod.write_file(tmp_path / "slim.root", branches)
    assert_refused(build_arguments(valid_file, slimmed_file), "slim.root", branch)


def test_duplicate_file_is_refused(valid_file, assert_refused, tmp_path):
    link = tmp_path / "link.root"
    link.symlink_to(valid_file)
    for duplicate in (valid_file, link, shutil.copy(valid_file, tmp_path / "copy.root")):
        assert_refused(build_arguments(valid_file, duplicate), "listed twice", valid_file, duplicate)
    entry = {"files": [valid_file], "metadata": support.BACKGROUND | {"process": "ttbb"}}
    assert_refused(
        ["--datasets", support.write_dataset_list(tmp_path, {"a": entry, "b": entry})], "listed twice", "'a'", "'b'"
    )
    (tmp_path / "keys.json").write_text('{"a": {"files": {"valid.root": "Events", "valid.root": "Events"}}}')
    assert_refused(["--datasets", tmp_path / "keys.json"], "'valid.root' is listed twice")


def test_invalid_metadata_is_refused(valid_file, branches, assert_refused, tmp_path):
    assert_refused(build_arguments(valid_file, xsec=None), "'sample'", "xsec")
    assert_refused(build_arguments(valid_file, xsec=None, isMC=None), "'sample'", "xsec")
    assert_refused(build_arguments(valid_file, xsec=-1), "xsec", "greater than 0")
    assert_refused(build_arguments(valid_file, xsec=True), "xsec", "number")
    assert_refused(build_arguments(valid_file, CP={"angle": 0}), "did you mean 'cp'")
    assert_refused(build_arguments(valid_file, sum_of_weights=None), "300 of the 1,000", "ambiguous")
    file_without_runs = nanoaod.write_file(tmp_path / "no_runs.root", branches)
    assert_refused(build_arguments(valid_file, file_without_runs), "no_runs.root", "Runs/genEventSumw")
    document = {
        "reweighted": {"files": [valid_file], "metadata": support.SIGNAL},
        "fixed_angle": {"files": [valid_file], "metadata": support.SIGNAL | {"cp": {"angle": 90}}},
    }
    assert_refused(["--datasets", support.write_dataset_list(tmp_path, document)], "counted twice")


def test_invalid_arguments_are_refused(valid_file, assert_refused, tmp_path):
    assert_refused([valid_file, "--set", "dilepton.selection.btag=0.7"], "did you mean 'b_tag'")
    assert_refused([valid_file, "--set", "luminosity"], "KEY=VALUE")
    assert_refused([valid_file, "--set", "plots.observables=[mtt]"], "did you mean 'm_tt'")
    assert_refused([valid_file, "--set", "branches.Jet_tag=x"], "did you mean 'Jet_btag'")
    assert_refused([valid_file, "--set", f"dilepton.reconstruction.calibration={valid_file}"], "not a calibration")
    assert_refused([valid_file, "--config", tmp_path / "none.yaml"], "none.yaml")
    assert_refused([valid_file, "--cluster", "lxplsu"], "did you mean 'lxplus'")
    assert_refused([valid_file, "--cluster", "lxplus", "--executor", "futures"], "--executor dask")
    assert_refused([valid_file, *build_arguments(valid_file)], "not both")
    assert_refused(["proces"], "neither a file nor a stage")


def test_damaged_basket_fails_run(valid_file, branches, run_tthcp, tmp_path):
    earlier_output = support.read_visible_files(run_tthcp("process", valid_file).output)
    damaged_file = write_damaged_file(branches, tmp_path / "damaged.root")
    run = run_tthcp(*build_arguments(valid_file, damaged_file), "--chunksize", 5000)
    run.assert_user_error("damaged.root", "skip_bad_files")
    assert support.read_visible_files(run.output) == earlier_output


def test_skipped_files_are_excluded_from_normalisation(valid_file, branches, run_tthcp, tmp_path):
    reference = run_tthcp("process", *build_arguments(valid_file), output="reference")
    bad_files = [tmp_path / "absent.root", write_damaged_file(branches, tmp_path / "damaged.root")]
    skip_option = ("--set", "skip_bad_files=true")
    run = run_tthcp("process", *build_arguments(valid_file, *bad_files), "--chunksize", 5000, *skip_option)
    summary = run.read_json("summary.json")["datasets"]["sample"]
    assert run.status == 3
    assert [entry["file"] for entry in summary["skipped_files"]] == list(map(str, bad_files))
    assert all(str(path) in run.stdout for path in bad_files)
    support.assert_same_results(reference.output, run.output)
    run = run_tthcp("process", *build_arguments(valid_file, *bad_files, sum_of_weights=400), *skip_option)
    run.assert_user_error("sum_of_weights is a number")


def test_data_with_skipped_file_is_marked_incomplete(valid_file, run_tthcp, tmp_path):
    arguments = build_arguments(valid_file, tmp_path / "absent.root", isMC=False)
    run = run_tthcp("process", *arguments, "--set", "skip_bad_files=true")
    assert run.status == 3
    assert run.read_json("summary.json")["datasets"]["sample"]["complete"] is False
    assert "INCOMPLETE" in run.stdout


def corrupt_kinematics(branches, value):
    """Write `value` into one kinematic branch of half the events. Return the result and the other event numbers."""
    names = [name for name in branches if name.endswith(("_pt", "_eta", "_phi", "_mass")) and "GenPart" not in name]
    branch_indices = np.arange(len(branches["event"])) % (2 * len(names))
    corrupted = dict(branches)
    for index, name in enumerate(names):
        values = ak.Array(branches[name])
        is_replaced = branch_indices == index
        if values.ndim > 1:
            is_replaced = is_replaced & (ak.local_index(values) == ak.num(values) - 1)
        corrupted[name] = ak.values_astype(ak.where(is_replaced, value, values), np.float32)
    return corrupted, np.asarray(branches["event"])[branch_indices >= len(names)]


def select_events(table, event_numbers):
    rows = np.isin(table["event"], event_numbers)
    return {column: values[rows] for column, values in table.items()}


@pytest.mark.parametrize(
    "value", [np.nan, pytest.param(np.inf, marks=pytest.mark.filterwarnings("ignore::RuntimeWarning"))]
)
@pytest.mark.parametrize(
    ("channel", "sample_name", "lepton_column"),
    [("dilepton", "tth_bb", "pt_lep_plus"), ("diphoton", "tth_aa", "pt_lepton")],
)
def test_non_finite_value_affects_only_its_event(channel, sample_name, lepton_column, value, run_tthcp, tmp_path):
    def process_branches(branches, name):
        run = run_tthcp(
            "process", nanoaod.write_file(tmp_path / f"{name}.root", branches), "--channel", channel, output=name
        )
        assert run.status == 0, run.stderr
        return support.read_table(run.output, "input", channel=channel)

    clean_branches = nanoaod.take_events(
        nanoaod.read_branches([support.EXAMPLE / f"{sample_name}.root"])[0], slice(3000)
    )
    corrupted_branches, unchanged_events = corrupt_kinematics(clean_branches, value)
    expected = process_branches(clean_branches, "clean")
    actual = process_branches(corrupted_branches, "corrupted")
    np.testing.assert_equal(select_events(actual, unchanged_events), select_events(expected, unchanged_events))
    assert [column for column, values in actual.items() if not np.isfinite(values).all()] == []
    assignments = support.read_table(tmp_path / "corrupted", "input", "assignments", channel=channel)
    assert all(
        np.isfinite(assignments[column]).all() for column in (*partons.MOMENTUM_COLUMNS, partons.LOG_PRIOR_COLUMN)
    )
    # Dropping an event must not misalign the event numbers with the other columns.
    _, actual_rows, expected_rows = np.intersect1d(actual["event"], expected["event"], return_indices=True)
    np.testing.assert_array_equal(actual[lepton_column][actual_rows], expected[lepton_column][expected_rows])
