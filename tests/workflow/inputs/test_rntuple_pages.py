"""Reading an RNTuple's plain fields from their pages."""

import shutil

import awkward as ak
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
from workflow.inputs import reading, rntuple_pages


@pytest.mark.parametrize("compression", [None, uproot.ZSTD(1), uproot.LZMA(1)], ids=str)
@pytest.mark.parametrize("is_nested", [False, True])
def test_entry_ranges_match_written_values(tmp_path, compression, is_nested):
    branches = to_branches(draw_columns())
    path = write_columns(tmp_path / "a.root", draw_columns() if is_nested else branches, compression, as_rntuple=True)

    def check_rntuple(rntuple):
        assert rntuple_pages.get_reader(rntuple).read_fields(branches, 0, ENTRY_COUNT).keys() == branches.keys()
        assert_ranges_match(rntuple, branches)

    read_file(path, check_rntuple)


def test_other_fields_are_read_by_uproot(tmp_path):
    columns = {"text": ["a", "bc"], "lists": [[[1]], [[], [2, 3]]], "optional": [1.0, None], "x": [1, 2]}
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("Events", {name: ak.Array(values) for name, values in columns.items()})
    actual = read_file(tmp_path / "a.root", lambda rntuple: reading.read_arrays(rntuple, columns, 1, 2))
    assert actual.to_list() == [{name: values[1] for name, values in columns.items()}]


@pytest.mark.slow
def test_file_written_by_root_matches_its_ttree(shared_directory):
    directory = shared_directory / "public/nanoaod"
    with uproot.open(directory / "nano_dy.root") as file:
        names = [name for name in file["Events"].keys()[::5] if not name.startswith("n")]
        expected = file["Events"].arrays(names, entry_start=3, entry_stop=17)
    actual = read_file(directory / "nano_dy_rntuple.root", lambda rntuple: reading.read_arrays(rntuple, names, 3, 17))
    for name in names:
        assert_arrays_equal(actual[name], expected[name])


def test_page_checksum_is_verified(shared_directory, tmp_path):
    path = shutil.copyfile(shared_directory / "public/nanoaod/nano_dy_rntuple.root", tmp_path / "a.root")

    def locate_page(rntuple):
        column = rntuple_pages.get_reader(rntuple).fields["Jet_pt"].value_column
        return rntuple.page_link_list[0][column].pages[0].locator

    locator = read_file(path, locate_page)
    flip_bit(path, locator.offset + locator.num_bytes // 2)
    with pytest.raises(BadFileError, match="doesn't match its checksum"):
        read_file(path, lambda rntuple: reading.read_branch(rntuple, "Jet_pt"))
