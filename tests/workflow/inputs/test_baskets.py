"""Reading a TTree's plain branches from their baskets."""

import os

import awkward as ak
import numpy as np
import pytest
import uproot

from configs.errors import BadFileError
from tests.workflow.inputs.root_files import (
    ENTRY_COUNT,
    assert_arrays_equal,
    assert_ranges_match,
    draw_columns,
    flip_bit,
    read_file,
    to_branches,
    write_columns,
)
from workflow.inputs import baskets, lazy_tree, reading

COLUMNS = draw_columns()
BRANCHES = to_branches(COLUMNS)


def read_all_branches(tree):
    return reading.read_arrays(tree, BRANCHES, 0, ENTRY_COUNT)


def locate_last_basket(path, name):
    """Return the start of the payload of a branch's last basket, and its end."""
    with uproot.open(path) as file:
        branch = file["Events"][name]
        key = branch.basket_key(branch.num_baskets - 1)
        return key.fSeekKey + key.fKeylen, key.fSeekKey + key.fNbytes


@pytest.mark.parametrize("compression", [None, uproot.ZLIB(1), uproot.LZ4(1), uproot.ZSTD(1), uproot.LZMA(1)], ids=str)
def test_entry_ranges_match_written_values(tmp_path, compression):
    def check_tree(tree):
        assert baskets.read_plain_branches(tree, BRANCHES, 0, ENTRY_COUNT).keys() == BRANCHES.keys()
        assert_ranges_match(tree, BRANCHES)

    read_file(write_columns(tmp_path / "a.root", COLUMNS, compression), check_tree)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ttH_M125_2017", "nano_genmodel", "nanoAOD_2015_CMS_Open_Data_ttbar"])
def test_cms_file_matches_uproot(shared_directory, name):
    path = shared_directory / "public/nanoaod" / f"{name}.root"
    with uproot.open(path) as file:
        all_names = file["Events"].keys()
        expected = file["Events"].arrays(all_names[::7], entry_start=3, entry_stop=17)
    assert read_file(path, reading.list_branches) == set(all_names)
    actual = read_file(path, lambda tree: reading.read_arrays(tree, expected.fields, 3, 17))
    for field in expected.fields:
        assert_arrays_equal(actual[field], expected[field])


def test_other_branches_are_read_by_uproot(tmp_path):
    columns = {"text": ak.Array(["a", "bc"]), "matrix": ak.Array(np.arange(6.0).reshape(2, 3)), "x": ak.Array([1, 2])}
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("Events", columns)
    actual = read_file(tmp_path / "a.root", lambda tree: reading.read_arrays(tree, columns, 1, 2))
    assert actual.to_list() == [{"text": "bc", "matrix": [3.0, 4.0, 5.0], "x": 2}]


def test_damaged_lzma_basket_is_refused_or_read_correctly(tmp_path):
    path = write_columns(tmp_path / "a.root", COLUMNS, uproot.LZMA(1))
    start, stop = locate_last_basket(path, "Jet_pt")
    refused_positions = []
    positions = np.linspace(start, stop - 1, 60).astype(int).tolist()
    for position in positions:
        flip_bit(path, position)
        try:
            values = read_file(path, lambda tree: reading.read_branch(tree, "Jet_pt"))
        except BadFileError:
            refused_positions.append(position)
        else:
            assert_arrays_equal(values, BRANCHES["Jet_pt"])
        flip_bit(path, position)
    # The values take the first half of the payload at least. The entry offsets after them are not decoded.
    assert refused_positions[:30] == positions[:30]


def test_lz4_checksum_is_verified(tmp_path):
    path = write_columns(tmp_path / "a.root", COLUMNS, uproot.LZ4(1))
    flip_bit(path, locate_last_basket(path, "Jet_pt")[1] - 1)
    with pytest.raises(BadFileError, match="checksum"):
        read_file(path, read_all_branches)


@pytest.mark.parametrize("change", [(1, 0), (1, -1), (-100, 100)], ids=["other total", "same total", "negative"])
def test_counter_that_contradicts_entry_offsets_is_ignored(tmp_path, change):
    path = write_columns(tmp_path / "a.root", COLUMNS, None)
    start, _ = locate_last_basket(path, "nJet")
    counts = np.memmap(path, ">i4", "r+", start, 2)
    counts += change
    counts.flush()
    arrays = read_file(path, read_all_branches)
    assert_arrays_equal(arrays["Jet_eta"], BRANCHES["Jet_eta"])
    assert_arrays_equal(arrays["Jet_pt"], BRANCHES["Jet_pt"])


def test_file_truncated_while_open_is_refused(tmp_path):
    path = write_columns(tmp_path / "a.root", COLUMNS, uproot.ZSTD(1))
    start, _ = locate_last_basket(path, "Jet_pt")

    def truncate_and_read(tree):
        os.truncate(path, start + 10)
        return read_all_branches(tree)

    with pytest.raises(BadFileError, match="lacks the bytes"):
        read_file(path, truncate_and_read)


def test_chunk_is_one_request_without_previous_chunk_baskets(tmp_path):
    path = write_columns(tmp_path / "a.root", COLUMNS, uproot.ZSTD(1))
    # This is the source of remote files too.
    with uproot.open(path, handler=uproot.source.fsspec.FSSpecSource) as file:
        tree = lazy_tree.read_tree(file.key("Events"))
        source = file.file.source
        request_count = source.num_requests
        reading.read_arrays(tree, BRANCHES, 0, 500)
        assert source.num_requests == request_count + 1
        range_count = source.num_requested_chunks
        arrays = reading.read_arrays(tree, BRANCHES, 500, ENTRY_COUNT)
        assert source.num_requested_chunks == range_count + len(["nJet", "nMuon"])
    assert_arrays_equal(arrays["Jet_pt"], BRANCHES["Jet_pt"][500:])
