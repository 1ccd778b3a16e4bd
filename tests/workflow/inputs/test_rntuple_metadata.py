"""The shared header and the lazily parsed page lists of an RNTuple."""

import pytest
import uproot

from configs.errors import BadFileError
from tests.workflow.inputs.root_files import draw_columns, flip_bit, read_file, to_branches, write_columns
from workflow.inputs import reading


def list_pages(rntuple):
    return [
        [[(page.num_elements, page.locator.offset, page.locator.num_bytes) for page in column.pages] for column in row]
        for row in rntuple.page_link_list
    ]


def test_page_lists_match_uproot(tmp_path):
    path = write_columns(tmp_path / "a.root", draw_columns(), uproot.ZSTD(1), as_rntuple=True)
    with uproot.open(path) as file:
        expected = list_pages(file["Events"])
    assert any(map(any, expected))
    assert read_file(path, list_pages) == expected


def test_header_is_shared_only_by_files_with_equal_fields(tmp_path):
    branches = to_branches(draw_columns())
    headers = []
    for index, columns in enumerate([branches, branches, {"other": branches[next(iter(branches))]}]):
        path = write_columns(tmp_path / f"{index}.root", columns, None, as_rntuple=True)
        assert read_file(path, reading.list_branches) == columns.keys()
        headers.append(read_file(path, lambda rntuple: rntuple.header))
    assert headers[0] is headers[1]
    assert headers[0] is not headers[2]


def test_page_list_checksum_is_verified(tmp_path):
    path = write_columns(tmp_path / "a.root", draw_columns(), None, as_rntuple=True)
    locator = read_file(path, lambda rntuple: rntuple.footer.cluster_group_records[0].page_list_link.locator)
    flip_bit(path, locator.offset + locator.num_bytes // 2)
    with pytest.raises(BadFileError, match=r"page list at byte .* doesn't match its checksum"):
        read_file(path, reading.count_entries)
