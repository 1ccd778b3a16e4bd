"""ID and tag branches are decoded as their file encodes them."""

import awkward as ak
import numpy as np
import pytest
import uproot

import workflow
from configs import settings as settings_files
from configs.errors import UserError
from configs.metadata import DatasetMetadata
from processors.channels import DILEPTON
from processors.events import encodings
from processors.samples.dataset import InputFile
from processors.samples.sample import Sample
from tests import support
from tools import nanoaod
from workflow.inputs import preprocess, reading

DEEPTAU_2017 = "Tau_idDeepTau2017v2p1VSjet"


def write_taus(example, path, branch, values, **other_branches):
    """Write a file with one tau in each event, whose ID in `branch` is the next of `values`."""
    branches = nanoaod.take_events(example["ttbb"][0], slice(len(values)))
    branches = {name: column for name, column in branches.items() if not name.startswith("Tau_")}
    for name in ("Tau_pt", "Tau_eta", "Tau_phi", branch):
        branches[name] = ak.unflatten(np.array(values, np.uint8), np.ones(len(values), np.int64))
    return nanoaod.write_file(path, branches | other_branches)


def get_tau_decoder(path, *assignments, **metadata):
    item = (InputFile(str(path)), DatasetMetadata(uncorrected=True, **metadata))
    try:
        return (
            preprocess.read_file_metadata("dilepton", settings_files.load([], assignments), item)
            .branch_mapping.sources["Tau_id"]
            .convert
        )
    finally:
        reading.close_file()


@pytest.mark.parametrize("branch", [DEEPTAU_2017, "Tau_idCustom"])
@pytest.mark.parametrize(("last_value", "expected"), [(5, [0, 1, 3, 7]), (31, [0, 1, 2, 3])])
def test_ambiguous_chunk_follows_whole_file(example_branches, tmp_path, branch, last_value, expected):
    path = write_taus(example_branches, tmp_path / "a.root", branch, [0, 1, 3, 7, last_value])
    decode = get_tau_decoder(path, f"branches.Tau_id={branch}")
    assert decode(np.array([0, 1, 3, 7, last_value], np.uint8))[-1] == 5
    assert decode(np.array([0, 1, 3, 7], np.uint8)).tolist() == expected


@pytest.mark.parametrize(("marker", "expected"), [("fixedGridRhoFastjetAll", 3), ("Rho_fixedGridRhoFastjetAll", 7)])
def test_ambiguous_file_follows_nanoaod_version(example_branches, tmp_path, marker, expected):
    path = write_taus(example_branches, tmp_path / "a.root", DEEPTAU_2017, [7], **{marker: np.ones(1)})
    assert get_tau_decoder(path)(np.array([7], np.uint8)) == expected


def test_undetectable_encoding_needs_metadata(example_branches, tmp_path):
    path = write_taus(example_branches, tmp_path / "a.root", DEEPTAU_2017, [7])
    with pytest.raises(UserError, match="tau_id_encoding"):
        get_tau_decoder(path)
    assert get_tau_decoder(path, tau_id_encoding="bitmask")(np.array([7], np.uint8)) == 3


@pytest.mark.slow
def test_title_gives_encoding(shared_directory):
    with uproot.open(shared_directory / "public/nanoaod/nano_dy.root") as file:
        assert encodings.infer_from_title(reading.get_title(file["Events"], DEEPTAU_2017)) == "bitmask"
    assert (
        encodings.infer_from_title("working points (deepTau2017v2p1): 1 = VVVLoose, 2 = VVLoose, 3 = VLoose") == "level"
    )
    assert encodings.infer_from_title(f"{DEEPTAU_2017}[nTau]/b") is None


def test_fileset_carries_encoding_of_each_file(example_branches, tmp_path):
    expected_levels = {
        write_taus(example_branches, tmp_path / "level.root", DEEPTAU_2017, [5]): 7,
        write_taus(example_branches, tmp_path / "bitmask.root", DEEPTAU_2017, [31]): 3,
    }
    entry = workflow.fileset(support.write_single_dataset(tmp_path, list(expected_levels), sum_of_weights=1))["sample"]
    settings = settings_files.load([], [])
    for path, expected in expected_levels.items():
        sample = Sample.from_chunk_metadata(entry["metadata"] | {"filename": str(path)}, settings, default_is_mc=True)
        with uproot.open(path) as file:
            branch_mapping = DILEPTON.resolve_branches(settings, sample, str(path), file["Events"].keys())
        assert branch_mapping.sources["Tau_id"].convert(np.array([7], np.uint8)) == expected
